import imagecodecs
import numpy as np
import psutil
import pytest


@pytest.fixture
def noise():
    """Make seeded random pixels."""

    def make(*shape, dtype=np.uint8, seed=0):
        top = 256 if np.dtype(dtype).itemsize == 1 else 30_000
        return np.random.default_rng(seed).integers(0, top, shape).astype(dtype)

    return make


@pytest.fixture
def numbered(tmp_path):
    """Write a small PNG for each name, filled with the name's position in the list."""

    def write(names, folder=tmp_path):
        for number, name in enumerate(names):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(imagecodecs.png_encode(np.full((4, 6), number, np.uint8)))
        return folder

    return write


@pytest.fixture
def focal_stack(noise):
    """Three planes, of which only the middle one has detail."""
    stack = np.full((3, 48, 64), 128, np.uint8)
    stack[1] = noise(24, 32).repeat(2, axis=0).repeat(2, axis=1)
    return stack


@pytest.fixture(autouse=True)
def no_file_is_left_open(tmp_path):
    yield
    assert not [file for file in psutil.Process().open_files() if str(tmp_path) in file.path]
