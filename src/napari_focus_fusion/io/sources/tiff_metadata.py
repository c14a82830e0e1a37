"""Calibration and the order of pages, as OME-TIFF and the other dialects of TIFF store them."""

import json
import re
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.sax.saxutils import unescape

import numpy as np
import tifffile

from ...core.base.arrays import Array
from ...core.stack.calibration import Calibration
from ..record import Record, find_record
from ..units import (
    LENGTHS,
    calibrate,
    finite,
    micrometres,
    of_positions,
    stage_at,
    unit_symbol,
    with_z_positions,
)
from .base import LACKING, UNNAMED, all_planes, arranged

# Coarser resolutions in the plain tags are meant for screens and printers, not for specimens.
_FINEST_PRINT_PIXEL = 1e-5
_METRES_PER_RESOLUTION_UNIT = {2: 0.0254, 3: 1e-2, 4: 1e-3, 5: 1e-6}
_CENTIMETRE = 3
_FINEST_LIGHT_PIXEL = 0.01  # µm
_HARMONY_DESCRIPTION, _NDPI_Z = 65500, 65424
_NDTIFF_LETTERS = {
    "time": "T",
    "channel": "C",
    "z": "Z",
    **dict.fromkeys(("position", "row", "column"), "P"),
}
# Each setting's default, and its names from the newest version of ScanImage to the oldest.
_SCANIMAGE: dict[str, tuple[Any, ...]] = {
    "channels": (1, "channelSave", "channelsSave"),
    "number of channels": (1, "numberOfChannelsSave"),
    "is stack": (True, "hStackManager.enable"),
    "slices": (1, "actualNumSlices", "numSlices", "stackNumSlices", "numberOfZSlices"),
    "step": (0, "actualStackZStepSize", "stackZStepSize", "zStepSize"),
    "positions": ((), "hStackManager.zs"),
    "frames": (1, "framesPerSlice", "acqNumFrames", "numberOfFrames"),
    "averaged": (1, "logAverageFactor", "loggingAveragingFactor"),
    "is averaged": (False, "acq.averaging"),
    "is fast": (False, "hFastZ.enable"),
    "mode": ("fast", "stackMode"),
    "has flyback": (False, "discardFlybackFrames"),
    "flyback": (0, "numDiscardFlybackFrames"),
    "frames in volume": (0, "numFramesPerVolumeWithFlyback"),
}
# MetaMorph's tags, and the numbers that its entries have for each plane.
_UIC1, _UIC2, _UIC4 = 33628, 33629, 33631
_STAGE, _CHIP, _LABELS, _ABSOLUTE_Z, _Z_IS_VALID = 28, 29, 37, 40, 41
_NUMBERS_PER_PLANE = {_STAGE: 4, _CHIP: 4, _ABSOLUTE_Z: 2, _Z_IS_VALID: 1}


class Metadata(NamedTuple):
    """What a file says about one series. `Source` explains the entries.

    `layout` has the axes before Y and the table of stored planes, where tifffile's are wrong.
    """

    calibration: Calibration
    record: Record | None = None
    z_position: float | None = None
    is_projection: bool = False
    layout: tuple[str, Array] | None = None


