"""One transform for each plane, from the links between pairs of them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from ...base.arrays import Array
from .fit import REGIONS, Link
from .motion import SHIFTS, Motion

Links = Mapping[tuple[int, int], Link]

_TETHER = 1e-5
"""The information of a link that says: neighbours do not move. It decides only where no other
link does, and then places a plane between its neighbours."""

_REWEIGHTINGS = 4
_NEGLIGIBLE_PIXELS = 0.3
_STANDARD_ERRORS = 4.0


class _Fit(NamedTuple):
    """The quantities of a `Link`, carried along the stack to each plane."""

    parameters: Array
    """``(Z, P)``."""
    defocus_motion: Array
    """``(Z, P)``."""
    influence: Array
    """``(Z, P, regions)``."""


def linked_planes(links: Links, depth: int) -> Array:
    """Mark the largest group of planes that links join."""
    first, second = np.array(list(links), np.intp).reshape(-1, 2).T
    graph = sparse.coo_array((np.ones(len(links)), (first, second)), shape=(depth, depth))
    _, groups = connected_components(graph, directed=False)
    return groups == np.bincount(groups).argmax()


def adjust(links: Links, linked: Array, motion: Motion) -> Array:
    """Find the transforms that agree best with all links, in the first linked plane's frame.

    Motion that cannot be told from the error is left out: first all but the shifts, then
    those too. How much of the apparent motion appears depends on the optics and on
    occlusion, so any share of it may explain motion away, and half of it is subtracted.
    """
    fit = _solve(links, linked, motion, motion.size)
    evidence = _evidence(fit, linked)
    # Few objects leave the error itself uncertain. The more links rest on them, the more
    # evidence is asked for, and from half of the links on none is enough.
    solitary = np.mean([link.shift_only is not None for link in links.values()])
    if motion.size > SHIFTS and evidence[SHIFTS:].max() * max(1 - 2 * solitary, 0) < 1:
        links = {pair: link.shift_only or link for pair, link in links.items()}
        fit = _solve(links, linked, motion, SHIFTS)
        evidence = _evidence(fit, linked)
    parameters = fit.parameters - fit.defocus_motion / 2
    if (evidence < 1).all() or np.ptp(parameters[linked], axis=0).max() < _NEGLIGIBLE_PIXELS:
        parameters[:] = 0
    return motion.matrix(parameters)


def _evidence(fit: _Fit, linked: Array) -> Array:
    """For each parameter: above 1 if some plane differs from the middle one beyond doubt.

    The error is taken from how much the regions of the plane disagree, summed along the stack.
    Unlike the links' own information, that counts errors which repeat from link to link.
    """
    change, defocus_motion, influence = (
        field[linked] - field[linked][linked.sum() // 2] for field in fit
    )
    unexplained = np.abs(change - defocus_motion / 2) - np.abs(defocus_motion / 2)
    error = np.sqrt((influence**2).sum(axis=2))
    return (unexplained / (_NEGLIGIBLE_PIXELS / 2 + _STANDARD_ERRORS * error)).max(axis=0)


def _solve(links: Links, linked: Array, motion: Motion, free: int) -> _Fit:
    """Robust least squares for the first `free` parameters of each plane.

    A link `L` from plane `a` to plane `b` asks for ``T_b L = T_a``, which is linear in the
    parameters.
    """
    depth, size = len(linked), motion.size
    tether = Link(
        np.eye(3), _TETHER * np.eye(size), np.zeros((size, REGIONS**2)), np.zeros(size), False
    )
    edges = [*links.items(), *(((z - 1, z), tether) for z in range(1, depth))]
    count = len(edges)
    transforms = np.array([link.transform for _, link in edges])
    information = np.array([link.information for _, link in edges])
    targets = motion.parameters((np.eye(3) - transforms)[:, :2])
    influence = np.array([link.influence for _, link in edges])
    defocus_motions = np.array([link.defocus_motion for _, link in edges])

    carried = motion.parameters(motion.generators @ transforms[:, None]).transpose(0, 2, 1)
    blocks = np.stack([np.broadcast_to(-np.eye(size), carried.shape), carried], axis=1)
    ends = np.array([pair for pair, _ in edges]).ravel()
    unknown = np.zeros((depth, size), bool)
    unknown[:, :free] = True
    unknown[linked.argmax()] = False
    design = sparse.bsr_array(
        (blocks.reshape(-1, size, size), ends, 2 * np.arange(count + 1)),
        shape=(count * size, depth * size),
    ).tocsc()[:, np.flatnonzero(unknown)]

    weights = np.ones(count)
    for _ in range(_REWEIGHTINGS):
        blocks = information * weights[:, None, None]
        weighted = design.T @ sparse.bsr_array((blocks, np.arange(count), np.arange(count + 1)))
        factors = splu((weighted @ design).tocsc())
        solution = factors.solve(weighted @ targets.ravel())
        residuals = (design @ solution).reshape(count, size) - targets
        misfit = np.einsum("np,npq,nq->n", residuals, information, residuals)
        weights = 1 / (1 + misfit / (4 * max(np.median(misfit[: len(links)]), size)))

    table = np.zeros((depth, size, 2 + REGIONS**2))
    measured = np.dstack([targets, -defocus_motions, -influence]).reshape(count * size, -1)
    table[unknown] = factors.solve(weighted @ measured)
    return _Fit(table[..., 0], table[..., 1], table[..., 2:])
