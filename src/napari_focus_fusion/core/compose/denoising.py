"""Turning down noise whose variance is known, in the DCT of overlapping blocks.

Each 8 × 8 block is written as cosines, on opponent colour axes (Yu and Sapiro, 2011). With e the
square of a coefficient over the noise's variance, and ē the mean of e among its four neighbours
in frequency, a coefficient is noise if e + 2ē is under about 12. Texture has strong neighbours,
and so keeps its faint parts. Nothing is added or sharpened, and some of the noise stays, since a
picture without any looks like plastic.
"""

from functools import cache
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..base.jit import kernel
from ..base.simd import LANES, load, maximum, minimum, multiply_add, splat, store

SIDE = 8
"""The side of a block. Windows must start at its multiples."""
_NOISE_KEPT = 0.15
# A coefficient is removed below the first score, and kept above the second.
_SCORES = (8.5, 15.5)
# One strong neighbour must not carry a coefficient alone.
_LARGEST_SUPPORT = 12.0
# Every row starts a row of blocks, this many columns further right than the last.
_STAGGER = 3


def noise_in(picture: Array, variance: Array) -> Array:
    """What to take from an (S, Y, X) picture whose noise has `variance`, given at half its size."""
    rows, columns = picture.shape[1:]
    groups = -(-(columns + SIDE) // (SIDE * LANES)) * LANES + 1
    padding = ((SIDE, SIDE), (SIDE, groups * SIDE - columns - SIDE))
    at_centres = np.clip(np.arange(rows + SIDE) - SIDE // 2, 0, rows - 1) // 2
    starts = np.arange(groups) * SIDE + np.arange(rows + SIDE)[:, None] * _STAGGER % SIDE
    precision = 1 / variance[at_centres[:, None], np.clip(starts - SIDE // 2, 0, columns - 1) // 2]
    axes, noise = _cosines(len(picture)), np.zeros_like(picture)
    for axis in axes:
        # As (Y, column within a block, block), so that neighbouring blocks fill the lanes.
        values = np.pad(sum(map(np.multiply, axis, picture)), padding, "symmetric")
        values = np.ascontiguousarray(values.reshape(-1, groups, SIDE).transpose(0, 2, 1))
        found = np.zeros_like(values)
        _add_noise(values, precision, _cosines(SIDE), found)
        found = found.transpose(0, 2, 1).reshape(-1, groups * SIDE)[SIDE:-SIDE, SIDE:][:, :columns]
        for weight, target in zip(axis, noise, strict=True):
            target += weight * np.float32((1 - _NOISE_KEPT) / SIDE) * found
    return noise


@cache
def _cosines(count: int) -> Array:
    """The orthonormal DCT-II. For three colours its rows are the opponent axes."""
    waves = np.cos(np.pi / count * np.outer(np.arange(count), np.arange(count) + 0.5))
    return (waves / np.linalg.norm(waves, axis=1, keepdims=True)).astype(np.float32)


@kernel
def _add_noise(values: Array, precision: Array, cosines: Array, found: Array) -> None:
    block, other = (
        np.empty((SIDE, SIDE, LANES), np.float32),
        np.empty((SIDE, SIDE, LANES), np.float32),
    )
    for top in range(len(precision)):
        shift = top * _STAGGER % SIDE
        for first in range(0, precision.shape[1] - 1, LANES):
            for y in range(SIDE):
                for x in range(SIDE):
                    at = (top + y, (x + shift) % SIDE, first + (x + shift) // SIDE)
                    store(block, (y, x), load(values, at))
            _transform(block, cosines, other)
            _transform(other, cosines, block)
            _keep_noise(block, precision[top, first : first + LANES], other)
            _transform_back(block, cosines, other)
            _transform_back(other, cosines, block)
            for y in range(SIDE):
                for x in range(SIDE):
                    at = (top + y, (x + shift) % SIDE, first + (x + shift) // SIDE)
                    store(found, at, load(found, at) + load(block, (y, x)))


@kernel
def _transform(block: Array, cosines: Array, turned: Array) -> None:
    """The DCT of the columns of a block, written as rows. Mirrored pixels share their weights."""
    for x in range(SIDE):
        for parity in range(2):
            sign = splat(np.float32(1 - 2 * parity))
            a = multiply_add(sign, load(block, (7, x)), load(block, (0, x)))
            b = multiply_add(sign, load(block, (6, x)), load(block, (1, x)))
            c = multiply_add(sign, load(block, (5, x)), load(block, (2, x)))
            d = multiply_add(sign, load(block, (4, x)), load(block, (3, x)))
            for k in range(parity, SIDE, 2):
                weights = cosines[k, 0], cosines[k, 1], cosines[k, 2], cosines[k, 3]
                store(turned, (x, k), _weighted_sum(weights, a, b, c, d))


@kernel
def _transform_back(block: Array, cosines: Array, turned: Array) -> None:
    for x in range(SIDE):
        for k in range(2):  # The even cosines, and then the odd ones.
            a, b = load(block, (k, x)), load(block, (k + 2, x))
            c, d = load(block, (k + 4, x)), load(block, (k + 6, x))
            for y in range(SIDE // 2):
                weights = cosines[k, y], cosines[k + 2, y], cosines[k + 4, y], cosines[k + 6, y]
                part = _weighted_sum(weights, a, b, c, d)
                if k:
                    even = load(turned, (x, y))
                    store(turned, (x, SIDE - 1 - y), even - part)
                    part = even + part
                store(turned, (x, y), part)


@kernel
def _weighted_sum(weights: tuple[float, ...], a: Any, b: Any, c: Any, d: Any) -> Any:
    total = multiply_add(splat(weights[1]), b, splat(weights[0]) * a)
    return multiply_add(splat(weights[3]), d, multiply_add(splat(weights[2]), c, total))


@kernel
def _keep_noise(block: Array, precision: Array, support: Array) -> None:
    """Leave of each coefficient the part that is noise. The mean is never noise."""
    zero, one, half = splat(np.float32(0)), splat(np.float32(1)), splat(np.float32(0.5))
    sure, slope = splat(np.float32(_SCORES[1])), splat(np.float32(1 / (_SCORES[1] - _SCORES[0])))
    unit, last = load(precision, (0,)), SIDE - 1
    for y in range(SIDE):
        for x in range(SIDE):
            energy = load(block, (y, x)) * load(block, (y, x)) * unit
            store(support, (y, x), minimum(energy, splat(np.float32(_LARGEST_SUPPORT))))
    # Or the brightness of a place would decide what is kept of its texture.
    store(support, (0, 0), splat(np.float32(_LARGEST_SUPPORT)))
    for y in range(SIDE):
        for x in range(SIDE):
            around = load(support, (abs(y - 1), x)) + load(support, (last - abs(last - y - 1), x))
            around = (
                around
                + load(support, (y, abs(x - 1)))
                + load(support, (y, last - abs(last - x - 1)))
            )
            value = load(block, (y, x))
            score = value * value * unit + half * around
            store(block, (y, x), value * minimum(maximum((sure - score) * slope, zero), one))
    store(block, (0, 0), zero)
