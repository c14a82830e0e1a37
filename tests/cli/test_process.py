"""What only a process of its own can show."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from napari_focus_fusion.cli.messages import working
from napari_focus_fusion.core.base.jit import kernel
from napari_focus_fusion.io.writing import write_image

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def run(words, before="", after=""):
    lines = ["import os, signal, sys", "from napari_focus_fusion.cli import main", before]
    script = "\n".join([*lines, "status = main()", after, "sys.exit(status)"])
    return subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)


def on_write(action, name="a.tif"):
    """Python that does something once the pixels of a file are being written."""
    return (
        "from napari_focus_fusion.io.sinks.tiff import TiffSink\n"
        f"TiffSink.finish = lambda sink: sink.path.name == {name!r} and {action}"
    )


def test_a_second_run_neither_compiles_nor_loads_what_it_does_not_need(command, sharp):
    command("fuse", "planes", "-o", "first.tif")
    outcome = run(["fuse", "planes", "-o", "a.tif"], after="print(*sys.modules)")
    assert (outcome.returncode, outcome.stderr) == (0, "")
    heavy = {"dask", "zarr", "napari", "qtpy", "skimage", "rich", "bioio", "pydantic"}
    assert not heavy & set(outcome.stdout.split())


def test_help_and_version_load_no_file_readers():
    ask = "main(['--version']); main(['fuse', '--help']); main(['train', '--help'])"
    outcome = run(["--help"], ask, "print(*sys.modules, file=sys.stderr)")
    assert (outcome.returncode, "--match-exposure" in outcome.stdout) == (0, True)
    assert not {"tifffile", "zarr", "dask", "cv2"} & set(outcome.stderr.split())


def test_compiling_is_announced_once(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    double = kernel(lambda x: 2 * x)
    with working("Fusing"):
        assert double(1) + double(0.5) == 3
    assert capsys.readouterr().err.count("Compiling") == 1


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGHUP"])
def test_ctrl_c_or_a_closing_terminal_while_writing_leaves_nothing(sharp, name):
    before = sorted(Path().iterdir())
    # A background job inherits an ignored SIGINT, which a terminal's job does not.
    as_in_a_terminal = "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    as_in_a_terminal += "signal.signal(signal.SIGHUP, signal.SIG_DFL)\n"
    before_main = as_in_a_terminal + on_write(f"signal.raise_signal(signal.{name})")
    outcome = run(["fuse", "planes", "-o", "a.tif"], before_main)
    assert (outcome.returncode, "Traceback" in outcome.stderr) == (130, False)
    assert sorted(Path().iterdir()) == before


@posix
def test_a_disk_that_takes_no_more_leaves_nothing(command, sharp):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 2, 64, 64), np.uint8)
    write_image(pixels, "channels.tif", axes="CZYX")
    command("fuse", "channels.tif", "-o", "compiled.tif")
    before = sorted(Path().iterdir())
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2500, 2500))"
    outcome = run(["fuse", "channels.tif", "-o", "a.zarr"], f"sys.dont_write_bytecode = 1; {limit}")
    assert (outcome.returncode, "Error: Cannot write a.zarr" in outcome.stderr) == (1, True)
    assert sorted(Path().iterdir()) == before


@posix
def test_a_batch_that_was_killed_resumes(command, sharp):
    words = ["batch", ".", "-o", "out"]
    killed = run(words, on_write("signal.raise_signal(signal.SIGKILL)", "planes.tif"))
    assert (killed.returncode, Path("out/planes.tif").exists()) == (-9, False)
    assert "1 done, 1 skipped, 0 failed" in command(*words).out
    assert {p.name for p in Path("out").iterdir()} == {"planes.tif", "stack.tif", "summary.csv"}


@pytest.mark.parametrize(("source", "status"), [("planes", 0), ("missing", 1)])
def test_the_program_leaves_with_its_status_and_its_output(source, status, sharp):
    words = [sys.executable, "-m", "napari_focus_fusion.cli", "fuse", source, "-o", "a.tif"]
    outcome = subprocess.run(words, capture_output=True, text=True)
    assert outcome.returncode == status
    assert outcome.stdout.endswith("Wrote a.tif\n") == Path("a.tif").exists() == (status == 0)


@posix
def test_ctrl_c_ends_watching_with_its_tally_and_leaves_only_results(sharp):
    stop = "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    stop += on_write("signal.raise_signal(signal.SIGINT)", "planes.tif")
    outcome = run(["batch", ".", "-o", "out", "--watch", "--settle", "0.1"], stop)
    assert (outcome.returncode, "Traceback" in outcome.stderr) == (130, False)
    assert "1 done, 0 skipped, 0 failed" in outcome.stdout
    assert {p.name for p in Path("out").iterdir()} == {"stack.tif", "summary.csv", ".watched.json"}
