"""What the neurons are fed, and its statistics over a whole stack."""

from typing import NamedTuple

import numpy as np

from ...base.arrays import Array
from ...base.jit import kernel
from ...base.run import Run
from ...base.window import Window
from ...stack.planes import GreyPlane, Planes

TILE = 1024

# The upper 16 bits of a float32 name its bin, so the bins are under 1% wide at any scale.
_DROPPED_BITS = 16
_BINS = 1 << 15


class Statistics(NamedTuple):
    """The stimulus of all planes, pooled."""

    mean: float
    deviation: float
    peak: float
    otsu: float


# A blank stack fires no neuron, so any sound values serve for it.
_BLANK = Statistics(mean=0.5, deviation=0.5, peak=1.0, otsu=0.5)


def read_stimulus(planes: Planes, z: int, window: Window, *, laplacian: bool) -> GreyPlane:
    """The modified Laplacian of a window, or its grey values: at least 0, and 0 if invalid."""
    wide = window.grown(1, planes.shape)
    values, valid = planes.read(z, wide)
    values = modified_laplacian(values, valid) if laplacian else np.maximum(values, 0)
    inner = window.within(wide)
    if valid is None:
        return GreyPlane(np.ascontiguousarray(values[inner]))
    return GreyPlane(values[inner] * valid[inner], valid[inner])


def modified_laplacian(grey: Array, valid: Array | None = None) -> Array:
    """The absolute second difference down the rows plus that along them.

    A neighbour that is beyond the border or invalid counts as equal to the pixel itself.
    """
    down, across = np.diff(grey, axis=0), np.diff(grey, axis=1)
    if valid is not None:
        down *= valid[1:] & valid[:-1]
        across *= valid[:, 1:] & valid[:, :-1]
    down, across = np.pad(down, [(1, 1), (0, 0)]), np.pad(across, [(0, 0), (1, 1)])
    return np.abs(np.diff(down, axis=0)) + np.abs(np.diff(across, axis=1))


def pooled_statistics(planes: Planes, run: Run, *, laplacian: bool) -> Statistics:
    """Stream every plane once. The peak is exact, and the rest come from a histogram."""
    from skimage.filters import threshold_otsu

    tiles = list(Window.whole(planes.shape).tiles(TILE))

    def tally(item: int) -> tuple[Array, float]:
        z, tile = divmod(item, len(tiles))
        values, valid = read_stimulus(planes, z, tiles[tile], laplacian=laplacian)
        values = values.ravel() if valid is None else values[valid]
        return _histogram(values.view(np.uint32)), float(values.max(initial=0))

    counts, peak = np.zeros(_BINS, np.int64), 0.0
    for tile_counts, tile_peak in run.map(tally, range(planes.depth * len(tiles))):
        counts += tile_counts
        peak = max(peak, tile_peak)

    used = np.flatnonzero(counts)
    if len(used) < 2:
        return _BLANK
    middles = (used << _DROPPED_BITS | 1 << _DROPPED_BITS - 1).astype(np.uint32).view(np.float32)
    values, shares = middles.astype(np.float64), counts[used] / counts.sum()
    mean = float(np.sum(shares * values))
    deviation = float(np.sqrt(np.sum(shares * (values - mean) ** 2)))
    # Any value in the gap between Otsu's two classes parts them, and the middle is never 0.
    last_low = np.searchsorted(values, threshold_otsu(hist=(shares, values)))
    return Statistics(mean, deviation, peak, float(values[last_low : last_low + 2].mean()))


@kernel
def _histogram(bits: Array) -> Array:
    counts = np.zeros(_BINS, np.int64)
    for value in bits:
        counts[value >> _DROPPED_BITS & _BINS - 1] += 1
    return counts
