from functools import cache

import numpy as np
import pytest
from scipy import ndimage

from napari_focus_fusion.core.simulation import simulate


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
