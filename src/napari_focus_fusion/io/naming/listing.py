"""Which files make up a stack, and in which order."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ...core.base.errors import FusionError, FusionWarning
from ...core.base.warning import warn
from ..sources.base import UNNAMED, reading
from ..sources.detect import SUFFIXES, is_zarr, kind_of, open_source
from .inference import are_parts_of_one_stack, infer_pattern
from .order import is_text_order, natural_order, split_numbers
from .pattern import GUID, arrange, is_pattern, match_names

PathLike = str | os.PathLike[str]

_DEEPEST_FOLDER = 3


class Listing(NamedTuple):
    """Files in C order over `axes`, with the text of each step. No axes means one file."""

    files: list[Path]
    axes: str
    labels: tuple[tuple[str, ...], ...] = ()


def as_path(path: object) -> Path:
    """A path as a user gave it, with ``~`` for the home folder."""
    if not isinstance(path, str | os.PathLike) or not path or "\0" in str(path):
        raise FusionError(f"Give the name of a file or folder; got {path!r:.60}.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (never raises)


def as_paths(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    """One path or several, as a list."""
    several = isinstance(paths, Iterable) and not isinstance(paths, str)
    found = [as_path(path) for path in paths] if several else [as_path(paths)]  # type: ignore[union-attr]
    if not found:
        raise FusionError("The list of files is empty. Give a file, a folder or a list of files.")
    return found


def list_files(paths: list[Path], pattern: str | None) -> Listing:
    """Resolve a file, a folder, a path with wildcards or fields, or a list of files."""
    if len(paths) > 1:
        return _list_named(paths, pattern)
    (path,) = paths
    with reading(path):
        if path.is_dir() and not is_zarr(path):
            return _list_folder(path, pattern, infer=pattern is None)
        if path.exists():
            return Listing([path], "")
    wild = [is_pattern(part) for part in path.parts]
    if not any(wild):
        raise FusionError(f"There is no file or folder {path}.")
    folder, rest = Path(*path.parts[: wild.index(True)]), "/".join(path.parts[wild.index(True) :])
    return _list_folder(folder, rest, infer=True)


def list_images(paths: list[Path]) -> list[Path]:
    """Every image that the paths name or hold, whatever the names say about stacks."""
    files = []
    for path in paths:
        if os.path.isdir(path) and not is_zarr(path):  # noqa: PTH112 (never raises)
            files += _list_folder(path, None, infer=False).files
        elif len(paths) == 1 or not (os.path.exists(path) and _is_stray(path)):  # noqa: PTH110
            files += list_files([path], None).files
    return files


def is_hidden(name: str) -> bool:
    """Whether a name is one that systems and instruments leave beside the images."""
    return (
        name.startswith((".", "~$", "__MACOSX", "@eaDir"))
        or name.lower() in ("thumbs.db", "desktop.ini")
        or GUID.sub("", Path(name).stem).lower().endswith("_thumb")
    )


def image_names(folder: Path, depth: int = 0) -> list[str]:
    """The images in a folder and `depth` levels below it, relative to it, in order."""
    with reading(folder):
        entries = [entry for entry in os.scandir(folder) if not is_hidden(entry.name)]
    files = [entry.name for entry in entries if not entry.is_dir()]
    names = [name for name in files if Path(name).suffix.lower() in SUFFIXES]
    if not names:  # such as plane.001, plane.002
        bare = [name for name in files if not Path(name).suffix.strip(".0123456789")]
        names = [name for name in bare if (folder / name).is_file() and kind_of(folder / name)]
    for entry in entries:
        if entry.is_dir() and is_zarr(Path(entry)):
            names.append(entry.name)
        elif entry.is_dir() and depth:
            names += [f"{entry.name}/{name}" for name in image_names(Path(entry), depth - 1)]
    return [names[position] for position in natural_order([_stem(name) for name in names])]


def subfolders(folder: Path) -> list[str]:
    """The folders in a folder, other than Zarr images, in order."""
    with reading(folder):
        entries = [entry for entry in os.scandir(folder) if not is_hidden(entry.name)]
        names = [entry.name for entry in entries if entry.is_dir() and not is_zarr(Path(entry))]
    return [names[position] for position in natural_order(names)]


def pattern_depth(pattern: str) -> int:
    """How many levels of folders a pattern can reach into."""
    return pattern.replace("\\", "/").count("/") + _DEEPEST_FOLDER * ("**" in pattern)


def _stem(name: str) -> str:
    suffix = Path(name).suffix
    return GUID.sub("", name.removesuffix(suffix) if suffix.lower() in SUFFIXES else name)


def _list_folder(folder: Path, pattern: str | None, *, infer: bool) -> Listing:
    names = _planes_in(folder) if pattern is None else image_names(folder, pattern_depth(pattern))
    if not names:
        raise FusionError(f"There are no images in {folder}. Name a folder of planes, or a file.")
    return _lay_out(folder, names, pattern, infer=infer)


def _planes_in(folder: Path) -> list[str]:
    """The images in a folder or, if it has none or has a folder per plane, in those below it."""
    names, below = image_names(folder), subfolders(folder)
    if names and not are_parts_of_one_stack(below):
        return names
    # What lies beside such folders is a projection or an overview.
    return [n for n in image_names(folder, _DEEPEST_FOLDER) if n.partition("/")[0] in below]


def _list_named(paths: list[Path], pattern: str | None) -> Listing:
    for path in paths:
        if not os.path.exists(path):  # noqa: PTH110 (never raises)
            raise FusionError(f"There is no file {path}.")
    files = [path for path in paths if not _is_stray(path)]
    if not files:
        raise FusionError(
            f"{paths[0]} and the other inputs are not images. Name one folder, or image files; "
            "several folders are a batch."
        )
    absolute = [Path(os.path.abspath(path)) for path in files]  # noqa: PTH100 (keeps links)
    if len({path.anchor for path in absolute}) > 1:
        return Listing(files, UNNAMED)
    folder = Path(os.path.commonpath([path.parent for path in absolute]))
    names = [path.relative_to(folder).as_posix() for path in absolute]
    if pattern is not None:
        return _lay_out(folder, names, pattern, infer=False)
    ordered = [names[place] for place in natural_order([_stem(name) for name in names])]
    if len(set(names)) == len(names) > 2 and (names == ordered or is_text_order(names)):
        if _without_results(folder, ordered) != ordered:
            warn(
                FusionWarning(
                    f"The files in {folder} include earlier results, which are left out.",
                )
            )
        return _lay_out(folder, ordered, None, infer=True)
    return Listing(files, UNNAMED if len(files) > 1 else "")


def _is_stray(path: Path) -> bool:
    if path.is_dir():
        return not is_zarr(path)
    return is_hidden(path.name) or (path.suffix.lower() not in SUFFIXES and not kind_of(path))


def _lay_out(folder: Path, names: list[str], pattern: str | None, *, infer: bool) -> Listing:
    fields: dict[str, dict[str, str]] = {name: {} for name in names}
    if pattern is not None:
        fields = match_names(pattern, names)
        if not fields:
            raise FusionError(
                f"No image in {folder} matches the pattern {pattern!r}. They have names such as "
                f"{names[0]}."
            )
    if infer and not any(fields.values()):
        fields = {name: {} for name in _without_results(folder, [*fields])}
        series, others = _split_series([*fields])
        if pattern := infer_pattern(series):
            fields = match_names(pattern, series)
        if others:
            fate = "left out" if pattern else "used as a plane too. Move it away if it is not one"
            warn(
                FusionWarning(
                    f"{', '.join(others)} in {folder} is not named like {series[0]}, and is "
                    f"{fate}.",
                )
            )
    if pattern is not None and any(fields.values()):
        grid = arrange(fields, pattern)
        return Listing([folder / name for name in grid.names], grid.axes, grid.labels)
    return Listing([folder / name for name in fields], UNNAMED if len(fields) > 1 else "")


def _form(name: str) -> tuple[str, ...]:
    """A name without its numbers."""
    return tuple(split_numbers(_stem(name).casefold())[::2])


def _without_results(folder: Path, names: list[str]) -> list[str]:
    """Pass over results that were saved beside the planes, unless there is nothing else."""
    if len(set(map(_form, names))) == 1:
        return names
    return [name for name in names if not open_source(folder / name).is_result] or names


def _split_series(names: list[str]) -> tuple[list[str], list[str]]:
    """Part a numbered series from the few names that do not belong to it, if there is one."""
    forms = Counter(map(_form, names))
    series = [name for name in names if forms[_form(name)] > 1]
    others = [name for name in names if forms[_form(name)] == 1]
    return (series, others) if len(series) > 2 * len(others) else (names, [])
