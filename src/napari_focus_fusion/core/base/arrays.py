"""The array types that the core speaks of."""

import sys
from typing import Any, Protocol, cast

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


def plain_floats(array: Array) -> Array:
    """The one form for which kernels are compiled: float32, contiguous and writable."""
    return np.require(array, np.float32, ("C", "W"))


def is_dask(array: object) -> bool:
    """Tell a dask array from others without importing dask."""
    return hasattr(array, "__dask_graph__") and hasattr(array, "numblocks")


def to_numpy(array: Any, *, keep_mask: bool = False) -> Array:
    """Load an array on the calling thread, which may itself be a worker."""
    if is_dask(array):
        array = _fetch(array) if is_on_cluster(array) else array.compute(scheduler="synchronous")
    return np.asanyarray(array) if keep_mask else np.asarray(array)


def _fetch(array: Any) -> Any:
    import distributed

    try:
        distributed.get_worker()
    except ValueError:
        return array.compute()
    # The task gives up its slot while it waits, or a full cluster would wait for itself.
    with distributed.worker_client() as client:
        return client.compute(array).result()


def is_on_cluster(array: object) -> bool:
    """Whether a dask array's chunks are held by the workers of a cluster."""
    if "distributed" not in sys.modules or not is_dask(array):
        return False
    # Another thread may be half-way through this import. The statement waits for it.
    from distributed import futures_of

    # Walking the whole graph would spell out every task of its abstract layers, which hold no data.
    layers = cast(Any, array).dask.layers.values()
    return any(futures_of(list(layer.values())) for layer in layers if layer.is_materialized())
