"""Files with several series, and planes whose positions were recorded."""

import numpy as np
import pytest
import tifffile
import zarr

import napari_focus_fusion as ff
from napari_focus_fusion.cli import main
from napari_focus_fusion.io.batch.running import run_batch


def write_series(path, images):
    """`images` has the pixels and the OME attributes of each series, by its name."""
    with tifffile.TiffWriter(path) as tiff:
        for name, (pixels, known) in images.items():
            metadata = {"axes": "ZYX"[-pixels.ndim :], "Name": name, **known}
            tiff.write(pixels, photometric="minisblack", metadata=metadata)
    return path


def sized(pixel):
    return {"PhysicalSizeX": pixel, "PhysicalSizeY": pixel, "PhysicalSizeZ": 2.0}


@pytest.fixture
def slide(tmp_path, focal_stack, noise):
    """An overview, two like stacks, one of their size by another objective, and a smaller one."""
    (tmp_path / "in").mkdir()
    images = {
        "overview": (noise(96, 96), sized(6.5)),
        "A1": (focal_stack, sized(0.5)),
        "A2": (focal_stack[:, ::-1], sized(0.5)),
        "oil": (focal_stack[:, :, ::-1], sized(0.1)),
        "small": (focal_stack[:, :32, :32], sized(0.5)),
    }
    return write_series(tmp_path / "in" / "slide.ome.tif", images)


def test_every_series_is_listed_with_its_own_calibration(slide, capsys):
    found = [(s.name, s.axes, s.calibration.scale["X"]) for s in ff.list_series(slide)]
    assert found[:2] == [("overview", "YX", 6.5), ("A1", "ZYX", 0.5)]
    assert found[3:] == [("oil", "ZYX", 0.1), ("small", "ZYX", 0.5)]
    assert main(["series", str(slide)]) == 0
    assert "3 oil: ZYX 3 × 48 × 64, pixel 0.1 µm, Z step 2 µm\n" in capsys.readouterr().out


def test_with_none_named_like_stacks_are_positions_and_the_others_are_listed(slide):
    with pytest.warns(ff.FusionWarning, match="Left out: 0 overview .*, 3 oil .*, 4 small"):
        stack = ff.read_stack(slide)
    known = stack.calibration
    assert (stack.axes, known.scale["X"], known.position_names) == ("PZYX", 0.5, ("A1", "A2"))


@pytest.mark.parametrize("series", ["oil", "OIL", 3, "3", np.int64(3)])
def test_a_series_is_chosen_by_name_or_number(slide, focal_stack, series):
    stack = ff.read_stack(slide, series=series)
    assert stack.calibration.scale["X"] == 0.1
    np.testing.assert_array_equal(stack, focal_stack[:, :, ::-1])


@pytest.mark.parametrize(
    ("series", "message"),
    [("B7", "0 overview, 1 A1"), (5, "0 overview"), (-1, "series"), ([1, 3], "differ in size")],
)
def test_a_choice_that_is_not_one_stack_is_refused(slide, series, message):
    with pytest.raises(ff.FusionError, match=message):
        ff.read_stack(slide, series=series)


def test_the_command_fuses_a_chosen_series(slide, tmp_path, focal_stack):
    assert main(["fuse", str(slide), "-o", str(tmp_path / "a.tif"), "--series", "small"]) == 0
    np.testing.assert_array_equal(ff.read_stack(tmp_path / "a.tif"), focal_stack[1, :32, :32])


@pytest.mark.parametrize("whole_folder", [True, False])
def test_a_batch_fuses_each_kind_of_stack_and_passes_over_the_snapshot(
    slide, tmp_path, focal_stack, whole_folder
):
    items = run_batch(slide.parent if whole_folder else slide, tmp_path / "out")
    results = {item.name: ff.read_stack(item.output) for item in items}
    assert {name: (r.shape, r.calibration.scale["X"]) for name, r in results.items()} == {
        "slide_A1": ((2, 48, 64), 0.5),
        "slide_oil": ((48, 64), 0.1),
        "slide_small": ((32, 32), 0.5),
    }
    np.testing.assert_array_equal(results["slide_A1"][1], focal_stack[1, ::-1])
    with tifffile.TiffFile(items[0].output) as tiff:
        assert [series.name for series in tiff.series] == ["A1", "A2"]


def test_the_images_of_a_zarr_plate_are_series(tmp_path, noise):
    pixels, plate = noise(2, 3, 8, 8), zarr.open_group(tmp_path / "plate.zarr", mode="w")
    for well, stack in zip(("A/2/0", "A/10/0"), pixels, strict=True):
        plate.create_array(well, data=stack, dimension_names=list("zyx"))
    whole = ff.read_stack(tmp_path / "plate.zarr")
    assert (whole.axes, whole.calibration.position_names) == ("PZYX", ("A/2/0", "A/10/0"))
    np.testing.assert_array_equal(whole, pixels)
    np.testing.assert_array_equal(ff.read_stack(tmp_path / "plate.zarr", series="A/10"), pixels[1])


