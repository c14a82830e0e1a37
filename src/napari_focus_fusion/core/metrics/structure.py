"""Structural similarity to the sources: plain SSIM, and Yang's Q_Y."""

from typing import NamedTuple

import numpy as np

from ..base.arrays import Array
from ..base.run import Run
from .filters import gaussian_taps, smooth
from .levels import Levels
from .tiling import Quality, local_map, map_tiles, mean

_SSIM_WINDOW = gaussian_taps(11, 1.5)
_SSIM_CONSTANTS = (2.55**2, 7.65**2)
_YANG_WINDOW = gaussian_taps(7, 1.5)
_YANG_CONSTANTS = (2e-16, 2e-16)
_YANG_REDUNDANT = 0.75


class _Moments(NamedTuple):
    values: Array
    mean: Array
    variance: Array


def ssim(levels: Levels, run: Run) -> Quality:
    """The mean SSIM of the fused image with each source, over all pixels, with edges repeated."""
    local = np.zeros(levels.shape, np.float32)
    for source, part in levels.sources(run):
        for key, tile in map_tiles(_ssim_map, [source, levels.fused], 5, part):
            local[key] += tile / levels.count
    return Quality(mean(local), local)


def q_y(levels: Levels, run: Run) -> Quality:
    """Where two sources agree, a weighted mean of their SSIMs with F; elsewhere the larger one.

    Only windows that lie inside the image count, and the map repeats them up to the border.
    """
    images = [levels.source(0), levels.source(1), levels.fused]
    inside = local_map(_yang_map, images, 3, run)[3:-3, 3:-3]
    return Quality(mean(inside), np.pad(inside, 3, mode="edge"))


def _moments(image: Array, window: Array) -> _Moments:
    values = image.astype(np.float64)
    average = smooth(values, window, "edge")
    return _Moments(values, average, smooth(values**2, window, "edge") - average**2)


def _covariance(x: _Moments, y: _Moments, window: Array) -> Array:
    return smooth(x.values * y.values, window, "edge") - x.mean * y.mean


def _similarity(x: _Moments, y: _Moments, covariance: Array, c: tuple[float, float]) -> Array:
    brightness = (2 * x.mean * y.mean + c[0]) / (x.mean**2 + y.mean**2 + c[0])
    return brightness * (2 * covariance + c[1]) / (x.variance + y.variance + c[1])


def _ssim_map(source: Array, fused: Array) -> Array:
    x, y = _moments(source, _SSIM_WINDOW), _moments(fused, _SSIM_WINDOW)
    return _similarity(x, y, _covariance(x, y, _SSIM_WINDOW), _SSIM_CONSTANTS)


def _yang_moments(image: Array) -> _Moments:
    """Q_Y's constants are below the rounding error of a variance, so flat windows get a true 0."""
    import cv2

    moments = _moments(image, _YANG_WINDOW)
    spread = cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((7, 7), np.uint8))
    moments.variance[spread == 0] = 0
    return moments


def _yang_similarity(x: _Moments, y: _Moments) -> Array:
    covariance = _covariance(x, y, _YANG_WINDOW)
    covariance[(x.variance == 0) | (y.variance == 0)] = 0
    return _similarity(x, y, covariance, _YANG_CONSTANTS)


def _yang_map(first: Array, second: Array, fused: Array) -> Array:
    a, b, f = _yang_moments(first), _yang_moments(second), _yang_moments(fused)
    with_a, with_b = _yang_similarity(a, f), _yang_similarity(b, f)
    total = a.variance + b.variance
    share = np.divide(a.variance, total, out=np.full_like(total, 0.5), where=total != 0)
    return np.where(
        _yang_similarity(a, b) >= _YANG_REDUNDANT,
        share * with_a + (1 - share) * with_b,
        np.maximum(with_a, with_b),
    )
