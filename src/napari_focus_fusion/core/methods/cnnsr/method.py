"""Fusion by non-negative sparse codes with local consistency (CNNSR)."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Annotated, Any, ClassVar

import numpy as np

from ...base.arrays import Array
from ...base.errors import FusionError, Setting
from ...base.options import Choice, Flag, Number
from ...base.run import Run
from ...base.window import Window
from ...decision.strategy import Strategy
from ...sparse.dictionary import Dictionary
from ...sparse.solver import CodingSettings
from ...stack.planes import Planes
from ..base import Method
from ..cnnsr_paper import MIN_REGION, PaperRules
from .decision import EnergyRules

_SAMPLE_RADIUS, _SAMPLED_PLANES = 320, 16


def _under_stack_rules(values: Mapping[str, Any]) -> bool:
    return values["rules"] == "stack"


def _under_paper_rules(values: Mapping[str, Any]) -> bool:
    return values["rules"] == "paper"


@dataclass(frozen=True, kw_only=True)
class CNNSR(CodingSettings, Method):
    """Measure focus by the length of each 8 × 8 patch's non-negative sparse code.

    Parameters
    ----------
    dictionary
        The atoms; by default the bundled ones. With one that was taught (see `train_dictionary`),
        focus counts only as far as a patch shows the wanted texture.
    alpha1, alpha2
        The weights of sparsity, and of agreement between similar neighbouring patches.
    eta, rho, iterations
        The solver's first penalty, its growth per iteration, and the number of iterations.
    rules
        ``"stack"`` minimises one energy over all planes, and places boundaries per pixel.
        ``"paper"`` is Section 4.3 of the paper: patch by patch, and pair by pair.
    binning
        For the stack rules. Measure focus on squares of 1, 2 or 4 pixels, which suits images
        whose finest detail is several pixels wide. 0 chooses from the planes. The fused image
        is never binned.
    quiet
        For the stack rules. In heavy noise, where the planes next to the sharpest are as sharp,
        choose the one of the three that has the middle value.
    rectify, min_region
        For the paper's rules. Whether to take a 3 × 3 vote, and the share of the picture below
        which a region is removed.

    References
    ----------
    Q. Zhang, G. Li, Y. Cao and J. Han, "Multi-focus image fusion based on non-negative sparse
    representation and patch-level consistency rectification", 2020.

    Examples
    --------
    >>> CNNSR(rules="paper", alpha2=1e-4).name
    'cnnsr-paper'
    """

    dictionary: Dictionary | None = None
    rules: Annotated[str, Choice("Rules", "How to decide.", {"stack": "", "paper": ""})] = "stack"
    binning: Annotated[
        int,
        Choice(
            "Binning",
            "Measure focus on squares of this many pixels.",
            {0: "automatic", 1: "", 2: "", 4: ""},
            applies=_under_stack_rules,
        ),
    ] = 0
    quiet: Annotated[
        bool,
        Flag(
            "Quiet",
            "In heavy noise, take the middle value of three equally sharp planes.",
            applies=_under_stack_rules,
        ),
    ] = True
    rectify: Annotated[
        bool,
        Flag("Rectify", "Correct each patch's decision by a vote.", applies=_under_paper_rules),
    ] = True
    min_region: Annotated[
        float,
        Number(
            "Smallest region",
            "Regions below this share of the picture are removed.",
            0,
            0.5,
            applies=_under_paper_rules,
        ),
    ] = MIN_REGION

    plane_stages: ClassVar[Mapping[str, str]] = {"activity": "float32", "focus": "float32"}

    def __post_init__(self) -> None:
        if not isinstance(self.dictionary, Dictionary | None):
            raise FusionError(
                f"dictionary must be a Dictionary, not {type(self.dictionary).__name__}. "
                "Open a file with Dictionary.load(path)."
            )
        super().__post_init__()
        if self.rules == "paper" and self.is_taught:
            raise FusionError(
                "The paper's rules cannot follow a taught dictionary. Use ",
                Setting("method", "cnnsr"),
                ", or a dictionary that was trained without counter-examples.",
            )

    @property
    def name(self) -> str:
        """The name by which users choose the method."""
        return "cnnsr-paper" if self.rules == "paper" else "cnnsr"

    @property
    def stages(self) -> tuple[str, ...]:
        """The decision maps before the final one."""
        return self.strategy.stages

    @property
    def compares_all_planes(self) -> bool:
        """False for the paper's rules, which go pair by pair."""
        return self.rules == "stack"

    @property
    def is_taught(self) -> bool:
        """Whether the dictionary was trained with counter-examples."""
        return self.dictionary is not None and self.dictionary.lesson is not None

    @property
    def measuring_atoms(self) -> Dictionary:
        """The atoms that say how much detail a patch has. Taught ones say of which kind it is."""
        own = self.dictionary
        return Dictionary.bundled() if own is None or own.lesson else own

    @property
    def strategy(self) -> Strategy:
        """The rules that take the steps."""
        if self.rules == "paper":
            return PaperRules(self.measuring_atoms, self, self.rectify, self.min_region)
        teacher = self.dictionary if self.is_taught else None
        return EnergyRules(self.measuring_atoms, self, teacher, int(self.binning), self.quiet)

    def best_channel(self, channels: Iterable[Planes], run: Run) -> int | None:
        """The one that shows most of a taught texture, which the others would only cover up."""
        if not self.is_taught:
            return None

        def wanted_focus(planes: Planes) -> float:
            noise = self.survey(planes, run)
            y, x = (size // 2 for size in planes.shape)
            middle = Window(y, x, y, x).grown(_SAMPLE_RADIUS, planes.shape)
            sample = range(0, planes.depth, -(-planes.depth // _SAMPLED_PLANES))
            maps = run.map(lambda z: self.measure(planes, noise, z, middle, run)["focus"], sample)
            return float(np.log1p(reduce(np.maximum, maps).clip(0) / noise.typical).mean())

        return int(np.argmax([wanted_focus(planes) for planes in channels]))

    def survey(self, planes: Planes, run: Run) -> Any:
        """The survey of the rules."""
        return self.strategy.survey(planes, run)

    def measure(
        self, planes: Planes, survey: Any, z: int, window: Window, run: Run
    ) -> dict[str, Array]:
        """The length of each patch's code, and the focus that follows from it."""
        return self.strategy.measure(planes, survey, z, window, run)

    def scan(self, planes: Planes, survey: Any, window: Window, prefer: str, run: Run) -> Any:
        """The scan of the rules."""
        return self.strategy.scan(planes, survey, window, prefer, run)
