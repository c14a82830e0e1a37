"""From stored pixels of any dtype and channel count to the grey planes that methods see.

The range of each channel is found first, without the hot pixels that would falsify it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce

import numpy as np

from ..base import buffers
from ..base.arrays import Array, read_only, working_dtype
from ..base.jit import kernel
from ..base.run import Run
from ..base.window import Window
from ..filters import gaussian, gaussian_reach
from ..stack.planes import GreyPlane, sample_crops, sample_planes
from ..stack.reading import Corrections, StoredStack, colour_samples
from ..stack.warp import warp_window

# Planes that did not set the scale may pass it. The bound keeps their squares finite.
_GREY_LIMIT = 1e4
_PATCHING_SIGMA = 2.0


@dataclass(frozen=True)
class ChannelRange:
    """The values of one channel.

    Attributes
    ----------
    low, high
        The lowest and highest value, leaving out hot pixels and cosmic rays.
    noise
        The standard deviation of the noise; only measured if there are several channels.
    inverted
        Whether it is dark where the clearest channel is bright.
    hot
        The flat indexes of pixels that lie far above the range in every plane.
    """

    low: float
    high: float
    noise: float = 0.0
    inverted: bool = False
    hot: Array = field(default_factory=lambda: np.empty(0, np.int64))

    @property
    def span(self) -> float:
        """The width of the range, or 0 for a channel that is constant or has no finite pixel."""
        return max(self.high - self.low, 0.0)

    @property
    def clearness(self) -> float:
        """The range in units of the noise, up to 256."""
        return self.span and self.span / max(self.noise, self.span / 256)


def find_ranges(stored: StoredStack, planes: Sequence[int], run: Run) -> list[ChannelRange]:
    """Find the range of each channel from a few planes, or from all if those are blank."""
    sample = [planes[number] for number in sample_planes(len(planes))]
    extremes = np.array(list(run.map(lambda z: _extremes(stored, z, run), sample)))
    if not (extremes[:, 1] > extremes[:, 0]).any(axis=0).all() and len(planes) > len(sample):
        extremes = np.array(list(run.map(lambda z: _extremes(stored, z, run), planes)))
    low, (high, broad) = extremes[:, 0].min(axis=0), extremes[:, 1:].max(axis=0)
    ranges = [ChannelRange(float(a), float(b)) for a, b in zip(low, high, strict=True)]
    for channel, limits in enumerate(ranges):
        top = float(broad[channel])
        if limits.low < top < limits.low + limits.span / 2:
            above = partial(_above, stored, channel, 2 * top - limits.low)
            outliers = list(run.map(above, sample))
            hot = reduce(np.intersect1d, outliers)
            # A few that come and go are cosmic rays. Many are a specimen of fine specks.
            if hot.size or sum(map(len, outliers)) <= len(sample):
                ranges[channel] = replace(limits, high=top, hot=hot)
    return ranges if len(ranges) == 1 else _compared(ranges, stored, sample, run)


def clearest(ranges: Sequence[ChannelRange]) -> int:
    """The channel that stands out most from its noise."""
    return int(np.argmax([limits.clearness for limits in ranges]))


def channel_weights(ranges: Sequence[ChannelRange], channels: Sequence[int]) -> dict[int, float]:
    """The shares in the grey value of those `channels` that are not constant."""
    total = sum(ranges[channel].clearness for channel in channels)
    return {c: ranges[c].clearness / total for c in channels if ranges[c].span}


def _extremes(stored: StoredStack, z: int, run: Run) -> Array:
    """(3, C): a plane's lowest and highest finite values, and the highest that is no speck."""
    extremes = np.full((3, stored.layout.size("C")), [[np.inf], [-np.inf], [-np.inf]])
    for tile in stored.whole.tiles(stored.piece_side):
        run.check()
        pixels = colour_samples(stored.read(z, tile))
        for channel, (low, high, broad) in enumerate(extremes.T):
            values = pixels[:, :, channel]
            upper, lower = values[:-2:4], values[2::4]
            common = np.minimum(np.minimum(upper[:, :-2], upper[:, 2:]), lower[:, 1:-1])
            if (values := _finite(values)).size:
                low, high = min(low, float(values.min())), max(high, float(values.max()))
            if (common := _finite(common)).size:
                broad = max(broad, float(common.max()))
            extremes[:, channel] = low, high, broad
    return extremes


def _finite(values: Array) -> Array:
    if values.dtype.kind != "f" or (finite := np.isfinite(values)).all():
        return values
    return values[finite]


def _above(stored: StoredStack, channel: int, bound: float, z: int) -> Array:
    """The flat indexes of a plane's pixels that pass `bound`."""
    found = []
    for tile in stored.whole.tiles(stored.piece_side):
        passes = colour_samples(stored.read(z, tile))[:, :, channel] > bound
        rows, columns, _ = np.nonzero(passes)
        found.append((tile.top + rows) * stored.whole.right + tile.left + columns)
    return np.concatenate(found)


def _compared(
    ranges: list[ChannelRange], stored: StoredStack, sample: list[int], run: Run
) -> list[ChannelRange]:
    """Add what weighs channels against one another."""
    moments = np.array(list(run.map(partial(_detail_moments, stored, ranges), sample)))
    noise, products = np.median(moments[:, 0], axis=0), moments[:, 1:].sum(axis=0)
    ranges = [replace(each, noise=float(sigma)) for each, sigma in zip(ranges, noise, strict=True)]
    lead = clearest(ranges)
    opposed = products[lead] < -0.3 * np.sqrt(products[lead, lead] * products.diagonal())
    return [replace(each, inverted=bool(flag)) for each, flag in zip(ranges, opposed, strict=True)]


