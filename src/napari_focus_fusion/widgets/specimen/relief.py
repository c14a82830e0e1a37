"""A result as it is on screen, and its lit surface in 3-D."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from napari.layers import Points, Surface
from napari.utils.colormaps import Colormap
from napari.utils.theme import get_theme
from psygnal import Signal

from ...core.base.arrays import Array
from ...core.base.errors import FusionError
from ...core.compose.slab import Slab
from ...core.result import FusionResult
from ...core.topography.measuring import levelling_plane
from ...core.topography.view import Look, Relief, View
from ...io.exports.figure import round_length
from ...io.exports.tables import length_in_words
from .canvas import one_view, show_alone
from .layers import channel_looks, look_of
from .recognition import DERIVED
from .specimen import Fusion

EXAGGERATIONS = tuple(float(f"{d}e{n}") for n in range(-2, 3) for d in (1, 1.5, 2, 3, 5, 7))

_MOST_PIXELS, _MOST_VERTICES = 4_000_000, 160_000
_LONGEST_TEXTURE = 8000
_DIRECTION = np.array([-0.56, -0.76, -0.33])  # from above, and a little from the right
_LABEL_GAP = 0.07  # of the longer side


@dataclass(frozen=True)
class OnScreen:
    """Which picture of a result the viewer shows, and in which colours. Any thread may use it."""

    fusion: Fusion
    slab: Slab | None
    at: dict[str, int]
    looks: list[Look | None]

    @classmethod
    def of(cls, viewer: Any, fusion: Fusion) -> Self:
        """Hidden channels are left out, unless all are hidden."""
        slab, point = fusion.shown_slab(), viewer.dims.point
        layers, index = fusion.layers("slab" if slab else "fused"), fusion.geometry().nearest(point)
        looks: list[Look | None] = [*channel_looks(fusion.specimen, fusion.layout.size("C"))]
        if layers:
            looks = [None] * len(looks)
        for layer in [layer for layer in layers if layer.visible] or layers:
            # Channels that are not layers lie along a slider.
            looks[index.get("C", fusion.roles[layer].channel)] = look_of(layer)
        at = place_in_view(viewer, fusion)
        if slab and slab.kept:
            at["Z"] = min(index["Z"], slab.kept - 1)
        return cls(fusion, slab, at, looks)

    @contextmanager
    def result(self) -> Iterator[FusionResult]:
        """With every stroke so far, the automatic heights, and the files that it came from."""
        files = [p for p in self.fusion.specimen.paths if p.is_file() or p.suffix == ".zarr"]
        with self.fusion.settled(self.slab) as result:
            yield replace(result, height=self.fusion.result.height, source_paths=tuple(files))


def place_in_view(viewer: Any, fusion: Fusion) -> dict[str, int]:
    """The sliders' index on each axis of the maps. A channel's own map is the selected layer's."""
    role = fusion.roles.get(viewer.layers.selection.active)
    position = fusion.position(viewer.dims.point, role.channel if role else 0)
    return dict(zip(fusion.layout.position_axes, position, strict=True))


