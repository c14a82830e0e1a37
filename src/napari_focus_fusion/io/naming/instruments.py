"""How instruments name their files, and the fields of view that those names give.

To add an instrument, add a `Scheme` here and a row to ``tests/io/naming/test_instruments.py``.
"""

import re
from collections import defaultdict
from functools import cache
from typing import NamedTuple

from .patterns import Grid, arrange, natural_order

Groups = dict[str, str | None]

_PARTS_OF_A_NAME = ("folder", "run", "slide", "well", "field")


class Scheme(NamedTuple):
    """Regular expressions for paths within a folder, without their ending and any GUID.

    Attributes
    ----------
    planes
        Matches a plane. ``<z>``, ``<c>`` and ``<t>`` stand for the numbers of the plane, the
        channel and the time point. A picture without ``<c>`` among others that have it is taken
        for their overlay. These named groups may also be used, all of them optional:

        ``well``, ``field``
            What a field of view is called.
        ``folder``, ``run``, ``slide``
            What else may tell fields apart: a folder for each, an experiment or a carrier.
        ``dye``, ``action``
            The name of the channel, and what tells two takes of one channel apart.
        ``derived``
            Marks a picture that is used only if its channel has no other, such as a projection.
    beside
        Matches the pictures that are saved beside the planes, which are passed over in silence.
    """

    instrument: str
    planes: str
    beside: str = "(?!)"


_WELL = r"(?P<well>[A-Z]{1,2}\d\d?)"
_RUN = r"(?P<run>[^/]+?)"
_FOLDER = r"(?:(?P<folder>[^/]+)/)?"
_LEICA_SERIES = (
    r"(?P<field>(?:(?:Series|Image|Pos|Position|Region|TileScan)[ _]?\d+|Merged|Merging)"
    r"(?:[_ ][A-Z][_ ]?\d\d?)?(?:[_ ](?:R|P|Region|Position) ?\d+)?"  # a well, and a place in it
    r"(?:_(?:Merged|Merging|Lng|[SL]VCC|ICC|Crop\d+))*)"
)

