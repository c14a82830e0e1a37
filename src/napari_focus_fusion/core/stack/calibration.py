"""What the pixels of a stack mean in the world."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

from ..base.errors import Setting, check_number

Value = TypeVar("Value")

MICROMETRE = "µm"
STEP_RANGE = (1e-6, 1e9)
"""The smallest and the largest pixel size or Z step that can be typed, in micrometres."""

STEP_AXES = {"pixel_size": "YX", "z_step": "Z"}
"""The steps that can be typed, and their axes."""

# Symbol -> the name in OME-Zarr, and the size in metres.
LENGTHS = {
    "pm": ("picometer", 1e-12),
    "Å": ("angstrom", 1e-10),
    "nm": ("nanometer", 1e-9),
    "µm": ("micrometer", 1e-6),
    "mm": ("millimeter", 1e-3),
    "cm": ("centimeter", 1e-2),
    "inch": ("inch", 0.0254),
    "m": ("meter", 1.0),
}

_GRID_LABELS = [("r|row", "c|col|column"), ("y", "x")]
TILE_NAME = re.compile(
    "|".join(
        rf"(?<![a-z])(?:{first})[-_ =]?\d+[-_ ]*(?:{second})[-_ =]?\d+(?!\d|_?f\d)"
        for labels in _GRID_LABELS
        for first, second in (labels, labels[::-1])
    ),
    re.IGNORECASE,
)
"""A row and a column, as in ``r01_c02`` or ``x2_y1``. With a field, ``r01c02f3`` is a well."""


@dataclass(frozen=True)
class Calibration:
    """Physical geometry and channel identity, keyed by axis letter.

    An axis that a mapping leaves out is uncalibrated. A result keeps the calibration of
    its source whole, Z included, because heights are converted with it.

    Attributes
    ----------
    scale, translate
        The step between samples, and the position of the first one, in `units`.
    units
        Names that pint understands, such as ``"µm"`` and ``"s"``.
    names
        Longer names of the axes, where the source has them.
    channel_names, channel_colors
        One entry per channel, or none. Colours are ``"#rrggbb"``.
    z_positions
        The position of every plane, where they descend or are unevenly spaced; otherwise none.
        `scale` then holds the size of a usual step, and `translate` the first position.
    position_names
        The wells, fields or series along P, or the name of the only one.
    stage_positions
        The stage's (Y, X) at each position, in micrometres, or none. They are as the instrument
        recorded them, so their axes may be mirrored or swapped against the camera's.
    z_by_position
        The Z of every plane at each position, where the positions differ in that; otherwise
        none. `at` puts them to use. If the starts differ, `translate` then has no Z.
    icc_profile, exif
        What a camera said about its colours and about itself, for the result's file.
    """

    scale: Mapping[str, float] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    translate: Mapping[str, float] = field(default_factory=dict)
    names: Mapping[str, str] = field(default_factory=dict)
    channel_names: tuple[str, ...] = ()
    channel_colors: tuple[str, ...] = ()
    z_positions: tuple[float, ...] = ()
    position_names: tuple[str, ...] = ()
    stage_positions: tuple[tuple[float, float], ...] = ()
    z_by_position: tuple[tuple[float, ...], ...] = ()
    icc_profile: bytes = field(default=b"", repr=False)
    exif: bytes = field(default=b"", repr=False)

    @property
    def grid_places(self) -> tuple[tuple[int, int], ...]:
        """The row and column of each position, if all `position_names` give them.

        Examples
        --------
        >>> Calibration(position_names=("r0_c1", "c0_r2")).grid_places
        ((0, 1), (2, 0))
        """
        places = []
        for name in self.position_names:
            if not (found := TILE_NAME.search(name)):
                return ()
            first, second = map(int, re.findall(r"\d+", found[0]))
            places.append((first, second) if found[0][0] in "rRyY" else (second, first))
        return tuple(places)

    def at(self, position: int) -> Self:
        """The calibration of one position along P, with its own name, stage position and Z.

        Examples
        --------
        >>> tiles = Calibration({"Z": 2.0}, z_by_position=((0, 2, 4), (30, 32, 34)))
        >>> tiles.at(1).translate
        {'Z': 30.0}
        """
        own = replace(
            self,
            position_names=self.position_names[position : position + 1],
            stage_positions=self.stage_positions[position : position + 1],
            z_by_position=(),
        )
        return own.with_z_positions(self.z_by_position[position]) if self.z_by_position else own

    def with_z_positions(self, positions: Iterable[float]) -> Self:
        """The same with its planes at these positions, in the unit of its Z step."""
        z, step = tuple(float(f"{position:.12g}") for position in positions), self.scale["Z"]
        even = all(abs(z[n] - z[0] - n * step) <= step / 1000 for n in range(len(z)))
        return replace(self, translate={**self.translate, "Z": z[0]}, z_positions=() if even else z)

    def with_steps(self, pixel_size: float | None = None, z_step: float | None = None) -> Self:
        """The same, but for a pixel size or a Z step that is given, in micrometres."""
        found = self
        for (name, letters), step in zip(STEP_AXES.items(), (pixel_size, z_step), strict=True):
            if step is not None:
                check_number(Setting(name), step, *STEP_RANGE)
                for letter in letters:
                    # A stage position stands, unless it is in another unit.
                    start = found.translate.get(letter, 0) * (found.units.get(letter) == MICROMETRE)
                    found = found.with_axis(letter, float(step), MICROMETRE, start)
        if z_step is None:
            return found

        def respaced(z: tuple[float, ...]) -> tuple[float, ...]:
            """The direction stands, and so does a gap of whole steps."""
            counts = [(position - z[0]) / abs(self.scale.get("Z", 1.0)) for position in z]
            if any(abs(count - round(count)) > 0.01 for count in counts):
                counts = [n if z[-1] >= z[0] else -n for n in range(len(z))]
            start = z[0] * (self.units.get("Z") == MICROMETRE)
            return tuple(float(start + z_step * round(count)) for count in counts)

        found = found.with_z_positions(respaced(self.z_positions)) if self.z_positions else found
        return replace(found, z_by_position=tuple(map(respaced, self.z_by_position)))

    def steps(self, unlike: "Calibration | None" = None) -> dict[str, float]:
        """What `with_steps` would take to get these steps: all, or those `unlike` another's.

        Examples
        --------
        >>> Calibration({"Y": 250, "X": 250, "Z": 2}, {"Y": "nm", "X": "nm"}).steps()
        {'pixel_size': 0.25}
        """
        found, theirs = {}, unlike.steps() if unlike else {}
        for name, letters in STEP_AXES.items():
            if all(a in self.scale and self.units.get(a) in LENGTHS for a in letters):
                metres = [abs(self.scale[a]) * LENGTHS[self.units[a]][1] for a in letters]
                step, *others = {float(f"{1e6 * length:.12g}") for length in metres}
                if not others and step != theirs.get(name):
                    found[name] = step
        return found

    def with_axis(self, letter: str, step: float, unit: str | None, start: float) -> Self:
        """The same with another axis. A step of 1 without a unit leaves it uncalibrated."""

        def changed(values: Mapping[str, Value], new: Value | None) -> dict[str, Value]:
            return {a: value for a, value in {**values, letter: new}.items() if value}

        return replace(
            self,
            scale=changed(self.scale, step if unit or step != 1 else None),
            units=changed(self.units, unit),
            translate=changed(self.translate, start),
            z_positions=() if letter == "Z" else self.z_positions,
            z_by_position=() if letter == "Z" else self.z_by_position,
        )

    def shifted(self, starts: Mapping[str, int]) -> Self:
        """The calibration of a part that starts at these samples."""
        moved = {
            letter: self.translate.get(letter, 0.0) + start * self.scale.get(letter, 1.0)
            for letter, start in starts.items()
            if start
        }
        return replace(self, translate={**self.translate, **moved}) if moved else self
