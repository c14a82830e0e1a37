"""A reader that stays open, for formats whose opening costs as much as reading many planes."""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any


class SharedReader:
    """Opens a file on first use, lends it to one thread at a time, and closes it when dropped."""

    def __init__(self, opener: Callable[[Path], AbstractContextManager[Any]], path: Path) -> None:
        self._opener, self._path = opener, path
        self._lock = threading.Lock()
        self._reader: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedReader, (self._opener, self._path)

    @contextmanager
    def use(self) -> Iterator[Any]:
        """Yield what the opener yields."""
        with self._lock:
            if self._reader is None:
                closer = ExitStack()
                self._reader = closer.enter_context(self._opener(self._path))
                weakref.finalize(self, closer.close)
            yield self._reader
