"""Measurements in full as CSV files, and for people with no more digits than they deserve."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ...core.stack.calibration import MICROMETRE
from ...core.topography.measuring import Measurement, Profile, Region
from ...core.topography.surface import Topography
from ..writing import write_csv

NONE = "–"
_EVEN_WITHIN_STEPS = 2
_MOST_NAMES = 4
_LARGEST = {2: 1e5, 3: 1e6}  # in µm² and µm³


def write_regions(
    found: Measurement, surface: Topography, path: Path, *, overwrite: bool = False
) -> None:
    """One line for each region, with what is needed to read it later."""
    height = surface.height_unit
    columns = {
        "step": f"step ({height})",
        "uncertainty": f"step's 95% uncertainty ({height})",
        "mean": f"mean ({height})",
        "spread": f"spread ({height})",
        "area": f"area ({surface.area_unit})",
        "true_area": f"true area ({surface.area_unit})",
        "slope_scale": f"its slopes' smoothing ({surface.length_unit})",
        "volume": f"volume ({surface.volume_unit})",
        "left_out": "share left out",
    }
    conditions = {
        "levelled": "yes" if found.levelled else "no",
        "least confidence": surface.threshold,
        f"Z step ({height})": surface.z_step,
        "depth factor": surface.depth_factor,
    }
    intervals = {
        "area_uncertainty": f"area's uncertainty ({surface.area_unit})",
        "volume_uncertainty": f"volume's 95% uncertainty ({surface.volume_unit})",
    }
    rows = [
        [region.name, *_cells(region, columns), *conditions.values(), *_cells(region, intervals)]
        for region in found.base + found.regions
    ]
    header = ["region", *columns.values(), *conditions, *intervals.values()]
    write_csv(path, header, rows, overwrite=overwrite)


def write_profiles(found: Measurement, path: Path, *, overwrite: bool = False) -> None:
    """One line for each point. A doubtful height is an empty cell."""
    header = ["line", f"distance ({found.length_unit})", f"height ({found.height_unit})"]
    rows = (
        [number, float(distance), _cell(height)]
        for number, line in enumerate(found.lines, 1)
        for distance, height in zip(line.distance, line.height, strict=True)
    )
    write_csv(path, header, rows, overwrite=overwrite)


def region_columns(found: Measurement, surface: Topography) -> dict[str, tuple[str, list[str]]]:
    """By the name of each quantity, its unit and its rounded value in each region."""
    regions, height = found.base + found.regions, surface.height_unit
    areas, area_unit = _prefixed([r.area for r in regions], surface.area_unit, 2)
    volumes, volume_unit = _prefixed([r.volume for r in regions], surface.volume_unit, 3)
    return {
        "Step": (height, [with_interval(r.step, r.uncertainty, "+") for r in regions]),
        "Mean": (height, [height_in_words(r.mean, surface) for r in regions]),
        "Spread": (height, [height_in_words(r.spread, surface) for r in regions]),
        "Area": (
            area_unit,
            [with_interval(r.area * areas, r.area_uncertainty * areas) for r in regions],
        ),
        "True area": (
            area_unit,
            [_as_precise(r.true_area * areas, r.area_uncertainty * areas) for r in regions],
        ),
        "Volume": (
            volume_unit,
            [with_interval(r.volume * volumes, r.volume_uncertainty * volumes) for r in regions],
        ),
        "Left out": ("", [f"{r.left_out:.0%}" for r in regions]),
    }


def is_uneven(region: Region, found: Measurement, surface: Topography) -> bool:
    """Whether a region's heights spread so far that their mean is no step between two faces."""
    return bool(found.base) and region.spread > _EVEN_WITHIN_STEPS * surface.z_step


def cursors_in_words(line: Profile, surface: Topography) -> str:
    """The distance, height and angle between a line's cursors, if it has any."""
    if (span := line.cursors) is None:
        return ""
    parts = [f"distance {length_in_words(span.distance, surface.length_unit)}"]
    if math.isnan(span.height):
        return f"{parts[0]}; no trusted height under a cursor"
    parts.append(f"height {height_in_words(span.height, surface, '+')} {surface.height_unit}")
    return ", ".join(parts if math.isnan(span.angle) else [*parts, f"angle {span.angle:+z.1f}°"])


def tilt_in_words(found: Measurement, surface: Topography) -> str:
    """What was levelled, or the tilt that was not."""
    if found.tilt is None:
        return ""
    tilt = f"tilt of {found.tilt.degrees(surface.pixel):.1f}°" if surface.to_scale else "tilt"
    if found.levelled is None:
        return f"Not levelled: any step and volume include the base's {tilt}."
    names = [region.name for region in found.base + found.regions if region.levels]
    faces = ", ".join(names) if len(names) <= _MOST_NAMES else f"{len(names)} parallel faces"
    return f"Levelled on {faces or 'the largest flat part'}: a {tilt} is taken out."


def calibration_in_words(surface: Topography, *, heights: bool = True) -> str:
    """The pixel size and the Z step, before any depth factor, or that they are unknown."""
    known = surface.calibration.scale
    sides = " × ".join(dict.fromkeys(f"{side:.4g}" for side in surface.pixel[::-1]))
    ends = np.array([surface.z_steps.min(), surface.z_steps.max()]) / surface.depth_factor
    steps = " to ".join(dict.fromkeys(f"{step:.4g}" for step in ends))
    pixel = f"Pixel size {sides} {surface.length_unit}."
    z_step = f"Z step {steps} {surface.height_unit}."
    pixel = pixel if "X" in known else "The pixel size is unknown, so lengths are in pixels."
    z_step = z_step if "Z" in known else "The Z step is unknown, so heights are in planes."
    return f"{pixel} {z_step}" if heights else pixel


def length_in_words(length: float, unit: str) -> str:
    """A length to four digits, in the unit that suits it."""
    length = float(f"{length:.4g}")
    if unit == MICROMETRE and length and not 1 <= length < 1000:
        length, unit = (length * 1000, "nm") if length < 1 else (length / 1000, "mm")
    return f"{length:,.10g} {unit}"


def height_in_words(value: float, surface: Topography, sign: str = "") -> str:
    """A height to about a hundredth of a Z step."""
    return _as_precise(value, surface.z_step / 10, sign)


def with_interval(value: float, half_width: float, sign: str = "") -> str:
    """A value, to the second digit of its interval.

    Examples
    --------
    >>> with_interval(12.3456, 0.234, "+"), with_interval(123456, 2345)
    ('+12.35 ± 0.23', '123,500 ± 2,300')
    """
    if math.isnan(value):
        return NONE
    return f"{_as_precise(value, half_width, sign)} ± {_as_precise(half_width, half_width)}"


def _as_precise(value: float, precision: float, sign: str = "") -> str:
    if math.isnan(value):
        return NONE
    decimals = 1 - math.floor(math.log10(precision)) if precision > 0 else 0
    return f"{round(value, decimals):{sign}z,.{max(decimals, 0)}f}"


def _prefixed(values: Sequence[float], unit: str, power: int) -> tuple[float, str]:
    """The factor and the unit with which a column of areas or volumes reads best."""
    if unit[:-1] == MICROMETRE and any(abs(value) >= _LARGEST[power] for value in values):
        return 1000.0**-power, f"mm{unit[-1]}"
    return 1.0, unit


def _cells(region: Region, fields: Iterable[str]) -> list[float | None]:
    return [_cell(getattr(region, field)) for field in fields]


def _cell(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
