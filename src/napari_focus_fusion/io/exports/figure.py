"""Figures with a scale bar and any drawings, as PNG and PDF. They are drawn without a display."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...core.base.arrays import Array
from ...core.base.atomic import whole_file
from ...core.base.errors import FusionError
from ...core.drawing import OPEN_FORMS, Drawing, Shape
from ...core.result import FusionResult
from ...core.topography.measuring import levelling_plane, line_length
from ...core.topography.surface import Topography, drawing_of
from ...core.topography.view import Look, View
from ...core.version import __version__
from ..naming.listing import PathLike, as_path
from ..record import storable
from ..sinks.targets import check_paths
from .tables import length_in_words

SOFTWARE = f"napari-focus-fusion {__version__}"
"""Every figure and report names its maker, by which a folder of planes is told from its figures."""

LINE_COLOURS = ("#3fa7ff", "#ff6fb5", "#7ddc5a", "#c59bff")
BASE_COLOUR, REGION_COLOUR = "#2ee6d6", "#ff9f1c"

_ENDINGS = {"figure": (".png", ".pdf"), "mesh": (".ply", ".stl", ".glb"), "report": (".pdf",)}
_MOST_PIXELS, _BINNED_PIXELS = 250_000_000, 64_000_000
_INCHES_WIDE = 6
# A power of two keeps the figure's size in inches exact, so that no row of pixels is lost.
_LEAST_DPI = 64
_LEAST_LETTER_PIXELS = 10
_LEGEND_LETTERS = (22, 4.4)  # its least width, and its height
_LONGEST_LABEL = 24
# matplotlib brings the first. The others, where a system has them, add the scripts of East Asia.
_FONTS = ("DejaVu Sans", "Noto Sans CJK JP", "Microsoft YaHei", "Malgun Gothic", "Arial Unicode MS")


def write_figure(
    result: FusionResult,
    path: PathLike,
    drawing: Drawing | None = None,
    *,
    depth: bool = False,
    shapes: bool = True,
    at: Mapping[str, int] | None = None,
    looks: Sequence[Look | None] | None = None,
    overwrite: bool = False,
) -> None:
    """Write the fused picture pixel for pixel, with a scale bar on it.

    Parameters
    ----------
    result
        What `fuse` returned. One of more than 250 million pixels is binned.
    path
        Ends in ``.png`` or ``.pdf``. In a PDF, bar, shapes and text stay editable.
    drawing
        Lines and regions, and how to read the heights. By default, the result's own.
    depth
        Colour the picture by height, with a legend beneath it.
    shapes
        Whether to show the drawing's lines and regions.
    at
        For a series, the index on each of its other axes, such as ``{"T": 3}``.
    looks
        Each channel's contrast and colours, as the widgets pass them. By default 8 bits are shown
        as they are, and other data over its own range.
    overwrite
        Whether a file that exists may be replaced. One that was fused never is.
    """
    from matplotlib.figure import Figure

    path, drawing = checked_target("figure", path, result, overwrite), drawing_of(result, drawing)
    is_huge = math.prod(Topography.of(result, drawing, at).shape) > _MOST_PIXELS
    most = _BINNED_PIXELS if is_huge else _MOST_PIXELS
    view = View.of(result, drawing, at, looks, most_pixels=most, heights=depth)
    picture, (rows, columns) = view.picture, view.surface.shape
    letter = max(math.sqrt(rows * columns) / 36, _LEAST_LETTER_PIXELS)
    width, legend = columns, 0
    if depth:
        view = replace(view, levelled=levelling_plane(result, drawing, at))
        picture = view.tinted(look := view.height_look())
        least, legend = (round(letters * letter) for letters in _LEGEND_LETTERS)
        width = max(columns, least)
    dpi = max(2 ** round(math.log2(width / _INCHES_WIDE)), _LEAST_DPI)
    height, points = rows + legend, letter * 72 / dpi
    with plain_style(points), whole_file(path, overwrite=overwrite) as written:
        figure = Figure((width / dpi, height / dpi), dpi)
        left = (width - columns) // 2
        axes = figure.add_axes((left / width, legend / height, columns / width, rows / height))
        annotate(axes, view.surface, drawing if shapes else Drawing(), points)
        if depth:
            box = np.array([2 * letter, 3 * letter, width - 4 * letter, 0.8 * letter])
            add_legend(figure.add_axes(tuple(box / [width, height, width, height])), look, view)
        if path.suffix.lower() == ".pdf":
            add_picture(axes, picture)
            figure.savefig(written, metadata={"Creator": SOFTWARE})
        else:
            _save_png(figure, picture, left, written)


def checked_name(kind: str, path: PathLike) -> Path:
    """Refuse a name whose ending is no format of a "figure", a "mesh" or a "report"."""
    *others, last = endings = _ENDINGS[kind]
    if (path := as_path(path)).suffix.lower() not in endings:
        choices = f"{', '.join(others)} or {last}" if others else last
        raise FusionError(f"{path} does not name a {kind}. End the name with {choices}.")
    return path


def checked_target(kind: str, path: PathLike, result: FusionResult, overwrite: bool) -> Path:
    """Also refuse, before any work, a file that exists unasked or that was fused."""
    drawing_of(result, None)
    path = checked_name(kind, path)
    check_paths([path], overwrite=overwrite, inputs=result.source_paths)
    return path


@contextmanager
def plain_style(points: float) -> Iterator[None]:
    """Draw alike whatever the user's style, with letters of this size that are never formulas."""
    from matplotlib import font_manager, style

    installed = font_manager.get_font_names()
    settings = {
        "font.size": points,
        "font.family": [name for name in _FONTS if name in installed],
        "text.parse_math": False,
        "pdf.fonttype": 42,
    }
    with style.context(["default", settings]):
        yield


