"""The shift that remains between two planes, measured in small cells.

In each cell the difference `D` of the planes is explained by their mean `M`:

    D ≈ −u·∇M + s ∇²M + g M + o

`u` is the shift. The other terms take up a change of blur, of gain and of offset, which would
otherwise pass for motion.
"""

from typing import NamedTuple

import cv2
import numpy as np

from ..arrays import Array
from ..jit import kernel

CELL = 16

_MARGIN = 3
"""Smoothing has mixed mirrored pixels into this many rows at each edge."""

_PIXELS_PER_SAMPLE = 12.0
"""After smoothing, this many pixels make one independent sample."""

_BEST_PRECISION = 0.02
"""No cell is trusted to better than this many pixels, so that none can outvote the rest."""

_SPLINE_AT_REST = np.array([1, 4, 1], np.float32) / 6

# The terms of the regression, and the gradient of the difference.
_ONE, _MEAN, _LAPLACIAN, _MEAN_Y, _MEAN_X, _DIFFERENCE, _DIFFERENCE_Y, _DIFFERENCE_X = range(8)
_TERMS = 8


class Cells(NamedTuple):
    """One row for each cell that has data, in pixels of the level."""

    centres: Array
    """``(n, 2)``."""
    shifts: Array
    """``(n, 2)``: how much further the second plane has moved."""
    information: Array
    """``(n, 2, 2)``: the inverse covariance of each shift. An edge informs in one direction."""
    likeness: Array
    """``(n,)``: the correlation of the two planes' gradients."""
    blur: Array


def measure_cells(fixed: Array, moving: Array, transform: Array) -> Cells:
    """Compare `fixed` at each `x` with `moving` at ``transform @ x``."""
    rows, columns = (
        np.linspace(_MARGIN, side - _MARGIN, max(round(side / CELL), 1) + 1).astype(np.int64)
        for side in fixed.shape
    )
    fixed = cv2.sepFilter2D(fixed, -1, _SPLINE_AT_REST, _SPLINE_AT_REST)
    table = _fit_cells(fixed, _sample(moving, transform), rows, columns)
    table = table[np.isfinite(table).all(axis=1)]
    return Cells(
        table[:, :2], table[:, 2:4], table[:, 4:8].reshape(-1, 2, 2), table[:, 8], table[:, 9]
    )


@kernel
def _spline_weights(t: float) -> tuple[float, float, float, float]:
    s = 1 - t
    return s * s * s / 6, 2 / 3 - t * t * (1 - t / 2), 2 / 3 - s * s * (1 - s / 2), t * t * t / 6


@kernel
def _sample(image: Array, transform: Array) -> Array:
    """Sample with a cubic B-spline, NaN outside.

    It blurs alike at every fraction of a pixel and has almost no phase error. The kernels of
    OpenCV misjudge small shifts by several percent, which adds up along a stack.
    """
    height, width = image.shape
    out = np.full(image.shape, np.nan, np.float32)
    for row in range(height):
        for column in range(width):
            y = transform[0, 0] * row + transform[0, 1] * column + transform[0, 2]
            x = transform[1, 0] * row + transform[1, 1] * column + transform[1, 2]
            if not (2 <= y <= height - 3 and 2 <= x <= width - 3):
                continue
            top, left = int(y), int(x)
            down = _spline_weights(y - top)
            a, b, c, d = _spline_weights(x - left)
            # Unsigned indexes spare the test for negative ones.
            x0, x1, x2, x3 = (
                np.uint32(left - 1),
                np.uint32(left),
                np.uint32(left + 1),
                np.uint32(left + 2),
            )
            total = 0.0
            for i in range(4):
                j = np.uint32(top - 1 + i)
                total += down[i] * (
                    a * image[j, x0] + b * image[j, x1] + c * image[j, x2] + d * image[j, x3]
                )
            out[row, column] = total
    return out


