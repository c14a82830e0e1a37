import numpy as np
import pytest
import tifffile
from scipy import ndimage
from simulation import Surface, photograph

import napari_focus_fusion as ff

pytestmark = pytest.mark.filterwarnings("ignore::napari_focus_fusion.FusionWarning")


def texture(shape, seed):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 0.8)
    return field / field.std()


def test_a_hair_keeps_its_own_plane_before_a_textured_ground():
    shape, hair = (96, 96), np.zeros((96, 96))
    hair[:, 47:49] = 1
    surfaces = [Surface(0.6 + 0.05 * texture(shape, 0), 8), Surface(np.full(shape, 0.2), 2, hair)]
    stack = photograph(surfaces, depth=10, rng=np.random.default_rng(0)).stack
    index = ff.fuse(stack).index_map
    assert np.mean(index[:, 47:49] == 2) > 0.99
    assert np.mean(index[:, :32] == 8) > 0.99


@pytest.mark.parametrize(("name", "least"), [("blood", 26.6), ("blood_tilted", 31.6)])
def test_a_blood_smear_gets_no_crescents(name, least, data_dir, rms):
    stack, truth = (tifffile.imread(data_dir / "real" / f"{name}{n}.tif") for n in ("", "_truth"))
    assert 20 * np.log10(255 / rms(ff.fuse(stack).image, truth)) > least
