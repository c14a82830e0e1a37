"""From stored pixels of any dtype and channel count to the grey planes that methods see."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .arrays import Array
from .filters import gaussian, gaussian_reach
from .jit import kernel
from .planes import GreyPlane, sample_crops, sample_planes
from .run import Run
from .stack import Corrections, StoredStack, working_dtype
from .window import LARGEST_TILE, Window

# Planes that did not set the scale may pass it. The bound keeps their squares finite.
_GREY_LIMIT = 1e4
_PATCHING_SIGMA = 2.0


@dataclass(frozen=True)
class ChannelRange:
    """The lowest and highest value of a channel, and the standard deviation of its noise.

    An `inverted` channel is dark where the clearest one is bright.
    """

    low: float
    high: float
    noise: float = 0.0
    inverted: bool = False

    @property
    def span(self) -> float:
        """The width of the range, or 0 for a channel that is constant or has no finite pixel."""
        return max(self.high - self.low, 0.0)

    @property
    def clearness(self) -> float:
        """The range in units of the noise, up to 256."""
        return self.span and self.span / max(self.noise, self.span / 256)


def colour_samples(pixels: Array) -> Array:
    """Drop alpha from the last axis."""
    return pixels[..., : 3 if pixels.shape[-1] >= 3 else 1]


def find_ranges(stored: StoredStack, planes: Sequence[int], run: Run) -> list[ChannelRange]:
    """Find the range of each channel from a few planes, or from all if those are blank."""
    sample = [planes[number] for number in sample_planes(len(planes))]

    def held_extremes(z: int) -> Array:
        stored.hold(z)
        return _extremes(stored, z, run)

    extremes = np.array(list(run.map(held_extremes, sample)))
    if not (extremes[:, 1] > extremes[:, 0]).any(axis=0).all() and len(planes) > len(sample):
        extremes = np.array(list(run.map(lambda z: _extremes(stored, z, run), planes)))
    low, high = extremes[:, 0].min(axis=0), extremes[:, 1].max(axis=0)
    ranges = [ChannelRange(float(a), float(b)) for a, b in zip(low, high, strict=True)]
    if len(ranges) == 1:
        return ranges
    moments = np.array(list(run.map(partial(_detail_moments, stored), sample)))
    noise, products = np.median(moments[:, 0], axis=0), moments[:, 1:].sum(axis=0)
    ranges = [replace(each, noise=float(sigma)) for each, sigma in zip(ranges, noise, strict=True)]
    lead = clearest(ranges)
    opposed = products[lead] < -0.3 * np.sqrt(products[lead, lead] * products.diagonal())
    return [replace(each, inverted=bool(flag)) for each, flag in zip(ranges, opposed, strict=True)]


def clearest(ranges: Sequence[ChannelRange]) -> int:
    """The channel that stands out most from its noise."""
    return int(np.argmax([limits.clearness for limits in ranges]))


def _extremes(stored: StoredStack, z: int, run: Run) -> Array:
    """The (2, C) lowest and highest finite values of a plane."""
    extremes = np.full((2, stored.layout.size("C")), [[np.inf], [-np.inf]])
    for tile in stored.whole.tiles(LARGEST_TILE):
        run.check()
        pixels = colour_samples(stored.read(z, tile))
        for channel, (low, high) in enumerate(extremes.T):
            values = pixels[:, :, channel]
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                values = values[np.isfinite(values)]
            if values.size:
                extremes[:, channel] = min(low, float(values.min())), max(high, float(values.max()))
    return extremes


def _detail_moments(stored: StoredStack, z: int) -> Array:
    """A row of each channel's noise, above the (C, C) products of their second differences."""
    crops = sample_crops(partial(stored.read, z), stored.layout.plane_shape)
    with np.errstate(invalid="ignore", over="ignore"):
        grey = colour_samples(np.concatenate(crops)).mean(axis=3, dtype=np.float64)
        steps = np.diff(grey, n=2, axis=1).reshape(-1, grey.shape[2])
        steps[~np.isfinite(steps)] = 0
        noise = np.abs(steps).sum(axis=0) / max(len(steps), 1) * np.sqrt(np.pi / 12)
        return np.vstack([noise, np.einsum("ni,nj->ij", steps, steps)])


