"""Zeiss CZI. Each scene is a series, and the tiles of a mosaic are put together."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from ...core.base.arrays import Array
from ...core.base.errors import FusionError
from ...core.base.window import Window
from ...core.stack.calibration import Calibration
from ..units import calibrate, finite, with_z_positions
from .base import SharedReader, Source, check_size, library_errors, missing_planes

_PIXEL_TYPES = {
    "Gray8": ("u1", 1),
    "Gray16": ("u2", 1),
    "Gray32Float": ("f4", 1),
    "Bgr24": ("u1", 3),
    "Bgr48": ("u2", 3),
    "Bgr96Float": ("f4", 3),
}
_DIMENSIONS = "Metadata/Information/Image/Dimensions"


class Block(NamedTuple):
    """A tile of one plane. `place` has its index on each axis other than Y, X and the scene."""

    scene: int | None
    place: dict[str, int]
    area: Window
    is_reduced: bool
    dtype: np.dtype[Any]
    samples: int


class _PylibCzi:
    def __init__(self, file: Any) -> None:
        self._file = file

    def xml(self) -> str:
        return self._file.raw_metadata

    def blocks(self) -> list[Block]:
        found = []

        def add(_number: int, info: Any) -> bool:
            place, box = info.coordinate.to_dict(), info.logicalRect
            area = Window(box.y, box.x, box.y + box.h, box.x + box.w)
            dtype, samples = _PIXEL_TYPES[info.pixelType.name]
            reduced = info.physicalSize.w < box.w
            found.append(
                Block(place.pop("S", None), place, area, reduced, np.dtype(dtype), samples)
            )
            return True

        self._file.enumerate_subblocks(add)
        return found

    def read(self, scene: int | None, place: dict[str, int], area: Window) -> Array:
        roi = (area.left, area.top, *area.shape[::-1])
        return self._file.read(roi, place, scene)[..., ::-1]  # blue is stored first


class _Czifile:
    def __init__(self, file: Any) -> None:
        self._file = file
        self._entries = defaultdict(list)
        for entry, block in zip(file.filtered_subblock_directory, self.blocks(), strict=True):
            self._entries[block.scene, *sorted(block.place.items())].append(entry)

    def xml(self) -> str:
        return self._file.metadata()

    def blocks(self) -> list[Block]:
        found = []
        for entry in self._file.filtered_subblock_directory:
            start, size = (
                dict(zip(entry.dims, v, strict=True)) for v in (entry.start, entry.shape)
            )
            area = Window(0, 0, size["Y"], size["X"]).shifted(start["Y"], start["X"])
            place = {axis: index for axis, index in start.items() if axis not in "YXS"}
            scene = None if entry.scene_index < 0 else entry.scene_index
            found.append(Block(scene, place, area, False, entry.dtype, size["S"]))
        return found

    def read(self, scene: int | None, place: dict[str, int], area: Window) -> Array:
        from czifile import CziImage

        entries = tuple(self._entries[scene, *sorted(place.items())])
        image = CziImage(self._file, entries, roi=(area.left, area.top, *area.shape[::-1]))
        return image.asarray(maxworkers=1)


@contextmanager
def open_czi(path: Path) -> Iterator[_PylibCzi | _Czifile]:
    """Open a file with whichever library is installed."""
    if find_spec("pylibCZIrw"):
        from pylibCZIrw import czi

        with czi.open_czi(str(path)) as file:
            yield _PylibCzi(file)
    else:
        from czifile import CziFile

        with CziFile(path) as file:
            yield _Czifile(file)


@dataclass(kw_only=True, eq=False)
class CziSource(Source):
    """A scene. `places` holds each plane's indexes in the file, or None if it was not recorded."""

    reader: SharedReader
    scene: int | None
    places: list[dict[str, int] | None]
    corner: tuple[int, int]

    def _read(self, plane: int, window: Window) -> Array:
        shape = window.shape + self.plane_shape[2:]
        if (place := self.places[plane]) is None:
            return np.zeros(shape, self.dtype)
        with library_errors(self.path), self.reader.use() as file:
            return file.read(self.scene, place, window.shifted(*self.corner)).reshape(shape)


def open_file(path: Path) -> list[Source]:
    """Describe each scene from the tiles that it really has, since scenes can differ in depth."""
    with open_czi(path) as file:
        blocks, root = file.blocks(), ElementTree.fromstring(file.xml() or "<ImageDocument/>")
    scenes = defaultdict(list)
    for block in [block for block in blocks if not block.is_reduced] or blocks:
        scenes[block.scene].append(block)
    check_size(path, 1, 1, len(scenes))
    reader = SharedReader(open_czi, path)
    order = sorted(scenes, key=lambda scene: scene or 0)
    return [_scene(path, reader, scenes[scene], root, len(scenes) == 1) for scene in order]


