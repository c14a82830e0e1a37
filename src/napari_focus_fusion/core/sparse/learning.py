"""Compact non-negative dictionary learning (CNDL, Algorithm 1 of the CNNSR paper)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array
from ..base.errors import FusionError
from ..base.run import Run
from .dictionary import Round
from .patches import PIXELS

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
    """Improve (64, M) atoms on (N, 64) patches, for a round per step or until they settle."""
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
        if _has_settled(history):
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


def _has_settled(history: Sequence[Round]) -> bool:
    """Whether the paper's test is met, or neither the error nor the size falls any more."""
    now = history[-1]
    if now.error < _TOLERANCE:
        return True
    if len(history) <= _PLATEAU_ROUNDS:
        return False
    before = history[-1 - _PLATEAU_ROUNDS]
    return now.atoms == before.atoms and now.error > before.error * (1 - _PLATEAU_GAIN)
