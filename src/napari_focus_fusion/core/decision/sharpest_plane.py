"""The one sharpest whole plane of a stack, as screening microscopes pick it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..base.run import Run
from ..base.window import BLOCK, Window
from ..filters import block_means, gaussian
from ..stack.planes import Planes, grey_crops, nearest_planes
from .sheet import FromFocus
from .strategy import Decision, Solution, beyond_the_stack

# Another peak may be the far side of the focus if it has this part of the highest one's rise...
_SECOND_PEAK = 0.25
# ...and its detail has at most this correlation with that one's.
_REVERSED = -0.2
# Next to the highest plane, one that has this part of its rise may be the sharper of the two.
_NEARLY = 0.9


@dataclass(frozen=True)
class ChosenPlane(Solution):
    """The plane, counted among those that take part."""

    plane: int


@dataclass(frozen=True)
class SharpestPlane(FromFocus):
    """The steps that give every pixel the same plane. It is no relief, so it has no confidence."""

    def patch_side(self, planes: Planes) -> int:
        """Large patches, since only their sum counts."""
        return BLOCK // planes.bin_side

    def scan(self, planes: Planes, survey: Any, window: Window, prefer: str, run: Run) -> Array:
        """The mean root of each patch's focus, in every plane."""

        def focus(z: int) -> Array:
            pixels = self.measure(planes, survey, z, window, run)["focus"]
            return block_means(pixels, self.patch_side(planes), roots=True)

        return np.dstack(list(run.map(focus, range(planes.depth))))

    def solve(
        self, planes: Planes, survey: Any, table: Array, prefer: str, run: Run
    ) -> ChosenPlane:
        """Choose the plane, and warn if it is the first or the last."""
        plane = _focal_plane(planes, table.mean(axis=(0, 1), dtype=np.float64), run)
        end = {0: "first", planes.depth - 1: "last"}.get(plane) if planes.depth > 2 else None
        warnings = (beyond_the_stack(end),) if end else ()
        return ChosenPlane(planes.positions[plane], warnings, plane)

    def refine(
        self,
        planes: Planes,
        survey: Any,
        scan: None,
        solution: ChosenPlane,
        window: Window,
        run: Run,
    ) -> Decision:
        """Give each pixel the chosen plane."""
        index = np.full(window.shape, solution.plane, np.uint16)
        height = np.full(window.shape, solution.heights, np.float32)
        return Decision(index, height, np.zeros_like(height))


def _focal_plane(planes: Planes, scores: Array, run: Run) -> int:
    """The plane that is in focus, which in brightfield is not the one of most contrast.

    A clear cell shows least where it is in focus, and has opposite contrast on the two sides. So
    two peaks that are negatives of each other have the focus midway between them. A stained cell
    has one peak, which lies a little off the focus; its finest detail does not.
    """
    rise, top = scores - scores.min(), int(scores.argmax())
    beside = np.pad(rise, 1)
    peaks = (rise >= np.maximum(beside[:-2], beside[2:])) & (rise > _SECOND_PEAK * rise[top])
    others = [int(z) for z in np.flatnonzero(peaks) if abs(z - top) > 1]
    if others:
        other = max(others, key=lambda z: rise[z])
        ours, theirs = run.map(lambda z: _band(planes, z, 0.8, 3.0), [top, other])
        if (ours * theirs).sum() < _REVERSED * np.sqrt((ours**2).sum() * (theirs**2).sum()):
            middle = planes.positions[[top, other]].mean()
            either = nearest_planes(middle + np.array([-0.1, 0.1]), planes.positions)
            return int(either[rise[either].argmin()])
    near = [z for z in range(planes.depth) if abs(z - top) <= 1 and rise[z] >= _NEARLY * rise[top]]
    finest = run.map(lambda z: np.abs(_band(planes, z, 0.5, 1.0)).mean(), near)
    return near[int(np.argmax(list(finest)))]


def _band(planes: Planes, z: int, narrow: float, wide: float) -> Array:
    """A signed difference of Gaussians, over a sample of the plane."""
    crops = [gaussian(crop, narrow) - gaussian(crop, wide) for crop in grey_crops(planes, z)]
    return np.nan_to_num(np.concatenate(crops, axis=None, dtype=np.float64))
