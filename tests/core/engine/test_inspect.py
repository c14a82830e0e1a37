import numpy as np

from napari_focus_fusion.core.engine.inspect import AlignedStack, plane_shares
from napari_focus_fusion.core.engine.job import FusionJob


def test_shares_count_all_pixels_and_the_confident_ones():
    shares = plane_shares(np.array([[0, 0], [2, 2]]), np.array([[1, 0], [1, 1]]), 4)
    assert shares.chosen.tolist() == [0.5, 0, 0.5, 0]
    assert shares.confident.tolist() == [0.25, 0, 0.5, 0]


def test_planes_are_moved_as_the_fusion_moved_them_however_they_are_sliced():
    stack = np.random.default_rng(0).integers(1, 256, (2, 3, 2, 20, 24), np.uint8)
    transforms = np.tile(np.eye(3), (3, 1, 1))
    transforms[1, :2, 2] = (2, -3)
    expected = stack.copy()
    expected[:, 1] = 0
    expected[:, 1, :, 2:, :-3] = stack[:, 1, :, :-2, 3:]
    aligned = AlignedStack(FusionJob.of(stack, "TZCYX", transforms=transforms))
    np.testing.assert_array_equal(aligned.data.compute(), expected)
    for key in [1, (0, 1), np.s_[1, :, 1, 3:9:2, 5], np.s_[:, 1:1]]:
        np.testing.assert_array_equal(aligned[key], expected[key])
