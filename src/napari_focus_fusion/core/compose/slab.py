"""Composing by projection: samples along Z around the surface, reduced to one or kept."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from ..base.arrays import Array, cast_like, working_dtype
from ..base.run import Run
from ..heights import physical_height
from ..stack.calibration import Calibration
from ..stack.reading import CorrectedStack
from .base import Blend, Selection

REDUCTIONS = {
    "max": "the brightest sample",
    "min": "the darkest",
    "mean": "their average",
    "sum": "their total, as floats",
    "none": "the stack, flattened",
}
_JOINS = {"max": np.fmax, "min": np.fmin, "mean": np.add, "sum": np.add}
_ROUNDING = 0.01  # A sample this many steps beyond the stack still lies on its end.


@dataclass(frozen=True)
class Slab(Blend):
    """`thickness` samples, one Z step apart and centred on the height plus a channel's offset.

    Samples are interpolated between the planes that take part, at their true positions. Missing
    ones do not count: those beyond the stack, outside an aligned plane, or NaN.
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
        self, stack: CorrectedStack, constants: Any, selection: Selection, run: Run
    ) -> tuple[Array, Array]:
        """The (Y, X, C, S) image, with one more axis if the samples are kept."""
        assert selection.height is not None
        offsets = np.broadcast_to(self.offset, stack.stored.layout.size("C"))[stack.channels]
        centres = _in_steps(selection.height, stack.stored.calibration)
        first = centres[..., None] + (offsets - (self.thickness - 1) / 2)
        shape, work = selection.window.shape + stack.sample_shape, working_dtype(stack.dtype)
        samples = _samples(stack, selection, first, self.thickness, run)
        if self.kept:
            image = np.full((*shape, self.kept), np.nan, work)
            for at, number, values in samples:
                image[*at, :, number] = values
        else:
            image = self._reduced(samples, np.full(shape, np.nan, work))
        dtype = self.dtype(stack.dtype)
        return cast_like(
            image if dtype.kind == "f" else np.nan_to_num(image), dtype
        ), selection.index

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


def _in_steps(heights: Array, calibration: Calibration) -> Array:
    """The true Z of heights, counted in usual Z steps from height 0 towards higher ones."""
    if not calibration.z_positions:
        return heights
    start = physical_height(np.zeros(1), calibration)
    direction = np.sign(physical_height(np.ones(1), calibration) - start)
    z = physical_height(heights.astype(np.float64), calibration)
    return (z - start) * direction / abs(calibration.scale.get("Z", 1))


def _samples(
    stack: CorrectedStack, selection: Selection, first: Array, count: int, run: Run
) -> Iterator[tuple[Any, Array, Array]]:
    """Stream the planes past (Y, X, C) columns of `count` samples that start at `first`.

    For each sample between two planes, yield the index of the columns that have one there, its
    number in each, and its (N, S) values. Each plane is read once, and two are held.
    """
    planes, heights = np.array(selection.planes), np.array(selection.heights, float)
    positions = _in_steps(heights, stack.stored.calibration)
    edges = np.concatenate([positions[:1] - _ROUNDING, positions[1:-1], positions[-1:] + _ROUNDING])
    start, stop = np.searchsorted(edges, [first.min(), first.max() + count - 1], side="right")
    needed = slice(max(start - 1, 0), stop + 1)

    def read(z: int) -> Array:
        pixels, inside = stack.read(z, selection.window)
        values = pixels.astype(working_dtype(pixels.dtype))
        if inside is not None:
            values[~inside] = np.nan
        return values

    def before(edge: float) -> Array:
        return np.ceil(edge - first).clip(0, count).astype(np.int32)

    pixels = run.map(read, planes[needed].tolist())
    ends = zip(pixels, positions[needed], map(before, edges[needed]), strict=True)
    for (lower, bottom, done), (upper, top, until) in pairwise(ends):
        for extra in range(int((until - done).max())):
            at = np.nonzero(until - done > extra)
            number = done[at] + extra
            share = ((first[at] + number - bottom) / (top - bottom)).clip(0, 1)
            yield at, number, _between(lower[at], upper[at], share.astype(np.float32)[:, None])


def _between(lower: Array, upper: Array, share: Any) -> Array:
    """Interpolate. Where one of the two is not finite, take the nearer if it is there at all."""
    with np.errstate(invalid="ignore", over="ignore"):
        values = np.where(share < 1, lower + share * (upper - lower), upper)
    if (doubtful := ~np.isfinite(values)).any():
        take_upper = np.where(
            share < 0.5, np.isnan(lower) & (share > 0), ~np.isnan(upper) | (share == 1)
        )
        np.copyto(values, np.where(take_upper, upper, lower), where=doubtful)
    return values
