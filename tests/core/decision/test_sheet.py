import tracemalloc

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage
from simulation.sheets import littered, two_sheets

import napari_focus_fusion as ff

pytestmark = pytest.mark.filterwarnings("ignore::napari_focus_fusion.FusionWarning")
Y, X = np.indices((160, 200))
HEIGHT = 6 + X / 40 + 2 * np.sin(Y / 40)
CLUMP, GAP = np.s_[20:90, 10:80], np.s_[70:150, 95:175]


@pytest.fixture(scope="module")
def stack():
    """A curved sheet with a gap in it, and a clump of far brighter debris in the first plane."""
    rng = np.random.default_rng(0)
    texture = ndimage.gaussian_filter(rng.normal(0, 60, HEIGHT.shape), 0.8)
    texture[GAP] = 0
    planes = np.stack([texture * np.exp(-((z - HEIGHT) ** 2) / 3) for z in range(18)])
    planes[0][CLUMP] += rng.normal(0, 200, (70, 70))
    return (1000 + planes + rng.normal(0, 2, planes.shape)).astype(np.uint16)


def test_a_sheet_ignores_debris_and_bridges_gaps(stack):
    assert np.median(ff.fuse(stack).height[CLUMP]) < 1
    result = ff.fuse(stack, sheet=32)
    assert abs(result.height - HEIGHT).max() < 1
    assert result.confidence[110, 135] < 0.2 < 0.6 < np.median(result.confidence)
    np.testing.assert_array_equal(result.image, ff.compose(stack, result.index_map))


@pytest.mark.parametrize("cover", [0.5, 0.75])
def test_under_much_debris_a_sheet_is_right_or_has_no_confidence(cover):
    specimen = littered(cover=cover)
    result = ff.fuse(specimen.stack, sheet=32)
    wrong = abs(result.height - specimen.wanted) > 1.5
    assert np.mean(wrong & (result.confidence >= 0.1)) < 0.02
    assert cover > 0.5 or wrong.mean() < 0.02


def test_excluded_planes_keep_the_others_numbers(stack):
    result = ff.fuse(stack, sheet=32, exclude=[0, 1, 9])
    assert abs(result.height - HEIGHT).mean() < 0.3
    assert 9 not in result.index_map


@pytest.mark.parametrize(("prefer", "plane"), [("near", 2), ("far", 9)])
def test_prefer_chooses_between_two_sheets(prefer, plane):
    planes = np.random.default_rng(0).normal(100, 1, (12, 64, 64))
    planes[[2, 9]] += np.random.default_rng(1).normal(0, 20, (2, 64, 64))
    assert (ff.fuse(planes, sheet=16, prefer=prefer).index_map == plane).all()


@pytest.mark.parametrize("shape", [(2, 1, 1), (3, 5, 70), (40, 17, 9)])
@pytest.mark.parametrize("sheet", [1, 1e6])
def test_tiny_blank_and_missing_stacks_give_heights_within_them(shape, sheet):
    noise = np.random.default_rng(0).random(shape)
    for planes in (noise, 0 * noise, np.where(noise < 0.3, np.nan, noise)):
        result = ff.fuse(planes, axes="ZYX", sheet=sheet)
        assert 0 <= result.height.min() <= result.height.max() <= shape[0] - 1
        assert 0 <= result.confidence.min() <= result.confidence.max() <= 1


@pytest.mark.parametrize(("teach", "sheet"), [(False, 24), (True, None), (True, 24)])
def test_results_do_not_depend_on_workers_or_chunks(woven, taught, teach, sheet):
    planes = np.tile(woven.stack[4:20:3], (1, 3, 2))[:, :411, :301]
    options = {"method": ff.CNNSR(dictionary=taught if teach else None), "sheet": sheet}
    alone = ff.fuse(planes, workers=1, **options)
    lazy = ff.fuse(da.from_array(planes, (2, 90, 70)), workers=3, **options)
    assert lazy.height.npartitions > 1
    names = ("image", "height", "confidence")
    for name, found in zip(names, da.compute(*(getattr(lazy, n) for n in names)), strict=True):
        np.testing.assert_array_equal(found, getattr(alone, name), err_msg=name)


def test_memory_does_not_grow_with_depth(woven, taught):
    def peak(depth):
        planes = [woven.stack[z % 24] for z in range(depth)]
        tracemalloc.start()
        ff.fuse(planes, method=ff.CNNSR(dictionary=taught), sheet=32, thickness=5, workers=1)
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    peak(6)
    assert peak(72) < 1.2 * peak(24)


def test_a_method_that_goes_pair_by_pair_is_refused(stack):
    with pytest.raises(ff.FusionError, match="sheet takes one decision"):
        ff.fuse(stack, sheet=32, method="cnnsr-paper")


@pytest.mark.filterwarnings("ignore::napari_focus_fusion.FusionWarning")
def test_a_taught_sheet_stays_on_a_layer_eight_times_fainter_than_the_other():
    lesson, scene = (two_sheets("granules", "mesh", seed=seed, contrast=8) for seed in (0, 1))
    taught = ff.train_dictionary(lesson.crops(lesson.wanted), ignore=lesson.crops(lesson.other))
    height = ff.fuse(scene.stack, method=ff.CNNSR(dictionary=taught), sheet=32).height
    assert np.mean(abs(height - scene.wanted) <= 1.5) > 0.9
