"""Results that are saved, reopened and recovered."""

import json
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace
from functools import reduce
from itertools import product
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import napari_focus_fusion as ff
from napari_focus_fusion.core.base import budgets
from napari_focus_fusion.core.base.errors import gathered_warnings
from napari_focus_fusion.core.drawing import Drawing
from napari_focus_fusion.core.engine.retouch import Retouch
from napari_focus_fusion.core.stack.calibration import Calibration
from napari_focus_fusion.core.stack.stack import ArrayStack
from napari_focus_fusion.io.record import KEY
from napari_focus_fusion.io.recovery import Recovery
from napari_focus_fusion.io.saved import SavedResult, WrongSource, read_result
from napari_focus_fusion.io.work import Work
from napari_focus_fusion.io.writing import save_work

FILES = Path(__file__).with_name("files")
MAPS = {f"{word}_map": f"a.{word}.tif" for word in ("index", "height", "confidence")}
DRAWING = Drawing(lines=[[(3, 4), (50, 60.5)]], base=[[(0, 0), (9, 9)]], z_down=True)
VIEW = {"names": ["bracket – 細胞"], "contrast": [[0, 200.5]], "colours": ["magenta"]}

equal = np.testing.assert_array_equal


def banded(seed=0, sharp_in=(0, 1, 2), depth=3):
    """Three bands of one texture, each sharp in one plane."""
    sharp = ndimage.gaussian_filter(np.random.default_rng(seed).uniform(0, 255, (64, 96)), 0.7)
    heights, blurred = np.repeat(sharp_in, 32), ndimage.gaussian_filter(sharp, 2)
    return np.uint8([np.where(heights == z, sharp, blurred) for z in range(depth)])


def record_stack(pixels, name="stack.tif"):
    ff.write_image(pixels, name, axes="ZYX", overwrite=True)
    return ff.read_stack(name, pixel_size=0.5, z_step=3)


@pytest.fixture(autouse=True)
def _work_beside_a_stack(tmp_path, monkeypatch):
    (tmp_path / "day").mkdir()
    monkeypatch.chdir(tmp_path / "day")
    record_stack(banded())


def fused(transforms=None, **settings):
    stack = ff.read_stack("stack.tif", pixel_size=0.5, z_step=3)
    return Retouch(ff.fuse(stack, transforms=transforms, **settings))


def work_on(retouch, **more):
    with retouch.settled() as result:
        return Work(replace(result, drawing=DRAWING), strokes=retouch.strokes(), **more)


def save(retouch, name, maps=False, **more):
    work = work_on(retouch, **more)
    save_work(work, Path(name), source=retouch.job.stack, maps=maps, overwrite=True)


def reopen(name):
    saved = SavedResult.find(Path(name))
    return saved.restore(saved.open_source(saved.locate_source()))[0]


def assert_same(found, wanted):
    for attribute in ("image", "index_map", "height", "confidence", "transforms"):
        equal(getattr(found, attribute), getattr(wanted, attribute), strict=True)
    assert (found.axes, found.map_axes) == (wanted.axes, wanted.map_axes)
    assert (found.calibration.scale, found.summary) == (wanted.calibration.scale, wanted.summary)


@pytest.mark.parametrize("name", ["a.ome.tif", "a.png", "a.jpg", "a.ome.zarr"])
def test_a_result_comes_back_with_its_strokes_and_they_can_be_taken_back(name):
    transforms = np.tile(np.eye(3), (3, 1, 1))
    transforms[2, :2, 2] = (0.5, -1.25)
    first = fused(transforms, blend="smooth", align="translation")
    untouched = first.result.image.copy()
    first.index_map[:20, :20] = 2
    first.index_map[30:, 40:80] = first.brush(0, feather=6)
    save(first, name)

    again = reopen(name)
    assert_same(again.result, first.result)
    equal(again.planes, first.planes)
    equal(again.strokes(), first.strokes())
    again.index_map[...] = 3
    again.update()
    equal(again.result.image, untouched)


def test_drawings_teaching_and_the_view_come_back_without_the_source():
    teaching = np.zeros((3, 64, 96), np.uint8)
    teaching[0, 5:9, 7:30], teaching[2, 40, 50] = 1, 2
    save(first := fused(), "a.jpg", teaching=teaching, teaching_at={"T": 4}, view=VIEW)
    Path("stack.tif").unlink()
    work = SavedResult.among([Path("a.jpg.work.zip")]).read()
    equal(work.teaching, teaching, strict=True)
    assert (work.teaching_at, work.view, work.result.drawing) == ({"T": 4}, VIEW, DRAWING)
    assert_same(read_result("a.jpg"), first.result)


