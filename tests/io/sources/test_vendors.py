"""Microscope makers' formats, against their own libraries and against known pixels."""

import pickle
import struct
import sys
from itertools import product

import imagecodecs
import numpy as np
import pytest

import napari_focus_fusion as ff
from napari_focus_fusion.core.base.window import Window


def write_czi(path, planes):
    """`planes` has the pixels of each (scene, z), in Zeiss's order of colours."""
    czi = pytest.importorskip("pylibCZIrw.czi")
    with czi.create_czi(str(path)) as file:
        for (scene, z), pixels in planes.items():
            file.write(pixels, plane={"Z": z}, scene=scene, location=(100 * scene, 0))
        file.write_metadata(scale_x=5e-7, scale_y=5e-7, scale_z=2e-6)
    return path


def test_a_colour_czi_is_red_first(tmp_path, noise):
    pixels = noise(3, 8, 12, 3)
    path = write_czi(
        tmp_path / "a.czi", {(0, z): p[..., ::-1].copy() for z, p in enumerate(pixels)}
    )
    stack = pickle.loads(pickle.dumps(ff.read_stack(path)))
    assert (stack.axes, stack.calibration.scale) == ("ZYXS", {"Z": 2, "Y": 0.5, "X": 0.5})
    np.testing.assert_array_equal(stack, pixels)


def test_the_scenes_of_a_czi_keep_their_own_depths(tmp_path, noise):
    snapshot, stack = noise(20, 20), noise(4, 8, 12)
    planes = {(0, 0): snapshot} | {(1, z): plane for z, plane in enumerate(stack)}
    with pytest.warns(ff.FusionWarning, match="Left out: 0"):
        np.testing.assert_array_equal(ff.read_stack(write_czi(tmp_path / "a.czi", planes)), stack)


def test_the_tiles_of_a_czi_are_joined_and_a_single_plane_is_carried_along(tmp_path, noise):
    czi = pytest.importorskip("pylibCZIrw.czi")
    pixels = noise(2, 3, 8, 24)
    pixels[1] = pixels[1, 1]
    with czi.create_czi(str(tmp_path / "a.czi")) as file:
        for (c, z), left in product([(0, 0), (0, 1), (0, 2), (1, 1)], (0, 12)):
            tile = pixels[c, z, :, left : left + 12].copy()
            file.write(tile, plane={"C": c, "Z": z}, location=(left - 5, 7))
    np.testing.assert_array_equal(ff.read_stack(tmp_path / "a.czi"), pixels)


def write_tiles(path, tiles, **options):
    """`tiles` has the planes of each tile by their Z, under the tile's left edge."""
    czi = pytest.importorskip("pylibCZIrw.czi")
    with czi.create_czi(str(path), **options) as file:
        for left, planes in tiles.items():
            for z, pixels in planes.items():
                file.write(pixels, plane={"Z": z}, location=(left, 0))
        file.write_metadata(scale_x=5e-7, scale_y=5e-7, scale_z=2e-6)
    return path


@pytest.mark.parametrize(
    "compression", ["uncompressed:", "zstd0:", "zstd1:PreProcess=HiLoByteUnpack"]
)
@pytest.mark.parametrize(
    ("dtype", "samples"), [("u1", 1), ("u2", 1), ("f4", 1), ("u1", 3), ("u2", 3)]
)
def test_a_czi_has_the_pixels_that_zeiss_reads(tmp_path, noise, compression, dtype, samples):
    if "HiLo" in compression and (dtype, samples) == ("u2", 3):
        pytest.skip("pylibCZIrw writes these wrongly")
    pixels = noise(2, 2, 9, 12, samples, dtype=dtype)
    tiles = {left: dict(enumerate(tile)) for left, tile in zip((-3, 5), pixels, strict=True)}
    path = write_tiles(tmp_path / "a.czi", tiles, compression_options=compression)
    with pytest.importorskip("pylibCZIrw.czi").open_czi(str(path)) as file:
        expected = np.squeeze([file.read(plane={"Z": z})[..., ::-1] for z in range(2)])
    stack = ff.read_stack(path)
    np.testing.assert_array_equal(stack[...], expected, strict=True)
    np.testing.assert_array_equal(stack[1, 2:7, 6:15], expected[1, 2:7, 6:15])
    np.testing.assert_array_equal(ff.read_stack(path, tiles=True), pixels[..., ::-1].squeeze())


