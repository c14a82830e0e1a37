"""The data of one or several layers as one array that the core streams."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...core.base.arrays import Array, is_dask, to_numpy
from ...core.base.budgets import LAYER_BYTES
from ...core.stack.blocks import DaskBlocks
from ...core.stack.calibration import Calibration
from ...core.stack.stack import Stack, as_array, chunk_shape, is_masked


def full_resolution(layer: Any) -> Any:
    """A layer's pixels. NumPy would read the coarsest level of a multiscale layer."""
    return as_array(layer.data[0] if layer.multiscale else layer.data)


class LayerStack(Stack):
    """A region of arrays of one shape, stacked along a new first axis if there are several.

    It is never a dask array itself, so that fusing it does the work at once.
    """

    def __init__(
        self,
        parts: Sequence[Any],
        axes: str,
        calibration: Calibration,
        region: Mapping[str, range],
    ) -> None:
        self.parts = [DaskBlocks(part) if is_dask(part) else part for part in parts]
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
        self.cache_bytes = LAYER_BYTES if stored else 0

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
        return to_numpy(self.parts[number][tuple(key)], keep_mask=self.masked)
