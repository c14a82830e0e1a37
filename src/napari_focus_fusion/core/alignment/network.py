"""One transform for each plane, from the links between pairs of them."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from ..arrays import Array
from .link import REGIONS, Link
from .motion import Motion

Links = Mapping[tuple[int, int], Link]

_TETHER = 1e-5
"""The information of a link that says: neighbours do not move. It decides only where no other
link does, and then places a plane between its neighbours."""

_REWEIGHTINGS = 4
_NEGLIGIBLE_PIXELS = 0.1
_STANDARD_ERRORS = 4.0


def linked_planes(links: Links, depth: int) -> Array:
    """Mark the largest group of planes that links join."""
    first, second = np.array(list(links), np.intp).reshape(-1, 2).T
    graph = sparse.coo_array((np.ones(len(links)), (first, second)), shape=(depth, depth))
    _, groups = connected_components(graph, directed=False)
    return groups == np.bincount(groups).argmax()


def adjust(links: Links, linked: Array, motion: Motion) -> Array:
    """Find the transforms that agree best with all links, in the first linked plane's frame.

    Motion that cannot be told from the error is left out: first all of it, then all but shifts.
    """
    parameters, pulls = _solve(links, linked, motion, motion.size)
    evident = _evident(parameters[linked], pulls[linked])
    if not (evident > 1).any():
        return motion.matrix(np.zeros_like(parameters))
    if motion.size > 2 and not (evident[2:] > 1).any():
        parameters, _ = _solve(links, linked, motion, 2)
    return motion.matrix(parameters)


def _evident(parameters: Array, pulls: Array) -> Array:
    """For each parameter, whether some plane differs from the middle one beyond doubt.

    The error is taken from how much the regions of the plane disagree, summed along the stack.
    Unlike the links' own information, that counts errors which repeat from link to link.
    """
    middle = len(parameters) // 2
    error = np.sqrt(((pulls - pulls[middle]) ** 2).sum(axis=2))
    change = np.abs(parameters - parameters[middle])
    return (change / (_NEGLIGIBLE_PIXELS + _STANDARD_ERRORS * error)).max(axis=0)


def _solve(links: Links, linked: Array, motion: Motion, free: int) -> tuple[Array, Array]:
    """Robust least squares for the first `free` parameters of each plane.

    A link `L` from plane `a` to plane `b` asks for ``T_b L = T_a``, which is linear in the
    parameters. Returns them, ``(Z, P)``, and each region's pull on them, ``(Z, P, regions)``.
    """
    depth, size = len(linked), motion.size
    tether = Link(np.eye(3), _TETHER * np.eye(size), np.zeros((REGIONS**2, size)))
    edges = [*links.items(), *(((z - 1, z), tether) for z in range(1, depth))]
    count = len(edges)
    transforms = np.array([link.transform for _, link in edges])
    information = np.array([link.information for _, link in edges])
    targets = motion.parameters((np.eye(3) - transforms)[:, :2])
    pulls = np.array([link.pulls.T for _, link in edges]).reshape(count * size, -1)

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

    parameters, spread = np.zeros((depth, size)), np.zeros((depth, size, REGIONS**2))
    parameters[unknown], spread[unknown] = solution, factors.solve(weighted @ pulls)
    return parameters, spread
