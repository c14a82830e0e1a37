"""The Fuse widget."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from magicgui.widgets import CheckBox
from napari.layers import Shapes
from qtpy.QtWidgets import QApplication

from ...core.api import warm_up
from ...core.base.errors import FusionError
from ...core.base.run import Progress
from ...core.settings import FusionSettings
from ..common.controls import button, choice, column, distinct, form, note, offer, row
from ..common.files import Offers, close_specimen, open_paths, save_all, save_result
from ..common.forms import DICTIONARY_FILES, SHELF, CalibrationForm, SettingsForm
from ..common.panel import DropTarget, Panel, open_widget
from ..common.results import UNSAVED
from ..common.stack_picker import StackPicker
from ..specimen.canvas import one_view
from ..specimen.drawing import warm_shapes
from ..specimen.layers import Outcome, carry_out
from ..specimen.mosaic import Mosaic, is_tile_scan
from ..specimen.recognition import DERIVED
from ..specimen.specimen import Request, Specimen
from ..specimen.view import coarsened, drawn_region, present_extras, visible_region
from ..tasks import Task, notifying
from .script import script
from .slab import SlabForm

ALL, BROWSE, IN_VIEW = "fuse all now", "fuse as I browse", "only the one in view"
VISIBLE, RECTANGLE = "visible region", "drawn rectangle"

_LONG_SERIES_SAMPLES = 10**9
_SERIES = "Time points"
_KEPT = ("align", "blend")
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
    """Opens, fuses and saves specimens, and leads from one to another."""

    _warming: ClassVar[Task | None] = None

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self._shown: Specimen | None = None
        self._shown_settings: FusionSettings | None = None
        self._last_settings = FusionSettings()
        self._is_tile_scan = False
        self.picker = StackPicker(self.session)
        self.calibration = CalibrationForm(self)
        self.settings = SettingsForm(self, self.calibration, spelt_out=["blend"])
        self.slab = SlabForm(self, self.settings)
        self.offers = Offers(self)
        self.specimen = choice("", "The specimens that are open. A dot marks unsaved work.")
        self.save_all_button = button("Save all", self._save_all, "Save all that is marked.")
        self.close_button = button("Close", self._close, "Close this specimen and its layers.")
        self._specimens = row(self.specimen, self.save_all_button, self.close_button)
        self._specimens.native.layout().setStretch(0, 1)
        self.repeat_button = button(
            "Use the last specimen's settings",
            lambda: self.settings.show(self._last_settings),
            "A new specimen keeps only Align and Blend.",
        )
        self.open_buttons = [
            button("Open files…", self._open_files, "A stack, its planes, or saved results."),
            button("Open folder…", self._open_folder, "A folder of planes, or a Zarr image."),
        ]
        self.series = choice(
            _SERIES,
            "A long series can be fused one time point at a time, as the slider reaches it.",
            (ALL, BROWSE, IN_VIEW),
        )
        self.extras = {name: CheckBox(text=name, tooltip=tip) for name, tip in _EXTRAS.items()}
        self.preview_area = choice("", "The part that Preview fuses.", (VISIBLE, RECTANGLE))
        self.preview_button = button("Preview", self._preview, "Try the settings on a part.")
        self.fuse_button = button(
            "Fuse", self._fuse, "Fuse the whole stack into new layers.", main=True
        )
        self.save_button = button(
            "Save…", self._save, "Save the result on screen, to reopen it later."
        )
        self.with_maps = CheckBox(
            value=True,
            text="with maps",
            tooltip="Also save the index, height and confidence as images, for other programs.",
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
        self._hint = note("Open a stack, or drop its file, its folder or its planes here.")
        body = [
            row(*self.open_buttons),
            *self.offers.buttons,
            self._specimens,
            self._hint,
            form(*self.picker.widgets, self.series, *steps, *options),
            blend,
            form(extras),
            *self.settings.sections,
            self.repeat_button,
        ]
        footer = [
            row(self.preview_button, self.preview_area),
            self.fuse_button,
            row(self.save_button, self.with_maps, self.copy_button),
            self._next,
        ]
        self.specimen.changed.connect(self._on_specimen)
        self.settings.changed.connect(self._on_settings)
        self.preview_area.changed.connect(self._on_preview_area)
        starters = [self.fuse_button, self.preview_button, self.save_button, self.copy_button]
        DropTarget(self.native, self._open)
        files = [*self.open_buttons, *self.offers.buttons, self.save_all_button, self.close_button]
        self._fit_to(None)
        self.lay_out(body, footer, [*starters, *files, *steps])
        if FuseWidget._warming is None:  # The kernels compile while the user chooses a stack.
            FuseWidget._warming = Task(_get_ready, lambda _: None)

    def on_close(self) -> None:
        """Stop listening to the sliders."""
        self.slab.close()

    def follow(self) -> None:
        """Show the current specimen, and lead on once it has a result."""
        specimens, specimen = self.session.specimens, self.session.current
        names = distinct(each.name for each in specimens)
        marks = [UNSAVED * bool(each.unsaved or each.marks_unsaved) for each in specimens]
        choices = [(m + name, each) for m, name, each in zip(marks, names, specimens, strict=True)]
        offer(self.specimen, [("Choose a specimen", "")] * (specimen is None) + choices)
        with self.specimen.changed.blocked():
            self.specimen.value = specimen or ""
        self._specimens.visible, self._hint.visible = bool(specimens), not specimens
        self._next.enabled = self.session.result is not None
        self.save_all_button.native.setStyleSheet(f"color: {self.highlight}" * any(marks))
        for part in (self.picker, self.offers, self.calibration):
            part.follow()
        self._follow_settings(specimen)
        self.slab.refresh()

    def _follow_settings(self, specimen: Specimen | None) -> None:
        """Each specimen has its own. One that is new starts from what cannot be folded away."""
        last = self._shown
        if specimen is last and (specimen is None or specimen.settings is self._shown_settings):
            self.repeat_button.visible &= not (specimen and specimen.results)
            return
        in_view = last is not None and any(layer in self.viewer.layers for layer in last.layers)
        if specimen is None and in_view:  # The layers that are chosen form no stack.
            return
        self._shown, settings = None, specimen.settings if specimen else None
        shared = last and specimen and set(last.layers) & set(specimen.layers)
        if settings is None and last and not (in_view and (shared or not last.results)):
            with suppress(FusionError):
                self._last_settings = replace(self.settings.value(), exclude=())
            settings = FusionSettings(**{n: getattr(self._last_settings, n) for n in _KEPT})
        if specimen is not last:
            self._fit_to(specimen)
        if settings is not None:
            self.settings.show(settings)
        self._shown = specimen
        self._on_settings()

    def _fit_to(self, specimen: Specimen | None) -> None:
        self.settings.list_channels(specimen.channel_names if specimen else ())
        self._is_tile_scan = bool(specimen and is_tile_scan(specimen))
        self.series.visible = series = bool(specimen and specimen.series_axes)
        self.series.label = "Positions" if specimen and specimen.series_axes == "P" else _SERIES
        sizes = [axis.length for axis in specimen.geometry().axes] if specimen else []
        self.series.value = BROWSE if series and math.prod(sizes) > _LONG_SERIES_SAMPLES else ALL

    def _on_settings(self) -> None:
        self.settings.stitch.visible = self._is_tile_scan or self.settings.stitch.value
        if (specimen := self._shown) is not None:
            with suppress(FusionError):  # It may be half typed. Pressing Fuse will say so.
                specimen.settings = self.settings.value()
            self._shown_settings = specimen.settings
        plain = FusionSettings(**{name: getattr(self._last_settings, name) for name in _KEPT})
        fresh = specimen is not None and not specimen.results and specimen.settings == plain
        self.repeat_button.visible = fresh and self._last_settings != plain

    def _on_specimen(self, specimen: Any) -> None:
        if isinstance(specimen, Specimen):
            with notifying(self.native):
                self.calibration.commit()
                self.session.switch(specimen)

    def _close(self) -> None:
        if (specimen := self.session.current) is not None:
            close_specimen(self, specimen, with_maps=self.with_maps.value)

    def _save_all(self) -> None:
        self.calibration.commit()
        save_all(self, self.session.specimens, with_maps=self.with_maps.value)

    def _open_files(self) -> None:
        if paths := self.ask_for_files("Open a stack, its planes, or a saved result"):
            self._open(paths)

    def _open_folder(self) -> None:
        if folder := self.ask_for_folder("Open a folder of planes"):
            self._open([folder])

    def _open(self, paths: list[Path]) -> None:
        if self.busy:
            raise FusionError("Fuse is busy. Wait for it, or press Cancel, and drop them again.")
        open_paths(self, paths)

    def _request(self) -> Request:
        self.calibration.commit()
        specimen, series = self.picker.specimen(), self.series.value
        region = specimen.stack_at(self.viewer.dims.point) if series == IN_VIEW else {}
        extras = tuple(name for name, box in self.extras.items() if box.value)
        return Request(specimen, self.settings.value(), region, extras, series == BROWSE)

    def _fuse(self) -> None:
        request = self._request()
        self.session.adopt_file_calibration(request.specimen)
        self._run("Fusing", request)

    def _preview(self) -> None:
        request = self._request()
        self.session.adopt_file_calibration(specimen := request.specimen)
        one_view(self.viewer)
        if self.preview_area.value == VISIBLE:
            region = visible_region(self.viewer, specimen)
        elif (drawn := drawn_region(self.viewer, specimen)) is not None:
            region = drawn
        else:
            self._offer_rectangle(specimen)
            return
        region = coarsened(specimen, region) | specimen.stack_at(self.viewer.dims.point)
        self._run("Previewing", replace(request, region=region, browse=False, trial="preview"))

    def _on_preview_area(self) -> None:
        self.status.value = "Press Preview to draw." * (self.preview_area.value == RECTANGLE)

    def _offer_rectangle(self, specimen: Specimen) -> None:
        layer = next((item for item in self.viewer.layers if isinstance(item, Shapes)), None)
        if layer is None:
            flat = specimen.geometry().keywords(2)
            width = max(specimen.geometry()["X"].length / 400, 1)
            looks = {"face_color": "transparent", "edge_color": "yellow", "edge_width": width}
            layer = self.viewer.add_shapes(
                name="preview area", ndim=2, metadata={DERIVED: {}}, **flat, **looks
            )
        self.viewer.layers.selection.active = layer
        layer.mode = "add_rectangle"
        self.status.value = "Drag a rectangle on the image, then press Preview again."

    def _run(self, title: str, request: Request) -> None:
        started = time.monotonic()
        if self._warming is not None:
            self._warming.cancel()  # This run's kernels come first.

        def show(outcome: Outcome) -> Iterator[None]:
            fusion, seconds = outcome.fusion, time.monotonic() - started
            planes = "" if isinstance(fusion, Mosaic) else f" {fusion.layout.depth} planes"
            lines = [f"Fused{planes} in {seconds:.1f} s."]
            lines += [f"{fusion.result.summary}.", "Its pixels are coarse." * fusion.coarse]
            lines += ["Your strokes were repeated." * fusion.painted]
            if self._is_tile_scan and not (request.settings.stitch or request.trial):
                lines += ["The tiles overlap. Tick Stitch tiles to join them."]
            yield from self.session.showing(outcome)
            if isinstance(fusion, Mosaic):
                self.viewer.reset_view()
            extras = present_extras(self.viewer, fusion, self.session.relief)
            self.say(" ".join(filter(None, [*lines, extras])))

        self.start(title, partial(carry_out, request, self.viewer.dims.point), show)

    def _save(self) -> None:
        self.calibration.commit()
        if (fusion := self.session.result) is None:
            raise FusionError("There is no result to save. Press Fuse first.")
        save_result(self, fusion, with_maps=self.with_maps.value)

    def _copy(self) -> None:
        self.calibration.commit()
        fusion = self.session.result
        request = self._request() if fusion is None else fusion.request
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
