import errno
import json
import threading
import tracemalloc
from dataclasses import replace
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import tifffile
import yaozarrs
import zarr
from PIL import Image

from napari_focus_fusion import FusionError, FusionResult, fuse, read_stack, write_result
from napari_focus_fusion.core.engine.job import FusionJob
from napari_focus_fusion.core.stack.axes import rearranged
from napari_focus_fusion.core.stack.calibration import Calibration
from napari_focus_fusion.io.reading import read_provenance
from napari_focus_fusion.io.sinks import tiff as tiff_sink
from napari_focus_fusion.io.writing import (
    check_outputs,
    read_index_map,
    write_image,
    write_index_map,
)

PLAIN = Calibration(
    scale={"Z": 2.5, "Y": 0.25, "X": 0.5},
    units=dict.fromkeys("ZYX", "µm"),
    translate={"Z": 10.0, "X": -3.0},
    names={"Z": "focus"},
)
CHANNELS = replace(PLAIN, channel_names=("<β & 'a'>", '"b"'), channel_colors=("#ff0000", "#00ffff"))
NOTE = {"text": '</Description> & "細胞"\n', "long": "x" * 70_000}


def result_of(image, index_map=None, height=None, *, axes="YX", calibration=PLAIN):
    index_map = np.zeros(image.shape[-2:], np.uint8) if index_map is None else index_map
    return FusionResult(image, index_map, height, height, {}, None, NOTE, axes, "YX", calibration)


@pytest.mark.parametrize(
    ("suffix", "axes", "shape", "dtype"),
    [
        *[(s, "TCYX", (3, 2, 9, 11), "u2") for s in (".tif", ".ome.tif", ".ome.zarr")],
        *[(s, "YXS", (9, 11, 3), "u1") for s in (".tif", ".ome.tif", ".zarr", ".png")],
        *[(s, "YXS", (9, 11, 4), "u2") for s in (".TIFF", ".png")],
        *[(s, "YXCT", (9, 11, 2, 3), "f4") for s in (".tif", ".zarr")],
        *[(s, "TYX", (1, 9, 11), "u1") for s in (".tif", ".png")],
        *[(".tif", "YX", (9, 11), dtype) for dtype in ("i1", "i2", "i4", "u8", "f2", "f8", ">u2")],
        (".zarr", "ZCYX", (3, 2, 9, 11), "i2"),
        (".tif", "CYX", (3, 9, 4), "u1"),
        (".tif", "TPACYX", (2, 3, 2, 2, 9, 11), "u2"),
        (".tif", "PYXS", (2, 9, 11, 3), "i8"),
        (".tif", "TCYXS", (3, 2, 9, 11, 3), "u1"),
    ],
)
@pytest.mark.parametrize("lazy", [False, True])
def test_an_image_reopens_as_written(tmp_path, noise, caplog, suffix, axes, shape, dtype, lazy):
    path, pixels = tmp_path / f"é 細胞 [1]{suffix}", noise(*shape, dtype=dtype)
    calibration = CHANNELS if "C" in axes and shape[axes.index("C")] == 2 else PLAIN
    chunks = [6 if axis in "YX" else 2 for axis in axes]
    image = da.from_array(pixels, chunks) if lazy else pixels
    write_image(image, path, axes=axes, calibration=calibration, provenance=NOTE)
    stack = read_stack(path)
    assert sorted(stack.axes) == sorted(axes)
    np.testing.assert_array_equal(rearranged(stack[...], stack.axes, axes), pixels)
    assert stack.dtype == pixels.dtype.newbyteorder("=")
    assert (stack.calibration, read_provenance(path)) == (calibration, NOTE)
    assert (list(tmp_path.iterdir()), caplog.records) == ([path], [])