@pytest.mark.parametrize(("dtype", "samples"), [("u2", 1), ("u1", 3), ("u2", 3)])
def test_jpeg_xr_in_a_czi_has_the_pixels_that_zeiss_reads(tmp_path, dtype, samples):
    ramp = (np.indices((32, 48)).sum(axis=0)[..., None] * np.arange(1, samples + 1)).astype(dtype)
    path = write_tiles(tmp_path / "a.czi", {0: {0: ramp}})
    data, packed = bytearray(path.read_bytes()), imagecodecs.jpegxr_encode(ramp.squeeze())
    packed = packed.replace(b"\x8d\xc9\x0d", b"\x8d\xc9\x0c")  # Zeiss's 24 bits are called BGR
    start = data.index(ramp.tobytes())
    data[start : start + len(packed)] = packed
    block = data.index(b"ZISRAWSUBBLOCK")
    struct.pack_into("<q", data, block + 40, len(packed))
    for entry in (block + 48, data.index(b"ZISRAWDIRECTORY") + 160):
        struct.pack_into("<i", data, entry + 18, 4)
    path.write_bytes(data)
    with pytest.importorskip("pylibCZIrw.czi").open_czi(str(path)) as file:
        np.testing.assert_array_equal(ff.read_stack(path), file.read()[..., ::-1].squeeze())


def test_a_gap_in_the_planes_of_a_czi_is_a_gap_in_z(tmp_path, noise):
    path = write_tiles(tmp_path / "a.czi", {0: {z: noise(8, 12) for z in (0, 1, 3, 4)}})
    known = ff.read_stack(path).calibration
    assert (known.scale["Z"], known.z_positions) == (2, (0, 2, 6, 8))


def test_the_channels_of_a_czi_may_start_at_one(tmp_path, noise):
    czi, pixels = pytest.importorskip("pylibCZIrw.czi"), noise(2, 3, 8, 12)
    with czi.create_czi(str(tmp_path / "a.czi")) as file:
        for c, z in np.ndindex(2, 3):
            file.write(pixels[c, z], plane={"C": c + 1, "Z": z})
        file.write_metadata(channel_names={1: "DAPI", 2: "GFP"})
    stack = ff.read_stack(tmp_path / "a.czi")
    assert stack.axes == "CZYX"
    np.testing.assert_array_equal(stack, pixels)


def test_czi_tiles_of_differing_depth_keep_their_own_planes(tmp_path, focal_stack):
    deep = {z: focal_stack[int(z == 3)] for z in range(5)}
    path = write_tiles(tmp_path / "a.czi", {0: dict(enumerate(focal_stack, 1)), 60: deep})
    with pytest.warns(ff.FusionWarning, match="missing in some tiles.*Z0, Z4"):
        pasted = ff.read_stack(path)
    assert pasted.pasted_tiles == 2
    assert pasted[0, 0].mask.tolist() == [True] * 60 + [False] * 64
    stack = ff.read_stack(path, tiles=True)
    first, second = np.argsort(stack.calibration.stage_positions, axis=0)[:, 1]
    assert (stack.shape, stack.missing) == ((2, 5, 48, 64), [(first, 3), (first, 4)])
    assert np.ptp(stack.calibration.stage_positions, axis=0).tolist() == [0, 30]
    ff.write_result(ff.fuse(stack), None, height_map=tmp_path / "height.tif")
    heights = np.median(ff.read_stack(tmp_path / "height.tif"), axis=(1, 2))
    assert heights[[first, second]] == pytest.approx([4, 6], abs=0.2)


@pytest.mark.parametrize("kept", [0.01, 0.5, 0.9])
def test_a_truncated_czi_is_refused(tmp_path, noise, kept):
    path = write_tiles(tmp_path / "a.czi", {0: dict(enumerate(noise(5, 64, 64)))})
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ff.FusionError, match=r"a\.czi"):
        ff.read_stack(path)[...]


