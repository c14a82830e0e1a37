"""Fuse every stack in a folder with one set of settings, and resume where a run stopped."""

import json
import math
import os
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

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
from ...core.base.options import declared
from ...core.base.run import TOTAL, Progress
from ...core.maps import MAPS
from ...core.settings import FusionSettings, check_names
from ...core.stack.calibration import STEP_AXES, Calibration
from ...core.version import __version__
from ..naming.listing import PathLike, as_path
from ..origin import files_checksum
from ..read_options import ReadOptions
from ..reading import FileStack
from ..record import Record
from ..settings import other_version
from ..sinks.targets import SUFFIXES, beside
from ..sources.base import reading
from ..sources.detect import open_source
from ..writing import fuse_to_files, stitching_note
from .discovery import FoundStack, Survey, survey
from .summary import BatchItem, Summary, details_of, hashed

_SAMPLES, _SAMPLE_BYTES = 4, 4096
_FINGERPRINTED = (
    *("scale", "units", "translate", "names"),
    *("channel_names", "channel_colors", "z_positions", "position_names"),
)
_CHANGED = "its input has changed since"


def run_batch(
    folder: PathLike,
    output_folder: PathLike,
    settings: FusionSettings | None = None,
    *,
    progress: Progress | None = None,
    on_item: Callable[[BatchItem], object] | None = None,
    on_found: Callable[[Survey], object] | None = None,
    **options: Any,
) -> list[BatchItem]:
    """Fuse the stacks that `survey` finds, and keep a summary table beside the results.

    A stack that fails does not stop the others. A result whose provenance shows the same
    settings and unchanged input files is kept, so running again does only what is missing. Only one
    batch at a time can write to a folder.

    Parameters
    ----------
    progress
        As for `fuse`. Raising from it ends the batch.
    on_found, on_item
        Called with the stacks that were found, and after each stack.
    **options
        Those of `Batch.of`.
    """
    batch = Batch.of(folder, output_folder, settings, **options)
    stacks: list[FoundStack] = []
    items: list[BatchItem] = []

    def overall(done: int, total: int) -> None:
        if progress is not None:
            progress(len(items) * TOTAL + done * TOTAL // total, (len(stacks) or 1) * TOTAL)

    with cancellable(overall) as report:
        surveyed = batch.survey(pulse=partial(report, 0, 1))
        stacks += surveyed.stacks
        with batch.started() as summary:
            if on_found is not None:
                on_found(surveyed)
            for found in stacks:
                report(0, 1)
                items.append(batch.attempt(found, summary, report))
                summary.add(items[-1])
                if on_item is not None:
                    on_item(items[-1])
        report(0, 1)
    return items


class _Cancelled(BaseException):
    """Carries what a progress callback raised past the handler of a stack's own failures."""


@contextmanager
def cancellable(progress: Progress) -> Iterator[Progress]:
    """A callback whose exceptions end the whole batch, and not just one stack."""

    def report(done: int, total: int) -> None:
        try:
            progress(done, total)
        except Exception as error:
            raise _Cancelled(error) from None

    try:
        yield report
    except _Cancelled as cancelled:
        raise cancelled.args[0] from None


@dataclass(frozen=True)
class Batch:
    """Where the stacks and their results are, and what is done to each stack."""

    root: Path
    target: Path
    settings: FusionSettings
    opening: ReadOptions
    suffix: str
    maps: tuple[str, ...]
    overwrite: bool
    lazy: bool
    workers: int | None

    @classmethod
    def of(
        cls,
        folder: PathLike,
        output_folder: PathLike,
        settings: FusionSettings | None = None,
        *,
        suffix: str = SUFFIXES[0],
        overwrite: bool = False,
        lazy: bool = False,
        workers: int | None = None,
        **options: Any,
    ) -> Self:
        """Check the options of a batch.

        Parameters
        ----------
        suffix
            The ending of the results, which chooses their format.
        overwrite
            Whether to replace files that were made with other settings, by another version, from
            other inputs or by something else.
        lazy
            Go through dask whatever the size, as a cluster needs.
        workers
            As for `fuse`.
        **options
            Those of `read_stack`, where the field ``{stack}`` of a pattern divides one folder into
            several stacks; and whether to write each of `MAPS` too.
        """
        check_choice("The format", suffix, SUFFIXES)
        check_names(options, [*declared(ReadOptions), *MAPS], "option")
        if workers is not None:
            check_number("workers", workers, 1, 1024, whole=True)
        root, target = as_path(folder).absolute(), as_path(output_folder)
        if target.resolve() == root.resolve():
            raise FusionError(f"{target} holds the inputs. Choose another folder for the results.")
        opening = ReadOptions(
            **{name: value for name, value in options.items() if name not in MAPS}
        )
        maps = tuple(key for key in MAPS if options.get(key))
        chosen = settings or FusionSettings()
        return cls(root, target, chosen, opening, suffix, maps, overwrite, lazy, workers)

    def survey(self, **options: Any) -> Survey:
        """Find the stacks, with further `options` of `survey`."""
        wanted = {name: getattr(self.opening, name) for name in ("pattern", "axes", "series")}
        if not self.settings.stitch:
            return survey(self.root, **wanted, skip=self.target, **options)
        from .scans import gather_scans

        options.pop("is_known", None)  # A new tile joins those that are known.
        found = survey(self.root, **wanted, skip=self.target, **options)
        opening, pulse = self.opening.keywords(), options.get("pulse", lambda: None)
        stacks = gather_scans(found.stacks, self.root, opening, self.settings.grid, pulse)
        return found._replace(stacks=stacks)

    @contextmanager
    def started(self) -> Iterator[Summary]:
        """Make the output folder, and keep other batches out of it."""
        try:
            self.target.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FusionError(f"Cannot use the folder {self.target}: {error.strerror}.") from error
        with reserved(self.target):
            summary = Summary(self.root, self.target, overwrite=self.overwrite)
            try:
                yield summary
            finally:
                summary.write()

    def outputs(self, name: str) -> dict[str, Path]:
        """The files of the result with this name, by ``"image"`` and the keys of `MAPS`."""
        image = self.target / (name + self.suffix)
        return {"image": image} | {key: beside(image, MAPS[key].name) for key in self.maps}

    def attempt(
        self,
        found: FoundStack,
        summary: Summary,
        progress: Progress,
        is_own: Callable[[Path], bool] | None = None,
        on_open: Callable[[], None] = lambda: None,
    ) -> BatchItem:
        """Fuse a stack, unless its results are there already.

        With `is_own`, no file is replaced unless that allows it, and those that it allows are
        made again when their input has changed. `on_open` may raise to refuse the opened files.
        """
        start, outputs = time.perf_counter(), self.outputs(found.name)
        problems: tuple[Problem, ...]
        with gathered_warnings() as warned:
            try:
                earlier = summary.row_of(outputs["image"])
                with gathered_warnings():
                    stack = found.open(**self.opening.keywords())
                on_open()
                written, details = self._fuse(stack, outputs, earlier, progress, is_own)
                status, problems = "done" if written else "skipped", tuple(warned)
            except Exception as error:  # whatever it is, the other stacks deserve their turn
                parts = error.parts if isinstance(error, FusionError) else (repr(error),)
                status, problems, written, details = "failed", (FusionError(*parts),), (), {}
        return BatchItem(
            name=found.name,
            source=Path(os.path.commonpath(found.paths)),
            output=outputs["image"],
            status=status,
            seconds=round(time.perf_counter() - start, 2),
            message=" ".join(map(str, problems)),
            problems=problems,
            details=details,
            written=written,
        )

    def _fuse(
        self,
        stack: FileStack,
        outputs: dict[str, Path],
        earlier: Mapping[str, str],
        progress: Progress,
        is_own: Callable[[Path], bool] | None,
    ) -> tuple[tuple[Path, ...], dict[str, str]]:
        if self.settings.stitch and not _is_scan(stack, self.settings.grid):
            plain = replace(self, settings=self.settings.unstitched())
            return plain._fuse(stack, outputs, earlier, progress, is_own)
        fingerprint = _Fingerprint(stack, self.root, thorough=is_own is not None)
        records = {kind: _record_in(path) for kind, path in outputs.items() if path.exists()}
        image = records.get("image")
        made = (image and image.provenance) or {}
        details = details_of(str(made.get("summary", "")))
        may_replace = self.overwrite and (is_own is None or is_own(outputs["image"]))
        if image and other_version(made) and fingerprint.matches(image) and not may_replace:
            text = f"It was made by version {made['version']}, and this is version {__version__}."
            advice = " It is kept. Make it again with ", Setting("overwrite", True), "."
            warn(FusionWarning(text, *advice))
            return (), details
        reasons = {kind: self._difference(record, fingerprint) for kind, record in records.items()}
        due = {kind: path for kind, path in outputs.items() if reasons.get(kind, "is missing")}
        if not due:
            # A picture holds no warnings, and a streamed result was written before they were known.
            if texts := made["input"].get("warnings"):
                warn(*stack.warnings, *map(FusionWarning, texts))
            else:
                warn(
                    *(
                        [FusionWarning(earlier["message"])]
                        if earlier.get("message")
                        else stack.warnings
                    )
                )
            return (), details
        due = outputs if "image" in due else due

        def check_in_the_way() -> None:
            for kind, path in due.items():
                if path.exists():
                    self._check_replaceable(path, reasons.get(kind, "has just appeared"), is_own)

        check_in_the_way()
        warn(*stack.warnings)
        if not self.settings.stitch and (note := stitching_note(stack)):
            warn(note)
        result = fuse_to_files(
            stack,
            self.settings,
            due,
            overwrite=True,
            lazy=self.lazy,
            notes={"fingerprint": fingerprint.digest(stack.calibration)},
            completes=None if "image" in due else image,
            last_check=check_in_the_way,
            workers=self.workers,
            progress=progress,
        )
        return tuple(due.values()), details_of(result.summary)

    def _difference(self, record: Record | None, fingerprint: "_Fingerprint") -> str | None:
        """How a file differs from what this batch would write, if it does."""
        made = (record and record.provenance) or {}
        try:
            used, given = FusionSettings.from_dict(made), made["input"]
        except (FusionError, KeyError):
            return "is not a whole result of a batch"
        if version := other_version(made):
            return f"was made by version {version}, from other files"
        dictionary = self.settings.to_dict().get("dictionary_hash")
        is_same_input = record is not None and fingerprint.matches(record)
        # The first tile of a scan is fused unstitched if it is there before the others.
        wanted = self.settings if used.stitch or is_same_input else self.settings.unstitched()
        if used != wanted or made.get("dictionary_hash") != dictionary:
            return "was made with other settings"
        if any(given.get(name) != getattr(self.opening, name) for name in STEP_AXES):
            return "was made with another pixel size or Z step"
        return None if is_same_input else _CHANGED

    def _check_replaceable(
        self, path: Path, reason: str | None, is_own: Callable[[Path], bool] | None
    ) -> None:
        if reason is None:
            return
        if is_own is not None and not is_own(path):
            raise FusionError(
                f"{path} exists already, and {reason}. Watching replaces only its own results, "
                "and none that was worked on. Move it away to have the stack fused."
            )
        if not (self.overwrite or (is_own is not None and reason == _CHANGED)):
            raise FusionError(
                f"{path} exists already, and {reason}. Choose another folder, or replace it with ",
                Setting("overwrite", True),
                ".",
            )


def _is_scan(stack: FileStack, grid: str | None) -> bool:
    """Whether a stack can be stitched. If it has positions and cannot, say why not."""
    from ...core.stitching.layout import plan_layout

    try:
        plan_layout(stack.calibration, dict(zip(stack.axes, stack.shape, strict=True)), grid)
    except FusionError as error:
        if grid:
            raise
        if "P" in stack.axes:
            warn(FusionWarning(*error.parts))
        return False
    return True


def _record_in(path: Path) -> Record | None:
    try:
        with gathered_warnings():
            record = open_source(path).record
    except FusionError:
        return None
    return record if record and isinstance(record.provenance, dict) else None


class _Fingerprint:
    """What a stack was made of. Moving the batch's folder, `root`, does not change it.

    A `thorough` one also compares the checksum of the source, which reads more of it.
    """

    def __init__(self, stack: FileStack, root: Path, *, thorough: bool) -> None:
        self._stack, self._thorough = stack, thorough
        self._places = [os.path.relpath(path, root).replace(os.sep, "/") for path in stack.paths]
        # A set, since a file behind a link is listed under both of its paths.
        stamps = stack.stamps().items()
        self._files = sorted({(*stamp[:2], _sampled(file, stamp[0])) for file, stamp in stamps})

    def digest(self, calibration: Calibration) -> str:
        """Of the planes' places and calibration, and of each file's size, time and some bytes."""
        stack = self._stack
        described = json.loads(Record(stack.axes, stack.shape, calibration).to_json())
        known = {n: value for n in _FINGERPRINTED if (value := described["calibration"][n])}
        series = stack.request.get("series")
        facts = [stack.axes, stack.shape, self._places, series, known, self._files]
        return f"2-{hashed(facts)}"

    def matches(self, record: Record) -> bool:
        """Whether a result was made from this stack."""
        stack, made = self._stack, record.provenance or {}
        given = made.get("input", {})
        if "fingerprint" not in given:  # It was saved by hand, perhaps after retouching.
            is_whole = math.prod(given.get("shape", ())) == math.prod(stack.shape)
            same_files = given.get("checksum", "") == files_checksum(stack.files)
            return is_whole and same_files and "series" not in stack.request
        if self._thorough and given.get("checksum") not in (None, files_checksum(stack.files)):
            return False
        # Another version may have read another calibration from the same files.
        calibrations = [stack.calibration, *[record.calibration] * bool(other_version(made))]
        return given["fingerprint"] in map(self.digest, calibrations)


def _sampled(path: Path, size: int) -> int:
    """A checksum of a few stretches, which tells apart files that were given one size and time."""
    checksum = 0
    with reading(path), path.open("rb", buffering=0) as file:
        for number in range(_SAMPLES):
            file.seek(max(size - _SAMPLE_BYTES, 0) * number // (_SAMPLES - 1))
            checksum = zlib.crc32(file.read(_SAMPLE_BYTES), checksum)
    return checksum
