"""Uncompressed ImageJ TIFF and OME-TIFF, laid out first and then filled in."""

import json
import math
import re
from collections.abc import Mapping
from html import escape
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ...core.base.arrays import Array
from ...core.base.window import Window
from ...core.heights import physical_height
from ..record import Record, storable
from ..units import LENGTHS, TIMES, unit_symbol
from .base import Sink

OME_DTYPES = ("uint8", "uint16", "uint32", "int8", "int16", "int32", "float32", "float64")
# Classic TIFF ends at 4 GiB, less room for the headers.
_LARGEST_CLASSIC = 2**32 - 2**26
_TILE, _LARGEST_TOP_LEVEL = 256, 1024


class _LaidOutSink(Sink):
    """A TIFF file whose headers are written before its pixels."""

    def complete_record(self, summary: str, pending: Mapping[str, Any] | None) -> None:
        """Write the tags that hold the record again."""
        super().complete_record(summary, pending)
        with tifffile.TiffFile(self.path, mode="r+") as tiff:
            page = tiff.pages.first
            if tiff.is_imagej:
                entries = _imagej(self.record)["metadata"]
                for code, _, _, value, _ in tifffile.imagej_metadata_tag(entries, tiff.byteorder):
                    page.tags[code].overwrite(value)
                return
            if tiff.is_ome:
                element = f"<Description>{escape(self.record.to_json(), quote=False)}</Description>"
                text = re.sub("<Description>.*</Description>", lambda _: element, page.description)
            else:
                text = json.dumps(json.loads(page.description) | {"record": self.record.to_json()})
            page.tags["ImageDescription"].overwrite(text.encode())


class TiffSink(_LaidOutSink):
    """OME-TIFF if the name asks for it or ImageJ's dialect cannot hold the image."""

    def __init__(self, path: Path, record: Record, dtype: np.dtype[Any]) -> None:
        super().__init__(path, record, dtype)
        samples = record.size("S")
        axes = "TZCYXS" if samples > 1 else "TZCYX"
        big = math.prod(self.shape) * dtype.itemsize > _LARGEST_CLASSIC
        imagej = not (big or is_ome_name(path) or record.positions > 1) and (
            dtype.name,
            samples,
        ) in {("uint8", 3), ("uint8", 1), ("uint16", 1), ("float32", 1)}
        ome = not imagej and dtype.name in OME_DTYPES
        shape = tuple(map(record.size, axes))
        names = record.calibration.position_names
        self._offsets: list[int] = []
        with tifffile.TiffWriter(path, bigtiff=big, imagej=imagej, ome=ome) as tiff:
            for position in range(record.positions):
                if ome:
                    options = _ome(record, position)
                else:
                    options = _imagej(record) if imagej else {"metadata": {}}
                options["metadata"]["axes"] = axes
                if not (imagej or position):
                    options["metadata"]["Description" if ome else "record"] = record.to_json()
                if ome and len(names) == record.positions:
                    options["metadata"]["Name"] = storable(names[position])
                place = tiff.write(
                    shape=shape,
                    dtype=dtype,
                    photometric="rgb" if samples > 2 else "minisblack",
                    planarconfig="contig" if samples > 1 else None,
                    iccprofile=record.icc_profile or None,
                    returnoffset=True,
                    **options,
                )
                assert place is not None
                self._offsets.append(place[0])

    def write(self, region: tuple[slice, ...], block: Array) -> None:
        """Write a block's rows where they belong."""
        size = self.record.size
        count = len(self.record.stored_lead)
        top, left = region[count].start, region[count + 1].start
        whole_rows = block.shape[count + 1] == size("X")
        with self.path.open("r+b") as file:
            for place in product(*map(range, block.shape[:count])):
                number = 0
                for index, span, length in zip(place, region, self.shape, strict=False):
                    number = number * length + span.start + index
                position, plane = divmod(number, size("TZC"))
                pixels = np.ascontiguousarray(block[place], self.dtype)
                for row, line in enumerate([pixels] if whole_rows else pixels, top):
                    first_pixel = (plane * size("Y") + row) * size("X") + left
                    file.seek(self._offsets[position] + first_pixel * size("S") * pixels.itemsize)
                    file.write(line.data)


