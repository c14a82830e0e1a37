"""TIFF and Zarr as microscopes and their programs write them."""

import json
import struct

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

import napari_focus_fusion as ff
from napari_focus_fusion.core.heights import physical_height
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


def write_stk(path, pixels, half_steps, stage=()):
    """`stage` has the stage's x and y and then each plane's z, in tenths of a micrometre."""
    start, count = 2048, len(pixels)  # of the values that the first tag points to
    described = [3, 1, 4, start, 5, start, 6, start + 8]
    planes = [half_steps % 2**32, 2, 2460000, 0, 2460000, 0] * count
    tags = [(33628, "2I", 4, described), (33629, "2I", 3 * count, planes)]
    if stage:
        x, y, *z = stage
        listed = struct.pack(f"<H{4 * count}i", 28, *[x, 10, y, 10] * count)
        listed += struct.pack("<H", 37) + struct.pack("<I3s", 3, b"A1") * count
        listed += struct.pack(f"<H{2 * count}iH", 40, *(n for at in z for n in (at, 10)), 0)
        tags.append((33631, "I", 64, np.frombuffer(listed.ljust(256, b"\0"), "<u4").tolist()))
    tifffile.imwrite(path, pixels[0], extratags=tags, metadata=None, software="MetaMorph")
    with tifffile.TiffFile(path) as tiff:
        first, *others = (tiff.pages.first.tags[tag[0]].offset for tag in tags)
    data = bytearray(path.read_bytes() + pixels[1:].tobytes()).ljust(start, b"\0")
    struct.pack_into("<H", data, first + 2, 4)  # MetaMorph's types and counts break TIFF's rules.
    for offset in others:
        struct.pack_into("<I", data, offset + 4, count)
    path.write_bytes(data + struct.pack("<3I", 13, 20, 3) + b"um\0")
    return path


@pytest.mark.parametrize(
    ("half_steps", "stage", "z"),
    [(3, (), [0, 1.5, 3]), (-3, (), [0, -1.5, -3]), (3, (-70, 25, -15, 0, 15), [-1.5, 0, 1.5])],
)
def test_a_metamorph_stk_has_signed_positions(tmp_path, noise, half_steps, stage, z):
    pixels = noise(3, 8, 8, dtype=np.uint16)
    stack = ff.read_stack(write_stk(tmp_path / "a.stk", pixels, half_steps, stage))
    assert stack.calibration.scale == pytest.approx({"Z": 1.5, "Y": 0.65, "X": 0.65})
    assert (z_of(stack), stack.calibration.stage_positions) == (z, ((2.5, -7),) * bool(stage))
    np.testing.assert_array_equal(stack, pixels)


def z_of(stack, position=0):
    planes = np.arange(stack.shape[stack.axes.index("Z")], dtype=float)
    return physical_height(planes, stack.calibration.at(position)).tolist()


@pytest.mark.parametrize(
    ("options", "z"),
    [
        ({"imagej": True, "metadata": {"spacing": -2, "zorigin": 9, "unit": "um"}}, [18, 16, 14]),
        ({"ome": True, "metadata": {"PhysicalSizeZ": -2}}, [0, -2, -4]),
    ],
)
def test_a_negative_spacing_descends(tmp_path, noise, options, z):
    options["metadata"]["axes"] = "ZYX"
    tifffile.imwrite(tmp_path / "a.tif", noise(3, 8, 8), **options)
    assert z_of(ff.read_stack(tmp_path / "a.tif")) == z


def test_a_negative_scale_of_an_ome_zarr_descends(tmp_path, noise):
    group = zarr.open_group(tmp_path / "a.zarr")
    group.create_array("0", data=noise(3, 8, 8))
    steps = [
        {"type": "scale", "scale": [-0.002, 1, 1]},
        {"type": "translation", "translation": [0.018, 3, 4]},
    ]
    axes = [{"name": name, "type": "space", "unit": "millimeter"} for name in "zyx"]
    levels = [{"path": "0", "coordinateTransformations": steps}]
    group.attrs["ome"] = {"multiscales": [{"axes": axes, "datasets": levels}]}
    stack = ff.read_stack(tmp_path / "a.zarr")
    assert (z_of(stack), stack.calibration.stage_positions) == (
        [0.018, 0.016, 0.014],
        ((3000, 4000),),
    )


