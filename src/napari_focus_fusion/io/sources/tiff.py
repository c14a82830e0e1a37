"""TIFF files: their series, and windows that are read from only the strips or tiles they touch."""

import logging
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from io import RawIOBase
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG

from ...core.base.arrays import Array
from ...core.base.errors import FusionError, FusionWarning
from ...core.base.window import Window
from ..record import still_describes
from .base import (
    LACKING,
    UNNAMED,
    Source,
    all_planes,
    check_piece,
    check_size,
    damaged,
    in_zero_tail,
    missing_planes,
    stamp,
    too_short,
    with_flat_channels,
)
from .photos import Exif, open_raw, read_exif
from .tiff_metadata import (
    Metadata,
    are_time_points,
    master_of,
    names_missing_files,
    ome_images,
    read_metadata,
    read_ome_image,
)

# tifffile only logs what is wrong with a file. What matters of that is told in errors and warnings.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_LETTERS = {"Q": UNNAMED, "I": UNNAMED, "S": "C", "R": "P"}
_COLOR = (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
_SENSOR = (tifffile.PHOTOMETRIC.CFA, tifffile.PHOTOMETRIC.LINEAR_RAW)
_LARGEST_PREVIEW = 1 / 4
_OF_A_SLIDE = ("Label", "Macro", "Map", "Overview", "Thumbnail")
_JPEG = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
_SIGNED_SHIFT = 32768


class Page(NamedTuple):
    """Where a page's pixels are. `model` is the offset of the header that says how to decode."""

    path: Path
    model: int
    offsets: Array
    lengths: Array
    jpeg_tables: bytes | None


@dataclass(kw_only=True, eq=False)
class TiffSource(Source):
    """The planes of a TIFF file, each of which is opened only while it is read.

    Attributes
    ----------
    pages
        In the order of the stored planes. None stands for one that the file lacks.
    page_shape
        tifffile's five: separate samples, depth, rows, columns, interleaved samples.
    raw_dtype
        If set, `pages` are runs of uncompressed pages, `run` in each, in this byte order.
    convert
        What turns stored samples into true values, if they are not that already.
    """

    pages: list[Page | None]
    page_shape: tuple[int, ...]
    raw_dtype: np.dtype[Any] | None
    run: int
    convert: Callable[[Array], Array] | None
    _models: dict[tuple[Path, int], Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        paths = {self.path, *(page.path for page in self.pages if page)}
        self.stamps = self.stamps or {path: stamp(path) for path in paths}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_models": {}}

    @property
    def files(self) -> set[Path]:
        """The files that hold the pixels. An OME-TIFF can be spread over several."""
        return {path.resolve() for path in {page.path for page in self.pages if page}}

    def file_of(self, plane: int) -> Path:
        """The file that holds a stored plane."""
        return self._locate(plane)[0].path

    def _locate(self, plane: int) -> tuple[Page, int, range, int]:
        """A plane's run of pages, its page in that, and its separate samples and layer in that."""
        separate, depth = self.page_shape[:2]
        gathered = separate if len(self.plane_shape) == 3 else 1
        rest, z = divmod(plane, depth)
        number, first = divmod(rest, separate // gathered)
        page = self.pages[number // self.run]
        assert page is not None
        return page, number % self.run, range(first, first + gathered), z

    def _read(self, plane: int, window: Window) -> Array:
        separate, depth = self.page_shape[:2]
        page, number, samples, z = self._locate(plane)
        parts = []
        with page.path.open("rb", buffering=0) as file:
            for sample in samples:
                if self.raw_dtype is None:
                    parts.append(self._decode(file, page, sample, z, window))
                else:
                    layer = (number * separate + sample) * depth + z
                    parts.append(self._read_rows(file, page, layer, window))
        pixels = np.concatenate(parts, axis=-1) if len(parts) > 1 else parts[0]
        if self.convert is not None:
            pixels = self.convert(pixels)
        return pixels.reshape(window.shape + self.plane_shape[2:]).astype(self.dtype, copy=False)

    def _read_rows(self, file: RawIOBase, page: Page, layer: int, window: Window) -> Array:
        rows, columns, samples = self.page_shape[2:]
        pixels = np.empty((*window.shape, samples), self.raw_dtype)
        whole_rows = window.shape[1] == columns
        for row, line in enumerate([pixels] if whole_rows else pixels, window.top):
            first_pixel = (layer * rows + row) * columns + window.left
            file.seek(int(page.offsets[0]) + first_pixel * samples * pixels.itemsize)
            _fill(file, line.reshape(-1).view(np.uint8).data, page.path)
        return pixels

    def _decode(self, file: RawIOBase, page: Page, sample: int, z: int, window: Window) -> Array:
        """Windows through tifffile's Zarr store take twice the time, and need an open file."""
        model = self._model(page)
        _, depth, rows, columns, samples = self.page_shape
        deep, high, wide = piece_of(model)
        layers, down, across = -(-depth // deep), -(-rows // high), -(-columns // wide)
        pixels = np.zeros((*window.shape, samples), model.dtype)
        for j, i in product(
            range(window.top // high, -(-window.bottom // high)),
            range(window.left // wide, -(-window.right // wide)),
        ):
            index = ((sample * layers + z // deep) * down + j) * across + i
            if not page.lengths[index]:
                continue  # sparse files leave out empty tiles
            data = bytearray(int(page.lengths[index]))
            file.seek(int(page.offsets[index]))
            _fill(file, memoryview(data), page.path)
            tables = {"jpegtables": page.jpeg_tables, "jpegheader": model.jpegheader}
            piece = model.decode(data, index, **tables)[0][z % deep]
            top, left = max(window.top, j * high), max(window.left, i * wide)
            part = piece[
                top - j * high : window.bottom - j * high, left - i * wide : window.right - i * wide
            ]
            pixels[top - window.top :, left - window.left :][: len(part), : part.shape[1]] = part
        return pixels

    def _model(self, page: Page) -> Any:
        key = (page.path, page.model)
        if key not in self._models:
            with tifffile.TiffFile(page.path) as tiff:
                tiff.filehandle.seek(page.model)
                model = tifffile.TiffPage(tiff, index=0)
                model.decode  # noqa: B018 (made on first use, which may need the open file)
            self._models[key] = model
        return self._models[key]


def piece_of(page: Any) -> tuple[int, int, int]:
    """The depth, rows and columns of a page's strips or tiles."""
    if page.is_tiled:
        return page.tiledepth, page.tilelength, page.tilewidth
    return 1, page.rowsperstrip, page.imagewidth


def _fill(file: RawIOBase, buffer: memoryview, path: Path) -> None:
    while len(buffer):
        count = file.readinto(buffer)
        if not count:
            raise damaged(path, "its pixels end early")
        buffer = buffer[count:]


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
    if tiff.series[0].kind != "ome":
        group = _main_series(tiff, path)
        return [_source(tiff, path, group, read_metadata(tiff, group, path), gather_samples)]
    group, images = tiff.series, ome_images(tiff)
    found = [read_ome_image(image, path) for image in images]
    if len(group) > 1 and len({series.shape for series in group}) == 1:
        if (record := found[0].record) and record.positions == len(group):  # one image of ours
            return [_source(tiff, path, group, found[0], gather_samples, "P")]
        if are_time_points(tiff, found):
            return [_source(tiff, path, group, found[0], gather_samples, "T")]
    sources = [
        _source(tiff, path, [s], own, gather_samples) for s, own in zip(group, found, strict=True)
    ]
    for source, series in zip(sources, group, strict=True):
        source.name = series.name if len(group) > 1 else ""
    return sources


def _source(
    tiff: Any,
    path: Path,
    group: list[Any],
    found: Metadata,
    gather_samples: bool,
    along: str = UNNAMED,
) -> TiffSource:
    """The series in `group` as one, in which they follow each other `along` an axis."""
    first, model = group[0], group[0].keyframe
    _check_page(model, path)
    separate, _, rows, columns, interleaved = model.shaped
    # A confocal's two or three channels are marked as colour, so that viewers show them.
    is_color = model.photometric in _COLOR and not tiff.is_lsm
    gathered = gather_samples and is_color
    samples = interleaved * (separate if gathered else 1)
    lead_axes, lead_shape = _lead(first, gathered)
    if len(group) > 1:
        lead_axes, lead_shape = along + lead_axes, (len(group), *lead_shape)
    check_size(path, rows, columns, math.prod(lead_shape))
    pages, run, raw = _locate(group)
    each = math.prod(lead_shape) // len(pages)
    lead_axes, stored = found.layout or (lead_axes, all_planes(lead_shape))
    stored = np.where(
        np.repeat([page is not None for page in pages], each)[stored], stored, LACKING
    )
    if stored.min() == LACKING and not names_missing_files(tiff):
        stored = with_flat_channels(lead_axes, stored)
    # Where each page has a header of its own, those show a tail of zeros.
    if raw and len(pages) == 1 < run and pages[0] and {"Z", UNNAMED} & {*lead_axes}:
        size = int(pages[0].lengths[0]) // each
        channels = dict(zip(lead_axes, stored.shape, strict=True)).get("C", 1)
        ends = pages[0].offsets[0] + size * (stored + 1)
        stored = np.where(in_zero_tail(pages[0].path, ends, size, channels), LACKING, stored)
    lead_shape = stored.shape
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
        calibration=replace(
            calibration, icc_profile=model.iccprofile or exif.profile, exif=exif.kept
        ),
        record=record,
        z_position=found.z_position,
        is_projection=found.is_projection,
        taken=exif.taken,
        warnings=missing_planes(path, lead_axes, stored == LACKING),
        stored=stored,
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
    if not (tiff.is_scanimage or _ends_well(tiff)):  # whose pages tifffile counts without the chain
        raise damaged(path, f"it breaks off at page {len(tiff.pages)}")
    if tiff.is_imagej and tiff.series[0].size < page.size * tiff.imagej_metadata.get("images", 1):
        # Editors keep ImageJ's description on a single plane that they cut out of a stack.
        spare_bytes = tiff.filehandle.size - sum(page.databytecounts)
        if len(tiff.pages) > 1 or spare_bytes > page.nbytes:
            raise damaged(path, "it has fewer planes than its header says")


def _ends_well(tiff: Any) -> bool:
    """Whether the chain of pages neither breaks off nor runs into zeros, as tifffile lets it."""
    last, form = tiff.pages.get(len(tiff.pages) - 1, aspage=True), tiff.tiff
    tiff.filehandle.seek(tiff.pages.next_page_offset - form.tagsize)
    tag, pointer = tiff.filehandle.read(form.tagsize), tiff.filehandle.read(form.offsetsize)
    return len(last.tags) > 0 and any(tag) and pointer == bytes(form.offsetsize)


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
    pictures = [series for series in tiff.series if series.name not in _OF_A_SLIDE] or tiff.series
    main = max(pictures, key=lambda series: series.keyframe.size)
    group = []
    for series in pictures:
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
    # NDTiff calls the rows of a grid of tiles Y too.
    while taken < rows * columns * interleaved or ("Y" in axes and series.kind != "ndtiff"):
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


def true_values(tiff: Any, series: Any, path: Path) -> Callable[[Array], Array] | None:
    """What converts stored pixels of shape (rows, columns, samples), if they need it."""
    page = series.keyframe
    if tiff.is_imagej and page.dtype == np.uint16:
        entries = tiff.imagej_metadata
        if (entries.get("c0"), entries.get("c1", 1)) == (-_SIGNED_SHIFT, 1):
            return _signed
    if page.photometric == PHOTOMETRIC.YCBCR:
        return _from_ycbcr(page, path)
    if series.kind in ("imagej", "ome", "lsm", "stk"):
        return None  # here a palette, even an inverted one, is only a way to show values
    if page.photometric == PHOTOMETRIC.PALETTE and page.bitspersample <= 8:
        table = page.colormap.T
        colors = (table >> 8 if table.max() > 255 else table).astype(np.uint8)
        return partial(_looked_up, colors[:, :1] if (colors == colors[:, :1]).all() else colors)
    # tifffile marks any boolean array as min-is-white, and means True by 1.
    is_mask = page.dtype == bool and series.kind == "shaped"
    if page.photometric == PHOTOMETRIC.MINISWHITE and not is_mask:
        white = {"i": -1, "f": 1.0}.get(page.dtype.kind, 2**page.bitspersample - 1)
        return partial(_inverted, white)
    return None


def _signed(pixels: Array) -> Array:
    return (pixels.astype(np.int32) - _SIGNED_SHIFT).astype(np.int16)


def _looked_up(colors: Array, pixels: Array) -> Array:
    return colors[pixels[..., 0].astype(np.intp)]


def _inverted(white: float, pixels: Array) -> Array:
    return white - (pixels.view(np.uint8) if pixels.dtype == bool else pixels)


def _from_ycbcr(page: Any, path: Path) -> Callable[[Array], Array] | None:
    """The conversion of TIFF 6.0, section 21. JPEG's decoder does its own."""
    if page.compression in _JPEG and page.planarconfig == PLANARCONFIG.CONTIG:
        return None
    if page.is_subsampled or page.dtype.kind != "u" or page.samplesperpixel != 3:
        raise FusionError(f"{path} is a kind of YCbCr TIFF that cannot be read. Save it as RGB.")

    def ratios(tag: str, default: list[float]) -> Array:
        stored = page.tags.valueof(tag)
        return np.divide(stored[::2], stored[1::2]) if stored else np.array(default, float)

    top = 2**page.bitspersample - 1
    red, green, blue = ratios("YCbCrCoefficients", [0.299, 0.587, 0.114])
    black, white = ratios("ReferenceBlackWhite", [0, top, *[top // 2 + 1, top] * 2]).reshape(3, 2).T
    to_red, to_blue = np.array([1, 0, 2 - 2 * red]), np.array([1, 2 - 2 * blue, 0])
    to_green = (np.array([1, 0, 0]) - red * to_red - blue * to_blue) / green
    matrix = np.array([to_red, to_green, to_blue]) * [top, top // 2, top // 2] / (white - black)
    return partial(_mixed, matrix, black, top)


def _mixed(matrix: Array, black: Array, top: int, pixels: Array) -> Array:
    if pixels.shape[-1] != 3:
        return pixels  # the user has named the three samples as planes
    return np.rint((pixels - black) @ matrix.T).clip(0, top).astype(pixels.dtype)
