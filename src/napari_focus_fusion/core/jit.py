"""The one way in which hot loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use, keep the machine code on disk, and run without the GIL.

    There is no ``parallel=True``: under numba's fallback threading layer it aborts the
    process when napari runs a kernel of its own. There is no ``fastmath`` either, because it
    lets a pixel's rounding depend on its place in a tile.
    """
    return cast(Function, numba.njit(nogil=True, cache=True, error_model="numpy")(function))