def test_imagej_finds_the_calibration(tmp_path, noise):
    write_image(noise(2, 9, 11), tmp_path / "a.tif", axes="CYX", calibration=CHANNELS)
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        entries, resolution = tiff.imagej_metadata, tiff.pages[0].resolution
    assert (entries["unit"], entries["spacing"], resolution) == ("micron", 2.5, (2, 4))
    assert entries["Labels"] == list(CHANNELS.channel_names)
    assert entries["LUTs"][1][:, -1].tolist() == [0, 255, 255]


def test_ome_tiff_is_understood_by_ome_types(tmp_path, noise):
    ome_types = pytest.importorskip("ome_types")
    path = tmp_path / "a.ome.tif"
    write_image(noise(3, 2, 9, 11), path, axes="PCYX", calibration=CHANNELS, provenance=NOTE)
    images = ome_types.from_tiff(path, validate=True).images
    pixels = images[2].pixels
    assert (pixels.physical_size_x, pixels.physical_size_x_unit.value) == (0.5, "µm")
    assert tuple(channel.name for channel in pixels.channels) == CHANNELS.channel_names
    assert pixels.channels[1].color.as_rgb_tuple()[:3] == (0, 255, 255)


def test_a_large_image_becomes_bigtiff(tmp_path, noise, monkeypatch):
    monkeypatch.setattr(tiff_sink, "_LARGEST_CLASSIC", 50)
    write_image(noise(9, 11), tmp_path / "a.tif", axes="YX")
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        assert (tiff.is_bigtiff, tiff.is_ome) == (True, True)
        np.testing.assert_array_equal(tiff.asarray(), noise(9, 11))


def test_ome_zarr_is_valid_and_has_levels(tmp_path, noise):
    path, pixels = tmp_path / "a.ome.zarr", noise(2, 5, 4101)
    write_image(pixels, path, axes="CYX", calibration=CHANNELS)
    yaozarrs.validate_zarr_store(path)
    (multiscale,) = json.loads((path / "zarr.json").read_text())["attributes"]["ome"]["multiscales"]
    assert multiscale["axes"][2]["unit"] == "micrometer"
    assert multiscale["datasets"][2]["coordinateTransformations"][0]["scale"] == [1, 1, 2]
    np.testing.assert_array_equal(zarr.open(path / "2")[...], pixels[:, ::4, ::4])


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_pictures_open_elsewhere_and_keep_their_provenance(tmp_path, suffix):
    path, ramp = tmp_path / f"a{suffix}", np.tile(np.arange(64, dtype=np.uint8), (32, 1))
    write_result(result_of(ramp), path)
    with Image.open(path) as image:
        np.testing.assert_allclose(image, ramp, atol=1)
    assert (read_stack(path).calibration, read_provenance(path)) == (PLAIN, NOTE)


def test_a_pixel_size_set_later_in_imagej_wins(tmp_path, noise):
    write_image(noise(9, 11), tmp_path / "a.tif", axes="YX", calibration=PLAIN)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        tiff.pages[0].tags["XResolution"].overwrite((1, 3))
    assert read_stack(tmp_path / "a.tif").calibration.scale["X"] == 3


@pytest.mark.parametrize(("calibration", "expected"), [(PLAIN, 13.75), (Calibration(), 1.5)])
def test_maps_are_numbers_and_heights_are_in_z_units(tmp_path, noise, calibration, expected):
    index, height = noise(9, 11, dtype=np.uint16), np.full((9, 11), 1.5, np.float32)
    maps = {f"{name}_map": tmp_path / f"{name}.tif" for name in ("index", "height", "confidence")}
    result = result_of(noise(9, 11), index, height, calibration=calibration)
    write_result(result, tmp_path / "a.png", **maps)
    np.testing.assert_array_equal(tifffile.imread(maps["index_map"]), index, strict=True)
    np.testing.assert_array_equal(tifffile.imread(maps["confidence_map"]), height, strict=True)
    assert np.unique(tifffile.imread(maps["height_map"])) == [expected]
    assert read_stack(maps["height_map"]).calibration == calibration
    with pytest.raises(FusionError, match="not an index map"):
        read_index_map(maps["height_map"])


