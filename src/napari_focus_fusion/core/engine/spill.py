"""A value that waits in a temporary file, not in memory."""

import pickle
import tempfile
import threading
import weakref
from contextlib import ExitStack, suppress
from typing import Any


class Spilled:
    """Holds a value on disk. If there is no room it holds None, and the value is made again."""

    def __init__(self, value: Any) -> None:
        self._file, self._lock = None, threading.Lock()
        with suppress(OSError), ExitStack() as cleanup:
            file = cleanup.enter_context(tempfile.TemporaryFile())
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
            file.flush()
            self._file = file
            weakref.finalize(self, cleanup.pop_all().close)

    def load(self) -> Any:
        """The value, or None."""
        if self._file is None:
            return None
        with self._lock:
            self._file.seek(0)
            return pickle.load(self._file)

    def __reduce__(self) -> tuple[Any, ...]:
        return Spilled, (self.load(),)
