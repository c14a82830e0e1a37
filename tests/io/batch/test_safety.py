"""Batches that meet each other, changed inputs, and their own earlier runs."""

import csv
import hashlib
import json
import os
import shutil

import numpy as np
import pytest
import tifffile
import zarr

from napari_focus_fusion import FusionError, FusionWarning, read_stack, write_image
from napari_focus_fusion.core.base import budgets
from napari_focus_fusion.core.settings import FusionSettings
from napari_focus_fusion.io.batch.running import run_batch
from napari_focus_fusion.io.sinks.ome_zarr import ZarrSink
from napari_focus_fusion.io.writing import fuse_to_files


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


def test_a_batch_of_the_first_release_resumes(source, out):
    stack, status = read_stack(source / "a.tif"), (source / "a.tif").stat()
    facts = ["ZYX", stack.shape, ["a.tif"], ["a.tif", status.st_size, status.st_mtime_ns]]
    notes = {"fingerprint": hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]}
    out.mkdir()
    fuse_to_files(stack, FusionSettings(), {"image": out / "a.tif"}, notes=notes)
    assert run_batch(source, out)[0].status == "skipped"
    os.utime(source / "a.tif", (1e9, 1e9))
    assert run_batch(source, out)[0].status == "failed"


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

    def replace(done, total):
        if 0 < done < total and not replaced:
            replaced.append(True)
            if path.is_dir():
                zarr.open_array(path / "0")[2] = 0
            else:
                write_image(~focal_stack, path, axes="ZYX", overwrite=True)

    replaced = []
    (item,) = run_batch(path.parent, out, progress=replace)
    assert (item.status, item.output.exists()) == ("failed", False)
    assert "has changed since it was opened" in item.message


def test_snapshots_of_several_sizes_beside_stacks_are_not_a_stack(source, out, noise):
    for side in (8, 9):
        tifffile.imwrite(source / f"snap{side}.tif", noise(side, side))
    with pytest.warns(FusionWarning, match="single picture"):
        assert [item.name for item in run_batch(source, out)] == ["a"]
