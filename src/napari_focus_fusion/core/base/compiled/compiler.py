"""Kernels as numba compiles them. This module is slow to import.

There is no ``parallel=True``: under numba's fallback threading layer it aborts the process when
napari runs a kernel of its own. There is no ``fastmath`` either, because it lets a pixel's
rounding depend on its place in a tile.
"""

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

import numba
from numba.core import event

from .. import compiling
from . import intrinsics as intrinsics
from .native import MachineCode

_jit: Any = numba.njit


class _CompilerWatch(event.Listener):
    def on_start(self, started: Any) -> None:
        compiling.UNDER_WAY.append(started)
        for listener in compiling.LISTENERS:
            listener()

    def on_end(self, _: Any) -> None:
        compiling.UNDER_WAY.pop()


event.register("numba:compile", _CompilerWatch())


def bare(function: Callable[..., Any]) -> Any:
    """A dispatcher for other kernels and for `machine_code`. Python must not call it."""
    return _jit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)


def machine_code(dispatcher: Any, arguments: tuple[Any, ...]) -> MachineCode:
    """Compile a `bare` dispatcher for arguments like these."""
    signature = tuple(map(numba.typeof, arguments))
    dispatcher.compile(signature)
    compiled = dispatcher.overloads[signature]
    symbol = compiled.fndesc.llvm_func_name
    parameters = [str(each.type) for each in compiled.library.get_function(symbol).arguments]
    _, _, (code, _) = compiled.library.serialize_using_object_code()
    return MachineCode(symbol, " ".join("ptr" if "*" in p else p for p in parameters), code)


def callable_from_python(function: Callable[..., Any]) -> Any:
    """The usual dispatcher, which keeps its machine code in numba's cache if it can."""
    dispatcher = _jit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    # There may be no folder to write to, or numba's internals may have changed.
    with suppress(RuntimeError, OSError, AttributeError):
        dispatcher.enable_caching()
        _harden(dispatcher._cache)
    return dispatcher


def _harden(cache: Any) -> None:
    """Make numba's cache quick to load from, and harmless when it is damaged or its disk is full.

    Loading usually sets up the compiler, which imports SciPy. The shortcut rests on internals,
    so if it fails the usual way is taken.
    """
    load, save = cache.load_overload, cache.save_overload

    def load_overload(signature: Any, context: Any) -> Any:
        with suppress(Exception):
            import_module("numba.core.runtime").rtsys.initialize(context)
            if (loaded := cache._load_overload(signature, context)) is not None:
                return loaded
        try:
            return load(signature, context)
        except Exception:  # Unpickling a damaged file can raise anything.
            with suppress(OSError):
                cache.flush()
            return None

    def save_overload(signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            save(signature, compiled)

    cache.load_overload, cache.save_overload = load_overload, save_overload
