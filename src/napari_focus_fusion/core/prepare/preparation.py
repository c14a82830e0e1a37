"""What must be known about a whole stack before any tile of it is fused."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..base.errors import FusionWarning
from ..base.run import Run
from ..filters import block_means
from ..stack.reading import Corrections, StoredStack
from .alignment import align_planes
from .exposure import match_exposures
from .frame import describe_motion
from .grey import ChannelRange, FocusPlanes, clearest, find_ranges
from .reduction import ReducedStack
from .sequence import find_order
from .thumbnail import Thumbnail


@dataclass(frozen=True)
class Preparation:
    """The constants of one stack.

    Attributes
    ----------
    planes
        The planes that take part, in order of focus: all but the excluded, blank and repeated.
    heights
        The place of each on the height axis, counted in planes. They increase.
    ordered
        False if the planes are out of order beyond recovery, so that heights mean nothing.
    blend_constants
        What the blend's own `prepare` found.
    """

    planes: tuple[int, ...]
    heights: tuple[int, ...]
    ordered: bool
    ranges: Sequence[ChannelRange]
    corrections: Corrections
    blend_constants: Any = None
    warnings: tuple[FusionWarning, ...] = ()

    def heights_of(self, numbers: Array) -> Array:
        """The heights of any planes. One that was left out lies in its gap, or with its twin."""
        order = np.argsort(self.planes)
        return np.floor(
            np.interp(numbers, np.take(self.planes, order), np.take(self.heights, order))
        )

    def focus_planes(
        self, stored: StoredStack, channels: range, *, upright: bool = False
    ) -> FocusPlanes:
        """The grey planes on which focus is measured for these channels.

        If `upright`, a channel that decides alone is not inverted to match the others.
        """
        focus = stored.layout.focus_channel
        chosen = [channels[focus]] if isinstance(focus, int) else channels
        ranges = self.ranges
        if upright and len(chosen) == 1:
            ranges = tuple(replace(limits, inverted=False) for limits in ranges)
        return FocusPlanes(stored, ranges, chosen, self.planes, self.corrections, self.ordered)


def prepare(
    stored: StoredStack,
    run: Run,
    *,
    exclude: Sequence[int],
    align: str,
    transforms: Array | None,
    match_exposure: bool | str,
    shape: tuple[int, int] | None = None,
) -> Preparation:
    """Find a stack's intensity scale, order of focus, alignment and exposure.

    All its channels share one alignment, so that they stay registered. Known `transforms`
    are used as they are, and lead to an output of `shape` if that is not the planes' own.
    """
    aligning = align != "none" and transforms is None
    ranging, reading, moving, exposing = run.split(1, 3, 3 * aligning, 1)
    planes = sorted(set(range(stored.layout.depth)) - set(exclude))
    starting = _numba_start()
    ranges = find_ranges(stored, planes, ranging)
    stored.read_ahead(planes, starting.is_alive, ranging)
    reduced = ReducedStack(stored, ranges, reading)
    focus = stored.layout.focus_channel
    channel = focus if isinstance(focus, int) else clearest(ranges)

    def read(z: int) -> Thumbnail:
        if aligning or match_exposure:
            reduced.read(z)
        return Thumbnail.read(stored, z, channel)

    thumbnails = dict(zip(planes, reading.map(read, planes), strict=True))
    order = find_order(planes, list(thumbnails.values()), stored.calibration)
    warnings, sources = order.warnings, _stand_ins(order.planes, thumbnails, stored.layout.depth)
    corrections = Corrections.none(stored.layout.depth)
    if transforms is not None:
        corrections = Corrections(transforms, shape=shape)
    elif aligning:
        found, failed = align_planes(reduced, order.planes, align, moving)
        corrections = Corrections(found[sources])
        blank = {z for z in planes if thumbnails[z].blank} if corrections.changes_planes else set()
        warnings += _not_aligned(sorted(blank.union(order.planes[n] for n in failed)))
    # Without an order, flicker cannot be told from brightness that changes through focus.
    if match_exposure and (order.ordered or match_exposure != "auto"):
        gain, offset = match_exposures(
            reduced, order.planes, corrections, exposing, only_flicker=match_exposure == "auto"
        )
        if (gain != 1).any() or offset.any():
            alpha = [
                (0, 0),
                (0, 0),
                (0, stored.layout.size("S") - gain.shape[2]),
            ]  # Not light.
            gain, offset = np.pad(gain, alpha, constant_values=1), np.pad(offset, alpha)
            corrections = replace(corrections, gain=gain[sources], offset=offset[sources])
    return Preparation(*order[:3], ranges, corrections, warnings=warnings)


@cache
def _numba_start() -> threading.Thread:
    """Call a first kernel. For that numba imports much of itself, while planes can be decoded."""
    thread = threading.Thread(target=block_means, args=[np.zeros((1, 1))], name="numba-start")
    thread.start()
    return thread


def summarise(stacks: Sequence[Preparation], shape: tuple[int, int]) -> str:
    """One line on what is done to the planes of some stacks, whose output has this `shape`."""

    def among(changed: Sequence[object]) -> str:
        return f" in {len(changed)} of {len(stacks)} stacks" if len(changed) < len(stacks) else ""

    used = [(each.corrections, list(each.planes)) for each in stacks]
    moved = [each.transforms[z] for each, z in used if np.ptp(each.transforms[z], axis=0).any()]
    gains = [each.gain[z] for each, z in used if each.gain is not None]
    shuffled = [each for each in stacks if list(each.planes) != sorted(each.planes)]
    parts = [f"put in order of focus{among(shuffled)}"] if shuffled else []
    if moved:
        parts.append(f"aligned{among(moved)} ({describe_motion(moved, shape)})")
    if gains:
        change = max(np.abs(1 / gain - 1).max() for gain in gains)
        amount = f"up to {change:.0%}" if change >= 0.005 else "added light subtracted"
        parts.append(f"exposure evened out{among(gains)} ({amount})")
    return "; ".join(parts).capitalize() or "Planes used as recorded"


def _stand_ins(used: Sequence[int], thumbnails: Mapping[int, Thumbnail], depth: int) -> list[int]:
    """For each plane, the place in `used` of the one whose corrections it takes.

    A plane that was left out can still be painted from. It takes those of the plane that it
    repeats, or else of the nearest in number.
    """
    places = {z: n for n, z in enumerate(used)}

    def stand_in(z: int) -> int:
        if z in thumbnails and thumbnails[z].contrast:
            return places[min(used, key=lambda other: thumbnails[z].distance(thumbnails[other]))]
        return int(np.abs(np.subtract(used, z + 0.1)).argmin())

    return [places[z] if z in places else stand_in(z) for z in range(depth)]


def _not_aligned(planes: Sequence[int]) -> tuple[FusionWarning, ...]:
    text = (
        f"{'Planes' if len(planes) > 1 else 'Plane'} {', '.join(map(str, planes))} could not be "
        "aligned, for lack of detail in common with the others, and took the motion of the planes "
        "around. Check the result, or exclude what is blank."
    )
    return (FusionWarning(text),) if planes else ()
