"""Files from real instruments and editors."""

import zlib

import liffile
import nd2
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


@pytest.mark.parametrize(
    ("name", "axes", "shape", "z_step", "pixel", "channels"),
    [
        ("cv8000", "PZCYX", (12, 4, 2, 2000, 2000), 3, 0.325, ()),
        (
            "metaxpress_export",
            "PZCYX",
            (4, 2, 3, 256, 256),
            3,
            1.3672,
            ("DAPI", "FITC", "Texas Red"),
        ),
        ("ndtiff_multichannel", "TCZYX", (8, 2, 16, 64, 64), 0.4, 1, ("DAPI", "FITC")),
        ("ome_master", "ZYX", (5, 24, 18), 0, 0, ()),
        ("R3EmRFP.lsm", "CYX", (3, 512, 512), 0, 0.113036, ("Ch2-T1", "ChD-T1", "Ch3-T2")),
        ("PR2729.lif", "PTCZYX", (4, 2, 2, 3, 64, 64), 6.2276, 3.96825, ("Green", "Red")),
        ("cluster.nd2", "TCZYX", (3, 2, 10, 31, 38), 0.5, 0.167809, ("5-FAM/pH 9.0",)),
        ("xyz__multiple_images.czi", "PZYX", (2, 2, 251, 251), 0.3, 0.195644, ("ChA",)),
        ("../formats/3T-4C-3Z-2pos.czi", "PTCZYX", (2, 3, 4, 3, 32, 32), 2.54, 0.62048, ("AF647",)),
    ],
)
def test_instruments_files(data_dir, name, axes, shape, z_step, pixel, channels):
    stack = read_stack(data_dir / "instruments" / name)
    known = stack.calibration
    assert (stack.axes, stack.shape, known.channel_names[: len(channels)]) == (
        axes,
        shape,
        channels,
    )
    assert (known.scale.get("Z", 0), known.scale.get("X", 0)) == pytest.approx(
        (z_step, pixel), 1e-4
    )


def test_a_batch_finds_each_stack_of_the_instruments_once(data_dir):
    with pytest.warns(FusionWarning, match="single picture"):
        names = [stack.name for stack in survey(data_dir / "instruments").stacks]
    assert (len(names), names[:4]) == (
        21,
        ["cluster", "PR2729", "xyz__multiple_images", "cv8000_D08_F001"],
    )


def test_nd2_has_its_librarys_pixels(data_dir):
    path = data_dir / "instruments/cluster.nd2"
    np.testing.assert_array_equal(read_stack(path), nd2.imread(path).swapaxes(1, 2))


def test_lif_has_its_librarys_pixels_and_descends(data_dir):
    path = data_dir / "instruments/PR2729.lif"
    stack, expected = read_stack(path), liffile.imread(path, asxarray=True)
    np.testing.assert_array_equal(stack, expected.transpose(*"MTCZYX"))
    assert stack.calibration.z_positions == pytest.approx(expected["Z"].values * 1e6)


@pytest.mark.parametrize(
    ("name", "checksum"),
    [
        ("instruments/RGB-8bit.czi", 0x91C2A367),
        ("instruments/xyz__multiple_images.czi", 0xC0FAEA33),
        ("formats/3T-4C-3Z-2pos.czi", 0x1D7A7455),
    ],
)
def test_czi_has_the_pixels_that_aicspylibczi_reads(data_dir, name, checksum):
    """The checksums are of its arrays, with blue and red exchanged in the colour picture."""
    assert zlib.crc32(read_stack(data_dir / name)[...].tobytes()) == checksum


def test_ndtiff_has_tifffiles_pixels(data_dir):
    (path,) = data_dir.glob("instruments/ndtiff_multichannel/*.tif")
    np.testing.assert_array_equal(read_stack(path.parent), tifffile.imread(path))


@pytest.mark.parametrize(("name", "kind"), [("z9.dng", "JPEG XL"), ("spring.heic", "HEIC")])
def test_what_no_library_here_decodes_is_refused_by_name(data_dir, name, kind):
    with pytest.raises(FusionError, match=kind):
        read_stack(data_dir / "instruments" / name)[...]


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
