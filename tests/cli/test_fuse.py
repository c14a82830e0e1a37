import gc
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from scipy.ndimage import gaussian_filter

import napari_focus_fusion as ff
from napari_focus_fusion.core.settings import FusionSettings
from napari_focus_fusion.core.stack.calibration import Calibration
from napari_focus_fusion.io import writing
from napari_focus_fusion.io.read_options import ReadOptions
from napari_focus_fusion.io.settings import command_line, load_input, load_settings
from napari_focus_fusion.io.writing import write_image

OWN = ff.Dictionary(np.random.default_rng(0).random((64, 12)))


def read(path):
    return ff.read_stack(path)[...]


def test_a_shells_list_gives_the_image_and_its_maps(command, sharp):
    maps = ["--index-map", "i.png", "--height-map", "h.tif", "--confidence-map", "c.tif"]
    outcome = command("fuse", *sorted(Path("planes").iterdir()), "-o", "é 細胞 [1].tif", *maps)
    assert (outcome.status, "h.tif (unit: plane)" in outcome.out) == (0, True)
    np.testing.assert_array_equal(read("é 細胞 [1].tif"), sharp)
    assert np.unique(read("i.png")) == [2]
    result = ff.fuse(read("stack.tif"))
    np.testing.assert_array_equal(read("h.tif"), result.height)
    np.testing.assert_array_equal(read("c.tif"), result.confidence)


@pytest.mark.parametrize(
    "settings",
    [
        FusionSettings(),
        FusionSettings("cnnsr-paper", blend="smooth", match_exposure=True),
        FusionSettings(ff.CNNSR(dictionary=OWN, alpha1=1e-7, rectify=False), "each", prefer="far"),
        FusionSettings(ff.NDCNP(radius=4, laplacian=False), 0, "translation", exclude=(0, 3)),
    ],
)
def test_command_line_repeats_its_settings(command, sharp, settings):
    OWN.save("-own.npz")
    shutil.copytree("planes", "-my planes")
    words = command_line(
        settings, "-my planes", "-a.tif", "ZYX", pattern="z{z}.png", dictionary="-own.npz"
    )
    assert (words[0], command(*words[1:]).status) == ("focus-fusion", 0)
    assert load_settings("-a.tif") == settings
    assert load_input("-a.tif") == (
        (str(Path("-my planes").absolute()),),
        ReadOptions("z{z}.png", "ZYX"),
    )


def test_a_result_alone_repeats_itself(command, sharp):
    options = ["--pattern", "z1{z}.png", "-p", "eta=0.1", "--blend", "smooth"]
    command("fuse", "planes", "-o", "a.tif", *options)
    assert command("fuse", "--settings", "a.tif", "-o", "b.tif").status == 0
    assert Path("a.tif").read_bytes() == Path("b.tif").read_bytes()


def test_options_override_saved_settings(command, sharp):
    options = ["--match-exposure", "--prefer", "near", "--exclude", "0-1", "-p", "rho=2"]
    command("fuse", "planes", "-o", "a.tif", "--save-settings", "a.json", *options)
    command("fuse", "stack.tif", "-o", "b.tif", "--settings", "a.json", "--no-match-exposure")
    wanted = FusionSettings(ff.CNNSR(rho=2), match_exposure=False, prefer="near", exclude=(0, 1))
    assert load_settings("b.tif") == wanted


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("nothing.tif -o a.tif", "There is no file"),
        ("planes/z8.png -o a.tif", "one plane"),
        ("-o a.tif", "INPUT"),
        ("stack.tif -o planes/z8.png", "with --overwrite"),
        ("planes -o planes/z8.png --overwrite", "is an input"),
        ("stack.tif -o a.tif --save-settings stack.tif --overwrite", "is an input"),
        ("stack.tif -o a.tif --height-map h.png", "h.tif"),
        ("stack.tif -o a.tif --axes TYX", "pass --axes ZYX"),
        ("stack.tif -o a.tif --method best", "'cnnsr'"),
        ("stack.tif -o a.tif -p radius=3", "alpha1"),
        ("stack.tif -o a.tif -p iterations=1.5", "whole number"),
        ("stack.tif -o a.tif -p rectify=maybe", "True or False"),
        ("stack.tif -o a.tif --method ndcnp --dictionary d.npz", "no dictionary"),
        ("stack.tif -o a.tif --dictionary stack.tif", "stack.tif"),
        ("stack.tif -o a.tif --focus-channel 3", "--focus-channel 3"),
        ("stack.tif -o a.tif --focus-channel red", "all or each"),
        ("stack.tif -o a.tif --exclude 9", "0 to 3"),
        ("stack.tif -o a.tif --exclude 0-99999999", "0,7,10-12"),
        ("stack.tif -o a.tif --settings nothing.json", "nothing.json"),
        ("stack.tif -o a.tif --workers 0", "--workers"),
        ("stack.tif -o a.tif --scheduler no-such-scheme://", "Cannot reach"),
    ],
)
def test_bad_input_is_explained_before_any_work(command, sharp, monkeypatch, words, message):
    monkeypatch.setattr(writing, "fuse", lambda *_, **__: pytest.fail("the work began"))
    before = sorted(Path().rglob("*"))
    outcome = command("fuse", *words.split())
    assert outcome.status in (1, 2)
    assert message in outcome.err
    assert sorted(Path().rglob("*")) == before


