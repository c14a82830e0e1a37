"""How instruments name their files: one entry each.

To add an instrument, add a `Scheme` here and a row to ``tests/io/naming/test_instruments.py``.
"""

from typing import NamedTuple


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
        ``folder``, ``run``
            What else may tell fields apart: a folder for each, or the name of an experiment.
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
        rf"(?:{_RUN}_)?(?P<well>[A-Z] - \d+)\((?:(?P<field>fld \d+) )?(?:wv (?P<dye>.+?) )?z <z>"
        r"(?: time <t> - \d+ ?ms)?\)",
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
        r"(?:<t>/)?(?P<well>[^/_]+)_(?P<field>\d+(?:_\d+)?)_<z>"
        r"_(?P<dye>(?:Fluorescence|BF|DF)[_ ][^/]+)",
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
        r"(?P<run>[^/]+?)(?:--(?P<well>U\d+--V\d+)(?:--J\d+)?(?:--E\d+)?(?:--O\d+)?)?"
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
        rf"(?:data/)?{_WELL}--W\d+--(?P<field>P\d+)--Z<z>--T<t>--(?P<dye>[^/]+)",
    ),
)
