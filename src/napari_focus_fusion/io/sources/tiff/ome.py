"""The OME-XML of an OME-TIFF: where it lies, and what it says about each image."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element
from xml.sax.saxutils import unescape

from ....core.stack.calibration import Calibration
from ...units import LENGTHS, calibrate, finite, unit_symbol, with_z_positions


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
