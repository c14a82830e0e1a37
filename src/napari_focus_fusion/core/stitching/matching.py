"""The shift between two tiles, from the normalised cross-correlation of their overlap.

Every shift is scored on exactly the pixels that the tiles then share, as in D. Padfield, "Masked
object registration in the Fourier domain", doi:10.1109/TIP.2011.2181402. Unlike phase
correlation, that does not favour large overlaps, and does not amplify the noise of sparse or
soft pictures. A band-pass filter first takes out shading and noise.
"""

import math
from enum import Enum
from functools import cache
from typing import Any, NamedTuple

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
_LEAST_CORRELATION = {False: 0.4, True: 0.2}
"""By whether the contrast is evened out. If it is not, one chance detail can weigh a lot."""
_CLEAR_CORRELATION = 0.8
_CHANCE = 8
"""Over the root of an area in pixels, about the highest correlation that noise reaches there."""
_LEAST_SIGNIFICANCE = 7.0
"""In standard deviations of chance. The best of a thousand wrong shifts reaches about 4."""
_RIVALS, _RIVAL_SHARE = 4, 0.85
"""So many peaks of at least this share of the highest are refined, for repetitive textures."""
_SURE_FEATURES = 4
_BETTER = 0.35
"""The evidence by which a peak must beat one that is nearer to the guess."""
_CLIMB = 6
_TEXTURED = 1.6
"""A texture has at least this many times the detail of noise that is as rough."""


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
    significance
        The correlation, in standard deviations of that of two unrelated textures.
    has_rivals
        Whether other shifts looked nearly as good, as on a repetitive texture.
    """

    shift: Array
    information: Array
    features: float
    correlation: float
    significance: float
    has_rivals: bool = False

    @property
    def is_sure(self) -> bool:
        """Whether so many details agree that chance is no explanation."""
        return self.features * self.correlation > _SURE_FEATURES

    @property
    def evidence(self) -> float:
        """How well the tiles agree, whatever the size of their overlap: from 0 to about 5."""
        return -math.log(1.005 - self.correlation) * min(0.5 + self.features / 10, 1)


class Overlap(Enum):
    """A texture in neither of two tiles, in one, in both but different, or in both and alike."""

    BLANK, ONE_SIDED, DIFFERENT, ALIKE = range(4)


def search_radius(shape: tuple[int, int]) -> float:
    """How far from the first guess a neighbour is looked for, in pixels."""
    return min(max(0.1 * max(shape), 40), 0.3 * min(shape))


def shared(shape: tuple[int, ...], shift: Any, margin: float = 0) -> tuple[Window, Window]:
    """What two tiles may have in common, in each of them, if `shift` is off by up to `margin`."""
    down, right = (round(float(step)) for step in shift)
    whole, more = Window.whole(shape), math.ceil(margin)
    roomy = Window(-more, -more, shape[0] + more, shape[1] + more)
    return whole.overlap(roomy.shifted(down, right)), whole.overlap(roomy.shifted(-down, -right))


def match(tiles: Tiles, first: int, second: int, guess: Array, radius: float) -> Match | None:
    """The shift within `radius` of `guess` at which two tiles agree beyond chance, if any."""
    here, there = shared(tiles.shape, guess, radius)
    if min(here.shape) < LEAST_OVERLAP:
        return None
    width, origin = min(here.shape) - radius, np.subtract(here[:2], there[:2])
    binning = max(round(min(math.sqrt(math.prod(here.shape) / _SEARCHED_PIXELS), width / 12)), 1)
    greys = tiles.grey(first, here), tiles.grey(second, there)
    # A few bright specks on a noisy ground match only as they are. Faint texture beside glare,
    # debris or a halo that one tile alone has matches only once its contrast is evened out.
    found = []
    for evened in (False, True):
        found.append(_search(greys, guess - origin, radius, binning, evened))
        if found[-1] and found[-1].correlation > _CLEAR_CORRELATION:
            break
    best = max(filter(None, found), key=lambda each: each.significance, default=None)
    if best is None or _fixed_pattern(tiles, first, second, here) > best.correlation:
        return None
    return best._replace(shift=best.shift + origin)


def _fixed_pattern(tiles: Tiles, first: int, second: int, window: Window) -> float:
    """How alike two tiles are at the same pixels. That is the camera's doing, and no overlap."""
    part = window.overlap(Window(0, 0, 256, 256).shifted(window.top, window.left))
    return _correlation(*(detail(tiles.grey(tile, part)) for tile in (first, second)))


