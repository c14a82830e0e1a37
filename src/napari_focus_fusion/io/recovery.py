"""Keep work that is not saved yet, and find it again after a quit or a crash."""

import math
import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any
from uuid import uuid4

import locket

from ..core.base.errors import FusionError
from ..core.stack.stack import Stack
from .marks import MARKS, Marks, sizes_of, write_marks
from .reading import FileStack, read_stack
from .saved import NAME_FILE, SavedResult, recovery_folder, without_source
from .work import (
    CONTENTS,
    Work,
    read_contents,
    update_work,
)
from .writing import origin_of, record_of, write_image

_COPIED_BYTES = 2**29
_LOCK = "lock"


@dataclass(frozen=True)
class SavedMarks:
    """The folder of an autosave that holds `Marks`, and no result."""

    path: Path

    @property
    def name(self) -> str:
        """What to call it."""
        return (self.path / NAME_FILE).read_text("utf-8")

    @property
    def modified(self) -> datetime:
        """When it was last written."""
        return datetime.fromtimestamp((self.path / MARKS).stat().st_mtime)

    def discard(self) -> None:
        """Delete it."""
        shutil.rmtree(self.path, ignore_errors=True)


Saved = SavedResult | SavedMarks


class Recovery:
    """One autosave, in a folder of the user's own that is locked while in use."""

    def __init__(self) -> None:
        self._folder = recovery_folder() / uuid4().hex
        self._origin: dict[str, Any] | None = None
        self._copy: FileStack | None = None
        self._held, self._turn = ExitStack(), threading.Lock()
        self._is_held = False

    def keep(
        self, work: Work, name: str, *, source: FileStack | None = None, stack: Stack | None = None
    ) -> None:
        """Write what has changed since the last call. `source` and `stack` are as for `save_work`.

        The result must be in memory. A `stack` that no files hold is kept too, if it is not large.
        """
        with self._writing(name, None if source else stack):
            result, source = work.result, source or self._copy
            if self._origin is None:
                self._origin = origin_of(result, source, stack, with_pixels=True)
            if self._copy is not None:  # It is just the region, and needs no options.
                result = replace(result, provenance=without_source(result.provenance))
            update_work(self._folder, work, record_of(result, self._origin))

    def keep_marks(self, marks: Marks, name: str, source: FileStack | None, stack: Stack) -> None:
        """Write marks in place of a result."""
        with self._writing(name, None if source else stack):
            source = source or self._copy
            steps = stack.calibration.steps(unlike=source.calibration if source else None)
            request = (source.request if source else {}) | steps
            write_marks(
                self._folder / MARKS, replace(marks, request=request, sizes=sizes_of(stack))
            )

    @contextmanager
    def _writing(self, name: str, to_copy: Stack | None) -> Iterator[None]:
        with self._turn:
            try:
                if not self._is_held:
                    self._folder.mkdir(0o700, parents=True, exist_ok=True)
                    self._held.enter_context(locket.lock_file(self._folder / _LOCK))
                    self._is_held = True
                if self._copy is None and to_copy is not None:
                    self._copy = self._copied(to_copy)
                (self._folder / NAME_FILE).write_text(name, "utf-8", "replace")
                yield
            except OSError as error:
                raise FusionError(
                    f"Cannot keep unsaved work in {self._folder}: {error}."
                ) from error

    def _copied(self, stack: Stack) -> FileStack | None:
        if math.prod(stack.shape) * stack.dtype.itemsize > _COPIED_BYTES:
            return None
        path = self._folder / "stack.ome.tif"
        write_image(stack, path, axes=stack.axes, calibration=stack.calibration, overwrite=True)
        return read_stack(path)

    def release(self) -> None:
        """Leave what was kept to be `found`, as the end of the process does."""
        with self._turn:
            self._held.close()
            self._origin, self._copy, self._is_held = None, None, False

    def discard(self) -> None:
        """Delete what was kept, because the work is saved or is not wanted."""
        self.release()
        shutil.rmtree(self._folder, ignore_errors=True)

    @staticmethod
    def found() -> list[Saved]:
        """The autosaves that nothing uses any more, newest first."""
        found: list[Saved] = []
        for file in [f for name in (CONTENTS, MARKS) for f in recovery_folder().glob(f"*/{name}")]:
            with (
                suppress(locket.LockError, OSError, FusionError),
                locket.lock_file((folder := file.parent) / _LOCK, timeout=0),
            ):
                if file.name == MARKS:
                    found.append(SavedMarks(folder))
                else:
                    found.append(SavedResult(folder, read_contents(folder).record))
        return sorted(found, key=lambda saved: saved.modified, reverse=True)
