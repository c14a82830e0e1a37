"""Fusion by non-negative sparse codes with local consistency (CNNSR)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from ..arrays import Array
from ..decision.peaks import strongest_planes
from ..decision.rectification import MIN_REGION, fold_pairs
from ..errors import FusionError, check_choice, check_flag, check_number
from ..filters import block_means, gaussian, interpolate_blocks, repeat_blocks
from ..planes import GreyPlane, Planes
from ..run import Run
from ..sparse.activity import patch_activity
from ..sparse.dictionary import Dictionary
from ..sparse.solver import CodingSettings
from ..window import BLOCK, Window
from .base import Decision, Method

RULES = ("stack", "paper")


@dataclass(frozen=True, kw_only=True)
class CNNSR(Method):
    """Settings."""

    dictionary: Dictionary | None = None
    alpha1: float = CodingSettings.alpha1
    alpha2: float = CodingSettings.alpha2
    eta: float = CodingSettings.eta
    rho: float = CodingSettings.rho
    iterations: int = CodingSettings.iterations
    rules: str = "stack"
    rectify: bool = True
    min_region: float = MIN_REGION

    plane_stages: ClassVar[Mapping[str, str]] = {"activity": "float32", "focus": "float32"}

    def __post_init__(self) -> None:
        if not isinstance(self.dictionary, Dictionary | None):
            raise FusionError(
                f"dictionary must be a Dictionary, not {type(self.dictionary).__name__}. "
                "Open a file with Dictionary.load(path)."
            )
        check_choice("rules", self.rules, RULES)
        check_flag("rectify", self.rectify)
        check_number("min_region", self.min_region, 0, 0.5)
        self._coding()

    @property
    def name(self) -> str:
        """The name by which users choose the method."""
        return "cnnsr" if self.rules == "stack" else "cnnsr-paper"

    @property
    def stages(self) -> tuple[str, ...]:
        """The decision maps before the final one."""
        return ("initial", "rectified") if self.rules == "paper" else ()

    @property
    def compares_all_planes(self) -> bool:
        """False for the paper's rules, which go pair by pair."""
        return self.rules == "stack"

    def survey(self, planes: Planes, run: Run) -> Any:
        """Find what is global."""
        if self.rules == "stack":
            return None
        whole = Window.whole(planes.shape)
        activities = run.map(
            lambda z: self._activity(planes.read(z, whole), run), range(planes.depth)
        )
        return fold_pairs(
            activities, planes.shape, rectify=self.rectify, min_region=self.min_region
        )

    def measure(
        self, planes: Planes, survey: Any, z: int, window: Window, run: Run
    ) -> dict[str, Array]:
        """Measure."""
        around = window.grown(64, planes.shape, snap=BLOCK)
        plane = planes.read(z, around)
        activity = self._activity(plane, run)
        inner = window.shifted(-around.top, -around.left)
        energy = gaussian((plane.values - gaussian(plane.values, 1.0)) ** 2, 3.0)[inner.slices]
        return {
            "activity": repeat_blocks(activity, inner),
            "focus": energy * interpolate_blocks(gaussian(activity, 1.0), inner),
        }

    def scan(self, planes: Planes, survey: Any, window: Window, prefer: str, run: Run) -> Decision:
        """Decide."""
        found = strongest_planes(self, planes, survey, window, prefer, run)
        if self.rules == "stack":
            return found
        maps = {
            name: repeat_blocks(grid, window).astype(np.uint16) for name, grid in survey.items()
        }
        return replace(found, index=maps.pop("final"), stages=maps)

    def _coding(self) -> CodingSettings:
        return CodingSettings(
            alpha1=self.alpha1,
            alpha2=self.alpha2,
            eta=self.eta,
            rho=self.rho,
            iterations=self.iterations,
        )

    def _activity(self, plane: GreyPlane, run: Run) -> Array:
        dictionary = self.dictionary or Dictionary.bundled()
        return patch_activity(plane.values, dictionary, self._coding(), check=run.check)