@pytest.mark.parametrize(
    "layout",
    [
        {"chunks": (1, 2, 4, 4)},
        {"chunks": (1, 2, 4, 4), "zarr_format": 2},
        {"chunks": (1, 1, 4, 4), "shards": (1, 2, 8, 8)},
    ],
)
def test_planes_without_chunks_are_left_out_and_named(tmp_path, noise, layout):
    pixels, names = noise(2, 6, 8, 8) | 1, {"_ARRAY_DIMENSIONS": [*"czyx"]}
    pixels[0, 0:2, :4, :4] = 0  # a black chunk is not stored either, nor a black channel
    array = zarr.create_array(
        tmp_path / "a.zarr", shape=pixels.shape, dtype="u1", attributes=names, **layout
    )
    array[0, :4] = pixels[0, :4]
    with pytest.warns(ff.FusionWarning, match="2 of the 12 planes.*C0 Z4, C0 Z5"):
        stack = ff.read_stack(tmp_path / "a.zarr")
    assert stack.missing == [(0, 4), (0, 5)]
    np.testing.assert_array_equal(stack[0, :4], pixels[0, :4])


@pytest.mark.parametrize("kept", [0.3, 0.5, 0.75])
@pytest.mark.parametrize("kind", ["plain", "imagej", "one header", "ome", "pages", "lzw", "pillow"])
def test_a_tail_of_zeros_is_never_taken_for_planes(tmp_path, noise, kind, kept):
    path, pixels = tmp_path / "a.tif", noise(6, 64, 64) | 1
    options = {"imagej": {"imagej": True}, "ome": {"ome": True}, "lzw": {"compression": "lzw"}}
    options["one header"] = {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}}
    if kind == "pillow":
        first, *others = map(Image.fromarray, pixels)
        first.save(path, save_all=True, append_images=others)
    else:
        for part in pixels if kind == "pages" else [pixels]:
            tifffile.imwrite(path, part, append=kind == "pages", **options.get(kind, {}))
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * kept)].ljust(len(data), b"\0"))
    if kind != "one header":
        with pytest.raises(ff.FusionError, match="truncated or damaged"):
            ff.read_stack(path)
        return
    with pytest.warns(ff.FusionWarning, match="are missing, and are left out"):
        read = ff.read_stack(path)[...]
    assert 0 < read.count() < pixels.size
    assert (read == pixels).all()


def write_scanimage(path, pages, first_frame=1, **settings):
    lines = "".join(f"SI.{name.replace('_', '.')} = {value}\n" for name, value in settings.items())
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for page in pages:
            note = f"frameNumberAcquisition = {first_frame}"
            tiff.write(page, software=lines, description=note, metadata=None)
    return path


def test_scanimages_volumes_are_time_points_without_their_flyback(tmp_path, noise):
    pixels = noise(2, 4, 2, 8, 8)
    path = write_scanimage(
        tmp_path / "a.tif",
        pixels.reshape(-1, 8, 8),
        hChannels_channelSave="[1;3]",
        hFastZ_enable="true",
        hFastZ_discardFlybackFrames="true",
        hFastZ_numDiscardFlybackFrames=1,
        hStackManager_numSlices=3,
        hStackManager_zs="[10 8 5]",
    )
    stack = ff.read_stack(path)
    assert (stack.axes, z_of(stack)) == ("TZCYX", [10, 8, 5])
    np.testing.assert_array_equal(stack, pixels[:, :3])


def test_scanimages_averaged_frames_are_one_and_a_file_may_start_late(tmp_path, noise):
    pixels = noise(3, 2, 8, 8)
    path = write_scanimage(
        tmp_path / "a.tif",
        pixels.reshape(-1, 8, 8),
        first_frame=17,
        hScan2D_logAverageFactor=4,
        hStackManager_framesPerSlice=8,
        hStackManager_numSlices=5,
        hStackManager_stackZStepSize=-2,
    )
    stack = ff.read_stack(path)
    assert (stack.axes, z_of(stack)) == ("TZYX", [-4, -6, -8])
    np.testing.assert_array_equal(stack, pixels.swapaxes(0, 1))


