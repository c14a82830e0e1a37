"""What every output format provides, and how arrays are streamed into it block by block."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...core.base.arrays import Array, is_dask
from ...core.base.budgets import WRITTEN_TILE
from ...core.base.errors import FusionWarning
from ...core.base.run import Progress, Run, default_workers
from ...core.base.warning import mute_thread
from ...core.base.window import Window
from ..record import Record

Region = tuple[slice, ...]
Put = Callable[[Region, Array], None]
Graph = dict[Any, Any]
Stores = dict[Any, list[Callable[[Any], None]]]
_HEARTBEAT_SECONDS = 0.2


class Sink(ABC):
    """A new file that takes an image block by block, in any order, from one thread at a time."""

    def __init__(self, path: Path, record: Record, dtype: np.dtype[Any]) -> None:
        self.path, self.record, self.dtype = path, record, dtype
        self.shape = tuple(record.sizes[axis] for axis in record.stored_axes)

    @abstractmethod
    def write(self, region: tuple[slice, ...], block: Array) -> None:
        """Store a block. Its axes are the record's `stored_axes`, and it has every sample."""

    def finish(self) -> None:  # noqa: B027 (not every format has a last step)
        """Complete the file after the last block."""


def stream(
    arrays: Sequence[Any],
    sinks: Sequence[Sink],
    warnings: Any,
    *,
    workers: int | None,
    progress: Progress | None,
) -> list[FusionWarning]:
    """Fill each sink from its array, whose axes are those of the sink's record.

    Dask arrays run on the current `distributed` client if there is one, and on threads otherwise.
    A lazy result's delayed `warnings` are computed with them, and returned instead of issued.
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
    found: list[FusionWarning] = []
    if not lazy:
        return found
    graph, stores = _blocks(lazy)
    if delayed := hasattr(warnings, "dask"):
        graph.update(warnings.dask)
        stores[warnings.key] = [found.extend]
    try:
        if client := _current_client():
            _on_cluster(graph, stores, client, progress)
        else:
            pool = ThreadPoolExecutor(
                workers or default_workers(), "focus-fusion", mute_thread if delayed else None
            )
            _on_threads(graph, stores, pool, progress)
    finally:
        with lock:  # tasks that outlive a failure must not write after the clean-up
            closed.set()
    return found


def _current_client() -> Any:
    from dask.base import get_scheduler

    owner = getattr(get_scheduler(), "__self__", None)
    return owner if hasattr(owner, "scheduler_info") else None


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


def _blocks(lazy: list[tuple[Any, Put]]) -> tuple[Graph, Stores]:
    """One graph for all arrays, and for the key of each block the calls that store it."""
    from dask.array.core import slices_from_chunks
    from dask.core import flatten

    graph: Graph = {}
    stores: Stores = {}
    for array, put in lazy:
        graph.update(array.__dask_graph__())
        keys, regions = flatten(array.__dask_keys__()), slices_from_chunks(array.chunks)
        for key, region in zip(keys, regions, strict=True):
            stores.setdefault(key, []).append(partial(put, region))
    return graph, stores


def _store(calls: list[Any], block: Array) -> None:
    for call in calls:
        call(block)


def _on_threads(
    graph: Graph, stores: Stores, pool: ThreadPoolExecutor, progress: Progress | None
) -> None:
    from dask.optimization import cull
    from dask.threaded import get

    tasks = {
        ("store", n): (partial(_store, calls), key) for n, (key, calls) in enumerate(stores.items())
    }
    graph, _ = cull(graph | tasks, list(tasks))
    done: list[Any] = []
    callbacks = [(None, None, None, lambda key, *_: done.append(key), None)]
    try:
        # One task can take minutes, so this thread stays free to report and to be cancelled.
        with Run(1, progress and (lambda *_: progress(len(done), len(graph)))) as run:
            run.call(lambda: get(graph, list(tasks), pool=pool, callbacks=callbacks))
            done[:] = graph  # Plain values in the graph were never tasks.
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _on_cluster(graph: Graph, stores: Stores, client: Any, progress: Progress | None) -> None:
    """Blocks come back to be written here, since workers need not see the output's disk."""
    from dask.optimization import cull
    from distributed import wait

    graph, _ = cull(graph, list(stores))
    pending = set(client.get(graph, list(stores), sync=False))
    try:
        while pending:
            with suppress(TimeoutError):
                wait(pending, _HEARTBEAT_SECONDS, return_when="FIRST_COMPLETED")
            for future in [future for future in pending if future.done()]:
                _store(stores[future.key], future.result())
                pending.remove(future)
                future.release()
            if progress is not None:
                progress(len(stores) - len(pending), len(stores))
    finally:
        client.cancel(list(pending))
