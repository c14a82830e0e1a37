"""The Fuse widget."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from magicgui.widgets import CheckBox
from napari.layers import Shapes
from qtpy.QtWidgets import QApplication

from ...core.base.errors import FusionError
from ...core.base.run import Progress
from ...core.engine.warming import warm_up
from ..common.controls import button, choice, column, form, note, row
from ..common.forms import DICTIONARY_FILES, SHELF, CalibrationForm, SettingsForm
from ..common.panel import DropTarget, Panel, open_widget
from ..common.results import ReopenOffer, save_result
from ..common.stack_picker import StackPicker
from ..open_stack import open_paths
from ..specimen.canvas import one_view
from ..specimen.drawing import warm_shapes
from ..specimen.recognition import adopt_file_calibration
from ..specimen.session import (
    Frame,
    FuseRequest,
    drawn_region,
    point_in_view,
    present_extras,
    visible_region,
)
from ..specimen.specimen import LayerInput, current_fusion, fusions_in
from ..tasks import Task
from .script import script
from .slab import SlabForm

ALL, BROWSE, IN_VIEW = "fuse all now", "fuse as I browse", "only the one in view"
VISIBLE, RECTANGLE = "visible region", "drawn rectangle"

_LONG_SERIES_SAMPLES = 10**9
_EXTRAS = {
    "height": "The height of best focus, in the units of Z.",
    "confidence": "From 0, where no plane is sharp, to 1.",
    "stages": "The map after each step, and each plane's focus or spike counts.",
    "surface": "The height as a 3-D surface in the colours of the fused image.",
}
_NEXT = {
    "Inspect": "See why a pixel came from its plane, and where to doubt it.",
    "Retouch": "Paint over mistakes.",
    "Measure": "Heights, steps and volumes; figures and meshes.",
    "Evaluate": "Scores, and the methods side by side.",
}


class FuseWidget(Panel):
    """Fuses the chosen layers, and adds the result on top of them."""

    _warming: ClassVar[Task | None] = None

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.picker = StackPicker(self.viewer)
        self.calibration = CalibrationForm(self, self.picker.source)
        self.settings = SettingsForm(self, self.calibration, spelt_out=["blend"])
        self.slab = SlabForm(self, self.settings, self.picker.source)
        self.offer = ReopenOffer(self)
        self.open_buttons = [
            button("Open files…", self._open_files, "A stack, its planes, or a saved result."),
            button("Open folder…", self._open_folder, "A folder of planes, or a Zarr image."),
        ]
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
        self.with_maps = CheckBox(
            value=True,
            text="with maps",
            tooltip="Also save index, height, confidence and strokes. With them, the result can "
            "be opened here another day, to go on.",
        )
        self.next_buttons = {
            name: button(name, partial(open_widget, self.viewer, name), tooltip)
            for name, tooltip in _NEXT.items()
        }
        self._next = row(*self.next_buttons.values())
        self.copy_button = button(
            "Copy as Python", self._copy, "Copy the lines, and the command, that repeat the result."
        )
        boxes = list(self.extras.values())
        extras = column(row(*boxes[:2]), row(*boxes[2:]), label="Also add")
        *options, blend = self.settings.main
        steps = self.calibration.controls.values()
        self.picker.layers.native.setFixedHeight(54)
        self._hint = note("Open a stack, or drop its file, its folder or its planes here.")
        body = [
            row(*self.open_buttons),
            self.offer.button,
            self._hint,
            form(*self.picker.widgets, self.series, *steps, *options),
            blend,
            form(extras),
            *self.settings.sections,
        ]
        footer = [
            row(self.preview_button, self.preview_area),
            self.fuse_button,
            row(self.save_button, self.with_maps, self.copy_button),
            self._next,
        ]
        self.picker.changed.connect(self._on_source)
        self.preview_area.changed.connect(self._on_preview_area)
        starters = [self.fuse_button, self.preview_button, self.save_button, self.copy_button]
        DropTarget(self.native, self._open)
        self.viewer.layers.events.connect(self.calibration.on_layer_event)
        self.lay_out(body, footer, [*starters, *self.open_buttons, *steps])
        self.settings.follow_training()
        if FuseWidget._warming is None:  # The kernels compile while the user chooses a stack.
            FuseWidget._warming = Task(_get_ready, lambda _: None)

    def on_close(self) -> None:
        """Stop listening to the layers."""
        self.viewer.layers.events.disconnect(self.calibration.on_layer_event)
        self.slab.close()

    def on_reopened(self, settings: Any) -> None:
        """Show how the result was made."""
        self.settings.show(settings)

    def follow_layers(self) -> None:
        """List the layers that can be fused, and lead on once there is a result."""
        self.picker.follow_layers()
        self.offer.follow_layers()
        self._hint.visible = not self.picker.selected
        self._next.enabled = bool(fusions_in(self.viewer))

    def _open_files(self) -> None:
        if paths := self.ask_for_files("Open a stack, its planes, or a saved result"):
            self._open(paths)

    def _open_folder(self) -> None:
        if folder := self.ask_for_folder("Open a folder of planes"):
            self._open([folder])

    def _open(self, paths: list[Path]) -> None:
        if self.busy:
            raise FusionError("Fuse is busy. Wait for it, or press Cancel, and drop them again.")
        self.picker.guess_again()
        open_paths(self, paths)

    def _on_source(self) -> None:
        self.calibration.refresh()
        try:
            source = self.picker.source()
        except FusionError:  # Pressing Fuse will say what is wrong.
            self.settings.list_channels(())
            self.series.hide()
            return
        self.settings.list_channels(source.channel_names)
        self.series.visible = bool(source.series_axes)
        long = source.series_axes and math.prod(source.stack.shape) > _LONG_SERIES_SAMPLES
        self.series.value = BROWSE if long else ALL

    def _request(self) -> FuseRequest:
        self.calibration.commit()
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
            flat = source.geometry().keywords(2)
            width = max(source.geometry()["X"].length / 400, 1)
            looks = {"face_color": "transparent", "edge_color": "yellow", "edge_width": width}
            layer = self.viewer.add_shapes(name="preview area", ndim=2, **flat, **looks)
        self.viewer.layers.selection.active = layer
        layer.mode = "add_rectangle"
        self.status.value = "Drag a rectangle on the image, then press Preview again."

    def _run(self, title: str, request: FuseRequest) -> None:
        started = time.monotonic()
        if self._warming is not None:
            self._warming.cancel()  # This run's kernels come first.

        def show(frame: Frame) -> Iterator[None]:
            planes, seconds = frame[0].job.layout.depth, time.monotonic() - started
            self.status.value = f"Fused {planes} planes in {seconds:.1f} s."
            yield from request.showing(self.viewer, frame)
            self.say(f"{self.status.value} {present_extras(self.viewer, frame[0])}".strip())

        self.start(title, partial(request.compute, self.viewer.dims.point), show)

    def _save(self) -> None:
        if (fusion := current_fusion(self.viewer)) is None:
            raise FusionError("There is no result to save. Press Fuse first.")
        self.calibration.commit()
        save_result(self, fusion, with_maps=self.with_maps.value)

    def _copy(self) -> None:
        self.calibration.commit()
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


def _get_ready(progress: Progress) -> None:
    warm_up(progress)
    warm_shapes()
