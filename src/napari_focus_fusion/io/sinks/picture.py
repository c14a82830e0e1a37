"""PNG and JPEG, which are gathered in memory and encoded in one go."""

import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from ...core.base.arrays import Array
from ..record import KEY, Record
from ..units import LENGTHS, unit_symbol
from .base import Sink

JPEG_QUALITY = 95
_LONGEST_SEGMENT = 65_533
_PNG_HEADER_BYTES = 33
_EXIF_MARK, _PROFILE_MARK = b"Exif\0\0", b"ICC_PROFILE\0"


class PictureSink(Sink):
    """One grey or colour picture."""

    def __init__(self, path: Path, record: Record, dtype: np.dtype[Any]) -> None:
        super().__init__(path, record, dtype)
        self._pixels = np.empty(self.shape, dtype)

    def write(self, region: tuple[slice, ...], block: Array) -> None:
        """Keep a block until the picture is complete."""
        self._pixels[region] = block

    def finish(self) -> None:
        """Encode the picture, and put the record, colour profile and EXIF after its header."""
        import imagecodecs

        pixels = self._pixels.reshape(*map(self.record.size, "YXS"))
        text = self.record.to_json().encode()
        if self.path.suffix.lower() == ".png":
            data = imagecodecs.png_encode(pixels, level=3)
            split, extra = _PNG_HEADER_BYTES, self._png_chunks(text)
        else:
            data = imagecodecs.jpeg8_encode(pixels, level=JPEG_QUALITY, subsampling="444")
            split, extra = 4 + int.from_bytes(data[4:6]), self._jpeg_segments(text)
        with self.path.open("wb") as file:
            file.writelines([memoryview(data)[:split], extra, memoryview(data)[split:]])

    @property
    def _exif(self) -> bytes:
        exif = self.record.calibration.exif if self.record.content == "image" else b""
        return exif if len(exif) <= _LONGEST_SEGMENT else b""

    def _jpeg_segments(self, text: bytes) -> bytes:
        profile = _parts(self.record.icc_profile, _LONGEST_SEGMENT - len(_PROFILE_MARK) - 2)
        segments = [(b"\xff\xe1", self._exif)] if self._exif else []
        for number, part in enumerate(profile, 1):
            segments.append((b"\xff\xe2", _PROFILE_MARK + bytes([number, len(profile)]) + part))
        segments += [(b"\xff\xfe", part) for part in _parts(text, _LONGEST_SEGMENT)]
        return b"".join(mark + (len(part) + 2).to_bytes(2) + part for mark, part in segments)

    def _png_chunks(self, text: bytes) -> bytes:
        chunks = [b"tEXt" + KEY.encode() + b"\0" + text]
        if profile := self.record.icc_profile:
            chunks.append(b"iCCPICC profile\0\0" + zlib.compress(profile))
        if self._exif:
            chunks.append(b"eXIf" + self._exif.removeprefix(_EXIF_MARK))
        found = self.record.calibration
        per_metre = [
            round(1 / (found.scale[axis] * LENGTHS[unit][1]))
            for axis in "XY"
            if found.scale.get(axis) and (unit := unit_symbol(found.units.get(axis))) in LENGTHS
        ]
        if len(per_metre) == 2 and all(0 < count < 2**31 for count in per_metre):
            chunks.append(b"pHYs" + struct.pack(">IIB", *per_metre, 1))
        return b"".join((len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks)


def _parts(data: bytes, size: int) -> list[bytes]:
    return [data[start : start + size] for start in range(0, len(data), size)]
