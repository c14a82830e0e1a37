"""What the blends that combine planes band by band have in common.

Each starts from the selected image, and splits it and every plane into the bands of a Laplacian
pyramid. With y a plane's band, and m the share that the index map gives that plane at the band's
scale, the picture's band is

    x = Σ (m + w h) y / Σ (m + w h²)

The terms in m hide the seams; m is lowered for a plane that shows only the blur of an edge there.
A blend decides the rest: how much a plane counts beside the chosen one (w), and how much of the
true band it is thought to show (h). The noise that is left is then known, and is turned down.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise, zip_longest
from typing import Any, ClassVar

import numpy as np

from ..base import budgets, buffers
from ..base.arrays import Array, cast_like
from ..base.run import Run
from ..base.window import Window
from ..stack.planes import planes_in
from ..stack.reading import CorrectedStack, colour_samples
from .band_kernels import find_shares
from .base import Blend, Selection
from .pyramid import smoothed
from .select import select
from .signals import Signal, channel_signals
from .sums import BandSums, Comparison

_DIM_COUNTS = 8

_Plane = tuple[Array, Array | None]


class BandBlend(Blend):
    """A blend that is defined by how it will `weigh` the planes."""

    levels: ClassVar[int]
    """The number of bands. What is coarser follows the index map alone."""
    pools: ClassVar[tuple[float, ...]]
    """The width of the local means in each band that is weighed, finest first."""
    nearness: ClassVar[tuple[float, ...]]
    """A factor on w for the planes 0, 1, … from the chosen one. The last holds from there on."""

    @abstractmethod
    def weigh(self, band: Comparison) -> tuple[Array, Array]:
        """The weights w h and w h² of one band of a plane."""

    def prepare(self, stack: CorrectedStack, planes: Sequence[int], run: Run) -> list[Signal]:
        """Find the scale and the noise of each channel."""
        return channel_signals(stack.stored, planes, run)

    def compose(
        self, stack: CorrectedStack, constants: list[Signal], selection: Selection, run: Run
    ) -> tuple[Array, Array]:
        """Select, and then stream the planes past every block of the window."""
        selecting, starting, merging, ending = run.split(3, 1, 10, 2)
        image, index = select(stack, selection, selecting)
        signals = [constants[channel] for channel in stack.channels]
        focus = stack.stored.layout.focus_channel
        leader = focus if isinstance(focus, int) and not self.follows_map else None
        ranks = np.full(stack.depth, -len(self.nearness))
        ranks[list(selection.planes)] = range(len(selection.planes))
        start = partial(_Block, self, image, index, selection.window, signals, leader, ranks)
        wanted = selection.wanted.shifted(-selection.window.top, -selection.window.left)
        parts = _even_parts(wanted.grown(0, index.shape, snap=self.grid), self.grid, run.workers)
        blocks = list(starting.limited(len(parts)).map(start, parts))
        with buffers.recycling():
            _stream(partial(stack.read, window=selection.window), stack.depth, blocks, merging)
        pictures = ending.limited(len(parts)).map(_Block.picture, blocks)
        for block, pixels in zip(blocks, pictures, strict=True):
            image[block.part.slices] = pixels
        return image, index


def _stream(
    read: Callable[[int], _Plane], depth: int, blocks: Sequence["_Block"], run: Run
) -> None:
    """Add each plane to the blocks that need it, and read the next meanwhile.

    No more tasks are in hand than there are blocks, so each block gets its planes in order.
    """
    order = [z for z in range(depth) if any(block.needs(z) for block in blocks)]
    planes = {order[0]: run.call(partial(read, order[0]))}

    def load(z: int) -> None:
        planes[z] = read(z)

    def add(block: _Block, z: int) -> None:
        if block.needs(z):
            block.add(z, planes[z])

    tasks: list[tuple[Callable[[], None], int]] = []
    for z, following in zip_longest(order, order[1:]):
        tasks += [] if following is None else [(partial(load, following), z)]
        tasks += [(partial(add, block, z), z) for block in blocks]
    before = {z: earlier for earlier, z in pairwise(order)}
    done = run.limited(len(blocks)).map(lambda task: task[0](), tasks)
    for (_, z), _ in zip(tasks, done, strict=True):
        planes.pop(before.get(z, -1), None)


def _even_parts(window: Window, grid: int, workers: int) -> list[Window]:
    """Cut a window into equal parts that start on the grid, as many for each worker as pays."""
    pixels, (height, width) = math.prod(window.shape), window.shape
    rounds = math.ceil(pixels / workers / budgets.BLOCK_PIXELS)
    count = max(min(rounds * workers, pixels // budgets.LEAST_BLOCK**2), 1)
    # The shortest cuts make the least margin.
    grids = [(n, count // n) for n in range(1, count + 1) if count % n == 0]
    counts = min(grids, key=lambda each: each[0] * width + each[1] * height)
    rows, columns = (
        sorted({start + size * n // parts // grid * grid for n in range(parts)} | {start + size})
        for start, size, parts in zip(window[:2], window.shape, counts, strict=True)
    )
    return [
        Window(top, left, bottom, right)
        for top, bottom in pairwise(rows)
        for left, right in pairwise(columns)
    ]


class _Block:
    """A part of the window with its margin, and the sums of each of its channels.

    If a channel is the `leader`, its weights hold for all. `ranks` has each plane's place in the
    order of focus, and is negative for one that takes no part.
    """

    def __init__(
        self,
        blend: BandBlend,
        selected: Array,
        index: Array,
        window: Window,
        signals: Sequence[Signal],
        leader: int | None,
        ranks: Array,
        part: Window,
    ) -> None:
        self.part, self._padded = part, part.grown(blend.margin, index.shape)
        self._blend, self._leader, self._ranks = blend, leader, ranks
        self._in_plane = part.shifted(window.top, window.left)
        self._selected = selected[self._padded.slices]
        self._index = index[self._padded.slices].astype(np.uint16, order="C")
        self._chosen = np.array(planes_in(self._index))
        self._coarse_indexes = [
            self._index[:: 2**level, :: 2**level].astype(np.intp)
            for level in range(1, len(blend.pools) + 1)
        ]
        self._sums = [
            BandSums(colour_samples(self._selected[:, :, c]), signal, blend.pools, blend.levels)
            for c, signal in enumerate(signals)
        ]

    def needs(self, z: int) -> bool:
        return z in self._chosen or bool(self._nearness(z)[self._chosen].any())

    def add(self, z: int, plane: _Plane) -> None:
        pixels = plane[0][self._padded.slices]
        inside = None if plane[1] is None else plane[1][self._padded.slices]
        nearness, shares = self._nearness(z), None
        room = [nearness.take(index) for index in self._coarse_indexes]
        if z in self._chosen:
            share, half = buffers.empty(self._index.shape), np.empty_like(room[0])
            find_shares(self._index, z, share, half)
            shares = [share, *smoothed(half, self._blend.levels - 1)]
            room = [near * (1 - share) for near, share in zip(room, shares[1:], strict=False)]
        for c in sorted(range(len(self._sums)), key=lambda c: c != self._leader):
            difference = self._sums[c].difference(colour_samples(pixels[:, :, c]), inside)
            if self._leader in (None, c):
                weights = [self._blend.weigh(band) for band in difference.compared]
            self._sums[c].add(difference, shares, weights, room)

    def picture(self) -> Array:
        inner = self.part.within(self._padded)
        image = self._selected[inner].copy()
        part = self.part.shifted(-self._padded.top, -self._padded.left)
        for c in reversed(range(len(self._sums))):
            change = self._sums.pop().change(part, masked=self._blend.follows_map)
            for target, step in zip(np.moveaxis(image[:, :, c], 2, 0), change, strict=False):
                np.copyto(target, self._rounded(target + step, image.dtype), where=step != 0)
        return image

    def _nearness(self, z: int) -> Array:
        """The factor on a plane's weight, for each plane that may be the chosen one."""
        factors = np.array(self._blend.nearness, np.float32) * (self._ranks[z] >= 0)
        return factors.take(np.abs(self._ranks - self._ranks[z]), mode="clip")

    def _rounded(self, values: Array, dtype: np.dtype[Any]) -> Array:
        """Cast the part's pixels. Dim ones are dithered, or 0.3 counts would always become 0."""
        if dtype.kind in "iu":
            rows, columns = np.divmod(np.flatnonzero(np.abs(values) < _DIM_COUNTS), values.shape[1])
            # These two irrational steps spread the offsets evenly over every neighbourhood.
            down, across = rows + self._in_plane.top, columns + self._in_plane.left
            values[rows, columns] += (
                0.569840291 * down + 0.754877666 * across
            ) % 1 * 0.999 - 0.4995
        return cast_like(values, dtype)