@pytest.mark.parametrize("reduce", ["mean", "none"])
def test_a_slab_comes_back_with_the_fusion_beneath_it(reduce):
    first = fused()
    slab = ff.fuse(first.job.stack, thickness=3, reduce=reduce)
    first.index_map[:9, :9] = 2
    work = work_on(first)
    save_work(replace(work, result=slab, fused=work.result), Path("a.tif"), source=first.job.stack)
    assert_same(read_result("a.tif"), slab)
    assert SavedResult.find(Path("a.tif")).settings.reduce == reduce
    assert_same(reopen("a.tif").result, first.result)
    assert reopen("a.tif").planes[0, 0] == 2


@pytest.mark.parametrize(("name", "options"), [("a.jpg", {}), ("a.tif", {"thickness": 3})])
def test_a_jpeg_or_a_slab_with_only_its_maps_is_composed_again(name, options):
    stack = ff.read_stack("stack.tif")
    ff.write_result(ff.fuse(stack, **options), name, source=stack, **MAPS)
    equal(reopen(name).result.image, ff.fuse(stack).image)


@pytest.mark.parametrize("lazy", [False, True])
def test_maps_of_any_name_give_the_heights_of_each_position_again(lazy, monkeypatch):
    monkeypatch.setattr(budgets, "RESULT_BYTES", 1000)
    places = Calibration({"Z": 2.0}, {"Z": "µm"}, z_by_position=((9, 7, 2), (50, 52, 54)))
    ff.write_image(np.stack([banded(), banded(1)]), "p.ome.tif", axes="PZYX", calibration=places)
    stack = ff.read_stack("p.ome.tif")
    Path("maps").mkdir()
    maps = {key: f"maps/{key}.tif" for key in MAPS}
    ff.write_result(ff.fuse(stack.data if lazy else stack), "a.tif", **maps)
    result = read_result("a.tif")
    assert (hasattr(result.height, "dask"), result.transforms.shape) == (lazy, (2, 3, 3, 3))
    np.testing.assert_allclose(result.height, ff.fuse(stack).height, atol=1e-5)


def test_a_drawing_from_the_console_is_saved_and_the_strokes_stay():
    first = fused()
    first.index_map[:9, :9] = 2
    save(first, "a.tif", view=VIEW)
    ff.write_result(replace(read_result("a.tif"), drawing=Drawing()), "a.tif", overwrite=True)
    assert read_result("a.tif").drawing == Drawing()
    other = Drawing(level=True)
    ff.write_result(replace(read_result("a.tif"), drawing=other), "a.tif", overwrite=True)
    assert read_result("a.tif").drawing == other
    equal(reopen("a.tif").strokes(), first.strokes())


def test_a_source_that_moved_with_its_result_is_found(tmp_path, monkeypatch):
    save(first := fused(), "a.tif")
    monkeypatch.chdir(tmp_path)
    shutil.move("day", "moved")
    equal(reopen("moved/a.tif").result.image, first.result.image)
    Path("moved/stack.tif").unlink()
    assert SavedResult.find(Path("moved/a.tif")).locate_source() is None


def test_the_same_computer_finds_a_source_that_its_result_may_not_point_to(tmp_path, monkeypatch):
    source, result = tmp_path / "drive/a/b/c/d/s.tif", tmp_path / "me/x/y/z/a.tif"
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    for path in (source, result):
        path.parent.mkdir(parents=True)
    ff.write_image(np.random.default_rng(0).random((3, 40, 40), np.float32), source, axes="ZYX")
    ff.write_result(ff.fuse(stack := ff.read_stack(source)), result, source=stack, work=True)
    assert ff.read_provenance(result)["input"]["paths"] == ["s.tif"]
    assert SavedResult.find(result).locate_source() == [source]
    monkeypatch.setattr("platformdirs.user_state_path", lambda *_, **__: tmp_path / "another")
    assert SavedResult.find(result).locate_source() is None


def test_a_source_that_was_saved_in_another_format_is_still_the_source():
    save(first := fused(), "a.tif")
    again, _ = SavedResult.find(Path("a.tif")).restore(record_stack(banded(), "b.zarr"))
    equal(again.result.image, first.result.image)


