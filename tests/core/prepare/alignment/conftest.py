from functools import cache

import numpy as np
import pytest
from scipy import ndimage
from simulation import simulate


@pytest.fixture(scope="session")
def scene():
    """A simulated stack by name, as grey float32 planes up to 1."""

    @cache
    def grey(name, size=256):
        stack = simulate(name, size=size).stack.astype(np.float32)
        stack = stack.mean(axis=3) if stack.ndim == 4 else stack
        return stack / stack.max()

    return grey


@pytest.fixture(scope="session")
def film():
    """Cut moving planes from the middle of larger ones; gives them and their true transforms.

    Each row of `moves` is (down, across, zoom, turn in radians), about the centre.
    """

    def record(planes, moves, shape):
        centre = (np.array(shape) - 1) / 2
        margin = (np.array(planes[0].shape) - shape) // 2
        stack, transforms = [], []
        for plane, (down, across, zoom, turn) in zip(planes, moves, strict=True):
            cos, sin = (1 + zoom) * np.cos(turn), (1 + zoom) * np.sin(turn)
            linear = np.array([[cos, -sin], [sin, cos]])
            offset = centre - linear @ centre + (down, across)
            stack.append(
                ndimage.affine_transform(plane, linear, offset + margin, shape, mode="reflect")
            )
            transforms.append(np.vstack([np.column_stack([linear, offset]), [0, 0, 1]]))
        return np.array(stack), np.array(transforms)

    return record


@pytest.fixture(scope="session")
def corner_errors():
    """For each plane, how far apart two sets of transforms put its worst corner."""

    def errors(found, true, shape):
        corners = np.array([[0, 0, 1], [0, shape[1], 1], [shape[0], 0, 1], [*shape, 1]]).T
        return np.linalg.norm((found - true) @ corners, axis=1).max(axis=1)

    return errors


@pytest.fixture(scope="session")
def beads():
    """A dozen beads at several depths, in noise."""
    rng = np.random.default_rng(0)
    z, y, x = np.ogrid[:9, :128, :128]
    stack = rng.normal(0.05, 0.005, (9, 128, 128))
    for cz, cy, cx in rng.uniform((2, 6, 6), (6, 122, 122), (12, 3)):
        variance = 1.5 + 0.6 * (z - cz) ** 2
        stack += 1.5 / variance * np.exp(-((y - cy) ** 2 + (x - cx) ** 2) / (2 * variance))
    return stack.astype(np.float32)


@pytest.fixture(scope="session")
def discs():
    """Some of the 25 planes of a still stack of six plain discs, each sharp in its own plane."""

    def planes(seed, numbers=range(25)):
        rng = np.random.default_rng(seed)
        stack = np.full((len(numbers), 192, 192), 0.04)
        y, x = np.mgrid[:192, :192]
        for _ in range(6):
            cy, cx = rng.integers(20, 172, 2)
            disc = 0.9 * (np.hypot(y - cy, x - cx) < rng.uniform(5, 14))
            sharpest = rng.integers(2, 23)
            stack += [ndimage.gaussian_filter(disc, 0.9 * abs(z - sharpest)) for z in numbers]
        noisy = 255 * stack + np.random.default_rng(1).normal(size=stack.shape)
        return np.clip(np.rint(noisy), 0, 255).astype(np.float32) / 255

    return planes
