"""Which of the stacks in a folder are the tiles of one scan."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...core.base.errors import FusionError, gathered_warnings
from ...core.stitching.layout import plan_layout, wells_of
from ..reading import FileStack, list_series
from .discovery import FoundStack, joined, unique, without_suffix


class FoundTiles(FoundStack):
    """A stack that is numbered and read as the tiles of its file or folder."""

    def open(self, **opening: Any) -> FileStack:
        """Read its headers, with each tile as a position."""
        return super().open(**opening | {"tiles": True})


def gather_scans(
    stacks: list[FoundStack],
    root: Path,
    opening: dict[str, Any],
    grid: str | None,
    pulse: Callable[[], object],
) -> list[FoundStack]:
    """Put a scan in the place of its tiles: those of a folder, a well, or a scene in a file."""

    def is_scan(part: FoundTiles, own: set[Path]) -> bool:
        """Whether it can be stitched, and takes no files but these or those in these folders."""
        pulse()
        with suppress(FusionError):
            stack = part.open(**opening)
            plan_layout(stack.calibration, dict(zip(stack.axes, stack.shape, strict=True)), grid)
            return all(own.intersection([path, *path.parents]) for path in stack.paths)
        return False

    def scans_in(home: Path, members: list[FoundStack]) -> Sequence[FoundStack]:
        """The scans that these stacks make up and the stacks left over, if there is any scan."""
        place = home.relative_to(root).parts if root in home.parents else (root.name,)
        own = tuple(dict.fromkeys(path for member in members for path in member.paths))
        for paths in dict.fromkeys([(home,), own]):  # The folder may hold other things too.
            whole = FoundTiles(without_suffix("_".join(place)), paths, members[0].pattern)
            chosen = opening.get("series")
            parts = list(_wells(whole)) if chosen is None else [whole._replace(series=chosen)]
            if any(is_scan(part, set(own)) for part in parts):
                return parts
        return []

    homes: dict[tuple[Path, str | None], list[FoundStack]] = defaultdict(list)
    for stack in stacks:
        homes[Path(os.path.commonpath(stack.paths)), stack.pattern].append(stack)
    gathered: list[FoundStack] = []
    folders: dict[tuple[Path, str | None], list[FoundStack]] = defaultdict(list)
    with gathered_warnings():  # They come again when each stack is fused.
        for (home, pattern), members in homes.items():
            scans = scans_in(home, members)
            gathered += scans
            if not scans:
                folders[home if home == root else home.parent, pattern] += members
        for (folder, _), members in folders.items():
            gathered += (len(members) > 1 and scans_in(folder, members)) or members
    names = unique(each.name for each in gathered)
    return [each._replace(name=next(names)) for each in gathered]


def _wells(whole: FoundTiles) -> Iterator[FoundTiles]:
    """The series of each well or scene that are alike."""
    groups = defaultdict(list)
    with suppress(FusionError):
        listed = list_series(whole.paths, pattern=whole.pattern, tiles=True)
        for series, well in zip(listed, wells_of([each.name for each in listed]), strict=True):
            groups[well, series.axes, series.shape].append(series)
    if len(groups) < 2:
        yield whole
        return
    for (well, axes, _), members in groups.items():
        if "Z" in axes:
            name = joined(whole.name, well or members[0].name or f"series {members[0].number}")
            yield whole._replace(name=name, series=tuple(each.number for each in members))
