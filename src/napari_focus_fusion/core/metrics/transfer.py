"""Published metrics of what a fusion transfers from its sources.

- Q_MI, of grey levels, after Hossny, Nahavandi and Creighton.
- Q_G and Qabf, of edges, after Xydeas and Petrović.
- SSIM and Yang's Q_Y, of local structure.
- Q_CB, of perceived contrast, after Chen and Blum.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array
from ..base.run import Run
from .inputs import Levels
from .tiling import (
    Quality,
    gaussian_taps,
    local_map,
    map_tiles,
    mean,
    signed_index,
    smooth,
    strips,
    transform_rows,
)


def q_mi(levels: Levels, run: Run) -> Quality:
    """Twice the mean over the sources X of 2 (E_X + E_F − E_XF) / (E_X + E_F).

    The entropies E are those of the 256 grey levels. Two constant images count as 1.
    """
    total = 0.0
    for source, part in levels.sources(run):
        counts = np.zeros(256 * 256)
        for rows in strips(levels.shape, part):
            pairs = source[rows].astype(np.intp) * 256 + levels.fused[rows]
            counts += np.bincount(pairs.ravel(), minlength=counts.size)
        joint = counts.reshape(256, 256)
        separate = _entropy(joint.sum(axis=0)) + _entropy(joint.sum(axis=1))
        total += 2 * (separate - _entropy(joint)) / separate if separate else 1.0
    return Quality(2 * total / levels.count)


def _entropy(counts: Array) -> float:
    shares = counts[counts > 0] / counts.sum()
    return float(-np.sum(shares * np.log2(shares)))


_NEARLY_ZERO = np.float32(1e-5)


class _Sigmoid(NamedTuple):
    height: float
    slope: float
    centre: float

    def __call__(self, values: Array) -> Array:
        return self.height / (1 + np.exp(-self.slope * (values - self.centre)))


_STRENGTH = _Sigmoid(0.9994, 15, 0.5)
_DIRECTION = _Sigmoid(0.9879, 22, 0.8)
_OLD_STRENGTH = _Sigmoid(1, 10, 0.5)
_OLD_DIRECTION = _Sigmoid(1, 20, 0.75)


def q_g(levels: Levels, run: Run) -> Quality:
    """The variant in the CNNSR paper's tables."""
    return _edge_transfer(partial(_toolbox_terms, corrected=False), levels, run)


def q_g_2019(levels: Levels, run: Run) -> Quality:
    """The variant in Liu's toolbox since its correction in 2019."""
    return _edge_transfer(partial(_toolbox_terms, corrected=True), levels, run)


def qabf(levels: Levels, run: Run) -> Quality:
    """The variant in ND-CNPFuse's tables."""
    return _edge_transfer(_qabf_terms, levels, run)


def _edge_transfer(terms: Callable[[Array, Array], Array], levels: Levels, run: Run) -> Quality:
    """The mean of sigmoid(G) · sigmoid(Δ) over pixels and sources, weighted by their gradients.

    G is the ratio of the weaker Sobel gradient to the stronger, and Δ is 1 where their directions
    agree. The variants differ in their sigmoids and in how they treat zeros.
    """
    sums = np.zeros((2, *levels.shape), np.float32)
    for source, part in levels.sources(run):
        for key, tile in map_tiles(terms, [source, levels.fused], 1, part):
            sums[:, *key] += tile
    kept, weight = sums
    score = kept.sum(dtype=np.float64) / (weight.sum(dtype=np.float64) or 1)
    return Quality(float(score), np.divide(kept, weight, out=kept, where=weight > 0))


def _sobel(image: Array) -> tuple[Array, Array, Array]:
    """Both derivatives and the gradient's length. Float32 holds the whole numbers exactly."""
    padded = np.pad(image, 1).astype(np.float32)
    across, down = padded[:, 2:] - padded[:, :-2], padded[2:] - padded[:-2]
    along_x = across[:-2] + 2 * across[1:-1] + across[2:]
    along_y = down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
    return along_x, along_y, np.sqrt(along_x**2 + along_y**2)


def _toolbox_edges(image: Array) -> tuple[Array, Array]:
    along_x, along_y, length = _sobel(image)
    angle = np.arctan(along_y / (along_x + _NEARLY_ZERO * (along_x == 0)))
    return np.maximum(length, _NEARLY_ZERO), angle


