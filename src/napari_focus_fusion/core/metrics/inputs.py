"""The images under evaluation: checked, and read one picture at a time."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import numpy as np

from ..arrays import Array, ArrayLike, to_numpy
from ..axes import Layout, rearranged, resolve_axes
from ..errors import FusionError

Position = tuple[int, ...]
"""The indexes of one picture on the axes other than Z, Y, X and S."""


class Inputs:
    """Sources, a fused image and perhaps a reference, all with the same pictures.

    A picture is one channel at one time point, as a ``(rows, columns, samples)`` array.
    """

    def __init__(self, sources: Any, fused: Any, reference: Any, axes: str | None) -> None:
        is_array = hasattr(sources, "shape")
        if isinstance(sources, Sequence) and not isinstance(sources, str) and not is_array:
            self._planes = _checked_planes(sources)
            self._stack = None
            shape = (len(self._planes), *self._planes[0].shape)
        else:
            self._stack = _checked("The stack of sources", sources)
            shape = tuple(self._stack.shape)
        self.axes = resolve_axes(shape, getattr(sources, "axes", None) if axes is None else axes)
        if self._stack is None and not self.axes.startswith("Z"):
            raise FusionError(f"The axes of a list of sources start with Z; got {self.axes!r}.")

        sizes = dict(zip(self.axes, shape, strict=True))
        if sizes.pop("Z") < 2:
            raise FusionError("There is only one source. Pass all the planes that were fused.")
        self.count = Layout(self.axes, shape).depth
        self._image_axes = "".join(sizes)
        self._image_shape = tuple(sizes.values())
        self.shape = (sizes["Y"], sizes["X"])
        self.samples = sizes.pop("S", 1)
        self.map_axes = "".join(sizes)
        self.map_shape = tuple(sizes.values())
        self._outer_axes = [axis for axis in sizes if axis not in "YX"]
        self.positions: list[Position] = list(np.ndindex(*map(sizes.__getitem__, self._outer_axes)))

        self._fused = self._matching("The fused image", fused)
        self.has_reference = reference is not None
        self._reference = self._matching("The reference", reference) if self.has_reference else None

    @property
    def eight_bit(self) -> bool:
        """Whether the sources and the fused image are all uint8."""
        sources = self._planes if self._stack is None else [self._stack]
        return all(image.dtype == np.uint8 for image in [*sources, self._fused])

    @property
    def reference_dtype(self) -> np.dtype[Any] | None:
        """The type of the reference's pixels, if there is a reference."""
        return None if self._reference is None else self._reference.dtype

    def only(self, position: Position) -> Self:
        """The same inputs, narrowed to one picture."""
        narrowed = copy(self)
        narrowed.positions = [position]
        return narrowed

    def source(self, z: int, position: Position) -> Array:
        """Read a picture of source `z`."""
        if self._stack is None:
            return self._read(self._planes[z], self._image_axes, position)
        return self._read(self._stack, self.axes, position, z)

    def fused(self, position: Position) -> Array:
        """Read a picture of the fused image."""
        return self._read(self._fused, self._image_axes, position)

    def reference(self, position: Position) -> Array:
        """Read a picture of the reference."""
        assert self._reference is not None
        return self._read(self._reference, self._image_axes, position)

    def store(self, maps: Array, position: Position, picture: Array) -> None:
        """Put a picture's 2-D map in its place in an array of `map_shape`."""
        upright = self.map_axes.index("Y") < self.map_axes.index("X")
        maps[self._key(self.map_axes, position)] = picture if upright else picture.T

    def _key(self, axes: str, position: Position, z: int = 0) -> tuple[int | slice, ...]:
        fixed = dict(zip(self._outer_axes, position, strict=True), Z=z)
        return tuple(fixed.get(axis, slice(None)) for axis in axes)

    def _read(self, image: ArrayLike, axes: str, position: Position, z: int = 0) -> Array:
        picture = to_numpy(image[self._key(axes, position, z)])
        return rearranged(picture, [axis for axis in axes if axis in "YXS"], "YXS")

    def _matching(self, name: str, image: Any) -> ArrayLike:
        checked = _checked(name, image)
        if tuple(checked.shape) != self._image_shape:
            raise FusionError(
                f"{name} has shape {tuple(checked.shape)}, but each source has shape "
                f"{self._image_shape} ({self._image_axes}). Pass images of one size and one kind."
            )
        return checked


def _checked(name: str, image: Any) -> ArrayLike:
    if not (hasattr(image, "shape") and hasattr(image, "dtype")):
        raise FusionError(f"{name} must be an array; got {type(image).__name__}.")
    if np.dtype(image.dtype).kind not in "buif":
        raise FusionError(f"{name} holds {image.dtype} values. Pass integers or floats.")
    if 0 in image.shape:
        raise FusionError(f"{name} is empty, with shape {tuple(image.shape)}.")
    return image


def _checked_planes(sources: Sequence[Any]) -> list[ArrayLike]:
    planes = [_checked(f"Source {z}", plane) for z, plane in enumerate(sources)]
    if not planes:
        raise FusionError("There are no sources. Pass the planes that were fused.")
    for z, plane in enumerate(planes):
        if tuple(plane.shape) != tuple(planes[0].shape):
            raise FusionError(
                f"Source {z} has shape {tuple(plane.shape)}, but source 0 has "
                f"{tuple(planes[0].shape)}. Pass planes of one size."
            )
    return planes
