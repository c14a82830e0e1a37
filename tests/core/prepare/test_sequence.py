import dask.array as da
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import napari_focus_fusion as ff
from napari_focus_fusion.core.base.errors import gathered_warnings
from napari_focus_fusion.core.engine.inspect import side_view
from napari_focus_fusion.core.engine.retouch import Retouch
from napari_focus_fusion.core.heights import physical_height
from napari_focus_fusion.core.prepare.sequence import find_order
from napari_focus_fusion.core.prepare.thumbnail import Thumbnail
from napari_focus_fusion.core.stack.calibration import Calibration
from napari_focus_fusion.core.topography.surface import Topography


def sweep(depth=16, focus=None, blur=0.5, noise=0.5, size=96):
    """A texture whose strips are sharp at the heights `focus`: by default, a slope."""
    rng = np.random.default_rng(0)
    texture = gaussian_filter(rng.normal(size=(size, size)), 1) * 100 + 128
    focus = np.linspace(2, depth - 3, 8) if focus is None else focus
    strips = np.array_split(np.arange(size), len(focus))
    stack = np.empty((depth, size, size))
    for z in range(depth):
        for height, columns in zip(focus, strips, strict=True):
            stack[z][:, columns] = gaussian_filter(texture, blur * abs(z - height))[:, columns]
    return stack + rng.normal(0, noise, stack.shape)


def order_of(stack, calibration=None, exclude=()):
    planes = [z for z in range(len(stack)) if z not in exclude]
    thumbnails = [Thumbnail.of(stack[z]) for z in planes]
    return find_order(planes, thumbnails, calibration or Calibration())


def assert_untouched(stack):
    everything = tuple(range(len(stack)))
    assert order_of(stack) == (everything, everything, True, ())


DISORDERS = {
    "two swapped": [0, 1, 2, 12, 4, 5, 6, 7, 8, 9, 10, 11, 3, 13, 14, 15],
    "three moved": [0, 1, 2, 3, 4, 8, 9, 10, 11, 12, 13, 14, 15, 5, 6, 7],
    "halves swapped": [*range(8, 16), *range(8)],
    "even then odd": [*range(0, 16, 2), *range(1, 16, 2)],
    "out by even, back by odd": [*range(0, 16, 2), *range(15, 0, -2)],
    "shuffled": [3, 0, 9, 5, 1, 12, 7, 2, 14, 6, 11, 4, 15, 10, 8, 13],
}


@pytest.mark.parametrize("recorded", DISORDERS.values(), ids=DISORDERS)
def test_the_order_of_focus_is_recovered_whatever_the_exposure(recorded):
    gains = np.random.default_rng(1).uniform(0.5, 2, (16, 1, 1))
    order = order_of(sweep()[recorded] * gains)
    assert [recorded[z] for z in order.planes] == [*range(16)]
    assert order.heights == tuple(range(16))
    assert order.ordered
    assert "not in order of focus" in str(order.warnings[0])


def test_the_recovered_order_runs_the_way_that_the_planes_were_recorded():
    recorded = [15 - z for z in DISORDERS["three moved"]]
    assert [recorded[z] for z in order_of(sweep()[recorded]).planes] == [*range(15, -1, -1)]


@pytest.mark.parametrize("noise", [0, 0.5, 10])
@pytest.mark.parametrize("focus", [[7], [7.5], [0], [7, 7, 7, 9], [3, 12], None], ids=str)
def test_a_stack_in_order_is_left_alone(focus, noise):
    stack = sweep(focus=focus, noise=noise)
    gains = np.random.default_rng(1).uniform(0.7, 1.3, (16, 1, 1))
    for planes in (stack, stack[::-1], stack[::4], stack[6:9], stack[6:8], stack * gains):
        assert_untouched(planes)


