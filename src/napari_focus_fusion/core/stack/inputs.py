"""Whatever users pass as images, as an array that can be sliced or as a `Stack`."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..base.arrays import Array, ArrayLike, is_dask, to_numpy
from ..base.budgets import CACHE_BYTES
from ..base.errors import FusionError
from .axes import named_axes, resolve_axes
from .blocks import DaskBlocks
from .calibration import Calibration
from .stack import Stack


class ArrayStack(Stack):
    """Any array as a `Stack`."""

    def __init__(self, array: ArrayLike, axes: str) -> None:
        self.array, self.axes = DaskBlocks(array) if is_dask(array) else array, axes
        self.shape, self.dtype = tuple(map(int, array.shape)), np.dtype(array.dtype)
        self.chunks, self.masked = chunk_shape(array), is_masked(array)
        self.cache_bytes = CACHE_BYTES if self.chunks else 0

    def __getitem__(self, key: Any) -> Array:
        return to_numpy(self.array[key], keep_mask=self.masked)


class PlaneList:
    """Separate planes, sliced like one array without being copied into one."""

    def __init__(self, planes: Sequence[ArrayLike]) -> None:
        self.planes = planes
        self.shape = (len(planes), *planes[0].shape)
        self.dtype = planes[0].dtype

    def __getitem__(self, key: tuple[Any, ...]) -> Array:
        first, *rest = key
        if not isinstance(first, slice):
            plane = self.planes[first]
            return to_numpy(plane[tuple(rest)], keep_mask=is_masked(plane))
        parts = [self[number, *rest] for number in range(len(self.planes))[first]]
        return np.ma.stack(parts) if is_masked(self) else np.stack(parts)


def as_stack(images: Any, axes: str | None = None) -> tuple[Stack, str, bool]:
    """What `fuse` was given as a `Stack`, the axes to fuse it by, and whether it is lazy."""
    array: Any = as_array(images)
    stack = getattr(array, "made_from", {}).get(array.name) if is_dask(array) else array
    if axes is None:
        known = getattr(images, "axes", None)
        axes = known if isinstance(known, str) else named_axes(_names(images), array.shape)
    if axes is None and isinstance(stack, Stack) and "Z" in stack.axes:
        axes = stack.axes
    axes = resolve_axes(tuple(map(int, array.shape)), axes)
    if not isinstance(stack, Stack):
        stack = ArrayStack(array, axes)
        stack.files = frozenset(getattr(images, "files", ()))
        if isinstance(calibration := getattr(images, "calibration", None), Calibration):
            stack.calibration = calibration
    return stack, axes, is_dask(array)


def _names(images: Any) -> Sequence[object]:
    """What xarray, Zarr 3, or xarray's use of Zarr 2 call the dimensions."""
    if hasattr(images, "coords"):
        return getattr(images, "dims", ())
    names = getattr(getattr(images, "metadata", None), "dimension_names", None)
    return names or getattr(images, "attrs", {}).get("_ARRAY_DIMENSIONS", ())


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


def is_masked(array: Any) -> bool:
    """Whether slices of an array, or of a list of planes, may be masked arrays."""
    if isinstance(array, PlaneList):
        return any(map(is_masked, array.planes))
    return hasattr(array._meta if is_dask(array) else array, "filled")


def chunk_shape(array: ArrayLike) -> tuple[int, ...] | None:
    """The shape of the pieces in which an array is stored, if it says so."""
    chunks = getattr(array, "chunksize" if is_dask(array) else "chunks", None)
    if isinstance(chunks, tuple) and len(chunks) == len(array.shape):
        return tuple(map(int, chunks))
    return None
