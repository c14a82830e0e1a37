import numpy as np
import pytest
from simulation import Surface, photograph

CLEAN = {"photons": 1e12, "read_noise": 0, "white": 60_000}


def test_a_point_spreads_into_a_disc_and_keeps_its_light():
    point = np.pad(np.ones((1, 1)), 20)
    surface = Surface(point, 0, point, opaque=False)
    scene = photograph([surface], depth=5, blur=2, rng=np.random.default_rng(0), **CLEAN)
    np.testing.assert_array_equal(scene.stack[0], scene.truth)
    np.testing.assert_allclose(scene.stack.sum(axis=(1, 2)), 60_000, rtol=0.005)
    assert np.sum(scene.stack[4] > scene.stack[4].max() / 2) == pytest.approx(np.pi * 8**2, 0.05)


def test_an_opaque_surface_hides_what_is_behind_it():
    rng = np.random.default_rng(0)
    cover = np.pad(np.ones((30, 30)), 10)
    surfaces = [Surface(rng.random((50, 50)), 2), Surface(np.full((50, 50), 0.5), 0, cover)]
    scene = photograph(surfaces, depth=3, rng=rng, **CLEAN)
    np.testing.assert_allclose(scene.stack[:, 15:35, 15:35], 30_000, atol=1)
    np.testing.assert_array_equal(scene.height, 2 - 2 * cover)


def test_shot_noise_has_the_variance_of_its_mean():
    options = CLEAN | {"photons": 1000, "white": 1000}
    flat = Surface(np.full((100, 100), 0.4), 0)
    scene = photograph([flat], depth=2, rng=np.random.default_rng(0), **options)
    assert scene.stack.var() == pytest.approx(400, rel=0.05)
