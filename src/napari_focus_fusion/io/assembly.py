"""Put the files of a listing together as series, with what only the whole set can tell."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ..core.base.errors import FusionError, Setting
from ..core.stack.calibration import Calibration
from .naming.listing import Listing
from .naming.order import time_in_name
from .series import Series, join, usual_group
from .sources.base import UNNAMED, Source
from .sources.detect import open_series
from .sources.photos import as_one_shoot
from .units import with_z_positions

# A pause ends a burst if it is this long, and this many times the usual one.
_SHORTEST_BREAK_SECONDS = 120
_BREAK_TO_USUAL_PAUSE = 5


@dataclass(frozen=True)
class Assembler:
    """How files are opened.

    Unless `checked`, planes may differ, which is enough to describe them.
    """

    gather_samples: bool = True
    common_part: bool = False
    tiles: bool = False
    checked: bool = True
    _opened: dict[Path, list[Source]] = field(default_factory=dict)

    def linked(self, files: list[Path]) -> Listing | None:
        """Most of these files, if one of them says that they are one data set."""
        middle = files[len(files) // 2]
        try:
            named = set().union(*(source.files for source in self._open(middle)))
        except FusionError:
            return None  # it fails again if it is part of the stack
        own = [file for file in files if file.resolve() in named] if len(named) > 1 else []
        if len(own) <= max(len(files) / 2, 1):
            return None
        return Listing(sorted(own, key=lambda file: file != middle), UNNAMED)

    def _open(self, path: Path) -> list[Source]:
        if path not in self._opened:
            self._opened[path] = open_series(
                path, gather_samples=self.gather_samples, tiles=self.tiles
            )
        return self._opened[path]

    def series_in(self, listing: Listing) -> list[Series]:
        """The series of one file or of one set of linked files, or else one of all the files."""
        if listing.problem is not None:
            raise listing.problem
        path = listing.files[0]
        sources = self._open(path)
        if len(listing.files) == 1:
            # A file that only points to its description stands for its own positions.
            own = [s for s in sources if not s.is_part or path.resolve() in s.files]
            found = [series_of(source) for source in as_one_shoot(own or sources)]
            return [replace(series, name=series.name or listing.name) for series in found]
        linked = set().union(*(source.files for source in sources))
        if len(linked) > 1 and linked >= {file.resolve() for file in listing.files}:
            return [series_of(source) for source in sources]
        opened = {path: sources} if self.gather_samples else {}
        for file in listing.files:
            if file not in opened:
                opened[file] = open_series(file, tiles=self.tiles)
        members = {file: self._member(sources) for file, sources in opened.items()}
        if self._are_positions(listing.axes, [*members.values()]):
            (names,) = listing.labels or [[file.name.partition(".")[0] for file in listing.files]]
            return [replace(members[f], name=n) for f, n in zip(listing.files, names, strict=True)]
        return [self._of_files(listing, members)]

    def _are_positions(self, axes: str, members: list[Series]) -> bool:
        """Whether each file is a stack that lies elsewhere, by its name, its stage or the user."""
        places = {member.calibration.stage_positions for member in members}
        are_apart = len(places) == len(members) and all(len(place) == 1 for place in places)
        are_stacks = all(m.depth > 1 and "P" not in m.axes for m in members)
        return are_stacks and (axes == "P" or (axes == UNNAMED and (self.tiles or are_apart)))

    def _member(self, sources: list[Source]) -> Series:
        found = [series_of(source) for source in sources]
        return found[0] if len(found) == 1 else join(usual_group(found, str(sources[0].path)))

    def _of_files(self, listing: Listing, by_file: dict[Path, Series]) -> Series:
        sizes = [len(labels) for labels in listing.labels] or [len(listing.files)]
        grid = np.array([by_file[file] for file in listing.files], object).reshape(sizes)
        if "Z" in listing.axes:
            grid = _without_projections(grid, listing.axes)
        elif listing.by_time and (times := capture_times([m.sources[0] for m in grid])):
            grid = grid[np.argsort(times, kind="stable")]
        members = list(grid.ravel())
        sources = as_one_shoot([source for member in members for source in member.sources])
        if self.checked:
            _check_alike(sources, members, self.common_part)
        inner = [(axis, size) for axis, size in members[0].lead if size > 1]
        lead = [*zip(listing.axes, grid.shape, strict=True), *inner]
        return Series(listing.name, sources, lead, _calibration(grid, listing), listing.by_time)


def series_of(source: Source) -> Series:
    """One series of a file, with the axes that we wrote where the format lost or merged some."""
    lead = list(zip(source.lead_axes, source.lead_shape, strict=True))
    if record := source.record:
        same_count = record.positions * record.size("TZC") == math.prod(source.lead_shape)
        if same_count and all(record.size(a) == n for a, n in lead if n > 1 and a in "TZC"):
            lead = record.stored_lead
    return Series(source.name, [source], lead, source.calibration)


def capture_times(sources: list[Source]) -> list[float]:
    """When each picture was taken, by its EXIF or else its name; nothing unless all say."""
    for times in ([s.taken for s in sources], [time_in_name(s.path.name) for s in sources]):
        if None not in times:
            return [time for time in times if time is not None]
    return []


def bursts_of(series: Series) -> list[Series]:
    """Split a camera's frames at long pauses. Each part is named for its first frame."""
    times = capture_times(series.sources) if series.by_time and len(series.lead) == 1 else []
    pauses = [later - earlier for earlier, later in pairwise(times)]
    if len(pauses) < 2:
        return [series]
    usual = np.median(sorted(pauses)[:-1])
    longest = max(_SHORTEST_BREAK_SECONDS, _BREAK_TO_USUAL_PAUSE * usual)
    starts = [0, *(n for n, pause in enumerate(pauses, 1) if pause > longest), len(times)]
    if len(starts) == 2:
        return [series]
    parts = [series.sources[start:stop] for start, stop in pairwise(starts)]
    return [
        Series(p[0].path.stem, p, [(UNNAMED, len(p))] * (len(p) > 1), p[0].calibration)
        for p in parts
    ]


