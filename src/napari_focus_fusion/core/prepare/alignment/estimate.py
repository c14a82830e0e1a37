"""Finding the transform of every plane of a stack."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...base.arrays import Array
from ...base.errors import check_choice
from ...base.run import Run
from ...stack.planes import Planes
from .cells import CELL
from .dust import find_dust, without
from .fit import Link
from .link import link_planes
from .motion import PARAMETERS, Motion
from .network import adjust, linked_planes
from .pyramid import Pyramid, build_pyramid

Pair = tuple[int, int]

_BATCH = 8
_SKIP = 3
_DUST_SAMPLES = 5


class Alignment(NamedTuple):
    """Where each plane belongs."""

    transforms: Array
    """``(Z, 3, 3)`` float64, from the plane to the output in ``(y, x, 1)``."""
    failed: tuple[int, ...]
    """The planes that could not be registered, and were placed by their neighbours."""


def estimate_transforms(planes: Planes, model: str, run: Run) -> Alignment:
    """Register the planes of a stack to its first one.

    Parameters
    ----------
    planes : Planes
        Each is read once, and only small copies of a few are held.
    model : {"translation", "similarity", "affine"}
        The motion to look for.
    run : Run
        Its number of workers does not affect the result.

    Returns
    -------
    Alignment
        The first plane that did not fail has the identity. So have all planes, exactly, if no
        motion stands out from the error of measuring it.

    Notes
    -----
    Only planes that are near one another look alike, so each is linked to a few earlier ones.
    One least-squares fit over all links then keeps errors from adding up, and bridges planes
    that are black or out of sequence.
    """
    check_choice("The alignment model", model, PARAMETERS)
    motion = Motion(PARAMETERS[model], planes.shape)
    linker = _Linker(planes, motion)
    if min(planes.shape) >= CELL:
        linker.link_all(run)
    links = linker.links
    if not links:
        return Alignment(np.tile(np.eye(3), (planes.depth, 1, 1)), tuple(range(1, planes.depth)))
    linked = linked_planes(links, planes.depth)
    return Alignment(adjust(links, linked, motion), tuple(np.flatnonzero(~linked).tolist()))


class _Linker:
    """Links the planes of a stack in order, holding only those that it still needs."""

    def __init__(self, planes: Planes, motion: Motion) -> None:
        self.links: dict[Pair, Link] = {}
        self._planes = planes
        self._motion = motion
        self._held: dict[int, Pyramid] = {}
        self._dust: list[Array] = []
        self._last_linked = 0

    def link_all(self, run: Run) -> None:
        depth = self._planes.depth
        spread = sorted({int(z) for z in np.linspace(0, depth - 1, _DUST_SAMPLES)})
        batches = [range(z, min(z + _BATCH, depth)) for z in range(0, depth, _BATCH)]
        sampling, *steps = run.split(len(spread) / 2, *map(len, batches))
        self._read(spread, sampling)
        if len(spread) == _DUST_SAMPLES:
            self._dust = find_dust(list(self._held.values()))
        for batch, step in zip(batches, steps, strict=True):
            self._link_batch(batch, step)
            self._held = {
                z: held
                for z, held in self._held.items()
                if z >= batch.start or z == self._last_linked
            }

    def _link_batch(self, batch: range, run: Run) -> None:
        reading, near, far = run.split(1, 1, 1)
        self._read(batch, reading)
        self._link([(z - 1, z) for z in batch if z > 0], near)
        self._link([(earlier, z) for z in batch for earlier in _far_partners(z)], far)
        for z in batch:
            partners = [z - 1, *_far_partners(z)]
            # After a run of bad planes, reach back to the last good one.
            if not self._joins(partners, z) and self._last_linked not in (*partners, z):
                partners = [self._last_linked]
                self._link([(self._last_linked, z)], far)
            if self._joins(partners, z):
                self._last_linked = z

    def _joins(self, partners: Sequence[int], z: int) -> bool:
        return any((earlier, z) in self.links for earlier in partners)

    def _read(self, numbers: Sequence[int], run: Run) -> None:
        unread = [z for z in numbers if z not in self._held]
        pyramids = run.map(partial(build_pyramid, self._planes, run=run), unread)
        self._held.update(zip(unread, pyramids, strict=True))

    def _link(self, pairs: Sequence[Pair], run: Run) -> None:
        found = list(zip(pairs, run.map(self._register, pairs), strict=True))
        self.links.update({pair: link for pair, link in found if link is not None})

    def _register(self, pair: Pair) -> Link | None:
        fixed, moving, guess = self._held[pair[0]], self._held[pair[1]], self._chained(*pair)
        if any(mask.any() for mask in self._dust):
            clean = without(fixed, self._dust), without(moving, self._dust)
            if link := link_planes(*clean, self._motion, guess):
                return link
        # What was taken for dust may be a specimen that neither moves nor blurs.
        return link_planes(fixed, moving, self._motion, guess)

    def _chained(self, first: int, last: int) -> Array | None:
        """The product of the links between neighbours, if none is missing."""
        transform = np.eye(3)
        for z in range(first, last):
            if (link := self.links.get((z, z + 1))) is None:
                return None
            transform = link.transform @ transform
        return transform


def _far_partners(z: int) -> list[int]:
    """The earlier planes, other than its neighbour, that plane `z` is linked to."""
    lags = (_SKIP, _BATCH) if z % (_BATCH // 2) == 0 else (_SKIP,)
    return sorted({max(z - lag, 0) for lag in lags} - {z, z - 1})
