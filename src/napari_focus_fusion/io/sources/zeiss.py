"""Zeiss CZI. Each scene is a series, with its tiles pasted together or as a series each.

A CZI is a directory of subblocks, each one tile of one plane. Zeiss's pylibCZIrw can only paste
them, and does not say where the focus stood, so the directory is read here. imagecodecs decodes
the pixels, and the tests compare them with pylibCZIrw's.
"""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from io import BufferedReader
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from xml.etree import ElementTree

import imagecodecs
import numpy as np

from ...core.base.arrays import Array
from ...core.base.errors import FusionError
from ...core.base.window import Window
from ...core.stack.calibration import Calibration
from ..units import calibrate, finite, stage_at, with_z_positions
from .base import (
    LACKING,
    Source,
    arranged,
    check_piece,
    check_size,
    damaged,
    missing_planes,
    with_flat_channels,
)

_DIMENSIONS = "Metadata/Information/Image/Dimensions"
_PIXEL_TYPES = {
    **{0: ("u1", 1), 1: ("u2", 1), 2: ("f4", 1), 12: ("i4", 1), 13: ("f8", 1)},
    **{3: ("u1", 3), 4: ("u2", 3), 8: ("f4", 3)},
}
_RAW, _JPEG, _LZW, _JPEG_XR, _ZSTD, _ZSTD_WITH_HEADER = 0, 1, 2, 4, 5, 6
_SEGMENT_HEADER = 32


class Subblock(NamedTuple):
    """A tile of one plane.

    `place` has its index on each axis but Y, X, the scene and the tile. `area` is what it covers
    of the scene, and `shape` the rows and columns that it stores for that.
    """

    offset: int
    scene: int
    tile: int
    place: dict[str, int]
    area: Window
    shape: tuple[int, int]
    pixel_type: int
    compression: int


@dataclass(kw_only=True, eq=False)
class CziSource(Source):
    """A scene or a tile. `planes` has the subblocks of each plane, placed within it.

    `covered` holds the areas that a plane should have.
    """

    planes: list[list[Subblock]]
    covered: list[Window]

    def _read(self, plane: int, window: Window) -> Array:
        parts = [(block, block.area.overlap(window)) for block in self.planes[plane]]
        parts = [(block, part) for block, part in parts if min(part.shape) > 0]
        with self.path.open("rb") as file:
            if len(parts) == 1 and parts[0][1] == window:
                return _pixels(file, *parts[0])
            pixels = np.zeros(window.shape + self.plane_shape[2:], self.dtype)
            for block, part in parts:
                pixels[part.within(window)] = _pixels(file, block, part)
        if not self.has_holes:
            return pixels
        holes = np.zeros(pixels.shape, bool)
        for part in (area.overlap(window) for area in self.covered):
            holes[part.within(window)] |= min(part.shape) > 0
        for _, part in parts:
            holes[part.within(window)] = False
        return np.ma.masked_array(pixels, holes)


def open_file(path: Path, *, tiles: bool = False) -> list[Source]:
    """Describe each scene from the subblocks that it has, since scenes can differ in depth."""
    with path.open("rb") as file:
        blocks, root = _contents(file, path)
        scenes = defaultdict(list)
        for block in blocks:
            scenes[block.scene].append(block)
        return [
            source
            for _, own in sorted(scenes.items())
            for source in _scene(path, file, root, own, tiles=tiles, is_only=len(scenes) == 1)
        ]


def open_tiles(path: Path) -> list[Source]:
    """Describe each tile of each scene."""
    return open_file(path, tiles=True)


def _scene(
    path: Path,
    file: BinaryIO,
    root: ElementTree.Element,
    blocks: list[Subblock],
    *,
    tiles: bool,
    is_only: bool,
) -> Iterator[Source]:
    described = root.find(f"{_DIMENSIONS}/S/Scenes/Scene[@Index='{blocks[0].scene}']")
    scene = ElementTree.Element("Scene") if described is None else described
    found, parts, whole = _calibration(root, blocks), _tiles(blocks), _bounds(blocks)
    # Subblocks of several sizes are the pieces of a picture that was stitched already.
    apart = tiles and len(parts) > 1 and len({block.area.shape for block in blocks}) == 1
    groups = [parts]
    if apart:  # A tile is the camera's frame, wherever the stage had drifted.
        groups = [[[block._replace(area=part[0].area) for block in part]] for part in parts]
    for count, group in enumerate(groups, 1):
        area = group[0][0].area if apart else whole
        stage = _stage(scene, found, area, whole, is_alone=is_only and not apart)
        yield replace(
            _source(path, group),
            name="/".join(filter(None, [_name(scene), f"Tile {count}" * apart])),
            calibration=replace(_with_z(found, root, file, group, is_only), stage_positions=stage),
        )


