"""Leica LIF. Each image, and each tile of a tile scan, is a series."""

from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from liffile import LifFile

from ...core.base.arrays import Array
from ...core.base.errors import FusionError
from ...core.base.window import Window
from ...core.stack.calibration import Calibration
from ..units import calibrate, micrometres, planes_z, stage_at, with_z_positions
from .base import LACKING, Source, all_planes, check_size, damaged, in_zero_tail, missing_planes

# Besides these there are wavelengths, rotation and repeats.
_LETTERS = dict(zip(range(1, 12), "XYZTEANQFML", strict=True))
_COLORS = {
    **{"red": "#ff0000", "green": "#00ff00", "blue": "#0000ff", "gray": "#ffffff"},
    **{"cyan": "#00ffff", "magenta": "#ff00ff", "yellow": "#ffff00"},
}


class _Axis(NamedTuple):
    size: int
    stride: int
    origin: float = 0.0
    length: float = 0.0
    unit: str = ""


@dataclass(kw_only=True, eq=False)
class LifSource(Source):
    """Uncompressed pixels, at the `starts` and `strides` in bytes that the file's header gives.

    liffile's own frames skew colour rows that are padded, and cannot be read by windows.
    """

    starts: Array
    strides: tuple[int, int]

    def _read(self, plane: int, window: Window) -> Array:
        file = np.memmap(self.path, mode="r")
        samples = [
            np.ndarray(self.plane_shape[:2], self.dtype, file, start, self.strides)[window.slices]
            for start in self.starts[plane]
        ]
        return np.stack(samples, axis=-1).reshape(window.shape + self.plane_shape[2:])


def open_file(path: Path) -> list[Source]:
    """Describe each image that has rows and columns, unlike lifetime data and line scans."""
    with LifFile(path) as file:
        sources = [s for image in file.images if not image.is_flim for s in _tiles(path, image)]
    if not sources:
        raise FusionError(f"{path} is a LIF file with no picture in it. Export one as OME-TIFF.")
    return sources


def _tiles(path: Path, image: Any) -> list[Source]:
    description = image.xml_element.find("Data/Image/ImageDescription")
    axes = {
        _LETTERS[int(entry.get("DimID"))]: _Axis(
            int(entry.get("NumberOfElements")),
            int(entry.get("BytesInc")),
            float(entry.get("Origin")),
            float(entry.get("Length")),
            entry.get("Unit"),
        )
        for entry in description.findall("Dimensions/DimensionDescription")
        if int(entry.get("NumberOfElements")) > 1
    }
    if not ({"Y", "X"} <= set(axes) and image.memory_block.size):
        return []
    channels = description.findall("Channels/ChannelDescription")
    # The tags 1, 2 and 3 are the red, green and blue of a colour camera.
    is_color = sorted(channel.get("ChannelTag") for channel in channels) == ["1", "2", "3"]
    if is_color:
        channels.sort(key=lambda channel: channel.get("ChannelTag"))
    calibration = _calibration(axes, [] if is_color else channels)
    depth = axes.get("Z", _Axis(1, 0)).size
    rows, columns, tiles = axes.pop("Y"), axes.pop("X"), axes.pop("M", _Axis(1, 0))
    check_size(path, rows.size, columns.size, tiles.size * prod(a.size for a in axes.values()))
    if image.memory_block.offset + image.memory_block.size > path.stat().st_size:
        raise damaged(path, f"the pixels of {image.path} end early")
    offsets = {letter: np.arange(axis.size) * axis.stride for letter, axis in axes.items()}
    of_channels = np.array([int(channel.get("BytesInc")) for channel in channels])
    if len(channels) > 1 and not is_color:
        offsets["C"], of_channels = of_channels, np.zeros(1, int)
    lead = sorted(offsets, key="TCZ".find)
    starts = sum(np.ix_(*(offsets[letter] for letter in lead), of_channels))
    starts = np.reshape(starts, (-1, len(of_channels)))
    shape = tuple(len(offsets[letter]) for letter in lead)
    extent = (
        (rows.size - 1) * rows.stride + (columns.size - 1) * columns.stride + image.dtype.itemsize
    )
    ends = starts.max(axis=1).reshape(shape) + extent
    ends = np.add.outer(np.arange(tiles.size) * tiles.stride, ends)
    # An acquisition that was stopped lists all that was planned.
    all_lacking = ends > image.memory_block.size
    if depth > 1:
        all_lacking |= in_zero_tail(path, ends + image.memory_block.offset, extent, len(channels))
    sources: list[Source] = []
    for tile, placed in enumerate(_placed(image, calibration, tiles.size, depth)):
        own, lacking = starts + tile * tiles.stride, all_lacking[tile, ...]
        sources.append(
            LifSource(
                path=path,
                name=f"{image.path}/Tile {tile + 1}" if tiles.size > 1 else image.path,
                lead_axes="".join(lead),
                lead_shape=shape,
                plane_shape=(rows.size, columns.size, *(3,) * is_color),
                dtype=image.dtype,
                piece=(1, 1),
                stored=np.where(lacking, LACKING, all_planes(shape)),
                calibration=placed,
                warnings=missing_planes(path, "".join(lead), lacking),
                starts=own + image.memory_block.offset,
                strides=(rows.stride, columns.stride),
            )
        )
    return sources


def _placed(image: Any, found: Calibration, count: int, depth: int) -> list[Calibration]:
    """Each tile's calibration. The Z axis is that of the first, and a focus map moves the rest."""
    tiles = image.xml_element.findall("Data/Image/Attachment[@Name='TileScanInfo']/Tile")
    if len(tiles) < count:
        stage = image.xml_element.find("Data/Image/Attachment//*[@StagePosX]")
        if stage is None or count > 1:
            return [found] * count
        return [
            replace(
                found, stage_positions=stage_at(stage.get("StagePosY"), stage.get("StagePosX"), "m")
            )
        ]
    placed, first = [], micrometres(tiles[0].get("PosZ"), "m") or 0.0
    for tile in tiles[:count]:
        own = replace(found, stage_positions=stage_at(tile.get("PosY"), tile.get("PosX"), "m"))
        lift = (micrometres(tile.get("PosZ"), "m") or 0.0) - first
        placed.append(
            own.with_z_positions(planes_z(own, depth) + lift) if "Z" in own.scale else own
        )
    return placed


def _calibration(axes: dict[str, _Axis], channels: list[Any]) -> Calibration:
    """An axis's length runs from its first sample to its last, and is negative if Z descends."""
    steps: dict[str, tuple[object, object]] = {}
    for letter, axis in axes.items():
        if letter in "TZYX" and axis.unit in ("m", "s"):
            factor, unit = (1e6, "µm") if axis.unit == "m" else (1, "s")
            steps[letter] = (axis.length * factor / (axis.size - 1), unit)
    tables = tuple(channel.get("LUTName", "") for channel in channels)
    colors = tuple(_COLORS.get(table.lower(), "") for table in tables)
    found = calibrate(
        steps,
        channel_names=tables if all(tables) and len(set(tables)) == len(tables) else (),
        channel_colors=colors if all(colors) else (),
    )
    z = axes.get("Z", _Axis(1, 0))
    return with_z_positions(found, np.linspace(z.origin, z.origin + z.length, z.size), z.unit)
