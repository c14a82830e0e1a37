"""Figures with a scale bar, as PNG and PDF. They are drawn without a display."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from ...core.base.arrays import Array
from ...core.base.atomic import whole_file
from ...core.base.errors import FusionError
from ...core.stack.calibration import MICROMETRE
from ...core.topography.colours import Look, height_range, tinted
from ...core.topography.surface import Topography

MOST_PIXELS = 250_000_000

_ENDINGS = (".png", ".pdf")
_INCHES_WIDE = 6
# A power of two keeps the figure's size in inches exact, so that no row of pixels is lost.
_LEAST_DPI = 64
_LEAST_LETTER_PIXELS = 10
_LEGEND_LETTERS = (22, 4.4)  # its least width, and its height


def check_figure(path: Path, shape: tuple[int, ...]) -> None:
    """Refuse a name whose ending is no format of figures, or a picture that is too large."""
    if path.suffix.lower() not in _ENDINGS:
        raise FusionError(f"{path} does not name a figure. End the name with .png or .pdf.")
    if math.prod(shape) > MOST_PIXELS:
        raise FusionError(
            f"Cannot write {path}: a figure takes at most {MOST_PIXELS:,} pixels. Fuse a region."
        )


def write_figure(
    picture: Array, surface: Topography, path: Path, *, depth: bool = False, overwrite: bool = False
) -> None:
    """Write a (Y, X, 3) uint8 picture pixel for pixel, with a scale bar on it.

    With `depth` it takes the colours of the `surface`'s heights, and has a legend beneath it.
    In a PDF, bar and text stay editable.
    """
    from matplotlib import colormaps, style
    from matplotlib.figure import Figure

    check_figure(path, surface.shape)
    rows, columns = surface.shape
    letter = max(math.sqrt(rows * columns) / 36, _LEAST_LETTER_PIXELS)
    width, legend = columns, 0
    if depth:
        # The ends of this map are too dark to tell from a dark picture.
        look = Look(height_range(surface), colormaps["turbo"](range(24, 236))[:, :3])
        picture = tinted(picture, surface, look)
        least, legend = (round(letters * letter) for letters in _LEGEND_LETTERS)
        width = max(columns, least)
    dpi = max(2 ** round(math.log2(width / _INCHES_WIDE)), _LEAST_DPI)
    height = rows + legend
    settings = {"font.size": letter * 72 / dpi, "pdf.fonttype": 42}
    with style.context(["default", settings]), whole_file(path, overwrite=overwrite) as written:
        figure = Figure((width / dpi, height / dpi), dpi)
        left = (width - columns) // 2
        axes = figure.add_axes((left / width, legend / height, columns / width, rows / height))
        axes.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
        axes.set_axis_off()
        _add_scale_bar(axes, surface, letter)
        if depth:
            box = (
                2 * letter / width,
                3 * letter / height,
                1 - 4 * letter / width,
                0.8 * letter / height,
            )
            _add_legend(figure.add_axes(box), look, surface.height_unit)
        if path.suffix.lower() == ".pdf":
            axes.imshow(picture, interpolation="none", aspect="auto")
            figure.savefig(written)
        else:
            _save_png(figure, picture, left, written)


def _save_png(figure: Any, picture: Array, left: int, path: Path) -> None:
    """Lay the figure over the picture. matplotlib would take 130 bytes a pixel to draw that."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from PIL import Image

    figure.patch.set_alpha(0)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    drawn = Image.fromarray(np.asarray(canvas.buffer_rgba()))
    page = Image.new("RGB", drawn.size, "white")
    page.paste(Image.fromarray(picture), (left, 0))
    page.paste(drawn, mask=drawn)
    page.save(path, dpi=(figure.dpi, figure.dpi), compress_level=3)


def scale_bar(surface: Topography) -> tuple[float, str]:
    """The length in pixels, and the label, of a round distance up to a quarter of the width."""
    pixel, unit = float(surface.pixel[1]), surface.length_unit
    most = surface.shape[1] * pixel / 4
    decade = 10.0 ** math.floor(math.log10(most))
    length = decade * max(digit for digit in (1, 2, 5) if digit == 1 or digit * decade <= most)
    shown = length
    if unit == MICROMETRE and not 1 <= length < 1000:
        shown, unit = (length * 1000, "nm") if length < 1 else (length / 1000, "mm")
    return length / pixel, f"{shown:g} {unit}"


def _add_scale_bar(axes: Any, surface: Topography, letter: float) -> None:
    from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

    length, label = scale_bar(surface)
    bar = AnchoredSizeBar(
        axes.transData,
        length,
        label,
        "lower right",
        pad=0.4,
        borderpad=0.6,
        sep=0.3 * letter * 72 / axes.figure.dpi,
        size_vertical=0.3 * letter,
        color="white",
        label_top=True,
    )
    # An outline would make the bar longer than it says.
    bar.size_bar.get_children()[0].set_linewidth(0)
    bar.patch.set(facecolor="black", alpha=0.6, linewidth=0)
    axes.add_artist(bar)


def _add_legend(axes: Any, look: Look, unit: str) -> None:
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import ListedColormap, Normalize

    colours = ScalarMappable(Normalize(*look.limits), ListedColormap(look.table))
    axes.figure.colorbar(colours, axes, orientation="horizontal")
    axes.ticklabel_format(useOffset=False)
    axes.set_xlabel(f"Height ({unit}); grey where doubtful", labelpad=1)
