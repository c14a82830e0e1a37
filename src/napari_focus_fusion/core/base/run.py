"""Threads, progress and cancelling, once for every long task."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from copy import copy
from itertools import accumulate, islice, pairwise
from typing import Any, Self, TypeVar

from .errors import FusionError, check_number

Progress = Callable[[int, int], object]
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

TOTAL = 1000
_HEARTBEAT_SECONDS = 0.1


class _Stopped(Exception):
    """Unwinds a worker thread whose run has ended."""


def default_workers() -> int:
    """The number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class _Shared:
    """The state that all parts of one run have in common."""

    def __init__(self, workers: int, progress: Progress | None) -> None:
        self.progress = progress
        self.pool = ThreadPoolExecutor(workers, thread_name_prefix="focus-fusion")
        self.owner = threading.get_ident()
        self.stopped = threading.Event()
        self.done = 0
        self.reported_at = 0.0


class Run:
    """A pool of threads with one progress bar, used as a context manager.

    `progress` is called with ``(done, total)`` on the thread that made the run, also while
    that thread only waits. An exception from it ends the run: workers stop at their next
    `check`.
    """

    def __init__(self, workers: int | None = None, progress: Progress | None = None) -> None:
        if workers is not None:
            check_number("workers", workers, 1, 1024, whole=True)
        if progress is not None and not callable(progress):
            raise FusionError(f"progress must be a function of (done, total); got {progress!r}.")
        self.workers = default_workers() if workers is None else int(workers)
        self._shared = _Shared(self.workers, progress)
        self._span = (0.0, float(TOTAL))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._shared.stopped.set()
        self._shared.pool.shutdown(wait=error_type is None, cancel_futures=True)
        if error_type is None and self._shared.progress is not None:
            self._shared.progress(TOTAL, TOTAL)

    def split(self, *shares: float) -> list[Self]:
        """Divide this run's stretch of the progress bar among consecutive steps."""
        start, stop = self._span
        unit = (stop - start) / (sum(shares) or 1)
        parts = []
        for before, after in pairwise(accumulate(shares, initial=0.0)):
            parts.append(copy(self))
            parts[-1]._span = (start + before * unit, start + after * unit)
        return parts

    def limited(self, workers: int) -> Self:
        """The same run with at most this many items of a `map` in hand, to bound memory."""
        part = copy(self)
        part.workers = max(min(self.workers, workers), 1)
        return part

    def check(self) -> None:
        """Give the run a chance to stop. Call it a few times a second, from any thread."""
        shared = self._shared
        if shared.stopped.is_set():
            raise _Stopped
        if shared.progress is None or threading.get_ident() != shared.owner:
            return
        if time.monotonic() - shared.reported_at >= _HEARTBEAT_SECONDS:
            shared.reported_at = time.monotonic()
            shared.progress(shared.done, TOTAL)

    def report(self, fraction: float) -> None:
        """Say how much of this step is done."""
        shared = self._shared
        if threading.get_ident() == shared.owner:
            start, stop = self._span
            done = min(int(start + fraction * (stop - start)), TOTAL - 1)
            if done > shared.done:
                shared.done, shared.reported_at = done, 0.0
        self.check()

    def map(self, function: Callable[[Item], Outcome], items: Sequence[Item]) -> Iterator[Outcome]:
        """Apply `function` on the pool and yield in order, only a few items ahead of the caller.

        Inside a worker the items are done one by one, so maps can nest.
        """
        shared = self._shared
        if threading.get_ident() != shared.owner or (self.workers == 1 and not shared.progress):
            for item in items:
                self.check()
                yield function(item)
            return
        futures = (shared.pool.submit(function, item) for item in items)
        pending: deque[Future[Outcome]] = deque(islice(futures, self.workers))
        for count in range(1, len(items) + 1):
            while wait([pending[0]], _HEARTBEAT_SECONDS).not_done:
                self.check()
            pending.extend(islice(futures, 1))
            yield pending.popleft().result()
            self.report(count / len(items))

    def together(self, *steps: Callable[[], Any]) -> list[Any]:
        """Take independent steps side by side."""
        return list(self.map(lambda step: step(), steps))

    def call(self, function: Callable[[], Outcome]) -> Outcome:
        """Do one long step on the pool, so that the run can be cancelled meanwhile."""
        (outcome,) = self.map(lambda _: function(), [None])
        return outcome
