"""The specimen as one continuous surface.

1. As the planes stream past, each patch keeps the few heights at which it has something in focus.
   A sheet may be only the second strongest thing in a patch, so the best plane alone will not do.
2. A rough route picks the layer that runs on through most of these candidates.
3. Two steps then alternate. Each patch offers its candidate that is nearest to the surface,
   weighted by Tukey's biweight of the distance. Then the surface is fitted again, by weighted
   local planes from the widest scale down. In a gap the wide scales bridge it.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..base.arrays import Array
from ..base.jit import kernel
from ..base.run import Run
from ..base.window import PATCH, Window
from ..filters import block_means, gaussian, interpolate_blocks, repeat_blocks
from ..stack.planes import Planes, nearest_planes
from .peaks import summit
from .strategy import Decision, Solution, Strategy, range_warnings

_CANDIDATES = 4
# A peak a thousand times lower than its patch's highest still counts a quarter as much.
_BRIGHTNESS_POWER = 0.2
# With a preference, each clear peak on the preferred side of another takes this much from it.
_SHADOW = 0.8
# A peak counts less below this part of its layer's mean focus over this many patches.
_SPREAD = (6.0, 0.3)

# Bounds on the table of cells and levels, so that it grows neither with depth nor without end.
_MOST_LEVELS = 32
_MOST_CELLS = 512
# What a step of one level between cells costs, and each level more, where a clear cell gains 1.
_SLOPE_COST = 0.1
_JUMP_COST = 0.4
# Neighbouring candidates of this weight, and no more levels apart than this, are one piece.
_CLEAR = 0.15
_JOINED = 1.25
_SMALLEST_PIECE = 0.2

# The distance at which a candidate stops counting, round by round, in levels of the route.
_TOLERANCES = (3, 3, 2.5, 2.5, 2, 2, 2)
_NARROWEST = 0.7
_FAINTEST = 1e-6
# A scale needs this share of full evidence around a place to correct half of the error there.
_STIFFNESS = 0.04
# The confidence falls to 0 as the evidence for another layer, over the sheet's, goes through this.
_CONTRADICTED = (0.03, 0.06)


class Candidates(NamedTuple):
    """(candidates, rows, columns) heights, from 0 to 1 how much each counts, and its focus."""

    heights: Array
    weights: Array
    peaks: Array


@dataclass(frozen=True)
class FittedSheet(Solution):
    """The surface's height at each patch, and from 0 to 1 the evidence for it there."""

    support: Array


@dataclass(frozen=True)
class FromFocus(Strategy):
    """A decision for the whole plane that takes only the measure of focus from a `method`."""

    method: Strategy

    margin: ClassVar[int] = 0
    refines_scan: ClassVar[bool] = False

    @property
    def stages(self) -> tuple[str, ...]:
        """There is one decision, with no steps before it."""
        return ()

    def bin_side(self, planes: Planes, run: Run) -> int:
        """The method's binning."""
        return self.method.bin_side(planes, run)

    def survey(self, planes: Planes, run: Run) -> Any:
        """The method's survey."""
        return self.method.survey(planes, run)

    def measure(
        self, planes: Planes, survey: Any, z: int, window: Window, run: Run
    ) -> dict[str, Array]:
        """The method's maps of one plane."""
        return self.method.measure(planes, survey, z, window, run)

    def tabulate(self, planes: Planes, scan: Array) -> Array:
        """The scan is its own table."""
        return scan


