"""Rectangles of a plane, and the grids that they snap to."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from .arrays import Array

PATCH = 8
"""The side of a patch in pixels. Patches lie on one grid that starts at the plane's corner."""

BLOCK = 128
"""The side of a block of patches that is coded together. Tiles start at multiples of it."""


class Window(NamedTuple):
    """The pixels ``[top:bottom, left:right]`` of a plane."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def whole(cls, shape: tuple[int, ...]) -> Self:
        """The window that covers a plane of this shape."""
        return cls(0, 0, shape[0], shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return self.bottom - self.top, self.right - self.left

    @property
    def slices(self) -> tuple[slice, slice]:
        """The index of this window in a whole plane."""
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def within(self, outer: "Window") -> tuple[slice, slice]:
        """The index of this window in an array that covers `outer`."""
        return (
            slice(self.top - outer.top, self.bottom - outer.top),
            slice(self.left - outer.left, self.right - outer.left),
        )

    def overlap(self, other: "Window") -> "Window":
        """The part that lies in `other` too, which it must touch."""
        return Window(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))

    def shifted(self, down: int, right: int) -> "Window":
        """The same rectangle, moved."""
        return Window(self.top + down, self.left + right, self.bottom + down, self.right + right)

    def binned(self, side: int) -> "Window":
        """The squares of this side that the window touches, as a window of their grid."""
        return Window(
            self.top // side, self.left // side, -(-self.bottom // side), -(-self.right // side)
        )

    def in_bins(self, bins: "Window", side: int) -> "Window":
        """The window as counted from the corner of a window of such squares."""
        return self.shifted(-side * bins.top, -side * bins.left)

    @property
    def patches(self) -> "Window":
        """The patches that this window touches."""
        return self.binned(PATCH)

    def grown(self, margin: int, shape: tuple[int, ...], *, snap: int = 1) -> "Window":
        """Widen by `margin`, then out to multiples of `snap`, but not beyond a plane of `shape`."""
        return Window(
            max((self.top - margin) // snap * snap, 0),
            max((self.left - margin) // snap * snap, 0),
            min(-(-(self.bottom + margin) // snap) * snap, shape[0]),
            min(-(-(self.right + margin) // snap) * snap, shape[1]),
        )

    def tiles(self, side: int) -> Iterator["Window"]:
        """Cut into squares, row by row. The last row and column may be smaller."""
        for top in range(self.top, self.bottom, side):
            for left in range(self.left, self.right, side):
                yield Window(top, left, min(top + side, self.bottom), min(left + side, self.right))


def bounding_box(mask: Array) -> Window:
    """The smallest window around the true pixels of a mask that has some."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    return Window(int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1)
