"""From stored pixels of any dtype and channel count to the grey planes that methods see."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..base.arrays import Array, read_only, working_dtype
from ..base.jit import kernel
from ..base.window import Window
from ..filters import gaussian, gaussian_reach
from ..stack.planes import GreyPlane
from ..stack.reading import Corrections, StoredStack, colour_samples
from ..stack.warp import warp_window
from .ranges import ChannelRange

# Planes that did not set the scale may pass it. The bound keeps their squares finite.
_GREY_LIMIT = 1e4
_PATCHING_SIGMA = 2.0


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
    ) -> None:
        self.depth = len(planes)
        self.shape = corrections.shape or stored.layout.plane_shape
        self.positions = np.arange(self.depth, dtype=np.float32)
        self.bin_side, self.piece_side = 1, stored.piece_side
        self._stored = stored
        self._planes = planes
        self._corrections = corrections
        self._ranges = {channel: ranges[channel] for channel in channels if ranges[channel].span}
        total = sum(limits.clearness for limits in self._ranges.values())
        hot = np.unique(np.concatenate([ranges[channel].hot for channel in channels]))
        self._hot = np.divmod(hot, stored.whole.right)
        self._weights = {c: limits.clearness / total for c, limits in self._ranges.items()}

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
            _scaled(pixels[:, :, c], gain[c], offset[c], limits, self._weights[c])
            for c, limits in self._ranges.items()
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
        grey = np.empty(pixels.shape[:2], np.float32)
        _scale_rgb(read_only(pixels).ravel(), gain, np.float32(low), np.float32(span), grey.ravel())
        return grey
    with np.errstate(invalid="ignore", over="ignore"):
        total = np.multiply(pixels[:, :, 0], gain[0], dtype=work, order="C")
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
