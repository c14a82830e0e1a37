"""Batches that meet each other, changed inputs, and their own earlier runs."""

import csv
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr

from napari_focus_fusion import (
    FusionError,
    FusionWarning,
    __version__,
    read_provenance,
    read_result,
    read_stack,
    write_image,
    write_result,
)
from napari_focus_fusion.core.base import budgets
from napari_focus_fusion.core.drawing import Drawing
from napari_focus_fusion.core.settings import FusionSettings
from napari_focus_fusion.io.batch.running import run_batch
from napari_focus_fusion.io.sinks.ome_zarr import ZarrSink


@pytest.fixture
def source(tmp_path, focal_stack):
    (tmp_path / "in").mkdir()
    write_image(focal_stack, tmp_path / "in" / "a.tif", axes="ZYX")
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def before_finishing_a_zarr(monkeypatch, action):
    finish = ZarrSink.finish
    monkeypatch.setattr(ZarrSink, "finish", lambda sink: (action(sink), finish(sink)))


def test_a_second_batch_is_refused_and_the_first_ends_whole(source, out, focal_stack, monkeypatch):
    def intrude(_):
        with pytest.raises(FusionError, match="Another batch is writing"):
            run_batch(source, out, suffix=".ome.zarr")

    before_finishing_a_zarr(monkeypatch, intrude)
    (item,) = run_batch(source, out, suffix=".ome.zarr")
    np.testing.assert_array_equal(read_stack(item.output), focal_stack[1])
    assert {path.name for path in out.iterdir()} == {"a.ome.zarr", "summary.csv"}


def test_a_zarr_that_lost_its_unfinished_part_is_not_done(source, out, monkeypatch):
    before_finishing_a_zarr(monkeypatch, lambda sink: shutil.rmtree(sink.path.parent))
    (item,) = run_batch(source, out, suffix=".ome.zarr")
    assert (item.status, item.output.exists()) == ("failed", False)


def test_another_pattern_is_another_input_though_sizes_and_times_are_equal(
    tmp_path, out, focal_stack
):
    for dye, planes in {"DAPI": focal_stack, "GFP": ~focal_stack}.items():
        (tmp_path / "in" / dye).mkdir(parents=True)
        for z, plane in enumerate(planes):
            tifffile.imwrite(tmp_path / "in" / dye / f"z{z}.tif", plane)
            os.utime(tmp_path / "in" / dye / f"z{z}.tif", (1e9, 1e9))
    run_batch(tmp_path / "in", out, pattern="DAPI/z{z}.tif")
    (kept,) = run_batch(tmp_path / "in", out, pattern="GFP/z{z}.tif")
    assert (kept.status, "input has changed" in kept.message) == ("failed", True)
    (item,) = run_batch(tmp_path / "in", out, pattern="GFP/z{z}.tif", overwrite=True)
    np.testing.assert_array_equal(read_stack(item.output), ~focal_stack[1])


def test_other_pixels_of_the_same_size_and_time_are_noticed(source, out, focal_stack):
    run_batch(source, out)
    was = (source / "a.tif").stat()
    write_image(~focal_stack, source / "a.tif", axes="ZYX", overwrite=True)
    os.utime(source / "a.tif", ns=(was.st_atime_ns, was.st_mtime_ns))
    assert run_batch(source, out, overwrite=True)[0].status == "done"


def test_a_moved_folder_is_the_same_input(source, out):
    run_batch(source, out)
    assert run_batch(source.rename(source.with_name("moved")), out)[0].status == "skipped"


def test_a_stack_named_like_anothers_map_shares_no_file_with_it(source, out, focal_stack):
    write_image(~focal_stack, source / "a.height.tif", axes="ZYX")
    items = run_batch(source, out, height_map=True)
    assert len(list(out.glob("*.tif"))) == 4
    for item, stack in zip(items, (focal_stack, ~focal_stack), strict=True):
        np.testing.assert_array_equal(read_stack(item.output), stack[1])


@pytest.mark.parametrize("streamed", [False, True])
def test_a_resumed_batch_keeps_its_warnings(source, out, focal_stack, monkeypatch, streamed):
    if streamed:
        monkeypatch.setattr(budgets, "RESULT_BYTES", 1000)
    sharp_at_the_end = np.stack([focal_stack[[0, 0, 0, 0, 1]]] * 2)
    write_image(sharp_at_the_end, source / "a.tif", axes="TZYX", overwrite=True)
    (first,), (second,) = run_batch(source, out), run_batch(source, out)
    with (out / "summary.csv").open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    assert "plane" in first.message
    assert (second.status, row["message"]) == ("skipped", first.message)


