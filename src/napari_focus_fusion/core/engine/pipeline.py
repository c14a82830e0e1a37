"""The steps that fuse one position of the input. `steps.py` puts them in order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..base import budgets
from ..base.arrays import Array, cast_like, to_numpy
from ..base.errors import FusionError, FusionWarning
from ..base.run import Run
from ..base.window import Window
from ..compose.base import Choice
from ..decision.strategy import Solution
from ..filters import repeat_blocks
from ..heights import height_axis
from ..prepare.preparation import Preparation
from ..settings import FusionSettings
from ..stack.planes import Planes, binned
from ..stack.reading import CorrectedStack, StoredStack
from .spill import Spilled


@dataclass(frozen=True)
class Survey:
    """What the method found in the whole stack, and the `side` of the bins that it saw."""

    side: int
    findings: Any


class Pipeline:
    """The steps for the `channels` of one stack that share a decision.

    Unless the result is to be `judged`, its confidence is not made, and is NaN.
    """

    def __init__(
        self,
        stored: StoredStack,
        channels: range,
        prepared: Preparation,
        settings: FusionSettings,
        judged: bool,
    ) -> None:
        self._judged = judged
        self._grey = prepared.focus_planes(stored, channels, upright=settings.method.is_taught)
        self._axis = _height_axis(stored, prepared.heights)
        self._grey.positions = self._axis.take(prepared.heights).astype(np.float32)
        self._pixels = CorrectedStack(stored, prepared.corrections, channels)
        self._prepared = prepared
        self._settings = settings
        self._method = settings.strategy
        self._blend = settings.composer

    @property
    def focus_planes(self) -> Planes:
        """The grey planes that the method sees, before any binning."""
        return self._grey

    def survey(self, run: Run) -> Survey:
        """Let the method see the whole stack."""
        looking, surveying = _bounded(run, Window.whole(self._grey.shape)).split(1, 9)
        planes = binned(self._grey, side := self._method.bin_side(self._grey, looking))
        return Survey(side, self._method.survey(planes, surveying))

    def scan(self, survey: Survey, tile: Window, run: Run) -> Any:
        """Stream the planes past the bins of a tile, and the margin that `finish` needs."""
        planes, window = self._with_margin(survey, tile)
        prefer = self._settings.prefer
        return self._method.scan(planes, survey.findings, window, prefer, _bounded(run, tile))

    def tabulate(self, survey: Survey, scan: Any, tile: Window, run: Run) -> Array:
        """Reduce a tile's scan to what `solve` needs."""
        planes, window = self._with_margin(survey, tile)
        side = self._method.patch_side(planes)
        own = tile.binned(survey.side * side).within(window.binned(side))
        return self._method.tabulate(planes, scan)[own].copy()

    def spill(self, scan: Any, run: Run) -> Spilled:
        """Put a scan aside until its tile is finished."""
        return Spilled(scan)

    def solve(
        self, survey: Survey, tiles: Sequence[Window], tables: Sequence[Array], run: Run
    ) -> Solution:
        """Join the tiles' tables, and decide the patches of the whole plane."""
        planes = binned(self._grey, survey.side)
        side = survey.side * self._method.patch_side(planes)
        patches = Window.whole(self._grey.shape).binned(side)
        table = np.empty((*patches.shape, tables[0].shape[2]), np.float32)
        for tile, part in zip(tiles, tables, strict=True):
            table[tile.binned(side).slices] = part
        found = self._method.solve(planes, survey.findings, table, self._settings.prefer, run)
        return replace(found, warnings=self._prepared.warnings + found.warnings)

    def finish(
        self, survey: Survey, scan: Any, solution: Solution, tile: Window, run: Run
    ) -> dict[str, Array]:
        """Decide the pixels of a tile, and compose them. Returns its image and its maps by name."""
        refining, composing = run.split(1, 3)
        choice, maps = self._refine(survey, scan, solution, tile, refining)
        maps["image"], maps["index_map"] = self._compose(choice, tile, composing)
        return {name: values[tile.within(choice.window)] for name, values in maps.items()}

    def _refine(
        self, survey: Survey, scan: Any, solution: Solution, tile: Window, run: Run
    ) -> tuple[Choice, dict[str, Array]]:
        """What the blend needs of a tile and its margin, and the other maps by name."""
        scan = scan.load() if isinstance(scan, Spilled) else scan
        if scan is None and self._method.refines_scan:
            scan = self.scan(survey, tile, run)
        planes, window = self._with_margin(survey, tile)
        decision = self._method.refine(
            planes, survey.findings, scan, solution, window, _bounded(run, tile)
        )
        around = tile.grown(self._blend.reach, self._grey.shape)

        def unbinned(values: Array) -> Array:
            return repeat_blocks(values, around.in_bins(window, survey.side), survey.side)

        numbers = np.array(self._prepared.planes, np.uint16)
        renumbered = not np.array_equal(numbers, range(self._pixels.depth))

        def numbered(index: Array) -> Array:
            return unbinned(numbers.take(index) if renumbered else index.astype(np.uint16))

        height = np.clip(decision.height, 0, planes.positions[-1])
        if not np.array_equal(self._axis, steps := np.arange(len(self._axis))):
            height = np.interp(height, self._axis, steps).astype(np.float32)
        height, confidence = unbinned(height), unbinned(decision.confidence)
        if not self._prepared.ordered:
            confidence = np.zeros_like(confidence)
        index = numbered(decision.index)
        choice = Choice(around, self._prepared.planes, index, height, confidence, index)
        stages = {name: numbered(at) for name, at in decision.stages.items()}
        return choice, {"height": height, "confidence": confidence, **stages}

    def warnings(self, solution: Solution, run: Run) -> tuple[FusionWarning, ...]:
        """What was doubtful about this position."""
        return solution.warnings

    def recompose(self, index: Any, window: Window, run: Run, *measured: Array) -> Array:
        """The (Y, X, C, S) pixels of a window, for a 2-D index map of the whole plane.

        The map's axes are in the input's order, and so are any `measured` height and confidence.
        For a slab the map holds heights.
        """
        layout = self._pixels.stored.layout
        around = window.grown(self._blend.reach, self._pixels.shape, snap=self._blend.grid)
        turned = layout.axes.index("X") < layout.axes.index("Y")
        index, *maps = (to_numpy((m.T if turned else m)[around.slices]) for m in (index, *measured))
        if self._settings.slab:
            index, maps = np.zeros_like(index), [_checked_height(index, layout.depth)]
        choice = Choice(around, self._prepared.planes, _checked_index(index, layout.depth), *maps)
        return self._compose(choice, window, run)[0][window.within(around)]

    def _compose(self, choice: Choice, wanted: Window, run: Run) -> tuple[Array, Array]:
        choice = replace(choice, heights=self._prepared.heights, wanted=wanted)
        constants = self._prepared.blend_constants
        dtype = self._blend.dtype(self._pixels.stored.image_dtype)
        run = _bounded(run, choice.window)
        image, index = self._blend.compose(self._pixels, constants, choice, run)
        # Integers that were masked in every plane have no NaN to become.
        return image if image.dtype == dtype else cast_like(np.nan_to_num(image), dtype), index

    def measure(self, survey: Survey, z: int, window: Window, run: Run) -> dict[str, Array]:
        """The method's maps of one plane. They are zero for a plane that was left out."""
        planes = self._prepared.planes
        if z not in planes:
            stages = self._settings.method.plane_stages
            return {name: np.zeros(window.shape, dtype) for name, dtype in stages.items()}
        grey, bins = binned(self._grey, survey.side), window.binned(survey.side)
        maps = self._method.measure(grey, survey.findings, planes.index(z), bins, run)
        maps["focus"] = np.maximum(maps["focus"], 0)
        inner = window.in_bins(bins, survey.side)
        return {name: repeat_blocks(values, inner, survey.side) for name, values in maps.items()}

    def _with_margin(self, survey: Survey, tile: Window) -> tuple[Planes, Window]:
        planes = binned(self._grey, survey.side)
        margin, side = self._method.margin + self._blend.reach, self._method.patch_side(planes)
        return planes, tile.binned(survey.side).grown(margin, planes.shape, snap=side)


