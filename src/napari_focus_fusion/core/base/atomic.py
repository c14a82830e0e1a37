"""Files that appear whole or not at all."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import FusionError, Setting


def check_target(path: str | os.PathLike[str], *, overwrite: bool) -> None:
    """Refuse a path that `whole_file` would refuse, so that long work need not come first."""
    target = Path(path)
    if not target.parent.is_dir():
        raise FusionError(
            f"Cannot write {target}: the folder {target.parent} does not exist. "
            "Create it, or choose another."
        )
    if os.path.lexists(target) and not overwrite:
        raise FusionError(
            f"{target} exists already. Choose another name, or replace it with ",
            Setting("overwrite", True),
            ".",
        )


@contextmanager
def whole_file(path: str | os.PathLike[str], *, overwrite: bool) -> Iterator[Path]:
    """Yield a path to write to, and move what is written there to `path` on success.

    The yielded path does not exist yet. It has the target's name and lies in a hidden folder
    beside the target, which is removed whatever happens. It may be made a file or a folder (a
    Zarr store); with `overwrite`, a folder replaces only a folder, and a file only a file.

    Raises
    ------
    FusionError
        If the target exists and `overwrite` is false, or the system refuses the write.
    """
    target = Path(path)
    try:
        check_target(target, overwrite=overwrite)
        scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=target.parent))
        try:
            written = scratch / target.name
            yield written
            # Another program may have taken the name meanwhile.
            check_target(target, overwrite=overwrite)
            _move(written, target)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        raise FusionError(f"Cannot write {target}: {_explain(error)}") from error


def _move(written: Path, target: Path) -> None:
    if not (written.is_dir() and target.is_dir()):
        written.replace(target)
        return
    # No system call replaces a folder that has contents, so the old one steps aside first.
    old = target.rename(Path(tempfile.mkdtemp(dir=written.parent)) / target.name)
    try:
        written.rename(target)
    except BaseException:
        old.rename(target)
        raise


def _explain(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "the disk is full. Free some space, or choose another disk."
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        return "permission is denied. Choose a folder that you may write to."
    if error.errno == errno.EISDIR:
        return "it is a folder. Give the name of a file."
    return f"{error.strerror or error}. Check the name and the disk."
