"""The one form in which a stack travels, whether it came from files, layers or an array."""

from abc import ABC, abstractmethod
from collections.abc import Set
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from ..base.arrays import Array
from ..base.errors import FusionWarning
from .calibration import Calibration


class Stack(ABC):
    """An array that is read by slicing, from any thread, and what is known about it.

    Attributes
    ----------
    axes
        A letter per axis: Z is focus, C channels, S colour samples, T time and P positions.
    calibration
        Pixel size, Z step and channels, as far as they are known.
    chunks
        The shape of a block that is cheap to read alone, or None if any block is.
    cache_bytes
        The memory that its chunks are worth once they are decoded; 0 if nothing is decoded.
    masked
        Whether slices may be masked arrays. A masked pixel is missing, like NaN.
    files
        Every file that is read. No result is ever written over one.
    warnings
        What was doubtful when it was opened.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    axes: str
    calibration: Calibration = Calibration()
    chunks: tuple[int, ...] | None = None
    cache_bytes: int = 0
    masked: bool = False
    files: Set[Path] = frozenset()
    warnings: tuple[FusionWarning, ...] = ()

    @abstractmethod
    def __getitem__(self, key: Any) -> Any: ...

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def data(self) -> Any:
        """The pixels as a dask array. Fusing it is lazy, and keeps all that the stack knows."""
        import dask.array

        sides = zip(self.axes, self.chunks or self.shape, strict=True)
        chunks = tuple(side if self.chunks or letter in "YXS" else 1 for letter, side in sides)
        meta = np.empty((0,) * self.ndim, self.dtype)
        name = f"stack-{uuid4().hex}"
        array = dask.array.from_array(self, chunks, name=name, fancy=False, meta=meta)
        array.made_from = {name: self}  # By name, which changes if the array is assigned to.
        return array

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[(slice(None),) * self.ndim], dtype)

    def __repr__(self) -> str:
        return f"<Stack: {self.axes} {self.shape} {self.dtype}>"
