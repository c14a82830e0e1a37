"""A folder that fills while it is watched. The tests set the clock, so none of them waits."""

import csv
import os
import shutil
from contextlib import ExitStack

import numpy as np
import pytest
import tifffile
import zarr
from scipy.ndimage import gaussian_filter
from simulation.scans import cut_into_tiles, slope

import napari_focus_fusion as ff
from napari_focus_fusion.io.batch import discovery
from napari_focus_fusion.io.batch.running import Batch, run_batch
from napari_focus_fusion.io.batch.summary import Summary
from napari_focus_fusion.io.batch.watching import Watcher, watch_batch

SETTLE = 1000
equal = np.testing.assert_array_equal


class Session:
    """A watcher on the folder `incoming`, whose time passes only when it is told to."""

    def __init__(self, folder, running):
        self.incoming, self.out = folder / "in", folder / "out"
        self._running, self._now = running, 0
        self.incoming.mkdir()

    def start(self, progress=lambda *_: None, **options):
        self._running.close()
        batch = Batch.of(self.incoming, self.out, **options)
        summary = self._running.enter_context(batch.started())
        self._watcher = Watcher(batch, summary, SETTLE, progress)
        return self

    def after(self, seconds):
        self._now += seconds
        return {item.name: item.status for item in self._watcher.poll(self._now)}

    def settled(self):
        return self.after(1) | self.after(1.1 * SETTLE)

    def write(self, name, pixels):
        (self.incoming / name).parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(self.incoming / name, pixels, photometric="minisblack")

    def rows(self):
        with (self.out / "summary.csv").open(encoding="utf-8-sig") as file:
            return {row["name"]: row["status"] for row in csv.DictReader(file)}


@pytest.fixture
def session(tmp_path):
    with ExitStack() as running:
        yield Session(tmp_path, running).start()


@pytest.fixture
def planes(focal_stack):
    """Four planes, each sharper than the one before."""
    return np.stack([gaussian_filter(focal_stack[1], sigma) for sigma in (3, 2, 1, 0)])


def test_a_stack_is_fused_once_it_has_stopped_changing(session, planes):
    assert session.settled() == {}
    for z, plane in enumerate(planes):
        session.write(f"a/z{z}.tif", plane)
        os.utime(session.incoming / f"a/z{z}.tif", (1e9, 1e9))  # The instrument's clock is wrong.
        assert session.after(0.6 * SETTLE) == {}
    assert session.after(0.6 * SETTLE) == {}
    (session.incoming / "a/progress.log").write_text("still going")
    assert session.after(0.6 * SETTLE) == {"a": "done"}
    equal(ff.read_stack(session.out / "a.tif"), planes[-1])
    assert [session.after(2**n * SETTLE) for n in range(12)] == [{}] * 12


def test_a_half_written_file_gives_no_result_until_it_is_whole(session, planes):
    ff.write_image(planes, path := session.incoming / "a.tif", axes="ZYX")
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) * 3 // 4])
    assert "done" not in session.settled().values()
    assert not (session.out / "a.tif").exists()
    path.write_bytes(whole)
    assert session.settled() == session.rows() == {"a": "done"}


def test_a_zarr_image_waits_for_the_planes_that_it_lists(session, planes):
    shape = {"shape": planes.shape, "chunks": (1, *planes.shape[1:]), "dtype": planes.dtype}
    array = zarr.create_array(session.incoming / "a.zarr", **shape)
    array[:3] = planes[:3]
    assert session.settled() | session.after(3 * SETTLE) == {}
    array[3] = planes[3]
    assert session.settled() == {"a": "done"}


def test_a_file_that_is_filled_in_under_its_old_size_and_date_is_noticed(session, planes):
    for pixels in (planes[[0, 1, 2, 1]], planes):
        session.write("a.tif", pixels)
        os.utime(session.incoming / "a.tif", (1e9, 1e9))
        assert session.settled() | session.after(5 * SETTLE) == {"a": "done"}
    equal(ff.read_stack(session.out / "a.tif"), planes[-1])


