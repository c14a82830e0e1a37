"""Fuse stacks as an instrument writes them.

The folder is polled, because network drives send no events. A stack is fused once none of its
files has changed for a while, as timed here and not by the files' own dates.
"""

import json
import math
import os
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, count
from pathlib import Path
from stat import S_ISDIR
from typing import Any, NamedTuple, NoReturn

from ...core.base.atomic import whole_file
from ...core.base.errors import (
    FusionError,
    FusionWarning,
    Setting,
    check_number,
    gathered_warnings,
    warn,
)
from ...core.base.run import Progress
from ...core.settings import FusionSettings
from ..naming.listing import PathLike, is_hidden
from ..naming.patterns import match_names
from ..reading import FileStack
from ..sources.base import changed
from ..sources.detect import SUFFIXES, open_series
from .discovery import FoundStack
from .running import Batch, cancellable
from .summary import BatchItem, Summary, hashed

SETTLE_SECONDS = 5.0
_LEDGER, _LEDGER_VERSION = ".watched.json", 1
_POLL_SECONDS, _PULSE_SECONDS = 1.0, 0.1
# Looking rests this many times as long as it took, so that a large folder keeps no core busy.
_REST = 20
# A stack is looked at again so many times, each after twice the wait: a writer may have held a
# lock, or have filled in a file without changing its size or date.
_LOOKS = 9
# One that lacks planes which it lists, or tiles of its grid, is left alone for so many looks.
_PATIENT_LOOKS = 3
_ZARR_MARKS = ("zarr.json", ".zarray", ".zgroup")

Stamps = dict[str, tuple[int, int]]


def watch_batch(
    folder: PathLike,
    output_folder: PathLike,
    settings: FusionSettings | None = None,
    *,
    settle: float = SETTLE_SECONDS,
    progress: Progress | None = None,
    on_item: Callable[[BatchItem], object] | None = None,
    **options: Any,
) -> NoReturn:
    """Fuse the stacks in a folder, and those still to come, until `progress` raises or Ctrl-C.

    It takes the arguments of `run_batch`. A stack is fused when its files have not changed for
    `settle` seconds, and again if it grows. Only results that watching has made, and that nothing
    has changed since, are ever replaced, even with ``overwrite``.
    """
    check_number(Setting("settle"), settle, 0.01, 86_400)
    batch = Batch.of(folder, output_folder, settings, **options)
    if not batch.root.exists():
        raise FusionError(f"There is no folder {batch.root}. Create it, or name another.")
    if batch.opening.pattern:
        match_names(batch.opening.pattern, [])  # A mistake in it would look like an empty folder.
    with cancellable(progress or (lambda *_: None)) as report, batch.started() as summary:
        watcher = Watcher(batch, summary, settle, report)
        while True:
            for item in watcher.poll(time.monotonic()):
                if on_item is not None:
                    on_item(item)
            end = time.monotonic() + max(min(_POLL_SECONDS, settle), _REST * watcher.looked)
            while (left := end - time.monotonic()) > 0:
                report(0, 1)
                time.sleep(min(left, _PULSE_SECONDS))


@dataclass
class _Followed:
    """A stack that was handled lately: how that ended, and when to look at it again."""

    found: FoundStack
    files: Set[str] = frozenset()
    looks: int = 0
    due: float = 0.0
    error: str = ""