def _detail_moments(stored: StoredStack, ranges: list[ChannelRange], z: int) -> Array:
    """A row of each channel's noise, above the (C, C) products of their second differences."""
    crops = sample_crops(partial(stored.read, z), stored.layout.plane_shape, stored.piece_side)
    with np.errstate(invalid="ignore", over="ignore"):
        grey = colour_samples(np.concatenate(crops)).mean(axis=3, dtype=np.float64)
        grey = np.minimum(grey, [limits.high for limits in ranges])
        steps = np.diff(grey, n=2, axis=1).reshape(-1, grey.shape[2])
        steps[~np.isfinite(steps)] = 0
        noise = np.abs(steps).sum(axis=0) / max(len(steps), 1) * np.sqrt(np.pi / 12)
        return np.vstack([noise, np.einsum("ni,nj->ij", steps, steps)])


class FocusPlanes:
    """The `Planes` of a stack: its focus channels as one grey value, aligned.

    Colour is the mean of red, green and blue. Channels are weighted to have equal noise, so
    that one which holds nothing else does not drown the others, and turned so that they do
    not cancel. Hot pixels take the median of their neighbours.
    """

    def __init__(
        self,
        stored: StoredStack,
        ranges: Sequence[ChannelRange],
        channels: Sequence[int],
        planes: Sequence[int],
        corrections: Corrections,
        ordered: bool,
    ) -> None:
        self.depth = len(planes)
        self.shape = corrections.shape or stored.layout.plane_shape
        self.positions, self.ordered = np.arange(self.depth, dtype=np.float32), ordered
        self.bin_side, self.piece_side = 1, stored.piece_side
        self._stored = stored
        self._planes = planes
        self._corrections = corrections
        self._ranges, self._weights = ranges, channel_weights(ranges, channels)
        hot = np.unique(np.concatenate([ranges[channel].hot for channel in channels]))
        self._hot = np.divmod(hot, stored.whole.right)

    def read(self, z: int, window: Window, needed: Array | None = None) -> GreyPlane:
        """Read part of plane `z`."""
        z = self._planes[z]
        grey, valid = self._aligned(z, window, needed)
        if self._stored.dtype.kind == "f" and not (finite := np.isfinite(grey)).all():
            valid = finite if valid is None else valid & finite
            around = window.grown(gaussian_reach(_PATCHING_SIGMA), self.shape)
            grey = _patched(self._aligned(z, around)[0])[window.within(around)]
        if self._stored.dtype.kind == "f" or self._stored.dtype.itemsize > 2:
            np.clip(grey, -_GREY_LIMIT, _GREY_LIMIT, out=grey)
        return GreyPlane(np.ascontiguousarray(grey), valid)

    def _aligned(
        self, z: int, window: Window, needed: Array | None = None
    ) -> tuple[Array, Array | None]:
        if not self._corrections.moves(z):
            return self._grey(z, window), None
        transform = self._corrections.transforms[z]
        return warp_window(
            partial(self._grey, z), transform, window, self._stored.whole.shape, needed=needed
        )

    def _grey(self, z: int, window: Window) -> Array:
        rows, columns = self._hot
        inside = (window.top <= rows) & (rows < window.bottom)
        inside &= (window.left <= columns) & (columns < window.right)
        if not inside.any():
            return self._mixed(z, window)
        around = window.grown(1, self._stored.whole.shape)
        grey = self._mixed(z, around)
        rows, columns = rows[inside] - around.top, columns[inside] - around.left
        down, across = np.mgrid[-1:2, -1:2].reshape(2, 9, 1)
        near = np.ravel_multi_index((rows + down, columns + across), grey.shape, mode="clip")
        grey[rows, columns] = np.sort(grey.take(near), axis=0)[4]
        return np.ascontiguousarray(grey[window.within(around)])

    def _mixed(self, z: int, window: Window) -> Array:
        pixels = colour_samples(self._stored.read(z, window))
        even = np.ones(pixels.shape[2:]), np.zeros(pixels.shape[2:])
        gain, offset = map(
            colour_samples, self._corrections.exposure(z, range(len(even[0]))) or even
        )
        parts = (
            _scaled(pixels[:, :, c], gain[c], offset[c], self._ranges[c], weight)
            for c, weight in self._weights.items()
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


def _scaled(
    pixels: Array, gain: Array, offset: Array, limits: ChannelRange, weight: float
) -> Array:
    """Map the mean of (Y, X, S) pixels, evenly exposed, from `limits` to [0, weight].

    Sums of integers are exact and are divided once, so every integer scale and offset of a
    stack gives the same bits.
    """
    count, work = pixels.shape[2], working_dtype(pixels.dtype)
    low, span = limits.low * count, limits.span * count / weight
    if limits.inverted:
        low, span = limits.high * count, -span
    low, gain = low - float(offset.sum()), gain.astype(work)
    if count == 3 and pixels.dtype == np.uint8:
        grey = buffers.empty(pixels.shape[:2])
        _scale_rgb(read_only(pixels).ravel(), gain, np.float32(low), np.float32(span), grey.ravel())
        return grey
    with np.errstate(invalid="ignore", over="ignore"):
        total = buffers.empty(pixels.shape[:2], work)
        np.multiply(pixels[:, :, 0], gain[0], out=total, dtype=work)
        for sample in range(1, count):
            total += pixels[:, :, sample] * gain[sample]
        total -= low
        total /= span
        return total.astype(np.float32, copy=False)


@kernel
def _scale_rgb(rgb: Array, gain: Array, low: np.float32, span: np.float32, grey: Array) -> None:
    red, green, blue = gain[0], gain[1], gain[2]
    for i in range(grey.size):
        total = rgb[3 * i] * red + rgb[3 * i + 1] * green + rgb[3 * i + 2] * blue
        grey[i] = (total - low) / span
