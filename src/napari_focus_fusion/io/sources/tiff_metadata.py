"""Calibration as OME-TIFF and the other dialects of TIFF store it."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.sax.saxutils import unescape

import numpy as np
import tifffile

from ...core.stack.calibration import Calibration
from ..record import Record, find_record
from ..units import LENGTHS, calibrate, finite, unit_symbol, with_z_positions

# Coarser resolutions in the plain tags are meant for screens and printers, not for specimens.
_FINEST_PRINT_PIXEL = 1e-5
_METRES_PER_RESOLUTION_UNIT = {2: 0.0254, 3: 1e-2, 4: 1e-3, 5: 1e-6}
_CENTIMETRE = 3
_FINEST_LIGHT_PIXEL = 0.01  # µm


class Metadata(NamedTuple):
    """What a file says about one series. `Source` explains the entries."""

    calibration: Calibration
    record: Record | None = None
    z_position: float | None = None
    is_projection: bool = False


def ome_images(tiff: Any) -> list[ElementTree.Element]:
    """The ``Image`` element of each series of an OME-TIFF; none for other files."""
    try:
        images = ElementTree.fromstring(tiff.ome_metadata or "<OME/>").findall("{*}Image")
    except ElementTree.ParseError:
        return []  # the pixels are still good
    if len(images) == len(tiff.series) or tiff.series[0].kind != "ome":
        return images
    # tifffile leaves out images whose files are all missing.
    by_name = {image.get("Name", ""): image for image in images}
    unknown = ElementTree.Element("Image")
    return [by_name.get(series.name, unknown) if series.name else unknown for series in tiff.series]


def read_metadata(
    tiff: Any, series: Any, image: ElementTree.Element | None, path: Path
) -> Metadata:
    """Read whichever dialect the file speaks. `image` is the series' OME element, if it has one."""
    page = series.keyframe
    with suppress(ElementTree.ParseError, KeyError, TypeError):  # the pixels are still good
        if image is not None:
            record = find_record(image.findtext("{*}Description"), path)
            return Metadata(read_ome_image(image), record, stage_z(image))
        if tiff.is_lsm:
            return Metadata(_lsm(tiff.lsm_metadata))
        if tiff.is_stk and not tiff.is_metaseries:
            return _stk(tiff.stk_metadata)
        if series.kind == "ndtiff":
            return Metadata(_ndtiff(path))
        if len(tiff.pages) == 1 and (entries := page.tags.valueof("MicroManagerMetadata")):
            return _micro_manager(entries)
        if tiff.is_imagej:
            entries = tiff.imagej_metadata
            return Metadata(_imagej(entries, page), find_record(entries.get("Info"), path))
        if tiff.is_metaseries:
            return _metamorph(tiff)
        if tiff.is_shaped:
            return Metadata(_plain(page), find_record(tiff.shaped_metadata[0].get("record"), path))
    return Metadata(_plain(page))


def _pixel_size(page: Any) -> dict[str, float]:
    tags = {"Y": page.tags.valueof("YResolution"), "X": page.tags.valueof("XResolution")}
    return {
        axis: ratio[1] / ratio[0]
        for axis, ratio in tags.items()
        if isinstance(ratio, tuple) and ratio[0]
    }


def _plain(page: Any) -> Calibration:
    metres = _METRES_PER_RESOLUTION_UNIT.get(page.resolutionunit, 0.0)
    sizes = {axis: size * metres for axis, size in _pixel_size(page).items()}
    return calibrate(
        {axis: (size * 1e6, "µm") for axis, size in sizes.items() if size < _FINEST_PRINT_PIXEL}
    )


def _imagej(entries: dict[str, Any], page: Any) -> Calibration:
    unit = entries.get("unit")
    steps: dict[str, tuple[object, object]] = {}
    for axis, size in _pixel_size(page).items():
        # Some programs name ImageJ's unit, but count the pixels per centimetre. Others only leave
        # that tag set, and the size tells which.
        if page.resolutionunit == _CENTIMETRE and unit_symbol(unit) == "µm":
            size *= 1e4 if size < _FINEST_LIGHT_PIXEL else 1
        steps[axis] = (size, entries.get(f"{axis.lower()}unit", unit))
    # ImageJ leaves out a spacing of 1, and so do programs that do not know the spacing.
    steps["Z"] = (entries.get("spacing"), entries.get("zunit", unit))
    steps["T"] = (entries.get("finterval"), entries.get("tunit", "s"))
    scale = calibrate(steps).scale
    origins = {axis: finite(entries.get(f"{axis.lower()}origin")) for axis in "ZYX"}
    tables = entries.get("LUTs", [])
    if len(tables) != entries.get("channels", 1) or entries.get("mode") == "grayscale":
        tables = []
    return calibrate(
        steps,
        translate={a: -origin * scale.get(a, 1.0) for a, origin in origins.items() if origin},
        channel_colors=tuple("#" + bytes(table[:, -1].tolist()).hex() for table in tables),
    )


def _lsm(entries: dict[str, Any]) -> Calibration:
    steps: dict[str, tuple[object, object]] = {
        axis: (entries[f"VoxelSize{axis}"] * 1e6, "µm")
        for axis in "ZYX"
        if entries[f"Dimension{axis}"] > 1
    }
    channels = entries.get("ChannelColors") or {}
    # A black channel is one that was hidden.
    colors = [
        bytes(rgba[:3] if any(rgba[:3]) else [255] * 3) for rgba in channels.get("Colors", ())
    ]
    return calibrate(
        steps | {"T": (entries.get("TimeIntervall"), "s")},
        channel_names=tuple(channels.get("ColorNames", ())),
        channel_colors=tuple(f"#{color.hex()}" for color in colors),
    )