@kernel
def _fit_cells(a: Array, b: Array, rows: Array, columns: Array) -> Array:
    """One row for each cell: centre, shift, information and likeness; NaN if it has none."""
    table = np.full((len(rows) - 1, len(columns) - 1, 10), np.nan)
    terms = np.zeros((_TERMS, a.shape[1]))
    products = np.empty((_TERMS, _TERMS, a.shape[1]))
    moments = np.empty((_TERMS, _TERMS))
    for i in range(len(rows) - 1):
        products.fill(0)
        for row in range(rows[i], rows[i + 1]):
            _fill_terms(a, b, row, terms)
            # Summing down the columns first lets the compiler use vector instructions.
            for p in range(_TERMS):
                for q in range(p + 1):
                    for x in range(a.shape[1]):
                        products[p, q, x] += terms[p, x] * terms[q, x]
        for j in range(len(columns) - 1):
            for p in range(_TERMS):
                for q in range(p + 1):
                    total = 0.0
                    for x in range(columns[j], columns[j + 1]):
                        total += products[p, q, x]
                    moments[p, q] = total
            if moments[_ONE, _ONE] >= CELL * CELL / 4:
                table[i, j, 0] = (rows[i] + rows[i + 1] - 1) / 2
                table[i, j, 1] = (columns[j] + columns[j + 1] - 1) / 2
                _regress(moments, table[i, j])
    return table.reshape(-1, 10)


@kernel
def _fill_terms(a: Array, b: Array, y: int, terms: Array) -> None:
    """The terms along one row; all zero where a neighbour has no data."""
    for left in range(a.shape[1] - 2):
        x, right = left + 1, left + 2
        mean = (a[y, x] + b[y, x]) / 2
        around = a[y - 1, x] + a[y + 1, x] + a[y, left] + a[y, right]
        around += b[y - 1, x] + b[y + 1, x] + b[y, left] + b[y, right]
        laplacian = around / 2 - 4 * mean
        a_y, a_x = (a[y + 1, x] - a[y - 1, x]) / 2, (a[y, right] - a[y, left]) / 2
        b_y, b_x = (b[y + 1, x] - b[y - 1, x]) / 2, (b[y, right] - b[y, left]) / 2
        known = not np.isnan(laplacian)
        terms[_ONE, x] = 1.0 if known else 0.0
        terms[_MEAN, x] = mean if known else 0.0
        terms[_LAPLACIAN, x] = laplacian if known else 0.0
        terms[_MEAN_Y, x] = (a_y + b_y) / 2 if known else 0.0
        terms[_MEAN_X, x] = (a_x + b_x) / 2 if known else 0.0
        terms[_DIFFERENCE, x] = b[y, x] - a[y, x] if known else 0.0
        terms[_DIFFERENCE_Y, x] = b_y - a_y if known else 0.0
        terms[_DIFFERENCE_X, x] = b_x - a_x if known else 0.0


@kernel
def _eliminate(moments: Array, term: int) -> None:
    """Regress one term out of all later ones, in the lower triangle of their moments."""
    if moments[term, term] > 1e-12:
        for p in range(term + 1, _TERMS):
            for q in range(term + 1, p + 1):
                moments[p, q] -= moments[p, term] * moments[q, term] / moments[term, term]


@kernel
def _regress(m: Array, cell: Array) -> None:
    """Turn a cell's moments into its shift, information and likeness."""
    _eliminate(m, _ONE)
    shared = m[_MEAN_Y, _MEAN_Y] + m[_MEAN_X, _MEAN_X]
    unshared = (m[_DIFFERENCE_Y, _DIFFERENCE_Y] + m[_DIFFERENCE_X, _DIFFERENCE_X]) / 4
    imbalance = m[_DIFFERENCE_Y, _MEAN_Y] + m[_DIFFERENCE_X, _MEAN_X]
    # Below this there is only the rounding of float32.
    if shared + unshared - abs(imbalance) < 1e-11:
        return
    cell[8] = (shared - unshared) / np.sqrt((shared + unshared) ** 2 - imbalance**2)

    _eliminate(m, _MEAN)
    _eliminate(m, _LAPLACIAN)
    ridge = 1e-4 * shared
    yy, yx, xx = m[_MEAN_Y, _MEAN_Y] + ridge, m[_MEAN_X, _MEAN_Y], m[_MEAN_X, _MEAN_X] + ridge
    dy, dx = m[_DIFFERENCE, _MEAN_Y], m[_DIFFERENCE, _MEAN_X]
    determinant = yy * xx - yx * yx
    cell[2] = (yx * dx - xx * dy) / determinant
    cell[3] = (yx * dy - yy * dx) / determinant

    residual = max(m[_DIFFERENCE, _DIFFERENCE] + cell[2] * dy + cell[3] * dx, 0.0)
    variance = residual * _PIXELS_PER_SAMPLE / m[_ONE, _ONE] / determinant
    floor = _BEST_PRECISION**2
    cyy, cyx, cxx = variance * xx + floor, -variance * yx, variance * yy + floor
    determinant = cyy * cxx - cyx * cyx
    cell[4] = cxx / determinant
    cell[5] = cell[6] = -cyx / determinant
    cell[7] = cyy / determinant
    cell[9] = 0