def _correlation(a: Array, b: Array) -> float:
    ab, aa, bb = (float(np.einsum("ij,ij", *each)) for each in ((a, b), (a, a), (b, b)))
    return ab / (math.sqrt(aa * bb) or 1)


def compare(tiles: Tiles, first: int, second: int, shift: Array) -> Overlap:
    """What an overlap shows, for which no match was found."""
    windows = shared(tiles.shape, shift)
    if min(windows[0].shape) < LEAST_OVERLAP:
        return Overlap.BLANK
    greys = [tiles.grey(*each) for each in zip((first, second), windows, strict=True)]
    greys.append(np.random.default_rng(0).standard_normal(windows[0].shape, np.float32))
    details = list(map(detail, greys))
    roughness = [np.abs(cv2.Laplacian(grey, -1)).mean() + 1e-3 for grey in greys]
    *textures, noise = np.std(details, axis=(1, 2)) / roughness
    count = sum(texture > _TEXTURED * noise for texture in textures)
    is_alike = count and _correlation(*details[:2]) > _LEAST_CORRELATION[False]
    return Overlap.ALIKE if is_alike else Overlap(count)


def detail(grey: Array, binning: int = 1, sigma: float = 1.0, evened: bool = False) -> Array:
    """A picture without its hot pixels, binned, and band-passed from `sigma` to 4 `sigma`.

    If `evened`, no part of it has much more contrast than is usual.
    """
    rows, columns = (max(length // binning, 1) for length in grey.shape)
    grey = cv2.medianBlur(np.ascontiguousarray(grey[: rows * binning, : columns * binning]), 3)
    small = cv2.resize(grey, (columns, rows), interpolation=cv2.INTER_AREA)
    fine = cv2.GaussianBlur(small - small.mean(), (0, 0), sigma)
    # Shading goes on beyond the border. Were it mirrored, the fold would look like an edge.
    margin = round(12 * sigma)
    padded = np.pad(fine, margin, "reflect", reflect_type="odd")
    kernel = (2 * margin + 1,) * 2
    band = fine - cv2.GaussianBlur(padded, kernel, 4 * sigma)[margin:-margin, margin:-margin]
    if not evened:
        return band
    energy = cv2.GaussianBlur(band * band, (0, 0), 2 * sigma)
    return band / np.sqrt(energy + np.median(energy[::3, ::3]) + 1e-4 * energy.mean() + 1e-20)


def aperiodic(band: Array) -> Array:
    """A picture without the peaks of its spectrum. Of a grating, only the flaws are left."""
    spectrum = fft.rfft2(band)
    size = np.abs(spectrum) + np.float32(1e-20)
    usual = np.exp(cv2.blur(np.log(size), (15, 15)))
    return np.asarray(fft.irfft2(spectrum * np.minimum(2 * usual / size, 1), band.shape))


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


def _search(
    greys: tuple[Array, Array], guess: Array, radius: float, binning: int, evened: bool
) -> Match | None:
    """The best peak near a guess. Of several as good, as on a grating, it is the nearest."""
    details = [detail(grey, binning, evened=evened) for grey in greys]
    scores, area = correlations(*details)
    rows, columns = (binning * (np.arange(length) - length // 2) for length in scores.shape)
    is_near = np.outer(abs(rows - guess[0]) <= radius, abs(columns - guess[1]) <= radius)
    # Few pixels correlate well by chance, so their score is lowered by that much.
    merit = np.where(is_near, scores - _CHANCE / np.sqrt(area), 0).astype(np.float32)
    is_peak = (merit == cv2.dilate(merit, np.ones((3, 3)))) & (scores >= _LEAST_CORRELATION[evened])
    is_high = (scores > _RIVAL_SHARE * scores.flat[merit.argmax()]) & (2 * merit > merit.max())
    y, x = np.nonzero(is_peak & is_high)
    if not y.size:
        return None
    peaks = np.column_stack([rows[y], columns[x]])
    tried = [*np.argsort(np.hypot(*(peaks - guess).T))[:_RIVALS], merit[y, x].argmax()]
    if len(peaks) > _RIVALS:
        irregular = correlations(*map(aperiodic, details))[0] - _CHANCE / np.sqrt(area)
        tried += [*np.argsort(-irregular[y, x])[:2]]
    best = None
    for peak in peaks[list(dict.fromkeys(tried))]:
        found = _refined(greys, peak, binning, evened)
        if found and (best is None or found.evidence > best.evidence + _BETTER):
            best = found._replace(has_rivals=len(peaks) > 1)
    return best


def _refined(greys: tuple[Array, Array], shift: Array, binning: int, evened: bool) -> Match | None:
    """The match near a binned `shift`, on the finest detail that stands out of the noise."""

    def climbed(start: Array, sigma: float) -> Match | None:
        windows = shared(greys[0].shape, start)
        if min(windows[0].shape) < LEAST_OVERLAP:
            return None
        parts = (grey[window.slices] for grey, window in zip(greys, windows, strict=True))
        found = _summit(*(detail(part, sigma=sigma, evened=evened) for part in parts))
        return found and found._replace(shift=found.shift + start)

    coarse = climbed(shift, binning / 2) if binning > 3 else None
    fine = climbed(shift if coarse is None else np.rint(coarse.shift), 1.0)
    if coarse is None and (fine is None or fine.correlation < 0.6):
        coarse = climbed(shift, 2.5)
    found = [each for each in (fine, coarse) if each and each.significance > _LEAST_SIGNIFICANCE]
    return max(found, key=lambda each: each.significance, default=None)


def _summit(a: Array, b: Array) -> Match | None:
    """Climb the correlation of two pictures that nearly agree, and fit a paraboloid to its top."""

    def common(shift: Any) -> tuple[Array, Array]:
        here, there = shared(a.shape, shift)
        return a[here.slices], b[there.slices]

    @cache
    def score(*shift: int) -> float:
        return _correlation(*common(shift))

    top = np.zeros(2, int)
    for _ in range(min(_CLIMB, min(a.shape) - 2)):
        near = np.array([[score(top[0] + y, top[1] + x) for x in (-1, 0, 1)] for y in (-1, 0, 1)])
        if near.max() < near[1, 1] + 1e-3:
            break
        top += np.subtract(divmod(near.argmax(), 3), 1)
    else:
        return None
    slope = np.array([near[2, 1] - near[0, 1], near[1, 2] - near[1, 0]]) / 2
    twist = (near[0, 2] + near[2, 0] - near[0, 0] - near[2, 2]) / 4
    bends = (-np.diff(near[:, 1], 2)[0], -np.diff(near[1], 2)[0])
    curvatures, directions = np.linalg.eigh([[bends[0], twist], [twist, bends[1]]])
    if curvatures[1] <= 0 or near[1, 1] <= 0:
        return None
    is_sharp = curvatures > 0.03 * curvatures[1]
    curvatures = np.where(is_sharp, curvatures, 1e-9)
    offset = directions @ np.clip(is_sharp * (slope @ directions) / curvatures, -1, 1)
    correlation = min(near[1, 1] + slope @ offset / 2, 0.999)
    # The narrower the peak, the more independent samples a pixel is worth.
    density = curvatures.sum() / (4 * np.pi * correlation)
    products = np.multiply(*common(top), dtype=float)
    features = products.sum() ** 2 / np.square(products).sum() * density
    significance = math.atanh(correlation) * math.sqrt(products.size * density)
    information = directions * curvatures @ directions.T * min(features, 50) / (1.05 - correlation)
    return Match(top + offset, information, features, correlation, significance)