@pytest.mark.parametrize("suffix", [".tif", ".jpg", ".ome.zarr"])
def test_a_stack_that_grows_is_made_again_even_after_a_restart(session, planes, suffix):
    session.start(suffix=suffix, index_map=True)
    for z, plane in enumerate(planes):
        session.write(f"a/z{z}.tif", plane)
        if z == 3:
            session.start(suffix=suffix, index_map=True)
        assert session.settled().get("a") == "done" or z == 0
    (index,) = session.out.glob("a.index*")
    assert np.unique(ff.read_stack(index)) == [3]
    assert session.start(suffix=suffix, index_map=True).settled() == {"a": "skipped"}


@pytest.mark.parametrize("owner", ["a batch", "the user"])
def test_only_its_own_untouched_results_are_replaced(session, planes, owner, tmp_path):
    session.start(overwrite=True).write("a.tif", planes[:3])
    result = session.out / "a.tif"
    if owner == "a batch":
        shutil.copy(run_batch(session.incoming, tmp_path / "other")[0].output, result)
    assert session.settled() == {"a": "skipped" if owner == "a batch" else "done"}
    if owner == "the user":
        tifffile.memmap(result)[:5] = 0
    before = result.read_bytes()
    session.write("a.tif", planes)
    assert session.settled() == {"a": "failed"}
    assert result.read_bytes() == before
    result.rename(result.with_name("mine.tif"))
    assert session.after(1e6) == {"a": "done"}


def test_a_result_that_is_saved_over_during_the_fusion_is_kept(session, planes):
    session.write("a.tif", planes[:3])
    session.settled()
    session.write("a.tif", planes)
    session.start(progress=lambda done, _: done and (session.out / "a.tif").write_text("mine"))
    assert session.settled() == {"a": "failed"}
    assert (session.out / "a.tif").read_text() == "mine"


@pytest.mark.parametrize("moment", ["before it is opened", "while it is fused"])
def test_a_stack_that_is_written_again_during_a_look_has_to_settle_again(
    session, planes, monkeypatch, moment
):
    waiting = [planes]

    def write_again():
        if waiting:
            session.write("a.tif", waiting.pop())

    session.write("a.tif", planes[:3])
    if moment == "while it is fused":
        session.start(progress=lambda done, _: done and write_again())
    else:
        row_of = Summary.row_of
        monkeypatch.setattr(Summary, "row_of", lambda *given: write_again() or row_of(*given))
    assert session.settled() == {}
    assert not waiting
    assert not (session.out / "a.tif").exists()
    assert session.settled() == {"a": "done"}
    equal(tifffile.imread(session.out / "a.tif"), ff.fuse(planes).image)


def test_other_settings_replace_its_results_only_on_request(session, planes):
    session.write("a.tif", planes)
    session.settled()
    other = ff.FusionSettings(prefer="far")
    assert session.start(settings=other).settled() == {"a": "failed"}
    assert session.start(settings=other, overwrite=True).settled() == {"a": "done"}


def test_a_stack_that_is_being_moved_away_keeps_its_result(session, planes):
    for z, plane in enumerate(planes):
        session.write(f"a/z{z}.tif", plane)
    session.settled()
    (session.incoming / "a/z3.tif").unlink()
    assert session.after(1e6) == {}
    assert session.start().settled() == {"a": "failed"}
    equal(ff.read_stack(session.out / "a.tif"), planes[-1])


