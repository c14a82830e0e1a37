"""Reduced copies of the planes, from which their motion and their exposure are found."""

import math
from collections.abc import Sequence

import numpy as np

from ..base import budgets
from ..base.arrays import Array, read_only, working_dtype
from ..base.jit import kernel
from ..base.run import Run
from ..base.window import Window
from ..filters import block_means, gaussian
from ..stack.reading import StoredStack
from .grey import ChannelRange, channel_weights
from .registration import COARSEST_SIDE

_FINE_PIXELS = {1: 150_000, 2: 300_000, 4: 600_000}
"""The most pixels of a fine copy, by its step. Small planes can afford to be seen in full."""
_MOST_PIXELS, _COARSE_PIXELS = 1_500_000, 40_000
_COLOUR_SIDE, _OUTLINE_SIDE = 128, 16
"""An outline has so few pixels that defocus hardly changes them."""
_LIMIT = 1e4
"""Planes that did not set the scale may pass it. The bound keeps their squares finite."""
_SPECK = 4
"""A speck lies further beyond its four neighbours than this many times their own range."""


class ReducedStack:
    """Means over squares of each plane, with each channel scaled to its range. NaN is no data.

    One reading of a plane gives all its copies. They are kept as far as a budget allows, and
    otherwise made again, with the same bits.

    Attributes
    ----------
    steps
        The side of the squares, by the kind of copy. ``"fine"`` and ``"coarse"`` are grey, for
        registration. ``"colours"`` and the tiny ``"outline"`` are (C, S, Y, X), without alpha.
    is_single
        Whether the stack is the only one of its input.
    """

    def __init__(self, stored: StoredStack, ranges: Sequence[ChannelRange], run: Run) -> None:
        self._stored, self.ranges, self._run = stored, ranges, run
        self.shape = shape = stored.layout.plane_shape
        self.is_single = math.prod(stored.layout.shape_of(stored.layout.stack_axes)) == 1
        fine = 1
        while self._is_too_large(fine, _FINE_PIXELS.get(fine, _MOST_PIXELS)):
            fine *= 2
        coarse, pixels = fine, min(max(_COARSE_PIXELS, math.prod(shape) // 200), _FINE_PIXELS[2])
        while self._is_too_large(coarse, pixels * (coarse > 1)):
            coarse *= 2
        # A finer first step would slow down the many stacks that never need their fine copy.
        self._step = max(fine, min(coarse, 4))
        colours = self._step * -(-(max(shape) // self._step) // _COLOUR_SIDE)
        outline = colours * -(-(max(shape) // colours) // _OUTLINE_SIDE)
        self.steps = {"fine": fine, "coarse": coarse, "colours": colours, "outline": outline}
        self._kept: dict[str, dict[int, Array]] = {kind: {} for kind in self.steps}

    def get(self, kind: str, z: int) -> Array:
        """One kind of copy of plane `z`."""
        if z in self._kept[kind]:
            return self._kept[kind][z]
        if kind == "fine":
            return self._grey(self._means(z, self.steps[kind]))
        return self.read(z)[kind]

    def read(self, z: int) -> dict[str, Array]:
        """Reduce plane `z` now, while it is decoded."""
        means, steps = self._means(z, self._step), self.steps
        grey, factor = self._grey(means), steps["coarse"] // self._step
        colours = _binned(means, steps["colours"] // self._step)
        copies = {
            "coarse": block_means(grey, factor)[: len(grey) // factor, : grey.shape[1] // factor],
            "colours": colours,
            "outline": _binned(colours, steps["outline"] // steps["colours"]),
            **({"fine": grey} if self._step == steps["fine"] else {}),
        }
        for kind, values in copies.items():
            if kind == "outline" or len(self._kept[kind]) * values.nbytes < self._room(kind):
                self._kept[kind][z] = values
        return copies

    def _room(self, kind: str) -> int:
        return min(budgets.REDUCED_BYTES, budgets.REDUCED_PLANES[kind] * 4 * math.prod(self.shape))

    def _is_too_large(self, step: int, pixels: int) -> bool:
        roomy = min(self.shape) >= 2 * step * COARSEST_SIDE
        return roomy and math.prod(self.shape) > step**2 * pixels

    def _means(self, z: int, step: int) -> Array:
        rows, columns = (side // step for side in self.shape)
        samples = 3 if self._stored.layout.size("S") >= 3 else 1
        means = np.empty((len(self.ranges), samples, rows, columns), np.float32)
        for tile in self._stored.whole.tiles(self._stored.piece_side):
            self._run.check()
            pixels = self._stored.read(z, tile)
            for channel, limits in enumerate(self.ranges):
                part = _block_means(pixels[:, :, channel], step, limits)[:samples]
                cells = Window.whole(part.shape[1:]).shifted(tile.top // step, tile.left // step)
                means[channel, :, *cells.slices] = part
        return means

    def _grey(self, means: Array) -> Array:
        """Mix the channels that decide the focus, as `FocusPlanes` does, and mend single pixels."""
        focus = self._stored.layout.focus_channel
        chosen = [focus] if isinstance(focus, int) else range(len(means))
        grey = np.zeros(means.shape[2:], np.float32)
        for channel, weight in channel_weights(self.ranges, chosen).items():
            sign = -1 if self.ranges[channel].inverted else 1
            grey += np.float32(sign * weight / means.shape[1]) * means[channel].sum(axis=0)
        if (missing := np.isnan(grey)).any():
            support = gaussian(~missing, 1.5)
            nearby = gaussian(np.where(missing, 0, grey), 1.5) / np.maximum(support, 0.01)
            grey = np.where(missing & (support > 0.3), nearby, grey)
        return _despeckled(grey)


def _binned(means: Array, side: int) -> Array:
    return np.array([[block_means(sample, side) for sample in channel] for channel in means])


def _block_means(pixels: Array, step: int, limits: ChannelRange) -> Array:
    """(S, Y, X): the means of the finite ones of (Y, X, S) pixels, in each whole square."""
    work = working_dtype(pixels.dtype)
    if pixels.dtype not in (np.uint8, np.uint16):
        pixels = pixels.astype(work, copy=False)
    low, span = (work(limits.low), limits.span) if limits.span else (work(0), 1.0)

    def means_of(values: Array, low: np.floating, span: float) -> Array:
        means = np.empty((values.shape[2], *(n // step for n in values.shape[:2])), np.float32)
        _reduce(read_only(values).reshape(len(values), -1), step, low, span * step**2, means)
        return means

    means = means_of(pixels, low, span)
    if pixels.dtype.kind == "f" and not np.isfinite(means).all():
        known = np.isfinite(pixels)
        with np.errstate(invalid="ignore", divide="ignore"):
            means = means_of(np.where(known, pixels, low), low, span)
            means /= means_of(known.view(np.uint8), np.float32(0), 1.0)
    return np.clip(means, -_LIMIT, _LIMIT, out=means)


@kernel
def _reduce(rows: Array, step: int, low: np.floating, divisor: float, out: Array) -> None:
    """Sums of integers are exact, so every integer scale and offset gives the same bits."""
    samples, height, _ = out.shape
    line = np.full(rows.shape[1], low)
    for y in range(height):
        line[:] = 0
        for row in rows[y * step : (y + 1) * step]:
            for n in range(line.size):
                line[n] += row[n] - low
        for sample in range(samples):
            # Constant strides let the usual cases be vectorised.
            if step == 4 and samples == 3:
                _add_runs(line[sample:], 4, 3, divisor, out[sample, y])
            elif step == 4 and samples == 1:
                _add_runs(line, 4, 1, divisor, out[sample, y])
            else:
                _add_runs(line[sample:], step, samples, divisor, out[sample, y])


@kernel
def _add_runs(line: Array, step: int, stride: int, divisor: float, out: Array) -> None:
    for x in range(out.size):
        total = line[np.uint64(x * step * stride)]
        for n in range(1, step):
            total += line[np.uint64((x * step + n) * stride)]
        out[x] = total / divisor


@kernel
def _despeckled(values: Array) -> Array:
    """Bring hot and dead pixels into the range of their neighbours; a median would move edges."""
    out = values.copy()
    for y in range(1, len(values) - 1):
        above, row, below, result = values[y - 1], values[y], values[y + 1], out[y]
        for left in range(len(row) - 2):
            a, b, c, d = above[left + 1], below[left + 1], row[left], row[left + 2]
            low, high = min(min(a, b), min(c, d)), max(max(a, b), max(c, d))
            value, margin = row[left + 1], np.float32(_SPECK) * (high - low)
            value = high if value > high + margin else value
            result[left + 1] = low if value < low - margin else value
    return out
