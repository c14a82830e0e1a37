"""Filters whose bits at a pixel do not depend on the tile that it lies in.

SciPy's are several times slower, and OpenCV's round differently in the last columns of an array.
"""

from functools import cache

import numpy as np

from .base import buffers
from .base.arrays import Array, plain_floats
from .base.jit import kernel
from .base.simd import LANES, load, splat, store
from .base.window import PATCH, Window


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
    return blur(image, gaussian_taps(sigma))


def blur(image: Array, taps: Array) -> Array:
    """Filter along both axes with symmetric float32 `taps`, with the edges repeated."""
    blurred = np.empty(image.shape, np.float32)
    _separable(plain_floats(image), taps, blurred)
    return blurred


@kernel
def _separable(image: Array, taps: Array, out: Array) -> None:
    line = np.empty(image.shape[1] + taps.size, np.float32)
    for y in range(image.shape[0]):
        blur_row(image, y, taps, line, out[y])


@kernel
def blur_row(image: Array, y: int, taps: Array, line: Array, out: Array) -> None:
    """Write row `y` of the blurred image. `line` is scratch, `taps.size` longer than a row."""
    rows, columns = image.shape
    reach, whole = taps.size // 2, columns - columns % LANES
    for x in range(0, whole, LANES):
        total = splat(taps[reach]) * load(image, (y, x))
        for step in range(1, reach + 1):
            pair = load(image, (max(y - step, 0), x)) + load(image, (min(y + step, rows - 1), x))
            total = total + splat(taps[reach + step]) * pair
        store(line, (reach + x,), total)
    # The last columns take the same steps one at a time, and so round alike.
    for x in range(whole, columns):
        line[reach + x] = taps[reach] * image[y, x]
        for step in range(1, reach + 1):
            pair = image[max(y - step, 0), x] + image[min(y + step, rows - 1), x]
            line[reach + x] += taps[reach + step] * pair
    line[:reach] = line[reach]
    line[reach + columns :] = line[reach + columns - 1]
    for x in range(reach, reach + whole, LANES):
        total = splat(taps[reach]) * load(line, (x,))
        for step in range(1, reach + 1):
            pair = load(line, (x - step,)) + load(line, (x + step,))
            total = total + splat(taps[reach + step]) * pair
        store(out, (x - reach,), total)
    for x in range(reach + whole, reach + columns):
        out[x - reach] = taps[reach] * line[x]
        for step in range(1, reach + 1):
            out[x - reach] += taps[reach + step] * (line[x - step] + line[x + step])


