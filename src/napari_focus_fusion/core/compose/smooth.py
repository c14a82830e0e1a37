"""The best picture of one surface: the chosen plane, and what its neighbours add to it.

In each band, a neighbour is taken to show a faded copy of the selected image, y = h r + noise.
The fading h is fitted locally. The neighbour counts as far as the residual of that fit is mere
noise, so a fringe or another surface is never mixed in, and a blurred copy does not blur.
"""

import numpy as np

from ..base.arrays import Array
from ..base.jit import kernel
from .bands import BandBlend
from .sums import Comparison

# In variances of the noise: the belief that nothing fades, and the residual that halves w.
_PRIOR = 0.3
_TOLERANCE = 0.4


class Smooth(BandBlend):
    """Seams are hidden, and noise is averaged over the planes that agree."""

    pools, nearness = (1.0, 0.75), (1, 0.8, 0.35, 0)
    levels, grid, reach, cost = 3, 8, 64, 12

    def weigh(self, band: Comparison) -> tuple[Array, Array]:
        """The weights w h and w h² of one band of a plane."""
        gain, divisor = np.empty((2, *band.plane.shape), np.float32)
        _likeness(*(each.ravel() for each in (*band[:3], gain, divisor)))
        return gain, divisor


BLEND = Smooth()


@kernel
def _likeness(plane: Array, shared: Array, selected: Array, gain: Array, divisor: Array) -> None:
    zero, one, prior = np.float32(0), np.float32(1), np.float32(_PRIOR)
    for i in range(gain.size):
        h = min(max((shared[i] + prior) / (max(selected[i] - one, zero) + prior), zero), one)
        residual = (plane[i] - h * (shared[i] + shared[i] - h * selected[i])) / (one + h * h)
        excess = min(max(residual - one, zero) * np.float32(1 / _TOLERANCE), np.float32(1e4))
        gain[i] = h / (one + excess * excess)
        divisor[i] = gain[i] * h
