"""Kernels that are stored and called as plain machine code."""

import runpy
import sys

import numpy as np
import pytest

from napari_focus_fusion.core.base import compiling
from napari_focus_fusion.core.base.compiled import compiler, native

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux calls code directly")

HELPER = """
from napari_focus_fusion.core.base.jit import kernel

@kernel
def plus(a, b):
    return a + b
"""
SOURCE = """
import numpy as np
from helper import kernel, plus

@kernel
def mix(pair, count, turned, gain, shift, out) -> None:
    first, second = pair
    scratch = np.empty(count, np.float32)
    scratch[0] = -gain if turned else gain
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            out[y, x] = plus(scratch[0] * first[y, x], second[x]) + shift
"""
FIRST, SECOND = np.arange(24.0).reshape(4, 6)[::-2, ::2], np.array([5, 7, 9], np.uint8)


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Run a kernel as a new process would. Say what it gave, and whether it was compiled."""
    (tmp_path / "helper.py").write_text(HELPER)
    (tmp_path / "mixing.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(count=1):
        heard, out = [], np.empty((2, 3), order="F")
        monkeypatch.setattr(compiling, "LISTENERS", [lambda: heard.append(True)])
        sys.modules.pop("helper", None)
        mix = runpy.run_module("mixing", run_name=__name__)["mix"]
        mix((FIRST, SECOND), count, True, np.float32(2), 0.5, out)
        return out.tolist(), any(heard)

    return run


EXPECTED = (SECOND - 2 * FIRST + 0.5).tolist()


def test_code_is_compiled_once_and_then_runs_without_numba(start, monkeypatch):
    monkeypatch.delattr(compiler, "callable_from_python")
    assert start() == (EXPECTED, True)
    monkeypatch.delattr(compiler, "machine_code")
    assert start() == (EXPECTED, False)
    with pytest.raises(MemoryError):
        start(count=2**60)
    with pytest.raises(ValueError, match="negative dimensions"):
        start(count=-1)


def test_a_damaged_file_or_an_edit_of_a_called_kernel_is_compiled_again(start, tmp_path):
    start()
    (file,) = tmp_path.rglob("*.kernel")
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    assert (start(), start()) == ((EXPECTED, True), (EXPECTED, False))
    (tmp_path / "helper.py").write_text(HELPER.replace("a + b", "a - b"))
    assert start() == ((0.5 - SECOND - 2 * FIRST).tolist(), True)


@pytest.mark.parametrize(
    ("name", "changed"),
    [("_INTEGER", ("i32", None)), ("_allocator", dict)],
    ids=["other parameters", "missing functions"],
)
def test_numba_runs_the_kernel_if_its_code_cannot_be_called(name, changed, start, monkeypatch):
    monkeypatch.setattr(native, name, changed)
    assert (start(), start()) == ((EXPECTED, True), (EXPECTED, False))


def test_numba_runs_the_kernel_if_there_is_no_folder_for_its_code(start, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "mixing.py" / "cache"))
    monkeypatch.setattr("numba.config.reload_config", lambda: None)
    assert start() == (EXPECTED, True)
    assert not list(tmp_path.rglob("*.kernel"))
