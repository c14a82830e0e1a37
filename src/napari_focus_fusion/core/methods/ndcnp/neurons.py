"""The two kinds of neuron: first as their equations read, then in fast forms that must agree.

The fast forms work in float32, in an order that stays in cache.
Every inner loop runs along contiguous rows with no branch, so that it compiles to SIMD. Each
pixel sees the same operations in the same order wherever it lies, so windows agree bit for bit.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from ...base.arrays import Array
from ...base.jit import kernel
from ...base.run import Run
from ...base.window import Window

SYNAPSES = np.array([[0.5, 1.0, 0.5], [1.0, 0.0, 1.0], [0.5, 1.0, 0.5]])
"""The weight W of each neighbour's spike: one over its squared distance."""

_TOTAL_WEIGHT = float(SYNAPSES.sum())
# The least and the greatest share of a run in which a neuron may fire by coupling alone.
_RESTING_SHARES = (0.05, 0.25)


class CoupledState(NamedTuple):
    """The feeding units U, linking units V, thresholds T and spikes P after one step."""

    feeding: Array
    linking: Array
    threshold: Array
    spikes: Array


@dataclass(frozen=True)
class CoupledNeurons:
    """A coupled neural P system, with one neuron per pixel.

    From zero, with the input I and the spikes repeated beyond the border, each step is::

        K = W ∗ P
        U ← αU + I + K
        V ← βV + K
        T ← γT + λP
        P = [U (1 + V) > T]

    Attributes
    ----------
    alpha, beta, gamma
        The shares of U, V and T that a step keeps, each between 0 and 1.
    weight
        λ, by which a spike raises the neuron's own threshold.
    """

    alpha: float
    beta: float
    gamma: float
    weight: float

    @classmethod
    def for_image(
        cls, *, deviation: float, peak: float, otsu: float, gain: float, iterations: int
    ) -> Self:
        """Set the neurons from an image's statistics, by Eqs. 13 to 17 of the appendix.

        They are to be fed the image times `gain`. γ is the least for which the largest such
        input stays within `firing_bound`.

        λ is Eq. 16's, within limits that ordinary photographs seldom reach. A few very bright
        pixels can make Eq. 16 so small that coupling alone fires every neuron throughout the
        `iterations`, or so large that none fires twice.
        """
        # Eq. 13 presumes an image in [0, 1], whose deviation is at most a half.
        consumed = math.exp(-math.log10(1 / min(deviation, 0.5)))
        alpha, beta = 1 - consumed, consumed
        # Neighbours alone drive U (1 + V) to this, and T gets there after `drive / λ` spikes.
        drive = _TOTAL_WEIGHT / (1 - alpha) * (1 + _TOTAL_WEIGHT / (1 - beta))
        greatest, least = (drive / (share * iterations) for share in _RESTING_SHARES)
        weight = min(max(consumed + peak / otsu, least), greatest)
        steady = (gain * peak + _TOTAL_WEIGHT) * (1 - beta + _TOTAL_WEIGHT)
        gamma = 1 - weight * (1 - alpha) * (1 - beta) / steady
        return cls(alpha, beta, max(gamma, 0.0), weight)

    @property
    def firing_bound(self) -> float:
        """The input above which a uniform field fires at every step for ever (Theorem 4)."""
        restraint = self.weight * (1 - self.alpha) * (1 - self.beta)
        return restraint / ((1 - self.gamma) * (1 - self.beta + _TOTAL_WEIGHT)) - _TOTAL_WEIGHT

    def states(self, stimulus: Array) -> Iterator[CoupledState]:
        """Yield the state after each step, without end."""
        from scipy.ndimage import correlate

        feeding = linking = threshold = spikes = np.zeros(stimulus.shape)
        while True:
            received = correlate(spikes, SYNAPSES, mode="nearest")
            feeding = self.alpha * feeding + stimulus + received
            linking = self.beta * linking + received
            threshold = self.gamma * threshold + self.weight * spikes
            spikes = (feeding * (1 + linking) > threshold).astype(float)
            yield CoupledState(feeding, linking, threshold, spikes)

    def count_spikes(self, stimulus: Array, iterations: int) -> Array:
        """How often each neuron fires."""
        counts = np.zeros(stimulus.shape)
        for state in islice(self.states(stimulus), iterations):
            counts += state.spikes
        return counts.astype(np.uint16)


@dataclass(frozen=True)
class LeakyNeurons:
    """Uncoupled leaky integrate-and-fire neurons.

    Each step is V ← V + (I − V) / `time_constant`. A neuron whose V reaches `threshold` fires,
    and V returns to 0.
    """

    time_constant: float = 2.0
    threshold: float = 1.0

    def count_spikes(self, stimulus: Array, iterations: int) -> Array:
        """How often each neuron fires."""
        potential = np.zeros(stimulus.shape)
        counts = np.zeros(stimulus.shape, np.uint16)
        for _ in range(iterations):
            potential += (stimulus - potential) / self.time_constant
            spikes = potential >= self.threshold
            potential[spikes] = 0
            counts += spikes
        return counts


