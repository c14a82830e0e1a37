"""What a blend must provide, and the blends that there are."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..base.arrays import Array
from ..base.run import Run
from ..base.window import Window
from ..stack.reading import CorrectedStack

BLENDS: Mapping[str, str] = {
    "select": "recorded pixels, for measuring",
    "smooth": "best picture of a surface",
    "layers": "best picture of things that overlap",
}
"""What each is for. `blends.py` has them."""


@dataclass(frozen=True)
class Selection:
    """What to compose a window from, per pixel and in the stack's own plane numbers.

    Attributes
    ----------
    window, wanted
        The pixels of the maps, and the part that will be kept. The rest may be left unfinished.
    planes, heights
        The planes that take part in order of focus, and the height of each.
    index
        The chosen plane, uint16. In an edited map it may be one that takes no part.
    height
        As in a result, or None if only an index map was given.
    automatic
        Whether the method chose the planes, so that another may stand in for a NaN pixel.
    """

    window: Window
    wanted: Window
    planes: Sequence[int]
    heights: Sequence[float]
    index: Array
    height: Array | None
    automatic: bool


class Blend(ABC):
    """How the picture is made from the planes and the decision.

    A pixel that lies `margin` or more inside the window, or at the plane's edge, must not depend
    on the window, bit for bit. Memory must not grow with the number of planes.
    """

    margin: ClassVar[int] = 0
    """How many pixels to each side a pixel depends on the decision."""
    grid: ClassVar[int] = 1
    """Its windows start at multiples of this."""
    follows_map: ClassVar[bool] = True
    """If False, the map only guides it, so planes that were painted are laid over its picture."""
    cost: ClassVar[float] = 4
    """Its share of the progress bar, where measuring the focus has 10."""

    def dtype(self, stored: np.dtype[Any]) -> np.dtype[Any]:
        """The type of the image, for a stack of this type."""
        return stored

    def for_one_surface(self) -> "Blend":
        """The blend to use when teaching or a sheet has singled out one layer."""
        return self

    def prepare(self, stack: CorrectedStack, planes: Sequence[int], run: Run) -> Any:
        """Find constants of the whole stack, with all its channels. The outcome is picklable."""
        return None

    @abstractmethod
    def compose(
        self, stack: CorrectedStack, constants: Any, selection: Selection, run: Run
    ) -> tuple[Array, Array]:
        """The window's (Y, X, C, S) image in the stack's dtype, and its index map as used."""
