"""The images that a folder holds, without what systems and cameras leave beside them."""

import os
from collections import Counter
from pathlib import Path

from ..sources.base import reading
from ..sources.detect import (
    RAW_SUFFIXES,
    REFUSED_SUFFIXES,
    SUFFIXES,
    VIDEO_SUFFIXES,
    is_zarr,
    kind_of,
)
from .inference import are_parts_of_one_stack
from .order import natural_order
from .pattern import GUID
from .plates import Plate, recognise

_DEEPEST_FOLDER = 3
_DEEPEST_SCHEME = 2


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
