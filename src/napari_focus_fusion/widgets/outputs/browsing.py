"""Browse a long series: the layers show the time point in view, fused when it is reached."""

import weakref
from collections import OrderedDict
from typing import Any

from ...core.base.budgets import BROWSED_BYTES
from ...core.base.run import Progress
from ..inputs.layer_input import LayerInput
from ..kit.tasks import Task
from .finished import ROLES, FinishedFusion
from .layers import LayerSpec, extra_specs, main_specs

_MAP_BYTES_PER_PIXEL = 16

Frame = tuple[FinishedFusion, list[LayerSpec]]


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
