"""Evening out flicker and bleaching.

Plane `z` is taken to be ``dark + e_z · light``, with one dark level for the stack and one
exposure `e_z` for each plane. Defocus moves light about but keeps its sum, so `e_z` follows from
the plane's mean once the dark level is known. The dark level follows from how the contrast of
coarse structure changes along with the mean.

Each plane is then brought to a target mean. That is the median of all, or, where only flicker is
to go, the smooth course that the means would have taken without it.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array
from ..base.run import Run
from ..base.window import Window
from ..stack.reading import Corrections
from ..stack.warp import warp_window
from .reduction import ReducedStack
from .registration import level_transforms

_COARSE_SIDE = 32
_EVEN = 0.02
"""A channel whose gains all lie this close to 1 is left alone."""
_LARGEST_GAIN = 10.0
_BLOCK_SIDES = 2 ** np.arange(4)

_FEWEST_PLANES = 5
"""Fewer cannot tell flicker from brightness that changes with focus."""
_FLICKER = 0.03
"""The least jump that counts, as a share of the light."""
_ABRUPT = 4
"""A jump is this many times as large as the range of the steps around it."""
_SAME_PICTURE = 0.85
"""The least correlation of two planes between which the light can be said to jump."""
_STIFFNESS = 1.4
"""The price of a degree of freedom in generalised cross-validation, which usually is 1."""


class Exposure(NamedTuple):
    """``corrected = raw * gain + offset``. Both are ``(Z, C, S)``."""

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

    def correction(self, flicker: "_Flicker | None", depth: int) -> tuple[Array, Array]:
        """The gain and offset of each of `planes`: to remove the `flicker`, or else all change."""
        rises, contrasts, weights = np.array(self.steps).T
        means = self._first_mean + np.cumsum(rises)
        excess = means - np.median(means)
        # The dark level is no brighter than the darkest spot of a typical plane.
        steepest = 1 / self._depth()
        sensitivity = _sensitivity(excess, contrasts[1:], weights[1:], steepest)
        beyond_noise = np.abs(excess).max() - 4 * self._noise / np.sqrt(np.median(self._counts))
        if not flicker and beyond_noise * max(sensitivity, steepest / 2) < _EVEN:
            return np.ones_like(means), np.zeros_like(means)
        # Far too little light is left of a black plane to bring it back.
        lit = sensitivity * excess > 1 / _LARGEST_GAIN - 1
        # On this scale a gain is a shift, and so is added light, for which the sensitivity is 0.
        scale = sensitivity or 1e-9
        levels = np.log1p(scale * excess * lit) / scale
        change = -levels
        if flicker:
            course = np.interp(range(depth), np.compress(lit, self.planes), levels[lit])
            change = (flicker.removed(course) - course)[self.planes] * lit
        rise = np.expm1(scale * change) / scale * (1 + scale * excess)
        gain = np.exp(sensitivity * change)
        return gain, rise + (1 - gain) * means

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


def match_exposures(
    reduced: ReducedStack,
    planes: Sequence[int],
    corrections: Corrections,
    run: Run,
    *,
    only_flicker: bool,
) -> Exposure:
    """Find the gains and offsets that even out some planes, which are given in order of focus.

    The planes are compared as the `corrections` align them. Black planes, and channels that need
    no correction, get exactly 1 and 0.
    """

    def aligned(kind: str, z: int) -> Array:
        picture, step = reduced.get(kind, z), reduced.steps[kind]
        if not corrections.moves(z):
            return picture
        to_plane, from_plane = level_transforms(step)
        values, inside = warp_window(
            lambda part: picture.transpose(2, 3, 0, 1)[part.slices],
            from_plane @ corrections.transforms[z] @ to_plane,
            Window.whole(picture.shape[2:]),
            (picture.shape[2], picture.shape[3]),
        )
        return np.where(True if inside is None else inside, values.transpose(2, 3, 0, 1), np.nan)

    # The reduced planes are in units of each channel's range.
    low, span = np.array([(r.low, r.span) if r.span else (0, 1) for r in reduced.ranges]).T
    outlines = np.array([aligned("outline", z) for z in planes])
    gain, offset = np.ones(outlines.shape[:3]), np.zeros(outlines.shape[:3])
    flickers: dict[int, _Flicker | None] = dict.fromkeys(range(len(low)))
    if only_flicker:
        flat = outlines.reshape(*gain.shape, -1)
        found = {c: _find_flicker(flat[:, c], -low[c] / span[c]) for c in flickers}
        flickers = {c: flicker for c, flicker in found.items() if flicker}
    channels = {(c, s): _Channel() for c in flickers for s in range(outlines.shape[2])}
    for n, colours in enumerate(run.map(partial(aligned, "colours"), planes if channels else ())):
        for at, channel in channels.items():
            channel.add(n, colours[at].astype(np.float64))
    for (c, s), channel in channels.items():
        if len(lit := channel.planes) > 1:
            gain[lit, c, s], offset[lit, c, s] = channel.correction(flickers[c], len(planes))
    return Exposure(gain, offset * span[:, None] + (1 - gain) * low[:, None])


class _Flicker(NamedTuple):
    """Where the light jumps. Step `n` leads from plane `n` to the next."""

    jumps: set[tuple[int, int]]
    """The steps at which it jumps away and back. They are the same if it never comes back."""
    throughout: bool
    """Whether it is unsteady all along."""

    def removed(self, means: Array) -> Array:
        """What the mean of each plane would be without the flicker."""
        if self.throughout:
            return _smooth_course(means)
        rises, excess = np.diff(means), np.zeros_like(means)
        for away, back in sorted(self.jumps):
            if away == back:
                usual = np.median(_steps_around(rises, 0)[away])
                excess[away + 1 :] += rises[away] - usual
            else:
                excess[away + 1 : back + 1] += (rises[away] - rises[back]) / 2
        # Most planes are left as they are.
        return means - (excess - np.sort(excess)[len(excess) // 2])


def _find_flicker(outlines: Array, zero: float) -> _Flicker | None:
    """Look for abrupt changes of the whole picture's brightness in (Z, S, N) outlines.

    Bleaching goes one way, and the brightness of optical sections rises to a peak and falls.
    Neither zigzags, or jumps with no sign of it in the steps around. A specimen that comes into
    focus also changes the pattern of the picture, and light does not.
    """
    if len(outlines) < _FEWEST_PLANES:
        return None
    pairs = np.array([outlines[:-1], outlines[1:]], np.float64)
    shared = np.isfinite(pairs).all(axis=0)
    count = np.maximum(shared.sum(axis=-1), 1)
    means = np.where(shared, pairs, 0).sum(axis=-1) / count
    a, b = np.where(shared, pairs - means[..., None], 0)
    before, after = np.sqrt((a * a).sum(axis=-1) / count), np.sqrt((b * b).sum(axis=-1) / count)
    rises, level = means[1] - means[0], np.abs(means - zero).max(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        correlation = (a * b).sum(axis=-1) / count / (before * after)
        growth = np.nan_to_num(np.log(after / before), posinf=0, neginf=0)
    gained = rises * growth > 0
    uniform = rises**2 + gained * (after - before) ** 2 > 2 * (1 - correlation) * before * after
    uniform &= correlation > _SAME_PICTURE
    # A camera's offset can hide a jump of dim light in the mean, but not in the contrast.
    changes = np.hstack([rises, growth])
    least = np.where(
        np.hstack([uniform, uniform & gained]),
        _FLICKER * np.hstack([level, np.full_like(level, 2)]),
        np.inf,
    )
    found = [_find_jumps(*each) for each in zip(changes.T, least.T, strict=True)]
    flicker = _Flicker(set().union(*(f.jumps for f in found)), any(f.throughout for f in found))
    return flicker if any(flicker) else None


def _find_jumps(rises: Array, least: Array) -> _Flicker:
    """Which of the `rises` of a mean are abrupt. One that is below its `least` never is."""
    jumps: set[tuple[int, int]] = set()
    signs = np.sign(rises) * (np.abs(rises) > least * 2 / 3)
    for apart in range(3):
        around, count = _steps_around(rises, apart), len(rises) - apart
        usual, bound = np.median(around, axis=1), _ABRUPT * np.ptp(around, axis=1)
        bound[[0, -1]] *= 2  # Steps on one side only say less.
        away, back = rises[:count] - usual, rises[apart:] - usual
        large = np.abs([away, back]) > np.maximum(bound, [least[:count], least[apart:]])
        for n in np.flatnonzero(large.all(axis=0) & ((away * back < 0) | (not apart))).tolist():
            # Unless it comes back to where it was, it jumps twice.
            returns = abs(away[n] + back[n]) < max(abs(away[n]) / 5, least[n] / 2)
            jumps |= {(n, n + apart)} if returns else {(n, n), (n + apart, n + apart)}
            signs[[n, n + apart]] = 0
    # What is left zigzags if it turns twice within a few planes.
    steps = np.flatnonzero(signs)
    turns = steps[np.flatnonzero(np.diff(signs[steps]))]
    return _Flicker(jumps, bool((np.diff(turns) <= 2).any()))


def _steps_around(rises: Array, apart: int) -> Array:
    """For each step and that `apart` after it: the rises of the four or five others nearest."""
    firsts, size = np.arange(len(rises) - apart)[:, None], min(apart + 5, len(rises))
    near = np.clip(firsts - 2, 0, len(rises) - size) + np.arange(size)
    return rises[near[(near != firsts) & (near != firsts + apart)]].reshape(len(firsts), -1)


def _smooth_course(means: Array) -> Array:
    """A robust local regression, from a constant to a narrow parabola, by cross-validation."""
    reach = min(len(means) - 1, 256)
    offsets = np.arange(-reach, reach + 1)

    def moments(values: Array, window: Array, count: int) -> Array:
        taps = (window * (offsets / reach) ** power for power in range(count))
        return np.array([np.convolve(values, each)[reach:-reach] for each in taps]).T

    def regression(degree: int, width: float) -> tuple[float, Array]:
        window, weights = np.exp(-0.5 * (offsets / width) ** 2), np.ones(len(means))
        powers = np.add.outer(range(degree + 1), range(degree + 1))
        for _ in range(5):
            inverse = np.linalg.pinv(moments(weights, window, 2 * degree + 1)[:, powers])[:, 0]
            course = (inverse * moments(weights * means, window, degree + 1)).sum(axis=1)
            misses, freedom = np.abs(means - course), inverse[:, 0] @ weights
            weights = 1 / (1 + (misses / (4 * np.median(misses) + 1e-9)) ** 2)
        return misses.mean() / max(1 - _STIFFNESS * freedom / len(means), 1e-9), course

    widths = [reach / 2**n for n in range(2, 9) if reach / 2**n >= 2]
    candidates = [(0, np.inf), (1, np.inf), (2, np.inf), *((2, width) for width in widths)]
    return min((regression(*each) for each in candidates), key=lambda fit: fit[0])[1]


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
    for some in np.array_split(candidates[:, None], 1 + len(excess) // 256):
        expected = np.diff(np.log(np.maximum(1 + some * excess, 1 / _LARGEST_GAIN**2)))
        costs.append(np.log1p(weights * (expected - contrasts) ** 2).sum(axis=1))
    return float(candidates[np.concatenate(costs).argmin()])
