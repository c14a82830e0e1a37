"""The order of focus of the planes, and the planes that add nothing to it.

Neighbouring planes of a focal stack look alike, so the order of focus is the shortest path through
their thumbnails. That alone would fold a flat specimen in two, because it blurs alike on both
sides of its focus, and would sort hand-held photographs by their shake. A second witness must
therefore agree: in order of focus, each part of the picture comes into focus only once.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array
from ..base.errors import FusionWarning, Setting
from ..heights import height_axis
from ..stack.calibration import Calibration
from .thumbnail import Thumbnail

_FEWEST_PLANES, _LONG, _DEEP = 4, 8, 100
_MOST_COMPARED = 2048
"""Of a deeper stack, evenly spread planes are compared, which shows disorder but not the order."""
_DARK = 0.1
"""A dropped frame has less than this share of the contrast of the planes around it."""
_REPEAT = 0.3
"""A repeated frame differs from its twin by less than this share of the steps around them."""
_SHORTER = 1.15
"""The pictures speak for an order if its new steps are this many times shorter than the old."""
_FEWER_PEAKS = 0.1
"""The focus speaks for an order if it has this many fewer peaks in an average cell."""
_BETWEEN = 1.05
"""A plane lies between two that are this many times further apart than it is from either."""
_JUMP = 2.5
"""A step is a jump if it is this many times as long as the steps around it."""
_BREAK = 2.0
"""A recorded step of this many usual ones is worth mending."""
_NEW_STEP = 0.5
"""The price of leaving the recorded order in the cautious search, in usual steps."""
_MAIN_FOCUS = 0.15
"""The share of the detail that makes a plane a focus, around which the planes may look alike."""
_MOST_NAMED = 12


class Order(NamedTuple):
    """The planes that take part, and where they lie.

    Attributes
    ----------
    planes
        Their numbers, in order of focus.
    heights
        The place of each on the height axis, counted in planes. They increase.
    ordered
        False if the planes are clearly out of order and their order is unknown, so that heights
        mean nothing.
    """

    planes: tuple[int, ...]
    heights: tuple[int, ...]
    ordered: bool = True
    warnings: tuple[FusionWarning, ...] = ()


def find_order(
    planes: Sequence[int], thumbnails: Sequence[Thumbnail], calibration: Calibration
) -> Order:
    """Put planes in order of focus, without those that are blank or repeat another.

    Parameters
    ----------
    planes, thumbnails
        The increasing numbers of the planes that are not excluded, and a thumbnail of each.
    calibration
        If it holds the planes' positions, they decide the order, and the pictures only check it.
    """
    seen = dict(zip(planes, thumbnails, strict=True))
    dropped = _dropped_frames(seen)
    kept = [z for z in planes if z not in dropped]
    if calibration.z_positions or "Z" in calibration.translate:
        place = height_axis(calibration)[1] if calibration.z_positions else range(planes[-1] + 1)
        first_at = {int(place[z]): z for z in reversed(kept)}
        heights = sorted(first_at)
        path = [first_at[height] for height in heights]
        warnings = _left_out(set(kept) - set(path), "at the position of another plane")
        if _recover([seen[z] for z in path], np.diff(heights)) != list(range(len(path))):
            text = (
                "The pictures do not follow the Z positions that the file records. Heights follow "
                "the positions: look through the planes, and leave out any that is misplaced with "
            )
            warnings += (FusionWarning(text, Setting("exclude"), "."),)
        return Order(tuple(path), tuple(heights), True, warnings)

    recovered = _recover([seen[z] for z in kept], np.diff(kept))
    if recovered is None:
        text = (
            "The planes are not in order of focus, and their pictures do not show that order for "
            "sure. The image uses them all, but every height has a confidence of 0. To measure "
            "heights, put the planes in order."
        )
        return Order(tuple(kept), tuple(kept), False, (FusionWarning(text),))
    path = [kept[n] for n in recovered]
    path = _forwards([path[n] for n in _without_repeats([seen[z] for z in path], path)])
    repeats = set(kept) - set(path)
    warnings = _left_out(repeats, "a repeat of another plane")
    if path != sorted(path):
        text = (
            f"The planes are not in order of focus. Their pictures give the order {_listed(path)} "
            "(counting from 0), and heights are counted along it."
        )
        warnings += (FusionWarning(text),)
    return Order(tuple(path), _heights(path, seen, repeats, kept[0]), True, warnings)


def _steps(thumbnails: Sequence[Thumbnail], lag: int = 1) -> Array:
    """The distance from each plane to the one `lag` after it."""
    return np.array([a.distance(b) for a, b in zip(thumbnails, thumbnails[lag:], strict=False)])


def _dropped_frames(seen: dict[int, Thumbnail]) -> set[int]:
    """The planes that are missing, or that suddenly show nothing, or nothing but noise."""
    dropped = {z for z, thumbnail in seen.items() if thumbnail.blank and math.isnan(thumbnail.mean)}
    usual = np.median([seen[z].contrast for z in seen if z not in dropped] or [0])
    runs = [list(run) for _, run in groupby(seen, lambda z: seen[z].contrast < _DARK * usual)]
    for n, run in enumerate(runs):
        around = [seen[side[end]] for side, end in _beside(runs, n)]
        brightest = max(seen[z].contrast for z in run)
        if not around or any(brightest >= _DARK * each.contrast for each in around):
            continue
        # A confocal stack is dark beyond its specimen too, but it fades out, and stays dark.
        interrupts = around[0].distance(around[1]) < 1 if len(around) == 2 else len(run) == 1
        is_cut = all(seen[z].blank for z in run) and min(t.contrast for t in around) > usual / 2
        if interrupts or is_cut:
            dropped.update(run)
    return set(sorted(dropped)[: max(len(seen) - 2, 0)])  # A fusion takes two planes.


def _beside(runs: list[list[int]], n: int) -> list[tuple[list[int], int]]:
    """The runs on either side of run `n`, each with the index of its nearer end."""
    return [(runs[k], end) for k, end in ((n - 1, -1), (n + 1, 0)) if 0 <= k < len(runs)]


def _without_repeats(thumbnails: Sequence[Thumbnail], numbers: Sequence[int]) -> list[int]:
    """Indexes into a path, with only the first recorded of each run of the same picture."""
    if len(thumbnails) < _FEWEST_PLANES:
        return list(range(len(thumbnails)))
    steps = _steps(thumbnails)
    around = np.lib.stride_tricks.sliding_window_view(np.pad(steps, 3), 7).max(axis=1)
    cuts = np.flatnonzero(steps >= _REPEAT * around) + 1
    runs = [run.tolist() for run in np.split(np.arange(len(thumbnails)), cuts)]
    if len(runs) == len(thumbnails):
        return list(range(len(thumbnails)))
    # Where the camera shakes, two planes may happen to match.
    steady = _between([thumbnails[run[0]] for run in runs]).sum() >= 0.8 * len(runs) - 2
    sharpness = _sharpness(thumbnails)
    floor, span = sharpness.min(axis=0), np.ptp(sharpness, axis=0).sum()

    def repeats(run: list[int], sides: list[Thumbnail]) -> bool:
        inner = steps[run[0] : run[-1]].max()
        outer = [steps[n] for n in (run[0] - 1, run[-1]) if 0 <= n < len(steps)]
        across = sides[0].distance(sides[1]) if len(sides) == 2 else np.inf
        # Different planes look the same on either side of a flat specimen, and far from any.
        mirrored = across < min(1.2 * max(outer), 10 * inner + max(outer) / 100)
        blurred = (sharpness[run[0]] - floor).sum() < span / 30
        fading = len(sides) == 1 and np.ptp([numbers[n] for n in run]) < len(run)
        same = inner == 0 or (inner < _REPEAT * min(outer) and steady and not fading)
        is_passing = steady and len(run) == len(sides) == 2
        return same and not mirrored and (is_passing or not blurred)

    kept: list[int] = []
    for n, run in enumerate(runs):
        sides = [thumbnails[side[end]] for side, end in _beside(runs, n)]
        same = len(run) > 1 and sides and repeats(run, sides)
        kept += [min(run, key=numbers.__getitem__)] if same else run
    return kept


def _between(thumbnails: Sequence[Thumbnail], margin: float = _BETWEEN) -> Array:
    """Whether each inner plane is nearer to both its neighbours than they are to each other."""
    steps = _steps(thumbnails)
    return _steps(thumbnails, 2) > margin * np.maximum(steps[1:], steps[:-1])


def _recover(thumbnails: Sequence[Thumbnail], gaps: Array) -> list[int] | None:
    """The order of planes that were recorded `gaps` apart, or None if it is wrong and unknown."""
    count = len(thumbnails)
    if count > _MOST_COMPARED:
        spread = thumbnails[:: -(-count // _MOST_COMPARED)]
        in_order = _recover(spread, np.ones(len(spread) - 1)) == list(range(len(spread)))
        return list(range(count)) if in_order else None
    if count < _FEWEST_PLANES or (recording := _Recording(thumbnails, gaps)).is_smooth():
        return list(range(count))
    distances = _all_distances(thumbnails)
    searches = _searches(distances, recording.steps, recording.sharpness)
    paths = [path for path in map(_shortest_path, searches) if np.abs(np.diff(path)).max() > 1]
    rivals = [recording.judge(path, distances) for path in paths]
    unsure = [rival.gain for rival in rivals if rival.beats_recording and not rival.evenness]
    if sure := [rival for rival in rivals if rival.evenness]:
        best = max(sure, key=lambda rival: rival.gain + rival.evenness / 2)
        return best.path if max(unsure, default=0) < best.gain + 2 * _FEWER_PEAKS else None
    return None if unsure else list(range(count))


class _Rival(NamedTuple):
    """Another order, the peaks per cell that it saves, and its `evenness` if it is sure, or 0."""

    path: list[int]
    gain: float
    evenness: float
    beats_recording: bool


class _Recording:
    """The planes in their recorded order, against which other orders are judged."""

    def __init__(self, thumbnails: Sequence[Thumbnail], gaps: Array) -> None:
        self.thumbnails = thumbnails
        self.steps = steps = _steps(thumbnails) / gaps
        self.sharpness = _sharpness(thumbnails)
        means = np.nan_to_num(np.abs([[thumbnail.mean] for thumbnail in thumbnails]))
        self._unflickered = self.sharpness * (means.min() / means if means.all() else 1)
        self._peaks = self._peaks_along(np.arange(len(thumbnails)))
        self._shares = _peak_shares(self.sharpness)
        beside, usual = np.pad(steps, 1), np.maximum(_usual(steps), np.median(steps))
        long = (steps > _BREAK * usual) & (steps > 1.5 * np.maximum(beside[:-2], beside[2:]))
        self._is_broken = bool(long.any() or _jumps(steps).any())
        # Near a focus the picture changes fast by itself.
        near_focus = np.convolve(self._shares > _MAIN_FOCUS, np.ones(4))[2:-2] > 0
        self._has_odd_break = bool((long & ~near_focus).any())

    def is_smooth(self) -> bool:
        """Whether nothing gives cause to search for another order."""
        thumbnails = self.thumbnails
        is_ring = _SHORTER * thumbnails[0].distance(thumbnails[-1]) < self.steps.max()
        if self._is_broken or is_ring:  # A ring may start anywhere.
            return False
        if self._peaks < 1 + _FEWER_PEAKS:
            return True
        if len(thumbnails) >= _DEEP:  # Noise outweighs the steps, and searching is dear.
            return bool(_between(thumbnails, 1 / _SHORTER).all())
        nearest = np.argsort(_all_distances(thumbnails), axis=1, kind="stable")[:, 1]
        is_beside = np.abs(nearest - np.arange(len(thumbnails))) == 1
        return bool(
            is_beside[1:-1].all() and _between(thumbnails, 1)[1:-1].all() and is_beside.mean() > 0.9
        )

    def judge(self, path: Array, distances: Array) -> _Rival:
        """Hear both witnesses, the pictures and the focus, on another order."""
        steps, new = distances[path[:-1], path[1:]], np.abs(np.diff(path)) != 1
        removed = np.delete(self.steps, np.minimum(path[:-1], path[1:])[~new]).sum()
        shorter = removed / max(steps[new].sum(), 1e-9)
        gain = self._peaks - self._peaks_along(path)

        # One witness is enough in a long stack, unless it moves a focus to the ends, as folds do.
        ends = [0, -1] if self._is_broken and new.sum() == 1 else [0, 1, -2, -1]
        to_ends = (_peak_shares(self.sharpness[path]) - self._shares)[ends].sum()
        is_long = len(path) >= _LONG and gain > -_FEWER_PEAKS
        is_safe = is_long and to_ends < 0.05
        mends = is_safe and self._is_broken and shorter > 1.5 and new.mean() <= 0.25
        # Turned round, the planes about a flat focus fit just as well.
        mends = mends and np.ptp(np.diff(path)[~new]) == 0
        agreed = shorter > _SHORTER and gain > _FEWER_PEAKS / (3 if is_safe else 1)
        if agreed or mends or (is_safe and gain > 3 * _FEWER_PEAKS):
            evenness = _evenness(self.thumbnails, path, may_be_fold=not mends)
            if evenness > (0.75 if mends else 0.85):
                return _Rival(path.tolist(), gain, evenness, beats_recording=True)

        # Where planes far from focus are all the same, no order is steady, and none is wrong.
        is_steady = _between([self.thumbnails[n] for n in path]).mean() > 0.4
        is_clear = gain * min(shorter - 1, 1) > _FEWER_PEAKS * (1 if is_steady else 3)
        # A fold at most halves a path.
        beyond_fold = self.steps.sum() > 2.2 * steps.sum() and gain > _FEWER_PEAKS / 3
        is_cut = self._has_odd_break or (self._is_broken and gain > _FEWER_PEAKS / 5)
        is_cut = is_cut and is_long and shorter > 1.5 and _between(self.thumbnails).mean() > 0.7
        # Mending a true cut saves more than a step.
        is_cut = is_cut and removed - steps[new].sum() > np.median(self.steps)
        return _Rival(path.tolist(), gain, 0, bool((agreed and is_clear) or beyond_fold or is_cut))

    def _peaks_along(self, path: Array) -> float:
        return min(_peaks(self.sharpness[path]), _peaks(self._unflickered[path]))


def _searches(distances: Array, steps: Array, sharpness: Array) -> Iterator[Array]:
    """Three tables of costs whose shortest tours are worth judging. The last row is the start."""
    # Steps as even as those recorded, and few new ones. Short steps would fold a flat specimen.
    usual = _usual(np.append(steps, steps[-1])).astype(np.float32)
    usual = (usual[:, None] + usual) / 2
    cautious = np.abs(distances - usual) + _NEW_STEP * usual
    n = np.arange(len(steps))
    cautious[n, n + 1] = cautious[n + 1, n] = (steps - usual[n, n + 1]).clip(0)
    yield np.pad(cautious, (0, 1))

    yield (pictures := np.pad(distances, (0, 1)))

    # From a plane that is blurred everywhere, a tour climbs each peak, and gains nothing by a fold.
    levels = np.sqrt(np.vstack([sharpness, sharpness.min(axis=0)]), dtype=np.float32)
    climbs = np.array([np.abs(levels - each).sum(axis=1) for each in levels])
    yield climbs / (climbs.mean() or 1) + pictures / (pictures.mean() or 1)


def _sharpness(thumbnails: Sequence[Thumbnail]) -> Array:
    """(planes, cells), up to 1."""
    sharpness = np.array([thumbnail.sharpness for thumbnail in thumbnails])
    return sharpness / (sharpness.max() or 1)


def _all_distances(thumbnails: Sequence[Thumbnail]) -> Array:
    patterns = np.array([thumbnail.pattern.ravel() for thumbnail in thumbnails], np.float32)
    patterns -= patterns.mean(axis=0)  # Small differences then survive the rounding.
    products = patterns @ patterns.T / patterns.shape[1]
    squares = products.diagonal()
    return np.sqrt(np.maximum(squares[:, None] + squares - 2 * products, 0))


def _jumps(steps: Array) -> Array:
    """Which steps stand out from the four around them, one of which may be a jump too."""
    around = np.lib.stride_tricks.sliding_window_view(np.pad(steps, 2, "median", stat_length=5), 5)
    return steps > _JUMP * np.sort(around[:, [0, 1, 3, 4]], axis=1)[:, -2]


def _usual(steps: Array) -> Array:
    """The median of the seven steps around each."""
    around = np.lib.stride_tricks.sliding_window_view(np.pad(steps, 3, "symmetric"), 7)
    return np.median(around, axis=1)


def _peaks(sharpness: Array) -> float:
    """How often a cell comes into focus, on average: all its rises over its range."""
    rises = np.diff(sharpness, axis=0, prepend=sharpness.min(axis=0, keepdims=True)).clip(0)
    return float(rises.sum() / (np.ptp(sharpness, axis=0).sum() or 1))


def _shortest_path(costs: Array) -> Array:
    """A short tour from the last point through all others: greedy, then improved by 2-opt."""
    count = len(costs) - 1
    tour, least = np.array([count, *_greedy_path(costs[:-1, :-1]), count]), 1e-5 * costs.mean()
    for _ in range(8):
        before = tour.copy()
        for i in range(1, count + 1):
            starts, ends = tour[:-1], tour[1:]
            edges, (a, b, c) = costs[starts, ends], tour[i - 1 : i + 2]
            reversing = edges + costs[a, b] - costs[a, starts] - costs[b, ends]
            moving = edges + costs[a, b] + costs[b, c] - costs[a, c]
            moving -= costs[b, starts] + costs[b, ends]
            reversing[i - 1] = moving[i - 1] = moving[i] = 0
            if moving.max() > max(reversing.max(), least):
                j = int(moving.argmax())
                tour = np.insert(np.delete(tour, i), j + (j < i), b)
            elif reversing.max() > least:
                first, last = sorted((i, int(reversing.argmax()) + 1))
                tour[first:last] = tour[first:last][::-1].copy()
        if np.array_equal(tour, before):
            break
    return tour[1:-1]


def _greedy_path(costs: Array) -> list[int]:
    """Join the nearest ends of two paths, until there is only one."""
    paths = {end: [end] for end in range(len(costs))}
    while len(path := next(iter(paths.values()))) < len(costs):
        ends = np.array(sorted(paths))
        firsts, seconds = (ends[each] for each in np.triu_indices(len(ends), 1))
        for pair in np.argsort(costs[firsts, seconds], kind="stable")[: 4 * len(ends)]:
            a, b = int(firsts[pair]), int(seconds[pair])
            if a in paths and b in paths and paths[a] is not paths[b]:
                head, tail = paths.pop(a), paths.pop(b)
                joined = head[:: 1 if head[-1] == a else -1] + tail[:: 1 if tail[0] == b else -1]
                paths[joined[0]] = paths[joined[-1]] = joined
    return path


def _evenness(thumbnails: Sequence[Thumbnail], path: Array, *, may_be_fold: bool) -> float:
    """The share of planes that lie between their neighbours on a path.

    It is 0 unless the path is an even sweep through the specimen wherever it leaves the recording.
    """
    path = path[_without_repeats([thumbnails[n] for n in path], path.tolist())]
    if len(path) < _FEWEST_PLANES:
        return 0
    thumbnails, new = [thumbnails[n] for n in path], np.abs(np.diff(path)) != 1
    shares = _peak_shares(_sharpness(thumbnails))
    # A flat specimen that was folded in two is sharpest at one end.
    ends = np.cumsum([shares[:2], shares[:-3:-1]], axis=1).max(axis=0)
    folded = ends[0] > 0.85 if len(path) < _LONG else ends[1] > 0.5
    # The planes on either side of a flat part's focus look alike.
    between = _between(thumbnails) | (shares[1:-1] > _MAIN_FOCUS)
    joins, steps = new[1:] | new[:-1], _steps(thumbnails)
    beside = np.pad(steps, 1, "edge")
    uneven = _jumps(steps) | (_JUMP * steps < np.minimum(beside[:-2], beside[2:]))
    if (folded and may_be_fold) or (uneven & new).any() or between[joins].sum() < 0.9 * joins.sum():
        return 0
    return float(between.mean())


def _peak_shares(sharpness: Array) -> Array:
    """The share of the specimen's detail that is sharpest in each plane."""
    detail = np.ptp(sharpness, axis=0) ** 2
    return np.bincount(sharpness.argmax(axis=0), detail / (detail.sum() or 1), len(sharpness))