class Watcher:
    """What is known of a folder between two looks at it.

    Attributes
    ----------
    looked
        The seconds that the last `poll` spent on listing and searching, without any fusing.
    """

    def __init__(self, batch: Batch, summary: Summary, settle: float, progress: Progress) -> None:
        self._batch, self._summary, self._settle, self._progress = batch, summary, settle, progress
        self._ledger = _Ledger(batch.target / _LEDGER)
        self._stamps: Stamps = {}
        self._changed_at: dict[str, float] = {}
        self._whole_stacks: set[str] = set()
        self._names: set[str] = set()
        self._followed: dict[tuple[Any, ...], _Followed] = {}
        self._loose: Counter[Path] = Counter()
        self._waiting: dict[Path, int] = {}
        self.looked = 0.0

    def poll(self, now: float) -> Iterator[BatchItem]:
        """Look at the folder once, at this time in seconds, and fuse what is due."""
        start = time.monotonic()
        stamps = self._scan([self._batch.root])
        altered = [file for file, stamp in stamps.items() if self._stamps.get(file) != stamp]
        self._changed_at |= dict.fromkeys(altered, now + time.monotonic() - start)
        self._stamps = stamps
        settled = {file for file, then in self._changed_at.items() if now - then >= self._settle}
        self._changed_at = {f: then for f, then in self._changed_at.items() if f not in settled}
        self._whole_stacks -= {*altered}
        for found in self._stacks_with(settled) if settled else ():
            self._followed[found.name, found.paths[0]] = _Followed(found)
        self.looked = time.monotonic() - start
        for key, followed in list(self._followed.items()):
            if followed.due > now:
                continue
            self._progress(0, 1)
            begun = time.monotonic()
            files = self._files_of(followed.found)
            is_changing = files.items() - stamps.items() or files.keys() & self._changed_at.keys()
            has_other_files = not files or (followed.looks and files.keys() != followed.files)
            # One that is growing comes back when it has settled. One that is going is let go.
            if is_changing or has_other_files or followed.looks > _LOOKS:
                del self._followed[key]
                continue
            item = self._attempt(followed, files)
            ended = time.monotonic()
            rest = _REST * (ended - begun) if item is None or item.status != "done" else 0
            followed.looks, followed.files = followed.looks + 1, set(files)
            followed.due = now + ended - start + max(self._settle * 2**followed.looks, rest)
            if item is not None:
                if item.status == "skipped":
                    del self._followed[key]
                with suppress(FusionError):
                    self._summary.add(item)
                yield item
        with suppress(FusionError):  # A spreadsheet may hold it open, so each poll tries again.
            self._summary.write()

    def _scan(self, paths: Iterable[Path]) -> Stamps:
        """The size and date of each image file, and of everything in a Zarr store."""
        stamps: Stamps = {}
        visited = {os.path.realpath(self._batch.target)}

        def add(path: str, in_store: bool) -> None:
            try:
                status = os.stat(path)  # noqa: PTH116 (faster, and a listing's dates lag on Windows)
                if not S_ISDIR(status.st_mode):
                    stamps[path] = status.st_size, status.st_mtime_ns
                elif (real := os.path.realpath(path)) not in visited:
                    visited.add(real)
                    self._progress(0, 1)
                    entries = list(os.scandir(path))
                    in_store = in_store or any(entry.name in _ZARR_MARKS for entry in entries)
                    for entry in entries:
                        if in_store or _is_of_interest(entry):
                            add(entry.path, in_store)
            except OSError:  # It may be gone already, or the drive for a while.
                pass

        for path in paths:
            add(str(path), False)
        return stamps

    def _stacks_with(self, files: set[str]) -> Iterator[FoundStack]:
        """The stacks that these files belong to, and new ones. Only their folders are searched."""
        folders = {os.path.dirname(file) for file in files}  # noqa: PTH120
        around = files.union(folders, *(map(str, Path(folder).parents) for folder in folders))

        def is_known(path: Path) -> bool:
            return str(path) not in around and (str(path) in self._whole_stacks or path.is_dir())

        try:
            with gathered_warnings():  # A single picture may be the first plane of a stack.
                pulse = partial(self._progress, 0, 1)
                stacks = self._batch.survey(pulse=pulse, is_known=is_known).stacks
        except FusionError:  # There is no stack yet.
            return
        if self._batch.settings.stitch:  # Then all were searched, and tiles may have joined a scan.
            keys = {(found.name, found.paths[0]) for found in stacks}
            self._followed = {key: each for key, each in self._followed.items() if key in keys}
            self._loose = Counter(_home(found) for found in stacks if type(found) is FoundStack)
        for found in stacks:
            paths = _with_linked_files(found)
            if len(paths) == 1 and str(paths[0]) in self._stamps:
                self._whole_stacks.add(str(paths[0]))
            is_touched = not around.isdisjoint(map(str, paths)) and _matching(found, files)
            # A lone field is named for its folder, and gets its own name when the next one comes.
            if is_touched or found.name not in self._names:
                self._names.add(found.name)
                yield found

    def _files_of(self, found: FoundStack) -> Stamps:
        stamps = self._scan(_with_linked_files(found))
        return {file: stamps[file] for file in _matching(found, stamps)}

    def _lacking_tiles(self, found: FoundStack, stack: FileStack) -> int:
        """How many more tiles the grid has than a stack, or than the loose stacks of its folder."""
        if not (grid := self._batch.settings.grid):
            return 0
        count = (
            stack.shape[stack.axes.index("P")] if "P" in stack.axes else self._loose[_home(found)]
        )
        return math.prod(map(int, grid.split("x"))) - count

    def _tell_of_waiting(self, folder: Path, lacking: int) -> None:
        if self._waiting.get(folder) != lacking:
            self._waiting[folder] = lacking
            text = (
                f"A scan in {folder} still lacks {lacking} of its tiles. If it is complete, mend "
            )
            warn(FusionWarning(text, Setting("grid", self._batch.settings.grid), "."))

    def _attempt(self, followed: _Followed, settled: Stamps) -> BatchItem | None:
        """Fuse a stack if need be. The outcome is None if there is nothing new to tell."""
        found, ledger = followed.found, self._ledger

        def check_settled() -> None:
            if self._files_of(found) != settled:
                raise changed(found.paths[0])

        origins: list[str] = []
        lacking = 0
        with suppress(FusionError), gathered_warnings():  # It fails again below, by name.
            stack = found.open(**self._batch.opening.keywords())
            if stack.missing and followed.looks < _PATIENT_LOOKS:
                return None
            lacking = self._lacking_tiles(found, stack)
            series = found.series[0] if isinstance(found.series, tuple) else found.series
            origins = [hashed([str(path), series or 0]) for path in stack.paths]
        if lacking > 0:
            if followed.looks >= _PATIENT_LOOKS:
                self._tell_of_waiting(_home(found), lacking)
            return None
        earlier, is_own = ledger.name_of(origins), partial(ledger.is_own, origins=origins)
        others = (f"{found.name}_{number}" for number in count(2))
        for name in chain([found.name], filter(None, [earlier]), others):
            named = found._replace(name=name)
            item = self._batch.attempt(named, self._summary, self._progress, is_own, check_settled)
            if item.status != "failed" or not ledger.is_anothers(item.output, origins):
                break
        if item.status == "failed" and self._files_of(found) != settled:
            return None  # The instrument has gone on writing. It comes back when it has settled.
        if item.written:
            renamed = self._batch.outputs(earlier).values() if earlier and earlier != name else ()
            for path in filter(is_own, renamed):
                ledger.delete(path)
                self._summary.remove(path)
            ledger.add(name, item.written, origins)
        error, told = item.message if item.status == "failed" else "", followed.error
        followed.error = error
        is_new = item.status == "done" or error != told or not followed.looks
        if error:
            problem = FusionError(*item.problems[0].parts, " Watching will try it again.")
            item = item._replace(message=str(problem), problems=(problem,))
        return item if is_new else None


