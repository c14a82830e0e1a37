"""Compute dask arrays together and once, and hand over each block as it is finished."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from .arrays import Array
from .errors import mute_thread
from .run import Progress, Run, default_workers

Region = tuple[slice, ...]
Put = Callable[[Region, Array], None]
Graph = dict[Any, Any]
Stores = dict[Any, list[Callable[[Any], None]]]

LOCAL = "local-"
"""Begins the name of an array that reads this machine's temporary files, so no cluster gets it."""
_HEARTBEAT_SECONDS = 0.2


def compute_into(
    arrays: Sequence[tuple[Any, Put]],
    values: Sequence[Any],
    *,
    workers: int | None,
    progress: Progress | None,
) -> list[Any]:
    """Give each array's blocks to its function, and return `values` with delayed ones computed.

    The tasks run on the current `distributed` client if there is one, and on threads otherwise.
    With delayed values they issue no warnings, which the caller is to ask for as one of those.
    """
    graph, stores = _blocks(arrays)
    outcomes = list(values)
    delayed = {number: value for number, value in enumerate(values) if hasattr(value, "dask")}
    for number, value in delayed.items():
        graph.update(value.dask)
        stores.setdefault(value.key, []).append(partial(outcomes.__setitem__, number))
    is_local = any(str(name).startswith(LOCAL) for each, _ in arrays for name in each.dask.layers)
    if not is_local and (client := _current_client()):
        _on_cluster(graph, stores, client, progress)
    else:
        start = mute_thread if delayed else None
        pool = ThreadPoolExecutor(workers or default_workers(), "focus-fusion", start)
        _on_threads(graph, stores, pool, progress)
    return outcomes


def _current_client() -> Any:
    from dask.base import get_scheduler

    owner = getattr(get_scheduler(), "__self__", None)
    return owner if hasattr(owner, "scheduler_info") else None


def _blocks(arrays: Sequence[tuple[Any, Put]]) -> tuple[Graph, Stores]:
    """One graph for all arrays, and for the key of each block the calls that store it."""
    from dask.array.core import slices_from_chunks
    from dask.core import flatten

    graph: Graph = {}
    stores: Stores = {}
    for array, put in arrays:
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
    """Blocks come back to be stored here, since workers need not see this machine's disks."""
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
