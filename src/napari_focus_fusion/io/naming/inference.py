"""Infer a pattern from the labels in file names, or refuse and suggest one."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import PurePosixPath
from typing import NamedTuple

from ...core.base.errors import FusionError, Setting
from ...core.stack.calibration import TILE_NAME
from .patterns import CAMERA_NAME, GUID, HIDDEN, TIMESTAMP, arrange, match_names, split_numbers

_SPELT_CHANNEL = r"(?<![a-z])ch(?:an|annel)?[-_ =]?"
_PLANE_MARK = re.compile(r"[-_ ]z\d+|^z\d+[-_ ]", re.IGNORECASE)
_WELL_NAME = re.compile(r"(?<=well[-_ ])[A-Z]\d\d?(?![^\W_])|(?<=well)[A-Z]\d\d?(?![^\W_])", re.I)
_PLACE = "\1pos"
"""Stands for the label of a well or tile, while names are lined up."""
_CLOCK = re.compile(r"(?<!\d)([01]\d|2[0-3])([-_.:])[0-5]\d\2[0-5]\d(?!\d)")
_LABELS = {
    "z": "z zs zstep zpos zplane zslice slice plane focus",
    "c": "c ch chan channel w wave",
    "t": "t tp time timepoint",
    "p": "s pos position site xy field fld fov tile well",
}
_FIELD_OF = {label: field for field, labels in _LABELS.items() for label in labels.split()}
_CHANNEL = re.compile(
    r"dapi|hoechst|fitc|tritc|texas ?red|[em]?[gryc]fp|bfp|m?cherry|cy\d(\.5)?|(af|alexa) ?\d{3}"
    r"|bf|brightfield|dic|phase|trans|red|green|blue",
    re.IGNORECASE,
)


class Column(NamedTuple):
    """A part in which names differ, and the text that they all have `before` and `after` it."""

    before: str
    values: tuple[str, ...]
    numeric: bool
    after: str = ""

    @property
    def steps(self) -> int:
        """The number of different values."""
        return len(set(self.values))

    @property
    def field(self) -> str | None:
        """The field of a pattern that its label or its values stand for, if any."""
        if not self.numeric:
            return "c" if all(map(_CHANNEL.fullmatch, self.values)) else None
        if re.search(r"(^|[\W_])C$", self.before) and re.fullmatch(
            r"0[2-9]|[12]\d", min(self.values)
        ):
            return None  # Wells of row C: channels would start at the first.
        for last_word in ("[A-Za-z]+", "[A-Z][a-z]+", "(?<=[a-z])[A-Z]"):  # zstep, myPlane, imgZ
            word = re.search(f"({last_word})[-_ =]?$", self.before)
            if word and word[1].lower() in _FIELD_OF:
                return _FIELD_OF[word[1].lower()]
        # In "exportz1t01", the label that follows shows that the last letter is one too.
        chained = re.fullmatch(r".*([ztc])\0[ztc](\d.*)?", f"{self.before}\0{self.after}", re.I)
        return chained[1].lower() if chained else None

    def follows(self, other: "Column") -> bool:
        """Whether this column says nothing that `other` does not."""
        return len(set(zip(self.values, other.values, strict=True))) == other.steps


def infer_pattern(names: Sequence[str], *, of_stacks: bool = False) -> str | None:
    """The pattern that names such as ``z01_ch2.tif`` spell out; None if they are just planes.

    Names that fall into groups without saying what those mean are refused. The names `of_stacks`
    need no number for the plane.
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
    is_named = "c" in fields or any(column.before.endswith(_PLACE) for column in columns)
    if "z" not in fields and is_named and len(free) == 1 and free[0].numeric and not of_stacks:
        fields["z"] = free.pop()
    has_planes = "z" in fields and len(fields) > 1 and _grouped(stems)
    if not free and (has_planes or of_stacks or (is_named and len(fields) == 1)):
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


def as_positions(pattern: str, channels: Sequence[str]) -> str | None:
    """The pattern's other reading, if its channels are labelled as wells and tiles are too.

    Wells count from 1, as in ``C01`` and ``W1``; tiles' columns come before the plane's number.
    """
    well = re.search(r"(?<![A-Za-z])[CWw][-_ ]?\{c\}(?!\*)", pattern) and int(channels[0]) > 0
    tile = re.search(r"(?<![A-Za-z])c\{c\}.*\{z\}", pattern) and len(channels[0]) > 1
    return (
        pattern.replace("{c}", "{stack}" if "{p}" in pattern else "{p}") if well or tile else None
    )


def plane_numbers(names: Sequence[str]) -> tuple[str, ...]:
    """The numbers that count the planes, if there are any, and neither a camera's nor a clock's."""
    stems, ending = _stems(names)
    columns = columns_of(stems)[0]
    for column in columns:
        if column.field == "z":
            return column.values
    is_camera = CAMERA_NAME.fullmatch(stems[0]) and (stems[0].isupper() or "jp" in ending.lower())
    if len(columns) != 1 or not columns[0].numeric or is_camera:
        return ()
    return () if len(columns[0].values[0].lstrip("0")) > 4 else columns[0].values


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
    for label in (TILE_NAME, _WELL_NAME):
        places = [found[0] for stem in untimed if (found := label.search(stem))]
        if len(places) == len(names) and len(set(places)) > 1:
            numbers = {place: number for number, place in enumerate(dict.fromkeys(places))}
            pairs = zip(untimed, places, strict=True)
            return [label.sub(f"{_PLACE}{numbers[at]}", stem, 1) for stem, at in pairs], ending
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
    return re.sub(r"\*+", "*", text.replace(HIDDEN, "*").replace(_PLACE, ""))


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
    texts = [*(column.before for column in columns), shared][1:]
    return [c._replace(after=text) for c, text in zip(columns, texts, strict=True)], shared


def _shared_start(texts: list[str]) -> str:
    places = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    return "".join(letters[0] for letters in places)


def _peel(rows: list[list[str]], end: int) -> list[tuple[str, ...]]:
    """Take text and numbers off one end of the rows, as long as all have the same text there."""
    taken = []
    while min(map(len, rows)) > 1 and len({row[end].casefold() for row in rows}) == 1:
        taken += [tuple(row.pop(end) for row in rows) for _ in range(2)]
    return taken
