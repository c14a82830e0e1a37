"""The images under evaluation: checked, read one picture at a time, and put on 8-bit levels."""

from collections.abc import Iterable, Iterator
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..base.arrays import Array, ArrayLike, cast_like, to_numpy
from ..base.errors import FusionError
from ..base.run import Run
from ..base.window import Window
from ..stack.axes import Layout, Position, rearranged, resolve_axes
from ..stack.reading import checked_transforms
from ..stack.stack import PlaneList, as_array
from ..stack.warp import warp_window
from .tiling import silent, strips

# Images of different types whose brightness differs this much are on different scales.
_OTHER_SCALE = 12


class Inputs:
    """Sources, a fused image and perhaps a reference, all with the same pictures.

    A picture is one channel at one time point, as a ``(rows, columns, samples)`` array, and
    its position is its index on those axes.
    """

    def __init__(
        self, sources: Any, fused: Any, reference: Any, axes: str | None, transforms: Any = None
    ) -> None:
        self._sources = as_array(sources)
        shape = tuple(self._sources.shape)
        axes = resolve_axes(shape, getattr(sources, "axes", None) if axes is None else axes)
        if shape[axes.index("Z")] < 2:
            raise FusionError(
                f"A fused image is scored against two or more sources; got {shape[axes.index('Z')]}"
                ". Pass all the planes that were fused."
            )
        if isinstance(self._sources, PlaneList) and not axes.startswith("Z"):
            raise FusionError(f"The axes of a list of sources start with Z; got {axes!r}.")
        layout = Layout(axes, shape, focus_channel="each")
        needed = (*layout.shape_of(layout.stack_axes + "Z"), 3, 3)
        self._transforms = checked_transforms(transforms, needed)
        if transforms is not None and len(getattr(fused, "shape", ())) == len(layout.image_axes):
            sizes = dict(zip(layout.image_axes, fused.shape, strict=True))
            layout = layout.cropped(Window.whole((sizes["Y"], sizes["X"])))
        self._layout = layout
        self._fused = self._matching("The fused image", fused)
        self._reference = None if reference is None else self._matching("The reference", reference)
        self._last_fused: tuple[Position, Array] | None = None

        self.count = layout.depth
        self.shape = layout.plane_shape
        self.samples = layout.size("S")
        self.positions = layout.positions
        self.map_shape = layout.shape_of(layout.map_axes)
        self.eight_bit = self._sources.dtype == self._fused.dtype == np.uint8
        self.reference_dtype = None if self._reference is None else self._reference.dtype

    def only(self, position: Position) -> Self:
        """The same inputs, narrowed to one picture."""
        narrowed = copy(self)
        narrowed.positions = [position]
        return narrowed

    def source(self, z: int, position: Position, run: Run) -> Array:
        """Read a picture of source `z`, aligned if there are transforms."""
        picture = self._read(self._sources, self._layout.axes, position, run, z)
        if self._transforms is None:
            return picture
        transform = self._transforms[(*self._layout.stack_of(position), z)]
        moved, inside = warp_window(
            lambda part: picture[part.slices],
            transform,
            Window.whole(self.shape),
            picture.shape[:2],
        )
        if inside is None:
            return moved
        # Beyond its edge a source shows the fused image, which adds no detail to any score.
        return np.where(inside[..., None], moved, cast_like(self.fused(position, run), moved.dtype))

    def fused(self, position: Position, run: Run) -> Array:
        """Read a picture of the fused image. The last is kept, since it may be a lazy fusion."""
        if self._last_fused is None or self._last_fused[0] != position:
            picture = self._read(self._fused, self._layout.image_axes, position, run)
            self._last_fused = position, picture
        return self._last_fused[1]

    def reference(self, position: Position, run: Run) -> Array:
        """Read a picture of the reference."""
        assert self._reference is not None
        return self._read(self._reference, self._layout.image_axes, position, run)

    def warnings(self, position: Position, run: Run) -> Iterator[str]:
        """Reasons to distrust the scores of a picture."""
        fused = self.fused(position, run)
        if fused.dtype.kind == "f" and not np.isfinite(fused).all():
            yield (
                "The fused image has NaN or infinite pixels. They count as black against the "
                "sources and are left out against the reference; crop them off for a fair score."
            )
        others = {}
        if self._sources.dtype != fused.dtype:
            others["sources"] = self.source(0, position, run)
        if self._reference is not None and self._reference.dtype != fused.dtype:
            others["reference"] = self.reference(position, run)
        for name, other in others.items():
            dimmer, brighter = sorted(map(_brightness, (fused, other)))
            if 0 < dimmer * _OTHER_SCALE < brighter:
                yield (
                    f"The fused image ({fused.dtype}) and the {name} ({other.dtype}) seem to be on "
                    "different intensity scales, which ruins the scores. Put them on one scale."
                )

    def store(self, maps: Array, position: Position, local: Array) -> None:
        """Put a picture's 2-D map in its place in an array of `map_shape`."""
        axes = self._layout.map_axes
        maps[self._key(axes, position)] = self._layout.arranged(local, axes)

    def _key(self, axes: str, position: Position, z: int = 0) -> tuple[int | slice, ...]:
        fixed = dict(zip(self._layout.position_axes, position, strict=True), Z=z)
        return tuple(fixed.get(axis, slice(None)) for axis in axes)

    def _read(self, image: ArrayLike, axes: str, position: Position, run: Run, z: int = 0) -> Array:
        picture = silent(run).call(lambda: to_numpy(image[self._key(axes, position, z)]))
        return rearranged(picture, [axis for axis in axes if axis in "YXS"], "YXS")

    def _matching(self, name: str, image: Any) -> ArrayLike:
        if not (hasattr(image, "shape") and hasattr(image, "dtype")):
            raise FusionError(f"{name} must be an array; got {type(image).__name__}.")
        if np.dtype(image.dtype).kind not in "buif":
            raise FusionError(f"{name} holds {image.dtype} values. Pass integers or floats.")
        axes = self._layout.image_axes
        if tuple(image.shape) != self._layout.shape_of(axes):
            raise FusionError(
                f"{name} has shape {tuple(image.shape)}, but each source has shape "
                f"{self._layout.shape_of(axes)} ({axes}). Pass images of one size and one kind, "
                "and with a cropped result its transforms."
            )
        return image


