"""Where the stage stood: X and Y of each position, and Z of each of its planes."""

from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
import yaozarrs
import zarr

import napari_focus_fusion as ff
from napari_focus_fusion.core.stack.calibration import Calibration

STAGE = ((-40.0, 1000.5), (0.0, 1020.5))
TILES = Calibration(
    scale={"Z": 2.0, "Y": 0.5, "X": 0.5},
    units=dict.fromkeys("ZYX", "µm"),
    position_names=("left", "right"),
    stage_positions=STAGE,
    z_by_position=((10.0, 12.0, 14.0), (30.0, 32.0, 34.0)),
)


@pytest.mark.parametrize("name", ["a.ome.tif", "a.ome.zarr"])
@pytest.mark.parametrize("lazy", [False, True])
def test_each_position_has_its_own_heights_and_stage(tmp_path, focal_stack, name, lazy):
    ff.write_image(np.stack([focal_stack] * 2), tmp_path / name, axes="PZYX", calibration=TILES)
    stack = ff.read_stack(tmp_path / name)
    assert (stack.axes, stack.calibration) == ("PZYX", TILES)
    result = ff.fuse(stack.data if lazy else stack)
    ff.write_result(result, tmp_path / f"fused_{name}", height_map=tmp_path / f"height_{name}")
    heights = ff.read_stack(tmp_path / f"height_{name}")
    assert np.median(heights, axis=(1, 2)) == pytest.approx([12, 32], abs=0.1)
    assert heights.calibration.stage_positions == STAGE


def test_other_programs_see_the_stage_positions(tmp_path, noise):
    for name in ("a.ome.tif", "a.ome.zarr"):
        ff.write_image(noise(2, 3, 8, 8), tmp_path / name, axes="PZYX", calibration=TILES)
    images = ElementTree.fromstring(tifffile.tiffcomment(tmp_path / "a.ome.tif"))
    planes = [image.find(".//{*}Plane") for image in images.findall("{*}Image")]
    expected = [[10, *STAGE[0]], [30, *STAGE[1]]]
    assert [[float(p.get(f"Position{axis}")) for axis in "ZYX"] for p in planes] == expected
    yaozarrs.validate_zarr_store(tmp_path / "a.ome.zarr")
    for name, origin in zip("01", expected, strict=True):
        (scales,) = zarr.open(tmp_path / "a.ome.zarr" / name).attrs["ome"]["multiscales"]
        assert scales["datasets"][0]["coordinateTransformations"][1]["translation"] == origin


def test_a_typed_z_step_keeps_each_start_the_direction_and_gaps():
    assert TILES.with_steps(z_step=5).z_by_position == ((10, 15, 20), (30, 35, 40))
    gap = TILES.at(0).with_z_positions([18, 16, 12, 10])
    assert gap.with_steps(z_step=1).z_positions == (18, 17, 15, 14)


@pytest.mark.parametrize("pattern", [None, "{p}.ome.tif"])
def test_stacks_in_files_of_their_own_are_positions_if_the_stage_says_so(tmp_path, noise, pattern):
    pixels = noise(2, 3, 8, 8)
    for n in range(2):
        ff.write_image(pixels[n], tmp_path / f"{n}.ome.tif", axes="ZYX", calibration=TILES.at(n))
    stack = ff.read_stack(tmp_path, pattern=pattern)
    known = stack.calibration
    assert (known.stage_positions, known.z_by_position) == (STAGE, TILES.z_by_position)
    np.testing.assert_array_equal(stack, pixels)


def test_tiles_with_a_file_for_each_plane_may_differ_in_depth(tmp_path, noise):
    pixels = noise(2, 4, 2, 8, 8)
    for p, z, c in np.ndindex(2, 4, 2):
        if p or z < 2:
            tifffile.imwrite(tmp_path / f"s_XY0{p}_Z00{z}_CH{c}.tif", pixels[p, z, c])
    stack = ff.read_stack(tmp_path, tiles=True)
    assert (stack.axes, stack.missing) == ("PZCYX", [(0, z, c) for z in (2, 3) for c in (0, 1)])
    assert (stack[...] == pixels).all()
