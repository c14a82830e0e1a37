"""The error and the warning that users see, checks that raise one, and ways to issue the other."""

import inspect
import math
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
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
    >>> drift = FusionWarning("The planes drift. Use ", Setting("align", "affine"), ".")
    >>> str(drift), drift.settings
    ("The planes drift. Use align='affine'.", {'align': 'affine'})
    >>> drift.worded(lambda setting: f"--{setting.option} {setting.value}")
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


_PACKAGE = __name__.partition(".")[0]
_gathered: ContextVar[list[FusionWarning] | None] = ContextVar("gathered", default=None)


def distinct(found: Iterable[FusionWarning]) -> tuple[FusionWarning, ...]:
    """Each message once, in order."""
    return tuple({str(warning): warning for warning in found}.values())


def warn(*found: FusionWarning) -> None:
    """Issue each distinct warning, unless this thread is gathering them."""
    if (gathered := _gathered.get()) is not None:
        gathered[:] = distinct([*gathered, *found])
        return
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back  # Up to the user's own line.
    for warning in distinct(found):
        warnings.warn(warning, stacklevel=level)


@contextmanager
def gathered_warnings() -> Iterator[list[FusionWarning]]:
    """Hold back what `warn` is given in this block. Other threads are not affected."""
    gathered: list[FusionWarning] = []
    token = _gathered.set(gathered)
    try:
        yield gathered
    finally:
        _gathered.reset(token)


def mute_thread() -> None:
    """Issue no warning from this worker, whose caller gets them as data."""
    _gathered.set([])
