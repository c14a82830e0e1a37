"""Compile or load the usual kernels before anyone waits for them."""

import numpy as np

from ..base.run import Progress, Run
from ..base.warning import gathered_warnings
from ..compose.base import BLENDS
from ..decision.coherence import PatchSurface
from ..decision.confidence import RivalPeaks
from ..decision.peaks import PeakTracker
from ..decision.refinement import guided_median
from ..settings import FusionSettings
from .job import FusionJob
from .whole import fuse_whole


def warm_up(progress: Progress | None = None) -> None:
    """Fuse tiny stacks, the likeliest settings first. Raising from `progress` stops it."""
    colour = np.random.default_rng(0).integers(0, 256, (5, 136, 136, 3), np.uint8)
    stacks = [(colour, "ZYXS"), (colour[..., 0].astype(np.uint16), "ZYX")]
    choices = [FusionSettings(blend=blend) for blend in BLENDS]
    with gathered_warnings():
        for settings in [*choices, FusionSettings(align="similarity")]:
            for stack, axes in stacks:
                fuse_whole(FusionJob(stack, axes, settings), 1, progress)


def warm_last_steps() -> None:
    """Compile the kernels that follow the measuring of focus, and none of those before."""
    plane = np.ones((16, 16), np.float32)
    tracker = PeakTracker(plane.shape, carried=1)
    tracker.add(0, plane, plane)
    PatchSurface(plane.shape, "none").add(0, plane[:2, :2], plane, plane)
    with Run(1) as run:
        guided_median(tracker.decision().height, plane, plane, 1.0, run)
    RivalPeaks((2, 2)).rivalry(plane, 1.0)
