import numpy as np
import pytest
from scipy import ndimage
from simulation import simulate

import napari_focus_fusion as ff
from napari_focus_fusion.core.heights import physical_height
from napari_focus_fusion.core.stack.calibration import Calibration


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
    deep = deep + np.random.default_rng(0).normal(0, 1, deep.shape)
    result = ff.fuse(deep, method=method)
    jump = np.abs(np.diff(result.height, axis=1)) > 3
    assert jump.any()
    assert np.median(result.confidence[:, 1:][jump]) < 0.5 * np.quantile(result.confidence, 0.8)


def test_a_finely_stepped_scan_is_trusted_as_much_as_a_coarse_one():
    rng = np.random.default_rng(0)
    sharp = ndimage.gaussian_filter(rng.normal(0, 60, (128, 128)), 0.7)
    blurred = np.stack([ndimage.gaussian_filter(sharp, s) for s in np.arange(0, 6, 0.05)])
    height = 20 + np.indices(sharp.shape)[1] / 6
    levels = (np.minimum(3 * abs(z - height), 119).astype(int) for z in range(64))
    stack = np.stack([np.take_along_axis(blurred, level[None], 0)[0] for level in levels])
    stack += rng.normal(100, 4, stack.shape)
    fine, coarse = (np.mean(ff.fuse(stack[::step]).confidence >= 0.5) for step in (1, 4))
    assert fine > 0.95 * coarse > 0.85


@pytest.mark.parametrize("exclude", [(), (4,)])
def test_a_peak_is_fitted_at_the_true_positions(exclude):
    z = np.array([0, 1.5, 2.5, 5, 6, 7.5, 11, 12])
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 60, (64, 64)), 0.7)

    class Uneven(np.ndarray):
        axes, calibration = "ZYX", Calibration(scale={"Z": 1.5}, z_positions=tuple(-z))

    stack = 100 + np.multiply.outer(np.exp(-((z - 5.6) ** 2) / 6), texture)
    result = ff.fuse(stack.view(Uneven), exclude=exclude)
    assert np.median(physical_height(result.height, result.calibration)) == pytest.approx(
        -5.6, abs=0.1
    )
