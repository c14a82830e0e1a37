"""The sums over the planes, band by band, for one channel. `bands.py` has the formula."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array
from ..base.jit import kernel
from ..base.window import Window
from ..filters import gaussian
from .denoising import SIDE, noise_in
from .pyramid import WHITE_NOISE, add_doubled, from_bands, halved, smoothed, to_bands
from .signals import Signal

LEVELS = 3
"""The number of bands. What is coarser follows the index map alone."""
_AROUND_SIGMA = 1.3
_PART_OF_COARSER = 0.2
NOISE_FLOOR = 3.0
"""Energies are compared after adding this many variances, so that noise alone picks no winner."""


class Comparison(NamedTuple):
    """One band of a plane (y) beside that of the selected image (r), at half the band's size.

    Attributes
    ----------
    plane, shared, selected
        The local means of y², y r and r², in units of the variance of the band's noise.
    around
        The mean of r² beyond noise over wider surroundings, with a part of the coarser bands'.
    """

    plane: Array
    shared: Array
    selected: Array
    around: Array


class BandSums:
    """Sums of the planes' differences from the (Y, X, S) `selected` image.

    Since they are differences, the picture is that image, bit for bit, where all planes agree.
    Bands are (S, Y, X). The finest are weighed, with local means of the widths in `pools`.
    """

    def __init__(self, selected: Array, signal: Signal, pools: Sequence[float]) -> None:
        self._selected, self._signal, self._pools = selected, signal, pools
        values, self._holes = signal.scaled(selected, signal.zero)
        pyramid, weighed = smoothed(values, LEVELS), range(len(pools))
        noise = [signal.variance(sum(pyramid[n + 1]) / len(values)) for n in weighed]
        self._units = [1 / (len(values) * WHITE_NOISE[n] * noise[n]) for n in weighed]
        self._bands = to_bands(pyramid)
        self._energies = [self._mean(n, self._bands[n], self._bands[n]) for n in weighed]
        self._around = self._surroundings()
        self._totals = [np.zeros_like(band) for band in self._bands]
        self._shares = [np.zeros_like(self._bands[n][0]) for n in weighed]  # Σ m
        self._weights = [np.zeros((3, *each.shape), np.float32) for each in noise]

    def difference(
        self, pixels: Array, inside: Array | None
    ) -> tuple[list[Array], list[Array] | None]:
        """The bands of a plane less the selected image, and where any holes are far away."""
        values, holes = self._signal.scaled(pixels, self._selected)
        if inside is not None and not inside.all():
            values *= inside
            holes = ~inside if holes is None else holes | ~inside
        bands = to_bands(smoothed(values, LEVELS))
        if holes is None:
            return bands, None
        spread = smoothed(holes.astype(np.float32), len(self._pools))[1:]
        return bands, [gaussian(part, 0.75) < 0.01 for part in spread]

    def compare(self, bands: Sequence[Array]) -> list[Comparison]:
        """Set a `difference` beside the selected image."""
        found = []
        for n, selected in enumerate(self._energies):
            shared = self._mean(n, bands[n], self._bands[n])
            plane = self._mean(n, bands[n], bands[n])
            plane += shared
            shared += selected
            plane += shared
            found.append(Comparison(plane, shared, selected, self._around[n]))
        return found

    def add(
        self,
        bands: Sequence[Array],
        shares: Sequence[Array] | None,
        compared: Sequence[Comparison],
        weights: Sequence[tuple[Array, Array]],
        room: Sequence[Array],
    ) -> None:
        """Add a `difference`, with its `shares` of the index map, and its weights times `room`."""
        for n, (band, total) in enumerate(zip(bands, self._totals, strict=True)):
            if n >= len(weights):
                if shares is not None:
                    total += band * shares[n]
                continue
            weight = np.zeros_like(band[0])
            if shares is not None:
                claim = np.empty_like(room[n])
                _claim(*(each.ravel() for each in (*compared[n][:3], claim)))
                add_doubled(weight, claim)
                weight *= shares[n]
                self._shares[n] += weight
            gain = np.empty_like(room[n])
            _count(*(a.ravel() for a in (*weights[n], room[n], gain)), _flat(self._weights[n]))
            _add_weighted(_flat(total), _flat(band), add_doubled(weight, gain).ravel())

    def change(self, part: Window) -> Array:
        """What to add to a part of the selected image, in its own units. It uses up the sums."""
        for n, (gains, divisors, _) in enumerate(self._weights):
            total, band = self._totals[n], self._bands[n]
            lift = add_doubled(np.zeros_like(band[0]), gains - divisors)
            _add_weighted(_flat(total), _flat(band), lift.ravel())
            total /= add_doubled(self._shares[n], divisors)
        around = part.grown(SIDE, self._selected.shape, snap=SIDE)
        change = from_bands(self._totals)[:, *around.slices]
        if self._signal.noisy:
            _, divisors, squares = self._weights[0]
            variance = (1 + squares) / np.square(1 + divisors)
            variance /= self._units[0] * (len(change) * WHITE_NOISE[0])
            picture = from_bands(self._bands)[:, *around.slices] + change
            change -= noise_in(picture, variance[around.binned(2).slices])
        if self._holes is not None:
            change *= ~self._holes[around.slices]
        return change[:, *part.within(around)] * self._signal.scale

    def _surroundings(self) -> list[Array]:
        pairs = zip(self._energies, self._units, strict=True)
        wide = [gaussian(np.maximum(energy - 1, 0) / unit, _AROUND_SIGMA) for energy, unit in pairs]
        for coarse, fine in pairwise(reversed(wide)):
            add_doubled(fine, coarse, _PART_OF_COARSER)
        return list(map(np.multiply, wide, self._units))

    def _mean(self, n: int, first: Array, second: Array) -> Array:
        product = np.empty_like(first[0])
        _summed_product(_flat(first), _flat(second), product.ravel())
        mean = gaussian(halved(product), self._pools[n])
        mean *= self._units[n]
        return mean


@kernel
def _claim(plane: Array, shared: Array, selected: Array, claim: Array) -> None:
    """The factor on m: low for a band that is only a faint copy of the selected image's."""
    zero, one, floor = np.float32(0), np.float32(1), np.float32(NOISE_FLOOR)
    for i in range(claim.size):
        own, chosen, both = plane[i] + floor, selected[i] + floor, max(shared[i], zero)
        ratio = min(max(own / chosen, np.float32(0.03)), one)
        copy = min(np.float32(3) * (both / own) * (both / chosen), one)
        claim[i] = one - copy * (one - ratio * ratio * ratio)


def _flat(layers: Array) -> Array:
    return layers.reshape(len(layers), -1)


@kernel
def _count(gain: Array, divisor: Array, room: Array, used: Array, sums: Array) -> None:
    """Add to Σ w h, Σ w h² and Σ (w h)²."""
    gains, divisors, squares = sums[0], sums[1], sums[2]
    for i in range(used.size):
        used[i] = gain[i] * room[i]
    for i in range(used.size):
        gains[i] += used[i]
        squares[i] += used[i] * used[i]
    for i in range(used.size):
        divisors[i] += divisor[i] * room[i]


@kernel
def _summed_product(first: Array, second: Array, out: Array) -> None:
    a, b = first[0], second[0]
    for i in range(out.size):
        out[i] = a[i] * b[i]
    for n in range(1, len(first)):
        a, b = first[n], second[n]
        for i in range(out.size):
            out[i] += a[i] * b[i]


@kernel
def _add_weighted(totals: Array, bands: Array, weight: Array) -> None:
    for n in range(len(totals)):
        total, band = totals[n], bands[n]
        for i in range(weight.size):
            total[i] += weight[i] * band[i]