def _stk(entries: dict[str, Any]) -> Metadata:
    unit = entries.get("CalibrationUnits")
    axes = "YX" if entries.get("SpatialCalibration", True) and unit_symbol(unit) else ""
    found = calibrate({axis: (entries.get(f"{axis}Calibration"), unit) for axis in axes})
    distances = np.asarray(entries.get("ZDistance", [0.0]), float)
    # Each plane has its distance from the one before, which for the first is arbitrary.
    found = with_z_positions(found, np.cumsum(distances) - distances[0], "µm")
    stage: Any = entries.get("AbsoluteZ", ()) if np.all(entries.get("AbsoluteZValid", True)) else ()
    if np.shape(stage) != distances.shape:
        return Metadata(found)
    return Metadata(with_z_positions(found, stage, "µm"), z_position=finite(stage[0]))


def _metamorph(tiff: Any) -> Metadata:
    entries = tiff.metaseries_metadata["PlaneInfo"]
    unit = entries.get("spatial-calibration-units")
    axes = "YX" if entries.get("spatial-calibration-state") else ""
    name = str(entries.get("image-name") or "").removeprefix("Copy of ")  # as exports have it
    found = calibrate(
        {axis: (entries.get(f"spatial-calibration-{axis.lower()}"), unit) for axis in axes},
        channel_names=(name,) if name else (),
    )
    if len(tiff.pages) > 1:
        texts = (tiff.pages.get(n, aspage=True).description for n in range(len(tiff.pages)))
        stage = [re.search(r'id="z-position"[^>]*\bvalue="([^"]*)"', text) for text in texts]
        found = with_z_positions(found, [match and match[1] for match in stage], "µm")
    return Metadata(
        found, None, finite(entries.get("z-position")), "Z Projection Method" in entries
    )


def _micro_manager(entries: dict[str, Any]) -> Metadata:
    """What Micro-Manager notes beside a single plane."""
    size = entries.get("PixelSizeUm", entries.get("PixelSize_um"))
    name = entries.get("Channel")
    found = calibrate(dict.fromkeys("YX", (size, "µm")), channel_names=(str(name),) if name else ())
    position = entries.get("ZPositionUm", entries.get("ZPosition_um_Intended"))
    return Metadata(found, z_position=finite(position))


def _ndtiff(path: Path) -> Calibration:
    """NDTiff's index names each plane's axes, and says where its notes lie."""
    index = list(tifffile.read_ndtiff_index(path.parent / "NDTiff.index"))
    sweep = {}
    for axes, name, *_, start, length, _ in index:
        if axes | {"z": 0} == index[0][0] | {"z": 0}:
            with (path.parent / name).open("rb") as file:
                file.seek(start)
                sweep[axes.get("z", 0)] = _micro_manager(json.loads(file.read(length)))
    names = dict.fromkeys(axes.get("channel") for axes, *_ in index)
    found = replace(
        sweep[min(sweep)].calibration,
        channel_names=tuple(name for name in names if isinstance(name, str)),
    )
    return with_z_positions(found, [sweep[z].z_position for z in sorted(sweep)], "µm")


def master_of(path: Path, xml: str | None) -> Path | None:
    """The file that describes this one, if this holds only pixels and a pointer."""
    pointer = re.search(r"<(?:\w+:)?BinaryOnly\b[^>]*\bMetadataFile=([\"'])(.+?)\1", xml or "")
    return path.parent / unescape(pointer[2]).replace("\\", "/") if pointer else None


def read_ome_image(image: Element) -> Calibration:
    """The calibration of one ``Image`` element."""
    pixels = image.find("{*}Pixels")
    if pixels is None:
        return Calibration()
    steps = {
        axis: (pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "µm"))
        for axis in "ZYX"
    }
    steps["T"] = (pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s"))
    planes = pixels.findall("{*}Plane")
    translate = {}
    for plane in planes[:1]:
        for axis, unit in calibrate(steps).units.items():
            position = finite(plane.get(f"Position{axis}"))
            stage_unit = unit_symbol(plane.get(f"Position{axis}Unit"))
            if position and stage_unit in LENGTHS and unit in LENGTHS:
                translate[axis] = position * (LENGTHS[stage_unit][1] / LENGTHS[unit][1])
    channels = pixels.findall("{*}Channel")
    names = tuple(channel.get("Name", "") for channel in channels)
    colors = [finite(channel.get("Color")) for channel in channels]
    known = tuple(f"#{int(rgba) >> 8 & 0xFFFFFF:06x}" for rgba in colors if rgba is not None)
    found = calibrate(
        steps,
        translate=translate,
        channel_names=names if all(names) else (),
        channel_colors=known if len(known) == len(channels) else (),
    )
    # The first channel that has every plane of the first time point speaks for all.
    sweeps: dict[str | None, dict[float, Element]] = {}
    for plane in planes:
        if not finite(plane.get("TheT")):
            sweeps.setdefault(plane.get("TheC"), {})[finite(plane.get("TheZ")) or 0] = plane
    for sweep in sweeps.values():
        if len(sweep) == finite(pixels.get("SizeZ")):
            positions = [sweep[z].get("PositionZ") for z in sorted(sweep)]
            return with_z_positions(found, positions, sweep[min(sweep)].get("PositionZUnit"))
    return found


def stage_z(image: Element) -> float | None:
    """Where the stage stood at the first plane, in µm."""
    for plane in image.findall("{*}Pixels/{*}Plane")[:1]:
        position, unit = finite(plane.get("PositionZ")), unit_symbol(plane.get("PositionZUnit"))
        if position is not None and unit in LENGTHS:
            return position * (LENGTHS[unit][1] / 1e-6)
    return None
