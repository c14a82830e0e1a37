"""What a TIFF file holds: plain, multi-page, ImageJ hyperstack or OME-TIFF."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ...core.base.arrays import Array
from ...core.base.errors import FusionError, FusionWarning
from ...core.base.warning import warn
from ..record import still_describes
from .base import UNNAMED, damaged
from .limits import check_piece, check_size, too_short
from .tiff_metadata import read_tiff_metadata
from .tiff_pages import Page, TiffSource, piece_of

_LETTERS = {"Q": UNNAMED, "I": UNNAMED, "S": "C", "R": "P"}
_COLOR = (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
_LARGEST_PREVIEW = 1 / 4


def open_tiff(path: Path, *, gather_samples: bool = True) -> TiffSource:
    """Read the headers of a TIFF file.

    With `gather_samples`, colour that is stored plane by plane comes last, like any other.
    """
    with tifffile.TiffFile(path) as tiff:
        _check_claims(tiff, path)
        group = _main_series(tiff, path)
        first, model = group[0], group[0].keyframe
        _check_page(model, path)
        separate, _, rows, columns, interleaved = model.shaped
        gathered = gather_samples and model.photometric in _COLOR
        samples = interleaved * (separate if gathered else 1)
        lead_axes, lead_shape = _lead(first, gathered)
        if len(group) > 1:
            lead_axes = ("P" if first.kind == "ome" else UNNAMED) + lead_axes
            lead_shape = (len(group), *lead_shape)
        check_size(path, rows, columns, math.prod(lead_shape))
        pages, run, raw = _locate(group)
        colors = _palette(model) if first.kind not in ("imagej", "ome") else None
        calibration, record, z_position = read_tiff_metadata(tiff, model, path)
        stored = np.dtype(model.dtype).newbyteorder(tiff.byteorder)
    plane_shape: tuple[int, ...] = (rows, columns, samples) if samples > 1 else (rows, columns)
    dtype = np.dtype(np.uint8 if model.dtype == bool else model.dtype)
    if colors is not None:
        plane_shape, dtype = plane_shape + colors.shape[1:], colors.dtype
    if record and still_describes(record, lead_shape + plane_shape, calibration):
        calibration = record.calibration
    _, high, wide = piece_of(model)
    return TiffSource(
        path=path,
        lead_axes=lead_axes,
        lead_shape=lead_shape,
        plane_shape=plane_shape,
        sample_axis="S" if model.photometric in _COLOR or colors is not None else "C",
        separate_samples=gathered and separate > 1,
        dtype=dtype,
        piece=(1, 1) if raw else (min(high, rows), min(wide, columns)),
        calibration=calibration,
        record=record,
        z_position=z_position,
        pages=pages,
        page_shape=model.shaped,
        raw_dtype=stored if raw else None,
        run=run,
        colors=colors,
    )


def _check_claims(tiff: Any, path: Path) -> None:
    """Refuse absurd sizes before tifffile lists the planes, and files that lost some."""
    if not len(tiff.pages):
        raise damaged(path, "it has no pages")
    page = tiff.pages.first
    check_size(path, page.imagelength, page.imagewidth)
    for pixels in re.findall(r"<(?:\w+:)?Pixels\b[^>]*>", page.description):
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
    if page.compression != tifffile.COMPRESSION.NONE:
        check_piece(path, *piece_of(page))
    elif not page.is_tiled and page.size * page.bitspersample // 8 > page.parent.filehandle.size:
        raise too_short(path, page.imagelength, page.imagewidth)
    if len(page.dataoffsets) < math.prod(page.chunked):
        raise too_short(path, page.imagelength, page.imagewidth)


def _main_series(tiff: Any, path: Path) -> list[Any]:
    """The largest image and those like it: positions, or planes that were appended one by one."""
    main = max(tiff.series, key=lambda series: series.keyframe.size)
    group = []
    for series in tiff.series:
        page = series.keyframe
        alike = (page.shaped, page.dtype) == (main.keyframe.shaped, main.dtype)
        area = math.prod(page.shaped[2:4]) / math.prod(main.keyframe.shaped[2:4])
        if alike and series.shape == main.shape:
            group.append(series)
        elif page.is_reduced or (area <= _LARGEST_PREVIEW and series.kind != "ome"):
            continue
        elif series.kind == "ome":
            warn(
                FusionWarning(
                    f"{path} holds images of different sizes, and {series.name!r} is left out. "
                    "Export it to a file of its own to fuse it.",
                )
            )
        else:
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
    if missing := sum(frame is None for frame in frames):
        warn(
            FusionWarning(
                f"{missing} of the {len(frames)} planes of {path} are missing and are read as "
                "black. If the data set has more files, put them in the same folder.",
            )
        )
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


def _palette(page: Any) -> Array | None:
    """The colours of a palette image. In ImageJ's files a palette is only a way to show values."""
    if page.photometric != tifffile.PHOTOMETRIC.PALETTE or page.bitspersample > 8:
        return None
    table = page.colormap.T
    colors = (table >> 8 if table.max() > 255 else table).astype(np.uint8)
    return colors[:, 0] if (colors == colors[:, :1]).all() else colors
