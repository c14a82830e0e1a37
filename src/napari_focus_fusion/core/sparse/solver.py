"""Patches, and their CNNSR codes as the paper writes them. `activity` is the fast form."""

from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Annotated

import numpy as np

from ..base.arrays import Array
from ..base.options import Number, validate
from ..base.window import BLOCK, PATCH

PIXELS = PATCH * PATCH
"""The length of a patch as a vector, and so of an atom."""


def grid_shape(plane_shape: tuple[int, ...]) -> tuple[int, int]:
    """The rows and columns of patches that cover a plane, partial ones included."""
    return -(-plane_shape[0] // PATCH), -(-plane_shape[1] // PATCH)


def patch_matrix(grey: Array, *, less_minimum: bool = True) -> Array:
    """Cut a plane into patches, row by row, and return them as the columns of a (64, N) matrix.

    A partial patch at the bottom or right is completed by reflecting its own pixels. As a rule each
    loses its minimum: it stays non-negative, and its code measures detail, not brightness.
    """
    rows, columns = grid_shape(grey.shape)
    padded = grey[np.ix_(_reflected(grey.shape[0]), _reflected(grey.shape[1]))]
    patches = padded.reshape(rows, PATCH, columns, PATCH).transpose(1, 3, 0, 2).reshape(PIXELS, -1)
    return patches - less_minimum * patches.min(axis=0)


def _reflected(length: int) -> Array:
    """The indexes ``0 … length − 1``, continued to the end of the last patch."""
    start = (length - 1) // PATCH * PATCH
    last = np.pad(np.arange(start, length), (0, start + PATCH - length), mode="symmetric")
    return np.concatenate([np.arange(start), last])


if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_PENALTY = 1e10

# A patch has eight neighbours of weight at most 1, so by Gershgorin's theorem ‖L‖₂ ≤ 16.
_LAPLACIAN_BOUND = 16


@dataclass(frozen=True, kw_only=True)
class CodingSettings:
    """The parameters of Algorithm 2.

    Every plane gets as many iterations, so that their codes compare. The first leaves X at zero.
    """

    alpha1: Annotated[float, Number("Sparsity α₁", "The weight of sparsity.", 0, 1e3)] = 1e-6
    alpha2: Annotated[
        float, Number("Consistency α₂", "How strongly similar neighbours share a code.", 0, 1e3)
    ] = 1e-6
    eta: Annotated[float, Number("Penalty η", "The solver's first penalty.", 1e-6, 1e6)] = 0.035
    rho: Annotated[float, Number("Growth ρ", "The penalty's growth per iteration.", 1, 10)] = 1.25
    iterations: Annotated[
        int, Number("Iterations", "The solver's steps. More take longer.", 2, 1000, whole=True)
    ] = 5

    def __post_init__(self) -> None:
        validate(self)

    def schedule(self) -> list[tuple[float, float]]:
        """The penalty η and the inverse step γ of each iteration."""
        penalties = [float(self.eta)]
        while len(penalties) < self.iterations:
            penalties.append(min(penalties[-1] * self.rho, MAX_PENALTY))
        return [(eta, 1.02 * (2 * self.alpha2 * _LAPLACIAN_BOUND + eta)) for eta in penalties]


def patch_laplacian(patches: Array, grid: tuple[int, int]) -> "csr_array":
    """The (N, N) Laplacian L = Γ − W of the (64, N) `patches` that fill `grid` row by row.

    A patch is joined to those of its eight neighbours that lie in the same block of 16 × 16
    patches, with the weight ``exp(−‖yᵢ − yⱼ‖² / 2)`` (Eq. 16).
    """
    from scipy.sparse import csr_array, diags_array

    count, side = patches.shape[1], BLOCK // PATCH
    row, column = np.divmod(np.arange(count), grid[1])
    affinity = csr_array((count, count))
    for down, right in product((-1, 0, 1), repeat=2):
        joined = (
            ((down, right) != (0, 0))
            & (row + down < grid[0])
            & (column + right < grid[1])
            & ((row + down) // side == row // side)
            & ((column + right) // side == column // side)
        )
        i = np.flatnonzero(joined)
        j = i + down * grid[1] + right
        weights = np.exp(-np.sum((patches[:, i] - patches[:, j]) ** 2, axis=0) / 2)
        affinity += csr_array((weights, (i, j)), shape=(count, count))
    return diags_array(affinity.sum(axis=1)) - affinity


def solve(patches: Array, atoms: Array, laplacian: "csr_array", settings: CodingSettings) -> Array:
    """Approach ``argmin ½‖Y − DX‖² + α₁‖X‖₁ + α₂ tr(XLXᵀ)`` over X ≥ 0 (Eq. 14) by ADMM.

    Parameters
    ----------
    patches : (64, N) array
        Y, one patch in each column.
    atoms : (64, M) array
        The dictionary D.
    laplacian : (N, N) sparse array
        L, from `patch_laplacian`.
    settings
        The weights, the penalty's schedule and the number of iterations.

    Returns
    -------
    (M, N) array
        The codes X.

    Notes
    -----
    H is a copy of X that carries the data term, and S is the multiplier of X = H. With ρ > 1
    the iterates freeze short of the optimum; with ρ = 1 they converge to it.
    """
    gram, correlation = atoms.T @ atoms, atoms.T @ patches
    x, h, s = np.zeros((3, *correlation.shape))
    for eta, gamma in settings.schedule():
        gradient = 2 * settings.alpha2 * (x @ laplacian) + eta * (x - h) + s  # Eq. A3
        x = np.maximum(x - (gradient + settings.alpha1) / gamma, 0)  # Eq. A4
        h = np.linalg.inv(gram + eta * np.eye(len(gram))) @ (correlation + eta * x + s)  # Eq. A6
        s = s + eta * (x - h)
    return x


def code_plane(grey: Array, atoms: Array, settings: CodingSettings) -> Array:
    """The codes of all patches of a grey plane in [0, 1], as an (M, rows, columns) array."""
    patches, grid = patch_matrix(grey.astype(np.float64)), grid_shape(grey.shape)
    codes = solve(patches, atoms.astype(np.float64), patch_laplacian(patches, grid), settings)
    return codes.reshape(-1, *grid)
