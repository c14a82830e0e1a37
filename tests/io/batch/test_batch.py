import csv

import numpy as np
import pytest
import tifffile
import zarr
from scipy.ndimage import gaussian_filter

from napari_focus_fusion import FusionError, FusionWarning, read_stack
from napari_focus_fusion.core.base import budgets
from napari_focus_fusion.core.settings import FusionSettings
from napari_focus_fusion.io import writing
from napari_focus_fusion.io.batch.discovery import survey
from napari_focus_fusion.io.batch.running import run_batch
from napari_focus_fusion.io.writing import write_image


@pytest.fixture
def plate(tmp_path, focal_stack):
    """Two folders of planes and a stack file."""
    folder = tmp_path / "plate"
    for name in ("=a", "b"):
        (folder / name).mkdir(parents=True)
        for z, plane in enumerate(focal_stack):
            tifffile.imwrite(folder / name / f"z{z}.tif", plane)
    write_image(focal_stack, folder / "c.ome.tif", axes="ZYX")
    return folder


def statuses(*arguments, **options):
    return {item.name: item.status for item in run_batch(*arguments, **options)}


def test_one_failure_does_not_stop_the_rest(plate, tmp_path, focal_stack):
    broken = plate / "=a" / "z1.tif"
    broken.write_bytes(broken.read_bytes()[:1000])
    seen, reports = [], []
    items = run_batch(
        plate, tmp_path / "out", on_item=seen.append, progress=lambda a, b: reports.append(a / b)
    )
    assert seen == items
    assert (reports, reports[-1]) == (sorted(reports), 1)
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"b.tif", "c.tif", "summary.csv"}
    np.testing.assert_array_equal(read_stack(tmp_path / "out" / "b.tif"), focal_stack[1])
    with (tmp_path / "out" / "summary.csv").open(encoding="utf-8-sig") as file:
        rows = {row["name"]: row for row in csv.DictReader(file)}
    assert {n: r["status"] for n, r in rows.items()} == {"'=a": "failed", "b": "done", "c": "done"}
    assert "z1.tif is truncated" in rows["'=a"]["message"]


def test_a_stopped_run_resumes_with_only_what_is_missing(plate):
    out = plate / "fused"

    def stop_after_one(done, total):
        if done / total > 0.4:
            raise LookupError

    with pytest.raises(LookupError):
        run_batch(plate, out, progress=stop_after_one)
    (out / ".partial-killed").mkdir()
    (out / ".partial-killed" / "b.tif").write_text("half")
    assert statuses(plate, out) == {"c": "skipped", "=a": "done", "b": "done"}
    assert not list(out.glob(".partial*"))
    written = (out / "b.tif").stat().st_mtime_ns
    assert set(statuses(plate, out, index_map=True).values()) == {"done"}
    assert (out / "b.tif").stat().st_mtime_ns == written
    assert np.unique(read_stack(out / "b.index.tif")) == [1]
    assert set(statuses(plate, out, index_map=True).values()) == {"skipped"}


def test_changes_are_noticed_and_replaced_only_on_request(plate, tmp_path, focal_stack):
    out = tmp_path / "out"
    run_batch(plate, out)
    items = run_batch(plate, out, FusionSettings(prefer="far"))
    assert [("other settings" in item.message, item.status) for item in items] == [
        (1, "failed")
    ] * 3
    tifffile.imwrite(plate / "b" / "z1.tif", focal_stack[1][::-1])
    (out / "=a.tif").write_text("mine")
    assert statuses(plate, out) == {"c": "skipped", "=a": "failed", "b": "failed"}
    assert (out / "=a.tif").read_text() == "mine"
    assert statuses(plate, out, overwrite=True) == {"c": "skipped", "=a": "done", "b": "done"}
    np.testing.assert_array_equal(read_stack(out / "b.tif"), focal_stack[1][::-1])


def test_a_table_of_the_users_own_is_kept(plate, tmp_path):
    (tmp_path / "summary.csv").write_text("well,count")
    with pytest.raises(FusionError, match="exists already"):
        run_batch(plate, tmp_path)
    with pytest.raises(FusionError, match="holds the inputs"):
        run_batch(plate, plate)


