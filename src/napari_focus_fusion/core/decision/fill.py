"""Heights for places without texture, from the confident places around them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array
from ..base.window import Window
from ..filters import block_means, gaussian, interpolate_blocks
from .base import Decision


def trust(confidence: Array) -> Array:
    """How far a pixel's own height is believed: not at all at the confidence of mere noise."""
    ramp = np.clip((confidence - np.float32(0.125)) / np.float32(0.35), 0, 1)
    return ramp * ramp


class Evidence(NamedTuple):
    """What the whole plane needs to know of one tile.

    Attributes
    ----------
    patches
        (5, rows, columns): the mean trust, and that times the height; then the share of pixels
        that are surely specimen, and of those that are so in the first plane, and in the last.
    extremes
        As in `Decision`.
    """

    patches: Array
    extremes: Array | None


def pool_evidence(decision: Decision, part: tuple[slice, slice], depth: int) -> Evidence:
    """Reduce part of a decision to its patches."""
    confidence, index = decision.confidence[part], decision.index[part]
    # The trace of plain confidence settles a stack in which nothing at all is trusted.
    weight = trust(confidence) + np.float32(1e-6) * confidence
    sure = confidence > 0.5
    ends = (sure & (index == 0), sure & (index == depth - 1))
    maps = (weight, weight * decision.height[part], sure, *ends)
    return Evidence(np.stack([block_means(values) for values in maps]), decision.extremes)


def fill_heights(pooled: Array) -> Array:
    """A height for every patch: its own if trusted, otherwise that of ever wider surroundings."""
    # A few trusted pixels alone in a patch are more likely noise than specimen.
    support = np.minimum(pooled[0] * np.float32(4), 1)
    return _push_pull(support * pooled[0], support * pooled[1])


def _push_pull(weight: Array, weighted: Array) -> Array:
    if weight.size == 1:
        return weighted / np.maximum(weight, np.float32(1e-30))
    wider = _push_pull(*(block_means(gaussian(level, 0.8), 2) for level in (weight, weighted)))
    surroundings = interpolate_blocks(wider, Window.whole(weight.shape), 2)
    stiffness = np.float32(0.01)
    return (weighted + stiffness * surroundings) / (weight + stiffness)


def end_shares(pooled: Array) -> tuple[float, float]:
    """The parts of the specimen that are sharpest in the first plane, and in the last."""
    specimen, first, last = pooled[2:].mean(axis=(1, 2), dtype=np.float64)
    if specimen < 0.01:
        return 0.0, 0.0
    return float(first / specimen), float(last / specimen)


def usable_planes(tiles: Sequence[Evidence], depth: int) -> Array:
    """For each plane itself, or if it is blank the nearest one that is not.

    A filled height may fall on any plane, and a black one would leave a stripe.
    """
    planes = np.arange(depth, dtype=np.uint16)
    if tiles[0].extremes is None:
        return planes
    extremes = np.array([tile.extremes for tile in tiles])
    spans = extremes[..., 1].max(axis=0) - extremes[..., 0].min(axis=0)
    usable = planes[spans >= 0.1 * np.median(spans)]
    return usable[np.rint(np.interp(planes, usable, np.arange(len(usable)))).astype(int)]


def filled_height(decision: Decision, surroundings: Array) -> Array:
    """Move each height towards that of its surroundings, as far as it is not trusted."""
    return surroundings + trust(decision.confidence) * (decision.height - surroundings)
