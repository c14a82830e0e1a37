import numpy as np
import pytest
from scipy import ndimage
from simulation import Surface, photograph

import napari_focus_fusion as ff

pytestmark = pytest.mark.filterwarnings("ignore::napari_focus_fusion.FusionWarning")


def test_a_specimen_with_contrast_on_both_sides_of_its_focus_does_not_flip():
    rng = np.random.default_rng(0)
    pattern = 60 * ndimage.gaussian_filter(rng.normal(size=(96, 96)), 1.2)
    frames = [
        100 + np.multiply.outer([-0.8, -lead, 0.7, 2 - lead, 0.8], pattern) for lead in (0.95, 1.05)
    ]
    before, after = (ff.fuse(frame + rng.normal(0, 0.3, frame.shape)).height for frame in frames)
    assert np.abs(after - before).max() < 0.5


def test_the_yeast_cell_keeps_its_brightness(data_dir):
    # Before the fifth frame the cell has really moved through the focus.
    series = np.asarray(ff.read_stack(data_dir / "stacks" / "yeast_tzyx.tif"))[:4]
    cell = np.s_[..., 58:70, 28:38]
    brightness = ff.fuse(series, axes="TZYX").image[cell].mean(axis=(1, 2))
    among_planes = np.ptp(series[cell].mean(axis=(2, 3)), axis=1).mean()
    assert np.abs(np.diff(brightness)).max() < 0.25 * among_planes


def two_noisy_sections():
    """Planes 2 and 10 are lit, each more brightly on its own side, and the others are dark."""
    rng = np.random.default_rng(0)
    light = np.full((13, 128, 128), 0.5)
    light[2], light[10] = np.linspace(5, 35, 128), np.linspace(35, 5, 128)
    light *= np.exp(3 * ndimage.gaussian_filter(rng.normal(size=light.shape), (0, 1.5, 1.5)))
    return rng.poisson(ndimage.gaussian_filter1d(light, 0.8, axis=0) * 2).astype(np.uint8)


@pytest.mark.filterwarnings("ignore::napari_focus_fusion.FusionWarning")
def test_no_dark_line_runs_where_two_sections_meet():
    index = ff.fuse(two_noisy_sections()).index_map
    assert np.mean((index > 4) & (index < 8)) < 0.003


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
