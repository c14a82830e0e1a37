"""Whatever users pass as images, as one array that can be sliced."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..base.arrays import Array, ArrayLike, is_dask, to_numpy
from ..base.errors import FusionError


class PlaneList:
    """Separate planes, sliced like one array without being copied into one."""

    def __init__(self, planes: Sequence[ArrayLike]) -> None:
        self._planes = planes
        self.shape = (len(planes), *planes[0].shape)
        self.dtype = planes[0].dtype

    def __getitem__(self, key: tuple[Any, ...]) -> Array:
        first, *rest = key
        if isinstance(first, slice):
            return np.stack([to_numpy(plane[tuple(rest)]) for plane in self._planes[first]])
        return to_numpy(self._planes[first][tuple(rest)])


def as_array(images: Any) -> ArrayLike:
    """Accept an array or a sequence of planes, and refuse pixels that are not real numbers."""
    if isinstance(images, str | os.PathLike):
        raise FusionError("Got a file name, not pixels. Open it first, with read_stack(path).")
    if _is_array(images):
        # An xarray's own slicing is slow, and would hide the dask array inside it.
        array = images.data if hasattr(images, "dims") and hasattr(images, "coords") else images
    elif isinstance(images, Iterable):
        array = _joined(list(images))
    else:
        raise FusionError(f"Got {type(images).__name__}. Pass an array or a list of planes.")
    if np.dtype(array.dtype).kind not in "iufb":
        raise FusionError(f"Pixels of type {array.dtype} cannot be fused. Pass integers or floats.")
    if not all(isinstance(size, int | np.integer) for size in array.shape):
        raise FusionError("The dask array's shape is unknown. Call compute_chunk_sizes() on it.")
    return array


def _is_array(candidate: object) -> bool:
    return all(hasattr(candidate, name) for name in ("shape", "dtype", "__getitem__"))


def _joined(items: list[Any]) -> ArrayLike:
    if not items:
        raise FusionError("The list of planes is empty. Pass two or more planes.")
    if any(isinstance(item, str | os.PathLike) for item in items):
        raise FusionError("Got file names, not pixels. Open them first, with read_stack(paths).")
    planes = [item if _is_array(item) else np.asarray(item) for item in items]
    first = planes[0]
    for number, plane in enumerate(planes):
        if tuple(plane.shape) != tuple(first.shape):
            raise FusionError(
                f"Plane {number} has shape {tuple(plane.shape)}, but plane 0 has "
                f"{tuple(first.shape)}. Crop or convert the planes to one shape."
            )
        if plane.dtype.newbyteorder("=") != first.dtype.newbyteorder("="):
            raise FusionError(
                f"Plane {number} is {plane.dtype}, but plane 0 is {first.dtype}. Convert the "
                "planes to one dtype, on one intensity scale."
            )
    if all(map(is_dask, planes)):
        import dask.array

        return dask.array.stack(planes)
    return PlaneList(planes)


def chunk_shape(array: ArrayLike) -> tuple[int, ...] | None:
    """The shape of the pieces in which an array is stored, if it says so."""
    chunks = getattr(array, "chunksize" if is_dask(array) else "chunks", None)
    if isinstance(chunks, tuple) and len(chunks) == len(array.shape):
        return tuple(map(int, chunks))
    return None
