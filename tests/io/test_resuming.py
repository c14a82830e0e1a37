import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import napari_focus_fusion as ff
from napari_focus_fusion.core.engine import whole
from napari_focus_fusion.core.engine.job import FusionJob
from napari_focus_fusion.core.engine.retouch import Retouch
from napari_focus_fusion.core.prepare.alignment import estimate
from napari_focus_fusion.io.saved import SavedResult, WrongSource, map_paths, strokes_beside

KEPT = Path(__file__).with_name("files") / "retouched-v1"

equal = np.testing.assert_array_equal


def banded(seed=0):
    sharp = ndimage.gaussian_filter(np.random.default_rng(seed).uniform(0, 255, (64, 96)), 0.7)
    planes = [
        np.where(np.arange(96) // 32 == z, sharp, ndimage.gaussian_filter(sharp, 2))
        for z in range(3)
    ]
    return np.uint8(planes)


@pytest.fixture(autouse=True)
def _work_beside_a_stack(tmp_path, monkeypatch):
    (tmp_path / "day").mkdir()
    monkeypatch.chdir(tmp_path / "day")
    ff.write_image(banded(), "stack.tif", axes="ZYX")


def fused(transforms=None, **settings):
    stack = ff.read_stack("stack.tif", pixel_size=0.5, z_step=3)
    job = FusionJob(stack, None, ff.FusionSettings(**settings), transforms=transforms)
    return Retouch(job, whole.fuse_whole(job))


def save(retouch, name, maps=True):
    with retouch.settled() as done, strokes_beside(retouch, done, Path(name)) as result:
        paths = map_paths(Path(name)) if maps else {}
        ff.write_result(result, name, source=retouch.job.stack, overwrite=True, **paths)


def reopen(name):
    saved = SavedResult.find(Path(name))
    return saved.restore(saved.open_source(saved.locate_source()))


@pytest.mark.parametrize("name", ["a.ome.tif", "a.png", "a.ome.zarr"])
def test_a_result_comes_back_with_its_strokes_and_they_can_be_taken_back(name, monkeypatch):
    transforms = np.tile(np.eye(3), (3, 1, 1))
    transforms[2, :2, 2] = (0.5, -1.25)
    first = fused(transforms, blend="smooth", align="translation")
    untouched = first.result.image.copy()
    first.index_map[:20, :20] = 2
    first.index_map[30:, 40:80] = first.brush(0, feather=6)
    save(first, name)
    monkeypatch.setattr(estimate, "estimate_transforms", None)
    monkeypatch.setattr(whole, "take_steps", None)

    again = reopen(name)
    for attribute in ("image", "index_map", "confidence", "transforms"):
        equal(getattr(again.result, attribute), getattr(first.result, attribute))
    equal(again.planes, first.planes)
    equal(again.strokes(), first.strokes())
    np.testing.assert_allclose(again.result.height, first.result.height, atol=1e-5)
    assert again.result.calibration.scale == first.result.calibration.scale
    again.index_map[...] = 3
    again.update()
    equal(again.result.image, untouched)


def test_a_source_that_moved_with_its_result_is_found(tmp_path, monkeypatch):
    save(first := fused(), "a.tif")
    monkeypatch.chdir(tmp_path)
    shutil.move("day", "moved")
    equal(reopen("moved/a.tif").result.image, first.result.image)
    Path("moved/stack.tif").unlink()
    assert SavedResult.find(Path("moved/a.tif")).locate_source() is None


@pytest.mark.parametrize(("other", "fault"), [(banded(1), "other pixels"), (banded()[:2], "size")])
def test_another_stack_is_not_taken_for_the_source(other, fault):
    save(fused(), "a.tif")
    ff.write_image(other, "stack.tif", axes="ZYX", overwrite=True)
    with pytest.raises(WrongSource, match=fault):
        reopen("a.tif")


def test_maps_that_are_left_from_an_earlier_save_do_not_count():
    retouch = fused()
    for plane, maps in [(1, True), (2, False)]:
        retouch.index_map[:9, :9] = plane
        save(retouch, "a.tif", maps)
        assert (SavedResult.find(Path("a.tif")) is not None) == maps


def test_a_result_of_the_first_release_opens_by_its_old_names_and_without_strokes():
    retouch = fused()
    retouch.index_map[:9, :9] = 2
    maps = {f"{word}_map": f"a_{word}.ome.tif" for word in ("index", "height", "confidence")}
    with retouch.settled() as result:
        ff.write_result(result, "a.ome.tif", source=retouch.job.stack, **maps)
    with pytest.warns(ff.FusionWarning, match="cannot be taken back"):
        again = reopen("a.ome.tif")
    with again.settled() as result:
        assert result.provenance["retouched"]
        equal(result.index_map, retouch.planes)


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
    ff.write_image(np.array(drifting), "drifting.tif", axes="ZYX")
    stack, settings = ff.read_stack("drifting.tif"), {"align": "translation", "crop": True}
    lazy = ff.fuse(stack.data, **settings)
    ff.write_result(lazy, "a.tif", source=stack, **map_paths(Path("a.tif")))
    assert lazy.image.shape[1] < 96
    again = reopen("a.tif")
    again.index_map[...] = 1
    again.update()
    equal(again.result.image, ff.compose(stack, np.ones(lazy.image.shape, int), **settings))


def test_the_kept_retouched_result_opens_with_its_strokes(tmp_path):
    again = reopen(shutil.copytree(KEPT, tmp_path / "kept") / "a.tif")
    stack, strokes = np.asarray(again.job.stack), again.strokes()
    assert (np.sign(strokes[[2, 12, 20], 5]).tolist(), again.planes[2, 5]) == ([1, -1, 0], 2)
    equal(again.result.image[12, :10], stack[1, 12, :10])
    again.index_map[...] = len(stack)
    again.update()
    equal(again.result.image, ff.compose(stack, again.result.index_map))
