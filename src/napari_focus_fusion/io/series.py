"""The series of a file or the fields of a plate: which are alike, and which one is meant."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.base.arrays import Array
from ..core.base.errors import FusionError, FusionWarning, Setting
from ..core.base.warning import warn
from ..core.stack.calibration import Calibration
from .opening import SeriesChoice
from .sources.base import UNNAMED, Source

# A stage repeats its steps only roughly. Series whose planes lie this close, in steps, are alike.
_Z_TOLERANCE = 0.15
_MOST_LISTED = 12


@dataclass(frozen=True)
class Series:
    """Sources that make one array. `lead` has the letter and length of each axis before Y.

    `by_time` marks a camera's frames, which may be several bursts.
    """

    name: str
    sources: list[Source]
    lead: list[tuple[str, int]]
    calibration: Calibration
    by_time: bool = False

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
    names = tuple(series.name for series in found)
    calibration = replace(first.calibration, position_names=names if all(names) else ())
    stage = tuple(place for series in found for place in series.calibration.stage_positions)
    calibration = replace(calibration, stage_positions=stage if len(stage) == len(found) else ())
    starts = [series.calibration.translate.get("Z", 0.0) for series in found]
    if np.ptp(starts) > _Z_TOLERANCE * calibration.scale.get("Z", 0.0):
        # No one origin is true of all.
        calibration = replace(
            calibration,
            translate={a: start for a, start in calibration.translate.items() if a != "Z"},
            z_positions=tuple(z - starts[0] for z in calibration.z_positions),
        )
    rows = [start + _z_offsets(series) for start, series in zip(starts, found, strict=True)]
    if "Z" in calibration.scale and np.ptp(rows, axis=0).any():
        own = tuple(tuple(row.round(9).tolist()) for row in rows)
        calibration = replace(calibration, z_by_position=own)
    sources = [source for series in found for source in series.sources]
    return Series("", sources, [("P", len(found)), *first.lead], calibration)


def _alike(one: Series, other: Series) -> bool:
    a, b = one.calibration, other.calibration
    forms = [(s.lead, s.plane_shape, s.sources[0].dtype, len(s.sources)) for s in (one, other)]
    return (
        forms[0] == forms[1]
        and (a.units, a.scale.keys(), a.channel_names) == (b.units, b.scale.keys(), b.channel_names)
        and all(math.isclose(a.scale[k], b.scale[k], rel_tol=1e-3) for k in a.scale if k in "YX")
        and np.abs(_z_offsets(one) - _z_offsets(other)).max() <= _Z_TOLERANCE * a.scale.get("Z", 1)
    )


def _z_offsets(series: Series) -> Array:
    found = series.calibration
    if len(found.z_positions) == series.depth:
        return np.subtract(found.z_positions, found.z_positions[0])
    return np.arange(series.depth) * found.scale.get("Z", 1.0)


def _listed(found: Sequence[Series], numbers: Sequence[int]) -> str:
    return _few([" ".join(filter(None, (str(n), found[n].name, f"({found[n]})"))) for n in numbers])


def _few(entries: Sequence[str]) -> str:
    more = len(entries) - _MOST_LISTED
    return ", ".join(entries[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")
