"""File-name patterns such as ``ZStep_{z}/*_w{c}*.tif``, and the natural order of names."""

import re
from calendar import timegm
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise, product
from typing import NamedTuple

from ...core.base.errors import FusionError

FIELDS = "ptzc"
STACK_FIELD = "stack"
# Some instruments append a GUID right after the channel's number.
GUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
HIDDEN = "\0"

_TOKEN = re.compile(r"(\*\*/|\*|\?|\{\w+(?::\w*)?\})")
_WILDCARDS = {"**/": "(?:.*/)?", "*": "[^/]*?", "?": "[^/]"}
_NUMBER = r"[-+]?(?<!\d)\d+(?:\.\d+)?(?!\d)"
_WORD = r"[^\W_]+"
_TEXT = r"[^/]+?"
_SIGNED_NUMBER = re.compile(r"(-*\+?\d+(?:\.\d+)?)")
# As cameras number their files, from 0001 to 9999 and round again.
CAMERA_NAME = re.compile(r"([A-Z_][A-Z_0-9]{3}|DSC|IMG)(\d{4})", re.IGNORECASE)
TIMESTAMP = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_.]?(0[1-9]|1[0-2])[-_.]?([0-3]\d)(?:[-_ T]*| at )"
    r"([01]\d|2[0-3])[-_.:h]?([0-5]\d)[-_.:m]?([0-5]\d)"
)


class Grid(NamedTuple):
    """Names in C order over `axes`, with the text that each step of an axis had in them."""

    names: list[str]
    axes: str
    labels: tuple[tuple[str, ...], ...]


def is_pattern(text: str) -> bool:
    """Whether text has a field or a wildcard."""
    return _TOKEN.search(text) is not None


def match_names(pattern: str, names: Sequence[str]) -> dict[str, dict[str, str]]:
    """The value of each field, for each name that matches.

    A field takes a number if it can, then a word, then any text. Z and time take text only if
    no name has a number there, so that ``z{z}.tif`` passes over ``zoom.tif``.
    """
    pattern = pattern.replace("\\", "/").removeprefix("./")
    for counted in ("zt", ""):
        forms = [_compile(pattern, form, counted) for form in (_NUMBER, _WORD, _TEXT)]
        found = {}
        for name in names:
            for text, form in product((GUID.sub(HIDDEN, name), name), forms):
                if match := form.fullmatch(text):
                    found[name] = _field_values(match)
                    break
        if found:
            break
    return found


def _compile(pattern: str, form: str, counted: str) -> re.Pattern[str]:
    parts, seen = [], set()
    for place, token in enumerate(_TOKEN.split(pattern)):
        field = token.strip("{}").partition(":")[0].lower()
        if place % 2 == 0:
            parts.append(re.escape(token))
        elif token in _WILDCARDS:
            parts.append(_WILDCARDS[token])
        elif field not in (*FIELDS, STACK_FIELD):
            raise FusionError(
                f"The pattern {pattern!r} has the unknown field {token}. Use {{z}} for planes, "
                "{c} for channels, {t} for time, {p} for positions and * for anything else."
            )
        elif field in seen:
            parts.append(f"(?P={field})")
        else:
            shape = _TEXT if field == STACK_FIELD else _NUMBER if field in counted else form
            parts.append(f"(?P<{field}>{shape})")
            seen.add(field)
    return re.compile("".join(parts), re.IGNORECASE)


def _field_values(match: re.Match[str]) -> dict[str, str]:
    """Each value with the character before it, which tells a minus from a separator."""
    return {
        field: ("/" + match.string)[match.start(field)] + value
        for field, value in match.groupdict().items()
    }


