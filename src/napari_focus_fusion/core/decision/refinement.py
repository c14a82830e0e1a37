"""A weighted median of heights that follows the image's own edges."""

import numpy as np

from ..base.arrays import Array
from ..base.jit import kernel
from ..base.run import Run

_SIDE = 5
_FALLOFF = 0.8
_HALVINGS = 7
_PIECE = 256
_ROWS_AT_ONCE = 128


def guided_median(height: Array, weight: Array, guide: Array, contrast: float, run: Run) -> Array:
    """Replace each height by the weighted median of the 5 × 5 around it.

    A neighbour counts by its `weight`, less the further away it is, and less the more its
    `guide` value differs from the pixel's, in units of `contrast`. Heights within a plane of the
    median are then averaged, which takes noise out of slopes but leaves steps.
    """
    out = np.empty(height.shape, np.float32)
    reach, last = _SIDE // 2, len(height) - 1

    def refine(top: int) -> None:
        target = out[top : top + _ROWS_AT_ONCE]
        rows = np.arange(top - reach, top + len(target) + reach).clip(0, last)
        sides = ((0, 0), (reach, reach))
        heights, weights, greys = (np.pad(a[rows], sides, "edge") for a in (height, weight, guide))
        _guided_median(heights, weights, greys, np.float32(1 / contrast), target)

    list(run.map(refine, range(0, len(out), _ROWS_AT_ONCE)))
    return out


@kernel
def _guided_median(
    height: Array, weight: Array, guide: Array, sharpness: np.float32, out: Array
) -> None:
    one, half, reach = np.float32(1), np.float32(0.5), _SIDE // 2
    heights = np.empty((_SIDE**2, _PIECE), np.float32)
    weights = np.empty((_SIDE**2, _PIECE), np.float32)
    low, high = np.empty(_PIECE, np.float32), np.empty(_PIECE, np.float32)
    middle, total = np.empty(_PIECE, np.float32), np.empty(_PIECE, np.float32)
    part = np.empty(_PIECE, np.float32)
    for y in range(out.shape[0]):
        for left in range(0, out.shape[1], _PIECE):
            count = min(_PIECE, out.shape[1] - left)
            centre = guide[y + reach, left + reach :]
            low[:], high[:], total[:] = np.inf, -np.inf, 0
            for tap in range(_SIDE**2):
                row, column = y + tap // _SIDE, left + tap % _SIDE
                source, belief, grey = (
                    height[row, column:],
                    weight[row, column:],
                    guide[row, column:],
                )
                h, w = heights[tap], weights[tap]
                squared = (row - y - reach) ** 2 + (column - left - reach) ** 2
                nearness = np.float32(_FALLOFF**squared)
                for x in range(count):
                    unlike = (grey[x] - centre[x]) * sharpness
                    w[x] = nearness * belief[x] / (one + unlike * unlike)
                for x in range(count):
                    h[x] = source[x]
                    low[x], high[x] = min(low[x], h[x]), max(high[x], h[x])
                    total[x] += w[x]
            # Halving the range finds the median of many pixels at once, which sorting cannot.
            for _ in range(_HALVINGS):
                for x in range(count):
                    middle[x], part[x] = half * (low[x] + high[x]), 0
                for tap in range(_SIDE**2):
                    h, w = heights[tap], weights[tap]
                    for x in range(count):
                        part[x] += w[x] * np.float32(h[x] <= middle[x])
                for x in range(count):
                    below, old_low, old_high = part[x] >= half * total[x], low[x], high[x]
                    low[x] = old_low if below else middle[x]
                    high[x] = middle[x] if below else old_high
            for x in range(count):
                middle[x], part[x], total[x] = half * (low[x] + high[x]), 0, 1e-30
                high[x] = one / (one + high[x] - low[x])
            for tap in range(_SIDE**2):
                h, w = heights[tap], weights[tap]
                for x in range(count):
                    offset = h[x] - middle[x]
                    share = w[x] * max(one - abs(offset) * high[x], np.float32(0))
                    part[x] += share * offset
                    total[x] += share
            target = out[y, left:]
            for x in range(count):
                target[x] = middle[x] + part[x] / total[x]
