"""The Measure widget: lengths, profiles, steps and volumes, the 3-D view, figures and reports."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyqtgraph
from magicgui.widgets import CheckBox, FloatSlider, Label, LineEdit, Slider
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QSizePolicy

from ...core.base.errors import FusionError
from ...core.base.options import Number
from ...core.drawing import DEPTH_FACTORS, Drawing, Shape
from ...core.topography.measuring import Measurement, measure_surface
from ...core.topography.surface import Topography
from ...io.exports import tables
from ...io.exports.figure import shape_colours, write_figure
from ...io.exports.mesh import write_mesh
from ...io.exports.report import write_report
from ..common.controls import (
    NumberBox,
    button,
    collapsed,
    fill_table,
    form,
    note,
    row,
    table,
)
from ..common.plots import small_plot
from ..common.results import ResultPanel
from ..specimen import drawing as shapes
from ..specimen.canvas import one_view
from ..specimen.relief import EXAGGERATIONS, OnScreen, place_in_view
from ..specimen.saving import check_not_source, proposed_path
from ..specimen.specimen import Specimen
from ..tasks import Task
from .calibration import MicrometerForm

_DELAY_MILLISECONDS = 30
_NOTHING = Measurement([], [], [], "", "", None, None)
_FIRST_CURSORS = (0.25, 0.75)
# The fields of the drawing that have a control of the same name.
_CHOICES = ("level", "parallel", "z_down", "threshold", "depth_factor", "title", "notes")
_TOOLS = {
    "line": "Drag a line on the image, for its length and the heights along it.",
    "base": "Drag a rectangle on the surface from which steps and volumes count.",
    "region": "Drag a rectangle on a step's top, or around a hill or a pit.",
}
_ROWS = {
    "Mean": "The mean height.",
    "Spread": "The standard deviation of the heights. It includes noise, and is no roughness.",
    "Area": "As seen from above.",
    "True area": "Along the slopes, smoothed against noise. It needs the pixel size and Z step.",
    "Volume": "Above the base or, without one, above the region's own rim.",
    "Left out": "The share of heights that are doubtful.",
}
_FIGURES = "PNG (*.png);;PDF (*.pdf)"
_EXPORTS: dict[str, tuple[Callable[..., None], str, str]] = {
    "figure": (
        write_figure,
        _FIGURES,
        "The image as it is shown, with a scale bar, and with the drawing unless that is hidden.",
    ),
    "depth_figure": (partial(write_figure, depth=True), _FIGURES, "The same, coloured by height."),
    "mesh": (
        write_mesh,
        "PLY (*.ply);;STL (*.stl);;GLB (*.glb)",
        "The surface, for other programs.",
    ),
    "report": (write_report, "PDF (*.pdf)", "The pictures, measurements and methods as one PDF."),
}


class MeasureWidget(ResultPanel):
    """Measures the heights under whatever is drawn, and follows as that is dragged."""

    needs_planes = False

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.found = _NOTHING
        self._surface: Topography | None = None
        self._measuring: Task | None = None
        self._asked: Any = None
        self._timer = QTimer(self.native)
        self._timer.setSingleShot(True)
        self._timer.timeout.connect(self._update)
        body = [*self._make_choices(), *self._make_readings(), *self._make_sections()]
        self._relief_row = self._make_relief_controls()
        self.relief_button = button(
            "3-D view", self._toggle_relief, "The surface, lit and to scale."
        )
        self.regions_button = button("Regions as CSV…", self._export_regions)
        self.profiles_button = button("Profiles as CSV…", self._export_profiles)
        self.view_buttons = {
            kind: button(f"{_title(kind)}…", partial(self._export, kind), tooltip)
            for kind, (_, _, tooltip) in _EXPORTS.items()
        }
        *views, report = self.view_buttons.values()
        report.native.setStyleSheet("font-weight: bold")
        footer = [
            self._relief_row,
            row(self.relief_button, self.regions_button, self.profiles_button),
            row(*views, report),
        ]
        for name in _CHOICES:
            getattr(self, name).changed.connect(partial(self._choose, name))
        for event in self._events():
            event.connect(self._refresh)
        self.session.relief.changed.connect(self._on_relief)
        self.micrometer.reload()
        self.lay_out(body, footer, [*views, report])
        self._on_relief()

    def _make_choices(self) -> list[Any]:
        self.tools = {
            tool: button(f"Draw {tool}", partial(self._draw, tool), hint)
            for tool, hint in _TOOLS.items()
        }
        self.level = CheckBox(text="Level", tooltip="Take out the tilt of the base.")
        self.parallel = CheckBox(
            text="Parallel faces",
            tooltip="Flat regions that seem parallel to the base help to find the tilt. "
            "Untick it if they may not be.",
        )
        self.z_down = CheckBox(
            text="Z points down",
            tooltip="Tick it if hills read as pits, as when the stack starts at the top.",
        )
        self.threshold = FloatSlider(
            max=1,
            label="Confidence",
            tooltip="Heights of less confidence are left out, as are those in the first or last "
            "plane. At 0 all are used.",
        )
        self.shape_name = LineEdit(label="Name", tooltip="A name for the shape that is selected.")
        self.shape_name.changed.connect(self._rename)
        self.units, self._name_row = note(), form(self.shape_name, label_width=8)
        return [
            form(self.result, self.threshold, label_width=8),
            self.units,
            row(*self.tools.values()),
            row(self.level, self.parallel, self.z_down),
            self._name_row,
        ]

    def _make_readings(self) -> list[Any]:
        self.steps, self.tilt, self.lengths, self.span = note(), note(), note(), note()
        for bold in (self.steps, self.span):
            bold.native.setStyleSheet("font-weight: bold")
        self.steps.tooltip = "± is a 95% interval. An error of the Z step itself comes on top."
        self.plot = small_plot(self.viewer, "distance", "height", height=135)
        self.table = table()
        for wide in (self.plot, self.table.native):  # Or they would take half the window.
            wide.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.cursors = CheckBox(
            text="Cursors", tooltip="Two lines to drag along the selected profile, or the last."
        )
        self.cursors.changed.connect(lambda on: self._set_cursors(_FIRST_CURSORS if on else None))
        pen = pyqtgraph.mkPen(self.highlight, width=2)
        self.cursor_lines = [pyqtgraph.InfiniteLine(movable=True, pen=pen) for _ in range(2)]
        for line in self.cursor_lines:
            line.sigDragged.connect(self._on_cursor)
            self.plot.addItem(line, ignoreBounds=True)
        self._curves: list[Any] = []
        self._cursor_row = row(self.cursors, self.span)
        self._cursor_row.native.layout().setStretch(1, 1)
        return [self.steps, self.tilt, self.lengths, self.plot, self._cursor_row, self.table]

    def _make_sections(self) -> list[Any]:
        self.micrometer = MicrometerForm(self, self._line)
        self.depth_factor = NumberBox(
            Number("", "", *DEPTH_FACTORS, default=1.0),
            label="Depth factor",
            tooltip="Multiplies all heights. With a dry objective it is about 1.33 in water, and "
            "1.52 under glass or in resin.",
        )
        self.title = LineEdit(label="Title", tooltip="The heading of the report.")
        self.notes = LineEdit(label="Notes", tooltip="Your own words, beneath the heading.")
        calibration = form(*self.micrometer.rows, self.depth_factor, label_width=10)
        words = form(self.title, self.notes, label_width=10)
        return [collapsed("Calibration", calibration), collapsed("Title of the report", words)]

    def _make_relief_controls(self) -> Any:
        self.by_height = CheckBox(text="Colour by height")
        self.exaggeration = Slider(
            max=len(EXAGGERATIONS) - 1, readout=False, tooltip="Exaggerate the heights."
        )
        self.factor = Label(tooltip="At × 1 the relief is to scale.")
        for control in (self.by_height, self.exaggeration):
            control.changed.connect(self._restyle)
        return row(self.by_height, self.exaggeration, self.factor)

    @property
    def settled(self) -> bool:
        """Whether what is shown is up to date."""
        return not (self._timer.isActive() or (self._measuring and self._measuring.active))

    @property
    def drawing(self) -> Drawing:
        """The current specimen's, in the pixels of its result."""
        specimen = self.session.current
        return shapes.drawn_on(specimen).drawing if specimen else Drawing()

    @drawing.setter
    def drawing(self, drawing: Drawing) -> None:
        if specimen := self.session.current:
            shapes.drawn_on(specimen).drawing = drawing

    def follow(self) -> None:
        """Show the current specimen's choices, and measure its drawing."""
        super().follow()
        drawing = self.drawing
        for name in _CHOICES:
            control = getattr(self, name)
            if control.value != getattr(drawing, name):
                with control.changed.blocked():
                    control.value = getattr(drawing, name)
        self.micrometer.follow()
        self._refresh()

    def on_result(self) -> None:
        """The numbers of the last result must not stand under the name of the next."""
        self._asked = None
        if self._measuring is not None:
            self._measuring.cancel()
        self._show(None, (_NOTHING, ""))
        if not self.busy:
            self.say("")

    def on_close(self) -> None:
        """Stop listening to the viewer."""
        for event in self._events():
            event.disconnect(self._refresh)
        self.session.relief.changed.disconnect(self._on_relief)
        self._timer.stop()

    def _events(self) -> list[Any]:
        return [self.viewer.dims.events.point, self.viewer.layers.selection.events.active]

    # Drawing

    def _specimen(self) -> Specimen:
        self.session.catch_up()
        if self.session.current is None:
            raise FusionError("There is nothing to draw on. Open a stack or a picture first.")
        return self.session.current

    def _draw(self, tool: str) -> None:
        self._specimen()

        def pick_up(_: None) -> None:
            self.session.relief.leave()
            one_view(self.viewer)
            shapes.pick_up_tool(self.session, self._specimen(), tool)
            self.say(_TOOLS[tool])

        if shapes.warm_shapes.cache_info().currsize:
            pick_up(None)
        else:
            self.start("Getting ready to draw", lambda _: shapes.warm_shapes(), pick_up)

    def _on_shapes(self, event: Any) -> None:
        if str(event.action) in ("added", "removed"):  # napari is not done with the shape yet.
            QTimer.singleShot(0, partial(self._on_drawn, event.source))

    def _on_drawn(self, layer: Any) -> None:
        if self._closed or layer not in self.viewer.layers:
            return
        if layer.nshapes and layer.mode in ("add_line", "add_rectangle"):
            layer.mode, layer.selected_data = "select", {layer.nshapes - 1}
            self.say("Drag a shape to move it. Delete removes it.")
        shapes.label_shapes(layer, self.drawing)
        self._refresh()

    def _choose(self, name: str, value: Any) -> None:
        self.drawing = replace(self.drawing, **{name: value})

    def _selected(self) -> int | None:
        return shapes.selected_shape(self.session.current) if self.session.current else None

    def _line_number(self) -> int:
        """That of the selected line, or else of the last one. Without any it is -1."""
        number, count = self._selected(), len(self.drawing.lines)
        return number if number is not None and number < count else count - 1

    def _line(self) -> Shape | None:
        """The same line, in pixels of the whole stack."""
        lines = self.session.current.drawing.lines if self.session.current else ()
        return lines[self._line_number()] if lines else None

    def _rename(self, name: str) -> None:
        if (number := self._selected()) is not None:
            self.drawing = self.drawing.with_shape(number, name=name)

    def _set_cursors(self, cursors: Any) -> None:
        if self.drawing.lines:
            self.drawing = self.drawing.with_shape(self._line_number(), cursors=cursors)

    def _on_cursor(self) -> None:
        length = self.cursor_lines[0].bounds()[1]
        self._set_cursors([line.value() / length for line in self.cursor_lines])

    # Measuring

    def _refresh(self, *_: Any) -> None:
        if not (self._closed or self._timer.isActive()):
            self._timer.start(_DELAY_MILLISECONDS)

    def _update(self) -> None:
        """Measure in the background, if anything has changed that the numbers depend on."""
        self.session.catch_up()  # Or a layer that was just deleted would be drawn again.
        specimen, fusion, drawing = self.session.current, self.fusion, self.drawing
        self.parallel.enabled = self.level.value
        if specimen is None:
            self.units.value = "Open a stack first."
            self._name_row.hide()
            if self.found is not _NOTHING:
                self.on_result()
            return
        if layer := shapes.show_drawing(self.session, specimen):
            layer.events.data.connect(self._on_shapes)
            layer.events.highlight.connect(self._refresh)  # which a new selection emits
        self._show_selection(drawing)
        at = place_in_view(self.viewer, fusion) if fusion else {}
        surface = Topography.of(fusion.result, at=at) if fusion else _without_heights(specimen)
        self.units.value = tables.calibration_in_words(surface, heights=bool(fusion)) + (
            f" Heights are multiplied by {drawing.depth_factor:g}." * (drawing.depth_factor != 1)
            if fusion
            else " Fuse the stack to measure heights."
        )
        asked = fusion and fusion.retouch, at, surface.calibration, drawing
        if asked != self._asked and not (self._measuring and self._measuring.active):
            self._asked, work = asked, partial(_measured, surface, drawing, bool(fusion))
            self._measuring = Task(work, partial(self._show, surface), owner=self.native)

    def _show_selection(self, drawing: Drawing) -> None:
        """The name of the selected shape, and the cursors of the line that is meant."""
        number, lines = self._selected(), self.found.lines
        self._name_row.visible = number is not None and number < len(drawing.shapes)
        if number is not None and number < len(drawing.shapes):
            names = drawing.line_names + drawing.region_names
            self.shape_name.native.setPlaceholderText(names[number])
            if self.shape_name.value != drawing.shapes[number].name:
                with self.shape_name.changed.blocked():
                    self.shape_name.value = drawing.shapes[number].name
        number = self._line_number()
        line = lines[number] if 0 <= number < len(lines) else None
        shares = drawing.lines[number].cursors if line and line.length else None
        with self.cursors.changed.blocked():
            self.cursors.value = shares is not None
        for cursor, share in zip(self.cursor_lines, shares or (0, 0), strict=True):
            cursor.setVisible(shares is not None)
            if line and not cursor.moving:
                cursor.setBounds((0, line.length))
                cursor.setValue(share * line.length)
        words = line and self._surface and tables.cursors_in_words(line, self._surface)
        self.span.value = f"{line.name}: {words}" if line and words else ""

    def _show(self, surface: Any, outcome: tuple[Measurement, str]) -> None:
        (found, obstacle), self._surface = outcome, surface
        self.found, regions = found, found.base + found.regions
        uneven_base = any(tables.is_uneven(part, found, surface) for part in found.base)
        self.steps.value = "\n".join(
            f"Step to {region.name}: {tables.with_interval(region.step, region.uncertainty, '+')} "
            + found.height_unit
            + " (uneven)" * tables.is_uneven(region, found, surface)
            + " (uneven base)" * uneven_base
            for region in found.regions
            if not math.isnan(region.step)
        )
        self.tilt.value = obstacle or tables.tilt_in_words(found, surface)
        self.lengths.value = "\n".join(
            f"{line.name}: {tables.length_in_words(line.length, found.length_unit)}"
            + f"; {line.left_out:.0%} left out as doubtful" * bool(self.fusion and line.left_out)
            for line in found.lines
        )
        for text in (self.steps, self.tilt, self.lengths):
            text.visible = bool(text.value)
        if regions:
            _fill_regions(self.table, found, surface)
        self.table.visible = bool(regions)
        self._plot(found)
        self._refresh()  # The drawing may have moved meanwhile.

    def _plot(self, found: Measurement) -> None:
        while self._curves:
            self.plot.removeItem(self._curves.pop())
        for line, colour in zip(found.lines, shape_colours(self.drawing), strict=False):
            if line.left_out < 1:
                curve = self.plot.plot(line.distance, line.height, connect="finite", pen=colour)
                self._curves.append(curve)
        self.plot.setXRange(0, max((line.length for line in found.lines), default=0) or 1)
        self.plot.setLabel("bottom", f"distance ({found.length_unit})")
        self.plot.setLabel("left", f"height ({found.height_unit})")
        self.plot.setVisible(bool(self._curves))
        self._cursor_row.visible = bool(self._curves)

    # The 3-D view

    def _toggle_relief(self) -> None:
        if self.session.relief.shown:
            self.session.relief.leave()
        else:
            self.session.relief.enter(self.required())

    def _on_relief(self) -> None:
        view = self.session.relief
        self.relief_button.text = "2-D view" if view.shown else "3-D view"
        self._relief_row.visible = view.relief is not None
        with self.by_height.changed.blocked(), self.exaggeration.changed.blocked():
            self.by_height.value = view.by_height
            self.exaggeration.value = EXAGGERATIONS.index(view.exaggeration)
        to_scale = view.relief and view.relief.view.surface.to_scale
        self.factor.value = f"× {view.exaggeration:g}" if to_scale else "not to scale"

    def _restyle(self) -> None:
        self.session.relief.restyle(self.by_height.value, EXAGGERATIONS[self.exaggeration.value])
        self._on_relief()

    # Files

    def _ask(self, kind: str, formats: str) -> Any:
        name = proposed_path(self.required(), f"_{kind.removesuffix('_figure')}")
        if path := self.ask_to_save(_title(kind), str(name), formats):
            check_not_source(path, self.required().specimen)
        return path

    def _export_regions(self) -> None:
        if not (self._surface and (self.found.base or self.found.regions)):
            raise FusionError("There are no regions to export. Draw a region first.")
        if path := self._ask("regions", "CSV (*.csv)"):
            tables.write_regions(self.found, self._surface, path, overwrite=True)
            self.say(f"Saved {path.name}.")

    def _export_profiles(self) -> None:
        if not self.found.lines:
            raise FusionError("There is no profile to export. Draw a line first.")
        if path := self._ask("profiles", "CSV (*.csv)"):
            tables.write_profiles(self.found, path, overwrite=True)
            self.say(f"Saved {path.name}.")

    def _export(self, kind: str) -> None:
        (write, formats, _), fusion = _EXPORTS[kind], self.required()
        if not (path := self._ask(kind, formats)):
            return
        shown, drawing = self.session.relief.shown or OnScreen.of(self.viewer, fusion), self.drawing
        layer = fusion.specimen.annotations.get("drawing")
        if kind.endswith("figure"):
            write = partial(write, shapes=bool(layer and layer.visible))

        def work(_: Any) -> None:
            with shown.result() as result:
                write(result, path, drawing, at=shown.at, looks=shown.looks, overwrite=True)

        self.start("Saving", work, lambda _: self.say(f"Saved {path.name}."))


