"""Options that are declared once, in an annotation.

Validation, command-line flags, settings files and forms all derive from the declaration::

    radius: Annotated[int, Number("Radius", "How far to look.", 0, 128, whole=True)] = 16
"""

import inspect
import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, fields, replace
from numbers import Integral, Real
from typing import Any

from .errors import FusionError, Setting, check_number

_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True)
_TRUTH |= dict.fromkeys(("false", "no", "off", "0"), False)


@dataclass(frozen=True, repr=False, eq=False)
class Option:
    """Optional text, and the base of the other kinds.

    Attributes
    ----------
    label, help
        The title of its control, and a sentence or two for tooltips and ``--help``.
    hint
        An example, or what it means to give no value.
    applies
        Whether it has any effect, given the values of the options beside it.
    name, default
        Those of the field or argument. `declared` fills them in.
    """

    label: str
    help: str
    _: KW_ONLY
    hint: str = ""
    metavar: str = "TEXT"
    applies: Callable[[Mapping[str, Any]], bool] = lambda _: True
    name: str = ""
    default: Any = None

    def __repr__(self) -> str:
        return f"<{self.label}>"

    def check(self, value: Any) -> Any:
        """The value as plain Python, or an error that says what is accepted."""
        if not isinstance(value, str | None):
            raise self.refusal("text", value)
        return value or None

    def parse(self, text: str) -> Any:
        """The value that a user has typed."""
        return self.check(text.strip())

    def format(self, value: Any) -> str:
        """What to type for a value."""
        return "" if value is None else str(value)

    def refusal(self, accepted: str, value: object) -> FusionError:
        """The error for a value that is not accepted."""
        return FusionError(Setting(self.name), f" must be {accepted}; got {value!r}.")


class Flag(Option):
    """On or off."""

    def check(self, value: Any) -> bool:
        if value not in (True, False):
            raise self.refusal("True or False", value)
        return bool(value)

    def parse(self, text: str) -> bool:
        return self.check(_TRUTH.get(text.strip().lower(), text))


@dataclass(frozen=True, repr=False, eq=False)
class Choice(Option):
    """One of a few values, each with a few words on what it is for, or with ""."""

    choices: Mapping[Any, str]

    def check(self, value: Any) -> Any:
        for choice in self.choices:
            if isinstance(value, str | Real) and value == choice:
                return choice
        raise self.refusal(f"one of {', '.join(map(repr, self.choices))}", value)

    def parse(self, text: str) -> Any:
        return self.check({str(c): c for c in self.choices}.get(text.strip().lower(), text))


class Automatic(Choice):
    """On, off, or "auto". On the command line it is a flag, and "auto" is to give none."""

    def check(self, value: Any) -> Any:
        return super().check(value.item() if hasattr(value, "item") and not value.shape else value)

    def parse(self, text: str) -> Any:
        return self.check(_TRUTH.get(word := text.strip().lower(), word))

    def format(self, value: Any) -> str:
        return {True: "on", False: "off"}.get(value, str(value))


@dataclass(frozen=True, repr=False, eq=False)
class Number(Option):
    """A number in a range. If its default is None, so may its value be."""

    low: float
    high: float = math.inf
    _: KW_ONLY
    whole: bool = False
    unit: str = ""
    metavar: str = "N"

    def check(self, value: Any) -> float | None:
        if value is None and self.default is None:
            return None
        check_number(Setting(self.name), value, self.low, self.high, whole=self.whole)
        return int(value) if self.whole else float(value)

    def parse(self, text: str) -> float | None:
        value: Any = None if text.strip().lower() in ("", "none", "off") else text
        for number in (float, int):
            with suppress(ValueError):
                value = number(text)
        return self.check(value)


