"""The pipeline's steps as a dask graph.

Each task streams the planes of its tile out of the input, one after another. Were the input's
chunks dependencies instead, a task would need the whole depth in memory at once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any
from uuid import uuid4

import dask.array
import numpy as np

from ..base.arrays import Array, is_on_cluster
from ..base.run import Run
from ..base.window import Window
from ..decision.fill import Evidence
from ..methods.base import Decision
from ..prepare.preparation import Preparation
from ..stack.axes import Position, rearranged
from .job import FusionJob, warn
from .pipeline import Relief, Survey

# Every tile's decision waits for the fill. Above this size they are made twice, not kept.
_MOST_PIXELS_KEPT = 2**24

Graph = dict[Any, Any]
Kept = Decision | None


@dataclass(frozen=True)
class _Steps:
    """The pipeline of one position, as functions of earlier tasks' outcomes."""

    position: Position
    workers: int
    tile_workers: int

    def prepare(self, job: FusionJob) -> Preparation:
        with Run(self.workers) as run:
            return job.prepare(job.layout.stack_of(self.position), run)

    def survey(self, job: FusionJob, prepared: Preparation) -> Survey:
        with Run(self.workers) as run:
            survey = job.pipeline(self.position, run, prepared).survey(run)
        warn(survey.doubts)
        return survey

    def scan(self, tile: Window, job: FusionJob, prepared: Preparation, survey: Survey) -> Decision:
        with Run(self.tile_workers) as run:
            return job.pipeline(self.position, run, prepared).scan(survey, tile, run)

    def pool(
        self, tile: Window, job: FusionJob, prepared: Preparation, survey: Survey, kept: Kept
    ) -> Evidence:
        decision = kept or self.scan(tile, job, prepared, survey)
        with Run(1) as run:
            return job.pipeline(self.position, run, prepared).pool(survey, decision, tile)

    def fill(
        self, job: FusionJob, prepared: Preparation, survey: Survey, *pooled: Evidence
    ) -> Relief:
        with Run(1) as run:
            relief = job.pipeline(self.position, run, prepared).fill(survey, job.tiles, pooled)
        warn(relief.doubts)
        return relief

    def finish(
        self,
        tile: Window,
        job: FusionJob,
        prepared: Preparation,
        survey: Survey,
        kept: Kept,
        relief: Relief,
    ) -> dict[str, Array]:
        decision = kept or self.scan(tile, job, prepared, survey)
        with Run(self.tile_workers) as run:
            pipeline = job.pipeline(self.position, run, prepared)
            return pipeline.finish(survey, decision, relief, tile, run)


