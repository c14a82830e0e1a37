"""Infer a pattern from the labels in file names, or refuse and suggest one."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import PurePosixPath
from typing import NamedTuple

from ...core.base.errors import FusionError, FusionWarning, Setting, warn
from .patterns import GUID, HIDDEN, TIMESTAMP, arrange, match_names, split_numbers

_SPELT_CHANNEL = r"(?<![a-z])ch(?:an|annel)?[-_ =]?"
_PLANE_MARK = re.compile(r"[-_ ]z\d+|^z\d+[-_ ]", re.IGNORECASE)
_CLOCK = re.compile(r"(?<!\d)([01]\d|2[0-3])([-_.:])[0-5]\d\2[0-5]\d(?!\d)")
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


def infer_pattern(names: Sequence[str]) -> str | None:
    """The pattern that names such as ``z01_ch2.tif`` spell out; None if they are just planes.

    Names that fall into groups without saying what those mean are refused.
    """
    if len(names) < 2:
        return None
    stems, ending = _stems(names)
    columns, shared = columns_of(stems)
    fields: dict[str, Column] = {}
    # Beside "ch1", the "c03" of "r02c03" is a plate's column, and "w3" a well.
    spelt = re.search(_SPELT_CHANNEL + r"\d", stems[0], re.IGNORECASE)
    for column in columns:
        short = column.numeric and not re.search(_SPELT_CHANNEL + "$", column.before, re.IGNORECASE)
        if column.field and not (column.field == "c" and spelt and short):
            fields.setdefault(column.field, column)
    free: list[Column] = []
    for column in sorted(columns, key=lambda column: (column.steps, not column.numeric)):
        known = [*fields.values(), *free]
        places = set(zip(*(other.values for other in known), strict=True))
        if not any(map(column.follows, known)) and len(places) < len(names):
            free.append(column)
    if "z" not in fields and "c" in fields and len(free) == 1 and free[0].numeric:
        fields["z"] = free.pop()
    if not free and ([*fields] == ["c"] or ("z" in fields and len(fields) > 1 and _grouped(stems))):
        _doubt_wells(names, columns, fields, shared + ending)
        return spell(columns, fields, shared + ending)
    if _grouped(stems):
        raise _refusal(names, _guesses(columns, fields, free, shared + ending))
    return None


def with_flat_channels(
    series: Sequence[str], others: Sequence[str]
) -> tuple[str, dict[str, dict[str, str]]] | None:
    """The pattern and each name's fields, if the `others` are further channels of a `series`.

    Such a name lacks only the plane's number, as ``a_BF.tif`` does beside ``a_z01_GFP.tif``.
    """
    if not others or not (mark := _PLANE_MARK.search(series[0])):
        return None
    before, after = series[0][: mark.start()], series[0][mark.end() :]
    real = {name: name for name in series}
    for name in others:
        place = len(name) - len(after) if name.endswith(after) else len(before)
        real[name[:place] + mark[0] + name[place:]] = name
    with suppress(FusionError):
        pattern = infer_pattern([*real]) or ""
        fields = match_names(pattern, [*real]) if "{c}" in pattern else {}
        if len(fields) == len(series) + len(others) and _placed(pattern, [*real]):
            return pattern, {real[name]: found for name, found in fields.items()}
    return None


def are_numbered_as_planes(names: Sequence[str]) -> bool:
    """Whether names say that their number is the plane's, as in ``z01.tif``."""
    return any(column.field == "z" for column in columns_of(_stems(names)[0])[0])


def are_parts_of_one_stack(folders: Sequence[str]) -> bool:
    """Whether sibling folders are named as planes or channels, and not as wells or samples."""
    columns = columns_of(folders)[0] if len(folders) > 1 else []
    if len(columns) != 1:
        return False
    (column,) = columns
    could_be_wells = column.numeric and "ch" not in column.before.lower()
    return column.field == "z" or (column.field == "c" and not could_be_wells)


def _doubt_wells(
    names: Sequence[str], columns: list[Column], fields: dict[str, Column], ending: str
) -> None:
    """Warn of channels such as C01 and C02, where they stand as wells do: before the plane."""
    channel, plane = fields.get("c"), fields.get("z")
    if channel and plane and channel.like_wells and columns.index(channel) < columns.index(plane):
        others = {field: column for field, column in fields.items() if field != "c"}
        as_wells = spell(columns, others | {"stack": channel}, ending)
        warn(
            FusionWarning(
                f"C{min(channel.values)} to C{max(channel.values)}, in names such as {names[0]}, "
                "are read as channels. If they are wells, fuse the folder as a batch with ",
                Setting("pattern", as_wells),
                ". If they are channels, ",
                Setting("pattern", spell(columns, fields, ending)),
                " says so.",
            )
        )


