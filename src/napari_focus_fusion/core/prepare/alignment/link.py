"""The transform between two planes, from coarse to fine."""

import cv2
import numpy as np

from ...base.arrays import Array
from .cells import CHANCE, Cells, measure_cells, trust
from .fit import Link, MotionFit
from .motion import SHIFTS, Motion
from .pyramid import Level, Pyramid

_LEAST_SUPPORT, _SOME_SUPPORT, _AMPLE_SUPPORT = 0.9, 3, 10
_MOST_STEPS = 8
_SETTLED = 0.1
"""A step this short, in pixels of the level, leaves an error of a few percent of itself."""

_CLEARLY_ALIKE = 0.7
"""What a finer level must reach to be heard. Below it, the sensor's own pattern takes over."""


def link_planes(
    fixed: Pyramid, moving: Pyramid, motion: Motion, guess: Array | None = None
) -> Link | None:
    """Register two planes, or return None if they have nothing in common."""
    link = _search(fixed, moving, motion, guess)
    if motion.size == SHIFTS or (link is not None and not link.solitary):
        return link
    if guess is not None:
        guess = motion.shift_of(guess)
    shift = _search(fixed, moving, Motion(SHIFTS, motion.shape), guess)
    if shift is None:
        return link
    shift = _widened(shift, motion.size)
    return (link or shift)._replace(shift_only=shift)


def _widened(shift: Link, size: int) -> Link:
    """A link of shifts in a wider model, which other links may overrule in all but the shifts."""
    information = np.eye(size) / 100
    information[:SHIFTS, :SHIFTS] = shift.information
    rest = (0, size - SHIFTS)
    influence = np.pad(shift.influence, [rest, (0, 0)])
    return shift._replace(
        information=information,
        influence=influence,
        defocus_motion=np.pad(shift.defocus_motion, rest),
    )


def _search(fixed: Pyramid, moving: Pyramid, motion: Motion, guess: Array | None) -> Link | None:
    """Start from the guess or from no motion, and from the best shift too if that is elsewhere."""
    expected = np.eye(3) if guess is None else guess
    link = _descend(fixed, moving, expected, motion)
    jump = _coarse_shift(fixed, moving)
    reached = motion.shift_of(link.transform if link else expected)
    if np.abs(jump - reached).max() <= 1.5 * fixed.spectrum_step:
        return link
    # Any bead fits any other, and a grid fits itself, so a jump must be clearly better.
    rival = _descend(fixed, moving, jump, motion)
    needed = (1.2 * link.support if link else 0) + (
        _SOME_SUPPORT if guess is None else _AMPLE_SUPPORT
    )
    return rival if rival and rival.support > needed else link


def _coarse_shift(fixed: Pyramid, moving: Pyramid) -> Array:
    """The peak of the cross-correlation, as a transform."""
    correlation = cv2.idft(
        cv2.mulSpectrums(moving.spectrum, fixed.spectrum, 0, conjB=True), flags=cv2.DFT_REAL_OUTPUT
    )
    shape = np.array(correlation.shape)
    peak = np.array(np.unravel_index(correlation.argmax(), correlation.shape))
    transform = np.eye(3)
    transform[:2, 2] = ((peak + shape // 2) % shape - shape // 2) * fixed.spectrum_step
    return transform


def _descend(fixed: Pyramid, moving: Pyramid, start: Array, motion: Motion) -> Link | None:
    """Go to finer levels as long as they know better: noise and defocus may leave them empty."""
    best = None
    for levels in zip(fixed.levels, moving.levels, strict=True):
        if best is None:
            best = _refine(*levels, start, motion, least_likeness=-1)
            continue
        link = _refine(*levels, best.transform, motion, least_likeness=_CLEARLY_ALIKE)
        if link is None or np.linalg.det(link.information) < np.linalg.det(best.information):
            break
        best = link
    return best


def _refine(
    fixed: Level, moving: Level, transform: Array, motion: Motion, *, least_likeness: float
) -> Link | None:
    """Gauss–Newton steps on one level."""
    step = fixed.step
    for _ in range(_MOST_STEPS):
        on_level = transform.copy()
        on_level[:2, 2] /= step
        cells = measure_cells(fixed.values, moving.values, on_level)
        if not (cells.likeness > CHANCE).any() or _likeness_of_strong(cells) < least_likeness:
            return None
        fit = MotionFit(cells, step, motion)
        transform = transform @ motion.matrix(fit.update)
        if np.abs(fit.update).max() < _SETTLED * step:
            support = _support(cells)
            return fit.link(transform, support) if support > _LEAST_SUPPORT else None
    return None


def _likeness_of_strong(cells: Cells) -> float:
    strong = cells.contrast > 0.99 * cells.contrast.mean()
    return float(np.average(cells.likeness[strong], weights=cells.contrast[strong]))


def _support(cells: Cells) -> float:
    """Count the cells that are alike. Unrelated planes have about as many that are opposite."""
    alike, opposite = ((trust(sign * cells.likeness) ** 2).sum() for sign in (1, -1))
    return float(alike - 4 * opposite)
