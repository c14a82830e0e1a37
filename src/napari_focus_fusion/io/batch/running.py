"""Fuse every stack in a folder with one set of settings, and carry on where a run stopped."""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ...core.base.errors import FusionError, Problem, Setting, check_choice, check_number
from ...core.base.run import TOTAL, Progress
from ...core.base.warning import gathered_warnings
from ...core.maps import MAPS
from ...core.settings import FusionSettings
from ..naming.listing import PathLike, as_path
from ..opening import Opening
from ..reading import read_provenance, read_stack
from ..sinks.targets import SUFFIXES, check_paths
from ..stack import FileStack
from ..stack_to_files import fuse_to_files
from ..tables import ENCODING, write_csv
from .discovery import FoundStack, find_stacks

SUMMARY = "summary.csv"
_COLUMNS = ("name", "source", "output", "status", "seconds", "message")


class BatchItem(NamedTuple):
    """What became of one stack.

    `status` is ``"done"``, ``"skipped"`` (its results were there already) or ``"failed"``.
    `message` holds the error, or any warnings. `problems` holds the same as data.
    """

    name: str
    source: Path
    output: Path
    status: str
    seconds: float
    message: str
    problems: tuple[Problem, ...] = ()


def run_batch(
    folder: PathLike,
    output_folder: PathLike,
    settings: FusionSettings | None = None,
    *,
    pattern: str | None = None,
    axes: str | None = None,
    pixel_size: float | None = None,
    z_step: float | None = None,
    suffix: str = SUFFIXES[0],
    overwrite: bool = False,
    lazy: bool = False,
    workers: int | None = None,
    progress: Progress | None = None,
    on_item: Callable[[BatchItem], object] | None = None,
    **maps: bool,
) -> list[BatchItem]:
    """Fuse the stacks that `find_stacks` finds, and keep a summary table beside the results.

    A stack that fails does not stop the others. A result whose provenance shows the same
    settings and unchanged input files is kept, so running again does only what is missing.

    Parameters
    ----------
    pattern, axes, pixel_size, z_step
        As for `read_stack`. The field ``{stack}`` divides one folder into several stacks.
    suffix
        The ending of the results, which chooses their format.
    **maps
        Whether to write each of `MAPS` too. Beside PNG and JPEG results they are TIFF files.
    overwrite
        Whether to replace files that were made with other settings, from other inputs or by
        something else. If not, such a stack fails.
    lazy
        Go through dask whatever the size, as a cluster needs.
    workers, progress
        As for `fuse`. Raising from `progress` ends the batch.
    on_item
        Called after each stack.
    """
    check_choice("The format", suffix, SUFFIXES)
    if workers is not None:
        check_number("workers", workers, 1, 1024, whole=True)
    opening = Opening(axes=axes, pixel_size=pixel_size, z_step=z_step)
    target = as_path(output_folder)
    if target.resolve() == as_path(folder).resolve():
        raise FusionError(f"{target} holds the inputs. Choose another folder for the results.")
    stacks = find_stacks(folder, pattern=pattern, axes=axes, skip=target)
    _prepare_folder(target, overwrite=overwrite)
    map_suffix = ".tif" if suffix in (".png", ".jpg") else suffix
    endings = {kind: f".{MAPS[kind].name}{map_suffix}" for kind in maps if maps[kind]}
    task = _Task(settings or FusionSettings(), opening, overwrite, lazy, workers)
    items: list[BatchItem] = []

    def report(done: int, total: int) -> None:
        try:
            if progress is not None:
                progress(len(items) * TOTAL + done * TOTAL // total, len(stacks) * TOTAL)
        except Exception as error:
            raise _Cancelled(error) from None

    try:
        for found in stacks:
            report(0, 1)
            outputs = {
                k: target / (found.name + e) for k, e in {"image": suffix, **endings}.items()
            }
            items.append(task.attempt(found, outputs, report))
            rows = [item[: len(_COLUMNS)] for item in items]
            write_csv(target / SUMMARY, _COLUMNS, rows, overwrite=True)
            if on_item is not None:
                on_item(items[-1])
        report(0, 1)
    except _Cancelled as cancelled:
        raise cancelled.args[0] from None
    return items


class _Cancelled(BaseException):
    """Carries what `progress` raised past the handler of a stack's own failures."""


@dataclass(frozen=True)
class _Task:
    """What is done to each stack."""

    settings: FusionSettings
    opening: Opening
    overwrite: bool
    lazy: bool
    workers: int | None

    def attempt(self, found: FoundStack, outputs: dict[str, Path], report: Progress) -> BatchItem:
        start = time.perf_counter()
        problems: tuple[Problem, ...]
        with gathered_warnings() as warned:
            try:
                status, problems = self._fuse(found, outputs, report), tuple(warned)
            except Exception as error:  # whatever it is, the other stacks deserve their turn
                parts = error.parts if isinstance(error, FusionError) else (repr(error),)
                status, problems = "failed", (FusionError(*parts),)
        source = found.paths[0] if len(found.paths) == 1 else found.paths[0].parent
        seconds = round(time.perf_counter() - start, 2)
        message = " ".join(map(str, problems))
        return BatchItem(found.name, source, outputs["image"], status, seconds, message, problems)

    def _fuse(self, found: FoundStack, outputs: dict[str, Path], report: Progress) -> str:
        stack = read_stack(found.paths, pattern=found.pattern, **self.opening.keywords())
        fingerprint = _fingerprint(stack)
        due = {}
        for kind, path in outputs.items():
            _remove_partial(path)
            difference = self._difference(path, fingerprint) if path.exists() else "is missing"
            if difference and path.exists() and not self.overwrite:
                raise FusionError(
                    f"{path} exists already, and {difference}. Choose another folder, or "
                    "replace it with ",
                    Setting("overwrite", True),
                    ".",
                )
            if difference:
                due[kind] = path
        if not due:
            return "skipped"
        fuse_to_files(
            stack,
            self.settings,
            due,
            overwrite=self.overwrite,
            lazy=self.lazy,
            notes={"fingerprint": fingerprint},
            workers=self.workers,
            progress=report,
        )
        return "done"

    def _difference(self, path: Path, fingerprint: str) -> str | None:
        """How a file differs from what this task would write, if it does."""
        try:
            made = read_provenance(path)
            recorded = made["input"]["fingerprint"]
            settings = FusionSettings.from_dict(made)  # Earlier releases had fewer options.
        except (FusionError, KeyError, TypeError):
            return "is not a whole result of a batch"
        same_atoms = made.get("dictionary_hash") == self.settings.to_dict().get("dictionary_hash")
        if settings != self.settings or not same_atoms:
            return "was made with other settings"
        return None if recorded == fingerprint else "its input has changed since"


def _fingerprint(stack: FileStack) -> str:
    """A digest of the axes and of each file's name, size and time. Moving a folder keeps it."""
    facts: list[Any] = [stack.axes, stack.shape, [path.name for path in stack.paths]]
    facts += [(key, stack.request[key]) for key in ("pixel_size", "z_step") if key in stack.request]
    for path in sorted(stack.files):
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            if file.is_file():
                facts.append((file.name, file.stat().st_size, file.stat().st_mtime_ns))
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]


def _prepare_folder(target: Path, *, overwrite: bool) -> None:
    summary = target / SUMMARY
    try:
        target.mkdir(parents=True, exist_ok=True)
        header = ""
        if summary.is_file():
            with summary.open(encoding=ENCODING, errors="replace") as file:
                header = file.readline(1000)
    except OSError as error:
        raise FusionError(f"Cannot use the folder {target}: {error.strerror}.") from error
    # A spreadsheet may have saved our table again, with other quotes and separators.
    is_ours = "".join(filter(str.isalpha, header)) == "".join(_COLUMNS)
    check_paths([summary], overwrite=overwrite or is_ours, inputs=())
    _remove_partial(summary)


def _remove_partial(path: Path) -> None:
    """Clear away what `whole_file` had begun of this file when a run was killed."""
    for scratch in path.parent.glob(".partial-*"):
        if os.path.lexists(scratch / path.name):
            shutil.rmtree(scratch, ignore_errors=True)
