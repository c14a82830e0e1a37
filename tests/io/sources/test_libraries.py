"""Every public instrument's file, against what the format's own library reads of it."""

import re
import warnings
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
import zarr

import napari_focus_fusion as ff
from napari_focus_fusion.core.heights import physical_height


class Reading(NamedTuple):
    """Pixels with their axes, the steps in µm, and if known the (y, x) of each position."""

    pixels: np.ndarray
    axes: str
    steps: dict
    stage: list | None = None


def by_nd2(path):
    import nd2

    with nd2.ND2File(path) as file:
        axes, pixels = "".join(file.sizes), file.asarray()
        steps = {axis.upper(): step for axis, step in file.voxel_size()._asdict().items()}
        points = [
            point for loop in file.experiment for point in vars(loop.parameters).get("points", ())
        ]
        stage = [point.stagePositionUm[1::-1] for point in points] or None
        return Reading(pixels, axes, steps, stage)


def by_liffile(path):
    import liffile

    with liffile.LifFile(path) as file:
        (image,) = file.images
        steps = {axis: abs(np.diff(image.coords[axis])[0]) * 1e6 for axis in "ZYX"}
        tiles = image.attrs["TileScanInfo"]["Tile"]
        stage = [(tile["PosY"] * 1e6, tile["PosX"] * 1e6) for tile in tiles]
        return Reading(image.asarray(), "".join(image.dims).replace("M", "P"), steps, stage)


def by_pylibczirw(path, scenes=(None,)):
    from pylibCZIrw import czi

    with czi.open_czi(str(path)) as file:
        shape = [file.total_bounding_box[axis][1] for axis in "TCZ"]
        boxes = file.scenes_bounding_rectangle_no_pyramid
        planes = [
            file.read(boxes.get(scene), dict(zip("TCZ", place, strict=True)), scene)[..., ::-1]
            for scene in scenes
            for place in np.ndindex(*shape)
        ]
        sizes = ElementTree.fromstring(file.raw_metadata).findall("Metadata/Scaling/Items/Distance")
        steps = {size.get("Id"): float(size.findtext("Value")) * 1e6 for size in sizes}
    return Reading(np.reshape(planes, (len(scenes), *shape, *planes[0].shape)), "PTCZYXS", steps)


def by_mrc(path):
    import mrc

    with mrc.DVFile(path) as file:
        steps = {axis.upper(): step for axis, step in file.voxel_size._asdict().items()}
        return Reading(np.array(file.data), file.axes, steps)


def by_zarr(path):
    node = zarr.open(path, mode="r")
    (scales,) = node.attrs["ome"]["multiscales"]
    axes = "".join(axis["name"].replace("fov", "p").upper() for axis in scales["axes"])
    steps = np.abs(scales["datasets"][0]["coordinateTransformations"][0]["scale"])
    pixels = node[...] if isinstance(node, zarr.Array) else node["0"][...]
    return Reading(pixels, axes, dict(zip(axes, steps, strict=True)))


def by_pillow_heif(path):
    import pillow_heif

    return Reading(np.array(pillow_heif.open_heif(path)), "YXS", {})


def by_tifffile(path, pixel=None, z_step=None, **sizes):
    """`sizes` are the true axes of a file whose pages tifffile lays out wrongly or not at all."""
    with tifffile.TiffFile(min(path.glob("*.tif*")) if path.is_dir() else path) as tiff:
        like = [series for series in tiff.series if series.shape == tiff.series[0].shape]
        pixels = np.array([series.asarray() for series in like])
        axes = "P" + like[0].axes
        steps, stage = {"Z": z_step, "Y": pixel, "X": pixel}, None
        if tiff.is_lsm:
            steps = {axis: tiff.lsm_metadata[f"VoxelSize{axis}"] * 1e6 for axis in "YX"}
        if tiff.is_ome:
            images = ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image/{*}Pixels")
            steps = {axis: float(images[0].get(f"PhysicalSize{axis}", 0)) for axis in "ZYX"}
            planes = [image.find("{*}Plane[@PositionX]") for image in images]
            if None not in planes:
                stage = [[float(plane.get(f"Position{a}")) for a in "YX"] for plane in planes]
    if "R" in axes:
        pixels, axes = pixels[0], axes[1:].replace("R", "P")
    if sizes:
        pixels, axes = pixels.reshape(*sizes.values(), *pixels.shape[-2:]), "".join(sizes) + "YX"
    return Reading(pixels, axes, steps, stage)


def with_flat_channel(path):
    """tifffile makes the planes black at which the second channel was not recorded."""
    found = by_tifffile(path)
    found.pixels[:, 1] = found.pixels[:, 1].max(axis=1, keepdims=True)
    return found


