"""Compact non-negative dictionary learning (CNDL, Algorithm 1 of the CNNSR paper)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np

from ..base.arrays import Array, ArrayLike
from ..base.errors import FusionError
from ..base.options import Number, checked
from ..base.run import Progress, Run
from .blas import single_threaded_blas
from .dictionary import MAX_ATOMS, Dictionary, Round
from .patches import PIXELS
from .sampling import sample_patches

MAX_PATCHES = 200_000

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


def train_dictionary(
    images: ArrayLike | Sequence[Any],
    *,
    atoms: Annotated[
        int, Number("Atoms", "The random atoms to start from.", 1, MAX_ATOMS, whole=True)
    ] = 512,
    patches: Annotated[
        int, Number("Patches", "How many patches to train on.", 1, MAX_PATCHES, whole=True)
    ] = 20_000,
    seed: Annotated[
        int, Number("Seed", "Fixes the sample and the first atoms.", 0, whole=True)
    ] = 0,
    lambda1: Annotated[
        float, Number("Sparsity λ₁", "A larger weight leaves fewer atoms.", 0, 1e3)
    ] = 0.04,
    lambda2: Annotated[
        float, Number("Orthogonality λ₂", "The penalty on atoms that are alike.", 0, 1e3)
    ] = 1e-4,
    rounds: Annotated[
        int, Number("Rounds", "The most rounds; a plateau ends it earlier.", 1, 10_000, whole=True)
    ] = 60,
    min_variance: Annotated[
        float, Number("Least variance", "Leave out flatter patches, on a scale of 0 to 1.", 0, 0.25)
    ] = 0.0,
    workers: int | None = None,
    progress: Progress | None = None,
    on_round: Callable[[Round], object] | None = None,
) -> Dictionary:
    """Learn a compact non-negative dictionary from sharp images.

    Minimises ``½‖Y − DX‖² + λ₁‖X‖₁ + λ₂ Σᵢ≠ⱼ (dᵢᵀdⱼ)²`` over D ≥ 0 and X ≥ 0 (Eq. 2), where Y
    is (64, N) patches, D is (64, M) atoms and X is (M, N) codes.

    Parameters
    ----------
    images
        An image or a stack, or a list of them: NumPy or lazy, of any real dtype and brightness.
        Each ends in rows and columns, or in colours (RGB or RGBA) after those, unless an
        attribute ``axes`` names its axes.
    atoms
        The number of random atoms to start from. Fewer are left at the end.
    patches
        How many patches to train on: those of the highest variance in a random sample.
    seed
        Fixes the sample and the first atoms.
    lambda1
        The weight λ₁ of sparsity. A larger one leaves fewer atoms.
    lambda2
        The weight λ₂ of orthogonality between atoms.
    rounds
        The most rounds of coding and updating. Training ends earlier on a plateau.
    min_variance
        Leave out patches below this variance, on a scale of [0, 1]. The paper uses 0.05.
    workers
        The number of threads, by default one for each core. The result does not depend on it.
    progress
        Called with ``(done, total)``. Raising from it cancels the training.
    on_round
        Called after each round with its relative error and the number of atoms left.

    Returns
    -------
    Dictionary
        With these parameters and the record of each round.

    Notes
    -----
    Atoms are not normalised. Those in use grow, which makes them cheaper under λ₁, until no
    patch uses the others and they are removed. So rounds get faster as training goes on.

    Examples
    --------
    >>> from skimage.data import camera
    >>> train_dictionary(camera(), atoms=16, patches=500, rounds=5).atoms.shape[0]
    64
    """
    parameters = checked(train_dictionary, locals())
    rng = np.random.default_rng(seed)
    history: list[Round] = []
    with single_threaded_blas(), Run(workers, progress) as run:
        sampling, *steps = run.split(2, *[1] * rounds)
        data = sample_patches(images, patches, min_variance=min_variance, rng=rng, run=sampling)
        energy = float(np.square(data).sum(dtype=np.float64))
        matrix = random_atoms(atoms, rng)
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
            if _has_settled(history):
                break
    parameters["patches_used"] = len(data)
    return Dictionary(matrix, parameters=parameters, history=history)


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


def _has_settled(history: Sequence[Round]) -> bool:
    """Whether the paper's test is met, or neither the error nor the size falls any more."""
    now = history[-1]
    if now.error < _TOLERANCE:
        return True
    if len(history) <= _PLATEAU_ROUNDS:
        return False
    before = history[-1 - _PLATEAU_ROUNDS]
    return now.atoms == before.atoms and now.error > before.error * (1 - _PLATEAU_GAIN)