@dataclass(frozen=True)
class Sheet(FromFocus):
    """The steps that fit a surface which is smooth over `smoothness` pixels."""

    smoothness: float

    def scan(self, planes: Planes, survey: Any, window: Window, prefer: str, run: Run) -> Array:
        """Each patch's `Candidates`."""

        def focus(z: int) -> Array:
            return block_means(self.measure(planes, survey, z, window, run)["focus"].clip(0))

        found = _candidates(run.map(focus, range(planes.depth)), window, planes.positions, prefer)
        return np.moveaxis(np.concatenate(found), 0, 2)

    def solve(
        self, planes: Planes, survey: Any, table: Array, prefer: str, run: Run
    ) -> FittedSheet:
        """Fit the sheet to the candidates of the whole plane."""
        candidates = Candidates(*np.split(np.moveaxis(table, 2, 0), 3))
        patches, positions = self.smoothness / (PATCH * planes.bin_side), planes.positions
        fit = partial(_fit, candidates, positions[-1], patches, self.method.is_taught)
        heights, support = run.call(fit)
        sure, plane = support > 0.5, nearest_planes(heights, positions)
        first, last = (sure & (plane == z) for z in (0, planes.depth - 1))
        return FittedSheet(heights, range_warnings(sure, first, last, planes.depth), support)

    def refine(
        self,
        planes: Planes,
        survey: Any,
        scan: None,
        solution: FittedSheet,
        window: Window,
        run: Run,
    ) -> Decision:
        """Give each pixel the sheet's plane."""
        height = interpolate_blocks(solution.heights, window)
        confidence = interpolate_blocks(solution.support, window).clip(0, 1)
        return Decision(nearest_planes(height, planes.positions), height, confidence)


def _candidates(
    curves: Iterable[Array], window: Window, positions: Array, prefer: str
) -> Candidates:
    """The highest peaks of the patches' focus, weighted by how far they stand out."""
    shape = window.patches.shape
    heights, found = np.zeros((2, _CANDIDATES, *shape), np.float32)
    before, last, seen = np.zeros((3, *shape), np.float32)
    inverses = np.zeros(shape)
    for z, focus in enumerate(chain(curves, [np.zeros(shape, np.float32)])):
        _keep_peaks(positions, z - 1, before, last, focus, heights, found)
        seen += focus > 0
        inverses += 1 / np.where(focus > 0, focus, np.inf).astype(np.float64)
        before, last = last, focus
    peaks = np.maximum(found.astype(np.float64), 1e-30)
    # The harmonic mean stays near the curve's foot, however bright its peaks are.
    foot = seen / np.maximum(inverses, 1e-30)
    weights = np.where(found > 0, np.maximum(1 - foot / peaks, 0) ** 2, 0)
    if prefer == "none":
        weights *= (peaks / peaks.max(axis=0)) ** _BRIGHTNESS_POWER
    else:
        depths = heights if prefer == "near" else -heights
        in_front = depths[:, None] < depths[None]
        weights *= np.prod(1 - _SHADOW * weights[:, None] * in_front, axis=0)
    return Candidates(heights, weights.astype(np.float32), found)


@kernel
def _keep_peaks(
    positions: Array,
    z: int,
    before: Array,
    focus: Array,
    after: Array,
    heights: Array,
    peaks: Array,
) -> None:
    """Where plane `z` is a peak, let it replace a lower one."""
    for y, x in np.ndindex(focus.shape):
        rising, peak, falling = before[y, x], focus[y, x], after[y, x]
        if peak > rising and peak >= falling:
            lowest = 0
            for n in range(len(peaks)):
                lowest = n if peaks[n, y, x] < peaks[lowest, y, x] else lowest
            if peak > peaks[lowest, y, x]:
                peaks[lowest, y, x], heights[lowest, y, x] = peak, positions[z]
                if rising > 0 and falling > 0:
                    heights[lowest, y, x] = summit(positions, z, rising, peak, falling)


