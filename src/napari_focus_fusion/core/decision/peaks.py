"""The peak of each pixel's focus curve, found as the planes stream past."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..base.arrays import Array, plain_floats
from ..base.jit import kernel
from ..base.run import Run
from ..base.window import Window
from ..stack.planes import Planes
from .strategy import Decision

# With a preference, a peak counts as a surface once the curve has fallen to this part of it...
_VALLEY = 0.6
# ...and then yields only to one that is this many times higher.
_OVERWHELMING = 400.0
_ROWS_AT_ONCE = 256


class PeakTracker:
    """Follows the best plane at every pixel, in memory that does not grow with depth.

    Add the planes in the order of `plane_order`. Ties go to the earlier one.

    Attributes
    ----------
    carried
        The best plane's pixels of each map that `add` is given beside the focus.
    preferred
        Where the best plane is so only by preference, because a later one had more focus.
    """

    def __init__(
        self, shape: tuple[int, int], positions: Array, prefer: str = "none", carried: int = 0
    ) -> None:
        self.index = np.zeros(shape, np.uint16)
        self.best = np.full(shape, -1, np.float32)
        self.carried = np.zeros((carried, *shape), np.float32)
        self.preferred = np.zeros(shape, bool)
        self._positions, self._prefer = positions, prefer
        self._count = 0
        self._previous = np.full(shape, -1, np.float32)
        self._before, self._after = self._previous.copy(), self._previous.copy()
        self._total = np.zeros(shape, np.float32)
        self._missing = np.zeros(shape, np.float32)
        self._bar = self.best if prefer == "none" else self.best.copy()

    def add(self, z: int, focus: Array, *carried: Array) -> None:
        """Take a plane's focus, which is negative where it has no data, and maps to carry along."""
        focus = plain_floats(focus)
        previous_z = z + (1 if self._prefer == "far" else -1) if self._count else -1
        maps = (self.index, self.best, self._before, self._after, self._total, self._missing)
        _follow(
            focus.ravel(),
            self._previous.ravel(),
            self._bar.ravel(),
            z,
            previous_z,
            tuple(plain_floats(values).ravel() for values in carried or (focus, focus)),
            self.carried.reshape(-1, focus.size),
            *(values.ravel() for values in maps),
        )
        if self._prefer != "none":
            valley = (focus >= 0) & (focus < _VALLEY * self.best)
            np.copyto(self._bar, self.best, where=(wins := self.index == z))
            self.preferred = (self.preferred | (focus > self.best)) & ~wins
            np.copyto(self._bar, _OVERWHELMING * self.best, where=valley)
        self._previous = focus
        self._count += 1

    def decision(self, run: Run | None = None) -> Decision:
        """The best plane, the top of a Gaussian through it and its neighbours, and a confidence.

        Confidence is one minus the ratio of the other planes' mean focus to the best.
        """
        height, confidence = np.empty_like(self.best), np.empty_like(self.best)
        before, after = self._before, self._after
        if self._prefer == "far":
            before, after = after, before
        maps = (
            self.index,
            self.best,
            before,
            after,
            self._total,
            self._count - self._missing,
            height,
            confidence,
        )

        def describe(top: int) -> None:
            _describe(self._positions, *(each[top : top + _ROWS_AT_ONCE].ravel() for each in maps))

        list((map if run is None else run.map)(describe, range(0, len(height), _ROWS_AT_ONCE)))
        # A surface that was kept may be far fainter than the one behind it, yet is no noise.
        np.maximum(confidence, np.float32(0.5), out=confidence, where=self._bar > self.best)
        return Decision(self.index, height, confidence)