def test_warnings_go_into_the_summary(plate, tmp_path, focal_stack):
    tifffile.imwrite(plate / "b" / "overview.tif", focal_stack[0])
    (item,) = run_batch(plate / "b", tmp_path / "out")
    assert (item.name, item.status, "overview.tif" in item.message) == ("b", "done", True)


def test_a_large_result_is_streamed_and_equal(tmp_path, focal_stack, monkeypatch):
    monkeypatch.setattr(budgets, "RESULT_BYTES", 1000)
    write_image(np.stack([focal_stack, ~focal_stack]), tmp_path / "in.tif", axes="TZYX")
    outputs = {"image": tmp_path / "a.tif"}
    result = writing.fuse_to_files(read_stack(tmp_path / "in.tif"), FusionSettings(), outputs)
    assert hasattr(result.image, "dask")
    np.testing.assert_array_equal(read_stack(outputs["image"]), [focal_stack[1], ~focal_stack[1]])


def test_every_kind_of_stack_is_found_under_its_own_name(tmp_path, numbered, focal_stack):
    numbered([f"day 1/{well}/z{z}.png" for well in ("C01", "C02") for z in range(2)])
    numbered([f"steps/ZStep_{z}/w{c}.png" for z in range(2) for c in range(2)])
    numbered(["map.png", "a/1.png", "a/2.png"])
    write_image(focal_stack, tmp_path / "A.tif", axes="ZYX")
    write_image(focal_stack, tmp_path / "b.ome.zarr", axes="ZYX")
    group = zarr.open_group(tmp_path / "plate.zarr", mode="w")
    for well in ("B/1/0", "B/2/0"):
        group.create_array(well, data=focal_stack)
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    with pytest.warns(FusionWarning, match="map.png is a single picture"):
        found = survey(tmp_path).stacks
    assert {stack.name: read_stack(stack.paths).axes for stack in found} == {
        **dict.fromkeys(["A", "a_2", "b", "day 1_C01", "day 1_C02"], "ZYX"),
        **{"plate_B_1_0": "ZYX", "plate_B_2_0": "ZYX", "steps": "ZCYX"},
    }


def test_the_stack_field_divides_a_folder(numbered):
    names = [f"Z{z}/x_{w}_s1_w{c}.png" for w in ("E07", "E08") for z in (1, 2) for c in (1, 2)]
    found = survey(numbered(names), pattern="Z{z}/x_{stack}_w{c}.png").stacks
    assert [stack.name for stack in found] == ["E07_s1", "E08_s1"]
    second = read_stack(found[1].paths, pattern=found[1].pattern)
    assert second[..., 0, 0].tolist() == [[4, 5], [6, 7]]


def test_planes_saved_as_channels_are_left_out_with_advice_that_works(tmp_path, noise):
    tifffile.imwrite(tmp_path / "a.tif", noise(5, 8, 8), imagej=True, metadata={"axes": "ZYX"})
    tifffile.imwrite(tmp_path / "b.tif", noise(5, 8, 8), imagej=True)
    with pytest.warns(FusionWarning, match="b.tif .* give the axes, such as axes='ZYX'"):
        survey(tmp_path)
    assert [stack.name for stack in survey(tmp_path, axes="ZYX").stacks] == ["a", "b"]


@pytest.mark.parametrize("streamed", [False, True])
def test_the_summary_lists_the_sharpest_plane_and_marks_one_at_an_end(tmp_path, noise, streamed):
    def focused_in(best):
        return np.stack([gaussian_filter(noise(48, 64), 0.5 + abs(z - best)) for z in range(5)])

    (tmp_path / "in").mkdir()
    write_image(focused_in(3), tmp_path / "in/a.tif", axes="ZYX")
    write_image(np.stack([focused_in(2), focused_in(4)]), tmp_path / "in/b.tif", axes="TZYX")
    for status in ("done", "skipped"):
        run_batch(tmp_path / "in", tmp_path / "out", FusionSettings(sheet="plane"), lazy=streamed)
        with (tmp_path / "out/summary.csv").open(encoding="utf-8-sig") as file:
            rows = [(r["status"], r["plane"], r["focus at an end"]) for r in csv.DictReader(file)]
        assert rows == [(status, "3", "no"), (status, "2 4", "yes")]
