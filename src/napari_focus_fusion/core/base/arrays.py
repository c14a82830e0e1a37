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


def read_only(array: Array) -> Array:
    """A contiguous view that cannot be written, so that one compiled form serves all callers."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def working_dtype(dtype: np.dtype[np.generic]) -> type[np.floating]:
    """The smallest float type that holds the values of `dtype`."""
    return np.float32 if np.can_cast(dtype, np.float32) else np.float64


def cast_like(values: Array, dtype: np.dtype[np.generic]) -> Array:
    """Round and clip floats into `dtype`."""
    if dtype == np.float16:  # An overshoot must not become infinite.
        largest = np.finfo(np.float16).max
        values = np.where(np.isinf(values), values, values.clip(-largest, largest))
    if values.dtype == dtype or dtype.kind == "f":
        return values.astype(dtype, copy=False)
    if dtype.kind == "b":
        return values >= 0.5
    limits = np.iinfo(dtype.name)
    # The largest 64-bit integer rounds up as a float, and would wrap.
    top = np.nextafter(float(limits.max), 0) if dtype.itemsize == 8 else limits.max
    return np.clip(np.rint(values), limits.min, top).astype(dtype)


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