@pytest.mark.parametrize("change", ["size", "other pixels", "one pixel out of focus"])
def test_another_stack_is_not_taken_for_the_source(change):
    save(fused(), "a.tif")
    other = {"size": banded()[:2], "other pixels": banded(1)}.get(change, banded())
    other[1, 0, 0] += 1
    record_stack(other)
    with pytest.raises(WrongSource, match="size" if change == "size" else "other pixels"):
        reopen("a.tif")


@pytest.mark.parametrize("lazy", [False, True])
def test_the_maps_of_another_step_are_not_attached_though_the_image_is_the_same(lazy):
    for top, maps in [(5, MAPS), (2, {})]:
        stack = banded(sharp_in=(1, top, 1), depth=7)
        result = ff.fuse(record_stack(stack).data if lazy else stack)
        ff.write_result(result, "a.tif", overwrite=True, **maps)
        if maps:
            assert read_result("a.tif").index_map[32, 48] == 5
    with pytest.raises(ff.FusionError, match=r"a\.index\.tif .* another result"):
        read_result("a.tif")


def test_the_work_of_an_earlier_result_is_not_attached():
    save(fused(), "a.tif")
    stack = record_stack(banded(1))
    ff.write_result(ff.fuse(stack), "a.tif", overwrite=True)
    assert SavedResult.find(Path("a.tif")) is None
    ff.write_result(ff.fuse(stack), "a.tif", overwrite=True, **MAPS)
    assert read_result("a.tif").drawing == Drawing()


def rewrite(change):
    """Edit what the work file says."""
    with zipfile.ZipFile("a.tif.work.zip") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    entries = json.loads(members["work.json"])
    members["work.json"] = json.dumps(entries | change)
    with zipfile.ZipFile("a.tif.work.zip", "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def zero_the_middle(name):
    data = bytearray(Path(name).read_bytes())
    data[-len(data) // 3 : -len(data) // 3 + 500] = bytes(500)
    Path(name).write_bytes(data)


def take_anothers_work():
    record_stack(banded(1))
    save(fused(), "b.tif")
    Path("b.tif.work.zip").replace("a.tif.work.zip")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: Path("a.tif.work.zip").write_bytes(b""), "work.zip is damaged"),
        (lambda: zero_the_middle("a.tif.work.zip"), "work.zip is damaged"),
        (lambda: zipfile.ZipFile("a.tif.work.zip", "w").close(), "not the saved work"),
        (lambda: rewrite({"drawing": {"lines": 3}}), "work.zip is damaged"),
        (lambda: rewrite({"map_axes": "Q"}), "work.zip is damaged"),
        (lambda: rewrite({"arrays": {"height": "../stack.tif"}}), "work.zip is damaged"),
        (lambda: rewrite({"version": 99}), "Update"),
        (take_anothers_work, "belongs to another result"),
        (lambda: zero_the_middle("a.tif"), "a.tif is damaged or was edited"),
    ],
)
def test_a_damaged_or_foreign_file_is_named_and_the_image_still_opens(damage, message):
    save(fused(), "a.tif")
    damage()
    with pytest.raises(ff.FusionError, match=message):
        SavedResult.find(Path("a.tif")).read()
    assert ff.read_stack("a.tif")[...].shape == (64, 96)


def test_a_map_that_was_flipped_in_another_program_is_refused():
    ff.write_result(ff.fuse(banded()), "a.tif", **MAPS)
    heights = tifffile.memmap("a.height.tif")
    heights[...] = heights[:, ::-1].copy()
    del heights
    with pytest.raises(ff.FusionError, match=r"a\.height\.tif is damaged or was edited"):
        read_result("a.tif")


def test_without_its_work_file_a_result_opens_from_its_maps_and_says_so():
    save(fused(), "a.tif", maps=True)
    Path("a.tif.work.zip").unlink()
    with pytest.warns(ff.FusionWarning, match="drawings are missing"):
        assert read_result("a.tif").index_map[32, 80] == 2


def test_a_cropped_result_comes_back_in_its_place():
    transforms = np.tile(np.eye(3), (3, 1, 1))
    transforms[2, :2, 2] = (4.5, 7)
    first = fused(transforms, align="translation", crop=True)
    first.index_map[30:, 40:] = first.brush(2)
    save(first, "a.ome.tif")
    again = reopen("a.ome.tif")
    assert again.result.calibration.translate["X"] == 7 * 0.5
    assert again.job.stack.calibration.translate.get("X", 0) == 0
    equal(again.result.image, first.result.image)
    for retouch in (first, again):
        retouch.index_map[...] = 1
        retouch.update()
    equal(again.result.image, first.result.image)
    with pytest.raises(WrongSource, match="another size"):
        SavedResult.find(Path("a.ome.tif")).restore(ff.read_stack("a.ome.tif"))


