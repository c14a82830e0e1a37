"""Laplacian pyramids (Burt and Adelson, 1983), with the binomial filter 1 4 6 4 1.

A coarser level has a sample at every even row and column. In windows that start on the grid of
the coarsest level, a sample has the same bits wherever the window lies.
"""

from typing import Any

import numpy as np

from ..base import buffers
from ..base.arrays import Array
from ..base.jit import kernel
from ..base.simd import LANES, evens, first_pairs, last_pairs, load, odds, splat, store

WHITE_NOISE = (0.891, 0.0531, 0.0101, 0.0024)
"""The variance of each band, for pixels that are white noise of variance 1."""


def halved(image: Array) -> Array:
    """The next coarser level of a contiguous float32 array (..., Y, X)."""
    *others, rows, columns = image.shape
    coarse = buffers.empty((*others, (rows + 1) // 2, (columns + 1) // 2))
    _halve(_as_stack(image), _as_stack(coarse))
    return coarse


def add_doubled(image: Array, coarse: Array, factor: float = 1.0) -> Array:
    """Add a multiple of the next coarser level to `image`, in place, and return it."""
    _add_doubled(_as_stack(image), _as_stack(coarse), np.float32(factor))
    return image


def smoothed(image: Array, levels: int) -> list[Array]:
    """The image, and that many ever coarser copies."""
    pyramid = [image]
    for _ in range(levels):
        pyramid.append(halved(pyramid[-1]))
    return pyramid


def from_bands(bands: list[Array]) -> Array:
    """The image that has these bands. They are overwritten."""
    image = bands[-1]
    for band in bands[-2::-1]:
        image = add_doubled(band, image)
    return image


def _as_stack(image: Array) -> Array:
    return image.reshape(-1, *image.shape[-2:])


@kernel
def _halve(fine: Array, coarse: Array) -> None:
    line = np.empty(fine.shape[2] + 5, np.float32)
    for n in range(len(fine)):
        for y in range(coarse.shape[1]):
            halve_row(fine[n], y, fine.shape[1], line, coarse[n, y])


@kernel
def _add_doubled(fine: Array, coarse: Array, factor: np.float32) -> None:
    scratch = np.empty((2, 2 * coarse.shape[2] + 2), np.float32)
    for n in range(len(fine)):
        for y in range(fine.shape[1]):
            double_row(coarse[n], y, scratch[0], scratch[1])
            wide, out = scratch[1], fine[n, y]
            for x in range(out.size):
                out[x] += factor * wide[x]


@kernel
def halve_row(ring: Array, y: int, rows: int, line: Array, out: Array) -> None:
    """Write row `y` of the coarser level of an image with that many `rows`.

    The image's row r is ``ring[r % len(ring)]``. `line` is scratch, 5 longer than that.
    """
    four, six, scale = np.float32(4), np.float32(6), np.float32(1 / 256)
    size, columns = ring.shape
    a, b, c = ring[max(2 * y - 2, 0) % size], ring[max(2 * y - 1, 0) % size], ring[2 * y % size]
    d, e = ring[min(2 * y + 1, rows - 1) % size], ring[min(2 * y + 2, rows - 1) % size]
    inner = line[2:]
    for x in range(columns):
        inner[x] = a[x] + e[x] + four * (b[x] + d[x]) + six * c[x]
    line[0] = line[1] = inner[0]
    inner[columns] = inner[columns + 1] = inner[columns - 1]
    # Left to itself, the compiler would gather every other value one by one.
    whole = out.size - out.size % LANES
    for x in range(0, whole, LANES):
        first, second = _parted(line, 2 * x)
        third, fourth = _parted(line, 2 * x + 2)
        ends, sides = first + _parted(line, 2 * x + 4)[0], second + fourth
        store(out, (x,), splat(scale) * (ends + splat(four) * sides + splat(six) * third))
    for x in range(whole, out.size):
        end, side = line[2 * x] + line[2 * x + 4], line[2 * x + 1] + line[2 * x + 3]
        out[x] = scale * (end + four * side + six * line[2 * x + 2])


@kernel
def _parted(line: Array, start: int) -> tuple[Any, Any]:
    """The even and the odd ones of 32 values."""
    a, b = load(line, (start,)), load(line, (start + LANES,))
    return evens(a, b), odds(a, b)


@kernel
def double_row(coarse: Array, y: int, line: Array, out: Array) -> None:
    """Write row `y` of the finer level. `out` and the scratch `line` are twice as long, plus 2."""
    four, six, scale = np.float32(4), np.float32(6), np.float32(1 / 64)
    rows, columns = coarse.shape
    above, here, below = (
        coarse[max(y // 2 - 1, 0)],
        coarse[y // 2],
        coarse[min(y // 2 + 1, rows - 1)],
    )
    inner = line[1:]
    if y % 2:
        for x in range(columns):
            inner[x] = scale * four * (here[x] + below[x])
    else:
        for x in range(columns):
            inner[x] = scale * (above[x] + below[x] + six * here[x])
    line[0], inner[columns] = inner[0], inner[columns - 1]
    whole = columns - columns % LANES
    for x in range(0, whole, LANES):
        middle, right = load(line, (x + 1,)), load(line, (x + 2,))
        even, odd = load(line, (x,)) + right + splat(six) * middle, splat(four) * (middle + right)
        store(out, (2 * x,), first_pairs(even, odd))
        store(out, (2 * x + LANES,), last_pairs(even, odd))
    for x in range(whole, columns):
        out[2 * x] = line[x] + line[x + 2] + six * line[x + 1]
        out[2 * x + 1] = four * (line[x + 1] + line[x + 2])
