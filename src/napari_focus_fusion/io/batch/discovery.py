"""Which stacks a folder holds."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ...core.base.errors import FusionError, FusionWarning, Setting
from ...core.base.warning import gathered_warnings, warn
from ..naming.inference import are_parts_of_one_stack
from ..naming.listing import PathLike, as_path, image_names, pattern_depth, subfolders
from ..naming.pattern import STACK_FIELD, match_names
from ..sources.base import reading
from ..sources.detect import PICTURE_SUFFIXES, SUFFIXES, is_zarr, open_source

# A file with more channels than this is a stack whose axes were saved wrongly.
_MOST_CHANNELS = 8


class FoundStack(NamedTuple):
    """A name for the result that no other stack has, and the arguments of `read_stack`."""

    name: str
    paths: tuple[Path, ...]
    pattern: str | None = None


def find_stacks(
    folder: PathLike,
    *,
    pattern: str | None = None,
    axes: str | None = None,
    skip: PathLike | None = None,
) -> list[FoundStack]:
    """Search a folder and those below it, other than `skip`.

    A stack is a file or Zarr image of several planes, a folder of single planes, or a folder
    with a folder per plane or channel. With a `pattern` it is each folder that has matches, or
    each value of the field ``{stack}``.
    """
    root = as_path(folder).absolute()
    with reading(root):
        if not root.is_dir():
            raise FusionError(f"There is no folder {root}. Name a folder that holds stacks.")
    seen = set() if skip is None else {as_path(skip).resolve()}
    found = list(_search(root, (), pattern or None, axes or None, seen))
    if not found:
        matching = f" that match the pattern {pattern!r}" if pattern else ""
        raise FusionError(
            f"There are no stacks{matching} in {root}. Name a folder that holds stack files, or "
            "folders of planes."
        )
    return _uniquely_named(found, root)


def _search(
    folder: Path, place: tuple[str, ...], pattern: str | None, axes: str | None, seen: set[Path]
) -> Iterator[FoundStack]:
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    name = "_".join(place)
    try:
        if is_zarr(folder):
            yield from _in_zarr(folder, place)
            return
        below = subfolders(folder)
        if pattern is not None:
            names = image_names(folder, pattern_depth(pattern))
            names = [
                n for n in names if (folder / n).parent.resolve() not in seen - {folder.resolve()}
            ]
            if matches := match_names(pattern, names):
                yield from _split(folder, place, pattern, matches)
                if "/" in pattern.replace("\\", "/"):
                    return
        elif are_parts_of_one_stack(below):
            yield FoundStack(name, (folder,))
            return
        else:
            yield from _in_folder(folder, place, axes, is_leaf=not below)
    except FusionError:
        yield FoundStack(name, (folder,), pattern)  # it fails again in the batch, by name
        return
    for child in below:
        yield from _search(folder / child, (*place, child), pattern, axes, seen)


def _in_zarr(folder: Path, place: tuple[str, ...]) -> Iterator[FoundStack]:
    from ..sources.ome_zarr import images_inside

    try:
        with reading(folder):
            images = images_inside(folder) or [folder]
    except FusionError:
        images = [folder]  # it fails again in the batch, by name
    for image in images:
        parts = (*place, *image.relative_to(folder).parts)
        yield FoundStack("_".join(map(_without_suffix, parts)), (image,))


def _split(
    folder: Path, place: tuple[str, ...], pattern: str, matches: dict[str, dict[str, str]]
) -> Iterator[FoundStack]:
    for value in dict.fromkeys(fields.get(STACK_FIELD, "")[1:] for fields in matches.values()):
        own = re.sub(r"\{stack\}", value.replace("\\", r"\\"), pattern, flags=re.IGNORECASE)
        yield FoundStack("_".join(filter(None, (*place, value))), (folder,), own)


def _in_folder(
    folder: Path, place: tuple[str, ...], axes: str | None, *, is_leaf: bool
) -> Iterator[FoundStack]:
    images = [folder / name for name in image_names(folder)]
    for store in filter(Path.is_dir, images):
        yield from _in_zarr(store, (*place, store.name))
    files = [image for image in images if not image.is_dir()]
    kinds = {file: _kind(file, axes) for file in files}
    counts = Counter(kinds.values())
    unread_are = "plane" if counts["plane"] > counts["stack"] else "stack"
    kinds = {file: unread_are if kind == "unread" else kind for file, kind in kinds.items()}
    for file in files:
        if kinds[file] == "stack":
            yield FoundStack("_".join((*place, _without_suffix(file.name))), (file,))
    planes = [file for file in files if kinds[file] == "plane"]
    if len(planes) > 1 or (planes and is_leaf and len(files) == 1):
        yield FoundStack("_".join(place), (folder,) if len(planes) == len(files) else (*planes,))
    elif planes:
        warn(
            FusionWarning(
                f"{planes[0]} is a single picture, and is left out. If it is a stack whose planes "
                "were saved as channels or colours, give the axes, such as ",
                Setting("axes", "ZYX"),
                ".",
            ),
        )


def _kind(file: Path, axes: str | None) -> str:
    """Whether a file is a "stack", a "plane" of one, an earlier "result", or "unread".

    Of an OME-TIFF that is spread over files, the first is the stack and each other a "part".
    """
    try:
        with gathered_warnings():
            source = open_source(file, gather_samples=axes is None or axes.upper().endswith("S"))
    except FusionError:
        return "plane" if file.suffix.lower() in PICTURE_SUFFIXES else "unread"
    if len(source.files) > 1 and file.resolve() > min(source.files):
        return "part"
    if source.is_result:
        return "result"
    lead = [(a, n) for a, n in zip(source.lead_axes, source.lead_shape, strict=True) if n > 1]
    if axes is not None and lead:
        return "stack" if len(axes) <= len(source.lead_shape + source.plane_shape) else "plane"
    return "stack" if any(axis != "C" or size > _MOST_CHANNELS for axis, size in lead) else "plane"


def _without_suffix(name: str) -> str:
    path = Path(name)
    if path.suffix.lower() not in SUFFIXES | {".zarr"}:
        return name
    return re.sub(r"\.ome$", "", path.stem, flags=re.IGNORECASE)


def _uniquely_named(found: list[FoundStack], root: Path) -> list[FoundStack]:
    """Number the names that repeat, in any case, since many disks ignore it."""
    taken = set()
    stacks = []
    for stack in found:
        name = base = stack.name or _without_suffix(root.resolve().name) or "stack"
        copies = 1
        while name.casefold() in taken:
            copies += 1
            name = f"{base}_{copies}"
        taken.add(name.casefold())
        stacks.append(stack._replace(name=name))
    return stacks