def _contents(file: BinaryIO, path: Path) -> tuple[list[Subblock], ElementTree.Element]:
    """The subblocks at full resolution, and the XML that describes them."""
    _seek_segment(file, 0, "ZISRAWFILE")
    directory, metadata = struct.unpack("<52x2q", file.read(68))
    _seek_segment(file, directory, "ZISRAWDIRECTORY")
    (count,) = struct.unpack("<i124x", file.read(128))
    check_size(path, 1, 1, count)
    blocks = [_entry(file) for _ in range(count)]
    zooms = [prod(block.shape) / prod(block.area.shape) for block in blocks]
    finest = min(max(zooms), 1)  # the others are a pyramid's
    blocks = [block for block, zoom in zip(blocks, zooms, strict=True) if zoom > 0.99 * finest]
    if not metadata:
        return blocks, ElementTree.Element("ImageDocument")
    _seek_segment(file, metadata, "ZISRAWMETADATA")
    (size,) = struct.unpack("<i252x", file.read(256))
    return blocks, ElementTree.fromstring(file.read(size).rstrip(b"\0") or b"<ImageDocument/>")


def _seek_segment(file: BinaryIO, offset: int, kind: str) -> None:
    file.seek(offset)
    if not file.read(_SEGMENT_HEADER).startswith(kind.encode()):
        raise ValueError(f"it lacks a {kind} segment, and may be incomplete")


def _entry(file: BinaryIO) -> Subblock:
    pixel_type, offset, part, compression, count = struct.unpack("<2xiqii6xi", file.read(32))
    if part:
        raise ValueError("it is spread over several files")
    axes = {
        name.rstrip(b"\0").decode(): numbers
        for name, *numbers in struct.iter_unpack("<4sii4xi", file.read(20 * count))
    }
    (top, rows, high), (left, columns, wide) = axes.pop("Y"), axes.pop("X")
    area, shape = Window(top, left, top + rows, left + columns), (high or rows, wide or columns)
    if any(size > 1 for _, size, _ in axes.values()):
        raise ValueError("its subblocks hold several planes each")
    place = {axis: start for axis, (start, _, _) in axes.items()}
    scene, tile = place.pop("S", 0), place.pop("M", 0)
    return Subblock(offset, scene, tile, place, area, shape, pixel_type, compression)


def _open_subblock(file: BinaryIO, block: Subblock) -> tuple[int, int]:
    """Go to a subblock's XML, which its pixels follow. Returns the bytes of both."""
    _seek_segment(file, block.offset, "ZISRAWSUBBLOCK")
    notes, size, axes = struct.unpack("<i4xq28xi", file.read(48))
    file.seek(block.offset + _SEGMENT_HEADER + max(256, 48 + 20 * axes))
    return notes, size


def _pixels(file: BufferedReader, block: Subblock, part: Window) -> Array:
    """A part of a subblock's area, with red first."""
    notes, size = _open_subblock(file, block)
    kind, samples = _PIXEL_TYPES[block.pixel_type]
    dtype, shape = np.dtype(f"<{kind}"), (*block.shape, samples)
    file.seek(notes, 1)
    rows, columns = part.within(block.area)
    is_whole = block.shape == block.area.shape
    if block.compression == _RAW:
        first, last, _ = (rows if is_whole else slice(None)).indices(block.shape[0])
        pixels = np.empty((last - first, *shape[1:]), dtype)
        file.seek(first * pixels[0].nbytes, 1)
        if file.readinto(pixels.data) < pixels.nbytes or size < last * pixels[0].nbytes:
            raise ValueError("its pixels end early")
        if is_whole:
            return pixels[:, columns, slice(None, None, -1) if samples > 1 else 0]
        pixels = pixels[..., ::-1]
    elif block.compression in (_JPEG, _JPEG_XR):
        decode = (
            imagecodecs.jpeg_decode if block.compression == _JPEG else imagecodecs.jpegxr_decode
        )
        pixels = np.atleast_3d(decode(file.read(size)))
    else:
        data = _unpacked(file.read(size), block.compression, dtype.itemsize * prod(shape))
        pixels = np.frombuffer(data, dtype).reshape(shape)[..., ::-1]
    if pixels.shape[:2] != block.area.shape:  # it is stored at another resolution
        for axis, span in enumerate((rows, columns)):
            centres = np.arange(span.start, span.stop) + 0.5
            pixels = pixels.take(
                (centres * pixels.shape[axis] / block.area.shape[axis]).astype(int), axis
            )
    else:
        pixels = pixels[rows, columns]
    return pixels if samples > 1 else pixels[..., 0]


