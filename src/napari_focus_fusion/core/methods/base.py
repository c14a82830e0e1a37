"""What a fusion method must provide."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from ..base.arrays import Array
from ..base.errors import FusionWarning
from ..base.run import Run
from ..base.window import Window
from ..decision.base import Decision
from ..stack.planes import Planes

SETTLE_REACH = 24
"""How many pixels to each side `Method.settle` may look."""


class Method(ABC):
    """How to measure focus and how to decide. Subclasses are frozen dataclasses of settings.

    The pipeline calls `survey` once per stack, then `scan` and `settle` once per tile.
    A pixel's outcome must not depend on the window that it was asked for in, bit for bit: a
    method widens the window by the context that it needs, and crops what it returns. Memory
    must not grow with the number of planes.
    """

    plane_stages: ClassVar[Mapping[str, str]]
    """The name and dtype of each map that `measure` returns. One is ``"focus"``."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The name by which users choose the method."""

    @property
    @abstractmethod
    def stages(self) -> tuple[str, ...]:
        """The keys of `Decision.stages`, which lazy results must know in advance."""

    @property
    def compares_all_planes(self) -> bool:
        """Whether one decision is made among all planes, which `prefer` needs."""
        return True

    @property
    def is_taught(self) -> bool:
        """Whether it looks for one texture, and so must see bright things as bright."""
        return False

    def bin_side(self, planes: Planes, run: Run) -> int:
        """1, 2 or 4: every later step gets planes whose pixels are binned by this much."""
        return 1

    @abstractmethod
    def survey(self, planes: Planes, run: Run) -> Any:
        """Find what is global to the stack. The outcome is picklable, and not changed later."""

    def doubts(self, survey: Any) -> tuple[FusionWarning, ...]:
        """Signs that the method does not suit the stack. They replace advice on its heights."""
        return ()

    @abstractmethod
    def measure(
        self, planes: Planes, survey: Any, z: int, window: Window, run: Run
    ) -> dict[str, Array]:
        """Make the maps of `plane_stages` for one plane.

        ``"focus"`` is float32, at least 0, larger where sharper, and −1 where the plane has
        no data.
        """

    @abstractmethod
    def scan(self, planes: Planes, survey: Any, window: Window, prefer: str, run: Run) -> Decision:
        """Decide every pixel of a window. `prefer` is "none", "near" or "far"."""

    def settle(
        self, planes: Planes, survey: Any, decision: Decision, window: Window, run: Run
    ) -> Decision:
        """Finish a window's decision, whose height is now filled in where there is no texture."""
        from ..decision.confidence import steadiness

        return replace(decision, confidence=decision.confidence * steadiness(decision.height))