def by_files(path, names, axes, pixel, z_step):
    """The files that match, read by tifffile and ordered by the named groups of `names`."""
    places = {}
    for file in path.rglob("*"):
        if match := re.search(names, file.relative_to(path).as_posix()):
            places[*(match[axis] for axis in axes if axis in match.groupdict())] = file
    shape = [len(set(labels)) for labels in zip(*places, strict=True)]
    pixels = np.array([tifffile.imread(places[place]) for place in sorted(places)])
    pixels = pixels.reshape(*shape, *pixels.shape[1:])
    return Reading(pixels, axes, {"Z": z_step, "Y": pixel, "X": pixel})


# The reader of each file, and its arguments. Numbers are those that the file's notes give.
FILES = {
    "instruments/181003_multi_pos_time_course_1_MMStack.ome.tif": (by_tifffile, {}),
    "instruments/ND2_dims_rgb.nd2": (by_nd2, {}),
    "instruments/PR2729.lif": (by_liffile, {}),
    "instruments/R3EmRFP.lsm": (by_tifffile, {}),
    "instruments/RGB-8bit.czi": (by_pylibczirw, {}),
    "instruments/S3_1Pos_2Mosaic_T2_Z3_CH2_sm.czi": (by_pylibczirw, {"scenes": [2]}),
    "instruments/cluster.nd2": (by_nd2, {}),
    "instruments/cv8000": (
        by_files,
        {
            "names": r"D08_T0001F001L01A\d+Z(?P<Z>\d+)C(?P<C>\d+)",
            "axes": "ZCYX",
            "pixel": 0.325,
            "z_step": 3,
        },
    ),
    "instruments/metaxpress_export": (
        by_files,
        {
            "names": r"ZStep_(?P<Z>[1-9])/.*_(?P<P>B\d+_s\d)_w(?P<C>\d)\.",
            "axes": "PZCYX",
            "pixel": 1.3672,
            "z_step": 3,
        },
    ),
    "instruments/ndtiff_multichannel": (by_tifffile, {"pixel": 1, "z_step": 0.4}),
    "instruments/ome_master": (by_tifffile, {}),
    "instruments/operetta": (
        by_files,
        {"names": r"f(?P<P>\d+)p01", "axes": "PYX", "pixel": 1.19595, "z_step": None},
    ),
    "instruments/prairie": (by_tifffile, {}),
    "instruments/spring.heic": (by_pillow_heif, {}),
    "instruments/tiles_z.czi": (by_pylibczirw, {}),
    "instruments/toxo.dv": (by_mrc, {}),
    "instruments/xyz__multiple_images.czi": (by_pylibczirw, {"scenes": [0, 1]}),
    "formats/3T-4C-3Z-2pos.czi": (by_pylibczirw, {"scenes": [0, 1]}),
    "made/A1_0_stack.tiff": (by_tifffile, {"z_step": 1.5, "Z": 5, "C": 2}),
    "made/colour.nd2": (by_nd2, {}),
    "made/descending.ome.zarr": (by_zarr, {}),
    "made/descending.stk": (by_tifffile, {"pixel": 0.65, "z_step": 1.5}),
    "made/metamorph_nd": (
        by_files,
        {
            "names": r"w(?P<C>\d).*s(?P<P>\d)_t(?P<T>\d)",
            "axes": "PTCZYX",
            "pixel": None,
            "z_step": 1.5,
        },
    ),
    "made/mmstack_flat_channel": (with_flat_channel, {}),
    "made/no_frame_times.nd2": (by_nd2, {}),
    "made/piezo.stk": (by_tifffile, {"pixel": 0.65, "z_step": 1.5}),
    "made/scanimage_averaged.tif": (by_tifffile, {"z_step": 2.5, "Z": 8}),
    "made/scanimage_volumes.tif": (by_tifffile, {"z_step": 2.5, "T": 3, "Z": 5, "C": 2}),
    "made/slide.ndpi": (by_tifffile, {"pixel": 1e4 / 44000, "z_step": 2}),
    "made/slide.svs": (by_tifffile, {"pixel": 0.2525, "z_step": 1}),
    "made/squid_six_axes.zarr": (by_zarr, {}),
    "made/three_positions.nd2": (by_nd2, {}),
}
SERIES = {"instruments/cv8000": "D08_F001", "instruments/S3_1Pos_2Mosaic_T2_Z3_CH2_sm.czi": "TR2"}
REFUSED = {"instruments/z9.dng": "LibRaw cannot develop"}


def canonical(pixels, axes):
    """The axes that are longer than 1, in alphabetical order, and the pixels in that order."""
    order = sorted(range(len(axes)), key=axes.__getitem__)
    return [axes[n] for n in order if pixels.shape[n] > 1], pixels.transpose(order).squeeze()


