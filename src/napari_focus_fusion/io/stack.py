"""The lazy array that `read_stack` returns."""

import operator
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from ..core.base.arrays import Array
from ..core.base.window import Window
from ..core.stack.calibration import Calibration
from .sources.base import Source, reading

_TILE_SIDE = 1024


@dataclass(frozen=True, eq=False, repr=False)
class Stack:
    """Image files as one array, of which only what is indexed is read.

    It takes integers and slices, holds no file open, pickles, and can be shared by threads.

    Attributes
    ----------
    axes
        A letter per axis: Z is focus, C channels, S colour samples, T time and P positions.
    calibration
        Pixel size, Z step and channels, as far as the files give them.
    request
        What `read_stack` was given: ``paths``, ``pattern`` and ``axes``, ready for JSON.
    """

    sources: Sequence[Source]
    lead_shape: tuple[int, ...]
    plane_shape: tuple[int, ...]
    axes: str
    calibration: Calibration
    request: dict[str, Any]
    _token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def paths(self) -> tuple[Path, ...]:
        """The files, in the order of their planes."""
        return tuple(source.path for source in self.sources)

    @property
    def files(self) -> set[Path]:
        """Every file that is read, also those that an OME-TIFF only refers to."""
        return set(self.paths).union(*(source.files for source in self.sources))

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self.lead_shape + self.plane_shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the pixels."""
        return self.sources[0].dtype

    @property
    def chunks(self) -> tuple[int, ...]:
        """The shape of a block that is cheap to read alone: a plane, or a tile of a large one."""
        pieces = zip(*(source.piece for source in self.sources), strict=True)
        tile = [
            side if side <= 2 * _TILE_SIDE else min(side, piece * max(_TILE_SIDE // piece, 1))
            for side, piece in zip(self.plane_shape, map(max, pieces), strict=False)
        ]
        return (*[1] * len(self.lead_shape), *tile, *self.plane_shape[2:])

    @property
    def data(self) -> Any:
        """The pixels as a dask array."""
        import dask.array as da

        meta = np.empty((0,) * self.ndim, self.dtype)
        name = f"read-stack-{self._token}"
        return da.from_array(self, self.chunks, name=name, fancy=False, meta=meta)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<Stack of {len(self.sources)} file(s): {self.axes} {self.shape} {self.dtype}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[...], dtype)

    def __getitem__(self, key: Any) -> Any:
        ranges, kept = _ranges(key, self.shape)
        count = len(self.lead_shape)
        shape = tuple(map(len, ranges))
        if 0 in shape:
            return np.empty(shape, self.dtype)[kept]
        rows, columns, *samples = ranges[count:]
        (top, bottom), (left, right) = (
            sorted([rows[0], rows[-1]]),
            sorted([columns[0], columns[-1]]),
        )
        window = Window(top=top, bottom=bottom + 1, left=left, right=right + 1)
        steps = (slice(None, None, rows.step), slice(None, None, columns.step))
        inside = steps + tuple(slice(s[0], None if s.stop < 0 else s.stop, s.step) for s in samples)
        places = list(product(*ranges[:count]))
        if len(places) == 1:
            pixels = self._read(places[0], window)[inside]
            # A view would keep a whole decoded plane alive for the sake of a small window.
            return np.ascontiguousarray(pixels).reshape(shape)[kept]
        block = np.empty((len(places), *shape[count:]), self.dtype)
        for slot, place in zip(block, places, strict=True):
            slot[...] = self._read(place, window)[inside]
        return block.reshape(shape)[kept]

    def _read(self, place: tuple[int, ...], window: Window) -> Array:
        number, planes = 0, 1
        for index, size in zip(place, self.lead_shape, strict=True):
            number, planes = number * size + index, planes * size
        file, plane = divmod(number, planes // len(self.sources))
        source = self.sources[file]
        with reading(source.path):
            pixels = source.read(plane, window)
        if source.plane_shape != self.plane_shape:  # RGB among RGBA
            opaque = 1 if self.dtype.kind == "f" else np.iinfo(self.dtype).max
            pixels = np.dstack([pixels, np.full(window.shape, opaque, self.dtype)])
        return pixels


def _ranges(key: Any, shape: tuple[int, ...]) -> tuple[list[range], tuple[Any, ...]]:
    """The indexes wanted on each axis, and the key that then drops or adds axes as NumPy would."""
    entries = list(key) if isinstance(key, tuple) else [key]
    spare = len(shape) - sum(entry is not None and entry is not ... for entry in entries)
    if spare < 0:
        raise IndexError(f"too many indices for a stack with {len(shape)} axes")
    gap = next((place for place, entry in enumerate(entries) if entry is ...), len(entries))
    entries[gap : gap + 1] = [slice(None)] * spare
    ranges: list[range] = []
    kept: list[Any] = []
    for entry in entries:
        if entry is None:
            kept.append(None)
        elif isinstance(entry, slice):
            ranges.append(range(shape[len(ranges)])[entry])
            kept.append(slice(None))
        else:
            index = range(shape[len(ranges)])[operator.index(entry)]
            ranges.append(range(index, index + 1))
            kept.append(0)
    return ranges, tuple(kept)