def _toolbox_terms(source: Array, fused: Array, *, corrected: bool) -> Array:
    (length, angle), (fused_length, fused_angle) = _toolbox_edges(source), _toolbox_edges(fused)
    ratio = np.minimum(length, fused_length) / np.maximum(length, fused_length)
    agreement = 1 - np.abs(angle - fused_angle) * (2 / np.pi)
    if corrected:
        kept = _STRENGTH(ratio) * _DIRECTION(agreement)
    else:
        kept = _OLD_STRENGTH(ratio) * _OLD_DIRECTION(np.abs(agreement))
    return np.stack([kept * length, length])


def _qabf_edges(image: Array) -> tuple[Array, Array]:
    along_x, along_y, length = _sobel(image)
    upright = along_x == 0
    return length, np.where(
        upright, np.float32(np.pi / 2), np.arctan(-along_y / (along_x + upright))
    )


def _qabf_terms(source: Array, fused: Array) -> Array:
    (length, angle), (fused_length, fused_angle) = _qabf_edges(source), _qabf_edges(fused)
    stronger = np.maximum(np.maximum(length, fused_length), _NEARLY_ZERO)
    # Where the lengths are equal, the published code takes the length itself for their ratio.
    ratio = np.where(length == fused_length, length, np.minimum(length, fused_length) / stronger)
    agreement = 1 - np.abs(angle - fused_angle) * (2 / np.pi)
    # The sigmoid is at its height long before 4, and underflow in exp is slow.
    kept = _STRENGTH(np.minimum(ratio, 4)) * _DIRECTION(agreement)
    return np.stack([kept * length, length])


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


_CONTRAST_RADIUS = 15
# Sampled densities, which the published code does not scale to sum 1.
_CENTRE, _SURROUND = (
    np.exp(-(np.arange(-_CONTRAST_RADIUS, _CONTRAST_RADIUS + 1) ** 2) / (2 * sigma**2))
    / (np.sqrt(2 * np.pi) * sigma)
    for sigma in (2, 4)
)


def q_cb(levels: Levels, run: Run) -> Quality:
    """The mean over pixels of Σ P_X² R_X / Σ P_X², summed over the sources X.

    P is an image's masked contrast, and R_X = min(P_X, P_F) / max(P_X, P_F).
    """
    first, rest = run.split(1, levels.count)
    fused = np.empty(levels.shape)
    for key, tile in map_tiles(
        _masked_contrast, [_as_seen(levels.fused, run)], _CONTRAST_RADIUS, first
    ):
        fused[key] = tile

    kept, weight = np.zeros(levels.shape), np.zeros(levels.shape)
    for source, part in levels.sources(rest):
        for key, tile in map_tiles(
            _masked_contrast, [_as_seen(source, run)], _CONTRAST_RADIUS, part
        ):
            larger = np.maximum(tile, fused[key])
            smaller = np.minimum(tile, fused[key])
            kept[key] += tile**2 * np.divide(smaller, larger, out=smaller, where=larger > 0)
            weight[key] += tile**2
    # Where no source has contrast, the fused image is right only if it has none either.
    local = (fused == 0).astype(np.float32)
    np.divide(kept, weight, out=local, where=weight > 0)
    return Quality(mean(local), local)


def _as_seen(image: Array, run: Run) -> Array:
    """Stretch to 0..255, and filter by the eye's contrast sensitivity."""
    from scipy import fft

    low, high = int(image.min()), int(image.max())
    stretched = np.floor((np.arange(256) - low) / (high - low or 1) * 255 + 0.5)
    height, width = image.shape
    spectrum = np.empty((height, width // 2 + 1), np.complex128)
    transform_rows(lambda rows: fft.rfft(stretched[rows]), image, spectrum, run)

    down, across = signed_index(height) / 15, np.arange(width // 2 + 1) / 15
    for columns in strips(spectrum.T.shape, run):
        wide, narrow = (
            np.outer(np.exp(-((across[columns] / cutoff) ** 2)), np.exp(-((down / cutoff) ** 2)))
            for cutoff in (15.3870, 1.3456)
        )
        spectrum.T[columns] = fft.ifft(fft.fft(spectrum.T[columns]) * (wide - 0.7622 * narrow))

    seen = np.empty(image.shape)
    transform_rows(partial(fft.irfft, n=width), spectrum, seen, run)
    return seen


def _masked_contrast(seen: Array) -> Array:
    centre, surround = smooth(seen, _CENTRE, "zero"), smooth(seen, _SURROUND, "zero")
    contrast = np.abs(np.divide(centre, surround, out=np.ones_like(seen), where=surround != 0) - 1)
    squared = contrast**2
    return contrast * squared / (squared + 1e-4)
