"""What the pipeline does in place of its own steps when the specimen is one sheet."""

from collections.abc import Callable, Sequence

import numpy as np

from ..base.arrays import Array
from ..base.run import Run
from ..base.window import Window
from ..decision.base import Decision
from ..decision.fill import Evidence
from ..filters import block_means, interpolate_blocks
from .candidates import Candidates, CandidateTracker
from .fit import Sheet, fit_sheet


def sound_tile(
    focus: Callable[[int], Array], depth: int, tile: Window, prefer: str, run: Run
) -> Evidence:
    """The candidates of a tile's patches, given the `focus` of its pixels in each plane."""
    tracker, extremes = CandidateTracker(tile.patches.shape), np.empty((depth, 2))
    for z, patches in enumerate(run.map(lambda z: block_means(focus(z).clip(0)), range(depth))):
        tracker.add(patches)
        extremes[z] = patches.min(), patches.max()
    return Evidence(np.concatenate(tracker.finish(prefer)), extremes)


def join_tiles(patches: Array, depth: int, smoothness: float) -> Sheet:
    """The sheet through what `sound_tile` found in the whole plane."""
    return fit_sheet(Candidates(*np.split(patches, 2)), depth, smoothness)


def blank_or_not(tiles: Sequence[Evidence]) -> list[Evidence]:
    """The evidence as `usable_planes` reads it. A blank plane has one focus everywhere."""
    extremes = np.array([tile.extremes for tile in tiles])
    varied = extremes[..., 1].max(axis=0) > 1.001 * extremes[..., 0].min(axis=0)
    return [Evidence(tiles[0].patches, np.column_stack([0 * varied, varied]))]


def sheet_ends(sheet: Sheet, depth: int) -> tuple[float, float]:
    """The parts of the sheet's evidence that lie in the first plane, and in the last."""
    sure = sheet.heights[sheet.support > 0.5]
    if sure.size < 0.01 * sheet.heights.size:
        return 0.0, 0.0
    return float(np.mean(sure < 0.5)), float(np.mean(sure > depth - 1.5))


def on_sheet(sheet: Sheet, window: Window) -> Decision:
    """Give each pixel of a window the sheet's plane. Confidence falls where it bridges a gap."""
    height, support = (interpolate_blocks(grid, window) for grid in sheet)
    return Decision(np.rint(height).astype(np.uint16), height, support.clip(0, 1))
