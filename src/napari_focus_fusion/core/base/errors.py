"""The error and the warning that users see, and checks that raise the error."""

import math
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any, NamedTuple


class Setting(NamedTuple):
    """An option that a message names, and the value that it suggests or quotes, if any."""

    option: str
    value: object = ...

    def __str__(self) -> str:
        return self.option if self.value is ... else f"{self.option}={self.value!r}"


class Problem(Exception):
    """A message in parts: text, and settings that each front end spells in its own way.

    Examples
    --------
    >>> doubt = FusionWarning("The planes drift. Use ", Setting("align", "affine"), ".")
    >>> str(doubt), doubt.settings
    ("The planes drift. Use align='affine'.", {'align': 'affine'})
    >>> doubt.worded(lambda setting: f"--{setting.option} {setting.value}")
    'The planes drift. Use --align affine.'
    """

    def __init__(self, *parts: str | Setting) -> None:
        super().__init__("".join(map(str, parts)))
        self.parts = parts

    @property
    def settings(self) -> dict[str, object]:
        """The options that the message names, each with the first value that it gives."""
        return dict(part for part in reversed(self.parts) if isinstance(part, Setting))

    def worded(self, spell: Callable[[Setting], str]) -> str:
        """The message, with each setting as `spell` writes it."""
        return "".join(spell(p) if isinstance(p, Setting) else str(p) for p in self.parts)


class FusionError(Problem, ValueError):
    """Bad input. The message names the file, layer or plane, and the fix."""


class FusionWarning(Problem, UserWarning):
    """Doubtful input. There is a result, but it deserves a look."""


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse a setting that is not one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise FusionError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_number(
    name: str | Setting, value: Any, low: float, high: float = math.inf, *, whole: bool = False
) -> None:
    """Refuse a setting that is not a finite number from `low` to `high`."""
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high and abs(value) != math.inf):
        span = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise FusionError(name, f" must be a {'whole ' * whole}number {span}; got {value!r}.")
