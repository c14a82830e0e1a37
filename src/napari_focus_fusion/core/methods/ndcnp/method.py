"""ND-CNPFuse: the sharper plane is the one whose neurons fire more."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple

import numpy as np

from ...base.arrays import Array
from ...base.options import Choice, Flag, Number, validate
from ...base.run import Run
from ...base.window import Window
from ...decision.peaks import strongest_planes
from ...decision.strategy import Decision
from ...stack.planes import Planes
from ..base import Method
from .network import Network, fuse_pairs

NEURONS = {"cnp": "coupled neural P", "lif": "leaky integrator"}
MAX_RADIUS = 128
MAX_ITERATIONS = 500


class _Survey(NamedTuple):
    network: Network
    pairwise_index: Array | None = None


@dataclass(frozen=True, kw_only=True)
class NDCNP(Method):
    """Settings of ND-CNPFuse, which measures focus with a lattice of spiking neurons.

    Parameters
    ----------
    radius
        The coupling radius: spikes are averaged over this many pixels around each pixel.
    iterations
        The number of time steps for which the neurons run.
    laplacian
        Feed the neurons the modified Laplacian of each plane, and not its grey values.
    neuron
        "cnp" for coupled neural P neurons, or "lif" for uncoupled leaky integrators.
    pairwise
        Fuse the planes pair by pair, in order, and not all at once.
    """

    radius: Annotated[
        int,
        Number("Coupling radius", "How far spikes are averaged.", 0, MAX_RADIUS, whole=True),
    ] = 16
    iterations: Annotated[
        int,
        Number(
            "Iterations", "The neurons' steps. More take longer.", 1, MAX_ITERATIONS, whole=True
        ),
    ] = 110
    laplacian: Annotated[
        bool, Flag("Laplacian input", "Feed the neurons edges, and not grey values.")
    ] = True
    neuron: Annotated[str, Choice("Neuron", "The kind of neuron.", NEURONS)] = "cnp"
    pairwise: Annotated[
        bool, Flag("Pair by pair", "Fuse two planes at a time, and not all at once.")
    ] = False

    plane_stages: ClassVar[Mapping[str, str]] = {"focus": "float32", "spike_counts": "uint16"}

    def __post_init__(self) -> None:
        validate(self)

    @property
    def name(self) -> str:
        """The name by which users choose the method."""
        return "ndcnp"

    @property
    def stages(self) -> tuple[str, ...]:
        """There is one decision, with no steps before it."""
        return ()

    @property
    def compares_all_planes(self) -> bool:
        """Whether one decision is made among all planes."""
        return not self.pairwise

    def survey(self, planes: Planes, run: Run) -> _Survey:
        """Set the neurons from all planes, and fuse pair by pair if that was asked for."""
        if not self.pairwise:
            return _Survey(self._configure(planes, run))
        setting, folding = run.split(1, 16)
        return _Survey(
            self._configure(planes, setting), fuse_pairs(planes, self._configure, folding)
        )

    def measure(
        self, planes: Planes, survey: _Survey, z: int, window: Window, run: Run
    ) -> dict[str, Array]:
        """Count the spikes of one plane. Its focus rises with their local mean."""
        counts, focus = survey.network.measure(planes, z, window, run)
        return {"focus": focus, "spike_counts": counts}

    def scan(
        self, planes: Planes, survey: _Survey, window: Window, prefer: str, run: Run
    ) -> Decision:
        """Give each pixel to the plane with the most spikes around it."""
        strongest = strongest_planes(self, planes, survey, window, prefer, run)
        if survey.pairwise_index is None:
            return Decision(strongest.index, strongest.height, strongest.confidence)
        # Pairs yield no focus curve, so the one of all planes serves where it agrees with them.
        index = survey.pairwise_index[window.slices].copy()
        height = np.where(index == strongest.index, strongest.height, index)
        return Decision(index, height, strongest.confidence)

    def _configure(self, planes: Planes, run: Run) -> Network:
        return Network.for_planes(
            planes,
            run,
            neuron=self.neuron,
            laplacian=self.laplacian,
            iterations=self.iterations,
            radius=self.radius,
        )
