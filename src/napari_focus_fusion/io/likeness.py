"""Check what names and headers say against the pixels: neighbouring planes look alike.

Only a few planes are looked at unless those give cause for doubt, so the cost is small beside
that of a fusion. Planes that show nothing, or only noise, are no evidence either way.
"""

import math
from collections.abc import Sequence
from itertools import combinations, pairwise, product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core.base.arrays import Array
from ..core.base.errors import FusionError
from ..core.filters import gaussian_taps
from ..core.prepare.thumbnail import Thumbnail
from .sources.base import Source

# Distances between thumbnails: 0 for the same picture, and 1.4 for unrelated ones.
_ALIKE, _UNRELATED = 0.4, 0.9
_MOST_CHANNELS = 6
_MOST_SAMPLED = 6
_LARGEST_SHIFT = 3
"""How far a camera may be knocked during a pause, in pixels of a thumbnail."""
_NOTHING = Thumbnail(0, 0, np.zeros((1, 1)), np.zeros(1))


class Thumbnails:
    """The planes of some sources, counted through them all, and each read at most once.

    `unshaded` thumbnails lack the uneven light that all subjects on one stage have in common.
    """

    def __init__(self, sources: Sequence[Source], *, unshaded: bool = False) -> None:
        self._unshaded = unshaded
        self._sources, self._each = sources, math.prod(sources[0].lead_shape)
        self._seen: dict[int, Thumbnail] = {}

    def __getitem__(self, number: int) -> Thumbnail:
        if number not in self._seen:
            file, plane = divmod(number, self._each)
            try:
                found = Thumbnail.of(self._sources[file].preview(plane))
            except FusionError:  # It is raised again, if the plane is used.
                found = _NOTHING
            self._seen[number] = found._replace(pattern=_detail(found)) if self._unshaded else found
        return self._seen[number]

    def distance(self, first: int, second: int) -> float:
        """How unlike two planes are, whatever their exposure; NaN if one shows nothing."""
        a, b = self[first], self[second]
        if not (a.contrast and b.contrast):
            return math.nan
        return a.distance(b) if a.pattern.shape == b.pattern.shape else math.sqrt(2)


