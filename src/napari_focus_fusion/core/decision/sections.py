"""Stacks of optical sections, such as a confocal's, in which defocus also takes the light away.

Where one surface gives way to another, heights usually pass through the planes between, whose
blur hides the seam. In sections those planes are empty, and would draw a dark line.
"""

from collections.abc import Sequence

import numpy as np

from ..base.arrays import Array
from ..filters import block_means
from .confidence import local_variance

# Blur hardly moves light out of a square of this side.
_SIDE = 32
# Widefield and reflected light lose up to a fifth, and confocals over two fifths.
_LIGHT_LOST = 0.35
_STEEP = 0.3


def is_sectioned(crops: Sequence[Sequence[Array]]) -> bool:
    """Whether a typical plane is far darker than the brightest, given the same crops of several."""
    light = np.nan_to_num(
        [np.hstack([block_means(c, _SIDE).ravel() for c in each]) for each in crops]
    )
    return bool(np.median(light, axis=0).sum() < (1 - _LIGHT_LOST) * light.max(axis=0).sum())


def without_ramps(height: Array, own_plane: Array) -> Array:
    """On the way from one surface to another, give each pixel its own sharpest plane."""
    return np.where(local_variance(height, 1.5) > _STEEP, own_plane.astype(np.float32), height)