def at(positions):
    return sized(0.5) | {"Plane": {"PositionZ": positions, "PositionZUnit": ["µm"] * 5}}


@pytest.fixture
def sharp_in_fourth(focal_stack):
    return focal_stack[[0, 0, 0, 1, 0]]


@pytest.mark.parametrize(
    "positions", [[18, 16, 14, 12, 10], [0, 1, 3, 7, 11], [10, 12, 14, 16, 18]]
)
@pytest.mark.parametrize("file_per_plane", [False, True])
def test_heights_are_the_recorded_positions(tmp_path, sharp_in_fourth, positions, file_per_plane):
    (tmp_path / "in").mkdir()
    if file_per_plane:
        for z, plane in enumerate(sharp_in_fourth):
            known = {"Plane": {"PositionZ": positions[z : z + 1], "PositionZUnit": ["µm"]}}
            write_series(tmp_path / "in" / f"z{z}.ome.tif", {"a": (plane, known)})
    else:
        write_series(tmp_path / "in" / "a.ome.tif", {"a": (sharp_in_fourth, at(positions))})
    result = ff.fuse(ff.read_stack(tmp_path / "in"))
    ff.write_result(result, None, height_map=tmp_path / "height.tif")
    assert np.median(ff.read_stack(tmp_path / "height.tif")) == pytest.approx(positions[3], abs=0.1)


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif", "a.ome.zarr"])
def test_positions_survive_saving_a_stack(tmp_path, sharp_in_fourth, name):
    positions = [18, 16, 14, 11, 10]
    source = write_series(tmp_path / "in.ome.tif", {"a": (sharp_in_fourth, at(positions))})
    known = ff.read_stack(source).calibration
    ff.write_image(sharp_in_fourth, tmp_path / name, axes="ZYX", calibration=known)
    assert ff.read_stack(tmp_path / name).calibration.z_positions == tuple(positions)


def test_a_stage_that_stood_still_leaves_the_step(tmp_path, sharp_in_fourth):
    source = write_series(tmp_path / "in.ome.tif", {"a": (sharp_in_fourth, at([7.0] * 5))})
    known = ff.read_stack(source).calibration
    assert (known.scale["Z"], known.z_positions) == (2, ())


def test_a_result_as_a_template_keeps_its_series_for_its_own_file_alone(slide, focal_stack):
    other = write_series(slide.with_name("b.ome.tif"), {n: (focal_stack, sized(2)) for n in "abcd"})
    first = slide.parent.parent / "first.tif"
    assert main(["fuse", str(slide), "--series", "3", "-o", str(first)]) == 0
    for n, (inputs, axes, pixel) in enumerate(
        [([], "YX", 0.1), ([slide], "YX", 0.1), ([other], "PYX", 2)]
    ):
        output = first.with_name(f"{n}.tif")
        assert main(["fuse", *map(str, inputs), "--settings", str(first), "-o", str(output)]) == 0
        result = ff.read_stack(output)
        assert (result.axes, result.calibration.scale["X"]) == (axes, pixel)


def test_a_series_named_like_the_number_of_another_brings_a_warning(tmp_path, focal_stack):
    path = write_series(tmp_path / "a.ome.tif", {str(n): (focal_stack, sized(n)) for n in (1, 2)})
    with pytest.warns(ff.FusionWarning, match="name of number 0; number 1 is named '2'"):
        assert ff.read_stack(path, series="1").calibration.scale["X"] == 1
    for second in (1, "2"):
        assert ff.read_stack(path, series=second).calibration.scale["X"] == 2


def test_a_flattened_stack_does_not_claim_the_positions_of_the_stage(tmp_path, focal_stack):
    planes = {"PositionZ": [30, 28, 20], "PositionZUnit": ["µm"] * 3}
    path = write_series(tmp_path / "a.ome.tif", {"a": (focal_stack, {"Plane": planes})})
    stack = ff.read_stack(path)
    result = ff.fuse(stack, thickness=3, reduce="none")
    ff.write_result(result, tmp_path / "fused.ome.tif")
    flat = ff.project(stack, result.height, thickness=3, reduce="none")
    ff.write_image(flat, tmp_path / "flat.ome.tif", axes=flat.axes, calibration=flat.calibration)
    assert stack.calibration.z_positions == result.calibration.z_positions == (30, 28, 20)
    for name in ("fused", "flat"):
        with tifffile.TiffFile(tmp_path / f"{name}.ome.tif") as tiff:
            assert "PhysicalSizeZ" in tiff.ome_metadata
            assert "PositionZ" not in tiff.ome_metadata
