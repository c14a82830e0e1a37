"""Move arrays into sinks block by block, computing lazy ones together and once."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from ...core.base.arrays import Array, is_dask
from ...core.base.run import Progress, Run, default_workers
from ...core.base.window import Window
from .base import Sink

Region = tuple[slice, ...]
Put = Callable[[Region, Array], None]

_BLOCK_SIDE = 4096
_HEARTBEAT_SECONDS = 0.2
_DOUBTING_STEPS = ("fusion-survey-", "fusion-fill-")


def stream(
    arrays: Sequence[Any], sinks: Sequence[Sink], *, workers: int | None, progress: Progress | None
) -> None:
    """Fill each sink from its array, whose axes are those of the sink's record.

    Dask arrays run on the current `distributed` client if there is one, and on threads otherwise.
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
    try:
        if lazy and (client := _current_client()):
            _on_cluster(lazy, client, progress)
        elif lazy:
            _on_threads(lazy, workers or default_workers(), progress)
    finally:
        with lock:  # tasks that outlive a failure must not write after the clean-up
            closed.set()


def _current_client() -> Any:
    from dask.base import get_scheduler

    owner = getattr(get_scheduler(), "__self__", None)
    return owner if hasattr(owner, "scheduler_info") else None


def _regions(axes: str, shape: tuple[int, ...]) -> list[Region]:
    lead = [size if axis not in "YXS" else 1 for axis, size in zip(axes, shape, strict=True)]
    plane = Window.whole((shape[axes.index("Y")], shape[axes.index("X")]))
    regions = []
    for place in np.ndindex(*lead):
        for tile in plane.tiles(_BLOCK_SIDE):
            spans = dict(zip("YXS", (*tile.slices, slice(None)), strict=True))
            regions.append(
                tuple(spans.get(a, slice(i, i + 1)) for a, i in zip(axes, place, strict=True))
            )
    return regions


def _blocks(lazy: list[tuple[Any, Put]]) -> tuple[dict[Any, Any], dict[Any, list[Any]]]:
    """One graph for all arrays, and for the key of each block the calls that store it."""
    from dask.array.core import slices_from_chunks
    from dask.core import flatten

    graph: dict[Any, Any] = {}
    stores: dict[Any, list[Any]] = {}
    for array, put in lazy:
        graph.update(array.__dask_graph__())
        keys, regions = flatten(array.__dask_keys__()), slices_from_chunks(array.chunks)
        for key, region in zip(keys, regions, strict=True):
            stores.setdefault(key, []).append(partial(put, region))
    return graph, stores


def _store(calls: list[Any], block: Array) -> None:
    for call in calls:
        call(block)


def _on_threads(lazy: list[tuple[Any, Put]], workers: int, progress: Progress | None) -> None:
    from dask.threaded import get

    graph, stores = _blocks(lazy)
    tasks = {
        ("store", n): (partial(_store, calls), key) for n, (key, calls) in enumerate(stores.items())
    }

    counts = [0, len(tasks)]
    pool = ThreadPoolExecutor(workers, thread_name_prefix="focus-fusion")

    def count(_key: Any, _result: Any, _graph: Any, state: dict[str, Any], _worker: Any) -> None:
        left = sum(len(state[name]) for name in ("ready", "waiting", "running"))
        counts[:] = len(state["finished"]), len(state["finished"]) + left

    compute = partial(get, graph | tasks, list(tasks), pool=pool)
    try:
        # One task can take minutes, so this thread stays free to report and to be cancelled.
        with Run(1, progress and (lambda *_: progress(*counts))) as run:
            run.call(lambda: compute(callbacks=[(None, None, None, count, None)]))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _on_cluster(lazy: list[tuple[Any, Put]], client: Any, progress: Progress | None) -> None:
    """Blocks come back to be written here, since workers need not see the output's disk."""
    from dask.optimization import cull
    from distributed import wait

    from ...core.engine.job import warn

    graph, stores = _blocks(lazy)
    graph, _ = cull(graph, list(stores))
    # A warning on a worker would stay in its log, so these steps' doubts are fetched too.
    for key in [key for key in graph if str(key[0]).startswith(_DOUBTING_STEPS)]:
        graph["doubts", *key] = (attrgetter("doubts"), key)
        stores["doubts", *key] = [warn]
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
