"""The heights of all tiles, on one common series of planes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from ..base.arrays import Array
from ..base.errors import FusionError
from ..base.run import Run
from ..heights import height_axis, physical_height
from ..result import FusionResult
from ..stack.axes import MAX_PLANES
from ..stack.calibration import Calibration
from .matching import shared
from .registration import Pair, Placement, adjusted
from .tiles import Index, Tiles

_LEAST_CONFIDENCE = 0.1
_LEAST_SAMPLES = 30
_FOCUS_CELLS = 12


class _Positions(NamedTuple):
    """The Z of a tile's planes, of its whole heights, and of the ends of what was fused."""

    planes: Array
    axis: Array
    ends: Array


def _positions(calibration: Calibration, depth: int, ends: Sequence[int]) -> _Positions:
    if calibration.z_positions:
        planes, axis = np.array(calibration.z_positions), height_axis(calibration)[0]
    else:
        planes = axis = physical_height(np.arange(float(depth)), calibration)
    return _Positions(planes, axis, axis.take(ends, mode="clip"))


class Relief:
    """Converts each tile's planes into those of the mosaic, which span all of them evenly.

    Attributes
    ----------
    errors
        By how many planes each tile lay higher than its recorded Z, as its overlaps show.
    depth
        The number of the mosaic's planes.
    """

    def __init__(self, result: FusionResult, tiles: Tiles, placement: Placement, run: Run) -> None:
        self._tiles, self._calibration = tiles, result.calibration
        depth, left_out = result.transforms.shape[-3], result.provenance.get("exclude", ())
        kept = [z for z in range(depth) if z not in left_out]
        # A shallow tile is padded with planes that take no part.
        ranges = result.provenance.get("input", {}).get("height_ranges")
        ranges = ranges or [(kept[0], kept[-1])] * len(tiles)
        z = [_positions(result.calibration.at(n), depth, ends) for n, ends in enumerate(ranges)]
        self._step = float(np.median(np.concatenate([np.diff(each.axis) for each in z])))
        self._z = [_Positions(*(values / self._step for values in each)) for each in z]

        self.errors = self._errors(placement, run)
        spans = np.array([each.axis[[0, -1]] for each in self._z]) - self.errors[:, None]
        # The first plane is one of a tile without error, so that such tiles keep whole numbers.
        anchor = spans[np.abs(self.errors).argmin(), 0]
        self._start = float(anchor + np.floor(spans.min() - anchor + 0.25))
        self.depth = int(np.ceil(spans.max() - self._start - 0.25)) + 1
        if self.depth > MAX_PLANES:
            raise FusionError(
                f"The tiles' Z positions span {self.depth:,} steps, and the limit is "
                f"{MAX_PLANES:,}. Check the Z step."
            )
        moved = zip(self._z, self.errors + self._start, strict=True)
        self._z = [_Positions(*(values - shift for values in each)) for each, shift in moved]

    @property
    def calibration(self) -> Calibration:
        """That of the tiles, with the mosaic's planes."""
        known = replace(self._calibration, z_by_position=())
        if "Z" not in known.scale:
            return known
        known = replace(known, scale={**known.scale, "Z": abs(self._step)})
        return known.with_z_positions(self._step * (self._start + np.arange(self.depth)))

    def read(self, name: str, tile: int, at: Index, key: tuple[slice, slice]) -> Array:
        """A part of a tile's map, as the mosaic holds it."""
        values = self._tiles.plane(name, tile, at)[key][..., 0]
        if name == "confidence":
            # The surface may lie beyond a tile's last plane. The mosaic's heights hide that.
            low, high = self._z[tile].ends + np.array([0.001, -0.001])
            if low <= 0.5 and high >= self.depth - 1.5:
                return values
            heights = self._heights(tile, at, key)
            beyond = (heights <= low) & (low > 0.5) | (heights >= high) & (high < self.depth - 1.5)
            return np.where(beyond, np.float32(0), values)
        if name == "height":
            return np.clip(self._heights(tile, at, key), 0, self.depth - 1)
        numbers = np.clip(np.rint(self._z[tile].planes), 0, self.depth - 1).astype(np.uint16)
        return numbers.take(values, mode="clip")

    def focus(self, tile: int) -> Array:
        """A coarse map, from 0 to 1, of where a tile has something in focus."""
        step = max(min(self._tiles.shape) // (8 * _FOCUS_CELLS), 1)
        key = (slice(None, None, step),) * 2
        samples = self._tiles.indexes("height", sampled=True)
        sure = np.mean([self._trusted(tile, at, key)[1] for at in samples], axis=0)
        cells = cv2.resize(sure, (_FOCUS_CELLS,) * 2, interpolation=cv2.INTER_AREA)
        return cv2.GaussianBlur(cells.astype(np.float32), (0, 0), 0.8)

    def _heights(self, tile: int, at: Index, key: tuple[slice, ...]) -> Array:
        heights, planes = self._tiles.plane("height", tile, at)[key][..., 0], self._z[tile].axis
        if np.allclose(np.diff(planes), 1, atol=1e-4):
            return heights + np.float32(planes[0])
        return np.interp(heights, np.arange(len(planes)), planes).astype(np.float32)

    def _trusted(self, tile: int, at: Index, key: tuple[slice, ...]) -> tuple[Array, Array]:
        """Heights, and their confidence, which is 0 at the ends of the tile's range."""
        heights, (low, high) = self._heights(tile, at, key), self._z[tile].ends
        inside = (heights > low + 0.1) & (heights < high - 0.1)
        return heights, np.nan_to_num(
            self._tiles.plane("confidence", tile, at)[key][..., 0]
        ) * inside

    def _errors(self, placement: Placement, run: Run) -> Array:
        """Solve for them as for Y and X. Their median in each mosaic is 0."""
        errors = np.zeros(len(self._tiles))
        found = run.map(lambda pair: self._rise(pair, placement.corners), placement.matched)
        rises = {pair: rise for pair, rise in zip(placement.matched, found, strict=True) if rise}
        if not rises:
            return errors
        pairs, (steps, weights) = np.array(list(rises)), np.array(list(rises.values())).T
        solved = adjusted(errors[:, None], pairs, steps[:, None], weights[:, None, None], 0.5)[:, 0]
        for group in np.unique(placement.groups[pairs]):
            members = np.intersect1d(pairs, np.flatnonzero(placement.groups == group))
            errors[members] = solved[members] - np.sort(solved[members])[(len(members) - 1) // 2]
        return errors

    def _rise(self, pair: Pair, corners: Array) -> tuple[float, float] | None:
        """How much higher the second tile finds the overlap, and the weight of that number."""
        windows = shared(self._tiles.shape, corners[pair[1]] - corners[pair[0]])
        step = max(min(windows[0].shape) // 24, 1)
        keys = [tuple(slice(s.start, s.stop, step) for s in each.slices) for each in windows]
        parts = []
        for at in self._tiles.indexes("height", sampled=True):
            (a, sure_a), (b, sure_b) = map(self._trusted, pair, (at, at), keys)
            parts.append((b - a)[np.minimum(sure_a, sure_b) >= _LEAST_CONFIDENCE])
        rises = np.concatenate(parts)
        if len(rises) < _LEAST_SAMPLES:
            return None
        low, middle, high = np.percentile(rises, [25, 50, 75])
        return float(middle), float(min(len(rises) / 1000, 1) / (high - low + 0.1) ** 2)
