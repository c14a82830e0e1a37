"""Cameras' RAW files, developed by the optional rawpy."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any, Self

import numpy as np

from ...core.base.arrays import Array
from ...core.base.errors import FusionError
from ...core.stack.calibration import Calibration
from .base import needs_extra
from .limits import check_piece
from .photo import Exif, Photo, read_exif

_SRGB_CURVE = (2.4, 12.92)
_ORIENTATION_OF_FLIP = (1, 2, 4, 3, 5, 8, 6, 7)


@dataclass(kw_only=True, eq=False)
class RawSource(Photo):
    """A RAW file as 16-bit sRGB. Nothing adapts to the frame, so all of a stack come out alike."""

    white_balance: list[float] | None = None

    @cached_property
    def camera_white_balance(self) -> list[float]:
        """The gains that the camera chose for this frame, or else those for daylight."""
        with _opened(self.path) as raw:
            chosen = raw.camera_whitebalance
            return list(chosen if min(chosen[:3]) > 0 else raw.daylight_whitebalance)

    def developed_like(self, first: Photo) -> Self:
        """The frame with the first one's white balance, which a camera chooses shot by shot."""
        if not isinstance(first, RawSource):
            return self
        return replace(self, white_balance=first.camera_white_balance)

    def _stored_pixels(self) -> Array:
        gains = self.white_balance or self.camera_white_balance
        with _opened(self.path) as raw:
            pixels = raw.postprocess(
                output_bps=16,
                gamma=_SRGB_CURVE,
                user_wb=gains,
                user_flip=0,
                no_auto_bright=True,
                adjust_maximum_thr=0,
            )
        return np.broadcast_to(pixels, (*pixels.shape[:2], 3))  # some sensors are monochrome


def open_raw(path: Path) -> Photo:
    """Read the header of a RAW file."""
    with _opened(path) as raw:
        sizes = raw.sizes
        exif = _exif(path, raw)
    check_piece(path, sizes.height, sizes.width)
    source = RawSource(
        path=path,
        plane_shape=(sizes.height, sizes.width, 3),
        dtype=np.dtype(np.uint16),
        piece=(sizes.height, sizes.width),
        calibration=Calibration(exif=exif.kept),
        taken=exif.taken,
    )
    return source.turned(_ORIENTATION_OF_FLIP[sizes.flip])


def _exif(path: Path, raw: Any) -> Exif:
    """Most RAW formats are TIFF files. Of the others, LibRaw tells the time."""
    with path.open("rb") as file:
        exif = read_exif(file)
    if exif.kept:
        return exif
    taken = raw.other.timestamp
    return Exif(taken=taken.timestamp() if taken else None)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        import rawpy
    except ImportError as error:
        raise needs_extra(path, "a camera's RAW", "raw") from error
    try:
        # By name, LibRaw reads only what it needs, but it cannot take every name.
        with rawpy.imread(str(path) if str(path).isascii() else BytesIO(path.read_bytes())) as raw:
            yield raw
    except rawpy.LibRawError as error:
        raise FusionError(
            f"{path} is a RAW file ({path.suffix[1:].upper()}) that LibRaw cannot develop "
            f"({type(error).__name__}). Its camera or compression, such as JPEG XL in a DNG, may "
            "be too new. Develop all frames alike in a RAW converter, as 16-bit TIFF."
        ) from error
