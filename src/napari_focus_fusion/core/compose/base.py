"""What a blend must provide, and the blends that there are."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from importlib import import_module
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
"""What each is for. A blend is the `BLEND` of the module of its name, loaded on first use."""
STROKE_BLEND = "smooth"
"""It stands in wherever a map must be followed, and the chosen blend would not follow it."""


@dataclass(frozen=True)
class Choice:
    """The whole decision about a window, per pixel and in the stack's own plane numbers.

    Attributes
    ----------
    planes
        The planes that take part. An edited `index` may name others too.
    index
        The chosen plane, uint16.
    height, confidence
        As in a result. They are None if only an index map was given, as to `compose`.
    fallback
        The plane to try where the chosen one has no data, or None if `index` must stand.
    heights
        The place of each of the `planes` in order of focus, if that is not its number.
    wanted
        The part of the window that will be kept, if not all. The rest may be left unfinished.
    """

    window: Window
    planes: Sequence[int]
    index: Array
    height: Array | None = None
    confidence: Array | None = None
    fallback: Array | None = None
    _: KW_ONLY
    heights: Sequence[float] = ()
    wanted: Window | None = None


class Blend(ABC):
    """How the picture is made from the planes and the decision.

    A pixel that lies `reach` or more inside the window, or at the plane's edge, must not depend
    on the window, bit for bit. Memory must not grow with the number of planes.
    """

    reach: ClassVar[int] = 0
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
        self, stack: CorrectedStack, constants: Any, choice: Choice, run: Run
    ) -> tuple[Array, Array]:
        """The window's (Y, X, C, S) image in the stack's dtype, and its index map as used."""


def blend_named(name: str) -> Blend:
    """One of `BLENDS`."""
    return import_module(f".{name}", __package__).BLEND
