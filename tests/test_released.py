"""What release 0.1.0 offered keeps working. The files in `released/` are never edited."""

import inspect
import json
import re
import shlex
import shutil
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import napari_focus_fusion as ff
from napari_focus_fusion.cli import main
from napari_focus_fusion.cli.app import commands_for

KEPT = Path(__file__).parent / "released"
SURFACE = json.loads((KEPT / "surface-0.1.0.json").read_text("utf-8"))
EXAMPLES = (KEPT / "examples-0.1.0.txt").read_text("utf-8")


@pytest.mark.parametrize("name", SURFACE["names"])
def test_a_released_name_keeps_its_members_and_parameters(name):
    found, released = resolve_name(f"napari_focus_fusion{name}"), SURFACE["names"][name]
    members = {*dir(found), *getattr(found, "__dataclass_fields__", ())}
    assert set(released.get("members", ())) <= members
    if "parameters" not in released:
        return
    now = inspect.signature(found).parameters
    for place, (parameter, kind, default) in enumerate(released["parameters"]):
        assert kind != "positional" or list(now)[place] == parameter
        assert parameter in now
        assert default is None or repr(now[parameter].default) == default
    known = [parameter for parameter, _, _ in released["parameters"]]
    assert all(
        p.default is not p.empty or p.kind == p.VAR_KEYWORD
        for p in now.values()
        if p.name not in known
    )


@pytest.mark.parametrize("command", SURFACE["flags"])
def test_a_released_command_keeps_its_flags(command):
    parameters = commands_for([command]).commands[command].params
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
    return picture


def examples(language):
    return re.findall(rf"^# (\S+)\n```{language}\n(.*?)```", EXAMPLES, re.S | re.M)


@pytest.mark.parametrize(("page", "code"), examples("python"), ids=lambda text: text[:16])
def test_a_released_python_example_runs(sharp, page, code):
    names = {"ff": ff, "stack": ff.read_stack("planes")}
    exec(code, names)
    if "result" in names:
        assert np.ptp(names["result"].image) > 0


def test_the_released_commands_run(sharp):
    lines = [line for _, code in examples("sh") for line in code.splitlines()]
    for line in lines:
        words = shlex.split(line)[1:]
        if words[0] == "train":  # The defaults take a minute.
            words += ["--atoms", "16", "--patches", "200", "--rounds", "2"]
        if words != ["demo"]:  # It opens a window.
            output = Path(words[words.index("-o") + 1] if "-o" in words else "none")
            shutil.rmtree(output) if output.is_dir() else output.unlink(missing_ok=True)
            assert main(words) == 0, line
    np.testing.assert_array_equal(ff.read_stack("again.tif"), sharp)
