"""Units as files spell them, and as pint does."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.stack.calibration import LENGTHS as LENGTHS
from ..core.stack.calibration import Calibration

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


def calibrate(steps: Mapping[str, tuple[object, object]], **rest: Any) -> Calibration:
    """Make a calibration from each axis's step and unit, leaving out those that are unusable."""
    scale, units = {}, {}
    for axis, (value, spelling) in steps.items():
        step, unit = finite(value), unit_symbol(spelling)
        if step and (unit or step != 1):
            scale[axis] = abs(step)
            if unit:
                units[axis] = unit
    return Calibration(scale=scale, units=units, **rest)


def with_z_positions(found: Calibration, positions: Iterable[object], unit: object) -> Calibration:
    """Add where the stage stood at each plane, unless the numbers cannot be that.

    Positions of unknown `unit` count only if their steps are about the size of the known Z step.
    """
    z = np.array([finite(position) for position in positions], float)
    # A stage that stands still while a piezo focuses reports one position for all planes.
    if len(z) < 2 or np.isnan(z).any() or not (step := np.median(np.abs(np.diff(z)))):
        return found
    given, own = unit_symbol(unit), found.units.get("Z")
    nominal = found.scale["Z"] if own in LENGTHS else math.nan
    if given in LENGTHS:
        own = own if own in LENGTHS else given
        factor = LENGTHS[given][1] / LENGTHS[own][1]
        z, step = z * factor, step * factor
    elif not 1 / 3 < step / nominal < 3:
        return found
    if step < nominal / 10:
        return found  # that stage's jitter
    step = nominal if math.isclose(step, nominal, rel_tol=0.02) else float(f"{step:.7g}")
    even = np.allclose(z - z[0], step * np.arange(len(z)), rtol=0, atol=step / 1000)
    z = np.array([float(f"{position:.12g}") for position in z])
    return replace(
        found,
        scale={**found.scale, "Z": step},
        units={**found.units, "Z": str(own)},
        translate={**found.translate, "Z": float(z[0])},
        z_positions=() if even else tuple(z.tolist()),
    )
