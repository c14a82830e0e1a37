"""How far a height can be believed.

Confidence is a product of factors from 0 to 1, one for each way in which a height goes wrong.
"""

import numpy as np

from ..base.arrays import Array, plain_floats
from ..base.jit import kernel
from ..base.window import PATCH
from ..filters import gaussian

_TOLERANCE = 1.5
"""Heights that differ by more planes than this belong to different surfaces."""


class RivalPeaks:
    """Follows the two highest peaks of each patch's focus curve, as the planes stream past."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self._heights = np.zeros((2, *shape), np.float32)
        self._planes = np.zeros((2, *shape), np.float32)
        self._last, self._last_z = np.zeros(shape, np.float32), 0
        self._rising = np.ones(shape, bool)

    def add(self, z: int, focus: Array) -> None:
        """Take a plane's focus, as far as it passes the noise."""
        rising = focus >= self._last
        peak = np.where(self._rising & ~rising, self._last, 0)
        (first, second), (first_z, second_z) = self._heights, self._planes
        beats_first, beats_second = peak > first, peak > second
        np.copyto(second_z, np.where(beats_first, first_z, self._last_z), where=beats_second)
        np.copyto(first_z, self._last_z, where=beats_first)
        np.maximum(second, np.minimum(first, peak), out=second)
        np.maximum(first, peak, out=first)
        self._last, self._last_z, self._rising = focus, z, rising

    def highest(self) -> Array:
        """(2, rows, columns): the heights of the two peaks, once every plane has been added."""
        self.add(-1, np.full_like(self._last, -1))
        return self._heights

    def rivalry(self, height: Array, noise: Array | float) -> Array:
        """At each pixel, the strongest peak of its patch off `height`, as a part of the highest."""
        peaks, strongest = self.highest(), np.empty(height.shape, np.float32)
        _strongest_rival(plain_floats(peaks / (peaks[0] + noise)), self._planes, height, strongest)
        return gaussian(strongest, 2.5)


@kernel
def _strongest_rival(peaks: Array, planes: Array, height: Array, strongest: Array) -> None:
    for y in range(len(height)):
        for x in range(height.shape[1]):
            most = np.float32(0)
            for n in range(2):
                at = n, y // PATCH, x // PATCH
                most = max(most, peaks[at] * (abs(planes[at] - height[y, x]) > _TOLERANCE))
            strongest[y, x] = most


def _falling(value: Array, half: float) -> Array:
    """1 for a value of 0, and one half for a value of `half`."""
    falling = np.square(value)
    falling += np.float32(half**2)
    return np.divide(np.float32(half**2), falling, out=falling)


def local_variance(height: Array, sigma: float) -> Array:
    """The variance of the heights under a Gaussian."""
    variance = gaussian(np.square(height), sigma)
    variance -= np.square(gaussian(height, sigma))
    return np.maximum(variance, 0, out=variance)


def steadiness(height: Array) -> Array:
    """Low within a few pixels of a jump, whose exact place is never known."""
    return 1 / (1 + local_variance(height, 1.5))


def agreement(height: Array, votes: Array) -> Array:
    """The share of the pixels around whose own sharpest plane fits. It is low on a fringe."""
    return gaussian(_falling(np.square(votes - height), _TOLERANCE), 3.0)


def borrowing(energy: Array) -> Array:
    """Near 1 for a pixel with far less detail than those around, whose height it then takes."""
    return _falling(gaussian(energy, 1.3) / (gaussian(energy, 7.0) + np.float32(1e-20)), 0.8)


def ownership(height: Array, borrowed: Array, rivalry: Array) -> Array:
    """Low where another surface is near, and a pixel has a rival peak or a `borrowed` height."""
    alone = _falling(local_variance(height, 7.0), 0.22)
    return alone + (1 - alone) * (1 - borrowed) * _falling(rivalry, 0.15)
