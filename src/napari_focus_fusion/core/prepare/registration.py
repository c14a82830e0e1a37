"""Registering two planes that differ in focus, by Gauss–Newton steps from coarse to fine.

In each of many small cells, the difference `D` of the planes is explained by their mean `M`:

    D ≈ −u·∇M + s ∇²M + g M + o

`u` is the shift, as in Lucas and Kanade's method. The other terms take up a change of blur, of
gain and of offset, which would otherwise pass for motion. A robust fit then turns the shifts of
the cells into one transform.

One false motion remains. Each point spreads its light by its own blur, so the exact term is
``∇²(s M) = s ∇²M + 2 ∇s·∇M + …``: on a slope, defocus moves the picture by ``−2 ∇s``, and a
dome seems to be magnified. That apparent motion is measured from how `s` varies between cells.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array, read_only
from ..base.jit import kernel
from ..base.simd import LANES, load, maximum, multiply_add, splat, store
from ..base.window import Window
from ..filters import block_means, blur, gaussian
from ..stack.warp import resample

CELL = LANES
"""The side of a cell, in pixels of a level."""
SHIFTS = 2
REGIONS = 6
"""A plane is cut into this many regions each way, whose disagreement measures the error."""
COARSEST_SIDE = 48
IDENTITY = read_only(np.eye(3))

_MARGIN = 3
"""Smoothing has mixed repeated pixels into this many rows at each edge."""
SMALLEST_SIDE = CELL + 2 * _MARGIN
_SMOOTHING = 0.8
_SPLINE = np.array([1, 4, 1], np.float32) / 6
_SEARCH_PIXELS, _PEAK_RADIUS, _SECOND_PEAK = 40_000, 6, 0.8

_CHANCE = 0.3
"""The correlation that cells of noise often reach."""
_CLEARLY_ALIKE = 0.7
"""What a finer level must reach to be used. Below it, the sensor's own pattern takes over."""
_PIXELS_PER_SAMPLE = 12.0
"""After smoothing, this many pixels make one independent sample."""
_BEST_PRECISION = 0.02
"""No cell is trusted to better than this many pixels, so that none can outvote the rest."""
_FAINT = 0.1
"""A cell with this share of the contrast of the strong ones counts half."""
_LEAST_SUPPORT, _SOME_SUPPORT, _AMPLE_SUPPORT = 0.9, 3, 10
BETTER = 0.8
"""The share of the mismatch below which another transform is clearly better."""
_MOST_STEPS, _REWEIGHTINGS = 8, 3
_CONVERGED = 0.1
"""A step this short, in pixels of the level, leaves an error of a few percent of itself."""
_SMALL_RADIUS, _SMALL_SHARE = 40, 0.23
"""In pixels, and of the diagonal. Detail that fills a plane lies 0.29 of it from its centre."""
_PLAIN, _LONE_EDGE = 0.6, 0.5
"""The mean slope, outwards or in one direction, of a plain object or of a single edge."""

_GENERATORS = np.array(
    [
        [[0, 0, 1], [0, 0, 0]],  # down
        [[0, 0, 0], [0, 0, 1]],  # across
        [[1, 0, 0], [0, 1, 0]],  # zoom
        [[0, -1, 0], [1, 0, 0]],  # turn
        [[1, 0, 0], [0, -1, 0]],  # stretch
        [[0, 1, 0], [1, 0, 0]],  # shear
    ],
    float,
)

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


