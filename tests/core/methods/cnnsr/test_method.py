import numpy as np
import pytest
from scipy import ndimage

import napari_focus_fusion as ff
from napari_focus_fusion.core.base.run import Run
from napari_focus_fusion.core.filters import block_means
from napari_focus_fusion.core.methods.cnnsr.survey import Coder, find_bin_side
from napari_focus_fusion.core.stack.planes import GreyStack


def best_possible(scene):
    """The error of the stack's own pixels at the true height."""
    index = np.clip(scene.height.round().astype(int), 0, len(scene.stack) - 1)
    return ff.compose(scene.stack, index)


@pytest.mark.parametrize("name", ["tissue", "smooth", "cells", "fibres", "noisy"])
def test_the_result_is_as_close_to_the_truth_as_the_true_height_gives(name, scene, rms):
    truth = scene(name)
    selected, smooth = (ff.fuse(truth.stack, blend=blend).image for blend in ("select", "smooth"))
    assert rms(selected, truth.truth) < 1.02 * rms(best_possible(truth), truth.truth)
    assert rms(smooth, truth.truth) < rms(selected, truth.truth)


@pytest.mark.parametrize(("name", "most"), [("tissue", 0.2), ("smooth", 1), ("noisy", 1)])
def test_heights_are_within_a_plane(name, most, scene, rms):
    truth = scene(name)
    assert rms(ff.fuse(truth.stack).height, truth.height) < most


def test_confidence_is_high_on_cells_and_low_on_the_ground(scene):
    cells = scene("cells")
    confidence = ff.fuse(cells.stack).confidence
    assert np.median(confidence[cells.specimen]) > 0.7
    assert confidence[ndimage.distance_transform_edt(~cells.specimen) > 15].mean() < 0.05


def test_boundaries_do_not_follow_the_patch_grid():
    rng = np.random.default_rng(0)
    sharp = rng.uniform(0, 1, (128, 128))
    truth = np.hypot(*(np.indices(sharp.shape) - 61.5)) < 43
    blurred = ndimage.gaussian_filter(sharp, 2)
    result = ff.fuse([np.where(truth, blurred, sharp), np.where(truth, sharp, blurred)])
    wrong = result.index_map != truth
    assert np.abs(np.hypot(*(np.argwhere(wrong) - 61.5).T) - 43).max() < 3
    assert wrong.sum() < 0.5 * np.sum(result.stages["initial"] != truth)


@pytest.mark.parametrize("side", [1, 2, 3, 4, 8])
def test_a_chequerboard_is_detail(side):
    sharp = (np.indices((64, 128)) // side).sum(axis=0) % 2 * 200.0
    blurred, right = ndimage.gaussian_filter(sharp, 2), np.arange(128) >= 64
    result = ff.fuse([np.where(right, blurred, sharp), np.where(right, sharp, blurred)])
    assert np.mean(result.index_map == right) > 0.95


def test_without_codes_no_plane_is_preferred(scene):
    # So much sparsity leaves every code at zero.
    uncoded = ff.fuse(scene("tissue").stack, method=ff.CNNSR(alpha1=1e3))
    assert not np.asarray(uncoded.stages["activity"]).any()
    assert np.ptp(np.asarray(uncoded.stages["focus"])) == 0
    assert not uncoded.confidence.any()


def test_untaught_codes_do_no_better_than_the_energy_of_the_patches(scene, rms, monkeypatch):
    """The manual says so. Codes pay when they are taught: see sparse/test_teaching.py."""
    scenes = [scene(name) for name in ("steps", "cells", "noisy")]
    coded = [rms(ff.fuse(each.stack).image, each.truth) for each in scenes]
    monkeypatch.setattr(Coder, "__call__", lambda _, band: np.sqrt(block_means(band**2)))
    plain = [rms(ff.fuse(each.stack).image, each.truth) for each in scenes]
    assert coded != plain
    assert coded == pytest.approx(plain, rel=0.06)


def test_quiet_lowers_heavy_noise_without_shifting_the_mean(scene, rms):
    noisy = scene("noisy")
    quiet, plain = (ff.fuse(noisy.stack, method=ff.CNNSR(quiet=on)) for on in (True, False))
    assert rms(quiet.image, noisy.truth) < 0.87 * rms(plain.image, noisy.truth)
    assert quiet.image.mean() == pytest.approx(noisy.truth.mean(), rel=0.002)
    assert np.abs(quiet.index_map - plain.index_map.astype(int)).max() == 1
    np.testing.assert_array_equal(quiet.height, plain.height)


@pytest.mark.parametrize(("sigma", "side"), [(0, 1), (2.5, 2)])
def test_only_oversampled_planes_are_binned(sigma, side):
    shapes = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(1024, 1024)), 6) > 0
    planes = [ndimage.gaussian_filter(shapes.astype("f4"), sigma + blur) for blur in (4, 0, 4)]
    planes += planes[-1:] * 6  # The sharp one is not among the five that are sampled.
    with Run() as run:
        assert find_bin_side(GreyStack(planes), run) == side


@pytest.mark.parametrize(
    "options", [{"dictionary": "d.npz"}, {"rules": "mine"}, {"binning": 3}, {"alpha1": -1}]
)
def test_settings_validate_themselves(options):
    with pytest.raises(ff.FusionError, match=next(iter(options))):
        ff.CNNSR(**options)


@pytest.mark.filterwarnings("ignore::napari_focus_fusion.FusionWarning")
@pytest.mark.parametrize(
    ("folder", "targets"), [("lytro", {"q_g": 0.7915, "q_cb": 0.8073}), ("mffw", {"qabf": 0.7379})]
)
def test_the_default_reaches_its_scores_on_public_pairs(folder, targets, data_dir):
    files = sorted((data_dir / "pairs" / folder).iterdir())
    pairs = [np.asarray(ff.read_stack(files[n : n + 2])) for n in range(0, len(files), 2)]
    scores = [
        ff.evaluate(
            pair, ff.fuse(pair, align="none", match_exposure=False).image, metrics=list(targets)
        )
        for pair in pairs
    ]
    for name, target in targets.items():
        assert np.mean([score[name] for score in scores]) >= target
