"""The scale and the noise of each channel, as the band-by-band blends need them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..base import buffers
from ..base.arrays import Array, working_dtype
from ..base.jit import kernel
from ..base.run import Run
from ..prepare.noise import NoiseModel, counting_variance, noise_samples, with_neighbours
from ..stack.planes import sample_crops, sample_planes
from ..stack.reading import StoredStack, colour_samples

# In units of the scale. Sums of squares then stay well inside the range of float32.
_LEAST_VARIANCE = 1e-9
_LARGEST_VALUE = 1e6


@dataclass(frozen=True)
class Signal:
    """One channel. Most of its values lie within `scale` of `zero`; `noise` is on that scale."""

    zero: np.floating[Any]
    scale: np.floating[Any]
    noise: NoiseModel

    @property
    def noisy(self) -> bool:
        """Whether there is any noise to remove."""
        return bool(self.noise.variances.max() > _LEAST_VARIANCE)

    def variance(self, level: Array) -> Array:
        """The variance of a pixel's noise, at each scaled brightness."""
        return np.maximum(self.noise.variance(level), np.float32(_LEAST_VARIANCE))

    def scaled(self, pixels: Array, origin: Array) -> tuple[Array, Array | None]:
        """(Y, X, S) pixels less `origin`, over the scale, as (S, Y, X) float32; and the holes.

        A hole is a pixel that is not finite, or absurdly large. It becomes 0.
        """
        if pixels.dtype in (np.uint8, np.uint16) and pixels.dtype == origin.dtype:
            return _scaled_integers(pixels, origin, self.scale), None
        with np.errstate(invalid="ignore", over="ignore"):
            difference = np.subtract(pixels, origin, dtype=self.scale.dtype)
            difference /= self.scale
            values = difference.transpose(2, 0, 1).astype(np.float32, order="C")
        holes: Array = ~np.all(np.abs(values) < _LARGEST_VALUE, axis=0)
        values[:, holes] = 0
        return values, holes if holes.any() else None


def _scaled_integers(pixels: Array, origin: Array, scale: np.floating[Any]) -> Array:
    """The usual case of `Signal.scaled`, several times faster."""
    rows, columns, count = pixels.shape
    values = buffers.empty((count, rows, columns))
    _subtract(*_in_rows(pixels), *_in_rows(origin), np.float32(1 / scale), values)
    return values


def _in_rows(pixels: Array) -> tuple[Array, int]:
    """The memory that (Y, X, S) pixels span, flat, and the step from row to row.

    A block is part of a wider plane, and copying it would take half as long as its use.
    """
    step, remainder = divmod(pixels.strides[0], pixels.itemsize)
    if remainder or step < pixels[0].size or not pixels[0].flags.c_contiguous:
        pixels, step = pixels.copy(), pixels[0].size
    span = step * (len(pixels) - 1) + pixels[0].size
    return as_strided(pixels, (span,), (pixels.itemsize,), writeable=False), step


@kernel
def _subtract(
    pixels: Array, step: int, origin: Array, origin_step: int, factor: np.float32, values: Array
) -> None:
    count, rows, columns = values.shape
    mixed = np.empty(count * columns, np.float32)
    for y in range(rows):
        ours, theirs = pixels[y * step :], origin[y * origin_step :]
        line = values[0, y] if count == 1 else mixed
        for i in range(line.size):
            line[i] = factor * (np.float32(ours[i]) - np.float32(theirs[i]))
        if count == 3:
            red, green, blue = values[0, y], values[1, y], values[2, y]
            for x in range(columns):
                red[x], green[x], blue[x] = line[3 * x], line[3 * x + 1], line[3 * x + 2]


def channel_signals(stored: StoredStack, planes: Sequence[int], run: Run) -> list[Signal]:
    """Estimate each channel's `Signal` from a few planes."""
    work = working_dtype(stored.dtype)

    def crops(number: int) -> Array:
        parts = sample_crops(
            partial(stored.read, planes[number]), stored.layout.plane_shape, stored.piece_side
        )
        # As (C, crop and colour, Y, X).
        pixels = colour_samples(np.stack(parts)).transpose(3, 0, 4, 1, 2)
        pixels = pixels.reshape(len(pixels), -1, *pixels.shape[3:])
        # Of many crops in colour, a few will do. A step of 4 takes the colours in turn.
        return pixels[:, :: 4 if pixels.shape[1] > 16 else 1]

    sampled = list(run.map(crops, sample_planes(len(planes))))

    def signal(channel: int) -> Signal:
        some = np.stack([plane[channel, :, ::3, ::3] for plane in sampled]).astype(work)
        some = some[np.isfinite(some)]
        low, high = np.percentile(some if some.size else [0], (0.1, 99.9)).astype(work)
        zero, scale = low, work(high - low or abs(high) or 1)
        with np.errstate(over="ignore"):
            scaled = [((plane[channel] - zero) / scale).astype(np.float32) for plane in sampled]
        pairs = (zip(*pair, strict=True) for pair in with_neighbours(scaled))
        noise = NoiseModel.fit(noise_samples(*crop) for pair in pairs for crop in pair)
        return Signal(zero, scale, noise.at_least(counting_variance([*chain(*scaled)])))

    return list(run.map(signal, range(stored.layout.size("C"))))