@pytest.mark.parametrize("sharp_in", [(2,), (3, 6), (1, 4), (8, 1, 8), (5, 3, 1, 2, 7)], ids=str)
def test_planes_that_are_all_equally_blurred_are_no_repeats(sharp_in):
    sharp, blurred = sweep(focus=[0], noise=0)[[0, 6]]
    strips = np.take(sharp_in, np.arange(96) * len(sharp_in) // 96)
    assert_untouched([np.where(strips == z, sharp, blurred) for z in range(10)])


@pytest.mark.parametrize("focus", [(3, 8), (3, 9.5), (2, 7, 7)], ids=str)
@pytest.mark.parametrize(
    "recorded",
    [[*range(6, 12), *range(6)], [*range(6), *range(5, 12)], [*range(4), *range(7, 12), 4, 5, 6]],
    ids=["halves swapped", "saved twice", "three moved"],
)
def test_a_step_keeps_its_height_or_has_none(focus, recorded):
    order = order_of(sweep(12, focus, blur=0.8)[recorded])
    assert order.warnings
    assert not order.ordered or [recorded[z] for z in order.planes] == [*order.heights]


def test_a_camera_that_shakes_or_drifts_does_not_change_the_order():
    stack, rng = sweep(), np.random.default_rng(0)
    for shifts in (*rng.integers(0, 4, (5, 16, 2)), np.arange(32).reshape(16, 2) // 3):
        assert_untouched([np.roll(*pair, (0, 1)) for pair in zip(stack, shifts, strict=True)])


def test_noisy_optical_sections_through_two_layers_are_left_alone():
    rng = np.random.default_rng(0)
    layers = rng.random((2, 64, 64)) > 0.9
    weights = np.exp(-0.5 * (np.arange(30)[:, None] - [8, 20]) ** 2)
    assert_untouched(rng.poisson(1 + 30 * np.tensordot(weights, layers, 1)))


def test_a_shuffled_flat_specimen_has_no_sure_order():
    order = order_of(sweep(focus=[7.3])[DISORDERS["shuffled"]])
    assert not order.ordered
    assert order.planes == tuple(range(16))


@pytest.mark.parametrize("noise", [0, 0.3], ids=["saved twice", "taken twice"])
def test_a_repeated_frame_adds_no_step(noise):
    stack = sweep()
    again = stack[6] + np.random.default_rng(1).normal(0, noise, stack[6].shape)
    order = order_of(np.insert(stack, 7, again, axis=0))
    assert order.planes == (*range(7), *range(8, 17))
    assert order.heights == tuple(range(16))
    assert "plane 7 is a repeat" in str(order.warnings[0])


def test_a_frame_that_overwrote_another_leaves_a_gap():
    stack = sweep()
    stack[9] = stack[3]
    order = order_of(stack)
    assert order.planes == order.heights == (*range(9), *range(10, 16))


def test_a_sweep_there_and_back_counts_once():
    stack = sweep()
    back = stack[-2::-1] + np.random.default_rng(1).normal(0, 0.3, stack[1:].shape)
    order = order_of(np.concatenate([stack, back]))
    assert order.planes == order.heights == tuple(range(16))


def test_dropped_frames_and_exclusions_leave_gaps_also_among_moved_planes():
    recorded = DISORDERS["three moved"]
    stack = sweep()[recorded]
    stack[2] = np.random.default_rng(1).normal(0, 0.5, stack[2].shape)
    order = order_of(stack, exclude=[9])
    assert [recorded[z] for z in order.planes] == [*order.heights]
    assert set(range(16)) - set(order.heights) == {2, 12}


def test_recorded_positions_give_the_order_and_the_heights():
    recorded = [*range(0, 16, 2), *range(15, 0, -2), 4]
    calibration = Calibration({"Z": 2.0}, z_positions=tuple(100 + 2.0 * z for z in recorded))
    order = order_of(sweep(focus=[7.3])[recorded], calibration)
    assert [recorded[z] for z in order.planes] == [*range(16)]
    assert physical_height(np.array(order.heights), calibration).tolist() == [*range(100, 132, 2)]


def test_pictures_that_contradict_recorded_positions_only_bring_a_warning():
    calibration = Calibration({"Z": 2.0}, translate={"Z": 100.0})
    order = order_of(sweep()[DISORDERS["two swapped"]], calibration)
    assert order.planes == order.heights == tuple(range(16))
    assert "do not follow the Z positions" in str(order.warnings[0])


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e9), (1e200, 0), (1e-200, 0)])
def test_the_order_is_found_at_any_scale_and_offset(scale, offset):
    recorded = DISORDERS["two swapped"]
    assert [*order_of(sweep()[recorded] * scale + offset).planes] == recorded


