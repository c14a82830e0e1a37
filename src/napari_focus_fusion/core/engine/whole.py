"""A job done whole: at once, or as a dask graph if its input is lazy."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..base.errors import FusionWarning, warn
from ..base.run import Progress, Run
from ..base.window import Window
from ..compose.overpainting import overpainted, painted_share
from ..maps import MAPS
from ..result import FusionResult, Stages
from ..stack.axes import Position, rearranged
from .job import FusionJob
from .steps import take_steps


def fuse_whole(
    job: FusionJob, workers: int | None = None, progress: Progress | None = None
) -> FusionResult:
    """Fuse every position, or lay out the graph that will."""
    with Run(workers, progress) as whole_run:
        run = job.crop(whole_run)
        if job.lazy:
            from .graph import fusion_graph

            return assembled(job, *fusion_graph(job, run.workers))
        positions = job.layout.positions
        arrays = {name: _allocate(job, name) for name in job.outputs}
        transforms, found = np.empty(job.transforms_shape), []
        for position, part in zip(positions, run.split(*[1] * len(positions)), strict=True):
            found.append(_fuse_position(job, position, arrays, part))
            stack = job.layout.stack_of(position)
            transforms[stack] = job.prepare(stack, part).corrections.transforms
    result = assembled(job, arrays, transforms, job.all_warnings(found))
    warn(*result.warnings[len(job.stack.warnings) :])  # The stack has issued its own.
    return result


def compose_whole(
    job: FusionJob, index_map: Any, workers: int | None = None, progress: Progress | None = None
) -> Any:
    """The whole image for an index map that has the layout's `map_axes`."""
    if job.blend.follows_map:
        return _composed(job, index_map, workers, progress)
    # Only measuring again can tell what was painted.
    layout = job.layout
    result = fuse_whole(job, workers, progress and (lambda done, total: progress(done, 2 * total)))
    share = painted_share(index_map, result.index_map, layout.map_axes)
    rest = progress and (lambda done, total: progress(total + done, 2 * total))
    paint = _composed(job.for_strokes(), index_map, workers, rest)
    share = rearranged(share, layout.map_axes, layout.image_axes)
    if not job.lazy:
        return overpainted(result.image, paint, np.asarray(share))
    import dask.array

    return dask.array.core.elemwise(overpainted, result.image, paint, share, dtype=paint.dtype)


def _composed(
    job: FusionJob, index_map: Any, workers: int | None, progress: Progress | None
) -> Any:
    if job.lazy:
        from .graph import composing_graph

        return composing_graph(job, index_map)
    layout, image, tiles = job.layout, _allocate(job, "image"), job.tiles
    whole = Window.whole(layout.plane_shape)
    with Run(workers, progress) as run:
        parts = iter(run.split(*[1] * (len(layout.positions) * len(tiles))))
        for position in layout.positions:
            index = np.asarray(index_map[layout.key(layout.map_axes, position, whole)])
            for tile in tiles:
                pixels = job.compose_window(position, index, tile, next(parts))
                image[layout.image_key(position, tile)] = pixels
    return image


def _fuse_position(
    job: FusionJob, position: Position, arrays: dict[str, Array], run: Run
) -> Sequence[FusionWarning]:
    """Take the steps now, fill in the position's part of `arrays`, and return its warnings."""
    costs = [1.0 + 3 * (job.settings.align != "none" or bool(job.settings.match_exposure))]
    list(take_steps(job, lambda step, *inputs, cost=0: costs.append(cost)))
    parts = iter(run.split(*costs))
    pipeline = job.pipeline(position, next(parts))

    def do(step: Callable[..., Any], *inputs: Any, cost: float = 0) -> Any:
        return step(pipeline, *inputs, next(parts))

    for tile, outcome in take_steps(job, do):
        if tile is None:
            break
        for name, (axes, dtype) in job.outputs.items():
            values, whole = job.layout.arranged(outcome.pop(name), axes), arrays[name]
            if values.size == whole.size:  # The only tile of the only position needs no copy.
                arrays[name] = np.require(values.reshape(whole.shape), dtype, ("C", "W"))
            else:
                whole[job.layout.key(axes, position, tile)] = values
    return outcome


def _allocate(job: FusionJob, name: str) -> Array:
    axes, dtype = job.outputs[name]
    return np.empty(job.layout.shape_of(axes), dtype)


def assembled(
    job: FusionJob, arrays: dict[str, Any], transforms: Any, warnings: Any, summary: Any = None
) -> FusionResult:
    """A job's `outputs` as its result. The stages may be missing, and a `summary` is delayed."""
    method, layout = job.settings.method, job.layout
    steps = {name: arrays[name] for name in job.settings.stages if name in arrays}
    steps["final"] = arrays["index_map"]
    source: dict[str, Any] = {"shape": list(job.stack.shape), "dtype": job.stack.dtype.name}
    if layout.shape != tuple(job.stack.shape):
        source["cropped_to"] = list(job.window)
    source |= job.order_record
    provenance = {**job.settings.to_dict(), "axes": layout.axes, "input": source}
    if summary is None:
        provenance["summary"] = summary = job.summary()
    return FusionResult(
        image=arrays["image"],
        **{each.attribute: arrays[each.attribute] for each in MAPS.values()},
        stages=Stages(steps, tuple(method.plane_stages), partial(_plane_stage, job)),
        transforms=transforms,
        provenance=provenance,
        axes=layout.image_axes.upper(),
        map_axes=layout.map_axes,
        calibration=job.calibration,
        source_paths=tuple(sorted(job.stack.files)),
        warnings=warnings,
        summary=summary,
    )


def _plane_stage(job: FusionJob, name: str) -> Any:
    from .graph import plane_stage

    return plane_stage(job, name)
