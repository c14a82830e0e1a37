"""A steady height for transparent specimens, which have no one sharpest plane.

An unstained cell has contrast above its focus and below it, bright on one side and dark on the
other. Which of the two peaks is higher is chance, so the cell would flip between neighbouring
places, and between the frames of a film. Where the focus curve has a second peak and never falls
far, the height is the curve's centre of mass, which a small change moves only a little.
"""

import numpy as np

from ..base.arrays import Array
from ..base.window import Window
from ..filters import gaussian, interpolate_blocks

_SIGMA = 2.0
# As parts of the highest peak, the rule fades in between these.
_LOWEST_FOCUS = (0.12, 0.22)
_SECOND_PEAK = (0.08, 0.16)


class Plateau:
    """Follows the floor and the centre of each patch's focus curve, as the planes stream past."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self._lowest = np.full(shape, np.inf, np.float32)
        self._mass, self._moment = np.zeros((2, *shape))

    def add(self, z: int, focus: Array, pooled: Array) -> None:
        """Take a plane's focus as far as it passes the noise, and its widely pooled focus."""
        np.minimum(self._lowest, focus, out=self._lowest)
        mass = np.square(pooled, dtype=np.float64)
        self._mass += mass
        self._moment += z * mass

    def steadied(self, height: Array, peaks: Array) -> Array:
        """The `height` of each pixel, or the centre. `peaks` are each patch's two highest."""
        highest = gaussian(peaks[0], _SIGMA) + np.float32(1e-30)
        share = np.interp(gaussian(self._lowest, _SIGMA) / highest, _LOWEST_FOCUS, (0, 1))
        # Dust on the sensor lifts the floor too, but makes no peak above it.
        second = gaussian(np.maximum(peaks[1] - self._lowest, 0), _SIGMA)
        share *= np.interp(second / highest, _SECOND_PEAK, (0, 1))
        if not share.any():
            return height
        whole, centre = Window.whole(height.shape), self._moment / (self._mass + 1e-300)
        return height + interpolate_blocks(share, whole) * (
            interpolate_blocks(centre, whole) - height
        )
