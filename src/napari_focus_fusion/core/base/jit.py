"""The one way in which hot loops are compiled."""

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use, keep the machine code on disk if possible, and run without the GIL.

    There is no ``parallel=True``: under numba's fallback threading layer it aborts the
    process when napari runs a kernel of its own. There is no ``fastmath`` either, because it
    lets a pixel's rounding depend on its place in a tile.
    """
    dispatcher: Any = numba.njit(nogil=True, error_model="numpy")(function)
    # There may be no folder to write to, or numba's internals may have changed.
    with suppress(RuntimeError, OSError, AttributeError):
        dispatcher.enable_caching()
        _harden(dispatcher._cache)
    return cast(Function, dispatcher)


def _harden(cache: Any) -> None:
    """Make numba's cache quick to load from, and harmless when it is damaged or its disk is full.

    Loading usually sets up the compiler, which imports SciPy and is a tenth of a typical
    command's time. The shortcut rests on internals, so if it fails the usual way is taken.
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