class FocusPlanes:
    """The `Planes` of a stack: its focus channels as one grey value, aligned.

    Colour is the mean of red, green and blue. Channels are weighted to have equal noise, so
    that one which holds nothing else does not drown the others, and turned so that they do
    not cancel.
    """

    def __init__(
        self,
        stored: StoredStack,
        ranges: Sequence[ChannelRange],
        channels: Sequence[int],
        planes: Sequence[int],
        corrections: Corrections,
    ) -> None:
        self.depth = len(planes)
        self.shape = stored.layout.plane_shape
        self._stored = stored
        self._planes = planes
        self._corrections = corrections
        self._ranges = {channel: ranges[channel] for channel in channels if ranges[channel].span}
        total = sum(limits.clearness for limits in self._ranges.values())
        self._weights = {c: limits.clearness / total for c, limits in self._ranges.items()}

    def read(self, z: int, window: Window) -> GreyPlane:
        """Read part of plane `z`."""
        z = self._planes[z]
        grey, valid = self._aligned(z, window)
        if self._stored.dtype.kind == "f" and not (finite := np.isfinite(grey)).all():
            valid = finite if valid is None else valid & finite
            around = window.grown(gaussian_reach(_PATCHING_SIGMA), self.shape)
            grey = _patched(self._aligned(z, around)[0])[window.within(around)]
        if self._stored.dtype.kind == "f" or self._stored.dtype.itemsize > 2:
            np.clip(grey, -_GREY_LIMIT, _GREY_LIMIT, out=grey)
        return GreyPlane(np.ascontiguousarray(grey), valid)

    def _aligned(self, z: int, window: Window) -> tuple[Array, Array | None]:
        if not self._corrections.moves(z):
            return self._grey(z, window), None
        from .alignment.warp import warp_window

        transform = self._corrections.transforms[z]
        return warp_window(partial(self._grey, z), transform, window, self.shape)

    def _grey(self, z: int, window: Window) -> Array:
        pixels = self._stored.read(z, window)
        pixels = colour_samples(self._corrections.exposed(pixels, z, range(pixels.shape[2])))
        parts = (
            _scaled(pixels[:, :, channel], limits, self._weights[channel])
            for channel, limits in self._ranges.items()
        )
        grey = next(parts, None)
        if grey is None:
            return np.zeros(window.shape, np.float32)
        with np.errstate(invalid="ignore"):
            for part in parts:
                grey += part
        return grey


def _patched(grey: Array) -> Array:
    """Fill NaN and infinite pixels from their neighbours, so that a hole is no sharp edge."""
    finite = np.isfinite(grey)
    known = np.where(finite, np.clip(grey, -_GREY_LIMIT, _GREY_LIMIT), 0)
    support = np.maximum(gaussian(finite, _PATCHING_SIGMA), np.float32(1e-12))
    return np.where(finite, known, gaussian(known, _PATCHING_SIGMA) / support)


def _scaled(pixels: Array, limits: ChannelRange, weight: float) -> Array:
    """Map the mean of (Y, X, S) pixels from `limits` to [0, weight].

    Sums of integers are exact and are divided once, so every integer scale and offset of a
    stack gives the same bits.
    """
    count = pixels.shape[2]
    low, span = limits.low * count, limits.span * count / weight
    if limits.inverted:
        low, span = limits.high * count, -span
    if count == 3 and pixels.dtype == np.uint8 and pixels.flags.c_contiguous:
        grey = np.empty(pixels.shape[:2], np.float32)
        flat = pixels.reshape(-1).view()
        flat.flags.writeable = False  # One compiled signature serves all callers.
        _scale_rgb(flat, np.float32(low), np.float32(span), grey.reshape(-1))
        return grey
    with np.errstate(invalid="ignore", over="ignore"):
        total = pixels[:, :, 0].astype(working_dtype(pixels.dtype), order="C")
        for sample in range(1, count):
            total += pixels[:, :, sample]
        total -= low
        total /= span
        return total.astype(np.float32, copy=False)


@kernel
def _scale_rgb(rgb: Array, low: np.float32, span: np.float32, grey: Array) -> None:
    for i in range(grey.size):
        total = np.float32(rgb[3 * i]) + np.float32(rgb[3 * i + 1]) + np.float32(rgb[3 * i + 2])
        grey[i] = (total - low) / span