class PyramidSink(_LaidOutSink):
    """Tiled OME-TIFF with smaller levels, which viewers can open whatever its size.

    Each level takes every second pixel of the last, which keeps plane numbers valid.
    """

    def __init__(self, path: Path, record: Record, dtype: np.dtype[Any]) -> None:
        super().__init__(path, record, dtype)
        *lead, height, width, samples = map(record.size, "TZCYXS")
        levels = max(math.ceil(math.log2(max(height, width) / _LARGEST_TOP_LEVEL)), 0) + 1
        self._shapes = [(-(-height // 2**n), -(-width // 2**n)) for n in range(levels)]
        names, colour = record.calibration.position_names, (samples,) * (samples > 1)
        big = 2 * math.prod(self.shape) * dtype.itemsize > _LARGEST_CLASSIC
        with tifffile.TiffWriter(path, bigtiff=big, ome=True) as tiff:
            for position, level in product(range(record.positions), range(levels)):
                options: dict[str, Any] = {"subfiletype": 1, "metadata": None}
                if not level:
                    options = _ome(record, position) | {"subifds": levels - 1}
                    options["metadata"]["axes"] = "TZCYX" + "S" * len(colour)
                    if not position:
                        options["metadata"]["Description"] = record.to_json()
                    if len(names) == record.positions:
                        options["metadata"]["Name"] = storable(names[position])
                tiff.write(
                    shape=(*lead, *self._shapes[level], *colour),
                    dtype=dtype,
                    tile=(_TILE, _TILE),
                    photometric="rgb" if samples > 2 else "minisblack",
                    planarconfig="contig" if samples > 1 else None,
                    iccprofile=record.icc_profile or None,
                    **options,
                )
        with tifffile.TiffFile(path, is_ome=False) as tiff:
            self._offsets = [
                [level.dataoffsets for level in (page, *(page.pages or ()))] for page in tiff.pages
            ]

    def write(self, region: tuple[slice, ...], block: Array) -> None:
        """Write a block into the tiles that it touches, at every level."""
        count = len(self.record.stored_lead)
        top, left = region[count].start, region[count + 1].start
        with self.path.open("r+b") as file:
            for place, level in product(np.ndindex(block.shape[:count]), range(len(self._shapes))):
                plane = [span.start + index for span, index in zip(region, place, strict=False)]
                offsets = self._offsets[np.ravel_multi_index((0, *plane), (1, *self.shape[:count]))]
                step, across = 2**level, -(-self._shapes[level][1] // _TILE)
                pixels = np.atleast_3d(block[place])[-top % step :: step, -left % step :: step]
                window = Window.whole(pixels.shape).shifted(-(-top // step), -(-left // step))
                for row, column, _, _ in window.binned(_TILE).tiles(1) if pixels.size else ():
                    square = Window(0, 0, _TILE, _TILE).shifted(row * _TILE, column * _TILE)
                    part, start = square.overlap(window), offsets[level][row * across + column]
                    tile = np.empty((_TILE, _TILE, pixels.shape[2]), self.dtype)
                    if part != square:
                        file.seek(start)
                        file.readinto(tile.data)
                    tile[part.within(square)] = pixels[part.within(window)]
                    file.seek(start)
                    file.write(tile.data)


def is_ome_name(path: Path) -> bool:
    """Whether a name ends like ``.ome.tif``."""
    return path.stem.lower().endswith(".ome")


def _imagej(record: Record) -> dict[str, Any]:
    found = record.calibration
    entries: dict[str, Any] = {"Info": record.to_json()}
    for axis, key in (("X", "unit"), ("Y", "yunit"), ("Z", "zunit"), ("T", "tunit")):
        unit = unit_symbol(found.units.get(axis))
        if unit and (axis == "X" or unit != unit_symbol(found.units.get("X"))):
            entries[key] = {"µm": "micron", "µs": "us", "Å": "\\u00C5"}.get(unit, unit)
    for axis, key in (("Z", "spacing"), ("T", "finterval")):
        if axis in found.scale:
            entries[key] = float(found.scale[axis])
    steps = {axis: abs(found.scale.get(axis, 1.0)) or 1.0 for axis in "XY"}
    for axis, step in steps.items():
        if found.translate.get(axis):
            entries[f"{axis.lower()}origin"] = -float(found.translate[axis]) / step
    names, colors = record.channels
    if names:
        entries["Labels"] = [*names] * record.size("TZ")
    if colors:
        ramp = np.arange(256) / 255
        tables = [np.outer(list(bytes.fromhex(color[1:])), ramp) for color in colors]
        entries |= {
            "LUTs": [table.round().astype(np.uint8) for table in tables],
            "mode": "composite",
        }
    # A TIFF ratio has 32 bits on either side.
    fits = all(1e-9 < step < 1e9 for step in steps.values())
    return {"metadata": entries, "resolution": (1 / steps["X"], 1 / steps["Y"]) if fits else None}


def _ome(record: Record, position: int) -> dict[str, Any]:
    found = record.calibration_at(position)
    entries: dict[str, Any] = {}
    planes: dict[str, Any] = {}
    is_recorded = record.size("Z") > 1 and not record.is_flattened
    for axis in "ZYXT":
        unit = unit_symbol(found.units.get(axis))
        if unit not in (TIMES if axis == "T" else LENGTHS):
            continue
        key = "TimeIncrement" if axis == "T" else f"PhysicalSize{axis}"
        unit = "in" if unit == "inch" else unit
        entries |= {key: abs(float(found.scale.get(axis, 1.0))), f"{key}Unit": unit}
        if axis in "YX" and axis in found.translate:
            positions = np.full(record.size("TZC"), float(found.translate[axis]))
        elif axis == "Z" and is_recorded and (found.z_positions or "Z" in found.translate):
            depths = physical_height(np.arange(record.size("Z"), dtype=float), found)
            positions = np.tile(depths.repeat(record.size("C")), record.size("T"))
        else:
            continue
        planes[f"Position{axis}"] = positions.tolist()
        planes[f"Position{axis}Unit"] = [unit] * len(positions)
    names, colors = record.channels
    channels: dict[str, Any] = {}
    if names:
        channels["Name"] = [*names]
    if colors:
        channels["Color"] = [
            int.from_bytes(bytes.fromhex(f"{c[1:]}ff"), signed=True) for c in colors
        ]
    parts = {"Channel": channels, "Plane": planes}
    return {"metadata": entries | {name: part for name, part in parts.items() if part}}
