"""How the viewer's layers show a result, and follow it."""

import math
import re
import weakref
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any
from weakref import WeakSet

import numpy as np
from napari.layers import Image, Labels, Layer, Shapes
from qtpy.QtCore import QTimer

from ...core.base.budgets import BROWSED_BYTES
from ...core.base.errors import FusionError, check_choice
from ...core.base.run import Progress
from ...core.differences import differences
from ...core.engine.retouch import Update
from ...core.heights import height_unit
from ...core.settings import FusionSettings
from ...core.stack.axes import Position
from ...core.stack.calibration import Calibration
from ..tasks import Task
from .canvas import keeping_view, one_view, side_by_side
from .geometry import Geometry, unit_of
from .layers import EXTRAS, LayerSpec, extra_specs, main_specs
from .reader import DERIVED
from .recognition import PLANE_STEP, RECORDED
from .relief import NOT_TO_SCALE, show_relief
from .specimen import ROLES, FinishedFusion, InputLayer, LayerInput, Role, fusions_in, relatives

_FLAT_EXTRAS = ("height", "confidence", "stage")

_MAP_BYTES_PER_PIXEL = 16

Frame = tuple[FinishedFusion, list[LayerSpec]]

_WATCHED: WeakSet[Any] = WeakSet()


def visible_region(viewer: Any, source: LayerInput) -> dict[str, range]:
    """The rows and columns that are on the screen."""
    if viewer.dims.ndisplay != 2:
        raise FusionError("A 3-D view has no visible region. Switch to 2-D, or draw a rectangle.")
    camera = viewer.scene.camera
    half = np.array(viewer.canvas.viewbox_size(viewer.layers)) / camera.zoom / 2
    corners = np.tile(np.array(viewer.dims.point, float), (4, 1))
    signs = np.array(list(product((-1, 1), repeat=2)))
    corners[:, list(viewer.dims.displayed)] = camera.center[-2:] + signs * half
    return _covered(source, corners, "The stack is out of view. Move it into view.")


def drawn_region(viewer: Any, source: LayerInput) -> dict[str, range] | None:
    """The rows and columns under the selected or last shape of the topmost Shapes layer."""
    for layer in reversed(viewer.layers):
        if isinstance(layer, Shapes) and layer.nshapes:
            shape = layer.data[max(layer.selected_data, default=-1)]
            corners = [layer.data_to_world(corner) for corner in shape]
            return _covered(source, corners, "The rectangle lies outside the stack. Move it.")
    return None


def _covered(source: LayerInput, corners: Any, complaint: str) -> dict[str, range]:
    geometry = source.geometry()
    points = [geometry.to_data(corner) for corner in corners]
    region = {}
    for letter in "YX":
        along = [point[letter] for point in points]
        start, stop = math.floor(min(along) + 0.5), math.ceil(max(along) + 0.5)
        region[letter] = range(max(start, 0), min(stop, geometry[letter].length))
        if not region[letter]:
            raise FusionError(complaint)
    return region


def plane_in_view(viewer: Any, source: LayerInput) -> int | None:
    """The plane on the Z slider or, where the planes are layers, the topmost visible one."""
    if _on_slider(viewer, source):
        return source.geometry().nearest(viewer.dims.point)["Z"]
    planes = {member.layer(): z for z, member in enumerate(source.members)}
    shown = (
        planes[layer] for layer in reversed(viewer.layers) if layer in planes and layer.visible
    )
    return next(shown, None)


def go_to_plane(viewer: Any, source: LayerInput, z: int) -> None:
    """Bring a plane into view, though a result may still cover it."""
    if not _on_slider(viewer, source):
        for number, member in enumerate(source.members):
            if (layer := member.layer()) is not None:
                layer.visible = number == z
        return
    geometry = source.geometry()
    from_end = geometry.letters.index("Z") - len(geometry.axes)
    if -from_end <= viewer.dims.ndim:
        world = geometry.to_world({**geometry.to_data(viewer.dims.point), "Z": z})
        viewer.dims.set_point(viewer.dims.ndim + from_end, world[from_end])


def _on_slider(viewer: Any, source: LayerInput) -> bool:
    own = (fusion for fusion in fusions_in(viewer) if fusion.source is source)
    return source.across != "Z" or any(fusion.layers_in(viewer, "aligned") for fusion in own)


