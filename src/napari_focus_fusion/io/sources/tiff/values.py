"""TIFF samples that stand for other values: palettes, negatives, YCbCr and shifted integers."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG

from ....core.base.arrays import Array
from ....core.base.errors import FusionError

_JPEG = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
_SIGNED_SHIFT = 32768


def true_values(tiff: Any, series: Any, path: Path) -> Callable[[Array], Array] | None:
    """What converts stored pixels of shape (rows, columns, samples), if they need it."""
    page = series.keyframe
    if tiff.is_imagej and page.dtype == np.uint16:
        entries = tiff.imagej_metadata
        if (entries.get("c0"), entries.get("c1", 1)) == (-_SIGNED_SHIFT, 1):
            return _signed
    if page.photometric == PHOTOMETRIC.YCBCR:
        return _from_ycbcr(page, path)
    if series.kind in ("imagej", "ome", "lsm", "stk"):
        return None  # here a palette, even an inverted one, is only a way to show values
    if page.photometric == PHOTOMETRIC.PALETTE and page.bitspersample <= 8:
        table = page.colormap.T
        colors = (table >> 8 if table.max() > 255 else table).astype(np.uint8)
        return partial(_looked_up, colors[:, :1] if (colors == colors[:, :1]).all() else colors)
    # tifffile marks any boolean array as min-is-white, and means True by 1.
    is_mask = page.dtype == bool and series.kind == "shaped"
    if page.photometric == PHOTOMETRIC.MINISWHITE and not is_mask:
        white = {"i": -1, "f": 1.0}.get(page.dtype.kind, 2**page.bitspersample - 1)
        return partial(_inverted, white)
    return None


def _signed(pixels: Array) -> Array:
    return (pixels.astype(np.int32) - _SIGNED_SHIFT).astype(np.int16)


def _looked_up(colors: Array, pixels: Array) -> Array:
    return colors[pixels[..., 0].astype(np.intp)]


def _inverted(white: float, pixels: Array) -> Array:
    return white - (pixels.view(np.uint8) if pixels.dtype == bool else pixels)


def _from_ycbcr(page: Any, path: Path) -> Callable[[Array], Array] | None:
    """The conversion of TIFF 6.0, section 21. JPEG's decoder does its own."""
    if page.compression in _JPEG and page.planarconfig == PLANARCONFIG.CONTIG:
        return None
    if page.is_subsampled or page.dtype.kind != "u" or page.samplesperpixel != 3:
        raise FusionError(f"{path} is a kind of YCbCr TIFF that cannot be read. Save it as RGB.")

    def ratios(tag: str, default: list[float]) -> Array:
        stored = page.tags.valueof(tag)
        return np.divide(stored[::2], stored[1::2]) if stored else np.array(default, float)

    top = 2**page.bitspersample - 1
    red, green, blue = ratios("YCbCrCoefficients", [0.299, 0.587, 0.114])
    black, white = ratios("ReferenceBlackWhite", [0, top, *[top // 2 + 1, top] * 2]).reshape(3, 2).T
    to_red, to_blue = np.array([1, 0, 2 - 2 * red]), np.array([1, 2 - 2 * blue, 0])
    to_green = (np.array([1, 0, 0]) - red * to_red - blue * to_blue) / green
    matrix = np.array([to_red, to_green, to_blue]) * [top, top // 2, top // 2] / (white - black)
    return partial(_mixed, matrix, black, top)


def _mixed(matrix: Array, black: Array, top: int, pixels: Array) -> Array:
    if pixels.shape[-1] != 3:
        return pixels  # the user has named the three samples as planes
    return np.rint((pixels - black) @ matrix.T).clip(0, top).astype(pixels.dtype)
