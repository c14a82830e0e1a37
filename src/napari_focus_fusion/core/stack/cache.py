"""Decoded pieces of planes, kept within one budget for the whole process."""

import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from itertools import count
from typing import Any, ClassVar

from ..base.arrays import Array


class _Entry:
    """A piece. Whoever holds its lock is decoding it, and others wait for that."""

    def __init__(self, size: int) -> None:
        self.size, self.lock = size, threading.Lock()
        self.pixels: Array | None = None


class PieceCache:
    """One job's view of the cache. Its pieces go when it does, and a pickled copy has none."""

    _entries: ClassVar[OrderedDict[tuple[Any, ...], _Entry]] = OrderedDict()
    _lock = threading.RLock()  # The garbage collector may call `_forget` at any point.
    _numbers = count()
    _size = 0

    def __init__(self, budget: int) -> None:
        self.budget, self._number = budget, next(self._numbers)
        weakref.finalize(self, self._forget, self._number)

    def __reduce__(self) -> tuple[Any, ...]:
        return PieceCache, (self.budget,)

    def get(
        self,
        stack: Hashable,
        place: Hashable,
        size: int,
        load: Callable[[], Array],
        *,
        cyclic: bool,
    ) -> Array:
        """The piece of `size` bytes at a `place` in one `stack` of the job.

        The piece that was used longest ago makes room. But where a stack's pieces are read in
        `cyclic` passes, that one is needed soonest, so its latest piece goes instead.
        """
        key, entries = (self._number, stack, place), self._entries
        with self._lock:
            if key not in entries:
                while entries and self._size + size > self.budget:
                    oldest = next(iter(entries))
                    own = cyclic and oldest[:2] == key[:2]
                    PieceCache._size -= entries.popitem(last=own)[1].size
                entries[key] = _Entry(size)
                PieceCache._size += size
            entry = entries[key]
            entries.move_to_end(key)
        with entry.lock:
            if entry.pixels is None:
                entry.pixels = load()
            return entry.pixels

    @classmethod
    def _forget(cls, number: int) -> None:
        with cls._lock:
            for key in list(cls._entries):
                if key[0] == number and (entry := cls._entries.pop(key, None)):
                    cls._size -= entry.size
