"""The pixels under a drawn line, and those inside a drawn outline."""

import math
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array

_MOST_SAMPLES = 2_000_000
_ELLIPSE_CORNERS = 256


class Cover(NamedTuple):
    """The pixels inside an outline: a `mask` over the part of the map at `key`.

    A large outline covers only every `stride`-th row and column.
    """

    key: tuple[slice, slice]
    mask: Array
    stride: int

    @property
    def points(self) -> Array:
        """The (N, 2) rows and columns of the pixels."""
        return np.argwhere(self.mask) * self.stride + [part.start for part in self.key]


def cover(outline: Array, shape: tuple[int, ...]) -> Cover:
    """The pixels of a map whose centres lie inside a polygon of (N, 2) rows and columns.

    Centres on its upper and left edges are inside and the others are not, so that the count
    of pixels is not biased.
    """
    low, high = (
        np.ceil(end).clip(0, shape).astype(int) for end in (outline.min(0), outline.max(0))
    )
    stride = max(math.ceil(math.sqrt(np.prod(high - low) / _MOST_SAMPLES)), 1)
    rows, columns = (np.arange(*ends, stride) for ends in zip(low, high, strict=True))
    # Along a row, each edge that is crossed leads in or out.
    crossings = np.zeros((len(rows), len(columns) + 1), bool)
    for (y0, x0), (y1, x1) in zip(outline, np.roll(outline, -1, axis=0), strict=True):
        met = np.flatnonzero((y0 <= rows) != (y1 <= rows))
        x = x0 + (rows[met] - y0) * (x1 - x0) / (y1 - y0)
        crossings[met, np.searchsorted(columns, x)] ^= True
    mask = np.logical_xor.accumulate(crossings, axis=1)[:, :-1]
    return Cover((slice(low[0], high[0], stride), slice(low[1], high[1], stride)), mask, stride)


def ellipse_outline(box: Array) -> Array:
    """The ellipse that touches the sides of a parallelogram, from its four corners in order."""
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)[:, None]
    return (
        box.mean(0) + (np.cos(angles) * (box[1] - box[0]) + np.sin(angles) * (box[3] - box[0])) / 2
    )


def along(path: Array, pixel: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Steps of at most a pixel along a path: their distances from its start, and their pixels.

    Steps beyond the map are left out.
    """
    legs = np.diff(path, axis=0)
    in_pixels, in_units = (
        np.concatenate([[0], np.hypot(*(legs * size).T).cumsum()]) for size in (1, pixel)
    )
    steps = np.linspace(0, in_pixels[-1], min(math.ceil(in_pixels[-1]) + 1, _MOST_SAMPLES))
    points = np.column_stack([np.interp(steps, in_pixels, side) for side in path.T])
    points = np.floor(points + 0.5).astype(np.intp)
    on_map = ((points >= 0) & (points < shape)).all(axis=1)
    return np.interp(steps, in_pixels, in_units)[on_map], points[on_map]
