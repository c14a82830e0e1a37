"""The band in which focus is measured, and what noise alone puts into it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from ...base.arrays import Array, plain_floats
from ...base.jit import kernel
from ...base.run import Run
from ...base.window import BLOCK
from ...decision.sections import is_sectioned
from ...filters import block_means, blur_row, gaussian, gaussian_reach, gaussian_taps
from ...prepare.noise import NoiseModel, noise_samples, patch_samples, with_neighbours
from ...stack.planes import Planes, grey_crops, sample_planes

Coder = Callable[[Array], Array]
"""Gives the length of each patch's code."""

_BAND_SIGMAS = (0.6, 1.9)
# As in noise.py, for this band.
_BAND_QUANTILE_BIAS = 0.83
_LEAST_VARIANCE = 1e-8
# The variance of compression artefacts, which the finest detail does not show.
_FAINT = (1.3 / 255) ** 2

BAND_REACH = gaussian_reach(_BAND_SIGMAS[1])


@dataclass(frozen=True)
class NoiseProfile:
    """What noise does to the measures of one stack.

    Attributes
    ----------
    pixel, band
        The variance of a pixel, and of `detail`. They are equal for white noise, but
        demosaicing and JPEG leave less of the first.
    typical
        The middle variance of `band`.
    code_gain
        The squared length of a code, per unit of variance.
    sectioned
        Whether the planes are optical sections, which the same sample shows.
    """

    pixel: NoiseModel
    band: NoiseModel
    typical: float
    code_gain: float
    sectioned: bool


def detail(grey: Array) -> Array:
    """The magnitude of a difference of Gaussians, scaled to keep the variance of white noise."""
    band = np.empty(grey.shape, np.float32)
    narrow, wide = map(gaussian_taps, _BAND_SIGMAS)
    _detail(plain_floats(grey), narrow, wide, _band_gain(), band)
    return band


@kernel
def _detail(grey: Array, narrow: Array, wide: Array, gain: np.float32, band: Array) -> None:
    line = np.empty(grey.shape[1] + wide.size, np.float32)
    background = np.empty(grey.shape[1], np.float32)
    for y in range(grey.shape[0]):
        row = band[y]
        blur_row(grey, y, narrow, line, row)
        blur_row(grey, y, wide, line, background)
        for x in range(row.size):
            row[x] = gain * abs(row[x] - background[x])


@cache
def _band_gain() -> np.float32:
    impulse = np.pad(np.ones((1, 1)), BAND_REACH + 1)
    return 1 / np.linalg.norm(np.subtract(*(gaussian(impulse, sigma) for sigma in _BAND_SIGMAS)))


def find_noise_profile(planes: Planes, code: Coder, run: Run) -> NoiseProfile:
    """Estimate the noise from a few planes."""

    def sample(planes: tuple[list[Array], list[Array]]) -> list[tuple[Array, Array]]:
        return [
            (noise_samples(crop, other), patch_samples(crop, block_means(detail(crop) ** 2)))
            for crop, other in zip(*planes, strict=True)
        ]

    crops = list(run.map(partial(grey_crops, planes), sample_planes(planes.depth)))
    samples = [pair for pairs in run.map(sample, with_neighbours(crops)) for pair in pairs]
    pixel = NoiseModel.fit(finest for finest, _ in samples)
    band = _band_noise([coarser for _, coarser in samples], pixel)
    typical = float(np.median(band.variances))
    noise = np.random.default_rng(0).standard_normal((BLOCK, 2 * BLOCK), np.float32)
    gain = np.mean(code(detail(noise * np.float32(0.02))) ** 2, dtype=np.float64) / 0.02**2
    return NoiseProfile(pixel, band, typical, float(gain) or 1.0, is_sectioned(crops))


def _band_noise(samples: list[Array], pixel: NoiseModel) -> NoiseModel:
    quiet = NoiseModel.fit(samples, bias=_BAND_QUANTILE_BIAS)
    white = pixel.variance(quiet.levels)
    # Where every plane has texture everywhere, even the quietest patches are not noise.
    variances = np.minimum(quiet.variances, 6 * white + _FAINT)
    # JPEG flattens some patches and rings in others, so its noise has a long tail.
    usual = NoiseModel.fit(samples, quantile=0.65, bias=1.1).variances
    variances = np.maximum(variances, np.minimum.reduce([usual, white + _FAINT, 5 * variances]))
    # Shot noise grows no faster than the light. A brightness with far more has only texture.
    light = np.maximum(quiet.levels / max(np.median(quiet.levels), 1e-6), 1)
    variances = np.minimum(variances, 8 * light * np.median(variances))
    # Clipped black and white show no noise, but the patches that border on them do.
    least = max(0.3 * np.median(variances), _LEAST_VARIANCE)
    return NoiseModel(quiet.levels, np.maximum(variances, least))


def presence(grey: Array, energy: Array, profile: NoiseProfile) -> Array:
    """From 0 to 1, how clearly the squared `detail` around each pixel stands out from noise."""
    expected = profile.band.variance(gaussian(grey, 2.0))
    excess = np.maximum(gaussian(energy, 4.0) / expected - np.float32(1.4), 0)
    return excess / (excess + np.float32(0.4))
