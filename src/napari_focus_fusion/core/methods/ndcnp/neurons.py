"""The two kinds of neuron, simulated as their equations read.

These are the definitions. `kernels` has the fast forms, which tests hold to these.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from ...base.arrays import Array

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
