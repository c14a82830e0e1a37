"""Which files make up a stack, and in which order."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...core.base.errors import FusionError, FusionWarning, Setting, warn
from ..sources.base import UNNAMED, reading
from ..sources.detect import (
    RAW_SUFFIXES,
    REFUSED_SUFFIXES,
    SUFFIXES,
    VIDEO_SUFFIXES,
    is_result,
    is_zarr,
    kind_of,
    open_source,
)
from .inference import (
    are_numbered_as_planes,
    are_parts_of_one_stack,
    as_positions,
    infer_pattern,
    plane_numbers,
    with_flat_channels,
)
from .instruments import Plate, Scheme, lay_out, recognise
from .patterns import (
    GUID,
    Grid,
    arrange,
    first_shot,
    is_pattern,
    is_text_order,
    match_names,
    natural_order,
    split_numbers,
)

PathLike = str | os.PathLike[str]
_DEEPEST_FOLDER = 3
_DEEPEST_SCHEME = 2


class Listing(NamedTuple):
    """Files in C order over `axes`, with the text of each step. No axes means one file.

    `name` is that of a field of view, and `problem` why its files cannot be laid out. With
    `by_time` the names leave the order open, and the times of capture decide it.
    `numbers` count the planes, unless a camera gave them. `patterns` are two readings of the
    names, with channels and with wells or tiles, between which the pixels must decide.
    """

    files: list[Path]
    axes: str
    labels: tuple[tuple[str, ...], ...] = ()
    name: str = ""
    by_time: bool = False
    problem: FusionError | None = None
    numbers: tuple[str, ...] = ()
    patterns: tuple[str, str] | None = None


class Contents(NamedTuple):
    """The fields of view in a folder, mostly one, and the pictures that belong to none."""

    listings: list[Listing]
    passed_over: tuple[Path, ...] = ()
    scheme: Scheme | None = None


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


def list_files(paths: list[Path], pattern: str | None) -> Contents:
    """Resolve a file, a folder, a path with wildcards or fields, or a list of files."""
    if len(paths) > 1:
        return _list_named([file for path in paths for file in _expanded(path)], pattern)
    (path,) = paths
    with reading(path):
        if path.is_dir() and not is_zarr(path):
            return _list_folder(path, pattern, infer=pattern is None)
        if path.suffix.lower() == ".nd" and path.is_file() and (files := metamorph_files(path)):
            return _list_named(files, pattern)
        if path.exists():
            return Contents([Listing([path], "")])
    return _list_folder(*_split_at_wildcard(path), infer=True)


def list_images(paths: list[Path]) -> list[Path]:
    """Every image that the paths name or hold, whatever the names say about stacks."""
    files = []
    for path in paths:
        if os.path.isdir(path) and not is_zarr(path):  # noqa: PTH112 (never raises)
            files += [path / name for name in one_kind(_some(planes_in(path), path))]
        elif len(paths) == 1 or not (os.path.exists(path) and is_stray(path)):  # noqa: PTH110
            files += _expanded(path)
    return files


def _split_at_wildcard(path: Path) -> tuple[Path, str]:
    wild = [is_pattern(part) for part in path.parts]
    if not any(wild):
        raise FusionError(f"There is no file or folder {path}.")
    return Path(*path.parts[: wild.index(True)]), "/".join(path.parts[wild.index(True) :])


def _expanded(path: Path) -> list[Path]:
    """The images that a path's wildcards match. Shells on Windows leave that to us."""
    if os.path.exists(path):  # noqa: PTH110 (never raises)
        return [path]
    folder, pattern = _split_at_wildcard(path)
    names = _some(image_names(folder, pattern_depth(pattern)), folder)
    return [folder / name for name in _matches(pattern, names, folder)]


def _some(names: list[str], folder: Path) -> list[str]:
    if not names:
        raise FusionError(f"There are no images in {folder}. Name a folder of planes, or a file.")
    return names


def _matches(pattern: str, names: list[str], folder: Path) -> dict[str, dict[str, str]]:
    if fields := match_names(pattern, names):
        return fields
    raise FusionError(
        f"No image in {folder} matches the pattern {pattern!r}. They have names such as {names[0]}."
    )


def _list_folder(folder: Path, pattern: str | None, *, infer: bool) -> Contents:
    if pattern is not None:
        names = image_names(folder, pattern_depth(pattern))
        return _lay_out(folder, _some(names, folder), pattern, infer=infer)
    plate, seen = plate_in(folder)
    if contents := _of_plate(folder, plate, seen):
        return contents
    names = _some(planes_in(folder), folder)
    contents = _lay_out(folder, names, None, infer=True)
    beside = sorted({*seen} - {*names})
    return contents._replace(passed_over=(*contents.passed_over, *(folder / n for n in beside)))


