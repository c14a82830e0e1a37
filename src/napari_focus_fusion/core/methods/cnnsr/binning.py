"""The binning at which to measure focus, in images whose finest detail is several pixels wide."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from ...base.arrays import Array
from ...base.run import Run
from ...filters import block_means
from ...stack.planes import Planes, grey_crops, sample_planes
from .detail import detail

# Smaller planes are left alone: they rarely are oversampled, and have no pixels to spare.
_FEWEST_PIXELS = 2**20
# A sharp edge has about half the energy in a band that it has in the next coarser one.
_OVERSAMPLED_RATIO = 0.25
_SIDES = (1, 2, 4)


def fitting_bin_side(planes: Planes, run: Run) -> int:
    """The smallest bin at which the strongest edges of the planes look sharp.

    In a band that is finer than the optics resolve, noise and ringing decide, and the result
    is speckled.
    """
    pixels = planes.shape[0] * planes.shape[1]
    if pixels < _FEWEST_PIXELS:
        return 1

    def band_energies(z: int) -> Array:
        crops = grey_crops(planes, z)
        return np.array([np.hstack([_energies(crop, side) for crop in crops]) for side in _SIDES])

    def side_for(numbers: Sequence[int]) -> int:
        sharpest = reduce(np.maximum, run.map(band_energies, numbers))
        strongest = sharpest[:, np.argsort(sharpest[1])[-sharpest.shape[1] // 50 :]]
        for side, finer, coarser in zip(_SIDES, strongest, strongest[1:], strict=False):
            sharp = np.mean(finer >= _OVERSAMPLED_RATIO * coarser) > 0.3
            if sharp or pixels < side**2 * _FEWEST_PIXELS:
                return side
        return _SIDES[-1]

    side = side_for(sample := sample_planes(planes.depth))
    # A few planes can show that a stack is sharp. If they are blurred, they may have missed it.
    return side if side == 1 or len(sample) == planes.depth else side_for(range(planes.depth))


def _energies(crop: Array, side: int) -> Array:
    """The energy of the binned detail in each square of 16 pixels; 0 where data is missing."""
    return np.nan_to_num(block_means(detail(block_means(crop, side)) ** 2, 16 // side)).ravel()
