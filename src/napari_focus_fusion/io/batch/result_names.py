"""Names for a batch's results, such that no two stacks write the same file."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...core.maps import MAPS
from ..sources.detect import SUFFIXES


def joined(*parts: str) -> str:
    """Parts of a result's name. A series may be called anything, but a file may not."""
    *folders, last = parts
    return "_".join(filter(None, [*folders, re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", last)]))


def without_suffix(name: str) -> str:
    """A name without the ending of an image format."""
    path = Path(name)
    if path.suffix.lower() not in SUFFIXES | {".zarr"}:
        return name
    return re.sub(r"\.ome$", "", path.stem, flags=re.IGNORECASE)


def _claimed_by(name: str) -> set[str]:
    """The names of a stack's result and maps, now and as earlier batches wrote them."""
    maps = {f"{name}{mark}{kind.name}" for mark in "._" for kind in MAPS.values()}
    return {claimed.casefold() for claimed in {name, *maps}}


def unique(names: Iterable[str]) -> Iterator[str]:
    """Number the names that repeat, in any case, since many disks ignore it."""
    taken: set[str] = set()
    for base in names:
        name, copies = base, 1
        while not taken.isdisjoint(_claimed_by(name)):
            copies += 1
            name = f"{base}_{copies}"
        taken |= _claimed_by(name)
        yield name
