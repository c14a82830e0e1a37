import numpy as np
import pytest
from scipy import ndimage

import napari_focus_fusion as ff
from napari_focus_fusion.core.engine.job import FusionJob
from napari_focus_fusion.core.engine.retouch import Retouch
from napari_focus_fusion.core.engine.whole import fuse_whole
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
    job = FusionJob(stack, axes, FusionSettings(**settings))
    result = fuse_whole(job)
    return Retouch(job, result), result


@pytest.mark.parametrize("blend", ["select", "smooth"])
@pytest.mark.parametrize("shifted", [False, True])
def test_an_edit_gives_the_composed_image_and_undoing_it_the_first(blend, shifted):
    stack = banded()
    transforms = np.tile(np.eye(3), (3, 1, 1))
    transforms[2, :2, 2] = (1.5 * shifted, -2.25 * shifted)
    job = FusionJob(stack, None, FusionSettings(blend=blend), transforms=transforms)
    result = fuse_whole(job)
    retouch, before = Retouch(job, result), result.image.copy()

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
    stack = banded(shape=(40, 1100))
    retouch, result = retouchable(stack, blend="smooth")
    retouch.index_map[10:20, 1000:1050] = 0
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
