"""The best picture of things that overlap: each band from the planes in which it is strong.

With e the local energy of a band, a plane counts by w = (e / e₀)⁸, where e₀ is that of the
selected image. So where two surfaces overlap, both stay whole. Two things spoil a plain pyramid:

- The rim of a bright object's blur is an edge too, and makes a glow. So e₀ also holds part of the
  selected image's energy further around.
- The strongest of many planes is often the noisiest. So planes that differ by noise alone are
  averaged, as in `smooth`.
"""

import numpy as np

from ..base.arrays import Array
from ..base.jit import kernel
from .band_kernels import NOISE_FLOOR
from .bands import BandBlend
from .smooth import BLEND as SMOOTH
from .sums import Comparison

_GLARE = 0.3
# In variances of the noise. Without it the planes with most photons would win, and raise the mean.
_LEAD = 2.0
# The squares of the weights must fit float32.
_RATIOS = (0.05, 50.0)


class Layers(BandBlend):
    """Each scale is decided on its own."""

    pools, nearness = (0.5, 0.75, 0.75, 0.75), (1, 0.8, 0.45, 0.25, 0.15)
    levels, grid, reach, cost, follows_map = 4, 16, 192, 24, False

    def weigh(self, band: Comparison) -> tuple[Array, Array]:
        """The weights w h and w h² of one band of a plane."""
        weights = SMOOTH.weigh(band)
        _raise_to_strength(
            *(each.ravel() for each in (band.plane, band.selected, band.around, *weights))
        )
        return weights

    def for_one_surface(self) -> "Layers":
        """The same among the planes near the chosen one, so that no other layer comes back."""
        return _NearLayers()


class _NearLayers(Layers):
    nearness = (*Layers.nearness[:3], 0)


BLEND = Layers()


@kernel
def _raise_to_strength(
    plane: Array, selected: Array, around: Array, gain: Array, divisor: Array
) -> None:
    floor, bar = np.float32(NOISE_FLOOR), np.float32(NOISE_FLOOR + _LEAD)
    for i in range(gain.size):
        ratio = (plane[i] + floor) / (selected[i] + np.float32(_GLARE) * around[i] + bar)
        weight = min(max(ratio, np.float32(_RATIOS[0])), np.float32(_RATIOS[1]))
        for _ in range(3):
            weight *= weight
        gain[i], divisor[i] = max(gain[i], weight), max(divisor[i], weight)