SCHEMES = (
    Scheme(
        "Yokogawa CellVoyager",
        rf"{_RUN}_{_WELL}_T<t>(?P<field>F\d+)L\d+A(?P<action>\d+)Z<z>C<c>",
        beside=r"(DC|SC|BP)_.*",
    ),
    Scheme("Yokogawa CQ1", r"(?:Image/)?(?P<well>W\d+)(?P<field>F\d+)T<t>Z<z>C<c>"),
    Scheme(
        "MetaXpress",
        # Projections lie in ZStep_0, or beside the steps' folders.
        r"(?:TimePoint_<t>/)?(?:ZStep_(?!0/)<z>/|(?P<derived>ZStep_0/|))"
        rf"{_RUN}_(?P<well>[A-Z]{{1,2}}\d\d)(?:_(?P<field>s\d+))?(?:_w<c>)?",
    ),
    Scheme(
        "MetaXpress Acquire",
        rf"(?:timepoint\d+/)?(?:{_RUN}_)??(?:t<t>_)?{_WELL}_(?P<field>s\d+)_w<c>_z<z>",
    ),
    Scheme(
        "IN Cell Analyzer",
        rf"(?:{_RUN}_)?(?P<well>[A-Z] - \d+)\((?:(?P<field>fld \d+) )?(?:wv (?P<dye>.+?))?"
        r"(?: ?(?<![^ (])z <z>)?(?: time <t> - \d+ ?ms)?\)",
    ),
    Scheme(
        "Keyence BZ-X",
        rf"{_FOLDER}{_RUN}(?:_T<t>)?(?:_(?P<well>W\d+|XY\d+))?(?:_(?P<field>P?\d{{5}}))?"
        r"(?:_Z<z>)?_(?:CH(?P<c>\d|F)|Overlay)",
    ),
    Scheme(
        "EVOS",
        # R is raw, D as displayed, M merged from several fields, and T tiled.
        rf"{_RUN}_(?:R|(?P<derived>[DM]))_p<t>_z<z>_\d+_{_WELL}(?P<field>f\d+)d<c>",
        beside=r".*_(M|T[RDM]|[RD])_p\d+_.*f\d+(d\d+)?",
    ),
    Scheme(
        "BioTek Cytation",
        rf"{_WELL}_(?P<run>\d+)_<c>_(?P<field>\d+)(?:Z<z>)?_(?P<dye>[^/\[]+)_<t>",
        beside=r"[A-Z]+\d+_-?\d+_\d+_\d+(Z\d+)?_.*\[.*\]_\d+",
    ),
    Scheme(
        "Cephla Squid",
        # Users may rename the channels or the regions, but one of them must be Squid's own.
        r"(?:<t>/)?(?=([A-Z]{1,2}|ROI|manual|region)\d+_|current_|.*_(Fluorescence|BF|DF)[_ ])"
        r"(?P<well>[^/_]+)_(?P<field>\d+(?:_\d+)?)_<z>"
        r"_(?!(?i:[zctws]|ch)\d)(?P<dye>(?:\d{3}[_ ]?)?[^\W\d_][^/]*)",
    ),
    Scheme(
        "ZEN export",
        # Where the original values were exported too, the others are as displayed.
        rf"{_RUN}_(?=.*z\d+c|(?:b\d+)?s)(?:b\d+)?(?P<well>s\d+)?(?:t<t>)?z<z>(?:c<c>)?"
        r"(?:x\d+-\d+y\d+-\d+)?(?P<field>m\d+)?(?:_ORG|(?P<derived>))",
        beside=r".*z\d+(c\d+([-+]\d+)+.*)?",
    ),
    Scheme(
        "NIS-Elements export",
        r"(?P<run>[^/]*?)(?:[tT]<t>_?)?(?P<field>(?:xy|XY)\d+)[zZ]<z>(?:[cC]<c>)?",
    ),
    Scheme(
        "Opera and Operetta",
        r"(?:[Ii]mages/)?(?:(?P<folder>r\d+c\d+)/)?(?P<well>r\d+c\d+)(?P<field>f\d+)p<z>-ch<c>"
        r"(?:(?:sk|t)<t>)?(?:fk\d+fl\d+)?",
    ),
    Scheme(
        "Leica LAS X",
        rf"(?:{_RUN}[_ ])?{_LEICA_SERIES}(?:_t<t>)?(?:_(?P<well>s\d+))?(?:_z<z>)?(?:_RAW)?"
        r"(?:_ch<c>)?",
        beside=r"(.*/)?MetaData/.*|.*_overlay.*",
    ),
    Scheme(
        "Leica Navigator and MatrixScreener",
        # L counts the loops of a time-lapse, as T does.
        r"(?P<run>[^/]+?)(?:--L\d+)?(?:--(?P<slide>S\d+))?"
        r"(?:--(?P<well>U\d+--V\d+)(?:--J\d+)?(?:--E\d+)?(?:--O\d+)?)?"
        r"(?:--(?P<field>Stage\d+|X\d+--Y\d+))?(?:--[tT]<t>)?"
        r"--Z<z>(?:--C<c>)?(?:\.ome)?",
    ),
    Scheme(
        "Micro-Manager 2",
        rf"{_FOLDER}img_channel<c>_(?P<field>position\d+)_time<t>_z<z>",
    ),
    Scheme("Micro-Manager 1.4", rf"{_FOLDER}img_(?P<t>\d{{9}})_(?P<dye>[^/]*)_<z>"),
    Scheme(
        "Olympus ScanR",
        r"(?:data/)?(?P<well>[^/]*?)--(?P<run>W\d+)--(?P<field>P\d+)--Z<z>--T<t>--(?P<dye>[^/]+)",
    ),
)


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