def test_shuffled_planes_give_the_same_picture_and_heights():
    stack, recorded = sweep(), DISORDERS["shuffled"]
    expected = ff.fuse(stack)
    with pytest.warns(ff.FusionWarning, match="not in order of focus"):
        result = ff.fuse(stack[recorded])
    np.testing.assert_allclose(result.height, expected.height, atol=0.5)
    assert np.mean(np.take(recorded, result.index_map) == expected.index_map) > 0.99
    with pytest.warns(ff.FusionWarning, match="not in order of focus"):
        lazy = ff.fuse(da.from_array(stack[recorded], (1, 48, 48))).height.compute()
    np.testing.assert_array_equal(lazy, result.height)


def test_heights_of_an_unknown_order_have_no_confidence():
    stack = sweep(focus=[7.3])[DISORDERS["shuffled"]]
    with pytest.warns(ff.FusionWarning, match="confidence of 0"):
        result = ff.fuse(stack)
    assert not result.confidence.any()
    assert np.mean(result.index_map == DISORDERS["shuffled"].index(7)) > 0.9


@pytest.mark.parametrize("depth", [2, 3, 16])
def test_a_blank_plane_is_never_chosen(depth):
    stack = sweep()[:depth]
    stack[1] = 0
    assert 1 not in ff.fuse(stack).index_map


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("real/cervix.tif", [2, 1, 4, 0, 3]),
        ("real/pseudoscorpion.tif", [1, 2, *range(4, 11), 0]),
        ("real/lettering.tif", [*range(10)]),
        ("real/epithelium.tif", [*range(26)]),
        ("real/dapi.tif", [*range(40)]),
        ("stacks/beetle", [*range(10)]),
    ],
)
def test_real_stacks_get_their_order(data_dir, path, expected):
    stack = np.asarray(ff.read_stack(data_dir / path))
    assert [*order_of(stack if stack.ndim == 3 else stack[..., 1]).planes] == expected


DOUBLED = [*range(7), *range(6, 16)]


@pytest.mark.parametrize("recorded", [DISORDERS["shuffled"], DOUBLED], ids=["shuffled", "doubled"])
def test_strokes_and_the_side_view_count_in_heights_and_not_in_plane_numbers(recorded):
    stack = sweep()
    with gathered_warnings():
        retouch = Retouch(ff.fuse(stack[recorded], align="none", match_exposure=False))
    retouch.index_map[: len(recorded), 0] = range(len(recorded))
    retouch.update()
    assert retouch.heights()[: len(recorded), 0] == pytest.approx(recorded, abs=0.3)
    np.testing.assert_array_equal(retouch.heights()[:, 1:], retouch.result.height[:, 1:])
    np.testing.assert_array_equal(side_view(retouch.job, (), 40)[:16, :, 0, 0], stack[:, 40])


@pytest.mark.parametrize(
    ("name", "dtype"), [("a.tif", "f4"), ("a.tif", "f2"), ("a.ome.tif", "f4"), ("a.ome.zarr", "f4")]
)
def test_a_lazy_result_is_measured_and_written_with_the_heights_of_its_planes(
    name, dtype, tmp_path
):
    with gathered_warnings():
        lazy = ff.fuse(da.from_array(sweep(size=64)[DOUBLED].astype(dtype)))
        assert Topography.of(lazy).fused == [*range(16)]
        ff.write_result(lazy, tmp_path / name, work=True)
    assert ff.read_provenance(tmp_path / name)["input"]["plane_heights"] == [*range(16)]
    assert Topography.of(ff.read_result(tmp_path / name)).fused == [*range(16)]
