"""The largest inputs that are read, checked from headers before any pixel is."""

import math
from pathlib import Path

from ...core.base.errors import FusionError
from ...core.stack.axes import MAX_PIXELS

MAX_DECODED_PIXELS = 2_000_000_000
MAX_PLANES = 10_000_000
"""Over all axes of a file. The core has a lower limit for Z alone."""


def check_size(path: Path, rows: int, columns: int, planes: int = 1) -> None:
    """Refuse a file with larger or more planes than any real one."""
    if min(rows, columns, planes) < 1:
        raise FusionError(f"{path} holds no pixels. Save the image again.")
    if rows * columns > MAX_PIXELS:
        raise FusionError(
            f"{path} claims planes of {columns:,} × {rows:,} pixels; the limit is "
            f"{MAX_PIXELS:,} pixels per plane. If the file is sound, split it into tiles."
        )
    if planes > MAX_PLANES:
        raise FusionError(
            f"{path} claims {planes:,} planes; the limit is {MAX_PLANES:,} over all axes. "
            "If the file is sound, split it by time point or position."
        )


def check_piece(path: Path, *sides: int) -> None:
    """Refuse a picture, strip or chunk that is too large to be decoded in one piece."""
    if math.prod(sides) > MAX_DECODED_PIXELS:
        size = " × ".join(f"{side:,}" for side in reversed(sides) if side > 1)
        raise FusionError(
            f"{path} claims {size} pixels compressed in one piece; the limit is "
            f"{MAX_DECODED_PIXELS:,}. If the file is sound, save it as tiled TIFF or OME-Zarr."
        )


def too_short(path: Path, rows: int, columns: int) -> FusionError:
    """The error for a file with too few bytes for the size that its header gives."""
    return FusionError(
        f"{path} is truncated or damaged: it claims planes of {columns:,} × {rows:,} pixels "
        f"(the limit is {MAX_PIXELS:,} per plane) but is too short to hold them. "
        "Copy or export it again."
    )
