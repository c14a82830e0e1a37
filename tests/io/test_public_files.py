"""Files from real instruments and editors."""

import numpy as np
import pytest
import tifffile

from napari_focus_fusion import FusionError, read_stack


@pytest.mark.parametrize(
    ("name", "axes", "z_step", "pixel"),
    [
        ("formats/xyzc_16bit__spots.tif", "ZCYX", 0.4, 0.094134),
        ("formats/xy_12bit__saturated_plant.tif", "YX", None, 2.485923),
        ("formats/cells3d2ch_legacy.tiff", "CZYX", 1, 1),
        ("formats/RGB_bad_metadata.tiff", "YXS", None, None),
        ("stacks/nucleus_zcyx.tif", "ZCYX", 0.499413, 0.511878),
        ("stacks/yeast_tzyx.tif", "TZYX", None, 0.182077),
    ],
)
def test_tiff_files(data_dir, name, axes, z_step, pixel):
    stack = read_stack(data_dir / name)
    scale = stack.calibration.scale
    assert stack.axes == axes
    assert (scale.get("Z", 0), scale.get("X", 0)) == pytest.approx((z_step or 0, pixel or 0), 1e-5)
    assert stack.calibration.units.get("X") == ("µm" if pixel else None)
    np.testing.assert_array_equal(stack, tifffile.imread(data_dir / name))


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("stacks/algae", (5, 3648, 5440, 3)),
        ("stacks/connector", (65, 1200, 1600, 3)),
        ("stacks/keyboard", (32, 360, 640, 3)),
        ("stacks/pcb", (7, 1536, 2048, 3)),
        ("formats/palette_mlac0.png", (495, 712)),
    ],
)
def test_pictures(data_dir, name, shape):
    stack = read_stack(data_dir / name)
    assert (stack.shape, stack[-1].shape) == (shape, shape[1:])


def test_beads_are_planes_of_two_channels_with_the_stages_step(data_dir):
    stack = read_stack(data_dir / "stacks/beads")
    assert (stack.axes, stack.shape) == ("ZCYX", (10, 2, 512, 512))
    assert stack.calibration.scale == pytest.approx({"Z": 5, "Y": 1.3668, "X": 1.3668}, rel=0.01)
    (file,) = data_dir.glob("stacks/beads/ZStep_10/*_w2*")
    np.testing.assert_array_equal(stack[9, 1], tifffile.imread(file))


def test_a_turned_photograph_is_upright(data_dir):
    plain, turned = (read_stack(data_dir / f"formats/Landscape_{n}.jpg")[...] for n in (1, 6))
    assert np.median(np.abs(plain.astype(np.int16) - turned)) <= 2


def test_planes_of_differing_size_are_refused(data_dir):
    with pytest.raises(FusionError, match=r"-8\.bmp, is 333 × 289"):
        read_stack(data_dir / "stacks/smear19")
