import numpy as np
import pytest
from scipy import ndimage

import napari_focus_fusion as ff
from napari_focus_fusion.core.engine.retouch import Retouch
from napari_focus_fusion.core.settings import FusionSettings

pytestmark = pytest.mark.filterwarnings("ignore::napari_focus_fusion.FusionWarning")


def banded(depth=3, shape=(72, 96), seed=0):
    """Each plane is sharp in one vertical band."""
    sharp = ndimage.gaussian_filter(np.random.default_rng(seed).uniform(0, 255, shape), 0.7)
    band = np.arange(shape[1]) * depth // shape[1]
    blurred = ndimage.gaussian_filter(sharp, 2)
    return np.stack([np.where(band == z, sharp, blurred + z) for z in range(depth)]).astype("u1")


class Recording:
    """A stack that notes what is read from it, and can be made to fail."""

    def __init__(self, array):
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        self.keys, self.broken = [], False

    def __getitem__(self, key):
        if self.broken:
            raise OSError("the disk is gone")
        self.keys.append(key)
        return self.array[key]


def retouchable(stack, axes=None, **settings):
    result = ff.fuse(stack, axes=axes, **settings)
    return Retouch(result), result


@pytest.mark.parametrize("blend", ["select", "smooth", "layers"])
@pytest.mark.parametrize("shifted", [False, True])
def test_an_edit_gives_the_composed_image_and_undoing_it_the_first(blend, shifted):
    stack = banded()
    transforms = np.tile(np.eye(3), (3, 1, 1))
    transforms[2, :2, 2] = (1.5 * shifted, -2.25 * shifted)
    result = ff.fuse(stack, transforms=transforms, blend=blend)
    retouch, before = Retouch(result), result.image.copy()

    retouch.index_map[0:30, 5:25] = 2
    retouch.index_map[50:60, 70:90] = 0
    assert retouch.update().image
    expected = ff.compose(stack, retouch.index_map, blend=blend, transforms=transforms)
    np.testing.assert_array_equal(result.image, expected)
    assert (result.image != before).any()

    retouch.index_map[...] = result.index_map
    retouch.update()
    np.testing.assert_array_equal(result.image, before)
    assert not retouch.edited


@pytest.mark.parametrize(("axes", "channel"), [("TZCYX", None), ("TZCYX", "each"), ("XCZTY", None)])
def test_edits_follow_the_axes(axes, channel):
    stack = np.stack([np.stack([banded(seed=t), banded(seed=t + 5)], 1) for t in range(2)])
    stack = stack.transpose(["TZCYX".index(letter) for letter in axes])
    retouch, result = retouchable(stack, axes, focus_channel=channel)
    place = {"T": 1, "C": 0, "Y": slice(3, 9), "X": slice(4, 20)}
    retouch.index_map[tuple(place[letter] for letter in result.map_axes)] = 2
    retouch.update()
    expected = ff.compose(stack, retouch.index_map, axes=axes, focus_channel=channel)
    np.testing.assert_array_equal(result.image, expected)


def test_a_stroke_reads_only_its_own_pixels_of_the_painted_plane():
    stack = Recording(banded())
    retouch, _ = retouchable(stack)
    stack.keys.clear()
    retouch.index_map[np.arange(10, 40), np.arange(20, 50)] = 2
    retouch.update()
    assert stack.keys == [(2, slice(10, 40), slice(20, 50))]
    assert not retouch.update().image


def test_a_stroke_across_tiles_leaves_no_seam():
    stack = banded(shape=(300, 1100))
    retouch, result = retouchable(stack, blend="smooth")
    retouch.index_map[250:262, 20:1080] = 1
    retouch.update()
    np.testing.assert_array_equal(
        result.image, ff.compose(stack, retouch.index_map, blend="smooth")
    )


def test_a_value_that_names_no_plane_restores_the_automatic_choice():
    retouch, result = retouchable(banded())
    before = result.image.copy()
    retouch.index_map[:20] = 1
    retouch.update()
    retouch.index_map[:30] = 3
    assert retouch.update() == (True, True)
    np.testing.assert_array_equal(retouch.index_map, result.index_map)
    np.testing.assert_array_equal(result.image, before)


def test_the_next_update_does_what_a_failed_one_left():
    stack = Recording(banded())
    retouch, result = retouchable(stack)
    retouch.index_map[:10, :10] = 2
    stack.broken = True
    with pytest.raises(OSError, match="gone"):
        retouch.update()
    stack.broken = False
    retouch.update()
    np.testing.assert_array_equal(result.image[:10, :10], stack.array[2, :10, :10])


def test_a_settled_result_holds_the_edits_and_says_so():
    stack = banded()
    retouch, _ = retouchable(stack)
    with retouch.settled() as untouched:
        assert "retouched" not in untouched.provenance
    retouch.index_map[:10, :10] = 2
    with retouch.settled() as result:
        assert result.provenance["retouched"]
        assert (result.index_map[:10, :10] == 2).all()
        np.testing.assert_array_equal(result.image[:10, :10], stack[2, :10, :10])
        assert FusionSettings.from_dict(result.provenance) == FusionSettings()


