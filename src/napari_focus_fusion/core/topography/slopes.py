"""True area: the area times the mean of √(1 + |∇h|²).

Noise in the heights only ever adds to it, so slopes are first averaged over a Gaussian. Noise of
deviation s, of which patches of area A are independent, then still adds the share s²A / 8πσ⁴.
σ is chosen to make that share small.
"""

import math

import numpy as np
from scipy import ndimage

from ..base.arrays import Array
from .outlines import Cover

_NOISE_SHARE = 0.005
_PATCH_PIXELS = 256  # A, as found on the flat faces of a real stack
_LEAST_PIXELS = 2
_LAG_PIXELS = 4
# A fourth difference, which slopes and curves hardly change.
_DIFFERENCE = (1, -4, 6, -4, 1)
_DEVIATION_PER_MEDIAN = 1.4826


def slope_scale(heights: Array, inside: Cover, pixel: Array, z_step: float) -> float:
    """The Gaussian's σ as a length: at least two pixels and half a Z step, and more in noise."""
    lag, samples = -(-_LAG_PIXELS // inside.stride), np.where(inside.mask, heights, np.nan)
    differences = np.concatenate([_differences(lines, lag) for lines in (samples, samples.T)])
    noise = _DEVIATION_PER_MEDIAN * np.median(np.abs(differences)) if differences.size else 0
    patch = max(_PATCH_PIXELS, inside.stride**2) * pixel.prod()
    against_noise = (min(noise, z_step) ** 2 * patch / (8 * math.pi * _NOISE_SHARE)) ** 0.25
    return float(max(against_noise, z_step / 2, _LEAST_PIXELS * pixel.min()))


def stretch(heights: Array, mask: Array, cell: Array, scale: float) -> float:
    """The ratio of true area to area under a mask, for samples that are `cell` apart."""
    sigmas = np.minimum(scale / cell, heights.shape)
    squares = np.ones(int(mask.sum()))
    for axis, side in enumerate(cell):
        known = mask & (np.diff(mask, axis=axis, append=False) == 0)
        slopes = np.diff(heights, axis=axis, append=0) / side
        total, weight = (
            ndimage.gaussian_filter(values, sigmas, mode="constant", truncate=3)[mask]
            for values in (np.where(known, slopes, 0), known.astype(float))
        )
        squares += (total / np.maximum(weight, 1e-12)) ** 2
    return float(np.sqrt(squares).mean())


def _differences(lines: Array, lag: int) -> Array:
    """The finite fourth differences down the columns, scaled so that white noise keeps its size."""
    count = max(len(lines) - lag * (len(_DIFFERENCE) - 1), 0)
    found = np.sum([tap * lines[n * lag :][:count] for n, tap in enumerate(_DIFFERENCE)], axis=0)
    return found[np.isfinite(found)] / np.linalg.norm(_DIFFERENCE)
