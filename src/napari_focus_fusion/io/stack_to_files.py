"""From a stack on disk to result files, in memory if the result is small and streamed if not."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.base import budgets
from ..core.base.errors import FusionError, Setting
from ..core.base.run import TOTAL, Progress
from ..core.base.warning import warn
from ..core.engine.job import FusionJob
from ..core.engine.whole import fuse_whole
from ..core.maps import MAPS
from ..core.result import FusionResult
from ..core.settings import FusionSettings
from .naming.listing import PathLike, as_path
from .record import Record
from .sinks.targets import Target, check_targets
from .sources.base import changed
from .stack import FileStack
from .writing import write_outputs

_SHARE_OF_WRITING = 0.03


def fuse_to_files(
    stack: FileStack,
    settings: FusionSettings,
    outputs: Mapping[str, Path],
    *,
    overwrite: bool = False,
    lazy: bool = False,
    judged: bool = False,
    notes: Mapping[str, Any] | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> FusionResult:
    """Check the outputs, fuse, and write.

    Parameters
    ----------
    outputs
        Paths by ``"image"`` and the keys of `MAPS`.
    lazy
        Go through dask whatever the size, as a cluster needs.
    judged
        Give the result its confidence even if that is not among the outputs.
    notes
        More to record about the input in the provenance. The warnings join it.
    """
    if stack.axes == "YXS" and stack.sources[0].separate_samples:
        # That is how tifffile and scikit-image save any stack of three or four planes.
        raise FusionError(
            f"{stack.paths[0]} is marked as one colour picture. If its {stack.shape[-1]} colours "
            "are planes, pass ",
            Setting("axes", "ZYX"),
            ".",
        )
    judged = judged or "confidence_map" in outputs
    job = FusionJob(stack, settings=settings, judged=judged)
    check_outputs(job, outputs, overwrite=overwrite)
    before = stack.stamps()

    def check_inputs() -> None:
        """A read notices a changed file, but not a changed chunk of a Zarr image."""
        if differing := before.items() ^ stack.stamps().items():
            raise changed(min(differing)[0])

    if lazy or _is_large(job):
        job = FusionJob(stack.data, stack.axes, settings, judged=judged)
    fused = 0.0 if job.lazy else 1 - _SHARE_OF_WRITING
    result = fuse_whole(job, workers, part_of(progress, 0, fused))
    if notes and not job.lazy and result.warnings:
        notes = {**notes, "warnings": [str(warning) for warning in result.warnings]}
    provenance = result.provenance | {"input": {**result.provenance["input"], **(notes or {})}}
    result = replace(result, provenance=provenance)
    writing = part_of(progress, fused, 1)
    found = write_outputs(result, outputs, overwrite, stack, workers, writing, check_inputs)
    warn(*found[len(stack.warnings) :])  # The stack has issued its own.
    return replace(result, warnings=tuple(found)) if job.lazy else result


def check_outputs(
    job: FusionJob, outputs: Mapping[str, PathLike], *, overwrite: bool = False
) -> None:
    """Refuse now what `write_outputs` would refuse once the job is done."""
    targets = []
    for kind, path in outputs.items():
        axes, dtype = job.outputs[kind if kind == "image" else MAPS[kind].attribute]
        record = Record(axes.upper(), job.layout.shape_of(axes))
        if kind != "image":
            record = replace(record, content=MAPS[kind].title)
        targets.append(Target(as_path(path), record, dtype))
    check_targets(targets, overwrite=overwrite, inputs=job.stack.files)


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
    return size > budgets.RESULT_BYTES and len(layout.positions) * len(job.tiles) > 1
