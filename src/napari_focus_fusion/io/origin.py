"""How a result refers to its source: by content, and without the names of private folders."""

import hashlib
import math
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from ..core.base.errors import FusionError, gathered_warnings
from ..core.stack.axes import rearranged
from ..core.stack.calibration import Calibration
from ..core.stack.stack import Stack
from .naming.patterns import is_pattern
from .read_options import ReadOptions
from .reading import FileStack, read_stack
from .record import Record, checksum
from .sources.detect import SUFFIXES, is_zarr

SOURCE_ENTRIES = ("paths", "checksum", "first_file", "pixels")
"""What a provenance's ``"input"`` holds to tell which source it was."""

_SAMPLED_FILES, _SAMPLED_STRETCHES, _STRETCH_BYTES = 32, 64, 2**16
_SAMPLED_PLANES, _DECODED_BYTES, _SAMPLED_SIDE = 256, 2**26, 1024
_SEARCHED_FOLDERS = 2000
_HOMES = ("home", "homes", "users")


def files_checksum(paths: Iterable[Path]) -> str | None:
    """A checksum of files and Zarr stores, wherever they lie, or None if they cannot be read.

    It covers 4 MB, spread evenly, so a large source costs no more than a small one.
    """
    try:
        files = sorted({file for path in paths for file in _files_in(path.resolve())})
        sampled = [files[n] for n in _spread(len(files), _SAMPLED_FILES)]
        sums = [_file_checksum(file, _SAMPLED_STRETCHES // len(sampled)) for file in sampled]
    except OSError:
        return None
    return checksum(np.array([len(files), *sums])) if files else None


def pixels_checksum(stack: Stack) -> str | None:
    """A checksum of some of a stack's planes, or None if they cannot be read.

    It stays the same if the stack is saved in another format, or with other metadata.
    """
    sizes = dict(zip(stack.axes, stack.shape, strict=True))
    lead = {axis: sizes[axis] for axis in sorted(sizes) if axis not in "YXS"}
    count = math.prod(lead.values())
    affordable = _DECODED_BYTES * count // (math.prod(stack.shape) * stack.dtype.itemsize)
    starts = {axis: max(sizes[axis] - _SAMPLED_SIDE, 0) // 2 for axis in "YX"}
    middle = {axis: slice(start, start + _SAMPLED_SIDE) for axis, start in starts.items()}
    sums = []
    for number in _spread(count, min(max(affordable, 3), _SAMPLED_PLANES)):
        place = np.unravel_index(number, tuple(lead.values()))
        at = {axis: slice(int(n), int(n) + 1) for axis, n in zip(lead, place, strict=True)}
        try:
            plane = stack[tuple((at | middle).get(axis, slice(None)) for axis in stack.axes)]
        except FusionError:
            return None
        sums.append(checksum(rearranged(np.ma.filled(plane, 0), stack.axes, "YXS")))
    return checksum(np.array(sums, "S"))


def source_entries(source: FileStack) -> dict[str, Any]:
    """How a stack was opened, and what it takes to recognise it in another place."""
    entries: dict[str, Any] = source.request | {"checksum": files_checksum(source.files)}
    folder, *others = map(Path, entries["paths"])
    with suppress(OSError, ValueError):
        if folder.is_dir() and not others:
            first = min(_files_in(source.paths[0]), key=lambda file: (len(file.parts), file))
            depth = len(first.relative_to(folder).parts)
            entries["first_file"] = [first.name, depth, _file_checksum(first, 2)]
    return entries


def reference(target: Path, folder: Path, *, names_only: bool = False) -> str | None:
    """What a file in `folder` may say about where `target` is.

    That is the relative path, or the name alone if the path would pass through a home folder or
    the root. With `names_only` it is the name of a file, and nothing for a folder.
    """
    target, folder = target.absolute(), folder.resolve()
    target = target.resolve() if target.name == ".." else target.parent.resolve() / target.name
    if names_only:
        has_ending = target.suffix.lower() in {*SUFFIXES, ".zip"}  # It may not be there now.
        return target.name if target.is_file() or (has_ending and not target.is_dir()) else None
    if _is_private(target):
        return None
    passed = {folder, *folder.parents} ^ set(target.parents)
    turn = next((above for above in target.parents if folder.is_relative_to(above)), None)
    if turn is None or any(map(_is_private, {turn, *passed})):
        return target.name
    return Path(os.path.relpath(target, folder)).as_posix()


def shareable(record: Record, folder: Path, *, is_picture: bool, inputs: Iterable[Path]) -> Record:
    """The record as it is stored in `folder`. A picture, which people pass on, names no folder."""
    provenance = dict(record.provenance or {})
    given = provenance.get("input")
    given = dict(given) if isinstance(given, Mapping) else {}
    paths = [folder / path for path in given.get("paths", ())]
    hidden = [*inputs, *paths] if is_picture else []
    public = partial(_public, folders=_folders_of(hidden))
    if paths:
        named = [reference(path, folder, names_only=is_picture) for path in paths]
        given["paths"] = named if all(named) else []
    if is_picture:
        given.pop("warnings", None)  # They may name positions, and those are named for folders.
    if is_picture and given.get("pattern"):
        *above, name = re.split(r"[\\/]", given["pattern"].removeprefix("./"))
        blanked = (re.sub(r"(\{[^}]*\}|^\*\*$)|[^{]+", lambda m: m[1] or "*", p) for p in above)
        given["pattern"] = "/".join([*blanked, name])
    if "series" in given:
        given["series"] = public(given["series"])
    if given:
        provenance["input"] = given
    if parameters := provenance.get("parameters"):
        provenance["parameters"] = parameters = _bare(parameters)
        if is_picture and isinstance(parameters.get("dictionary"), dict):
            notes = parameters["dictionary"]["parameters"].items()
            # It is named for a layer, and that for a folder which may be any.
            parameters["dictionary"]["parameters"] = {k: public(v) for k, v in notes if k != "name"}
    files = {
        kind: reference(Path(path), folder, names_only=is_picture)
        for kind, path in record.files.items()
    }
    return replace(
        record,
        calibration=without_folders(record.calibration, hidden),
        provenance=record.provenance and provenance,
        files={kind: name for kind, name in files.items() if name},
    )


def without_folders(known: Calibration, paths: Iterable[Path]) -> Calibration:
    """A calibration whose names give away no absolute path, and no folder above these `paths`."""
    public = partial(_public, folders=_folders_of(paths))
    return replace(
        known,
        channel_names=tuple(map(public, known.channel_names)),
        position_names=tuple(map(public, known.position_names)),
    )


def _folders_of(paths: Iterable[Path]) -> set[str]:
    return {part for parent in {path.absolute().parent for path in paths} for part in parent.parts}


def _public(label: Any, folders: set[str]) -> Any:
    """Instruments may name a series or a channel for its folder."""
    is_folder = isinstance(label, str) and folders.intersection(re.split(r"[\\/]", _bare(label)))
    return "" if is_folder else _bare(label)


def _bare(value: Any) -> Any:
    """A copy in which each absolute path is cut down to its last name."""
    if isinstance(value, Mapping):  # The atoms are in base64, which has slashes.
        return {key: each if key == "atoms" else _bare(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_bare(each) for each in value]
    if isinstance(value, str | os.PathLike) and re.match(r"([A-Za-z]:|~)?[\\/]", str(value)):
        return PureWindowsPath(value).name
    return value


def recorded_paths(result: Path, given: Mapping[str, Any]) -> list[Path]:
    """Where a result's ``"input"`` says that its source is."""
    folder = result.absolute().parent.resolve()
    return [Path(os.path.normpath(folder / name)) for name in given.get("paths", ())]


def is_source(paths: Sequence[Any], given: Mapping[str, Any], opening: ReadOptions) -> bool:
    """Whether these files have the checksum that a result recorded for its source."""
    try:
        with gathered_warnings():
            stack = read_stack(paths, **opening.keywords())
    except FusionError:
        return False
    return files_checksum(stack.files) == given["checksum"]


def state_folder() -> Path:
    """The user's own folder for what must outlast a restart, and is never shared."""
    from platformdirs import user_state_path

    return user_state_path("napari-focus-fusion", appauthor=False)


def note_source(given: Mapping[str, Any]) -> None:
    """Note on this computer where a source is, since its result may hold no more than its name."""
    if given.get("checksum") and given.get("paths"):
        with suppress(OSError):  # The source is then asked for.
            (note := _note_on(given)).parent.mkdir(0o700, parents=True, exist_ok=True)
            note.write_bytes(b"\0".join(os.fsencode(Path(p).absolute()) for p in given["paths"]))


def _note_on(given: Mapping[str, Any]) -> Path:
    return (
        state_folder() / "sources" / hashlib.sha256(ascii(given["checksum"]).encode()).hexdigest()
    )


def locate_source(
    result: Path, given: Mapping[str, Any], opening: ReadOptions
) -> list[Path] | None:
    """A result's source: where it was, or beside or above the result.

    If no candidate has the recorded checksum, the outcome is the nearest that has the recorded
    name, which the caller must check.
    """
    recorded = recorded_paths(result, given)
    near = result.absolute().parents[:3]
    names = [PureWindowsPath(path).parts for path in recorded]  # It takes both kinds of slash.

    def named_in(folders: Iterable[Path], parts: int = 1) -> Iterator[list[Path]]:
        return ([folder.joinpath(*name[-parts:]) for name in names] for folder in folders)

    def exist(paths: list[Path]) -> bool:
        # A batch names a result like its source.
        return bool(paths) and all(map(os.path.exists, paths)) and not result.samefile(paths[0])

    likely = list(filter(exist, [recorded, *named_in(near), *named_in(near, 2)]))
    if any(is_pattern(str(path)) for path in recorded):
        likely.append(recorded)
    if given.get("checksum"):
        farther = filter(exist, named_in(_folders_around(near[:2])))
        renamed = _holding(given.get("first_file"), _folders_around(near[:2]))
        tried, noted = [], []
        with suppress(OSError):
            noted.append([Path(os.fsdecode(n)) for n in _note_on(given).read_bytes().split(b"\0")])
        for paths in chain(likely, filter(exist, noted), farther, renamed):
            if paths not in tried and is_source(paths, given, opening):
                return paths
            tried.append(paths)
    return next(iter(likely), None)


def _folders_around(folders: Sequence[Path]) -> Iterator[Path]:
    """These folders and those in them, three levels deep and nearest first."""

    def below(parents: Iterable[Path], levels: int) -> Iterator[Path]:
        children = []
        for parent in parents:
            yield parent
            with suppress(OSError):
                if levels and not is_zarr(parent):
                    with os.scandir(parent) as entries:
                        shown = (entry for entry in entries if not entry.name.startswith("."))
                        children += sorted(Path(entry) for entry in shown if entry.is_dir())
        yield from below(children, levels - 1) if children else ()

    return islice(below(folders, 3), _SEARCHED_FOLDERS)


def _holding(first_file: Any, folders: Iterable[Path]) -> Iterator[list[Path]]:
    """The folders that start with the recorded file."""
    for folder in folders if first_file else ():
        with suppress(OSError, IndexError, TypeError, ValueError):
            name, depth, wanted = first_file
            if _file_checksum(folder / name, 2) == wanted:
                yield [(folder / name).parents[depth - 1]]


def _is_private(folder: Path) -> bool:
    """Whether a folder is the root, or anyone's home."""
    home = os.path.realpath(os.path.expanduser("~"))  # noqa: PTH111 (never raises)
    return folder in (folder.parent, Path(home)) or folder.parent.name.lower() in _HOMES


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [Path(folder, name) for folder, _, names in os.walk(path) for name in names]


def _spread(count: int, most: int) -> list[int]:
    """Up to `most` evenly spaced numbers below `count`."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def _file_checksum(path: Path, stretches: int) -> int:
    with path.open("rb") as file:
        total = size = os.fstat(file.fileno()).st_size
        for number in _spread(math.ceil(size / _STRETCH_BYTES), stretches):
            file.seek(min(number * _STRETCH_BYTES, max(size - _STRETCH_BYTES, 0)))
            total = zlib.crc32(file.read(_STRETCH_BYTES), total % 2**32)
    return total
