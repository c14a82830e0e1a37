"""The shift that remains between two planes, measured in small cells.

In each cell the difference `D` of the planes is explained by their mean `M`:

    D ≈ −u·∇M + s ∇²M + g M + o

`u` is the shift. The other terms take up a change of blur, of gain and of offset, which would
otherwise pass for motion.

One false motion remains. Each point spreads its light by its own blur, so the exact term is
``∇²(s M) = s ∇²M + 2 ∇s·∇M + …``: on a slope, defocus moves the picture by ``−2 ∇s``, and a
dome seems to be magnified. That apparent motion is measured from how `s` varies between cells.
"""

from typing import NamedTuple

import numpy as np

from ...base.arrays import Array
from ...base.jit import kernel
from .spline import sample, sample_in_place

CELL = 16
CHANCE = 0.3
"""The likeness that cells of noise often reach."""

_MARGIN = 3
"""Smoothing has mixed mirrored pixels into this many rows at each edge."""

_PIXELS_PER_SAMPLE = 12.0
"""After smoothing, this many pixels make one independent sample."""

_BEST_PRECISION = 0.02
"""No cell is trusted to better than this many pixels, so that none can outvote the rest."""


# The terms of the regression, and the gradient of the difference.
_ONE, _MEAN, _LAPLACIAN, _MEAN_Y, _MEAN_X, _DIFFERENCE, _DIFFERENCE_Y, _DIFFERENCE_X = range(8)
_TERMS = 8

# Where each quantity starts in a cell's row of the table.
_CENTRE, _SHIFT, _INFORMATION, _LIKENESS, _CONTRAST, _BLUR, _UPHILL, _ROW = (
    0,
    2,
    4,
    8,
    9,
    10,
    11,
    13,
)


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
    contrast: Array
    """``(n,)``: the mean square of the gradient."""
    uphill: Array
    """``(n, 2)``: the mean gradient over its root mean square. Of length 1 on a plain slope."""
    defocus_motions: Array
    """``(n, 2)``: the part of each shift that uneven defocus would account for."""


def trust(likeness: Array) -> Array:
    """A weight from 0, for what noise reaches by chance, to 1."""
    return np.clip((likeness - CHANCE) / (0.9 - CHANCE), 0, 1) ** 2


def measure_cells(fixed: Array, moving: Array, transform: Array) -> Cells:
    """Compare `fixed` at each `x` with `moving` at ``transform @ x``."""
    rows, columns = (
        np.linspace(_MARGIN, side - _MARGIN, max(round(side / CELL), 1) + 1).astype(np.int64)
        for side in fixed.shape
    )
    table = _fit_cells(sample_in_place(fixed), sample(moving, transform), rows, columns)
    known = np.isfinite(table).all(axis=2)
    likeness, blur = (np.where(known, table[..., field], 0) for field in (_LIKENESS, _BLUR))
    defocus_motions = -2 / CELL * _slopes(blur, trust(likeness))
    table = table[known]
    return Cells(
        centres=table[:, _CENTRE:_SHIFT],
        shifts=table[:, _SHIFT:_INFORMATION],
        information=table[:, _INFORMATION:_LIKENESS].reshape(-1, 2, 2),
        likeness=table[:, _LIKENESS],
        contrast=table[:, _CONTRAST],
        uphill=table[:, _UPHILL:],
        defocus_motions=defocus_motions[known],
    )


@kernel
def _slopes(values: Array, weights: Array) -> Array:
    """The gradient at each cell, from weighted differences between the cells around it."""
    rows, columns = values.shape
    slopes = np.zeros((rows, columns, 2))
    for i in range(rows):
        for j in range(columns):
            for axis in range(2):
                rise, total = 0.0, 0.03
                for y in range(max(i - 1, 0), min(i + 1 + axis, rows - 1 + axis)):
                    for x in range(max(j - 1, 0), min(j + 2 - axis, columns - axis)):
                        weight = min(weights[y, x], weights[y + 1 - axis, x + axis])
                        rise += weight * (values[y + 1 - axis, x + axis] - values[y, x])
                        total += weight
                slopes[i, j, axis] = rise / total
    return slopes


@kernel
def _fit_cells(a: Array, b: Array, rows: Array, columns: Array) -> Array:
    """One row for each cell: what `Cells` holds, and the change of blur; NaN if no data."""
    table = np.full((len(rows) - 1, len(columns) - 1, _ROW), np.nan)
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
                table[i, j, _CENTRE] = (rows[i] + rows[i + 1] - 1) / 2
                table[i, j, _CENTRE + 1] = (columns[j] + columns[j + 1] - 1) / 2
                _regress(moments, table[i, j])
    return table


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
    """Turn a cell's moments into its row of the table."""
    steepness = np.sqrt(m[_ONE, _ONE] * (m[_MEAN_Y, _MEAN_Y] + m[_MEAN_X, _MEAN_X]))
    cell[_UPHILL], cell[_UPHILL + 1] = m[_MEAN_Y, _ONE] / steepness, m[_MEAN_X, _ONE] / steepness
    _eliminate(m, _ONE)
    shared = m[_MEAN_Y, _MEAN_Y] + m[_MEAN_X, _MEAN_X]
    unshared = (m[_DIFFERENCE_Y, _DIFFERENCE_Y] + m[_DIFFERENCE_X, _DIFFERENCE_X]) / 4
    imbalance = m[_DIFFERENCE_Y, _MEAN_Y] + m[_DIFFERENCE_X, _MEAN_X]
    # Below this there is only the rounding of float32.
    if shared + unshared - abs(imbalance) < 1e-11:
        return
    cell[_CONTRAST] = shared / m[_ONE, _ONE]
    cell[_LIKENESS] = (shared - unshared) / np.sqrt((shared + unshared) ** 2 - imbalance**2)

    _fit_shift(m, 1e-4 * shared, cell)


@kernel
def _fit_shift(m: Array, ridge: float, cell: Array) -> None:
    """Solve for the shift and the blur, and judge the shift by what is left unexplained."""
    _eliminate(m, _MEAN)
    _eliminate(m, _LAPLACIAN)
    yy, yx, xx = m[_MEAN_Y, _MEAN_Y] + ridge, m[_MEAN_X, _MEAN_Y], m[_MEAN_X, _MEAN_X] + ridge
    dy, dx = m[_DIFFERENCE, _MEAN_Y], m[_DIFFERENCE, _MEAN_X]
    determinant = yy * xx - yx * yx
    down, across = (yx * dx - xx * dy) / determinant, (yx * dy - yy * dx) / determinant
    cell[_SHIFT], cell[_SHIFT + 1] = down, across
    unshifted = (
        m[_DIFFERENCE, _LAPLACIAN] + down * m[_MEAN_Y, _LAPLACIAN] + across * m[_MEAN_X, _LAPLACIAN]
    )
    cell[_BLUR] = unshifted / (m[_LAPLACIAN, _LAPLACIAN] + ridge)

    residual = max(m[_DIFFERENCE, _DIFFERENCE] + down * dy + across * dx, 0.0)
    variance = residual * _PIXELS_PER_SAMPLE / m[_ONE, _ONE] / determinant
    floor = _BEST_PRECISION**2
    cyy, cyx, cxx = variance * xx + floor, -variance * yx, variance * yy + floor
    determinant = cyy * cxx - cyx * cyx
    cell[_INFORMATION] = cxx / determinant
    cell[_INFORMATION + 1] = cell[_INFORMATION + 2] = -cyx / determinant
    cell[_INFORMATION + 3] = cyy / determinant
