"""The decision rules of the CNNSR paper (Section 4.3): patch by patch, and pair by pair."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ..base.arrays import Array
from ..base.errors import FusionError, FusionWarning, Setting
from ..base.run import Run
from ..base.window import BLOCK, PATCH, Window
from ..decision.peaks import PeakTracker
from ..decision.strategy import Decision, Solution, Strategy
from ..filters import gaussian, interpolate_blocks, repeat_blocks
from ..sparse.activity import patch_activity
from ..sparse.dictionary import Dictionary
from ..sparse.solver import CodingSettings
from ..stack.planes import Planes

MIN_REGION = 0.05
"""The paper's smallest region, as a share of the picture."""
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


@dataclass(frozen=True)
class PaperRules(Strategy):
    """The steps of `CNNSR` with ``rules="paper"``."""

    atoms: Dictionary
    coding: CodingSettings
    rectify: bool
    min_region: float

    plane_stages: ClassVar[Mapping[str, str]] = {"activity": "float32", "focus": "float32"}

    @property
    def stages(self) -> tuple[str, ...]:
        """The larger activity, and the vote."""
        return "initial", "rectified"

    def survey(self, planes: Planes, run: Run) -> PatchDecisions:
        """Code every plane and fuse them pair by pair. Small regions need the whole picture."""
        whole = Window.whole(planes.shape)
        tracker = PeakTracker(whole.patches.shape, planes.positions)

        def plane_activity(z: int) -> Array:
            activity = np.empty(whole.patches.shape, np.float32)
            for tile in whole.tiles(planes.piece_side):
                activity[tile.patches.slices] = self._code(planes.read(z, tile).values, run)
            return activity

        def activities() -> Iterator[Array]:
            for z, activity in enumerate(run.map(plane_activity, range(planes.depth))):
                # The paper has no height. Ours is the peak of the squared activity around a patch.
                tracker.add(z, gaussian(activity**2, 1.0))
                yield activity

        maps, kept = _fold(activities(), planes.shape, self.rectify, self.min_region)
        energy = np.square(kept["initial"], dtype=np.float64)
        erased = energy[2 * kept["final"] < kept["initial"]].sum() / (energy.sum() or 1)
        return PatchDecisions(maps, tracker.decision(), float(erased))

    def measure(
        self, planes: Planes, survey: PatchDecisions, z: int, window: Window, run: Run
    ) -> dict[str, Array]:
        """The activity of one plane at every pixel of a window. It is the focus too."""
        coded = window.grown(0, planes.shape, snap=BLOCK)
        grey, valid = planes.read(z, coded)
        activity = repeat_blocks(self._code(grey, run), window.shifted(-coded.top, -coded.left))
        focus = activity if valid is None else np.where(valid[window.within(coded)], activity, -1)
        return {"activity": activity, "focus": focus}

    def scan(
        self, planes: Planes, survey: PatchDecisions, window: Window, prefer: str, run: Run
    ) -> Decision:
        """Give each pixel of a window the decision of its patch (Eq. 22)."""
        stages = {n: repeat_blocks(m, window).astype(np.uint16) for n, m in survey.maps.items()}
        height = repeat_blocks(survey.peaks.height, window)
        confidence = interpolate_blocks(survey.peaks.confidence, window)
        return Decision(stages.pop("final"), height, confidence, stages)

    def solve(
        self, planes: Planes, survey: PatchDecisions, table: Array, prefer: str, run: Run
    ) -> Solution:
        """Warn if the vote and the removal of small regions have cost much of the detail."""
        solution = super().solve(planes, survey, table, prefer, run)
        if survey.erased <= _MOST_ERASED:
            return solution
        warning = FusionWarning(
            "This method removes small objects, and here it has lost "
            f"{survey.erased:.0%} of the sharp detail. To keep them, use ",
            Setting("method", "cnnsr"),
            ".",
        )
        return replace(solution, warnings=(warning,))

    def _code(self, grey: Array, run: Run) -> Array:
        return patch_activity(grey, self.atoms, self.coding, check=run.check)


def vote(first: Array) -> Array:
    """Give each patch of a boolean map the majority of its 3 × 3 neighbourhood (Eq. 21).

    At the border only the patches that exist vote, and a tie gives True.
    """
    ballots = np.pad(np.where(first, np.int8(1), np.int8(-1)), 1)
    rows = ballots[:-2] + ballots[1:-1] + ballots[2:]
    return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:] >= 0


def remove_small_regions(first: Array, plane_shape: tuple[int, int], min_region: float) -> Array:
    """Invert the 8-connected regions smaller than `min_region` of the plane's pixels (Eq. 23).

    Where such regions make up most of the picture they are no isolated mistakes, and inverting
    them would choose the blurred image. The map is then left as it is.
    """
    from scipy.ndimage import label

    heights, widths = (np.minimum(n - np.arange(0, n, PATCH), PATCH) for n in plane_shape)
    areas = np.outer(heights, widths)
    inside, count = label(first, np.ones((3, 3)))
    outside, _ = label(~first, np.ones((3, 3)))
    regions = np.where(first, inside, outside + count)
    small = (np.bincount(regions.ravel(), areas.ravel()) < min_region * areas.sum())[regions]
    return first if 2 * areas[small].sum() > areas.sum() else first ^ small


def fold_pairs(
    activities: Iterable[Array],
    plane_shape: tuple[int, int],
    *,
    rectify: bool = True,
    min_region: float = MIN_REGION,
) -> dict[str, Array]:
    """Fuse the first two planes, then the result with the third, and so on.

    Parameters
    ----------
    activities
        The patch activity of each plane in turn. Only one is held at a time.
    plane_shape
        The rows and columns of pixels, since patches at the border may be partial.
    rectify
        Whether to take the 3 × 3 vote.
    min_region
        The share of the picture below which a region is removed; 0 removes none.

    Returns
    -------
    dict
        The plane of each patch (int32) when every pair is decided by the larger activity alone
        (``"initial"``), with the vote (``"rectified"``), and with small regions removed as well
        (``"final"``). For two planes these are the paper's maps, with 0 for its image A.

    Notes
    -----
    The fused image is not coded again: each patch keeps the activity of the plane it came from.
    A blank plane, with no activity anywhere, takes no part unless all are blank.
    """
    return _fold(activities, plane_shape, rectify, min_region)[0]


def _fold(
    activities: Iterable[Array], plane_shape: tuple[int, int], rectify: bool, min_region: float
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The maps of `fold_pairs`, and the activity of the patches that each has chosen."""

    def decide(stage: str, first: Array) -> Array:
        if rectify and stage != "initial":
            first = vote(first)
        if min_region > 0 and stage == "final":
            first = remove_small_regions(first, plane_shape, min_region)
        return first

    index: dict[str, Array] = {}
    fused: dict[str, Array] = {}
    only_blanks = True
    for z, activity in enumerate(activities):
        blank = not activity.any()
        for stage in ("initial", "rectified", "final"):
            if z == 0 or (only_blanks and not blank):
                index[stage], fused[stage] = np.full(activity.shape, z, np.int32), activity
            elif not blank:
                keep = decide(stage, fused[stage] >= activity)  # Eq. 19
                index[stage][~keep] = z
                fused[stage] = np.where(keep, fused[stage], activity)
        only_blanks &= blank
    if not index:
        raise FusionError("There are no planes to fuse. Pass at least one.")
    return index, fused