def _list_named(paths: list[Path], pattern: str | None) -> Contents:
    files = [path for path in paths if not is_stray(path)]
    if not files:
        raise FusionError(
            f"{paths[0]} and the other inputs are not images. Name one folder, or image files; "
            "several folders are a batch."
        )
    absolute = [Path(os.path.abspath(path)) for path in files]  # noqa: PTH100 (keeps links)
    if len({path.anchor for path in absolute}) > 1:
        return Contents([Listing(files, UNNAMED)])
    folder = Path(os.path.commonpath([path.parent for path in absolute]))
    names = [path.relative_to(folder).as_posix() for path in absolute]
    if pattern is not None:
        return _lay_out(folder, names, pattern, infer=False)
    ordered = [names[place] for place in natural_order([stem_of(name) for name in names])]
    is_sorted = len(set(names)) == len(names) and (names == ordered or is_text_order(names))
    if is_sorted and (len(names) > 2 or recognise({name: stem_of(name) for name in names})):
        if _without_results(folder, ordered) != ordered:
            warn(
                FusionWarning(
                    f"The files in {folder} include earlier results, which are left out.",
                )
            )
        return _lay_out(folder, ordered, None, infer=True)
    return Contents([Listing(files, UNNAMED if len(files) > 1 else "")])


def _lay_out(folder: Path, names: list[str], pattern: str | None, *, infer: bool) -> Contents:
    fields = {name: {} for name in names} if pattern is None else _matches(pattern, names, folder)
    planes, infer = [*fields], infer and not any(fields.values())
    if infer:
        if plate := _of_plate(folder, recognise({name: stem_of(name) for name in planes}), planes):
            return plate
        planes = _without_results(folder, one_kind(planes))
        if flat := with_flat_channels(*_split_series(planes)):
            pattern, fields = flat
        else:
            pattern, planes = _inferred(folder, planes)
            fields = match_names(pattern, planes) if pattern else {}
    if pattern and any(fields.values()):
        grid = arrange(fields, f"the pattern {pattern!r}")
        listings = _by_position(folder, grid)
        if infer and "C" in grid.axes and (other := as_positions(pattern, grid.labels[-1])):
            listings = [listing._replace(patterns=(pattern, other)) for listing in listings]
    else:
        start = first_shot([stem_of(name) for name in planes])
        files = [folder / name for name in planes[start:] + planes[:start]]
        listings = [Listing(files, "")]
        if len(files) > 1:
            by_time, numbers = not are_numbered_as_planes(planes), plane_numbers(planes)
            listings = [Listing(files, UNNAMED, by_time=by_time, numbers=numbers)]
    return Contents(listings, _unused(folder, names, listings))


def _inferred(folder: Path, names: list[str]) -> tuple[str | None, list[str]]:
    """The pattern that the names spell out, if any, and the names to use."""
    series, others = _split_series(names)
    if others:
        with suppress(FusionError):  # they may be channels of one plane
            if (pattern := infer_pattern(names)) and len(match_names(pattern, names)) == len(names):
                return pattern, names
    pattern = infer_pattern(series, of_stacks=len(series) > 1 and _is_stack(folder / series[0]))
    # Programs leave the first of several copies without a number: "a.png", then "a (2).png".
    others = [
        name for name in others if pattern or not stem_of(series[0]).startswith(stem_of(name))
    ]
    if others:
        text = f"{', '.join(others)} in {folder} is not named like {series[0]}, and is left out."
        advice = () if pattern else (" If it is a plane, use ", Setting("pattern", "*"), ".")
        warn(FusionWarning(text, *advice))
    return pattern, [name for name in names if name not in others]


def _is_stack(file: Path) -> bool:
    try:
        source = open_source(file)
    except FusionError:
        return False  # Opening it as a plane will say what is wrong.
    sizes = zip(source.lead_axes, source.lead_shape, strict=True)
    return any(axis in ("Z", UNNAMED) and size > 1 for axis, size in sizes)


def metamorph_files(description: Path) -> list[Path]:
    """The files of the experiment that MetaMorph describes in a ``.nd`` file."""
    own = re.compile(rf"{re.escape(description.stem)}(?=_)(_w\d.*?)?(_s\d+)?(_t\d+)?")
    names = image_names(description.parent)
    return [description.parent / name for name in names if own.fullmatch(stem_of(name))]


def _by_position(folder: Path, grid: Grid) -> list[Listing]:
    files = [folder / name for name in grid.names]
    if not grid.axes.startswith("P") or len(grid.labels[0]) == 1 or grid.axes == "P":
        return [Listing(files, grid.axes, grid.labels)]
    each = len(files) // len(grid.labels[0])
    return [
        Listing(files[number * each : (number + 1) * each], grid.axes[1:], grid.labels[1:], name)
        for number, name in enumerate(grid.labels[0])
    ]


