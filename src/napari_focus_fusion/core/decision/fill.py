"""Heights for places without texture, from the confident places around them."""

import numpy as np

from ..arrays import Array
from ..filters import block_means, gaussian, interpolate_blocks
from ..methods.base import Decision
from ..window import Window


def trust(confidence: Array) -> Array:
    """How far a pixel's own height is believed: not at all at the confidence of mere noise."""
    ramp = np.clip((confidence - np.float32(0.125)) / np.float32(0.35), 0, 1)
    return ramp * ramp


def pool_evidence(decision: Decision, part: tuple[slice, slice], depth: int) -> Array:
    """Reduce part of a decision to what the whole plane needs to know, per patch.

    Returns
    -------
    (4, rows, columns) float32 array
        The mean trust, then that times the height, times being in the first plane, and times
        being in the last.
    """
    confidence, index = decision.confidence[part], decision.index[part]
    # The trace of plain confidence settles a stack in which nothing at all is trusted.
    weight = trust(confidence) + np.float32(1e-6) * confidence
    factors = (decision.height[part], index == 0, index == depth - 1)
    return np.stack([block_means(weight), *(block_means(weight * factor) for factor in factors)])


def fill_heights(pooled: Array) -> Array:
    """A height for every patch: its own if trusted, otherwise that of ever wider surroundings."""
    return _push_pull(pooled[0], pooled[1])


def _push_pull(weight: Array, weighted: Array) -> Array:
    if weight.size == 1:
        return weighted / np.maximum(weight, np.float32(1e-30))
    wider = _push_pull(*(block_means(gaussian(level, 0.8), 2) for level in (weight, weighted)))
    surroundings = interpolate_blocks(wider, Window.whole(weight.shape), 2)
    stiffness = np.float32(0.01)
    return (weighted + stiffness * surroundings) / (weight + stiffness)


def end_shares(pooled: Array) -> tuple[float, float]:
    """The parts of the specimen that are sharpest in the first plane, and in the last."""
    specimen, _, first, last = pooled.mean(axis=(1, 2), dtype=np.float64)
    if specimen < 1e-3:
        return 0.0, 0.0
    return float(first / specimen), float(last / specimen)


def filled_height(decision: Decision, surroundings: Array) -> Array:
    """Move each height towards that of its surroundings, as far as it is not trusted."""
    return surroundings + trust(decision.confidence) * (decision.height - surroundings)
