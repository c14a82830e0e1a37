import numpy as np
import pytest
from scipy import ndimage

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
