"""The blends that combine planes, each defined by how it weighs a band, and all blends by name."""

from typing import ClassVar

import numpy as np

from ..base.arrays import Array
from ..base.jit import kernel
from .band_kernels import NOISE_FLOOR
from .bands import BandBlend
from .base import Blend
from .select import Select
from .sums import Comparison

STROKE_BLEND = "smooth"
"""It stands in wherever a map must be followed, and the chosen blend would not follow it."""

# In variances of the noise: the belief that nothing fades, and the residual that halves w.
_PRIOR = 0.3
_TOLERANCE = 0.4
_GLARE = 0.3
# In variances of the noise. Without it the planes with most photons would win, and raise the mean.
_LEAD = 2.0
# The squares of the weights must fit float32.
_RATIOS = (0.05, 50.0)


class Smooth(BandBlend):
    """The best picture of one surface: the chosen plane, and what its neighbours add to it.

    In each band, a neighbour is taken to show a faded copy of the selected image, y = h r + noise.
    The fading h is fitted locally. The neighbour counts as far as the residual of that fit is mere
    noise, so a fringe or another surface is never mixed in, and a blurred copy does not blur.
    """

    pools: ClassVar[tuple[float, ...]] = (1.0, 0.75)
    nearness: ClassVar[tuple[float, ...]] = (1, 0.8, 0.35, 0)
    levels, grid, margin, cost = 3, 8, 64, 12

    def weigh(self, band: Comparison) -> tuple[Array, Array]:
        """The weights w h and w h² of one band of a plane."""
        gain, divisor = np.empty((2, *band.plane.shape), np.float32)
        _likeness(*(each.ravel() for each in (*band[:3], gain, divisor)))
        return gain, divisor


@kernel
def _likeness(plane: Array, shared: Array, selected: Array, gain: Array, divisor: Array) -> None:
    zero, one, prior = np.float32(0), np.float32(1), np.float32(_PRIOR)
    for i in range(gain.size):
        h = min(max((shared[i] + prior) / (max(selected[i] - one, zero) + prior), zero), one)
        residual = (plane[i] - h * (shared[i] + shared[i] - h * selected[i])) / (one + h * h)
        excess = min(max(residual - one, zero) * np.float32(1 / _TOLERANCE), np.float32(1e4))
        gain[i] = h / (one + excess * excess)
        divisor[i] = gain[i] * h


class Layers(Smooth):
    """The best picture of things that overlap: each band from the planes in which it is strong.

    With e the local energy of a band, a plane counts by w = (e / e₀)⁸, where e₀ is that of the
    selected image. So two surfaces that overlap both stay whole. Two things spoil a plain pyramid:

    - The rim of a bright object's blur is an edge too, and makes a glow. So e₀ also holds part of
      the selected image's energy further around.
    - The strongest of many planes is often the noisiest. So planes that differ by noise alone are
      averaged, as in `Smooth`.
    """

    pools = (0.5, 0.75, 0.75, 0.75)
    nearness: ClassVar[tuple[float, ...]] = (1, 0.8, 0.45, 0.25, 0.15)
    levels, grid, margin, cost, follows_map = 4, 16, 192, 24, False

    def weigh(self, band: Comparison) -> tuple[Array, Array]:
        """The weights w h and w h² of one band of a plane."""
        weights = super().weigh(band)
        _raise_to_strength(
            *(each.ravel() for each in (band.plane, band.selected, band.around, *weights))
        )
        return weights

    def for_one_surface(self) -> "Layers":
        """The same among the planes near the chosen one, so that no other layer comes back."""
        return _NearLayers()


class _NearLayers(Layers):
    nearness = (*Layers.nearness[:3], 0)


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


def blend_named(name: str) -> Blend:
    """One of `BLENDS`."""
    return {"select": Select(), "smooth": Smooth(), "layers": Layers()}[name]