def _forwards(path: list[int]) -> list[int]:
    """A path or its reverse: the way that recorded runs of planes go, or else the whole."""
    steps = np.diff(path)
    lean = steps[np.abs(steps) == 1].sum()
    if abs(lean) < max(2, len(path) / 3):
        lean = np.dot(path, np.arange(len(path)) - (len(path) - 1) / 2)
    return path if lean >= 0 else path[::-1]


def _heights(
    path: list[int], seen: dict[int, Thumbnail], repeats: set[int], first: int
) -> tuple[int, ...]:
    """Count along a path, with a gap wherever a plane was left out between two that follow."""
    used, thumbnails = set(path), [seen[z] for z in path]
    some_left_out = len(path) <= max(path) - min(path)
    heights = [first]
    for n, pair in enumerate(pairwise(path)):
        between = range(min(pair) + 1, max(pair))
        gap = sum(z not in repeats for z in between) if used.isdisjoint(between) else 0
        if between and not gap and some_left_out:
            # A frame that was saved twice in a row took no place. A copy of another may have.
            twin = (
                min(seen[between[0]].distance(seen[z]) for z in pair) if between[0] in seen else 2
            )
            is_twice = len(between) == 1 and twin < _REPEAT * seen[pair[0]].distance(seen[pair[1]])
            gap = not is_twice and _spans_two(thumbnails, n)
        heights.append(heights[-1] + 1 + gap)
    return tuple(heights)


def _spans_two(thumbnails: Sequence[Thumbnail], n: int) -> bool:
    """Whether the step after plane `n` is more like two of those around it than like one."""
    if not 2 <= n < len(thumbnails) - 3:
        return False
    a, b, c, d, e, f = thumbnails[n - 2 : n + 4]
    one, two = max(b.distance(c), d.distance(e)), (a.distance(c) + d.distance(f)) / 2
    return c.distance(d) > max(1.3 * one, (one + two) / 2)


def _left_out(planes: set[int], reason: str) -> tuple[FusionWarning, ...]:
    if not planes:
        return ()
    subject = "planes {} are each" if len(planes) > 1 else "plane {} is"
    text = f"Counting from 0, {subject.format(_listed(sorted(planes)))} {reason}, and left out."
    return (FusionWarning(text),)


def _listed(planes: Sequence[int]) -> str:
    """Plane numbers, with runs shortened."""
    cuts = np.flatnonzero(np.abs(np.diff(planes)) != 1) + 1
    runs = [
        f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(map(str, run))
        for run in np.split(np.array(planes), cuts)
    ]
    return ", ".join(runs[:_MOST_NAMED]) + (" and so on" if len(runs) > _MOST_NAMED else "")
