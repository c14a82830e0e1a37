"""The mean spike count around each pixel."""

import numpy as np

from ...base.arrays import Array
from ...filters import blur


def pool_spikes(counts: Array, valid: Array | None, radius: int) -> Array:
    """Average the valid counts within `radius` with Gaussian weights, whose σ is half of it.

    Invalid pixels get −1. The outcome is float32, and does not depend on where the array was
    cut.
    """
    offsets = np.arange(-radius, radius + 1)
    taps = np.exp(-2 * (offsets / max(radius, 1)) ** 2).astype(np.float32)
    if valid is None:
        valid = np.ones(counts.shape, bool)
    total = _weighted_sums((counts * valid).astype(np.float32), taps)
    weight = _weighted_sums(valid.astype(np.float32), taps)
    return np.divide(total, weight, out=np.full_like(total, -1), where=valid)


def _weighted_sums(image: Array, taps: Array) -> Array:
    # A rim of zeros, repeated, leaves out what lies beyond the edge.
    return blur(np.pad(image, 1), taps)[1:-1, 1:-1]