@dataclass(frozen=True, repr=False, eq=False)
class PerChannel(Option):
    """One number within ±`limit`, or one for each channel, typed like ``0, -2.5``."""

    limit: float
    _: KW_ONLY
    metavar: str = "N[,N...]"

    def check(self, value: Any) -> float | tuple[float, ...]:
        value = value.tolist() if hasattr(value, "tolist") else value
        several = isinstance(value, Iterable) and not isinstance(value, str)
        numbers = (list(value) if several else None) or [value]
        for number in numbers:
            check_number(Setting(self.name), number, -self.limit, self.limit)
        return float(numbers[0]) if len(numbers) == 1 else tuple(map(float, numbers))

    def parse(self, text: str) -> float | tuple[float, ...]:
        try:
            numbers = [float(word) for word in text.replace("−", "-").replace(",", " ").split()]
        except ValueError:
            raise self.refusal("a number, or one for each channel, such as 0,-2.5", text) from None
        return self.check(numbers or self.default)

    def format(self, value: Any) -> str:
        return ",".join(f"{n:.12g}" for n in (value if isinstance(value, tuple) else [value]))


@dataclass(frozen=True, repr=False, eq=False)
class PlaneNumbers(Option):
    """Some of the first `count` planes, typed like ``0, 7, 10-12``."""

    count: int
    _: KW_ONLY
    metavar: str = "PLANES"

    def check(self, value: Any) -> tuple[int, ...]:
        if isinstance(value, str) or not isinstance(value, Iterable):
            raise self.refusal("a list of plane numbers", value)
        numbers = list(value)
        for number in numbers:
            check_number(f"A plane to {self.name}", number, 0, whole=True)
        return tuple(sorted(set(map(int, numbers))))

    def parse(self, text: str) -> tuple[int, ...]:
        planes: set[int] = set()
        for part in re.sub(r"\s*[-–]\s*", "-", text).replace(",", " ").split():
            span = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part)
            if span is None or not int(span[1]) <= int(span[2] or span[1]) < self.count:
                raise self.refusal(f"planes from 0 to {self.count - 1}, such as 0,7,10-12", part)
            planes.update(range(int(span[1]), int(span[2] or span[1]) + 1))
        return self.check(planes)

    def format(self, value: Any) -> str:
        return ",".join(map(str, value))


class Channel(Option):
    """A channel's number, None for all channels together, or "each"."""

    def check(self, value: Any) -> int | str | None:
        if value is None or (isinstance(value, str) and value == "each"):
            return value
        if isinstance(value, Integral) and not isinstance(value, bool):
            return int(value)
        raise self.refusal("None, a channel's number or 'each'", value)

    def parse(self, text: str) -> int | str | None:
        if re.fullmatch(r"-?[0-9]{1,9}", text):
            return int(text)
        if text not in ("all", "each"):
            raise self.refusal("a number from 0, all or each", text)
        return None if text == "all" else text

    def format(self, value: Any) -> str:
        return "all" if value is None else str(value)


def declared(owner: Callable[..., Any]) -> Mapping[str, Option]:
    """The options among the fields of a dataclass or the arguments of a function, by name."""
    return {
        name: replace(option, name=name, default=parameter.default)
        for name, parameter in inspect.signature(owner).parameters.items()
        for option in getattr(parameter.annotation, "__metadata__", ())
        if isinstance(option, Option)
    }


def checked(owner: Callable[..., Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `values` that are options of `owner`, checked and as plain Python."""
    return {n: option.check(values[n]) for n, option in declared(owner).items() if n in values}


def validate(instance: Any) -> None:
    """Check the options of a dataclass, frozen or not. Call it from `__post_init__`."""
    vars(instance).update(checked(type(instance), vars(instance)))


def values_of(instance: Any, unlike: Any = None) -> dict[str, Any]:
    """The fields of a dataclass by name; with `unlike`, only those that differ from that one's."""
    values = {field.name: getattr(instance, field.name) for field in fields(instance)}
    return {n: value for n, value in values.items() if not unlike or value != getattr(unlike, n)}
