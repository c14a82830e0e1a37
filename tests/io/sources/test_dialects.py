"""TIFF and Zarr as microscopes and their programs write them."""

import json
import struct

import numpy as np
import pytest
import tifffile
import zarr

import napari_focus_fusion as ff
from napari_focus_fusion.io.batch.discovery import survey


def test_min_is_white_is_not_a_negative(tmp_path, noise):
    pixels = noise(5, 8, 8)
    tifffile.imwrite(tmp_path / "a.tif", 255 - pixels, photometric="miniswhite")
    np.testing.assert_array_equal(ff.read_stack(tmp_path / "a.tif"), pixels)


@pytest.mark.parametrize("compression", [None, "jpeg"])
def test_ycbcr_is_read_as_rgb(tmp_path, compression):
    red = np.full((16, 16, 3), (76, 85, 255), np.uint8)
    stored = {"compressionargs": {"colorspace": "ycbcr"}} if compression else {}
    tifffile.imwrite(
        tmp_path / "a.tif",
        red,
        photometric="ycbcr",
        subsampling=(1, 1),
        compression=compression,
        **stored,
    )
    np.testing.assert_allclose(ff.read_stack(tmp_path / "a.tif")[8, 8], (255, 0, 0), atol=2)


def test_imagejs_signed_integers_keep_their_sign(tmp_path):
    values = np.arange(-160, 160, dtype=np.int16).reshape(5, 8, 8)
    stored = (values.astype(int) + 32768).astype(np.uint16)
    shift = {"axes": "ZYX", "cf": 0, "c0": -32768.0, "c1": 1.0}
    tifffile.imwrite(tmp_path / "a.tif", stored, imagej=True, metadata=shift)
    np.testing.assert_array_equal(ff.read_stack(tmp_path / "a.tif"), values, strict=True)


@pytest.mark.parametrize(
    ("unit", "per_unit"), [("um", 20_000), ("micron", 20_000), ("micron", 2), ("um", 2)]
)
def test_a_centimetre_tag_beside_imagejs_unit_gives_the_true_pixel(tmp_path, noise, unit, per_unit):
    tifffile.imwrite(
        tmp_path / "a.tif",
        noise(5, 8, 8),
        imagej=True,
        resolution=(per_unit, per_unit),
        resolutionunit="centimeter",
        metadata={"axes": "ZYX", "unit": unit},
    )
    assert ff.read_stack(tmp_path / "a.tif").calibration.scale["X"] == pytest.approx(0.5)


def test_a_metamorph_stk_has_its_pixel_size_and_z_step(tmp_path, noise):
    pixels, path = noise(5, 8, 8, dtype=np.uint16), tmp_path / "a.stk"
    start = 2048  # of the values that the first tag points to, which follow the pixels
    described = [3, 1, 4, start, 5, start, 6, start + 8]
    planes = [3, 2, 2460000, 0, 2460000, 0] * 5
    tags = [(33628, "2I", 4, described), (33629, "2I", 15, planes)]
    tifffile.imwrite(path, pixels[0], extratags=tags, metadata=None, software="MetaMorph")
    with tifffile.TiffFile(path) as tiff:
        first, second = (tiff.pages.first.tags[code].offset for code in (33628, 33629))
    data = bytearray(path.read_bytes() + pixels[1:].tobytes()).ljust(start, b"\0")
    struct.pack_into("<H", data, first + 2, 4)  # MetaMorph's types and counts break TIFF's rules.
    struct.pack_into("<I", data, second + 4, 5)
    path.write_bytes(data + struct.pack("<3I", 13, 20, 3) + b"um\0")
    stack = ff.read_stack(path)
    assert stack.calibration.scale == pytest.approx({"Z": 1.5, "Y": 0.65, "X": 0.65})
    np.testing.assert_array_equal(stack, pixels)


def test_the_pages_of_a_metamorph_tiff_give_their_positions(tmp_path, noise):
    pixels = noise(3, 8, 8)
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for plane, z in zip(pixels, (18, 16, 13), strict=True):
            known = f'<PlaneInfo><prop id="z-position" type="float" value="{z}"/></PlaneInfo>'
            text = f"<MetaData>{known}</MetaData>"
            tiff.write(plane, description=text, software="MetaSeries", metadata=None)
    stack = ff.read_stack(tmp_path / "a.tif")
    assert stack.calibration.z_positions == (18, 16, 13)
    np.testing.assert_array_equal(stack, pixels)


def test_micro_managers_single_planes_give_their_calibration(tmp_path, noise):
    for z, c in np.ndindex(3, 2):
        notes = {"PixelSizeUm": 0.65, "ZPositionUm": 5 - 2 * z, "Channel": ("DAPI", "GFP")[c]}
        tifffile.imwrite(
            tmp_path / f"img_channel00{c}_position000_time000000000_z00{z}.tif",
            noise(8, 8),
            imagej=True,
            extratags=[(51123, "s", 0, json.dumps(notes))],
        )
    known = ff.read_stack(tmp_path).calibration
    assert (known.scale["X"], known.z_positions) == (0.65, (5, 3, 1))
    assert known.channel_names == ("DAPI", "GFP")


