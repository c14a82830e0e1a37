"""The default method's measure of focus: sparse codes of a plane's detail, sharpened per pixel.

With d the band-passed plane and v the variance that noise alone gives it:

1. CNNSR codes the patches of |d|. The activity a = ‖x‖₂², scaled so that noise gives a = v, is
   the evidence that a patch is in focus.
2. The *context* c sums power means of a over three radii, and the nearest counts most. Beside a
   bright object its own plane so outweighs its halo in the others. Each mean counts only as far
   as it stands out from noise.
3. The energy d² around a pixel counts as far as it passes a threshold tv and the codes support
   it. This puts boundaries and thin objects at the right pixel. With a small floor f,
   focus = (c + f)^1.15 + c^0.15 · max(d² − tv, 0), so without codes no plane is preferred.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ...base.arrays import Array, plain_floats
from ...base.jit import kernel
from ...base.run import Run
from ...base.window import BLOCK, PATCH, Window
from ...filters import (
    block_means,
    blur_row,
    gaussian,
    gaussian_reach,
    gaussian_taps,
    neighbour_cells,
    widened,
)
from ...prepare.noise import NoiseModel, noise_samples, patch_samples, with_neighbours
from ...stack.planes import Planes, grey_crops, sample_planes

Coder = Callable[[Array], Array]
"""Gives the length of each patch's code."""

_BAND_SIGMAS = (0.6, 1.9)
# As in noise.py, for this band.
_BAND_QUANTILE_BIAS = 0.83
_PIXEL_SIGMA = 1.15
# Where the optics, not the pixels, set the resolution, blur has diffraction rings to span.
_OVERSAMPLED_PIXEL_SIGMA = 3.5
_PIXEL_THRESHOLD = 2.0
# The width in patches, the threshold in units of v, and the weight of each mean.
_CONTEXTS = ((1.0, 0.3, 0.16), (2.0, 0.16, 0.04), (4.0, 0.08, 0.04))
_CONTEXT_ROOT = 6
_CONTEXT_FLOOR = 0.08
_CONTEXT_POWER = 0.15
_CONTEXT_TRACE = 0.002
# The ramp of a blurred edge leaks into the band, and compression leaves steps in it.
_SLOPE_ALLOWANCE = 0.003
_LEAST_VARIANCE = 1e-8
# The variance of compression artefacts, which the finest detail does not show.
_FAINT = (1.3 / 255) ** 2

BAND_REACH = gaussian_reach(_BAND_SIGMAS[1])
_CONTEXT_REACH = PATCH * (gaussian_reach(_CONTEXTS[-1][0]) + 1)


@dataclass(frozen=True)
class NoiseProfile:
    """What noise does to the measures of one stack, and how fine its detail is.

    Attributes
    ----------
    pixel, band
        The variance of a pixel, and of `detail`. They are equal for white noise, but
        demosaicing and JPEG leave less of the first.
    typical
        The middle variance of `band`.
    code_gain
        The squared length of a code, per unit of variance.
    pixel_sigma
        The width over which the energy around a pixel is averaged.
    """

    pixel: NoiseModel
    band: NoiseModel
    typical: float
    code_gain: float
    pixel_sigma: float


class Measurement(NamedTuple):
    """A window of one plane.

    Attributes
    ----------
    focus, grey
        (Y, X). The focus is −1 where the plane has no data.
    activity
        The length of the code of each of the window's patches.
    extremes
        The brightness of the darkest and of the brightest patch in and around the window.
    """

    focus: Array
    grey: Array
    activity: Array
    extremes: tuple[float, float]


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


def find_noise_profile(planes: Planes, code: Coder, run: Run, *, oversampled: bool) -> NoiseProfile:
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
    gain = (
        np.mean(_activity(detail(noise * np.float32(0.02)), code) ** 2, dtype=np.float64) / 0.02**2
    )
    sigma = _OVERSAMPLED_PIXEL_SIGMA if oversampled else _PIXEL_SIGMA
    return NoiseProfile(pixel, band, typical, float(gain) or 1.0, sigma)


def _activity(band: Array, code: Coder) -> Array:
    """Code the band, with one pixel set to zero in each patch that is even.

    The solver takes away a patch's minimum, which would erase the even band of a chequerboard.
    """
    corners = band[::PATCH, ::PATCH]
    kept = corners.copy()
    rows, columns = (np.arange(0, size, PATCH) for size in band.shape)
    probes = [
        band.take(rows + down, 0, mode="clip").take(columns + across, 1, mode="clip")
        for down, across in ((1, 2), (2, 5), (4, 4), (5, 1), (7, 6))
    ]
    corners[np.min(probes, axis=0) > 0.8 * np.max(probes, axis=0)] = 0
    activity = code(band)
    corners[:] = kept
    return activity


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