@kernel
def _follow(
    focus: Array,
    previous: Array,
    bar: Array,
    z: int,
    previous_z: int,
    offered: tuple[Array, ...],
    carried: Array,
    index: Array,
    best: Array,
    before: Array,
    after: Array,
    total: Array,
    missing: Array,
) -> None:
    # Short loops over a piece that stays in cache vectorise; one long loop does not. Most pieces
    # of most planes change few of the maps, and the others are not even loaded.
    wins = np.empty(512, np.bool_)
    for start in range(0, focus.size, wins.size):
        piece = slice(start, start + wins.size)
        now, held, chosen, sums = focus[piece], bar[piece], index[piece], total[piece]
        any_wins = any_follows = any_missing = False
        for i in range(now.size):
            sums[i] += max(now[i], np.float32(0))
        for i in range(now.size):
            wins[i] = now[i] > held[i]
            any_wins |= now[i] > held[i]
            any_follows |= np.int32(chosen[i]) == np.int32(previous_z)
            any_missing |= now[i] < 0
        if any_missing:
            gaps = missing[piece]
            for i in range(now.size):
                gaps[i] += np.float32(now[i] < 0)
        if any_wins or any_follows:
            later = after[piece]
            for i in range(now.size):
                score, old = now[i], later[i]
                kept = score if np.int32(chosen[i]) == np.int32(previous_z) else old
                later[i] = np.float32(-1) if wins[i] else kept
        if any_wins:
            for i in range(now.size):
                plane = chosen[i]
                chosen[i] = np.uint16(z) if wins[i] else plane
            _copy_where(wins, now, best[piece])
            _copy_where(wins, previous[piece], before[piece])
            for n in range(len(carried)):
                _copy_where(wins, offered[n][piece], carried[n, piece])


@kernel
def _copy_where(mask: Array, source: Array, target: Array) -> None:
    for i in range(source.size):
        new, old = source[i], target[i]
        target[i] = new if mask[i] else old


@kernel
def _describe(
    positions: Array,
    index: Array,
    best: Array,
    before: Array,
    after: Array,
    total: Array,
    seen: Array,
    height: Array,
    confidence: Array,
) -> None:
    for i in range(index.size):
        z = int(index[i])
        height[i], confidence[i] = positions[z], 0
        if best[i] <= 0 or seen[i] < 2:
            continue
        others = (total[i] - best[i]) / (seen[i] - 1)
        confidence[i] = min(max(1 - others / best[i], 0), 1)
        if before[i] > 0 and after[i] > 0:
            height[i] = summit(positions, z, before[i], best[i], after[i])


@kernel
def summit(positions: Array, z: int, before: Any, peak: Any, after: Any) -> float:
    """The top of a Gaussian through the positive focus of plane `z` and of its two neighbours."""
    below, above = positions[z] - positions[z - 1], positions[z + 1] - positions[z]
    rise, fall = above * np.log(peak / before), below * np.log(peak / after)
    if not rise + fall > 0:
        return positions[z]
    twice = min(max((above * rise - below * fall) / (rise + fall), -below), above)
    return positions[z] + twice / 2


def plane_order(planes: Planes, prefer: str) -> range:
    """The planes from the preferred side to the other."""
    return range(planes.depth)[:: -1 if prefer == "far" else 1]


def preferred_curves(roots: Array, prefer: str) -> Array:
    """Hide what lies behind the preferred surface, in (..., planes) roots of the focus."""
    if prefer == "none":
        return roots
    seen = roots.copy()
    best, hidden = np.zeros_like(roots[..., 0]), np.zeros(roots.shape[:-1], bool)
    for focus in np.moveaxis(seen, -1, 0)[:: -1 if prefer == "far" else 1]:
        hidden &= focus < _OVERWHELMING**0.5 * best
        valley = _VALLEY**0.5 * best
        np.minimum(focus, valley / 2, out=focus, where=hidden)
        hidden |= focus < valley
        np.maximum(best, focus, out=best)
    return seen


def strongest_planes(
    method: Any, planes: Planes, survey: Any, window: Window, prefer: str, run: Run
) -> Decision:
    """Give each pixel of a window to the plane in which `method` measures most focus."""
    order = plane_order(planes, prefer)
    measured: Iterable[dict[str, Array]] = run.map(
        lambda z: method.measure(planes, survey, z, window, run), order
    )
    tracker = PeakTracker(window.shape, planes.positions, prefer)
    for z, maps in zip(order, measured, strict=True):
        tracker.add(z, maps["focus"])
    return tracker.decision(run)