def read_metadata(tiff: Any, group: list[Any], path: Path) -> Metadata:
    """Read whichever dialect describes the series in `group`, which make one stack."""
    series, page = group[0], group[0].keyframe
    with suppress(
        ElementTree.ParseError, KeyError, TypeError, struct.error
    ):  # the pixels are still good
        if series.kind == "mmstack" and tiff.is_ome:
            return _micro_manager_stack(tiff, series, path)
        if (
            tiff.is_ome
            and (image := ElementTree.fromstring(tiff.ome_metadata).find("{*}Image")) is not None
        ):
            return read_ome_image(image, path)
        if tiff.is_lsm:
            return _lsm_positions(_lsm(tiff.lsm_metadata), tiff.lsm_metadata, series)
        if tiff.is_stk and not tiff.is_metaseries:
            return _stk(tiff)
        if series.kind == "ndtiff":
            return _ndtiff(series, path)
        if tiff.is_scanimage:
            with suppress(ValueError):  # settings that tifffile cannot parse
                return _scanimage(tiff)
        if tiff.is_svs or tiff.is_ndpi:
            return Metadata(_slide(series))
        if len(tiff.pages) == 1 and (entries := page.tags.valueof("MicroManagerMetadata")):
            return _micro_manager(entries)
        if tiff.is_imagej:
            entries = tiff.imagej_metadata
            return Metadata(_imagej(entries, page), find_record(entries.get("Info"), path))
        if tiff.is_metaseries:
            return _metamorph(tiff)
        if '"z_level"' in page.description and sum(map(len, group)) == len(tiff.pages):
            with suppress(json.JSONDecodeError):
                return _squid([*map(json.loads, _descriptions(tiff))])
        if tiff.is_shaped:
            return Metadata(_plain(page), find_record(tiff.shaped_metadata[0].get("record"), path))
    return Metadata(_plain(page))


def _by_planes(
    labels: dict[str, Sequence[Any]],
    describe: Callable[[int], Metadata],
    numbers: Sequence[int] | None = None,
) -> Metadata:
    """Lay out pages by their `labels`. `describe` gives what is noted beside one of them."""
    axes, stored = arranged(labels, numbers)

    found = []
    for position in np.moveaxis(stored, axes.index("P"), 0) if "P" in axes else [stored]:
        sweeps = _lines(position, axes.replace("P", ""), "Z")
        sweep = sweeps[(sweeps != LACKING).sum(axis=1).argmax()]
        notes = [None if number == LACKING else describe(number) for number in sweep]
        first = next(note for note in notes if note)
        found.append(with_z_positions(first.calibration, [n and n.z_position for n in notes], "µm"))
    channels = _lines(stored, axes, "C").max(axis=0)
    names = tuple(name for n in channels for name in describe(n).calibration.channel_names)
    whole = of_positions(found, (), len(sweep)) if len(found) > 1 else found[0]
    z = first.z_position if stored.size == 1 else None
    return Metadata(replace(whole, channel_names=names), z_position=z, layout=(axes, stored))


def _lines(table: Array, axes: str, axis: str) -> Array:
    """A table's lines along an axis, as rows."""
    table = np.moveaxis(table, axes.index(axis), -1) if axis in axes else table[..., np.newaxis]
    return table.reshape(-1, table.shape[-1])


def _ranks(labels: Sequence[Any]) -> list[int]:
    """Numbers for labels: in their own order if they are numbers, otherwise as they appear."""
    distinct = list(dict.fromkeys(labels))
    if np.array(distinct).dtype.kind != "U":
        distinct.sort()
    ranks = {label: rank for rank, label in enumerate(distinct)}
    return [ranks[label] for label in labels]


def _descriptions(tiff: Any) -> list[str]:
    return [tiff.pages.get(number, aspage=True).description for number in range(len(tiff.pages))]


def _pixel_size(page: Any) -> dict[str, float]:
    tags = {"Y": page.tags.valueof("YResolution"), "X": page.tags.valueof("XResolution")}
    return {
        axis: ratio[1] / ratio[0]
        for axis, ratio in tags.items()
        if isinstance(ratio, tuple) and ratio[0]
    }


def _plain(page: Any) -> Calibration:
    if page.tags.valueof("Make") == "PerkinElmer" and _HARMONY_DESCRIPTION in page.tags:
        return Calibration()  # Harmony writes one resolution, whatever the objective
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
    signed = {**calibrate(steps).scale, "Z": finite(entries.get("spacing")) or 1.0}
    origins = {axis: finite(entries.get(f"{axis.lower()}origin")) for axis in "ZYX"}
    tables = entries.get("LUTs", [])
    if len(tables) != entries.get("channels", 1) or entries.get("mode") == "grayscale":
        tables = []
    return calibrate(
        steps,
        entries.get("slices", entries.get("images", 1)),
        translate={a: -origin * signed.get(a, 1.0) for a, origin in origins.items() if origin},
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
        entries["DimensionZ"],
        channel_names=tuple(channels.get("ColorNames", ())),
        channel_colors=tuple(f"#{color.hex()}" for color in colors),
    )


