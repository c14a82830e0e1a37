"""Pictures that are decoded whole: JPEG, PNG, HEIC and the like, and cameras' RAW files."""

import struct
import threading
import warnings
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np

from ...core.base.arrays import Array
from ...core.base.errors import FusionError
from ...core.base.window import Window
from ...core.stack.calibration import Calibration
from ..record import KEY, find_record
from .base import Source, check_piece, damaged, needs_library, reading, too_short

_ORIENTATION, _EXIF_DIRECTORY, _TAKEN, _TAKEN_FRACTION = 274, 34665, 36867, 37521
_COLOR_SPACE, _INTEROPERABILITY, _PRIMARIES = 40961, 40965, 319
# What is as true of a fused picture as of its first frame. Sizes, previews, the focus distance
# and the maker's notes are not.
_KEPT_OF_FILE = (271, 272, 306, 315, 33432)  # make, model, time, artist, copyright
_KEPT_OF_SHOT = (
    *(33434, 33437, 34855, 37386, 41989),  # exposure, aperture, ISO, focal lengths
    *(36867, 36868, 36881, 37521),  # times
    *(36864, 40961, 42034, 42035, 42036),  # version, colour space, lens
)
# No JPEG, PNG or BMP packs more pixels into a byte: deflate's 1032 to 1, at one bit per pixel.
_MOST_PIXELS_PER_BYTE = 8256
_PNG_BIT_DEPTH = 24
_LIMIT_LIFTED = threading.Lock()
_SRGB_CURVE = (2.4, 12.92)
_ORIENTATION_OF_FLIP = (1, 2, 4, 3, 5, 8, 6, 7)


class Exif(NamedTuple):
    """The orientation, the time of capture, a block for the result, and an implied ICC profile."""

    orientation: int = 1
    taken: float | None = None
    kept: bytes = b""
    profile: bytes = b""


@dataclass(kw_only=True, eq=False)
class Photo(Source):
    """A picture that is decoded whole, and then turned as the EXIF `orientation` says."""

    orientation: int = 1

    @property
    def stored_size(self) -> tuple[int, ...]:
        """The rows and columns before turning."""
        return self.plane_shape[1::-1] if self.orientation >= 5 else self.plane_shape[:2]

    def turned(self, orientation: int) -> Self:
        """The same stored pixels, in another orientation."""
        if orientation == self.orientation:
            return self
        rows, columns = self.stored_size[:: -1 if orientation >= 5 else 1]
        shape = (rows, columns, *self.plane_shape[2:])
        return replace(self, orientation=orientation, plane_shape=shape, piece=(rows, columns))

    def developed_like(self, first: "Photo") -> Self:
        """The frame, with whatever the frames of a stack must share taken from the first."""
        return self

    def _read(self, plane: int, window: Window) -> Array:
        pixels = _upright(self._stored_pixels(), self.orientation)
        if pixels.shape != self.plane_shape:
            raise damaged(self.path, "its pixels do not match its header")
        return pixels[window.slices]

    @abstractmethod
    def _stored_pixels(self) -> Array: ...


def _upright(pixels: Array, orientation: int) -> Array:
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    return pixels[
        :: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1
    ]


def as_one_shoot(sources: Sequence[Source]) -> list[Source]:
    """Give the frames of a stack one development, and the orientation of most of them.

    The tag comes from a gravity sensor, which wavers in a camera that faces down. Frames that
    are stored in different sizes were turned by an editor, and keep their own tags.
    """
    photos = [source for source in sources if isinstance(source, Photo)]
    if len(photos) < len(sources):
        return list(sources)
    if len({photo.stored_size for photo in photos}) == 1:
        ((usual, _),) = Counter(photo.orientation for photo in photos).most_common(1)
        photos = [photo.turned(usual) for photo in photos]
    return [photo.developed_like(photos[0]) for photo in photos]


