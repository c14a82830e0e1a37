"""JPEG, PNG and the other formats that hold one picture and are decoded whole."""

import warnings
from dataclasses import dataclass
from importlib import import_module
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ...core.base.arrays import Array
from ...core.base.errors import FusionError
from ...core.base.window import Window
from ...core.stack.calibration import Calibration
from ..record import KEY, find_record
from .base import Source, damaged
from .limits import check_piece, too_short

# No JPEG, PNG or BMP packs more pixels into a byte: deflate's 1032 to 1, at one bit per pixel.
_MOST_PIXELS_PER_BYTE = 8256
_EXIF_ORIENTATION = 274
_PNG_BIT_DEPTH = 24


@dataclass(kw_only=True, eq=False)
class PictureSource(Source):
    """A picture whose header Pillow reads. imagecodecs decodes it faster, and at full depth."""

    kind: str
    mode: str
    orientation: int
    pixels_start: int

    def read(self, plane: int, window: Window) -> Array:
        """Decode the picture, turn it upright and cut the window out."""
        pixels = _upright(self._decode(self.path.read_bytes()), self.orientation)
        if pixels.ndim == 3:
            samples = self.plane_shape[2:]
            pixels = pixels[..., : samples[0]] if samples else pixels[..., 0]
        if pixels.shape != self.plane_shape:
            raise damaged(self.path, "its pixels do not match its header")
        return pixels[window.slices]

    def _decode(self, data: bytes) -> Array:
        import imagecodecs

        # libjpeg would fill in the missing part with grey, and say nothing.
        if self.kind == "Jpeg" and data.rfind(b"\xff\xd9", self.pixels_start) < 0:
            raise damaged(self.path, "the JPEG data end early")
        if self.kind == "Jpeg" and self.mode in ("L", "RGB"):
            return imagecodecs.jpeg8_decode(data)
        if self.kind == "Png" and self.mode not in ("1", "P"):
            return imagecodecs.png_decode(data)
        samples = self.plane_shape[2:]
        return np.array(
            _open(self.kind, BytesIO(data)).convert("RGBA" if samples == (4,) else "RGB")
        )


def open_picture(path: Path, kind: str) -> PictureSource:
    """Read the header of a picture. `kind` is the name of Pillow's plugin for it."""
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")  # cameras write all sorts of odd EXIF
        head = file.read(_PNG_BIT_DEPTH + 2)
        file.seek(0)
        image = _open(kind, file)
        pixels_start = file.tell()
        columns, rows = image.size
        check_piece(path, rows, columns)
        if (
            kind in ("Jpeg", "Png", "Bmp")
            and rows * columns > _MOST_PIXELS_PER_BYTE * path.stat().st_size
        ):
            raise too_short(path, rows, columns)
        if kind != "Jpeg" and getattr(image, "is_animated", False):
            raise FusionError(f"{path} is an animation. Save its frames as files, or as a TIFF.")
        orientation = _orientation(image)
        samples = _samples(image)
    if kind == "Png" and head[_PNG_BIT_DEPTH + 1] == 4:
        samples = ()  # grey with alpha, which Pillow calls RGBA at 16 bits
    if orientation >= 5:
        rows, columns = columns, rows
    comments = [text for marker, text in getattr(image, "applist", ()) if marker == "COM"]
    record = find_record(image.info.get(KEY) or b"".join(comments).decode("latin-1"), path)
    if record and (record.sizes.get("Y"), record.sizes.get("X")) != (rows, columns):
        record = None
    return PictureSource(
        path=path,
        plane_shape=(rows, columns, *samples),
        dtype=np.dtype(np.uint16 if kind == "Png" and head[_PNG_BIT_DEPTH] == 16 else np.uint8),
        piece=(rows, columns),
        calibration=record.calibration if record else Calibration(),
        record=record,
        kind=kind,
        mode=image.mode,
        orientation=orientation,
        pixels_start=pixels_start,
    )


def _open(kind: str, file: BinaryIO) -> Any:
    """Unlike ``Image.open``, this loads one plugin only and leaves the size limit to us."""
    return getattr(import_module(f"PIL.{kind}ImagePlugin"), f"{kind}ImageFile")(file)


def _samples(image: Any) -> tuple[int, ...]:
    if image.mode == "P":
        _, data = image.palette.getdata()
        width = 4 if image.palette.rawmode == "BGRX" else 3
        if data[0::width] == data[1::width] == data[2::width]:
            return ()
        return (4,) if "transparency" in image.info else (3,)
    return {"RGB": (3,), "CMYK": (3,), "RGBA": (4,)}.get(image.mode, ())


def _orientation(image: Any) -> int:
    if "exif" not in image.info:
        return 1
    try:
        orientation = image.getexif().get(_EXIF_ORIENTATION)
    except (SyntaxError, ValueError):
        return 1
    return orientation if orientation in range(1, 9) else 1


def _upright(pixels: Array, orientation: int) -> Array:
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels[:, ::-1] if orientation in (2, 3, 6, 7) else pixels
