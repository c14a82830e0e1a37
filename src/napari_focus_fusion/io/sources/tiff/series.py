"""What a TIFF file holds: plain, multi-page, ImageJ hyperstack or OME-TIFF."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from ....core.base.arrays import Array
from ....core.base.errors import FusionError, FusionWarning
from ...record import still_describes
from ..base import UNNAMED, Source, damaged, missing_planes
from ..limits import check_piece, check_size, too_short
from ..photo import Exif, read_exif
from ..raw import open_raw
from .metadata import Metadata, ome_images, read_metadata
from .ome import master_of
from .pages import Page, TiffSource, piece_of
from .values import true_values

_LETTERS = {"Q": UNNAMED, "I": UNNAMED, "S": "C", "R": "P"}
_COLOR = (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
_SENSOR = (tifffile.PHOTOMETRIC.CFA, tifffile.PHOTOMETRIC.LINEAR_RAW)
_LARGEST_PREVIEW = 1 / 4


def open_tiff(path: Path, *, gather_samples: bool = True) -> list[Source]:
    """Read the headers of each series in a TIFF file, or in the set of files that it is part of.

    With `gather_samples`, colour that is stored plane by plane comes last, like any other.
    """
    with tifffile.TiffFile(path) as tiff:
        master = master_of(path, tiff.ome_metadata)
        if master is None or not master.is_file():
            _check_claims(tiff, path)
            if tiff.is_dng or any(s.keyframe.photometric in _SENSOR for s in tiff.series):
                return [open_raw(path)]
            sources = _all_series(tiff, path, gather_samples)
            if master is not None:
                sources[0].warnings += (
                    FusionWarning(
                        f"{path} is described by {master.name}, which is missing, so its axes and "
                        "calibration are unknown. Put that file in the same folder."
                    ),
                )
            return [*sources]
    is_xml = master.suffix.lower() in (".ome", ".xml")
    xml = ElementTree.tostring(ElementTree.parse(master).getroot(), "unicode") if is_xml else None
    with tifffile.TiffFile(path if is_xml else master, omexml=xml) as tiff:
        _check_claims(tiff, path if is_xml else master)
        return [replace(s, is_part=True) for s in _all_series(tiff, path, gather_samples)]


def _all_series(tiff: Any, path: Path, gather_samples: bool) -> list[TiffSource]:
    images = ome_images(tiff)
    is_ome = tiff.series[0].kind == "ome"
    groups = [[series] for series in tiff.series] if is_ome else [_main_series(tiff, path)]
    found = [
        read_metadata(tiff, group[0], images[number] if images else None, path)
        for number, group in enumerate(groups)
    ]
    record = found[0].record
    if record and record.positions == len(groups) > 1 and len({g[0].shape for g in groups}) == 1:
        return [_source(tiff, path, tiff.series, found[0], gather_samples)]  # one image of ours
    sources = [
        _source(tiff, path, *pair, gather_samples) for pair in zip(groups, found, strict=True)
    ]
    if is_ome and len(sources) > 1:
        for source, series in zip(sources, tiff.series, strict=True):
            source.name = series.name
    elif tiff.series[0].kind == "mmstack" and sources[0].lead_axes.count("P"):
        names = tuple(image.get("Name", "") for image in images)
        sources[0].calibration = replace(sources[0].calibration, position_names=names)
    return sources


def _source(
    tiff: Any, path: Path, group: list[Any], found: Metadata, gather_samples: bool
) -> TiffSource:
    first, model = group[0], group[0].keyframe
    _check_page(model, path)
    separate, _, rows, columns, interleaved = model.shaped
    # A confocal's two or three channels are marked as colour, so that viewers show them.
    is_color = model.photometric in _COLOR and not tiff.is_lsm
    gathered = gather_samples and is_color
    samples = interleaved * (separate if gathered else 1)
    lead_axes, lead_shape = _lead(first, gathered)
    if len(group) > 1:
        lead_axes = ("P" if first.kind == "ome" else UNNAMED) + lead_axes
        lead_shape = (len(group), *lead_shape)
    check_size(path, rows, columns, math.prod(lead_shape))
    pages, run, raw = _locate(group)
    convert = true_values(tiff, first, path)
    pixel = np.zeros((1, 1, samples), np.uint8 if model.dtype == bool else model.dtype)
    pixel = convert(pixel) if convert else pixel
    plane_shape = (rows, columns, *pixel.shape[2:] * (pixel.size > 1))
    calibration, record = found.calibration, found.record
    if record and still_describes(record, lead_shape + plane_shape, calibration):
        calibration = record.calibration
    exif = Exif()
    if "ExifTag" in model.tags:
        with path.open("rb") as file:
            exif = read_exif(file)
    _, high, wide = piece_of(model)
    return TiffSource(
        path=path,
        lead_axes=lead_axes,
        lead_shape=lead_shape,
        plane_shape=plane_shape,
        sample_axis="S" if is_color or pixel.size > samples else "C",
        separate_samples=gathered and separate > 1,
        dtype=pixel.dtype,
        piece=(1, 1) if raw else (min(high, rows), min(wide, columns)),
        calibration=replace(calibration, icc_profile=model.iccprofile or b"", exif=exif.kept),
        record=record,
        z_position=found.z_position,
        is_projection=found.is_projection,
        taken=exif.taken,
        warnings=missing_planes(path, pages.count(None), len(pages)),
        pages=pages,
        page_shape=model.shaped,
        raw_dtype=np.dtype(model.dtype).newbyteorder(tiff.byteorder) if raw else None,
        run=run,
        convert=convert,
    )


def _check_claims(tiff: Any, path: Path) -> None:
    """Refuse absurd sizes before tifffile lists the planes, and files that lost some."""
    if not len(tiff.pages):
        raise damaged(path, "it has no pages")
    page = tiff.pages.first
    check_size(path, page.imagelength, page.imagewidth)
    for pixels in re.findall(r"<(?:\w+:)?Pixels\b[^>]*>", tiff.ome_metadata or page.description):
        size = {axis: int(n) for axis, n in re.findall(r"\bSize([XYZCT])=.(\d+)", pixels)}
        check_size(path, size.pop("Y", 1), size.pop("X", 1), math.prod(size.values()))
    if tiff.is_imagej:
        counts = [tiff.imagej_metadata.get(name, 1) for name in ("channels", "slices", "frames")]
        check_size(path, 1, 1, max(math.prod(counts), tiff.imagej_metadata.get("images", 1)))
    # tifffile only logs a chain of pages that breaks off, and gives the pages before the break.
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    ends_well = tiff.filehandle.read(tiff.tiff.offsetsize) == bytes(tiff.tiff.offsetsize)
    if not (ends_well or tiff.is_scanimage):  # whose pages tifffile counts without the chain
        raise damaged(path, f"it breaks off after page {len(tiff.pages)}")
    if tiff.is_imagej and tiff.series[0].size < page.size * tiff.imagej_metadata.get("images", 1):
        # Editors keep ImageJ's description on a single plane that they cut out of a stack.
        spare_bytes = tiff.filehandle.size - sum(page.databytecounts)
        if len(tiff.pages) > 1 or spare_bytes > page.nbytes:
            raise damaged(path, "it has fewer planes than its header says")


def _check_page(page: Any, path: Path) -> None:
    if page.dtype is None or page.dtype.kind not in "buif":
        raise FusionError(
            f"{path} has pixels that are not real numbers. Save it as integer or float."
        )
    if page.photometric == tifffile.PHOTOMETRIC.SEPARATED:
        raise FusionError(f"{path} is a CMYK image. Save it as RGB.")
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        name = getattr(page.compression, "name", page.compression)
        raise FusionError(
            f"{path} is a TIFF with the compression {name}, which cannot be read here. Save it "
            "uncompressed, or with LZW or deflate."
        )
    if page.compression != tifffile.COMPRESSION.NONE:
        check_piece(path, *piece_of(page))
    elif not page.is_tiled and page.size * page.bitspersample // 8 > page.parent.filehandle.size:
        raise too_short(path, page.imagelength, page.imagewidth)
    if len(page.dataoffsets) < math.prod(page.chunked):
        raise too_short(path, page.imagelength, page.imagewidth)


def _main_series(tiff: Any, path: Path) -> list[Any]:
    """The largest image and those like it, which are planes that were appended one by one."""
    main = max(tiff.series, key=lambda series: series.keyframe.size)
    group = []
    for series in tiff.series:
        page = series.keyframe
        alike = (page.shaped, page.dtype) == (main.keyframe.shaped, main.dtype)
        area = math.prod(page.shaped[2:4]) / math.prod(main.keyframe.shaped[2:4])
        if alike and series.shape == main.shape:
            group.append(series)
        elif not page.is_reduced and area > _LARGEST_PREVIEW:
            raise FusionError(
                f"The pages of {path} differ: page {page.index} starts a series of "
                f"{series.shape} {series.dtype}, and page {main.keyframe.index} one of "
                f"{main.shape} {main.dtype}. Save all planes with one size, type and compression."
            )
    return group


def _lead(series: Any, gathered: bool) -> tuple[str, tuple[int, ...]]:
    """The axes of a series other than those of one plane."""
    separate, _, rows, columns, interleaved = series.keyframe.shaped
    axes, shape = list(series.axes), list(series.shape)
    taken = 1
    while taken < rows * columns * interleaved or "Y" in axes:
        axes.pop()
        taken *= shape.pop()
    if gathered and separate > 1:
        position = len(shape) - 1 - shape[::-1].index(separate)
        del axes[position], shape[position]
    return "".join(_LETTERS.get(axis, axis) for axis in axes), tuple(shape)


def _locate(group: list[Any]) -> tuple[list[Page | None], int, bool]:
    """Find the pixels: the pages, how many each stands for, and whether they are uncompressed."""
    model = group[0].keyframe
    if all(series.dataoffset is not None for series in group):
        extents = [(np.array([s.dataoffset]), np.array([s.nbytes])) for s in group]
        runs = [_page(s.keyframe, *extent) for s, extent in zip(group, extents, strict=True)]
        return [*runs], group[0].size // model.size, True
    frames = [frame for series in group for frame in series]
    path = Path(model.parent.filehandle.path)
    if len(frames) * model.size < len(group) * group[0].size:
        raise damaged(path, "it has fewer planes than its header says")
    pages = [
        None if f is None else _page(f, np.array(f.dataoffsets), np.array(f.databytecounts))
        for f in frames
    ]
    return pages, 1, all(frame is None or _is_raw(frame) for frame in frames)


def _is_raw(frame: Any) -> bool:
    ends = np.add(frame.dataoffsets, frame.databytecounts)
    return frame.keyframe.is_final and np.array_equal(ends[:-1], frame.dataoffsets[1:])


def _page(frame: Any, offsets: Array, lengths: Array) -> Page:
    file = frame.parent.filehandle
    if len(offsets) != len(lengths) or (offsets + lengths).max() > file.size:
        raise too_short(Path(file.path), *frame.keyframe.shaped[2:4])
    # A frame may borrow its header from the first file of a set.
    model = frame.keyframe.offset if frame.keyframe.parent is frame.parent else frame.offset
    return Page(Path(file.path), model, offsets, lengths, frame.jpegtables)