def test_the_tiles_of_an_lsm_are_positions(tmp_path, noise):
    pixels, path = noise(2, 3, 8, 8), tmp_path / "a.lsm"
    info = np.zeros((), tifffile.TIFF.CZ_LSMINFO)
    sizes = {"X": 8, "Y": 8, "Z": 3, "Channels": 1, "Time": 1, "P": 1, "M": 2}
    for name, value in {f"Dimension{axis}": size for axis, size in sizes.items()}.items():
        info[name] = value
    info["MagicNumber"], info["StructureSize"] = 67127628, info.nbytes
    info["OffsetTilePositions"] = 8192
    with tifffile.TiffWriter(path) as tiff:
        for number, plane in enumerate(pixels.reshape(-1, 8, 8)):
            tags = [(34412, "B", info.nbytes, info.tobytes())] * (number == 0)
            tiff.write(plane, metadata=None, extratags=tags)
            tiff.write(plane[:2, :2], metadata=None, subfiletype=1)
    places = struct.pack("<I6d", 2, 0, 1e-6, 0, -7e-6, 1e-6, 0)
    path.write_bytes(path.read_bytes().ljust(8192, b"\0") + places)
    stack = ff.read_stack(path)
    assert (stack.axes, stack.calibration.stage_positions) == ("PZYX", ((1, 0), (1, -7)))
    np.testing.assert_array_equal(stack, pixels)


@pytest.mark.parametrize("as_text", [False, True])
def test_squids_pages_are_laid_out_by_their_notes(tmp_path, noise, as_text):
    pixels = noise(3, 2, 8, 8)
    for c, z in np.ndindex(2, 3):
        note = {"z_level": z, "channel": ("GFP", "BF")[c], "x_mm": 1, "y_mm": 2, "z_mm": z / 500}
        options = {"description": json.dumps(note)} if as_text else {"metadata": note}
        tifffile.imwrite(tmp_path / "a.tiff", pixels[z, c], append=True, **options)
    stack = ff.read_stack(tmp_path / "a.tiff")
    assert (stack.axes, stack.calibration.channel_names) == ("ZCYX", ("GFP", "BF"))
    assert (z_of(stack), stack.calibration.stage_positions) == ([0, 2, 4], ((2000, 1000),))
    np.testing.assert_array_equal(stack, pixels)


def write_ndtiff(folder, planes):
    """`planes` has the axes, the notes and the 8-bit pixels of each."""
    name, index = b"a_NDTiffStack.tif", b""
    data = bytearray(struct.pack("<2sHI5I2s", b"II", 42, 30, 483729, 3, 0, 2355492, 2, b"{}"))
    for number, (axes, notes, pixels) in enumerate(planes):
        start, text, key = len(data) + 102, json.dumps(notes).encode(), json.dumps(axes).encode()
        text, end = text.ljust(200), start + pixels.size
        sizes = {256: 8, 257: 8, 258: 8, 262: 1, 273: start, 278: 8, 279: pixels.size}
        data += struct.pack("<H", 8) + b"".join(
            struct.pack("<2H2I", c, 4, 1, n) for c, n in sizes.items()
        )
        data += struct.pack("<2H3I", 51123, 2, 200, end, (end + 200) * (number < len(planes) - 1))
        data += pixels.tobytes() + text
        index += b"".join(struct.pack("<I", len(part)) + part for part in (key, name))
        index += struct.pack("<8I", start, 8, 8, 0, 0, end, 200, 0)
    (folder / name.decode()).write_bytes(data)
    (folder / "NDTiff.index").write_bytes(index)


@pytest.mark.parametrize(
    "places",
    [
        [{"position": 0}, {"position": 1}],
        [{"position": "Pos9"}, {"position": "Pos10"}],
        [{"row": 0, "column": 1}, {"row": 1, "column": 0}],
    ],
)
def test_each_position_of_an_ndtiff_has_its_own_z(tmp_path, noise, places):
    pixels = noise(2, 3, 8, 8)
    planes = [
        (
            places[p] | {"z": z - p},
            {"ZPositionUm": 50 * p + 2 * z, "XPositionUm": 7 * p, "YPositionUm": 1},
            pixels[p, z],
        )
        for p, z in np.ndindex(2, 3)
    ]
    write_ndtiff(tmp_path, planes)
    stack = ff.read_stack(tmp_path)
    assert (stack.axes, z_of(stack), z_of(stack, 1)) == ("PZYX", [0, 2, 4], [50, 52, 54])
    assert stack.calibration.stage_positions == ((1, 0), (1, 7))
    np.testing.assert_array_equal(stack, pixels)


