import numpy as np

from napari_focus_fusion.core.decision.inspection import plane_shares


def test_shares_count_all_pixels_and_the_confident_ones():
    shares = plane_shares(np.array([[0, 0], [2, 2]]), np.array([[1, 0], [1, 1]]), 4)
    assert shares.chosen.tolist() == [0.5, 0, 0.5, 0]
    assert shares.confident.tolist() == [0.25, 0, 0.5, 0]
