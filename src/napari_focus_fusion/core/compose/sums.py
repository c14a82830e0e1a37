"""The sums over the planes, band by band, for one channel. `bands.py` has the formula."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array
from ..base.window import Window
from ..filters import gaussian
from .band_kernels import add_band, count_weights, find_claims, from_differences, split_and_compare
from .denoising import SIDE, noise_in
from .pyramid import WHITE_NOISE, add_doubled, from_bands, smoothed
from .signals import Signal

# Texture hides a seam: the correction of each coarser band is halved where it has this many times
# the energy of the selected image's finest band.
_MASKING = (4.0, 0.1, 0.05)
_AROUND_SIGMA = 1.3
_PART_OF_COARSER = 0.2
_NO_SHARE = np.zeros((0, 0), np.float32)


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


class Difference(NamedTuple):
    """A plane less the selected image.

    Attributes
    ----------
    whole
        For each band that is `compared`, where the plane has no hole nearby. None if it has none.
    """

    bands: list[Array]
    compared: list[Comparison]
    whole: list[Array] | None


class BandSums:
    """Sums of the planes' differences from the (Y, X, S) `selected` image.

    Since they are differences, the picture is that image, bit for bit, where all planes agree.
    There are `levels` bands, each (S, Y, X). The finest are weighed, with local means of the
    widths in `pools`.
    """

    def __init__(
        self, selected: Array, signal: Signal, pools: Sequence[float], levels: int
    ) -> None:
        self._selected, self._signal, self._pools = selected.copy(), signal, pools
        self._levels = levels
        values, self._holes = signal.scaled(selected, np.asarray(signal.zero))
        self._bands, count = smoothed(values, levels), len(values)
        self._units = [
            1 / (count * WHITE_NOISE[n] * signal.variance(self._bands[n + 1].mean(axis=0)))
            for n in range(len(pools))
        ]
        pairs = zip(self._split(self._bands), self._units, strict=True)
        self._energies = [squares * unit for (squares, _), unit in pairs]
        self._around = self._surroundings()
        self._totals = [np.zeros_like(band) for band in self._bands]
        self._shares = [np.zeros_like(band[0]) for band in self._bands[: len(pools)]]  # Σ m
        self._weights = [np.zeros((3, *unit.shape), np.float32) for unit in self._units]

    def difference(self, pixels: Array, inside: Array | None) -> Difference:
        """Take the selected image from a plane that has data `inside` (None: everywhere)."""
        values, holes = self._signal.scaled(pixels, self._selected)
        if inside is not None and not inside.all():
            values *= inside
            holes = ~inside if holes is None else holes | ~inside
        bands, compared = smoothed(values, self._levels), []
        for n, (plane, shared) in enumerate(self._split(bands)):
            from_differences(
                *(a.ravel() for a in (plane, shared, self._units[n], self._energies[n]))
            )
            compared.append(Comparison(plane, shared, self._energies[n], self._around[n]))
        if holes is None:
            return Difference(bands, compared, None)
        spread = smoothed(holes.astype(np.float32), len(self._pools))[1:]
        return Difference(bands, compared, [gaussian(part, 0.75) < 0.01 for part in spread])

    def add(
        self,
        difference: Difference,
        shares: Sequence[Array] | None,
        weights: Sequence[tuple[Array, Array]],
        room: Sequence[Array],
    ) -> None:
        """Add a plane, with its `shares` of the index map, and its weights times `room`."""
        for n, (band, total) in enumerate(zip(difference.bands, self._totals, strict=True)):
            if n >= len(weights):
                if shares is not None:
                    total += band * shares[n]
                continue
            free = room[n] if difference.whole is None else room[n] * difference.whole[n]
            gain, claim = np.empty((2, *free.shape), np.float32)
            sums = self._weights[n].reshape(3, -1)
            offered, divisor = weights[n]
            count_weights(offered.ravel(), divisor.ravel(), free.ravel(), gain.ravel(), sums)
            if shares is not None:
                find_claims(*(each.ravel() for each in (*difference.compared[n][:3], claim)))
            share = _NO_SHARE if shares is None else shares[n]
            add_band(total, band, gain, share, claim, self._shares[n])

    def change(self, part: Window, masked: bool) -> Array:
        """What to add to a part of the selected image, in its own units. It uses up the sums.

        If seams may be `masked`, those that run through texture are corrected less.
        """
        for n, (gains, divisors, _) in enumerate(self._weights):
            total, shares = self._totals[n], self._shares[n]
            add_band(total, self._bands[n], gains - divisors, _NO_SHARE, gains, shares)
            total /= add_doubled(shares, divisors)
        if masked:
            self._mask_seams()
        around = part.grown(SIDE, self._selected.shape, snap=SIDE)
        change = from_bands(self._totals)[:, *around.slices]
        if self._signal.noisy:
            _, divisors, squares = self._weights[0]
            variance = (1 + squares) / np.square(1 + divisors)
            variance /= self._units[0] * (len(change) * WHITE_NOISE[0])
            picture = from_bands(self._bands)[:, *around.slices]
            picture += change
            change -= noise_in(picture, variance[around.binned(2).slices])
        if self._holes is not None:
            change *= ~self._holes[around.slices]
        return change[:, *part.within(around)] * self._signal.scale

    def _mask_seams(self) -> None:
        """A wide correction would spread the blur around a narrow ridge over the ridge itself."""
        noise = 1 / self._units[0]
        # Eighth roots are averaged, so that the seam itself, a mere line, is no texture.
        roots = np.sqrt(np.sqrt(np.sqrt(np.maximum(self._energies[0] - 2, 0) * noise)))
        texture = np.square(np.square(np.square(gaussian(roots, 4.0))))
        levels = (smoothed(each, len(_MASKING) - 1) for each in (texture, noise))
        for n, (factor, detail, variance) in enumerate(zip(_MASKING, *levels, strict=True), 1):
            energy = gaussian(np.square(self._totals[n]).sum(axis=0), 1.0) + np.float32(1e-20)
            # What is as small as noise comes from averaging planes, and stays.
            quiet = variance * np.float32(3 * WHITE_NOISE[n] / WHITE_NOISE[0]) / energy
            self._totals[n] *= np.maximum(energy / (energy + factor * detail), np.minimum(quiet, 1))

    def _split(self, pyramid: list[Array]) -> list[list[Array]]:
        """Turn levels into bands b in place. For the weighed ones, the means of b² and b r."""
        found = []
        for n, (level, coarse) in enumerate(pairwise(pyramid)):
            if n >= len(self._pools):
                add_doubled(level, coarse, -1)
                continue
            means = np.empty((2, *coarse.shape[1:]), np.float32)
            split_and_compare(level, coarse, self._bands[n], means)
            found.append([gaussian(mean, self._pools[n]) for mean in means])
        return found

    def _surroundings(self) -> list[Array]:
        pairs = zip(self._energies, self._units, strict=True)
        wide = [gaussian(np.maximum(energy - 1, 0) / unit, _AROUND_SIGMA) for energy, unit in pairs]
        for coarse, fine in pairwise(reversed(wide)):
            add_doubled(fine, coarse, _PART_OF_COARSER)
        return list(map(np.multiply, wide, self._units))
