"""The mean spike count around each pixel."""

import numpy as np

from ..arrays import Array
from ..jit import kernel


def pool_spikes(counts: Array, valid: Array | None, radius: int) -> Array:
    """Average the valid counts within `radius` with Gaussian weights, whose σ is half of it.

    Invalid pixels get −1. The outcome is float32, and does not depend on where the array was
    cut, which OpenCV's filters do not promise.
    """
    offsets = np.arange(-radius, radius + 1)
    taps = np.exp(-2 * (offsets / max(radius, 1)) ** 2).astype(np.float32)
    if valid is None:
        valid = np.ones(counts.shape, bool)
    total = _weighted_sums((counts * valid).astype(np.float32), taps)
    weight = _weighted_sums(valid.astype(np.float32), taps)
    return np.divide(total, weight, out=np.full_like(total, -1), where=valid)


@kernel
def _weighted_sums(image: Array, taps: Array) -> Array:
    height, width = image.shape
    radius = len(taps) // 2
    sums = np.zeros_like(image)
    padded = np.zeros(width + 2 * radius, np.float32)
    columns = padded[radius : radius + width]
    for y in range(height):
        columns[:] = 0
        for near in range(max(y - radius, 0), min(y + radius + 1, height)):
            tap, row = taps[near - y + radius], image[near]
            for x in range(width):
                columns[x] += tap * row[x]
        out = sums[y]
        for offset in range(len(taps)):
            tap, row = taps[offset], padded[offset:]
            for x in range(width):
                out[x] += tap * row[x]
    return sums
