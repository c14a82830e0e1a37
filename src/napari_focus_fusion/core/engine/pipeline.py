"""The steps that fuse one position of the input, tile by tile.

    prepare -> survey -> scan each tile -> fill -> finish each tile

`prepare`, `survey` and `fill` see a whole plane. They come between the tile steps so that no
pixel depends on how the plane was cut. The job runs the steps at once, or lays them out as a
dask graph.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..base.run import Run
from ..base.window import Window
from ..compose.select import select
from ..compose.smooth import BLEND_REACH, blend
from ..decision.fill import (
    Evidence,
    end_shares,
    fill_heights,
    filled_height,
    pool_evidence,
    stand_ins,
)
from ..filters import interpolate_blocks, repeat_blocks
from ..methods.base import SETTLE_REACH, Decision
from ..methods.cnnsr.binning import binned
from ..prepare.preparation import Preparation
from ..settings import FusionSettings
from ..stack.planes import Planes
from ..stack.reading import CorrectedStack, StoredStack

# The planes that threads work on at once are kept to about this many pixels together.
_PIXELS_IN_HAND = 64 * 2**20
_FEWEST_PLANES_FOR_RANGE_WARNING = 5


@dataclass(frozen=True)
class Survey:
    """What the method found in the whole stack, on bins of which `side`, and any warnings."""

    side: int
    findings: Any
    doubts: tuple[str, ...]


@dataclass(frozen=True)
class Relief:
    """A height for every patch, the plane that stands in for each plane, and any warnings."""

    heights: Array
    stand_ins: Array
    doubts: tuple[str, ...]


class Pipeline:
    """The steps for the `channels` of one stack that share a decision."""

    def __init__(
        self, stored: StoredStack, channels: range, prepared: Preparation, settings: FusionSettings
    ) -> None:
        self._grey = prepared.focus_planes(stored, channels)
        self._pixels = CorrectedStack(stored, prepared.corrections, channels)
        self._prepared = prepared
        self._settings = settings
        self._method = settings.method

    def survey(self, run: Run) -> Survey:
        """Let the method see the whole stack."""
        looking, surveying = _bounded(run, Window.whole(self._grey.shape)).split(1, 9)
        planes = binned(self._grey, side := self._method.bin_side(self._grey, looking))
        return Survey(side, self._method.survey(planes, surveying), self._prepared.doubts)

    def scan(self, survey: Survey, tile: Window, run: Run) -> Decision:
        """Decide the bins of a tile, and the margin around them that `finish` needs."""
        planes, window = self._with_margin(survey, tile)
        prefer = self._settings.prefer
        return self._method.scan(planes, survey.findings, window, prefer, _bounded(run, tile))

    def pool(self, survey: Survey, decision: Decision, tile: Window) -> Evidence:
        """Reduce a tile's decision to what `fill` needs."""
        planes, window = self._with_margin(survey, tile)
        return pool_evidence(decision, tile.binned(survey.side).within(window), planes.depth)

    def fill(self, survey: Survey, tiles: Sequence[Window], pooled: Sequence[Evidence]) -> Relief:
        """Join the tiles' evidence, and carry heights into the places that have none."""
        patches = Window.whole(self._grey.shape).binned(survey.side).patches
        grid = np.empty((len(pooled[0].patches), *patches.shape), np.float32)
        for tile, evidence in zip(tiles, pooled, strict=True):
            grid[:, *tile.binned(survey.side).patches.slices] = evidence.patches
        depth = self._grey.depth
        doubts = tuple(
            f"Much of the specimen is sharpest in the {end} plane, so its focus may lie beyond "
            "the stack, and heights there are cut off. Record more planes at that end."
            for end, share in zip(("first", "last"), end_shares(grid), strict=True)
            if depth >= _FEWEST_PLANES_FOR_RANGE_WARNING and share > max(0.3, 2.4 / depth)
        )
        return Relief(fill_heights(grid), stand_ins(pooled, depth), doubts)

    def finish(
        self, survey: Survey, decision: Decision, relief: Relief, tile: Window, run: Run
    ) -> dict[str, Array]:
        """Settle and compose a tile. Returns its image and its maps by name."""
        planes, window = self._with_margin(survey, tile)
        settling, composing = run.split(1, 3)
        height = filled_height(decision, interpolate_blocks(relief.heights, window))
        best, decision = decision.index, replace(decision, height=height)
        decision = self._method.settle(planes, survey.findings, decision, window, settling)

        def unbinned(values: Array, wanted: Window = tile) -> Array:
            return repeat_blocks(values, wanted.in_bins(window, survey.side), survey.side)

        numbers = np.array(self._prepared.planes, np.uint16)
        composed = tile.grown(self.reach, self._grey.shape)
        index = np.where(decision.index == best, best, relief.stand_ins[decision.index])
        index, best = unbinned(numbers[index], composed), unbinned(numbers[best], composed)
        image, index = self.compose(index, composed, composing, fallback=best)
        height = np.clip(decision.height, 0, planes.depth - 1)
        if self._settings.exclude:
            height = np.interp(height, np.arange(planes.depth), numbers).astype(np.float32)
        return {
            "image": image[tile.within(composed)],
            "index_map": index[tile.within(composed)],
            "height": unbinned(height),
            "confidence": unbinned(decision.confidence),
            **{name: unbinned(numbers[stage]) for name, stage in decision.stages.items()},
        }

    @property
    def reach(self) -> int:
        """How many pixels to each side a composed pixel depends on the index map."""
        return compose_reach(self._settings)

    def compose(
        self, index: Array, window: Window, run: Run, *, fallback: Array | None = None
    ) -> tuple[Array, Array]:
        """The (Y, X, C, S) image of a window's index map, and the planes that `select` used."""
        pixels, planes = self._pixels, self._prepared.planes
        smooth = self._settings.blend == "smooth"
        selecting, blending = _bounded(run, window).split(1, 4 * smooth)
        image, index = select(pixels, index, window, planes, selecting, fallback=fallback)
        if smooth:
            noise = [self._prepared.noise[channel] for channel in pixels.channels]
            image = blend(pixels, image, index, window, planes, noise, blending)
        return image, index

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
        return planes, tile.binned(survey.side).grown(SETTLE_REACH + self.reach, planes.shape)


def compose_reach(settings: FusionSettings) -> int:
    """How many pixels beyond an edit of the index map the image can change."""
    return BLEND_REACH if settings.blend == "smooth" else 0


def _bounded(run: Run, window: Window) -> Run:
    return run.limited(max(_PIXELS_IN_HAND // (window.shape[0] * window.shape[1]), 2))
