import threading
import tracemalloc

import numpy as np
import pytest
import zarr

import napari_focus_fusion as ff
from napari_focus_fusion.core.base.run import Run
from napari_focus_fusion.core.base.window import Window
from napari_focus_fusion.core.engine.inspect import focus_curve
from napari_focus_fusion.core.engine.job import FusionJob


def test_channels_decide_together_alone_or_by_one(bands):
    first, truth = bands()
    stack = np.stack([first, first[::-1]], axis=1)
    each = ff.fuse(stack, axes="ZCYX", focus_channel="each")
    assert np.mean(each.index_map == [truth, 2 - truth]) > 0.95
    last = ff.fuse(stack, axes="ZCYX", focus_channel=-1)
    np.testing.assert_array_equal(last.index_map, each.index_map[1])


def test_a_channel_of_bright_noise_does_not_drown_a_dim_one(scene, rms):
    tissue = scene("tissue")
    dim = tissue.stack[..., 1].astype(np.uint16)
    noise = np.random.default_rng(0).normal(30_000, 3000, dim.shape).astype(np.uint16)
    assert rms(ff.fuse([*np.stack([noise, dim], 1)], axes="ZCYX").height, tissue.height) < 0.3


def test_opposite_channels_do_not_cancel(bands):
    stack, truth = bands()
    result = ff.fuse(np.stack([stack, 255 - stack], axis=1), axes="ZCYX")
    assert np.mean(result.index_map == truth) > 0.95


def test_alpha_is_carried_along_but_does_not_decide(bands):
    grey, _ = bands()
    alpha = np.random.default_rng(0).integers(0, 255, grey.shape, np.uint8)
    result = ff.fuse(np.stack([grey, grey, grey, alpha], axis=-1))
    np.testing.assert_array_equal(result.index_map, ff.fuse(grey).index_map)
    np.testing.assert_array_equal(result.image[..., 3], ff.compose(alpha, result.index_map))


def test_excluded_planes_are_not_chosen_and_the_others_keep_their_numbers(bands):
    stack, truth = bands()
    blotches = np.kron(np.random.default_rng(0).integers(0, 2, (24, 60)), np.full((2, 2), 255))
    spoiled = np.insert(stack, 1, blotches, 0)
    assert np.mean(ff.fuse(spoiled).index_map == 1) > 0.9
    result, clean = ff.fuse(spoiled, exclude=[1], blend="smooth"), ff.fuse(stack, blend="smooth")
    np.testing.assert_array_equal(result.image, clean.image)
    np.testing.assert_array_equal(result.index_map, np.array([0, 2, 3])[clean.index_map])
    assert np.median(result.height[truth == 2]) == 3


@pytest.mark.parametrize(("planes", "end"), [(np.s_[6:], "first"), (np.s_[:6], "last")])
def test_a_stack_that_stops_short_gets_a_warning(planes, end, scene):
    with pytest.warns(ff.FusionWarning, match=f"sharpest in the {end} plane"):
        ff.fuse(scene("tissue").stack[planes])


@pytest.mark.filterwarnings("ignore:.*a repeat of another plane")
def test_a_warning_names_its_time_point(scene):
    stack = scene("tissue").stack
    with pytest.warns(ff.FusionWarning, match="first plane.* This concerns T=1.$"):
        ff.fuse(np.stack([stack, np.roll(stack, 6, 0)[[0] + [5] * 11]]), axes="TZYXS")


@pytest.mark.parametrize("method", ["cnnsr", "cnnsr-paper", "ndcnp"])
def test_every_stage_is_at_image_size(method, bands):
    stack, truth = bands()
    result = ff.fuse(np.stack([stack, stack[::-1]]), axes="TZYX", method=method)
    assert result.stages["final"] is result.index_map
    assert {stage.shape for stage in result.stages.values()} == {(2, 48, 120), (2, 3, 48, 120)}
    sharpest = np.asarray(result.stages["focus"]).argmax(axis=1)
    assert np.mean(sharpest == [truth, 2 - truth]) > 0.9


def test_progress_rises_to_its_total_on_the_calling_thread(bands):
    calls = []
    ff.fuse(bands(8)[0], progress=lambda *call: calls.append((*call, threading.get_ident())))
    done, totals, threads = zip(*calls, strict=True)
    assert len(set(done)) > 16
    assert list(done) == sorted(done)
    assert (set(totals), set(threads)) == ({done[-1]}, {threading.get_ident()})