def test_a_cropped_result_that_was_streamed_is_aligned_again_into_its_place():
    scene = np.pad(banded(), ((0, 0), (8, 8), (8, 8)), "reflect")
    drifting = [plane[2 * z : 2 * z + 64, 3 * z : 3 * z + 96] for z, plane in enumerate(scene)]
    stack, settings = record_stack(np.array(drifting)), {"align": "translation", "crop": True}
    lazy = ff.fuse(stack.data, **settings)
    ff.write_result(lazy, "a.tif", source=stack, work=True)
    assert lazy.image.shape[1] < 96
    again = reopen("a.tif")
    again.index_map[...] = 1
    again.update()
    equal(again.result.image, ff.compose(stack, np.ones(lazy.image.shape, int), **settings))


def test_unsaved_work_is_found_once_it_is_released_and_only_changes_are_written():
    first, recovery = fused(), Recovery()
    recovery.keep(work_on(first), "bracket", source=first.job.stack)
    assert Recovery.found() == []
    recovery.release()
    (saved,) = Recovery.found()
    before = {file.name: file.stat().st_ino for file in saved.path.glob("float32*")}
    first.index_map[:9, :9] = 2
    recovery.keep(work_on(first, view=VIEW), "bracket", source=first.job.stack)
    recovery.release()
    assert before == {file.name: file.stat().st_ino for file in saved.path.glob("float32*")}
    assert len(list(saved.path.glob("uint8-64x96*"))) == 2  # the image and the index map

    (saved,) = Recovery.found()
    again, work = saved.restore(saved.open_source(saved.locate_source()))
    assert_same(again.result, first.result)
    equal(again.strokes(), first.strokes())
    assert (saved.name, work.view, work.result.drawing) == ("bracket", VIEW, DRAWING)
    saved.discard()
    assert Recovery.found() == []


def test_a_stack_that_no_file_holds_is_kept_with_the_unsaved_work():
    first, recovery = Retouch(ff.fuse(banded(3))), Recovery()
    first.result.provenance["input"]["region"] = {"X": [100, 196]}
    recovery.keep(work_on(first), "from the console", stack=first.job.stack)
    recovery.release()
    (saved,) = Recovery.found()
    source = saved.open_source(saved.locate_source())
    equal(source, banded(3))
    assert saved.region == {}
    assert_same(saved.restore(source)[0].result, first.result)