def test_stacks_of_one_name_never_share_a_result(session, planes):
    session.write("a.tiff", planes)
    session.settled()
    session.write("a.tif", ~planes)
    assert session.settled() == {"a_2": "done"}
    assert session.start().settled() == {"a": "skipped", "a_2": "skipped"}
    session.incoming = session.incoming.with_name("next day")
    session.write("a.tiff", planes[:, ::-1])
    assert session.start().settled() == {"a_3": "done"}
    equal(ff.read_stack(session.out / "a.tif"), planes[-1])


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("r02c0{}f01p0{}-ch1sk1fk1fl1.tiff", None), ("well{}_{}.tif", "{stack}_{z}.tif")],
)
def test_a_field_is_fused_while_the_next_is_being_recorded(session, planes, name, pattern):
    session.start(pattern=pattern)
    for field in (1, 2, 3):
        for z, plane in enumerate(planes, 1):
            session.write(name.format(field, z), plane)
            session.after(0.6 * SETTLE)
        if field == 1:
            session.settled()
    assert list(session.rows().values()) == ["done"] * 2
    session.settled()
    wanted = [found.name for found in discovery.survey(session.incoming, pattern=pattern).stacks]
    assert sorted(path.stem for path in session.out.glob("*.tif")) == sorted(session.rows())
    assert sorted(session.rows()) == wanted


def test_a_new_stack_opens_no_file_of_the_earlier_ones(session, planes, monkeypatch):
    for name in ("a.tif", "day/b.tif", "day/c/z0.tif", "day/c/z1.tif"):
        session.write(name, planes[1] if "/c/" in name else planes)
    session.settled()
    opened, open_series = [], discovery.open_series
    monkeypatch.setattr(
        discovery, "open_series", lambda f, **k: (opened.append(f.name), open_series(f, **k))[1]
    )
    session.write("day/d.tif", planes)
    assert (session.settled(), opened) == ({"day_d": "done"}, ["d.tif"])


def test_watching_goes_on_until_it_is_cancelled_and_frees_its_folder(tmp_path, planes):
    (tmp_path / "in").mkdir()
    items = []

    def record_and_stop(*_):
        if len(items) == 2:
            raise LookupError
        if not (path := tmp_path / f"in/{len(items)}.tif").exists():
            ff.write_image(planes, path, axes="ZYX")

    options = {"settle": 0.05, "progress": record_and_stop, "on_item": items.append}
    with pytest.raises(LookupError):
        watch_batch(tmp_path / "in", tmp_path / "in/out", **options)
    assert [(item.name, item.status) for item in items] == [("0", "done"), ("1", "done")]
    assert {i.status for i in run_batch(tmp_path / "in", tmp_path / "in/out")} == {"skipped"}


def record_tiles(session, numbers):
    """Write some tiles of a row of three, and return what watching tells after each."""
    scan = cut_into_tiles(slope((100, 260), 4)[0], 3, 1, overlap=0.25, stage_error=2)
    (folder := session.incoming / "scan").mkdir(exist_ok=True)
    told = []
    for n in numbers:
        known = scan.calibration.at(n)
        ff.write_image(scan.pixels[n], folder / f"{n}.ome.tif", axes="ZYX", calibration=known)
        told.append(session.settled())
    return told


@pytest.mark.parametrize("grid", [None, "3x1"])
def test_a_scan_whose_tiles_settle_one_by_one_ends_as_one_mosaic(session, grid):
    session.start(settings=ff.FusionSettings(stitch=True, grid=grid))
    told = record_tiles(session, range(3))
    assert [[*each.values()] for each in told] == [[] if grid else ["done"]] * 2 + [["done"]]
    assert [session.after(2**n * SETTLE) for n in range(6)] == [{}] * 6
    assert session.rows() == {"scan": "done"}
    assert len(ff.read_provenance(session.out / "scan.tif")["mosaic"]["positions"]) == 3


def test_a_long_wait_for_the_tiles_of_a_grid_is_reported_once(session):
    session.start(settings=ff.FusionSettings(stitch=True, grid="3x2"))
    record_tiles(session, range(3))
    with pytest.warns(ff.FusionWarning, match="lacks 3 of its tiles") as told:
        assert [session.after(2**n * SETTLE) for n in range(8)] == [{}] * 8
    assert len(told) == 1


def test_more_tiles_than_the_grid_has_are_reported(session):
    session.start(settings=ff.FusionSettings(stitch=True, grid="2x1"))
    assert "failed" in record_tiles(session, range(3))[-1].values()