class Generated:
    """A stack that is made as it is read, and counts its reads."""

    dtype = np.dtype(np.uint16)

    def __init__(self, depth):
        self.shape, self.reads = (depth, 512, 512), 0

    def __getitem__(self, key):
        self.reads += 1
        return np.random.default_rng(key[0]).integers(0, 999, (512, 512), np.uint16)[key[1:]]


def test_raising_from_progress_stops_the_work():
    def cancel(done, total):
        if stack.reads > 50:
            raise KeyboardInterrupt

    stack = Generated(400)
    with pytest.raises(KeyboardInterrupt):
        ff.fuse(stack, progress=cancel, workers=2)
    assert stack.reads < 100


def test_memory_does_not_grow_with_depth():
    def peak(depth):
        tracemalloc.start()
        ff.fuse(Generated(depth), workers=1)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(8)
    assert peak(320) < 1.25 * peak(32)


def test_zarr_with_chunks_that_span_planes_gives_the_same(scene):
    stack = scene("smooth").stack
    stored = zarr.array(stack, chunks=(5, 64, 64))
    np.testing.assert_array_equal(ff.fuse(stored).image, ff.fuse(stack).image)


def test_a_plane_that_is_cut_into_tiles_gives_the_same(bands):
    stack, _ = bands(shape=(40, 4500))
    tiled = ff.fuse(zarr.array(stack, chunks=(1, 40, 500)), blend="smooth")
    assert len(tiled.job.tiles) == 3
    np.testing.assert_array_equal(tiled.height, ff.fuse(stack).height)
    np.testing.assert_array_equal(tiled.image, ff.fuse(stack, blend="smooth").image)


@pytest.mark.parametrize("blend", ["select", "smooth", "layers"])
def test_a_window_composes_as_the_whole_does(blend, scene):
    result, window = ff.fuse(scene("tissue").stack, blend=blend), Window(50, 61, 77, 192)
    with Run() as run:
        pixels = result.job.compose_window((), result.index_map, window, run)
    np.testing.assert_array_equal(pixels, result.image[window.slices])


def test_the_focus_curve_peaks_at_the_true_height(scene):
    tissue = scene("tissue")
    curve = focus_curve(FusionJob.of(tissue.stack), (), 90, 100)
    assert abs(curve.argmax() - tissue.height[90, 100]) < 0.75


def test_one_map_applies_to_every_channel_and_time_point():
    stack = np.arange(2 * 3 * 2 * 4 * 5).reshape(2, 3, 2, 4, 5)
    composed = ff.compose(stack, np.full((4, 5), 2), axes="TZCYX")
    np.testing.assert_array_equal(composed, stack[:, 2])


@pytest.mark.parametrize(
    ("index_map", "message"),
    [
        (np.full((4, 5), 3), "names plane 3"),
        (np.full((4, 5), -1), "names plane -1"),
        (np.full((4, 5), 0.5), "fractions"),
        (np.zeros((5, 4)), r"need \(4, 5\)"),
    ],
)
def test_a_map_that_does_not_fit_is_refused(index_map, message):
    with pytest.raises(ff.FusionError, match=message):
        ff.compose(np.zeros((3, 4, 5)), index_map)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "best"}, "'cnnsr', 'cnnsr-paper', 'ndcnp'"),
        ({"blend": None}, "'select', 'smooth'"),
        ({"axes": "ZY"}, "one letter per dimension"),
        ({"axes": "TYX"}, "pass axes='ZYX'"),
        ({"axes": "ZXX"}, "repeats"),
        ({"focus_channel": 1}, "1 channel"),
        ({"focus_channel": "red"}, "'each'"),
        ({"exclude": [3]}, "0 to 2"),
        ({"exclude": [0, 1]}, "Exclude fewer"),
        ({"workers": 0}, "workers"),
        ({"method": "cnnsr-paper", "prefer": "near"}, "pair by pair"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ff.FusionError, match=message):
        ff.fuse(np.zeros((3, 9, 9)), **options)


def test_a_size_past_the_limit_is_refused_before_any_reading():
    with pytest.raises(ff.FusionError, match="limit"):
        ff.fuse(np.broadcast_to(np.uint8(0), (2, 10**6, 10**6)))