def _fit(
    candidates: Candidates, span: float, smoothness: float, taught: bool
) -> tuple[Array, Array]:
    """The heights, from 0 to `span`, of a surface that is smooth over some patches; its support."""
    sigma = float(np.clip(smoothness / 2, _NARROWEST, max(candidates.heights.shape[1:])))
    spacing = max(span / (_MOST_LEVELS - 1), 1)
    levels = candidates.heights / spacing
    if not taught:  # A taught layer may well be faint beside the remains of the ignored one.
        share = _own_share(levels, candidates.peaks)
        candidates = candidates._replace(weights=candidates.weights * share)
    pieces = _by_piece(candidates._replace(heights=levels))
    heights = _route(pieces, math.ceil(span / spacing) + 1, max(round(sigma), 2)) * spacing
    for tolerance in _TOLERANCES:
        offered, weights = _nearest(candidates, heights, tolerance * spacing)
        if weights.max() < _FAINTEST:
            break
        heights = _smooth(offered, weights, sigma)
    # Where the fitted sheet shows nothing and another large layer is clear, that one may be the
    # specimen, and this one debris.
    near = abs(pieces.heights - heights / spacing) < _TOLERANCES[0]
    own, other = ((pieces.weights * there).max(axis=0) for there in (near, ~near))
    against = np.maximum(other - 3 * own, 0).sum() / max(own.sum(), _FAINTEST)
    support = gaussian(weights, 0.7) * np.float32(np.interp(against, _CONTRADICTED, (1, 0)))
    return heights.clip(0, span).astype(np.float32), support


def _own_share(levels: Array, peaks: Array) -> Array:
    """From 0 to 1, how far each peak is more than the focus that spreads from brighter patches.

    Otherwise clumps of debris would seem to fill the gaps between them.
    """
    share = np.ones_like(peaks)
    for level in np.unique(nearest := np.rint(levels)):
        layer = (peaks * (abs(levels - level) < 1.5)).max(axis=0)
        spread = _SPREAD[1] * gaussian(layer, _SPREAD[0]) + np.float32(1e-30)
        np.minimum(peaks / spread, 1, out=share, where=nearest == level)
    return share