def _unpacked(data: bytes, compression: int, size: int) -> Any:
    if compression == _LZW:
        return imagecodecs.lzw_decode(data, out=size)
    header = data[: data[0]] if compression == _ZSTD_WITH_HEADER else b""
    unpacked = imagecodecs.zstd_decode(data[len(header) :], out=size)
    if header[1:] == b"\1\1":  # the low bytes of all samples precede the high ones
        low, high = np.frombuffer(unpacked, np.uint8).reshape(2, -1)
        samples = np.left_shift(high, 8, dtype="<u2")
        return np.bitwise_or(samples, low, out=samples)
    return unpacked


def _bounds(blocks: list[Subblock]) -> Window:
    tops, lefts, bottoms, rights = zip(*(block.area for block in blocks), strict=True)
    return Window(min(tops), min(lefts), max(bottoms), max(rights))


def _tiles(blocks: list[Subblock]) -> list[list[Subblock]]:
    """The subblocks of each tile: by its number, unless a writer has counted anew in each plane."""
    blocks = sorted(blocks, key=lambda block: block.tile)
    areas = {block.tile: block.area for block in blocks}
    numbered = all(
        abs(a - b) < min(block.area.shape) / 4
        for block in blocks
        for a, b in zip(block.area, areas[block.tile], strict=True)
    )
    tiles = defaultdict(list)
    for block in blocks:
        tiles[block.tile if numbered else block.area].append(block)
    return list(tiles.values())


def _source(path: Path, tiles: list[list[Subblock]]) -> CziSource:
    """The tiles pasted together, later ones on top."""
    blocks = sorted((block for tile in tiles for block in tile), key=lambda block: block.tile)
    first, area = blocks[0], _bounds(blocks)
    _check_readable(path, blocks)
    planes = defaultdict(list)
    for block in blocks:
        within = block.area.shifted(-area.top, -area.left)
        planes[*(block.place.get(axis, 0) for axis in first.place)].append(
            block._replace(area=within)
        )
    labels = dict(zip(first.place, zip(*planes, strict=True), strict=True)) or {"Z": (0,)}
    axes, stored = arranged({axis: labels[axis] for axis in sorted(labels, key="TCZ".find)})
    stored = with_flat_channels(axes, stored)
    check_size(path, *area.shape, stored.size)
    counts = np.array([len(own) for own in planes.values()])
    partial = (counts < len(tiles))[stored] & (stored != LACKING)
    kind, samples = _PIXEL_TYPES[first.pixel_type]
    return CziSource(
        path=path,
        lead_axes=axes,
        lead_shape=stored.shape,
        plane_shape=area.shape + (samples,) * (samples > 1),
        dtype=np.dtype(kind),
        piece=(1, 1) if all(block.compression == _RAW for block in blocks) else first.area.shape,
        stored=stored,
        has_holes=bool(partial.any()),
        pasted_tiles=len(tiles) if len(tiles) > 1 else 0,
        warnings=missing_planes(path, axes, stored == LACKING)
        + missing_planes(path, axes, partial, "missing in some tiles"),
        planes=list(planes.values()),
        covered=[tile[0].area.shifted(-area.top, -area.left) for tile in tiles],
    )


def _check_readable(path: Path, blocks: list[Subblock]) -> None:
    if len({block.pixel_type for block in blocks}) > 1:
        raise FusionError(
            f"The channels of {path} differ in pixel type. Save them to separate CZI files."
        )
    if blocks[0].pixel_type not in _PIXEL_TYPES:
        raise ValueError(f"its pixel type, number {blocks[0].pixel_type}, cannot be read")
    known = {_RAW, _JPEG, _LZW, _JPEG_XR, _ZSTD, _ZSTD_WITH_HEADER}
    if unknown := {block.compression for block in blocks} - known:
        raise ValueError(f"its compression, number {min(unknown)}, cannot be read")
    if max(block.offset for block in blocks) >= path.stat().st_size:
        raise damaged(path, "its pixels end early")
    check_piece(path, *max((block.shape for block in blocks), key=prod))


