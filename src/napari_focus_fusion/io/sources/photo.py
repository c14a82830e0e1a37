"""What cameras add to a picture: an orientation, a time, and a description of themselves."""

import struct
import warnings
from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, BinaryIO, NamedTuple, Self

from ...core.base.arrays import Array
from ...core.base.window import Window
from .base import Source, damaged

_ORIENTATION, _EXIF_DIRECTORY, _TAKEN, _TAKEN_FRACTION = 274, 34665, 36867, 37521
# What is as true of a fused picture as of its first frame. Sizes, previews, the focus distance
# and the maker's notes are not.
_KEPT_OF_FILE = (271, 272, 306, 315, 33432)  # make, model, time, artist, copyright
_KEPT_OF_SHOT = (
    *(33434, 33437, 34855, 37386, 41989),  # exposure, aperture, ISO, focal lengths
    *(36867, 36868, 36881, 37521),  # times
    *(36864, 40961, 42034, 42035, 42036),  # version, colour space, lens
)


class Exif(NamedTuple):
    """The orientation, the time of capture, and an EXIF block for the result."""

    orientation: int = 1
    taken: float | None = None
    kept: bytes = b""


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
        pixels = self._stored_pixels()
        if self.orientation >= 5:
            pixels = pixels.swapaxes(0, 1)
        if self.orientation in (3, 4, 7, 8):
            pixels = pixels[::-1]
        if self.orientation in (2, 3, 6, 7):
            pixels = pixels[:, ::-1]
        if pixels.shape != self.plane_shape:
            raise damaged(self.path, "its pixels do not match its header")
        return pixels[window.slices]

    @abstractmethod
    def _stored_pixels(self) -> Array: ...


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
            return Exif(orientation, _seconds(shot), kept.tobytes() if len(kept) else b"")
    except (SyntaxError, ValueError, TypeError, OSError, struct.error):
        return Exif(orientation)


def _seconds(shot: dict[int, Any]) -> float | None:
    text = str(shot.get(_TAKEN)).strip("\0 ").replace(":", "-", 2)
    fraction = str(shot.get(_TAKEN_FRACTION)).strip("\0 ")
    try:
        whole = datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None
    return whole + (float(f"0.{fraction}") if fraction.isdecimal() else 0.0)
