"""The Measure widget: profiles, steps, areas and volumes, and the export of meshes and figures."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyqtgraph
from magicgui.widgets import CheckBox, FloatSlider, Table
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QSizePolicy

from ...core.base.errors import FusionError
from ...core.drawing import TRUSTED, Drawing
from ...core.topography.measuring import Measurement, Profile, measure_surface
from ...core.topography.surface import Topography
from ...io.exports import tables
from ..common.controls import button, fill_table, form, note, row, table
from ..common.plots import small_plot
from ..common.results import ResultPanel
from ..specimen import drawing
from ..specimen.canvas import one_view
from ..specimen.saving import proposed_path
from ..tasks import Task
from .export import surface_in_view, view_writer

_ROWS = {
    "Mean": "The mean height.",
    "Spread": "The standard deviation of the heights. It includes noise, and is no roughness.",
    "Area": "As seen from above.",
    "True area": "Along the slopes, smoothed against noise. It needs the pixel size and Z step.",
    "Volume": "Above the base or, without one, above the region's own rim.",
    "Left out": "The share of heights that are doubtful.",
}

_DELAY_MILLISECONDS = 30
_NOTHING = Measurement([], [], [], "", "", None, None)
_TOOLS = {
    "line": "Drag a line on the image, to see the heights along it.",
    "base": "Drag a rectangle on the surface from which steps and volumes count.",
    "region": "Drag a rectangle on a step's top, or around a hill or a pit.",
}
_FIGURES = "PNG (*.png);;PDF (*.pdf)"
_VIEWS = {
    "figure": ("Figure…", "The image as it is shown, with a scale bar.", "_figure.png", _FIGURES),
    "depth_figure": ("Depth figure…", "Coloured by height, with a legend.", "_depth.png", _FIGURES),
    "mesh": ("Mesh…", "The surface in 3-D.", "_mesh.ply", "PLY (*.ply);;STL (*.stl);;GLB (*.glb)"),
}


def show_regions(table: Table, found: Measurement, surface: Topography) -> None:
    """One column for each region."""
    regions, columns = found.base + found.regions, tables.region_columns(found, surface)
    cells = [[f"{cell} {columns[name][0]}".strip() for cell in columns[name][1]] for name in _ROWS]
    fill_table(table, cells, list(_ROWS.items()), [(region.name, "") for region in regions])
    table.visible = bool(regions)


def steps_in_words(found: Measurement, surface: Topography) -> str:
    """A line for each step."""
    return "\n".join(
        f"Step to {region.name}: {tables.with_interval(region.step, region.uncertainty, '+')} "
        + surface.height_unit
        + " (uneven)" * tables.is_uneven(region, found, surface)
        for region in found.regions
        if not math.isnan(region.step)
    )


class MeasureWidget(ResultPanel):
    """Measures the heights under whatever is drawn, and follows as that is dragged."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.found, self.profiles = _NOTHING, list[Profile]()
        self._measuring: Task | None = None
        self._asked: Any = None
        self._timer = QTimer(self.native)
        self._timer.setSingleShot(True)
        self._timer.timeout.connect(self._update)
        self.tools = {
            tool: button(f"Draw {tool}", partial(self._draw, tool), hint)
            for tool, hint in _TOOLS.items()
        }
        self.level = CheckBox(text="Level", tooltip="Take out the tilt of the base.")
        self.parallel = CheckBox(
            value=True,
            text="Parallel faces",
            tooltip="Flat regions that seem parallel to the base help to find the tilt. "
            "Untick it if they may not be.",
        )
        self.z_down = CheckBox(
            text="Z points down",
            tooltip="Tick it if hills read as pits, as when the stack starts at the top.",
        )
        self.threshold = FloatSlider(
            value=TRUSTED,
            max=1,
            label="Confidence",
            tooltip="Heights of less confidence are left out, as are those in the first or last "
            "plane. At 0 all are used.",
        )
        self.units, self.steps, self.tilt, self.left_out = note(), note(), note(), note()
        self.steps.native.setStyleSheet("font-weight: bold")
        self.steps.tooltip = "± is a 95% interval. An error of the Z step itself comes on top."
        self.plot = small_plot(self.viewer, "distance", "height", height=160)
        self.table = table()
        for wide in (self.plot, self.table.native):  # Or they would take half the window.
            wide.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.regions_button = button("Regions as CSV…", self._export_regions)
        self.profiles_button = button("Profiles as CSV…", self._export_profiles)
        self.view_buttons = {
            kind: button(text, partial(self._export_view, kind), tooltip)
            for kind, (text, tooltip, _, _) in _VIEWS.items()
        }
        for control in (self.level, self.parallel, self.threshold):
            control.changed.connect(self._refresh)
        self.z_down.changed.connect(self._on_z_down)
        for event in self._viewer_events():
            event.connect(self._refresh)
        body = [
            form(self.result, self.threshold, label_width=8),
            self.units,
            row(*self.tools.values()),
            row(self.level, self.parallel, self.z_down),
            self.steps,
            self.tilt,
            self.table,
            self.plot,
            self.left_out,
        ]
        footer = [row(self.regions_button, self.profiles_button), row(*self.view_buttons.values())]
        self.lay_out(body, footer, list(self.view_buttons.values()))

    @property
    def settled(self) -> bool:
        """Whether what is shown is up to date."""
        return not (self._timer.isActive() or (self._measuring and self._measuring.active))

    def follow(self) -> None:
        """Also listen to the drawing."""
        super().follow()
        if (shapes := drawing.drawing_layer(self.viewer)) is not None:
            shapes.events.set_data.connect(self._refresh)  # All that a drag emits on its way.
            shapes.events.data.connect(self._on_shapes)
        self._refresh()

    def on_result(self) -> None:
        """Measure the same drawing on another result."""
        with self.z_down.changed.blocked():
            self.z_down.value = bool(self.fusion and self.fusion.drawing.z_down)
        self._refresh()

    def on_close(self) -> None:
        """Stop listening to the viewer."""
        for event in self._viewer_events():
            event.disconnect(self._refresh)
        self._timer.stop()

    def _viewer_events(self) -> list[Any]:
        return [self.viewer.dims.events.point, self.viewer.layers.selection.events.active]

    def _surface(self) -> Topography:
        point, threshold = self.viewer.dims.point, self.threshold.value
        return surface_in_view(self.required(), point, self.channel, threshold=threshold)

    def _draw(self, tool: str) -> None:
        self.required()

        def pick_up(_: None) -> None:
            self.required()
            one_view(self.viewer)
            drawing.pick_up_tool(self.viewer, self._image(), tool)
            self.say(_TOOLS[tool])

        if drawing.warm_shapes.cache_info().currsize:
            pick_up(None)
        else:
            self.start("Getting ready to draw", lambda _: drawing.warm_shapes(), pick_up)

    def _image(self) -> Any:
        return (self.layers("fused") or self.layers(""))[0]

    def _on_shapes(self, event: Any) -> None:
        if str(event.action) in ("added", "removed"):  # napari is not done with the shape yet.
            QTimer.singleShot(0, partial(self._on_drawn, event.source))

    def _on_drawn(self, shapes: Any) -> None:
        if self._closed or shapes not in self.viewer.layers:
            return
        drawing.label_shapes(shapes)
        if shapes.mode in ("add_line", "add_rectangle"):
            shapes.mode = "select"
            self.say("Drag a shape to move it. Delete removes it.")
        self._refresh()

    def _on_z_down(self) -> None:
        if self.fusion is not None:
            self.fusion.drawing = replace(self.fusion.drawing, z_down=self.z_down.value)
        self._refresh()

    def _refresh(self, *_: Any) -> None:
        if not (self._closed or self._timer.isActive()):
            self._timer.start(_DELAY_MILLISECONDS)

    def _update(self) -> None:
        """Draw the profiles at once, and measure the regions in the background if they changed."""
        self.parallel.enabled = self.level.value
        if (fusion := self.fusion) is None:
            self.found, self.profiles, self._asked = _NOTHING, [], None
            self.units.value = "Fuse a stack first."
            for part in (self.steps, self.tilt, self.table, self.plot, self.left_out):
                part.hide()
            return
        surface, shapes = self._surface(), drawing.drawing_layer(self.viewer)
        if shapes is not None:
            drawing.lay_on(shapes, self._image())
        drawn = drawing.read_drawing(shapes, fusion.geometry().letters[-2:])
        drawn = replace(drawn, level=self.level.value, parallel=self.parallel.value)
        self.units.value = tables.calibration_in_words(surface)
        self._plot(self.found.lines, surface)
        asked = (
            (fusion.retouch, fusion.position(self.viewer.dims.point, self.channel)),
            (surface.calibration, surface.threshold, surface.z_down, drawn),
        )
        if asked == self._asked or (self._measuring and self._measuring.active):
            return

        def work(_: Any) -> tuple[Measurement, str]:
            try:
                return measure_surface(surface, drawn), ""
            except FusionError as error:  # Usual while a base is being drawn, so not a pop-up.
                return measure_surface(surface, Drawing(drawn.lines)), str(error)

        self._asked = asked
        self._measuring = Task(work, partial(self._show, surface), owner=self.native)

    def _show(self, surface: Topography, outcome: tuple[Measurement, str]) -> None:
        self.found, obstacle = outcome
        show_regions(self.table, self.found, surface)
        self.steps.value = steps_in_words(self.found, surface)
        self.tilt.value = obstacle or tables.tilt_in_words(self.found, surface)
        for line in (self.steps, self.tilt):
            line.visible = bool(line.value)
        self._refresh()  # The levelling is new, and the drawing may have moved meanwhile.

    def _plot(self, profiles: list[Profile], surface: Topography) -> None:
        self.profiles = profiles
        self.plot.clear()
        for number, line in enumerate(profiles):
            distance, height = line.distance, line.height
            colour = drawing.LINE_COLOURS[number % len(drawing.LINE_COLOURS)]
            if np.isfinite(height).any():
                self.plot.plot(distance, height, connect="finite", pen=pyqtgraph.mkPen(colour))
        self.plot.setXRange(0, max((p.distance.max(initial=0) for p in profiles), default=0) or 1)
        self.plot.setLabel("bottom", f"distance ({surface.length_unit})")
        self.plot.setLabel("left", f"height ({surface.height_unit})")
        shares = (f"{line.left_out:.0%} of Line {n}" for n, line in enumerate(profiles, 1))
        self.left_out.value = f"Left out as doubtful: {', '.join(shares)}."
        self.plot.setVisible(bool(profiles))
        self.left_out.visible = bool(profiles)

    def _export_regions(self) -> None:
        if not (self.found.base or self.found.regions):
            raise FusionError("There are no regions to export. Draw a region first.")
        if path := self.ask_to_save(
            "Export the regions", self._name("_regions.csv"), "CSV (*.csv)"
        ):
            tables.write_regions(self.found, self._surface(), path, overwrite=True)
            self.say(f"Saved {path.name}.")

    def _export_profiles(self) -> None:
        if not self.profiles:
            raise FusionError("There is no profile to export. Draw a line first.")
        if path := self.ask_to_save(
            "Export the profiles", self._name("_profiles.csv"), "CSV (*.csv)"
        ):
            tables.write_profiles(self.found, path, overwrite=True)
            self.say(f"Saved {path.name}.")

    def _export_view(self, kind: str) -> None:
        fusion, surface = self.required(), self._surface()
        text, _, ending, kinds = _VIEWS[kind]
        if path := self.ask_to_save(text.rstrip("…"), self._name(ending).rpartition(".")[0], kinds):
            work = view_writer(fusion, self.viewer.dims.point, surface, kind, path)
            saved = f"Saved {path.name}."
            self.start("Saving", work, lambda _: self.say(saved))

    def _name(self, ending: str) -> str:
        return str(proposed_path(self.required(), ending))
