import dask.array as da
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import napari_focus_fusion as ff
from napari_focus_fusion.core.prepare.sequence import Glance, find_flicker, find_strays


def sweep(depth=24, focus=5.0):
    """A flat texture that goes in and out of focus."""
    texture = gaussian_filter(np.random.default_rng(0).random((64, 64)), 1)
    return np.array([gaussian_filter(texture, 0.25 * abs(z - focus)) for z in range(depth)])


def glances(stack):
    return [Glance.at(plane) for plane in stack]


def test_swapped_planes_are_found_with_their_places_whatever_their_exposure():
    stack = sweep() * np.random.default_rng(0).uniform(0.5, 2, (24, 1, 1))
    stack[[9, 21]] = stack[[21, 9]]
    strays = find_strays(glances(stack))
    assert list(strays) == [9, 21]
    assert strays[9] in (20, 22)


def test_a_plane_that_is_alone_in_being_sharp_is_no_stray():
    sharp, blurred = sweep()[[5, 20]]
    for places in ([6], [0], [3, 9], [2, 3, 12, 13]):
        stack = [sharp if z in places else blurred for z in range(20)]
        assert find_strays(glances(stack)) == {}


def test_unordered_sets_and_black_planes_have_no_strays():
    stack, rng = sweep(), np.random.default_rng(0)
    for count in (2, 3, 5, 7, 10, 24):
        assert find_strays(glances(rng.permutation(stack)[:count])) == {}
    stack[[4, 15]] = 0
    assert find_strays(glances(stack)) == {}


@pytest.mark.parametrize("align", ["none", "translation"])
def test_a_stray_is_named_and_leaves_the_heights_alone(align, scene):
    stack = scene("steps").stack.copy()
    stack[11] = stack[4]
    with pytest.warns(ff.FusionWarning, match=r"Out of sequence.*plane 11 \(") as caught:
        result = ff.fuse(stack, align=align)
    assert len(caught) == 1
    without = ff.fuse(stack, align=align, exclude=[11])
    assert np.mean(np.abs(result.height - without.height) > 0.1) < 0.001
    assert 11 not in result.index_map
    with pytest.warns(ff.FusionWarning, match="plane 11"):
        lazy = ff.fuse(da.from_array(stack, (1, 96, 96)), align=align).height.compute()
    np.testing.assert_array_equal(lazy, result.height)


def test_flicker_is_measured():
    gains = np.ones((24, 1, 1))
    gains[8] = 0.8
    assert find_flicker(glances(sweep() * gains)) == pytest.approx(0.2, abs=0.001)


@pytest.mark.parametrize("width", [1.5, 3, 10])
@pytest.mark.parametrize("peak", [-3, 8, 11.5])
def test_brightness_that_rises_and_falls_through_focus_is_no_flicker(peak, width):
    gains = 0.2 + np.exp(-0.5 * ((np.arange(24) - peak) / width) ** 2)
    assert find_flicker(glances(sweep() * gains[:, None, None])) == 0


def test_the_flicker_of_a_real_stack_suggests_matching_the_exposure(data_dir):
    stack = ff.read_stack(data_dir / "stacks" / "beetle")
    with pytest.warns(ff.FusionWarning) as caught:
        ff.fuse(stack)
    assert {"match_exposure": True} in [each.message.settings for each in caught]


def test_a_picture_that_alternates_with_its_negative_is_no_flicker():
    stack = sweep() + 1
    stack[1::2] = 2 - stack[1::2]
    assert find_flicker(glances(stack)) == 0


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e9), (1e200, 0), (1e-200, 0)])
def test_planes_out_of_sequence_are_found_at_any_scale_and_offset(scale, offset):
    stack = sweep()
    stack[[9, 21]] = stack[[21, 9]]
    with pytest.warns(ff.FusionWarning, match="Out of sequence"):
        result = ff.fuse(stack * scale + offset)
    assert result.provenance["input"]["out_of_sequence"] == [9, 21]