def test_an_edited_map_keeps_its_numbers_and_axis_order(tmp_path, noise):
    edited = noise(2, 3, 9, 11, dtype=np.int64)
    write_index_map(edited, tmp_path / "a.tif", axes="CTYX")
    np.testing.assert_array_equal(read_index_map(tmp_path / "a.tif"), edited)
    with pytest.raises(FusionError, match="plane numbers"):
        write_index_map(edited - 30_000, tmp_path / "b.tif", axes="CTYX")


def test_a_result_knows_its_input_without_being_told(tmp_path, focal_stack):
    path = tmp_path / "in.tif"
    tifffile.imwrite(path, focal_stack, photometric="minisblack")
    result = fuse(read_stack(path))
    with pytest.raises(FusionError, match="is an input"):
        write_result(result, path, overwrite=True)
    with pytest.raises(FusionError, match="is an input"):
        write_result(result, None, height_map=path, overwrite=True)
    np.testing.assert_array_equal(tifffile.imread(path), focal_stack)


def test_an_array_in_place_of_a_result_is_refused(tmp_path):
    with pytest.raises(FusionError, match=r"got ndarray.*write_image"):
        write_result(np.zeros((9, 9)), tmp_path / "a.tif")


def test_version_1_is_read_and_a_later_one_asks_for_an_update(tmp_path):
    kept = Path(__file__).parent / "files" / "index-map-v1.tif"
    assert read_index_map(kept).tolist() == [[0, 1, 2], [300, 4, 5]]
    assert read_stack(kept).calibration.scale == {"Z": 2.5, "Y": 0.5, "X": 0.5}
    old, new = (f'"version": {n}'.encode("utf-16-le") for n in (1, 9))
    (tmp_path / "a.tif").write_bytes(kept.read_bytes().replace(old, new))
    with pytest.raises(FusionError, match="Update"):
        read_index_map(tmp_path / "a.tif")


def test_lazy_arrays_are_computed_once_in_bounded_memory(tmp_path):
    calls = []

    def block(block_id=None):
        calls.append(block_id)
        return np.full((256, 256), block_id[0], np.float32)

    shared = da.map_blocks(block, chunks=((256,) * 32, (256,) * 2), meta=np.empty((0, 0), "f4"))
    result = result_of(shared, shared.astype(np.uint8), shared + 1)
    maps = {"index_map": tmp_path / "i.tif", "confidence_map": tmp_path / "c.tif"}
    tracemalloc.start()
    write_result(result, tmp_path / "a.tif", workers=2, **maps)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(calls) == len(set(calls)) == 64
    assert peak < shared.nbytes / 2
    assert read_stack(tmp_path / "c.tif")[::256, -1].tolist() == list(range(1, 33))


@pytest.mark.parametrize(
    ("axes", "shape", "dtype", "outputs"),
    [
        ("ZYX", (2, 8, 8), "u2", {"image": "a.jpg"}),
        ("ZYX", (2, 8, 8), "f4", {"image": "a.jpg"}),
        ("ZYX", (2, 8, 8), "i2", {"image": "a.png"}),
        ("ZCYX", (2, 5, 8, 8), "u1", {"image": "a.png"}),
        ("ZYXS", (2, 8, 8, 4), "u1", {"image": "a.jpg"}),
        ("ZYX", (2, 8, 70_000), "u1", {"image": "a.jpg"}),
        ("ZYX", (2, 8, 8), "u1", {"image": "a.tif", "index_map": "i.jpg"}),
        ("ZYX", (2, 8, 8), "u1", {"image": "a.tif", "height_map": "h.png"}),
        ("ZYX", (2, 8, 8), "u1", {"image": "a.docx"}),
    ],
)
def test_a_format_that_cannot_hold_the_result_is_refused_beforehand(axes, shape, dtype, outputs):
    with pytest.raises(FusionError, match=r"\.tif"):
        check_outputs(FusionJob.of(np.empty(shape, dtype), axes), outputs)


