"""From a stack on disk to result files, in memory if the result is small and streamed if not."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.base.errors import FusionError, Setting
from ..core.base.run import TOTAL, Progress
from ..core.engine.job import FusionJob
from ..core.result import FusionResult
from ..core.settings import FusionSettings
from .stack import Stack
from .writing import check_outputs, write_result

_MOST_BYTES_IN_MEMORY = 256 * 2**20
_SHARE_OF_WRITING = 0.03


def fuse_to_files(
    stack: Stack,
    settings: FusionSettings,
    outputs: Mapping[str, Path],
    *,
    overwrite: bool = False,
    lazy: bool = False,
    notes: Mapping[str, Any] | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> FusionResult:
    """Check the outputs, fuse, and write.

    Parameters
    ----------
    outputs
        Paths by ``"image"``, ``"index_map"``, ``"height_map"`` and ``"confidence_map"``.
    lazy
        Go through dask whatever the size, as a cluster needs.
    notes
        More to record about the input in the provenance.
    """
    if stack.axes == "YXS" and stack.sources[0].separate_samples:
        # That is how tifffile and scikit-image save any stack of three or four planes.
        raise FusionError(
            f"{stack.paths[0]} is marked as one colour picture. If its {stack.shape[-1]} colours "
            "are planes, pass ",
            Setting("axes", "ZYX"),
            ".",
        )
    maps: dict[str, Any] = dict(outputs)
    path = maps.pop("image", None)
    job = FusionJob(stack, settings=settings)
    check_outputs(stack, path, focus_channel=settings.focus_channel, overwrite=overwrite, **maps)
    if lazy or _is_large(job):
        result, fused = FusionJob(stack.data, stack.axes, settings).run(workers), 0.0
    else:
        fused = 1 - _SHARE_OF_WRITING
        result = job.run(workers, part_of(progress, 0, fused))
    provenance = result.provenance | {"input": {**result.provenance["input"], **(notes or {})}}
    result = replace(result, calibration=stack.calibration, provenance=provenance)
    writing = part_of(progress, fused, 1)
    write_result(
        result, path, overwrite=overwrite, source=stack, workers=workers, progress=writing, **maps
    )
    return result


def part_of(progress: Progress | None, start: float, stop: float) -> Progress | None:
    """A callback that moves `progress` from one fraction to another, and never back."""
    if progress is None:
        return None
    furthest = start

    def report(done: int, total: int) -> None:
        nonlocal furthest
        furthest = max(furthest, start + (stop - start) * done / total)
        progress(round(furthest * TOTAL), TOTAL)

    return report


def _is_large(job: FusionJob) -> bool:
    """Whether the result is large, and has parts that can be made one after another."""
    layout = job.layout
    size = sum(math.prod(layout.shape_of(a)) * dtype.itemsize for a, dtype in job.outputs.values())
    return size > _MOST_BYTES_IN_MEMORY and len(layout.positions) * len(job.tiles) > 1
