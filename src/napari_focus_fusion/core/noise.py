"""How much noise a stack has at each intensity."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from .arrays import Array
from .filters import block_means
from .window import PATCH

# Texture only adds to a patch's variance, so a low quantile of the patches sees noise alone.
_QUANTILE = 0.25
# For white noise that quantile of the finest detail lies at this part of the true variance.
_QUANTILE_BIAS = 0.76
# Bright pixels are rare in fluorescence, so the bins get finer towards the top.
_BIN_EDGES = (0, 0.05, 0.2, 0.4, 0.6, 0.8, 0.9, 0.96, 0.99, 1)
_FEWEST_PATCHES = 24


@dataclass(frozen=True)
class NoiseModel:
    """The variance of one pixel's noise, linear between the intensities in `levels`."""

    levels: Array
    variances: Array

    def variance(self, intensity: Array) -> Array:
        """The variance at each intensity, as float32."""
        return np.interp(intensity, self.levels, self.variances).astype(np.float32)

    @classmethod
    def fit(
        cls, samples: Iterable[Array], *, quantile: float = _QUANTILE, bias: float = _QUANTILE_BIAS
    ) -> "NoiseModel":
        """Fit to the `noise_samples` of some planes, or to `patch_samples` with their `bias`."""
        means, variances = np.concatenate([np.empty((2, 0), np.float32), *samples], axis=1)
        if not means.size:
            return cls(np.zeros(1), np.zeros(1))
        order = np.argsort(means, kind="stable")
        edges = [0]
        for edge in np.multiply(_BIN_EDGES[1:-1], order.size).astype(int):
            if min(edge - edges[-1], order.size - edge) >= _FEWEST_PATCHES:
                edges.append(int(edge))
        bins = np.split(order, edges[1:])
        levels = np.array([means[part[part.size // 2]] for part in bins], np.float64)
        quiet = [np.sort(variances[part])[int(part.size * quantile)] for part in bins]
        return cls(levels, np.array(quiet, np.float64) / bias)


def noise_samples(image: Array) -> Array:
    """The mean, and the variance of the finest detail, of each patch of a 2-D float32 image.

    The detail is the second difference along both axes, which ramps and straight edges along
    an axis do not excite (Immerkær, 1996). Patches with a NaN are left out.
    """
    if min(image.shape) < 3:
        return np.empty((2, 0), np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        across = image[:, :-2] + image[:, 2:] - 2 * image[:, 1:-1]
        detail = across[:-2] + across[2:] - 2 * across[1:-1]
        detail *= detail
    return patch_samples(image[1:-1, 1:-1], detail / 36)


def patch_samples(image: Array, energy: Array) -> Array:
    """The (2, N) means of an image and of the energy of its detail, in its whole patches."""
    whole = tuple(slice(max(size // PATCH, 1)) for size in image.shape)
    means, variances = block_means(image)[whole], block_means(energy)[whole]
    usable = np.isfinite(variances)
    if not (variances[usable] > 1e-12 * means[usable] ** 2).any():
        return np.empty((2, 0), np.float32)  # A blank plane says nothing about the others.
    return np.stack([means[usable], variances[usable]])
