"""The report: pictures, measurements and methods on the A4 pages of one PDF."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np

from ...core.base.atomic import whole_file
from ...core.base.options import declared
from ...core.drawing import Drawing
from ...core.result import FusionResult
from ...core.settings import FusionSettings
from ...core.topography.measuring import Measurement, Profile, measure_surface
from ...core.topography.surface import Topography, drawing_of
from ...core.topography.view import Look, View
from ..naming.listing import PathLike
from ..origin import without_folders
from ..record import storable
from . import figure, tables

_MOST_PIXELS = 6_000_000

# Lengths are in points.
_PAGE = (595.3, 841.9)
_MARGIN = 52
_WIDTH = _PAGE[0] - 2 * _MARGIN
_TEXT, _SMALL, _LEADING = 9.0, 7.5, 1.45
_GAP = 12
_LEGEND = 38
_PROFILE = 104
_GREY, _RULE, _STRIPE = "#555555", "#999999", "#f2f2f2"

_PAPERS = {
    "cnnsr": "Q. Zhang, G. Li, Y. Cao and J. Han, Multi-focus image fusion based on non-negative "
    "sparse representation and patch-level consistency rectification, 2020.",
    "ndcnp": "B. Li, Y. Lei, T. Bao, H. Yan, Y. Wang, W. Fu, L. Zhang and J. Liu, "
    "Neurodynamics-Driven Coupled Neural P Systems for Multi-Focus Image Fusion.",
}
_SOFTWARE = (
    "The napari-focus-fusion developers, napari-focus-fusion: fuse a focal stack into one sharp "
    "image, with maps of where each pixel came from."
)


def write_report(
    result: FusionResult,
    path: PathLike,
    drawing: Drawing | None = None,
    *,
    title: str = "",
    notes: str = "",
    at: Mapping[str, int] | None = None,
    looks: Sequence[Look | None] | None = None,
    overwrite: bool = False,
) -> None:
    """Write one PDF with the picture, the heights, all that is measured, and the methods.

    It names the files that were fused, but none of their folders.

    Parameters
    ----------
    result, drawing, at, looks, overwrite
        As for `write_figure`.
    path
        Ends in ``.pdf``.
    title, notes
        Your own words for the top of the first page. By default, the drawing's.
    """
    from matplotlib.backends.backend_pdf import PdfPages

    path = figure.checked_target("report", path, result, overwrite)
    drawing, given = drawing_of(result, drawing), result.provenance.get("input", {})
    sources = [*result.source_paths, *map(Path, given.get("paths", ()))]
    result = replace(result, calibration=without_folders(result.calibration, sources))
    surface = Topography.of(result, drawing, at)
    found = measure_surface(surface, drawing)
    view = View.of(result, drawing, at, looks, most_pixels=_MOST_PIXELS)
    view = replace(view, levelled=found.levelled)
    title = " ".join(storable(str(title or drawing.title)).split()) or "Measurement report"
    with figure.plain_style(_SMALL), whole_file(path, overwrite=overwrite) as written:
        pages = _Pages()
        pages.paragraph(title, 17, weight="bold", after=2)
        pages.paragraph(_subject(result, surface, at or {}), color=_GREY)
        if notes := notes or drawing.notes:
            pages.paragraph(str(notes))
        _add_pictures(pages, view, drawing, _channels(result, view))
        _add_regions(pages, found, surface)
        _add_profiles(pages, found, surface, drawing)
        _add_methods(pages, result, found, surface, drawing)
        with PdfPages(written, metadata={"Title": title, "Creator": figure.SOFTWARE}) as pdf:
            for page in pages.numbered(f"{figure.SOFTWARE}  ·  {date.today()}"):
                pdf.savefig(page)


class _Pages:
    """Pages that are filled from the top. Places are in points from the margins' top left."""

    def __init__(self) -> None:
        self._pages: list[Any] = []
        self.y = math.inf

    @property
    def room(self) -> float:
        """The height that is left on this page."""
        return _PAGE[1] - 2 * _MARGIN - self.y

    def need(self, height: float) -> bool:
        """Turn the page if it has less room than this. Returns whether it did."""
        from matplotlib.figure import Figure

        if turned := height > self.room:
            self._pages.append(Figure((_PAGE[0] / 72, _PAGE[1] / 72), dpi=72))
            self.y = 0.0
        return turned

    def axes(self, left: float, top: float, width: float, height: float) -> Any:
        """Axes whose `top` counts from the present line."""
        box = (*self._place(left, top + height), width / _PAGE[0], height / _PAGE[1])
        return self._pages[-1].add_axes(box)

    def text(self, left: float, text: str, size: float, **style: Any) -> None:
        """Write on the present line."""
        self._pages[-1].text(*self._place(left, size), text, size=size, **style)

    def band(self, top: float, height: float, colour: str) -> None:
        """A rule or a stripe across the page."""
        from matplotlib.patches import Rectangle

        size = _WIDTH / _PAGE[0], height / _PAGE[1]
        band = Rectangle(self._place(0, top + height), *size, color=colour, linewidth=0)
        self._pages[-1].add_artist(band)

    def paragraph(self, text: str, size: float = _TEXT, after: float = 6, **style: Any) -> None:
        """Write over as many lines and pages as it takes."""
        for line in _wrapped(text, _WIDTH, size, style.get("weight", "normal")):
            self.need(size * _LEADING)
            self.text(0, line, size, **style)
            self.y += size * _LEADING
        self.y += after

    def heading(self, text: str, keep: float) -> None:
        """A heading, on one page with so much of what follows."""
        self.y += _GAP
        self.need(keep + 26)
        self.paragraph(text, 12, after=1, weight="bold")
        self.band(0, 0.5, _RULE)
        self.y += 7

    def table(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        """Names on the left and numbers on the right. Each page repeats the header."""
        widths = np.array(
            [
                max(figure.text_width(line, _SMALL, "bold") for line in head.split("\n"))
                for head in header
            ]
        )
        needed = np.array([[figure.text_width(cell, _SMALL) for cell in row] for row in rows])
        widths = np.maximum(widths, needed.max(axis=0)) + 9
        widths[0] = min(widths[0], max(_WIDTH - widths[1:].sum(), _WIDTH / 6))
        size = _SMALL * min(_WIDTH / widths.sum(), 1)
        edges = (widths * _WIDTH / widths.sum()).cumsum() - 3

        def put(cells: Sequence[Sequence[str]], **style: Any) -> None:
            self.y += 2
            for number in range(max(map(len, cells))):
                for column, lines in enumerate(cells):
                    if number < len(lines):
                        place = (edges[column], "right") if column else (3, "left")
                        self.text(place[0], lines[number], size, ha=place[1], **style)
                self.y += size * _LEADING
            self.y += 1

        for number, (name, *cells) in enumerate(rows):
            lines = _wrapped(name, edges[0] - 3, size)[:6]
            height = len(lines) * size * _LEADING + 3
            if self.need(height + 30 * (number == 0)) or number == 0:
                put([head.split("\n") for head in header], weight="bold")
                self.band(0, 0.5, _RULE)
            if number % 2:
                self.band(0, height, _STRIPE)
            put([lines, *([cell] for cell in cells)])
        self.band(0, 0.5, _RULE)
        self.y += 6

    def numbered(self, footer: str) -> Iterator[Any]:
        """The finished pages."""
        margin, line = _MARGIN / _PAGE[0], 0.55 * _MARGIN / _PAGE[1]
        for number, page in enumerate(self._pages, 1):
            count = f"Page {number} of {len(self._pages)}"
            page.text(margin, line, footer, color=_GREY)
            page.text(1 - margin, line, count, color=_GREY, ha="right")
            yield page

    def _place(self, left: float, down: float) -> tuple[float, float]:
        return (_MARGIN + left) / _PAGE[0], 1 - (_MARGIN + self.y + down) / _PAGE[1]


def _wrapped(text: str, width: float, size: float, weight: str = "normal") -> list[str]:
    """Lines that fit a width. A word is broken only if it is wider than that by itself."""
    lines = []
    for paragraph in text.splitlines():
        rest = " ".join(storable(paragraph).split())
        while True:
            head = rest[: math.ceil(4 * width / size)]  # No letter is narrower.
            while (needed := figure.text_width(head, size, weight)) > width and len(head) > 1:
                head = head[: max(min(math.ceil(len(head) * width / needed), len(head) - 1), 1)]
            if head != rest and " " in rest[: len(head) + 1]:
                head = rest[: len(head) + 1].rpartition(" ")[0]
            lines.append(head)
            if not (rest := rest[len(head) :].lstrip()):
                break
    return lines


def _height(text: str, size: float = _SMALL) -> float:
    """The room that a paragraph takes."""
    return len(_wrapped(text, _WIDTH, size)) * size * _LEADING + 6


def _subject(result: FusionResult, surface: Topography, at: Mapping[str, int]) -> str:
    """What was fused, by the names of its files alone."""
    names, known = [path.name for path in result.source_paths], surface.calibration
    files = f"{len(names)} files, such as {names[0]}" if len(names) > 1 else "".join(names)
    place = ", ".join(f"{letter} = {index}" for letter, index in at.items())
    named = ", ".join(filter(None, [files, *known.position_names[:1], place]))
    rows, columns = surface.shape
    sides = surface.pixel * surface.shape
    field = " × ".join(tables.length_in_words(side, surface.length_unit) for side in sides[::-1])
    size = f"{columns:,} × {rows:,} pixels" + f" ({field})" * ("X" in known.scale)
    return f"{named}\n{size}\n{tables.calibration_in_words(surface)}".lstrip()


def _channels(result: FusionResult, view: View) -> str:
    """How the values became colours, unless they are shown as they are."""
    from matplotlib.colors import BASE_COLORS

    names = dict(enumerate(result.calibration.channel_names))
    words = dict(
        zip("bgrcmyw", ["blue", "green", "red", "cyan", "magenta", "yellow", "grey"], strict=True)
    )
    shown = []
    for channel, look in enumerate(view.looks):
        if look is None or (len(view.looks) == 1 and (look.limits, look.gamma) == ((0, 255), 1)):
            continue
        text = "{:.6g} to {:.6g}".format(*look.limits) + f", gamma {look.gamma:g}" * (
            look.gamma != 1
        )
        if len(view.looks) > 1:
            hue = min(words, key=lambda c: np.abs(np.ceil(BASE_COLORS[c]) - look.table[-1]).sum())
            text = f"{names.get(channel) or f'channel {channel}'} in {words[hue]}, {text}"
        shown.append(text)
    return f" Values shown: {'; '.join(shown)}." if shown else ""


def _add_pictures(pages: _Pages, view: View, drawing: Drawing, channels: str) -> None:
    """The picture and the heights: side by side, or one above the other if that is larger."""
    surface, look = view.surface, view.height_look()
    rows, columns = surface.pixel * surface.shape
    captions = [
        "Figure 1. The fused picture"
        + (", with what was measured." if drawing.shapes else ".")
        + " A dot marks where each line starts." * bool(drawing.lines)
        + channels,
        "Figure 2. The height of best focus, in the brightness of the picture. "
        + (
            f"{1 - surface.trusted().mean():.0%} of the heights are doubtful."
            if len(surface.fused) > 2
            else "Two planes tell near from far, but give no heights to measure."
        ),
    ]
    around = _LEGEND + sum(map(_height, captions)) + 3 * _GAP
    pages.need(around + 0.4 * _PAGE[1])
    beside = min((_WIDTH - _GAP) / 2 / columns, (pages.room - around) / rows)
    above = min(_WIDTH / columns, (pages.room - around) / 2 / rows)
    if len(drawing.shapes) > 12:  # Their labels need the room more than the page needs both.
        above = min(_WIDTH / columns, (pages.room - around) / rows)
    width, height = max(beside, above) * columns, max(beside, above) * rows
    lefts = np.full(2, (_WIDTH - width) / 2)
    if beside > above:
        lefts += np.array([-1, 1]) * (width + _GAP) / 2
    for number, picture in enumerate((view.picture, view.tinted(look))):
        pages.need(height + 2 * _GAP + number * _LEGEND)
        axes = pages.axes(lefts[number], 4, width, height)
        figure.annotate(axes, surface, drawing, _TEXT, labels=not number)
        figure.add_picture(axes, picture)
        if beside > above and not number:
            continue
        pages.y += height + 9
        if number:
            span = max(width, _WIDTH / 2 - _GAP)
            left = min(lefts[1] + (width - span) / 2, _WIDTH - span)
            figure.add_legend(pages.axes(left, 0, span, 7), look, view)
            pages.y += _LEGEND - 3
        for caption in captions if beside > above else [captions[number]]:
            pages.paragraph(caption, _SMALL, color=_GREY)


def _add_regions(pages: _Pages, found: Measurement, surface: Topography) -> None:
    if not (regions := found.base + found.regions):
        return
    pages.heading("Steps, areas and volumes", keep=80)
    columns = {
        f"{name}\n{unit}": cells
        for name, (unit, cells) in tables.region_columns(found, surface).items()
        if set(cells) != {tables.NONE}
    }
    uneven = [tables.is_uneven(region, found, surface) for region in regions]
    names = [region.name + " *" * mark for region, mark in zip(regions, uneven, strict=True)]
    pages.table(["Region", *columns], list(zip(names, *columns.values(), strict=True)))
    remarks = [
        "± is a 95% interval; for an area, it is half a pixel all round the outline.",
        "Steps and volumes count from the base."
        if found.base
        else "With no base, each volume counts from the rim of its region.",
        "The spread is the standard deviation of the heights, noise included.",
        "Left out is the share of heights that are doubtful.",
        "* Not flat: its heights differ by more than two Z steps." * any(uneven),
    ]
    pages.paragraph(" ".join(remarks), _SMALL, color=_GREY)


def _add_profiles(pages: _Pages, found: Measurement, surface: Topography, drawing: Drawing) -> None:
    if not found.lines:
        return
    across = 1 if len(found.lines) <= 3 else 2
    width = (_WIDTH + 2 * _GAP) / across
    lines = list(zip(found.lines, figure.shape_colours(drawing), strict=False))
    pages.heading("Lines and profiles", keep=_PROFILE + 60)
    for start in range(0, len(lines), across):
        row = lines[start : start + across]
        heads = [_profile_heads(line, surface, width - 2 * _GAP) for line, _ in row]
        above = max(map(len, heads)) * _SMALL * _LEADING + 4
        pages.need(above + _PROFILE + 30)
        top = pages.y
        for column, ((line, colour), head) in enumerate(zip(row, heads, strict=True)):
            for text, weight in head:
                pages.text(column * width, text, _SMALL, weight=weight)
                pages.y += _SMALL * _LEADING
            pages.y = top
            axes = pages.axes(column * width + 42, above, width - 2 * _GAP - 42, _PROFILE)
            _plot_profile(axes, line, colour, found)
        pages.y += above + _PROFILE + 36


def _profile_heads(line: Profile, surface: Topography, width: float) -> list[tuple[str, str]]:
    """The lines of text above a profile, each with its weight."""
    length = tables.length_in_words(line.length, surface.length_unit)
    facts = f"Length {length}; {line.left_out:.0%} of its heights are left out."
    if line.cursors:
        facts += f"\nFrom A to B: {tables.cursors_in_words(line, surface)}."
    name = [(text, "bold") for text in _wrapped(line.name, width, _SMALL, "bold")[:3]]
    return name + [(text, "normal") for text in _wrapped(facts, width, _SMALL)]


def _plot_profile(axes: Any, line: Profile, colour: str, found: Measurement) -> None:
    from matplotlib.colors import to_rgb

    # The colours are made for pictures, and are too pale for paper.
    axes.plot(line.distance, line.height, color=0.75 * np.array(to_rgb(colour)), linewidth=0.9)
    axes.set(xlim=(0, line.length or 1))
    axes.set_xlabel(f"Distance ({found.length_unit})", labelpad=1)
    axes.set_ylabel(f"Height ({found.height_unit})", labelpad=2)
    axes.ticklabel_format(useOffset=False, style="plain")
    axes.grid(color=_STRIPE, linewidth=0.6)
    axes.margins(y=0.15)
    axes.spines[["top", "right"]].set_visible(False)
    if line.left_out == 1:
        axes.set_yticks([])
        axes.text(0.5, 0.5, "No trusted heights", ha="center", transform=axes.transAxes)
    if span := line.cursors:
        axes.plot(span.places, span.heights, "o--", color="black", linewidth=0.6, markersize=3)
        for letter, place in zip("AB", span.places, strict=True):
            axes.axvline(place, color=_GREY, linewidth=0.5)
            axes.text(place, 1, f" {letter}", va="top", transform=axes.get_xaxis_transform())


def _add_methods(
    pages: _Pages, result: FusionResult, found: Measurement, surface: Topography, drawing: Drawing
) -> None:
    record = result.provenance
    method = str(record.get("method"))
    papers = [paper for name, paper in _PAPERS.items() if method.startswith(name)]
    version = record.get("version", "(version unknown)")
    summary = result.summary if isinstance(result.summary, str) else result.summary.compute()
    sentences = [
        f"{_what_was_fused(record, surface)} was fused with napari-focus-fusion {version} [1], "
        f"by the method {method}" + (", which builds on [2]." if papers else "."),
        f"{summary}." if summary else "",
        *_how_composed(record),
        tables.calibration_in_words(surface),
        "The height of each pixel is the Z position at which it is sharpest.",
        "Z grows downwards, so heights count from the other end of the stack." * drawing.z_down,
        f"All heights were multiplied by a depth factor of {drawing.depth_factor:g}."
        * (drawing.depth_factor != 1),
        f"Heights with a confidence below {drawing.threshold:g}, and those in the first or the "
        "last plane, were left out as doubtful."
        if drawing.threshold
        else "All heights were used, whatever their confidence.",
        tables.tilt_in_words(found, surface),
        "The interval of a step allows for the scatter of the heights, for neighbours that err "
        "together and for interpolation between planes. That of a volume also allows for the "
        "place of walls and for doubtful heights, for which the nearest trusted ones stand in. "
        "Neither includes an error of the calibration itself." * bool(found.regions),
    ]
    sources = enumerate([f"{_SOFTWARE} Version {version}.", *papers], 1)
    text, settings = " ".join(filter(None, sentences)), f"Settings: {_settings(record)}."
    references = "\n".join(f"[{number}] {source}" for number, source in sources)
    pages.heading("Methods", _height(text, _TEXT) + _height(f"{settings}\n\n{references}\n"))
    pages.paragraph(text)
    pages.paragraph(settings, _SMALL, color=_GREY)
    pages.paragraph(references, _SMALL)


def _what_was_fused(record: Mapping[str, Any], surface: Topography) -> str:
    shape, used = record.get("input", {}).get("shape", ()), len(surface.fused)
    depth = dict(zip(record.get("axes", ""), shape, strict=False)).get("Z", used)
    if record.get("stitch"):
        return f"Each tile of a scan, with up to {depth} planes,"
    return f"A focal stack of {depth} planes" + f", of which {used} were used," * (used < depth)


def _how_composed(record: Mapping[str, Any]) -> Iterator[str]:
    thickness, offset, reduce = (record.get(name) for name in ("thickness", "offset", "reduce"))
    if (thickness, offset, reduce) not in ((1, 0, "max"), (None, None, None)):
        yield f"The picture is a slab of {thickness} planes around the surface ({reduce})."
    if record.get("retouched"):
        yield "The picture was retouched by hand."


def _settings(record: Mapping[str, Any]) -> str:
    """Every setting as `fuse` takes it. A dictionary is named by its hash."""
    values = {name: record[name] for name in declared(FusionSettings) if name in record}
    values |= record.get("parameters", {})
    if "dictionary" in values:
        values["dictionary"] = str(record.get("dictionary_hash"))[:12]
    return ", ".join(f"{name}={value}" for name, value in values.items())
