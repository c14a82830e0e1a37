"""Compact non-negative dictionary learning (CNDL, Algorithm 1 of the CNNSR paper).

First patches are sampled from the training images, and then atoms are learned from them.
"""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..base.arrays import Array, ArrayLike, to_numpy
from ..base.errors import FusionError
from ..base.run import Run
from ..base.window import PATCH
from ..stack.axes import rearranged
from ..stack.reading import colour_samples
from .dictionary import Round
from .solver import PIXELS

# The paper keeps about 20,000 patches of a million.
_CANDIDATES_PER_PATCH = 50
_TILE = 1024
_MAX_TILES = 64
_SAMPLED_AT_ONCE = 50_000


def sample_patches(
    images: ArrayLike | Sequence[Any],
    count: int,
    *,
    min_variance: float,
    rng: np.random.Generator,
    run: Run,
) -> Array:
    """Draw patches at random, and keep at most `count` of the highest variance.

    Returns a float32 (N, 64) array in [0, 1]. Each patch has lost its minimum, as in fusion.
    Each image is scaled by the contrast of its own best patches, so dim and bright ones count
    alike.
    """
    sources = checked_images(images)
    candidates = -(-count * _CANDIDATES_PER_PATCH // len(sources))
    best = np.empty((0, PIXELS), np.float32)
    for source, part in zip(sources, run.split(*[1] * len(sources)), strict=True):
        patches = _sample_image(source, -(-2 * count // len(sources)), candidates, rng, part)
        best = run.call(partial(_most_varied, best, patches, count))
    if not len(best):
        raise FusionError("The training images are flat. Choose images with sharp detail.")
    best = best[best.var(axis=1) >= min_variance]
    if not len(best):
        raise FusionError(f"No patch has a variance of {min_variance:g}. Lower min_variance.")
    return best[rng.permutation(len(best))]


def checked_images(images: ArrayLike | Sequence[Any]) -> list[Any]:
    """An image or a sequence of them as a list, if all can be trained on."""
    sources = list(images) if isinstance(images, Sequence) else [images]
    if not sources or isinstance(images, str):
        raise FusionError("Training needs an image, a stack, or a list of them, as arrays.")
    for number, source in enumerate(sources):
        _check_image(source, number)
    return sources


def _axes_of(image: ArrayLike) -> str:
    """The image's own axis letters, or else rows and columns last but for any colours."""
    axes, shape = getattr(image, "axes", None), image.shape
    if isinstance(axes, str) and len(axes) == len(shape) and {"Y", "X"} <= set(axes):
        return axes
    return ("YXS" if len(shape) > 2 and shape[-1] <= 4 else "YX").rjust(len(shape), "Z")


def _check_image(image: Any, number: int) -> None:
    if not (hasattr(image, "shape") and hasattr(image, "dtype")):
        raise FusionError(
            f"Training image {number} is a {type(image).__name__}. Pass arrays; "
            "read_stack makes one from files."
        )
    if np.dtype(image.dtype).kind not in "fiub":
        raise FusionError(f"Training image {number} holds {image.dtype}. Pass real numbers.")
    sizes = dict(zip(_axes_of(image), image.shape, strict=False))
    if len(image.shape) < 2 or min(sizes["Y"], sizes["X"]) < PATCH or 0 in image.shape:
        raise FusionError(
            f"Training image {number} has the shape {tuple(image.shape)}. It must end in rows "
            f"and columns, at least {PATCH} of each, with any colours after them."
        )


def _sample_image(
    image: ArrayLike, count: int, candidates: int, rng: np.random.Generator, run: Run
) -> Array:
    """The best `count` of `candidates` patches of one image or stack, scaled to [0, 1]."""
    keys = choose_tiles(image, rng)
    best = np.empty((0, PIXELS))
    for done, grey in enumerate(run.map(lambda key: read_grey(image, key), keys)):
        windows = sliding_window_view(grey, (PATCH, PATCH))
        places = windows.shape[0] * windows.shape[1]
        drawn = rng.choice(places, min(-(-candidates // len(keys)), places), replace=False)
        for start in range(0, len(drawn), _SAMPLED_AT_ONCE):
            rows, columns = np.divmod(drawn[start : start + _SAMPLED_AT_ONCE], windows.shape[1])
            patches = windows[rows, columns].reshape(-1, PIXELS)
            patches -= patches.min(axis=1, keepdims=True)
            patches = patches[patches.max(axis=1) > 0]  # neither flat nor NaN
            best = run.call(partial(_most_varied, best, patches, count))
            run.report(done / len(keys))
    if not len(best):
        return best.astype(np.float32)
    # A quantile, because a few hot pixels must not set the scale.
    contrast = best.max(axis=1, keepdims=True)
    return (best / np.maximum(contrast, np.quantile(contrast, 0.9))).astype(np.float32)


def choose_tiles(image: ArrayLike, rng: np.random.Generator) -> list[tuple[Any, ...]]:
    """Indexes of a bounded number of tiles, so that a huge lazy stack is never read whole."""
    choices: list[Sequence[Any]] = []
    for letter, length in zip(_axes_of(image), image.shape, strict=True):
        if letter in "YX":
            parts = -(-length // _TILE)
            ends = [part * length // parts for part in range(parts + 1)]
            choices.append([slice(start, stop) for start, stop in pairwise(ends)])
        else:
            choices.append([slice(None)] if letter == "S" else range(length))
    grid = [len(options) for options in choices]
    total = math.prod(grid)
    numbers = np.sort(rng.choice(total, min(total, _MAX_TILES), replace=False))
    return [tuple(map(getitem, choices, np.unravel_index(number, grid))) for number in numbers]


def read_grey(image: ArrayLike, key: tuple[Any, ...]) -> Array:
    """One tile as float64: the mean of its colours without alpha, and NaN where not finite."""
    axes = [letter for letter in _axes_of(image) if letter in "YXS"]
    tile = colour_samples(rearranged(to_numpy(image[key]), axes, "YXS")).astype(np.float64)
    tile[~np.isfinite(tile)] = np.nan
    return tile.mean(axis=-1)


def _most_varied(kept: Array, new: Array, count: int) -> Array:
    patches = np.concatenate([kept, new])
    return patches[np.argsort(-patches.var(axis=1), kind="stable")[:count]]


# The paper's μ, ρ, ε and limit on inner iterations.
_FIRST_PENALTY = 0.07
_PENALTY_GROWTH = 1.25
_TOLERANCE = 0.005
_MAX_ITERATIONS = 100

_BATCH = 256  # patches whose codes stay in cache together
_PLATEAU_ROUNDS = 20
_PLATEAU_GAIN = 0.002


class Moments(NamedTuple):
    """All that the atom update needs of the codes: XXᵀ (M, M) and YXᵀ (64, M)."""

    codes: Array
    data: Array


def learn_atoms(
    data: Array,
    matrix: Array,
    lambda1: float,
    lambda2: float,
    steps: Sequence[Run],
    on_round: Callable[[Round], object] | None,
) -> tuple[Array, list[Round]]:
    """Improve (64, M) atoms on (N, 64) patches, for a round per step or until they converge."""
    history: list[Round] = []
    energy = float(np.square(data).sum(dtype=np.float64))
    for step in steps:
        moments = code_moments(data, matrix, lambda1, step)
        matrix = update_atoms(matrix, moments, lambda2, step)
        error = _relative_error(matrix, moments, energy)
        matrix = matrix[:, matrix.any(axis=0)]
        if not matrix.size:
            raise FusionError(f"No atom is left at lambda1 = {lambda1:g}. Lower it.")
        history.append(Round(error, matrix.shape[1]))
        if on_round is not None:
            on_round(history[-1])
        if _has_converged(history):
            break
    return matrix, history


def random_atoms(count: int, rng: np.random.Generator) -> Array:
    """Uniform noise in `count` columns of unit length."""
    atoms = rng.random((PIXELS, count))
    return atoms / np.linalg.norm(atoms, axis=0)


def code_moments(data: Array, atoms: Array, lambda1: float, run: Run) -> Moments:
    """Code the (N, 64) patches batch by batch, and sum their moments in a fixed order."""
    left, singular, right = (f.astype(np.float32) for f in np.linalg.svd(atoms, False))
    batches = [data[start : start + _BATCH] for start in range(0, len(data), _BATCH)]
    code = partial(_code_batch, left=left, singular=singular, right=right, lambda1=lambda1)
    total = Moments(np.zeros((atoms.shape[1],) * 2), np.zeros(atoms.shape))
    for moments in run.map(code, batches):
        total.codes[:] += moments.codes
        total.data[:] += moments.data
    return total


def _code_batch(
    patches: Array, *, left: Array, singular: Array, right: Array, lambda1: float
) -> Moments:
    """Solve Eq. 3 by ADMM, with patches and codes in rows, given the SVD of D.

    With W = X + V/μ, Eq. 7 reads Z = W + Δ, where Δ = Dᵀ(DDᵀ + μI)⁻¹(Y − DW).
    """
    projected = patches @ left
    x = np.zeros((len(patches), right.shape[1]), np.float32)
    scaled_multiplier = np.zeros_like(x)
    mu = _FIRST_PENALTY
    for _ in range(_MAX_ITERATIONS):
        residual = projected - (x + scaled_multiplier) @ right.T * singular
        delta = residual * (singular / (singular**2 + mu)) @ right
        change = np.maximum(delta - float(lambda1) / mu, -x)  # Eq. 8, less the old X
        x += change
        updated = change - delta
        # X alone can stand still far from the optimum, so X − Z must be small as well.
        if abs(change).max() < _TOLERANCE and abs(updated - scaled_multiplier).max() < _TOLERANCE:
            break
        scaled_multiplier = updated / _PENALTY_GROWTH
        mu *= _PENALTY_GROWTH
    return Moments(x.T @ x, patches.T @ x)


def update_atoms(atoms: Array, moments: Moments, lambda2: float, run: Run) -> Array:
    """Update each atom in turn by Eq. 12. One that no patch uses becomes zero."""
    usage = np.diag(moments.codes)
    atoms = atoms * (usage > 0)
    overlap = atoms @ atoms.T
    for m in np.flatnonzero(usage):
        run.check()
        overlap -= np.outer(atoms[:, m], atoms[:, m])
        atoms[:, m] = 0
        target = moments.data[:, m] - atoms @ moments.codes[m]  # Eₘ x̄ₘᵀ, without forming Eₘ
        system = usage[m] * np.eye(PIXELS) + 2 * lambda2 * overlap
        atoms[:, m] = np.maximum(np.linalg.solve(system, target), 0)
        overlap += np.outer(atoms[:, m], atoms[:, m])
    return atoms


def _relative_error(atoms: Array, moments: Moments, energy: float) -> float:
    """``‖Y − DX‖ / ‖Y‖``, given ``energy = ‖Y‖²``."""
    squared = energy + np.sum(atoms * (atoms @ moments.codes - 2 * moments.data))
    return float(np.sqrt(max(squared, 0) / energy))


def _has_converged(history: Sequence[Round]) -> bool:
    """Whether the paper's test is met, or neither the error nor the size falls any more."""
    now = history[-1]
    if now.error < _TOLERANCE:
        return True
    if len(history) <= _PLATEAU_ROUNDS:
        return False
    before = history[-1 - _PLATEAU_ROUNDS]
    return now.atoms == before.atoms and now.error > before.error * (1 - _PLATEAU_GAIN)


_lock = threading.Lock()
_limit = ExitStack()
_users = 0


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Limit BLAS until the last of any overlapping users leaves: the setting is process-wide."""
    from threadpoolctl import threadpool_limits

    global _users
    with _lock:
        if _users == 0:
            _limit.enter_context(threadpool_limits(1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _limit.close()
