"""How a result's layers follow strokes, the time slider and the calibration."""

import re
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Image, Labels

from ...core.base.budgets import BROWSED_BYTES
from ...core.base.run import Progress
from ...core.heights import height_unit
from ...core.stack.axes import Position
from ...core.stack.calibration import Calibration
from .geometry import Geometry, lay
from .layers import Outcome, carry_out, extra_specs, slab_specs
from .specimen import Fusion, Specimen

_MAP_BYTES_PER_PIXEL = 16


class Scheduler:
    """How slow work is done. This one, for a viewer without a window, does it on the spot."""

    def start(
        self,
        work: Callable[[Progress], Any],
        done: Callable[[Any], object],
        watch: Callable[[Any], object] = lambda _: None,
    ) -> Any:
        """Give ``work(progress)`` to `done`. Returns a task while that is still to happen."""
        done(work(lambda *_: None))

    def later(self, call: Callable[[], object], seconds: float = 0) -> None:
        """Call when the user's lines have ended. Here that is left to `Session.catch_up`."""


class PaintFollower:
    """Recomposes in the background after each edit. Edits made meanwhile wait for one next run.

    It works without any widget, so that a map and its image never disagree.
    """

    def __init__(self, fusion: Fusion, dims: Any, scheduler: Scheduler) -> None:
        self._fusion, self._dims, self._scheduler = fusion, dims, scheduler
        self._waiting: set[Position] = set()
        self._task: Any = None
        self._views: dict[int, Any] = {}
        self._shown = fusion.retouch.revision

    def watch(self, layer: Any) -> None:
        """Follow one of the result's index maps."""
        self._views[id(layer)] = layer.data
        layer.events.labels_update.connect(self._on_brush)
        layer.events.paint.connect(self._on_stroke)
        layer.events.set_data.connect(self.catch_up)  # All that undo and redo emit.
        layer.events.data.connect(self._on_new_data)

    def catch_up(self, *_: Any) -> None:
        """Look for edits everywhere."""
        self._request(self._fusion.layout.positions)

    def _on_stroke(self, _: Any) -> None:
        self._fusion.painted = True  # At once, because its layers may be deleted next.
        self.catch_up()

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
            self._on_stroke(event)

    def _request(self, positions: list[Position]) -> None:
        self._waiting.update(positions)
        if self._waiting and not (self._task and self._task.active):
            positions, self._waiting = sorted(self._waiting), set()
            self._task = self._scheduler.start(partial(self._update, positions), self._show)

    def _update(self, positions: list[Position], progress: Progress) -> tuple[bool, Any]:
        fusion, slab = self._fusion, self._fusion.settings.slab
        erased = fusion.retouch.update(positions, progress).index_map
        # A slab takes as long as the whole image, so it waits until it can be seen.
        stale = slab and fusion.shown_slab()
        return erased, (slab, fusion.project(slab, progress)) if slab and stale else None

    def _show(self, outcome: tuple[bool, Any]) -> None:
        fusion, (erased, projected) = self._fusion, outcome
        changed, self._shown = self._shown != fusion.retouch.revision, fusion.retouch.revision
        for kind, stale in [("fused", changed), ("index", erased)]:
            for layer in fusion.layers(kind) if stale else ():
                layer.refresh(thumbnail=False, extent=False, highlight=False)
        if projected and projected[0] == fusion.settings.slab:
            before, fusion.projection = fusion.projection, projected[1]
            if before is None or before.image is not projected[1].image:
                refill(fusion, slab_specs(fusion))
        if changed:
            fusion.painted = fusion.saved is None or fusion.saved.strokes != self._shown
            fusion.specimen.changed.emit()
        self._request([])


