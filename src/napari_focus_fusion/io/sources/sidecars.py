"""What instruments keep in files beside their TIFFs. It outranks what the TIFFs say."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from ..units import calibrate, finite, micrometres, stage_at, with_z_positions
from .base import Source, reading, stamp

Records = dict[str, dict[str, Any]]


def with_sidecar(source: Source) -> Source:
    """A plane with the pixel size, channel and stage position that its instrument notes."""
    if re.search(r"_T\d+F\d+L\d+A\d+Z\d+C\d+", source.path.name):
        return _cellvoyager(source)
    if re.search(r"r\d+c\d+f\d+p\d+-ch\d", source.path.name):
        return _harmony(source)
    if match := re.fullmatch(r"(.+?)(?:_w(\d).*?)?(?:_s\d+)?(?:_t\d+)?", source.path.stem):
        return _metamorph(source, source.path.with_name(f"{match[1]}.nd"), match[2])
    return source


def _cellvoyager(source: Source) -> Source:
    """X and Y count from the middle of the well."""
    folder = source.path.parent
    plane = _records(folder / "MeasurementData.mlf", _attributes).get(source.path.name, {})
    channel = _records(folder / "MeasurementDetail.mrf", _attributes).get(plane.get("Ch", ""), {})
    sides = {"Y": "VerticalPixelDimension", "X": "HorizontalPixelDimension"}
    found = calibrate({axis: (channel.get(name), "µm") for axis, name in sides.items()})
    stage = stage_at(plane.get("Y"), plane.get("X"))
    calibration = replace(found if found.scale else source.calibration, stage_positions=stage)
    return replace(source, calibration=calibration, z_position=finite(plane.get("Z")))


def _harmony(source: Source) -> Source:
    """X and Y count from the middle of the well. Newer versions have a folder for each well."""
    for folder in source.path.absolute().parents[:2]:
        for name in ("Index.idx.xml", "Index.xml", "Index.ref.xml"):
            records = _records(folder / name, _harmony_index)
            if plane := records.get(source.path.name):
                plane = records.get(plane.get("ChannelID", ""), {}) | plane
                found = calibrate(
                    {axis: (plane.get(f"ImageResolution{axis}"), "µm") for axis in "YX"},
                    channel_names=(plane["ChannelName"],) if plane.get("ChannelName") else (),
                    stage_positions=stage_at(plane.get("PositionY"), plane.get("PositionX")),
                )
                return replace(source, calibration=found, z_position=plane.get("PositionZ"))
    return source


def _metamorph(source: Source, path: Path, wave: str | None) -> Source:
    """The channel's name and the planned Z step, for files that do not note their own."""
    if not (entries := _records(path, _nd_entries).get("")):
        return source
    found = source.calibration
    if not found.channel_names and (name := entries.get(f"WaveName{wave}", "").strip(' "')):
        found = replace(found, channel_names=(name,))
    if "Z" not in found.scale:
        step = finite(entries.get("ZStepSize")) or 0.0
        found = with_z_positions(found, step * np.arange(math.prod(source.lead_shape)), "µm")
    return replace(source, calibration=found)


def _records(path: Path, parse: Callable[[Path], Records]) -> Records:
    return _parsed(path, parse, stamp(path)) if path.is_file() else {}


@lru_cache(maxsize=2)  # A batch asks for the same files for every plane.
def _parsed(path: Path, parse: Callable[[Path], Records], _stamp: tuple[int, ...]) -> Records:
    with reading(path):
        return parse(path)


def _plain(name: str) -> str:
    return name.rpartition("}")[2]


def _attributes(path: Path) -> Records:
    """The attributes of each plane by its file's name, or of each channel by its number."""
    records = {}
    for element in ElementTree.parse(path).getroot():
        entries = {_plain(name): value for name, value in element.items()}
        records[(element.text or "").strip() or entries.get("Ch", "")] = entries
    return records


def _nd_entries(path: Path) -> Records:
    """A line holds a name in quotation marks, a comma and a value."""
    data = path.read_bytes()
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "latin-1")
    return {"": dict(re.findall(r'"(\w+)"\s*,([^\r\n]*)', text))}


def _harmony_index(path: Path) -> Records:
    """The entries of each plane by its file's name, and of each channel by its number.

    The index of a plate can take gigabytes as a tree, so it is read element by element.
    """
    records: Records = {}
    for _, element in ElementTree.iterparse(path):
        if _plain(element.tag) in ("Image", "Entry"):
            name = (element.findtext("{*}URL") or "").replace("\\", "/").rpartition("/")[2]
            entries = records.setdefault(name or element.get("ChannelID", ""), {})
            for child in element:
                if (tag := _plain(child.tag)).startswith(("ImageResolution", "Position")):
                    entries[tag] = micrometres(child.text, child.get("Unit", "m"))
                elif tag in ("ChannelID", "ChannelName"):
                    entries[tag] = child.text
            element.clear()
    return records
