"""What a method sees of a stack: grey planes on one scale."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ..base.arrays import Array
from ..base.budgets import LARGEST_TILE
from ..base.window import PATCH, Window
from ..filters import block_means


class GreyPlane(NamedTuple):
    """A window of one plane.

    `values` is C-contiguous, finite float32, roughly in [0, 1] on one scale for the whole
    stack. `valid` is False where the plane has no data, or None if it has data everywhere.
    """

    values: Array
    valid: Array | None = None

    def with_nan(self) -> Array:
        """The values, with NaN where there is no data."""
        if self.valid is None:
            return self.values
        return np.where(self.valid, self.values, np.float32("nan"))


class Planes(Protocol):
    """Grey planes that are read on demand, from any thread."""

    @property
    def depth(self) -> int:
        """The number of planes."""

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and columns of each."""

    @property
    def positions(self) -> Array:
        """Where each lies along Z, as float32: rising from 0, with a usual step of 1."""

    @property
    def ordered(self) -> bool:
        """Whether they are known to be in order of focus."""

    @property
    def bin_side(self) -> int:
        """How many recorded pixels wide each of their pixels is."""

    @property
    def piece_side(self) -> int:
        """The side of the largest square to read at once. It is a multiple of `BLOCK`."""

    def read(self, z: int, window: Window, needed: Array | None = None) -> GreyPlane:
        """Read part of plane `z`. The caller must not write to it.

        Pixels outside the mask `needed` may hold any finite value.
        """


class GreyStack:
    """`Planes` that are in memory and on their scale already."""

    def __init__(self, planes: Sequence[Array] | Array) -> None:
        self._planes = planes
        self.depth = len(planes)
        self.positions, self.ordered = np.arange(self.depth, dtype=np.float32), True
        self.bin_side, self.piece_side = 1, LARGEST_TILE
        self.shape = (planes[0].shape[0], planes[0].shape[1])

    def read(self, z: int, window: Window, needed: Array | None = None) -> GreyPlane:
        """Read part of plane `z`."""
        return GreyPlane(np.ascontiguousarray(self._planes[z][window.slices], np.float32))


class BinnedPlanes:
    """`Planes` with each square of pixels replaced by its mean."""

    def __init__(self, planes: Planes, side: int) -> None:
        self.depth, self.positions, self.ordered = planes.depth, planes.positions, planes.ordered
        self.shape = Window.whole(planes.shape).binned(side).shape
        self.piece_side = planes.piece_side // side
        self.source = planes
        self.bin_side = side

    def read(self, z: int, window: Window, needed: Array | None = None) -> GreyPlane:
        """Read a window of bins."""
        pixels = Window(*(self.bin_side * edge for edge in window)).grown(0, self.source.shape)
        if needed is not None:
            rows, columns = pixels.shape
            needed = needed.repeat(self.bin_side, axis=1).repeat(self.bin_side, axis=0)[
                :rows, :columns
            ]
        values, valid = self.source.read(z, pixels, needed)
        whole = None if valid is None else block_means(valid, self.bin_side) == 1
        return GreyPlane(block_means(values, self.bin_side), whole)


def binned(planes: Planes, side: int) -> Planes:
    """The planes binned by `side`, or themselves for 1."""
    return planes if side == 1 else BinnedPlanes(planes, side)


def sample_planes(depth: int) -> list[int]:
    """Up to five evenly spread planes, from which constants of the whole stack are estimated."""
    return sorted({round(step * (depth - 1) / 4) for step in range(5)})


def sample_crops(
    read: Callable[[Window], Array], shape: tuple[int, int], piece_side: int
) -> list[Array]:
    """About half a megapixel of a plane, in up to 16 crops that are spread over it."""
    windows = _sample_windows(shape)
    if len(windows) == 1 or max(shape) > piece_side:
        return [read(window) for window in windows]
    plane = read(Window.whole(shape))  # A JPEG would be decoded again for each window.
    return [plane[window.slices].copy() for window in windows]


def _sample_windows(shape: tuple[int, int], side: int = 192) -> list[Window]:
    if shape[0] * shape[1] <= 16 * side**2:
        return [Window.whole(shape)]
    tops, lefts = (
        sorted({max(size - side, 0) * step // 8 // PATCH * PATCH for step in (1, 3, 5, 7)})
        for size in shape
    )
    return [
        Window(top, left, min(top + side, shape[0]), min(left + side, shape[1]))
        for top in tops
        for left in lefts
    ]


def grey_crops(planes: Planes, z: int) -> list[Array]:
    """The `sample_crops` of a plane, with NaN where it has no data."""
    windows = _sample_windows(planes.shape)

    def read(window: Window) -> Array:
        if window in windows:
            return planes.read(z, window).with_nan()
        needed = np.zeros(window.shape, bool)
        for each in windows:
            needed[each.slices] = True
        return planes.read(z, window, needed).with_nan()

    return sample_crops(read, planes.shape, planes.piece_side)


def nearest_planes(heights: Array, positions: Array) -> Array:
    """The plane that lies nearest to each height, as uint16."""
    return np.searchsorted((positions[1:] + positions[:-1]) / 2, heights).astype(np.uint16)


def planes_in(index: Array) -> list[int]:
    """The planes that an index map uses."""
    flat, used = index.ravel(), np.zeros(int(index.max()) + 1, bool)
    # Most pixels repeat their neighbour, and comparing is much faster than looking up.
    used[flat[0]] = used[flat.take(np.flatnonzero(flat[1:] != flat[:-1]) + 1)] = True
    return [int(z) for z in np.flatnonzero(used)]
