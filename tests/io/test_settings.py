import json
from pathlib import Path

import numpy as np
import pytest

import napari_focus_fusion as ff
from napari_focus_fusion.core.settings import FusionSettings
from napari_focus_fusion.io.read_options import ReadOptions
from napari_focus_fusion.io.settings import load_input, load_settings, save_settings
from napari_focus_fusion.io.writing import write_image

KEPT = Path(__file__).parent / "files" / "settings-v1.json"
KEPT_SETTINGS = FusionSettings(ff.NDCNP(radius=8), 1, "similarity", True, "smooth", "near", (0, 7))


def test_version_1_is_read():
    assert load_settings(KEPT) == KEPT_SETTINGS
    assert load_input(KEPT) == ((), ReadOptions("é_z{z}_c{c}.tif", "ZCYX"))


def test_settings_survive_a_file_with_their_own_dictionary(tmp_path):
    dictionary = ff.Dictionary(np.random.default_rng(0).random((64, 5)))
    settings = FusionSettings(ff.CNNSR(dictionary=dictionary, eta=0.1), focus_channel="each")
    save_settings(settings, tmp_path / "a.json")
    assert load_settings(tmp_path / "a.json") == settings
    with pytest.raises(ff.FusionError, match="exists already"):
        save_settings(settings, tmp_path / "a.json")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    text = json.dumps(json.loads(KEPT.read_text()), ensure_ascii=False, indent="\t")
    (tmp_path / "a.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert load_settings(tmp_path / "a.json") == KEPT_SETTINGS
    assert load_input(tmp_path / "a.json") == load_input(KEPT)


def test_a_file_in_a_code_page_is_refused_and_not_guessed(tmp_path):
    (tmp_path / "a.json").write_bytes('{"input": {"pattern": "é{z}.tif"}}'.encode("cp1252"))
    with pytest.raises(ff.FusionError, match="Save it as UTF-8"):
        load_input(tmp_path / "a.json")


def test_values_typed_by_hand_are_understood(tmp_path):
    typed = {"method": " NDCNP ", "parameters": {"radius": "8"}, "exclude": [1.0]}
    (tmp_path / "a.json").write_text(json.dumps(typed))
    assert load_settings(tmp_path / "a.json") == FusionSettings(ff.NDCNP(radius=8), exclude=[1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"blend": "smooth",\n}', "line [23]"),
        ("", "not valid JSON"),
        ("[]", "not a settings file"),
        ("[" * 100_000, "not a settings file"),
        ('{"exclude": [' + "9" * 5000 + "]}", "not a settings file"),
        ('{"parameters": {"eta": ' + "9" * 400 + "}}", "eta must be a number"),
        ('{"blnd": "smooth"}', "no setting 'blnd'"),
        ('{"blend": "soft"}', "blend must be one of"),
        ('{"blend": "smooth", "blend": "select"}', "two values"),
        ('{"settings_version": 99}', "version 99"),
        ('{"input": {"pattern": 3}}', "pattern must be text"),
        ('{"input": {"paths": 3}}', '"input" must look like'),
        ('{"input": {"pixelsize": 3}}', "no .* 'pixelsize'"),
        ('{"z_step": 0}', "z_step must be a number"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(ff.FusionError, match=rf"a\.json.*{message}"):
        [load(tmp_path / "a.json") for load in (load_settings, load_input)]


def test_settings_of_another_bundled_dictionary_warn(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"dictionary_hash": "0123"}))
    with pytest.warns(ff.FusionWarning, match="another dictionary"):
        load_settings(tmp_path / "a.json")


def test_a_result_holds_its_settings_and_inputs(tmp_path, focal_stack):
    write_image(focal_stack, tmp_path / "in.tif", axes="TYX")
    stack = ff.read_stack(tmp_path / "in.tif", axes="ZYX")
    ff.write_result(ff.fuse(stack, prefer="far"), tmp_path / "a.png", source=stack)
    assert load_settings(tmp_path / "a.png") == FusionSettings(prefer="far")
    assert load_input(tmp_path / "a.png") == ((str(tmp_path / "in.tif"),), ReadOptions(None, "ZYX"))
    with pytest.raises(ff.FusionError, match="does not say how it was made"):
        load_settings(tmp_path / "in.tif")


@pytest.mark.parametrize(
    "entry", ['"settings_version": {}', '"exclude": [{}]', '"input": {{"z_step": {}}}']
)
def test_a_number_of_absurd_length_is_a_plain_error(tmp_path, entry):
    (tmp_path / "a.json").write_text("{" + entry.format("9" * 5000) + "}")
    with pytest.raises(ff.FusionError):
        load_settings(tmp_path / "a.json")
