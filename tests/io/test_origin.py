"""What a result says about its source, and how the source is found again."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import napari_focus_fusion as ff
from napari_focus_fusion.io.origin import reference
from napari_focus_fusion.io.settings import load_input, load_template


def text_of(path):
    files = sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
    return b"".join(file.read_bytes() for file in files).replace(b"\0", b"").decode("latin-1")


@pytest.fixture
def patient(tmp_path, focal_stack):
    """A folder with a stack file, a Zarr image, a folder of planes and a folder per plane."""
    folder = tmp_path / "smith"
    for z, plane in enumerate(focal_stack):
        for name in (f"biopsy/z{z}.png", f"nested/depth_{z}/a.png"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            ff.write_image(plane, folder / name, axes="YX")
    ff.write_image(focal_stack, folder / "s.tif", axes="ZYX")
    ff.write_image(focal_stack, folder / "liver.zarr", axes="ZYX")
    (tmp_path / "out").mkdir()
    return folder


def fuse_to(output, source, exclude=(), **opening):
    stack = ff.read_stack(source, **opening)
    ff.write_result(ff.fuse(stack, exclude=exclude), output, source=stack)
    return output


@pytest.mark.parametrize("ending", ["png", "jpg"])
@pytest.mark.parametrize(
    ("source", "pattern"),
    [("s.tif", None), ("biopsy", None), ("liver.zarr", None), ("nested", "depth_{z}/a.png")],
)
def test_a_picture_names_no_folder_and_its_source_is_still_found(
    patient, focal_stack, source, pattern, ending
):
    picture = fuse_to(patient.parent / f"out/a.{ending}", patient / source, pattern=pattern)
    text = text_of(picture)
    private = [patient.parent.name, "smith", "biopsy", "liver", "nested", "depth_"]
    assert [name for name in private if name in text] == []
    paths, opening = load_input(picture)
    assert paths == (str(patient / source),)
    np.testing.assert_array_equal(ff.read_stack(paths, **opening.keywords()), focal_stack)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.ome.tif", "a.zarr"])
def test_no_path_hides_in_labels_or_in_a_dictionary(patient, name):
    stack, path = ff.read_stack(patient / "s.tif"), "C:\\Users\\jones\\s.czi"
    stack.calibration = replace(stack.calibration, position_names=(path,), channel_names=(path,))
    notes = {"examples": str(patient / "crops"), "name": "smith" if "png" in name else "mine"}
    dictionary = ff.Dictionary(np.random.default_rng(0).random((64, 8)), parameters=notes)
    result = ff.fuse(stack, method=ff.CNNSR(dictionary=dictionary))
    ff.write_result(result, output := patient.parent / "out" / name, source=stack)
    text = text_of(output)
    assert ("jones" in text, patient.parent.name in text) == (False, False)
    assert ("smith" in text) == ("png" not in name)
    assert ff.load_settings(output).method.dictionary == dictionary
    assert result.provenance["parameters"]["dictionary"]["parameters"] == notes


@pytest.mark.parametrize("name", ["a.tif", "a.ome.zarr"])
def test_tiff_and_zarr_hold_the_source_relative_to_themselves(patient, name):
    result = fuse_to(patient.parent / "out" / name, patient / "biopsy")
    assert ff.read_provenance(result)["input"]["paths"] == ["../smith/biopsy"]
    assert patient.parent.name not in text_of(result)


@pytest.mark.parametrize(
    ("source", "folder", "expected"),
    [
        ("/home/ann/lab/in/s.tif", "/home/ann/lab/out", "../in/s.tif"),
        ("/home/ann/in/s.tif", "/home/ann/out", "s.tif"),
        ("/nfs/Users/ann/in/s.tif", "/nfs/out", "s.tif"),
        ("/nfs/in/s.tif", "/nfs/home/bob/out", "s.tif"),
        ("/lab/in/s.tif", "/share/out", "s.tif"),
        ("/lab/me/in/s.tif", "/lab", "s.tif"),
        ("/home/ann", "/home/ann/out", None),
    ],
)
def test_a_path_never_passes_through_a_home_or_the_root(monkeypatch, source, folder, expected):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, "/lab/me")
    assert reference(Path(source), Path(folder)) == expected


def test_a_namesake_is_passed_over_and_a_lost_source_is_asked_for(patient, focal_stack):
    picture = fuse_to(patient.parent / "out/a.png", patient / "s.tif")
    ff.write_image(~focal_stack, picture.with_name("s.tif"), axes="ZYX")
    assert load_template(picture, [])[1].paths == (str(patient / "s.tif"),)
    shutil.rmtree(patient)
    with pytest.warns(ff.FusionWarning, match="has changed since"):
        load_template(picture, [])
    picture.with_name("s.tif").unlink()
    with pytest.raises(ff.FusionError, match=r"s\.tif, is neither .* Name the stack"):
        load_template(picture, [])


@pytest.mark.parametrize("name", ["a.tif", "a.jpg"])
def test_a_template_keeps_its_calibration_and_exclusions_to_its_own_stack(
    patient, focal_stack, name
):
    result = fuse_to(patient / name, patient / "s.tif", (2,), pixel_size=9, z_step=7, axes="ZYX")
    copy = shutil.copy(patient / "s.tif", patient.parent / "copy.tif")
    for own in ([], [copy]):
        settings, (_, opening) = load_template(result, own)
        assert (settings.exclude, opening.pixel_size, opening.z_step) == ((2,), 9, 7)
    ff.write_image(~focal_stack, patient / "s.tif", axes="ZYX", overwrite=True)
    for other in (None, [patient / "liver.zarr"], [patient / "s.tif"]):
        with pytest.warns(ff.FusionWarning, match="belongs to its own stack") as warned:
            settings, (_, opening) = load_template(result, other, {"z_step": 1})
        assert [[*each.message.settings] for each in warned] == [["pixel_size"], ["exclude"]]
        assert (settings.exclude, opening.keywords()) == ((), {"axes": "ZYX"})


def test_a_setting_that_is_spelt_like_a_folder_stays_in_a_picture(patient):
    (patient / "biopsy").rename(patient / "cnp")
    stack, settings = ff.read_stack(patient / "cnp"), ff.FusionSettings(ff.NDCNP(radius=2))
    ff.write_result(ff.fuse(stack, **settings.keywords()), patient / "a.png", source=stack)
    assert ff.load_settings(patient / "a.png") == settings
