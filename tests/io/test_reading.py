import pickle
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import given, settings
from hypothesis.extra.numpy import basic_indices
from PIL import Image, ImageOps

from napari_focus_fusion import FusionError, FusionWarning, fuse, read_stack
from napari_focus_fusion.io.batch.discovery import survey
from napari_focus_fusion.io.reading import read_images, read_metadata

LAYOUTS = {
    "plain": {},
    "no description": {"metadata": None},
    "big-endian": {"byteorder": ">"},
    "BigTIFF": {"bigtiff": True},
    "LZW": {"compression": "lzw", "rowsperstrip": 7, "predictor": True},
    "big-endian deflate": {"compression": "zlib", "byteorder": ">"},
    "tiled": {"tile": (16, 32)},
    "tiled zstd": {"tile": (32, 16), "compression": "zstd"},
    "volume": {"tile": (2, 16, 16), "volumetric": True},
    "ImageJ, one header": {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_tiff_layout_gives_the_same_pixels(tmp_path, noise, layout):
    pixels = noise(5, 45, 70, dtype=np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", pixels, **LAYOUTS[layout])
    stack = pickle.loads(pickle.dumps(read_stack(tmp_path / "a.tif")))
    assert (stack.axes, stack.dtype) == ("ZYX", np.dtype(np.uint16))
    np.testing.assert_array_equal(stack, pixels)
    np.testing.assert_array_equal(stack[3, 13:44, 15:67], pixels[3, 13:44, 15:67])
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(stack.__getitem__, range(5))), pixels)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(stack))[4], pixels[4])


def test_indexing_is_numpys(tmp_path, noise):
    pixels = noise(2, 3, 9, 11, 3)
    tifffile.imwrite(tmp_path / "a.tif", pixels, metadata={"axes": "TZYXS"})
    stack = read_stack(tmp_path / "a.tif")

    @settings(max_examples=100, derandomize=True, deadline=None, database=None)
    @given(basic_indices(pixels.shape, allow_newaxis=True))
    def check(key):
        np.testing.assert_array_equal(stack[key], pixels[key], strict=True)

    check()
    np.testing.assert_array_equal(stack.data.compute(), pixels)
    assert len(list(stack)) == len(stack) == 2


def test_a_window_decodes_only_its_own_tiles(tmp_path, noise):
    path, pixels = tmp_path / "a.tif", noise(2, 32, 32)
    tifffile.imwrite(path, pixels, tile=(16, 16), compression="zlib")
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages[1].dataoffsets[3]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(20))
    stack = read_stack(path)
    np.testing.assert_array_equal(stack[:, :16], pixels[:, :16])
    with pytest.raises(FusionError, match=r"a\.tif is truncated or damaged"):
        stack[1]


def test_a_stitched_plane_is_read_by_tiles(tmp_path):
    shape = (2, 30_000, 30_000)
    zarr.create_array(tmp_path / "a.zarr", shape=shape, chunks=(1, 500, 500), dtype="u2")[
        :, -1, -1
    ] = 7
    stack = read_stack(tmp_path / "a.zarr")
    assert stack.chunks == (1, 1000, 1000)
    assert stack[1, -1, -2:].tolist() == [0, 7]


