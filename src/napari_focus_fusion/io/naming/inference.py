"""Whether the files of a folder are just planes, or planes of several channels or times."""

import math
import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import PurePosixPath
from typing import NamedTuple

from ...core.base.errors import FusionError, Setting
from .order import split_numbers
from .pattern import GUID, HIDDEN

_LABELS = {
    "z": "z zs zstep zpos zplane zslice slice plane focus",
    "c": "c ch chan channel w wave",
    "t": "t tp time timepoint",
    "p": "s pos position site xy field fld fov",
}
_FIELD_OF = {label: field for field, labels in _LABELS.items() for label in labels.split()}
_CHANNEL = re.compile(
    r"dapi|hoechst|fitc|tritc|texas ?red|[em]?[gryc]fp|bfp|m?cherry|cy\d(\.5)?|(af|alexa) ?\d{3}"
    r"|bf|brightfield|dic|phase|trans|red|green|blue",
    re.IGNORECASE,
)
_SPELT_CHANNEL = r"(?<![a-z])ch(?:an|annel)?[-_ =]?"
_Z_NUMBER = re.compile(r"(?<![a-z])z(?:step)?[_ ]?(-?\d+(?:\.\d+)?)", re.IGNORECASE)


class _Column(NamedTuple):
    """A part in which names differ, and the text that they all have before it."""

    before: str
    values: tuple[str, ...]
    numeric: bool

    @property
    def steps(self) -> int:
        return len(set(self.values))

    @property
    def field(self) -> str | None:
        if not self.numeric:
            return "c" if all(map(_CHANNEL.fullmatch, self.values)) else None
        for last_word in ("[A-Za-z]+", "[A-Z][a-z]+", "(?<=[a-z])[A-Z]"):  # zstep, myPlane, imgZ
            word = re.search(f"({last_word})[-_ =]?$", self.before)
            if word and word[1].lower() in _FIELD_OF:
                return _FIELD_OF[word[1].lower()]
        return None

    def follows(self, other: "_Column") -> bool:
        """Whether this column says nothing that `other` does not."""
        return len(set(zip(self.values, other.values, strict=True))) == other.steps


def infer_pattern(names: Sequence[str]) -> str | None:
    """The pattern that names such as ``z01_ch2.tif`` spell out; None if they are just planes.

    Names that vary in two ways without saying which is Z are refused.
    """
    if len(names) < 2:
        return None
    suffixes = [re.sub(r"^\.\d+$", "", PurePosixPath(name).suffix) for name in names]
    stems = [GUID.sub(HIDDEN, n.removesuffix(s)) for n, s in zip(names, suffixes, strict=True)]
    columns, ending = _columns(stems)
    ending += suffixes[0] if len({suffix.lower() for suffix in suffixes}) == 1 else ".*"
    fields: dict[str, _Column] = {}
    # Beside "ch1", the "c03" of "r02c03" is a plate's column, and "w3" a well.
    spelt = re.search(_SPELT_CHANNEL + r"\d", stems[0], re.IGNORECASE)
    for column in columns:
        short = column.numeric and not re.search(_SPELT_CHANNEL + "$", column.before, re.IGNORECASE)
        if column.field and not (column.field == "c" and spelt and short):
            fields.setdefault(column.field, column)
    free: list[_Column] = []
    for column in sorted(columns, key=lambda column: (column.steps, not column.numeric)):
        known = [*fields.values(), *free]
        if not any(map(column.follows, known)) and _places(known) < len(names):
            free.append(column)
    if "z" not in fields and "c" in fields and len(free) == 1 and free[0].numeric:
        fields["z"] = free.pop()
    if "z" in fields and len(fields) > 1 and not free and fields["z"].steps < len(names):
        return _spell(columns, fields, ending)
    if [*fields] == ["c"] and not free:
        return _spell(columns, fields, ending)
    varying = [*fields.values(), *free]
    planes = [match[1] for stem in stems if (match := _Z_NUMBER.search(stem))]
    folders = {name.rpartition("/")[0] for name in names}
    if (
        (len(varying) > 1 and len(names) > math.prod(column.steps for column in varying) / 2)
        or (len(planes) == len(names) and 1 < len(set(planes)) < len(planes))
        or 1 < len(folders) < len(names)
    ):
        raise _ambiguous(names, columns, fields, free, ending)
    return None