def read_exif(data: bytes | BinaryIO) -> Exif:
    """Read an EXIF block, or the same tags from an open TIFF file. Nonsense counts as none."""
    if not data:
        return Exif()
    from PIL import Image

    found, kept, orientation = Image.Exif(), Image.Exif(), 1
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")  # cameras write all sorts of odd EXIF
            found.load(data) if isinstance(data, bytes) else found.load_from_fp(data)
            if found.get(_ORIENTATION) in range(1, 9):
                orientation = found[_ORIENTATION]
            shot = found.get_ifd(_EXIF_DIRECTORY)
            kept.update({tag: found[tag] for tag in _KEPT_OF_FILE if tag in found})
            if of_shot := {tag: shot[tag] for tag in _KEPT_OF_SHOT if tag in shot}:
                kept[_EXIF_DIRECTORY] = of_shot
            block = kept.tobytes() if len(kept) else b""
            return Exif(orientation, _seconds(shot), block, _implied_profile(found, shot))
    except (SyntaxError, ValueError, TypeError, OSError, struct.error):
        return Exif(orientation)


def _implied_profile(exif: Any, shot: dict[int, Any]) -> bytes:
    """Cameras embed no profile for Adobe RGB, and mark it by the index R03 or its primaries."""
    space = shot.get(_COLOR_SPACE)
    index = exif.get_ifd(_INTEROPERABILITY).get(1) if _INTEROPERABILITY in shot else None
    green = tuple(round(float(part), 2) for part in exif.get(_PRIMARIES, ())[2:4])
    if space != 2 and (space == 1 or (index != "R03" and green != (0.21, 0.71))):
        return b""
    import imagecodecs

    profile = bytearray(imagecodecs.cms_profile("adobergb"))
    profile[24:36] = struct.pack(">6H", 2000, 1, 1, 0, 0, 0)  # its date, or no two would be equal
    return bytes(profile)


def _seconds(shot: dict[int, Any]) -> float | None:
    text = str(shot.get(_TAKEN)).strip("\0 ").replace(":", "-", 2)
    fraction = str(shot.get(_TAKEN_FRACTION)).strip("\0 ")
    try:
        whole = datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None
    return whole + (float(f"0.{fraction}") if fraction.isdecimal() else 0.0)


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

    def preview(self, plane: int) -> Array:
        """The picture in grey. A JPEG is decoded at a reduced size, which is faster."""
        if self.kind != "JPEG":
            return super().preview(plane)
        with reading(self.path), self.path.open("rb") as file:
            image = _open(self.kind, file)
            image.draft("L", (96, 96))
            return _upright(np.array(image.convert("L")), self.orientation)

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
    profile = image.info.get("icc_profile") or exif.profile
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
        is_figure=str(image.info.get("Software")).startswith("napari-focus-fusion"),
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


@dataclass(kw_only=True, eq=False)
class HeicSource(Photo):
    """A HEIC picture. Its decoder turns it upright, from the orientation `recorded` in its EXIF."""

    recorded: int

    def _stored_pixels(self) -> Array:
        # Turned back, so that all frames of a stack can be turned alike.
        return _upright(np.array(_heif(self.path)), {6: 8, 8: 6}.get(self.recorded, self.recorded))


def open_heic(path: Path) -> Photo:
    """Read the header of a HEIC picture. One of more than 8 bits is read as 16."""
    image = _heif(path)
    columns, rows = image.size
    check_piece(path, rows, columns)
    exif, (bands, _, bits) = read_exif(image.info.get("exif") or b""), image.mode.partition(";")
    profile = image.info.get("icc_profile") or exif.profile
    return HeicSource(
        path=path,
        plane_shape=(rows, columns, *[len(bands)] * (len(bands) > 1)),
        dtype=np.dtype(np.uint16 if bits else np.uint8),
        piece=(rows, columns),
        calibration=Calibration(icc_profile=profile, exif=exif.kept),
        taken=exif.taken,
        orientation=exif.orientation,
        recorded=exif.orientation,
    )


def _heif(path: Path) -> Any:
    try:
        import pillow_heif
    except ImportError as error:
        raise needs_library(path, "HEIC", "pillow-heif") from error
    return pillow_heif.open_heif(path, convert_hdr_to_8bit=False)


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
        shape = (sizes.height, sizes.width)
        check_piece(path, *shape)
        # LibRaw resamples pixels that are oblong, or lie diagonally, and only then tells the size.
        if (
            sizes.pixel_aspect != 1
            or sizes.height > sizes.raw_height
            or sizes.width > sizes.raw_width
        ):
            shape = raw.postprocess(user_flip=0).shape[:2]
    source = RawSource(
        path=path,
        plane_shape=(*shape, 3),
        dtype=np.dtype(np.uint16),
        piece=shape,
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
        raise needs_library(path, "a camera's RAW", "rawpy") from error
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