@pytest.mark.parametrize("version", [4, 6])
def test_harmonys_index_outranks_the_resolution_in_its_tiffs(tmp_path, noise, version):
    sizes = "".join(f'<ImageResolution{a} Unit="m">1.2E-06</ImageResolution{a}>' for a in "XY")
    channel, images = f"<ChannelName>DAPI</ChannelName>{sizes}", ""
    for z in range(3):
        name = f"r01c02f01p0{z + 1}-ch1sk1fk1fl1.tiff"
        tags = [(271, "s", 0, "PerkinElmer"), (65500, "s", 0, "<TiffImageDescription/>")]
        tifffile.imwrite(
            tmp_path / name, noise(8, 8), resolution=(1550, 1550), resolutionunit=3, extratags=tags
        )
        at = {"X": 1e-4, "Y": 0, "Z": -2e-6 * z}
        images += f"<Image><URL>{name}</URL><ChannelID>1</ChannelID>{channel * (version < 5)}"
        images += "".join(f'<Position{a} Unit="m">{at[a]}</Position{a}>' for a in at) + "</Image>"
    assert ff.read_stack(tmp_path).calibration.scale == {}
    maps = f'<Maps><Map><Entry ChannelID="1">{channel * (version >= 5)}</Entry></Map></Maps>'
    (tmp_path / ("Index.idx.xml" if version < 5 else "Index.xml")).write_text(
        f'<Data xmlns="urn:harmony">{maps}<Images>{images}</Images></Data>', "utf-8-sig"
    )
    for stack in (ff.read_stack(tmp_path), ff.read_stack(tmp_path, pattern="*p{z}-*")):
        known = stack.calibration
        assert (known.scale["X"], known.channel_names) == (1.2, ("DAPI",))
        assert (z_of(stack), known.stage_positions) == ([0, -2, -4], ((0, 100),))


def write_ome_set(folder, images, pixels, software="tifffile"):
    """A file for each plane, under names that mislead. `images` has each one's planes by (c, z)."""
    xml, names = "", {}
    for number, planes in enumerate(images):
        xml += (
            f'<Image Name="{number}"><Pixels DimensionOrder="XYZCT" Type="uint8" SizeX="8" '
            'SizeY="8" SizeZ="3" SizeC="2" SizeT="1">' + '<Channel SamplesPerPixel="1"/>' * 2
        )
        for c, z in planes:
            names[name := f"c{z}_t{c}_z{number}.ome.tif"] = pixels[number, c, z]
            xml += f'<TiffData FirstC="{c}" FirstZ="{z}" PlaneCount="1">'
            xml += f'<UUID FileName="{name}">urn:uuid:{name}</UUID></TiffData>'
        xml += "</Pixels></Image>"
    for name, plane in names.items():
        tifffile.imwrite(
            folder / name, plane, description=ome(xml), metadata=None, software=software
        )


@pytest.mark.parametrize(("software", "axes"), [("Prairie View 5", "TCZYX"), ("other", "PCZYX")])
def test_what_ome_tiffs_say_of_each_other_outranks_their_names(tmp_path, noise, software, axes):
    pixels = noise(2, 2, 3, 8, 8)
    write_ome_set(tmp_path, [[*np.ndindex(2, 3)]] * 2, pixels, software)
    for stack in (ff.read_stack(tmp_path), ff.read_stack(sorted(tmp_path.iterdir()))):
        assert stack.axes == axes
        np.testing.assert_array_equal(stack, pixels)


def test_a_picture_beside_a_set_of_ome_tiffs_is_named_unless_it_is_a_result(tmp_path, noise):
    write_ome_set(tmp_path, [[*np.ndindex(2, 3)]], pixels := noise(1, 2, 3, 8, 8))
    ff.write_result(ff.fuse(ff.read_stack(tmp_path)), tmp_path / "a.tif")
    np.testing.assert_array_equal(ff.read_stack(tmp_path), pixels[0])
    tifffile.imwrite(tmp_path / "b.tif", noise(8, 8))
    with pytest.warns(ff.FusionWarning, match=r"1 picture passed over \(b\.tif\)"):
        np.testing.assert_array_equal(ff.read_stack(tmp_path), pixels[0])


def test_a_channel_of_one_plane_is_carried_along_unless_files_were_lost(tmp_path, noise):
    pixels = noise(1, 2, 3, 8, 8)
    pixels[0, 1] = pixels[0, 1, 1]
    write_ome_set(tmp_path, [[(0, 0), (0, 1), (0, 2), (1, 1)]], pixels)
    np.testing.assert_array_equal(ff.read_stack(tmp_path), pixels[0])
    write_ome_set(tmp_path, [[*np.ndindex(2, 3)]], pixels)
    for z in (0, 2):
        (tmp_path / f"c{z}_t1_z0.ome.tif").unlink()
    with pytest.warns(ff.FusionWarning, match="C1 Z0, C1 Z2"):
        assert ff.read_stack(tmp_path).missing == [(1, 0), (1, 2)]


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
