"""Fuse every stack in a folder with one set of settings, and resume where a run stopped."""

import csv
import hashlib
import json
import os
import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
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
    gathered_warnings,
    warn,
)
from ...core.base.run import TOTAL, Progress
from ...core.maps import MAPS
from ...core.settings import FusionSettings
from ...core.stack.calibration import STEP_AXES
from ..naming.listing import PathLike, as_path
from ..opening import Opening, SeriesChoice
from ..reading import read_provenance
from ..record import Record
from ..sinks.targets import SUFFIXES, check_paths
from ..sources.base import reading
from ..stack import FileStack
from ..writing import ENCODING, fuse_to_files, write_csv
from .discovery import FoundStack, Survey, survey

SUMMARY = "summary.csv"
_COLUMNS = ("name", "source", "output", "status", "seconds", "message")
_SAMPLES, _SAMPLE_BYTES = 4, 4096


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


class Fingerprint:
    """What a stack was made of. Moving the batch's folder, `root`, does not change it."""

    def __init__(self, stack: FileStack, root: Path) -> None:
        self._stack, self._root = stack, root
        self._stamps = stack.stamps()

    @cached_property
    def digest(self) -> str:
        """Of the planes' places and calibration, and of each file's size, time and some bytes."""
        stack = self._stack
        places = [os.path.relpath(path, self._root).replace(os.sep, "/") for path in stack.paths]
        described = json.loads(Record(stack.axes, stack.shape, stack.calibration).to_json())
        known = {name: value for name, value in described["calibration"].items() if value}
        # A set, since a file behind a link is listed under both of its paths.
        files = {(*stamp[:2], _sampled(file, stamp[0])) for file, stamp in self._stamps.items()}
        facts = [stack.axes, stack.shape, places, stack.request.get("series"), known, sorted(files)]
        return f"2-{_hashed(facts)}"

    def has_steps_of(self, recorded: dict[str, Any]) -> bool:
        """Whether the same calibration was typed for a result's input as for this one."""
        return all(recorded.get(name) == self._stack.request.get(name) for name in STEP_AXES)

    def matches(self, recorded: dict[str, Any]) -> bool:
        """Whether a result's record of its input describes this one."""
        if str(recorded["fingerprint"]).startswith("2-"):
            return bool(recorded["fingerprint"] == self.digest)
        # The first version knew the files only by their last names, and had no further options.
        stack = self._stack
        facts: list[Any] = [stack.axes, stack.shape, [path.name for path in stack.paths]]
        facts += [(file.name, *stamp[:2]) for file, stamp in self._stamps.items()]
        options = stack.request.keys() - {"paths", "axes", "series"}
        same_options = all(recorded.get(name) == stack.request[name] for name in options)
        return same_options and recorded["fingerprint"] == _hashed(facts)


def difference(path: Path, settings: FusionSettings, fingerprint: Fingerprint) -> str | None:
    """How a file differs from the result of these settings and this input, if it does."""
    try:
        made = read_provenance(path)
        same_input = fingerprint.matches(made["input"])
        used = FusionSettings.from_dict(made)  # Earlier releases had fewer options.
    except (FusionError, KeyError, TypeError):
        return "is not a whole result of a batch"
    if used != settings or made.get("dictionary_hash") != settings.to_dict().get("dictionary_hash"):
        return "was made with other settings"
    if same_input:
        return None
    if not fingerprint.has_steps_of(made["input"]):
        return "was made with another pixel size or Z step"
    return "its input has changed since"


def earlier_warnings(path: Path) -> list[str]:
    """The warnings that a batch's result was written with."""
    return list(read_provenance(path)["input"].get("warnings", ()))


def _hashed(facts: list[Any]) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def _sampled(path: Path, size: int) -> int:
    """A checksum of a few stretches, which tells apart files that were given one size and time."""
    checksum = 0
    with reading(path), path.open("rb", buffering=0) as file:
        for number in range(_SAMPLES):
            file.seek(max(size - _SAMPLE_BYTES, 0) * number // (_SAMPLES - 1))
            checksum = zlib.crc32(file.read(_SAMPLE_BYTES), checksum)
    return checksum


class Summary:
    """The rows of the stacks with these `names`. One that is still to come keeps its old row."""

    def __init__(self, folder: Path, names: Sequence[str], *, overwrite: bool) -> None:
        self._path, self._names = folder / SUMMARY, names
        lines = [""]
        try:
            if self._path.is_file():
                lines = self._path.read_text(ENCODING, "replace").splitlines(keepends=True) or lines
        except OSError as error:
            raise FusionError(f"Cannot use {self._path}: {error.strerror}.") from error
        # A spreadsheet may have saved our table again, with other quotes and separators.
        is_ours = "".join(filter(str.isalpha, lines[0])) == "".join(_COLUMNS)
        check_paths([self._path], overwrite=overwrite or is_ours, inputs=())
        rows = [
            row for row in csv.reader(lines[1:] if is_ours else []) if len(row) == len(_COLUMNS)
        ]
        # Names that look like formulas were given an apostrophe.
        self._rows: dict[object, Sequence[object]] = {
            name: row for row in rows for name in (row[0].removeprefix("'"), row[0])
        }

    def warning_of(self, name: str) -> str:
        """What an earlier run warned of, if it has fused this stack."""
        row = dict(zip(_COLUMNS, self._rows.get(name, ()), strict=False))
        return str(row["message"]) if row.get("status") in ("done", "skipped") else ""

    def add(self, item: Sequence[object]) -> None:
        """Write the table anew, with a `BatchItem`."""
        self._rows[item[0]] = item[: len(_COLUMNS)]
        rows = [self._rows[name] for name in self._names if name in self._rows]
        write_csv(self._path, _COLUMNS, rows, overwrite=True)
