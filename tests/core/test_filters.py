import numpy as np
import pytest
from scipy import ndimage

from napari_focus_fusion.core.base.window import Window
from napari_focus_fusion.core.filters import (
    block_means,
    gaussian,
    gaussian_reach,
    interpolate_blocks,
)
from napari_focus_fusion.core.prepare.noise import NoiseModel, noise_samples

IMAGE = np.random.default_rng(0).random((45, 83), np.float32)


@pytest.mark.parametrize("sigma", [0.6, 4.0])
@pytest.mark.parametrize("columns", [1, 15, 16, 83])
def test_gaussian_agrees_with_scipy(sigma, columns):
    image = IMAGE[:, :columns]
    expected = ndimage.gaussian_filter(image, sigma, mode="nearest", radius=gaussian_reach(sigma))
    np.testing.assert_allclose(gaussian(image, sigma), expected, atol=1e-6)


def test_gaussian_has_the_same_bits_in_any_window():
    np.testing.assert_array_equal(
        gaussian(IMAGE[:, 7:22], 1)[:, 3:-3], gaussian(IMAGE, 1)[:, 10:19]
    )


def test_partial_blocks_have_their_own_mean():
    means = block_means(IMAGE)
    assert means.shape == (6, 11)
    np.testing.assert_allclose(
        means[[1, 5], [2, 10]], [IMAGE[8:16, 16:24].mean(), IMAGE[40:, 80:].mean()], 1e-6
    )


def test_interpolation_passes_through_block_centres():
    expected = ndimage.zoom(IMAGE, 8, order=1, mode="nearest", grid_mode=True)
    for window in (Window.whole(expected.shape), Window(19, 3, 50, 664)):
        np.testing.assert_allclose(
            interpolate_blocks(IMAGE, window), expected[window.slices], atol=1e-6
        )


def test_shot_noise_is_measured_at_each_intensity():
    light = np.broadcast_to(np.linspace(100, 2000, 600), (400, 600))
    model = NoiseModel.fit([noise_samples(np.random.default_rng(0).poisson(light).astype("f4"))])
    levels = np.array([400, 1000, 1600])
    np.testing.assert_allclose(model.variance(levels), levels, rtol=0.1)
