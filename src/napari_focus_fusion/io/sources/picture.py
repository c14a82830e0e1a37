"""JPEG, PNG and the other formats that hold one picture and are decoded whole."""

import threading
import warnings
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ...core.base.arrays import Array
from ...core.base.errors import FusionError
from ...core.stack.calibration import Calibration
from ..record import KEY, find_record
from .base import damaged
from .limits import check_piece, too_short
from .photo import Photo, read_exif

# No JPEG, PNG or BMP packs more pixels into a byte: deflate's 1032 to 1, at one bit per pixel.
_MOST_PIXELS_PER_BYTE = 8256
_PNG_BIT_DEPTH = 24
_LIMIT_LIFTED = threading.Lock()


@dataclass(kw_only=True, eq=False)
class PictureSource(Photo):
    """A picture whose header Pillow reads. imagecodecs decodes it faster, and at full depth."""

    kind: str
    mode: str
    pixels_start: int

    def _stored_pixels(self) -> Array:
        pixels = self._decode(self.path.read_bytes())
        samples = self.plane_shape[2:]
        if pixels.ndim == 3:
            pixels = pixels[..., : samples[0]] if samples else pixels[..., 0]
        return pixels

    def _decode(self, data: bytes) -> Array:
        import imagecodecs

        # libjpeg would fill in the missing part with grey, and say nothing.
        if self.kind == "JPEG" and data.rfind(b"\xff\xd9", self.pixels_start) < 0:
            raise damaged(self.path, "the JPEG data end early")
        if self.kind == "JPEG" and self.mode in ("L", "RGB"):
            return imagecodecs.jpeg8_decode(data)
        if self.kind == "PNG" and self.mode not in ("1", "P"):
            return imagecodecs.png_decode(data)
        samples = self.plane_shape[2:]
        return np.array(
            _open(self.kind, BytesIO(data)).convert("RGBA" if samples == (4,) else "RGB")
        )


def open_picture(path: Path, kind: str) -> Photo:
    """Read the header of a picture. `kind` is Pillow's name for its format."""
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")  # cameras write all sorts of odd EXIF
        head = file.read(_PNG_BIT_DEPTH + 2)
        file.seek(0)
        image = _open(kind, file)
        pixels_start = file.tell()
        columns, rows = image.size
        check_piece(path, rows, columns)
        if (
            kind in ("JPEG", "PNG", "BMP")
            and rows * columns > _MOST_PIXELS_PER_BYTE * path.stat().st_size
        ):
            raise too_short(path, rows, columns)
        if kind != "JPEG" and getattr(image, "is_animated", False):
            raise FusionError(f"{path} is an animation. Save its frames as files, or as a TIFF.")
        exif = read_exif(image.info.get("exif", b""))
        samples = _samples(image)
    if kind == "PNG" and head[_PNG_BIT_DEPTH + 1] == 4:
        samples = ()  # grey with alpha, which Pillow calls RGBA at 16 bits
    comments = [text for marker, text in getattr(image, "applist", ()) if marker == "COM"]
    record = find_record(image.info.get(KEY) or b"".join(comments).decode("latin-1"), path)
    if record and (record.sizes.get("Y"), record.sizes.get("X")) != (rows, columns):
        record = None
    profile = image.info.get("icc_profile") or b""
    calibration = record.calibration if record else Calibration()
    source = PictureSource(
        path=path,
        plane_shape=(rows, columns, *samples),
        dtype=np.dtype(np.uint16 if kind == "PNG" and head[_PNG_BIT_DEPTH] == 16 else np.uint8),
        piece=(rows, columns),
        calibration=replace(calibration, icc_profile=profile, exif=exif.kept),
        record=record,
        kind=kind,
        mode=image.mode,
        taken=exif.taken,
        pixels_start=pixels_start,
    )
    return source.turned(exif.orientation)


def _open(kind: str, file: BinaryIO) -> Any:
    """Read a header without Pillow's size limit, which stitched pictures pass. We have our own."""
    from PIL import Image, UnidentifiedImageError

    with _LIMIT_LIFTED:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return Image.open(file, formats=[kind])
        except UnidentifiedImageError:
            raise ValueError(f"its {kind} header is incomplete") from None
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _samples(image: Any) -> tuple[int, ...]:
    if image.mode == "P":
        _, data = image.palette.getdata()
        width = 4 if image.palette.rawmode == "BGRX" else 3
        if data[0::width] == data[1::width] == data[2::width]:
            return ()
        return (4,) if "transparency" in image.info else (3,)
    return {"RGB": (3,), "CMYK": (3,), "RGBA": (4,)}.get(image.mode, ())
