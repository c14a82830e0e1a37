"""The first guess of where the tiles lie: from the stage, from their names or from a grid."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from ..base.arrays import Array
from ..base.errors import FusionError, Setting
from ..base.run import Run
from ..base.window import Window
from ..stack.calibration import LENGTHS, Calibration
from .matching import LEAST_OVERLAP, Match, aperiodic, correlations, detail, match, search_radius
from .tiles import Tiles

Shape = tuple[int, int]

_LARGEST_TRAVEL = 5e5
"""Of any stage, in micrometres."""
_WIDEST_GAP = 0.01
"""Tiles that are apart by less than this share of their side still touch."""
_LARGEST_OVERLAP = 0.9
_WELL = re.compile(r"(?i)(.+)/.*|(.+?)[ _-]+(?:f|s|fld|field|site)[ _]?[0-9]+")
_THUMBNAIL = 320
_SAMPLED_PAIRS = 8
_DECISIVE = 6
"""An orientation whose evidence lags by this much is not tried further."""
_ORIENTATIONS = [
    np.diag(signs)[order] for order in ([0, 1], [1, 0]) for signs in product((1, -1), repeat=2)
]
"""The ways in which a stage's axes can lie against the camera's, the plain one first."""


class Layout(NamedTuple):
    """What is known before a pixel is seen: the `stage` in pixels, or else possible `grids`.

    Each is (tiles, 2). A grid holds rows and columns.
    """

    stage: Array | None = None
    grids: tuple[Array, ...] = ()


def plan_layout(
    calibration: Calibration, sizes: Mapping[str, int], grid: str | None = None
) -> Layout:
    """Choose among a `grid`, the stage and the names, or refuse a stack of these `sizes`."""
    count, shape = sizes.get("P", 1), (sizes["Y"], sizes["X"])
    if count < 2:
        raise FusionError(
            "There is only one position, so nothing to stitch. Open all tiles together, along "
            "the axis P. For those of a CZI file, or of different depths, pass ",
            Setting("tiles", True),
            " when reading.",
        )
    names = calibration.position_names
    wells = wells_of(names) if len(names) == count else [""] * count
    if grid is not None:
        columns, rows = map(int, grid.split("x"))
        if set(Counter(wells).values()) != {columns * rows}:
            wells = [""] * count
            if count != columns * rows:
                raise FusionError(
                    Setting("grid", grid),
                    f" has {columns * rows:,} tiles, but there are {count:,} positions. Give the "
                    "columns and rows that were recorded.",
                )
        orders = _recording_orders(columns, rows)
        return Layout(grids=tuple(_apart(each[_turns(wells)], wells, 3) for each in orders))
    stage = np.array(calibration.stage_positions, float).reshape(-1, 2)
    places = calibration.grid_places
    has_moved = len(stage) == count and not (stage == stage[0]).all()
    if has_moved and not np.ptp(stage, axis=0).max() <= _LARGEST_TRAVEL:
        raise _no_layout("The stage positions are not numbers, or lie more than half a metre apart")
    if has_moved and (pixel := pixel_size(calibration)) is not None:
        return Layout(stage=_checked(stage / pixel, wells, shape))
    if len(places) == count:  # A place that comes again belongs to the next specimen.
        return Layout(
            grids=(_apart(_rows_and_columns(np.array(places, float)), _turns(places), 3),)
        )
    if has_moved:
        return Layout(grids=(_apart(_rows_and_columns(stage), wells, 3),))
    raise _no_layout("The files do not say where the tiles lie")


def wells_of(names: Sequence[str]) -> list[str]:
    """The well or scene in the name of each position, or "" if no two names share one.

    Examples
    --------
    >>> wells_of(["Region 2/Tile 7", "D08_F001", "D08_F002", "A1-Site_3", "tile_2_3"])
    ['Region 2', 'D08', 'D08', 'A1', '']
    """
    wells = [(found[1] or found[2]) if (found := _WELL.fullmatch(name)) else "" for name in names]
    return wells if len(set(wells)) < len(wells) else [""] * len(wells)


def could_be_stitched(calibration: Calibration, sizes: Mapping[str, int]) -> bool:
    """Whether the stage says that some positions overlap, or their names make them a grid."""
    try:
        layout = plan_layout(calibration, sizes)
    except FusionError:
        return False
    return layout.stage is not None or bool(calibration.grid_places)


def first_guess(tiles: Tiles, layout: Layout, run: Run) -> Array:
    """The (Y, X) of each tile's corner, in pixels, good enough to find its neighbours."""
    if layout.stage is not None:
        return _oriented(tiles, layout.stage, run)
    return _spaced(tiles, layout.grids, run)