class Motion:
    """Transforms ``I + Σ pᵢ Eᵢ`` of planes of one shape.

    The `size` generators `Eᵢ` are the first of: two shifts, zoom, turn, stretch and shear. They act
    about the plane's centre, and are scaled so that a parameter of 1 moves its corners by a pixel.
    """

    def __init__(self, size: int, shape: tuple[int, int]) -> None:
        self.size, self.shape = size, shape
        centred = np.eye(3)
        centred[:2] = np.column_stack([np.eye(2), (1 - np.array(shape)) / 2]) / (
            np.hypot(*shape) / 2
        )
        self.generators = _GENERATORS[:size] @ centred
        self._projection = np.linalg.pinv(self.generators.reshape(size, 6))

    def matrix(self, parameters: Array) -> Array:
        """The ``(..., 3, 3)`` transforms for ``(..., size)`` parameters."""
        change = parameters @ self.generators.reshape(self.size, 6)
        matrices = np.zeros((*parameters.shape[:-1], 3, 3))
        matrices[..., :2, :] = change.reshape(*change.shape[:-1], 2, 3)
        return matrices + IDENTITY

    def parameters(self, change: Array) -> Array:
        """The `p` of ``Σ pᵢ Eᵢ``, given as the top two rows of a matrix."""
        return change.reshape(*change.shape[:-2], 6) @ self._projection

    def shift_of(self, transform: Array) -> Array:
        """The pure shift that moves the plane's centre as `transform` does."""
        parameters = self.parameters((transform - IDENTITY)[:2])
        parameters[SHIFTS:] = 0
        return self.matrix(parameters)

    def distance(self, first: Array, second: Array) -> float:
        """About how far apart two transforms put a corner."""
        return float(np.abs(self.parameters((first - second)[:2])).max())


