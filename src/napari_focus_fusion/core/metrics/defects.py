"""Blur and halos: the two faults that a person sees first. Neither needs a true image.

Both are looked for at several levels of a Gaussian pyramid, in grey, so that they do not depend on
the size of the finest detail. The unit is the fused image's contrast.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..base.arrays import Array
from ..base.run import Run
from .edges import EDGE_TAPS, POOL_TAPS, grey_of
from .inputs import Levels, finite_range
from .tiling import Quality, mean, silent, strips

_SMALLEST_SIDE = 16
# At coarser levels, haze and the layers that are out of focus would pass for detail.
_DETAIL_LEVELS = 3
# Glow is noisy, but it changes the brightness far more than it adds detail. Specimens do not.
_GLOW = 0.2
_FAINTEST_DETAIL = 0.003
_KEPT = 0.6
# A true image can be steeper than any plane of it.
_STEEPER = 1.5
_MASKING = 0.5
_FAINTEST_SLOPE = 0.004


class _Envelope(NamedTuple):
    """The least and the most that any source has of something, at each pixel of one level."""

    least: Array
    most: Array

    def include(self, low: Array, high: Array) -> None:
        np.minimum(self.least, low, out=self.least)
        np.maximum(self.most, high, out=self.most)


def blurred_area(levels: Levels, run: Run) -> Quality:
    """Of the area that some source shows in focus, the percentage that the fused image blurs.

    Detail is the local RMS of the LoG, less a fifth of the local difference in brightness from the
    fused image. A place is in focus if its most detail is over twice the sum of its least and the
    noise. It is blurred if the fused image has under 0.6 of that. The map is 1 there.
    """
    return _defects(levels, run)[0]


def halos(levels: Levels, run: Run) -> Quality:
    """Of a thousand pixels, how many lie on a slope of brightness that no source has.

    Defocus only spreads light, so a halo or a blotch shows as a gradient that is reversed, or much
    steeper than any that was recorded. Texture hides it, as it does from the eye. The map is 1
    at those pixels.
    """
    return _defects(levels, run)[1]


# The two scores share one pass over the sources.
_measured: "WeakKeyDictionary[Levels, tuple[Quality, Quality]]" = WeakKeyDictionary()


def _defects(levels: Levels, run: Run) -> tuple[Quality, Quality]:
    if levels not in _measured:
        fused, details, slopes = _envelopes(levels, run)
        _measured[levels] = (
            silent(run).call(lambda: _blurred(fused[:_DETAIL_LEVELS], details)),
            silent(run).call(lambda: _haloed(fused, details[0].most, slopes)),
        )
    return _measured[levels]


def _envelopes(levels: Levels, run: Run) -> tuple[list[Array], list[_Envelope], list[_Envelope]]:
    """The fused image's pyramid, the sources' detail, and from its second level their slopes."""
    picture = levels.stored(None)
    low, high = finite_range([picture], run)

    def in_grey(source: Array, unit: float) -> Array:
        grey = np.empty(levels.shape, np.float32)
        for rows in strips(levels.shape, run):
            grey[rows] = grey_of(low, unit, source[rows], picture[rows])
        return grey

    # Quantiles, because a few hot pixels must not set the contrast.
    contrast = (
        float(np.ptp(np.quantile(in_grey(picture, 1.0), [0.001, 0.999]))) or high - low or 1.0
    )
    fused = list(_pyramid(in_grey(picture, contrast)))
    details = [
        _Envelope(np.full_like(level, np.inf), np.zeros_like(level))
        for level in fused[:_DETAIL_LEVELS]
    ]
    slopes = [_Envelope(*np.zeros((2, 4, *level.shape), np.float32)) for level in fused[1:]]

    def include(source: Array) -> None:
        for number, level in enumerate(_pyramid(in_grey(source, contrast))):
            if number < _DETAIL_LEVELS:
                step = _filtered(level - fused[number], POOL_TAPS, POOL_TAPS)
                step -= mean(step)  # A change of exposure is no glow.
                detail = _detail(level)
                details[number].include(detail, detail - _GLOW * np.abs(step, out=step))
            if number:
                slopes[number - 1].include(*[_slopes(level)] * 2)

    for z, part in enumerate(run.split(*[1] * levels.count)):
        silent(part).call(partial(include, levels.stored(z)))
        part.report(1)
    return fused, details, slopes


def _blurred(fused: list[Array], details: list[_Envelope]) -> Quality:
    sharp, blurred = np.zeros((2, *fused[0].shape), bool)
    for level, (least, most) in zip(fused, details, strict=True):
        noise = float(np.quantile(least, 0.1))
        in_focus = most > np.maximum(2 * (least + noise), _FAINTEST_DETAIL)
        sharp |= _enlarged(in_focus, sharp.shape)
        blurred |= _enlarged(in_focus & (_detail(level) < _KEPT * most), sharp.shape)
    # The floor keeps a few chance pixels from being all that there is.
    return Quality(100 * mean(blurred) / max(mean(sharp), 0.01), blurred)


def _haloed(fused: list[Array], texture: Array, slopes: list[_Envelope]) -> Quality:
    haloed = np.zeros(fused[0].shape, bool)
    textures = list(_pyramid(texture))
    for level, masking, (least, most) in zip(fused[1:], textures[1:], slopes, strict=True):
        own = _slopes(level)
        excess = np.maximum(own - _STEEPER * most, _STEEPER * least - own).max(axis=0)
        haloed |= _enlarged(excess > _MASKING * masking + _FAINTEST_SLOPE, haloed.shape)
    return Quality(1000 * mean(haloed), haloed)


def _pyramid(grey: Array) -> Iterator[Array]:
    import cv2

    yield grey
    while min(grey.shape) >= 2 * _SMALLEST_SIDE:
        yield (grey := cv2.pyrDown(grey))


def _enlarged(mask: Array, shape: tuple[int, ...]) -> Array:
    import cv2

    return cv2.resize(mask.view(np.uint8), shape[::-1], interpolation=cv2.INTER_NEAREST).view(bool)


def _filtered(grey: Array, across: Array, down: Array) -> Array:
    import cv2

    return cv2.sepFilter2D(grey, -1, across, down, borderType=cv2.BORDER_REFLECT)


def _detail(grey: Array) -> Array:
    bell, bend = EDGE_TAPS
    edges = _filtered(grey, bell, bend)
    edges += _filtered(grey, bend, bell)
    return np.sqrt(_filtered(np.square(edges, out=edges), POOL_TAPS, POOL_TAPS), out=edges)


def _slopes(grey: Array) -> Array:
    """The derivatives along both axes and both diagonals."""
    bell = np.convolve(EDGE_TAPS[0], [0.25, 0.5, 0.25])
    slope = np.convolve(EDGE_TAPS[0], [-0.5, 0, 0.5])
    x, y = _filtered(grey, slope, bell), _filtered(grey, bell, slope)
    return np.stack([x, y, (x + y) * 0.5**0.5, (x - y) * 0.5**0.5])
