"""What Windows needs, as far as it can be shown on any system."""

import stat
import sys
from pathlib import Path

import numpy as np
import pytest

from napari_focus_fusion import FusionError, read_stack, write_image
from napari_focus_fusion.core.base.atomic import whole_file
from napari_focus_fusion.io.settings import quoted


def test_a_file_is_made_in_a_folder_with_ordinary_permissions(tmp_path):
    (tmp_path / "plain").mkdir()
    with whole_file(tmp_path / "a", overwrite=False) as path:
        path.touch()
        modes = [stat.S_IMODE(p.stat().st_mode) for p in (path.parent, tmp_path / "plain")]
    assert modes[0] == modes[1]


def test_a_read_only_folder_fails_at_the_first_try(tmp_path, monkeypatch):
    tries = []

    def refuse(path):
        tries.append(path)
        raise PermissionError(13, "Access is denied")

    monkeypatch.setattr(Path, "mkdir", refuse)
    with pytest.raises(FusionError, match="permission is denied"):
        write_image(np.zeros((4, 4), np.uint8), tmp_path / "a.tif", axes="YX")
    assert len(tries) == 1


def test_several_wildcards_that_no_shell_has_expanded(numbered):
    folder = numbered(["z1.png", "z2.png", "z10.png", "z11.png", "other.png"])
    stack = read_stack([folder / "z?.png", folder / "z1?.png"])
    assert stack[:, 0, 0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        (r"C:\data\a.tif", r"C:\data\a.tif"),
        (r"C:\my data\Jo's.tif", '"C:\\my data\\Jo\'s.tif"'),
        ("z{z}&*.tif", '"z{z}&*.tif"'),
        ("C:\\my data\\", '"C:\\my data\\\\"'),
    ],
)
def test_a_copied_command_is_quoted_for_windows(monkeypatch, word, expected):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        found = quoted(word)
    assert found == expected