def block_means(image: Array, side: int = PATCH, *, roots: bool = False) -> Array:
    """The mean of each square of a 2-D array, as float32. The last ones may be smaller.

    With `roots` it is that of the square roots, in which negative values count as 0.
    """
    image = np.require(image, bool if image.dtype == bool else np.float32, ("C", "W"))
    means = np.empty((-(-image.shape[0] // side), -(-image.shape[1] // side)), np.float32)
    _block_means(image, side, roots, means)
    return means


@kernel
def _block_means(image: Array, side: int, roots: bool, means: Array) -> None:
    rows, columns = image.shape
    line = np.empty(means.shape[1] * side, np.float32)
    for row in range(means.shape[0]):
        top, bottom = row * side, min(row * side + side, rows)
        line[:] = 0
        for y in range(top, bottom):
            source = image[y]
            if roots:
                for x in range(columns):
                    line[x] += np.sqrt(max(source[x], np.float32(0)))
            else:
                for x in range(columns):
                    line[x] += source[x]
        out = means[row]
        # Constant steps let the usual sides be vectorised.
        if side == 2:
            _add_runs(line, 2, out)
        elif side == PATCH:
            _add_runs(line, PATCH, out)
        else:
            _add_runs(line, side, out)
        for column in range(out.size):
            out[column] /= np.float32(min(side, columns - column * side) * (bottom - top))


@kernel
def _add_runs(line: Array, side: int, out: Array) -> None:
    for column in range(out.size):
        total = np.float32(0)
        for x in range(side):
            total += line[column * side + x]
        out[column] = total


def interpolate_blocks(grid: Array, window: Window, side: int = PATCH) -> Array:
    """Interpolate linearly between the centres of squares, at the pixels of `window`."""
    cells = window.binned(side).grown(1, grid.shape)
    wide = widened(grid[cells.top : cells.bottom], window, side)
    above, below, share = neighbour_cells(window.top, window.bottom, side, grid.shape[0])
    out = np.empty(window.shape, np.float32)
    _between_rows(wide, above - cells.top, below - cells.top, share, out)
    return out


@kernel
def _between_rows(rows: Array, above: Array, below: Array, share: Array, out: Array) -> None:
    for y in range(len(out)):
        upper, lower, target, down = rows[above[y]], rows[below[y]], out[y], share[y]
        for x in range(target.size):
            target[x] = (lower[x] - upper[x]) * down + upper[x]


def widened(grids: Array, window: Window, side: int = PATCH) -> Array:
    """Interpolate along the last axis alone, at the columns of `window`."""
    before, after, share = neighbour_cells(window.left, window.right, side, grids.shape[-1])
    rows = plain_floats(grids).reshape(-1, grids.shape[-1])
    wide = buffers.empty((len(rows), len(share)))
    _widen(rows, before.astype(np.uint32), after.astype(np.uint32), share, wide)
    return wide.reshape(*grids.shape[:-1], -1)


@kernel
def _widen(rows: Array, before: Array, after: Array, share: Array, wide: Array) -> None:
    for y in range(len(rows)):
        row, target = rows[y], wide[y]
        for x in range(target.size):
            target[x] = row[before[x]] + share[x] * (row[after[x]] - row[before[x]])


def neighbour_cells(start: int, stop: int, side: int, count: int) -> tuple[Array, Array, Array]:
    """For each pixel along an axis: the squares on either side, and the share of the second."""
    cell, remainder = np.divmod(2 * np.arange(start, stop) + 1 - side, 2 * side)
    share = (remainder / (2 * side)).astype(np.float32)
    return np.maximum(cell, 0), np.minimum(cell + 1, count - 1), share


def repeat_blocks(grid: Array, window: Window, side: int = PATCH) -> Array:
    """Give each pixel of `window` the value of its square."""
    if side == 1:
        return grid[window.slices]
    rows = np.arange(window.top, window.bottom) // side
    columns = np.arange(window.left, window.right) // side
    return grid[rows].take(columns, axis=1)


def interpolate_labels(grid: Array, window: Window, side: int = PATCH) -> Array:
    """Like `repeat_blocks`, but with corners rounded: the four nearest squares vote by nearness."""
    out = np.empty(window.shape, grid.dtype)
    rows = neighbour_cells(window.top, window.bottom, side, grid.shape[0])
    _vote(grid, *rows, *neighbour_cells(window.left, window.right, side, grid.shape[1]), out)
    return out


@kernel
def _vote(
    grid: Array,
    above: Array,
    below: Array,
    down: Array,
    before: Array,
    after: Array,
    across: Array,
    out: Array,
) -> None:
    for y in range(len(out)):
        near, far = (above[y], below[y]) if down[y] < 0.5 else (below[y], above[y])
        for x in range(out.shape[1]):
            own, other = (before[x], after[x]) if across[x] < 0.5 else (after[x], before[x])
            label, rival = grid[near, own], grid[near, other]
            if rival != label and rival == grid[far, own] == grid[far, other]:
                weight = max(down[y], 1 - down[y]) * max(across[x], 1 - across[x])
                label = rival if weight < 0.5 else label
            out[y, x] = label


def local_variance(values: Array, sigma: float, squares: Array | None = None) -> Array:
    """The variance under a Gaussian. Values that are means come with the means of `squares`."""
    variance = gaussian(np.square(values) if squares is None else squares, sigma)
    variance -= np.square(gaussian(values, sigma))
    return np.maximum(variance, 0, out=variance)


def inpaint(weighted: Array, weight: Array) -> Array:
    """``weighted / weight``, filled from ever wider surroundings where the weight is low.

    This is the pull-push algorithm (Gortler et al., 1996). Weights run from 0 to 1.
    """
    if weight.size == 1:
        return weighted / np.maximum(weight, np.float32(1e-30))
    wider = inpaint(*(block_means(gaussian(level, 0.8), 2) for level in (weighted, weight)))
    surroundings = interpolate_blocks(wider, Window.whole(weight.shape), 2)
    stiffness = np.float32(0.01) * np.maximum(1 - weight, 0)
    return (weighted + stiffness * surroundings) / (weight + stiffness)