def _brightness(picture: Array) -> float:
    """The mean magnitude of a sample of the finite pixels, which defocus hardly changes."""
    sample = picture[:: len(picture) // 256 + 1].astype(np.float64)
    return float(np.abs(sample[np.isfinite(sample)]).sum() / sample.size)


# The weights of MATLAB's rgb2gray, with which the published scores were computed.
_LUMA = (0.298936021293775, 0.587043074451121, 0.114020904255103)


class Levels:
    """The sources and the fused image at one position, as uint8.

    Data of other types is mapped onto 0..255 with one scale for all the images. A pixel that
    is not finite counts as black in the fused image, and as the fused pixel in a source.
    """

    def __init__(self, inputs: Inputs, position: Position, run: Run) -> None:
        self._inputs, self._position, self._run = inputs, position, run
        self._colours = 3 if inputs.samples >= 3 else 1
        self._pair: dict[int, Array] = {}
        self.count = inputs.count
        self.shape = inputs.shape

    @cached_property
    def fused_colour(self) -> Array:
        """The fused image with its colour samples, without alpha."""
        return self._quantise(self.stored(None), np.broadcast_to(np.uint8(0), (*self.shape, 1)))

    @cached_property
    def fused(self) -> Array:
        """The fused image in grey."""
        return self._grey(self.fused_colour)

    def source_colour(self, z: int) -> Array:
        """A source with its colour samples, without alpha."""
        return self._quantise(self.stored(z), self.fused_colour)

    def source(self, z: int) -> Array:
        """A source in grey. Those of a pair are kept, and those of a stack are read again."""
        if self.count > 2:
            return self._grey(self.source_colour(z))
        if z not in self._pair:
            self._pair[z] = self._grey(self.source_colour(z))
        return self._pair[z]

    def sources(self, run: Run) -> Iterator[tuple[Array, Run]]:
        """Each source in grey, with its share of the progress bar."""
        for z, part in enumerate(run.split(*[1] * self.count)):
            yield self.source(z), part

    def stored(self, z: int | None) -> Array:
        """A source, or for None the fused image, in its own units and without alpha."""
        if z is None:
            return self._inputs.fused(self._position, self._run)[..., : self._colours]
        return self._inputs.source(z, self._position, self._run)[..., : self._colours]

    @cached_property
    def _range(self) -> tuple[float, float]:
        return finite_range(map(self.stored, [None, *range(self.count)]), self._run)

    def _quantise(self, picture: Array, fallback: Array) -> Array:
        if self._inputs.eight_bit:
            return picture
        low, high = self._range
        levels = np.empty(picture.shape, np.uint8)
        for rows in strips(self.shape, self._run):
            scaled = (picture[rows].astype(np.float64) - low) / (high - low or 1) * 255
            levels[rows] = np.where(np.isfinite(scaled), np.floor(scaled + 0.5), fallback[rows])
        return levels

    def _grey(self, colour: Array) -> Array:
        if self._colours == 1:
            return np.ascontiguousarray(colour[..., 0])
        grey = np.empty(self.shape, np.uint8)
        for rows in strips(self.shape, self._run):
            red, green, blue = (colour[rows, :, k] * weight for k, weight in enumerate(_LUMA))
            grey[rows] = red + green + blue + 0.5
        return grey


def finite_range(pictures: Iterable[Array], run: Run) -> tuple[float, float]:
    """The least and the greatest finite value of all pictures, or zeros if there is none."""
    low, high = np.inf, -np.inf
    for picture in pictures:
        for rows in strips(picture.shape, run):
            values = picture[rows]
            if values.dtype.kind == "f":
                values = values[np.isfinite(values)]
            if values.size:
                low, high = min(low, float(values.min())), max(high, float(values.max()))
    return (low, high) if low <= high else (0.0, 0.0)
