"""The lazy array that `read_stack` returns."""

import math
import operator
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from ..core.base.arrays import Array
from ..core.base.budgets import CACHE_BYTES, CHUNK
from ..core.base.window import Window
from ..core.stack.calibration import Calibration
from ..core.stack.stack import Stack
from .sources.base import LACKING, Source, reading, stamp


class FileStack(Stack):
    """Image files as one array, of which only what is indexed is read.

    It takes integers and slices, pickles, and can be shared by threads.

    Attributes
    ----------
    request
        What `read_stack` was given: ``paths`` and its options, ready for JSON.
    instrument
        Whose naming scheme explained the files, if any did.
    passed_over
        The pictures beside the planes that are not part of the stack.
    """

    instrument = ""
    passed_over: tuple[Path, ...] = ()

    def __init__(
        self,
        sources: Sequence[Source],
        lead_shape: tuple[int, ...],
        plane_shape: tuple[int, ...],
        axes: str,
        calibration: Calibration,
        request: dict[str, Any],
    ) -> None:
        self.sources, self.lead_shape, self.plane_shape = sources, lead_shape, plane_shape
        self.axes, self.calibration, self.request = axes, calibration, request
        self.shape, self.dtype = lead_shape + plane_shape, sources[0].dtype
        # An OME-TIFF may refer to further files.
        self.files = set(self.paths).union(*(source.files for source in sources))
        pieces = zip(*(source.piece for source in sources), strict=True)
        tile = [
            side if side <= 2 * CHUNK else min(side, piece * max(CHUNK // piece, 1))
            for side, piece in zip(plane_shape, map(max, pieces), strict=False)
        ]
        self.chunks = (*[1] * len(lead_shape), *tile, *plane_shape[2:])
        self.cache_bytes = CACHE_BYTES if any(s.piece != (1, 1) for s in sources) else 0
        self.value_unit = record.value_unit if (record := sources[0].record) else None
        self.masked = any(source.masked for source in sources)

    @property
    def pasted_tiles(self) -> int:
        """The most tiles that were pasted together to make a plane, or 0. See `read_stack`."""
        return max(source.pasted_tiles for source in self.sources)

    @property
    def missing(self) -> list[tuple[int, ...]]:
        """The indexes of the planes that the files lack. They are read as masked zeros."""
        each = math.prod(self.lead_shape) // len(self.sources)
        lacking = [
            np.zeros(each, bool) if s.stored is None else s.stored.ravel() == LACKING
            for s in self.sources
        ]
        return [*map(tuple, np.argwhere(np.reshape(lacking, self.lead_shape)).tolist())]

    @property
    def paths(self) -> tuple[Path, ...]:
        """The files, in the order of their planes."""
        paths = tuple(source.path for source in self.sources)
        is_one_file = len(set(paths)) == 1 and self.sources[0] is not self.sources[-1]
        return paths[:1] if is_one_file else paths

    @property
    def report(self) -> str:
        """What was read, in a line."""
        parts = [f"{self.axes} {' × '.join(map(str, self.shape))}", str(self.dtype)]
        if self.instrument:
            parts.append(f"named by {self.instrument}")
        if self.passed_over:
            parts.append(counted([path.name for path in self.passed_over]))
        return ", ".join(parts)

    def stamps(self) -> dict[Path, tuple[int, ...]]:
        """The `stamp` that each file has now, also each chunk of a Zarr image."""
        found: dict[Path, tuple[int, ...]] = {}
        for path in sorted(self.files):
            with reading(path):
                files = sorted(path.rglob("*")) if path.is_dir() else [path]
                found |= {file: stamp(file) for file in files if file.is_file()}
        return found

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
        if len(places) == 1 and not self.masked:
            pixels = self._read(places[0], window)[inside]
            # A view would keep a whole decoded plane alive for the sake of a small window.
            return np.ascontiguousarray(pixels).reshape(shape)[kept]
        block = np.empty((len(places), *shape[count:]), self.dtype)
        holes = np.zeros(block.shape, bool) if self.masked else None
        for number, place in enumerate(places):
            block[number] = pixels = self._read(place, window)[inside]
            if holes is not None:
                holes[number] = np.ma.getmask(pixels)
        return (block if holes is None else np.ma.masked_array(block, holes)).reshape(shape)[kept]

    def _read(self, place: tuple[int, ...], window: Window) -> Array:
        number, planes = 0, 1
        for index, size in zip(place, self.lead_shape, strict=True):
            number, planes = number * size + index, planes * size
        file, plane = divmod(number, planes // len(self.sources))
        source = self.sources[file]
        spare = np.subtract(source.plane_shape[:2], self.plane_shape[:2])
        pixels = source.read(plane, window.shifted(*(spare // 2).tolist()))
        if source.plane_shape[2:] != self.plane_shape[2:]:  # RGB among RGBA
            opaque = 1 if self.dtype.kind == "f" else np.iinfo(self.dtype).max
            join = np.ma.dstack if source.masked else np.dstack
            pixels = join([pixels, np.full(window.shape, opaque, self.dtype)])
        return pixels


def counted(passed_over: Sequence[str]) -> str:
    """How many pictures were passed over, with an example."""
    count = len(passed_over)
    return f"{count} picture{'s' * (count > 1)} passed over ({passed_over[0]}{', …' * (count > 1)})"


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
