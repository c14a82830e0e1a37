"""Compile or load the usual kernels before anyone waits for them."""

import numpy as np

from ..base.errors import gathered_warnings
from ..base.run import Progress
from ..compose.base import BLENDS
from ..settings import FusionSettings
from .job import FusionJob
from .whole import fuse_whole


def warm_up(progress: Progress | None = None) -> None:
    """Fuse tiny stacks, the likeliest settings first. Raising from `progress` stops it."""
    colour = np.random.default_rng(0).integers(0, 256, (5, 136, 136, 3), np.uint8)
    drifting = np.array([np.roll(colour[0], z, axis=0) for z in range(5)])
    stacks = [(drifting, "ZYXS"), (colour, "ZYXS"), (colour[..., 0].astype(np.uint16), "ZYX")]
    with gathered_warnings():
        for settings in (FusionSettings(blend=blend) for blend in BLENDS):
            for stack, axes in stacks:
                fuse_whole(FusionJob(stack, axes, settings), 1, progress)
