"""What must be known about a whole stack before any tile of it is fused."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..base.errors import FusionWarning
from ..base.run import Run
from ..base.window import Window
from ..stack.reading import Corrections, StoredStack
from ..stack.warp import warp_window
from .alignment import align_planes, describe_motion
from .exposure import estimate_exposure
from .grey import FocusPlanes
from .ranges import ChannelRange, clearest, find_ranges
from .reduction import ReducedStack
from .registration import level_transforms
from .sequence import Thumbnail, find_order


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
        return FocusPlanes(stored, ranges, chosen, self.planes, self.corrections)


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
    ranges = find_ranges(stored, planes, ranging)
    reduced = ReducedStack(stored, ranges, reading)
    focus = stored.layout.focus_channel
    channel = focus if isinstance(focus, int) else clearest(ranges)

    def read(z: int) -> Thumbnail:
        if aligning or match_exposure:
            reduced.read(z)
        return Thumbnail.read(stored, z, channel)

    order = find_order(planes, list(reading.map(read, planes)), stored.calibration)
    unchanged = Corrections.none(stored.layout.depth)
    found = Preparation(*order[:3], ranges, unchanged, warnings=order.warnings)
    if transforms is not None:
        found = replace(found, corrections=Corrections(transforms, shape=shape))
    if aligning:
        found = _aligned(reduced, found, align, moving)
    # Without an order, flicker cannot be told from brightness that changes through focus.
    if match_exposure and (order.ordered or match_exposure != "auto"):
        found = _evenly_exposed(stored, reduced, found, match_exposure == "auto", exposing)
    return found


def align_only(stored: StoredStack, run: Run, *, exclude: Sequence[int], align: str) -> Preparation:
    """The first steps of `prepare`, as far as the transforms."""
    return prepare(stored, run, exclude=exclude, align=align, transforms=None, match_exposure=False)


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


def _for_every_plane(values: Array, planes: Sequence[int], depth: int) -> Array:
    """Give a plane that was left out the values of the next in number that was not."""
    order = np.argsort(planes)
    nearest = np.searchsorted(planes, range(depth), sorter=order)
    return values[order[np.minimum(nearest, len(planes) - 1)]]


def _aligned(reduced: ReducedStack, found: Preparation, model: str, run: Run) -> Preparation:
    transforms, failed = align_planes(reduced, found.planes, model, run)
    transforms = _for_every_plane(transforms, found.planes, len(found.corrections.transforms))
    warnings = found.warnings
    if failed:
        numbers = ", ".join(map(str, sorted(found.planes[n] for n in failed)))
        text = (
            f"{'Planes' if len(failed) > 1 else 'Plane'} {numbers} could not be aligned, for lack "
            "of detail in common with the others, and took the motion of the planes around. "
            "Check the result, or exclude what is blank."
        )
        warnings += (FusionWarning(text),)
    return replace(found, corrections=Corrections(transforms), warnings=warnings)


def _evenly_exposed(
    stored: StoredStack, reduced: ReducedStack, found: Preparation, only_flicker: bool, run: Run
) -> Preparation:
    corrections = found.corrections
    to_plane, from_plane = level_transforms(reduced.colour_step)
    window = Window.whole(corrections.shape or reduced.shape).binned(reduced.colour_step)

    def aligned(n: int) -> Array:
        colours = reduced.colours(z := found.planes[n])
        if not corrections.moves(z) and colours.shape[2:] == window.shape:
            return colours
        picture, transform = colours.transpose(2, 3, 0, 1), corrections.transforms[z]
        transform = from_plane @ transform @ to_plane if corrections.moves(z) else transform
        moved, inside = warp_window(
            lambda w: picture[w.slices], transform, window, colours.shape[2:]
        )
        moved = moved.transpose(2, 3, 0, 1)
        return moved if inside is None else np.where(inside, moved, np.float32("nan"))

    # The reduced planes are in units of each channel's range.
    low, span = np.array([(r.low, r.span) if r.span else (0, 1) for r in found.ranges]).T
    gain, offset = estimate_exposure(
        aligned, len(found.planes), run, -low / span if only_flicker else None
    )
    if (gain == 1).all() and not offset.any():
        return found
    offset = offset * span[:, None] + (1 - gain) * low[:, None]
    alpha = [(0, 0), (0, 0), (0, stored.layout.size("S") - gain.shape[2])]  # It is not light.
    gain, offset = (
        _for_every_plane(
            np.pad(values, alpha, constant_values=neutral), found.planes, stored.layout.depth
        )
        for values, neutral in ((gain, 1), (offset, 0))
    )
    return replace(found, corrections=replace(corrections, gain=gain, offset=offset))