@pytest.mark.parametrize(
    ("axes", "options"), [("TZCYX", {"imagej": True}), ("CTZYX", {"ome": True})]
)
def test_hyperstacks_are_fused_along_z_alone(tmp_path, focal_stack, axes, options):
    pixels = np.stack([[focal_stack, focal_stack // 2]] * 2)  # TCZYX
    pixels[1] = np.roll(pixels[1], 1, axis=1)
    stored = pixels.transpose(["TCZYX".index(axis) for axis in axes])
    tifffile.imwrite(tmp_path / "a.tif", stored, metadata={"axes": axes}, **options)
    result = fuse(read_stack(tmp_path / "a.tif"))
    assert result.axes == axes.replace("Z", "")
    image = result.image if axes[0] == "T" else result.image.swapaxes(0, 1)
    np.testing.assert_array_equal(image, [pixels[0, :, 1], pixels[1, :, 2]])


@pytest.mark.parametrize("unit", ["\\u00B5m", "um", "micron", "microns"])
def test_imagej_calibration(tmp_path, noise, unit):
    entries = {"axes": "TZYX", "unit": unit, "spacing": 2.5, "finterval": 30, "xorigin": -8}
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, noise(2, 5, 8, 8), imagej=True, resolution=(4, 2), metadata=entries)
    found = read_stack(path).calibration
    assert found.scale == {"T": 30, "Z": 2.5, "Y": 0.5, "X": 0.25}
    assert found.units == {"T": "s", "Z": "µm", "Y": "µm", "X": "µm"}
    assert found.translate == {"X": 2}


def test_time_is_offered_as_the_focus_axis_of_a_file_without_one(tmp_path, noise):
    tifffile.imwrite(tmp_path / "a.tif", noise(4, 2, 8, 8), imagej=True, metadata={"axes": "TCYX"})
    with pytest.raises(FusionError, match="If T is the focus axis, pass axes='ZCYX'"):
        fuse(read_stack(tmp_path / "a.tif"))


def test_metadata_is_given_only_for_the_files_own_shape(tmp_path, noise):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, noise(5, 2, 8, 9), imagej=True, metadata={"spacing": 2})
    axes, calibration = read_metadata(path, (5, 2, 8, 9))
    assert (axes, calibration.scale) == ("ZCYX", {"Z": 2})
    assert read_metadata(path, (5, 8, 9)) is None
    assert read_metadata(tmp_path / "gone.tif", (5, 2, 8, 9)) is None


def test_ome_calibration(tmp_path, noise):
    entries = {"axes": "ZCYX", "PhysicalSizeX": 0.1, "PhysicalSizeY": 0.2, "PhysicalSizeZ": 300}
    entries |= {"PhysicalSizeZUnit": "nm"}
    entries["Channel"] = {"Name": ["DAPI", "GFP"], "Color": [65535, 16711935]}
    tifffile.imwrite(tmp_path / "a.ome.tif", noise(5, 2, 8, 8), metadata=entries)
    found = read_stack(tmp_path / "a.ome.tif").calibration
    assert (found.scale, found.units["Z"]) == ({"Z": 300, "Y": 0.2, "X": 0.1}, "nm")
    assert found.channel_names == ("DAPI", "GFP")
    assert found.channel_colors == ("#0000ff", "#00ff00")


@pytest.mark.parametrize(("per_cm", "scale"), [(118, {}), (20_000, {"Y": 0.5, "X": 0.5})])
def test_a_printers_resolution_is_not_a_pixel_size(tmp_path, noise, per_cm, scale):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, noise(8, 8), resolution=(per_cm, per_cm), resolutionunit="centimeter")
    assert read_stack(path).calibration.scale == pytest.approx(scale)


def test_pages_appended_one_by_one_are_planes_and_a_thumbnail_is_not(tmp_path, noise):
    pixels = noise(4, 32, 32)
    for plane in (*pixels, noise(8, 8)):
        tifffile.imwrite(tmp_path / "a.tif", plane, append=True)
    np.testing.assert_array_equal(read_stack(tmp_path / "a.tif"), pixels)
    tifffile.imwrite(tmp_path / "a.tif", noise(32, 31), append=True)
    with pytest.raises(FusionError, match="page 5"):
        read_stack(tmp_path / "a.tif")


def test_an_ome_tiff_spread_over_files_is_one_stack(tmp_path, noise):
    pixels = noise(3, 8, 8)
    links = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="z{z}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in range(3)
    )
    for z in range(3):
        xml = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{z}"><Image><Pixels DimensionOrder="XYZCT" '
            'Type="uint8" SizeX="8" SizeY="8" SizeZ="3" SizeC="1" SizeT="1">'
            f'<Channel SamplesPerPixel="1"/>{links}</Pixels></Image></OME>'
        )
        path = tmp_path / f"z{z}.ome.tif"
        tifffile.imwrite(path, pixels[z], description=xml, metadata=None, compression="lzw")
    for path in (tmp_path, tmp_path / "z1.ome.tif"):
        np.testing.assert_array_equal(read_stack(path), pixels)
        assert len(read_stack(path).files) == 3
    assert [found.name for found in survey(tmp_path).stacks] == ["z0"]
    (tmp_path / "z2.ome.tif").unlink()
    with pytest.warns(FusionWarning, match="1 of the 3 planes.*left out: Z2"):
        np.testing.assert_array_equal(read_stack(tmp_path / "z0.ome.tif")[:2], pixels[:2])


