"""FMI_w: the fast feature mutual information of Haghighat and Razian, on wavelet features."""

import math
from functools import cache

import numpy as np

from ..base.arrays import Array
from ..base.jit import kernel
from ..base.run import Run
from .inputs import Levels
from .tiling import Quality, map_tiles, silent, strips

_TAPS = 102


def fmi_w(levels: Levels, run: Run) -> Quality:
    """The mean normalised mutual information of all 3×3 windows of the wavelet bands."""
    fused = _features(levels.fused, run)
    total = 0.0
    for source, part in levels.sources(run):
        tiles = map_tiles(_local_information, [_features(source, run), fused], 1, part)
        total += sum(float(tile.sum()) for _, tile in tiles)
    return Quality(total / (levels.count * (fused.shape[0] - 2) * (fused.shape[1] - 2)))


@cache
def meyer_filters() -> Array:
    """MATLAB's low-pass and high-pass discrete Meyer filters. PyWavelets' are shorter."""
    k = np.arange(-512, 512)
    t = np.clip(6 * np.abs(k) / 1024 - 1, 0, 1)
    response = np.cos(np.pi / 2 * t**4 * (35 - 84 * t + 70 * t**2 - 20 * t**3))
    taps = np.sum(response * np.cos(2 * np.pi * np.outer(np.arange(-50, 51), k) / 1024), axis=1)
    low = np.concatenate([[0], taps * np.sqrt(2) / taps.sum()])
    return np.stack([low, low[::-1] * (-1) ** np.arange(1, _TAPS + 1)])


def _features(image: Array, run: Run) -> Array:
    """The four bands of one wavelet level in one array, scaled to [0, 1]."""
    bands = _split_columns(_split_columns(image.T, run).T, run)
    # The published layout has the two mixed bands the other way round.
    (low_low, upper_right), (lower_left, _) = (np.hsplit(half, 2) for half in np.vsplit(bands, 2))
    for rows in strips(low_low.shape, run):
        upper_right[rows], lower_left[rows] = lower_left[rows].copy(), upper_right[rows].copy()
    bands -= bands.min()
    bands /= bands.max() or 1
    return bands


def _split_columns(image: Array, run: Run) -> Array:
    """Filter and halve each column: the low band above the high band."""
    length = (len(image) + _TAPS - 1) // 2
    mirrored = np.pad(np.arange(len(image)), _TAPS - 1, mode="symmetric")
    bands = np.empty((2 * length, image.shape[1]))

    def split(columns: slice) -> None:
        block = np.ascontiguousarray(image[mirrored, columns], np.float64)
        bands[:, columns] = _filter_and_halve(block, meyer_filters(), length)

    for _ in silent(run).map(split, list(strips(image.T.shape, run))):
        pass
    return bands


@kernel
def _filter_and_halve(padded: Array, filters: Array, length: int) -> Array:
    bands = np.zeros((2 * length, padded.shape[1]))
    for i in range(length):
        low, high = bands[i], bands[length + i]
        for j in range(_TAPS):
            row, low_tap, high_tap = padded[2 * i + _TAPS - j], filters[0, j], filters[1, j]
            for x in range(len(row)):
                low[x] += low_tap * row[x]
                high[x] += high_tap * row[x]
    return bands


def _local_information(source: Array, fused: Array) -> Array:
    return _score_windows(np.ascontiguousarray(source), np.ascontiguousarray(fused))


@kernel
def _score_windows(source: Array, fused: Array) -> Array:
    """The score of the window around each pixel, and 0 on the border, where none fits."""
    scores = np.zeros(source.shape)
    p, q, log_p, log_q = np.empty(9), np.empty(9), np.empty(9), np.empty(9)
    for y in range(source.shape[0] - 2):
        for x in range(source.shape[1] - 2):
            identical = True
            for i in range(9):
                p[i], q[i] = source[y + i % 3, x + i // 3], fused[y + i % 3, x + i // 3]
                identical &= p[i] == q[i]
            scores[y + 1, x + 1] = 1.0 if identical else _information(p, q, log_p, log_q)
    return scores


@kernel
def _to_distribution(p: Array, log_p: Array) -> tuple[float, float]:
    """Turn nine values into probabilities in place, and return their entropy and deviation."""
    least = p[0]
    for i in range(9):
        least = min(least, p[i])
    total = 0.0
    for i in range(9):
        total += p[i] - least
    entropy = first = second = 0.0
    for i in range(9):
        p[i] = (p[i] - least) / total if total > 0 else 1 / 9
        log_p[i] = math.log(p[i]) if p[i] > 0 else 0.0
        entropy -= p[i] * log_p[i]
        first += (i + 1) * p[i]
        second += (i + 1) ** 2 * p[i]
    return entropy, math.sqrt(max(second - first**2, 0.0))


@kernel
def _information(p: Array, q: Array, log_p: Array, log_q: Array) -> float:
    """The normalised mutual information of two windows.

    Their joint distribution is taken to be φ K + (1 − φ) p q, where K is the most dependent
    one with these marginals, and φ gives it the windows' correlation.
    """
    entropy_p, deviation_p = _to_distribution(p, log_p)
    entropy_q, deviation_q = _to_distribution(q, log_q)
    pq = pp = qq = 0.0
    for i in range(9):
        pq += (p[i] - 1 / 9) * (q[i] - 1 / 9)
        pp += (p[i] - 1 / 9) ** 2
        qq += (q[i] - 1 / 9) ** 2
    if pq == 0 or deviation_p == 0 or deviation_q == 0:
        return 0.0

    covariance = below_p = 0.0
    for i in range(8):
        below_p += p[i]
        below_q = 0.0
        for j in range(8):
            below_q += q[j]
            bound = min(below_p, below_q) if pq > 0 else max(below_p + below_q - 1, 0.0)
            covariance += bound - below_p * below_q
    if covariance == 0:
        return 0.0
    phi = pq / math.sqrt(pp * qq) * deviation_p * deviation_q / covariance

    # The entropy of (1 − φ) p q has a closed form. K is zero but on a staircase of at most
    # 17 cells, which pairs off p's mass with q's, so only those cells need correcting.
    separate = entropy_p + entropy_q
    log_rest = math.log(abs(1 - phi)) if phi != 1 else 0.0
    joint = (1 - phi) * (separate - log_rest)
    i, j, step = (0, 0, 1) if pq > 0 else (0, 8, -1)
    left_p, left_q = p[i], q[j]
    while True:
        mass = min(left_p, left_q)
        if mass > 0:
            independent = (1 - phi) * p[i] * q[j]
            cell = independent + phi * mass
            joint += independent * (log_rest + log_p[i] + log_q[j])
            joint -= cell * math.log(abs(cell)) if cell != 0 else 0.0
        if left_p <= left_q:
            i += 1
            if i == 9:
                break
            left_p, left_q = p[i], left_q - mass
        else:
            j += step
            if not 0 <= j < 9:
                break
            left_p, left_q = left_p - mass, q[j]
    return 2 * (separate - joint) / separate
