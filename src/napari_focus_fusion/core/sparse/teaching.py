"""Learning atoms for a wanted texture and for one to ignore, and how to tell them apart.

For each scale, CNDL learns one set of atoms from the examples and one from the counter-examples.
Both are coded over the two sets together, as `recognition` does, and a logistic regression on
the sets' summed weights gives each patch's vote.

All this is first tried on half of the examples and tested on the other half, both ways round.
This cross-validation says how far each scale is to be believed, whether the textures may be
rotated and mirrored, and how well they can be told apart at all.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..base.arrays import Array, ArrayLike
from ..base.errors import FusionError
from ..base.run import Run
from ..base.window import PATCH, Window, bounding_box
from ..filters import block_means, gaussian
from ..prepare.noise import noise_samples
from ..stack.planes import GreyStack
from .dictionary import SIDES, Classifier, Scale
from .learning import (
    checked_images,
    choose_tiles,
    code_moments,
    random_atoms,
    read_grey,
    update_atoms,
)
from .recognition import SPARSITY, code_patches, log_odds, texture
from .solver import PIXELS

MIN_ACCURACY = 0.8
"""Below this, the two textures count as not told apart."""

# A bright layer outshines the wanted one from several planes away, so it is also shown blurred.
_DEFOCUS = (0, 0, 1, 2, 3)
_FEWEST_BINS = 2 * PATCH
# With the classes' mean votes at −1 and 1, half of a patch's detail counts at this vote...
_THRESHOLD = 0.25
# ...and the log-odds rise at most this fast, enough to outweigh a layer 30 times as bright.
_STEEPEST = 14.0
_RIDGE = 1e-3


class Example(NamedTuple):
    """A small grey picture, and the pixels of it that show the texture in question."""

    grey: Array
    marked: Array


@dataclass(frozen=True)
class TeachingSettings:
    """How each set of atoms is learned. After no rounds they are still random."""

    atoms: int = 96
    patches: int = 1500
    rounds: int = 5
    lambda1: float = SPARSITY
    lambda2: float = 1e-4
    seed: int = 0
    rotated: bool = True


class _Validation(NamedTuple):
    """What held-out examples showed: each scale's weight, and the outcome with those weights."""

    weights: dict[int, float]
    accuracy: float
    steepness: float


def teach(
    wanted: Sequence[Example], ignored: Sequence[Example], settings: TeachingSettings, run: Run
) -> tuple[Array, Classifier]:
    """The (64, M) unit atoms of all scales, and the classifier that goes with them."""
    validating, revalidating, learning = run.split(2, 2, 1)
    validation = _cross_validate(wanted, ignored, settings, validating)
    if validation.accuracy < MIN_ACCURACY:  # The two may differ only in their direction.
        upright = replace(settings, rotated=False)
        if (
            second := _cross_validate(wanted, ignored, upright, revalidating)
        ).accuracy > validation.accuracy + 0.2:
            validation, settings = second, upright
    learned = list(
        learning.map(
            lambda side: _learn(wanted, ignored, side, settings, run), list(validation.weights)
        )
    )
    scales = []
    for scale, _ in learned:
        factor = validation.steepness * validation.weights[scale.side]
        bias = factor * (scale.bias - _THRESHOLD)
        scales.append(replace(scale, gain=factor * scale.gain, loss=factor * scale.loss, bias=bias))
    return np.hstack([atoms for _, atoms in learned]), Classifier(
        tuple(scales), validation.accuracy
    )


def _cross_validate(
    wanted: Sequence[Example], ignored: Sequence[Example], settings: TeachingSettings, run: Run
) -> _Validation:
    folds = list(zip(halves(wanted), halves(ignored), strict=True))
    sides = [s for s in SIDES if all(_fitting(half, s) for fold in folds for half in fold)]

    def held_out_votes(side: int) -> tuple[Array, Array]:
        for_wanted, for_ignored = [], []
        for trained, tested in (folds, folds[::-1]):
            learned = _learn(*trained, side, settings, run)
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
    # It is raised, because each fold had half of the examples and a fusion pools more widely.
    slope = 2 * (yes.mean() - no.mean()) / (yes.var() + no.var() + 1e-6)
    kept = {side: float(weight) for side, weight in zip(sides, weights, strict=True) if weight}
    return _Validation(kept, float(accuracy), float(np.clip(4 * slope, 0, _STEEPEST)))