def test_unsaved_work_outlives_a_crash():
    first, recovery = fused(), Recovery()
    recovery.keep(work_on(first), "bracket")
    recovery.release()
    (saved,) = Recovery.found()
    hold = "import locket, sys; lock = locket.lock_file(sys.argv[1]); lock.acquire(); input(0)"
    words = [sys.executable, "-uc", hold, saved.path / "lock"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other_session:
        other_session.stdout.read(1)
        assert Recovery.found() == []
        other_session.kill()
    assert_same(Recovery.found()[0].read().result, first.result)


@pytest.mark.parametrize("kept", ["retouched-v1", "retouched-v2"])
def test_a_kept_retouched_result_opens_with_its_strokes(tmp_path, kept):
    again = reopen(shutil.copytree(FILES / kept, tmp_path / "kept") / "a.tif")
    stack, strokes = np.asarray(again.job.stack), again.strokes()
    assert (np.sign(strokes[[2, 12, 20], 5]).tolist(), again.planes[2, 5]) == ([1, -1, 0], 2)
    equal(again.result.image[12, :10], stack[1, 12, :10])
    again.index_map[...] = len(stack)
    again.update()
    equal(again.result.image, ff.compose(stack, again.result.index_map))


def test_the_kept_work_file_holds_all_that_its_version_can(tmp_path):
    kept = shutil.copytree(FILES / "retouched-v2", tmp_path / "kept")
    work = SavedResult.find(kept / "a.tif").read()
    assert work.result.drawing == Drawing(lines=[[(1, 2), (20, 14)]], z_down=True)
    assert (work.teaching_at, work.view) == ({"T": 0}, {"name": "kept"})
    assert (work.teaching[1, 3, 4:9].tolist(), work.teaching.sum()) == ([2] * 5, 10)
    (kept / "a.tif.work.zip").unlink()
    with pytest.warns(ff.FusionWarning, match="drawings are missing"):
        np.testing.assert_allclose(read_result(kept / "a.tif").height, work.result.height, 1e-6)


def test_a_time_point_that_version_1_saved_from_layers_of_channels_comes_back():
    saved = SavedResult.find(FILES / "layers-v1/a.ome.tif")
    assert read_result(saved.path).transforms.shape == (1, 5, 3, 3)
    series = saved.open_source(saved.locate_source())
    assert (series.axes, saved.region) == ("TZCYX", {"T": range(1, 2)})
    again, _ = saved.restore(ArrayStack(series[1:], series.axes))
    equal(again.result.image, ff.read_stack(saved.path))
    assert np.count_nonzero(again.strokes()) == 16


def test_a_record_with_any_entry_spoilt_gives_a_result_or_a_clear_error():
    stack = ff.read_stack("stack.tif")
    result = ff.fuse(stack)
    result.provenance["input"] |= {"region": {"X": [0, 96]}, "cropped_to": [0, 0, 64, 96]}
    ff.write_result(result, "a.zarr", source=stack, work=True, **MAPS)
    described = Path("a.zarr/zarr.json")
    whole, refused = described.read_text(), 0
    levels = [[], ["provenance", "input"]]
    for level, value in product(levels, [None, "x"]):
        for key in reduce(getitem, ["attributes", KEY, *level], json.loads(whole)):
            spoilt = json.loads(whole)
            reduce(getitem, ["attributes", KEY, *level], spoilt)[key] = value
            described.write_text(json.dumps(spoilt))
            try:
                with gathered_warnings():
                    read_result("a.zarr")
                    reopen("a.zarr")
            except ff.FusionError:
                refused += 1
            assert ff.read_stack("a.zarr").shape == (64, 96)
    assert refused > 10


def test_a_result_of_version_1_opens_by_its_first_names_and_without_its_strokes(tmp_path):
    kept = shutil.copytree(FILES / "retouched-v1", tmp_path / "kept")
    for word in ("index", "height", "confidence"):
        (kept / f"a.{word}.tif").rename(kept / f"a_{word}.ome.tif")
    (kept / "a.strokes.tif").unlink()
    with pytest.warns(ff.FusionWarning, match="cannot be taken back"):
        again = reopen(kept / "a.tif")
    with again.settled() as result:
        assert (result.provenance["retouched"], result.provenance["version"]) == (True, "0.1.0")
        assert result.index_map[2, 5] == 2


def test_a_result_of_version_1_gives_its_heights_and_notices_another_source(tmp_path):
    kept = shutil.copytree(FILES / "batch-v1", tmp_path / "kept")
    result = read_result(kept / "out/step.tif")
    heights = tifffile.imread(kept / "out/step.height.tif")
    np.testing.assert_allclose(100 + 2 * result.height, heights, atol=1e-4)
    assert result.index_map[20, [8, 56]].tolist() == [1, 3]
    lower = tifffile.imread(kept / "in/step.tif")
    lower[:, :, 32:] = np.roll(lower[:, :, 32:], -1, axis=0)
    record_stack(lower, kept / "in/step.tif")
    with pytest.raises(WrongSource, match="other pixels"):
        reopen(kept / "out/step.tif")
    with pytest.warns(ff.FusionWarning, match="do not fit its stack"):
        read_result(kept / "out/step.tif")


@pytest.mark.parametrize("is_mosaic", [True, False], ids=["mosaic", "one position"])
def test_reopening_leaves_each_position_of_the_source_its_own_z(is_mosaic):
    places = Calibration({"Z": 2.0}, {"Z": "µm"}, z_by_position=((0, 2, 4), (2, 4, 6)))
    tiles = np.stack([banded()[..., :64], banded()[..., 32:]])
    ff.write_image(tiles, "p.ome.tif", axes="PZYX", calibration=places)
    stack = ff.read_stack("p.ome.tif")
    with gathered_warnings():
        if is_mosaic:
            result = ff.fuse(stack, stitch=True, grid="2x1")
        else:
            own = stack.calibration.at(1).shifted({"P": 1})
            result = replace(ff.fuse(tiles[1:], axes="PZYX"), calibration=own)
            result.provenance["input"]["region"] = {"P": [1, 2]}
    ff.write_result(result, "a.tif", source=stack, work=True)
    reopened = SavedResult.find(Path("a.tif")).open_source([Path("p.ome.tif")])
    assert reopened.calibration == stack.calibration
