import json
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage
from simulation.sheets import two_sheets

import napari_focus_fusion as ff

KEPT = Path(__file__).parent / "data" / "format-2.npz"


def on_sheet(woven, height, dictionary):
    found = ff.fuse(woven.stack, method=ff.CNNSR(dictionary=dictionary)).height
    return np.mean((abs(found - height) <= 1.5)[abs(woven.wanted - woven.other) >= 4])


def test_a_taught_dictionary_finds_the_dim_sheet_in_another_stack(woven, taught):
    assert on_sheet(woven, woven.wanted, None) < 0.5
    assert on_sheet(woven, woven.wanted, taught) > 0.95
    assert taught.lesson.accuracy > 0.9


def test_the_lesson_can_be_turned_round_and_brightness_does_not_matter(woven, crops):
    mesh, granules = crops
    other = ff.train_dictionary(
        [c / 1e12 for c in granules], ignore=[c * 1e20 + 1e25 for c in mesh]
    )
    assert on_sheet(woven, woven.other, other) > 0.95


def test_teaching_does_not_depend_on_workers(crops, taught):
    assert ff.train_dictionary(crops[0], ignore=crops[1], workers=1) == taught


def test_kept_files_of_format_2_still_find_their_sheet(woven):
    kept = ff.Dictionary.load(KEPT)
    assert (kept.parameters["name"], kept.lesson.scales[0].wanted) == ("mesh", 16)
    assert on_sheet(woven, woven.wanted, kept) > 0.9
    assert ff.load_settings(KEPT.with_name("settings-taught-v2.json")) == ff.FusionSettings(
        ff.CNNSR(dictionary=kept),
        align="none",
        match_exposure=False,
        sheet=32,
        thickness=3,
        offset=(0, 2.5),
        reduce="mean",
    )


def test_bad_counter_examples_are_refused(crops, taught):
    with pytest.raises(ff.FusionError, match="counter-examples are flat"):
        ff.train_dictionary(crops[0], ignore=[np.ones((40, 40))])
    with pytest.raises(ff.FusionError, match="at least 16 × 16"):
        ff.train_dictionary(crops[0], ignore=crops[1][0][:8])
    with pytest.raises(ff.FusionError, match="no counter-examples"):
        ff.train_dictionary(crops[0], ignore=[])
    with pytest.raises(ff.FusionError, match="paper's rules"):
        ff.CNNSR(dictionary=taught, rules="paper")


def test_the_lesson_survives_files_and_settings(taught, tmp_path):
    taught.save(tmp_path / "d.npz")
    assert ff.Dictionary.load(tmp_path / "d.npz").lesson == taught.lesson
    settings = ff.FusionSettings(ff.CNNSR(dictionary=taught), sheet=32, offset=(0, -1.5))
    ff.save_settings(settings, tmp_path / "s.json")
    assert ff.load_settings(tmp_path / "s.json") == settings
    assert taught != ff.Dictionary(taught.atoms)


def test_a_changed_lesson_is_noticed(taught):
    record = json.loads(json.dumps(taught.to_dict()))
    record["lesson"]["scales"][0]["bias"] += 1
    with pytest.raises(ff.FusionError, match="damaged"):
        ff.Dictionary.from_dict(record)


def test_a_channel_is_not_inverted_to_match_a_clearer_one(woven, taught):
    negative = 4200 - ndimage.gaussian_filter(woven.stack, (0, 0.6, 0.6))
    method = ff.CNNSR(dictionary=taught)
    both = ff.fuse(
        np.stack([negative, woven.stack], 1), axes="ZCYX", method=method, focus_channel=1
    )
    np.testing.assert_array_equal(both.height, ff.fuse(woven.stack, method=method).height)


@pytest.mark.filterwarnings("ignore::napari_focus_fusion.FusionWarning")
def test_of_two_channels_the_one_with_the_taught_texture_decides(woven, taught):
    other = two_sheets("granules", "granules", seed=5, size=160).stack
    stack = np.stack([10 * other, woven.stack], axis=1)
    result = ff.fuse(stack, axes="ZCYX", method=ff.CNNSR(dictionary=taught))
    assert np.mean(abs(result.height - woven.wanted) <= 1.5) > 0.95


@pytest.mark.filterwarnings("ignore::napari_focus_fusion.FusionWarning")
def test_layers_does_not_bring_the_ignored_layer_back(woven, taught):
    method = ff.CNNSR(dictionary=taught)
    smooth, layers = (ff.fuse(woven.stack, method=method, blend=b) for b in ("smooth", "layers"))
    assert np.corrcoef(smooth.image.ravel(), layers.image.ravel())[0, 1] > 0.95
