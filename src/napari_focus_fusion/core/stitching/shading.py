"""The uneven light that all tiles share, and each tile's own brightness, from their overlaps.

A tile records ``I = d + g · f(y, x) · S`` of a specimen `S`, with the camera's dark level `d`, the
tile's gain `g` and the flat field `f`. Two tiles see the same `S` in their overlap, so there the
ratio of their ``I - d`` depends on `g` and `f` alone. The specimen cancels, which is why a few
tiles are enough, and why nothing in it is taken for shading. ``log f`` is a polynomial.
"""

from typing import NamedTuple

import cv2
import numpy as np
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.sparse.linalg import spsolve

from ..base.arrays import Array
from ..base.run import Run
from .matching import shared
from .registration import Pair, differences
from .tiles import Tiles

_POWERS = [(i, j) for i in range(5) for j in range(5 - i) if i + j]
# How large each term may be expected to be. Overlaps never show the middle of a tile, and these
# make it that of a lens: round, and smooth.
_SPREADS = np.array([0.3, 0.05, 0.01, *({1: 0.3, 2: 0.1}.get(i + j, 0.01) for i, j in _POWERS)])
_GAIN_SPREAD = 0.01
_CELLS = (6, 16)
"""Each overlap is averaged in so many cells, across and along."""
_GRID = 129
"""The flat field is kept at this many points along each side."""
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
    """Fit the model to these overlaps. Returns None if there are none."""
    pairs = [
        p for p in pairs if min(shared(tiles.shape, corners[p[1]] - corners[p[0]])[0].shape) > 1
    ]
    if not pairs:
        return None
    cells = list(run.map(lambda pair: _cells(tiles, channel, corners, pair), pairs))
    values, places = (np.concatenate(each, axis=1) for each in zip(*cells, strict=True))
    owners = np.repeat(pairs, [each.shape[1] for each, _ in cells], axis=0)
    terms = _terms(places[1], tiles.shape) - _terms(places[0], tiles.shape)
    design = sparse.hstack([sparse.csr_array(terms), differences(owners, len(tiles))], "csr")
    fits = list(run.map(lambda s: _fit(design, *values[..., s]), range(values.shape[-1])))
    solutions, dark = np.array([fit[0] for fit in fits]).T, np.array([fit[1] for fit in fits])
    centres = (np.arange(_GRID) + 0.5) / _GRID
    grid = np.stack(np.meshgrid(centres, centres, indexing="ij"), axis=-1)
    flat = _terms(grid, tiles.shape) @ solutions[: len(_SPREADS)]
    # All colours are scaled alike at one place, which keeps their balance there.
    flat -= flat[np.unravel_index(flat.sum(axis=-1).argmax(), flat.shape[:2])]
    gains = solutions[len(_SPREADS) :] - np.median(solutions[len(_SPREADS) :], axis=0)
    return Shading(*(each.astype(np.float32) for each in (np.exp(flat), np.exp(gains), dark)))


def _cells(tiles: Tiles, channel: int, corners: Array, pair: Pair) -> tuple[Array, Array]:
    """The (2, cells, S) means of an overlap in both tiles, and their (2, cells, 2) places.

    Places run from 0 to 1. A cell that is partly saturated has the mean NaN.
    """
    times = [at for at in tiles.indexes("image", sampled=True) if at.get("C", 0) == channel]
    means, places, dtype = [], [], tiles.dtypes["image"]
    windows = shared(tiles.shape, corners[pair[1]] - corners[pair[0]])
    for tile, window in zip(pair, windows, strict=True):
        counts = np.minimum(sorted(_CELLS, reverse=window.shape[0] > window.shape[1]), window.shape)
        total = np.zeros((), np.float32)
        for at in times:
            pixels = tiles.plane("image", tile, at)[window.slices]
            light = _averaged(pixels, counts)
            if dtype.kind in "iu" and (is_full := pixels == np.iinfo(dtype).max).any():
                light[_averaged(is_full, counts) > 0.02] = np.nan
            total = total + light
        means.append(total / len(times))
        centres = [
            (window[axis] + (np.arange(n) + 0.5) * window.shape[axis] / n) / tiles.shape[axis]
            for axis, n in enumerate(counts)
        ]
        places.append(np.stack(np.meshgrid(*centres, indexing="ij"), axis=-1).reshape(-1, 2))
    return np.array(means), np.array(places)


def _averaged(pixels: Array, counts: Array) -> Array:
    size = (int(counts[1]), int(counts[0]))
    cells = cv2.resize(pixels.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    return cells.reshape(-1, pixels.shape[-1])


def _terms(places: Array, shape: tuple[int, int]) -> Array:
    """The polynomial's terms, in the order of `_SPREADS`. A tile's corners are at radius 1."""
    y, x = np.moveaxis((2 * places - 1) * shape / np.hypot(*shape), -1, 0)
    radial = [(y * y + x * x) ** power for power in (1, 2, 3)]
    return np.stack([*radial, *(y**i * x**j for i, j in _POWERS)], axis=-1)


def _fit(design: sparse.csr_array, first: Array, second: Array) -> tuple[Array, float]:
    """The polynomial's coefficients followed by each ``log g``, and the dark level."""
    nothing = np.zeros(design.shape[1]), 0.0
    known = np.isfinite(first + second)
    design, first, second = design[known], first[known].astype(float), second[known].astype(float)
    if (first == second).all():
        return nothing

    def solved(dark: float, every: int = 1) -> tuple[Array, float]:
        """Least absolute differences between the tiles, by reweighted least squares."""
        rows, step = design[::every], (second - first)[::every]
        light = np.maximum((first + second)[::every] / 2 - dark, np.abs(step)) + 1e-30
        ratios = 2 * np.arctanh(step / light / 2)
        misses, gains = np.abs(step), np.full(design.shape[1] - len(_SPREADS), 0.1)
        for _ in range(6):
            # Most tiles have the same gain, but one that flickered may have any.
            spreads = np.concatenate([_SPREADS, np.hypot(gains, _GAIN_SPREAD)])
            usual = np.median(misses) + 0.1 * misses.mean() + 1e-30
            # Neighbouring cells err alike, so about ten of them count as one.
            weighted = rows.T * (light**2 / (10 * usual * np.maximum(misses, usual)))
            normal = weighted @ rows + sparse.diags_array(spreads**-2)
            solution = spsolve(normal.tocsc(), weighted @ ratios)
            misses = np.abs(rows @ solution - ratios) * light
            gains = solution[len(_SPREADS) :]
        return solution, float(misses.mean())

    # Only a specimen with bright and dark parts tells the dark level. Otherwise it is taken as 0.
    darkest, every = float(np.percentile(np.minimum(first, second), 1)), len(first) // 2500 | 1
    dark = min(darkest, 0.0)
    if darkest > 0:
        search = {"bounds": (0, darkest), "options": {"xatol": darkest / 200}}
        found = minimize_scalar(lambda level: solved(level, every)[1], **search)
        dark = found.x if found.fun < 0.9 * solved(0.0, every)[1] else 0.0
    solution, miss = solved(dark)
    helps = miss < 0.9 * np.abs(second - first).mean()
    return (
        (solution, dark) if helps and miss < _WORST_FIT * (first.mean() - min(dark, 0)) else nothing
    )
