"""Files that appear whole or not at all."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import locket

from .errors import FusionError, Setting

_SCRATCH, _LOCK, _RESERVATION = ".partial-", ".lock", ".reserved"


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
        with _scratch_folder(target.parent) as scratch:
            written = scratch / target.name
            yield written
            # Zarr would make its folders anew, and carry on without what it had written.
            if not (scratch / _LOCK).exists():
                raise FusionError(
                    f"Cannot write {target}: something removed its unfinished part. Run this again."
                )
            # Another program may have taken the name meanwhile.
            check_target(target, overwrite=overwrite)
            _move(written, target)
    except OSError as error:
        raise FusionError(f"Cannot write {target}: {_explain(error)}") from error


@contextmanager
def reserved(folder: Path) -> Iterator[None]:
    """Keep other batches out of a folder, and clear away what killed runs had begun there."""
    with ExitStack() as held:
        try:
            own = held.enter_context(_scratch_folder(folder))
            (own / _RESERVATION).touch()
        except OSError as error:
            raise FusionError(f"Cannot write in {folder}: {_explain(error)}") from error
        for scratch in set(folder.glob(f"{_SCRATCH}*")) - {own}:
            if _is_abandoned(scratch):
                shutil.rmtree(scratch, ignore_errors=True)
            elif (scratch / _RESERVATION).exists():
                raise FusionError(
                    f"Another batch is writing to {folder}. Wait for it, or choose another folder. "
                    f"If none is running, delete {scratch}."
                )
        yield


@contextmanager
def _scratch_folder(parent: Path) -> Iterator[Path]:
    """A hidden folder, locked for as long as this process uses it.

    On Windows `mkdtemp` would give the result its owner's permissions instead of its folder's,
    and would try name after name in a read-only folder.
    """
    scratch = parent / f"{_SCRATCH}{uuid4().hex[:12]}"
    scratch.mkdir()
    try:
        with ExitStack() as held:
            with suppress(OSError):  # some network disks have no locks
                held.enter_context(locket.lock_file(scratch / _LOCK))
            yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _is_abandoned(scratch: Path) -> bool:
    """Whether its process has ended. An empty folder may be one that is about to be locked."""
    try:
        if not {entry.name for entry in scratch.iterdir()} - {_LOCK}:
            return False
        with locket.lock_file(scratch / _LOCK, timeout=0):
            return True
    except (locket.LockError, OSError):
        return False


def _move(written: Path, target: Path) -> None:
    if not (written.is_dir() and target.is_dir()):
        written.replace(target)
        return
    # No system call replaces a folder that has contents, so the old one steps aside first.
    old = target.rename(written.with_name(".replaced"))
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
