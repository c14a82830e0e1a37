"""Arrays whose memory is used again for the next plane.

A pass over a stack makes the same few large arrays for every plane. Fresh memory must be mapped
and cleared by the system, which takes longer than most of the filters that then fill it.
"""

import math
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .arrays import Array

_STEP = 2**19
"""Sizes are rounded up to multiples of this many bytes, and smaller arrays are left to NumPy."""
_MOST_SPARE = 12

_lock = threading.RLock()  # The garbage collector may call `_give_back` at any point.
_spare: deque[Array] = deque(maxlen=_MOST_SPARE)
_passes: list[None] = []


@contextmanager
def recycling() -> Iterator[None]:
    """Meanwhile, on any thread, the memory of an `empty` array outlives it."""
    _passes.append(None)
    try:
        yield
    finally:
        with _lock:
            _passes.pop()
            _spare.clear()


def empty(shape: tuple[int, ...], dtype: Any = np.float32) -> Array:
    """Like `numpy.empty`.

    Examples
    --------
    >>> with recycling():
    ...     place = empty((512, 512)).ctypes.data
    ...     row = empty((512, 512))[0]
    ...     row.ctypes.data == place, np.shares_memory(row, empty((512, 512)))
    (True, False)
    """
    count = math.prod(shape)
    size = count * np.dtype(dtype).itemsize
    if not _passes or size < _STEP:
        return np.empty(shape, dtype)
    with _lock:
        blocks = sorted(_spare, key=len)
        block = next((each for each in blocks if size <= len(each) <= 2 * size), None)
        _spare.clear()
        _spare.extend(each for each in blocks if each is not block)
    if block is None:
        block = np.empty(-(-size // _STEP) * _STEP, np.uint8)
    # All views refer to this array, and not to the block, so it is the last of them to go.
    flat = np.frombuffer(block.data, dtype, count)
    weakref.finalize(flat, _give_back, block)
    return flat.reshape(shape)


def _give_back(block: Array) -> None:
    with _lock:
        if _passes:
            _spare.append(block)
