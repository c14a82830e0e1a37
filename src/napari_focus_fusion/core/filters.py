"""Filters whose bits at a pixel do not depend on the tile that it lies in.

SciPy's are several times slower, and OpenCV's round differently in the last columns of an array.
"""

from functools import cache

import numpy as np

from .arrays import Array
from .jit import kernel
from .window import PATCH, Window


@cache
def gaussian_taps(sigma: float) -> Array:
    """A Gaussian that is cut at `gaussian_reach` and sums to 1."""
    reach = gaussian_reach(sigma)
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    return (taps / taps.sum()).astype(np.float32)


def gaussian_reach(sigma: float) -> int:
    """How many pixels to each side `gaussian` reads."""
    return int(2.5 * sigma + 0.5)


def gaussian(image: Array, sigma: float) -> Array:
    """Blur a 2-D array as float32, with its edges repeated."""
    image = np.require(image, np.float32, "CW")
    blurred = np.empty_like(image)
    _separable(image, gaussian_taps(sigma), blurred)
    return blurred


@kernel
def _separable(image: Array, taps: Array, out: Array) -> None:
    rows, columns = image.shape
    reach = taps.size // 2
    padded = np.empty(columns + 2 * reach, np.float32)
    line = padded[reach : reach + columns]
    for y in range(rows):
        middle, tap = image[y], taps[reach]
        for x in range(columns):
            line[x] = tap * middle[x]
        for step in range(1, reach + 1):
            above, below = image[max(y - step, 0)], image[min(y + step, rows - 1)]
            tap = taps[reach + step]
            for x in range(columns):
                line[x] += tap * (above[x] + below[x])
        padded[:reach] = line[0]
        padded[reach + columns :] = line[columns - 1]
        target, tap = out[y], taps[reach]
        for x in range(columns):
            target[x] = tap * line[x]
        for step in range(1, reach + 1):
            left, right = padded[reach - step :], padded[reach + step :]
            tap = taps[reach + step]
            for x in range(columns):
                target[x] += tap * (left[x] + right[x])


def block_means(image: Array, side: int = PATCH) -> Array:
    """The mean of each square of a 2-D array, as float32. The last ones may be smaller."""
    image = np.require(image, np.float32, "CW")
    means = np.empty((-(-image.shape[0] // side), -(-image.shape[1] // side)), np.float32)
    _block_means(image, side, means)
    return means


@kernel
def _block_means(image: Array, side: int, means: Array) -> None:
    rows, columns = image.shape
    line = np.empty(columns, np.float32)
    for row in range(means.shape[0]):
        top, bottom = row * side, min(row * side + side, rows)
        line[:] = 0
        for y in range(top, bottom):
            source = image[y]
            for x in range(columns):
                line[x] += source[x]
        for column in range(means.shape[1]):
            part = line[column * side : column * side + side]
            total = np.float32(0)
            for x in range(part.size):
                total += part[x]
            means[row, column] = total / np.float32(part.size * (bottom - top))


def interpolate_blocks(grid: Array, window: Window, side: int = PATCH) -> Array:
    """Interpolate linearly between the centres of squares, at the pixels of `window`."""
    out = np.empty(window.shape, np.float32)
    _interpolate(np.require(grid, np.float32, "CW"), window.top, window.left, side, out)
    return out


@kernel
def _interpolate(grid: Array, top: int, left: int, side: int, out: Array) -> None:
    rows, columns = out.shape
    first, second = np.empty(columns, np.float32), np.empty(columns, np.float32)
    before, after = np.empty(columns, np.uint32), np.empty(columns, np.uint32)
    share = np.empty(columns, np.float32)
    for x in range(columns):
        cell, remainder = divmod(2 * (left + x) + 1 - side, 2 * side)
        before[x], after[x] = max(cell, 0), min(cell + 1, grid.shape[1] - 1)
        share[x] = remainder / (2 * side)
    loaded = -9
    for y in range(rows):
        cell, remainder = divmod(2 * (top + y) + 1 - side, 2 * side)
        # Only two rows of the grid are held at full width, and each is widened once.
        while loaded < cell + 1:
            loaded = max(loaded + 1, cell)
            first, second = second, first
            source = grid[min(max(loaded, 0), grid.shape[0] - 1)]
            for x in range(columns):
                second[x] = source[before[x]] + share[x] * (source[after[x]] - source[before[x]])
        target, down = out[y], np.float32(remainder / (2 * side))
        for x in range(columns):
            target[x] = first[x] + down * (second[x] - first[x])


def repeat_blocks(grid: Array, window: Window, side: int = PATCH) -> Array:
    """Give each pixel of `window` the value of its square."""
    if side == 1:
        return grid[window.slices]
    rows = np.arange(window.top, window.bottom) // side
    columns = np.arange(window.left, window.right) // side
    return grid[rows].take(columns, axis=1)
