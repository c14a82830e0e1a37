"""Finding the transform of every plane of a stack."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..errors import check_choice
from ..planes import Planes
from ..run import Run
from .cells import CELL
from .dust import find_dust, without
from .fit import Link
from .link import link_planes
from .motion import PARAMETERS, SHIFTS, Motion
from .network import adjust, linked_planes
from .pyramid import Pyramid, build_pyramid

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
    links = _link_stack(planes, motion, run) if min(planes.shape) >= CELL else {}
    # A solitary object cannot show whether the magnification changes.
    shifts = {pair: link.shift_only for pair, link in links.items() if link.shift_only}
    if len(shifts) > len(links) / 2:
        links, motion = shifts, Motion(SHIFTS, planes.shape)
    if not links:
        return Alignment(np.tile(np.eye(3), (planes.depth, 1, 1)), tuple(range(1, planes.depth)))
    linked = linked_planes(links, planes.depth)
    return Alignment(adjust(links, linked, motion), tuple(np.flatnonzero(~linked).tolist()))


def _partners(z: int) -> list[int]:
    """The earlier planes that plane `z` is linked to."""
    lags = (1, _SKIP, _BATCH) if z % (_BATCH // 2) == 0 else (1, _SKIP)
    return sorted({max(z - lag, 0) for lag in lags} - {z})


def _link_stack(planes: Planes, motion: Motion, run: Run) -> dict[tuple[int, int], Link]:
    depth = planes.depth
    spread = sorted({int(z) for z in np.linspace(0, depth - 1, _DUST_SAMPLES)})
    batches = [range(z, min(z + _BATCH, depth)) for z in range(0, depth, _BATCH)]
    sampling, *steps = run.split(len(spread) / 2, *map(len, batches))
    build = partial(build_pyramid, planes, run=run)
    held: dict[int, Pyramid] = dict(zip(spread, sampling.map(build, spread), strict=True))
    dust = find_dust(list(held.values())) if len(spread) == _DUST_SAMPLES else None

    def register(pair: tuple[int, int]) -> Link | None:
        fixed, moving = held[pair[0]], held[pair[1]]
        if dust is not None and (
            link := link_planes(without(fixed, dust), without(moving, dust), motion)
        ):
            return link
        # What was taken for dust may be a specimen that neither moves nor blurs.
        return link_planes(fixed, moving, motion)

    links = {}
    anchor = 0
    for batch, step in zip(batches, steps, strict=True):
        reading, linking = step.split(1, 1)
        unread = [z for z in batch if z not in held]
        held.update(zip(unread, reading.map(build, unread), strict=True))
        pairs = [(earlier, z) for z in batch for earlier in _partners(z)]
        found = dict(zip(pairs, linking.map(register, pairs), strict=True))
        for z in batch:
            # After a run of bad planes, reach back to the last good one.
            if not any(found[earlier, z] for earlier in _partners(z)):
                if anchor == z or (anchor, z) in found:
                    continue
                found[anchor, z] = run.call(partial(register, (anchor, z)))
                if found[anchor, z] is None:
                    continue
            anchor = z
        links.update({pair: link for pair, link in found.items() if link is not None})
        held = {z: held[z] for z in held if z >= batch.start or z == anchor}
    return links
