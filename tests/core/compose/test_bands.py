"""The blends `smooth` and `layers`."""

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage

import napari_focus_fusion as ff
from napari_focus_fusion.core.base.run import Run
from napari_focus_fusion.core.base.window import Window
from napari_focus_fusion.core.engine.job import FusionJob
from napari_focus_fusion.core.settings import FusionSettings

pytestmark = pytest.mark.filterwarnings("ignore::napari_focus_fusion.FusionWarning")
both = pytest.mark.parametrize("blend", ["smooth", "layers"])


def test_layers_keeps_a_soft_leg_that_passes_behind_a_textured_wing(rms):
    rng = np.random.default_rng(0)
    wing, leg = 8 * rng.standard_normal((96, 96)), np.zeros((96, 96))
    leg[:, 45:51] = -50
    blur = ndimage.gaussian_filter
    planes = [blur(wing, 2 * z) + blur(leg, 10 - 2 * z) for z in range(5)]
    stack = 150 + np.stack(planes) + rng.normal(0, 0.5, (5, 96, 96))
    selected, layers = (ff.fuse(stack, blend=blend).image for blend in ("select", "layers"))
    assert rms(selected - selected.mean(axis=0), wing) > 0.25 * wing.std()
    assert np.ptp(layers.mean(axis=0)) > 30
    assert rms(layers - layers.mean(axis=0), wing) < 0.25 * wing.std()


def test_smooth_spreads_a_seam_and_leaves_what_is_far_from_it():
    stack = np.stack([np.full((20, 128), 100.0), np.full((20, 128), 200.0)])
    row = ff.compose(stack, np.broadcast_to(np.arange(128) >= 64, (20, 128)), blend="smooth")[10]
    assert (set(row[:32]), set(row[96:])) == ({100}, {200})
    assert np.abs(np.diff(row)).max() < 10


@both
@pytest.mark.parametrize("name", ["smear", "widefield", "steps"])
def test_a_blend_invents_no_edge_and_is_nearer_the_truth_than_selection(blend, name, scene, rms):
    stack, truth = scene(name).stack, scene(name).truth
    image = ff.fuse(stack, blend=blend).image
    assert ff.evaluate(stack, image, metrics=["false_edges"])["false_edges"] <= 0.3
    assert rms(image, truth) < rms(ff.fuse(stack).image, truth)


@both
@pytest.mark.parametrize("lazy", [False, True])
def test_a_result_is_composed_again_and_a_painted_plane_wins(blend, lazy, scene, rms):
    stack = scene("steps").stack
    options = {"blend": blend, "prefer": "far", "method": ff.CNNSR(iterations=3)}
    result = ff.fuse(stack, **options)
    source = da.from_array(stack, (1, 64, 64)) if lazy else stack
    np.testing.assert_array_equal(ff.compose(source, result.index_map, **options), result.image)
    edited = result.index_map.copy()
    edited[60:130, 20:100] = 0
    image = np.asarray(ff.compose(source, edited, **options))
    inside = np.s_[72:118, 32:88]
    assert (
        rms(image[inside], stack[0][inside]) < 3 < rms(result.image[inside], stack[0][inside]) / 3
    )
    np.testing.assert_array_equal(image[:, 140:], result.image[:, 140:])


@both
def test_any_window_of_a_noisy_colour_stack_with_holes_has_the_bits_of_the_whole(blend, bands):
    grey, _ = bands(shape=(330, 1300))
    rng = np.random.default_rng(0)
    stack = (grey[..., None] + rng.normal(0, 9, (*grey.shape, 3))).astype(np.float32)
    stack[rng.random(grey.shape) < 1e-4] = np.nan
    index = np.roll(np.repeat(rng.integers(0, 3, (330, 26)), 50, axis=1)[::30].repeat(30, 0), 7, 1)
    job = FusionJob.of(stack, None, FusionSettings(blend=blend))
    with Run() as run:
        whole = job.compose_window((), index, Window.whole(index.shape), run)
        for window in (Window(144, 608, 160, 688), Window(151, 397, 330, 1300), Window(0, 0, 9, 8)):
            pixels = job.compose_window((), index, window, run)
            np.testing.assert_array_equal(pixels, whole[window.slices])


@both
@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [("int64", 1e9, -1e15), ("float64", 1e-30, 0), ("float32", 1e25, 0), ("uint16", 200, 9000)],
)
def test_the_picture_does_not_depend_on_the_units(blend, dtype, gain, offset, scene, rms):
    stack = scene("fibres", size=96).stack
    plain = ff.fuse(stack.astype(np.float32), blend=blend).image
    scaled = ff.fuse((stack * float(gain) + offset).astype(dtype), blend=blend).image
    assert scaled.dtype == dtype
    assert rms((scaled.astype(float) - offset) / gain, plain) < 0.1


def test_under_layers_every_channel_follows_the_focus_channel(bands, rms):
    first, _ = bands(depth=2)
    stack = np.stack([first, first[::-1]], axis=1)
    alone = ff.fuse(stack, axes="ZCYX", blend="layers", focus_channel="each").image
    led = ff.fuse(stack, axes="ZCYX", blend="layers", focus_channel=0).image
    assert led[1].std() < 0.4 * alone[1].std()
    assert rms(led[0], alone[0]) < 1
