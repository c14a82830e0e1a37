"""The loops of `sums.py`. They work a row at a time, which keeps their steps in the cache."""

import numpy as np

from ..base.arrays import Array
from ..base.jit import kernel
from .pyramid import double_row, halve_row

NOISE_FLOOR = 3.0
"""Energies are compared after adding this many variances, so that noise alone picks no winner."""
_RING = 8
_FEATHER = 0.23


@kernel
def split_and_compare(level: Array, coarse: Array, other: Array, means: Array) -> None:
    """Turn an (S, Y, X) `level` into its band b, in place, and fill in `means` at half the size.

    They are those of b² and of b times the `other` band, summed over S.
    """
    count, rows, columns = level.shape
    rings = np.empty((2, _RING, columns), np.float32)
    line, wide = np.empty(columns + 5, np.float32), np.empty(columns + 5, np.float32)
    done = 0
    for y in range(rows):
        squares, products = rings[0, y % _RING], rings[1, y % _RING]
        squares[:], products[:] = 0, 0
        for n in range(count):
            double_row(coarse[n], y, line, wide)
            band, beside = level[n, y], other[n, y]
            for x in range(columns):
                band[x] -= wide[x]
            for x in range(columns):
                squares[x] += band[x] * band[x]
                products[x] += band[x] * beside[x]
        while done < means.shape[1] and min(2 * done + 2, rows - 1) <= y:
            for n in range(2):
                halve_row(rings[n], done, rows, line, means[n, done])
            done += 1


@kernel
def from_differences(squares: Array, products: Array, units: Array, selected: Array) -> None:
    """Turn the means of d² and d r into those of y² and y r, where y = r + d, in `units`."""
    for i in range(squares.size):
        across = products[i] * units[i]
        products[i] = selected[i] + across
        squares[i] = squares[i] * units[i] + across + products[i]


@kernel
def find_shares(index: Array, z: int, share: Array, half: Array) -> None:
    """Where an index map names plane `z`: feathered by a pixel, and at half the size."""
    rows, columns = index.shape
    side, middle = np.float32(_FEATHER), np.float32(1 - 2 * _FEATHER)
    ring, line = np.empty((_RING, columns), np.float32), np.empty(columns + 5, np.float32)
    inner, filled = line[1:], 0
    for y in range(rows):
        while filled < min(y + 3, rows):
            planes, own = index[filled], ring[filled % _RING]
            for x in range(columns):
                own[x] = np.float32(planes[x] == np.uint16(z))
            filled += 1
        above, below = ring[max(y - 1, 0) % _RING], ring[min(y + 1, rows - 1) % _RING]
        here, out = ring[y % _RING], share[y]
        for x in range(columns):
            inner[x] = side * (above[x] + below[x]) + middle * here[x]
        line[0], inner[columns] = inner[0], inner[columns - 1]
        for x in range(columns):
            out[x] = side * (line[x] + line[x + 2]) + middle * line[x + 1]
        if y % 2 == 0:
            halve_row(ring, y // 2, rows, line, half[y // 2])


@kernel
def find_claims(plane: Array, shared: Array, selected: Array, claim: Array) -> None:
    """The factor on m: low for a faint copy of the selected image's band, high for a strong one."""
    zero, one, floor = np.float32(0), np.float32(1), np.float32(NOISE_FLOOR)
    for i in range(claim.size):
        own, chosen, both = plane[i] + floor, selected[i] + floor, max(shared[i], zero)
        unit = one / chosen
        ratio = min(max(own * unit, np.float32(0.2)), np.float32(1.5))
        cube = ratio * ratio * ratio
        copy = min(np.float32(3) * (both / own) * (both * unit), one)
        claim[i] = one - copy * (one - cube * cube)


@kernel
def count_weights(gain: Array, divisor: Array, room: Array, used: Array, sums: Array) -> None:
    """Write w h times `room` to `used`, and add to Σ w h, Σ w h² and Σ (w h)²."""
    gains, divisors, squares = sums[0], sums[1], sums[2]
    for i in range(used.size):
        used[i] = gain[i] * room[i]
    for i in range(used.size):
        gains[i] += used[i]
        squares[i] += used[i] * used[i]
    for i in range(used.size):
        divisors[i] += divisor[i] * room[i]


@kernel
def add_band(
    total: Array, band: Array, gain: Array, share: Array, claim: Array, shares: Array
) -> None:
    """Add (m + w h) times an (S, Y, X) band to `total`, and m to `shares`.

    `gain` is w h, and m is `share` times `claim`; both have half the size. `share` may be empty.
    """
    columns = band.shape[2]
    scratch = np.empty((3, columns + 5), np.float32)
    line, weight, wide = scratch[0], scratch[1], scratch[2]
    for y in range(band.shape[1]):
        double_row(gain, y, line, weight)
        if len(share) and _any(share[y]):
            double_row(claim, y, line, wide)
            own, sums = share[y], shares[y]
            for x in range(columns):
                weight[x] += own[x] * wide[x]
                sums[x] += own[x] * wide[x]
        if _any(weight[:columns]):
            for n in range(len(band)):
                source, target = band[n, y], total[n, y]
                for x in range(columns):
                    target[x] += weight[x] * source[x]


@kernel
def _any(row: Array) -> bool:
    found = False
    for x in range(row.size):
        found |= row[x] != 0
    return found
