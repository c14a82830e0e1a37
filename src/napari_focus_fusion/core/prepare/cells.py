"""How far two planes are shifted in each of many small cells, and the motion that fits them.

In each cell, the difference `D` of the planes is explained by their mean `M`:

    D ≈ −u·∇M + s ∇²M + g M + o

`u` is the shift, as in Lucas and Kanade's method. The other terms take up a change of blur, of
gain and of offset, which would otherwise pass for motion. A robust fit then turns the shifts of
the cells into one transform.

One false motion remains. Each point spreads its light by its own blur, so the exact term is
``∇²(s M) = s ∇²M + 2 ∇s·∇M + …``: on a slope, defocus moves the picture by ``−2 ∇s``, and a
dome seems to be magnified. That apparent motion is measured from how `s` varies between cells.
"""

import numpy as np

from ..base.arrays import Array
from ..base.jit import kernel
from ..base.simd import LANES, load, maximum, multiply_add, splat, store

CELL = LANES
"""The side of a cell, in pixels of a level."""
_MARGIN = 3
"""Smoothing has mixed repeated pixels into this many rows at each edge."""
SMALLEST_SIDE = CELL + 2 * _MARGIN
CHANCE = 0.3
"""The correlation that cells of noise often reach."""
_PIXELS_PER_SAMPLE = 12.0
"""After smoothing, this many pixels make one independent sample."""
_REWEIGHTINGS = 3
_BEST_PRECISION = 0.02
"""No cell is trusted to better than this many pixels, so that none can outvote the rest."""
_FAINT = 0.1
"""A cell with this share of the contrast of the strong ones counts half."""
# The terms of the regression, and the gradient of the difference.
_ONE, _MEAN, _LAPLACIAN, _MEAN_Y, _MEAN_X, _DIFFERENCE, _DIFFERENCE_Y, _DIFFERENCE_X = range(8)
_TERMS = 8
_CELL_FIELDS = np.dtype(
    [
        ("centre", "f8", 2),
        ("shift", "f8", 2),  # How much further the second plane has moved.
        ("information", "f8", (2, 2)),  # The inverse covariance of the shift.
        ("correlation", "f8"),  # Of the two planes' gradients.
        ("contrast", "f8"),  # The mean square of the gradient; 0 if the cell has no data.
        ("mismatch", "f8"),  # The mean square of what blur, gain and offset leave of D.
        ("structure", "f8", (2, 2)),  # The tensor by which a wrong shift adds to the mismatch.
        ("blur", "f8"),
        ("uphill", "f8", 2),  # The mean gradient over its RMS: of length 1 on a plain slope.
        ("weight", "f8"),  # In the robust fit.
    ]
)


def compare_cells(a: Array, b: Array) -> Array:
    """A grid of `_CELL_FIELDS`, for two float32 pictures of one shape. NaN is no data."""
    rows, columns = (round((side - _MARGIN) / CELL) for side in a.shape)
    cells = np.zeros((rows, columns), _CELL_FIELDS)
    _measure_cells(a, b, cells)
    return cells


@kernel
def _measure_cells(a: Array, b: Array, cells: Array) -> None:
    terms, lanes = np.empty((_TERMS, CELL, CELL), np.float32), np.empty(CELL, np.float32)
    moments, (rows, columns) = np.empty((_TERMS, _TERMS)), cells.shape
    for i in range(rows):
        for j in range(columns):
            # The cells are spread from edge to edge, and so may overlap a little.
            top = _MARGIN + (a.shape[0] - SMALLEST_SIDE) * i // max(rows - 1, 1)
            left = _MARGIN + (a.shape[1] - SMALLEST_SIDE) * j // max(columns - 1, 1)
            _fill_terms(a, b, top, left, terms)
            for p in range(_TERMS):
                for q in range(p + 1):
                    even = odd = splat(np.float32(0))
                    for y in range(0, CELL, 2):
                        even = multiply_add(load(terms, (p, y)), load(terms, (q, y)), even)
                        odd = multiply_add(load(terms, (p, y + 1)), load(terms, (q, y + 1)), odd)
                    store(lanes, (0,), even + odd)
                    moments[p, q] = 0
                    for x in range(0, CELL, 4):
                        moments[p, q] += (lanes[x] + lanes[x + 1]) + (lanes[x + 2] + lanes[x + 3])
            if moments[_ONE, _ONE] >= CELL * CELL / 4:
                cells[i, j].centre[0] = top + (CELL - 1) / 2
                cells[i, j].centre[1] = left + (CELL - 1) / 2
                _regress(moments, cells[i, j])