def pixel_size(calibration: Calibration) -> Array | None:
    """The height and width of a pixel in micrometres, if they are known."""
    scale, units = calibration.scale, calibration.units
    if not all(letter in scale and units.get(letter) in LENGTHS for letter in "YX"):
        return None
    return np.array([abs(scale[a]) * LENGTHS[units[a]][1] * 1e6 for a in "YX"])


def neighbours(corners: Array, shape: Shape) -> Array:
    """The (pairs, 2) tiles that overlap or touch along a side, and not just at a corner."""
    places = corners / shape
    distances, others = KDTree(places).query(places, 13, distance_upper_bound=1.5)
    pairs = np.column_stack([np.nonzero(distances < np.inf)[0], others[distances < np.inf]])
    pairs = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]]), axis=0)
    apart = np.abs(places[pairs[:, 1]] - places[pairs[:, 0]])
    touch = (apart <= 1 + _WIDEST_GAP + 1 / np.array(shape)).all(axis=1)
    return pairs[touch & (apart.min(axis=1, initial=np.inf) < 0.7)]


def groups_of(pairs: Array, count: int) -> Array:
    """A number for each tile, which it shares with all that a chain of `pairs` leads to."""
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.reshape(-1, 2).T)), (count, count))
    return np.asarray(connected_components(graph, directed=False)[1])


def _no_layout(cause: str) -> FusionError:
    advice = ". If they are a tile scan, give its columns and rows, such as "
    return FusionError(cause + advice, Setting("grid", "4x3"), ".")


def _checked(stage: Array, wells: list[str], shape: Shape) -> Array:
    if (span := np.ptp(stage, axis=0).max()) < (1 - _LARGEST_OVERLAP) * min(shape):
        raise _no_layout(
            f"By the stage and the pixel size, all positions lie within {span:.2g} pixels"
        )
    stage = _apart(stage, wells, 3 * max(shape))
    if not any(len(neighbours(each, shape)) for each in (stage, stage[:, ::-1])):
        raise _no_layout(
            "The positions do not overlap, so they are not joined. They are in different wells, "
            f"or more than their {shape[1]} × {shape[0]} pixels apart by the stage and pixel size"
        )
    return stage


def _recording_orders(columns: int, rows: int) -> tuple[Array, ...]:
    """The grids of a scan by rows, as a snake, and the same by columns."""
    grids = {}
    for length, is_snake in product((columns, rows), (False, True)):
        line, step = np.divmod(np.arange(columns * rows), length)
        step = np.where(is_snake & (line % 2 == 1), length - 1 - step, step)
        grids[length, is_snake and length < columns * rows] = np.column_stack([line, step])
    return tuple(grids.values())


def _turns(labels: Sequence[Hashable]) -> list[int]:
    """How often each label has come before."""
    counters: dict[Hashable, Iterator[int]] = defaultdict(itertools.count)
    return [next(counters[label]) for label in labels]


def _apart(places: Array, wells: Sequence[Any], gap: float) -> Array:
    """Move the wells apart, since some instruments count from the middle of each."""
    numbers = np.unique(wells, return_inverse=True)[1]
    return places + numbers[:, None] * (np.ptp(places, axis=0) + gap)


def _rows_and_columns(places: Array) -> Array:
    """The grid on which some places lie, whatever their unit."""
    distinct = np.unique(places, axis=0)
    spacing = np.median(KDTree(distinct).query(distinct, 2)[0][:, 1])
    grid = np.empty(places.shape, int)
    for axis, order in enumerate(np.argsort(places, axis=0).T):
        gaps = np.diff(places[order, axis], prepend=places[order[0], axis])
        pitch = gaps[gaps > spacing / 2].min(initial=np.inf)
        grid[order, axis] = np.cumsum(np.minimum(np.rint(gaps / pitch), 3))
    return grid


