"""The steps by which the plane of each pixel is decided, and what they hand to one another."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from ..base.arrays import Array
from ..base.errors import FusionWarning
from ..base.run import Run
from ..base.window import PATCH, Window
from ..filters import block_means, inpaint, interpolate_blocks, local_variance
from ..stack.planes import Planes

_FEWEST_PLANES_FOR_RANGE_WARNING = 5


@dataclass(frozen=True)
class Decision:
    """The maps of one window, all of its shape.

    Attributes
    ----------
    index
        The chosen plane, uint16.
    height
        The place of best focus among `Planes.positions`, float32.
    confidence
        Float32, from 0 (no plane stands out) to 1.
    stages
        The plane that each earlier step had chosen, by the step's name, in order.
    """

    index: Array
    height: Array
    confidence: Array
    stages: Mapping[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class Solution:
    """What was decided for the whole plane at once: at least a height for every patch."""

    heights: Array
    warnings: tuple[FusionWarning, ...]


class Strategy(ABC):
    """How to measure focus and how to decide. The engine takes the steps in this order.

    =========  ===============  =============================================================
    survey     once per stack   finds constants, such as the noise
    scan       once per tile    streams the planes past, and follows each pixel's focus
    tabulate   once per tile    reduces the scan to a few numbers for each patch
    solve      once per stack   sees that table of the whole plane, and decides the patches
    refine     once per tile    makes the maps of the pixels
    =========  ===============  =============================================================

    A pixel's outcome must not depend on the window that it was asked for in, bit for bit: a step
    widens the window by the context that it needs, and crops what it returns. Memory must not
    grow with the number of planes.

    The last three steps have defaults, for a `scan` that returns a `Decision`. They keep its index
    map, and inpaint the heights of places without texture.
    """

    plane_stages: ClassVar[Mapping[str, str]]
    """The name and dtype of each map that `measure` returns. One is ``"focus"``."""
    margin: ClassVar[int] = PATCH
    """How many pixels at the rim of its window `refine` may get wrong."""
    refines_scan: ClassVar[bool] = True
    """Whether `refine` needs the scan. If not, it gets None."""

    @property
    @abstractmethod
    def stages(self) -> tuple[str, ...]:
        """The keys of `Decision.stages`, which lazy results must know in advance."""

    @property
    def is_taught(self) -> bool:
        """Whether its focus counts only the texture that the user wants."""
        return False

    def bin_side(self, planes: Planes, run: Run) -> int:
        """1, 2 or 4: every later step gets planes whose pixels are binned by this much."""
        return 1

    def patch_side(self, planes: Planes) -> int:
        """The side of the table's patches. Windows start and end on their grid."""
        return PATCH

    @abstractmethod
    def survey(self, planes: Planes, run: Run) -> Any:
        """Find what is global to the stack. The outcome is picklable, and not changed later."""

    @abstractmethod
    def measure(
        self, planes: Planes, survey: Any, z: int, window: Window, run: Run
    ) -> dict[str, Array]:
        """Make the maps of `plane_stages` for one plane.

        ``"focus"`` is float32, at least 0, larger where sharper, and −1 where the plane has
        no data.
        """

    @abstractmethod
    def scan(self, planes: Planes, survey: Any, window: Window, prefer: str, run: Run) -> Any:
        """Find the sharpest plane of each pixel. `prefer` is "none", "near" or "far"."""

    def tabulate(self, planes: Planes, scan: Any) -> Array:
        """The (rows, columns, numbers) table of the scanned window's patches."""
        # The trace of plain confidence settles a stack in which nothing at all is reliable.
        weight = reliability(scan.confidence) + np.float32(1e-6) * scan.confidence
        sure = scan.confidence > 0.5
        ends = (sure & (scan.index == z) for z in (0, planes.depth - 1))
        return np.dstack([block_means(m) for m in (weight, weight * scan.height, sure, *ends)])

    def solve(self, planes: Planes, survey: Any, table: Array, prefer: str, run: Run) -> Solution:
        """Decide the patches, from the table of the whole plane."""
        weight, weighted, sure, first, last = np.moveaxis(table, 2, 0)
        # A few reliable pixels alone in a patch are more likely noise than specimen.
        support = np.minimum(4 * weight, 1)
        heights = inpaint(support * weighted, support * weight)
        return Solution(heights, range_warnings(sure, first, last, planes.depth))

    def refine(
        self, planes: Planes, survey: Any, scan: Any, solution: Any, window: Window, run: Run
    ) -> Decision:
        """Decide the pixels of the window that was scanned."""
        around = interpolate_blocks(solution.heights, window)
        height = around + reliability(scan.confidence) * (scan.height - around)
        # The exact place of a jump is never known.
        confidence = scan.confidence / (1 + local_variance(height, 1.5))
        return Decision(scan.index, height, confidence, scan.stages)


def reliability(prominence: Array) -> Array:
    """How far the height of a focus peak is believed: not at all at the prominence of noise."""
    ramp = np.clip((prominence - np.float32(0.125)) / np.float32(0.35), 0, 1)
    return ramp * ramp


def range_warnings(sure: Array, first: Array, last: Array, depth: int) -> tuple[FusionWarning, ...]:
    """Warn if much of what is `sure` to be specimen is sharpest in the `first` or `last` plane."""
    specimen = sure.mean(dtype=np.float64)
    if depth < _FEWEST_PLANES_FOR_RANGE_WARNING or specimen < 0.01:
        return ()
    return tuple(
        beyond_the_stack(end)
        for end, there in (("first", first), ("last", last))
        if there.mean(dtype=np.float64) > max(0.3, 2.4 / depth) * specimen
    )


def beyond_the_stack(end: str) -> FusionWarning:
    """The warning that the focus lies at the "first" or the "last" plane."""
    return FusionWarning(
        f"Much of the specimen is sharpest in the {end} plane, so its focus may lie beyond the "
        "stack, and heights there are cut off. Record more planes at that end."
    )
