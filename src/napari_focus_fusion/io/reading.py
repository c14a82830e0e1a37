"""Open files as a lazy stack, with its axes and calibration."""

import math
import operator
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.base.arrays import Array
from ..core.base.budgets import CACHE_BYTES, CHUNK
from ..core.base.errors import FusionError, FusionWarning, Setting, gathered_warnings, warn
from ..core.base.window import Window
from ..core.stack.axes import SPARE_LETTERS
from ..core.stack.calibration import Calibration
from ..core.stack.stack import Stack
from .likeness import Thumbnails, interleaved_channels
from .naming.listing import (
    Contents,
    Listing,
    PathLike,
    as_path,
    as_paths,
    image_names,
    list_files,
    list_images,
)
from .read_options import ReadOptions, SeriesChoice
from .series import Assembler, Series, as_tiles, bursts_of, join, numbers_of, usual_group
from .sources.base import LACKING, UNNAMED, Source, reading, stamp
from .sources.detect import VIDEO_SUFFIXES, is_result, open_source


class FileStack(Stack):
    """Image files as one array, of which only what is indexed is read.

    It takes integers and slices, pickles, and can be shared by threads.

    Attributes
    ----------
    request
        What `read_stack` was given: ``paths`` and its options, ready for JSON.
    instrument
        Whose naming scheme explained the files, if any did.
    passed_over
        The pictures beside the planes that are not part of the stack.
    """

    instrument = ""
    passed_over: tuple[Path, ...] = ()

    def __init__(
        self,
        sources: Sequence[Source],
        lead_shape: tuple[int, ...],
        plane_shape: tuple[int, ...],
        axes: str,
        calibration: Calibration,
        request: dict[str, Any],
    ) -> None:
        self.sources, self.lead_shape, self.plane_shape = sources, lead_shape, plane_shape
        self.axes, self.calibration, self.request = axes, calibration, request
        self.shape, self.dtype = lead_shape + plane_shape, sources[0].dtype
        # An OME-TIFF may refer to further files.
        self.files = set(self.paths).union(*(source.files for source in sources))
        pieces = zip(*(source.piece for source in sources), strict=True)
        tile = [
            side if side <= 2 * CHUNK else min(side, piece * max(CHUNK // piece, 1))
            for side, piece in zip(plane_shape, map(max, pieces), strict=False)
        ]
        self.chunks = (*[1] * len(lead_shape), *tile, *plane_shape[2:])
        self.cache_bytes = CACHE_BYTES if any(s.piece != (1, 1) for s in sources) else 0
        self.value_unit = record.value_unit if (record := sources[0].record) else None
        self.masked = any(source.masked for source in sources)

    @property
    def pasted_tiles(self) -> int:
        """The most tiles that were pasted together to make a plane, or 0. See `read_stack`."""
        return max(source.pasted_tiles for source in self.sources)

    @property
    def missing(self) -> list[tuple[int, ...]]:
        """The indexes of the planes that the files lack. They are read as masked zeros."""
        each = math.prod(self.lead_shape) // len(self.sources)
        lacking = [
            np.zeros(each, bool) if s.stored is None else s.stored.ravel() == LACKING
            for s in self.sources
        ]
        return [*map(tuple, np.argwhere(np.reshape(lacking, self.lead_shape)).tolist())]

    @property
    def paths(self) -> tuple[Path, ...]:
        """The files, in the order of their planes."""
        paths = tuple(source.path for source in self.sources)
        is_one_file = len(set(paths)) == 1 and self.sources[0] is not self.sources[-1]
        return paths[:1] if is_one_file else paths

    @property
    def report(self) -> str:
        """What was read, in a line."""
        parts = [f"{self.axes} {' × '.join(map(str, self.shape))}", str(self.dtype)]
        if self.instrument:
            parts.append(f"named by {self.instrument}")
        if self.passed_over:
            parts.append(counted([path.name for path in self.passed_over]))
        return ", ".join(parts)

    def stamps(self) -> dict[Path, tuple[int, ...]]:
        """The `stamp` that each file has now, also each chunk of a Zarr image."""
        found: dict[Path, tuple[int, ...]] = {}
        for path in sorted(self.files):
            with reading(path):
                files = sorted(path.rglob("*")) if path.is_dir() else [path]
                found |= {file: stamp(file) for file in files if file.is_file()}
        return found

    def __getitem__(self, key: Any) -> Any:
        ranges, kept = _ranges(key, self.shape)
        count = len(self.lead_shape)
        shape = tuple(map(len, ranges))
        if 0 in shape:
            return np.empty(shape, self.dtype)[kept]
        rows, columns, *samples = ranges[count:]
        (top, bottom), (left, right) = (
            sorted([rows[0], rows[-1]]),
            sorted([columns[0], columns[-1]]),
        )
        window = Window(top=top, bottom=bottom + 1, left=left, right=right + 1)
        steps = (slice(None, None, rows.step), slice(None, None, columns.step))
        inside = steps + tuple(slice(s[0], None if s.stop < 0 else s.stop, s.step) for s in samples)
        places = list(product(*ranges[:count]))
        if len(places) == 1 and not self.masked:
            pixels = self._read(places[0], window)[inside]
            # A view would keep a whole decoded plane alive for the sake of a small window.
            return np.ascontiguousarray(pixels).reshape(shape)[kept]
        block = np.empty((len(places), *shape[count:]), self.dtype)
        holes = np.zeros(block.shape, bool) if self.masked else None
        for number, place in enumerate(places):
            block[number] = pixels = self._read(place, window)[inside]
            if holes is not None:
                holes[number] = np.ma.getmask(pixels)
        return (block if holes is None else np.ma.masked_array(block, holes)).reshape(shape)[kept]

    def _read(self, place: tuple[int, ...], window: Window) -> Array:
        number, planes = 0, 1
        for index, size in zip(place, self.lead_shape, strict=True):
            number, planes = number * size + index, planes * size
        file, plane = divmod(number, planes // len(self.sources))
        source = self.sources[file]
        spare = np.subtract(source.plane_shape[:2], self.plane_shape[:2])
        pixels = source.read(plane, window.shifted(*(spare // 2).tolist()))
        if source.plane_shape[2:] != self.plane_shape[2:]:  # RGB among RGBA
            opaque = 1 if self.dtype.kind == "f" else np.iinfo(self.dtype).max
            join = np.ma.dstack if source.masked else np.dstack
            pixels = join([pixels, np.full(window.shape, opaque, self.dtype)])
        return pixels


def counted(passed_over: Sequence[str]) -> str:
    """How many pictures were passed over, with an example."""
    count = len(passed_over)
    return f"{count} picture{'s' * (count > 1)} passed over ({passed_over[0]}{', …' * (count > 1)})"


def _ranges(key: Any, shape: tuple[int, ...]) -> tuple[list[range], tuple[Any, ...]]:
    """The indexes wanted on each axis, and the key that then drops or adds axes as NumPy would."""
    entries = list(key) if isinstance(key, tuple) else [key]
    spare = len(shape) - sum(entry is not None and entry is not ... for entry in entries)
    if spare < 0:
        raise IndexError(f"too many indices for a stack with {len(shape)} axes")
    gap = next((place for place, entry in enumerate(entries) if entry is ...), len(entries))
    entries[gap : gap + 1] = [slice(None)] * spare
    ranges: list[range] = []
    kept: list[Any] = []
    for entry in entries:
        if entry is None:
            kept.append(None)
        elif isinstance(entry, slice):
            ranges.append(range(shape[len(ranges)])[entry])
            kept.append(slice(None))
        else:
            index = range(shape[len(ranges)])[operator.index(entry)]
            ranges.append(range(index, index + 1))
            kept.append(0)
    return ranges, tuple(kept)


class SeriesInfo(NamedTuple):
    """A series as `list_series` describes it. `read_stack` takes its name or its number."""

    number: int
    name: str
    axes: str
    shape: tuple[int, ...]
    calibration: Calibration

    def __str__(self) -> str:
        known = self.calibration
        parts = [f"{self.axes} {' × '.join(map(str, self.shape))}"]
        for axis, title in {"X": "pixel", "Z": "Z step"}.items():
            if axis in self.axes and axis in known.units:
                parts.append(f"{title} {known.scale[axis]:.4g} {known.units[axis]}")
        return f"{self.number} {self.name}".strip() + f": {', '.join(parts)}"


def read_stack(
    paths: PathLike | Iterable[PathLike],
    *,
    pattern: str | None = None,
    axes: str | None = None,
    pixel_size: float | None = None,
    z_step: float | None = None,
    series: SeriesChoice | None = None,
    common_part: bool = False,
    tiles: bool = False,
) -> FileStack:
    """Open a stack, or a single image, as a lazy array. Only a few planes are looked at.

    Parameters
    ----------
    paths
        A file, a Zarr folder, a folder of planes, or a list of files. A list is kept in its
        order, unless that is the letter-by-letter order in which a shell expands a wildcard.
    pattern
        What the names in a folder mean, such as ``"ZStep_{z}/*_w{c}*.tif"``. The fields are
        ``{z}``, ``{c}``, ``{t}`` and ``{p}``; ``*``, ``?`` and ``**/`` are wildcards. Names
        that label their parts, as in ``z01_ch2.tif``, need no pattern, nor do instruments'.
    axes
        A letter for each axis, where the files name them wrongly or not at all. Lengths divide
        a file's pages among axes: ``"ZC2YX"`` reads pages that alternate between two channels.
    pixel_size, z_step
        The calibration in micrometres. It overrides that of the files.
    series
        The name or number of a series in a file, of a well or field in a plate, or of a burst
        of photographs; see `list_series`. Without it, series of one size and calibration become
        the axis P, and a warning lists the others.
    common_part
        Whether planes of different sizes are cut to the middle part that all of them have.
    tiles
        Whether the series are tiles of a scan. A CZI's tiles are then positions along P, and not
        pasted together. Tiles may differ in depth: the planes that one lacks are masked.

    Returns
    -------
    FileStack
        A lazy array with `axes` and `calibration`, which `fuse` takes as it is. Fusing its `data`
        gives a lazy result with the same calibration.
    """
    # Workers of a cluster, and a viewer that stays open, may have another working folder.
    inputs = [path.absolute() for path in as_paths(paths)]
    if axes is not None and not isinstance(axes, str):
        raise FusionError(f"axes must be letters such as 'ZCYX'; got {axes!r}.")
    axes = axes.upper() if axes else None
    opening = ReadOptions(pattern, axes, pixel_size, z_step, series, common_part, tiles)
    request = {"paths": [str(path) for path in inputs], "pattern": None, "axes": None}
    request |= opening.keywords()
    subject = _subject(inputs)
    with gathered_warnings() as doubts:
        assembler = Assembler(axes is None or axes.endswith("S"), common_part, tiles)
        contents = _contents(inputs, pattern or None, assembler)
        is_one = bool(axes or pattern) and opening.series is None
        chosen = join(_choose(contents, assembler, opening.series, subject, is_one))
        warn(*(doubt for source in chosen.sources for doubt in source.warnings))
    lead_shape, plane_shape = tuple(size for _, size in chosen.lead), chosen.plane_shape
    if axes is None:
        axes = _name_axes(chosen, subject)
        doubts += _check_not_interleaved(chosen, axes, subject)
    else:
        axes, lead_shape = _fit_axes(axes, lead_shape, plane_shape, subject)
    warn(*doubts)
    calibration = _fitted(chosen, dict(zip(axes, lead_shape + plane_shape, strict=True)))
    calibration = calibration.with_steps(pixel_size, z_step)
    stack = FileStack(chosen.sources, lead_shape, plane_shape, axes, calibration, request)
    stack.warnings, stack.passed_over = tuple(doubts), contents.passed_over
    stack.instrument = contents.scheme.instrument if contents.scheme else ""
    return stack


def list_series(
    paths: PathLike | Iterable[PathLike], *, pattern: str | None = None, tiles: bool = False
) -> list[SeriesInfo]:
    """The series of a file, the fields of a plate or the bursts of photographs in a folder.

    The arguments are as for `read_stack`. A plain stack is one series without a name.
    """
    assembler = Assembler(tiles=tiles, checked=False)
    found = _all_series(_contents(as_paths(paths), pattern or None, assembler), assembler)
    described = []
    for number, series in enumerate(bursts_of(found[0]) if len(found) == 1 else found):
        calibration = _fitted(series, dict(zip(series.axes, series.shape, strict=True)))
        described.append(SeriesInfo(number, series.name, series.axes, series.shape, calibration))
    return described


def read_images(
    paths: PathLike | Iterable[PathLike], *, axes: str | None = None
) -> list[FileStack]:
    """Open each file, and each image in each folder, on its own. Their sizes may differ."""
    return [read_stack(file, axes=axes) for file in list_images(as_paths(paths))]


def read_metadata(
    path: PathLike, shape: tuple[int, ...], *, one_channel: bool = False
) -> tuple[str, Calibration] | None:
    """The axes and calibration of a file that another reader has opened with this shape.

    With `one_channel`, the shape is that of a single channel of the file.
    Only headers are read. The outcome is None if the file is unreadable or has another shape.
    """
    try:
        with gathered_warnings():
            stack = read_stack(path)
    except FusionError:
        return None
    sizes, calibration = dict(zip(stack.axes, stack.shape, strict=True)), stack.calibration
    if one_channel:
        sizes.pop("C", None)
        calibration = replace(calibration, channel_names=(), channel_colors=())
    for kept in (sizes, {a: n for a, n in sizes.items() if n > 1 or a in "YX"}):
        if tuple(kept.values()) == tuple(shape):
            return "".join(kept), calibration
    return None


def read_provenance(path: PathLike) -> dict[str, Any]:
    """The version and settings with which a result was made."""
    file = as_path(path)
    record = open_source(file).record
    if record is None or not isinstance(record.provenance, dict):
        raise FusionError(f"{file} does not say how it was made. Name a result of focus-fusion.")
    return record.provenance


def _subject(inputs: list[Path]) -> str:
    return str(inputs[0]) if len(inputs) == 1 else f"The list that starts with {inputs[0]}"


def _contents(inputs: list[Path], pattern: str | None, assembler: Assembler) -> Contents:
    """The files of the stack. What TIFFs say of each other outranks their names."""
    files = inputs
    if len(inputs) == 1 and os.path.isdir(inputs[0]):  # noqa: PTH112 (never raises)
        files = [inputs[0] / name for name in image_names(inputs[0])]
    tiffs = [file for file in files if file.suffix.lower() in (".tif", ".tiff", ".btf")]
    if pattern is None and len(tiffs) > 1 and (listing := assembler.linked(tiffs)):
        others = sorted({*tiffs} - {*listing.files})
        if strays := [file for file in others if not is_result(file)]:
            warn(
                FusionWarning(
                    f"{counted([file.name for file in strays])} in {strays[0].parent}, since "
                    f"{listing.files[0].name} does not list them as part of its data set."
                )
            )
        return Contents([listing], tuple(sorted({*files} - {*listing.files})))
    return list_files(inputs, pattern)


def _all_series(contents: Contents, assembler: Assembler) -> list[Series]:
    found = [series for listing in contents.listings for series in assembler.series_in(listing)]
    return as_tiles(found) if assembler.tiles else found


def _choose(
    contents: Contents,
    assembler: Assembler,
    wanted: SeriesChoice | None,
    subject: str,
    is_one: bool,
) -> list[Series]:
    """The series that are `wanted`, or the usual ones. Files that are `is_one` are not split."""
    listings = contents.listings
    if wanted is not None and len(listings) > 1:  # only these fields' files are opened
        numbers = numbers_of(wanted, [listing.name for listing in listings], subject)
        return _all_series(Contents([listings[number] for number in numbers]), assembler)
    may_split = listings[0].axes == UNNAMED and not is_one
    try:
        found = _all_series(contents, assembler)
        bursts = bursts_of(found[0]) if may_split and len(found) == 1 else []
    except FusionError:
        if not may_split:
            raise
        # Bursts may differ from each other in size and orientation.
        found = _all_series(contents, replace(assembler, checked=False))
        if len(bursts := bursts_of(found[0])) == 1:
            raise
    if len(bursts) > 1:
        if wanted is None and (guess := next((b for b in bursts if b.is_guess), None)):
            raise FusionError(
                f"{subject} holds {len(bursts)} bursts, minutes apart, and the pictures do not "
                f"show whether {guess.sources[0].path.name} starts a new subject. If it does, fuse "
                "the folder as a batch, or choose a burst with ",
                Setting("series", guess.name),
                ". If all are one stack, use ",
                Setting("axes", found[0].axes),
                ".",
            )
        lists = [Listing([s.path for s in b.sources], UNNAMED, name=b.name) for b in bursts]
        if wanted is not None:
            return _choose(Contents(lists), assembler, wanted, subject, is_one)
        found = _all_series(Contents(lists), assembler)
    if wanted is None:
        return usual_group(found, subject)
    return [found[n] for n in numbers_of(wanted, [series.name for series in found], subject)]


def _check_not_interleaved(series: Series, axes: str, subject: str) -> list[FusionWarning]:
    """Refuse planes that take turns between channels, or warn if the last turn is incomplete."""
    lead, first = axes[: len(series.lead)], series.sources[0]
    sizes = {axis: size for axis, size in zip(lead, series.shape, strict=False) if size > 1}
    # A video is decoded whole, and cameras have no channels.
    is_camera = first.taken is not None or first.path.suffix.lower() in VIDEO_SUFFIXES
    if [*sizes][-1:] != ["Z"] or "C" in sizes or "C" in axes[len(lead) :] or is_camera:
        return []
    if not (count := interleaved_channels(Thumbnails(series.sources), sizes["Z"])):
        return []
    text = f"The planes of {subject} take turns between {count} pictures, as channels do. "
    if spare := sizes["Z"] % count:
        advice = f"If they are channels, save them without the last {spare}, and open them again."
        return [] if "Z" in dict(series.lead) else [FusionWarning(text + advice)]
    others, plane_axes = "".join(sizes), axes[len(lead) :]
    raise FusionError(
        text + "If they are channels, use ",
        Setting("axes", f"{others}C{count}{plane_axes}"),
        ". If they are all planes of one stack, use ",
        Setting("axes", others + plane_axes),
        ".",
    )


def _name_axes(series: Series, subject: str) -> str:
    """Call the one axis that has no name Z. With several, only the user knows."""
    lead, shape = series.lead, series.shape
    plane_axes = series.axes[len(lead) :]
    files = len({source.path for source in series.sources})
    letters = [axis for axis, _ in lead]
    named = [axis for axis in [*letters, *plane_axes] if axis != UNNAMED]
    unknown = [place for place, (axis, size) in enumerate(lead) if axis == UNNAMED and size > 1]
    doubtful = len(unknown) > ("Z" not in named) or len(set(named)) < len(named)
    if unknown and "Z" not in named:
        letters[unknown[-1]] = "Z"
    spare = (letter for letter in SPARE_LETTERS if letter not in named)
    letters = [
        next(spare) if axis == UNNAMED or axis in [*letters[place + 1 :], *plane_axes] else axis
        for place, axis in enumerate(letters)
    ]
    axes = "".join(letters) + plane_axes
    if not doubtful:
        return axes
    advice = (
        "Each file is a stack of its own: fuse them as a batch, or give" if files > 1 else "Give"
    )
    raise FusionError(
        f"{subject} has the shape {shape}, and does not say which axis is which. {advice} the "
        "axes, such as ",
        Setting("axes", axes),
        ", with Z for focus, C for channels and T for time.",
    )


def _fit_axes(
    typed: str, lead_shape: tuple[int, ...], plane_shape: tuple[int, ...], subject: str
) -> tuple[str, tuple[int, ...]]:
    """Check the user's letters, which need not mention axes of length 1.

    Letters that are followed by a length divide the pages of a file, as in ``ZC2YX``.
    """
    axes = re.sub(r"(?<=[A-RT-WZ])[0-9]{1,9}", "", typed)
    if axes != typed:
        lead = re.findall(r"[A-Z]([0-9]*)", typed)[: -len(plane_shape)]
        divided = _divided(lead_shape, [int(size) if size else None for size in lead])
        axes, lead_shape = (axes, divided) if divided else (typed, lead_shape)
    elif len(axes) < len(lead_shape + plane_shape):
        lead_shape = tuple(size for size in lead_shape if size > 1)
    shape = lead_shape + plane_shape
    distinct = len(set(axes)) == len(axes) and axes.isascii() and axes.isalpha()
    if len(axes) != len(shape) or not distinct or not {"Y", "X"} <= set(axes):
        example = "PTCZ"[4 - min(len(lead_shape), 4) :] + "YXS"[: len(plane_shape)]
        raise FusionError(
            f"{subject} has the shape {shape}, which the axes {typed!r} do not fit. Give "
            f"{len(shape)} different letters that include Y and X, such as {example}. To "
            "divide pages among axes, give lengths that fit their number, as in ZC2YX."
        )
    return axes, lead_shape


def _divided(shape: tuple[int, ...], sizes: list[int | None]) -> tuple[int, ...] | None:
    """`shape` with its last axis divided into `sizes`, if those fit. None is what is left."""
    *kept, pages = [size for size in shape if size > 1] or [1]
    given, rest = sizes[: len(kept)], sizes[len(kept) :]
    left = pages // (math.prod(size for size in rest if size is not None) or pages + 1)
    parts = [left if size is None else size for size in rest]
    fits = all(size in (None, own) for size, own in zip(given, kept, strict=False))
    return (*kept, *parts) if fits and math.prod(parts) == pages else None


def _fitted(series: Series, sizes: dict[str, int]) -> Calibration:
    """The calibration, without lists that do not fit the axes as they were finally named."""
    found = series.calibration
    if "C" not in sizes and len(series.sources) == 1 and series.sources[0].record is not None:
        return found  # a map keeps the channels and planes of the stack that it came from
    lists = {"channel_names": "C", "channel_colors": "C"}
    lists |= dict.fromkeys(("position_names", "stage_positions", "z_by_position"), "P")
    if "Z" in sizes:
        lists["z_positions"] = "Z"
    unfit: dict[str, Any] = {
        name: () for name, axis in lists.items() if len(getattr(found, name)) != sizes.get(axis, 1)
    }
    if "Z" in sizes and any(len(own) != sizes["Z"] for own in found.z_by_position):
        unfit["z_by_position"] = ()
    return replace(found, **unfit)