def _name(scene: ElementTree.Element) -> str:
    well = scene.find("Shape[@Name]")
    return "_".join(filter(None, [None if well is None else well.get("Name"), scene.get("Name")]))


def _number(root: ElementTree.Element, path: str) -> float:
    return finite(root.findtext(path)) or 0.0


def _calibration(root: ElementTree.Element, blocks: list[Subblock]) -> Calibration:
    sizes = {
        axis: (_number(root, f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value") * 1e6, "µm")
        for axis in "ZYX"
    }
    sizes["T"] = (_number(root, f"{_DIMENSIONS}/T/Positions/Interval/Increment"), "s")
    used = sorted({block.place.get("C", 0) for block in blocks})

    def of_used(channels: list[ElementTree.Element]) -> list[ElementTree.Element]:
        """The XML lists either the channels that are stored, or all up to the last of them."""
        return (
            channels
            if len(channels) == len(used)
            else [channels[c] for c in used if 0 <= c < len(channels)]
        )

    shown = of_used(root.findall("Metadata/DisplaySetting/Channels/Channel"))
    listed = of_used(root.findall(f"{_DIMENSIONS}/Channels/Channel")) or shown
    names = [channel.get("Name", "") for channel in listed]
    colors = [channel.findtext("Color", "") for channel in shown]
    return calibrate(
        {axis: (float(f"{size:.15g}"), unit) for axis, (size, unit) in sizes.items()},
        channel_names=tuple(names) if all(names) else (),
        channel_colors=tuple(f"#{c[-6:].lower()}" for c in colors) if all(colors) else (),
    )


def _with_z(
    found: Calibration,
    root: ElementTree.Element,
    file: BinaryIO,
    tiles: list[list[Subblock]],
    is_only_scene: bool,
) -> Calibration:
    """Add the planes' positions: those of the plan, from where the first tile's focus stood."""
    planes = sorted({block.place.get("Z", 0) for tile in tiles for block in tile})
    offsets = root.findtext(f"{_DIMENSIONS}/Z/Positions/List/Offsets", "").split()
    step = _number(root, f"{_DIMENSIONS}/Z/Positions/Interval/Increment")
    if planes[0] >= 0 and planes[-1] < len(offsets):
        planned = np.array([finite(offsets[z]) for z in planes], float)
    else:
        planned = _number(root, f"{_DIMENSIONS}/Z/Positions/Interval/Start") + np.multiply(
            planes, step or found.scale.get("Z", 0.0)
        )
    # The file's starting position is that of its first scene only.
    planned += _number(root, f"{_DIMENSIONS}/Z/StartPosition") * is_only_scene
    columns: dict[Any, dict[int, Subblock]] = defaultdict(dict)
    for block in tiles[0]:
        place = dict(block.place)
        z = place.pop("Z", 0)
        columns[*place.values()][z] = block
    sweep = max(columns.values(), key=len)
    focus = np.array([_focus(file, sweep[z]) if z in sweep else None for z in planes], float)
    if not np.isnan(focus).all():
        planned += (focus - planned)[~np.isnan(focus)][0]
    return with_z_positions(with_z_positions(found, planned, None), focus, None)


def _focus(file: BinaryIO, block: Subblock) -> float | None:
    notes = file.read(_open_subblock(file, block)[0])
    match = re.search(rb"<FocusPosition>([^<]*)", notes)
    return finite(match[1].decode()) if match else None


def _stage(
    scene: ElementTree.Element, found: Calibration, area: Window, whole: Window, *, is_alone: bool
) -> tuple[tuple[float, float], ...]:
    """The stage position of the middle of an `area`, from that of the `whole` scene."""
    pixel = np.array([found.scale.get(axis, 1.0) for axis in "YX"])
    middle, of_scene = (np.reshape(box, (2, 2)).mean(axis=0) * pixel for box in (area, whole))
    position = scene.find("Positions/Position")
    x, _, y = scene.findtext("CenterPosition", "").partition(",")
    centre = stage_at(y, x) if position is None else stage_at(position.get("Y"), position.get("X"))
    if centre:
        return stage_at(*(middle - of_scene + centre[0]))
    return () if is_alone else stage_at(*middle)
