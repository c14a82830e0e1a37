import errno

import pytest

from napari_focus_fusion import FusionError
from napari_focus_fusion.core.base.atomic import whole_file


def write(path, *, overwrite=False, then=lambda: None):
    with whole_file(path, overwrite=overwrite) as partial:
        partial.write_text("new")
        then()


def raising(error):
    def fail():
        raise error

    return fail


def test_the_file_appears_only_when_it_is_complete(tmp_path):
    target = tmp_path / "fused.ome.tif"
    with whole_file(target, overwrite=False) as partial:
        assert partial.name == target.name
        partial.write_text("new")
        assert not target.exists()
    assert target.read_text() == "new"
    assert list(tmp_path.iterdir()) == [target]


def test_an_existing_file_is_replaced_only_on_request(tmp_path):
    target = tmp_path / "a.txt"
    target.write_text("old")
    with pytest.raises(FusionError, match=r"a\.txt exists already"):
        write(target)
    assert target.read_text() == "old"
    write(target, overwrite=True)
    assert target.read_text() == "new"


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    target = tmp_path / "a.txt"
    with pytest.raises(FusionError, match="exists already"):
        write(target, then=lambda: target.write_text("other"))
    assert target.read_text() == "other"


def test_an_interrupt_leaves_the_old_file_and_nothing_else(tmp_path):
    target = tmp_path / "a.txt"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write(target, overwrite=True, then=raising(KeyboardInterrupt))
    assert target.read_text() == "old"
    assert list(tmp_path.iterdir()) == [target]


def test_a_full_disk_is_named(tmp_path):
    with pytest.raises(FusionError, match="disk is full"):
        write(tmp_path / "a.txt", then=raising(OSError(errno.ENOSPC, "No space left")))
    assert not list(tmp_path.iterdir())


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FusionError, match="absent does not exist"):
        write(tmp_path / "absent" / "a.txt")


def test_a_folder_replaces_a_folder_but_a_file_does_not(tmp_path):
    target = tmp_path / "a.zarr"
    target.mkdir()
    (target / "old").touch()
    with pytest.raises(FusionError, match="Cannot write"):
        write(target, overwrite=True)
    assert (target / "old").exists()
    with whole_file(target, overwrite=True) as partial:
        partial.mkdir()
        (partial / "new").touch()
    assert sorted(tmp_path.rglob("*")) == [target, target / "new"]
