"""What every output format provides, and how arrays are streamed into it block by block."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...core.base.arrays import Array, is_dask
from ...core.base.budgets import WRITTEN_TILE
from ...core.base.computing import Put, Region, compute_into
from ...core.base.run import Progress
from ...core.base.window import Window
from ..record import Record


class Sink(ABC):
    """A new file that takes an image block by block, in any order, from one thread at a time."""

    def __init__(self, path: Path, record: Record, dtype: np.dtype[Any]) -> None:
        self.path, self.record, self.dtype = path, record, dtype
        self.shape = tuple(record.sizes[axis] for axis in record.stored_axes)

    @abstractmethod
    def write(self, region: tuple[slice, ...], block: Array) -> None:
        """Store a block. Its axes are the record's `stored_axes`, and it has every sample."""

    def complete_record(self, summary: str, pending: Mapping[str, Any] | None) -> None:
        """Add to the record what a lazy result knows only at the end."""
        self.record = self.record.completed(summary, pending)

    def finish(self) -> None:  # noqa: B027 (not every format has a last step)
        """Complete the file after the last block."""


def stream(
    arrays: Sequence[Any],
    sinks: Sequence[Sink],
    values: Sequence[Any],
    *,
    workers: int | None,
    progress: Progress | None,
) -> list[Any]:
    """Fill each sink from its array, whose axes are those of the sink's record.

    Dask arrays run on the current `distributed` client if there is one, and on threads otherwise.
    `values`, such as a lazy result's warnings, are returned with delayed ones computed.
    """
    lock, closed = threading.Lock(), threading.Event()

    def put(sink: Sink, region: Region, block: Array) -> None:
        order = [sink.record.axes.index(axis) for axis in sink.record.stored_axes]
        with lock:
            if not closed.is_set():
                sink.write(tuple(region[place] for place in order), np.transpose(block, order))

    lazy: list[tuple[Any, Put]] = []
    for array, sink in zip(arrays, sinks, strict=True):
        if is_dask(array):
            whole = {sink.record.axes.index("S"): -1} if "S" in sink.record.axes else {}
            lazy.append((array.rechunk(whole), partial(put, sink)))
            continue
        regions = _regions(sink.record.axes, array.shape)
        for done, region in enumerate(regions, 1):
            put(sink, region, np.asarray(array[region]))
            if progress is not None:
                progress(done, len(regions))
    if not lazy:
        return list(values)
    try:
        return compute_into(lazy, values, workers=workers, progress=progress)
    finally:
        with lock:  # tasks that outlive a failure must not write after the clean-up
            closed.set()


def _regions(axes: str, shape: tuple[int, ...]) -> list[Region]:
    lead = [size if axis not in "YXS" else 1 for axis, size in zip(axes, shape, strict=True)]
    plane = Window.whole((shape[axes.index("Y")], shape[axes.index("X")]))
    regions = []
    for place in np.ndindex(*lead):
        for tile in plane.tiles(WRITTEN_TILE):
            spans = dict(zip("YXS", (*tile.slices, slice(None)), strict=True))
            regions.append(
                tuple(spans.get(a, slice(i, i + 1)) for a, i in zip(axes, place, strict=True))
            )
    return regions
