"""The steps that fuse one position of the input, and their order.

    survey -> scan and tabulate each tile -> solve -> finish each tile -> report

`Strategy` says what the method does in each. Here they get their planes and windows, and their
outcome is turned into the stack's own pixels, plane numbers and heights.
"""

import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..base import budgets, buffers
from ..base.arrays import Array, cast_like, to_numpy
from ..base.errors import FusionError, FusionWarning
from ..base.run import Run
from ..base.window import Window
from ..compose.base import Blend, Selection
from ..compose.slab import Slab
from ..decision.sharpest_plane import ChosenPlane
from ..decision.strategy import Decision, Solution
from ..filters import repeat_blocks
from ..heights import height_axis
from ..prepare.preparation import Preparation
from ..settings import FusionSettings
from ..stack.planes import Planes, binned
from ..stack.reading import CorrectedStack, StoredStack


class Do(Protocol):
    """Takes a step of a `Pipeline`: now, or by adding a task to a graph.

    What it returns may be a placeholder, and is only good for handing to later steps, alone or
    in a list. `cost` is the step's share of the progress bar.
    """

    def __call__(self, step: Callable[..., Any], *inputs: Any, cost: float = 0) -> Any:
        """Take one step."""


def take_steps(
    do: Do,
    keep: Callable[[Window, Any], object],
    tiles: Sequence[Window],
    settings: FusionSettings,
    lazy: bool,
) -> Any:
    """Fuse one position. Hand each tile and its arrays by name to `keep`, and return the `Report`.

    `survey` and `solve` see the whole plane, so no pixel depends on how that was cut. Meanwhile
    the scans wait: in memory, or in a lazy run over large planes on disk. Those of the largest
    planes are made again instead.
    """
    pixels = tiles[-1].bottom * tiles[-1].right if lazy else 0
    survey = do(Pipeline.survey, cost=1 if settings.method.compares_all_planes else 20)
    scans, tables = {}, []
    for tile in tiles:
        scan = do(Pipeline.scan, survey, tile, cost=10 / len(tiles))
        tables.append(do(Pipeline.tabulate, survey, scan, tile))
        if settings.strategy.refines_scan and pixels <= budgets.SPILLED_PIXELS:
            scans[tile] = scan if pixels <= budgets.DECIDED_PIXELS else do(Pipeline.spill, scan)
    solution = do(Pipeline.solve, survey, tiles, tables, cost=1)
    cost = settings.composer.cost / len(tiles)
    for tile in tiles:
        keep(tile, do(Pipeline.finish, survey, scans.pop(tile, None), solution, tile, cost=cost))
    return do(Pipeline.report, solution)


class Survey(NamedTuple):
    """The channels that decide, the side of the method's bins, and what it found in them."""

    channels: range
    bin_side: int
    findings: Any


@dataclass(frozen=True)
class Report:
    """What there is to tell about one position."""

    warnings: tuple[FusionWarning, ...]
    sharpest_plane: str = ""


