"""OME-Zarr images at full resolution, and plain Zarr arrays."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from ...core.base.arrays import Array
from ...core.base.errors import FusionError
from ...core.base.window import Window
from ...core.stack.calibration import Calibration
from ..record import KEY, parse_record, still_describes
from ..units import calibrate, stage_at
from .base import (
    LACKING,
    UNNAMED,
    ChunkedSource,
    Source,
    all_planes,
    check_piece,
    check_size,
    missing_planes,
    wrap_array,
)

_LETTER_OF_TYPE = {"time": "T", "channel": "C", "fov": "P", "position": "P"}


@dataclass(kw_only=True, eq=False)
class _Positions(Source):
    """A result of ours that has an image for each position."""

    images: list[ChunkedSource]

    def _read(self, plane: int, window: Window) -> Array:
        position, plane = divmod(plane, math.prod(self.images[0].lead_shape))
        return self.images[position].read(plane, window)


def open_zarr(path: Path) -> list[Source]:
    """Read the metadata of a Zarr image, or of each image in a plate or other group."""
    if len(images := images_inside(path) or [path]) == 1:
        return [_open_image(images[0])]
    sources = [replace(_open_image(i), name=i.relative_to(path).as_posix()) for i in images]
    record = parse_record(zarr.open(path.absolute(), mode="r").attrs.get(KEY), path)
    if not record or math.prod(record.shape) != sum(s.array.size for s in sources):
        return [*sources]
    first = sources[0]
    return [
        _Positions(
            path=path,
            lead_axes="P" + first.lead_axes,
            lead_shape=(len(sources), *first.lead_shape),
            plane_shape=first.plane_shape,
            dtype=first.dtype,
            piece=first.piece,
            calibration=record.calibration,
            record=record,
            has_holes=any(source.masked for source in sources),
            warnings=tuple(doubt for source in sources for doubt in source.warnings),
            images=sources,
        )
    ]


def _open_image(path: Path) -> ChunkedSource:
    node: Any = zarr.open(path.absolute(), mode="r")
    if "multiscales" not in _ome(node):
        if not isinstance(node, zarr.Array):
            raise FusionError(f"{path} is a Zarr group with no image in it.")
        array, axes, calibration = node, _plain_axes(node), Calibration()
    else:
        multiscale = _ome(node)["multiscales"][0]
        version = str(_ome(node).get("version") or multiscale.get("version") or "0.5")
        if not re.match(r"0\.[1-5]\b", version):
            raise FusionError(
                f"{path} is OME-Zarr {version}, and versions up to 0.5 can be read. Save it as "
                "OME-Zarr 0.5 or as OME-TIFF."
            )
        # Squid describes an array in its own attributes, with no group around it.
        array = node if isinstance(node, zarr.Array) else node[multiscale["datasets"][0]["path"]]
        axes, calibration = _describe(multiscale, _ome(node).get("omero") or {}, array.shape)
    if array.ndim < 2 or array.ndim != len(axes) or array.dtype.kind not in "buif":
        raise FusionError(f"{path} is not an image: it holds {array.shape} {array.dtype}.")
    record = parse_record(node.attrs.get(KEY), path)
    if record and still_describes(record, array.shape, calibration):
        calibration = record.calibration
        if record.size("S") > 1:
            axes = axes.replace("C", "S")
    source = wrap_array(
        array, axes, array.chunks, path=path, calibration=calibration, record=record
    )
    check_size(path, source.plane_shape[0], source.plane_shape[1], math.prod(source.lead_shape))
    check_piece(path, *array.chunks)
    is_stack = {"Z", UNNAMED} & {*source.lead_axes} and not (record and record.provenance)
    if is_stack and (lacking := _unwritten(source)).any():
        source.stored = np.where(lacking, LACKING, all_planes(source.lead_shape))
        source.warnings = missing_planes(path, source.lead_axes, lacking)
    return source


def _unwritten(source: ChunkedSource) -> Array:
    """The planes of which no chunk is stored, which zarr would read as its fill value."""
    array, lead = source.array, source.order[: len(source.lead_shape)]
    folder, sides = Path(array.store.root, array.path), array.shards or array.chunks
    written = np.ones([-(-array.shape[axis] // sides[axis]) for axis in lead], bool)

    def first_chunk(place: tuple[int, ...]) -> Path:
        index = dict(zip(lead, place, strict=True))
        key = tuple(index.get(axis, 0) for axis in range(array.ndim))
        return folder / array.metadata.encode_chunk_key(key)

    if not all(first_chunk(place).exists() for place in np.ndindex(written.shape)):
        written[...] = False
        for file in folder.rglob("*[0-9]"):
            key = re.findall(r"\d+", file.relative_to(folder).as_posix())
            if len(key) == array.ndim:
                written[*(slice(int(key[axis]), int(key[axis]) + 1) for axis in lead)] = True
    lacking = ~written[np.ix_(*(np.arange(array.shape[axis]) // sides[axis] for axis in lead))]
    if (
        "C" in source.lead_axes and not lacking.all()
    ):  # a channel that is black has no chunks either
        others = tuple(n for n, axis in enumerate(source.lead_axes) if axis != "C")
        lacking &= ~lacking.all(axis=others, keepdims=True)
    return lacking


def images_inside(path: Path) -> list[Path]:
    """The images of a plate or other group of several; none for a Zarr that is one image."""
    node: Any = zarr.open(path.absolute(), mode="r")
    if isinstance(node, zarr.Array) or "multiscales" in _ome(node):
        return []
    names = sorted(node.keys(), key=lambda name: (len(name), name))  # well 2 precedes well 10
    members = [path / name for name in names if name not in ("OME", "labels")]
    found: list[Path] = []
    for member in members:
        child = node[member.name]
        is_image = isinstance(child, zarr.Array) or "multiscales" in _ome(child)
        found += [member] if is_image else images_inside(member)
    return found


def _ome(group: Any) -> Any:
    """Version 0.5 keeps under "ome" what earlier ones keep at the top."""
    return group.attrs.get("ome", group.attrs)


def _plain_axes(array: Any) -> str:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    letters = [str(name).upper() for name in names or ()]
    if {"Y", "X"} <= set(letters):
        return "".join(letter if len(letter) == 1 else UNNAMED for letter in letters)
    plane = "YXS" if array.ndim > 2 and array.shape[-1] in (3, 4) else "YX"
    return plane.rjust(array.ndim, UNNAMED)


def _describe(
    multiscale: dict[str, Any], omero: dict[str, Any], shape: tuple[int, ...]
) -> tuple[str, Calibration]:
    entries = [
        {"name": entry} if isinstance(entry, str) else entry
        for entry in multiscale.get("axes", "tczyx")
    ]
    space = list("ZYX"[-sum(entry.get("type") == "space" for entry in entries) :])
    named = {"y", "x"} <= {entry["name"].lower() for entry in entries}
    axes = ""
    for entry in entries:
        name, kind = entry["name"].upper(), entry.get("type", "")
        if kind == "space" and not (named and name in space):
            axes += "Z" if named else space.pop(0)
        else:
            axes += _LETTER_OF_TYPE.get(kind, name if name in set("TCZYXP") else UNNAMED)
    scale, shift = np.ones(len(axes)), np.zeros(len(axes))
    is_placed = False
    for owner in (multiscale["datasets"][0], multiscale):
        for step in owner.get("coordinateTransformations") or ():
            factor, is_placed = step.get("scale", 1.0), is_placed or "translation" in step
            scale, shift = scale * factor, shift * factor + step.get("translation", 0.0)
    channels = omero.get("channels") or ()
    names = tuple(str(channel.get("label") or "") for channel in channels)
    colors = tuple(str(channel.get("color") or "").lstrip("#").lower() for channel in channels)
    units = {axis: entry.get("unit") for axis, entry in zip(axes, entries, strict=True)}
    corner = dict(zip(axes, shift, strict=True)) if is_placed and units.get("X") else {}
    return axes, calibrate(
        {axis: (step, units[axis]) for axis, step in zip(axes, scale, strict=True)},
        dict(zip(axes, shape, strict=False)).get("Z", 1),
        stage_positions=stage_at(corner.get("Y"), corner.get("X"), units.get("X")),
        translate={axis: float(start) for axis, start in zip(axes, shift, strict=True) if start},
        channel_names=names if all(names) else (),
        channel_colors=tuple(f"#{c}" for c in colors) if all(len(c) == 6 for c in colors) else (),
    )
