"""What a method sees of a stack: grey planes on one scale."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from .arrays import Array
from .window import PATCH, Window


class GreyPlane(NamedTuple):
    """A window of one plane.

    `values` is C-contiguous, finite float32, roughly in [0, 1] on one scale for the whole
    stack. `valid` is False where the plane has no data, or None if it has data everywhere.
    """

    values: Array
    valid: Array | None = None


class Planes(Protocol):
    """Grey planes that are read on demand, from any thread."""

    @property
    def depth(self) -> int:
        """The number of planes."""

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and columns of each."""

    def read(self, z: int, window: Window) -> GreyPlane:
        """Read part of plane `z`. The caller must not write to it."""


class GreyStack:
    """`Planes` that are in memory and on their scale already."""

    def __init__(self, planes: Sequence[Array] | Array) -> None:
        self._planes = planes
        self.depth = len(planes)
        self.shape = (planes[0].shape[0], planes[0].shape[1])

    def read(self, z: int, window: Window) -> GreyPlane:
        """Read part of plane `z`."""
        return GreyPlane(np.ascontiguousarray(self._planes[z][window.slices], np.float32))


def sample_planes(depth: int) -> list[int]:
    """Up to five evenly spread planes, from which constants of the whole stack are estimated."""
    return sorted({round(step * (depth - 1) / 4) for step in range(5)})


def sample_windows(shape: tuple[int, int]) -> list[Window]:
    """The whole of a small plane, or up to 16 windows that are spread over a large one."""
    if shape[0] * shape[1] <= 2**21:
        return [Window.whole(shape)]
    side = 384
    tops, lefts = (
        sorted({max(size - side, 0) * step // 3 // PATCH * PATCH for step in range(4)})
        for size in shape
    )
    return [
        Window(top, left, min(top + side, shape[0]), min(left + side, shape[1]))
        for top in tops
        for left in lefts
    ]
