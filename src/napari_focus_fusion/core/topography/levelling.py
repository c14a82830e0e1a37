"""Planes fitted to heights, to take out a tilt."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ..base.arrays import Array
from .surface import Topography

_SAMPLES_PER_SIDE = 256
_SLOPE_LAG = 1 / 12
_REFITS = 5
_MISFIT = 2.5


class Sample(NamedTuple):
    """Some pixels: (N, 2) rows and columns, and their heights in units and in planes."""

    points: Array
    heights: Array
    planes: Array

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


def prevailing_plane(surface: Topography) -> Plane | None:
    """The plane of the surface's largest flat part, or None if no height is trusted.

    Least squares would lean towards any step. The median slope over short distances does not,
    and the fit is then refined on the heights that lie near its plane.
    """
    strides = [-(-side // _SAMPLES_PER_SIDE) for side in surface.shape]
    key = tuple(slice(None, None, stride) for stride in strides)
    trusted = surface.trusted(key)
    if not trusted.any():
        return None
    grid = np.where(trusted, surface.heights(key), np.nan)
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