def _scene(
    path: Path, reader: SharedReader, blocks: list[Block], root: ElementTree.Element, alone: bool
) -> Source:
    first = blocks[0]
    if len({(block.dtype, block.samples) for block in blocks}) > 1:
        raise FusionError(
            f"The channels of {path} differ in pixel type. Save them to separate CZI files."
        )
    tops, lefts, bottoms, rights = zip(*(block.area for block in blocks), strict=True)
    area = Window(min(tops), min(lefts), max(bottoms), max(rights))
    steps = {axis: sorted({block.place.get(axis, 0) for block in blocks}) for axis in first.place}
    axes = "".join(sorted((axis for axis in steps if len(steps[axis]) > 1), key="TCZ".find))
    shape = tuple(len(steps[axis]) for axis in axes)
    check_size(path, *area.shape, prod(shape))
    places = _places(blocks, {axis: steps[axis] for axis in axes})
    scene = root.find(f"{_DIMENSIONS}/S/Scenes/Scene[@Index='{first.scene}']")
    return CziSource(
        path=path,
        name="" if scene is None else _name(scene),
        lead_axes=axes,
        lead_shape=shape,
        plane_shape=area.shape + (first.samples,) * (first.samples > 1),
        dtype=first.dtype,
        piece=first.area.shape,
        calibration=_calibration(root, steps, alone),
        warnings=missing_planes(path, places.count(None), len(places)),
        reader=reader,
        scene=first.scene,
        places=places,
        corner=(area.top, area.left),
    )


def _places(blocks: list[Block], steps: dict[str, list[int]]) -> list[dict[str, int] | None]:
    """The planes in C order. A channel that was taken at one depth shows that plane at all."""
    columns: dict[tuple[int, ...], dict[int, dict[str, int]]] = defaultdict(dict)
    depths = defaultdict(set)
    for block in blocks:
        column = tuple(block.place.get(axis, 0) for axis in steps if axis != "Z")
        columns[column][block.place.get("Z", 0)] = block.place
        depths[block.place.get("C")].add(block.place.get("Z", 0))
    only = {channel: min(zs) for channel, zs in depths.items() if len(zs) == 1}
    places = []
    for indexes in product(*steps.values()):
        place = blocks[0].place | dict(zip(steps, indexes, strict=True))
        planes = columns[tuple(place[axis] for axis in steps if axis != "Z")]
        places.append(planes.get(only.get(place.get("C"), place.get("Z", 0))))
    return places


def _name(scene: ElementTree.Element) -> str:
    well = scene.find("Shape[@Name]")
    return "_".join(filter(None, [None if well is None else well.get("Name"), scene.get("Name")]))


def _calibration(
    root: ElementTree.Element, steps: dict[str, list[int]], alone: bool
) -> Calibration:
    def number(path: str) -> float:
        return finite(root.findtext(path)) or 0.0

    sizes: dict[str, tuple[object, object]] = {
        axis: (number(f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value") * 1e6, "µm")
        for axis in "ZYX"
    }
    sizes["T"] = (number(f"{_DIMENSIONS}/T/Positions/Interval/Increment"), "s")
    listed = root.findall(f"{_DIMENSIONS}/Channels/Channel")
    shown = root.findall("Metadata/DisplaySetting/Channels/Channel")
    used = steps.get("C", [0])
    names = [channel.get("Name", "") for c, channel in enumerate(listed or shown) if c in used]
    colors = [channel.findtext("Color", "") for c, channel in enumerate(shown) if c in used]
    found = calibrate(
        {axis: (float(f"{size:.15g}"), unit) for axis, (size, unit) in sizes.items()},
        channel_names=tuple(names) if all(names) else (),
        channel_colors=tuple(f"#{c[-6:].lower()}" for c in colors) if all(colors) else (),
    )
    offsets = root.findtext(f"{_DIMENSIONS}/Z/Positions/List/Offsets", "").split()
    start, step = (
        number(f"{_DIMENSIONS}/Z/Positions/Interval/{n}") for n in ("Start", "Increment")
    )
    planes = steps.get("Z", [0])
    if len(offsets) > planes[-1]:
        positions = np.array([finite(offsets[z]) for z in planes], float)
    else:
        positions = start + step * np.array(planes, float)
    # The file's starting position is that of its first scene only.
    origin = number(f"{_DIMENSIONS}/Z/StartPosition") if alone else -positions[0]
    return with_z_positions(found, origin + positions, None)