def measure_focus(
    planes: Planes, z: int, window: Window, code: Coder, profile: NoiseProfile
) -> Measurement:
    """Measure a window of one plane."""
    coded = window.grown(_CONTEXT_REACH, planes.shape, snap=BLOCK)
    read = coded.grown(BAND_REACH, planes.shape)
    grey, valid = planes.read(z, read)
    band = detail(grey)
    if valid is not None:
        band *= valid
    band = np.ascontiguousarray(band[coded.within(read)])
    activity = _activity(band, code)
    brightness = block_means(grey[coded.within(read)])
    variance = profile.band.variance(brightness)
    _raise_at_borders(variance, coded, planes.shape)
    context = _context(activity**2 / np.float32(profile.code_gain), variance)

    inner = window.shifted(-coded.top, -coded.left)
    # The more planes there are, the higher noise and blurred edges reach in one of them.
    threshold = (_PIXEL_THRESHOLD + 0.9 * math.log(planes.depth)) * variance
    allowance = _SLOPE_ALLOWANCE * min(planes.depth - 2, 6)
    threshold += allowance * gaussian(_squared_slope(brightness), 1.0)
    floored = context + _CONTEXT_FLOOR * profile.typical
    terms = [
        threshold,
        (context / profile.typical) ** _CONTEXT_POWER,
        floored * (floored / profile.typical) ** _CONTEXT_POWER,
    ]
    focus = np.empty(window.shape, np.float32)
    _combine(
        np.square(band, out=band),
        gaussian_taps(profile.pixel_sigma),
        inner.top,
        inner.left,
        widened(np.stack(terms, axis=1), inner),
        *neighbour_cells(inner.top, inner.bottom, PATCH, len(context)),
        focus,
    )
    if valid is not None:
        focus[~valid[window.within(read)]] = -1
    extremes = (float(brightness.min()), float(brightness.max()))
    return Measurement(focus, grey[window.within(read)], activity[inner.patches.slices], extremes)


@kernel
def _combine(
    energy: Array,
    taps: Array,
    top: int,
    left: int,
    terms: Array,
    above: Array,
    below: Array,
    share: Array,
    focus: Array,
) -> None:
    """Step 3, a row at a time. `terms` are tv, c^0.15 and (c + f)^1.15, already `widened`."""
    line = np.empty(energy.shape[1] + taps.size, np.float32)
    blurred = np.empty(energy.shape[1], np.float32)
    for y in range(focus.shape[0]):
        blur_row(energy, top + y, taps, line, blurred)
        local, upper, lower, row = blurred[left:], terms[above[y]], terms[below[y]], focus[y]
        down = share[y]
        for x in range(row.size):
            threshold = upper[0, x] + down * (lower[0, x] - upper[0, x])
            factor = upper[1, x] + down * (lower[1, x] - upper[1, x])
            base = upper[2, x] + down * (lower[2, x] - upper[2, x])
            row[x] = base + factor * max(local[x] - threshold, np.float32(0))


def _squared_slope(brightness: Array) -> Array:
    padded = np.pad(brightness, 1, "edge")
    down, across = padded[2:, 1:-1] - padded[:-2, 1:-1], padded[1:-1, 2:] - padded[1:-1, :-2]
    return down * down + across * across


def _raise_at_borders(variance: Array, coded: Window, shape: tuple[int, int]) -> None:
    """Filters repeat the pixels and patches of the plane's edge, and so their noise."""
    for edge, outermost in (
        (np.s_[0], coded.top == 0),
        (np.s_[-1], coded.bottom == shape[0]),
        (np.s_[:, 0], coded.left == 0),
        (np.s_[:, -1], coded.right == shape[1]),
    ):
        if outermost:
            variance[edge] *= np.float32(1.5)


def _context(activity: Array, variance: Array) -> Array:
    context = np.zeros_like(activity)
    # Roots are averaged, or one bright object would rule over dim texture far around it.
    root, noise_root = activity ** (1 / _CONTEXT_ROOT), variance ** (1 / _CONTEXT_ROOT)
    for sigma, threshold, weight in _CONTEXTS:
        around, noise = (gaussian(values, sigma) ** _CONTEXT_ROOT for values in (root, noise_root))
        context += weight * np.maximum(around - (1 + threshold) * noise, 0)
    # A trace of all activity settles the places where none stands out, as beside a blank plane.
    return context + _CONTEXT_TRACE * around


def presence(grey: Array, profile: NoiseProfile) -> Array:
    """From 0 to 1, how clearly the detail around each pixel stands out from noise."""
    expected = profile.band.variance(gaussian(grey, 2.0))
    excess = np.maximum(gaussian(detail(grey) ** 2, 4.0) / expected - np.float32(1.4), 0)
    return excess / (excess + np.float32(0.4))
