"""The JSON record in every image written here, for what the format has no field of its own."""

import json
import math
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.base.arrays import Array
from ..core.base.errors import FusionError
from ..core.result import completed
from ..core.stack.calibration import LENGTHS, Calibration

KEY = "napari-focus-fusion"
VERSION = 2
_OPENING = f'{{"format": "{KEY}"'


@dataclass(frozen=True)
class Record:
    """What an image is, and how it was made.

    Attributes
    ----------
    axes, shape
        Of the array that was written, before the format reordered its axes.
    content
        ``"image"``, ``"index map"``, ``"height map"`` or ``"confidence map"``.
    value_unit
        The unit of the pixel values of a height map.
    result
        A checksum of the whole result, which its image, its maps and its work file share.
    checksum
        That of this file's own pixels, unless they were streamed.
    planes
        The depth of the stack that was fused.
    files
        Where the maps and the work file were written, by the keys of `MAPS` and ``"work"``.
    """

    axes: str
    shape: tuple[int, ...]
    calibration: Calibration = field(default_factory=Calibration)
    provenance: Mapping[str, Any] | None = None
    content: str = "image"
    value_unit: str | None = None
    result: str = ""
    checksum: str = ""
    planes: int = 0
    files: Mapping[str, str] = field(default_factory=dict)

    @property
    def sizes(self) -> dict[str, int]:
        """The length of each axis, by its letter."""
        return dict(zip(self.axes, self.shape, strict=True))

    @property
    def stored_axes(self) -> str:
        """The axes in the order that all formats want: any others, then T, Z, C, Y, X, S."""
        return "".join(sorted(self.axes, key="TZCYXS".find))

    @property
    def stored_lead(self) -> list[tuple[str, int]]:
        """The stored axes before Y, with their lengths."""
        return [(axis, self.sizes[axis]) for axis in self.stored_axes if axis not in "YXS"]

    def size(self, axes: str) -> int:
        """The product of the lengths of some axes. One that is absent counts as 1."""
        return math.prod(self.sizes.get(axis, 1) for axis in axes)

    @property
    def positions(self) -> int:
        """The number of steps on the axes that few formats know, such as P."""
        return math.prod(self.shape) // self.size("TZCYXS")

    def calibration_at(self, position: int) -> Calibration:
        """One position's calibration as other programs want it, with the stage as its origin."""
        own = self.calibration
        lists = (own.stage_positions, own.z_by_position, own.position_names)
        if max(map(len, lists)) == self.positions:
            own = own.at(position)
        if len(own.stage_positions) != 1:
            return own
        origin = {
            axis: place * (1e-6 / LENGTHS[own.units[axis]][1])
            for axis, place in zip("YX", own.stage_positions[0], strict=True)
            if own.units.get(axis) in LENGTHS
        }
        # An origin of the image's own is a crop's corner, or a place that the user gave it.
        whole = self.positions > 1 or not origin.keys() & own.translate.keys()
        return replace(own, translate={**own.translate, **origin}) if whole else own

    @property
    def channels(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The names and the colours of the channels, each empty unless it fits the image."""
        names, colors = self.calibration.channel_names, self.calibration.channel_colors
        count = self.size("C") if self.content == "image" or "C" in self.axes else 0
        usable = self.size("S") == 1 and all(re.fullmatch("#[0-9a-fA-F]{6}", c) for c in colors)
        names = tuple(map(storable, names)) if len(names) == count else ()
        return names, colors if usable and len(colors) == count else ()

    @property
    def is_flattened(self) -> bool:
        """Whether Z counts from the specimen's surface, and so has no positions of the stage."""
        return self.provenance is not None and self.provenance.get("reduce") == "none"

    @property
    def icc_profile(self) -> bytes:
        """The colour profile, if this is an image of the kind that it describes."""
        profile = self.calibration.icc_profile if self.content == "image" else b""
        return profile if profile[16:20] == (b"RGB " if self.size("S") > 2 else b"GRAY") else b""

    def completed(self, summary: str, pending: Mapping[str, Any] | None) -> "Record":
        """The same record, with what a lazy result knows only once it is computed."""
        return replace(self, provenance=completed(self.provenance or {}, summary, pending))

    def to_json(self) -> str:
        """One line of ASCII, which every container can hold."""
        entries = {"format": KEY, "version": VERSION, **vars(self)}
        # The formats have places of their own for a colour profile and EXIF.
        known = {k: v for k, v in vars(self.calibration).items() if not isinstance(v, bytes)}
        return json.dumps(entries | {"calibration": known}, default=plain)


def storable(name: str) -> str:
    """A name without what XML and UTF-8 cannot hold: control codes, and a file name's raw bytes."""
    return re.sub(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]", " ", name)


def checksum(array: Array) -> str:
    """The CRC-32 of an array's values, in whatever order they lie in memory."""
    return f"{zlib.crc32(np.ascontiguousarray(array, array.dtype.newbyteorder('<')).data):08x}"


def plain(value: Any) -> Any:
    """Mappings, NumPy values and pint units as JSON knows them."""
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def find_record(text: object, path: Path) -> Record | None:
    """Find the record in a comment or description. Editors may have added text around it."""
    if not isinstance(text, str) or _OPENING not in text:
        return None
    try:
        entries, _ = json.JSONDecoder().raw_decode(text, text.index(_OPENING))
    except ValueError:
        return None
    return parse_record(entries, path)


def parse_record(entries: Any, path: Path) -> Record | None:
    """Make a record from its JSON entries. A damaged one is as good as none."""
    try:
        check_version(path, entries["version"], VERSION)
        stored = entries["calibration"]
        kinds = {name: type(empty) for name, empty in vars(Calibration()).items()}
        values = {name: kinds[name](_rows(stored[name])) for name in kinds if name in stored}
        sizes = dict(zip(entries["axes"], map(int, entries["shape"]), strict=True))
        since_2 = {"result": str, "checksum": str, "planes": int, "files": dict}
        return Record(
            "".join(sizes),
            tuple(sizes.values()),
            Calibration(**values),
            *(entries[name] for name in ("provenance", "content", "value_unit")),
            **{name: kind(entries[name]) for name, kind in since_2.items() if name in entries},
        )
    except FusionError:
        raise
    except (KeyError, TypeError, ValueError):
        return None


def _rows(value: Any) -> Any:
    """JSON's lists as tuples."""
    return tuple(map(_rows, value)) if isinstance(value, list) else value


def check_version(path: Path, version: int, latest: int) -> None:
    """Refuse a file of a later release."""
    if version > latest:
        raise FusionError(
            f"{path} was written in version {version} of its format, and this program reads up "
            f"to version {latest}. Update napari-focus-fusion."
        )


def still_describes(record: Record, shape: tuple[int, ...], found: Calibration) -> bool:
    """Whether an image was neither cropped nor calibrated anew since its record was written."""
    recorded = record.calibration
    return math.prod(shape) == math.prod(record.shape) and all(
        math.isclose(found.scale[axis], recorded.scale.get(axis, 1.0), rel_tol=1e-5)
        for axis in "YX"
        if axis in found.scale
    )
