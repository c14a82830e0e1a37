"""The few heights at which each patch has something in focus, found as the planes stream past.

A sheet may be only the second strongest thing in a patch, so the best plane alone will not do.
"""

from typing import NamedTuple

import numpy as np

from ..base.arrays import Array

KEPT = 4
# A peak a thousand times lower than its patch's highest still counts a quarter as much.
_BRIGHTNESS_POWER = 0.2
# With a preference, each clear peak on the preferred side of another takes this much from it.
_SHADOW = 0.8


class Candidates(NamedTuple):
    """(KEPT, rows, columns) heights in planes, and from 0 to 1 how much each one counts."""

    heights: Array
    weights: Array


class CandidateTracker:
    """Keeps the highest peaks of each patch's focus curve, in memory that is flat in depth."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self._heights, self._peaks = np.zeros((2, KEPT, *shape), np.float32)
        self._before, self._last, self._seen = np.zeros((3, *shape), np.float32)
        self._inverses = np.zeros(shape)
        self._count = 0

    def add(self, focus: Array) -> None:
        """Take the next plane's focus, which is 0 where it has no data."""
        before, last = self._before, self._last
        at = np.nonzero((last > before) & (last >= focus) & (last > self._peaks.min(axis=0)))
        lowest = self._peaks[:, at[0], at[1]].argmin(axis=0)
        self._peaks[lowest, *at] = last[at]
        self._heights[lowest, *at] = self._count - 1 + _summit(before[at], last[at], focus[at])
        self._seen += focus > 0
        self._inverses += 1 / np.where(focus > 0, focus, np.inf).astype(np.float64)
        self._before, self._last = last, focus
        self._count += 1

    def finish(self, prefer: str) -> Candidates:
        """Weigh each peak by how far it stands out, and only a little by its brightness."""
        self.add(np.zeros_like(self._last))
        peaks = np.maximum(self._peaks.astype(np.float64), 1e-30)
        # The harmonic mean stays near the curve's foot, however bright its peaks are.
        foot = self._seen / np.maximum(self._inverses, 1e-30)
        weights = np.where(self._peaks > 0, np.maximum(1 - foot / peaks, 0) ** 2, 0)
        if prefer == "none":
            weights *= (peaks / peaks.max(axis=0)) ** _BRIGHTNESS_POWER
        else:
            depths = self._heights if prefer == "near" else -self._heights
            in_front = depths[:, None] < depths[None]
            weights *= np.prod(1 - _SHADOW * weights[:, None] * in_front, axis=0)
        return Candidates(self._heights, weights.astype(np.float32))


def _summit(before: Array, peak: Array, after: Array) -> Array:
    """How far from the middle of three planes a Gaussian through their focus has its top."""
    with np.errstate(divide="ignore", invalid="ignore"):
        rise, fall = (np.log(peak.astype(np.float64) / side) for side in (before, after))
        return np.nan_to_num((rise - fall) / (2 * (rise + fall)))
