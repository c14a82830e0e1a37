from pathlib import Path

import numpy as np
import pytest
from simulation.sheets import two_sheets

import napari_focus_fusion as ff


def test_a_dictionary_is_taught_and_projects_a_batch(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sheets = two_sheets("mesh", "granules", size=160)
    for name, height in [("this", sheets.wanted), ("other", sheets.other)]:
        Path(name).mkdir()
        for number, crop in enumerate(sheets.crops(height)):
            ff.write_image(crop, f"{name}/{number}.tif", axes="YX")
    assert "right on held-out" in command("train", "this", "--ignore", "other", "-o", "d.npz").out
    Path("in").mkdir()
    ff.write_image(sheets.stack, "in/a.tif", axes="ZYX")
    words = ["batch", "in", "-o", "out", "--dictionary", "d.npz", "--sheet", 32, "--thickness", 3]
    assert "1 done" in command(*words).out
    assert "1 skipped" in command(*words).out
    found = np.asarray(ff.read_stack("out/a.tif"))
    expected = ff.project(sheets.stack, sheets.wanted, thickness=3)
    assert np.corrcoef(found.ravel(), expected.ravel())[0, 1] > 0.95


@pytest.mark.parametrize("name", ["flat.tif", "flat.ome.tif", "flat.ome.zarr"])
def test_a_flattened_stack_is_written_with_its_z_step(command, sharp, name):
    words = ["--thickness", 3, "--offset", -1, "--reduce", "none", "--z-step", 2]
    assert command("fuse", "stack.tif", "-o", name, "--sheet", 16, *words).status == 0
    flat = ff.read_stack(name)
    assert (flat.axes, flat.shape[0], flat.calibration.scale["Z"]) == ("ZYX", 3, 2)
    np.testing.assert_allclose(flat[2], sharp, atol=2)
    assert ff.load_settings(name) == ff.FusionSettings(
        sheet=16, thickness=3, offset=-1, reduce="none"
    )


def test_bad_slabs_are_refused(command, sharp):
    words = ["fuse", "stack.tif", "-o", "a.tif"]
    assert "--offset has 2 numbers" in command(*words, "--offset", "0,3").err
    assert "--offset must be" in command(*words, "--offset", "up").err
    assert "--reduce max" in command(*words, "--reduce", "none", "--figure", "f.png").err