def are_parts_of_one_stack(folders: Sequence[str]) -> bool:
    """Whether sibling folders are named as planes or channels, and not as wells or samples."""
    columns = _columns(folders)[0] if len(folders) > 1 else []
    if len(columns) != 1:
        return False
    (column,) = columns
    could_be_wells = column.numeric and "ch" not in column.before.lower()
    return column.field == "z" or (column.field == "c" and not could_be_wells)


def _ambiguous(
    names: Sequence[str],
    columns: list[_Column],
    fields: dict[str, _Column],
    free: list[_Column],
    ending: str,
) -> FusionError:
    guess = _guess(columns, fields, free, ending)
    return FusionError(
        f"Names such as {names[0]} and {names[-1]} differ in more than the plane. Say what their "
        "parts mean with a pattern, such as ",
        Setting("pattern", guess),
        ", where {z} is the plane, {c} the "
        "channel, {t} the time and {p} a position (in a batch, {stack} gives each its own result). "
        "If the files are all planes of one stack, use ",
        Setting("pattern", "**/*"),
        ".",
    )


def _guess(
    columns: list[_Column], fields: dict[str, _Column], free: list[_Column], ending: str
) -> str:
    """Call the last unlabelled part Z, and the others, such as well and field, one position."""
    fields, free = dict(fields), [column for column in columns if column in free]
    if "z" not in fields and free:
        fields["z"] = free.pop()
    places = [n for n, column in enumerate(columns) if column in [*free, fields.get("p")]]
    span = columns[places[0] : places[-1] + 1] if places else []
    others = [column for field, column in fields.items() if field != "p"]
    if span and not any(c in others for c in span) and not any("/" in c.before for c in span[1:]):
        shortened = [column for column in columns if column not in span[1:]]
        return _spell(shortened, fields | {"p": span[0]}, ending)
    spare = [field for field in "pct" if field not in fields]
    return _spell(columns, fields | dict(zip(spare, reversed(free), strict=False)), ending)


def _places(columns: list[_Column]) -> int:
    return len(set(zip(*(column.values for column in columns), strict=True)))


def _spell(columns: list[_Column], fields: dict[str, _Column], ending: str) -> str:
    marks = {id(column): f"{{{field}}}" for field, column in fields.items()}
    text = "".join(column.before + marks.get(id(column), "*") for column in columns) + ending
    return re.sub(r"\*+", "*", text.replace(HIDDEN, "*"))


def _columns(stems: Sequence[str]) -> tuple[list[_Column], str]:
    """Line the names up from both ends. What is left in the middle is one column of text."""
    rows = [split_numbers(stem) for stem in stems]
    left = _peel(rows, 0)
    right = _peel(rows, -1)[::-1]
    middle = ["".join(row) for row in rows]
    start = re.sub(r"[^\W_]+$", "", _shared_start(middle))
    middle = [text[len(start) :] for text in middle]
    end = re.sub(r"^[^\W_]+", "", _shared_start([text[::-1] for text in middle])[::-1])
    inner = tuple(text[: len(text) - len(end)] for text in middle)
    parts = [(values, place % 2 == 1) for place, values in enumerate(left)]
    parts += [((start,), False), (inner, False), ((end,), False)]
    parts += [(values, place % 2 == 0) for place, values in enumerate(right)]
    columns, shared = [], ""
    for values, numeric in parts:
        if len({value.casefold() for value in values}) == 1:
            shared += values[0]
        else:
            if numeric and shared[-1:].isalnum() and all(v.startswith("-") for v in values):
                shared, values = shared + "-", tuple(value[1:] for value in values)
            columns.append(_Column(shared, values, numeric))
            shared = ""
    return columns, shared


def _shared_start(texts: list[str]) -> str:
    places = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    return "".join(letters[0] for letters in places)


def _peel(rows: list[list[str]], end: int) -> list[tuple[str, ...]]:
    """Take text and numbers off one end of the rows, as long as all have the same text there."""
    taken = []
    while min(map(len, rows)) > 1 and len({row[end].casefold() for row in rows}) == 1:
        taken += [tuple(row.pop(end) for row in rows) for _ in range(2)]
    return taken