def write_lif(path, images, lacking=0):
    """`images` has each one's ZYX or ZYXS pixels and its pixel size in µm. Rows are padded.

    The last planes of each, as many as are `lacking`, are listed but not stored.
    """
    elements, blocks = "", b""
    for name, (pixels, size) in images.items():
        stored = np.pad(pixels.reshape(*pixels.shape[:2], -1), [(0, 0), (0, 0), (0, 2)])
        stored, is_colour = stored[: len(stored) - lacking], pixels.ndim == 4
        channels = "".join(
            f'<ChannelDescription DataType="0" ChannelTag="{tag}" Resolution="8" BytesInc="{n}" '
            'NameOfMeasuredQuantity="" Min="0" Max="255" Unit="" LUTName="Gray" IsLUTInverted="0" '
            'BitInc="0"/>'
            for n, tag in enumerate((3, 2, 1) if is_colour else (0,))
        )
        strides = (*stored.strides[:2], 3 if is_colour else 1)
        axes = "".join(
            f'<DimensionDescription DimID="{number}" NumberOfElements="{count}" Origin="0" '
            f'Length="{(count - 1) * size * 1e-6}" Unit="m" BytesInc="{stride}" BitInc="0"/>'
            for number, count, stride in zip((3, 2, 1), pixels.shape, strides, strict=False)
        )
        elements += (
            f'<Element Name="{name}"><Data><Image><ImageDescription><Channels>{channels}</Channels>'
            f"<Dimensions>{axes}</Dimensions></ImageDescription></Image></Data>"
            f'<Memory Size="{stored.size}" MemoryBlockID="{name}"/></Element>'
        )
        head = struct.pack("<BQBI", 42, stored.size, 42, len(name)) + name.encode("utf-16-le")
        blocks += struct.pack("<II", 112, len(head)) + head + stored.tobytes()
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="project"><Data><Experiment/></Data>'
        f"<Children>{elements}</Children></Element></LMSDataContainerHeader>"
    )
    head = struct.pack("<BI", 42, len(xml)) + xml.encode("utf-16-le")
    path.write_bytes(struct.pack("<II", 112, len(head)) + head + blocks)
    return path


def test_the_images_of_a_lif_have_their_own_sizes_and_colours(tmp_path, noise):
    images = {
        "Overview": (noise(1, 20, 20), 6.5),
        "Series001": (noise(4, 8, 10), 0.5),
        "Series002": (noise(5, 8, 10, 3), 0.25),
    }
    path = write_lif(tmp_path / "a.lif", images)
    listed = {series.name: series.calibration.scale["X"] for series in ff.list_series(path)}
    assert listed == pytest.approx({name: size for name, (_, size) in images.items()})
    np.testing.assert_array_equal(ff.read_stack(path, series=1), images["Series001"][0])
    np.testing.assert_array_equal(ff.read_stack(path, series=2), images["Series002"][0][..., ::-1])


def test_planes_beyond_the_block_of_a_lif_are_not_the_next_images(tmp_path, noise):
    images = {"a": (noise(5, 8, 10), 0.5), "b": (noise(9, 8, 10, seed=1), 0.5)}
    with pytest.warns(ff.FusionWarning, match="2 of the 5 planes.*Z3, Z4"):
        stack = ff.read_stack(write_lif(tmp_path / "a.lif", images, lacking=2), series="a")
    np.testing.assert_array_equal(stack[:3], images["a"][0][:3])
    assert stack[3:].mask.all()


def test_series_of_differing_depth_are_positions_if_they_are_tiles(tmp_path, noise):
    images = {"a": (noise(3, 8, 10), 0.5), "b": (noise(5, 8, 10, seed=1), 0.5)}
    stack = pickle.loads(
        pickle.dumps(ff.read_stack(write_lif(tmp_path / "a.lif", images), tiles=True))
    )
    assert (stack.axes, stack.missing) == ("PZYX", [(0, 3), (0, 4)])
    np.testing.assert_array_equal(stack[0, :3], images["a"][0])
    np.testing.assert_array_equal(stack[1], images["b"][0])
    assert stack.data[0, 2:].compute().mask.all(axis=(1, 2)).tolist() == [False, True, True]


