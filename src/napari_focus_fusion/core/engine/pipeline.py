"""The steps that fuse one position of the input. `steps.py` puts them in order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..base import budgets
from ..base.arrays import Array, cast_like, to_numpy
from ..base.errors import FusionError, FusionWarning
from ..base.run import Run
from ..base.window import PATCH, Window
from ..compose.base import Choice
from ..decision.base import Decision
from ..decision.fill import (
    Evidence,
    end_shares,
    fill_heights,
    filled_height,
    pool_evidence,
    usable_planes,
)
from ..filters import interpolate_blocks, repeat_blocks
from ..methods.base import SETTLE_REACH
from ..prepare.preparation import Preparation
from ..settings import FusionSettings
from ..sheet.fit import Sheet
from ..sheet.steps import blank_or_not, join_tiles, on_sheet, sheet_ends, sound_tile
from ..stack.planes import Planes, binned
from ..stack.reading import CorrectedStack, StoredStack
from .spill import Spilled

_FEWEST_PLANES_FOR_RANGE_WARNING = 5


@dataclass(frozen=True)
class Survey:
    """What the method found in the whole stack, and the `side` of the bins that it saw."""

    side: int
    findings: Any


@dataclass(frozen=True)
class Relief:
    """A height for every patch, the nearest plane to each that is not blank, and warnings.

    If the specimen is a `sheet`, that decides every pixel.
    """

    heights: Array
    usable_planes: Array
    warnings: tuple[FusionWarning, ...]
    sheet: Sheet | None = None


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
        self._pixels = CorrectedStack(stored, prepared.corrections, channels)
        self._prepared = prepared
        self._settings = settings
        self._method = settings.method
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

    def scan(self, survey: Survey, tile: Window, run: Run) -> Decision:
        """Decide the bins of a tile, and the margin around them that `finish` needs."""
        planes, window = self._with_margin(survey, tile)
        prefer = self._settings.prefer
        return self._method.scan(planes, survey.findings, window, prefer, _bounded(run, tile))

    def pool(self, survey: Survey, decision: Decision, tile: Window, run: Run) -> Evidence:
        """Reduce a tile's decision to what `fill` needs."""
        planes, window = self._with_margin(survey, tile)
        return pool_evidence(decision, tile.binned(survey.side).within(window), planes.depth)

    def spill(self, decision: Decision, run: Run) -> Spilled:
        """Put a decision aside until its tile is finished."""
        return Spilled(decision)

    def sound(self, survey: Survey, tile: Window, run: Run) -> Evidence:
        """For a sheet, in place of `scan` and `pool`: the heights that each patch offers."""
        planes, bins = binned(self._grey, survey.side), tile.binned(survey.side)

        def focus(z: int) -> Array:
            return self._method.measure(planes, survey.findings, z, bins, run)["focus"]

        return sound_tile(focus, planes.depth, bins, self._settings.prefer, _bounded(run, tile))

    def fill(
        self, survey: Survey, tiles: Sequence[Window], pooled: Sequence[Evidence], run: Run
    ) -> Relief:
        """Join the tiles' evidence, and carry heights into the places that have none."""
        patches = Window.whole(self._grey.shape).binned(survey.side).patches
        grid = np.empty((len(pooled[0].patches), *patches.shape), np.float32)
        for tile, evidence in zip(tiles, pooled, strict=True):
            grid[:, *tile.binned(survey.side).patches.slices] = evidence.patches
        depth = self._grey.depth
        if self._settings.sheet is None:
            warnings = self._warnings(survey, end_shares(grid))
            grid = grid[:2].copy()  # For a huge plane, the rest is memory that the fill needs.
            return Relief(fill_heights(grid), usable_planes(pooled, depth), warnings)
        smoothness = self._settings.sheet / (PATCH * survey.side)
        sheet = run.call(lambda: join_tiles(grid, depth, smoothness))
        usable = usable_planes(blank_or_not(pooled), depth)
        warnings = self._warnings(survey, sheet_ends(sheet, depth))
        return Relief(sheet.heights, usable, warnings, sheet)

    def _warnings(self, survey: Survey, ends: tuple[float, float]) -> tuple[FusionWarning, ...]:
        if doubts := self._method.doubts(survey.findings):
            return self._prepared.warnings + doubts
        depth = self._grey.depth
        return self._prepared.warnings + tuple(
            FusionWarning(
                f"Much of the specimen is sharpest in the {end} plane, so its focus may lie "
                "beyond the stack, and heights there are cut off. Record more planes at that end."
            )
            for end, share in zip(("first", "last"), ends, strict=True)
            if depth >= _FEWEST_PLANES_FOR_RANGE_WARNING and share > max(0.3, 2.4 / depth)
        )

    def finish(
        self,
        survey: Survey,
        decision: Decision | Spilled | None,
        relief: Relief,
        tile: Window,
        run: Run,
    ) -> dict[str, Array]:
        """Settle and compose a tile. Returns its image and its maps by name."""
        settling, composing = run.split(1, 3)
        choice, maps = self._settle(survey, decision, relief, tile, settling)
        maps["image"], maps["index_map"] = self._compose(choice, tile, composing)
        return {name: values[tile.within(choice.window)] for name, values in maps.items()}

    def _settle(
        self,
        survey: Survey,
        decision: Decision | Spilled | None,
        relief: Relief,
        tile: Window,
        run: Run,
    ) -> tuple[Choice, dict[str, Array]]:
        """What the blend needs of a tile and its margin, and the other maps by name."""
        decision = decision.load() if isinstance(decision, Spilled) else decision
        planes, window = self._with_margin(survey, tile)
        if relief.sheet is not None:
            decision = on_sheet(relief.sheet, window)
            best = relief.usable_planes[decision.index]
        else:
            decision = decision or self.scan(survey, tile, run)
            height = filled_height(decision, interpolate_blocks(relief.heights, window))
            best, decision = decision.index, replace(decision, height=height)
            decision = self._method.settle(planes, survey.findings, decision, window, run)

        around = tile.grown(self._blend.reach, self._grey.shape)

        def unbinned(values: Array) -> Array:
            return repeat_blocks(values, around.in_bins(window, survey.side), survey.side)

        numbers = np.array(self._prepared.planes, np.uint16)
        left_out = planes.depth < self._pixels.depth

        def numbered(index: Array) -> Array:
            return unbinned(numbers.take(index) if left_out else index.astype(np.uint16))

        index, blank = decision.index, np.delete(numbers, relief.usable_planes).tolist()
        if blank:
            index = np.where(index == best, best, relief.usable_planes[index])
        height = np.clip(decision.height, 0, planes.depth - 1)
        if left_out:
            height = np.interp(height, np.arange(planes.depth), numbers).astype(np.float32)
        if self._judged:
            confidence = decision.judge(run) if decision.judge else decision.confidence
        else:
            confidence = np.broadcast_to(np.float32("nan"), height.shape)
        height, confidence = unbinned(height), unbinned(confidence)
        index, best = numbered(index), numbered(best)
        choice = Choice(around, self._prepared.planes, index, height, confidence, best, blank=blank)
        stages = {name: numbered(at) for name, at in decision.stages.items()}
        return choice, {"height": height, "confidence": confidence, **stages}

    def warnings(self, relief: Relief, run: Run) -> tuple[FusionWarning, ...]:
        """What was doubtful about this position."""
        return relief.warnings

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
        choice = replace(choice, wanted=wanted)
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
            stages = self._method.plane_stages
            return {name: np.zeros(window.shape, dtype) for name, dtype in stages.items()}
        grey, bins = binned(self._grey, survey.side), window.binned(survey.side)
        maps = self._method.measure(grey, survey.findings, planes.index(z), bins, run)
        maps["focus"] = np.maximum(maps["focus"], 0)
        inner = window.in_bins(bins, survey.side)
        return {name: repeat_blocks(values, inner, survey.side) for name, values in maps.items()}

    def _with_margin(self, survey: Survey, tile: Window) -> tuple[Planes, Window]:
        planes = binned(self._grey, survey.side)
        return planes, tile.binned(survey.side).grown(
            SETTLE_REACH + self._blend.reach, planes.shape
        )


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
