from types import SimpleNamespace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter


@pytest.fixture
def pair():
    """A texture that spans 0..255, and two sources that are each sharp in one half."""
    texture = gaussian_filter(np.random.default_rng(0).random((48, 61)), 0.8)
    sharp = np.round((texture - texture.min()) / np.ptp(texture) * 255).astype(np.uint8)
    blurred = gaussian_filter(sharp, 2)
    left = np.arange(61) < 30
    sources = np.stack([np.where(left, sharp, blurred), np.where(left, blurred, sharp)])
    return SimpleNamespace(sources=sources, sharp=sharp, blurred=blurred)