# A sweep keeps about this many neurons in flight, at 20 bytes each.
_NEURONS_IN_CACHE = 20_000
_NEURONS_PER_CHECK = 1 << 20
_LEAKY_BLOCK = 1024


def count_coupled(
    neurons: CoupledNeurons, stimulus: Array, iterations: int, wanted: Window, run: Run
) -> Array:
    """Count the spikes in the `wanted` part of a float32 stimulus.

    A spike's effect travels one pixel per step, so each step leaves out the neurons that can
    no longer reach that part.
    """
    height, width = stimulus.shape
    feeding, threshold = np.zeros((2, height, width), np.float32)
    # 1 + V is kept in place of V, which would decay into slow subnormal numbers.
    linking = np.ones((height, width), np.float32)
    spikes = np.zeros((2, height, width + 2), np.uint8)
    counts = np.zeros((height, width), np.uint16)
    constants = np.array([neurons.alpha, neurons.beta, neurons.gamma, neurons.weight], np.float32)
    active = np.array([wanted.grown(left, stimulus.shape) for left in reversed(range(iterations))])

    steps = max(_NEURONS_IN_CACHE // width, 2)
    for first in range(0, iterations, steps):
        run.check()
        last = min(first + steps, iterations)
        _sweep(
            stimulus, feeding, linking, threshold, spikes, counts, constants, active, first, last
        )
    return counts[wanted.slices]


@kernel
def _sweep(
    stimulus: Array,
    feeding: Array,
    linking: Array,
    threshold: Array,
    spikes: Array,
    counts: Array,
    constants: Array,
    active: Array,
    first: int,
    last: int,
) -> None:
    """Take several steps in one pass down the rows, each step one row behind the one before."""
    alpha, beta, gamma, weight = constants[0], constants[1], constants[2], constants[3]
    rest, half = np.float32(1) - beta, np.float32(0.5)
    doubled = np.empty(stimulus.shape[1], np.uint8)
    for front in range(active[first, 0], active[first, 2] + last - first):
        for step in range(first, last):
            y = front - (step - first)
            if not active[step, 0] <= y < active[step, 2]:
                continue
            left, right = active[step, 1], active[step, 3]
            old, new = step % 2, 1 - step % 2

            # Twice W is whole, so the neighbours are summed in bytes.
            above, level = spikes[old, max(y - 1, 0), left:], spikes[old, y, left:]
            below = spikes[old, min(y + 1, len(stimulus) - 1), left:]
            for x in range(right - left):
                sides = above[x + 1] + below[x + 1] + level[x] + level[x + 2]
                doubled[x] = 2 * sides + above[x] + above[x + 2] + below[x] + below[x + 2]

            i, u, v = stimulus[y, left:], feeding[y, left:], linking[y, left:]
            t, fired = threshold[y, left:], spikes[new, y, left + 1 :]
            for x in range(right - left):
                received = half * np.float32(doubled[x])
                fed = alpha * u[x] + i[x] + received
                linked = beta * v[x] + rest + received
                limit = gamma * t[x] + weight * np.float32(level[x + 1])
                u[x], v[x], t[x] = fed, linked, limit
                fired[x] = fed * linked > limit
            spikes[new, y, 0], spikes[new, y, -1] = spikes[new, y, 1], spikes[new, y, -2]

            total = counts[y, left:]
            for x in range(right - left):
                total[x] += fired[x]


def count_leaky(neurons: LeakyNeurons, stimulus: Array, iterations: int, run: Run) -> Array:
    """Count the spikes of each pixel of a float32 stimulus."""
    flat = stimulus.ravel()
    counts = np.zeros(flat.size, np.uint16)
    rate, threshold = np.float32(1 / neurons.time_constant), np.float32(neurons.threshold)
    for start in range(0, flat.size, _NEURONS_PER_CHECK):
        run.check()
        part = slice(start, start + _NEURONS_PER_CHECK)
        _integrate(flat[part], counts[part], rate, threshold, iterations)
    return counts.reshape(stimulus.shape)


@kernel
def _integrate(
    stimulus: Array, counts: Array, rate: np.float32, threshold: np.float32, iterations: int
) -> None:
    potential = np.empty(_LEAKY_BLOCK, np.float32)
    for start in range(0, len(stimulus), _LEAKY_BLOCK):
        i, total = stimulus[start : start + _LEAKY_BLOCK], counts[start:]
        potential[:] = 0
        for _ in range(iterations):
            for x in range(len(i)):
                charged = potential[x] + (i[x] - potential[x]) * rate
                fired = charged >= threshold
                potential[x] = np.float32(0) if fired else charged
                total[x] += fired
