"""Units as files spell them, and as pint does."""

import math
import re
from collections.abc import Mapping
from typing import Any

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
