"""The best picture of things that overlap: each band from the planes in which it is strong.

With e the local energy of a band, a plane counts by w = (e / e₀)⁸, where e₀ is that of the
selected image, raised by a third. So the method's choice stands until another plane clearly has
more to show at that scale, and then both surfaces stay whole. Two things spoil a plain pyramid:

- The rim of a bright object's blur is an edge too, and makes a glow. So e₀ also holds a tenth of
  the selected image's energy further around.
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

_LEAD_OF_THE_CHOSEN = 0.3
_GLARE = 0.1
# The squares of the weights must fit float32.
_RATIOS = (0.05, 50.0)


class Layers(BandBlend):
    """Each scale is decided on its own."""

    pools, nearness = (0.5, 0.75, 0.75), (1, 0.8, 0.45, 0.25, 0.15)
    reach, cost, follows_map = 96, 24, False

    def weigh(self, band: Comparison) -> tuple[Array, Array]:
        """The weights w h and w h² of one band of a plane."""
        weights = SMOOTH.weigh(band)
        _raise_to_strength(
            *(each.ravel() for each in (band.plane, band.selected, band.around, *weights))
        )
        return weights


BLEND = Layers()


@kernel
def _raise_to_strength(
    plane: Array, selected: Array, around: Array, gain: Array, divisor: Array
) -> None:
    zero, one, floor = np.float32(0), np.float32(1), np.float32(NOISE_FLOOR)
    for i in range(gain.size):
        lead = np.float32(_LEAD_OF_THE_CHOSEN) * max(selected[i] - one, zero)
        ratio = (plane[i] + floor) / (selected[i] + lead + np.float32(_GLARE) * around[i] + floor)
        weight = min(max(ratio, np.float32(_RATIOS[0])), np.float32(_RATIOS[1]))
        for _ in range(3):
            weight *= weight
        gain[i], divisor[i] = max(gain[i], weight), max(divisor[i], weight)