def _route(candidates: Candidates, levels: int, side: int) -> Array:
    """A level for each patch, constant over cells of at least `side` patches.

    This is semi-global matching (Hirschmüller, 2008): a cell's level is judged by the cheapest
    paths that reach it from the four edges. Leaving the sheet for a speck of debris, and coming
    back, costs more than the speck gains.
    """
    shape = candidates.heights.shape[1:]
    side = max(side, -(-max(shape) // _MOST_CELLS))
    cost = -_gains(candidates, levels, side)
    total = -3 * cost  # Each of the four paths counts the cell itself.
    for axes in ((0, 1, 2), (1, 0, 2)):
        for step in (1, -1):
            _add_paths(cost.transpose(axes)[::step], total.transpose(axes)[::step])
    return repeat_blocks(total.argmin(axis=2).astype(np.float32), Window.whole(shape), side)


def _by_piece(candidates: Candidates) -> Candidates:
    """Weigh each candidate by the size of the piece of surface that it belongs to.

    A clump of debris may be bright and wide, but it ends where the sheet goes on.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    heights, weights, _ = candidates
    clear = np.where(weights > _CLEAR, heights, np.nan)
    numbers, links = np.arange(heights.size).reshape(heights.shape), []
    for here, there in ((np.s_[:, 1:], np.s_[:, :-1]), (np.s_[..., 1:], np.s_[..., :-1])):
        for levels, own in zip(clear[here], numbers[here], strict=True):
            other, *place = np.nonzero(abs(clear[there] - levels) < _JOINED)
            links.append([own[*place], numbers[there][other, *place]])
    ends = np.hstack(links)
    graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), (heights.size,) * 2)
    pieces = connected_components(graph, directed=False)[1].reshape(heights.shape)
    sizes = np.bincount(pieces.ravel(), weights.ravel())
    shares = np.maximum(sizes / (sizes.max() or 1), _SMALLEST_PIECE).astype(np.float32)
    return candidates._replace(weights=weights * shares[pieces])


def _gains(candidates: Candidates, levels: int, side: int) -> Array:
    """(rows, columns, levels): the evidence near each level of each cell, about 1 where clear."""
    starts = [np.arange(0, length, side) for length in candidates.heights.shape[1:]]
    gains = np.empty((*map(len, starts), levels), np.float32)
    for level in range(gains.shape[2]):
        nearness = np.clip(1.25 - abs(candidates.heights - level) / 2, 0, 1)
        patches = (candidates.weights * nearness).max(axis=0)
        gains[..., level] = np.add.reduceat(np.add.reduceat(patches, starts[0]), starts[1], axis=1)
    return gains / max(np.quantile(gains.max(axis=2), 0.9), 0.1 * gains.max(), 1e-30)


def _add_paths(cost: Array, total: Array) -> None:
    """Add to `total` the cost of the cheapest path to each cell, along the first axis."""
    ramp = _JUMP_COST * np.arange(cost.shape[2], dtype=np.float32)
    path = np.zeros(cost.shape[1:], np.float32)
    for own, summed in zip(cost, total, strict=True):
        sloped = path + _SLOPE_COST
        np.minimum(path[:, 1:], sloped[:, :-1], out=path[:, 1:])
        np.minimum(path[:, :-1], sloped[:, 1:], out=path[:, :-1])
        rising = np.minimum.accumulate(path - ramp, axis=1) + ramp
        falling = np.minimum.accumulate((path + ramp)[:, ::-1], axis=1)[:, ::-1] - ramp
        path = np.minimum(rising, falling)
        path += own - path.min(axis=1, keepdims=True)
        summed += path


def _nearest(candidates: Candidates, heights: Array, tolerance: float) -> tuple[Array, Array]:
    distances = (candidates.heights - heights) / tolerance
    weights = candidates.weights * np.maximum(1 - distances**2, 0) ** 2
    best = weights.argmax(axis=0)[None]
    return np.take_along_axis(candidates.heights, best, 0)[0], weights.max(axis=0)


def _smooth(heights: Array, weights: Array, sigma: float) -> Array:
    weights = weights / np.average(weights, weights=weights)
    surface = np.full(heights.shape, np.average(heights, weights=weights), np.float32)
    doublings = int(np.log2(max(max(heights.shape) / sigma, 1)))
    # The last scale comes twice, which gives back most of what it flattened of domes and folds.
    for width in (*(sigma * 2**n for n in range(doublings, -1, -1)), sigma):
        side = max(int(width / 1.5), 1)
        errors = block_means(weights * (heights - surface), side)
        correction = _local_planes(block_means(weights, side), errors, width / side)
        correction = np.pad(correction, 1, "reflect", reflect_type="odd")
        surface += interpolate_blocks(
            correction, Window.whole(surface.shape).shifted(side, side), side
        )
    return surface


def _local_planes(weights: Array, weighted: Array, sigma: float) -> Array:
    """At each cell, the height of the plane that best fits a Gaussian neighbourhood of it."""
    from scipy.ndimage import correlate1d

    steps = np.arange(-int(3 * sigma + 1), int(3 * sigma + 1) + 1) / sigma
    bell = np.exp(-(steps**2) / 2) / np.exp(-(steps**2) / 2).sum()

    def moment(values: Array, down: int, across: int) -> Array:
        rows = correlate1d(values, bell * steps**down, 0, np.float64, "constant")
        return correlate1d(rows, bell * steps**across, 1, mode="constant")

    total = moment(weights, 0, 0) + _STIFFNESS
    y, x, mean = (
        moment(*of) / total for of in ((weights, 1, 0), (weights, 0, 1), (weighted, 0, 0))
    )
    yy = (moment(weights, 2, 0) + _STIFFNESS / 4) / total - y * y
    xx = (moment(weights, 0, 2) + _STIFFNESS / 4) / total - x * x
    xy = moment(weights, 1, 1) / total - x * y
    yh, xh = moment(weighted, 1, 0) / total - y * mean, moment(weighted, 0, 1) / total - x * mean
    tilt = y * (xx * yh - xy * xh) + x * (yy * xh - xy * yh)
    return (mean - tilt / (yy * xx - xy * xy)).astype(np.float32)
