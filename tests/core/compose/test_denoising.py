import numpy as np
import pytest

from napari_focus_fusion.core.compose.denoising import noise_in


def denoised(picture, variance):
    half = tuple(-(-side // 2) for side in picture.shape[1:])
    picture = picture.astype(np.float32)
    return picture - noise_in(picture, np.full(half, variance, np.float32))


@pytest.mark.parametrize("samples", [1, 3])
def test_most_noise_goes_and_some_grain_stays(samples, rms):
    noise = np.random.default_rng(0).normal(size=(samples, 67, 150))
    assert 0.15 < rms(denoised(50 + noise, 1), 50) < 0.35


def test_stripes_no_stronger_than_the_noise_are_kept():
    stripes = np.broadcast_to(np.cos(np.pi / 2 * np.arange(128)), (1, 128, 128))
    clean = denoised(stripes + np.random.default_rng(0).normal(size=stripes.shape), 1)
    assert np.mean(clean * stripes) / np.mean(stripes**2) > 0.85


def test_a_picture_without_noise_is_left_alone():
    picture = np.random.default_rng(0).normal(size=(3, 20, 9))
    np.testing.assert_allclose(denoised(picture, 1e-12), picture, atol=1e-5)
