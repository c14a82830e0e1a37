"""A job done at once, into NumPy arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..base.errors import warn
from ..base.run import Run
from ..base.window import Window
from ..result import FusionResult
from ..stack.axes import Position
from .job import FusionJob
from .pipeline import Report, take_steps


def fuse(job: FusionJob, run: Run) -> FusionResult:
    """Fuse every position."""
    positions = job.layout.positions
    arrays = {name: _allocate(job, name) for name in job.outputs}
    parts = zip(positions, run.split(*[1] * len(positions)), strict=True)
    reports = [_fuse_position(job, position, arrays, part) for position, part in parts]
    result = assembled(job, arrays, reports, run)
    warn(*result.warnings[len(job.stack.warnings) :])  # The stack has issued its own.
    return result


def assembled(
    job: FusionJob, arrays: dict[str, Array], reports: Sequence[Report], run: Run
) -> FusionResult:
    """The result that has these arrays. Those of a saved one come with no `reports`."""
    parts = zip(job.stack_indices, run.split(*[1] * len(job.stack_indices)), strict=True)
    stacks = [job.prepare(stack, part) for stack, part in parts]
    transforms = np.reshape([each.corrections.transforms for each in stacks], job.transforms_shape)
    warnings = job.warnings(reports) if reports else ()
    summary, order = job.summary(stacks, reports), job.order_record(stacks)
    return job.result(arrays, transforms, warnings, summary, order, _plane_stage)


def _plane_stage(job: FusionJob, name: str) -> Any:
    from .graph import plane_stage  # Importing dask takes longer than many a fusion.

    return plane_stage(job, name)


def compose(job: FusionJob, planes: Any, run: Run) -> Array:
    """The image for an index map, or for a slab a height map, with the layout's `map_axes`."""
    layout, image = job.layout, _allocate(job, "image")
    parts = iter(run.split(*[1] * (len(layout.positions) * len(job.tiles))))
    for position in layout.positions:
        key = layout.key(layout.map_axes, position, Window.whole(layout.plane_shape))
        own = np.asarray(planes[key])
        for tile in job.tiles:
            pixels = job.compose_window(position, own, tile, next(parts))
            image[layout.image_key(position, tile)] = pixels
    return image


def _fuse_position(
    job: FusionJob, position: Position, arrays: dict[str, Array], run: Run
) -> Report:
    """Take the steps now, and fill in the position's part of `arrays`."""
    plan = job.tiles, job.settings, job.lazy
    # A dry run collects the steps' shares of the progress bar, after that of preparing.
    costs = [2.0 + 4 * (job.settings.align != "none")]
    take_steps(lambda step, *inputs, cost=0: costs.append(cost), lambda *_: None, *plan)
    parts = iter(run.split(*costs))
    pipeline = job.pipeline(position, next(parts))

    def do(step: Callable[..., Any], *inputs: Any, cost: float = 0) -> Any:
        return step(pipeline, *inputs, next(parts))

    def keep(tile: Window, outcome: dict[str, Array]) -> None:
        for name, (axes, dtype) in job.outputs.items():
            values, whole = job.layout.arranged(outcome.pop(name), axes), arrays[name]
            if values.size == whole.size:  # The only tile of the only position needs no copy.
                arrays[name] = np.require(values.reshape(whole.shape), dtype, ("C", "W"))
            else:
                whole[job.layout.key(axes, position, tile)] = values

    return take_steps(do, keep, *plan)


def _allocate(job: FusionJob, name: str) -> Array:
    axes, dtype = job.outputs[name]
    return np.empty(job.layout.shape_of(axes), dtype)
