"""What the manual of 0.1.0 shows keeps working.

`released/` holds that manual's examples word for word, and the names, arguments and flags that it
mentions. Nothing else is promised. The console examples run in `widgets/test_tutorial.py`.
"""

import inspect
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from scipy.ndimage import gaussian_filter
from simulation.sheets import two_sheets

import napari_focus_fusion as ff
from napari_focus_fusion.cli import main
from napari_focus_fusion.cli.commands import focus_fusion

KEPT = Path(__file__).parent / "released"
SURFACE = json.loads((KEPT / "surface-0.1.0.json").read_text("utf-8"))
EXAMPLES = (KEPT / "examples-0.1.0.txt").read_text("utf-8")


@pytest.mark.parametrize("name", SURFACE["names"])
def test_a_released_name_keeps_its_members_and_parameters(name):
    found, released = getattr(ff, name), SURFACE["names"][name]
    members = {*dir(found), *getattr(found, "__dataclass_fields__", ())}
    assert set(released.get("members", ())) <= members
    positional, keywords = released.get("positional", []), released.get("keyword", [])
    if positional or keywords:
        signature = inspect.signature(found)
        assert list(signature.parameters)[: len(positional)] == positional
        signature.bind(*positional, **dict.fromkeys(keywords))


@pytest.mark.parametrize("command", SURFACE["flags"])
def test_a_released_command_keeps_its_flags(command):
    parameters = focus_fusion.commands[command].params
    now = {
        flag: p.is_flag for p in parameters for flag in p.opts + p.secondary_opts if flag[0] == "-"
    }
    assert SURFACE["flags"][command].items() <= now.items()


@pytest.fixture
def sharp(tmp_path, monkeypatch):
    """Work among the files that the examples name. The second of three planes is this one."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(KEPT.parents[1] / "sample_data", "sample_data")
    picture = (
        np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8).repeat(2, 0).repeat(2, 1)
    )
    stack = np.stack([gaussian_filter(picture, abs(z - 1) * 2) for z in range(3)])
    names = ["planes/z{z}.png", "other/z{z}.png", "photos/{z}.jpg", "sharp/{z}.png"]
    names += [f"{top}/ZStep_{{z}}/aMix_E07_s1_w{c}.tif" for top in ("plate", "well") for c in "12"]
    for name in names:
        for z, plane in enumerate(stack):
            Path(name.format(z=z)).parent.mkdir(parents=True, exist_ok=True)
            ff.write_image(plane, name.format(z=z), axes="YX")
    ff.write_image(np.stack([stack, stack], axis=1), "cells.ome.tif", axes="ZCYX")
    ff.write_image(stack, "part.ome.tif", axes="ZYX")
    with tifffile.TiffWriter("slide.ome.tif") as slide:
        for name in ("overview", "A1"):
            slide.write(stack, photometric="minisblack", metadata={"axes": "ZYX", "Name": name})
    return picture


def examples(language):
    return re.findall(rf"^# (\S+)\n```{language}\n(.*?)```", EXAMPLES, re.S | re.M)


@pytest.fixture(scope="module")
def sheets():
    return two_sheets("mesh", "granules", seed=0, size=96)


def runnable(example):
    """The same lines for a TIFF file. No library writes LIF; `io/sources` tests read real ones."""
    return example.replace("slide.lif", "slide.ome.tif")


@pytest.mark.parametrize(("page", "code"), examples("python"), ids=lambda text: text[:16])
def test_a_released_python_example_runs(sharp, sheets, page, code):
    names = {"ff": ff, "stack": ff.read_stack("planes")}
    if page == "teaching.md":
        names["stack"] = ff.read_stack("cells.ome.tif")
        names["junction_crops"] = sheets.crops(sheets.wanted)
        names["cuticle_crops"] = sheets.crops(sheets.other)
    exec(runnable(code), names)
    if "result" in names:
        assert np.ptp(names["result"].image) > 0


def test_the_released_commands_run(sharp, sheets):
    for folder, sheet in [("junctions", sheets.wanted), ("cuticle", sheets.other)]:
        Path(folder).mkdir()
        for number, crop in enumerate(sheets.crops(sheet)):
            ff.write_image(crop, f"{folder}/{number}.tif", axes="YX")
    Path("wings").mkdir()
    shutil.copy("cells.ome.tif", "wings")
    for line in [line for _, code in examples("sh") for line in runnable(code).splitlines()]:
        words = shlex.split(line)[1:]
        if words[0] == "train":  # The defaults take a minute.
            words += ["--atoms", "16", "--patches", "200", "--rounds", "2"]
        if words != ["demo"]:  # It opens a window.
            output = Path(words[words.index("-o") + 1] if "-o" in words else "none")
            shutil.rmtree(output) if output.is_dir() else output.unlink(missing_ok=True)
            assert main(words) == 0, line
    np.testing.assert_array_equal(ff.read_stack("again.tif"), sharp)
