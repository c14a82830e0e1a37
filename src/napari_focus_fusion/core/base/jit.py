"""The one way in which hot loops are compiled."""

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use, keep the machine code on disk, and run without the GIL.

    There is no ``parallel=True``: under numba's fallback threading layer it aborts the
    process when napari runs a kernel of its own. There is no ``fastmath`` either, because it
    lets a pixel's rounding depend on its place in a tile.
    """
    dispatcher = numba.njit(nogil=True, cache=True, error_model="numpy")(function)
    _load_without_compiler(getattr(dispatcher, "_cache", None))
    return cast(Function, dispatcher)


def _load_without_compiler(cache: Any) -> None:
    """Spare a run that only loads machine code the set-up of numba's compiler.

    That set-up imports SciPy, and is a tenth of a typical command's time. The shortcut rests on
    numba's internals, so whenever it finds nothing, or fails, the usual way is taken.
    """
    usual = getattr(cache, "load_overload", None)
    if usual is None:
        return

    def load_overload(signature: Any, context: Any) -> Any:
        with suppress(Exception):
            import_module("numba.core.runtime").rtsys.initialize(context)
            if (loaded := cache._load_overload(signature, context)) is not None:
                return loaded
        return usual(signature, context)

    cache.load_overload = load_overload