def _lsm_positions(found: Calibration, entries: dict[str, Any], series: Any) -> Metadata:
    """Each tile (M) of each position (P) is a position. Both are listed as X, Y and Z in metres."""
    lead = dict(zip(series.axes[: series.axes.index("Y")], series.shape, strict=False))
    tiles, fields = lead.pop("M", 1), lead.pop("P", 1)
    if tiles * fields == 1:
        return Metadata(found)
    lead = {"P": tiles * fields, **lead}
    layout = "".join(lead), all_planes([*lead.values()])
    listed = [
        entries.get(name, ()) if size > 1 else np.zeros((1, 3))
        for name, size in (("TilePositions", tiles), ("Positions", fields))
    ]
    if [*map(len, listed)] == [tiles, fields]:
        places = (listed[0][:, np.newaxis] + listed[1]).reshape(-1, 3)
        found = replace(found, stage_positions=tuple(stage_at(y, x, "m")[0] for x, y, _ in places))
    return Metadata(found, layout=layout)


def _stk(tiff: Any) -> Metadata:
    """The positions are read here, because tifffile takes their signed numbers for unsigned."""
    tags, file = tiff.pages.first.tags, tiff.filehandle
    entries = tags.valueof(_UIC1)
    unit = entries.get("CalibrationUnits")
    axes = "YX" if entries.get("SpatialCalibration", True) and unit_symbol(unit) else ""
    found = calibrate({axis: (entries.get(f"{axis}Calibration"), unit) for axis in axes})
    if _UIC2 not in tags:
        return Metadata(found)

    def numbers(per_plane: int) -> Array:
        return file.read_array("<i4", per_plane * tags[_UIC2].count).reshape(-1, per_plane)

    def ratios(rows: Array) -> Array:
        return rows[:, 0] / np.where(rows[:, 1], rows[:, 1], np.nan)

    file.seek(tags[_UIC2].valueoffset)
    # Each plane has its distance from the one before, which for the first is arbitrary.
    found = with_z_positions(found, np.cumsum([0, *ratios(numbers(6))[1:]]), "µm")
    of_planes = {}
    file.seek(tags[_UIC1].valueoffset)
    for code, offset in file.read_array("<u4", 2 * tags[_UIC1].count).reshape(-1, 2).tolist():
        if code in _NUMBERS_PER_PLANE and 8 <= offset < file.size - 16 * tags[_UIC2].count:
            file.seek(offset)
            of_planes[code] = numbers(_NUMBERS_PER_PLANE[code])
    if _UIC4 in tags:
        file.seek(tags[_UIC4].valueoffset)
        while (code := struct.unpack("<H", file.read(2))[0]) in (*_NUMBERS_PER_PLANE, _LABELS):
            if code != _LABELS:
                of_planes[code] = numbers(_NUMBERS_PER_PLANE[code])
            for _ in range(tags[_UIC2].count * (code == _LABELS)):
                file.seek(struct.unpack("<I", file.read(4))[0], 1)
    if _STAGE in of_planes:
        x, y = ratios(of_planes[_STAGE][0].reshape(2, 2))
        found = replace(found, stage_positions=stage_at(y, x))
    if _ABSOLUTE_Z not in of_planes or not np.all(of_planes.get(_Z_IS_VALID, True)):
        return Metadata(found)
    z = ratios(of_planes[_ABSOLUTE_Z])
    return Metadata(with_z_positions(found, z, "µm"), z_position=finite(z[0]))


