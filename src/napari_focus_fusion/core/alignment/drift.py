"""A quick look for drift, for stacks that are fused without alignment.

Every default run pays for this, so it uses NumPy alone and looks at a few small tiles.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ..arrays import Array

_TILE = 96
_SMALLEST_TILE = 32
_GRID = 3
_EVIDENT_PIXELS = 2.0
_CLEAR_PEAK = 6.0
"""The height of a correlation peak that counts, in standard deviations of the correlation."""


def detect_drift(planes: Sequence[Array]) -> float:
    """Measure plain drift or change of magnification.

    Parameters
    ----------
    planes : sequence of 2-D arrays
        A few grey planes from along a stack, in order, on any scale.

    Returns
    -------
    float
        The furthest that a part of the picture moves, in pixels. It is 0.0 below two pixels,
        and unless most tiles that show anything agree on the motion.
    """
    shape = np.array(planes[0].shape)
    step = max(round(shape.min() / 600), 1)
    side = min(_TILE, int(shape.min()) // 2 // 8 * 8)
    if side < _SMALLEST_TILE:
        return 0.0
    room = shape - side * step
    fractions = np.linspace(0.1, 0.9, _GRID)
    corners = np.array([(y, x) for y in fractions for x in fractions]) * room
    places = (corners[:, 0] + 1j * corners[:, 1]) / step
    spectra = [_spectra(plane, corners.astype(int), side, step) for plane in planes]
    moves = [_agreed(places, *_shifts(*pair)) for pair in pairwise(spectra)]
    track = np.cumsum([0 * places, *moves], axis=0)
    furthest = float(np.abs(track[:, None] - track).max())
    return furthest * step if furthest >= max(_EVIDENT_PIXELS / step, 1) else 0.0


def _spectra(plane: Array, corners: Array, side: int, step: int) -> Array:
    """The Fourier transforms of the tiles, each reduced by `step` and tapered."""
    size, half = side * step, step // 2
    tiles = np.zeros((len(corners), side, side), np.float32)
    with np.errstate(all="ignore"):
        for dy, dx in {(0, 0), (0, half), (half, 0), (half, half)}:
            tiles += [plane[y + dy : y + size : step, x + dx : x + size : step] for y, x in corners]
        # The median of three, each way, removes hot pixels, which would vote for no drift.
        for _ in range(2):
            a, b, c = tiles[:, :-2], tiles[:, 1:-1], tiles[:, 2:]
            tiles = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c)).swapaxes(1, 2)
        known = np.isfinite(tiles)
        tiles = np.where(known, tiles, 0)
        tiles -= known * (tiles.sum((1, 2)) / known.sum((1, 2), np.float32))[:, None, None]
        tiles /= np.abs(tiles).max(axis=(1, 2), keepdims=True)
    taper = np.hanning(side - 2).astype(np.float32)
    tiles = np.where(np.isfinite(tiles), tiles, 0) * np.outer(taper, taper)
    return np.fft.rfft2(tiles, (side, side))


def _shifts(first: Array, second: Array) -> tuple[Array, Array]:
    """Phase correlation: each tile's shift as ``y + ix``, and whether its peak is clear."""
    count, side, _ = first.shape
    frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side)).astype(np.float32)
    # Defocus leaves nothing but noise at high frequencies.
    band = np.exp(-((frequency / 0.16) ** 2))
    cross = second * first.conj()
    correlation = np.fft.irfft2(cross * (band / (np.abs(cross) + 1e-12)))
    tile = np.arange(count)
    y, x = np.divmod(correlation.reshape(count, -1).argmax(axis=1), side)
    peak = correlation[tile, y, x]

    def refined(at: Array, before: Array, after: Array) -> Array:
        vertex = (after - before) / np.maximum(2 * (2 * peak - before - after), 1e-12)
        return (at + side // 2) % side - side // 2 + vertex

    down = refined(y, correlation[tile, y - 1, x], correlation[tile, (y + 1) % side, x])
    across = refined(x, correlation[tile, y, x - 1], correlation[tile, y, (x + 1) % side])
    return down + 1j * across, peak > _CLEAR_PEAK * correlation.std(axis=(1, 2))


def _agreed(places: Array, shifts: Array, clear: Array) -> Array:
    """Every tile's motion under the similarity that most clear tiles fit; zero if none does."""
    at, moved = places[clear], shifts[clear]
    if len(at) < 3:
        return 0 * places
    # With points as complex numbers, a similarity is a straight line. Try each pair's.
    i, j = np.triu_indices(len(at), 1)
    slopes = (moved[j] - moved[i]) / (at[j] - at[i])
    lines = moved[i, None] + slopes[:, None] * (at - at[i, None])
    fits = np.abs(lines - moved) < 0.5 + 0.1 * np.abs(moved).mean()
    agree = fits[fits.sum(axis=1).argmax()]
    if agree.sum() < max(3, 0.6 * len(at)):
        return 0 * places
    at, moved = at[agree], moved[agree]
    offsets = at - at.mean()
    slope = np.vdot(offsets, moved) / np.vdot(offsets, offsets)
    return moved.mean() + slope * (places - at.mean())
