"""Calibrations from what files say: their units, steps and positions."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.base.arrays import Array
from ..core.stack.calibration import LENGTHS as LENGTHS
from ..core.stack.calibration import Calibration

Z_TOLERANCE = 0.15
"""A stage repeats itself only roughly: planes this close, in steps, lie at the same Z."""

# Symbol -> the name in OME-Zarr, and the size in seconds.
TIMES = {
    "ns": ("nanosecond", 1e-9),
    "µs": ("microsecond", 1e-6),
    "ms": ("millisecond", 1e-3),
    "s": ("second", 1.0),
    "min": ("minute", 60.0),
    "h": ("hour", 3600.0),
    "d": ("day", 86400.0),
}
_SPELLINGS = {
    **{symbol.lower(): symbol for symbol in LENGTHS | TIMES},
    **{name: symbol for symbol, (name, _) in (LENGTHS | TIMES).items()},
    **{"um": "µm", "micron": "µm", "in": "inch", "inches": "inch"},
    **{"us": "µs", "msec": "ms", "sec": "s", "hr": "h"},
}


def unit_symbol(spelling: object) -> str | None:
    """The usual symbol of a unit, or None for pixels and for what is not a known unit."""
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)), str(spelling))
    text = text.strip().lower().replace("μ", "µ").replace("metre", "meter")
    return _SPELLINGS.get(text) or _SPELLINGS.get(text.removesuffix("s"))


def finite(value: object) -> float | None:
    """A number from a file's metadata, or None if it is missing or nonsense."""
    try:
        number = float(str(value).replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def micrometres(value: object, unit: object = "µm") -> float | None:
    """A length from a file's metadata. One in no known unit is taken to be in micrometres."""
    number, (_, metres) = finite(value), LENGTHS.get(unit_symbol(unit) or "", LENGTHS["µm"])
    return None if number is None else float(f"{number * (metres / 1e-6):.12g}")


def stage_at(y: object, x: object, unit: object = "µm") -> tuple[tuple[float, float], ...]:
    """The `stage_positions` of a single position; none unless both numbers are known."""
    down, across = micrometres(y, unit), micrometres(x, unit)
    return () if down is None or across is None else ((down, across),)


def calibrate(
    steps: Mapping[str, tuple[object, object]], depth: int = 1, **rest: Any
) -> Calibration:
    """Make a calibration from each axis's step and unit, leaving out those that are unusable.

    With a negative Z step, the `depth` planes descend.
    """
    scale, units, descends = {}, {}, False
    for axis, (value, spelling) in steps.items():
        step, unit = finite(value), unit_symbol(spelling)
        if step and (unit or step != 1):
            scale[axis] = abs(step)
            descends |= axis == "Z" and step < 0
            if unit:
                units[axis] = unit
    found = Calibration(scale=scale, units=units, **rest)
    if not descends or depth < 2:
        return found
    return found.with_z_positions(found.translate.get("Z", 0.0) - scale["Z"] * np.arange(depth))


def with_z_positions(found: Calibration, positions: Iterable[object], unit: object) -> Calibration:
    """Add where the stage stood at each plane, unless the numbers cannot be that.

    Positions of unknown `unit` count only if their steps are about the size of the known Z step.
    That of a plane that was never recorded is None, and follows from the others.
    """
    z = np.array([finite(position) for position in positions], float)
    known = np.flatnonzero(~np.isnan(z))
    if len(known) < 2:
        return found
    slopes = np.diff(z[known]) / np.diff(known)
    if len(known) < len(z):
        line = np.median(slopes) * np.arange(len(z))
        z = line + np.interp(np.arange(len(z)), known, z[known] - line[known])
    # The lower median, so that a gap among three planes is not taken for the step.
    step = float(np.quantile(np.abs(slopes), 0.5, method="lower"))
    given, own = unit_symbol(unit), found.units.get("Z")
    nominal = found.scale["Z"] if own in LENGTHS else math.nan
    if given in LENGTHS:
        own = own if own in LENGTHS else given
        factor = LENGTHS[given][1] / LENGTHS[own][1]
        z, step = z * factor, step * factor
    elif not 1 / 3 < step / nominal < 3:
        return found
    # A stage that stands still while a piezo focuses reports one position, or its jitter.
    if not step or step < nominal / 10:
        return found
    step = nominal if math.isclose(step, nominal, rel_tol=0.02) else float(f"{step:.7g}")
    found = replace(found, scale={**found.scale, "Z": step}, units={**found.units, "Z": str(own)})
    return found.with_z_positions(z.tolist())


def planes_z(found: Calibration, depth: int) -> Array:
    """The Z of each of `depth` planes. Beyond those that it knows, they go on by the usual step."""
    known = found.z_positions[:depth] or (found.translate.get("Z", 0.0),)
    step = math.copysign(found.scale.get("Z", 1.0), known[-1] - known[0])
    return np.concatenate([known, known[-1] + step * np.arange(1, depth - len(known) + 1)])


def of_positions(found: Sequence[Calibration], names: Sequence[str], depth: int) -> Calibration:
    """The calibration of like stacks along P: the first one's, with the stage and Z of each."""
    first = found[0]
    stage = tuple(place for own in found for place in own.stage_positions)
    whole = replace(
        first,
        position_names=tuple(names) if all(names) else (),
        stage_positions=stage if len(stage) == len(found) else (),
    )
    if "Z" not in first.scale:
        return whole
    rows = np.array([planes_z(own, depth) for own in found]).round(9)
    whole = whole.with_z_positions(rows[0]) if first.z_positions else whole
    if not np.ptp(rows, axis=0).any():
        return whole
    if np.ptp(rows[:, 0]) > Z_TOLERANCE * first.scale["Z"]:  # no one origin is true of all
        whole = whole.with_z_positions(rows[0] - rows[0, 0])
        whole = replace(whole, translate={a: at for a, at in whole.translate.items() if a != "Z"})
    return replace(whole, z_by_position=tuple(map(tuple, rows.tolist())))
