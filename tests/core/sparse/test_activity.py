import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from skimage import data

from napari_focus_fusion import Dictionary
from napari_focus_fusion.core.base.run import Run
from napari_focus_fusion.core.base.window import Window
from napari_focus_fusion.core.sparse.activity import patch_activity
from napari_focus_fusion.core.sparse.solver import CodingSettings, code_plane

PHOTO = (data.camera()[100:401, 150:425] / 255).astype(np.float32)
DEFAULTS = CodingSettings()
COUPLED = CodingSettings(alpha1=0.01, alpha2=0.05, iterations=9)


def activity(grey, settings=COUPLED, **options):
    return patch_activity(grey, Dictionary.bundled(), settings, **options)


def assert_matches_readable(grey, dictionary, settings):
    expected = np.linalg.norm(code_plane(grey, dictionary.atoms, settings), axis=0)
    tuned = patch_activity(grey, dictionary, settings)
    assert tuned.dtype == np.float32
    np.testing.assert_allclose(tuned, expected, rtol=2e-5, atol=1e-6)
    assert tuned.shape == expected.shape


@pytest.mark.parametrize(
    "settings",
    [
        DEFAULTS,
        COUPLED,
        CodingSettings(iterations=2),
        CodingSettings(alpha2=1, eta=1, rho=1, iterations=40),
        CodingSettings(rho=10, iterations=30),
    ],
)
def test_the_tuned_solver_matches_the_readable_one(settings):
    assert_matches_readable(PHOTO, Dictionary.bundled(), settings)


@pytest.mark.parametrize("atoms", [1, 7, 64, 131])
def test_they_match_for_any_number_of_atoms(atoms):
    dictionary = Dictionary(np.random.default_rng(0).random((64, atoms)) ** 3)
    assert_matches_readable(PHOTO[:140, :70], dictionary, COUPLED)


@pytest.mark.parametrize("shape", [(1, 1), (1, 30), (30, 2), (3, 5), (8, 8), (129, 135), (23, 256)])
def test_they_match_for_any_size(shape):
    grey = np.random.default_rng(0).random(shape, np.float32) / 4
    assert_matches_readable(grey, Dictionary.bundled(), COUPLED)


def test_they_match_between_patches_of_full_contrast():
    grey = np.random.default_rng(0).integers(0, 2, (40, 40)).astype(np.float32)
    assert_matches_readable(grey, Dictionary.bundled(), COUPLED)


@pytest.mark.parametrize("side", [128, 256])
def test_windows_on_the_block_grid_give_the_whole_planes_bits(side):
    whole = activity(PHOTO)
    for window in Window.whole(PHOTO.shape).tiles(side):
        part = activity(PHOTO[window.slices])
        top, left = window.top // 8, window.left // 8
        np.testing.assert_array_equal(
            part, whole[top : top + part.shape[0], left : left + part.shape[1]]
        )


def test_threads_change_nothing():
    with Run(3) as run:
        np.testing.assert_array_equal(activity(PHOTO, run=run), activity(PHOTO))


def test_blur_lowers_activity_and_brightness_does_not_raise_it():
    texture = np.random.default_rng(0).integers(0, 128, (128, 128)) / 256
    sharp = activity(texture, DEFAULTS)
    assert (sharp > activity(gaussian_filter(texture, 2), DEFAULTS)).all()
    np.testing.assert_array_equal(activity(texture + 0.5, DEFAULTS), sharp)
    assert not activity(np.full((20, 20), 0.7), DEFAULTS).any()


def test_check_can_stop_long_work_midway():
    calls = []

    def check():
        calls.append(None)
        if len(calls) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        activity(PHOTO, CodingSettings(iterations=1000), check=check)