def _fitting(examples: Sequence[Example], side: int) -> list[Example]:
    """The examples that are large enough for bins of this side."""
    return [e for e in examples if side == 1 or min(e.grey.shape) >= _FEWEST_BINS * side]


def _marked_votes(example: Example, learned: tuple[Scale, Array]) -> Array:
    whole = Window.whole(example.grey.shape)
    return log_odds(GreyStack([example.grey]), 0, whole, [learned])[block_means(example.marked) > 0]


def _learn(
    wanted: Sequence[Example],
    ignored: Sequence[Example],
    side: int,
    settings: TeachingSettings,
    run: Run,
) -> tuple[Scale, Array]:
    """The atoms of one scale, whose mean vote is 1 on `wanted` and −1 on `ignored`."""
    rng = np.random.default_rng([settings.seed, side])
    blurred = [_defocused(e, sigma, rng) for e in _fitting(ignored, side) for sigma in _DEFOCUS]
    samples = [
        _draw(examples, side, settings, rng) for examples in (_fitting(wanted, side), blurred)
    ]
    sets = [_learn_atoms(patches[: settings.patches], settings, rng, run) for patches in samples]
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
    examples: Sequence[Example], side: int, settings: TeachingSettings, rng: np.random.Generator
) -> Array:
    """(N, 64) unit patches: as many from each example, and there the more often the longer."""
    each = -(-2 * settings.patches // len(examples))
    drawn = []
    for grey, marked in examples:
        image = texture(grey, side)
        windows = sliding_window_view(image, (PATCH, PATCH))
        centres = np.argwhere(marked)[rng.integers(marked.sum(), size=3 * each)] // side
        starts = np.clip(centres - PATCH // 2, 0, np.subtract(windows.shape[:2], 1))
        lengths = _unit(windows[*starts.T])[1]
        starts = starts[rng.choice(len(starts), each, p=lengths / lengths.sum())]
        patches = windows[*starts.T]
        if settings.rotated:
            patches[1::2] = _at_any_angle(image, starts[1::2], rng)
        drawn.append(_unit(patches)[0])
    squares = rng.permutation(np.concatenate(drawn)).reshape(-1, PATCH, PATCH)
    for way in range(8 * settings.rotated):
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


def _learn_atoms(
    patches: Array, settings: TeachingSettings, rng: np.random.Generator, run: Run
) -> Array:
    """CNDL from some of the patches. Atoms keep unit length, so that the two sets compete."""
    atoms = random_atoms(settings.atoms, rng)
    if settings.rounds:
        atoms = patches[: settings.atoms].T + 0.01 * atoms[:, : len(patches)]
    for _ in range(settings.rounds):
        moments = code_moments(patches, atoms, settings.lambda1, run)
        updated = update_atoms(atoms, moments, settings.lambda2, run)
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


_SHORTEST_SIDE = 16
_LONGEST_SIDE = 128
_MOST_EXAMPLES = 24


def examples_of(
    images: ArrayLike | Sequence[Any], name: str, rng: np.random.Generator, run: Run
) -> list[Example]:
    """Cut images into examples, and keep those of each image that have most detail.

    The masked pixels of a masked array are context: no patch is centred on them.
    """
    if isinstance(images, Sequence) and not images:
        raise FusionError(f"There are no {name}. Pass a few crops of about 40 × 40 pixels.")
    sources = checked_images(images)
    each = -(-_MOST_EXAMPLES // len(sources))
    examples: list[Example] = []
    for image in sources:
        best: list[tuple[float, Example]] = []
        for key in choose_tiles(image, rng):
            run.check()
            grey = read_grey(image, key)
            if min(grey.shape) < _SHORTEST_SIDE:
                raise FusionError(
                    f"One of the {name} has {grey.shape[0]} × {grey.shape[1]} pixels. Each needs "
                    f"at least {_SHORTEST_SIDE} × {_SHORTEST_SIDE}, and 40 × 40 are better."
                )
            best += _pieces(grey, _unmasked(image, key))
            best = sorted(best, key=lambda pair: -pair[0])[:each]
        examples += [piece for detail, piece in best if detail > 0]
    if not examples:
        raise FusionError(f"The {name} are flat. Choose places with sharp detail.")
    return [examples[n] for n in sorted(rng.permutation(len(examples))[:_MOST_EXAMPLES])]


def _unmasked(image: ArrayLike, key: tuple[Any, ...]) -> Array | bool:
    if not isinstance(image, np.ma.MaskedArray):
        return True
    return np.asarray(~np.atleast_3d(np.ma.getmaskarray(image)[key]).any(axis=2))


def _pieces(grey: Array, marked: Array | bool) -> Iterator[tuple[float, Example]]:
    """Each piece on a scale of about 1, after how much detail it had."""
    known = np.isfinite(grey)
    marked = known & marked
    if not marked.any():
        return
    # Float32 would lose faint detail on a high pedestal.
    grey = np.where(known, grey - np.median(grey[known]), 0)
    unit = float(abs(grey).max()) or 1.0
    grey = (grey / unit).astype(np.float32)
    for part in product(*map(_even_parts, grey.shape)):
        if marked[part].any():
            detail = unit * float(texture(grey[part], 1)[marked[part]].std())
            yield detail, Example(grey[part].copy(), marked[part].copy())


def _even_parts(length: int) -> list[slice]:
    parts = -(-length // _LONGEST_SIDE)
    return [slice(*ends) for ends in pairwise(n * length // parts for n in range(parts + 1))]


def halves(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """Two sets, one to train on and one to hold out. A lone example is parted in the middle."""
    if len(examples) > 1:
        return list(examples[::2]), list(examples[1::2])
    ((grey, marked),) = examples
    places = np.indices(grey.shape)[np.ptp(np.argwhere(marked), axis=0).argmax()]
    middle = np.median(places[marked])
    first, second = marked & (places <= middle), marked & (places >= middle)
    return [Example(grey, first)], [Example(grey, second)]


THIS, NOT_THIS = 1, 2

# Coarse patches reach this far beyond the stroke that they are centred on.
_MARGIN = 28


def stroke_crops(
    read: Callable[[int, Window], Array], strokes: Array, run: Run
) -> tuple[list[Any], list[Any]]:
    """A masked crop for each stroke of `THIS`, and for each of `NOT_THIS`, in (Z, Y, X) labels.

    `read` gives the (Y, X, S) pixels of a window of a plane.
    """
    from scipy import ndimage

    def of_plane(z: int) -> list[tuple[int, Any]]:
        if not strokes[z].any():
            return []
        painted = bounding_box(strokes[z] > 0).grown(_MARGIN, strokes[z].shape)
        crops = []
        for label in (THIS, NOT_THIS):
            parts, _ = ndimage.label(strokes[z][painted.slices] == label, np.ones((3, 3)))
            for number, (rows, columns) in enumerate(ndimage.find_objects(parts), 1):
                box = Window(rows.start, columns.start, rows.stop, columns.stop)
                box = box.grown(_MARGIN, painted.shape)
                pixels = read(z, box.shifted(painted.top, painted.left))
                bare = np.broadcast_to(parts[box.slices][..., None] != number, pixels.shape)
                crops.append((label, np.ma.masked_array(pixels, bare)))
        return crops

    found = [crop for crops in run.map(of_plane, range(len(strokes))) for crop in crops]
    return [c for label, c in found if label == THIS], [c for label, c in found if label != THIS]
