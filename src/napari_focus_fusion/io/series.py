"""The series of a file or the fields of a plate: which are alike, and which one is meant."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.base.arrays import Array
from ..core.base.errors import FusionError, FusionWarning, Setting
from ..core.base.warning import warn
from ..core.stack.calibration import Calibration
from .opening import SeriesChoice
from .sources.base import LACKING, UNNAMED, Source, all_planes
from .units import Z_TOLERANCE, of_positions, planes_z

_MOST_LISTED = 12


@dataclass(frozen=True)
class Series:
    """Sources that make one array. `lead` has the letter and length of each axis before Y.

    `by_time` marks a camera's frames, which may be several bursts. A series that `is_tile` is
    like others whatever its Z positions.
    """

    name: str
    sources: list[Source]
    lead: list[tuple[str, int]]
    calibration: Calibration
    by_time: bool = False
    is_tile: bool = False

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