class Pipeline:
    """The steps for the channels of one stack that share a decision."""

    def __init__(
        self, pixels: CorrectedStack, prepared: Preparation, settings: FusionSettings, blend: Blend
    ) -> None:
        self._pixels, self._prepared, self._settings, self._blend = (
            pixels,
            prepared,
            settings,
            blend,
        )
        self._strategy = settings.strategy
        self._height_axis = _height_axis(pixels.stored, prepared.heights)

    def grey(self, channels: range, bin_side: int = 1) -> Planes:
        """The planes that the method sees: those that take part, in order of focus."""
        upright = self._settings.method.is_taught
        planes = self._prepared.focus_planes(self._pixels.stored, channels, upright=upright)
        planes.positions = self._height_axis.take(self._prepared.heights).astype(np.float32)
        return binned(planes, bin_side)

    def survey(self, run: Run) -> Survey:
        """Let the method see the whole stack."""
        choosing, looking, surveying = _bounded(run, Window.whole(self._pixels.shape)).split(
            1, 1, 8
        )
        channels, method = self._pixels.channels, self._settings.method
        if len(channels) > 1 and self._settings.focus_channel is None:
            alone = [channels[c : c + 1] for c in range(len(channels))]
            if (best := method.best_channel(map(self.grey, alone), choosing)) is not None:
                channels = alone[best]
        side = self._strategy.bin_side(self.grey(channels), looking)
        return Survey(channels, side, self._strategy.survey(self.grey(channels, side), surveying))

    def scan(self, survey: Survey, tile: Window, run: Run) -> Any:
        """Stream the planes past the bins of a tile, and the margin that `finish` needs."""
        planes, window = self._with_margin(survey, tile)
        prefer = self._settings.prefer
        with buffers.recycling():
            return self._strategy.scan(planes, survey.findings, window, prefer, _bounded(run, tile))

    def tabulate(self, survey: Survey, scan: Any, tile: Window, run: Run) -> Array:
        """Reduce a tile's scan to what `solve` needs."""
        planes, window = self._with_margin(survey, tile)
        side = self._strategy.patch_side(planes)
        own = tile.binned(survey.bin_side * side).within(window.binned(side))
        return self._strategy.tabulate(planes, scan)[own].copy()

    def spill(self, scan: Any, run: Run) -> "Spilled":
        """Put a scan aside until its tile is finished."""
        return Spilled(scan)

    def solve(
        self, survey: Survey, tiles: Sequence[Window], tables: Sequence[Array], run: Run
    ) -> Solution:
        """Join the tiles' tables, and decide the patches of the whole plane."""
        planes = self.grey(survey.channels, survey.bin_side)
        side = survey.bin_side * self._strategy.patch_side(planes)
        patches = Window.whole(self._pixels.shape).binned(side)
        table = np.empty((*patches.shape, tables[0].shape[2]), np.float32)
        for tile, part in zip(tiles, tables, strict=True):
            table[tile.binned(side).slices] = part
        return self._strategy.solve(planes, survey.findings, table, self._settings.prefer, run)

    def finish(
        self, survey: Survey, scan: Any, solution: Solution, tile: Window, run: Run
    ) -> dict[str, Array]:
        """Decide the pixels of a tile, and compose them. Returns its image and its maps by name."""
        refining, composing = _bounded(run, tile).split(1, 3)
        around = tile.grown(self._blend.margin, self._pixels.shape)
        decided = self._refined(survey, scan, solution, tile, around, refining)
        image, index = self._compose(around, tile, decided.index, decided.height, True, composing)
        maps = {"index_map": index, "height": decided.height, "confidence": decided.confidence}
        arrays = {"image": image, **maps, **decided.stages}
        return {name: values[tile.within(around)] for name, values in arrays.items()}

    def report(self, solution: Solution, run: Run) -> Report:
        """What was doubtful about this position, and its sharpest plane if that was asked for."""
        warnings = self._prepared.warnings + solution.warnings
        if not isinstance(solution, ChosenPlane):
            return Report(warnings)
        number = self._prepared.planes[solution.plane]
        return Report(warnings, f"{number} (at an end)" if solution.warnings else str(number))

    def recompose(self, planes: Any, window: Window, run: Run) -> Array:
        """The (Y, X, C, S) pixels of a window, for a 2-D index map of the whole plane.

        The map's axes are in the input's order. For a slab it holds heights.
        """
        layout = self._pixels.stored.layout
        around = window.grown(self._blend.margin, self._pixels.shape, snap=self._blend.grid)
        turned = layout.axes.index("X") < layout.axes.index("Y")
        values, height = to_numpy((planes.T if turned else planes)[around.slices]), None
        if isinstance(self._blend, Slab):
            values, height = np.zeros_like(values), _checked_height(values, layout.depth)
        index = _checked_index(values, layout.depth)
        return self._compose(around, window, index, height, False, run)[0][window.within(around)]

    def measure(self, survey: Survey, z: int, window: Window, run: Run) -> dict[str, Array]:
        """The method's maps of one plane. They are zero for a plane that was left out."""
        planes, side = self._prepared.planes, survey.bin_side
        if z not in planes:
            stages = self._settings.method.plane_stages
            return {name: np.zeros(window.shape, dtype) for name, dtype in stages.items()}
        grey, bins = self.grey(survey.channels, side), window.binned(side)
        maps = self._strategy.measure(grey, survey.findings, planes.index(z), bins, run)
        maps["focus"] = np.maximum(maps["focus"], 0)
        inner = window.in_bins(bins, side)
        return {name: repeat_blocks(values, inner, side) for name, values in maps.items()}

    def _refined(
        self, survey: Survey, scan: Any, solution: Solution, tile: Window, around: Window, run: Run
    ) -> Decision:
        """The decision for the pixels `around` a tile, in the stack's plane numbers and heights."""
        scan = scan.load() if isinstance(scan, Spilled) else scan
        if scan is None and self._strategy.refines_scan:
            scan = self.scan(survey, tile, run)
        planes, window = self._with_margin(survey, tile)
        decided = self._strategy.refine(planes, survey.findings, scan, solution, window, run)
        numbers = np.array(self._prepared.planes, np.uint16)
        renumbered = not np.array_equal(numbers, range(len(numbers)))

        def unbinned(values: Array) -> Array:
            return repeat_blocks(values, around.in_bins(window, survey.bin_side), survey.bin_side)

        def numbered(index: Array) -> Array:
            return unbinned(numbers.take(index) if renumbered else np.asarray(index, np.uint16))

        height = np.clip(decided.height, 0, planes.positions[-1])
        if not np.array_equal(self._height_axis, whole := np.arange(len(self._height_axis))):
            height = np.interp(height, self._height_axis, whole).astype(np.float32)
        confidence = decided.confidence if self._prepared.ordered else np.zeros_like(height)
        stages = {name: numbered(index) for name, index in decided.stages.items()}
        return Decision(numbered(decided.index), unbinned(height), unbinned(confidence), stages)

    def _compose(
        self,
        window: Window,
        wanted: Window,
        index: Array,
        height: Array | None,
        automatic: bool,
        run: Run,
    ) -> tuple[Array, Array]:
        """The one way to a blend's or a slab's pixels, and the index map as it was used."""
        found = self._prepared
        selection = Selection(window, wanted, found.planes, found.heights, index, height, automatic)
        run = _bounded(run, window)
        image, index = self._blend.compose(self._pixels, found.blend_constants, selection, run)
        dtype = self._blend.dtype(self._pixels.stored.image_dtype)
        # Integers that were masked in every plane have no NaN to become.
        return image if image.dtype == dtype else cast_like(np.nan_to_num(image), dtype), index

    def _with_margin(self, survey: Survey, tile: Window) -> tuple[Planes, Window]:
        planes = self.grey(survey.channels, survey.bin_side)
        margin = self._strategy.margin + self._blend.margin
        side = self._strategy.patch_side(planes)
        return planes, tile.binned(survey.bin_side).grown(margin, planes.shape, snap=side)


class Spilled:
    """Holds a value on disk. If there is no room it holds None, and the value is made again."""

    def __init__(self, value: Any) -> None:
        self._file, self._lock = None, threading.Lock()
        with suppress(OSError), ExitStack() as cleanup:
            file = cleanup.enter_context(tempfile.TemporaryFile())
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
            file.flush()
            self._file = file
            weakref.finalize(self, cleanup.pop_all().close)

    def load(self) -> Any:
        """The value, or None."""
        if self._file is None:
            return None
        with self._lock:
            self._file.seek(0)
            return pickle.load(self._file)

    def __reduce__(self) -> tuple[Any, ...]:
        return Spilled, (self.load(),)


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
