"""Kernels, and their cache on disk."""

import runpy
import sys

import pytest

from napari_focus_fusion.core.base import jit

HELPER = """
from napari_focus_fusion.core.base.jit import kernel

@kernel
def factor():
    return 2
"""
SOURCE = """
from helper import factor, kernel

@kernel
def scale(x):
    return factor() * x
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Run a kernel as a new process would. Say what it gave, and whether it was compiled."""
    (tmp_path / "helper.py").write_text(HELPER)
    (tmp_path / "scaling.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(value=21):
        heard = []
        monkeypatch.setattr(jit, "LISTENERS", [lambda: heard.append(True)])
        sys.modules.pop("helper", None)
        return runpy.run_module("scaling", run_name=__name__)["scale"](value), any(heard)

    return run


@pytest.mark.parametrize("ending", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", ["emptied", "zeroed block"])
def test_a_damaged_cache_file_is_compiled_again(ending, damage, start, tmp_path):
    start()
    (file,) = tmp_path.rglob(f"scaling.*.{ending}")
    data = bytearray(file.read_bytes())
    data[100:600] = bytes(500)  # In a .nbc file this is machine code, and it still unpickles.
    file.write_bytes(b"" if damage == "emptied" else data)
    assert (start(), start()) == ((42, True), (42, False))


def test_an_edit_of_a_called_kernel_in_another_module_takes_effect(start, tmp_path):
    start()
    (tmp_path / "helper.py").write_text(HELPER.replace("2", "10"))
    assert (start(), start()) == ((210, True), (210, False))


def test_code_that_was_filed_under_another_signature_is_not_run(start, tmp_path):
    start(21), start(0.25)
    whole, fractional = sorted(tmp_path.rglob("scaling.*.nbc"))
    fractional.write_bytes(whole.read_bytes())
    assert start(0.25) == (0.5, True)


@pytest.mark.parametrize("failing", ["tempfile.TemporaryFile", "os.replace"])
def test_a_kernel_runs_though_the_disk_is_read_only_or_full(failing, start, monkeypatch):
    def refuse(*_, **__):
        raise OSError("no permission, or no room")

    monkeypatch.setattr(failing, refuse)
    assert (start(), start()) == ((42, True), (42, True))