def ome(content):
    return f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">{content}</OME>'


@pytest.fixture(params=["a_Pos0.ome.tif", "a.companion.ome"])
def linked(request, tmp_path, noise):
    """Two positions in a file each. The first, or a file of its own, describes both."""
    pixels, master = noise(2, 5, 8, 8), request.param
    images = "".join(
        f'<Image ID="Image:{p}" Name="Pos{p}"><Pixels ID="Pixels:{p}" DimensionOrder="XYZCT" '
        'Type="uint8" SizeX="8" SizeY="8" SizeZ="5" SizeC="1" SizeT="1" PhysicalSizeX="0.3" '
        'PhysicalSizeY="0.3" PhysicalSizeZ="2"><Channel ID="Channel:0" SamplesPerPixel="1"/>'
        f'<TiffData PlaneCount="5"><UUID FileName="a_Pos{p}.ome.tif">urn:uuid:{p}</UUID>'
        "</TiffData></Pixels></Image>"
        for p in range(2)
    )
    (tmp_path / master).write_text(ome(images), "utf-16")
    for p, name in enumerate(["a_Pos0.ome.tif", "a_Pos1.ome.tif"]):
        xml = ome(images if name == master else f'<BinaryOnly MetadataFile="{master}" UUID="u"/>')
        tifffile.imwrite(tmp_path / name, pixels[p], description=xml, metadata=None)
    return pixels


def test_files_that_point_to_a_master_have_its_calibration(linked, tmp_path):
    (found,) = survey(tmp_path).stacks
    part = ff.read_stack(tmp_path / "a_Pos1.ome.tif")
    for stack, pixels in [
        (ff.read_stack(tmp_path), linked),
        (found.open(), linked),
        (part, linked[1]),
    ]:
        assert stack.calibration.scale == {"Z": 2, "Y": 0.3, "X": 0.3}
        np.testing.assert_array_equal(stack, pixels)


def test_a_missing_master_is_pointed_out(tmp_path, noise):
    pointer = ome('<BinaryOnly MetadataFile="gone.ome.tif" UUID="u"/>')
    tifffile.imwrite(tmp_path / "a.ome.tif", noise(5, 8, 8), description=pointer, metadata=None)
    with pytest.warns(ff.FusionWarning, match=r"gone\.ome\.tif, which is missing"):
        assert ff.read_stack(tmp_path / "a.ome.tif").shape == (5, 8, 8)


def test_a_later_ome_zarr_is_refused_by_its_version(tmp_path, noise):
    ff.write_image(noise(5, 8, 8), tmp_path / "a.zarr", axes="ZYX")
    group = zarr.open_group(tmp_path / "a.zarr")
    group.attrs["ome"] = {**group.attrs["ome"], "version": "0.6"}
    with pytest.raises(ff.FusionError, match=r"is OME-Zarr 0\.6"):
        ff.read_stack(tmp_path / "a.zarr")


@pytest.mark.parametrize(("dtype", "low", "high"), [("f4", -0.5, 0.25), ("u2", 100, 4095)])
def test_a_written_zarr_has_a_display_window_that_fits(tmp_path, dtype, low, high):
    pixels = np.linspace(low, high, 64).astype(dtype).reshape(8, 8)
    ff.write_image(pixels, tmp_path / "a.zarr", axes="YX")
    (channel,) = zarr.open_group(tmp_path / "a.zarr").attrs["ome"]["omero"]["channels"]
    assert (channel["window"]["start"], channel["window"]["end"]) == (low, high)


def test_planes_of_differing_size_can_be_cut_to_their_common_middle(tmp_path, noise):
    scene = noise(12, 14)
    for z, plane in enumerate([scene, scene[1:-1], scene[:, 2:-2]]):
        tifffile.imwrite(tmp_path / f"z{z}.tif", plane)
    with pytest.raises(ff.FusionError) as error:
        ff.read_stack(tmp_path)
    stack = ff.read_stack(tmp_path, **error.value.settings)
    np.testing.assert_array_equal(stack, [scene[1:-1, 2:-2]] * 3)


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif", "a.ome.zarr"])
def test_a_channel_named_by_a_latin_1_file_name_is_written(tmp_path, focal_stack, name):
    try:
        for dye, (z, plane) in (
            (d, p) for d in ("gr\udcfcn", "rot") for p in enumerate(focal_stack)
        ):
            tifffile.imwrite(tmp_path / f"{dye}-{z}.tif", plane)
    except (OSError, UnicodeError):
        pytest.skip("this disk takes only Unicode names")
    stack = ff.read_stack(tmp_path, pattern="{c}-{z}.tif")
    ff.write_result(ff.fuse(stack), tmp_path / name, source=stack)
    assert ff.read_stack(tmp_path / name).calibration.channel_names[1] == "rot"
