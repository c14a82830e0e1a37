"""The transform between two planes, from coarse to fine."""

import cv2
import numpy as np

from ..arrays import Array
from .cells import CHANCE, Cells, measure_cells, trust
from .fit import Link, MotionFit
from .motion import SHIFTS, Motion
from .pyramid import Level, Pyramid

_MOST_STEPS = 8
_SETTLED = 0.1
"""A step this short, in pixels of the level, leaves an error of a few percent of itself."""

_CLEARLY_ALIKE = 0.7
"""What a finer level must reach to be heard. Below it, the sensor's own pattern takes over."""


def link_planes(fixed: Pyramid, moving: Pyramid, motion: Motion) -> Link | None:
    """Register two planes, or return None if they have nothing in common."""
    start = _coarse_shift(fixed, moving)
    link = _descend(fixed, moving, start, motion)
    if link is None and np.abs(start[:2, 2]).max() > fixed.spectrum_step:
        start = np.eye(3)
        link = _descend(fixed, moving, start, motion)
    if motion.size == SHIFTS or link is None or not link.solitary:
        return link
    return link._replace(shift_only=_descend(fixed, moving, start, Motion(SHIFTS, motion.shape)))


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
            return fit.link(transform) if _related(cells) else None
    return None


def _likeness_of_strong(cells: Cells) -> float:
    strong = cells.contrast > 0.99 * cells.contrast.mean()
    return float(np.average(cells.likeness[strong], weights=cells.contrast[strong]))


def _related(cells: Cells) -> bool:
    """Unrelated planes have about as many cells that are opposite as cells that are alike."""
    alike, opposite = ((trust(sign * cells.likeness) ** 2).sum() for sign in (1, -1))
    return bool(alike > 0.9 + 4 * opposite)
