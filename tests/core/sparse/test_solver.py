from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize

from napari_focus_fusion import FusionError
from napari_focus_fusion.core.sparse.solver import (
    CodingSettings,
    patch_laplacian,
    patch_matrix,
    solve,
)


def dense_affinity(patches, columns):
    """Eq. 16 between neighbours of one block, pair by pair."""
    count = patches.shape[1]
    affinity = np.zeros((count, count))
    for i, j in np.ndindex(count, count):
        (p, q), (r, s) = divmod(i, columns), divmod(j, columns)
        if max(abs(p - r), abs(q - s)) == 1 and (p // 16, q // 16) == (r // 16, s // 16):
            affinity[i, j] = np.exp(-np.sum((patches[:, i] - patches[:, j]) ** 2) / 2)
    return affinity


def test_patches_are_cut_row_by_row_reflected_and_lose_their_minimum():
    grey = np.random.default_rng(0).random((16, 11))
    patches = patch_matrix(grey)
    assert patches.shape == (64, 4)
    np.testing.assert_array_equal(patches[:, 2], grey[8:, :8].ravel() - grey[8:, :8].min())
    partial = grey[:8, [8, 9, 10, 10, 9, 8, 8, 9]]
    np.testing.assert_array_equal(patches[:, 1], partial.ravel() - partial.min())


@pytest.mark.parametrize("grid", [(1, 1), (3, 18), (18, 2)])
def test_the_graph_joins_eight_neighbours_within_a_block(grid):
    patches = np.random.default_rng(0).random((64, grid[0] * grid[1])) / 4
    affinity = dense_affinity(patches, grid[1])
    expected = np.diag(affinity.sum(axis=1)) - affinity
    np.testing.assert_allclose(patch_laplacian(patches, grid).toarray(), expected, atol=1e-12)


def test_a_fixed_penalty_reaches_the_optimum_of_an_independent_optimiser():
    rng = np.random.default_rng(0)
    atoms = rng.random((64, 10)) ** 4
    atoms /= np.linalg.norm(atoms, axis=0)
    patches = atoms @ (rng.random((10, 12)) * (rng.random((10, 12)) < 0.3))
    affinity = dense_affinity(patches, 4)
    settings = CodingSettings(alpha1=0.05, alpha2=0.05, eta=1, rho=1, iterations=1000)

    def objective(flat):
        x = flat.reshape(10, 12)
        disagreement = np.sum(affinity * (x[:, :, None] - x[:, None, :]) ** 2) / 2  # Eq. 15
        misfit = np.sum((patches - atoms @ x) ** 2) / 2
        return misfit + settings.alpha1 * x.sum() + settings.alpha2 * disagreement

    options = {"ftol": 1e-15, "gtol": 1e-9}
    best = minimize(objective, np.zeros(120), bounds=[(0, None)] * 120, options=options).x
    laplacian = patch_laplacian(patches, (3, 4))
    np.testing.assert_allclose(solve(patches, atoms, laplacian, settings).ravel(), best, atol=1e-5)
    uncoupled = solve(patches, atoms, laplacian, replace(settings, alpha2=0))
    assert abs(uncoupled.ravel() - best).max() > 0.1


def test_planted_codes_are_recovered_from_an_overcomplete_dictionary():
    rng = np.random.default_rng(1)
    atoms = rng.random((64, 96)) ** 6
    atoms /= np.linalg.norm(atoms, axis=0)
    planted = rng.uniform(0.5, 1, (96, 6)) * (rng.random((96, 6)) < 0.04)
    patches = atoms @ planted
    settings = CodingSettings(alpha1=1e-4, eta=0.1, rho=1, iterations=400)
    codes = solve(patches, atoms, patch_laplacian(patches, (2, 3)), settings)
    np.testing.assert_allclose(codes, planted, atol=1e-3)


def test_the_penalty_grows_up_to_the_papers_limit():
    penalties = [eta for eta, _ in CodingSettings(eta=1, rho=10, iterations=1000).schedule()]
    assert penalties[:3] == [1, 10, 100]
    assert penalties[-1] == 1e10


@pytest.mark.parametrize(
    ("name", "value"),
    [("alpha1", -1), ("alpha2", np.nan), ("eta", 0), ("rho", 0.9), ("iterations", 1)],
)
def test_bad_settings_are_refused_by_name(name, value):
    with pytest.raises(FusionError, match=name):
        CodingSettings(**{name: value})
