"""Planes fitted to heights, and the uncertainty of a step between them.

A step is a weighted sum of heights, s = Σ wᵢ hᵢ. The weights are 1/n on the region and
−1/n on the base, less the share of each height in the tilt that is taken out between them.
Four errors add in quadrature, and the result is doubled to cover 95%:

Scatter
    Neighbouring heights share their pixels and their texture, so σ/√n would be many times too
    small. With r the residuals about each face's plane, the variance is Σ (Σ wᵢ rᵢ)² over
    a few large blocks, which are taken as independent (the cluster-robust estimate). A small
    face has no independent blocks, so no more than one height in 640 ever counts.
Interpolation
    Heights between planes are drawn towards the nearest one, by about a · d · sin 2πz for a height
    of z planes that are d apart. With p = Σ wᵢ dᵢ exp 2πi zᵢ on each face, that adds a² |Σ p|² / 2.
    It cancels where a tilt spans several planes, and grows where a tilt is carried far beyond a
    small base. Two faces at the same z need not be drawn alike, so a part, b² Σ |p|² / 2, does not
    cancel between them.
Uneven planes
    A peak is not quite the curve that is fitted to it, so it leans if the planes on its two sides
    are at different distances. That adds c² times the square of each face's mean difference.
The rest
    Two surfaces with different textures peak at slightly different planes.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ..base.arrays import Array
from .surface import Topography

_SAMPLES_PER_SIDE = 256
_SLOPE_LAG = 1 / 12
_REFITS = 5
_MISFIT = 2.5

_COVERAGE = 2.0
_BLOCKS_PER_SIDE = 4
_SHARED_PIXELS = 640  # Heights in noise err together over about 25 × 25 pixels.
# In planes. benchmarks/topography.py checks them against simulations.
_PULL, _OWN_PULL, _LEAN = 0.07, 0.09, 0.08  # a, b and c
_REST = 0.02


class Sample(NamedTuple):
    """Some pixels.

    Attributes
    ----------
    points, heights
        (N, 2) rows and columns, and the heights there.
    ranks
        The heights as counted in the planes that were fused, whatever their distances.
    z_steps, skews
        The mean and the difference of the distances from the nearest of those to its neighbours.
    """

    points: Array
    heights: Array
    ranks: Array
    z_steps: Array
    skews: Array

    @classmethod
    def of(cls, part: Topography, points: Array, mask: Array) -> Self:
        """The pixels of a part of a surface under a `mask`, which lie at these `points`."""
        ranks = np.interp(part.planes[mask], part.fused, np.arange(len(part.fused)))
        gaps, nearest = np.pad(part.z_steps, 1, mode="edge"), np.rint(ranks).astype(np.intp)
        below, above = gaps[nearest], gaps[nearest + 1]
        return cls(points, part.heights(mask), ranks, (below + above) / 2, above - below)

    def residuals(self, slope: Array) -> Array:
        """The heights above the plane of this slope that passes through their mean."""
        levelled = self.heights - self.points @ slope
        return levelled - levelled.mean()


class Plane(NamedTuple):
    """The heights ``offset + slope · point``, with points in rows and columns."""

    offset: float
    slope: Array

    @classmethod
    def through(cls, points: Array, heights: Array, slope: Array | None = None) -> Self:
        """Fit by least squares, unless the `slope` is given."""
        if slope is None:
            slope = heights @ slope_weights([points])[0]
        return cls(float((heights - points @ slope).mean()), slope)

    def at(self, points: Array) -> Array:
        """The heights at (N, 2) points."""
        return self.offset + points @ self.slope

    def degrees(self, pixel: Array) -> float:
        """The tilt, given a pixel's sides in the unit of the heights."""
        return float(np.degrees(np.arctan(np.hypot(*(self.slope / pixel)))))


def slope_weights(faces: Sequence[Array]) -> list[Array]:
    """The (N, 2) weights with which the heights of parallel faces add up to their common slope.

    Each face is (N, 2) points, and has an offset of its own. Points in one line give no slope
    across it.
    """
    offsets = [points - points.mean(axis=0) for points in faces]
    inverse = np.linalg.pinv(sum(face.T @ face for face in offsets), rcond=1e-9)
    return [face @ inverse for face in offsets]


def common_slope(faces: Sequence[Sample]) -> Array:
    """The slope of the parallel planes that fit some faces best."""
    weights = slope_weights([face.points for face in faces])
    return np.sum([f.heights @ w for f, w in zip(faces, weights, strict=True)], axis=0)