class ReliefView:
    """Shows the current result alone in 3-D, until the viewer goes back to 2-D.

    It follows the sliders, the calibration, and the drawing's levelling and direction of Z.

    Attributes
    ----------
    shown
        What was on screen before, or None while the view is off.
    relief
        None until it is ready.
    """

    changed = Signal()

    def __init__(self, session: Any) -> None:
        self._session = session
        self.shown: OnScreen | None = None
        self.relief: Relief | None = None
        self.by_height, self.exaggeration = False, 1.0
        self.layers: list[Any] = []
        self._task: Any = None
        self._state: Any = None
        self._restore: Callable[[], None] | None = None
        session.changed.connect(self._on_change)
        session.viewer.dims.events.point.connect(self._on_change)
        session.viewer.dims.events.ndisplay.connect(self._on_ndisplay)

    def enter(self, fusion: Fusion) -> None:
        """Make the relief in the background, and then show it."""
        self.leave()
        one_view(self._session.viewer)
        self.shown = OnScreen.of(self._session.viewer, fusion)
        self._follow()
        self.changed.emit()

    def leave(self) -> None:
        """Go back to the picture."""
        if self._task is not None:
            self._task.cancel()
        layers, restore = self.layers, self._restore
        self.shown = self.relief = self._state = self._restore = self._task = None
        self.layers = []
        if restore is not None:
            self._session.take_out(layers)
            restore()
        self.changed.emit()

    def restyle(self, by_height: bool, exaggeration: float) -> None:
        """Colour by the picture or by height, and stretch the heights by a factor."""
        recoloured, self.by_height = by_height != self.by_height, by_height
        self.exaggeration = exaggeration
        if self.relief is not None:
            self._draw(self.relief, recoloured=recoloured)

    def _on_ndisplay(self, event: Any) -> None:
        if event.value == 2 and self.layers:
            self.leave()

    def _on_change(self, *_: Any) -> None:
        if self.shown is not None:
            self._session.scheduler.later(self._follow)

    def _follow(self) -> None:
        if (shown := self.shown) is None:
            return
        viewer, fusion = self._session.viewer, shown.fusion
        if fusion is not self._session.result or any(x not in viewer.layers for x in self.layers):
            self.leave()
            return
        moved = {a: index for a, index in place_in_view(viewer, fusion).items() if a != "C"}
        self.shown = shown = replace(shown, at=shown.at | moved)
        state = fusion.retouch, shown.at, fusion.drawing, fusion.specimen.calibration
        if state != self._state:
            self._state = state
            if self._task is not None:
                self._task.cancel()
            self._task = self._session.scheduler.start(partial(_relief_of, shown), self._show)

    def _show(self, relief: Relief) -> None:
        before, self.relief = self.relief, relief
        if before is None or before.pixel != relief.pixel:
            wanted = np.log(relief.fitting_exaggeration())
            self.exaggeration = min(EXAGGERATIONS, key=lambda each: abs(np.log(each) - wanted))
        if before is None:
            self._add_layers(relief)
        self._draw(relief, recoloured=True)
        if before is None or before.pixel != relief.pixel:
            self._aim()
        self.changed.emit()

    def _add_layers(self, relief: Relief) -> None:
        assert self.shown is not None
        viewer, specimen = self._session.viewer, self.shown.fusion.specimen
        camera, active = viewer.scene.camera, viewer.layers.selection.active
        view, point = {"center": camera.center, "zoom": camera.zoom}, viewer.dims.point
        restore_layers = show_alone(viewer, [])  # Volumes and flat images would cut through it.

        def restore() -> None:
            viewer.dims.ndisplay = 2
            restore_layers()
            if active in viewer.layers and len(point) == viewer.dims.ndim:
                viewer.layers.selection.active = active
                viewer.dims.point = (*viewer.dims.point[:-3], *point[-3:])
                camera.update(view)

        self._restore, viewer.dims.ndisplay = restore, 3
        own: dict[str, Any] = {"metadata": {DERIVED: {}}, **self._frame()}
        colour = get_theme(viewer.theme).text.as_hex()
        surface = Surface(
            (np.eye(3), np.array([[0, 1, 2]])),
            name=f"{specimen.name} in 3-D",
            shading="none",
            blending="opaque",
            colormap=Colormap(relief.look.table, name="height"),
            **own,
        )
        surface.colorbar.size, surface.colorbar.font_size = (14, 160), 9
        text = {"string": "{label}", "color": colour, "size": 9, "blending": "translucent_no_depth"}
        marks = {
            "features": {"label": np.array([], str)},
            "face_color": colour,
            "canvas_size_limits": (0, 8),
            "border_width": 0,
        }
        scale = Points(ndim=3, name="scale", text=text, blending="translucent", **marks, **own)
        self.layers = [surface, scale]
        for layer in self.layers:
            viewer.add_layer(layer)
        viewer.layers.selection.active = surface

    def _frame(self) -> dict[str, Any]:
        """The keywords of layers that count in the result's pixels along all three axes."""
        assert self.shown is not None
        geometry = self.shown.fusion.geometry()
        known = geometry.keywords(3)
        frame = {name: known[name] for name in ("units", "axis_labels") if name in known}
        return frame | {"scale": [abs(geometry["X"].scale)] * 3}

    def _draw(self, relief: Relief, *, recoloured: bool) -> None:
        surface, scale = self.layers
        vertices, faces, light, places = relief.solid(self.exaggeration)
        with surface.events.set_data.blocker():  # Its parts fit each other only in the end.
            if len(vertices) != len(surface.vertices):
                surface.vertex_colors = surface.texcoords = None
            surface.data = vertices, faces
            surface.texcoords = places * [1, -1] + [0, 1]
            surface.vertex_colors = light[:, None].repeat(3, axis=1)
        if recoloured:
            surface.texture = relief.texture(by_height=self.by_height)
        surface.contrast_limits_range = surface.contrast_limits = relief.look.limits
        surface.colorbar.visible = self.by_height
        points, labels = _scale_marks(relief, self.exaggeration)
        scale.data, scale.selected_data = points, set()
        scale.features = {"label": labels}
        scale.size = [0 if label else relief.size.max() / 100 for label in labels]
        for layer in self.layers:
            layer.scale, layer.units = (self._frame()[name] for name in ("scale", "units"))
        surface.refresh()

    def _aim(self) -> None:
        """Fit the block into the canvas. napari would make room for the hidden layers too."""
        viewer, (surface, scale) = self._session.viewer, self.layers
        points = np.concatenate([surface.vertices[::7], scale.data]) * surface.scale
        camera = viewer.scene.camera
        camera.set_view_direction(_DIRECTION, (1, 0, 0))
        axes = [camera.up_direction, np.cross(camera.up_direction, camera.view_direction)]
        seen, middle = points @ np.transpose(axes), (points.min(0) + points.max(0)) / 2
        camera.center = middle + ((seen.min(0) + seen.max(0)) / 2 - axes @ middle) @ axes
        camera.zoom = 0.84 * (np.array(viewer.canvas.size) / np.ptp(seen, axis=0)).min()


