import json
import sys
from pathlib import Path

import numpy as np
import pytest
from simulation import simulate

import napari_focus_fusion as ff
from napari_focus_fusion.core.metrics.verdicts import LEADING
from napari_focus_fusion.io.settings import load_settings
from napari_focus_fusion.io.writing import write_image


def test_version(command):
    assert command("--version")[:2] == (0, f"focus-fusion {ff.__version__}\n")


def test_a_batch_names_its_failure_and_exits_with_an_error(command, sharp):
    Path("broken.tif").write_bytes(Path("stack.tif").read_bytes()[:5000])
    Path("a.json").write_text('{"prefer": "far"}')
    words = ["batch", ".", "-o", "out", "--settings", "a.json", "--format", "png", "--height-map"]
    outcome = command(*words)
    assert (outcome.status, "2 done, 0 skipped, 1 failed" in outcome.out) == (1, True)
    assert "broken.tif is truncated" in outcome.err
    np.testing.assert_array_equal(ff.read_stack("out/planes.png"), sharp)
    assert load_settings("out/stack.height.tif").prefer == "far"
    Path("broken.tif").unlink()
    outcome = command(*words)
    assert (outcome.status, "0 done, 2 skipped, 0 failed" in outcome.out) == (0, True)


def test_train_takes_pictures_of_any_size_and_stacks(command, sharp):
    write_image(sharp[:20], "planes/small.png", axes="YX")
    words = ["train", "planes", "stack.tif", "-o", "d.npz", "--atoms", 8, "--patches", 100]
    assert command(*words, "--rounds", 2, "--seed", 3).status == 0
    dictionary = ff.Dictionary.load("d.npz")
    assert (dictionary.parameters["seed"], len(dictionary.history)) == (3, 2)
    assert "with --overwrite" in command(*words).err


def test_evaluate_prints_the_apis_scores(command, sharp):
    words = ["evaluate", "stack.tif", "--fused", "planes/z10.png", "--reference", "planes/z10.png"]
    words += ["--metric", "q_mi,mse", "--metric", "reference_psnr"]
    expected = ff.evaluate(ff.read_stack("stack.tif"), sharp, metrics=["q_mi"])
    assert json.loads(command(*words, "--json").out) == expected | {
        "mse": 0,
        "reference_psnr": None,
    }
    assert command(*words).out.splitlines()[1].split()[:3] == ["mse", "0", "lower"]


def test_evaluate_leads_with_the_safe_scores_and_says_what_each_compares(command, sharp):
    good, blank = (command("evaluate", "stack.tif", "--fused", f"planes/z{z}.png") for z in (10, 8))
    lines = {line.split()[0]: line for line in blank.out.splitlines()}
    assert list(lines)[:4] == ["blurred_area", "halos", "false_edges", "strong_detail"]
    assert "sharpest plane" in lines["halos"]
    assert "blurred ones too" in lines["psnr"]
    assert ("keeps detail" in good.err, "loses most detail" in blank.err) == (True, True)


def test_evaluate_follows_axes_that_the_format_reordered(command, sharp):
    stack = ff.read_stack("stack.tif")[...]
    series = np.array([[stack, stack // 2], [stack // 3, stack // 4]])
    write_image(series, "in.tif", axes="TCZYX")
    command("fuse", "in.tif", "--axes", "CZTYX", "-o", "a.tif")
    words = ["--axes", "CZTYX", "--fused", "a.tif", "--metric", "q_mi", "--json"]
    source = ff.read_stack("in.tif", axes="CZTYX")
    expected = ff.evaluate(source, source[:, 2], metrics=["q_mi"])
    assert json.loads(command("evaluate", "in.tif", *words).out) == expected


@pytest.mark.skipif(not sys.platform.startswith("linux"), reason="other systems have a display")
def test_the_demo_says_when_there_is_no_display(command, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    outcome = command("demo")
    assert (outcome.status, "needs a display" in outcome.err) == (1, True)


def test_the_demo_says_how_to_get_qt(command, monkeypatch):
    monkeypatch.setenv("DISPLAY", ":0")
    monkeypatch.setitem(sys.modules, "qtpy.QtWidgets", None)
    assert "napari[bermuda,pyqt6]" in command("demo").err


@pytest.mark.parametrize("crop", ["--crop", "--no-crop"])
def test_evaluate_aligns_the_planes_as_the_result_did(command, sharp, crop):
    planes = simulate("tissue", seed=1, size=200).stack[::2]
    drifting = np.stack([p[3 * z : 3 * z + 160, 2 * z : 2 * z + 160] for z, p in enumerate(planes)])
    write_image(drifting, "drifting.tif", axes="ZYXS")
    command("fuse", "drifting.tif", "-o", "out.png", "--align", "translation", crop)
    outcome = command(
        "evaluate", "drifting.tif", "--fused", "out.png", "--metric", ",".join(LEADING)
    )
    assert outcome.err.endswith("Verdict on out.png: keeps detail.\n")


@pytest.mark.parametrize("words", [(), ("fuse",), ("train",), ("evaluate",)])
def test_help_is_neither_cut_short_nor_doubled(command, words):
    usage, _, rest = command(*words, "--help").out.partition("\n")
    assert usage.count("...") == 1
    assert "...\n" not in rest