def seems_parallel(face: Sample, base: Sample) -> bool:
    """Whether one slope fits a face and the base nearly as well as the base's own fits it."""
    alone, together = common_slope([base]), common_slope([base, face])
    allowed = _MISFIT * base.residuals(alone).std()
    return all(part.residuals(together).std() <= allowed for part in (face, base))


def overview(shape: tuple[int, ...]) -> tuple[slice, ...]:
    """The key of the pixels from which `prevailing_plane` is found."""
    return tuple(slice(None, None, -(-side // _SAMPLES_PER_SIDE)) for side in shape)


def prevailing_plane(surface: Topography, key: tuple[slice, ...]) -> Plane | None:
    """The plane of the largest flat part of an `overview`, or None if no height is trusted.

    Least squares would lean towards any step. The median slope over short distances does not,
    and the fit is then refined on the heights that lie near its plane.
    """
    strides, trusted = [part.step for part in key], surface.trusted()
    if not trusted.any():
        return None
    grid = np.where(trusted, surface.heights(), np.nan)
    slope = np.array([_median_slope(lines) for lines in (grid, grid.T)]) / strides
    points, heights = np.argwhere(trusted) * strides, grid[trusted]
    level = np.quantile(heights - points @ slope, 0.5, method="nearest")
    plane = Plane(float(level), slope)
    for _ in range(_REFITS):
        misses = np.abs(heights - plane.at(points))
        near = misses <= max(4 * np.quantile(misses, 0.25), surface.z_step / 2)
        plane = Plane.through(points[near], heights[near])
    return plane


def _median_slope(grid: Array) -> float:
    lag = max(round(len(grid) * _SLOPE_LAG), 1)
    rises = grid[lag:] - grid[:-lag]
    rises = rises[np.isfinite(rises)]
    return float(np.median(rises)) / lag if rises.size else 0.0


def step_uncertainty(
    top: Sample, base: Sample, levelling: Sequence[Sample], noise: float | None = None
) -> float:
    """Half the width of the 95% interval of the mean height of `top` above `base`.

    `levelling` holds the faces whose common slope was taken out, if any. A `top` that is not flat
    has the `noise` of its heights given, since its residuals hold its shape.
    """
    faces = {id(face): face for face in (top, base, *levelling)}
    weights = {key: np.zeros(len(face.heights)) for key, face in faces.items()}
    weights[id(top)] += 1 / len(top.heights)
    weights[id(base)] -= 1 / len(base.heights)
    slopes = {key: common_slope([face]) for key, face in faces.items()}
    if levelling:
        apart, slope = top.points.mean(0) - base.points.mean(0), common_slope(levelling)
        for face, shares in zip(
            levelling, slope_weights([f.points for f in levelling]), strict=True
        ):
            weights[id(face)] -= shares @ apart
            slopes[id(face)] = slope
    scatter = {key: _scatter(face, weights[key], slopes[key]) for key, face in faces.items()}
    if noise is not None:
        scatter[id(top)] = noise**2 * _SHARED_PIXELS * float(np.square(weights[id(top)]).sum())
    z_step = max(face.z_steps.mean() for face in (top, base))
    if all(np.mean(face.ranks % 1 == 0) > 0.5 for face in (top, base)):
        # Some methods give whole planes only. Each face may then be off by a rounding.
        pull = z_step**2 * 2 / 12
    else:
        phasors = np.array(
            [weights[key] @ (f.z_steps * np.exp(2j * np.pi * f.ranks)) for key, f in faces.items()]
        )
        pull = (abs(_PULL * phasors.sum()) ** 2 + np.square(abs(_OWN_PULL * phasors)).sum()) / 2
    lean = sum((_LEAN * weights[key] @ face.skews) ** 2 for key, face in faces.items())
    return _COVERAGE * float(np.sqrt(sum(scatter.values()) + pull + lean + (_REST * z_step) ** 2))


def _scatter(face: Sample, weights: Array, slope: Array) -> float:
    points = face.points
    cells = (points - points.min(0)) * _BLOCKS_PER_SIDE // (np.ptp(points, axis=0) + 1)
    blocks = cells @ [_BLOCKS_PER_SIDE, 1]
    residuals = face.residuals(slope)
    sums = np.bincount(blocks, weights * residuals)
    # The plane has used up three degrees of freedom.
    count = np.count_nonzero(np.bincount(blocks))
    between_blocks = sums @ sums * count / max(count - 3, 1)
    return float(max(between_blocks, residuals.var() * _SHARED_PIXELS * weights @ weights))
