"""The tuned CNNSR solver: from a grey plane to the norm of each patch's code."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array
from ..base.run import Run
from ..base.simd import LANES
from ..base.window import BLOCK, PATCH
from .dictionary import Dictionary
from .kernels import TILE, code_blocks
from .patches import PIXELS, grid_shape
from .solver import CodingSettings

# Blocks × atoms × iterations in one call of the kernel: some tens of milliseconds.
_WORK_PER_CALL = 100_000
_CACHE_LINE = 64


class _Plan(NamedTuple):
    """What `code_blocks` needs of a dictionary and the settings."""

    project: Array
    analyse: Array
    synthesise: Array
    gains: Array
    steps: Array


def patch_activity(
    grey: Array,
    dictionary: Dictionary,
    settings: CodingSettings,
    *,
    less_minimum: bool = True,
    check: Callable[[], object] | None = None,
    run: Run | None = None,
) -> Array:
    """The length ‖x‖₂ of the CNNSR code of each 8 × 8 patch (Eq. 19).

    Parameters
    ----------
    grey : (height, width) array
        Finite values, roughly in [0, 1].
    dictionary, settings
        D, and the parameters of Algorithm 2.
    less_minimum
        Take each patch's minimum away first, so that its code measures detail, not brightness.
    check
        Called many times a second. Raising from it stops the work.
    run
        Share the blocks among this run's threads. Without it the calling thread does them all,
        and releases the GIL meanwhile.

    Returns
    -------
    (⌈height / 8⌉, ⌈width / 8⌉) float32 array

    Notes
    -----
    Blocks of 128 × 128 pixels are coded independently. So a window that starts at a multiple of
    128, and ends at one or at the plane's edge, gets the whole plane's values bit for bit.
    """
    # One array type, read-only or not, so that one compiled kernel serves all callers.
    grey = np.ascontiguousarray(grey, np.float32).view()
    grey.flags.writeable = False
    plan = _plan(dictionary, settings)
    norms = np.empty(grid_shape(grey.shape), np.float32)
    blocks = math.prod(-(-length // BLOCK) for length in grey.shape)
    stride = max(_WORK_PER_CALL // (len(plan.synthesise) * settings.iterations), 1)
    if run is not None:
        stride = max(min(stride, -(-blocks // run.workers)), 1)

    def code(first: int) -> None:
        if check is not None:
            check()
        stop = min(first + stride, blocks)
        code_blocks(grey, less_minimum, first, stop, *plan, _scratch(plan), norms)

    for _ in (map if run is None else run.map)(code, range(0, blocks, stride)):
        pass
    return norms


@lru_cache(maxsize=8)
def _plan(dictionary: Dictionary, settings: CodingSettings) -> _Plan:
    """Factor the dictionary, and fold the schedule into the constants of each iteration.

    The first X update leaves X at zero, and the last H update is never read. So a step is the H
    update of one iteration (penalty η) and the X update of the next (η′ and γ′):

        X ← [X + η′/γ′ (W − X) + (η + η′)/γ′ Δ − 2α₂/γ′ XL − α₁/γ′]₊,   W ← X − η/η′ Δ.
    """
    left, singular, right = np.linalg.svd(dictionary.atoms.astype(np.float64), False)
    rank, atoms = (-(-length // TILE) * TILE for length in right.shape)
    penalties, gammas = np.array(settings.schedule()).T[:, :, None]
    eta, next_eta, gamma = penalties[:-1], penalties[1:], gammas[1:]
    steps = [next_eta, eta + next_eta, 2 * settings.alpha2, settings.alpha1]
    return _Plan(
        project=_padded(left.T, rank, PIXELS),
        analyse=_padded(singular[:, None] * right, rank, atoms),
        synthesise=_padded(right.T, atoms, rank),
        gains=_padded(singular / (singular**2 + eta), len(eta), rank),
        steps=np.hstack([*(step / gamma for step in steps), eta / next_eta]).astype(np.float32),
    )


def _padded(matrix: Array, rows: int, columns: int) -> Array:
    padded = np.zeros((rows, columns), np.float32)
    padded[: matrix.shape[0], : matrix.shape[1]] = matrix
    return padded


def _scratch(plan: _Plan) -> tuple[Array, ...]:
    """The working arrays of `code_blocks`. Spare rows stand for the neighbours outside a block."""
    rows, (atoms, rank) = BLOCK // PATCH, plan.synthesise.shape
    return (
        _aligned_zeros(BLOCK, BLOCK),  # the block's pixels
        _aligned_zeros(rows + 1, PIXELS, LANES),  # Y
        _aligned_zeros(rows + 1, 4, LANES),  # the weights of the edges
        _aligned_zeros(rows, rank, LANES),  # UᵀY
        _aligned_zeros(rows + 2, atoms, LANES),  # X
        _aligned_zeros(rows + 2, atoms, LANES),  # the next X
        _aligned_zeros(rows, atoms, LANES),  # W
        _aligned_zeros(1, rank, LANES),  # one row's residual
        _aligned_zeros(1, atoms, LANES),  # one row's Δ
    )


def _aligned_zeros(*shape: int) -> Array:
    """Zeros that start on a cache line, so that no load of 16 lanes straddles two."""
    size = math.prod(shape) * 4
    raw = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(np.float32).reshape(shape)