def _title(kind: str) -> str:
    return kind.replace("_", " ").capitalize()


def _fill_regions(made: Any, found: Measurement, surface: Topography) -> None:
    """One column for each region. To keep it narrow, a volume's interval has a row of its own."""
    columns, cells, rows = tables.region_columns(found, surface), [], []
    for name, tooltip in _ROWS.items():
        unit, texts = columns[name]
        values, _, intervals = zip(*(text.partition(" ± ") for text in texts), strict=True)
        if set(values) != {tables.NONE}:
            cells.append(values)
            rows.append((f"{name} ({unit})" if unit else name, tooltip))
        if name == "Volume" and any(intervals):
            cells.append(intervals)
            rows.append(("±", "The volume's 95% interval."))
    fill_table(made, cells, rows, [(region.name, "") for region in found.base + found.regions])


def _without_heights(specimen: Specimen) -> Topography:
    """A picture that was not fused, such as a micrometer's, still gives lengths and areas."""
    unknown = np.broadcast_to(np.nan, [specimen.geometry()[letter].length for letter in "YX"])
    return Topography(unknown, unknown, (0, 1), specimen.calibration)


def _measured(
    surface: Topography, drawing: Drawing, fused: bool, _: Any
) -> tuple[Measurement, str]:
    """A base without heights is usual while it is being drawn, so that is no pop-up."""
    if not fused:
        named = zip(drawing.base + drawing.regions, drawing.region_names, strict=True)
        drawing = Drawing(drawing.lines, (), tuple(replace(s, name=name) for s, name in named))
    try:
        return measure_surface(surface, drawing), ""
    except FusionError as error:
        return measure_surface(surface, Drawing(drawing.lines)), str(error)
