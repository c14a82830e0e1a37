"""Thumbnails, by which planes are compared with each other.

They take no compiled code, so that files can be opened and read while numba is still starting.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from ..base.arrays import Array
from ..base.window import Window
from ..stack.reading import StoredStack

# Samples to a side: of the picture that is looked at, of its pattern, and of its sharpness.
_SAMPLES, _PATTERN, _CELLS = 256, 48, 12


class Thumbnail(NamedTuple):
    """A few kilobytes that stand for a plane.

    Attributes
    ----------
    mean, contrast
        The mean and the standard deviation of the reduced picture. A missing one has a NaN mean.
    pattern
        The reduced picture without its mean and contrast, so that exposure does not affect it.
    sharpness
        The root mean square of the Laplacian in each cell of a coarse grid.
    blank
        Whether the whole plane has one value in each channel.
    """

    mean: float
    contrast: float
    pattern: Array
    sharpness: Array
    blank: bool = False

    @classmethod
    def of(cls, picture: Array) -> Self:
        """Reduce a 2-D picture of any type and scale. Missing pixels count as average ones."""
        step = -(-max(picture.shape) // _SAMPLES)
        samples, origin, unit = _standardised(picture[::step, ::step])
        small = _reduced(samples, _PATTERN)
        mean = float(small.mean())
        small -= mean
        contrast = float(np.sqrt(np.square(small).mean()))
        edges = np.zeros_like(samples)
        edges[1:-1] = np.diff(samples, 2, axis=0)
        edges[:, 1:-1] += np.diff(samples, 2, axis=1)
        sharpness = np.sqrt(_reduced(edges * edges, _CELLS).ravel())
        pattern = (small / (contrast or 1)).astype(np.float16)
        return cls(origin + mean * unit, contrast * unit, pattern, sharpness * np.float64(unit))

    @classmethod
    def read(cls, stored: StoredStack, z: int, channel: int) -> Self:
        """The thumbnail of one channel of a plane, or of the middle of a huge one."""
        rows, columns = stored.whole.shape
        top, left = (max(size - stored.piece_side, 0) // 2 for size in (rows, columns))
        pixels = stored.read(z, Window(top, left, rows - top, columns - left))
        found = cls.of(pixels[:, :, channel, 1 if pixels.shape[3] >= 3 else 0])
        if found.contrast:
            return found
        tiles = (stored.read(z, tile) for tile in stored.whole.tiles(stored.piece_side))
        return found._replace(
            blank=all(((tile == pixels[0, 0]) | (tile != tile)).all() for tile in tiles)
        )

    def distance(self, other: "Thumbnail") -> float:
        """From 0 for the same picture, through 1.4 for unrelated ones, to 2 for a negative."""
        apart = np.subtract(self.pattern, other.pattern, dtype=np.float32).ravel()
        return math.sqrt(apart @ apart / apart.size)


def _reduced(samples: Array, most: int) -> Array:
    """The means over squares, of which at `most` so many lie along a side."""
    side = -(-max(samples.shape) // most)
    for _ in range(2):
        starts = np.arange(0, len(samples), side)
        counts = np.diff(starts, append=len(samples)).astype(np.float32)
        samples = np.add.reduceat(samples, starts).T / counts
    return samples


def _standardised(samples: Array) -> tuple[Array, float, float]:
    """Samples that float32 can square, with their origin and their unit."""
    if samples.dtype.kind != "f" and samples.dtype.itemsize <= 2:
        return samples.astype(np.float32), 0.0, 1.0
    # Scaled down, so that no sum overflows.
    values = samples.astype(np.float64) / _SAMPLES**3
    known = np.isfinite(values)
    origin = float(values[known].mean()) if known.any() else math.nan
    values = np.where(known, values - origin, 0)
    unit = float(np.abs(values).max()) or 1.0
    return (values / unit).astype(np.float32), origin, unit