def _metamorph(tiff: Any) -> Metadata:
    entries = tiff.metaseries_metadata["PlaneInfo"]
    unit = entries.get("spatial-calibration-units")
    axes = "YX" if entries.get("spatial-calibration-state") else ""
    name = str(entries.get("image-name") or "").removeprefix("Copy of ")  # as exports have it
    found = calibrate(
        {axis: (entries.get(f"spatial-calibration-{axis.lower()}"), unit) for axis in axes},
        channel_names=(name,) if name else (),
        stage_positions=stage_at(entries.get("stage-position-y"), entries.get("stage-position-x")),
    )
    if len(tiff.pages) > 1:
        texts = _descriptions(tiff)
        stage = [re.search(r'id="z-position"[^>]*\bvalue="([^"]*)"', text) for text in texts]
        found = with_z_positions(found, [match and match[1] for match in stage], "µm")
    return Metadata(
        found, None, finite(entries.get("z-position")), "Z Projection Method" in entries
    )


def _slide(series: Any) -> Calibration:
    """Aperio's SVS and Hamamatsu's NDPI note the focal plane of each page."""
    pages = [page.aspage() for page in series]
    if series.keyframe.is_ndpi:
        # In nanometres, and signed even where the tag's type is not.
        offsets = np.array([page.tags.valueof(_NDPI_Z, 0) for page in pages]).astype(np.int32)
        return with_z_positions(_plain(series.keyframe), offsets / 1000, "µm")
    notes = [dict(re.findall(r"\|\s*([^|=]+?)\s*=([^|]*)", page.description)) for page in pages]
    found = calibrate(dict.fromkeys("YX", (notes[0].get("MPP"), "µm")))
    return with_z_positions(found, [note.get("OffsetZ") for note in notes], "µm")


