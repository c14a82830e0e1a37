"""Files that version 1 of each format wrote. Never write them anew: add those of a new version."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import napari_focus_fusion as ff
from napari_focus_fusion.core.settings import FusionSettings
from napari_focus_fusion.core.stack.calibration import Calibration
from napari_focus_fusion.io.read_options import ReadOptions
from napari_focus_fusion.io.reading import read_provenance
from napari_focus_fusion.io.settings import load_input, load_settings

FILES = Path(__file__).parent / "files"
CALIBRATION = Calibration(
    scale={"Z": 2.5, "Y": 0.5, "X": 0.25},
    units=dict.fromkeys("ZYX", "µm"),
    translate={"Z": -5.0, "Y": 10.0, "X": 20.0},
    channel_names=("DAPI", "α-tubulin"),
    channel_colors=("#0000ff", "#00ff00"),
)
SPARSE = ff.CNNSR(dictionary=ff.Dictionary(np.eye(64)[:, 26:30]), iterations=4)
OFF = {"align": "none", "match_exposure": False}
RESULTS = {
    "result-v1.ome.tif": FusionSettings(SPARSE, focus_channel=1, exclude=(3,), **OFF),
    "result-v1.tif": FusionSettings(ff.NDCNP(radius=4), focus_channel=1, exclude=(3,), **OFF),
    "result-v1.ome.zarr": FusionSettings(
        ff.NDCNP(neuron="lif"), focus_channel=1, exclude=(3,), **OFF
    ),
}


def source():
    """ZCYX. Plane 1 wins only if channel 1 decides and plane 3 is left out."""
    y, x = np.mgrid[:16, :24] // 2
    detail = (7 * y * y + 13 * x * x + 5 * x * y) % 31 - 15
    contrasts = np.array([[0, 0], [0, 3], [8, 0], [0, 8]])
    return (128 + contrasts[..., None, None] * detail).astype(np.uint8)


@pytest.mark.parametrize("name", RESULTS)
def test_a_kept_result_opens_whole(name):
    kept = ff.read_stack(FILES / name)
    assert (kept.axes, kept.dtype, kept.calibration) == ("CYX", np.uint8, CALIBRATION)
    np.testing.assert_array_equal(kept, source()[1])
    assert read_provenance(FILES / name)["version"] == "0.1.0"
    assert read_provenance(FILES / name)["input"]["paths"] == ["stack.ome.tif"]
    assert load_input(FILES / name).opening == ReadOptions()


@pytest.mark.parametrize("name", RESULTS)
def test_a_kept_result_can_be_repeated(name):
    with pytest.warns(ff.FusionWarning, match="made by version 0.1.0"):
        settings = load_settings(FILES / name)
    assert settings == RESULTS[name]
    again = ff.fuse(source(), axes="ZCYX", **settings.keywords())
    np.testing.assert_array_equal(again.image, ff.read_stack(FILES / name))


@pytest.mark.parametrize(("name", "error"), [("result-v1.png", 0), ("result-v1.jpg", 8)])
def test_a_kept_picture_opens_with_its_calibration_and_settings(name, error):
    kept = ff.read_stack(FILES / name)
    np.testing.assert_allclose(np.asarray(kept, float), source()[1, 1], atol=error)
    assert kept.calibration == replace(CALIBRATION, channel_names=(), channel_colors=())
    with pytest.warns(ff.FusionWarning, match="made by version 0.1.0"):
        assert load_settings(FILES / name) == FusionSettings("ndcnp", exclude=(3,), **OFF)


@pytest.mark.parametrize("name", ["settings-v1.json", "settings-cnnsr-v1.json"])
def test_kept_settings_hold_every_field_of_their_version(name):
    kept = json.loads((FILES / name).read_text())
    today = load_settings(FILES / name).to_dict()
    assert kept.keys() - {"input"} <= today.keys()
    defaults = FusionSettings().to_dict()
    assert all(today[added] == defaults[added] for added in today.keys() - kept.keys())
    assert kept["parameters"] == today["parameters"]


@pytest.mark.parametrize(("version", "absent"), [(2, ("none", False)), (3, ("auto", "auto"))])
def test_options_that_a_file_leaves_out_mean_what_they_did_in_its_version(version, absent):
    settings = load_settings(FILES / f"settings-v{version}.json")
    assert (settings.align, settings.match_exposure, settings.blend) == (*absent, "smooth")


def test_no_kept_file_holds_an_absolute_path():
    for path in filter(Path.is_file, FILES.rglob("*")):
        text = path.read_bytes().replace(b"\0", b"")  # ImageJ's text is UTF-16
        assert not re.search(rb'("|&quot;)(/\w+/|[A-Z]:\\\\)', text), path
