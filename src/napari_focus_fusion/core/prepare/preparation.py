"""What must be known about a whole stack before any tile of it is fused."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..base.errors import FusionWarning
from ..base.run import Run
from ..base.window import Window
from ..filters import block_means
from ..stack.reading import CorrectedStack, Corrections, StoredStack
from .alignment.frame import describe_motion, in_narrowest_view
from .checks import drift_warnings, flicker_warnings, glance_at, stray_warnings
from .grey import FocusPlanes
from .ranges import ChannelRange, clearest, find_ranges
from .sequence import find_strays

_THUMBNAIL_SIDE = 128


@dataclass(frozen=True)
class Preparation:
    """The constants of one stack.

    Attributes
    ----------
    planes
        The planes that take part: all but those that are excluded or out of sequence.
    blend_constants
        What the blend's own `prepare` found.
    """

    planes: tuple[int, ...]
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
    match_exposure: bool,
    shape: tuple[int, int] | None = None,
) -> Preparation:
    """Find a stack's intensity scale, alignment and exposure.

    All its channels share one alignment, so that they stay registered. Known `transforms`
    are used as they are, and lead to an output of `shape` if that is not the planes' own.
    """
    aligning = align != "none" and transforms is None
    ranging, moving, exposing, checking = run.split(1, 10 * aligning, 4 * match_exposure, 1)
    found = _ranged(stored, exclude, ranging)
    if transforms is not None:
        found = replace(found, corrections=Corrections(transforms, shape=shape))
    if aligning:
        found = _aligned(stored, found, align, moving)
    if match_exposure:
        found = _evenly_exposed(stored, found, exposing)
    # Last, so that a stray plane is corrected like any other, and can be painted from.
    return _checked(stored, found, not aligning and transforms is None, match_exposure, checking)


def align_only(stored: StoredStack, run: Run, *, exclude: Sequence[int], align: str) -> Preparation:
    """The first steps of `prepare`, as far as the transforms."""
    ranging, moving = run.split(1, 10)
    return _aligned(stored, _ranged(stored, exclude, ranging), align, moving)


def summarise(stacks: Sequence[Preparation], shape: tuple[int, int]) -> str:
    """One line on what is done to the planes of some stacks, whose output has this `shape`."""

    def among(changed: Sequence[object]) -> str:
        return f" in {len(changed)} of {len(stacks)} stacks" if len(changed) < len(stacks) else ""

    used = [(each.corrections, list(each.planes)) for each in stacks]
    moved = [each.transforms[z] for each, z in used if np.ptp(each.transforms[z], axis=0).any()]
    gains = [each.gain[z] for each, z in used if each.gain is not None]
    parts = [f"aligned{among(moved)} ({describe_motion(moved, shape)})"] if moved else []
    if gains:
        change = max(np.abs(1 / gain - 1).max() for gain in gains)
        amount = f"up to {change:.0%}" if change >= 0.005 else "added light subtracted"
        parts.append(f"exposure evened out{among(gains)} ({amount})")
    return "; ".join(parts).capitalize() or "Planes used as recorded"


def _ranged(stored: StoredStack, exclude: Sequence[int], run: Run) -> Preparation:
    depth = stored.layout.depth
    planes = tuple(sorted(set(range(depth)) - set(exclude)))
    return Preparation(planes, find_ranges(stored, planes, run), Corrections.none(depth))


def _checked(
    stored: StoredStack, found: Preparation, unaligned: bool, evened: bool, run: Run
) -> Preparation:
    """Leave out planes that are out of sequence, and warn of them, of drift and of flicker."""
    focus = stored.layout.focus_channel
    channel = focus if isinstance(focus, int) else clearest(found.ranges)
    glances = glance_at(stored, found.planes, channel, found.ranges[channel], run)
    strays = {found.planes[n]: found.planes[like] for n, like in find_strays(glances).items()}
    planes = tuple(z for z in found.planes if z not in strays)
    warnings = found.warnings + stray_warnings(strays)
    if unaligned:
        warnings += drift_warnings(stored, planes, channel, run)
    if not evened:
        in_order = [each for n, each in enumerate(glances) if found.planes[n] not in strays]
        warnings += flicker_warnings(in_order)
    corrections = replace(found.corrections, spare=tuple(strays))
    return replace(found, planes=planes, corrections=corrections, warnings=warnings)


def _for_every_plane(values: Array, planes: Sequence[int], depth: int) -> Array:
    """Give a plane that was left out the values of the next one that was not."""
    return values[np.minimum(np.searchsorted(planes, range(depth)), len(planes) - 1)]


def _aligned(stored: StoredStack, found: Preparation, model: str, run: Run) -> Preparation:
    from .alignment.estimate import estimate_transforms

    grey = found.focus_planes(stored, range(stored.layout.size("C")))
    alignment = estimate_transforms(grey, model, run)
    transforms = _for_every_plane(
        in_narrowest_view(alignment.transforms), found.planes, stored.layout.depth
    )
    warnings: tuple[FusionWarning, ...] = ()
    if alignment.failed:
        numbers = ", ".join(str(found.planes[number]) for number in alignment.failed)
        subject = f"Planes {numbers}" if len(alignment.failed) > 1 else f"Plane {numbers}"
        warnings = (
            FusionWarning(
                f"{subject} could not be aligned, for lack of detail in common with the others, "
                "and took the motion of the planes around. Check the result, or exclude "
                "what is blank."
            ),
        )
    return replace(found, corrections=Corrections(transforms), warnings=warnings)


def _evenly_exposed(stored: StoredStack, found: Preparation, run: Run) -> Preparation:
    from .exposure import estimate_exposure

    layout = stored.layout
    aligned = CorrectedStack(stored, found.corrections, range(layout.size("C")))
    side = -(-max(aligned.shape) // _THUMBNAIL_SIDE)

    def thumbnail(number: int) -> Array:
        small = np.empty(
            (*(-(-size // side) for size in aligned.shape), np.prod(aligned.sample_shape)),
            np.float32,
        )
        for tile in Window.whole(aligned.shape).tiles(stored.piece_side // side * side):
            pixels, inside = aligned.read(found.planes[number], tile)
            for k, values in enumerate(np.moveaxis(pixels.reshape(*tile.shape, -1), 2, 0)):
                means = block_means(
                    values if inside is None else np.where(inside, values, np.nan), side
                )
                cells = Window.whole(means.shape).shifted(tile.top // side, tile.left // side)
                small[(*cells.slices, k)] = np.where(np.isfinite(means), means, np.nan)
        return small

    exposure = estimate_exposure(thumbnail, len(found.planes), run)
    gain, offset = (
        _for_every_plane(values, found.planes, layout.depth).reshape(-1, *aligned.sample_shape)
        for values in (exposure.gain, exposure.offset)
    )
    if layout.size("S") in (2, 4):
        gain[..., -1], offset[..., -1] = 1, 0  # Alpha is not light.
    if (gain == 1).all() and not offset.any():
        return found
    return replace(found, corrections=replace(found.corrections, gain=gain, offset=offset))