def _relief_of(shown: OnScreen, _: Any) -> Relief:
    with shown.result() as result:
        sides = shown.fusion.layout.plane_shape
        if min(sides) < 2:
            raise FusionError("A 3-D view needs two or more rows and columns.")
        most = min(_MOST_PIXELS, _LONGEST_TEXTURE**2 * min(sides) / max(sides))
        view = View.of(result, at=shown.at, looks=shown.looks, most_pixels=most)
    with suppress(FusionError):  # Measure says what is wrong with the base.
        view = replace(view, levelled=levelling_plane(result, None, shown.at))
    return Relief.of(view, _MOST_VERTICES)


def _scale_marks(relief: Relief, exaggeration: float) -> tuple[Array, list[str]]:
    """Dots at round distances along two edges of the floor and up the post, each with a label."""
    surface, (depth, width) = relief.view.surface, relief.size
    gap, marks = _LABEL_GAP * relief.size.max(), list[tuple[Array, Array, str]]()
    step = round_length(relief.size.max() * relief.pixel / 2.1)
    for length in np.arange(step, relief.size.max() * relief.pixel, step):
        label, along = length_in_words(length, surface.length_unit), length / relief.pixel
        if along <= width:
            marks.append((np.array([0, depth, along]), np.array([0, gap, 0]), label))
        if along <= depth:
            marks.append((np.array([0, depth - along, width]), np.array([0, 0, 1.4 * gap]), label))
    low, high = relief.look.limits
    least = gap * relief.pixel / exaggeration  # Closer labels would run into each other.
    step = round_length(max((high - low) / 3, 1.5 * least))
    for number in range(int(np.ceil(low / step)), int(np.floor(high / step)) + 1):
        place = np.array([relief.z(number * step, exaggeration), depth, 0])
        label = f"{number * step:.10g} {surface.height_unit}"
        marks.append((place, np.array([0, 0, -0.2 * gap * len(label)]), label))
    points = [place for place, _, _ in marks] + [place + away for place, away, _ in marks]
    return np.array(points), [""] * len(marks) + [label for _, _, label in marks]