def _height_axis(stored: StoredStack, used: Sequence[int]) -> Array:
    """Where each whole height lies: from 0 at the first that is `used`, in their usual step."""
    recorded = stored.calibration.z_positions
    z = height_axis(stored.calibration)[0] if recorded else np.arange(stored.layout.depth)
    distances = np.abs(z - z[0])
    return (distances - distances[used[0]]) / np.median(np.diff(distances.take(used)))


def _checked_index(index: Array, depth: int) -> Array:
    if index.dtype.kind == "f" and not (index == np.rint(index)).all():
        raise FusionError("The index map holds fractions or NaN. Round it to plane numbers.")
    for z in (index.min(), index.max()):
        if not 0 <= z < depth:
            raise FusionError(
                f"The index map names plane {z}, but the planes are 0 to "
                f"{depth - 1}. Use a map that was made for this many planes."
            )
    return index.astype(np.uint16)


def _checked_height(height: Array, depth: int) -> Array:
    for z in (height.min(), height.max()):
        if not -depth <= z < 2 * depth:
            raise FusionError(
                f"The height map holds {z:g}, but the planes are 0 to {depth - 1}. Pass heights "
                "that are counted in planes, such as a result's, with no NaN."
            )
    return height


def _bounded(run: Run, window: Window) -> Run:
    return run.limited(max(budgets.PIXELS_IN_HAND // (window.shape[0] * window.shape[1]), 2))
