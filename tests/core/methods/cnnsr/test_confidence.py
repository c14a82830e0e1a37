import numpy as np
import pytest
from simulation import simulate

import napari_focus_fusion as ff


@pytest.mark.parametrize("name", ["steps", "cells", "fibres", "noisy"])
def test_confident_heights_are_right_and_cover_much_of_the_specimen(name):
    truth = simulate(name, seed=7)
    result = ff.fuse(truth.stack)
    confident = result.confidence[truth.specimen] >= 0.5
    wrong = np.abs(result.height - truth.height)[truth.specimen] > 1.5
    assert wrong[confident].mean() <= 0.03
    assert confident.mean() >= 0.4


@pytest.mark.parametrize("method", ["cnnsr", "ndcnp"])
def test_confidence_is_low_beside_a_jump(method, bands):
    stack = bands()[0]
    deep = np.stack([stack[0], *[stack.mean(axis=0)] * 4, stack[1], stack[2]])
    result = ff.fuse(deep, method=method)
    jump = np.abs(np.diff(result.height, axis=1)) > 3
    assert jump.any()
    assert np.median(result.confidence[:, 1:][jump]) < 0.5 * np.quantile(result.confidence, 0.8)
