"""Files from real instruments and editors."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from napari_focus_fusion import FusionError, FusionWarning, read_stack, write_image
from napari_focus_fusion.io.batch.discovery import survey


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


def test_a_batch_finds_each_stack_of_the_instruments_once(data_dir):
    with pytest.warns(FusionWarning, match="single picture"):
        names = [stack.name for stack in survey(data_dir / "instruments").stacks]
    assert len(names) == len(set(names)) == 29
    assert {"cluster", "PR2729", "toxo", "xyz__multiple_images", "cv8000_D08_F001"} < {*names}


def test_a_cameras_exif_reaches_a_jpeg(data_dir, tmp_path):
    stack = read_stack(data_dir / "stacks/beetle")
    write_image(stack[0], tmp_path / "a.jpg", axes="YXS", calibration=stack.calibration)
    with Image.open(stack.paths[0]) as before, Image.open(tmp_path / "a.jpg") as after:
        first, result = before.getexif(), after.getexif()
    assert (result[272], result.get_ifd(34665)[36867]) == (first[272], first.get_ifd(34665)[36867])


def test_planes_of_differing_size_are_refused_or_cut(data_dir):
    assert read_stack(data_dir / "stacks/smear19", common_part=True)[...].shape[0] == 19
    with pytest.raises(FusionError, match=r"-8\.bmp, is 333 × 289"):
        read_stack(data_dir / "stacks/smear19")
