"""Registering two planes that differ in focus, by Gauss–Newton steps from coarse to fine.

Each step measures the shifts of many small cells, and fits one transform to them (`cells.py`).
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array, read_only
from ..base.jit import kernel
from ..base.window import Window
from ..filters import block_means, blur, gaussian
from ..stack.warp import resample
from .cells import (
    CELL,
    CHANCE,
    agreement,
    blur_slopes,
    compare_cells,
    fit_motion,
    mismatch_after,
    pooled_ratio,
)

SHIFTS = 2
REGIONS = 6
"""A plane is cut into this many regions each way, whose disagreement measures the error."""
COARSEST_SIDE = 48
IDENTITY = read_only(np.eye(3))

_SMOOTHING = 0.8
_SPLINE = np.array([1, 4, 1], np.float32) / 6
_SEARCH_PIXELS, _PEAK_RADIUS, _SECOND_PEAK = 40_000, 6, 0.8

_CLEARLY_ALIKE = 0.7
"""What a finer level must reach to be used. Below it, the sensor's own pattern takes over."""
_LEAST_SUPPORT, _SOME_SUPPORT, _AMPLE_SUPPORT = 0.9, 3, 10
BETTER = 0.8
"""The share of the mismatch below which another transform is clearly better."""
_MOST_STEPS = 8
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
    """Compare `fixed` at each `x` with `moving` at ``transform @ x``."""
    return compare_cells(fixed.moved(IDENTITY), moving.moved(transform))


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
    return Mismatch(*pooled_ratio(cells[0], cells[0]["mismatch"].copy(), cells[1]))


def predict_step(
    fixed: Level, moving: Level, transform: Array, motion: Motion
) -> tuple[Array, Mismatch]:
    """The parameters of one more step, or of a jump, and the mismatch that it would leave."""
    cells = measure_cells(fixed, moving, transform).ravel()
    correlation, support = agreement(cells)
    if not correlation > _CLEARLY_ALIKE:
        jump = _correlation_peak(fixed, moving)
        if motion.distance(jump, motion.shift_of(transform)) > 1.5 * fixed.step:
            there = measure_cells(fixed, moving, jump).ravel()
            jumped = Mismatch(*pooled_ratio(there, there["mismatch"].copy(), cells))
            alike, most = agreement(there)
            if jumped.ratio < BETTER and alike > CHANCE and most > max(support, _LEAST_SUPPORT):
                return motion.parameters((jump - transform)[:2]), jumped
    if not (
        support > 0.1 * _LEAST_SUPPORT and correlation > CHANCE / 2
    ):  # Noise, which any motion would fit a little.
        return np.zeros(motion.size), Mismatch(0, 0)
    generators = motion.generators @ fixed.to_plane / fixed.step
    update = fit_motion(cells, generators, 1 / fixed.step**2)[0]
    left = mismatch_after(cells, (update @ generators.reshape(-1, 6)).reshape(2, 3))
    return update, Mismatch(*pooled_ratio(cells, left, cells))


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
        correlation, support = agreement(cells.ravel())
        if not correlation >= least_correlation:
            return None
        update, normal, spread = fit_motion(cells.ravel(), generators, prior)
        transform = transform @ motion.matrix(update)
        if np.abs(update).max() < _CONVERGED * fixed.step:
            match = Match(transform, normal / spread, support, fixed, cells, update, spread)
            return match if support > _LEAST_SUPPORT and correlation > CHANCE else None
    return None


def _link(match: Match, motion: Motion) -> Link:
    """Add what the adjustment of a whole stack needs to judge a match."""
    level, normal = match.level, match.information * match.spread
    used = match.cells["weight"] > 0
    cells, slopes = match.cells[used], blur_slopes(match.cells)[used]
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