def _stems(names: Sequence[str]) -> tuple[list[str], str]:
    """The names without their common ending, and with what is no series' mark hidden."""
    suffixes = [re.sub(r"^\.\d+$", "", PurePosixPath(name).suffix) for name in names]
    ending = suffixes[0] if len({suffix.lower() for suffix in suffixes}) == 1 else ".*"
    stems = [GUID.sub(HIDDEN, n.removesuffix(s)) for n, s in zip(names, suffixes, strict=True)]
    clock = TIMESTAMP
    if all(map(_CLOCK.search, stems)) and not TIMESTAMP.search(stems[0]):
        is_grid = math.prod(column.steps for column in columns_of(stems)[0]) == len(names)
        clock = TIMESTAMP if is_grid else _CLOCK
    untimed = [clock.sub(HIDDEN, stem) for stem in stems]
    if len(set(untimed)) < len(names):  # the time is what counts the files
        untimed = [clock.sub(str(number), stem) for number, stem in enumerate(stems)]
    return untimed, ending


def _grouped(stems: Sequence[str]) -> bool:
    """Whether names are more than one series: some part of them keeps coming back."""
    steps = [column.steps for column in columns_of(stems)[0]]
    forms = Counter(tuple(split_numbers(stem.casefold())[::2]) for stem in stems)
    return (
        any(count <= len(stems) / 2 for count in steps)
        or (len(steps) > 1 and max(steps) < len(stems) > math.prod(steps) / 2)
        or sum(count > 1 for count in forms.values()) > 1
        or 1 < len({stem.rpartition("/")[0] for stem in stems}) < len(stems)
    )


def _guesses(
    columns: list[Column], fields: dict[str, Column], free: list[Column], ending: str
) -> Iterator[str]:
    """Call the longest unlabelled count Z, what precedes it a position, and the rest a channel."""
    counts = [column for column in columns[::-1] if column in free and column.numeric]
    if "z" not in fields and counts:
        fields = fields | {"z": max(counts, key=lambda column: column.steps)}
    if "z" not in fields:
        return
    z = columns.index(fields["z"])
    others = [n for n, c in enumerate(columns) if c is fields.get("p") or (c in free and n != z)]
    before, after = [n for n in others if n < z], [n for n in others if n > z]
    unlabelled = [n for n, c in enumerate(columns[:z]) if n in before or c not in fields.values()]
    for spans in ({"p": before, "c": after}, {"p": others}, {"p": unlabelled, "c": after}):
        named = {field: columns[span[0]] for field, span in spans.items() if span}
        merged = {n for span in spans.values() if span for n in range(span[0] + 1, span[-1] + 1)}
        yield spell([c for n, c in enumerate(columns) if n not in merged], fields | named, ending)


def _refusal(names: Sequence[str], guesses: Iterator[str]) -> FusionError:
    """Suggest the first pattern that places every file, or else one for a single series."""
    tried = [*guesses]
    parts = re.split(r"(\d+)", GUID.sub("*", names[0]))
    single = [
        "".join([*parts[:place], "{z}", *parts[place + 1 :]]) for place in range(1, len(parts), 2)
    ]
    placed = {pattern: _placed(pattern, names) for pattern in [*tried, *single[::-1]]}
    best = max(placed, key=placed.__getitem__, default="")
    advice: list[str | Setting] = ["Move each stack to a folder of its own"]
    if placed.get(best):
        advice = [
            "Say what their parts mean with a pattern. ",
            Setting("pattern", best),
            f" fits {placed[best]} of the {len(names)} files: {{z}} is the plane, {{c}} the "
            "channel, {t} the time and {p} a position (in a batch, {stack} in place of what tells "
            "the stacks apart gives each its own result)",
        ]
    return FusionError(
        f"Names such as {names[0]} and {names[-1]} differ in more than the plane. ",
        *advice,
        ". If the files are all planes of one stack, use ",
        Setting("pattern", "**/*"),
        ".",
    )


def _placed(pattern: str, names: Sequence[str]) -> int:
    """How many files a pattern lays out as stacks; 0 if it cannot."""
    try:
        fields = match_names(pattern, names)
        grid = arrange(fields, pattern) if fields else None
    except FusionError:
        return 0
    return len(fields) if grid and len(grid.labels[grid.axes.find("Z")]) > 1 else 0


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
