"""The data of one or several layers as one array that the core streams."""

import math
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ...core.base.arrays import Array, is_dask, to_numpy
from ...core.base.budgets import LAYER_BYTES
from ...core.stack.calibration import Calibration
from ...core.stack.inputs import as_array, chunk_shape, is_masked
from ...core.stack.stack import Stack


class _PlaneCache:
    """The planes that were decoded last, within one budget for all stacks."""

    def __init__(self) -> None:
        self._planes: OrderedDict[tuple[int, str], Array] = OrderedDict()
        self._lock = threading.RLock()  # The garbage collector may call `forget` at any point.

    def get(self, owner: int, name: str, load: Callable[[], Array]) -> Array:
        with self._lock:
            if (owner, name) in self._planes:
                self._planes.move_to_end((owner, name))
                return self._planes[owner, name]
        plane = load()
        with self._lock:
            self._planes[owner, name] = plane
            while sum(held.nbytes for held in list(self._planes.values())) > LAYER_BYTES:
                self._planes.popitem(last=False)
        return plane

    def forget(self, owner: int) -> None:
        with self._lock:
            for key in list(self._planes):
                if key[0] == owner:
                    self._planes.pop(key, None)


_CACHE = _PlaneCache()


def full_resolution(layer: Any) -> Any:
    """A layer's pixels. NumPy would read the coarsest level of a multiscale layer."""
    return as_array(layer.data[0] if layer.multiscale else layer.data)


class LayerStack(Stack):
    """A region of arrays of one shape, stacked along a new first axis if there are several.

    It is never a dask array itself, so that fusing it does the work at once. Where a window
    of a plane costs as much as all of it, as in a JPEG file, recent planes are kept for the
    next stroke or click.
    """

    def __init__(
        self,
        parts: Sequence[Any],
        axes: str,
        calibration: Calibration,
        region: Mapping[str, range],
    ) -> None:
        self.parts = parts
        self.axes = axes
        self.calibration = calibration
        leading = (len(parts),) if len(parts) > 1 else ()
        self._spans = [
            region.get(letter, range(length))
            for letter, length in zip(axes, (*leading, *parts[0].shape), strict=True)
        ]
        self._part_axes = axes[len(leading) :]
        self.shape = tuple(map(len, self._spans))
        self.dtype = np.dtype(parts[0].dtype)
        stored = chunk_shape(parts[0])
        self.chunks = stored and (1,) * len(leading) + stored
        self.masked = any(map(is_masked, parts))
        weakref.finalize(self, _CACHE.forget, id(self))

    def __getitem__(self, key: Any) -> Array:
        key = key if isinstance(key, tuple) else (key,)
        key += (slice(None),) * (len(self.shape) - len(key))
        chosen = [span[index] for span, index in zip(self._spans, key, strict=True)]
        numbers = chosen.pop(0) if len(self.parts) > 1 else 0
        inner = [slice(i.start, i.stop, i.step) if isinstance(i, range) else i for i in chosen]
        if isinstance(numbers, range):
            join = np.ma.stack if self.masked else np.stack
            return join([self._read(number, inner) for number in numbers])
        return self._read(numbers, inner)

    def _read(self, number: int, key: list[Any]) -> Array:
        part = self.parts[number]
        if self.masked or not self._worth_keeping(part, key):
            return to_numpy(part[tuple(key)], keep_mask=self.masked)
        pairs = list(zip(self._part_axes, key, strict=True))
        whole = tuple(slice(None) if letter in "YX" else index for letter, index in pairs)
        plane = _CACHE.get(id(self), repr((number, whole)), lambda: to_numpy(part[whole]))
        return plane[
            tuple(
                index if letter in "YX" else slice(None)
                for letter, index in pairs
                if letter in "YX" or isinstance(index, slice)
            )
        ]

    def _worth_keeping(self, part: Any, key: list[Any]) -> bool:
        if not is_dask(part):
            return False
        sides = list(zip(self._part_axes, part.shape, part.numblocks, key, strict=True))
        if any(blocks > 1 for letter, _, blocks, _ in sides if letter in "YX"):
            return False
        samples = math.prod(
            length if letter in "YX" else np.size(range(length)[index])
            for letter, length, _, index in sides
        )
        return bool(samples * self.dtype.itemsize <= LAYER_BYTES // 2)
