"""How much noise a stack has at each intensity."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from ..base.arrays import Array
from ..base.window import PATCH
from ..filters import block_means

# Texture only adds to a patch's variance, so a low quantile of the patches sees noise alone.
_QUANTILE = 0.25
# For white noise that quantile of the finest detail lies at this part of the true variance.
_QUANTILE_BIAS = 0.76
# Bright pixels are rare in fluorescence, so the bins get finer towards the top.
_BIN_EDGES = (0, 0.05, 0.2, 0.4, 0.6, 0.8, 0.9, 0.96, 0.99, 1)
_FEWEST_PATCHES = 24
# The squared correlation that the noise of two patches seldom passes.
_CHANCE_LIKENESS = 0.2
# Above this one, what is left unexplained is more likely the change of blur than noise.
_PURE_TEXTURE = 0.9
# Photons are counted singly where this share of the pixels has none. In counts², noise then is:
_DARK_SHARE, _COUNTING_VARIANCE = 0.25, 0.7

Item = TypeVar("Item")


@dataclass(frozen=True)
class NoiseModel:
    """The variance of one pixel's noise, linear between the intensities in `levels`."""

    levels: Array
    variances: Array

    def variance(self, intensity: Array) -> Array:
        """The variance at each intensity, as float32."""
        return np.interp(intensity, self.levels, self.variances).astype(np.float32)

    def at_least(self, variance: float) -> "NoiseModel":
        """The same, but nowhere below a variance."""
        return NoiseModel(self.levels, np.maximum(self.variances, variance))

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


def counting_variance(images: Sequence[Array]) -> float:
    """The least variance to assume for so few photons that many pixels have none; otherwise 0.

    The true variance is lower, but then a single photon would stand out from it as detail.
    """
    values = np.concatenate([image[::4, ::4].ravel() for image in images])
    dark = np.fmin.reduce(values)
    if np.mean(values == dark) < _DARK_SHARE:
        return 0.0
    levels, counts = np.unique(np.concatenate([im[im > dark] for im in images]), return_counts=True)
    # Counts fall off quickly, which those of a mask or of a clipped photograph do not.
    if len(levels) < 2 or counts[0] < 0.4 * counts.sum():
        return 0.0
    return _COUNTING_VARIANCE * float(levels[0] - dark) ** 2


def noise_samples(image: Array, other: Array | None = None) -> Array:
    """The mean, and the variance of the finest detail, of each patch of a 2-D float32 image.

    The detail is the second difference along both axes, which ramps and straight edges along
    an axis do not excite (Immerkær, 1996). What the same place in an `other` plane explains of
    it is texture, and is taken away. Patches with a NaN are left out.
    """
    if min(image.shape) < 3:
        return np.empty((2, 0), np.float32)
    with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
        own = _finest_detail(image)
        variances = block_means(own * own)
        if other is not None:
            theirs = _finest_detail(other)
            shared = block_means(own * theirs) / block_means(theirs * theirs)
            likeness = np.nan_to_num(shared * block_means(own * theirs) / variances, posinf=0)
            variances *= np.clip((1 - likeness) / (1 - _CHANCE_LIKENESS), 0, 1)
            variances *= likeness < _PURE_TEXTURE
    return patch_samples(image[1:-1, 1:-1], variances)


def _finest_detail(image: Array) -> Array:
    across = image[:, :-2] + image[:, 2:] - 2 * image[:, 1:-1]
    return (across[:-2] + across[2:] - 2 * across[1:-1]) / 6


def with_neighbours(items: Sequence[Item]) -> list[tuple[Item, Item]]:
    """Pair each item with the next, and the last with the one before it."""
    return list(zip(items, [*items[1:], items[-2]], strict=True))


def patch_samples(image: Array, variances: Array) -> Array:
    """(2, N): the means of an image's whole patches, and their `variances`."""
    whole = tuple(slice(max(size // PATCH, 1)) for size in image.shape)
    means, variances = block_means(image)[whole], variances[whole]
    usable = np.isfinite(variances)
    if not (variances[usable] > 1e-12 * means[usable] ** 2).any():
        return np.empty((2, 0), np.float32)  # A blank plane says nothing about the others.
    return np.stack([means[usable], variances[usable]])
