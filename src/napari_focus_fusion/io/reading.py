"""Open files as a stack, with its axes and calibration."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ..core.base.errors import FusionError, FusionWarning, Setting
from ..core.base.warning import gathered_warnings, warn
from ..core.stack.axes import SPARE_LETTERS
from ..core.stack.calibration import Calibration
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
from .opening import Opening, SeriesChoice
from .series import Assembler, Series, as_tiles, bursts_of, join, numbers_of, usual_group
from .sources.base import UNNAMED
from .sources.detect import is_result, open_source
from .stack import FileStack, counted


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
    """Open a stack, or a single image, without reading its pixels.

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
        A letter for each axis, where the files name them wrongly or not at all.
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
    opening = Opening(pattern, axes, pixel_size, z_step, series, common_part, tiles)
    request = {"paths": [str(path) for path in inputs], "pattern": None, "axes": None}
    request |= opening.keywords()
    subject = _subject(inputs)
    with gathered_warnings() as doubts:
        assembler = Assembler(axes is None or axes.endswith("S"), common_part, tiles)
        contents = _contents(inputs, pattern or None, assembler)
        chosen = join(_choose(contents, assembler, opening.series, subject))
        warn(*(doubt for source in chosen.sources for doubt in source.warnings))
    warn(*doubts)
    lead_shape, plane_shape = tuple(size for _, size in chosen.lead), chosen.plane_shape
    if axes is None:
        axes = _name_axes(chosen, subject)
    else:
        lead_shape = _fit_axes(axes, lead_shape, plane_shape, subject)
    calibration = _fitted(chosen, dict(zip(axes, lead_shape + plane_shape, strict=True)))
    calibration = calibration.with_steps(pixel_size, z_step)
    stack = FileStack(chosen.sources, lead_shape, plane_shape, axes, calibration, request)
    stack.warnings, stack.passed_over = tuple(doubts), contents.passed_over
    stack.instrument = contents.scheme.instrument if contents.scheme else ""
    return stack


def list_series(
    paths: PathLike | Iterable[PathLike], *, pattern: str | None = None, tiles: bool = False
) -> list[SeriesInfo]:
    """The series of a file, the fields of a plate or the bursts in a folder, from their headers.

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
    contents: Contents, assembler: Assembler, wanted: SeriesChoice | None, subject: str
) -> list[Series]:
    listings = contents.listings
    if wanted is not None and len(listings) > 1:  # only these fields' files are opened
        numbers = numbers_of(wanted, [listing.name for listing in listings], subject)
        return _all_series(Contents([listings[number] for number in numbers]), assembler)
    # Bursts may differ from each other in size and orientation.
    may_be_bursts = wanted is not None and listings[0].by_time
    found = _all_series(contents, replace(assembler, checked=not may_be_bursts))
    bursts = bursts_of(found[0]) if len(found) == 1 else []
    if wanted is not None:
        found = bursts or found
        found = [found[n] for n in numbers_of(wanted, [series.name for series in found], subject)]
        if not may_be_bursts:
            return found
        lists = [
            Listing([source.path for source in s.sources], UNNAMED, name=s.name) for s in found
        ]
        return _all_series(Contents(lists), assembler)
    if len(bursts) > 1:
        warn(
            FusionWarning(
                f"{subject} holds {len(bursts)} bursts, minutes apart, and all are read as one "
                f"stack. The second starts at {bursts[1].sources[0].path.name}. If they show "
                "different subjects, fuse the folder as a batch, or choose one with ",
                Setting("series", bursts[1].name),
                ".",
            )
        )
    return usual_group(found, subject)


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
    axes: str, lead_shape: tuple[int, ...], plane_shape: tuple[int, ...], subject: str
) -> tuple[int, ...]:
    """Check the user's letters, which need not mention axes of length 1."""
    if len(axes) < len(lead_shape + plane_shape):
        lead_shape = tuple(size for size in lead_shape if size > 1)
    shape = lead_shape + plane_shape
    distinct = len(set(axes)) == len(axes) and axes.isascii() and axes.isalpha()
    if len(axes) != len(shape) or not distinct or not {"Y", "X"} <= set(axes):
        example = "PTCZ"[4 - min(len(lead_shape), 4) :] + "YXS"[: len(plane_shape)]
        raise FusionError(
            f"{subject} has the shape {shape}, which the axes {axes!r} do not fit. Give "
            f"{len(shape)} different letters that include Y and X, such as {example}."
        )
    return lead_shape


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
