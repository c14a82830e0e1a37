"""What the default method finds once for a stack: the size of its finest detail, and its noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from typing import NamedTuple

import numpy as np

from ...base import buffers
from ...base.arrays import Array, plain_floats
from ...base.jit import kernel
from ...base.run import Run
from ...base.window import BLOCK
from ...filters import block_means, blur_row, gaussian, gaussian_reach, gaussian_taps
from ...prepare.noise import (
    NoiseModel,
    counting_variance,
    noise_samples,
    patch_samples,
    with_neighbours,
)
from ...sparse.activity import patch_activity
from ...sparse.dictionary import Dictionary
from ...sparse.solver import CodingSettings
from ...stack.planes import Planes, grey_crops, sample_planes
from .constants import (
    BAND_SIGMAS,
    FEWEST_PIXELS_TO_BIN,
    JPEG_TAIL,
    JPEG_VARIANCE,
    MOST_BAND_NOISE,
    NOISE_RANGE,
    OVERSAMPLED_RATIO,
)

# As in noise.py, for this band.
_BAND_QUANTILE_BIAS = 0.83
_LEAST_VARIANCE = 1e-8
_BIN_SIDES = (1, 2, 4)

BAND_RADIUS = gaussian_reach(BAND_SIGMAS[1])


class Coder(NamedTuple):
    """Gives the length of the code of each patch of a plane's `detail`."""

    atoms: Dictionary
    settings: CodingSettings
    run: Run

    def __call__(self, band: Array) -> Array:
        """Code one window."""
        check = self.run.check
        return patch_activity(band, self.atoms, self.settings, less_minimum=False, check=check)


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
    """

    pixel: NoiseModel
    band: NoiseModel
    typical: float
    code_gain: float


def detail(grey: Array) -> Array:
    """The magnitude of a difference of Gaussians, scaled to keep the variance of white noise."""
    band = buffers.empty(grey.shape)
    narrow, wide = map(gaussian_taps, BAND_SIGMAS)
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
    impulse = np.pad(np.ones((1, 1)), BAND_RADIUS + 1)
    return 1 / np.linalg.norm(np.subtract(*(gaussian(impulse, sigma) for sigma in BAND_SIGMAS)))


def find_noise_profile(planes: Planes, code: Coder, run: Run) -> NoiseProfile:
    """Estimate the noise from a few planes."""

    def sample(planes: tuple[list[Array], list[Array]]) -> list[tuple[Array, Array]]:
        return [
            (noise_samples(crop, other), patch_samples(crop, block_means(detail(crop) ** 2)))
            for crop, other in zip(*planes, strict=True)
        ]

    crops = list(run.map(partial(grey_crops, planes), sample_planes(planes.depth)))
    samples = [pair for pairs in run.map(sample, with_neighbours(crops)) for pair in pairs]
    least = counting_variance([crop for plane in crops for crop in plane])
    pixel = NoiseModel.fit(finest for finest, _ in samples)
    band = _band_noise([coarser for _, coarser in samples], pixel).at_least(least)
    typical = float(np.median(band.variances))
    noise = np.random.default_rng(0).standard_normal((BLOCK, 2 * BLOCK), np.float32)
    gain = np.mean(code(detail(noise * np.float32(0.02))) ** 2, dtype=np.float64) / 0.02**2
    return NoiseProfile(pixel, band, typical, float(gain) or 1.0)


def _band_noise(samples: list[Array], pixel: NoiseModel) -> NoiseModel:
    quiet = NoiseModel.fit(samples, bias=_BAND_QUANTILE_BIAS)
    white = pixel.variance(quiet.levels)
    # Where every plane has texture everywhere, even the quietest patches are not noise.
    variances = np.minimum(quiet.variances, MOST_BAND_NOISE * white + JPEG_VARIANCE)
    # JPEG flattens some patches and rings in others, so its noise has a long tail.
    usual = NoiseModel.fit(samples, quantile=JPEG_TAIL[0], bias=JPEG_TAIL[1]).variances
    variances = np.maximum(
        variances, np.minimum.reduce([usual, white + JPEG_VARIANCE, JPEG_TAIL[2] * variances])
    )
    # Shot noise grows no faster than the light. A brightness with far more has only texture.
    light = np.maximum(quiet.levels / max(np.median(quiet.levels), 1e-6), 1)
    variances = np.minimum(variances, NOISE_RANGE[1] * light * np.median(variances))
    # Clipped black and white show no noise, but the patches that border on them do.
    least = max(NOISE_RANGE[0] * np.median(variances), _LEAST_VARIANCE)
    return NoiseModel(quiet.levels, np.maximum(variances, least))


def find_bin_side(planes: Planes, run: Run) -> int:
    """The smallest bin at which the strongest edges of the planes look sharp.

    In a band that is finer than the optics resolve, noise and ringing decide, and the result
    is speckled.
    """
    pixels = planes.shape[0] * planes.shape[1]
    if pixels < FEWEST_PIXELS_TO_BIN:
        return 1

    def band_energies(z: int) -> Array:
        crops = grey_crops(planes, z)
        return np.array(
            [np.hstack([_energies(crop, side) for crop in crops]) for side in _BIN_SIDES]
        )

    def side_for(numbers: Sequence[int]) -> int:
        sharpest = reduce(np.maximum, run.map(band_energies, numbers))
        strongest = sharpest[:, np.argsort(sharpest[1])[-sharpest.shape[1] // 50 :]]
        for side, finer, coarser in zip(_BIN_SIDES, strongest, strongest[1:], strict=False):
            sharp = np.mean(finer >= OVERSAMPLED_RATIO * coarser) > 0.3
            if sharp or pixels < side**2 * FEWEST_PIXELS_TO_BIN:
                return side
        return _BIN_SIDES[-1]

    side = side_for(sample := sample_planes(planes.depth))
    # A few planes can show that a stack is sharp. If they are blurred, they may have missed it.
    return side if side == 1 or len(sample) == planes.depth else side_for(range(planes.depth))


def _energies(crop: Array, side: int) -> Array:
    """The energy of the binned detail in each square of 16 pixels; 0 where data is missing."""
    return np.nan_to_num(block_means(detail(block_means(crop, side)) ** 2, 16 // side)).ravel()
