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
    assert [winners(name, [kept, erased]) for name in names] == [[0]] * 4 + [[], []]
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


def only_the_first_wins(stack, *images):
    """The verdicts on images of which the first is the one clean fusion."""
    scores = [ff.evaluate(stack, image, None, [*LEADING, "detail_kept"]) for image in images]
    assert [winners(name, scores) for name in scores[0]] == [[0]] * len(LEADING) + [[]]
    return [verdict(each) for each in scores]


@pytest.mark.parametrize("magnified", [1, 4])
def test_a_plane_loses_though_it_has_all_of_the_strongest_detail(magnified):
    rng = np.random.default_rng(0)
    left = np.arange(96 * magnified) < 64 * magnified
    truth = ndimage.zoom(rng.normal(0, 1, (96, 96)), magnified) * np.where(left, 40, 15) + 128
    soft = ndimage.gaussian_filter(truth, 3 * magnified)
    stack = np.stack([np.where(left, truth, soft), np.where(left, soft, truth)])
    stack += rng.normal(0, 1, stack.shape)
    fused = np.where(left, *stack)
    assert only_the_first_wins(stack, fused, stack[0]) == ["keeps detail", "partly blurred"]
    assert ff.evaluate(stack, stack[0], None, "blurred_area")["blurred_area"] == pytest.approx(
        100 / 3, abs=6
    )


def with_halos(stack, sharp):
    """The sharp plane on and near its edges, and the last plane's glow on the smooth ground."""
    grey = sharp.reshape(*sharp.shape[:2], -1).mean(axis=2)
    edges = ndimage.gaussian_gradient_magnitude(grey, 1)
    near = ndimage.binary_dilation(edges > 0.1 * edges.max(), iterations=6)
    share = ndimage.gaussian_filter(near * 1.0, 3).reshape(grey.shape + (1,) * (sharp.ndim - 2))
    return share * sharp + (1 - share) * stack[-1]


def test_a_smooth_halo_loses_though_its_glow_is_noisy():
    rng = np.random.default_rng(0)
    truth = np.full((192, 192), 10.0)
    truth[60:130, 70:120] = 2000
    stack = rng.poisson([ndimage.gaussian_filter(truth, sigma) for sigma in (0.7, 8, 20)]) * 1.0
    haloed = with_halos(stack, stack[0])
    assert only_the_first_wins(stack, stack[0], haloed) == ["keeps detail", "adds halos"]
    found = ff.quality_map(stack, haloed, "halos")
    assert found[40:150, 50:140].sum() > 0.9 * found.sum() > 0


def test_real_halos_and_a_real_unfused_plane_lose(data_dir):
    stack, truth = (
        np.asarray(ff.read_stack(data_dir / f"real/lettering{end}.tif")) for end in ("", "_truth")
    )
    verdicts = only_the_first_wins(stack, truth, with_halos(stack, truth))
    assert verdicts == ["keeps detail", "adds halos"]
    pair = np.asarray(ff.read_stack([data_dir / f"pairs/lytro/05_{side}.png" for side in "ab"]))
    fused, *planes = only_the_first_wins(pair, ff.fuse(pair, blend="smooth").image, *pair)
    assert fused == "keeps detail"
    assert fused not in planes


def test_false_edges_are_named_and_a_reference_is_believed():
    clean = {"blurred_area": 0, "halos": 0, "false_edges": 0.2, "strong_detail": 0.98, "mse": 2.0}
    seamy = clean | {"false_edges": 40.0, "strong_detail": 0.99, "mse": 1.0}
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
