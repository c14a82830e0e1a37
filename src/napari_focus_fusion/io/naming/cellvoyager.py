"""The calibration that a CellVoyager keeps in two XML files beside its planes."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from ..sources.base import Source, reading, stamp
from ..units import calibrate, finite


def with_measurement(source: Source) -> Source:
    """A plane with its pixel size and its Z position, if the measurement's files are there."""
    plane = _records(source.path.with_name("MeasurementData.mlf")).get(source.path.name, {})
    channel = _records(source.path.with_name("MeasurementDetail.mrf")).get(plane.get("Ch", ""), {})
    sides = {"Y": "VerticalPixelDimension", "X": "HorizontalPixelDimension"}
    found = calibrate({axis: (channel.get(name), "µm") for axis, name in sides.items()})
    calibration = found if found.scale else source.calibration
    return replace(source, calibration=calibration, z_position=finite(plane.get("Z")))


def _records(path: Path) -> dict[str, dict[str, str]]:
    return _parsed(path, stamp(path)) if path.is_file() else {}


@lru_cache(maxsize=2)  # A batch asks for the same two files for every field.
def _parsed(path: Path, _stamp: tuple[int, ...]) -> dict[str, dict[str, str]]:
    """The attributes of each plane by its file's name, or of each channel by its number."""
    from xml.etree import ElementTree

    records = {}
    with reading(path):
        for element in ElementTree.parse(path).getroot():
            entries = {name.rpartition("}")[2]: value for name, value in element.items()}
            records[(element.text or "").strip() or entries.get("Ch", "")] = entries
    return records
