"""The uneven light that all tiles share, and each tile's own brightness, from their overlaps.

A tile records ``I = d + g · f(y, x) · S`` of a specimen `S`, with the camera's dark level `d`, the
tile's gain `g` and the flat field `f`. Two tiles see the same `S` in their overlap, so there the
ratio of their ``I - d`` depends on `g` and `f` alone. The specimen cancels, which is why a few
tiles are enough. ``log f`` is a polynomial, which the median of all tiles helps to carry across
the middle of a tile, where nothing overlaps.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.sparse.linalg import spsolve

from ..base.arrays import Array
from ..base.run import Run
from ..base.window import Window
from .matching import shared
from .registration import Pair, differences
from .tiles import Index, Tiles

_POWERS = [(i, j) for i in range(5) for j in range(5 - i) if i + j]
# How large each term may be expected to be. Overlaps never show the middle of a tile, and these
# make it that of a lens: round, and smooth.
_SPREADS = np.array([0.3, 0.05, 0.03, *({1: 0.3, 2: 0.1}.get(i + j, 0.03) for i, j in _POWERS)])
_GAIN_SPREAD = 0.01
_CELLS = (6, 16)
"""Each overlap is averaged in so many cells, across and along."""
_THUMBNAIL, _FEWEST_THUMBNAILS, _MOST_THUMBNAILS = 10, 6, 200
_GRID = 129
"""The flat field is kept at this many points along each side."""
_STRONGEST = np.log(10)
"""A flat field that spans more than this factor is a misfit, and is not used."""
_WORST_FIT = 0.1
"""A model that leaves overlaps this far apart, as a share of their brightness, is not used."""


class Shading(NamedTuple):
    """The model of one channel. The last axis of each array is that of the colour samples.

    Attributes
    ----------
    flat
        `f`, from edge to edge of a tile. It is 1 at its brightest, so what is saturated stays so.
    """

    flat: Array
    gains: Array
    dark: Array

    def field(self, shape: tuple[int, int]) -> Array:
        """`flat` at every pixel of a tile."""
        return cv2.resize(self.flat, shape[::-1], interpolation=cv2.INTER_LINEAR).reshape(
            *shape, -1
        )


def estimate_shading(
    tiles: Tiles, channel: int, corners: Array, pairs: list[Pair], run: Run
) -> Shading | None:
    """Fit the model to the overlaps of these pairs. Returns None if there are none."""
    times = [at for at in tiles.indexes("image", sampled=True) if at.get("C", 0) == channel]
    overlaps = {pair: shared(tiles.shape, corners[pair[1]] - corners[pair[0]]) for pair in pairs}
    pairs = [pair for pair in pairs if min(overlaps[pair][0].shape) > 0]
    if not pairs:
        return None

    def cells_of(pair: Pair) -> tuple[Array, Array]:
        rows, columns = overlaps[pair][0].shape
        counts = np.minimum(sorted(_CELLS, reverse=rows > columns), (rows, columns))
        means = [
            _means(tiles, t, times, w, counts) for t, w in zip(pair, overlaps[pair], strict=True)
        ]
        first, second = (_terms(window, counts, tiles.shape) for window in overlaps[pair])
        return np.stack(means, axis=1), second - first

    cells, terms = zip(*run.map(cells_of, pairs), strict=True)
    owners = differences(np.repeat(pairs, list(map(len, cells)), axis=0), len(tiles))
    design, means = sparse.hstack([np.concatenate(terms), owners], "csr"), np.concatenate(cells)
    whole, counts = Window.whole(tiles.shape), np.minimum(_THUMBNAIL, tiles.shape)
    some = range(0, len(tiles), -(-len(tiles) // _MOST_THUMBNAILS))
    thumbnails = np.array(list(run.map(lambda t: _means(tiles, t, times, whole, counts), some)))
    everywhere = _terms(whole, counts, tiles.shape)

    def fit(sample: int) -> tuple[Array, float]:
        return _fit(design, means[..., sample], everywhere, thumbnails[..., sample])

    solutions, dark = map(np.array, zip(*run.map(fit, range(means.shape[-1])), strict=True))
    coefficients, gains = np.split(solutions.T, [len(_SPREADS)])
    flat = _terms(whole, (_GRID, _GRID), tiles.shape) @ coefficients
    # All colours are scaled alike at one place, which keeps their balance there.
    flat = (flat - flat[flat.sum(axis=1).argmax()]).reshape(_GRID, _GRID, -1)
    gains -= np.median(gains, axis=0)
    return Shading(*(each.astype(np.float32) for each in (np.exp(flat), np.exp(gains), dark)))


def _means(tiles: Tiles, tile: int, times: list[Index], window: Window, counts: Array) -> Array:
    """The (cells, S) means of a window in so many rows and columns; NaN where it is saturated."""

    def averaged(values: Array) -> Array:
        size = (int(counts[1]), int(counts[0]))
        cells = cv2.resize(values.astype(np.float32), size, interpolation=cv2.INTER_AREA)
        return cells.reshape(-1, values.shape[-1]).astype(float)

    means = []
    for at in times:
        pixels = tiles.plane("image", tile, at)[window.slices]
        means.append(averaged(pixels))
        if pixels.dtype.kind in "iu" and (is_full := pixels == np.iinfo(pixels.dtype).max).any():
            means[-1][averaged(is_full) > 0.02] = np.nan
    return np.asarray(np.mean(means, axis=0))


def _terms(window: Window, counts: Any, shape: tuple[int, int]) -> Array:
    """The polynomial's (cells, terms) in a window. A tile's corners are at radius 1."""
    centres = (
        start + (np.arange(count) + 0.5) * length / count - side / 2
        for start, length, count, side in zip(window, window.shape, counts, shape, strict=False)
    )
    y, x = (2 * each.ravel() / np.hypot(*shape) for each in np.meshgrid(*centres, indexing="ij"))
    radial = [(y * y + x * x) ** power for power in (1, 2, 3)]
    return np.column_stack([*radial, *(y**i * x**j for i, j in _POWERS)])


def _fit(
    design: sparse.csr_array, means: Array, terms: Array, thumbnails: Array
) -> tuple[Array, float]:
    """The polynomial's coefficients followed by each ``log g``, and the dark level.

    `means` is (cells, 2), of both tiles of each overlap. `thumbnails` is (tiles, cells), of whole
    tiles, and `terms` belongs to those cells.
    """
    nothing, count = (np.zeros(design.shape[1]), 0.0), len(_SPREADS)
    known = np.isfinite(means).all(axis=1)
    design, (first, second) = design[known], means[known].T
    if (first == second).all():
        return nothing

    def solved(dark: float, every: int = 1) -> tuple[Array, float]:
        """Least absolute differences between the tiles, by reweighted least squares."""
        rows, step = design[::every], (second - first)[::every]
        light = np.maximum((first + second)[::every] / 2 - dark, np.abs(step)) + 1e-30
        ratios, misses = 2 * np.arctanh(step / light / 2), np.abs(step)
        gains = np.full(design.shape[1] - count, 0.1)
        usual_normal, usual_side = _typical_tile(terms, thumbnails - dark)
        for _ in range(6):
            usual = np.median(misses) + 0.1 * misses.mean() + 1e-4 * light.mean()
            # Neighbouring cells err alike, so about ten of them count as one.
            weighted = rows.T * (light**2 / (10 * usual * np.maximum(misses, usual)))
            # Most tiles have the same gain, but one that flickered may have any.
            priors = (
                np.diag(_SPREADS**-2) + usual_normal,
                sparse.diags_array(1 / (gains**2 + _GAIN_SPREAD**2)),
            )
            side = weighted @ ratios + np.pad(usual_side, (0, len(gains)))
            solution = spsolve((weighted @ rows + sparse.block_diag(priors)).tocsc(), side)
            misses, gains = np.abs(rows @ solution - ratios) * light, solution[count:]
        return solution, float(misses.mean())

    # Only a specimen with bright and dark parts tells the dark level. Otherwise it is taken as 0.
    darkest, every = float(np.percentile(np.minimum(first, second), 1)), len(first) // 2500 | 1
    dark = min(darkest, 0.0)
    if darkest > 0:
        search = {"bounds": (0, darkest), "options": {"xatol": darkest / 200}}
        found = minimize_scalar(lambda level: solved(level, every)[1], **search)
        dark = found.x if found.fun < 0.9 * solved(0.0, every)[1] else 0.0
    solution, miss = solved(dark)
    is_good = miss < _WORST_FIT * (first.mean() - min(dark, 0))
    return (
        (solution, dark) if is_good and np.ptp(terms @ solution[:count]) < _STRONGEST else nothing
    )


def _typical_tile(terms: Array, thumbnails: Array) -> tuple[Array, Array]:
    """The normal equations that draw ``log f`` towards the median of all tiles.

    They weigh as much as the tiles look alike: a lot for many tiles or an even ground.
    """
    logs = np.log(thumbnails[(thumbnails > 0).all(axis=1)])
    if len(logs) < _FEWEST_THUMBNAILS:
        return np.zeros((terms.shape[1],) * 2), np.zeros(terms.shape[1])
    logs -= np.median(logs - np.median(logs, axis=0), axis=1, keepdims=True)
    typical = np.median(logs, axis=0)
    error = 2 * np.median(np.abs(logs - typical)) / np.sqrt(len(logs)) + 1e-3
    weighted = (terms - terms.mean(axis=0)).T / (10 * error**2)
    return weighted @ (terms - terms.mean(axis=0)), weighted @ typical
