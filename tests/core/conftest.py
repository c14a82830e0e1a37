from functools import cache

import numpy as np
import pytest
from scipy import ndimage
from simulation import simulate
from simulation.sheets import two_sheets

import napari_focus_fusion as ff


@pytest.fixture(scope="session")
def scene():
    """Small simulated scenes, each made once. Tests must not write to them."""
    return cache(lambda name, size=192, **optics: simulate(name, seed=7, size=size, **optics))


@pytest.fixture(scope="session")
def bands():
    """A noise-free stack of one texture, whose plane z is sharp in the z-th band of columns."""

    def make(depth=3, shape=(48, 120), seed=0):
        texture = np.random.default_rng(seed).uniform(20, 235, shape)
        index = np.broadcast_to(np.arange(shape[1]) * depth // shape[1], shape)
        blurred = ndimage.gaussian_filter(texture, 2)
        stack = np.stack([np.where(index == z, texture, blurred) for z in range(depth)])
        return stack.round().astype(np.uint8), index

    return make


@pytest.fixture(scope="session")
def rms():
    return lambda a, b=0: float(np.sqrt(np.mean((np.asarray(a, float) - b) ** 2)))


@pytest.fixture(scope="session")
def woven():
    """A dim mesh, with brighter granules above and below it."""
    return two_sheets("mesh", "granules", seed=1, size=160)


@pytest.fixture(scope="session")
def crops():
    """Examples of the mesh and of the granules, from another stack than `woven`."""
    sheets = two_sheets("mesh", "granules", seed=0, size=160)
    return sheets.crops(sheets.wanted), sheets.crops(sheets.other)


@pytest.fixture(scope="session")
def taught(crops):
    return ff.train_dictionary(crops[0], ignore=crops[1])
