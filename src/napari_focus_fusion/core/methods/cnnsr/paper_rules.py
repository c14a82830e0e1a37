"""The paper's rules (Section 4.3) for whole stacks: every decision is made on the patch grid."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...base.arrays import Array
from ...base.errors import FusionWarning, Setting
from ...base.run import Run
from ...base.window import BLOCK, Window
from ...decision.base import Decision
from ...decision.peaks import PeakTracker
from ...filters import gaussian, interpolate_blocks, repeat_blocks
from ...stack.planes import Planes
from .detail import Coder
from .rectification import fold_with_activity

_MOST_ERASED = 0.25  # Specimens that fill the picture lose up to 0.15; sparse beads lose all.


@dataclass(frozen=True)
class PatchDecisions:
    """The paper's map after each step, and the peak of each patch's activity.

    `erased` is the share of the sharpest patches' energy that lay in those which the rules gave
    to a plane of less than half their activity.
    """

    maps: dict[str, Array]
    peaks: Decision
    erased: float


def survey(
    planes: Planes, code: Coder, rectify: bool, min_region: float, run: Run
) -> PatchDecisions:
    """Code every plane and fuse them pair by pair. Small regions need the whole picture."""
    whole = Window.whole(planes.shape)
    tracker = PeakTracker(whole.patches.shape)

    def plane_activity(z: int) -> Array:
        activity = np.empty(whole.patches.shape, np.float32)
        for tile in whole.tiles(planes.piece_side):
            activity[tile.patches.slices] = code(planes.read(z, tile).values)
        return activity

    def activities() -> Iterator[Array]:
        for z, activity in enumerate(run.map(plane_activity, range(planes.depth))):
            # The paper has no height. Ours is the peak of the squared activity around a patch.
            tracker.add(z, gaussian(activity**2, 1.0))
            yield activity

    maps, kept = fold_with_activity(activities(), planes.shape, rectify, min_region)
    energy = np.square(kept["initial"], dtype=np.float64)
    erased = energy[2 * kept["final"] < kept["initial"]].sum() / (energy.sum() or 1)
    return PatchDecisions(maps, tracker.decision(), float(erased))


def doubts(decided: PatchDecisions) -> tuple[FusionWarning, ...]:
    """A warning, if the vote and the removal of small regions have cost much of the detail."""
    if decided.erased <= _MOST_ERASED:
        return ()
    return (
        FusionWarning(
            "This method removes small objects, and here it has lost "
            f"{decided.erased:.0%} of the sharp detail. To keep them, use ",
            Setting("method", "cnnsr"),
            ".",
        ),
    )


def measure(planes: Planes, z: int, window: Window, code: Coder) -> dict[str, Array]:
    """The activity of one plane at every pixel of a window. It is the focus too."""
    coded = window.grown(0, planes.shape, snap=BLOCK)
    grey, valid = planes.read(z, coded)
    activity = repeat_blocks(code(grey), window.shifted(-coded.top, -coded.left))
    focus = activity if valid is None else np.where(valid[window.within(coded)], activity, -1)
    return {"activity": activity, "focus": focus}


def scan(decided: PatchDecisions, window: Window) -> Decision:
    """Give each pixel of a window the decision of its patch (Eq. 22)."""
    stages = {
        name: repeat_blocks(grid, window).astype(np.uint16) for name, grid in decided.maps.items()
    }
    height = repeat_blocks(decided.peaks.height, window)
    confidence = interpolate_blocks(decided.peaks.confidence, window)
    return Decision(stages.pop("final"), height, confidence, stages)
