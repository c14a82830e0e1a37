from itertools import pairwise

import numpy as np
import pytest
from scipy import ndimage

from napari_focus_fusion.core.compose.pyramid import (
    WHITE_NOISE,
    add_doubled,
    from_bands,
    halved,
    smoothed,
)


def to_bands(pyramid):
    return [*(add_doubled(*pair, -1) for pair in pairwise(pyramid)), pyramid[-1]]


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize("shape", [(1, 1), (2, 37), (33, 40), (3, 21, 5)])
def test_the_bands_add_up_to_the_image(shape):
    bands = to_bands(smoothed(noise(*shape), 4))
    np.testing.assert_allclose(from_bands(bands), noise(*shape), atol=1e-5)


def test_halving_is_the_binomial_filter():
    image, taps = noise(31, 44), np.array([1, 4, 6, 4, 1]) / 16
    blurred = ndimage.convolve(image, np.outer(taps, taps), mode="nearest")
    np.testing.assert_allclose(halved(image), blurred[::2, ::2], atol=1e-6)


def test_white_noise_has_the_tabulated_variance_in_each_band():
    bands = to_bands(smoothed(noise(1024, 1024), 4))[:4]
    np.testing.assert_allclose([b[4:-4, 4:-4].var() for b in bands], WHITE_NOISE, rtol=0.03)