def fusion_graph(job: FusionJob, workers: int) -> tuple[dict[str, Any], Any]:
    """The job's `outputs` by name, and its transforms, as dask arrays that share their work."""
    layout, tiles, positions = job.layout, job.tiles, job.layout.positions
    token = uuid4().hex
    job_key = f"fusion-job-{token}"
    graph: Graph = {job_key: job}

    def key(step: str, *where: int) -> tuple[Any, ...]:
        return (f"fusion-{step}-{token}", 0, *where)

    # dask runs the tasks side by side, so they get threads of their own only when they are few.
    share = 1 if is_on_cluster(job.array) else max(workers // len(positions), 1)
    for position in positions:
        steps = _Steps(position, share, max(share // len(tiles), 1))
        prepared, survey = key("prepare", *layout.stack_of(position)), key("survey", *position)
        relief = key("fill", *position)
        graph[prepared] = (steps.prepare, job_key)
        graph[survey] = (steps.survey, job_key, prepared)
        for tile in tiles:
            where, kept = (*position, tile.top, tile.left), None
            if np.prod(layout.plane_shape) <= _MOST_PIXELS_KEPT:
                kept = key("scan", *where)
                graph[kept] = (partial(steps.scan, tile), job_key, prepared, survey)
            inputs = (job_key, prepared, survey, kept)
            graph[key("pool", *where)] = (partial(steps.pool, tile), *inputs)
            graph[key("finish", *where)] = (partial(steps.finish, tile), *inputs, relief)
        pooled = [key("pool", *position, tile.top, tile.left) for tile in tiles]
        graph[relief] = (steps.fill, job_key, prepared, survey, *pooled)

    def output(name: str, axes: str, dtype: np.dtype[Any]) -> Any:
        def task(position: Position, tile: Window, _: int) -> tuple[Any, ...]:
            finished = key("finish", *position, tile.top, tile.left)
            return (partial(_block, name, axes, dtype), finished)

        return _tiled_array(job, f"fusion-{name}-{token}", axes, dtype, graph, task)

    arrays = {name: output(name, *form) for name, form in job.outputs.items()}

    name, leading = f"fusion-transforms-{token}", job.transforms_shape[:-3]
    blocks = {
        (name, *stack, 0, 0, 0): (partial(_transforms, len(leading)), key("prepare", *stack))
        for stack in np.ndindex(leading)
    }
    chunks = (*((1,) * size for size in leading), (layout.depth,), (3,), (3,))
    return arrays, dask.array.Array(graph | blocks, name, chunks, dtype=np.float64)


def plane_stage(job: FusionJob, name: str) -> Any:
    """A map per plane, such as the focus, as a dask array with Z just before Y."""
    token = uuid4().hex
    job_key = f"fusion-job-{token}"
    axes = job.layout.map_axes.replace("Y", "ZY")
    dtype = np.dtype(job.settings.method.plane_stages[name])

    def task(position: Position, tile: Window, z: int) -> tuple[Any, ...]:
        return (partial(_plane_block, name, axes, dtype, position, z, tile), job_key)

    return _tiled_array(job, f"fusion-{name}-{token}", axes, dtype, {job_key: job}, task)


def composing_graph(job: FusionJob, index_map: Any) -> Any:
    """The image for an index map, as a dask array."""
    layout, token = job.layout, uuid4().hex
    job_key = f"fusion-job-{token}"
    whole = Window.whole(layout.plane_shape)
    graph: Graph = {job_key: job}
    for position in layout.positions:
        index = index_map[layout.key(layout.map_axes, position, whole)]
        graph[f"fusion-map-{token}", *position, 0] = _Composer(position, index)
        prepared = (f"fusion-prepare-{token}", *layout.stack_of(position), 0)
        graph[prepared] = (_Steps(position, 1, 1).prepare, job_key)

    def task(position: Position, tile: Window, _: int) -> tuple[Any, ...]:
        composer = (f"fusion-map-{token}", *position, 0)
        prepared = (f"fusion-prepare-{token}", *layout.stack_of(position), 0)
        return (partial(_Composer.block, tile=tile), composer, job_key, prepared)

    return _tiled_array(job, f"fusion-image-{token}", *job.outputs["image"], graph, task)


@dataclass(frozen=True)
class _Composer:
    """The index map of one position, kept from dask's sight so that it is read by tiles."""

    position: Position
    index: Any

    def block(self, job: FusionJob, prepared: Preparation, *, tile: Window) -> Array:
        with Run(1) as run:
            pipeline = job.pipeline(self.position, run, prepared)
            pixels = job.composed(pipeline, self.index, tile, run)
        return _block("image", *job.outputs["image"], {"image": pixels})


def _tiled_array(
    job: FusionJob,
    name: str,
    axes: str,
    dtype: np.dtype[Any],
    graph: Graph,
    task: Callable[[Position, Window, int], tuple[Any, ...]],
) -> Any:
    """An array with one chunk for each position, tile and, if it has Z, plane."""
    layout, side = job.layout, job.tile_side
    planes = range(layout.depth if "Z" in axes else 1)
    blocks = {}
    for position, tile, z in product(layout.positions, job.tiles, planes):
        numbers = (*position, tile.top // side, tile.left // side, z)
        block = dict(zip(layout.position_axes + "YXZ", numbers, strict=True))
        blocks[name, *(block.get(letter, 0) for letter in axes)] = task(position, tile, z)
    sides = {"Y": side, "X": side} | dict.fromkeys(layout.position_axes + "Z", 1)
    chunks = tuple(sides.get(letter, -1) for letter in axes)
    return dask.array.Array(graph | blocks, name, chunks, dtype=dtype, shape=layout.shape_of(axes))


def _block(name: str, axes: str, dtype: np.dtype[Any], arrays: dict[str, Array]) -> Array:
    values = arrays[name]
    return np.ascontiguousarray(rearranged(values, "YXCS"[: values.ndim], axes), dtype)


def _plane_block(
    name: str,
    axes: str,
    dtype: np.dtype[Any],
    position: Position,
    z: int,
    tile: Window,
    job: FusionJob,
) -> Array:
    return _block(name, axes, dtype, job.plane_maps(position, z, tile))


def _transforms(leading: int, prepared: Preparation) -> Array:
    return prepared.corrections.transforms[(None,) * leading]