def test_three_planes_saved_as_colour_can_be_named_planes(tmp_path, noise):
    path, pixels = tmp_path / "a.tif", noise(3, 8, 9)
    tifffile.imwrite(path, pixels, photometric="rgb", planarconfig="separate")
    np.testing.assert_array_equal(read_stack(path), np.moveaxis(pixels, 0, -1))
    np.testing.assert_array_equal(read_stack(path, axes="ZYX"), pixels)


@pytest.mark.parametrize(("shape", "axes"), [((5, 2, 8, 9), "ZCYX"), ((5, 8, 9, 2), "ZYXC")])
def test_unnamed_axes_are_asked_for(tmp_path, noise, shape, axes):
    path, pixels = tmp_path / "a.tif", noise(*shape)
    tifffile.imwrite(path, pixels)
    for wrong in (None, "ZYX", "ZZYX"):
        with pytest.raises(FusionError, match="such as"):
            read_stack(path, axes=wrong)
    np.testing.assert_array_equal(read_stack(path, axes=axes.lower()), pixels)


@pytest.mark.parametrize("shape", [(1, 5, 8, 9), (5, 8, 9, 1), (5, 1, 8, 9)])
def test_axes_of_length_one_do_not_hide_z(tmp_path, noise, shape):
    tifffile.imwrite(tmp_path / "a.tif", noise(*shape))
    stack = read_stack(tmp_path / "a.tif")
    assert stack.shape[stack.axes.index("Z")] == 5
    np.testing.assert_array_equal(np.squeeze(stack[...]), noise(*shape).squeeze())


def test_files_are_read_by_content(tmp_path, noise):
    image = Image.fromarray(noise(16, 24, 3))
    for kind in ("JPEG", "PNG", "BMP", "WEBP", "GIF", "TIFF"):
        path = tmp_path / ("a.jpg" if kind == "PNG" else "a.png")
        image.save(path, kind)
        with Image.open(path) as expected:
            np.testing.assert_array_equal(read_stack(path), expected.convert("RGB"))


@pytest.mark.parametrize(
    ("mode", "suffix", "read_as"),
    [
        ("P", "png", "RGB"),
        ("P", "bmp", "RGB"),
        ("P", "tif", "RGB"),
        ("RGBA", "png", "RGBA"),
        ("RGBA", "tif", "RGBA"),
        ("LA", "png", "L"),
        ("1", "png", "L"),
        ("L", "jpg", "L"),
        ("L", "bmp", "L"),
        ("L", "gif", "L"),
        ("CMYK", "jpg", "RGB"),
    ],
)
def test_colour_modes(tmp_path, noise, mode, suffix, read_as):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(noise(16, 24, 3)).convert(mode).save(path)
    with Image.open(path) as expected:
        np.testing.assert_array_equal(read_stack(path), expected.convert(read_as))


@pytest.mark.parametrize("shape", [(8, 9), (8, 9, 3), (8, 9, 4)])
def test_png_keeps_16_bits(tmp_path, noise, shape):
    pixels = noise(*shape, dtype=np.uint16)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(pixels))
    np.testing.assert_array_equal(read_stack(tmp_path / "a.png")[...], pixels, strict=True)


def test_rgb_planes_among_rgba_ones_are_opaque(tmp_path, noise):
    image = Image.fromarray(noise(8, 9, 3))
    image.save(tmp_path / "1.png")
    image.convert("RGBA").save(tmp_path / "2.png")
    np.testing.assert_array_equal(read_stack(tmp_path), [np.asarray(image.convert("RGBA"))] * 2)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(tmp_path, noise, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(noise(16, 24, 3)).save(tmp_path / "a.jpg", exif=exif)
    with Image.open(tmp_path / "a.jpg") as image:
        np.testing.assert_array_equal(
            read_stack(tmp_path / "a.jpg"), ImageOps.exif_transpose(image)
        )


@pytest.mark.parametrize(("shape", "dtype"), [((8, 10), "u1"), ((8, 9), "u2"), ((8, 9, 3), "u1")])
def test_a_plane_that_differs_is_named(tmp_path, noise, shape, dtype):
    for z in range(3):
        tifffile.imwrite(tmp_path / f"z{z}.tif", noise(8, 9) if z else noise(*shape, dtype=dtype))
    with pytest.raises(FusionError, match=r"Plane 0, .*z0\.tif.*Crop or convert"):
        read_stack(tmp_path)
    assert [image.shape for image in read_images(tmp_path)] == [shape, (8, 9), (8, 9)]


@pytest.mark.parametrize("kept", [0, 0.002, 0.3, 0.55, 0.9])
@pytest.mark.parametrize("kind", ["jpg", "png", "bmp", "tif", "ome.tif", "imagej", "pages", "lzw"])
def test_a_truncated_file_is_never_read_in_silence(tmp_path, noise, kind, kept):
    path = tmp_path / f"a.{kind}"
    if kind in ("jpg", "png", "bmp"):
        Image.fromarray(noise(64, 64, 3)).save(path)
    else:
        options = {"imagej": {"imagej": True}, "pages": {"metadata": None, "compression": "zlib"}}
        options["lzw"] = {"compression": "lzw"}
        tifffile.imwrite(path, noise(5, 64, 64), **options.get(kind, {}))
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * kept)])
    with pytest.raises(FusionError, match=rf"{path.name} is (truncated or damaged|empty)"):
        read_stack(path)[...]


