"""Calibration as the dialects of TIFF store it."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ...core.stack.calibration import Calibration
from ..record import Record, find_record
from ..units import LENGTHS, calibrate, finite, unit_symbol

# Coarser resolutions in the plain tags are meant for screens and printers, not for specimens.
_FINEST_PRINT_PIXEL = 1e-5
_METRES_PER_RESOLUTION_UNIT = {2: 0.0254, 3: 1e-2, 4: 1e-3, 5: 1e-6}


def read_tiff_metadata(
    tiff: Any, page: Any, path: Path
) -> tuple[Calibration, Record | None, float | None]:
    """The calibration, our own record, and the stage's Z position, as far as the file has them."""
    try:
        if tiff.is_ome:
            calibration, description = _ome(tiff.ome_metadata)
            return calibration, find_record(description, path), None
        if tiff.is_imagej:
            entries = tiff.imagej_metadata
            return _imagej(entries, page), find_record(entries.get("Info"), path), None
        if tiff.is_metaseries:
            entries = tiff.metaseries_metadata["PlaneInfo"]
            return _metamorph(entries), None, finite(entries.get("z-position"))
        if tiff.is_shaped:
            return _plain(page), find_record(tiff.shaped_metadata[0].get("record"), path), None
    except (ElementTree.ParseError, KeyError, TypeError):
        pass  # the pixels are still good
    return _plain(page), None, None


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
    steps: dict[str, tuple[object, object]] = {
        axis: (size, entries.get(f"{axis.lower()}unit", unit))
        for axis, size in _pixel_size(page).items()
    }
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


def _ome(xml: str) -> tuple[Calibration, str | None]:
    root = ElementTree.fromstring(xml)
    pixels = root.find("{*}Image/{*}Pixels")
    if pixels is None:
        return Calibration(), None
    steps = {
        axis: (pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "µm"))
        for axis in "ZYX"
    }
    steps["T"] = (pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s"))
    translate = {}
    for plane in pixels.findall("{*}Plane")[:1]:
        for axis, unit in calibrate(steps).units.items():
            position = finite(plane.get(f"Position{axis}"))
            stage_unit = unit_symbol(plane.get(f"Position{axis}Unit"))
            if position and stage_unit in LENGTHS and unit in LENGTHS:
                translate[axis] = position * (LENGTHS[stage_unit][1] / LENGTHS[unit][1])
    channels = pixels.findall("{*}Channel")
    names = tuple(channel.get("Name", "") for channel in channels)
    colors = [finite(channel.get("Color")) for channel in channels]
    known = tuple(f"#{int(rgba) >> 8 & 0xFFFFFF:06x}" for rgba in colors if rgba is not None)
    calibration = calibrate(
        steps,
        translate=translate,
        channel_names=names if all(names) else (),
        channel_colors=known if len(known) == len(channels) else (),
    )
    return calibration, root.findtext("{*}Image/{*}Description")


def _metamorph(entries: dict[str, Any]) -> Calibration:
    unit = entries.get("spatial-calibration-units")
    axes = "YX" if entries.get("spatial-calibration-state") else ""
    name = entries.get("image-name")
    return calibrate(
        {axis: (entries.get(f"spatial-calibration-{axis.lower()}"), unit) for axis in axes},
        channel_names=(str(name),) if name else (),
    )
