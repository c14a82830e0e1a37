"""Learning atoms for a wanted texture and for one to ignore, and how to tell them apart.

For each scale, CNDL learns one set of atoms from the examples and one from the counter-examples.
Both are coded over the two sets together, as `recognition` does, and a logistic regression on
the sets' summed weights gives each patch's vote.

All this is first tried on half of the examples and tested on the other half, both ways round.
The trials say how far each scale is to be believed, whether the textures may be turned and
mirrored, and how well they can be told apart at all.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..base.arrays import Array
from ..base.run import Run
from ..base.window import PATCH, Window
from ..filters import block_means, gaussian
from ..prepare.noise import noise_samples
from ..stack.planes import GreyStack
from .examples import Example, halves
from .learning import code_moments, random_atoms, update_atoms
from .lesson import SIDES, Lesson, Scale
from .patches import PIXELS
from .recognition import SPARSITY, code_patches, log_odds, texture

DOUBTFUL_ACCURACY = 0.8
"""Below this, the two textures count as not told apart."""

# A bright layer outshines the wanted one from several planes away, so it is also shown blurred.
_DEFOCUS = (0, 0, 1, 2, 3)
_FEWEST_BINS = 2 * PATCH
# With the classes' mean votes at −1 and 1, half of a patch's detail counts at this vote...
_THRESHOLD = 0.25
# ...and the log-odds rise at most this fast, enough to outweigh a layer 30 times as bright.
_STEEPEST = 14.0
_RIDGE = 1e-3


@dataclass(frozen=True)
class Recipe:
    """How each set of atoms is learned. After no rounds they are still random."""

    atoms: int = 96
    patches: int = 1500
    rounds: int = 5
    lambda1: float = SPARSITY
    lambda2: float = 1e-4
    seed: int = 0
    turned: bool = True


class _Trial(NamedTuple):
    """What held-out examples showed: each scale's weight, and the outcome with those weights."""

    weights: dict[int, float]
    accuracy: float
    steepness: float


def teach(
    wanted: Sequence[Example], ignored: Sequence[Example], recipe: Recipe, run: Run
) -> tuple[Array, Lesson]:
    """The (64, M) unit atoms of all scales, and the lesson that goes with them."""
    trying, retrying, learning = run.split(2, 2, 1)
    trial = _try(wanted, ignored, recipe, trying)
    if trial.accuracy < DOUBTFUL_ACCURACY:  # The two may differ only in their direction.
        upright = replace(recipe, turned=False)
        if (second := _try(wanted, ignored, upright, retrying)).accuracy > trial.accuracy + 0.2:
            trial, recipe = second, upright
    learned = list(
        learning.map(lambda side: _learn(wanted, ignored, side, recipe, run), list(trial.weights))
    )
    scales = []
    for scale, _ in learned:
        factor = trial.steepness * trial.weights[scale.side]
        bias = factor * (scale.bias - _THRESHOLD)
        scales.append(replace(scale, gain=factor * scale.gain, loss=factor * scale.loss, bias=bias))
    return np.hstack([atoms for _, atoms in learned]), Lesson(tuple(scales), trial.accuracy)


def _try(wanted: Sequence[Example], ignored: Sequence[Example], recipe: Recipe, run: Run) -> _Trial:
    folds = list(zip(halves(wanted), halves(ignored), strict=True))
    sides = [s for s in SIDES if all(_fitting(half, s) for fold in folds for half in fold)]

    def held_out_votes(side: int) -> tuple[Array, Array]:
        for_wanted, for_ignored = [], []
        for trained, tested in (folds, folds[::-1]):
            learned = _learn(*trained, side, recipe, run)
            for_wanted += [_marked_votes(example, learned) for example in tested[0]]
            for_ignored += [_marked_votes(example, learned) for example in tested[1]]
        return np.concatenate(for_wanted), np.concatenate(for_ignored)

    yes, no = map(np.array, zip(*run.map(held_out_votes, sides), strict=True))
    # Fisher's weights, as if the scales erred independently. Few examples understate the spread.
    gaps = np.maximum(yes.mean(axis=1) - no.mean(axis=1), 1e-3)
    weights = gaps / (yes.var(axis=1) + no.var(axis=1) + 0.1)
    weights[weights < 0.25 * weights.max()] = 0
    weights /= weights.sum()
    yes, no = weights @ yes, weights @ no
    accuracy = (np.mean(yes > 0) + np.mean(no <= 0)) / 2
    # The slope of the log-odds between two Gaussians: textures that are alike steer little.
    # It is raised, because the trial had half of the examples and a fusion pools more widely.
    slope = 2 * (yes.mean() - no.mean()) / (yes.var() + no.var() + 1e-6)
    kept = {side: float(weight) for side, weight in zip(sides, weights, strict=True) if weight}
    return _Trial(kept, float(accuracy), float(np.clip(4 * slope, 0, _STEEPEST)))


def _fitting(examples: Sequence[Example], side: int) -> list[Example]:
    """The examples that are large enough for bins of this side."""
    return [e for e in examples if side == 1 or min(e.grey.shape) >= _FEWEST_BINS * side]


def _marked_votes(example: Example, learned: tuple[Scale, Array]) -> Array:
    whole = Window.whole(example.grey.shape)
    return log_odds(GreyStack([example.grey]), 0, whole, [learned])[block_means(example.marked) > 0]


