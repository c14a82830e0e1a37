"""The intensity range of each channel, and the hot pixels that would falsify it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce

import numpy as np

from ..base.arrays import Array
from ..base.run import Run
from ..stack.planes import sample_crops, sample_planes
from ..stack.reading import StoredStack, colour_samples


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
