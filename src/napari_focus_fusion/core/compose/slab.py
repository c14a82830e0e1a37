"""Composing by projection: samples along Z around the surface, reduced to one or kept."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base.arrays import Array, cast_like, working_dtype
from ..base.run import Run
from ..stack.reading import CorrectedStack
from .base import Blend, Choice

REDUCTIONS = {
    "max": "the brightest sample",
    "min": "the darkest",
    "mean": "their average",
    "sum": "their total, as floats",
    "none": "the stack, flattened",
}
_JOINS = {"max": np.fmax, "min": np.fmin, "mean": np.add, "sum": np.add}


@dataclass(frozen=True)
class Slab(Blend):
    """`thickness` samples, one plane apart and centred on the height plus a channel's offset.

    Samples are interpolated between the planes that take part, and beyond them the end plane
    stands in. Missing samples, which are NaN or outside an aligned plane, do not count.
    """

    thickness: int
    offset: float | tuple[float, ...]
    reduce: str

    @property
    def kept(self) -> int:
        """The length of the image's Z axis, or 0 if it has none."""
        return self.thickness * (self.reduce == "none")

    def dtype(self, stored: np.dtype[Any]) -> np.dtype[Any]:
        """A sum would overflow integers."""
        return np.dtype(working_dtype(stored)) if self.reduce == "sum" else stored

    def compose(
        self, stack: CorrectedStack, constants: Any, choice: Choice, run: Run
    ) -> tuple[Array, Array]:
        """The (Y, X, C, S) image, with one more axis if the samples are kept."""
        assert choice.height is not None
        offsets = np.broadcast_to(self.offset, stack.stored.layout.size("C"))[stack.channels]
        first = choice.height[..., None] + (offsets - (self.thickness - 1) / 2)
        first = first.clip(choice.planes[0] - self.thickness, choice.planes[-1])
        shape, work = choice.window.shape + stack.sample_shape, working_dtype(stack.dtype)
        samples = _samples(stack, choice, first, self.thickness, run)
        if self.kept:
            image = np.empty((*shape, self.kept), work)
            for at, number, values in samples:
                image[*at, :, number] = values
        else:
            image = self._reduced(samples, np.full(shape, np.nan, work))
        dtype = self.dtype(stack.dtype)
        return cast_like(image if dtype.kind == "f" else np.nan_to_num(image), dtype), choice.index

    def _reduced(self, samples: Iterator[tuple[Any, Array, Array]], image: Array) -> Array:
        join = _JOINS[self.reduce]
        if join is not np.add:
            for at, _, values in samples:
                image[at] = join(image[at], values)
            return image
        total, count = np.zeros_like(image), np.zeros(image.shape, np.uint16)
        for at, _, values in samples:
            known = ~np.isnan(values)
            total[at] += np.where(known, values, 0)
            count[at] += known
        return np.divide(total, count if self.reduce == "mean" else 1, out=image, where=count > 0)


def _samples(
    stack: CorrectedStack, choice: Choice, first: Array, count: int, run: Run
) -> Iterator[tuple[Any, Array, Array]]:
    """Stream the planes past (Y, X, C) columns of `count` samples that start at `first`.

    For each gap between two planes, yield the index of the columns that have a sample there,
    its number in each, and its (N, S) values.
    """
    starts = np.floor(first).astype(np.int32)
    shares = (first - starts).astype(np.float32)
    levels = range(int(starts.min()), int(starts.max()) + count + 1)
    planes = _planes_at(stack, choice, levels, run)
    lower = next(planes)
    for z, upper in zip(levels, planes, strict=False):
        at = np.nonzero((starts <= z) & (starts > z - count))
        yield at, z - starts[at], _between(lower[at], upper[at], shares[at][:, None])
        lower = upper


def _planes_at(stack: CorrectedStack, choice: Choice, levels: range, run: Run) -> Iterator[Array]:
    """The window at each level, as floats. Each plane is read once, and two are held."""
    places = np.interp(levels, choice.planes, np.arange(len(choice.planes)))
    needed: Sequence[int] = choice.planes[int(places[0]) : int(np.ceil(places[-1])) + 1]

    def read(z: int) -> Array:
        pixels, inside = stack.read(z, choice.window)
        values = pixels.astype(working_dtype(pixels.dtype))
        if inside is not None:
            values[~inside] = np.nan
        return values

    planes, reached = run.map(read, needed), int(places[0])
    lower = upper = next(planes)
    for place in places:
        while reached < place:
            lower, upper, reached = upper, next(planes), reached + 1
        yield upper if place == reached else _between(lower, upper, np.float32(place % 1))


def _between(lower: Array, upper: Array, share: Any) -> Array:
    """Interpolate. Where one of the two is not finite, take the nearer if it is there at all."""
    with np.errstate(invalid="ignore", over="ignore"):
        values = lower + share * (upper - lower)
    if (doubtful := ~np.isfinite(values)).any():
        take_upper = np.where(share < 0.5, np.isnan(lower) & (share > 0), ~np.isnan(upper))
        np.copyto(values, np.where(take_upper, upper, lower), where=doubtful)
    return values