def _of_plate(folder: Path, plate: Plate | None, names: list[str]) -> Contents | None:
    """The fields of a plate, unless most files are not the instrument's."""
    if plate is None:
        return None
    foreign = [name for name in plate.foreign if not is_result(folder / name)]
    if len(foreign) >= len(names) / 2:
        return None
    instrument = plate.scheme.instrument
    if foreign:
        warn(
            FusionWarning(
                f"{len(foreign)} of the pictures in {folder}, such as {foreign[0]}, are not named "
                f"as {instrument} names planes, and are left out."
            )
        )
    listings = []
    for name, files in plate.fields.items():
        try:
            grid = lay_out(files, f"{name or 'the files'} of {folder}, as {instrument} names them")
            listings.append(Listing([folder / n for n in grid.names], grid.axes, grid.labels, name))
        except FusionError as error:  # the other fields can still be chosen
            listings.append(Listing([folder / n for n in files], "", name=name, problem=error))
    return Contents(listings, _unused(folder, names, listings), plate.scheme)


def _unused(folder: Path, names: list[str], listings: list[Listing]) -> tuple[Path, ...]:
    used = {file for listing in listings for file in listing.files}
    return tuple(file for name in names if (file := folder / name) not in used)


def _form(name: str) -> tuple[str, ...]:
    """A name without its numbers."""
    return tuple(split_numbers(stem_of(name).casefold())[::2])


def _without_results(folder: Path, names: list[str]) -> list[str]:
    """Pass over results that were saved beside the planes, unless there is nothing else."""
    # Where all are named alike, a result would have taken the next free number.
    if len(set(map(_form, names))) == 1 and not is_result(folder / names[-1]):
        return names
    return [name for name in names if not is_result(folder / name)] or names


def _split_series(names: list[str]) -> tuple[list[str], list[str]]:
    """Part a numbered series from the few names that do not belong to it, if there is one."""
    forms = Counter(map(_form, names))
    series = [name for name in names if forms[_form(name)] > 1]
    others = [name for name in names if forms[_form(name)] == 1]
    return (series, others) if len(series) > 2 * len(others) else (names, [])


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
    return [names[position] for position in natural_order([stem_of(name) for name in names])]


def subfolders(folder: Path) -> list[str]:
    """The folders in a folder, other than Zarr images, in order."""
    with reading(folder):
        entries = [entry for entry in os.scandir(folder) if not is_hidden(entry.name)]
        names = [entry.name for entry in entries if entry.is_dir() and not is_zarr(Path(entry))]
    return [names[position] for position in natural_order(names)]


def planes_in(folder: Path) -> list[str]:
    """The images in a folder or, if it has none or has a folder per plane, in those below it."""
    names, below = image_names(folder), subfolders(folder)
    if names and not are_parts_of_one_stack(below):
        return names
    # What lies beside such folders is a projection or an overview.
    return [n for n in image_names(folder, _DEEPEST_FOLDER) if n.partition("/")[0] in below]


def plate_in(folder: Path) -> tuple[Plate | None, list[str]]:
    """What an instrument's scheme makes of a folder, if one fits, and the images looked at."""
    names, below = image_names(folder), subfolders(folder)
    if below and (len(names) < 2 or are_parts_of_one_stack(below)):
        names = image_names(folder, _DEEPEST_SCHEME)
    return recognise({name: stem_of(name) for name in names}), names


def pattern_depth(pattern: str) -> int:
    """How many levels of folders a pattern can reach into."""
    return pattern.replace("\\", "/").count("/") + _DEEPEST_FOLDER * ("**" in pattern)


def stem_of(name: str) -> str:
    """A name without its ending and any GUID."""
    suffix = Path(name).suffix
    return GUID.sub("", name.removesuffix(suffix) if suffix.lower() in SUFFIXES else name)


def is_hidden(name: str) -> bool:
    """Whether a name is one that systems and instruments leave beside the images."""
    return (
        name.startswith((".", "~$", "__MACOSX", "@eaDir"))
        or name.lower() in ("thumbs.db", "desktop.ini")
        or GUID.sub("", Path(name).stem).lower().endswith("_thumb")
    )


def is_stray(path: Path) -> bool:
    """Whether something that a wildcard has matched is not an image."""
    if path.is_dir():
        return not is_zarr(path)
    return is_hidden(path.name) or (path.suffix.lower() not in SUFFIXES and not kind_of(path))


def kind_of_shot(name: str) -> str:
    """Which of the forms that a camera saves side by side a file is in."""
    suffix = Path(name).suffix.lower()
    kinds = {"raw": RAW_SUFFIXES, "video": VIDEO_SUFFIXES, "refused": REFUSED_SUFFIXES}
    return next((kind for kind, suffixes in kinds.items() if suffix in suffixes), "plain")


def one_kind(names: list[str]) -> list[str]:
    """Of a camera's JPEG and RAW twins and its videos, the most numerous; JPEG if they tie."""
    counts = Counter(map(kind_of_shot, names))
    best = max(counts, key=lambda kind: (kind != "video", counts[kind], kind == "plain"))
    return [name for name in names if kind_of_shot(name) == best]
