"""Sort the files of a folder into fields of view, by an instrument's naming scheme."""

import re
from collections import defaultdict
from functools import cache
from typing import NamedTuple

from .instruments import SCHEMES, Scheme
from .order import natural_order
from .pattern import Grid, arrange

Groups = dict[str, str | None]

_PARTS_OF_A_NAME = ("folder", "run", "well", "field")


class Plate(NamedTuple):
    """What a scheme makes of a folder.

    `fields` has, by the name of each field, what the scheme's groups matched for each of its
    files. `foreign` are the files that the instrument did not write.
    """

    scheme: Scheme
    fields: dict[str, dict[str, Groups]]
    foreign: list[str]


def recognise(stems: dict[str, str]) -> Plate | None:
    """Find the scheme that explains most files, given each one's path without its ending."""
    best: dict[str, Groups] = {}
    for scheme in SCHEMES:
        planes = _compiled(scheme.planes)
        found = {n: m.groupdict() for n, stem in stems.items() if (m := planes.fullmatch(stem))}
        if len(found) > len(best) and _is_convincing(found):
            best, chosen = found, scheme
    if not best:
        return None
    others = [name for name in stems if name not in best]
    foreign = [name for name in others if not re.fullmatch(chosen.beside, stems[name])]
    fields = {name: _without_derived(files) for name, files in _by_field(best).items()}
    return Plate(chosen, fields, foreign)


def has_depth(files: dict[str, Groups]) -> bool:
    """Whether the files of a field are a stack, and not a snapshot."""
    return len({groups["z"] for groups in files.values()} - {None}) > 1


def lay_out(files: dict[str, Groups], subject: str) -> Grid:
    """Arrange one field's files along those of T, Z and C that have more than one step."""
    channels = {name: _join(groups, "c", "dye") for name, groups in files.items()}
    if len({(g.get("t"), g["z"], channels[name]) for name, g in files.items()}) < len(files):
        channels = {name: _join(groups, "c", "dye", "action") for name, groups in files.items()}
    # A channel without a plane's number has one plane, and `arrange` repeats it.
    some_z = next((groups["z"] for groups in files.values() if groups["z"]), "0")
    places = {
        name: {"t": groups.get("t") or "0", "z": groups["z"] or some_z, "c": channels[name]}
        for name, groups in files.items()
    }
    long = [axis for axis in "tzc" if len({place[axis] for place in places.values()}) > 1]
    fields = {name: {axis: "a" + place[axis] for axis in long} for name, place in places.items()}
    grid = arrange(fields, subject)
    dyes = {channels[name]: groups.get("dye") or "" for name, groups in files.items()}
    labels = [
        tuple(dyes[step] for step in steps) if axis == "C" else steps
        for axis, steps in zip(grid.axes, grid.labels, strict=True)
    ]
    return grid._replace(labels=tuple(labels))


@cache
def _compiled(planes: str) -> re.Pattern[str]:
    return re.compile(re.sub(r"(?<!\?P)<([ztc])>", r"(?P<\1>\\d+)", planes))


def _is_convincing(files: dict[str, Groups]) -> bool:
    """Many names resemble a well's, so they must show a stack, or spell out a plate of pictures."""
    fields = _by_field(files).values()
    spelt_out = all(g["z"] or (g.get("well") and g.get("c")) for g in files.values())
    return any(map(has_depth, fields)) or (len(fields) > 1 and spelt_out and not has_depth(files))


def _join(groups: Groups, *names: str) -> str:
    return "_".join(filter(None, map(groups.get, names)))


def _by_field(files: dict[str, Groups]) -> dict[str, dict[str, Groups]]:
    """Name each field by as few of its parts as tell it from the others."""
    count = len({_join(groups, *_PARTS_OF_A_NAME) for groups in files.values()})
    for parts in (("well", "field"), ("folder",), _PARTS_OF_A_NAME[1:], _PARTS_OF_A_NAME):
        fields: dict[str, dict[str, Groups]] = defaultdict(dict)
        for name, groups in files.items():
            fields[_join(groups, *parts)][name] = groups
        if len(fields) == count and (count == 1 or all(fields)):
            break
    names = list(fields)
    return {names[place]: fields[names[place]] for place in natural_order(names)}


def _without_derived(files: dict[str, Groups]) -> dict[str, Groups]:
    """Keep overlays, and a channel's derived pictures of one kind, only if there are no others."""
    files = {name: groups for name, groups in files.items() if groups.get("c")} or files
    kinds: dict[str | None, set[str | None]] = defaultdict(set)
    for groups in files.values():
        kinds[groups.get("c")].add(groups.get("derived"))
    wanted = {c: min(found, key=_rank) for c, found in kinds.items()}
    return {name: g for name, g in files.items() if g.get("derived") == wanted[g.get("c")]}


def _rank(derived: str | None) -> tuple[bool, bool, str]:
    """Originals come first, then what is marked as derived, then what has no mark at all."""
    return derived is not None, not derived, derived or ""
