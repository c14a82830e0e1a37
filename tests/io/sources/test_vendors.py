"""Microscope makers' formats, against their own libraries and against known pixels."""

import pickle
import struct
import sys
from contextlib import nullcontext
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

import napari_focus_fusion as ff
from napari_focus_fusion.core.base.window import Window
from napari_focus_fusion.io.sources import zeiss
from napari_focus_fusion.io.sources.base import SharedReader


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


def test_each_plane_of_a_czi_is_decoded_once(tmp_path, noise, monkeypatch):
    pixels, decoded = noise(60, 8, 12), []
    path = write_czi(tmp_path / "a.czi", {(0, z): plane for z, plane in enumerate(pixels)})
    read = zeiss._PylibCzi.read

    def counted(file, scene, place, area):
        decoded.append(place["Z"])
        return read(file, scene, place, area)

    monkeypatch.setattr(zeiss._PylibCzi, "read", counted)
    np.testing.assert_array_equal(ff.read_stack(path).data.compute(), pixels)
    assert sorted(decoded) == list(range(60))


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


def write_lif(path, images):
    """`images` has each one's ZYX or ZYXS pixels and its pixel size in µm. Rows are padded."""
    elements, blocks = "", b""
    for name, (pixels, size) in images.items():
        stored = np.pad(pixels.reshape(*pixels.shape[:2], -1), [(0, 0), (0, 0), (0, 2)])
        is_colour = pixels.ndim == 4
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


def test_a_colour_nd2_is_red_first(tmp_path):
    """Nothing free writes ND2, so this stands in for a file whose frame is blue, green, red."""
    from napari_focus_fusion.io.sources.nikon import Nd2Source

    file = SimpleNamespace(is_legacy=False, read_frame=lambda _: np.tile([10, 20, 30], (2, 2, 1)))
    source = Nd2Source(
        path=tmp_path,
        plane_shape=(2, 2, 3),
        dtype=np.dtype(int),
        piece=(1, 1),
        reader=SharedReader(lambda _: nullcontext(file), tmp_path),
        planes=np.zeros((1, 2), int),
    )
    assert source.read(0, Window.whole((2, 2)))[0, 0].tolist() == [30, 20, 10]


@pytest.mark.parametrize("suffix", ["czi", "nd2", "lif"])
def test_a_readers_failure_is_not_called_damage(tmp_path, suffix):
    (tmp_path / f"a.{suffix}").write_bytes(b"from the future" * 99)
    with pytest.raises(ff.FusionError, match=f"The {suffix.upper()} reader failed.*OME-TIFF"):
        ff.read_stack(tmp_path / f"a.{suffix}")


@pytest.mark.parametrize("suffix", ["czi", "nd2", "lif", "dv"])
def test_without_the_readers_the_error_names_the_extra(tmp_path, monkeypatch, suffix):
    for module in ("nikon", "leica", "bioio"):
        monkeypatch.delitem(sys.modules, f"{zeiss.__package__}.{module}", raising=False)
    for library in ("pylibCZIrw", "czifile", "nd2", "liffile", "bioio"):
        monkeypatch.setitem(sys.modules, library, None)
    (tmp_path / f"a.{suffix}").write_bytes(b"pixels")
    with pytest.raises(ff.FusionError, match=r"napari-focus-fusion\[bioio\]"):
        ff.read_stack(tmp_path / f"a.{suffix}")


def test_a_deltavision_file_goes_through_bioio(tmp_path, noise):
    mrc = pytest.importorskip("mrc")
    pixels = noise(5, 8, 12, dtype=np.uint16)
    mrc.save(pixels, str(tmp_path / "a.dv"), metadata={"dx": 0.5, "dy": 0.5, "dz": 2})
    stack = ff.read_stack(tmp_path / "a.dv")
    assert (stack.axes, stack.calibration.scale) == ("ZYX", {"Z": 2, "Y": 0.5, "X": 0.5})
    np.testing.assert_array_equal(stack, pixels)