class _Entry(NamedTuple):
    """A result's name, a digest of its stack's first file, their number, and the result's stamp."""

    name: str
    origin: str
    files: int
    stamp: str


class _Ledger:
    """Which files watching has written, from which stack. Without it, nothing is replaced."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._entries: dict[str, _Entry] = {}
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            stored = json.loads(path.read_bytes())
            if stored["version"] == _LEDGER_VERSION:
                self._entries = {file: _Entry(*entry) for file, entry in stored["results"].items()}

    def name_of(self, origins: list[str]) -> str | None:
        """The name under which a stack was last fused."""
        own = set(origins)
        return next((e.name for e in reversed(self._entries.values()) if e.origin in own), None)

    def is_own(self, path: Path, origins: list[str]) -> bool:
        """Whether a file is as it was written, from a stack that has lost no file since."""
        entry = self._entries.get(path.name)
        if entry is None or entry.origin not in origins or len(origins) < entry.files:
            return False
        return path.exists() and entry.stamp == _stamp(path)

    def is_anothers(self, path: Path, origins: list[str]) -> bool:
        """Whether a file was written for another stack of the same name."""
        entry = self._entries.get(path.name)
        return bool(origins and entry and entry.origin not in origins and path.exists())

    def add(self, name: str, paths: Iterable[Path], origins: list[str]) -> None:
        """Note files that were just written."""
        with suppress(OSError, FusionError):  # They then count as someone else's.
            for path in paths if origins else ():
                self._entries[path.name] = _Entry(name, origins[0], len(origins), _stamp(path))
            with whole_file(self._path, overwrite=True) as written:
                stored = {"version": _LEDGER_VERSION, "results": self._entries}
                written.write_text(json.dumps(stored), "ascii")

    def delete(self, path: Path) -> None:
        """Delete a file that `is_own`."""
        with suppress(OSError):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
            del self._entries[path.name]


def _stamp(path: Path) -> str:
    """What changes when any program saves a file, or a chunk of a Zarr store, again."""
    files = sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
    return hashed([(status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)])


def _is_of_interest(entry: os.DirEntry[str]) -> bool:
    """Whether it is a folder or an image, even one like ``z05.tif.part``. A log never settles."""
    endings = (f".{ending}" for ending in entry.name.lower().split(".")[1:])
    return (entry.is_dir() or not SUFFIXES.isdisjoint(endings)) and not is_hidden(entry.name)


def _home(found: FoundStack) -> Path:
    return Path(os.path.commonpath(found.paths)).parent


def _with_linked_files(found: FoundStack) -> list[Path]:
    """A stack's paths, and those that a single file refers to, as OME-TIFF can."""
    first, *others = found.paths
    if not others and first.is_file():
        with suppress(FusionError), gathered_warnings():
            linked = set().union(*(source.files for source in open_series(first)))
            others = [first.with_name(file.name) for file in linked - {first.resolve()}]
    return [first, *others]


def _matching(found: FoundStack, files: Iterable[str]) -> list[str]:
    """Those of some files that a stack's pattern matches, or all if it has none."""
    if found.pattern is None:
        return list(files)
    start = f"{found.paths[0]}{os.sep}"
    names = {file.removeprefix(start).replace(os.sep, "/"): file for file in files}
    return [names[name] for name in match_names(found.pattern, list(names))]
