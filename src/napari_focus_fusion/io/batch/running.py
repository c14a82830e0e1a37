"""Fuse every stack in a folder with one set of settings, and carry on where a run stopped."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ...core.base.atomic import reserved
from ...core.base.errors import (
    FusionError,
    FusionWarning,
    Problem,
    Setting,
    check_choice,
    check_number,
)
from ...core.base.run import TOTAL, Progress
from ...core.base.warning import gathered_warnings, warn
from ...core.maps import MAPS
from ...core.settings import FusionSettings
from ..naming.listing import PathLike, as_path
from ..opening import Opening, SeriesChoice
from ..sinks.targets import SUFFIXES
from ..stack_to_files import fuse_to_files
from .discovery import FoundStack, Survey, survey
from .resuming import Fingerprint, difference, earlier_warnings
from .summary import Summary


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
    series: SeriesChoice | None = None,
    common_part: bool = False,
    suffix: str = SUFFIXES[0],
    overwrite: bool = False,
    lazy: bool = False,
    workers: int | None = None,
    progress: Progress | None = None,
    on_item: Callable[[BatchItem], object] | None = None,
    on_found: Callable[[Survey], object] | None = None,
    **maps: bool,
) -> list[BatchItem]:
    """Fuse the stacks that `survey` finds, and keep a summary table beside the results.

    A stack that fails does not stop the others. A result whose provenance shows the same
    settings and unchanged input files is kept, so running again does only what is missing. Only one
    batch at a time can write to a folder.

    Parameters
    ----------
    pattern, axes, pixel_size, z_step, series, common_part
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
    on_found, on_item
        Called with the stacks that were found, and after each stack.
    """
    check_choice("The format", suffix, SUFFIXES)
    if workers is not None:
        check_number("workers", workers, 1, 1024, whole=True)
    opening = Opening(pattern, axes, pixel_size, z_step, series, common_part)
    target = as_path(output_folder)
    if target.resolve() == as_path(folder).resolve():
        raise FusionError(f"{target} holds the inputs. Choose another folder for the results.")
    stacks: list[FoundStack] = []
    map_suffix = ".tif" if suffix in (".png", ".jpg") else suffix
    endings = {kind: f".{MAPS[kind].name}{map_suffix}" for kind in maps if maps[kind]}
    task = _Task(settings or FusionSettings(), as_path(folder), opening, overwrite, lazy, workers)
    items: list[BatchItem] = []

    def report(done: int, total: int) -> None:
        try:
            if progress is not None:
                progress(len(items) * TOTAL + done * TOTAL // total, (len(stacks) or 1) * TOTAL)
        except Exception as error:
            raise _Cancelled(error) from None

    try:
        wanted: dict[str, Any] = {"pattern": pattern, "axes": axes, "series": opening.series}
        surveyed = survey(folder, **wanted, skip=target, pulse=partial(report, 0, 1))
        stacks += surveyed.stacks
        _make_folder(target)
        with reserved(target):
            summary = Summary(target, [found.name for found in stacks], overwrite=overwrite)
            if on_found is not None:
                on_found(surveyed)
            for found in stacks:
                report(0, 1)
                outputs = {
                    k: target / (found.name + e) for k, e in {"image": suffix, **endings}.items()
                }
                items.append(task.attempt(found, outputs, summary.warning_of(found.name), report))
                summary.add(items[-1])
                if on_item is not None:
                    on_item(items[-1])
        report(0, 1)
    except _Cancelled as cancelled:
        raise cancelled.args[0] from None
    return items


def _make_folder(target: Path) -> None:
    try:
        target.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FusionError(f"Cannot use the folder {target}: {error.strerror}.") from error


class _Cancelled(BaseException):
    """Carries what `progress` raised past the handler of a stack's own failures."""


@dataclass(frozen=True)
class _Task:
    """What is done to each stack."""

    settings: FusionSettings
    root: Path
    opening: Opening
    overwrite: bool
    lazy: bool
    workers: int | None

    def attempt(
        self, found: FoundStack, outputs: dict[str, Path], earlier: str, report: Progress
    ) -> BatchItem:
        """`earlier` is the message that the summary had for this stack."""
        start = time.perf_counter()
        problems: tuple[Problem, ...]
        with gathered_warnings() as warned:
            try:
                status, problems = self._fuse(found, outputs, earlier, report), tuple(warned)
            except Exception as error:  # whatever it is, the other stacks deserve their turn
                parts = error.parts if isinstance(error, FusionError) else (repr(error),)
                status, problems = "failed", (FusionError(*parts),)
        source = Path(os.path.commonpath(found.paths))
        seconds = round(time.perf_counter() - start, 2)
        message = " ".join(map(str, problems))
        return BatchItem(found.name, source, outputs["image"], status, seconds, message, problems)

    def _fuse(
        self, found: FoundStack, outputs: dict[str, Path], earlier: str, report: Progress
    ) -> str:
        with gathered_warnings():
            stack = found.open(**self.opening.keywords())
        fingerprint = Fingerprint(stack, self.root)
        due = {}
        for kind, path in outputs.items():
            reason = difference(path, self.settings, fingerprint) if path.exists() else "is missing"
            if reason and path.exists() and not self.overwrite:
                raise FusionError(
                    f"{path} exists already, and {reason}. Choose another folder, or replace it "
                    "with ",
                    Setting("overwrite", True),
                    ".",
                )
            if reason:
                due[kind] = path
        if not due:
            # A result that was streamed was written before its warnings were known.
            texts = earlier_warnings(outputs["image"]) or [earlier] * bool(earlier)
            warn(*([*map(FusionWarning, texts)] or stack.warnings))
            return "skipped"
        warn(*stack.warnings)
        fuse_to_files(
            stack,
            self.settings,
            due,
            overwrite=self.overwrite,
            lazy=self.lazy,
            notes={"fingerprint": fingerprint.digest},
            workers=self.workers,
            progress=report,
        )
        return "done"
