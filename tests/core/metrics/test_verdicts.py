import os
import warnings
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import napari_focus_fusion as ff
from napari_focus_fusion.core.metrics import METRICS
from napari_focus_fusion.core.metrics.verdicts import BASELINES, LEADING, verdict, winners
from napari_focus_fusion.core.stack.stack import ArrayStack


def test_erased_beads_win_nothing_though_they_resemble_the_planes():
    rng = np.random.default_rng(0)
    beads = np.zeros((160, 160))
    beads[20::50, 20::50] = 4000
    clean = np.stack([ndimage.gaussian_filter(beads, sigma) for sigma in (1, 5, 9, 13)])
    stack = clean + rng.normal(100, 2, clean.shape)
    names = [*LEADING, "psnr", "ssim"]
    kept, erased = (
        ff.evaluate(stack, image, None, names) for image in (clean[0] + 100, stack[2:].mean(0))
    )
    assert all(erased[name] > kept[name] for name in ("psnr", "ssim"))
    assert [winners(name, [kept, erased]) for name in names] == [[0], [0], [0], [], []]
    assert (verdict(kept), verdict(erased)) == ("keeps detail", "loses most detail")


def test_the_method_that_erases_real_beads_wins_nothing():
    if not (folder := Path(os.environ.get("FOCUS_FUSION_DATA", ""), "stacks/beads")).is_dir():
        pytest.skip("FOCUS_FUSION_DATA does not name the public data")
    stack = np.asarray(ff.read_stack(folder))[:, 0]
    with warnings.catch_warnings(action="ignore"):
        images = [ff.fuse(stack, method=name).image for name in ("cnnsr", "cnnsr-paper")]
    scores = [ff.evaluate(stack, image, None, [*LEADING, "psnr", "q_mi"]) for image in images]
    assert not any(1 in winners(name, scores) for name in scores[0])
    assert verdict(scores[1]).startswith("loses most detail")


def test_false_edges_are_named_and_a_reference_is_believed():
    seamy = {"false_edges": 40.0, "strong_detail": 0.99, "mse": 1.0}
    clean = {"false_edges": 0.2, "strong_detail": 0.98, "mse": 2.0}
    assert verdict(seamy) == "adds false edges"
    assert (winners("false_edges", [seamy, clean]), winners("mse", [seamy, clean])) == ([1], [0])
    assert set(LEADING) <= set(METRICS)


def test_baselines_follow_the_axes_and_choose_a_plane_for_each_time():
    series = np.full((2, 3, 16, 16), 50, np.uint8)
    series[0, 2], series[1, 0] = np.random.default_rng(0).integers(0, 99, (2, 16, 16))
    made = {name: flatten(ArrayStack(series, "TZYX"), None) for name, flatten in BASELINES.items()}
    np.testing.assert_array_equal(made["maximum"], series.max(1))
    np.testing.assert_array_equal(made["mean"], series.mean(1).round())
    np.testing.assert_array_equal(made["best plane"], series[[0, 1], [2, 0]])
    assert {image.dtype for image in made.values()} == {series.dtype}
