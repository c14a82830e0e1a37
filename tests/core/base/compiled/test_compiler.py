"""numba's usual way, which a kernel that returns a value takes."""

import runpy

import pytest
from numba.core import caching

SOURCE = """
from napari_focus_fusion.core.base.jit import kernel

@kernel
def double(x):
    return 2 * x
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Run a kernel as a new process would, and say whether it had to be compiled."""
    (tmp_path / "doubling.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))

    def compiled():
        double = runpy.run_module("doubling", run_name=__name__)["double"]
        assert double(21) == 42
        return not double._usual.stats.cache_hits

    return compiled


def test_machine_code_is_loaded_without_setting_up_the_compiler(start, monkeypatch):
    assert start()
    monkeypatch.setattr(caching.Cache, "load_overload", lambda *_: pytest.fail("the slow way"))
    assert not start()


def test_the_usual_way_is_taken_if_the_shortcut_breaks(start, monkeypatch):
    assert start()
    monkeypatch.setattr("napari_focus_fusion.core.base.compiled.compiler.import_module", None)
    assert not start()


@pytest.mark.parametrize("ending", ["nbi", "nbc"])
def test_an_emptied_cache_file_is_made_again(ending, start, tmp_path):
    start()
    (file,) = tmp_path.rglob(f"*.{ending}")
    file.write_bytes(b"")
    assert (start(), start()) == (True, False)


@pytest.mark.parametrize(
    "failing",
    ["_CacheLocator.ensure_cache_path", "IndexDataCacheFile._open_for_write"],
    ids=["read-only", "full"],
)
def test_a_kernel_runs_though_nothing_can_be_written(failing, start, monkeypatch):
    def refuse(*_):
        raise OSError("no room, or no permission")

    monkeypatch.setattr(f"numba.core.caching.{failing}", refuse)
    assert (start(), start()) == (True, True)
