"""The array types that the core speaks of."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class ArrayLike(Protocol):
    """Anything that has a shape and a dtype and can be sliced: NumPy, dask, zarr, lazy files."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the pixels."""

    def __getitem__(self, key: Any, /) -> Any: ...


def is_dask(array: object) -> bool:
    """Tell a dask array from others without importing dask."""
    return hasattr(array, "__dask_graph__") and hasattr(array, "numblocks")


def to_numpy(array: Any) -> Array:
    """Load an array on the calling thread, which may itself be a worker."""
    if is_dask(array):
        array = array.compute(scheduler="synchronous")
    return np.asarray(array)