def text_width(text: str, points: float, weight: str = "normal") -> float:
    """The width in points of a line of text."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    font = FontProperties(size=points, weight=weight)
    return float(text_to_path.get_text_width_height_descent(text, font, ismath=False)[0])


def shape_colours(drawing: Drawing) -> list[str]:
    """The colour of each of a drawing's `shapes`."""
    lines = [LINE_COLOURS[number % len(LINE_COLOURS)] for number in range(len(drawing.lines))]
    return lines + [BASE_COLOUR] * len(drawing.base) + [REGION_COLOUR] * len(drawing.regions)


def shape_labels(drawing: Drawing, surface: Topography) -> list[str]:
    """The label of each of a drawing's `shapes`: its name, and for a line its length."""
    labels = [
        name if len(name) <= _LONGEST_LABEL else f"{name[: _LONGEST_LABEL - 1]}…"
        for name in map(storable, drawing.line_names + drawing.region_names)
    ]
    for number, line in enumerate(drawing.lines):
        length = line_length(line, surface.pixel / surface.binning)
        labels[number] += f": {length_in_words(length, surface.length_unit)}"
    return labels


def add_picture(axes: Any, picture: Array) -> None:
    """Fill annotated axes with a picture, whose pixels a PDF keeps."""
    extent = (*axes.get_xlim(), *axes.get_ylim())
    axes.imshow(picture, interpolation="none", aspect="auto", extent=extent)


def annotate(
    axes: Any, surface: Topography, drawing: Drawing, points: float, *, labels: bool = True
) -> None:
    """Span axes over the result's pixels, and add the scale bar and the shapes."""
    rows, columns = np.multiply(surface.shape, surface.binning)
    axes.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
    axes.set_axis_off()
    bar = _add_scale_bar(axes, surface, points)
    for shape, colour in zip(drawing.shapes, shape_colours(drawing), strict=True):
        _add_shape(axes, shape, colour, points)
    if labels and drawing.shapes:
        _add_labels(axes, drawing, shape_labels(drawing, surface), points, bar)