class Level:
    """A plane, smoothed and reduced `step` times. NaN marks missing data."""

    def __init__(self, values: Array, step: int) -> None:
        self.values, self.step = values, step
        self.to_plane, self.from_plane = level_transforms(step)
        self._spectrum: Array | None = None
        self._unmoved: Array | None = None

    def moved(self, transform: Array) -> Array:
        """The values at ``transform @ x``, where both are in pixels of the plane."""
        if (transform == IDENTITY).all():
            if self._unmoved is None:
                self._unmoved = blur(self.values, _SPLINE)
            return self._unmoved
        on_level = self.from_plane @ transform @ self.to_plane
        values = resample(self.values, on_level, Window.whole(self.values.shape), spline=True)
        _mask_outside(values, on_level)
        return values

    def detail(self, sigma: float) -> Array:
        """What a Gaussian blur removes; zero where there is no data."""
        detail = self.values - gaussian(self.values, sigma)
        detail[np.isnan(detail)] = 0
        return detail

    @property
    def spectrum(self) -> Array:
        """The DFT of the detail, with its contrast evened out so that no one spot rules."""
        if self._spectrum is None:
            detail = self.detail(3)[2:-2, 2:-2]
            shape = [-(-(side + side // 4) // 32) * 32 for side in detail.shape]
            evened = np.copysign(np.sqrt(np.abs(detail)), detail)
            self._spectrum = np.fft.rfft2(evened, shape, (0, 1))
        return self._spectrum


@cache
def level_transforms(step: int) -> tuple[Array, Array]:
    """From the means over squares of `step` pixels to the plane, and back."""
    to_plane = np.array([[step, 0, (step - 1) / 2], [0, step, (step - 1) / 2], [0, 0, 1]])
    return to_plane, np.linalg.inv(to_plane)


Pyramid = Sequence[Level]


def build_pyramid(image: Array, step: int) -> list[Level]:
    """Levels from coarse to fine, of a plane whose squares of `step` pixels were averaged."""
    levels = [Level(gaussian(image, _SMOOTHING), step)]
    while (image := levels[0].values).size >= 4 * COARSEST_SIDE**2 and min(image.shape) >= 4 * CELL:
        halved = block_means(image, 2)[: len(image) // 2, : image.shape[1] // 2]
        levels.insert(0, Level(gaussian(halved, _SMOOTHING), 2 * levels[0].step))
    return levels


def measure_cells(fixed: Level, moving: Level, transform: Array) -> Array:
    """Compare `fixed` at each `x` with `moving` at ``transform @ x``: a grid of `_CELL_FIELDS`."""
    rows, columns = (round((side - _MARGIN) / CELL) for side in fixed.values.shape)
    cells = np.zeros((rows, columns), _CELL_FIELDS)
    _measure_cells(fixed.moved(IDENTITY), moving.moved(transform), cells)
    return cells


class Link(NamedTuple):
    """What two planes say about their relative position."""

    transform: Array
    """Takes a point of the first plane to the same point of the second."""
    information: Array
    """The inverse covariance of the motion's parameters."""
    influence: Array
    """``(parameters, REGIONS²)``: what the parameters would lose without each region."""
    defocus_motion: Array
    """The parameters that uneven defocus would account for."""
    support: float = 0.0
    """About how many cells are alike. Those along a lone edge hardly count."""
    solitary: bool = False
    """Whether they show a few spots, or one small or plain object that swells as if magnified."""
    shift_only: "Link | None" = None
    """Where more than shifts is in doubt, the link found again with shifts alone."""


class Match(NamedTuple):
    """Where the steps on one level have ended."""

    transform: Array
    information: Array
    support: float
    """About how many cells are alike."""
    level: Level
    cells: Array
    update: Array
    """The last step, which the `cells` asked for."""
    spread: float
    """Their median squared misfit, in units of their own variances."""


def link_planes(
    fixed: Pyramid, moving: Pyramid, motion: Motion, guess: Array | None = None
) -> Link | None:
    """Register two planes and judge the error, or return None if they have nothing in common."""
    match = match_planes(fixed, moving, motion, guess)
    link = match and _link(match, motion)
    if motion.size == SHIFTS or (link and not link.solitary):
        return link
    shifts = Motion(SHIFTS, motion.shape)
    match = match_planes(fixed, moving, shifts, None if guess is None else motion.shift_of(guess))
    if match is None:
        return link
    # In the wider model, other links may overrule this one in all but the shifts.
    shift, information, rest = _link(match, shifts), np.eye(motion.size) / 100, motion.size - SHIFTS
    information[:SHIFTS, :SHIFTS] = shift.information
    shift = shift._replace(
        information=information,
        influence=np.pad(shift.influence, [(0, rest), (0, 0)]),
        defocus_motion=np.pad(shift.defocus_motion, (0, rest)),
    )
    return (link or shift)._replace(shift_only=shift)


def match_planes(
    fixed: Pyramid, moving: Pyramid, motion: Motion, guess: Array | None = None
) -> Match | None:
    """Start from the guess or from no motion, and from the peak of the cross-correlation too."""
    expected = IDENTITY if guess is None else guess
    match = _descend(fixed, moving, expected, motion)
    searched = max(sum(level.values.size <= _SEARCH_PIXELS for level in fixed) - 1, 0)
    pair = fixed[searched], moving[searched]
    near = 1.5 * pair[0].step
    if match and guess is not None and motion.distance(match.transform, guess) <= near / 3:
        return match
    jump = _correlation_peak(*pair)
    if motion.distance(jump, motion.shift_of(match.transform if match else expected)) > near:
        # Any bead fits any other, and a grid fits itself, so a jump must be clearly better.
        rival = _descend(fixed, moving, jump, motion)
        needed = _SOME_SUPPORT if guess is None else _AMPLE_SUPPORT
        if rival and rival.support > needed + (1.2 * match.support if match else 0):
            match = rival
    # In optical sections, the part that is lit moves across a specimen that stays in place.
    # Coarse levels follow the light, and only finer ones show the specimen.
    for n in range(1, searched + 1):
        if match and match.level.step <= fixed[n].step:
            continue
        rival = _descend(fixed[n:], moving[n:], jump, motion)
        if rival and not match:
            return rival
        if rival and match:
            mismatch = compare_transforms(fixed[n], moving[n], rival.transform, match.transform)
            return rival if mismatch.ratio < BETTER else match
    return match


class Mismatch(NamedTuple):
    """How much of the difference between planes a motion leaves, as a mean over cells.

    Changes of blur, gain and offset do not count. Each cell is weighted by the contrast that both
    planes share, so the sharp parts of the sharp planes decide. Sums of these pool several pairs.
    """

    total: float
    """The weighted sum of the logarithms of the cells' ratios."""
    weight: float

    @property
    def ratio(self) -> float:
        """Near 0 if the motion explains all of the difference, and 1 if it explains none."""
        return math.exp(self.total / self.weight) if self.weight else 1.0


def compare_transforms(fixed: Level, moving: Level, transform: Array, other: Array) -> Mismatch:
    """The mismatch under one transform, relative to that under an `other`."""
    cells = [measure_cells(fixed, moving, each).ravel() for each in (transform, other)]
    return Mismatch(*_pooled_ratio(cells[0], cells[0]["mismatch"].copy(), cells[1]))


def predict_step(
    fixed: Level, moving: Level, transform: Array, motion: Motion
) -> tuple[Array, Mismatch]:
    """The parameters of one more step, or of a jump, and the mismatch that it would leave."""
    cells = measure_cells(fixed, moving, transform).ravel()
    correlation, support = _agreement(cells)
    if not correlation > _CLEARLY_ALIKE:
        jump = _correlation_peak(fixed, moving)
        if motion.distance(jump, motion.shift_of(transform)) > 1.5 * fixed.step:
            there = measure_cells(fixed, moving, jump).ravel()
            jumped = Mismatch(*_pooled_ratio(there, there["mismatch"].copy(), cells))
            alike, most = _agreement(there)
            if jumped.ratio < BETTER and alike > _CHANCE and most > max(support, _LEAST_SUPPORT):
                return motion.parameters((jump - transform)[:2]), jumped
    if not (
        support > 0.1 * _LEAST_SUPPORT and correlation > _CHANCE / 2
    ):  # Noise, which any motion would fit a little.
        return np.zeros(motion.size), Mismatch(0, 0)
    generators = motion.generators @ fixed.to_plane / fixed.step
    update = _fit_motion(cells, generators, 1 / fixed.step**2)[0]
    left = _mismatch_after(cells, (update @ generators.reshape(-1, 6)).reshape(2, 3))
    return update, Mismatch(*_pooled_ratio(cells, left, cells))


def _correlation_peak(fixed: Level, moving: Level) -> Array:
    """The shift at the peak; none if there are others like it, as for a grid or a few specks."""
    correlation = np.fft.irfft2(moving.spectrum * fixed.spectrum.conj())
    shape = np.array(correlation.shape)
    peak = np.array(np.unravel_index(correlation.argmax(), correlation.shape))
    height, near = correlation.max(), np.arange(-_PEAK_RADIUS, _PEAK_RADIUS + 1)
    correlation[np.ix_(*((peak[:, None] + near) % shape[:, None]))] = 0
    if correlation.max() >= _SECOND_PEAK * height:
        return IDENTITY
    transform = np.eye(3)
    transform[:2, 2] = ((peak + shape // 2) % shape - shape // 2) * fixed.step
    return transform


def _descend(fixed: Pyramid, moving: Pyramid, start: Array, motion: Motion) -> Match | None:
    """Go to finer levels as long as they know better: noise and defocus may leave them empty."""
    best = None
    for levels in zip(fixed, moving, strict=True):
        if best is None:
            best = _refine(*levels, start, motion, -1.0)
            continue
        match = _refine(*levels, best.transform, motion, _CLEARLY_ALIKE)
        if match is None or np.linalg.det(match.information) < np.linalg.det(best.information):
            break
        best = match
    return best


def _refine(
    fixed: Level, moving: Level, transform: Array, motion: Motion, least_correlation: float
) -> Match | None:
    """Gauss–Newton steps on one level."""
    generators = motion.generators @ fixed.to_plane / fixed.step
    # Holds still whatever the cells say nothing about, such as the turn of a single bead.
    prior = 1 / fixed.step**2
    for _ in range(_MOST_STEPS):
        cells = measure_cells(fixed, moving, transform)
        correlation, support = _agreement(cells.ravel())
        if not correlation >= least_correlation:
            return None
        update, normal, spread = _fit_motion(cells.ravel(), generators, prior)
        transform = transform @ motion.matrix(update)
        if np.abs(update).max() < _CONVERGED * fixed.step:
            match = Match(transform, normal / spread, support, fixed, cells, update, spread)
            return match if support > _LEAST_SUPPORT and correlation > _CHANCE else None
    return None


def _link(match: Match, motion: Motion) -> Link:
    """Add what the adjustment of a whole stack needs to judge a match."""
    level, normal = match.level, match.information * match.spread
    used = match.cells["weight"] > 0
    cells, slopes = match.cells[used], _blur_slopes(match.cells)[used]
    points = np.column_stack([cells["centre"], np.ones(len(cells))]) @ level.to_plane.T
    jacobian = (points @ motion.generators.reshape(-1, 3).T).reshape(
        -1, motion.size, 2
    ) / level.step
    informed = jacobian @ cells["information"] * cells["weight"][:, None, None]
    residuals = cells["shift"] - match.update @ jacobian
    row, column = (points[:, :2] * REGIONS // motion.shape).T
    members = (row * REGIONS + column == np.arange(REGIONS**2)[:, None]).astype(float)
    regional = members @ (informed @ jacobian.transpose(0, 2, 1)).reshape(len(cells), -1)
    scores = members @ np.einsum("npi,ni->np", informed, residuals)
    without = normal - regional.reshape(-1, *normal.shape)
    lean = np.average(cells["uphill"], axis=0, weights=cells["weight"] * cells["contrast"])
    return Link(
        match.transform,
        match.information,
        np.linalg.solve(without, scores[..., None])[..., 0].T,
        np.linalg.solve(normal, np.einsum("npi,ni->p", informed, -2 / CELL * slopes)),
        match.support * max(1 - np.hypot(*lean) / _LONE_EDGE, 0.02),
        _is_solitary(cells, points[:, :2], motion),
    )


def _is_solitary(cells: Array, points: Array, motion: Motion) -> bool:
    """Whether the detail is scant, lies close together, or is mostly one outline."""
    weights = cells["weight"]
    if weights.sum() ** 2 / (weights**2).sum() < 2 * motion.size:
        return True
    shares = weights * np.trace(cells["information"], axis1=1, axis2=2)
    shares /= shares.sum()
    outward = points - shares @ points
    radius = np.sqrt(shares @ (outward**2).sum(axis=1))
    if radius < min(_SMALL_RADIUS, _SMALL_SHARE * np.hypot(*motion.shape)):
        return True
    return bool(abs(shares @ (outward * cells["uphill"]).sum(axis=1)) > _PLAIN * radius)


@kernel
def _mask_outside(values: Array, transform: Array) -> None:
    """Put NaN where a transform leads near or beyond the edge. Such pixels end a row."""
    height, width = values.shape
    for row in range(height):
        for x, step in ((0, 1), (width - 1, -1)):
            while 0 <= x < width:
                down = transform[0, 0] * row + transform[0, 1] * x + transform[0, 2]
                across = transform[1, 0] * row + transform[1, 1] * x + transform[1, 2]
                if 2 <= down <= height - 3 and 2 <= across <= width - 3:
                    break
                values[row, x] = np.nan
                x += step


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
    return min(max((correlation - _CHANCE) / (0.9 - _CHANCE), 0.0), 1.0) ** 2


@kernel
def _agreement(cells: Array) -> tuple[float, float]:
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
def _mismatch_after(cells: Array, change: Array) -> Array:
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
def _pooled_ratio(cells: Array, mismatches: Array, others: Array) -> tuple[float, float]:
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
def _fit_motion(cells: Array, generators: Array, prior: float) -> tuple[Array, Array, float]:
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
def _blur_slopes(cells: Array) -> Array:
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