def _learn(
    wanted: Sequence[Example], ignored: Sequence[Example], side: int, recipe: Recipe, run: Run
) -> tuple[Scale, Array]:
    """The atoms of one scale, whose mean vote is 1 on `wanted` and −1 on `ignored`."""
    rng = np.random.default_rng([recipe.seed, side])
    blurred = [_defocused(e, sigma, rng) for e in _fitting(ignored, side) for sigma in _DEFOCUS]
    samples = [_draw(examples, side, recipe, rng) for examples in (_fitting(wanted, side), blurred)]
    sets = [_learn_atoms(patches[: recipe.patches], recipe, rng, run) for patches in samples]
    atoms, count = np.hstack(sets), sets[0].shape[1]
    signs, sums = np.repeat([[1, 0], [0, -1]], [count, sets[1].shape[1]], axis=0), []
    for patches in samples:
        tops = np.arange(len(patches)) * PATCH
        sums.append(code_patches(patches.reshape(-1, PATCH), tops, 0 * tops, atoms, signs)[0])
    slopes = _logistic_slopes(*sums)
    high, low = (float(np.mean(values @ slopes)) for values in sums)
    half_gap = max((high - low) / 2, 1e-6)
    gain, loss = map(float, slopes / half_gap)
    return Scale(side, count, sets[1].shape[1], gain, loss, -(high + low) / 2 / half_gap), atoms


def _defocused(example: Example, sigma: float, rng: np.random.Generator) -> Example:
    """The example out of focus, with its noise put back: a lens does not blur that."""
    if not sigma:
        return example
    variances = noise_samples(example.grey)[1]
    noise = np.sqrt(np.median(variances)) if variances.size else 0
    grey = gaussian(example.grey, sigma) + rng.normal(0, noise, example.grey.shape)
    return Example(grey.astype(np.float32), example.marked)


def _draw(
    examples: Sequence[Example], side: int, recipe: Recipe, rng: np.random.Generator
) -> Array:
    """(N, 64) unit patches: as many from each example, and there the more often the longer."""
    each = -(-2 * recipe.patches // len(examples))
    drawn = []
    for grey, marked in examples:
        image = texture(grey, side)
        windows = sliding_window_view(image, (PATCH, PATCH))
        centres = np.argwhere(marked)[rng.integers(marked.sum(), size=3 * each)] // side
        starts = np.clip(centres - PATCH // 2, 0, np.subtract(windows.shape[:2], 1))
        lengths = _unit(windows[*starts.T])[1]
        starts = starts[rng.choice(len(starts), each, p=lengths / lengths.sum())]
        patches = windows[*starts.T]
        if recipe.turned:
            patches[1::2] = _at_any_angle(image, starts[1::2], rng)
        drawn.append(_unit(patches)[0])
    squares = rng.permutation(np.concatenate(drawn)).reshape(-1, PATCH, PATCH)
    for way in range(8 * recipe.turned):
        squares[way::8] = np.rot90(squares[way::8, :: 1 if way < 4 else -1], way, (1, 2)).copy()
    return squares.reshape(-1, PIXELS).astype(np.float32)


def _unit(squares: Array) -> tuple[Array, Array]:
    """Patches as rows, less their minimum and of unit length; and the lengths that they had."""
    patches = squares.reshape(-1, PIXELS).astype(np.float64)
    patches -= patches.min(axis=1, keepdims=True)
    lengths = np.linalg.norm(patches, axis=1) + 1e-30
    return patches / lengths[:, None], lengths


def _at_any_angle(image: Array, starts: Array, rng: np.random.Generator) -> Array:
    """The patches with these corners, each turned about its centre. Fibres may run any way."""
    from scipy.ndimage import map_coordinates

    steps = np.arange(PATCH) - (PATCH - 1) / 2
    turns = np.exp(2j * np.pi * rng.random((len(starts), 1, 1)))
    places = (starts + steps[-1]) @ [[1], [1j]]
    places = places[..., None] + turns * (steps[:, None] + 1j * steps)
    return map_coordinates(image, [places.real, places.imag], mode="reflect").clip(0)


def _learn_atoms(patches: Array, recipe: Recipe, rng: np.random.Generator, run: Run) -> Array:
    """CNDL from some of the patches. Atoms keep unit length, so that the two sets compete."""
    atoms = random_atoms(recipe.atoms, rng)
    if recipe.rounds:
        atoms = patches[: recipe.atoms].T + 0.01 * atoms[:, : len(patches)]
    for _ in range(recipe.rounds):
        moments = code_moments(patches, atoms, recipe.lambda1, run)
        updated = update_atoms(atoms, moments, recipe.lambda2, run)
        if updated.any():
            atoms = updated[:, updated.any(axis=0)]
        atoms /= np.linalg.norm(atoms, axis=0)
    return atoms


def _logistic_slopes(yes: Array, no: Array) -> Array:
    """The slopes of a logistic regression that parts two sets of rows, by Newton's method."""
    rows = np.column_stack([np.vstack([yes, no]), np.ones(len(yes) + len(no))])
    labels = np.arange(len(rows)) < len(yes)
    ridge = _RIDGE * len(rows) * np.eye(rows.shape[1])
    fit = np.zeros(rows.shape[1])
    for _ in range(8):
        chance = (1 + np.tanh(rows @ fit / 2)) / 2
        curvature = (rows.T * chance * (1 - chance)) @ rows + ridge
        fit += np.linalg.solve(curvature, rows.T @ (labels - chance) - ridge @ fit)
    return fit[:-1]
