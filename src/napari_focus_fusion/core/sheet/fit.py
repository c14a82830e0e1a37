"""One smooth surface through the patches' candidates.

From a rough route, two steps alternate. Each patch offers its candidate that is nearest to the
surface, weighed by Tukey's biweight of the distance, so what lies far off counts for nothing.
Then the surface is fitted again, by weighted local planes from the widest scale down. In a gap
the narrow scales have nothing to add, and the wide ones bridge it.
"""

from typing import NamedTuple

import numpy as np

from ..base.arrays import Array
from ..base.window import Window
from ..filters import block_means, gaussian, interpolate_blocks
from .candidates import Candidates
from .route import level_spacing, rough_route

# The distance at which a candidate stops counting, round by round, in levels of the route.
_TOLERANCES = (3, 3, 2.5, 2.5, 2, 2, 2)
_NARROWEST = 0.7
_FAINTEST = 1e-6
# A scale needs this share of full evidence around a place to correct half of the error there.
_STIFFNESS = 0.04


class Sheet(NamedTuple):
    """For each patch: the surface's height, and from 0 to 1 the evidence for it there."""

    heights: Array
    support: Array


def fit_sheet(candidates: Candidates, depth: int, smoothness: float) -> Sheet:
    """Fit a surface that is smooth over `smoothness` patches."""
    sigma = float(np.clip(smoothness / 2, _NARROWEST, max(candidates.heights.shape[1:])))
    heights = rough_route(candidates, depth, max(round(sigma), 2))
    for tolerance in _TOLERANCES:
        offered, weights = _nearest(candidates, heights, tolerance * level_spacing(depth))
        if weights.max() < _FAINTEST:
            break
        heights = _smooth(offered, weights, sigma)
    return Sheet(np.clip(heights, 0, depth - 1).astype(np.float32), gaussian(weights, 0.7))


def _nearest(candidates: Candidates, heights: Array, tolerance: float) -> tuple[Array, Array]:
    distances = (candidates.heights - heights) / tolerance
    weights = candidates.weights * np.maximum(1 - distances**2, 0) ** 2
    best = weights.argmax(axis=0)[None]
    return np.take_along_axis(candidates.heights, best, 0)[0], weights.max(axis=0)


def _smooth(heights: Array, weights: Array, sigma: float) -> Array:
    weights = weights / np.average(weights, weights=weights)
    surface = np.full(heights.shape, np.average(heights, weights=weights), np.float32)
    doublings = int(np.log2(max(max(heights.shape) / sigma, 1)))
    # The last scale comes twice, which gives back most of what it flattened of domes and folds.
    for width in (*(sigma * 2**n for n in range(doublings, -1, -1)), sigma):
        side = max(int(width / 1.5), 1)
        errors = block_means(weights * (heights - surface), side)
        correction = _local_planes(block_means(weights, side), errors, width / side)
        correction = np.pad(correction, 1, "reflect", reflect_type="odd")
        surface += interpolate_blocks(
            correction, Window.whole(surface.shape).shifted(side, side), side
        )
    return surface


def _local_planes(weights: Array, weighted: Array, sigma: float) -> Array:
    """At each cell, the height of the plane that best fits a Gaussian neighbourhood of it."""
    from scipy.ndimage import correlate1d

    steps = np.arange(-int(3 * sigma + 1), int(3 * sigma + 1) + 1) / sigma
    bell = np.exp(-(steps**2) / 2) / np.exp(-(steps**2) / 2).sum()

    def moment(values: Array, down: int, across: int) -> Array:
        rows = correlate1d(values, bell * steps**down, 0, np.float64, "constant")
        return correlate1d(rows, bell * steps**across, 1, mode="constant")

    total = moment(weights, 0, 0) + _STIFFNESS
    y, x, mean = (
        moment(*of) / total for of in ((weights, 1, 0), (weights, 0, 1), (weighted, 0, 0))
    )
    yy = (moment(weights, 2, 0) + _STIFFNESS / 4) / total - y * y
    xx = (moment(weights, 0, 2) + _STIFFNESS / 4) / total - x * x
    xy = moment(weights, 1, 1) / total - x * y
    yh, xh = moment(weighted, 1, 0) / total - y * mean, moment(weighted, 0, 1) / total - x * mean
    tilt = y * (xx * yh - xy * xh) + x * (yy * xh - xy * yh)
    return (mean - tilt / (yy * xx - xy * xy)).astype(np.float32)