class SeriesBrowser:
    """Moves one set of layers along with the sliders, and keeps the last time points.

    A dask layer would fuse on the main thread at each step of a slider. Here the layers stay
    on their own time point, and so out of sight, until the next one is ready.
    """

    def __init__(self, first: Outcome, viewer: Any, scheduler: Scheduler) -> None:
        self._fusion, self._viewer, self._scheduler = first.fusion, viewer, scheduler
        self._wanted = self._key(first.fusion.fused_region)
        self._frames = OrderedDict({self._wanted: Outcome(replace(first.fusion), first.specs)})
        result = first.fusion.result
        frame_bytes = result.image.nbytes + result.index_map.size * _MAP_BYTES_PER_PIXEL
        self._room = max(BROWSED_BYTES // frame_bytes, 1)
        self._task: Any = None
        viewer.dims.events.point.connect(self._on_move)

    def watch(self, layer: Any) -> None:
        """Lock an index map, because paint would be lost with its time point."""
        layer.editable = False

    def _key(self, region: Any) -> tuple[Any, ...]:
        specimen = self._fusion.specimen
        starts = (region[letter].start for letter in specimen.series_axes)
        return *starts, self._fusion.request.extras, repr(specimen.calibration)

    def _on_move(self, _: Any) -> None:
        fusion, viewer = self._fusion, self._viewer
        if not any(layer in viewer.layers for layer in fusion.roles):
            return
        if (key := self._key(fusion.specimen.stack_at(viewer.dims.point))) == self._wanted:
            return
        self._wanted = key
        if self._task is not None:
            self._task.cancel()
        if key in self._frames:
            self._show(self._frames[key])
            return

        def watch(task: Any) -> None:
            viewer.status = f"Fusing this time point: {task.fraction:.0%}" if task.active else ""

        work = partial(carry_out, fusion.request, viewer.dims.point)
        self._task = self._scheduler.start(work, self._show, watch)

    def _show(self, frame: Outcome) -> None:
        self._frames[self._wanted] = frame
        self._frames.move_to_end(self._wanted)
        if len(self._frames) > self._room:
            self._frames.popitem(last=False)
        fusion, new = self._fusion, frame.fusion
        fusion.retouch, fusion.fused_region = new.retouch, new.fused_region
        fusion.projection = new.projection
        refill(fusion, frame.specs)
        for layer in fusion.layers("index"):
            self.watch(layer)
        fusion.specimen.changed.emit()


def refill(fusion: Fusion, specs: list[Any]) -> None:
    """Put new pixels into the layers that a result has, which keep their looks."""
    by_role = {(spec.kind, spec.channel): spec for spec in specs}
    for layer, role in fusion.roles.items():
        if spec := by_role.get(role):
            layer.translate = spec.keywords["translate"]
            layer.data = spec.data
            layer.metadata |= spec.keywords["metadata"]
            if spec.layer_type == "surface":
                layer.vertex_colors = spec.keywords["vertex_colors"]


def follow_geometry(specimen: Specimen) -> None:
    """Take over any scale, units or position that the user has given to the layers."""
    if not specimen.is_of(specimen.layers):
        return
    if (given := _calibration_given(specimen)) is not specimen.calibration:
        specimen.calibrate(given)
        return
    old, known = specimen.geometries, specimen.calibration
    new = [Geometry.of(layer, specimen.layer_axes) for layer in specimen.layers]
    if not all(np.allclose(a.matrix, b.matrix) for a, b in zip(old, new, strict=True)):
        moved = {
            now.letter: now.translate
            for was, now in zip(old[0].axes, new[0].axes, strict=True)
            if was.translate != now.translate and now.unit == known.units.get(now.letter, "pixel")
        }
        specimen.geometries = new
        specimen.calibration = replace(known, translate={**known.translate, **moved})
        lay_results(specimen)


def _calibration_given(specimen: Specimen) -> Calibration:
    """The calibration, with any scale or units that the user gave to a source or fused layer."""
    calibration = specimen.calibration
    layers = list(zip(specimen.layers, specimen.geometries, strict=True))
    for fusion in specimen.results:
        layers += [(x, fusion.geometry(fusion.roles[x].channel)) for x in fusion.layers("fused")]
    for layer, geometry in layers:
        known = geometry.axes[-layer.ndim :]
        if len(known) != layer.ndim:
            continue
        now = Geometry.of(layer, "".join(axis.letter for axis in known)).axes
        for was, axis in zip(known, now, strict=True):
            spans = axis.length == 1 < was.length
            if not spans and (axis.scale, axis.unit) != (was.scale, was.unit):
                whole = specimen.geometry()[axis.letter]
                start = axis.translate if layer is specimen.layers[0] else whole.translate
                step = axis.scale * (whole.scale / was.scale)
                unit = None if axis.unit == "pixel" else axis.unit
                calibration = calibration.with_axis(axis.letter, step, unit, start)
    return calibration


def lay_results(specimen: Specimen) -> None:
    """Put the layers of all results where the specimen now lies, with heights in its units."""
    for fusion in specimen.results:
        for layer, role in fusion.roles.items():
            shape = layer.data.shape if isinstance(layer, Image | Labels) else ()
            keywords = fusion.geometry(role.channel).keywords(layer.ndim, shape)
            lay(layer, keywords)
            if not np.allclose(layer.affine.affine_matrix, keywords["affine"]):
                layer.affine = keywords["affine"]
        if heights := fusion.layers("height"):
            refill(fusion, specs := extra_specs(fusion, ["height"]))
            unit, limits = height_unit(specimen.calibration), specs[0].keywords["contrast_limits"]
            for layer in heights:
                layer.contrast_limits = layer.contrast_limits_range = limits
                layer.name = re.sub(r"(?<=height \()[^)]*", unit, layer.name)
