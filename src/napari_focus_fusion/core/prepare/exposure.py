"""Evening out flicker and bleaching.

Plane `z` is taken to be ``dark + e_z · light``, with one dark level for the stack and one
exposure `e_z` for each plane. Defocus moves light about but keeps its sum, so `e_z` follows from
the plane's mean once the dark level is known. The dark level follows from how the contrast of
coarse structure changes along with the mean.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array
from ..base.run import Run

_COARSE_SIDE = 32
_EVEN = 0.02
"""A channel whose gains all lie this close to 1 is left alone."""
_LARGEST_GAIN = 10.0
_BLOCK_SIDES = 2 ** np.arange(4)


class Exposure(NamedTuple):
    """``corrected = raw * gain + offset``. Both are ``(Z, K)``: by plane and channel."""

    gain: Array
    offset: Array


class _Step(NamedTuple):
    """How a plane differs from the last one before it that shows anything."""

    rise: float
    """Of the mean."""
    contrast: float = 0.0
    """The logarithm of the ratio of contrasts."""
    weight: float = 0.0
    """The inverse variance of `contrast`."""


class _Channel:
    """The few numbers that are kept of each plane of one channel."""

    def __init__(self) -> None:
        self.planes: list[int] = []
        self.steps: list[_Step] = []
        self._depths: list[Array] = []
        self._counts: list[int] = []
        # Sharp texture passes for noise, so the most blurred plane knows best.
        self._noise = np.inf
        self._first_mean = 0.0
        self._last: Array | None = None

    def add(self, z: int, thumbnail: Array) -> None:
        values = thumbnail[np.isfinite(thumbnail)]
        if values.size == 0 or values.min() == values.max():
            return
        self._noise = min(self._noise, _noise(thumbnail))
        self._depths.append(values.mean() - _darkest_blocks(thumbnail))
        self._counts.append(values.size)
        if self._last is None:
            self.steps.append(_Step(0.0))
        else:
            thumbnail = _unclipped(thumbnail, self._last)
            if len(self.planes) == 1:
                self._last = _unclipped(self._last, thumbnail)
                self._first_mean = float(np.nanmean(self._last))
            self.steps.append(_compare(self._last, thumbnail))
        self.planes.append(z)
        self._last = thumbnail

    def correction(self) -> tuple[Array, Array]:
        """The gain and offset of each of `planes`."""
        rises, contrasts, weights = np.array(self.steps).T
        means = self._first_mean + np.cumsum(rises)
        target = np.median(means)
        excess = means - target
        # The dark level is no brighter than the darkest spot of a typical plane.
        steepest = 1 / self._depth()
        sensitivity = _sensitivity(excess, contrasts[1:], weights[1:], steepest)
        exposure = 1 + sensitivity * excess
        beyond_noise = np.abs(excess).max() - 4 * self._noise / np.sqrt(np.median(self._counts))
        if beyond_noise * max(sensitivity, steepest / 2) < _EVEN:
            return np.ones_like(means), np.zeros_like(means)
        # Far too little light is left of a black plane to bring it back.
        lit = exposure > 1 / _LARGEST_GAIN
        gain = 1 / np.where(lit, exposure, 1)
        return gain, np.where(lit, target - gain * means, 0)

    def _depth(self) -> float:
        """How far the darkest spot of a typical plane would lie below its mean, without noise.

        The least of `n` noisy values is up to ``√(2 ln n)`` deviations too low, which on a dark
        field can be more than all the light. Blocks have less noise, but miss small spots.
        """
        counts = np.maximum(np.array(self._counts)[:, None] / _BLOCK_SIDES**2, 1)
        allowances = self._noise / _BLOCK_SIDES * np.sqrt(2 * np.log(counts))
        depths = (np.array(self._depths) - allowances).max(axis=1)
        # In planes of noise alone nothing is left.
        return max(float(np.median(depths)), self._noise / 4)


def estimate_exposure(read: Callable[[int], Array], depth: int, run: Run) -> Exposure:
    """Find the gains and offsets that bring all planes to the stack's median exposure.

    Parameters
    ----------
    read : callable
        Gives plane `z` as an ``(h, w, K)`` thumbnail of block means, aligned, with NaN where
        there is no data. It is called once for each plane.
    depth : int
        The number of planes.
    run : Run
        Reads the planes.

    Returns
    -------
    Exposure
        Exactly 1 and 0 for black planes, and for channels that are evenly exposed.

    Notes
    -----
    A confocal microscope rejects defocused light, so its planes differ in brightness for good
    reason. That cannot be told from exposure, and is evened out too.
    """
    channels: list[_Channel] = []
    for z, thumbnail in enumerate(run.map(read, range(depth))):
        channels = channels or [_Channel() for _ in range(thumbnail.shape[2])]
        for k, channel in enumerate(channels):
            values = thumbnail[..., k].astype(np.float64)
            channel.add(z, np.where(np.isfinite(values), values, np.nan))
    gain, offset = np.ones((depth, len(channels))), np.zeros((depth, len(channels)))
    for k, channel in enumerate(channels):
        if len(channel.planes) > 1:
            gain[channel.planes, k], offset[channel.planes, k] = channel.correction()
    return Exposure(gain, offset)


def _noise(plane: Array) -> float:
    """The deviation of white noise, from the median size of the finest diagonal detail."""
    detail = np.abs(np.diff(np.diff(plane, axis=0), axis=1))
    detail = detail[np.isfinite(detail)]
    return float(np.median(detail) / (2 * 0.6745)) if detail.size else 0.0


def _darkest_blocks(plane: Array) -> Array:
    """The least mean of a block, for each of `_BLOCK_SIDES`. Infinite where none has data."""
    darkest = []
    for _ in _BLOCK_SIDES:
        darkest.append(plane[np.isfinite(plane)].min(initial=np.inf))
        for _ in range(2):
            plane = (plane[:-1:2] + plane[1::2]).T / 2
    return np.array(darkest)


def _unclipped(plane: Array, guide: Array) -> Array:
    """Restore the highlights of an overexposed plane from a neighbour that still has them."""
    shared = np.isfinite(plane + guide)
    if shared.sum() < 100:
        return plane
    bright, dim = np.sort(plane[shared]), np.sort(guide[shared])
    ceiling, span = bright[-1], bright[-1] - bright[0]
    if span == 0 or np.mean(bright > ceiling - 0.01 * span) < 0.02:
        return plane
    # Blocks a little below the ceiling hold some saturated pixels too.
    knee = ceiling - 0.2 * span
    bright, dim = bright[bright < knee], dim[bright < knee]
    if dim.std() == 0 or bright.std() < 1.05 * dim.std() or bright.mean() <= dim.mean():
        return plane
    predicted = (guide - dim.mean()) * bright.std() / dim.std() + bright.mean()
    return np.where(plane > knee, np.fmax(plane, predicted), plane)


def _compare(before: Array, after: Array) -> _Step:
    """Regress the difference of two planes on their mean, with its Laplacian for the defocus."""
    shared = np.isfinite(before) & np.isfinite(after)
    if not shared.any():
        return _Step(0.0)
    rise = float((after[shared] - before[shared]).mean())
    a, b = (_coarse(np.where(shared, plane, np.nan)) for plane in (before, after))
    mean = (a + b) / 2
    laplacian = np.diff(mean, 2, axis=0)[:, 1:-1] + np.diff(mean, 2, axis=1)[1:-1]
    known = np.isfinite(laplacian)
    if known.sum() < 12:
        return _Step(rise)
    terms = np.array([mean[1:-1, 1:-1][known], (b - a)[1:-1, 1:-1][known], laplacian[known]])
    moments = np.cov(terms)
    if moments[2, 2] > 0:
        moments -= np.outer(moments[2], moments[2]) / moments[2, 2]
    (power, cross), (_, change) = moments[:2, :2]
    if power <= 0 or abs(cross) >= 1.9 * power:
        return _Step(rise)
    slope = cross / power
    misfit = max(change / power - slope**2, 0) + 1e-4
    return _Step(rise, float(np.log((2 + slope) / (2 - slope))), 1 / misfit)


def _coarse(plane: Array) -> Array:
    """Halve with a binomial filter until little is left that defocus could change."""
    while min(plane.shape) >= _COARSE_SIDE:
        for _ in range(2):
            plane = (plane[:-3:2] + 3 * (plane[1:-2:2] + plane[2:-1:2]) + plane[3::2]).T / 8
    return plane


def _sensitivity(excess: Array, contrasts: Array, weights: Array, steepest: float) -> float:
    """``1 / (median mean − dark level)``; zero if light is added instead of multiplied."""
    candidates = steepest * np.linspace(1, 0, 1001)
    costs = []
    for candidate in candidates:
        expected = np.diff(np.log(np.maximum(1 + candidate * excess, 1 / _LARGEST_GAIN**2)))
        costs.append(np.log1p(weights * (expected - contrasts) ** 2).sum())
    return float(candidates[np.argmin(costs)])
