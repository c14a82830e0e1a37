"""Q_CB: how well perceived contrast survives, after Chen and Blum."""

from functools import partial

import numpy as np

from ..base.arrays import Array
from ..base.run import Run
from .filters import signed_index, smooth, transform_rows
from .levels import Levels
from .tiling import Quality, map_tiles, mean, strips

_REACH = 15
# Sampled densities, which the published code does not scale to sum 1.
_CENTRE, _SURROUND = (
    np.exp(-(np.arange(-_REACH, _REACH + 1) ** 2) / (2 * sigma**2)) / (np.sqrt(2 * np.pi) * sigma)
    for sigma in (2, 4)
)


def q_cb(levels: Levels, run: Run) -> Quality:
    """The mean over pixels of Σ P_X² R_X / Σ P_X², summed over the sources X.

    P is an image's masked contrast, and R_X = min(P_X, P_F) / max(P_X, P_F).
    """
    first, rest = run.split(1, levels.count)
    fused = np.empty(levels.shape)
    for key, tile in map_tiles(_masked_contrast, [_as_seen(levels.fused, run)], _REACH, first):
        fused[key] = tile

    kept, weight = np.zeros(levels.shape), np.zeros(levels.shape)
    for source, part in levels.sources(rest):
        for key, tile in map_tiles(_masked_contrast, [_as_seen(source, run)], _REACH, part):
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
