"""The decision rules of the CNNSR paper (Section 4.3), on the grid of patches."""

from collections.abc import Iterable

import numpy as np

from ...base.arrays import Array
from ...base.errors import FusionError
from ...base.window import PATCH

MIN_REGION = 0.05
"""The paper's smallest region, as a share of the picture."""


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
    return fold_with_activity(activities, plane_shape, rectify, min_region)[0]


def fold_with_activity(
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