@pytest.mark.parametrize("name", ["b.tif", "b.zarr"])
def test_an_input_that_is_replaced_in_mid_run_gives_no_result(tmp_path, out, focal_stack, name):
    path = tmp_path / "in" / name
    path.parent.mkdir()
    write_image(focal_stack, path, axes="ZYX")

    def rewrite(done, total):
        if 0 < done < total and not replaced:
            replaced.append(True)
            if path.is_dir():
                zarr.open_array(path / "0")[2] = 0
            else:
                write_image(~focal_stack, path, axes="ZYX", overwrite=True)

    replaced = []
    (item,) = run_batch(path.parent, out, progress=rewrite)
    assert (item.status, item.output.exists()) == ("failed", False)
    assert "has changed since it was opened" in item.message


def test_snapshots_of_several_sizes_beside_stacks_are_not_a_stack(source, out, noise):
    for side in (8, 9):
        tifffile.imwrite(source / f"snap{side}.tif", noise(side, side))
    with pytest.warns(FusionWarning, match="single picture"):
        assert [item.name for item in run_batch(source, out)] == ["a"]


def rows_in(out):
    with (out / "summary.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_a_result_of_another_version_is_named_and_kept_unless_it_is_to_be_replaced(tmp_path):
    kept = shutil.copytree(Path(__file__).parents[1] / "files/batch-v1", tmp_path / "kept")
    os.utime(kept / "in/step.tif", (1e9, 1e9))
    before = (kept / "out/step.tif").read_bytes()
    (item,) = run_batch(kept / "in", kept / "out")
    assert (item.status, item.output.read_bytes()) == ("skipped", before)
    assert "made by version 0.1.0" in rows_in(kept / "out")[0]["message"]
    os.utime(kept / "in/step.tif", (2e9, 2e9))
    assert run_batch(kept / "in", kept / "out")[0].status == "failed"
    (item,) = run_batch(kept / "in", kept / "out", overwrite=True)
    assert (item.status, read_provenance(item.output)["version"]) == ("done", __version__)
    assert [row["status"] for row in rows_in(kept / "out")] == ["done"]


def test_a_second_batch_keeps_the_rows_of_the_first(source, out, tmp_path, focal_stack):
    (source / "b.tif").write_bytes((source / "a.tif").read_bytes()[:500])
    run_batch(source, out)
    (second := tmp_path / "second").mkdir()
    for name in "abc":
        write_image(~focal_stack, second / f"{name}.tif", axes="ZYX")
    for _ in range(2):
        run_batch(second, out)
    found = [row["name"] + " " + row["status"] for row in rows_in(out)]
    assert found == ["a done", "a failed", "b failed", "b skipped", "c skipped"]


def test_the_summary_names_no_folder_above_the_batch(source, out, tmp_path):
    (source / "day 1").mkdir()
    (source / "day 1/b.tif").write_bytes((source / "a.tif").read_bytes()[:500])
    run_batch(source, out)
    run_batch(source, out, FusionSettings(prefer="far"))
    assert tmp_path.name not in (out / "summary.csv").read_text("utf-8")
    assert [Path(row["source"]).as_posix() for row in rows_in(out)] == ["a.tif", "day 1/b.tif"]
    assert rows_in(out)[0]["message"].startswith("a.tif exists already")


@pytest.mark.parametrize(
    ("separator", "encoding"), [(";", "cp1252"), ("\t", "utf-16"), (",", "utf-8")]
)
def test_a_summary_that_a_spreadsheet_saved_keeps_its_rows_and_notes(
    source, out, separator, encoding
):
    out.mkdir()
    with (out / "summary.csv").open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=separator).writerows(
            [
                ["Note", "name", "source", "output", "Status", "seconds", "message"],
                ["again", "'=é", "x.tif", "=é.tif", "failed", "1,5", "two\nlines; µm"],
                [" "],
                ["good", "a", "a.tif", "a.tif", "done", "2", ""],
            ]
        )
    run_batch(source, out)
    first, second = rows_in(out)
    assert (first["name"], first["seconds"], first["message"]) == ("'=é", "1.5", "two\nlines; µm")
    assert (second["Note"], second["corrections"]) == ("good", "Planes used as recorded")


@pytest.mark.parametrize("streamed", [False, True])
def test_maps_that_a_later_batch_adds_belong_to_the_image(source, out, focal_stack, streamed):
    (item,) = run_batch(source, out, lazy=streamed)
    run_batch(source, out, index_map=True, height_map=True, confidence_map=True)
    assert np.unique(read_result(item.output).index_map) == [1]


def test_a_result_that_was_worked_on_counts_as_done(source, out):
    (item,) = run_batch(source, out, index_map=True, height_map=True, confidence_map=True)
    drawn = replace(read_result(item.output), drawing=Drawing(z_down=True))
    write_result(drawn, item.output, overwrite=True)
    assert run_batch(source, out, overwrite=True)[0].status == "skipped"
    assert read_result(item.output).drawing.z_down
