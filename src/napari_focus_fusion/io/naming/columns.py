"""Names lined up in columns: the parts in which they differ, and what those are labelled."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from .order import split_numbers
from .pattern import HIDDEN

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


class Column(NamedTuple):
    """A part in which names differ, and the text that they all have before it."""

    before: str
    values: tuple[str, ...]
    numeric: bool

    @property
    def steps(self) -> int:
        """The number of different values."""
        return len(set(self.values))

    @property
    def like_wells(self) -> bool:
        """Whether the numbers could be those of a plate's row C, as in C03."""
        in_row = re.search(r"(^|[\W_])C$", self.before)
        return bool(in_row and re.fullmatch(r"0[1-9]|[12]\d", min(self.values)))

    @property
    def field(self) -> str | None:
        """The field of a pattern that its label or its values stand for, if any."""
        if not self.numeric:
            return "c" if all(map(_CHANNEL.fullmatch, self.values)) else None
        if self.like_wells and min(self.values) > "01":  # channels would start at the first
            return None
        for last_word in ("[A-Za-z]+", "[A-Z][a-z]+", "(?<=[a-z])[A-Z]"):  # zstep, myPlane, imgZ
            word = re.search(f"({last_word})[-_ =]?$", self.before)
            if word and word[1].lower() in _FIELD_OF:
                return _FIELD_OF[word[1].lower()]
        return None

    def follows(self, other: "Column") -> bool:
        """Whether this column says nothing that `other` does not."""
        return len(set(zip(self.values, other.values, strict=True))) == other.steps


def spell(columns: list[Column], fields: dict[str, Column], ending: str) -> str:
    """The pattern with these fields, and a wildcard for each other column."""
    marks = {id(column): f"{{{field}}}" for field, column in fields.items()}
    text = "".join(column.before + marks.get(id(column), "*") for column in columns) + ending
    return re.sub(r"\*+", "*", text.replace(HIDDEN, "*"))


def columns_of(stems: Sequence[str]) -> tuple[list[Column], str]:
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
    columns: list[Column] = []
    shared = ""
    for values, numeric in parts:
        if len({value.casefold() for value in values}) == 1:
            shared += values[0]
        else:
            joined = shared[-1].isalnum() if shared else bool(columns and columns[-1].numeric)
            if numeric and joined and all(v.startswith("-") for v in values):
                shared, values = shared + "-", tuple(value[1:] for value in values)
            columns.append(Column(shared, values, numeric))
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
