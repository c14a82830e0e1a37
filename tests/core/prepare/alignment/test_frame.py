import dask.array as da
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import napari_focus_fusion as ff
from napari_focus_fusion.core.base.run import Run
from napari_focus_fusion.core.base.window import Window
from napari_focus_fusion.core.compose.base import BLENDS, Choice
from napari_focus_fusion.core.compose.select import select
from napari_focus_fusion.core.prepare.alignment.frame import common_window, into_window
from napari_focus_fusion.core.stack.axes import Layout
from napari_focus_fusion.core.stack.cache import PieceCache
from napari_focus_fusion.core.stack.reading import CorrectedStack, Corrections, StoredStack
from napari_focus_fusion.core.stack.stack import ArrayStack
from napari_focus_fusion.core.stack.warp import coverage

pytestmark = pytest.mark.filterwarnings("ignore:Much of the specimen")
TEXTURE = gaussian_filter(np.random.default_rng(0).random((200, 200)), 1).astype(np.float32)


def drifting(step=3, depth=7):
    """A flat texture that moves up and comes into focus in the last plane but one."""
    planes = (gaussian_filter(TEXTURE, 0.6 * abs(z - depth + 2)) for z in range(depth))
    return np.array([plane[20 + step * z :, 20:][:128, :150] for z, plane in enumerate(planes)])


@pytest.mark.parametrize("seed", range(5))
def test_the_common_window_is_covered_by_all_and_can_grow_on_no_side(seed):
    rng, shape = np.random.default_rng(seed), (90, 120)
    transforms = np.tile(np.eye(3), (4, 1, 1))
    transforms[1:, :2] += rng.normal(0, (0.005, 0.005, 6), (3, 2, 3))
    window = common_window(transforms, shape)

    def covered(window):
        return all(coverage(transform, window, shape) is None for transform in transforms)

    assert covered(window)
    for growth in np.diag([-2, -2, 2, 2]):
        assert not covered(Window(*(window + growth)))
    assert common_window(into_window(transforms, window), shape) == Window.whole(window.shape)


def test_planes_with_nothing_in_common_cannot_be_cropped():
    transforms = np.tile(np.eye(3), (2, 1, 1))
    transforms[1, 0, 2] = 50
    with pytest.raises(ff.FusionError, match="crop=False"):
        common_window(transforms, (40, 40))


def test_the_rim_blurs_plane_by_plane():
    index = ff.fuse(drifting(), align="translation").index_map
    nearest = np.arange(18)[:, None] // 3
    assert (index[:18] <= nearest).all()
    assert np.mean(index[:18] >= nearest - 1) > 0.99


@pytest.mark.parametrize(("planes", "spare"), [((0, 1, 2, 3), ()), ((1, 2, 3), (0,))])
def test_the_nearest_plane_that_reaches_the_rim_comes_before_the_fallback(planes, spare):
    stack = np.zeros((4, 5, 2), np.uint8)
    transforms = np.tile(np.eye(3), (4, 1, 1))
    transforms[:, 0, 2] = range(4)
    stored = StoredStack(ArrayStack(stack, "ZYX"), Layout("ZYX", stack.shape), (), PieceCache(0))
    pixels = CorrectedStack(stored, Corrections(transforms, spare=spare), range(1))
    choice = Choice(stored.whole, planes, np.full((5, 2), 3, np.uint16), fallback=stack[0])
    with Run(1) as run:
        assert select(pixels, choice, run)[1][:, 0].tolist() == [0, 1, 2, 3, 3]


@pytest.mark.parametrize("blend", BLENDS)
def test_a_cropped_result_has_no_rim_and_can_be_composed_again(blend):
    stack, options = drifting(), {"align": "translation", "crop": True, "blend": blend}
    result = ff.fuse(stack, **options)
    assert result.calibration.translate == {"Y": 18}
    assert result.image.shape == result.height.shape == (110, 150)
    assert result.provenance["input"]["shape"] == [7, 128, 150]
    assert np.abs(result.image - TEXTURE[38:148, 20:170]).mean() < 0.1 * TEXTURE.std()
    for known in (None, result.transforms):
        again = ff.compose(stack, result.index_map, transforms=known, **options)
        np.testing.assert_array_equal(again, result.image)
    with pytest.raises(ff.FusionError, match="crop=True"):
        ff.compose(stack, result.index_map, transforms=result.transforms)


def test_a_series_gets_one_crop_at_once_or_lazily():
    series = np.stack([drifting(3), drifting(-2)])
    options = {"axes": "TZYX", "align": "translation", "crop": True, "match_exposure": True}
    result = ff.fuse(series, **options)
    assert result.image.shape == (2, 128 - 18 - 12, 150)
    lazy = ff.fuse(da.from_array(series, (1, 1, 64, 64)), **options)
    np.testing.assert_array_equal(lazy.image.compute(), result.image)
    assert result.stages["focus"].shape == (2, 7, 98, 150)


def test_the_rim_of_a_real_stack_has_no_blotches(data_dir):
    stack = ff.read_stack(data_dir / "real" / "bracket_drifting.tif")
    index = ff.fuse(stack, align="translation").index_map.astype(int)
    for inwards in (index[:28, 100:480], index[60:400, :-18:-1].T):
        setbacks = np.maximum.accumulate(inwards) - inwards
        assert np.mean(setbacks > 1) < 0.005


def test_the_result_says_what_was_done():
    options = {"axes": "TZYX", "align": "translation"}
    series = np.stack([drifting(3), drifting(0)])
    result = ff.fuse(series, **options)
    assert result.summary == "Aligned in 1 of 2 stacks (shift, up to 18 px)"
    assert result.provenance["summary"] == result.summary
    assert ff.fuse(da.from_array(series), **options).summary.compute() == result.summary
    assert ff.fuse(series[1], align="translation").summary == "Planes used as recorded"


@pytest.mark.parametrize("crop", [False, True])
def test_a_result_is_scored_against_the_planes_as_it_aligned_them(crop):
    stack, still = drifting(), drifting(0)
    result = ff.fuse(stack, align="translation", crop=crop)
    fair = ff.evaluate(still, ff.fuse(still).image, metrics="q_g")["q_g"]
    score = ff.evaluate(stack, result.image, metrics="q_g", transforms=result.transforms)["q_g"]
    assert score > 0.95 * fair
    assert crop or ff.evaluate(stack, result.image, metrics="q_g")["q_g"] < 0.6 * fair
