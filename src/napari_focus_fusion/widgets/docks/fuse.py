"""The Fuse widget."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from magicgui.widgets import CheckBox
from napari.layers import Shapes
from qtpy.QtWidgets import QApplication

from ...core.base.errors import FusionError
from ...core.stack.calibration import Calibration
from ..forms.dictionaries import DICTIONARY_FILES, SHELF
from ..forms.settings_form import SettingsForm
from ..forms.stack_picker import StackPicker
from ..inputs.file_metadata import adopt_file_calibration
from ..inputs.layer_input import LayerInput
from ..kit.controls import button, choice, column, form, note, row
from ..kit.docking import DropTarget
from ..kit.grid import one_view
from ..kit.panel import Panel
from ..outputs.browsing import Frame, point_in_view
from ..outputs.finished import current_fusion
from ..outputs.request import FuseRequest
from ..outputs.saving import IMAGE_FILES, file_name, map_paths, save_fusion
from ..outputs.script import script
from ..outputs.view import drawn_region, present_extras, visible_region
from .open_stack import open_paths

ALL, BROWSE, IN_VIEW = "fuse all now", "fuse as I browse", "only the one in view"
VISIBLE, RECTANGLE = "visible region", "drawn rectangle"

_LONG_SERIES_SAMPLES = 10**9
_EXTRAS = {
    "height": "The height of best focus, in the units of Z.",
    "confidence": "From 0, where no plane is sharp, to 1.",
    "stages": "The map after each step, and each plane's focus or spike counts.",
    "surface": "The height as a 3-D surface in the colours of the fused image.",
}


class FuseWidget(Panel):
    """Fuses the chosen layers, and adds the result on top of them."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.picker = StackPicker(self.viewer)
        self.settings = SettingsForm(self)
        self.series = choice(
            "Time points",
            "A long series can be fused one time point at a time, as the slider reaches it.",
            (ALL, BROWSE, IN_VIEW),
        )
        self.extras = {name: CheckBox(text=name, tooltip=tip) for name, tip in _EXTRAS.items()}
        self.preview_area = choice("", "The part that Preview fuses.", (VISIBLE, RECTANGLE))
        self.preview_button = button("Preview", self._preview, "Try the settings on a part.")
        self.fuse_button = button(
            "Fuse", self._fuse, "Fuse the whole stack into new layers.", main=True
        )
        self.save_button = button("Save…", self._save, "Save the selected or topmost result.")
        self.with_maps = CheckBox(text="with maps", tooltip="Save index, height and confidence.")
        self.copy_button = button(
            "Copy as Python", self._copy, "Copy the lines, and the command, that repeat the result."
        )
        boxes = list(self.extras.values())
        extras = column(row(*boxes[:2]), row(*boxes[2:]), label="Also add")
        main = form(*self.picker.widgets, self.series, *self.settings.main, extras)
        footer = [
            row(self.preview_button, self.preview_area),
            self.fuse_button,
            row(self.save_button, self.with_maps, self.copy_button),
        ]
        self.picker.changed.connect(self._on_source)
        self.preview_area.changed.connect(self._on_preview_area)
        starters = [self.fuse_button, self.preview_button, self.save_button, self.copy_button]
        self.calibration = note()
        hint = note("Drop a file, a folder or the planes of a stack here to open them.")
        DropTarget(self.native, self._open)
        self.lay_out([main, *self.settings.sections, self.calibration, hint], footer, starters)

    def follow_layers(self) -> None:
        """List the layers that can be fused."""
        self.picker.follow_layers()

    def _open(self, paths: list[Path]) -> None:
        if self.busy:
            raise FusionError("Fuse is busy. Wait for it, or press Cancel, and drop them again.")
        self.picker.guess_again()
        open_paths(self, paths)

    def _on_source(self) -> None:
        try:
            source = self.picker.source()
        except FusionError:  # Pressing Fuse will say what is wrong.
            self.settings.list_channels(())
            self.series.hide()
            self.calibration.value = ""
            return
        self.settings.list_channels(source.channel_names)
        self.calibration.value = _describe(source.calibration)
        self.series.visible = bool(source.series_axes)
        long = source.series_axes and math.prod(source.stack.shape) > _LONG_SERIES_SAMPLES
        self.series.value = BROWSE if long else ALL

    def _request(self) -> FuseRequest:
        source = self.picker.source()
        if self.series.value == IN_VIEW:
            source = source.cropped(point_in_view(source, self.viewer.dims.point))
        extras = tuple(name for name, box in self.extras.items() if box.value)
        return FuseRequest(source, self.settings.value(), extras, self.series.value == BROWSE)

    def _calibrated_request(self) -> FuseRequest:
        self._request()  # Refuse bad input before any layer is touched.
        adopt_file_calibration(self.viewer, self.picker.selected)
        return self._request()

    def _fuse(self) -> None:
        self._run("Fusing", self._calibrated_request())

    def _preview(self) -> None:
        request = self._calibrated_request()
        source = request.source.cropped({})
        one_view(self.viewer)
        if self.preview_area.value == VISIBLE:
            region = visible_region(self.viewer, source)
        elif (drawn := drawn_region(self.viewer, source)) is not None:
            region = drawn
        else:
            self._offer_rectangle(source)
            return
        source = source.cropped(region | point_in_view(source, self.viewer.dims.point))
        self._run("Previewing", replace(request, source=source, browse=False, preview=True))

    def _on_preview_area(self) -> None:
        self.status.value = "Press Preview to draw." * (self.preview_area.value == RECTANGLE)

    def _offer_rectangle(self, source: LayerInput) -> None:
        layer = next((item for item in self.viewer.layers if isinstance(item, Shapes)), None)
        if layer is None:
            flat = {k: v[-2:] for k, v in source.geometry().keywords().items() if k != "affine"}
            width = max(source.geometry()["X"].length / 400, 1)
            looks = {"face_color": "transparent", "edge_color": "yellow", "edge_width": width}
            layer = self.viewer.add_shapes(name="preview area", ndim=2, **flat, **looks)
        self.viewer.layers.selection.active = layer
        layer.mode = "add_rectangle"
        self.status.value = "Drag a rectangle on the image, then press Preview again."

    def _run(self, title: str, request: FuseRequest) -> None:
        started = time.monotonic()
        self.calibration.value = _describe(request.source.calibration)  # It may have been edited.

        def show(frame: Frame) -> Iterator[None]:
            planes, seconds = frame[0].job.layout.depth, time.monotonic() - started
            self.status.value = f"Fused {planes} planes in {seconds:.1f} s."
            yield from request.showing(self.viewer, frame)
            self.say(f"{self.status.value} {present_extras(self.viewer, frame[0])}".strip())

        self.start(title, partial(request.compute, self.viewer.dims.point), show)

    def _save(self) -> None:
        if (fusion := current_fusion(self.viewer)) is None:
            raise FusionError("There is no result to save. Press Fuse first.")
        name = file_name(fusion.source.name, "_preview" if fusion.preview else "_fused")
        if not (path := self.ask_to_save("Save the result", f"{name}.ome.tif", IMAGE_FILES)):
            return
        maps = map_paths(path) if self.with_maps.value else {}
        if self.may_replace(maps.values()):
            work = partial(save_fusion, fusion, path, maps)
            self.start("Saving", work, lambda _: self.say(f"Saved {path.name}."))

    def _copy(self) -> None:
        fusion = current_fusion(self.viewer)
        request = self._request() if fusion is None else FuseRequest.behind(fusion)
        dictionary = getattr(request.settings.method, "dictionary", None)
        if dictionary is not None and dictionary not in SHELF.paths:
            title = "Save the dictionary, so that the lines can name its file"
            if not (path := self.ask_to_save(title, "dictionary.npz", DICTIONARY_FILES)):
                return
            SHELF.save(dictionary, path)

        def copy(text: str) -> None:
            if clipboard := QApplication.clipboard():
                clipboard.setText(text)
                self.say("Copied. Paste it into napari's console.")

        retouched = fusion is not None and fusion.retouch.edited
        saved_as = str(SHELF.paths[dictionary]) if dictionary else ""
        self.start("Copying", lambda _: script(request, saved_as, retouched=retouched), copy)


def _describe(calibration: Calibration) -> str:
    """The steps that results will have, so that a calibration is never lost unnoticed."""

    def step(letter: str) -> str:
        if letter not in calibration.scale:
            return "unknown"
        return f"{calibration.scale[letter]:.4g} {calibration.units.get(letter, '(no unit)')}"

    return f"Pixel size: {step('X')}. Z step: {step('Z')}."
