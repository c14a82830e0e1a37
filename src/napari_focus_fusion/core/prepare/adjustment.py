"""One robust least-squares fit over all links between planes, so that errors do not add up."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array
from .registration import (
    IDENTITY,
    REGIONS,
    Link,
    Motion,
)

Pair = tuple[int, int]
Links = Mapping[Pair, Link]
_TETHER = 1e-5
"""The information of a link that says: neighbours do not move. It decides only where no other
link does, and then places a plane between its neighbours."""
_REWEIGHTINGS = 4
STANDARD_ERRORS = 4.0
NEGLIGIBLE_PIXELS = 0.3


class Fit(NamedTuple):
    """The quantities of a `Link`, carried along the stack to each plane."""

    parameters: Array
    """``(Z, P)``."""
    defocus_motion: Array
    """``(Z, P)``."""
    influence: Array
    """``(Z, P, regions)``."""

    @property
    def motion(self) -> Array:
        """How much of the apparent motion appears depends on the optics: half is subtracted."""
        return self.parameters - self.defocus_motion / 2

    def evidence(self, linked: Array) -> Array:
        """For each parameter: above 1 if some plane differs from the middle one beyond doubt.

        The error is taken from how much the regions of the plane disagree, summed along the stack.
        Unlike the links' own information, that counts errors which repeat from link to link. Any
        share of the apparent motion may explain motion away.
        """
        change, apparent, influence = (
            field[linked] - field[linked][linked.sum() // 2] for field in self
        )
        unexplained = np.abs(change - apparent / 2) - np.abs(apparent / 2)
        error = np.sqrt((influence**2).sum(axis=2))
        return (unexplained / (NEGLIGIBLE_PIXELS / 2 + STANDARD_ERRORS * error)).max(axis=0)


def adjust(links: Links, linked: Array, motion: Motion, free: int) -> Fit:
    """Robust least squares for the first `free` parameters of each plane.

    A link `L` from plane `a` to plane `b` asks for ``T_b L = T_a``, which is linear in the
    parameters. Those of the first linked plane are 0.
    """
    depth, size = len(linked), motion.size
    tether = Link(IDENTITY, _TETHER * np.eye(size), np.zeros((size, REGIONS**2)), np.zeros(size))
    edges = [*links.items(), *((pair, tether) for pair in pairwise(range(depth)))]
    ends = np.array([pair for pair, _ in edges])
    transforms, information, influence, apparent = (
        np.array([link[field] for _, link in edges]) for field in range(4)
    )
    targets = motion.parameters((IDENTITY - transforms)[:, :2])
    measured = np.dstack([targets, -apparent, -influence])
    carried = motion.parameters(motion.generators @ transforms[:, None]).transpose(0, 2, 1)
    design = np.stack([np.broadcast_to(-np.eye(size), carried.shape), carried], axis=1)[..., :free]
    design[ends == linked.argmax()] = 0

    # No link spans more than one group of planes, so the normal matrix is block tridiagonal.
    span = int(np.ptp(ends, axis=1).max())
    count, (group, place) = -(-depth // span), np.divmod(ends, span)
    weights = np.ones(len(edges))
    for _ in range(_REWEIGHTINGS):
        weighted = design.swapaxes(2, 3) @ (information * weights[:, None, None])[:, None]
        normal = np.zeros((count, 2, span, span, free, free))
        right = np.zeros((count, span, free, measured.shape[2]))
        np.add.at(right, (group, place), weighted @ measured[:, None])
        for i, j in np.ndindex(2, 2):
            upper = group[:, j] >= group[:, i]
            at = (group[:, i], group[:, j] - group[:, i], place[:, i], place[:, j])
            np.add.at(normal, tuple(n[upper] for n in at), (weighted[:, i] @ design[:, j])[upper])
        blocks = normal.swapaxes(3, 4).reshape(count, 2, span * free, -1)
        table = _solve_tridiagonal(
            blocks[:, 0], blocks[:, 1], right.reshape(count, span * free, -1)
        )
        table = table.reshape(count * span, free, -1)[:depth]
        residuals = np.einsum("nepq,neq->np", design, table[ends, :, 0]) - targets
        misfit = np.einsum("np,npq,nq->n", residuals, information, residuals)
        weights = 1 / (1 + misfit / (4 * max(np.median(misfit[: len(links)]), size)))
    table = np.pad(table, [(0, 0), (0, size - free), (0, 0)])
    return Fit(table[..., 0], table[..., 1], table[..., 2:])


def _solve_tridiagonal(diagonal: Array, upper: Array, right: Array) -> Array:
    """Block elimination of a symmetric system, in place. Unknowns that it leaves open are 0.

    SciPy's sparse solvers take longer to import than a stack takes to align.
    """
    side = diagonal.shape[1]
    diagonal = diagonal + np.eye(side) * (diagonal.diagonal(0, 1, 2) == 0)[:, None]
    for n in range(len(diagonal)):
        solved = np.linalg.solve(diagonal[n], np.hstack([upper[n], right[n]]))
        if n + 1 < len(diagonal):
            diagonal[n + 1] -= upper[n].T @ solved[:, :side]
            right[n + 1] -= upper[n].T @ solved[:, side:]
        upper[n], right[n] = solved[:, :side], solved[:, side:]
    for n in reversed(range(len(diagonal) - 1)):
        right[n] -= upper[n] @ right[n + 1]
    return right