def plane_layers(viewer: Any, fusion: FinishedFusion) -> list[Any]:
    """The layers that show a result's planes: aligned, if those have been added."""
    return fusion.layers_in(viewer, "aligned") or fusion.source.layers_in(viewer)


def reveal(viewer: Any, fusion: FinishedFusion, *, source: bool) -> None:
    """Show either the fused image or its planes."""
    shown = plane_layers(viewer, fusion) if source else fusion.layers_in(viewer, "fused")
    bring_out(viewer, fusion, shown)


def bring_out(viewer: Any, fusion: FinishedFusion, shown: list[Any]) -> None:
    """Show some layers, and hide those of the same stack that would cover them.

    Channels are added to what lies beneath, so with channels that is hidden too.
    """
    one_view(viewer)
    if not shown:
        return
    sources = fusion.source.layers_in(viewer)
    kin = [
        layer
        for other in relatives(viewer, fusion.source)
        for layer in other.layers_in(viewer)
        if isinstance(layer, Image) and ROLES[layer].kind != "doubtful"
    ]
    lowest = 0 if fusion.source.across == "C" else min(map(viewer.layers.index, shown))
    for layer in list(viewer.layers)[lowest:]:
        if fusion.source.across == "Z" and layer in sources:  # They choose the plane.
            continue
        if layer in (*sources, *kin) and layer.visible != (layer in shown):
            layer.visible = layer in shown


def present_extras(viewer: Any, fusion: FinishedFusion) -> str:
    """Show the extra layers of a new result, and say how they are shown."""
    layers, fused = fusion.layers_in(viewer), fusion.layers_in(viewer, "fused")
    maps = [[layer] for layer in layers if ROLES[layer].kind.startswith(_FLAT_EXTRAS)]
    surfaces = fusion.layers_in(viewer, "surface")
    if maps and fused:
        side_by_side(viewer, [fused, *maps], fit=not fusion.preview, corner="top_right")
        in_3d = " Inspect shows the surface in 3-D." * bool(surfaces)
        return f"napari's grid button goes back to one view.{in_3d}"
    if surfaces:
        unknown = show_relief(viewer, surfaces[0], fusion.source)
        return f"{NOT_TO_SCALE} " * unknown + "napari's 2-D button goes back to the image."
    return ""


def point_in_view(source: LayerInput, point: Any) -> dict[str, range]:
    """The region of a series that is the one stack at a point in the viewer."""
    index = source.cropped({}).geometry().nearest(point)
    return {letter: range(index[letter], index[letter] + 1) for letter in source.series_axes}


