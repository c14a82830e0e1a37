"""What a finished job can still tell, without measuring the focus of its planes again."""

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..base.run import Progress, Run
from ..base.window import Window
from ..compose.slab import Slab
from ..methods.cnnsr.explanation import PatchCode, explain
from ..methods.cnnsr.method import CNNSR
from ..stack.axes import Position
from .job import FusionJob
from .whole import compose_whole

_MOST_PLANES = 128


def patch_codes(
    job: FusionJob, position: Position, y: int, x: int, near: int, progress: Progress | None = None
) -> dict[int, PatchCode]:
    """The patch at a pixel by plane; of a deep stack, those `near` one. Only CNNSR has any."""
    if not isinstance(method := job.settings.method, CNNSR):
        return {}
    with Run(progress=progress) as run:
        preparing, coding = run.split(1, 4)
        pipeline = job.pipeline(position, preparing)
        side = job.survey(position, pipeline, preparing).side
        numbers = job.prepare(job.layout.stack_of(position), preparing).planes
        kept = sorted(np.argsort(abs(np.array(numbers) - near))[:_MOST_PLANES].tolist())
        codes = coding.map(lambda z: explain(method, pipeline.focus_planes, side, z, y, x), kept)
        return {numbers[z]: code for z, code in zip(kept, codes, strict=True)}


def side_view(
    job: FusionJob, position: Position, row: int, progress: Progress | None = None
) -> Array:
    """The (Z, X, C, S) pixels of one row, as they are aligned."""
    layout = job.layout
    stack, line = layout.stack_of(position), Window(row, 0, row + 1, layout.size("X"))
    with Run(progress=progress) as run:

        def read(z: int) -> Array:
            return job.corrected_plane(stack, range(layout.size("C")), z, line, run)[0][0].copy()

        job.prepare(stack, run)
        return np.stack(list(run.map(read, range(layout.depth))))


def projected(
    job: FusionJob, height: Array, slab: Slab, progress: Progress | None = None
) -> tuple[Any, str]:
    """A slab around the heights that the job found, and its axes."""
    other = copy(job)  # It shares the alignment and the exposures.
    other.settings, other.blend = job.settings.with_slab(slab), slab
    other.layout = replace(job.layout, flattened=slab.kept)
    vars(other).pop("outputs", None)
    other.check_offsets(slab)
    return compose_whole(other, height, progress=progress), other.layout.image_axes.upper()