def flat_planes(blend):
    """Planes of 0, 100 and 200, of which the first is chosen everywhere."""
    stack = np.zeros((3, 60, 1100), np.uint8) + np.uint8([0, 100, 200])[:, None, None]
    result = ff.fuse(stack, blend=blend)
    result.image[...] = result.index_map[...] = 0
    return Retouch(result), result.image


def test_a_soft_stroke_fades_in_from_its_rim_and_undoing_it_leaves_nothing():
    retouch, image = flat_planes("smooth")
    retouch.index_map[:, 1010:1060] = retouch.brush(2, feather=10)  # Across two tiles.
    retouch.update()
    across = image[30].astype(int)
    assert not across[:1010].any()
    assert (np.diff(across[1009:1021]) > 0).all()
    assert (across[1020:1050] == 200).all()
    np.testing.assert_array_equal(across[1010:1060], across[1010:1060][::-1])
    assert (retouch.planes[30, 1015:1055] == 2).all()
    retouch.index_map[...] = 0
    retouch.update()
    assert not image.any()
    assert not retouch.planes.any()


def test_soft_strokes_that_touch_show_no_seam_of_the_old_picture():
    retouch, image = flat_planes("smooth")
    for plane, columns in [(1, slice(20, 60)), (2, slice(60, 100))]:
        retouch.index_map[:, columns] = retouch.brush(plane, feather=10)
        retouch.update()
    across = image[30, 35:85].astype(int)
    assert (across[0], across[-1]) == (100, 200)
    assert 0 <= np.diff(across).min() <= np.diff(across).max() < 15


def test_a_blend_of_recorded_pixels_takes_no_soft_brush():
    with pytest.raises(ff.FusionError, match="soft brush"):
        flat_planes("select")[0].brush(1, feather=4)


@pytest.mark.parametrize(("axes", "channel"), [("TZCYX", None), ("XCZTY", "each")])
def test_another_result_is_painted_bit_for_bit_with_its_planes(axes, channel):
    stack = np.stack([np.stack([banded(seed=t), banded(seed=t + 5)], 1) for t in range(2)])
    stack = stack.transpose(["TZCYX".index(letter) for letter in axes])
    retouch, result = retouchable(stack, axes, focus_channel=channel)
    donor, other = retouchable(stack, axes, focus_channel=channel, exclude=[0])
    before = result.image.copy()
    place = {"T": 1, "C": slice(None), "Y": slice(3, 40), "X": slice(4, 20)}
    in_map, in_image = (tuple(place[a] for a in each) for each in (result.map_axes, result.axes))
    retouch.index_map[in_map] = retouch.brush(donor)
    with retouch.settled() as painted:
        assert (before[in_image] != other.image[in_image]).any()
        before[in_image] = other.image[in_image]
        np.testing.assert_array_equal(painted.image, before)
        np.testing.assert_array_equal(painted.index_map[in_map], other.index_map[in_map])


def test_a_result_that_lies_elsewhere_cannot_be_painted_from():
    moved = np.tile([[1, 0, 2.0], [0, 1, 0], [0, 0, 1]], (3, 1, 1))
    with pytest.raises(ff.FusionError, match="aligned in another way"):
        retouchable(banded())[0].brush(Retouch(ff.fuse(banded(), transforms=moved)))


def test_strokes_on_layers_can_be_taken_back_after_resuming():
    retouch, result = retouchable(banded(), blend="layers")
    before, automatic = result.image.copy(), result.index_map.copy()
    retouch.index_map[10:30, 5:25] = 2
    with retouch.settled() as saved:
        assert saved.image[12:28, 7:23].std() < 0.5 * before[12:28, 7:23].std()
        again = Retouch.resumed(saved, retouch.strokes())
    again.index_map[...] = automatic
    again.update()
    np.testing.assert_array_equal(again.result.image, before)


@pytest.mark.parametrize("blend", ["select", "smooth"])
def test_strokes_are_repeated_on_a_result_of_another_blend(blend):
    stack = banded()
    (first, _), (second, result) = (retouchable(stack, blend=b) for b in ("smooth", blend))
    automatic = result.image.copy()
    first.index_map[5:25, 5:25] = 2
    first.index_map[40:70, 2:30] = first.brush(1, feather=4)
    assert second.adopt(first)
    assert (second.planes[10:20, 10:20] == 2).all()
    np.testing.assert_array_equal(result.image[50:60, 10:20], stack[1, 50:60, 10:20])
    if blend == "select":
        np.testing.assert_array_equal(result.image, ff.compose(stack, second.planes))
    second.index_map[...] = len(stack)
    second.update()
    np.testing.assert_array_equal(result.image, automatic)


def test_strokes_are_not_repeated_on_a_result_whose_planes_lie_elsewhere():
    first, _ = retouchable(banded())
    first.index_map[5:25, 5:25] = 2
    transforms = np.tile(np.eye(3), (3, 1, 1))
    transforms[1:, 1, 2] = 4
    second = Retouch(ff.fuse(banded(), transforms=transforms))
    assert (second.adopt(first), second.edited) == (False, False)
