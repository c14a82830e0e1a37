"""The transform between two planes, from coarse to fine."""

from typing import NamedTuple

import cv2
import numpy as np

from ..arrays import Array
from .cells import Cells, measure_cells
from .motion import Motion
from .pyramid import Level, Pyramid

REGIONS = 6
"""The plane is cut into this many regions each way, whose disagreement measures the error."""

_MOST_STEPS = 8
_SETTLED = 0.1
_REWEIGHTINGS = 4


class Link(NamedTuple):
    """What two planes say about their relative position."""

    transform: Array
    """Takes a point of the first plane to the same point of the second."""
    information: Array
    """The inverse covariance of the motion's parameters."""
    pulls: Array
    """``(REGIONS², parameters)``: how far each region pulls the parameters its own way."""


def link_planes(fixed: Pyramid, moving: Pyramid, motion: Motion) -> Link | None:
    """Register two planes, or return None if they have nothing in common."""
    start = _coarse_shift(fixed, moving)
    link = _descend(fixed, moving, start, motion)
    if link is None and np.abs(start[:2, 2]).max() > fixed.spectrum_step:
        return _descend(fixed, moving, np.eye(3), motion)
    return link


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
        link = _refine(*levels, start if best is None else best.transform, motion)
        if best is not None and (link is None or _certainty(link) < _certainty(best)):
            break
        best = link
    return best


def _certainty(link: Link) -> float:
    return float(np.linalg.slogdet(link.information)[1])


def _refine(fixed: Level, moving: Level, transform: Array, motion: Motion) -> Link | None:
    """Gauss–Newton steps on one level."""
    step = fixed.step
    for _ in range(_MOST_STEPS):
        on_level = transform.copy()
        on_level[:2, 2] /= step
        cells = measure_cells(fixed.values, moving.values, on_level)
        if not (cells.likeness > 0.3).any():
            return None
        update, information, pulls = _fit_motion(cells, step, motion)
        transform = transform @ motion.matrix(update)
        if np.abs(update).max() < _SETTLED * step:
            return Link(transform, information, pulls) if _alike(cells.likeness) else None
    return None


def _trust(likeness: Array) -> Array:
    """A weight that is near zero for the likeness that noise reaches by chance."""
    return np.clip((likeness - 0.3) / 0.6, 0, 1) ** 2


def _alike(likeness: Array) -> bool:
    """Unrelated planes have as many cells that are opposite as cells that are alike."""
    return bool((_trust(likeness) ** 2).sum() > 0.9 + 4 * (_trust(-likeness) ** 2).sum())


def _fit_motion(cells: Cells, step: int, motion: Motion) -> tuple[Array, Array, Array]:
    """Fit the cells' shifts under a Cauchy loss; return parameters, information and pulls."""
    used = cells.likeness > 0.3
    centres, shifts = cells.centres[used] * step, cells.shifts[used]
    trust = _trust(cells.likeness[used])
    jacobian = motion.jacobian(centres) / step
    weighted = cells.information[used] @ jacobian
    normals = (jacobian.transpose(0, 2, 1) @ weighted).reshape(len(trust), -1)
    targets = np.einsum("nip,ni->np", weighted, shifts)
    squares = np.einsum("ni,nij,nj->n", shifts, cells.information[used], shifts)
    # Holds still whatever the cells say nothing about, such as the turn of a single bead.
    prior = np.eye(motion.size) / step**2

    weights = trust
    for _ in range(_REWEIGHTINGS):
        normal = (weights @ normals).reshape(prior.shape) + prior
        update = np.linalg.solve(normal, weights @ targets)
        misfit = squares - 2 * targets @ update + normals @ np.outer(update, update).ravel()
        spread = max(_weighted_median(misfit, trust), 0.5)
        weights = trust / (1 + misfit / (3 * spread))

    scores = weights[:, None] * (targets - normals.reshape(-1, *prior.shape) @ update)
    row, column = (centres * REGIONS // motion.shape).astype(np.intp).T
    pulls = np.zeros((REGIONS**2, motion.size))
    np.add.at(pulls, row * REGIONS + column, scores)
    return update, normal / spread, np.linalg.solve(normal, pulls.T).T


def _weighted_median(values: Array, weights: Array) -> float:
    order = np.argsort(values)
    reached = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(reached, reached[-1] / 2)]])