def _without_projections(grid: Any, axes: str) -> Any:
    """Drop a step of Z at which a channel with real planes has a projection of them."""
    marked = np.vectorize(lambda member: member.sources[0].is_projection)(grid)
    z = axes.index("Z")
    odd = np.moveaxis(marked & ~marked.all(axis=z, keepdims=True), z, 0)
    kept = ~odd.reshape(len(odd), -1).any(axis=1)
    return grid.compress(kept, axis=z) if kept.any() else grid


def _check_alike(sources: list[Source], members: list[Series], common_part: bool) -> None:
    def form(source: Source) -> tuple[Any, ...]:
        colour = source.plane_shape[2:] in ((3,), (4,)) and source.sample_axis == "S"
        samples = "colour" if colour else source.plane_shape[2:]
        size = None if common_part else source.plane_shape[:2]
        return size, tuple(n for n in source.lead_shape if n > 1), samples, source.dtype

    if len({len(member.sources) for member in members}) > 1:
        raise FusionError(
            f"The files beside {sources[0].path} hold different numbers of series. Fuse them as "
            "a batch."
        )
    forms = [form(source) for source in sources]
    usual = Counter(forms).most_common(1)[0][0]
    model = sources[forms.index(usual)]
    for number, source in enumerate(sources):
        if forms[number] != usual:
            advice: list[str | Setting] = ["Crop or convert the planes to one size and type"]
            if len({found[1:] for found in forms}) == 1:
                advice += [", fuse the middle that all have with ", Setting("common_part", True)]
            raise FusionError(
                f"Plane {number}, {source.path}, is {_describe(source)}, but {model.path.name} "
                f"is {_describe(model)}. ",
                *advice,
                ", or move the file away if it is not a plane.",
            )


def _describe(source: Source) -> str:
    rows, columns, *samples = source.plane_shape
    planes = math.prod(source.lead_shape)
    kind = {(): "grey", (3,): "RGB", (4,): "RGBA"}.get(tuple(samples), "multi-channel")
    return f"{columns} × {rows} {kind} {source.dtype}" + f" in {planes} pages" * (planes > 1)


def _calibration(grid: Any, listing: Listing) -> Calibration:
    """The first file's calibration, with the channels and Z positions of all."""
    found = grid.flat[0].calibration
    for place, axis in enumerate(listing.axes):
        lines = np.moveaxis(grid, place, -1).reshape(-1, grid.shape[place])
        if axis == "C":
            found = _with_channels(found, [m.calibration for m in lines[0]], listing.labels[place])
        elif axis in ("Z", UNNAMED):
            found = _with_stage(found, lines)
        elif axis == "P":
            stage = tuple(at for member in lines[0] for at in member.calibration.stage_positions)
            found = replace(found, position_names=listing.labels[place], stage_positions=stage)
    return found


def _with_channels(
    found: Calibration, line: list[Calibration], labels: tuple[str, ...]
) -> Calibration:
    names = tuple(name for own in line for name in own.channel_names)
    if len(set(names)) != len(line):
        numbered = all(label.lstrip("-").isdigit() for label in labels)
        names = () if numbered or not all(labels) else labels
    colors = tuple(color for own in line for color in own.channel_colors)
    return replace(found, channel_names=names, channel_colors=colors)


def _with_stage(found: Calibration, lines: Any) -> Calibration:
    """Take Z from the first channel whose planes record a stage that moved one way."""
    for line in lines:
        positions = np.array([member.sources[0].z_position for member in line], float)
        steps = np.diff(positions)
        if (steps > 0).all() or (steps < 0).all():
            return with_z_positions(found, positions, "µm")
    return found
