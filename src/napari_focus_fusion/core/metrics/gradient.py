"""Q_G and Qabf: how well edges survive, after Xydeas and Petrović.

At each pixel, G is the ratio of the weaker Sobel gradient to the stronger, and Δ is 1 where
their directions agree. A source scores sigmoid(G) · sigmoid(Δ) there, and the metric is the
mean over pixels and sources, weighted by the source's gradient. The variants in the literature
differ in their sigmoids and in how they treat zeros.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array
from ..base.run import Run
from .levels import Levels
from .tiling import Quality, map_tiles

_NEARLY_ZERO = np.float32(1e-5)


class _Sigmoid(NamedTuple):
    height: float
    slope: float
    centre: float

    def __call__(self, values: Array) -> Array:
        return self.height / (1 + np.exp(-self.slope * (values - self.centre)))


_STRENGTH = _Sigmoid(0.9994, 15, 0.5)
_DIRECTION = _Sigmoid(0.9879, 22, 0.8)
_OLD_STRENGTH = _Sigmoid(1, 10, 0.5)
_OLD_DIRECTION = _Sigmoid(1, 20, 0.75)


def q_g(levels: Levels, run: Run) -> Quality:
    """The variant in the CNNSR paper's tables."""
    return _pool(partial(_toolbox_terms, corrected=False), levels, run)


def q_g_2019(levels: Levels, run: Run) -> Quality:
    """The variant in Liu's toolbox since its correction in 2019."""
    return _pool(partial(_toolbox_terms, corrected=True), levels, run)


def qabf(levels: Levels, run: Run) -> Quality:
    """The variant in ND-CNPFuse's tables."""
    return _pool(_qabf_terms, levels, run)


def _pool(terms: Callable[[Array, Array], Array], levels: Levels, run: Run) -> Quality:
    sums = np.zeros((2, *levels.shape), np.float32)
    for source, part in levels.sources(run):
        for key, tile in map_tiles(terms, [source, levels.fused], 1, part):
            sums[:, *key] += tile
    kept, weight = sums
    score = kept.sum(dtype=np.float64) / (weight.sum(dtype=np.float64) or 1)
    return Quality(float(score), np.divide(kept, weight, out=kept, where=weight > 0))


def _sobel(image: Array) -> tuple[Array, Array, Array]:
    """Both derivatives and the gradient's length. Float32 holds the whole numbers exactly."""
    padded = np.pad(image, 1).astype(np.float32)
    across, down = padded[:, 2:] - padded[:, :-2], padded[2:] - padded[:-2]
    along_x = across[:-2] + 2 * across[1:-1] + across[2:]
    along_y = down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
    return along_x, along_y, np.sqrt(along_x**2 + along_y**2)


def _toolbox_edges(image: Array) -> tuple[Array, Array]:
    along_x, along_y, length = _sobel(image)
    angle = np.arctan(along_y / (along_x + _NEARLY_ZERO * (along_x == 0)))
    return np.maximum(length, _NEARLY_ZERO), angle


def _toolbox_terms(source: Array, fused: Array, *, corrected: bool) -> Array:
    (length, angle), (fused_length, fused_angle) = _toolbox_edges(source), _toolbox_edges(fused)
    ratio = np.minimum(length, fused_length) / np.maximum(length, fused_length)
    agreement = 1 - np.abs(angle - fused_angle) * (2 / np.pi)
    if corrected:
        kept = _STRENGTH(ratio) * _DIRECTION(agreement)
    else:
        kept = _OLD_STRENGTH(ratio) * _OLD_DIRECTION(np.abs(agreement))
    return np.stack([kept * length, length])


def _qabf_edges(image: Array) -> tuple[Array, Array]:
    along_x, along_y, length = _sobel(image)
    upright = along_x == 0
    return length, np.where(
        upright, np.float32(np.pi / 2), np.arctan(-along_y / (along_x + upright))
    )


def _qabf_terms(source: Array, fused: Array) -> Array:
    (length, angle), (fused_length, fused_angle) = _qabf_edges(source), _qabf_edges(fused)
    stronger = np.maximum(np.maximum(length, fused_length), _NEARLY_ZERO)
    # Where the lengths are equal, the published code takes the length itself for their ratio.
    ratio = np.where(length == fused_length, length, np.minimum(length, fused_length) / stronger)
    agreement = 1 - np.abs(angle - fused_angle) * (2 / np.pi)
    # The sigmoid is at its height long before 4, and underflow in exp is slow.
    kept = _STRENGTH(np.minimum(ratio, 4)) * _DIRECTION(agreement)
    return np.stack([kept * length, length])
