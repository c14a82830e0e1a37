from typing import NamedTuple

import numpy as np
import pytest

from napari_focus_fusion.cli import main
from napari_focus_fusion.io.writing import write_image


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(capsys):
    """Run the command in this process. An exception that escapes it fails the test."""

    def run(*words):
        status = main([str(word) for word in words])
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def sharp(tmp_path, monkeypatch):
    """Work in a folder with `stack.tif` and `planes/`, whose third of four planes is this one."""
    monkeypatch.chdir(tmp_path)
    stack = np.full((4, 48, 64), 128, np.uint8)
    stack[2] = (
        np.random.default_rng(0).integers(0, 256, (24, 32)).repeat(2, axis=0).repeat(2, axis=1)
    )
    write_image(stack, "stack.tif", axes="ZYX")
    (tmp_path / "planes").mkdir()
    for z, plane in enumerate(stack, 8):
        write_image(plane, f"planes/z{z}.png", axes="YX")
    return stack[2]