def test_nothing_is_overwritten_unasked_and_an_input_never(tmp_path, focal_stack):
    write_image(focal_stack, tmp_path / "in.tif", axes="ZYX")
    write_image(focal_stack, tmp_path / "in.zarr", axes="ZYX")
    (tmp_path / "old.tif").write_text("old")
    (tmp_path / "notes.zarr").mkdir()
    (tmp_path / "link.tif").symlink_to(tmp_path / "in.tif")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    result = fuse(focal_stack)
    for source, name, overwrite, message in [
        ("in.tif", "old.tif", False, "exists already"),
        ("in.tif", "in.tif", True, "is an input"),
        ("in.tif", "link.tif", True, "is an input"),
        ("in.zarr", "in.zarr/inside.tif", True, "is an input"),
        ("in.zarr/0", "in.zarr", True, "is an input"),
        ("in.tif", "notes.zarr", True, "is a folder"),
        ("in.tif", "new.tif", True, "two outputs"),
        ("in.tif", "nowhere/a.tif", True, "does not exist"),
    ]:
        options = {"overwrite": overwrite, "source": read_stack(tmp_path / source)}
        with pytest.raises(FusionError, match=message):
            write_result(result, tmp_path / "new.tif", index_map=tmp_path / name, **options)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    write_result(result, tmp_path / "old.tif", overwrite=True)
    np.testing.assert_array_equal(read_stack(tmp_path / "old.tif"), focal_stack[1])


@pytest.mark.parametrize(
    ("fault", "seen"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "full"), FusionError)],
)
def test_a_full_disk_or_ctrl_c_leaves_the_old_file_and_no_other(
    tmp_path, noise, monkeypatch, fault, seen
):
    def fail(*_):
        raise fault

    monkeypatch.setattr(tiff_sink.TiffSink, "write", fail)
    old = tmp_path / "i.tif"
    old.write_text("old")
    with pytest.raises(seen, match=r"i\.tif: the disk is full" if seen is FusionError else None):
        write_result(result_of(noise(9, 11)), tmp_path / "a.zarr", index_map=old, overwrite=True)
    assert (list(tmp_path.iterdir()), old.read_text()) == ([old], "old")


def test_a_lazy_write_is_cancelled_in_the_middle_of_a_task(tmp_path):
    started, released = threading.Event(), threading.Event()

    def slow(block):
        started.set()
        released.wait(60)
        return block

    def cancel(done, total):
        if started.is_set():
            raise LookupError

    image = da.zeros((8, 8), chunks=4).map_blocks(slow, meta=np.empty((0, 0)))
    try:
        with pytest.raises(LookupError):
            write_image(image, tmp_path / "a.zarr", axes="YX", progress=cancel)
    finally:
        released.set()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "axes", "dtype"),
    [
        ("a.tif", "ZYX", "u1"),
        ("a.tif", "ZYX", "i8"),
        ("a.ome.tif", "PZYX", "u1"),
        ("a.png", "ZYX", "u1"),
        ("a.ome.zarr", "ZYX", "u1"),
        ("a.ome.zarr", "PZYX", "u1"),
    ],
)
def test_a_streamed_file_says_what_was_done_to_the_planes(name, axes, dtype, tmp_path):
    picture = np.random.default_rng(0).integers(0, 256, (40, 40)).repeat(2, 0).repeat(2, 1)
    stack = np.array([picture[3 * z :][:64] for z in range(3)], dtype)
    stack = np.stack([stack, stack]) if "P" in axes else stack
    write_result(fuse(da.from_array(stack), axes=axes), tmp_path / name)
    assert read_provenance(tmp_path / name)["summary"] == "Aligned (shift, up to 6.0 px)"
    np.testing.assert_array_equal(read_stack(tmp_path / name), fuse(stack, axes=axes).image)
