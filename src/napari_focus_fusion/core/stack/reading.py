"""Reading the planes of one stack: as stored, and as corrected."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from ..base import budgets
from ..base.arrays import Array, working_dtype
from ..base.errors import FusionError
from ..base.run import Run
from ..base.window import Window
from .axes import Layout, Position, rearranged
from .cache import PieceCache
from .stack import Stack
from .warp import coverage, rescale, warp_window


class StoredStack:
    """The pixels of one stack as they are stored, read as (Y, X, C, S) from any thread."""

    def __init__(self, stack: Stack, layout: Layout, at: Position, cache: PieceCache) -> None:
        self.layout = layout
        self.image_dtype = stack.dtype.newbyteorder("=")
        self.dtype = np.dtype(working_dtype(stack.dtype)) if stack.masked else self.image_dtype
        """The type that is read: that of the image, or a float if masked pixels must be NaN."""
        self._stack = stack
        self._fixed = dict(zip(layout.stack_axes, at, strict=True))
        self.calibration = stack.calibration.at(self._fixed.get("P", 0))
        chunks = stack.chunks
        self._chunk_depth = chunks[layout.axes.index("Z")] if chunks else 1
        in_parts = chunks and max(chunks[layout.axes.index(a)] for a in "YX") <= budgets.PIECE
        self.piece_side = budgets.PIECE if in_parts else budgets.LARGEST_TILE
        """The side of the largest square that a pass over a whole plane should read at once."""
        self._slabs: dict[tuple[int, Window], Array] = {}
        self._slab_lock = threading.Lock()
        self._cache, self._at = cache, at
        self._chunk = tuple((chunks or layout.shape)[layout.axes.index(a)] for a in "YX")

    @property
    def whole(self) -> Window:
        """The window of a whole plane."""
        return Window.whole(self.layout.plane_shape)

    def read(self, z: int, window: Window) -> Array:
        """Read a window of one plane. The caller must not write to it."""
        count = min(self._chunk_depth, budgets.SLAB_BYTES // self._bytes(window))
        if count < 2:
            fits = 2 * self._bytes(Window.whole(self._chunk)) <= self._cache.budget
            return self._from_chunks(z, window) if fits else self._load(z, window)[0]
        # A chunk that spans planes is decoded once for all of them, not once for each.
        start = z - z % self._chunk_depth % count
        with self._slab_lock:
            if (start, window) not in self._slabs:
                self._slabs = dict(list(self._slabs.items())[-1:])
                self._slabs[start, window] = self._load(slice(start, start + count), window)
            return self._slabs[start, window][z - start]

    def read_ahead(self, planes: Sequence[int], is_early: Callable[[], bool], run: Run) -> None:
        """While it `is_early`, decode those of the `planes` that the cache can keep."""
        if self._chunk_depth == 1 and max(self.whole.shape) <= self.piece_side:
            for z in planes[: self._cache.budget // self._bytes(self.whole)]:
                if is_early():
                    run.call(partial(self.read, z, self.whole))

    def _from_chunks(self, z: int, window: Window) -> Array:
        """Read through the cache, whole chunks at a time."""
        (high, wide), shape = self._chunk, self.layout.plane_shape
        cyclic = max(shape) <= max(budgets.TILE, high, wide)  # There is one tile.
        pixels = None
        for top, left in product(
            range(window.top // high * high, window.bottom, high),
            range(window.left // wide * wide, window.right, wide),
        ):
            chunk = Window(top, left, top + high, left + wide).grown(0, shape)
            load, part = partial(self._load, z, chunk), chunk.overlap(window)
            size = self._bytes(chunk)
            piece = self._cache.get(self._at, (z, chunk), size, load, cyclic=cyclic)[0]
            if part == window:
                return piece[part.within(chunk)]
            if pixels is None:
                pixels = np.empty(window.shape + piece.shape[2:], self.dtype)
            pixels[part.within(window)] = piece[part.within(chunk)]
        assert pixels is not None
        return pixels

    def _bytes(self, window: Window) -> int:
        samples = self.layout.size("C") * self.layout.size("S")
        return window.shape[0] * window.shape[1] * samples * self.dtype.itemsize

    def _load(self, z: int | slice, window: Window) -> Array:
        chosen = {**self._fixed, "Z": z, **dict(zip("YX", window.slices, strict=True))}
        key = {letter: chosen.get(letter, slice(None)) for letter in self.layout.axes}
        pixels = self._stack[tuple(key.values())].astype(self.dtype, copy=False)
        if self._stack.masked:
            pixels = np.ma.filled(pixels, np.nan)
        left = [letter for letter, index in key.items() if isinstance(index, slice)]
        return rearranged(pixels, left, "ZYXCS")


@dataclass(frozen=True)
class Corrections:
    """What brings the planes of a stack into one frame and one exposure.

    Attributes
    ----------
    transforms
        (Z, 3, 3), from each plane to the output.
    gain, offset
        (Z, C, S), or None: the corrected value is ``stored * gain + offset``.
    shape
        The rows and columns of the output, if it is cropped.
    """

    transforms: Array
    gain: Array | None = None
    offset: Array | None = None
    shape: tuple[int, int] | None = None

    @classmethod
    def none(cls, depth: int) -> "Corrections":
        """Leave every plane as it is."""
        return cls(np.tile(np.eye(3), (depth, 1, 1)))

    @property
    def changes_planes(self) -> bool:
        """Whether any plane is moved, or has its exposure changed."""
        return self.gain is not None or bool((self.transforms != np.eye(3)).any())

    def moves(self, z: int) -> bool:
        """Whether plane `z` must be resampled."""
        return not np.array_equal(self.transforms[z], np.eye(3))

    def exposure(self, z: int, channels: range) -> tuple[Array, Array] | None:
        """The (C, S) gain and offset of some channels of a plane, or None if they are 1 and 0."""
        if self.gain is None or self.offset is None:
            return None
        gain, offset = self.gain[z, channels], self.offset[z, channels]
        return (gain, offset) if (gain != 1).any() or offset.any() else None


def checked_transforms(transforms: Any, shape: tuple[int, ...]) -> Array | None:
    """A user's transforms in this `shape`. Those of one stack serve a whole series."""
    if transforms is None:
        return None
    matrices = np.asarray(transforms, np.float64)
    if matrices.shape not in (shape, shape[-3:]):
        raise FusionError(
            f"transforms has shape {matrices.shape}, but these images need {shape}. Pass those "
            "of a result with the same planes."
        )
    if not np.isfinite(matrices).all() or not np.linalg.det(matrices).all():
        raise FusionError("transforms must be finite and invertible. Pass those of a result.")
    return np.broadcast_to(matrices, shape)


