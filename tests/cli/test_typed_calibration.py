import json
from pathlib import Path

import numpy as np
import pytest

import napari_focus_fusion as ff
from napari_focus_fusion.core.stack.calibration import Calibration
from napari_focus_fusion.io.settings import load_input

KEPT = Path(__file__).parents[1] / "io/files/settings-v2.json"
TYPED = {"Z": 3.0, "Y": 0.65, "X": 0.65}


def scale_of(path):
    found = ff.read_stack(path).calibration
    assert set(found.units.values()) == {"µm"}
    return dict(found.scale)


def test_what_is_typed_overrides_the_file_and_leaves_the_rest(sharp):
    recorded = Calibration({"Z": 2.0, "Y": 500.0, "X": 500.0}, {"Z": "µm", "Y": "nm", "X": "nm"})
    ff.write_image(ff.read_stack("stack.tif")[...], "a.ome.tif", axes="ZYX", calibration=recorded)
    found = ff.read_stack("a.ome.tif", pixel_size=0.65).calibration
    assert (found.scale, found.units["X"]) == (TYPED | {"Z": 2.0}, "µm")


@pytest.mark.parametrize("value", [0, -1, np.nan, "1 µm"])
def test_a_step_must_be_a_positive_number(sharp, value):
    with pytest.raises(ff.FusionError, match="z_step must be a number"):
        ff.read_stack("planes", z_step=value)


def test_flags_reach_the_heights_the_saved_settings_and_a_repeat(command, sharp):
    words = ["--pixel-size", "0.65", "--z-step", "3", "--save-settings", "a.json"]
    command("fuse", "planes", "-o", "a.tif", "--height-map", "h.tif", *words)
    np.testing.assert_allclose(ff.read_stack("h.tif"), 6, atol=0.01)
    command("fuse", "--settings", "a.tif", "-o", "b.tif")
    command("fuse", "planes", "--settings", "a.json", "--z-step", "4", "-o", "c.tif")
    assert [scale_of(f"{name}.tif") for name in "abc"] == [TYPED, TYPED, TYPED | {"Z": 4}]


def test_a_settings_file_may_also_name_them_beside_the_options(sharp):
    entries = {"pixel_size": "0.65", "z_step": 3, "blend": "smooth", "crop": True}
    entries |= {"align": "none", "match_exposure": False}  # as the kept file implies
    Path("a.json").write_text(json.dumps(entries))
    assert ff.load_settings("a.json") == ff.load_settings(KEPT)
    assert load_input("a.json") == load_input(KEPT)


def test_a_batch_is_not_skipped_when_the_calibration_is_new(command, sharp):
    words = ["batch", ".", "-o", "out", "--settings", KEPT, "--overwrite"]
    command(*words, "--z-step", "1")
    assert "2 done" in command(*words).out
    assert "2 skipped" in command(*words).out
    assert scale_of("out/stack.tif") == TYPED


def test_a_result_can_be_corrected_afterwards(sharp):
    stack = ff.read_stack("planes", pixel_size=0.65, z_step=1)
    ff.write_result(ff.fuse(stack).calibrated(z_step=3), "a.tif", height_map="h.tif", source=stack)
    np.testing.assert_allclose(ff.read_stack("h.tif"), 6, atol=0.01)
    assert (scale_of("a.tif"), load_input("a.tif").opening.z_step) == (TYPED, 3)


def test_a_batch_with_another_calibration_says_that_this_is_what_differs(sharp, command):
    assert command("batch", "planes", "-o", "out", "--z-step", 2).status == 0
    outcome = command("batch", "planes", "-o", "out", "--z-step", 3)
    assert outcome.status == 1
    assert "another pixel size or Z step" in outcome.err


def test_a_flag_can_turn_off_a_number_of_a_settings_file(sharp, command):
    ff.save_settings(ff.FusionSettings(sheet=8), "s.json")
    command("fuse", "stack.tif", "-o", "a.tif", "--settings", "s.json", "--sheet", "off")
    assert ff.read_provenance("a.tif")["sheet"] is None


def test_a_template_leaves_another_file_its_own_calibration_and_all_its_planes(sharp, command):
    own = Calibration({"Z": 2.0, "Y": 0.1, "X": 0.1}, dict.fromkeys("ZYX", "µm"))
    ff.write_image(ff.read_stack("stack.tif")[::-1], "other.tif", axes="ZYX", calibration=own)
    typed = ["--pixel-size", 0.65, "--z-step", 3, "--exclude", 1]
    command("fuse", "planes", "-o", "a.jpg", *typed)
    outcome = command("fuse", "other.tif", "--settings", "a.jpg", "-o", "b.tif")
    assert "--exclude of a.jpg belongs to its own stack" in outcome.err
    assert scale_of("b.tif") == own.scale
    np.testing.assert_array_equal(ff.read_stack("b.tif"), sharp)
    command("fuse", "--settings", "a.jpg", "-o", "c.tif")
    assert (scale_of("c.tif"), ff.read_provenance("c.tif")["exclude"]) == (TYPED, [1])
