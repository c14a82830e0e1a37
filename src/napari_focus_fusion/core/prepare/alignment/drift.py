"""A quick look for drift, for stacks that are fused without alignment.

Every default run pays for this, so it uses NumPy alone and looks at a few small tiles.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ...base.arrays import Array

_REDUCED_SIDES = (80, 160, 600)
_TILE = 64
_FEWEST_CYCLES = 2.0
_SMALLEST_TILE = 32
_GRID = 4
_EVIDENT_PIXELS = 2.0
_STANDARD_ERRORS = 3.5
_CLEAR_PEAK = 0.6
"""Noise seldom correlates this well."""

_FEWEST_VIEWS = 2.0
"""Tiles that overlap see the same object, and share its errors. This many must be independent."""

_SWELLING = 0.2
"""An object that swells in a tile's flank seems to move by about this part of the change in the
tile's mean wavelength."""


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
    # Coarse tiles see through strong defocus, and fine ones see small shifts.
    steps = {max(round(min(planes[0].shape) / side), 1) for side in _REDUCED_SIDES}
    return max(_drift_at(planes, step) for step in steps)


def _drift_at(planes: Sequence[Array], step: int) -> float:
    shape = np.array(planes[0].shape)
    side = min(_TILE, int(shape.min()) // (2 * step) // 8 * 8)
    if side < _SMALLEST_TILE:
        return 0.0
    room = shape - side * step
    fractions = np.linspace(0.05, 0.95, _GRID)
    corners = np.array([(y, x) for y in fractions for x in fractions]) * room
    places = (corners[:, 0] + 1j * corners[:, 1]) / step
    spectra = [_spectra(plane, corners.astype(int), side, step) for plane in planes]
    shifts = [_shifts(*pair) for pair in pairwise(spectra)]
    wavelengths = [_wavelengths(tiles) for tiles in spectra]
    moves, variances = [], []
    for (moved, clear), (before, after) in zip(shifts, pairwise(wavelengths), strict=True):
        move, variance = _agreed(places / side, moved, clear)
        if move.any():
            defocus_motion = _SWELLING * np.median(np.abs(after - before)[clear])
            variance += defocus_motion**2 / _views(places[clear] / side)
        moves.append(move)
        variances.append(variance)
    # A fit to a few objects in one corner says nothing about the empty rest.
    seen = np.any([clear for _, clear in shifts], axis=0)
    if not seen.any():
        return 0.0
    track = np.cumsum([0 * places, *moves], axis=0)[:, seen]
    summed = np.cumsum([0, *variances])
    moved = track[:, None] - track
    doubt = _STANDARD_ERRORS * np.sqrt(np.abs(summed[:, None] - summed))
    # Where only one pair of planes agrees on a motion, it must be a whole coarse pixel.
    lone = sum(move.any() for move in moves) < 2
    least = np.maximum(doubt, max(_EVIDENT_PIXELS / step, float(lone)))
    # Defocus swells a lone object much as magnification would, so that needs more evidence.
    shifted, spread = np.abs(moved.mean(axis=2)), np.abs(moved).mean(axis=2)
    evident = (shifted > least) | (spread > np.maximum(least, 2 * doubt))
    return float(np.abs(moved).max()) * step if evident.any() else 0.0


def _spectra(plane: Array, corners: Array, side: int, step: int) -> Array:
    """The Fourier transforms of the tiles, reduced by `step`, band-passed, of unit energy."""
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
    frequency = _frequencies(side)
    # The lowest frequencies hold the lighting, and defocus leaves only noise at high ones.
    spectra = np.fft.rfft2(tiles, (side, side)) * (frequency * np.exp(-((frequency / 0.12) ** 2)))
    power = np.abs(spectra) ** 2
    energy = (2 * power.sum(axis=(1, 2)) - power[..., 0].sum(axis=1)) / side**2
    # A tile that shows only the flank of a blob says nothing about where it is.
    detailed = (power * ((frequency * side) ** 2 - _FEWEST_CYCLES**2)).sum(axis=(1, 2)) > 0
    return spectra * (detailed / np.sqrt(energy + 1e-20))[:, None, None]


def _frequencies(side: int) -> Array:
    return np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side)).astype(np.float32)


def _wavelengths(spectra: Array) -> Array:
    """One over each tile's root-mean-square frequency. It grows with defocus."""
    power = np.abs(spectra) ** 2
    steepness = (power * _frequencies(spectra.shape[1]) ** 2).sum(axis=(1, 2))
    return np.sqrt(power.sum(axis=(1, 2)) / (steepness + 1e-20))


def _shifts(first: Array, second: Array) -> tuple[Array, Array]:
    """Cross-correlation: each tile's shift as ``y + ix``, and whether its peak is clear."""
    count, side, _ = first.shape
    correlation = np.fft.irfft2(second * first.conj())
    tile = np.arange(count)
    y, x = np.divmod(correlation.reshape(count, -1).argmax(axis=1), side)
    peak = correlation[tile, y, x]

    def refined(at: Array, before: Array, after: Array) -> Array:
        vertex = (after - before) / np.maximum(2 * (2 * peak - before - after), 1e-12)
        return (at + side // 2) % side - side // 2 + vertex

    down = refined(y, correlation[tile, y - 1, x], correlation[tile, (y + 1) % side, x])
    across = refined(x, correlation[tile, y, x - 1], correlation[tile, y, (x + 1) % side])
    return down + 1j * across, peak > _CLEAR_PEAK


def _agreed(places: Array, shifts: Array, clear: Array) -> tuple[Array, float]:
    """Every tile's motion under the similarity that most clear tiles fit, and its variance.

    `places` are in units of a tile's side.
    """
    at, moved = places[clear], shifts[clear]
    if len(at) < 4:
        return 0 * places, 0.0
    # With points as complex numbers, a similarity is a straight line. Try each pair's.
    i, j = np.triu_indices(len(at), 1)
    slopes = (moved[j] - moved[i]) / (at[j] - at[i])
    lines = moved[i, None] + slopes[:, None] * (at - at[i, None])
    fits = np.abs(lines - moved) < 0.3 + 0.1 * np.median(np.abs(moved))
    agree = fits[fits.sum(axis=1).argmax()]
    if agree.sum() < max(4, 0.6 * len(at)) or _views(at[agree]) < _FEWEST_VIEWS:
        return 0 * places, 0.0
    at, moved = at[agree], moved[agree]
    offsets = at - at.mean()
    slope = np.vdot(offsets, moved) / np.vdot(offsets, offsets)
    misfit = np.abs(moved - moved.mean() - slope * offsets) ** 2
    return moved.mean() + slope * (places - at.mean()), misfit.sum() / (len(at) - 2) / len(at)


def _views(places: Array) -> float:
    """How many separate tiles are worth as much as these, which overlap."""
    apart = places[:, None] - places
    overlap = np.maximum(1 - np.abs(apart.real), 0) * np.maximum(1 - np.abs(apart.imag), 0)
    return float(len(places) ** 2 / overlap.sum())