@kernel
def _fill_terms(a: Array, b: Array, top: int, left: int, terms: Array) -> None:
    """The terms in one cell; all zero where a neighbour has no data."""
    # Taking out the brightness keeps faint contrast within the precision of float32.
    middle = a[top + CELL // 2, left + CELL // 2]
    level, half = splat(np.float32(0) if np.isnan(middle) else middle), splat(np.float32(0.5))
    zero, one, lowest = splat(np.float32(0)), splat(np.float32(1)), splat(np.float32(-1e9))
    for row in range(CELL):
        y = top + row
        a_up, a_down = load(a, (y - 1, left)), load(a, (y + 1, left))
        b_up, b_down = load(b, (y - 1, left)), load(b, (y + 1, left))
        a_left, a_right = load(a, (y, left - 1)), load(a, (y, left + 1))
        b_left, b_right = load(b, (y, left - 1)), load(b, (y, left + 1))
        a_y, a_x, b_y, b_x = a_down - a_up, a_right - a_left, b_down - b_up, b_right - b_left
        here, there = load(a, (y, left)), load(b, (y, left))
        around = (a_up + a_down + a_left + a_right) + (b_up + b_down + b_left + b_right)
        total = here + there
        laplacian = half * around - total - total
        known = maximum(laplacian * zero + one, zero)  # Of NaN and a number, it gives the number.
        for term, values in enumerate(
            (
                one,
                half * total - level,
                laplacian,
                half * half * (a_y + b_y),
                half * half * (a_x + b_x),
                there - here,
                half * (b_y - a_y),
                half * (b_x - a_x),
            )
        ):
            store(terms, (term, row), known * maximum(values, lowest))


@kernel
def _eliminate(moments: Array, term: np.int64) -> None:
    """Regress one term out of all later ones, in the lower triangle of their moments."""
    if moments[term, term] > 1e-12:
        for p in range(term + 1, _TERMS):
            share = moments[p, term] / moments[term, term]
            for q in range(term + 1, p + 1):
                moments[p, q] -= share * moments[q, term]


@kernel
def _regress(m: Array, cell: np.record) -> None:
    """Turn a cell's moments into its fields."""
    count = m[_ONE, _ONE]
    steepness = np.sqrt(count * (m[_MEAN_Y, _MEAN_Y] + m[_MEAN_X, _MEAN_X]))
    cell.uphill[0], cell.uphill[1] = m[_MEAN_Y, _ONE] / steepness, m[_MEAN_X, _ONE] / steepness
    _eliminate(m, np.int64(_ONE))
    shared = m[_MEAN_Y, _MEAN_Y] + m[_MEAN_X, _MEAN_X]
    unshared = (m[_DIFFERENCE_Y, _DIFFERENCE_Y] + m[_DIFFERENCE_X, _DIFFERENCE_X]) / 4
    imbalance = m[_DIFFERENCE_Y, _MEAN_Y] + m[_DIFFERENCE_X, _MEAN_X]
    cell.contrast = shared / count if shared > 1e-11 else 0.0
    # Below this, one of the planes shows only the rounding of float32.
    if shared + unshared - abs(imbalance) < 1e-11 + 1e-5 * (shared + steepness**2 / count / 10):
        return
    cell.correlation = (shared - unshared) / np.sqrt((shared + unshared) ** 2 - imbalance**2)

    _eliminate(m, np.int64(_MEAN))
    _eliminate(m, np.int64(_LAPLACIAN))
    cell.mismatch = max(m[_DIFFERENCE, _DIFFERENCE], 0.0) / count
    ridge = 1e-4 * shared
    yy, yx, xx = m[_MEAN_Y, _MEAN_Y] + ridge, m[_MEAN_X, _MEAN_Y], m[_MEAN_X, _MEAN_X] + ridge
    dy, dx = m[_DIFFERENCE, _MEAN_Y], m[_DIFFERENCE, _MEAN_X]
    determinant = yy * xx - yx * yx
    if not determinant > 0:
        cell.correlation = 0
        return
    down, across = (yx * dx - xx * dy) / determinant, (yx * dy - yy * dx) / determinant
    cell.shift[0], cell.shift[1] = down, across
    cell.structure[0, 0], cell.structure[1, 1] = yy / count, xx / count
    cell.structure[0, 1] = cell.structure[1, 0] = yx / count
    moved = down * m[_MEAN_Y, _LAPLACIAN] + across * m[_MEAN_X, _LAPLACIAN]
    cell.blur = (m[_DIFFERENCE, _LAPLACIAN] + moved) / (m[_LAPLACIAN, _LAPLACIAN] + ridge)

    # The shift is judged by what is left unexplained.
    residual = max(m[_DIFFERENCE, _DIFFERENCE] + down * dy + across * dx, 0.0)
    variance, floor = residual * _PIXELS_PER_SAMPLE / count / determinant, _BEST_PRECISION**2
    cyy, cyx, cxx = variance * xx + floor, -variance * yx, variance * yy + floor
    determinant = cyy * cxx - cyx * cyx
    cell.information[0, 0], cell.information[1, 1] = cxx / determinant, cyy / determinant
    cell.information[0, 1] = cell.information[1, 0] = -cyx / determinant


@kernel
def _trust(correlation: float) -> float:
    """A weight from 0, for what noise reaches by chance, to 1."""
    return min(max((correlation - CHANCE) / (0.9 - CHANCE), 0.0), 1.0) ** 2


@kernel
def agreement(cells: Array) -> tuple[float, float]:
    """The correlation of the cells with more contrast than most, and how many cells are alike.

    Unrelated planes have about as many that are opposite. With none alike, the first is NaN.
    """
    contrast, known, alike, opposite = 0.0, 0, 0.0, 0.0
    for cell in cells:
        contrast, known = contrast + cell.contrast, known + (cell.contrast > 0)
        alike += _trust(cell.correlation) ** 2
        opposite += _trust(-cell.correlation) ** 2
    correlation, weight = 0.0, 0.0
    for cell in cells:
        if cell.contrast * known > 0.99 * contrast:
            correlation, weight = (
                correlation + cell.contrast * cell.correlation,
                weight + cell.contrast,
            )
    return correlation / weight if alike else np.nan, alike - 4 * opposite


@kernel
def _quadratic(form: Array, y: float, x: float) -> float:
    return float(form[0, 0] * y * y + 2 * form[0, 1] * y * x + form[1, 1] * x * x)


@kernel
def mismatch_after(cells: Array, change: Array) -> Array:
    """Each cell's mismatch, to second order, once it is moved by ``change @ (y, x, 1)``."""
    left = np.empty(len(cells))
    for n, cell in enumerate(cells):
        y, x = cell.centre[0], cell.centre[1]
        down = cell.shift[0] - (change[0, 0] * y + change[0, 1] * x + change[0, 2])
        across = cell.shift[1] - (change[1, 0] * y + change[1, 1] * x + change[1, 2])
        least = cell.mismatch - _quadratic(cell.structure, cell.shift[0], cell.shift[1])
        left[n] = max(least, 0.0) + _quadratic(cell.structure, down, across)
    return left


@kernel
def pooled_ratio(cells: Array, mismatches: Array, others: Array) -> tuple[float, float]:
    """The weighted sum of the logarithms of `mismatches` over those of `others`, and its weight."""
    total, weights = 0.0, 0.0
    for n in range(len(cells)):
        cell, other = cells[n], others[n]
        if cell.contrast and other.contrast:
            weight = max(
                cell.contrast * max(cell.correlation, 0.0) ** 2,
                other.contrast * max(other.correlation, 0.0) ** 2,
            )
            # Without a floor, any shift would count fully where two planes are all but equal.
            floor = _BEST_PRECISION**2 / 100 * cell.contrast
            total += weight * np.log((mismatches[n] + floor) / (other.mismatch + floor))
            weights += weight
    return total, weights


@kernel
def fit_motion(cells: Array, generators: Array, prior: float) -> tuple[Array, Array, float]:
    """Fit the cells' shifts under a Cauchy loss, and note their weights.

    Returns the parameters, their normal matrix, and the median squared misfit.
    """
    count, size = len(cells), len(generators)
    votes, values, jacobian = np.empty(count), np.empty(count), np.empty((count, size, 2))
    for n, cell in enumerate(cells):
        votes[n], values[n] = _trust(cell.correlation), cell.contrast
        for p in range(size):
            for i in range(2):
                along = generators[p, i, 0] * cell.centre[0] + generators[p, i, 1] * cell.centre[1]
                jacobian[n, p, i] = along + generators[p, i, 2]
    # The empty background is often alike too, but only in the marks of the camera.
    strong = _weighted_quantile(values, votes, 0.9)
    for n, cell in enumerate(cells):
        cell.weight = votes[n] = votes[n] * cell.contrast / (cell.contrast + _FAINT * strong)
    normal, update, spread = np.empty((size, size)), np.empty(size), 0.0
    for reweighting in range(_REWEIGHTINGS + 1):
        _least_squares(cells, jacobian, prior, normal, update)
        if reweighting == _REWEIGHTINGS:
            break
        for n, cell in enumerate(cells):
            y, x = cell.shift[0], cell.shift[1]
            for p in range(size):
                y, x = y - jacobian[n, p, 0] * update[p], x - jacobian[n, p, 1] * update[p]
            values[n] = _quadratic(cell.information, y, x)
        spread = max(_weighted_quantile(values, votes, 0.5), 0.5)
        for n, cell in enumerate(cells):
            cell.weight = votes[n] / (1 + values[n] / (3 * spread))
    return update, normal, spread


@kernel
def _least_squares(
    cells: Array, jacobian: Array, prior: float, normal: Array, solution: Array
) -> None:
    """Form and solve the normal equations. numba's own solver would take long to import."""
    size = len(solution)
    system = np.zeros((size, size + 1))
    for n, cell in enumerate(cells):
        w = cell.information
        for p in range(size if cell.weight else 0):
            y = cell.weight * (w[0, 0] * jacobian[n, p, 0] + w[0, 1] * jacobian[n, p, 1])
            x = cell.weight * (w[1, 0] * jacobian[n, p, 0] + w[1, 1] * jacobian[n, p, 1])
            system[p, size] += y * cell.shift[0] + x * cell.shift[1]
            for q in range(size):
                system[p, q] += y * jacobian[n, q, 0] + x * jacobian[n, q, 1]
    for p in range(size):
        system[p, p] += prior
        for q in range(size):
            normal[p, q] = system[p, q]
    for p in range(size):
        for other in range(size):
            share = system[other, p] / system[p, p] if other != p else 0.0
            for q in range(size + 1):
                system[other, q] -= share * system[p, q]
    for p in range(size):
        solution[p] = system[p, size] / system[p, p]


@kernel
def _weighted_quantile(values: Array, weights: Array, share: float) -> float:
    """To within 2%, for values from 10⁻¹⁵ to 10¹⁵. Bisection compiles faster than sorting."""
    low, high = 1e-15, 1e15
    for _ in range(12):
        middle, excess = np.sqrt(low * high), 0.0
        for n in range(len(values)):
            excess += weights[n] * ((values[n] <= middle) - share)
        low, high = (low, middle) if excess >= 0 else (middle, high)
    return high


@kernel
def blur_slopes(cells: Array) -> Array:
    """The gradient of the blur at each cell, from weighted differences between those around it."""
    rows, columns = cells.shape
    slopes = np.zeros((rows, columns, 2))
    for i in range(rows):
        for j in range(columns):
            for axis in range(2):
                rise, total = 0.0, 0.03
                for y in range(max(i - 1, 0), min(i + 1 + axis, rows - 1 + axis)):
                    for x in range(max(j - 1, 0), min(j + 2 - axis, columns - axis)):
                        here, there = cells[y, x], cells[y + 1 - axis, x + axis]
                        weight = _trust(min(here.correlation, there.correlation))
                        rise, total = rise + weight * (there.blur - here.blur), total + weight
                slopes[i, j, axis] = rise / total
    return slopes
