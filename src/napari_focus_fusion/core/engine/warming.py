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
    stacks = [(colour, "ZYXS"), (colour[..., 0].astype(np.uint16), "ZYX")]
    choices = [FusionSettings(blend=blend) for blend in BLENDS]
    with gathered_warnings():
        for settings in [*choices, FusionSettings(align="similarity")]:
            for stack, axes in stacks:
                fuse_whole(FusionJob(stack, axes, settings), 1, progress)
