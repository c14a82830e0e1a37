"""`Stack`, the one form in which pixels travel, and how arrays and lists of planes become one."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence, Set
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from ..base.arrays import Array, ArrayLike, is_dask, to_numpy
from ..base.budgets import CACHE_BYTES
from ..base.errors import FusionError, FusionWarning
from .axes import named_axes, resolve_axes
from .blocks import DaskBlocks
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
    value_unit
        The unit of the values, if they are heights that were written with one.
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
    value_unit: str | None = None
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
        meta = np.ma.masked_array(meta) if self.masked else meta
        array = dask.array.from_array(
            self, chunks, name, asarray=not self.masked, fancy=False, meta=meta
        )
        array.made_from = {name: self}  # By name, which changes if the array is assigned to.
        return array

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[(slice(None),) * self.ndim], dtype)

    def __repr__(self) -> str:
        return f"<Stack: {self.axes} {self.shape} {self.dtype}>"


class ArrayStack(Stack):
    """Any array as a `Stack`."""

    def __init__(self, array: ArrayLike, axes: str) -> None:
        self.array, self.axes = DaskBlocks(array) if is_dask(array) else array, axes
        self.shape, self.dtype = tuple(map(int, array.shape)), np.dtype(array.dtype)
        self.chunks, self.masked = chunk_shape(array), is_masked(array)
        # A task that waited for the cache would keep its worker from fetching that very chunk.
        on_cluster = isinstance(self.array, DaskBlocks) and self.array.on_cluster
        self.cache_bytes = CACHE_BYTES if self.chunks and not on_cluster else 0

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