@pytest.mark.parametrize("suffix", ["czi", "nd2", "lif"])
def test_a_readers_failure_is_not_called_damage(tmp_path, suffix):
    (tmp_path / f"a.{suffix}").write_bytes(b"from the future" * 99)
    with pytest.raises(ff.FusionError, match=f"The {suffix.upper()} reader failed.*OME-TIFF"):
        ff.read_stack(tmp_path / f"a.{suffix}")


@pytest.mark.parametrize(
    ("suffix", "module", "library", "line"),
    [
        ("nd2", "nikon", "nd2", "nd2"),
        ("lif", "leica", "liffile", "liffile"),
        ("dv", "deltavision", "mrc", "mrc"),
        ("oir", "bioio", "bioio", "bioio bioio-bioformats"),
    ],
)
def test_without_a_library_the_error_says_how_to_install_it(
    tmp_path, monkeypatch, suffix, module, library, line
):
    monkeypatch.delitem(sys.modules, f"napari_focus_fusion.io.sources.{module}", raising=False)
    monkeypatch.setitem(sys.modules, library, None)
    (tmp_path / f"a.{suffix}").write_bytes(b"pixels")
    with pytest.raises(ff.FusionError, match=f"pip install {line}$"):
        ff.read_stack(tmp_path / f"a.{suffix}")


def write_dv(path, pixels, stage=()):
    """`stage` has the x, y and z of each plane, for the extended header."""
    mrc = pytest.importorskip("mrc")
    mrc.save(pixels, str(path), metadata={"dx": 0.5, "dy": 0.5, "dz": 2})
    data = bytearray(path.read_bytes())
    notes = b"".join(struct.pack("<40x3f108x", *place) for place in stage)
    struct.pack_into("<i", data, 92, len(notes))
    struct.pack_into("<2h", data, 128, 8, 32)
    path.write_bytes(data[:1024] + notes + data[1024:])
    return path


def test_a_deltavision_file_has_its_stage_positions(tmp_path, noise):
    pixels = noise(5, 8, 12, dtype=np.uint16)
    stack = ff.read_stack(
        write_dv(tmp_path / "a.dv", pixels, [(7, -9, z) for z in (9, 6, 4, 2, 0)])
    )
    known = stack.calibration
    assert (stack.axes, known.scale) == ("ZYX", {"Z": 2, "Y": 0.5, "X": 0.5})
    assert (known.z_positions, known.stage_positions) == ((9, 6, 4, 2, 0), ((-9, 7),))
    np.testing.assert_array_equal(stack, pixels)


@pytest.mark.parametrize("name", ["a.lif", "a.dv"])
def test_planes_in_a_tail_of_zeros_are_left_out(tmp_path, noise, name):
    path, pixels = tmp_path / name, noise(6, 32, 30) | 1
    write_lif(path, {"a": (pixels, 0.5)}) if name == "a.lif" else write_dv(path, pixels)
    path.write_bytes(path.read_bytes()[:-2500] + bytes(2500))
    with pytest.warns(ff.FusionWarning, match="left out: Z3, Z4, Z5"):
        stack = ff.read_stack(path)
    np.testing.assert_array_equal(stack[:3], pixels[:3])


def test_what_a_bioio_plugin_reads_keeps_its_calibration(tmp_path, noise):
    pytest.importorskip("bioio_dv")
    from napari_focus_fusion.io.sources.bioio import open_file

    pixels = noise(5, 8, 12, dtype=np.uint16)
    (source,) = open_file(write_dv(tmp_path / "a.dv", pixels))
    assert (source.lead_axes, source.calibration.scale) == ("Z", {"Z": 2, "Y": 0.5, "X": 0.5})
    np.testing.assert_array_equal(source.read(3, Window.whole((8, 12))), pixels[3])
