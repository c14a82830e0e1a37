"""The pipeline's steps as a dask graph.

Each task streams the planes of its tile out of the input, one after another. Were the input's
chunks dependencies instead, a task would need the whole depth in memory at once.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any
from uuid import uuid4

import dask.array
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef

from ..base.arrays import Array
from ..base.errors import warn
from ..base.run import Run
from ..base.window import Window
from ..prepare.preparation import Preparation
from ..result import FusionResult
from ..stack.axes import Position, rearranged
from ..stack.blocks import DaskBlocks
from .job import FusionJob
from .pipeline import Pipeline, take_steps


class _Graph:
    """The tasks that the arrays of one result share."""

    def __init__(self, job: FusionJob) -> None:
        self._job, self._token = job, uuid4().hex
        self._tasks: dict[Any, Any] = {}
        self._prepared: dict[Position, TaskRef] = {}
        self.job = self.value(job)

    def value(self, value: Any) -> TaskRef:
        """Add a value that dask must not look into."""
        key = (f"fusion-input-{self._token}", len(self._tasks))
        self._tasks[key] = DataNode(key, value)
        return TaskRef(key)

    def task(self, name: str, function: Callable[..., Any], *inputs: Any) -> TaskRef:
        """Add a call. Its inputs may be earlier tasks, or lists of them."""
        key = (f"fusion-{name}-{self._token}", len(self._tasks))
        self._tasks[key] = Task(
            key, function, *(List(*each) if isinstance(each, list) else each for each in inputs)
        )
        return TaskRef(key)

    def prepared(self, stack: Position, workers: int = 1) -> TaskRef:
        """The task that prepares a stack, for all its positions."""
        if stack not in self._prepared:
            self._prepared[stack] = self.task("prepare", _prepare, self.job, stack, workers)
        return self._prepared[stack]

    def delayed(self, function: Callable[..., Any], *inputs: Any) -> Delayed:
        """A last call, for users to compute."""
        key = f"fusion-{function.__name__}-{self._token}"
        return Delayed(key, self._with(key, {key: Task(key, function, *inputs)}))

    def array(
        self, name: str, blocks: dict[Position, Any], chunks: Any, shape: Position, dtype: Any
    ) -> Any:
        """An array, from a function and its inputs for each block."""
        name = f"fusion-{name}-{self._token}"
        tasks = {(name, *at): Task((name, *at), *call) for at, call in blocks.items()}
        return dask.array.Array(self._with(name, tasks), name, chunks, dtype=dtype, shape=shape)

    def tiled(
        self, name: str, axes: str, dtype: Any, call: Callable[[Position, Window, int], Any]
    ) -> Any:
        """An array with one block for each position, tile and, if it has Z, plane."""
        layout, side = self._job.layout, self._job.tile_side
        letters = layout.position_axes + "YXZ"
        places = [letters.index(letter) if letter in letters else -1 for letter in axes]
        planes = range(layout.depth if "Z" in axes else 1)
        blocks = {}
        for position, tile, z in product(layout.positions, self._job.tiles, planes):
            numbers = (*position, tile.top // side, tile.left // side, z, 0)
            block = (_block, name, axes, dtype, call(position, tile, z))
            blocks[tuple(numbers[place] for place in places)] = block
        sides = {"Y": side, "X": side} | dict.fromkeys(layout.position_axes + "Z", 1)
        chunks = tuple(sides.get(letter, -1) for letter in axes)
        return self.array(name, blocks, chunks, layout.shape_of(axes), dtype)

    def _with(self, name: str, tasks: dict[Any, Any]) -> HighLevelGraph:
        shared = f"fusion-steps-{self._token}"
        return HighLevelGraph({shared: self._tasks, name: tasks}, {shared: set(), name: {shared}})


def fuse(job: FusionJob, run: Run) -> FusionResult:
    """Lay out the tasks that fuse every position. The result's arrays share their work."""
    layout, graph = job.layout, _Graph(job)
    # dask runs the tasks side by side, so they get threads of their own only when they are few.
    blocks = getattr(job.stack, "array", None)
    on_cluster = isinstance(blocks, DaskBlocks) and blocks.on_cluster
    share = 1 if on_cluster else max(run.workers // len(layout.positions), 1)

    def do(position: Position, step: Callable[..., Any], *inputs: Any, cost: float = 0) -> TaskRef:
        prepared = graph.prepared(layout.stack_of(position), share)
        on_tile = any(isinstance(each, Window) for each in inputs)
        threads = max(share // len(job.tiles), 1) if on_tile else share
        call = (graph.job, position, prepared, threads, step, *inputs)
        return graph.task(step.__name__, _step, *call)

    plan = job.tiles, job.settings, job.lazy
    ends: dict[Position, dict[Window, TaskRef]] = {at: {} for at in layout.positions}
    reports = List(*(take_steps(partial(do, at), ends[at].__setitem__, *plan) for at in ends))
    arrays = {
        name: graph.tiled(name, *form, lambda position, tile, _: ends[position][tile])
        for name, form in job.outputs.items()
    }
    shape = job.transforms_shape
    parts = {(*at, 0, 0, 0): (_transforms, graph.prepared(at), len(at)) for at in job.stack_indices}
    transforms = graph.array("transforms", parts, (*[1] * len(shape[:-3]), -1, 3, 3), shape, float)
    warnings = graph.delayed(FusionJob.warnings, graph.job, reports)
    # Only the sharpest planes make the summary wait for the decisions.
    known = [reports] if job.settings.sheet == "plane" else []
    stacks = List(*map(graph.prepared, job.stack_indices))
    summary = graph.delayed(FusionJob.summary, graph.job, stacks, *known)
    order = graph.delayed(FusionJob.order_record, graph.job, stacks)
    return job.result(arrays, transforms, warnings, summary, order, plane_stage)


def plane_stage(job: FusionJob, name: str) -> Any:
    """A map per plane, such as the focus, as a dask array with Z just before Y."""
    graph = _Graph(job)

    def call(position: Position, tile: Window, z: int) -> TaskRef:
        return graph.task("measure", _plane_maps, graph.job, position, z, tile)

    axes = job.layout.map_axes.replace("Y", "ZY")
    return graph.tiled(name, axes, job.settings.method.plane_stages[name], call)


def compose(job: FusionJob, planes: Any, run: Run) -> Any:
    """The image for an index map or a height map, as a dask array. The map is read by tiles."""
    layout, graph = job.layout, _Graph(job)
    whole = Window.whole(layout.plane_shape)
    maps = {
        position: graph.value(planes[layout.key(layout.map_axes, position, whole)])
        for position in layout.positions
    }

    def call(position: Position, tile: Window, _: int) -> TaskRef:
        prepared = graph.prepared(layout.stack_of(position))
        inputs = (graph.job, position, prepared, maps[position], tile)
        return graph.task("compose", _compose, *inputs)

    return graph.tiled("image", *job.outputs["image"], call)


def _prepare(job: FusionJob, stack: Position, workers: int) -> Preparation:
    with Run(workers) as run:
        return job.prepare(stack, run)


def _step(
    job: FusionJob,
    position: Position,
    prepared: Preparation,
    workers: int,
    step: Callable[..., Any],
    *inputs: Any,
) -> Any:
    with Run(workers) as run:
        outcome = step(job.pipeline(position, run, prepared), *inputs, run)
    if step is Pipeline.solve:  # Every block waits for it, so whoever computes one is warned.
        warn(*prepared.warnings, *outcome.warnings)
    return outcome


def _plane_maps(job: FusionJob, position: Position, z: int, tile: Window) -> dict[str, Array]:
    with Run(1) as run:
        return job.pipeline(position, run).measure(job.survey(position, run), z, tile, run)


def _compose(
    job: FusionJob, position: Position, prepared: Preparation, index: Any, tile: Window
) -> dict[str, Array]:
    with Run(1) as run:
        return {"image": job.pipeline(position, run, prepared).recompose(index, tile, run)}


def _block(name: str, axes: str, dtype: Any, arrays: dict[str, Array]) -> Array:
    values = arrays[name]
    return np.ascontiguousarray(rearranged(values, "YXCSz"[: values.ndim], axes), dtype)


def _transforms(prepared: Preparation, leading: int) -> Array:
    return prepared.corrections.transforms[(None,) * leading]
