"""Tile scans from files to files."""

import numpy as np
import pytest
import tifffile
import zarr
from simulation.scans import cut_into_tiles, slope

import napari_focus_fusion as ff


@pytest.fixture
def scan(tmp_path, monkeypatch):
    """Work in a folder with `in/scan.ome.tif`, which holds 3 × 2 tiles."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    scan = cut_into_tiles(slope((200, 300), 5)[0], 3, 2, overlap=0.25, stage_error=3)
    ff.write_image(scan.pixels, "in/scan.ome.tif", axes="PZYX", calibration=scan.calibration)
    return scan


def misplacement(scan, path):
    errors = np.array(ff.read_provenance(path)["mosaic"]["positions"]) - scan.corners
    return np.ptp(errors, axis=0).max()


def test_a_scan_is_stitched_only_if_asked_and_its_result_repeats_that(command, scan):
    assert "--stitch" in command("fuse", "in/scan.ome.tif", "-o", "tiles.tif").out
    assert ff.read_stack("tiles.tif").axes == "PYX"
    words = ["--stitch", "--no-flat-field", "--report", "report.pdf"]
    outcome = command("fuse", "in/scan.ome.tif", "-o", "a.png", *words)
    assert (outcome.status, outcome.err, "6 tiles stitched" in outcome.out) == (0, "", True)
    assert misplacement(scan, "a.png") < 0.2
    assert command("fuse", "--settings", "a.png", "-o", "b.png").status == 0
    np.testing.assert_array_equal(ff.read_stack("a.png"), ff.read_stack("b.png"))


def test_a_wrong_grid_is_refused_with_both_counts(command, scan):
    outcome = command("fuse", "in/scan.ome.tif", "-o", "a.tif", "--grid", "4x3")
    assert outcome.status != 0
    assert "--grid 4x3 has 12 tiles, but there are 6 positions" in outcome.err


@pytest.mark.parametrize("name", ["a.ome.tif", "a.ome.zarr"])
def test_a_large_mosaic_streams_to_a_pyramid(scan, name, monkeypatch):
    monkeypatch.setattr("napari_focus_fusion.core.stitching.mosaic.CHUNK", 75)
    for sink in ("tiff", "ome_zarr"):
        monkeypatch.setattr(f"napari_focus_fusion.io.sinks.{sink}._LARGEST_TOP_LEVEL", 100)
    mosaic = ff.fuse(ff.read_stack("in/scan.ome.tif").data, stitch=True)
    ff.write_result(mosaic, name)
    if name.endswith(".tif"):
        with tifffile.TiffFile(name) as file:
            assert (file.is_ome, file.pages[0].is_tiled) == (True, True)
            levels = [level.asarray() for level in file.series[0].levels]
    else:
        levels = [zarr.open_array(f"{name}/{level}")[:] for level in range(3)]
    image = mosaic.image.compute()
    for level, step in zip(levels, (1, 2, 4), strict=True):
        np.testing.assert_array_equal(level, image[::step, ::step])
    np.testing.assert_array_equal(ff.read_stack(name), image)


def test_a_cluster_gives_the_same_mosaic(command, scan):
    distributed = pytest.importorskip("distributed")
    command("fuse", "in/scan.ome.tif", "-o", "a.ome.tif", "--stitch")
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, processes=False, **options) as cluster:
        words = ["-o", "b.ome.tif", "--stitch", "--scheduler", cluster.scheduler_address]
        assert command("fuse", "in/scan.ome.tif", *words).status == 0
        assert cluster.scheduler.n_tasks > 0
    np.testing.assert_array_equal(ff.read_stack("a.ome.tif"), ff.read_stack("b.ome.tif"))


def test_a_batch_stitches_scans_fuses_the_rest_and_resumes(command, scan, tmp_path):
    (tmp_path / "in/loose").mkdir()
    for n, tile in enumerate(scan.pixels):
        calibration = scan.calibration.at(n)
        ff.write_image(tile, f"in/loose/{n}.ome.tif", axes="ZYX", calibration=calibration)
    ff.write_image(scan.pixels[0], "in/plain.tif", axes="ZYX")
    assert "3 done" in command("batch", "in", "-o", "out", "--stitch").out
    assert max(misplacement(scan, f"out/{name}.tif") for name in ("scan", "loose")) < 0.2
    assert ff.read_stack("out/plain.tif").shape == scan.shape[2:]
    assert "3 skipped" in command("batch", "in", "-o", "out", "--stitch").out
    assert "other settings" in command("batch", "in", "-o", "out").err


@pytest.mark.parametrize(
    "name", ["tile_r{row}_c{column}.tif", "scan_x{column}_y{row}.tif", "tile_{number}.tif"]
)
def test_files_without_positions_are_placed_by_their_names_or_a_grid(command, scan, name, tmp_path):
    (tmp_path / "named").mkdir()
    for n, tile in enumerate(scan.pixels):
        path = "named/" + name.format(row=n // 3, column=n % 3, number=n)
        ff.write_image(tile, path, axes="ZYX")
    words = ["--grid", "3x2"] if "number" in name else ["--stitch"]
    assert command("fuse", "named", "-o", "a.tif", *words).err == ""
    assert command("batch", "named", "-o", "out", *words).err == ""
    size = np.ptp(scan.corners, axis=0) + scan.shape[2:]
    assert ff.read_stack("a.tif").shape == ff.read_stack("out/named.tif").shape == tuple(size)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("PR2729.lif", (97, 97)),
        ("S3_1Pos_2Mosaic_T2_Z3_CH2_sm.czi", (237, 352)),
        ("tiles_z.czi", (512, 510)),
    ],
)
def test_instruments_scans_lie_as_their_stage_says(command, data_dir, tmp_path, name, shape):
    # Their pixels come from simulators or are noise, so no overlap may be taken for a match.
    outcome = command("fuse", data_dir / "instruments" / name, "-o", tmp_path / "a.tif", "--stitch")
    assert (outcome.status, "No overlap could be matched" in outcome.err) == (0, True)
    assert ff.read_stack(tmp_path / "a.tif").shape[-2:] == pytest.approx(shape, abs=1)
