"""Put files together as series, and tell which series are alike and which one is meant."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ..core.base.arrays import Array
from ..core.base.errors import FusionError, FusionWarning, Setting, warn
from ..core.stack.calibration import Calibration
from .likeness import Thumbnails, are_one_specimen, changes_subject, subject_starts
from .naming.listing import Listing
from .naming.patterns import time_in_name
from .read_options import SeriesChoice
from .sources.base import LACKING, UNNAMED, Source, all_planes
from .sources.detect import open_series
from .sources.photos import as_one_shoot
from .units import Z_TOLERANCE, of_positions, planes_z, with_z_positions

_MOST_LISTED = 12
# A pause may end a burst if it is this many times the usual one, and as many seconds long.
_PAUSE_TO_USUAL = 5
_LONG_PAUSE_SECONDS = 120
"""After this long, a burst is taken to have ended even if the pictures do not show it."""


@dataclass(frozen=True)
class Series:
    """Sources that make one array. `lead` has the letter and length of each axis before Y.

    `by_time` marks a camera's frames, whose pauses may part several subjects. A series that
    `is_tile` is like others whatever its Z positions. One that `is_guess` was parted from the
    frames before it by a long pause alone.
    """

    name: str
    sources: list[Source]
    lead: list[tuple[str, int]]
    calibration: Calibration
    by_time: bool = False
    is_tile: bool = False
    is_guess: bool = False

    @property
    def plane_shape(self) -> tuple[int, ...]:
        """The size that all planes have at least, and the most samples that any has."""
        shapes = {source.plane_shape for source in self.sources}
        sides = (min(shape[side] for shape in shapes) for side in (0, 1))
        return (*sides, *max(shape[2:] for shape in shapes))

    @property
    def depth(self) -> int:
        """The number of planes along Z, or along axes without a name. A snapshot has 1."""
        return math.prod(size for axis, size in self.lead if axis in ("Z", UNNAMED))

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return (*(size for _, size in self.lead), *self.plane_shape)

    @property
    def axes(self) -> str:
        """A letter for each axis. One that has no name is taken for Z."""
        letters = "".join(axis for axis, _ in self.lead) + "YX" + self.sources[0].sample_axis
        return letters[: len(self.shape)].replace(UNNAMED, "Z")

    def __str__(self) -> str:
        return f"{self.axes} {' × '.join(map(str, self.shape))}"


def as_tiles(found: Sequence[Series]) -> list[Series]:
    """Give stacks that differ only in depth that of the deepest, with planes that are masked."""

    def form(series: Series) -> tuple[Any, ...]:
        lead = tuple((axis, axis in ("Z", UNNAMED) or size) for axis, size in series.lead)
        return lead, series.plane_shape, round(series.calibration.scale.get("X", 0), 3)

    depths: dict[Any, int] = {}
    for series in found:
        depths[form(series)] = max(series.depth, depths.get(form(series), 0))
    return [replace(_padded(series, depths[form(series)]), is_tile=True) for series in found]


def _padded(series: Series, depth: int) -> Series:
    axes, shape = [axis for axis, _ in series.lead], [size for _, size in series.lead]
    places = [place for place, axis in enumerate(axes) if axis in ("Z", UNNAMED)]
    if depth == series.depth or len(places) != 1:
        return series
    (z,), sources = places, series.sources
    extra, inner = depth - series.depth, math.prod(shape[z + 1 :])
    if math.prod(shape[: z + 1]) > len(sources):  # Z lies within each file
        for_each = []
        for source in sources:
            stored = all_planes(source.lead_shape) if source.stored is None else source.stored
            stored = stored.reshape(-1, series.depth, inner)
            stored = np.pad(stored, [(0, 0), (0, extra), (0, 0)], constant_values=LACKING)
            for_each.append(
                replace(source, lead_axes=UNNAMED * 3, lead_shape=stored.shape, stored=stored)
            )
        sources = for_each
    else:
        blank = replace(sources[0], stored=np.full(sources[0].lead_shape, LACKING), warnings=())
        files = np.array(sources, object).reshape(math.prod(shape[:z]), series.depth, -1)
        added = np.full((len(files), extra, files.shape[2]), blank, object)
        sources = [*np.concatenate([files, added], axis=1).flat]
    found = series.calibration
    found = found.with_z_positions(planes_z(found, depth)) if found.z_positions else found
    lead = [*zip(axes, [*shape[:z], depth, *shape[z + 1 :]], strict=True)]
    return replace(series, sources=sources, lead=lead, calibration=found)


def groups_of(found: Sequence[Series]) -> list[list[int]]:
    """The numbers of the series, in groups of one size and calibration."""
    groups: list[list[int]] = []
    for number, series in enumerate(found):
        group = next((group for group in groups if _alike(found[group[0]], series)), None)
        groups.append([number]) if group is None else group.append(number)
    return groups


def usual_group(found: Sequence[Series], subject: str) -> list[Series]:
    """The series that are meant when none is named: stacks before snapshots, then the most."""

    def rank(group: list[int]) -> tuple[bool, int, int]:
        first = found[group[0]]
        return first.depth > 1, len(group), math.prod(first.plane_shape[:2])

    group = max(groups_of(found), key=rank)
    if others := sorted({*range(len(found))} - {*group}):
        names = [series.name for series in found]
        best = max(others, key=lambda number: found[number].depth > 1)
        warn(
            FusionWarning(
                f"{subject} holds series that differ in size or calibration. Read: "
                f"{_listed(found, group)}. Left out: {_listed(found, others)}. Choose one with ",
                Setting(
                    "series", names[best] if names[best] and names.count(names[best]) == 1 else best
                ),
                ", or fuse them all as a batch.",
            )
        )
    return [found[number] for number in group]


def numbers_of(wanted: SeriesChoice, names: Sequence[str], subject: str) -> list[int]:
    """The series that a name, the name of their well or folder, or numbers like ``0,2`` mean."""
    if isinstance(wanted, str):
        text, folded = wanted.strip().casefold(), [name.casefold() for name in names]
        numbers = [number for number, name in enumerate(folded) if name == text]
        if numbers and text in map(str, range(len(names))) and numbers != [int(text)]:
            warn(
                FusionWarning(
                    Setting("series", wanted),
                    f" is both a name and a number in {subject}. It is taken as the name of "
                    f"number {numbers[0]}; number {text} is named {names[int(text)]!r}.",
                )
            )
        if not numbers and re.fullmatch(r"[0-9]{1,9}( *, *[0-9]{1,9})*", text):
            numbers = [int(part) for part in text.split(",")]
        elif not numbers:
            part = re.compile(rf"(.*[/_])?{re.escape(text)}([/_].*)?")
            numbers = [number for number, name in enumerate(folded) if part.fullmatch(name)]
    else:
        numbers = [wanted] if isinstance(wanted, int) else [*wanted]
    if not numbers or max(numbers) >= len(names):
        listed = _few([f"{number} {name}".strip() for number, name in enumerate(names)])
        raise FusionError(
            Setting("series", wanted), f" is not in {subject}. Its series, from 0, are: {listed}."
        )
    return numbers


def join(found: Sequence[Series]) -> Series:
    """One series as it is, and several along P."""
    first = found[0]
    if len(found) == 1:
        if not first.name or any(axis == "P" for axis, _ in first.lead):
            return first
        return replace(first, calibration=replace(first.calibration, position_names=(first.name,)))
    if len(groups := groups_of(found)) > 1:
        pair = " and ".join(f"{found[g[0]].name} ({found[g[0]]})".strip() for g in groups[:2])
        raise FusionError(
            f"The series {pair} differ in size or calibration. Choose one by its number, or fuse "
            "them as a batch."
        )
    calibrations, names = [s.calibration for s in found], [s.name for s in found]
    calibration = of_positions(calibrations, names, first.depth)
    sources = [source for series in found for source in series.sources]
    return Series("", sources, [("P", len(found)), *first.lead], calibration)


def _alike(one: Series, other: Series) -> bool:
    a, b = one.calibration, other.calibration
    forms = [(s.lead, s.plane_shape, s.sources[0].dtype, len(s.sources)) for s in (one, other)]
    return (
        forms[0] == forms[1]
        and (a.units, a.scale.keys(), a.channel_names) == (b.units, b.scale.keys(), b.channel_names)
        and all(math.isclose(a.scale[k], b.scale[k], rel_tol=1e-3) for k in a.scale if k in "YX")
        and (
            (one.is_tile and other.is_tile)
            or np.abs(_z_offsets(one) - _z_offsets(other)).max()
            <= Z_TOLERANCE * a.scale.get("Z", 1)
        )
    )


def _z_offsets(series: Series) -> Array:
    z = planes_z(series.calibration, series.depth)
    return z - z[0]


def _listed(found: Sequence[Series], numbers: Sequence[int]) -> str:
    return _few([" ".join(filter(None, (str(n), found[n].name, f"({found[n]})"))) for n in numbers])


def _few(entries: Sequence[str]) -> str:
    more = len(entries) - _MOST_LISTED
    return ", ".join(entries[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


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
        if "C" in listing.axes:
            grid = _with_flat_channels(grid)
        members = list(grid.ravel())
        sources = as_one_shoot([source for member in members for source in member.sources])
        if self.checked:
            _check_alike(sources, members, self.common_part)
        inner = [(axis, size) for axis, size in members[0].lead if size > 1]
        lead = [*zip(listing.axes, grid.shape, strict=True), *inner]
        series = Series(listing.name, sources, lead, _calibration(grid, listing), listing.by_time)
        if listing.patterns and self.checked:
            _check_channels(series, *listing.patterns)
        return series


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
    """Split a run of files where the subject changes. Each part is named for its first file.

    Where the files say when they were taken, the pictures are compared only across the pauses.
    """
    sources, count = series.sources, len(series.sources)
    if series.lead != [(UNNAMED, count)] or count < 3:
        return [series]
    planes, guesses = Thumbnails(sources, unshaded=True), set()
    if series.by_time and (times := capture_times(sources)):
        pauses = np.diff(times, prepend=times[0])
        usual = max(np.median(np.sort(pauses[1:])[:-1]), 1)
        cuts, starts = [0, *np.flatnonzero(pauses > _PAUSE_TO_USUAL * usual).tolist(), count], []
        for start, cut, stop in zip(cuts, cuts[1:], cuts[2:], strict=False):
            changes = changes_subject(planes, start, cut, stop)
            if changes is None and pauses[cut] > _LONG_PAUSE_SECONDS:
                guesses.add(cut)
            if changes or cut in guesses:
                starts.append(cut)
    else:
        starts = subject_starts(planes, 0, count)
    if not starts:
        return [series]
    bursts = []
    for start, stop in pairwise([0, *starts, count]):
        first, lead = sources[start], [(UNNAMED, stop - start)] * (stop - start > 1)
        part = Series(first.path.stem, sources[start:stop], lead, first.calibration)
        bursts.append(replace(part, is_guess=start in guesses))
    return bursts


def _check_channels(series: Series, as_channels: str, as_positions: str) -> None:
    """Refuse channels that may be wells or tiles by their names, and look it."""
    axes, shape = series.axes[: len(series.lead)], series.shape[: len(series.lead)]
    if axes.count("Z") != 1 or axes.count("C") != 1:
        return
    numbers = np.moveaxis(all_planes(shape), (axes.index("Z"), axes.index("C")), (-2, -1))
    if not are_one_specimen(Thumbnails(series.sources), numbers[(0,) * (len(axes) - 2)]):
        batch = "fuse the folder as a batch with " if "{stack}" in as_positions else "use "
        raise FusionError(
            f"Files such as {series.sources[0].path} are named as channels, or as wells or tiles, "
            f"and their pictures have nothing in common. If they are wells or tiles, {batch}",
            Setting("pattern", as_positions),
            ". If they are channels, use ",
            Setting("pattern", as_channels),
            ".",
        )


def _with_flat_channels(grid: Any) -> Any:
    """Show at every Z a channel whose file has one plane, where the others' are stacks."""
    deepest = max(grid.flat, key=lambda member: member.depth)
    if deepest.depth == 1 or len(deepest.sources) > 1:
        return grid
    model, grid = deepest.sources[0], grid.copy()
    for place, member in np.ndenumerate(grid):
        if math.prod(member.shape[: len(member.lead)]) == 1:
            stored = np.zeros(model.lead_shape, int)
            lead = {"lead_axes": model.lead_axes, "lead_shape": model.lead_shape}
            source = replace(member.sources[0], stored=stored, **lead)
            own = member.calibration
            names = {"channel_names": own.channel_names, "channel_colors": own.channel_colors}
            calibration = replace(deepest.calibration, **names)
            grid[place] = replace(deepest, sources=[source], calibration=calibration)
    return grid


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
            numbers = listing.labels[place] if axis == "Z" else listing.numbers
            is_counter = listing.by_time and grid.flat[0].sources[0].taken is not None
            numbers = () if is_counter else numbers
            found = _with_stage(found, lines) or _with_gaps(found, numbers, lines[0])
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


def _with_stage(found: Calibration, lines: Any) -> Calibration | None:
    """Take Z from the first channel whose planes record a stage that moved one way."""
    for line in lines:
        positions = np.array([member.sources[0].z_position for member in line], float)
        steps = np.diff(positions)
        if (steps > 0).all() or (steps < 0).all():
            return with_z_positions(found, positions, "µm")
    return None


def _with_gaps(found: Calibration, numbers: Sequence[str], line: Sequence[Series]) -> Calibration:
    """Leave room for the planes that an even numbering skips."""
    if len(numbers) < 3 or len(numbers) != len(line) or line[0].depth > 1:
        return found
    try:
        steps = np.abs(np.diff([float(number) for number in numbers]))
    except ValueError:
        return found
    counts = steps / (steps.min() or np.nan)
    is_even = np.allclose(counts, counts.round(), atol=0.02) and np.median(counts) < 1.6
    if not is_even or not len(steps) + 0.5 < counts.sum() <= 2 * len(numbers):
        return found
    step, start = found.scale.get("Z", 1.0), found.translate.get("Z", 0.0)
    positions = start + step * np.cumsum([0, *counts.round()])
    return replace(found, scale={**found.scale, "Z": step}, z_positions=tuple(positions.tolist()))
