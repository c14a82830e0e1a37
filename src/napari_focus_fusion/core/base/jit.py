"""The one way in which hot loops are compiled: numba, without the GIL, cached on disk.

There is no ``parallel=True``: under numba's fallback threading layer it aborts the process when
napari runs a kernel of its own. There is no ``fastmath`` either, because it lets a pixel's
rounding depend on its place in a tile.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import caching, event
from numba.extending import is_jitted

from ..version import __version__

Function = TypeVar("Function", bound=Callable[..., Any])

LISTENERS: list[Callable[[], None]] = []
"""Called, on any thread, whenever a kernel begins to compile."""
UNDER_WAY: list[object] = []
"""The kernels that are being compiled now, on any thread."""
NOTICE = "The first run after installing also compiles its code, which takes some seconds."

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_CHECKSUM_BYTES = 32


def kernel(function: Function) -> Function:
    """Compile on first use. A kernel may call other kernels and the functions of `simd.py`."""
    dispatcher: Any = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # There is no folder to write to.
        dispatcher._cache = _CheckedCache(function)
    return dispatcher


class _CheckedCache(caching.FunctionCache):
    """numba's cache, made harmless when it is damaged, stale or on a full disk.

    numba runs whatever a file of machine code holds, and notices edits only in the kernel's own
    module. So each file ends in a checksum of its code and of all that was compiled into it.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self.function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            for file in self._unchecked_files():
                file.unlink()
            loaded = super().load_overload(signature, context)
        except Exception:  # Unpickling a damaged index can raise anything.
            with suppress(OSError):
                self.flush()
            return None
        # Two processes that compile at once can file one signature's code under another.
        return loaded if loaded and loaded.signature.args == signature else None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)
            for file in self._unchecked_files():
                with file.open("r+b") as stream:
                    stream.write(self._checksum(stream.read()))  # pickle ignores what follows it

    def _unchecked_files(self) -> Iterator[Path]:
        module = Path(inspect.getfile(self.function)).stem
        for file in Path(self.cache_path).glob(f"{module}.{self.function.__qualname__}-*.nbc"):
            data = file.read_bytes()
            if data[-_CHECKSUM_BYTES:] != self._checksum(data[:-_CHECKSUM_BYTES]):
                yield file

    def _checksum(self, code: bytes) -> bytes:
        return sha256(b"".join([code, __version__.encode(), *_sources(self.function)])).digest()


def _sources(function: Callable[..., Any]) -> Iterator[bytes]:
    """The module of a kernel, the constants that it names, and the same of those that it calls."""
    yield Path(inspect.getfile(function)).read_bytes()
    for named in map(function.__globals__.get, function.__code__.co_names):
        if isinstance(named, int | float | tuple):
            yield repr(named).encode()
        elif named is not None and is_jitted(named):
            yield from _sources(named.py_func)


class _CompilerWatch(event.Listener):
    def on_start(self, started: Any) -> None:
        UNDER_WAY.append(started)
        for listener in LISTENERS:
            listener()

    def on_end(self, _: Any) -> None:
        UNDER_WAY.pop()


event.register("numba:compile", _CompilerWatch())