def claim_size(path, side):
    """Write a tiny image whose header gives it this width and height."""
    if path.suffix == ".zarr":
        zarr.create_array(path, shape=(2, side, side), chunks=(1, 64, 64), dtype="u1")
        return
    Image.new("L", (8, 8)).save(path, **({"compression": "tiff_lzw"} if "lzw" in path.name else {}))
    data = bytearray(path.read_bytes())
    if path.suffix == ".png":
        data[16:24] = struct.pack(">II", side, side)
        data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    elif path.suffix == ".jpg":
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, side, side)
    path.write_bytes(data)
    if path.suffix == ".tif":
        with tifffile.TiffFile(path, mode="r+") as tiff:
            for tag in ("ImageWidth", "ImageLength"):
                tiff.pages[0].tags[tag].overwrite(side, dtype="I")


@pytest.mark.parametrize(
    ("name", "side"),
    [
        *[(name, 2**31 - 1) for name in ("a.png", "a.tif", "a.zarr")],
        *[(name, 30_000) for name in ("a.png", "a.jpg", "a.tif", "lzw.tif")],
        ("a.jpg", 65_535),
    ],
)
def test_an_absurd_size_is_refused_from_the_header(tmp_path, name, side):
    claim_size(tmp_path / name, side)
    with pytest.raises(FusionError, match=r"limit is [\d,]{13}"):
        read_stack(tmp_path / name)


@pytest.mark.parametrize(
    "description",
    [
        "ImageJ=1.54\nimages=2000000000\nslices=2000000000\n",
        '<OME><Image><Pixels SizeX="8" SizeY="8" SizeZ="2000000000"/></Image></OME>',
    ],
)
def test_an_absurd_depth_is_refused_from_the_header(tmp_path, noise, description):
    tifffile.imwrite(tmp_path / "a.tif", noise(8, 8), description=description, metadata=None)
    with pytest.raises(FusionError, match="limit is 10,000,000"):
        read_stack(tmp_path / "a.tif")


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr_gives_its_finest_level_with_calibration(tmp_path, noise, version):
    pixels = noise(2, 5, 20, 30, dtype=">u2")
    group = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=version)
    group.create_array("fine", data=pixels, chunks=(1, 2, 8, 8))
    steps = [
        {"type": "scale", "scale": [1, 2, 0.5, 0.5]},
        {"type": "translation", "translation": [0, 0, 7, 0]},
    ]
    space = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    levels = [{"path": "fine", "coordinateTransformations": steps}, {"path": "coarse"}]
    entries = {
        "multiscales": [{"axes": [{"name": "c", "type": "channel"}, *space], "datasets": levels}],
        "omero": {"channels": [{"label": name, "color": "00FF00"} for name in "ab"]},
    }
    group.attrs.update({"ome": entries} if version == 3 else entries)
    stack = pickle.loads(pickle.dumps(read_stack(tmp_path / "a.zarr")))
    np.testing.assert_array_equal(stack[:, 3, 5:, 9:], pixels[:, 3, 5:, 9:])
    found = stack.calibration
    assert (stack.axes, found.scale) == ("CZYX", {"Z": 2, "Y": 0.5, "X": 0.5})
    assert (found.units["Z"], found.translate) == ("µm", {"Y": 7})
    assert (found.channel_names, found.channel_colors) == (("a", "b"), ("#00ff00",) * 2)
