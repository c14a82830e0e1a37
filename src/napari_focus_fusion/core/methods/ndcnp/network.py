"""From grey planes to a stimulus, from that to spikes, and from spikes to a measure of focus."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from ...base.arrays import Array
from ...base.jit import kernel
from ...base.run import Run
from ...base.window import Window
from ...filters import blur
from ...stack.planes import GreyPlane, Planes
from .neurons import CoupledNeurons, LeakyNeurons, count_coupled, count_leaky

MEAN_INPUT = 4.0
"""The stimulus is scaled to this mean. Left in [0, 1], it is drowned by the coupling."""

_FAINT = np.full((1, 1), 1e-6, np.float32)
_SOFTNESS = np.float32(0.25)


@dataclass(frozen=True)
class Network:
    """The neurons that all planes of a stack share, and how they are fed and read out."""

    neurons: CoupledNeurons | LeakyNeurons
    gain: float
    laplacian: bool
    iterations: int
    radius: int

    @classmethod
    def for_planes(
        cls, planes: Planes, run: Run, *, neuron: str, laplacian: bool, iterations: int, radius: int
    ) -> Self:
        """Set the neurons from all planes together, so that their counts compare."""
        mean, deviation, peak, otsu = pooled_statistics(planes, run, laplacian=laplacian)
        gain = MEAN_INPUT / mean
        neurons = (
            CoupledNeurons.for_image(
                deviation=deviation, peak=peak, otsu=otsu, gain=gain, iterations=iterations
            )
            if neuron == "cnp"
            else LeakyNeurons()
        )
        return cls(neurons, gain, laplacian, iterations, radius)

    def measure(self, planes: Planes, z: int, window: Window, run: Run) -> tuple[Array, Array]:
        """The spike counts of a window, and its focus, which is −1 where invalid."""
        pooled = window.grown(self.radius, planes.shape)
        margin = self.iterations - 1 if isinstance(self.neurons, CoupledNeurons) else 0
        fed = pooled.grown(margin, planes.shape)
        values, valid = read_stimulus(planes, z, fed, laplacian=self.laplacian)
        stimulus = values * np.float32(self.gain)

        rows, columns = pooled.within(fed)
        if isinstance(self.neurons, CoupledNeurons):
            wanted = Window(rows.start, columns.start, rows.stop, columns.stop)
            counts = count_coupled(self.neurons, stimulus, self.iterations, wanted, run)
        else:
            counts = count_leaky(self.neurons, stimulus, self.iterations, run)
        if valid is not None:
            valid = valid[rows, columns]
            counts *= valid

        inner = window.within(pooled)
        mean_count = pool_spikes(counts, valid, self.radius)[inner]
        return np.ascontiguousarray(counts[inner]), self._above_rest(mean_count, run)

    def _above_rest(self, mean_count: Array, run: Run) -> Array:
        """Take off the spikes that coupled neurons keep up among themselves, with no input.

        They would hide a sharp plane's lead from the confidence and the height. A soft floor at
        0 keeps the planes' order.
        """
        if not isinstance(self.neurons, CoupledNeurons):
            return np.ascontiguousarray(mean_count)
        rest = count_coupled(self.neurons, _FAINT, self.iterations, Window(0, 0, 1, 1), run)
        excess = mean_count - rest
        return np.where(mean_count < 0, -1, (excess + np.sqrt(excess**2 + _SOFTNESS**2)) / 2)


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


# A blank stack fires no neuron, so any valid values serve for it.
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


class _Pair:
    """Two `Planes`: the fusion so far, and the plane that challenges it."""

    depth = 2

    def __init__(self, planes: Planes) -> None:
        self.shape, self.piece_side = planes.shape, planes.piece_side
        self.bin_side, self.positions, self.ordered = planes.bin_side, np.arange(2.0), True
        self.challenger = 0
        self.values = np.zeros(planes.shape, np.float32)
        self.valid = np.zeros(planes.shape, bool)
        self._planes = planes

    def read(self, z: int, window: Window, needed: Array | None = None) -> GreyPlane:
        if z:
            return self._planes.read(self.challenger, window, needed)
        return GreyPlane(
            np.ascontiguousarray(self.values[window.slices]), self.valid[window.slices]
        )

    def accept(self, wins: Array, tile: Window) -> None:
        """Take the challenger's pixels where it wins."""
        values, valid = self.read(1, tile)
        np.copyto(self.values[tile.slices], values, where=wins[tile.slices])
        self.valid[tile.slices] |= wins[tile.slices] & (True if valid is None else valid)


def fuse_pairs(planes: Planes, configure: Callable[[Planes, Run], Network], run: Run) -> Array:
    """Fuse each plane in turn with the fusion of those before it (Appendix B), to an index map.

    `configure` sets the neurons anew for each pair. A tie keeps the earlier plane.
    """
    tiles = list(Window.whole(planes.shape).tiles(TILE))
    pair = _Pair(planes)
    index = np.zeros(planes.shape, np.uint16)
    wins = np.ones(planes.shape, bool)

    def contest(network: Network, tile: Window) -> None:
        (_, holder), (_, challenger) = (network.measure(pair, z, tile, run) for z in (0, 1))
        wins[tile.slices] = challenger > holder

    for z, part in enumerate(run.split(0, *[1] * (planes.depth - 1))):
        setting, contesting, accepting = part.split(1, 8, 0)
        pair.challenger = z
        if z:
            list(contesting.map(partial(contest, configure(pair, setting)), tiles))
        list(accepting.map(partial(pair.accept, wins), tiles))
        index[wins] = z
    return index