def _richest_first(tiles: Tiles) -> Callable[[Array], Array]:
    """A function that sorts pairs of tiles by how much there is to see in the emptier one."""
    step = max(max(tiles.shape) // 64, 1)
    contrast = np.zeros(len(tiles))
    for tile, at in product(range(len(tiles)), tiles.indexes("confidence", sampled=True)):
        contrast[tile] += tiles.plane("confidence", tile, at)[::step, ::step].mean()
    return lambda pairs: pairs[np.argsort(-contrast[pairs].min(axis=1), kind="stable")]


def _oriented(tiles: Tiles, stage: Array, run: Run) -> Array:
    """The stage positions, mirrored and swapped in the way in which the tiles match best."""
    richest_first, radius = _richest_first(tiles), search_radius(tiles.shape)
    guesses, queues = [], []
    for guess in (stage @ orientation for orientation in _ORIENTATIONS):
        if len(pairs := richest_first(neighbours(guess, tiles.shape))):
            # Each direction must have its say, or a mirror across it would go unnoticed.
            along = np.abs((guess[pairs[:, 1]] - guess[pairs[:, 0]]) / tiles.shape).argmax(axis=1)
            queues.append([pairs[along == axis].tolist() for axis in np.unique(along)])
            guesses.append(guess)

    def tried(guess: Array, pair: list[int]) -> Match | None:
        return match(tiles, pair[0], pair[1], guess[pair[1]] - guess[pair[0]], radius)

    scores, sure = np.zeros(len(guesses)), np.zeros((len(guesses), 2), int)
    for turn, way in product(range(2 * _SAMPLED_PAIRS), range(len(guesses))):
        if turn >= _SAMPLED_PAIRS // 2 and scores[way] < scores.max() - _DECISIVE:
            continue
        sample = {axis: queue[turn] for axis, queue in enumerate(queues[way]) if turn < len(queue)}
        matches = run.map(partial(tried, guesses[way]), list(sample.values()))
        for axis, found in zip(sample, matches, strict=True):
            if found:
                scores[way] += found.evidence
                sure[way, axis] += found.is_sure and not found.has_rivals
        if sure[way, : len(queues[way])].all() and scores[way] >= scores.max():
            return guesses[way]
    return guesses[np.argmax(scores >= 0.9 * scores.max() - 0.5)]  # The plainest that is as good.


def _spaced(tiles: Tiles, grids: tuple[Array, ...], run: Run) -> Array:
    """The grid in which neighbours match best, with the steps that they show."""
    binning = -(-max(tiles.shape) // _THUMBNAIL)
    richest_first, radius = _richest_first(tiles), search_radius(tiles.shape)

    @cache
    def thumbnail(tile: int) -> Array:
        return aperiodic(detail(tiles.grey(tile, Window.whole(tiles.shape)), binning))

    @cache
    def step_of(pairs: tuple[tuple[int, int], ...]) -> tuple[Array, float]:
        """The usual shift between these neighbours, and the mean evidence for it."""
        maps = run.map(lambda pair: correlations(*map(thumbnail, pair)), pairs)
        guess = binning * _common_peak(list(maps), radius / binning)
        matches = run.map(lambda pair: match(tiles, *pair, guess, radius), pairs)
        found = [each for each in matches if each]
        score = sum(each.evidence for each in found)
        step = np.median([each.shift for each in found], axis=0) if found else guess
        return step, score / len(pairs)

    best, best_score = None, 0.0
    for grid in grids:
        number = {place: tile for tile, place in enumerate(map(tuple, grid.tolist()))}
        steps, scores = np.zeros((2, 2)), []
        for axis, (down, right) in enumerate([(1, 0), (0, 1)]):
            following = ((t, number.get((y + down, x + right))) for (y, x), t in number.items())
            pairs = np.array([pair for pair in following if pair[1] is not None])
            if len(pairs):
                sample = richest_first(pairs)[:_SAMPLED_PAIRS].tolist()
                steps[axis], score = step_of(tuple(map(tuple, sample)))
                scores.append(score)
        along = np.abs(steps / tiles.shape).argmax(axis=1)
        crosses = len(scores) == 1 or along[0] != along[1]
        if scores and crosses and min(scores) > 0 and np.mean(scores) > 1.1 * best_score:
            best, best_score = grid @ steps, float(np.mean(scores))
    if best is None:
        raise FusionError(
            "Neighbouring tiles show nothing in common, so they are not joined. Check the columns "
            "and rows of ",
            Setting("grid"),
            f", and that the tiles overlap by more than {LEAST_OVERLAP * binning} pixels.",
        )
    return best


def _common_peak(maps: list[tuple[Array, Array]], radius: float) -> Array:
    """The shift to one side near which most of these correlations have a peak."""
    area = maps[0][1]
    rows, columns = (np.abs(np.linspace(-1, 1, length)) for length in area.shape)
    along, across = np.maximum.outer(rows, columns), np.minimum.outer(rows, columns)
    # Near no shift at all, dust and the sensor's pattern correlate.
    is_beside = (along > 1 - _LARGEST_OVERLAP) & (across < 0.3)
    around = np.ones((2 * round(radius / 2) + 1,) * 2)
    merits = [np.maximum(scores - 8 / np.sqrt(area), 0) ** 2 * is_beside for scores, _ in maps]
    votes = np.sum([cv2.dilate(merit.astype(np.float32), around) for merit in merits], axis=0)
    peak = np.unravel_index(cv2.blur(votes, around.shape).argmax(), area.shape)
    return np.subtract(peak, np.array(area.shape) // 2).astype(float)