class SeriesBrowser:
    """Moves one set of layers along with the sliders, and keeps the last frames.

    A dask layer would fuse on the main thread at each step of a slider. Here the layers stay
    on their own time point, and so out of sight, until the next one is ready.
    """

    def __init__(self, viewer: Any, first: Frame, series: LayerInput) -> None:
        self._viewer = weakref.ref(viewer)
        self._series = series
        self._shown = first[0]
        self._wanted = _key(self._shown.source.region, series)
        self._frames = OrderedDict({self._wanted: (first, [*self._shown.extras])})
        result = self._shown.result
        frame_bytes = result.image.nbytes + result.index_map.size * _MAP_BYTES_PER_PIXEL
        self._room = max(BROWSED_BYTES // frame_bytes, 1)
        self._task: Task | None = None
        self._adopt(self._shown)
        viewer.dims.events.point.connect(self._on_move)

    def _on_move(self, _: Any) -> None:
        viewer = self._viewer()
        if viewer is None or not any(layer in viewer.layers for layer in self._shown.layers()):
            return
        if (series := self._shown.series or self._series) is not self._series:  # Recalibrated.
            self._series = series
            self._frames.clear()
        region = point_in_view(self._series, viewer.dims.point)
        if (key := _key(region, self._series)) == self._wanted:
            return
        self._wanted = key
        if self._task is not None:
            self._task.cancel()
        settings, extras = self._shown.settings, [*self._shown.extras]
        if key in self._frames and self._frames[key][1] == extras:
            self._show(self._frames[key][0], extras)
            return
        source = self._series.cropped({**self._series.region, **region})

        def work(progress: Progress) -> Frame:
            fusion = FinishedFusion.compute(source, settings, progress)
            return fusion, main_specs(fusion) + extra_specs(fusion, extras, progress)

        def watch(task: Task) -> None:
            viewer.status = f"Fusing this time point: {task.fraction:.0%}" if task.active else ""

        self._task = Task(work, lambda frame: self._show(frame, extras), watch)

    def _show(self, frame: Frame, extras: list[str]) -> None:
        self._frames[self._wanted] = (frame, extras)
        self._frames.move_to_end(self._wanted)
        if len(self._frames) > self._room:
            self._frames.popitem(last=False)
        fusion, specs = frame
        by_role = {(spec.kind, spec.channel): spec for spec in specs}
        for layer in self._shown.layers():
            role = ROLES[layer] = ROLES[layer]._replace(fusion=fusion)
            if spec := by_role.get((role.kind, role.channel)):
                layer.translate = spec.keywords["translate"]
                layer.data = spec.data
                if spec.layer_type == "surface":
                    layer.vertex_colors = spec.keywords["vertex_colors"]
        fusion.extras = self._shown.extras
        self._adopt(fusion)

    def _adopt(self, fusion: FinishedFusion) -> None:
        self._shown = fusion
        fusion.series, fusion.follower = self._series, self
        for layer in fusion.layers("index"):
            layer.editable = False  # Paint would be lost when the frame is dropped.


def _key(region: Any, series: LayerInput) -> tuple[int, ...]:
    return tuple(region[letter].start for letter in series.series_axes)


class PaintFollower:
    """Recomposes in the background after each edit. Edits made meanwhile wait for one next run.

    It works without any widget, so that a map and its image never disagree.
    """

    def __init__(self, fusion: FinishedFusion, dims: Any) -> None:
        self._fusion, self._dims = fusion, dims
        self._waiting: set[Position] = set()
        self._task: Task | None = None
        self._views = {id(layer): layer.data for layer in fusion.layers("index")}
        for layer in fusion.layers("index"):
            layer.events.labels_update.connect(self._on_brush)
            layer.events.paint.connect(self.catch_up)
            layer.events.set_data.connect(self.catch_up)  # All that undo and redo emit.
            layer.events.data.connect(self._on_new_data)

    @property
    def busy(self) -> bool:
        """Whether the image still lags behind the map."""
        return self._task is not None and self._task.active

    def catch_up(self, *_: Any) -> None:
        """Look for edits everywhere."""
        self._request(self._fusion.job.layout.positions)

    def _on_brush(self, _: Any) -> None:
        fusion = self._fusion
        channels = range(len(fusion.layers("index")))
        self._request([fusion.position(self._dims.point, channel) for channel in channels])

    def _on_new_data(self, event: Any) -> None:
        """Take an array that was assigned to the layer as one more edit."""
        layer = event.source
        view = self._views[id(layer)]
        if layer.data is not view and layer.data.shape == view.shape:
            view[...] = layer.data
            layer.data = view
            self.catch_up()

    def _request(self, positions: list[Position]) -> None:
        self._waiting.update(positions)
        if self._waiting and not self.busy:
            positions, self._waiting = sorted(self._waiting), set()
            self._task = Task(partial(self._update, positions), self._show)

    def _update(self, positions: list[Position], progress: Progress) -> Update:
        return self._fusion.retouch.update(positions, progress)

    def _show(self, update: Update) -> None:
        for kind, changed in [("fused", update.image), ("index", update.index_map)]:
            for layer in self._fusion.layers(kind) if changed else ():
                layer.refresh(thumbnail=False, extent=False, highlight=False)
        self._request([])


def recalibrate(viewer: Any, source: LayerInput, calibration: Calibration) -> None:
    """Give a calibration to a source's layers, to its results, and to what is drawn on them."""
    old = source.members[0].geometry
    new = old.calibrated(calibration)
    stretch = np.array([b.scale / a.scale for a, b in zip(old.axes, new.axes, strict=True)])
    shift = [axis.translate for axis in new.axes] - stretch * [a.translate for a in old.axes]
    fusions = relatives(viewer, source)
    sources = [source, *(fusion.source for fusion in fusions)]
    own = [layer for each in sources for layer in each.layers_in(viewer)]
    own += [layer for fusion in fusions for layer in fusion.layers_in(viewer)]
    with keeping_view(viewer, stretch, shift):
        for layer in _companions(viewer, own, old):
            count = min(layer.ndim, len(stretch))
            scale, translate, units = layer.scale.copy(), layer.translate.copy(), [*layer.units]
            scale[-count:] *= stretch[-count:]
            translate[-count:] = translate[-count:] * stretch[-count:] + shift[-count:]
            units[-count:] = [axis.unit for axis in new.axes[-count:]]
            _lay(layer, {"scale": scale, "translate": translate, "units": units})
        for each in sources:
            for layer in each.layers_in(viewer):
                _lay(layer, new.keywords())
        for layer in source.layers_in(viewer):
            layer.metadata[RECORDED] = calibration
            if source.across == "Z":
                layer.metadata[PLANE_STEP] = (
                    calibration.scale.get("Z", 1),
                    calibration.units.get("Z"),
                )
        for fusion in fusions:
            _recalibrate_result(viewer, fusion, calibration, source.layer_axes)


def follow_calibration(viewer: Any) -> None:
    """From now on, let results follow a scale or units that the user gives to their layers.

    That happens when the user's lines have ended, so that a loop over all layers does not meet
    values that were already passed on. Calling this again does nothing.
    """

    def notice(event: Any) -> None:
        if event.type in ("scale", "units"):
            QTimer.singleShot(0, partial(settle_calibration, viewer))

    if viewer not in _WATCHED:
        _WATCHED.add(viewer)
        viewer.layers.events.connect(notice)


def settle_calibration(viewer: Any) -> None:
    """Take over any scale or units that were given to a source layer or to a fused one."""
    for fusion in fusions_in(viewer):
        source, calibration = fusion.source, fusion.source.calibration
        layers: list[tuple[Any, InputLayer]] = [(each.layer(), each) for each in source.members]
        layers += [(f, source.members[ROLES[f].channel]) for f in fusion.layers("fused")]
        for layer, member in layers:
            if layer not in viewer.layers or layer.ndim > len(member.geometry.axes):
                continue
            known = member.geometry.axes[-layer.ndim :]
            now = Geometry.of(layer, "".join(axis.letter for axis in known)).axes
            for was, axis in zip(known, now, strict=True):
                spans = axis.length == 1 < was.length
                if not spans and (axis.scale, axis.unit) != (was.scale, was.unit):
                    unit = None if axis.unit == "pixel" else axis.unit
                    start = was.translate if layer in ROLES else axis.translate
                    calibration = calibration.with_axis(axis.letter, axis.scale, unit, start)
        if calibration is not source.calibration:
            recalibrate(viewer, source, calibration)


def _recalibrate_result(
    viewer: Any, fusion: FinishedFusion, calibration: Calibration, axes: str
) -> None:
    fusion.source, fusion.series, fusion.uncropped = (
        fusion.source.calibrated(calibration, axes),
        fusion.series and fusion.series.calibrated(calibration, axes),
        fusion.uncropped and fusion.uncropped.calibrated(calibration, axes),
    )
    known = fusion.source.stack.calibration
    fusion.result = replace(fusion.result, calibration=known)
    fusion.retouch.result = replace(fusion.retouch.result, calibration=known)
    for layer in fusion.layers():
        geometry = fusion.source.geometry(ROLES[layer].channel)
        shape = layer.data.shape if isinstance(layer, Image | Labels) else ()
        keywords = geometry.keywords(layer.ndim, shape)
        _lay(layer, keywords)
        if not np.allclose(layer.affine.affine_matrix, keywords["affine"]):
            layer.affine = keywords["affine"]
    if heights := fusion.layers("height"):
        specs = {spec.channel: spec for spec in extra_specs(fusion, ["height"])}
        for layer in heights:
            spec = specs[ROLES[layer].channel]
            layer.data = spec.data
            layer.contrast_limits = layer.contrast_limits_range = spec.keywords["contrast_limits"]
            layer.name = re.sub(r"(?<=height \()[^)]*", height_unit(known), layer.name)
    for layer in fusion.layers("fused"):
        layer.events.scale()  # A new Z step concerns whoever measures on it.


def _companions(viewer: Any, own: list[Any], geometry: Geometry) -> list[Any]:
    """Annotations and the like on the same pixel grid, unless they may be another stack's."""
    grid = [(axis.scale, axis.unit) for axis in geometry.axes[-2:]]
    found = [
        layer
        for layer in viewer.layers
        if layer not in own and grid == [(layer.scale[n], unit_of(layer, n)) for n in (-2, -1)]
    ]
    foreign = (x in ROLES or (isinstance(x, Image) and DERIVED not in x.metadata) for x in found)
    return [] if any(foreign) else found


def _lay(layer: Any, keywords: dict[str, Any]) -> None:
    layer.units = keywords["units"]
    for name in ("scale", "translate"):  # napari draws again for each assignment.
        if not np.array_equal(getattr(layer, name), keywords[name]):
            setattr(layer, name, keywords[name])


@dataclass(frozen=True)
class FuseRequest:
    """What to fuse and what to add.

    Attributes
    ----------
    browse
        Fuse each stack of a series only when it comes into view.
    preview
        The layers replace those of the last preview.
    """

    source: LayerInput
    settings: FusionSettings
    extras: tuple[str, ...] = ()
    browse: bool = False
    preview: bool = False

    def __post_init__(self) -> None:
        for extra in self.extras:
            check_choice("An extra layer", extra, EXTRAS)

    @classmethod
    def behind(cls, fusion: FinishedFusion) -> "FuseRequest":
        """The request that would make this fusion again."""
        source = fusion.requested
        return cls(source, fusion.settings, (*fusion.extras,), fusion.series is not None)

    def compute(self, point: Any, progress: Progress | None, workers: int | None = None) -> Frame:
        """Do the slow part, on any thread. `point` is where the viewer's sliders are."""
        source = self.source
        if self._browses:
            source = source.cropped({**source.region, **point_in_view(source, point)})
        fusion = FinishedFusion.compute(source, self.settings, progress, workers)
        fusion.extras, fusion.preview = list(self.extras), self.preview
        return fusion, main_specs(fusion) + extra_specs(fusion, self.extras, progress)

    def show(self, viewer: Any, frame: Frame) -> None:
        """Add the layers, on the main thread."""
        for _ in self.showing(viewer, frame):
            pass

    def showing(self, viewer: Any, frame: Frame) -> Iterator[None]:
        """`show`, with a yield between layers: napari takes 0.1 s or more to add each."""
        fusion, specs = frame
        one_view(viewer)
        follow_calibration(viewer)
        _remove_previews(viewer)
        _tell_apart(viewer, fusion, specs)
        first, *others = [_create(spec, fusion) for spec in specs]
        viewer.add_layer(first)
        if self._browses:
            SeriesBrowser(viewer, frame, self.source)
        else:
            fusion.follower = PaintFollower(fusion, viewer.dims)
        for layer in others:
            yield
            viewer.add_layer(layer)
        if first in viewer.layers:
            viewer.layers.selection.active = first
        settle_calibration(viewer)  # It may have changed during the run.
        if not fusion.preview:
            reveal(viewer, fusion, source=False)
            bring_out(viewer, fusion, fusion.layers_in(viewer, "slab"))

    @property
    def _browses(self) -> bool:
        return self.browse and bool(self.source.series_axes)


def _tell_apart(viewer: Any, fusion: FinishedFusion, specs: list[LayerSpec]) -> None:
    """If an earlier result has these names, add the settings that differ from its own."""
    name = specs[0].keywords["name"]
    if name in viewer.layers and (earlier := ROLES.get(viewer.layers[name])):
        theirs, ours = differences([earlier.fusion.result.provenance, fusion.result.provenance])
        for spec in specs if ours or theirs else ():
            spec.keywords["name"] += f" ({ours or f'without {theirs}'})"


def _remove_previews(viewer: Any) -> None:
    stale = [old for old in fusions_in(viewer) if old.preview and not old.retouch.edited]
    layers = [layer for old in stale for layer in old.layers() if layer in viewer.layers]
    if layers:
        with viewer.layers.batched_update():  # Or napari collects garbage after each layer.
            for layer in layers:
                viewer.layers.remove(layer)


def add_layers(
    viewer: Any, specs: Iterable[LayerSpec], fusion: FinishedFusion | None = None
) -> list[Any]:
    """Add new layers. napari numbers a name that is taken, so nothing is replaced."""
    return [viewer.add_layer(_create(spec, fusion)) for spec in specs]


def _create(spec: LayerSpec, fusion: FinishedFusion | None) -> Any:
    layer = Layer.create(spec.data, spec.keywords, spec.layer_type)
    if spec.kind in ("height", "confidence"):
        layer.colorbar.size, layer.colorbar.font_size, layer.colorbar.visible = (12, 100), 8, True
    if fusion is not None:
        ROLES[layer] = Role(fusion, spec.kind, spec.channel)
    return layer
