import numpy as np
import pytest

import napari_focus_fusion as ff
from napari_focus_fusion.core.stack.calibration import Calibration


@pytest.fixture
def stack(tmp_path, focal_stack):
    known = Calibration({"Z": 2.0, "Y": 0.5, "X": 0.5}, dict.fromkeys("ZYX", "µm"))
    series = np.stack([focal_stack, ~focal_stack])
    ff.write_image(series, tmp_path / "in.ome.tif", axes="TZYX", calibration=known)
    return ff.read_stack(tmp_path / "in.ome.tif")


def test_a_stack_that_is_fused_lazily_keeps_its_axes_calibration_and_files(stack):
    lazy = ff.fuse(stack.data)
    assert (lazy.axes, lazy.calibration.scale["Z"]) == ("TYX", 2)
    np.testing.assert_array_equal(lazy.image.compute(), ff.fuse(stack).image)
    with pytest.raises(ff.FusionError, match=r"in\.ome\.tif"):
        ff.write_result(lazy, stack.paths[0], overwrite=True)


def test_data_that_were_assigned_to_are_fused_as_they_are_now(stack):
    data = stack.data
    data[:] = 7
    assert (ff.fuse(data, axes="TZYX").image.compute() == 7).all()
