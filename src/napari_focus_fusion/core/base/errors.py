"""The error and the warning that users see, and checks that raise the error."""

import math
from collections.abc import Collection
from numbers import Integral, Real


class FusionError(ValueError):
    """Bad input. The message names the file, layer or plane, and the fix."""


class FusionWarning(UserWarning):
    """Doubtful input. There is a result, but it deserves a look."""


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse a setting that is not one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise FusionError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_flag(name: str, value: object) -> None:
    """Refuse a setting that is not True or False."""
    if value not in (True, False):
        raise FusionError(f"{name} must be True or False; got {value!r}.")


def check_number(
    name: str, value: object, low: float, high: float = math.inf, *, whole: bool = False
) -> None:
    """Refuse a setting that is not a finite number from `low` to `high`."""
    if isinstance(value, Integral if whole else Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and low <= number <= high:
            return
    span = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
    raise FusionError(f"{name} must be a {'whole ' if whole else ''}number {span}; got {value!r}.")
