"""The 8-bit levels on which the fusion metrics are defined."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from ..base.arrays import Array
from ..base.run import Run
from ..stack.axes import Position
from .inputs import Inputs
from .tiling import strips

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
