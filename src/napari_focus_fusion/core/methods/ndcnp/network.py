"""From grey planes to spikes, and from spikes to a measure of focus."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...base.arrays import Array
from ...base.run import Run
from ...base.window import Window
from ...stack.planes import Planes
from .kernels import count_coupled, count_leaky
from .neurons import CoupledNeurons, LeakyNeurons
from .pooling import pool_spikes
from .stimulus import pooled_statistics, read_stimulus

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
        reach = self.iterations - 1 if isinstance(self.neurons, CoupledNeurons) else 0
        fed = pooled.grown(reach, planes.shape)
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