def interleaved_channels(planes: Thumbnails, depth: int) -> int | None:
    """The number of channels that take turns among the first `depth` planes, if any do."""

    def apart(first: int, second: int) -> float:
        """The distance, or the change of brightness where that is too large for flicker."""
        a, b = planes[first], planes[second]
        low, high = sorted((a.contrast, b.contrast))
        return max(np.nan_to_num(planes.distance(first, second)), high and 0.8 * (1 - low / high))

    middle = depth // 2 - 1
    if depth < 4 or all(apart(n, n + 1) < _ALIKE for n in range(middle, middle + 1 + (depth > 15))):
        return None
    for count in range(2, min(_MOST_CHANNELS, depth // 2) + 1):
        first = max(middle - 2 * count, 0)
        # Two turns could be chance, and one jump in each turn is a sweep that starts again.
        least = _ALIKE if depth >= 3 * count else _UNRELATED
        if all(
            max(least, 1.3 * apart(n, n + count))
            <= sorted(apart(k, k + 1) for k in range(n, n + count))[-2]
            for n in range(first, min(first + 4 * count, depth - count))
        ):
            return count
    return None


def are_one_specimen(planes: Thumbnails, numbers: Array) -> bool:
    """Whether the (Z, C) planes with these `numbers` may be channels, and not wells or tiles.

    Channels share their structure or, where each dye marks something else, their focus.
    """
    depth, count = numbers.shape
    for a, b in combinations(numbers[depth // 2].tolist(), 2):
        if not planes.distance(a, b) > _UNRELATED or _share_structure(planes[a], planes[b]):
            return True
    neighbours = numbers[depth // 2 - 1 : depth // 2 + 1].T.tolist()
    if not all(planes.distance(a, b) < 1.2 for a, b in neighbours):
        return True
    sampled = numbers[_spread(0, depth, 2 * _MOST_SAMPLED)]
    focus = np.array([[planes[n].sharpness for n in column] for column in sampled.T.tolist()])
    focus = focus / focus.max(axis=(1, 2), keepdims=True)
    # What is left says which places come into focus before others.
    focus = focus / np.maximum(focus.mean(axis=1, keepdims=True), 0.1)
    focus -= focus.mean(axis=1, keepdims=True)
    focus -= focus.mean(axis=2, keepdims=True)
    return any(_correlation(focus[a], focus[b]) > 0.5 for a, b in combinations(range(count), 2))


def changes_subject(planes: Thumbnails, start: int, cut: int, stop: int) -> bool | None:
    """Whether a new sweep starts at plane `cut` of those from `start` to `stop`; None if unsure."""
    steps = [planes.distance(n, n + 1) for n in (cut - 2, cut) if start <= n < stop - 1]
    step, jump = max(steps, default=math.nan), planes.distance(cut - 1, cut)
    if jump < min(max(_ALIKE, 1.5 * step), _UNRELATED):
        return False
    if 3 * step < jump:
        return _shifted_distance(planes[cut - 1], planes[cut]) > max(_ALIKE, 3 * step)
    return _are_unrelated(planes, start, cut, stop) or None


def subject_starts(planes: Thumbnails, start: int, stop: int) -> list[int]:
    """The planes after `start` at which an unrelated subject begins, found by bisection."""
    first, last = start, stop - 1
    if stop - start < 4:
        return []
    while planes.distance(first, last) > _UNRELATED:
        if last - first == 1:
            if not (
                start < first and last < stop - 1 and _are_unrelated(planes, start, last, stop)
            ):
                return []
            return [*subject_starts(planes, start, last), last, *subject_starts(planes, last, stop)]
        middle = (first + last) // 2
        is_early = planes.distance(first, middle) > planes.distance(middle, last)
        first, last = (first, middle) if is_early else (middle, last)
    return []


def _are_unrelated(planes: Thumbnails, start: int, cut: int, stop: int) -> bool:
    """Whether the planes on each side of `cut` look alike, and like none on the other side."""
    sides = _spread(start, cut, _MOST_SAMPLED), _spread(cut, stop, _MOST_SAMPLED)
    steps = [min(planes.distance(*pair) for pair in pairwise(s)) for s in sides if len(s) > 1]
    least = np.max([_UNRELATED, *(2 * step for step in steps)])
    return bool(steps) and all(planes.distance(*pair) > least for pair in product(*sides))


def _spread(start: int, stop: int, most: int) -> list[int]:
    return sorted({round(n) for n in np.linspace(start, stop - 1, most)})


def _shifted_distance(a: Thumbnail, b: Thumbnail) -> float:
    """The distance between two thumbnails at the small shift that matches them best."""
    if a.pattern.shape != b.pattern.shape:
        return math.sqrt(2)
    (rows, columns), best = a.pattern.shape, 0.0
    for y, x in product(range(-_LARGEST_SHIFT, _LARGEST_SHIFT + 1), repeat=2):
        one = a.pattern[max(y, 0) : rows + min(y, 0), max(x, 0) : columns + min(x, 0)]
        other = b.pattern[max(-y, 0) : rows + min(-y, 0), max(-x, 0) : columns + min(-x, 0)]
        if 2 * abs(y) < rows and 2 * abs(x) < columns:
            best = max(best, _correlation(one, other))
    return math.sqrt(2 * max(1 - best, 0))


def _share_structure(a: Thumbnail, b: Thumbnail) -> bool:
    """Whether two pictures have the same detail, or detail in the same places, shading apart."""
    one, other = _detail(a), _detail(b)
    amounts = _blurred(np.abs(one), 1), _blurred(np.abs(other), 1)
    return abs(_correlation(one, other)) > 0.3 or _correlation(*amounts) > 0.5


def _detail(thumbnail: Thumbnail) -> Array:
    detail = thumbnail.pattern - _blurred(thumbnail.pattern, 4)
    return (detail - detail.mean()) / (detail.std() or 1)


def _blurred(pattern: Array, sigma: float) -> Array:
    """`gaussian` without compiled code, so that opening files does not wait for numba."""
    taps = gaussian_taps(sigma)
    for _ in range(2):
        padded = np.pad(pattern, [(len(taps) // 2,) * 2, (0, 0)], "edge")
        pattern = (sliding_window_view(padded, len(taps), axis=0) @ taps).T
    return pattern


def _correlation(a: Array, b: Array) -> float:
    a, b = (values.ravel() - values.mean(dtype=np.float64) for values in (a, b))
    return float(a @ b / (np.sqrt((a @ a) * (b @ b)) or 1))