def test_no_file_is_left_out(data_dir):
    paths = [*data_dir.glob("instruments/*"), *data_dir.glob("made/*")]
    assert {path.relative_to(data_dir).as_posix() for path in paths} <= {*FILES, *REFUSED}


@pytest.mark.parametrize("name", FILES)
def test_pixels_axes_and_calibration_are_the_librarys(data_dir, name):
    reader, arguments = FILES[name]
    with warnings.catch_warnings(action="ignore"):
        expected = reader(data_dir / name, **arguments)
    stack = ff.read_stack(data_dir / name, series=SERIES.get(name))
    axes, pixels = canonical(stack[...], stack.axes)
    true_axes, true_pixels = canonical(expected.pixels, expected.axes)
    assert axes == true_axes
    np.testing.assert_array_equal(pixels, true_pixels, strict=True)
    known = stack.calibration
    for axis in {*"ZYX"} & {*axes}:
        step = expected.steps.get(axis) or 0
        assert known.scale.get(axis, 0) == pytest.approx(step, 1e-5)
        assert known.units.get(axis) == ("µm" if step else None)
    if expected.stage:
        np.testing.assert_allclose(known.stage_positions, expected.stage)


@pytest.mark.parametrize(
    ("name", "channels"),
    [
        ("instruments/PR2729.lif", ("Green", "Red")),
        ("instruments/R3EmRFP.lsm", ("Ch2-T1", "ChD-T1", "Ch3-T2")),
        ("instruments/cluster.nd2", ("5-FAM/pH 9.0", "FM 4-64/2% CHAPS")),
        ("instruments/metaxpress_export", ("DAPI", "FITC", "Texas Red")),
        ("instruments/ndtiff_multichannel", ("DAPI", "FITC")),
        ("formats/3T-4C-3Z-2pos.czi", ("AF647", "AF568", "AF488", "DAPI")),
        ("made/metamorph_nd", ("DAPI", "GFP")),
    ],
)
def test_channels_have_their_names(data_dir, name, channels):
    assert ff.read_stack(data_dir / name).calibration.channel_names == channels


def test_all_fields_of_a_plate_have_their_place_in_their_well(data_dir):
    stack = ff.read_stack(data_dir / "instruments/cv8000")
    assert stack.shape == (12, 4, 2, 2000, 2000)
    assert stack.calibration.stage_positions[:2] == ((402.9, -567.1), (402.9, 82.8))


@pytest.mark.parametrize("name", REFUSED)
def test_what_the_library_refuses_gets_a_clear_error(data_dir, name):
    with pytest.raises(ff.FusionError, match=REFUSED[name]):
        ff.read_stack(data_dir / name)[...]


@pytest.mark.parametrize(
    ("name", "z"),
    [
        ("instruments/PR2729.lif", [-0.0204, -6.248, -12.4756]),
        ("formats/3T-4C-3Z-2pos.czi", [-8549.822, -8547.282, -8544.742]),
        ("made/descending.ome.zarr", [18, 16, 14, 12, 10]),
        ("made/descending.stk", [0, -1.5, -3, -4.5, -6]),
        ("made/piezo.stk", [-3, -1.5, 0, 1.5, 3]),
        ("made/slide.ndpi", [-2, 0, 2]),
        ("made/slide.svs", [-1, 0, 1]),
    ],
)
def test_planes_lie_at_their_signed_positions(data_dir, name, z):
    known = ff.read_stack(data_dir / name).calibration.at(0)
    assert physical_height(np.arange(len(z), dtype=float), known) == pytest.approx(z, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "series", "scene"),
    [("tiles_z.czi", None, None), ("S3_1Pos_2Mosaic_T2_Z3_CH2_sm.czi", "TR2", 2)],
)
def test_czi_tiles_pasted_at_their_stage_positions_are_the_librarys_mosaic(
    data_dir, name, series, scene
):
    from pylibCZIrw import czi

    stack = ff.read_stack(data_dir / "instruments" / name, series=series, tiles=True)
    stage = np.array(stack.calibration.stage_positions)
    corners = np.rint((stage - stage.min(axis=0)) / stack.calibration.scale["X"]).astype(int)
    with czi.open_czi(str(data_dir / "instruments" / name)) as file:
        expected = file.read(file.scenes_bounding_rectangle_no_pyramid.get(scene), scene=scene)[
            ..., 0
        ]
    mosaic, (rows, columns) = np.zeros_like(expected), stack.shape[-2:]
    for position, (top, left) in enumerate(corners):
        mosaic[top : top + rows, left : left + columns] = stack[position, *[0] * (stack.ndim - 3)]
    np.testing.assert_array_equal(mosaic, expected)
