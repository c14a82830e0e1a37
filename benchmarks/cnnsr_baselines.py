"""The dictionaries that the CNNSR paper's Table 3 compares with its compact one."""

import numpy as np

import napari_focus_fusion as ff
from napari_focus_fusion.core.base.run import Run
from napari_focus_fusion.core.sparse.learning import (
    code_moments,
    random_atoms,
    sample_patches,
    single_threaded_blas,
    update_atoms,
)


def dct_dictionary():
    """256 overcomplete cosines, each split into its positive and its negative part.

    That makes 511 atoms, since the constant has no negative part.
    """
    waves = np.cos(np.outer(np.arange(8), np.arange(16)) * np.pi / 16)
    waves[:, 1:] -= waves[:, 1:].mean(axis=0)
    signed = np.kron(waves, waves)
    atoms = np.maximum(np.hstack([signed, -signed]), 0)
    atoms = atoms[:, atoms.any(axis=0)]
    return ff.Dictionary(atoms / np.linalg.norm(atoms, axis=0))


def plain_dictionary(images, *, patches, rounds, atoms=512, lambda1=0.04):
    """CNDL without its compaction: λ₂ = 0, atoms of unit length, and unused ones kept."""
    rng = np.random.default_rng(0)
    with single_threaded_blas(), Run() as run:
        data = sample_patches(images, patches, min_variance=0, rng=rng, run=run)
        matrix = random_atoms(atoms, rng)
        for _ in range(rounds):
            updated = update_atoms(matrix, code_moments(data, matrix, lambda1, run), 0, run)
            matrix = np.where(updated.any(axis=0), updated, matrix)
            matrix /= np.linalg.norm(matrix, axis=0)
    return ff.Dictionary(matrix)