def arrange(fields: Mapping[str, Mapping[str, str]], subject: str) -> Grid:
    """Lay the matches of a pattern out along its fields, each place taken exactly once.

    A channel that has a single plane shows it at every Z. `subject` names the pattern in errors.
    """
    present = next(iter(fields.values()))
    if STACK_FIELD in present:
        raise FusionError(f"{{stack}} in {subject} is for a batch. Put one stack's name there.")
    axes = [field for field in FIELDS if field in present]
    labels = []
    for field in axes:
        distinct = list({found[field][1:]: found[field] for found in fields.values()}.values())
        context = [("a" if text[0].isalnum() else "_") + text[1:] for text in distinct]
        labels.append(tuple(distinct[position][1:] for position in natural_order(context)))
    places: dict[tuple[str, ...], str] = {}
    for name, found in fields.items():
        place = tuple(found[field][1:] for field in axes)
        if places.setdefault(place, name) != name:
            raise FusionError(
                f"{places[place]} and {name} are both {_describe(axes, place)} in {subject}. Add "
                "a field for what differs ({c}, {t} or {p}), or spell out the one that you want."
            )
    if axes[-2:] == ["z", "c"]:
        depths = defaultdict(set)
        for *_, z, channel in places:
            depths[channel].add(z)
        if max(map(len, depths.values())) > 1:
            single = [
                (place, name) for place, name in places.items() if len(depths[place[-1]]) == 1
            ]
            places |= {(*at[:-2], z, at[-1]): name for at, name in single for z in labels[-2]}
    for place in product(*labels):
        if place not in places:
            apart = " If positions differ in depth, fuse a batch, with {stack} in place of {p}."
            raise FusionError(
                f"No file is {_describe(axes, place)} in {subject}. Restore it, or move the rest "
                "of that plane, channel or time point away." + apart * ("p" in axes)
            )
    return Grid([places[place] for place in product(*labels)], "".join(axes).upper(), (*labels,))


def _describe(axes: Sequence[str], place: Sequence[str]) -> str:
    return ", ".join(f"{field}={value}" for field, value in zip(axes, place, strict=True))


def natural_order(names: Sequence[str]) -> list[int]:
    """The positions of `names` in order, numbers by their value.

    ``z2`` precedes ``z10``, and ``-9`` precedes ``0``. In ``z-1`` to ``z-12`` the dash is a
    separator, because every name has it and it follows a letter.
    """
    split = [split_numbers(name.casefold()) for name in names]
    alike = defaultdict(list)
    for position, parts in enumerate(split):
        alike[tuple(parts[::2])].append(position)
    keys: list[list[tuple[str, float]]] = [[] for _ in names]
    for texts, positions in alike.items():
        for place, text in enumerate(texts[:-1]):
            numbers = [split[position][2 * place + 1] for position in positions]
            after_separator = text[-1:] in tuple("_ =(/") or (place == 0 and not text)
            for position, value in zip(positions, _values(numbers, after_separator), strict=True):
                keys[position].append((text, value))
        for position in positions:
            keys[position].append((texts[-1], float("-inf")))
    return sorted(range(len(names)), key=lambda position: (keys[position], names[position]))


def first_shot(stems: Sequence[str]) -> int:
    """Where a run of sorted names starts, which is not at 0 if a camera's counter ran over."""
    matches = [CAMERA_NAME.fullmatch(stem) for stem in stems]
    counts = [int(match[2]) for match in matches if match]
    if len(counts) < len(stems) or len({match[1] for match in matches if match}) > 1:
        return 0
    return next((n for n, (a, b) in enumerate(pairwise(counts), 1) if b - a > 8000), 0)


def time_in_name(name: str) -> float | None:
    """The seconds of a date and time such as ``2024-05-01_10-10-20`` in a name."""
    match = TIMESTAMP.search(name)
    return float(timegm(tuple(map(int, match.groups())))) if match else None


def split_numbers(name: str) -> list[str]:
    """Text and numbers in turn, with text first and last. A number keeps the dashes before it."""
    return _SIGNED_NUMBER.split(name)


def is_text_order(names: Sequence[str]) -> bool:
    """Whether names are sorted letter by letter, as a shell sorts the matches of a wildcard."""
    folded = [name.casefold() for name in names]
    bare = [re.sub(r"[\W_]", "", name) for name in folded]
    return any(all(a <= b for a, b in pairwise(keys)) for keys in (names, folded, bare))


def _values(numbers: list[str], after_separator: bool) -> list[float]:
    dashes = [number.count("-") for number in numbers]
    shared = min(dashes)
    if shared == max(dashes) and (shared > 1 or (shared and after_separator)):
        shared -= 1
    digits = [number.lstrip("-+") for number in numbers]
    values = _counters(digits) or [float(text) for text in digits]
    return [-v if count > shared else v for v, count in zip(values, dashes, strict=True)]


def _counters(digits: list[str]) -> list[float] | None:
    """In ``run3.1`` to ``run3.12`` the dot is a separator, and what follows it counts."""
    wholes, dots, fractions = zip(*(text.partition(".") for text in digits), strict=True)
    if len(set(wholes)) > 1 or not all(dots):
        return None
    counts = [float(fraction) for fraction in fractions]
    return counts if max(counts) - min(counts) == len(set(counts)) - 1 else None