def add_legend(axes: Any, look: Look, view: View) -> None:
    """Turn flat axes into the legend of a view's heights."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import ListedColormap, Normalize

    colours = ScalarMappable(Normalize(*look.limits), ListedColormap(look.table))
    axes.figure.colorbar(colours, axes, orientation="horizontal")
    axes.ticklabel_format(useOffset=False)
    name = "Levelled height" if view.levelled else "Height"
    axes.set_xlabel(f"{name} ({view.surface.height_unit}); grey where doubtful", labelpad=1)


def round_length(most: float) -> float:
    """The greatest of 1, 2 and 5 times a power of ten that is no more than this."""
    decade = 10.0 ** math.floor(math.log10(most))
    return decade * max(digit for digit in (1, 2, 5) if digit == 1 or digit * decade <= most)


def _add_scale_bar(axes: Any, surface: Topography, points: float) -> Any:
    """A round distance of up to a quarter of the width."""
    from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

    length = round_length(surface.shape[1] * surface.pixel[1] / 4)
    rows_per_point = np.ptp(axes.get_ylim()) / axes.bbox.height * axes.figure.dpi / 72
    bar = AnchoredSizeBar(
        axes.transData,
        length / surface.pixel[1] * surface.binning,
        length_in_words(length, surface.length_unit),
        "lower right",
        pad=0.4,
        borderpad=0.6,
        sep=0.3 * points,
        size_vertical=0.3 * points * rows_per_point,
        color="white",
        label_top=True,
    )
    # An outline would make the bar longer than it says.
    bar.size_bar.get_children()[0].set_linewidth(0)
    bar.patch.set(facecolor="black", alpha=0.6, linewidth=0)
    return axes.add_artist(bar)


def _add_shape(axes: Any, shape: Shape, colour: str, points: float) -> None:
    """A dot marks where a line starts, and rings mark its cursors."""
    from matplotlib.patheffects import withStroke

    outline, width = shape.outline, points / 8
    edge = withStroke(linewidth=1.7 * width, foreground="black", alpha=0.6)
    style = {"color": colour, "linewidth": width, "path_effects": [edge], "snap": False}
    if shape.form not in OPEN_FORMS:
        axes.fill(*outline.T[::-1], fill=False, zorder=2, **style)
        return
    axes.plot(*outline.T[::-1], marker="o", markevery=[0], markersize=2.5 * width, **style)
    if shape.cursors:
        along = np.concatenate([[0], np.hypot(*np.diff(outline, axis=0).T).cumsum()])
        y, x = (np.interp(np.multiply(shape.cursors, along[-1]), along, side) for side in outline.T)
        axes.plot(x, y, "o", fillstyle="none", markersize=5 * width, mew=width, **style)


def _add_labels(axes: Any, drawing: Drawing, labels: list[str], points: float, bar: Any) -> None:
    """Put each label against its shape, where it covers least of the bar and of other labels."""
    size = points * (0.8 if len(labels) <= 12 else 0.6)
    pixels_per_point, frame = axes.figure.dpi / 72, axes.bbox.get_points()
    taken = [bar.get_window_extent().get_points()]
    for shape, label, colour in zip(drawing.shapes, labels, shape_colours(drawing), strict=True):
        outline = axes.transData.transform(shape.outline[:, ::-1])
        if (outline.max(0) < frame[0]).any() or (outline.min(0) > frame[1]).any():
            continue
        extent = np.array([text_width(label, size) + 0.6 * size, 1.6 * size]) * pixels_per_point
        anchors = outline[np.lexsort((outline[:, 0], -outline[:, 1].round()))]  # top left first
        if shape.form in OPEN_FORMS:
            anchors = outline[[0, -1, len(outline) // 2]]
        anchors = anchors[:: -(-len(anchors) // 8), None]
        corners = (anchors - extent * [(0, 0), (1, 0), (0, 1), (1, 1)]).reshape(-1, 2)
        placed = np.maximum(np.minimum(corners, frame[1] - extent), frame[0])
        lows, highs = np.swapaxes(taken, 0, 1)
        shared = np.minimum(placed[:, None] + extent, highs) - np.maximum(placed[:, None], lows)
        costs = shared.clip(0).prod(axis=2).sum(axis=1) + np.abs(placed - corners).sum(axis=1)
        corner = placed[costs.argmin()]
        taken.append([corner, corner + extent])
        axes.text(
            *axes.transData.inverted().transform(corner + extent / 2),
            label,
            size=size,
            ha="center",
            va="center",
            bbox={"facecolor": colour, "alpha": 0.9, "linewidth": 0, "pad": 0.2 * size},
        )


def _save_png(figure: Any, picture: Array, left: int, path: Path) -> None:
    """Lay the figure over the picture. matplotlib would take 130 bytes a pixel to draw that."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from PIL import Image, PngImagePlugin

    figure.patch.set_alpha(0)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    drawn = Image.fromarray(np.asarray(canvas.buffer_rgba()))
    page = Image.new("RGB", drawn.size, "white")
    page.paste(Image.fromarray(picture), (left, 0))
    page.paste(drawn, mask=drawn)
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Software", SOFTWARE)
    page.save(path, dpi=(figure.dpi, figure.dpi), compress_level=3, pnginfo=notes)
