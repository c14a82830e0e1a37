import numpy as np
import pytest
from scipy import ndimage

import napari_focus_fusion as ff
from napari_focus_fusion.core.decision.sections import is_sectioned


def two_noisy_sections():
    """Planes 2 and 10 are lit, each more brightly on its own side, and the others are dark."""
    rng = np.random.default_rng(0)
    light = np.full((13, 128, 128), 0.5)
    light[2], light[10] = np.linspace(5, 35, 128), np.linspace(35, 5, 128)
    light *= np.exp(3 * ndimage.gaussian_filter(rng.normal(size=light.shape), (0, 1.5, 1.5)))
    return rng.poisson(ndimage.gaussian_filter1d(light, 0.8, axis=0) * 2).astype(np.uint8)


def test_only_a_stack_that_loses_its_light_is_sectioned(scene):
    assert is_sectioned(two_noisy_sections()[::2, None])
    assert not is_sectioned(scene("tissue").stack[::3, None, ..., 1])


@pytest.mark.filterwarnings("ignore::napari_focus_fusion.FusionWarning")
def test_no_dark_line_runs_where_two_sections_meet():
    index = ff.fuse(two_noisy_sections()).index_map
    assert np.mean((index > 4) & (index < 8)) < 0.003