def _scanimage(tiff: Any) -> Metadata:
    """Pages run through the channels, the frames of a slice, the slices and then the volumes.

    A volume may end in frames of the flyback, and a file may start anywhere in the sequence.
    """
    page = tiff.pages.first
    settings = _scanimage_settings(tiff)
    averaged = settings["averaged"]
    slices = max(settings["slices"], 1) if settings["is stack"] else 1
    repeats = (
        1 if slices == 1 or settings["is averaged"] else max(settings["frames"] // averaged, 1)
    )
    period = slices * repeats
    if slices > 1 and settings["is fast"] and settings["mode"] == "fast":
        flyback = settings["flyback"] * settings["has flyback"]
        period = max(period + flyback, settings["frames in volume"] // averaged)
    start = re.search(r"frameNumberAcquisition *= *([1-9]\d*)", page.description)
    skipped = (int(start[1]) - 1) // averaged if start else 0
    channels = settings["number of channels"] * np.size(settings["channels"])
    frames, channel = np.divmod(np.arange(len(tiff.pages)), channels)
    volume, frame = np.divmod(skipped + frames, period)
    z, repeat = np.divmod(frame, repeats)
    used = np.flatnonzero(z < slices)
    layout = arranged(
        {"T": (volume * repeats + repeat)[used], "Z": z[used], "C": channel[used]}, used
    )
    planned = np.ravel(settings["positions"])
    if len(planned) not in (slices, slices * repeats * averaged):
        planned = np.arange(slices) * settings["step"]
    positions = planned[:: len(planned) // slices][np.unique(z[used])]
    found = with_z_positions(_plain(page), positions, "µm")
    return Metadata(found, z_position=float(positions[0]), layout=layout)


def _scanimage_settings(tiff: Any) -> dict[str, Any]:
    page = tiff.pages.first
    text = page.software if page.software.startswith("SI.") else page.description
    entries = tiff.scanimage_metadata.get("FrameData") or tifffile.matlabstr2py(text)
    settings = {}
    for setting, (default, *names) in _SCANIMAGE.items():
        values = (entries[key] for name in names for key in entries if key.endswith(f".{name}"))
        # Unset ones are empty, infinite or not a number.
        usable = (value for value in values if str(value) not in ("[]", "inf", "nan"))
        settings[setting] = next(usable, default)
    return settings


def _squid(notes: list[dict[str, Any]]) -> Metadata:
    """Squid notes each page's plane and channel, and appends the pages as they come."""

    def describe(number: int) -> Metadata:
        note = notes[number]
        stage = stage_at(note.get("y_mm"), note.get("x_mm"), "mm")
        found = Calibration(channel_names=(str(note["channel"]),), stage_positions=stage)
        return Metadata(found, z_position=micrometres(note.get("z_mm"), "mm"))

    places = [(note["z_level"], note["channel"]) for note in notes]
    counters: dict[Any, Iterator[int]] = defaultdict(count)
    visits = [next(counters[place]) for place in places]
    z, channels = zip(*places, strict=True)
    return _by_planes({"T": visits, "Z": z, "C": _ranks(channels)}, describe)


def _micro_manager(entries: dict[str, Any]) -> Metadata:
    """What Micro-Manager notes beside a single plane."""
    size = entries.get("PixelSizeUm", entries.get("PixelSize_um"))
    name = entries.get("Channel")
    z, y, x = (
        entries.get(f"{a}PositionUm", entries.get(f"{a}Position_um_Intended")) for a in "ZYX"
    )
    found = calibrate(
        dict.fromkeys("YX", (size, "µm")),
        channel_names=(str(name),) if name else (),
        stage_positions=stage_at(y, x),
    )
    return Metadata(found, z_position=finite(z))


def _micro_manager_stack(tiff: Any, series: Any, path: Path) -> Metadata:
    """The OME-XML of any file has an image for each position, also for those in missing files."""
    images = ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image")
    sizes = dict(zip(series.axes, series.shape, strict=True))
    if len(images) > sizes.get("R", 1):
        files = {page.parent.filename for page in series if page}
        images = [i for i in images if files & {e.get("FileName") for e in i.iter()}] or images
    found = [read_ome_image(image, path) for image in images]
    if len(found) != sizes.get("R"):
        return found[0] if found else Metadata(_plain(series.keyframe))
    names = [image.get("Name", "") for image in images]
    if len(set(names)) < len(names):  # they are those of the file that holds them all
        listed = tiff.micromanager_metadata["Summary"].get("StagePositions") or ()
        names = [str(position.get("Label") or position.get("label") or "") for position in listed]
    return Metadata(of_positions([own.calibration for own in found], names, sizes.get("Z", 1)))


def _ndtiff(series: Any, path: Path) -> Metadata:
    """NDTiff's index names each plane's axes, and says where its notes lie."""
    pages = {(p.parent.filename, p.dataoffsets[0]): number for number, p in enumerate(series) if p}
    index = {
        pages[name, pixels]: (axes, name, start, length)
        for axes, name, pixels, *_, start, length, _ in tifffile.read_ndtiff_index(
            path.parent / "NDTiff.index"
        )
        if (name, pixels) in pages
    }
    places = [axes for axes, *_ in index.values()]

    def describe(number: int) -> Metadata:
        axes, name, start, length = index[number]
        with (path.parent / name).open("rb") as file:
            file.seek(start)
            notes = json.loads(file.read(length))
        channel = axes.get("channel")
        return _micro_manager(notes | {"Channel": channel} if isinstance(channel, str) else notes)

    names: dict[str, list[str]] = {}
    for name in sorted(places[0], reverse=True):  # rows before columns
        names.setdefault(_NDTIFF_LETTERS.get(name.lower(), UNNAMED), []).append(name)
    labels = {
        axis: _ranks([tuple(place[name] for name in names[axis]) for place in places])
        for axis in sorted(names, key=lambda axis: series.axes.find(axis.replace("P", "R")))
    }
    if "P" in labels and "Z" in labels:  # each position counts from its own first plane
        position, z = np.array(labels["P"]), np.array(labels["Z"])
        lowest = np.full(position.max() + 1, z.max())
        np.minimum.at(lowest, position, z)
        labels["Z"] = (z - lowest[position]).tolist()
    return _by_planes({**labels}, describe, [*index])


def master_of(path: Path, xml: str | None) -> Path | None:
    """The file that describes this one, if this holds only pixels and a pointer."""
    pointer = re.search(r"<(?:\w+:)?BinaryOnly\b[^>]*\bMetadataFile=([\"'])(.+?)\1", xml or "")
    return path.parent / unescape(pointer[2]).replace("\\", "/") if pointer else None


def names_missing_files(tiff: Any) -> bool:
    """Whether the OME-XML puts planes in a file that is not there."""
    names = set(re.findall(r"\bFileName=[\"'](.+?)[\"']", tiff.ome_metadata or ""))
    # A file that stands alone may have been renamed.
    return len(names) > 1 and not all(
        Path(tiff.filehandle.dirname, unescape(n)).exists() for n in names
    )


def ome_images(tiff: Any) -> list[Element]:
    """The ``Image`` element of each series of an OME-TIFF."""
    images = ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image")
    if len(images) == len(tiff.series):
        return images
    # tifffile leaves out images whose files are all missing.
    by_name = {image.get("Name"): image for image in images if image.get("Name")}
    return [by_name.get(series.name, Element("Image")) for series in tiff.series]


def are_time_points(tiff: Any, found: list[Metadata]) -> bool:
    """Whether an OME-TIFF's images are Prairie View's cycles through one stack at one place."""
    return (
        tiff.pages.first.software.startswith("Prairie View")
        and "T" not in tiff.series[0].axes
        and len({own.calibration.stage_positions for own in found}) == 1
    )


def read_ome_image(image: Element, path: Path) -> Metadata:
    """What one ``Image`` element says."""
    pixels = image.find("{*}Pixels")
    if pixels is None:
        return Metadata(Calibration())
    steps: dict[str, tuple[object, object]] = {
        axis: (pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "µm"))
        for axis in "ZYX"
    }
    steps["T"] = (pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s"))
    planes, label = pixels.findall("{*}Plane"), image.find("{*}StageLabel")
    first, units = planes[0].attrib if planes else {}, calibrate(steps).units
    named = {} if label is None else label.attrib
    stage, translate = {}, {}
    for axis in "ZYX":
        entries, key = (first, f"Position{axis}") if f"Position{axis}" in first else (named, axis)
        stage[axis] = at = micrometres(entries.get(key), entries.get(f"{key}Unit"))
        if (
            at
            and entries is first
            and units.get(axis) in LENGTHS
            and unit_symbol(first.get(f"{key}Unit"))
        ):
            translate[axis] = at * (1e-6 / LENGTHS[units[axis]][1])
    channels = pixels.findall("{*}Channel")
    names = tuple(channel.get("Name", "") for channel in channels)
    colors = [finite(channel.get("Color")) for channel in channels]
    known = tuple(f"#{int(rgba) >> 8 & 0xFFFFFF:06x}" for rgba in colors if rgba is not None)
    depth = int(finite(pixels.get("SizeZ")) or 1)
    found = calibrate(
        steps,
        depth,
        translate=translate,
        channel_names=names if all(names) else (),
        channel_colors=known if len(known) == len(channels) else (),
        stage_positions=stage_at(stage["Y"], stage["X"]),
    )
    # The channel that has the most planes of the first time point speaks for all.
    sweeps: dict[str | None, dict[float, Element]] = {}
    for plane in planes:
        if not finite(plane.get("TheT")):
            sweeps.setdefault(plane.get("TheC"), {})[finite(plane.get("TheZ")) or 0] = plane
    if sweep := max(sweeps.values(), key=len, default=None):
        positions = [sweep[z].get("PositionZ") if z in sweep else None for z in range(depth)]
        found = with_z_positions(found, positions, sweep[min(sweep)].get("PositionZUnit"))
    is_known = unit_symbol(first.get("PositionZUnit")) in LENGTHS
    record = find_record(image.findtext("{*}Description"), path)
    return Metadata(found, record, stage["Z"] if is_known else None)
