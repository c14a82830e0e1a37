"""The shift between two tiles, from the normalised cross-correlation of their overlap.

Every shift is scored on exactly the pixels that the tiles then share, as in D. Padfield, "Masked
object registration in the Fourier domain", doi:10.1109/TIP.2011.2181402. Unlike phase
correlation, that does not favour large overlaps, and does not amplify the noise of sparse or
soft pictures. A band-pass filter first takes out shading and noise.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np
from scipy import fft

from ..base.arrays import Array
from ..base.window import Window
from .tiles import Tiles

LEAST_OVERLAP = 5
"""In pixels. Narrower overlaps are not matched."""
_SEARCHED_PIXELS = 50_000
"""Overlaps are binned to about this size for the search, and then refined at full size."""
_LEAST_CORRELATION = 0.4
_LEAST_SIGNIFICANCE = 7.0
"""In standard deviations of chance. The best of a thousand wrong shifts reaches about 4."""
_RIVALS, _RIVAL_SHARE = 6, 0.85
"""So many peaks of at least this share of the highest are refined, for repetitive textures."""
_TEXTURED = 1.6
"""Neighbouring pixels of band-passed noise differ by half its contrast, and those of a texture
by less: this many times less, at least."""


class Match(NamedTuple):
    """Where a second tile lies, seen from a first.

    Attributes
    ----------
    shift
        (Y, X), in pixels.
    information
        (2, 2), the weight of each direction. Along stripes or a single edge it is nearly 0.
    features
        About how many separate details agree. One or two may do so by chance.
    """

    shift: Array
    correlation: float
    information: Array
    features: float


def search_radius(shape: tuple[int, int]) -> float:
    """How far from the first guess a neighbour is looked for, in pixels."""
    return min(max(0.1 * max(shape), 40), 0.3 * min(shape))


def shared(shape: tuple[int, int], shift: Array, margin: float = 0) -> tuple[Window, Window]:
    """What two tiles may have in common, in each of them, if `shift` is off by up to `margin`."""
    down, right = (round(float(step)) for step in shift)
    whole, more = Window.whole(shape), math.ceil(margin)
    roomy = Window(-more, -more, shape[0] + more, shape[1] + more)
    return whole.overlap(roomy.shifted(down, right)), whole.overlap(roomy.shifted(-down, -right))


def match(tiles: Tiles, first: int, second: int, guess: Array, radius: float) -> Match | None:
    """The shift within `radius` of `guess` at which two tiles agree beyond chance, if any.

    Of several that are as good, as on a grating, it is the one nearest to the guess.
    """
    here, there = shared(tiles.shape, guess, radius)
    if min(here.shape) < LEAST_OVERLAP:
        return None
    width = min(here.shape) - radius
    side = max(round(min(math.sqrt(math.prod(here.shape) / _SEARCHED_PIXELS), width / 12)), 1)
    a, b = tiles.grey(first, here), tiles.grey(second, there)
    scores, area = correlations(detail(a, side), detail(b, side))
    origin = np.subtract(here[:2], there[:2])
    rows, columns = (
        start + side * (np.arange(length) - length // 2)
        for start, length in zip(origin, scores.shape, strict=True)
    )
    is_near = np.outer(abs(rows - guess[0]) <= radius, abs(columns - guess[1]) <= radius)
    # Few pixels correlate well by chance, so their score is lowered by that much.
    merit = np.where(is_near, scores - 6 / np.sqrt(area), 0).astype(np.float32)
    is_peak = (merit == cv2.dilate(merit, np.ones((3, 3)))) & (scores >= _LEAST_CORRELATION)
    y, x = np.nonzero(is_peak & (merit > max(_RIVAL_SHARE * merit.max(), 0)))
    if not y.size:
        return None
    peaks = np.column_stack([rows[y], columns[x]])
    nearest = np.argsort(np.hypot(*(peaks - guess).T))[:_RIVALS]
    best = None
    for peak in peaks[list(dict.fromkeys([*nearest, merit[y, x].argmax()]))]:
        found = _refined(a, b, peak - origin, side)
        if found and (best is None or 1.02 - found.correlation < 0.7 * (1.02 - best.correlation)):
            best = found._replace(shift=found.shift + origin)
    return best


def is_textured(tiles: Tiles, tile: int, window: Window) -> bool:
    """Whether a part of a tile shows more than shading and noise."""
    if min(window.shape) < LEAST_OVERLAP:
        return False
    grey = tiles.grey(tile, window)
    noise = np.random.default_rng(0).standard_normal(grey.shape, np.float32)
    ours, theirs = (
        detail(each).std() / (np.abs(cv2.Laplacian(each, -1)).mean() + 1e-3)
        for each in (grey, noise)
    )
    return bool(ours > _TEXTURED * theirs)


def detail(grey: Array, binning: int = 1, sigma: float = 1.0) -> Array:
    """A picture without its hot pixels, binned, and band-passed from `sigma` to 4 `sigma`."""
    rows, columns = (max(length // binning, 1) for length in grey.shape)
    grey = cv2.medianBlur(np.ascontiguousarray(grey[: rows * binning, : columns * binning]), 3)
    small = cv2.resize(grey, (columns, rows), interpolation=cv2.INTER_AREA)
    fine = cv2.GaussianBlur(small - small.mean(), (0, 0), sigma)
    # Shading goes on beyond the border. Were it mirrored, the fold would look like an edge.
    margin = round(12 * sigma)
    padded = np.pad(fine, margin, "reflect", reflect_type="odd")
    return fine - cv2.GaussianBlur(padded, (0, 0), 4 * sigma)[margin:-margin, margin:-margin]


def correlations(a: Array, b: Array) -> tuple[Array, Array]:
    """The correlation of two band-passed pictures of one size, and their common area, by shift.

    No shift of `b` against `a` is in the middle.
    """
    full = [2 * length - 1 for length in a.shape]
    size = [fft.next_fast_len(length, real=True) for length in full]
    products = fft.irfft2(fft.rfft2(a, size) * fft.rfft2(b[::-1, ::-1], size), size)
    energy_a, energy_b = _overlap_sums(a * a), _overlap_sums(b * b)[::-1, ::-1]
    # The floor keeps the rounding errors of the transform from counting where all is flat.
    floor = 1e-4 * math.sqrt(energy_a.max()) * math.sqrt(energy_b.max()) + 1e-20
    scores = products[: full[0], : full[1]] / (np.sqrt(energy_a) * np.sqrt(energy_b) + floor)
    rows, columns = (n - np.abs(np.arange(1 - n, n, dtype=np.float32)) for n in a.shape)
    return scores, np.outer(rows, columns)


def _overlap_sums(values: Array) -> Array:
    """The sum of the values that a picture of the same size covers, at each of its shifts."""
    for axis in (0, 1):
        leading = values.cumsum(axis)
        trailing = np.flip(np.flip(values, axis).cumsum(axis), axis)
        values = np.concatenate([leading, np.delete(trailing, 0, axis)], axis)
    return values


def _refined(a: Array, b: Array, shift: Array, radius: int) -> Match | None:
    """The match near a whole `shift`, on the finest detail that stands out of the noise."""
    here, there = shared(a.shape, shift)
    best = None
    for sigma in (1.0, 3.0):
        found = _peak(a[here.slices], b[there.slices], radius + round(sigma), sigma)
        if found and (best is None or found.correlation > best.correlation):
            best = found._replace(shift=found.shift + shift)
        if best and best.correlation > 0.6:
            break
    return best


def _peak(a: Array, b: Array, radius: int, sigma: float) -> Match | None:
    """Fit a paraboloid to the correlation of two pictures that agree within `radius` pixels."""
    if min(a.shape) < max(LEAST_OVERLAP, 2 * radius + 2):
        return None
    a, b = detail(a, sigma=sigma), detail(b, sigma=sigma)
    middle = b[radius:-radius, radius:-radius]
    scores = cv2.matchTemplate(a, middle, cv2.TM_CCORR_NORMED).astype(float)
    y, x = np.add(np.unravel_index(scores[1:-1, 1:-1].argmax(), (2 * radius - 1,) * 2), 1)
    near = scores[y - 1 : y + 2, x - 1 : x + 2]
    slope = np.array([near[2, 1] - near[0, 1], near[1, 2] - near[1, 0]]) / 2
    twist = (near[0, 2] + near[2, 0] - near[0, 0] - near[2, 2]) / 4
    bends = (-np.diff(near[:, 1], 2)[0], -np.diff(near[1], 2)[0])
    curvatures, directions = np.linalg.eigh([[bends[0], twist], [twist, bends[1]]])
    if curvatures[1] <= 0:
        return None
    is_sharp = curvatures > 0.03 * curvatures[1]
    curvatures = np.where(is_sharp, curvatures, 1e-9)
    offset = directions @ np.clip(is_sharp * (slope @ directions) / curvatures, -1, 1)
    correlation = min(near[1, 1] + slope @ offset / 2, 0.999)
    if correlation <= 0:
        return None
    # The narrower the peak, the more independent samples the overlap holds.
    samples = middle.size * curvatures.sum() / (4 * np.pi * correlation)
    if math.atanh(correlation) * math.sqrt(samples) < _LEAST_SIGNIFICANCE:
        return None
    products = (a[y : y + middle.shape[0], x : x + middle.shape[1]] * middle).astype(float)
    features = products.sum() ** 2 / np.square(products).sum() * samples / middle.size
    information = directions * curvatures @ directions.T * min(features, 50) / (1.05 - correlation)
    return Match(np.array([y, x]) - radius + offset, correlation, information, features)
