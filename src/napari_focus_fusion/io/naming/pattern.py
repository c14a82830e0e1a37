"""File-name patterns such as ``ZStep_{z}/*_w{c}*.tif``, and the grid of files that they give."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

from ...core.base.errors import FusionError
from .order import natural_order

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