def test_a_mistake_in_a_settings_file_is_explained_by_its_keys(command, sharp):
    Path("a.json").write_text('{"settings_version": 1, "exposure": true}')
    outcome = command("fuse", "stack.tif", "-o", "a.tif", "--settings", "a.json")
    assert "match_exposure" in outcome.err


def test_four_planes_saved_as_colour_get_the_advice_that_fuses_them(command, sharp):
    tifffile.imwrite("four.tif", read("stack.tif"), photometric="rgb", planarconfig="separate")
    assert "--axes ZYX" in command("fuse", "four.tif", "-o", "a.tif").err
    command("fuse", "four.tif", "-o", "a.tif", "--axes", "ZYX")
    np.testing.assert_array_equal(read("a.tif"), sharp)


def test_a_warning_is_one_plain_line(command, sharp):
    shutil.copy("planes/z9.png", "planes/overview.png")
    outcome = command("fuse", "planes", "-o", "a.tif")
    (line,) = [line for line in outcome.err.splitlines() if not line.startswith("Compiling")]
    assert (outcome.status, line[:9], "overview.png" in line) == (0, "Warning: ", True)


def test_a_terminal_gets_a_progress_bar(command, sharp, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "100%" in command("fuse", "stack.tif", "-o", "a.tif").err


def test_a_failed_connection_does_not_become_the_default_scheduler(command, sharp):
    distributed = pytest.importorskip("distributed")
    gc.disable()  # Collecting the half-made client would hide it.
    try:
        outcome = command("fuse", "stack.tif", "-o", "a.tif", "--scheduler", "no-such-scheme://")
        assert "Cannot reach" in outcome.err
        with pytest.raises(ValueError, match="No clients found"):
            distributed.default_client()
    finally:
        gc.enable()


def test_a_cluster_gives_the_same_files_and_warnings(command, sharp):
    distributed = pytest.importorskip("distributed")
    texture = sharp.repeat(2, axis=0).repeat(2, axis=1)
    series = np.array(
        [[gaussian_filter(texture, abs(z - best)) for z in range(8)] for best in (3, 8)]
    )
    calibration = Calibration(scale={"Z": 2.0}, units={"Z": "µm"})
    write_image(series, "series.tif", axes="TZYX", calibration=calibration)
    command("fuse", "series.tif", "-o", "a.tif", "--height-map", "ha.tif")
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    options["scheduler_kwargs"] = {"dashboard": False}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster:
        words = ["-o", "b.tif", "--height-map", "hb.tif", "--scheduler", cluster.scheduler_address]
        outcome = command("fuse", "series.tif", *words)
        tasks_run = cluster.scheduler.n_tasks
    assert (outcome.status, tasks_run > 0, "last plane" in outcome.err) == (0, True, True)
    for names in (("a.tif", "b.tif"), ("ha.tif", "hb.tif")):
        here, there = map(ff.read_stack, names)
        np.testing.assert_array_equal(here[...], there[...], strict=True)
        assert here.calibration == there.calibration
        made_here, made_there = map(ff.read_provenance, names)
        assert made_here["summary"] in outcome.out
        assert made_here == made_there


def test_a_file_name_is_never_taken_for_an_option(command, sharp):
    outcome = command("fuse", "run_match_exposure.tif", "-o", "out.tif")
    assert (outcome.status, "run_match_exposure.tif" in outcome.err) == (1, True)
