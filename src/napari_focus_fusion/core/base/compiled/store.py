"""Machine code on disk: a file for each kernel, form of its arguments, and processor."""

import os
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from .native import MachineCode, numba_folder

_DIGEST_BYTES = 32
_COMPILER_SETTINGS = ("NUMBA_CPU", "NUMBA_ENABLE_AVX", "NUMBA_OPT", "NUMBA_BOUNDSCHECK")


class StoredCode:
    """One file. A digest of its code and `sources` shows whether it is damaged or stale."""

    def __init__(self, function: Callable[..., Any], form: Hashable, sources: bytes) -> None:
        source = Path(function.__code__.co_filename)
        folder = Path(os.environ.get("NUMBA_CACHE_DIR") or source.with_name("__pycache__"))
        variant = sha256(repr((function.__module__, form, _processor())).encode()).hexdigest()
        self._path = folder / f"{source.stem}.{function.__name__}.{variant[:16]}.kernel"
        self._sources = sources + (numba_folder() / "_version.py").read_bytes()

    def read(self) -> MachineCode | None:
        """The code, if it is there and up to date."""
        with suppress(OSError):
            data = self._path.read_bytes()
            if data[:_DIGEST_BYTES] == self._digest(body := data[_DIGEST_BYTES:]):
                symbol, parameters, code = body.split(b"\n", 2)
                return MachineCode(symbol.decode(), parameters.decode(), code)
        return None

    def reserve(self) -> None:
        """Raise OSError if the folder cannot be written to."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.touch()

    def write(self, compiled: MachineCode) -> None:
        """Keep the code, if there is room."""
        body = b"\n".join([compiled.symbol.encode(), compiled.parameters.encode(), compiled.code])
        with suppress(OSError):
            self._path.write_bytes(self._digest(body) + body)

    def _digest(self, body: bytes) -> bytes:
        return sha256(self._sources + body).digest()


@cache
def _processor() -> tuple[Any, ...]:
    from llvmlite import binding

    settings = sorted(each for each in os.environ.items() if each[0].startswith(_COMPILER_SETTINGS))
    return binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), settings