class CorrectedStack:
    """Some channels of a stack, aligned and evenly exposed, in the stored dtype."""

    def __init__(self, stored: StoredStack, corrections: Corrections, channels: range) -> None:
        self.stored = stored
        self.corrections = corrections
        self.channels = channels
        self.dtype = stored.dtype
        self.depth = stored.layout.depth
        self.shape = corrections.shape or stored.layout.plane_shape
        self.sample_shape = (len(channels), stored.layout.size("S"))

    def read(
        self, z: int, window: Window, needed: Array | None = None
    ) -> tuple[Array, Array | None]:
        """Read (Y, X, C, S) pixels, and where they lie inside the plane (None: everywhere).

        Pixels outside `needed` may hold anything.
        """
        if self.corrections.moves(z):
            transform = self.corrections.transforms[z]
            read = partial(self._unmoved, z)
            shape = self.stored.layout.plane_shape
            pixels, inside = warp_window(read, transform, window, shape, needed=needed)
        else:
            pixels, inside = self._unmoved(z, window), None
        exposure = self.corrections.exposure(z, self.channels)
        return rescale(pixels, *exposure) if exposure else pixels, inside

    def covers(self, z: int, window: Window) -> Array | None:
        """Where a window lies inside a plane (None: everywhere), without reading it."""
        if not self.corrections.moves(z):
            return None
        return coverage(self.corrections.transforms[z], window, self.stored.layout.plane_shape)

    def _unmoved(self, z: int, window: Window) -> Array:
        return self.stored.read(z, window)[:, :, self.channels.start : self.channels.stop]


def colour_samples(pixels: Array) -> Array:
    """Drop alpha from the last axis."""
    return pixels[..., : 3 if pixels.shape[-1] >= 3 else 1]
