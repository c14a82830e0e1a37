"""Open files as a stack, with its axes and calibration."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.base.errors import FusionError, Setting
from ..core.base.warning import gathered_warnings, warn
from ..core.stack.axes import SPARE_LETTERS
from ..core.stack.calibration import Calibration
from .naming.listing import Listing, PathLike, as_path, as_paths, list_files, list_images
from .opening import Opening
from .sources.base import UNNAMED, Source
from .sources.detect import open_source
from .stack import FileStack


def read_stack(
    paths: PathLike | Iterable[PathLike],
    *,
    pattern: str | None = None,
    axes: str | None = None,
    pixel_size: float | None = None,
    z_step: float | None = None,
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
        that label their parts, as in ``z01_ch2.tif``, need no pattern.
    axes
        A letter for each axis, where the files name them wrongly or not at all.
    pixel_size, z_step
        The calibration in micrometres. It overrides that of the files.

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
    request = {"paths": [str(path) for path in inputs], "pattern": pattern or None, "axes": axes}
    with gathered_warnings() as found:
        listing = list_files(inputs, pattern or None)
        listing, sources = _open_all(listing, gather_samples=axes is None or axes.endswith("S"))
    warn(*found)
    first = sources[0]
    if len(sources) == 1:
        lead = _lead_of_file(first)
    else:
        _check_alike(sources)
        sizes = [len(labels) for labels in listing.labels] or [len(sources)]
        lead = [*zip(listing.axes, sizes, strict=True), *_long_axes(first)]
    plane_shape = max(source.plane_shape for source in sources)
    lead_shape = tuple(size for _, size in lead)
    subject = str(inputs[0]) if len(inputs) == 1 else f"The list that starts with {first.path}"
    if axes is None:
        plane_axes = ("YX" + first.sample_axis)[: len(plane_shape)]
        axes = _name_axes(lead, plane_axes, lead_shape + plane_shape, subject, len(sources))
    else:
        lead_shape = _fit_axes(axes, lead_shape, plane_shape, subject)
    channels = (lead_shape + plane_shape)[axes.index("C")] if "C" in axes else None
    calibration = _calibration(listing, sources, channels)
    calibration = calibration.with_steps(pixel_size, z_step)
    request |= Opening(pixel_size=pixel_size, z_step=z_step).keywords()
    stack = FileStack(sources, lead_shape, plane_shape, axes, calibration, request)
    stack.warnings = tuple(found)
    return stack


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


def _open_all(listing: Listing, *, gather_samples: bool) -> tuple[Listing, list[Source]]:
    first = open_source(listing.files[0], gather_samples=gather_samples)
    if len(first.files) > 1 and first.files >= {path.resolve() for path in listing.files}:
        return Listing([first.path], ""), [first]  # an OME-TIFF that is spread over the files
    sources = [first, *map(open_source, listing.files[1:])]
    if len(sources) > 1 and not gather_samples:
        sources[0] = open_source(first.path)
    return listing, sources


def _long_axes(source: Source) -> list[tuple[str, int]]:
    return [(a, n) for a, n in zip(source.lead_axes, source.lead_shape, strict=True) if n > 1]


def _lead_of_file(source: Source) -> list[tuple[str, int]]:
    """The axes before Y, with the letters that we wrote where the format lost or merged some."""
    if record := source.record:
        same_count = record.positions * record.size("TZC") == math.prod(source.lead_shape)
        if same_count and all(record.size(a) == n for a, n in _long_axes(source) if a in "TZC"):
            return record.stored_lead
    return list(zip(source.lead_axes, source.lead_shape, strict=True))


def _check_alike(sources: list[Source]) -> None:
    def form(source: Source) -> tuple[Any, ...]:
        colour = source.plane_shape[2:] in ((3,), (4,)) and source.sample_axis == "S"
        samples = "colour" if colour else source.plane_shape[2:]
        return *(n for _, n in _long_axes(source)), source.plane_shape[:2], samples, source.dtype

    forms = [form(source) for source in sources]
    usual = Counter(forms).most_common(1)[0][0]
    model = sources[forms.index(usual)]
    for number, source in enumerate(sources):
        if forms[number] != usual:
            raise FusionError(
                f"Plane {number}, {source.path}, is {_describe(source)}, but {model.path.name} "
                f"is {_describe(model)}. Crop or convert the planes to one size and type, or "
                "move the file away if it is not a plane."
            )


def _describe(source: Source) -> str:
    rows, columns, *samples = source.plane_shape
    planes = math.prod(source.lead_shape)
    kind = {(): "grey", (3,): "RGB", (4,): "RGBA"}.get(tuple(samples), "multi-channel")
    return f"{columns} × {rows} {kind} {source.dtype}" + f" in {planes} pages" * (planes > 1)


def _name_axes(
    lead: list[tuple[str, int]], plane_axes: str, shape: tuple[int, ...], subject: str, files: int
) -> str:
    """Call the one axis that has no name Z. With several, only the user knows."""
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


def _calibration(listing: Listing, sources: list[Source], channels: int | None) -> Calibration:
    """The first file's calibration, with what only the set of files can tell."""
    found = sources[0].calibration
    if len(sources) > 1:
        grid = np.empty(len(sources), object)
        grid[:] = sources
        grid = grid.reshape([len(labels) for labels in listing.labels] or -1)
        for place, axis in enumerate(listing.axes):
            line = list(np.moveaxis(grid, place, 0).reshape(grid.shape[place], -1)[:, 0])
            if axis == "C":
                found = _with_channels(found, line, listing.labels[place])
            elif axis in ("Z", UNNAMED):
                found = _with_z_step(found, line)
    if channels is None and len(sources) == 1 and sources[0].record is not None:
        return found  # a map keeps the channels of the stack that it came from
    names, colors = found.channel_names, found.channel_colors
    return replace(
        found,
        channel_names=names if len(names) == (channels or 1) else (),
        channel_colors=colors if len(colors) == (channels or 1) else (),
    )


def _with_channels(found: Calibration, line: list[Source], labels: tuple[str, ...]) -> Calibration:
    names = tuple(name for source in line for name in source.calibration.channel_names)
    if len(set(names)) != len(line):
        names = () if all(label.lstrip("-").isdigit() for label in labels) else labels
    colors = tuple(color for source in line for color in source.calibration.channel_colors)
    return replace(found, channel_names=names, channel_colors=colors)


def _with_z_step(found: Calibration, line: list[Source]) -> Calibration:
    """Take the Z step from the stage positions of single planes, if they are evenly spaced."""
    positions = [source.z_position for source in line if source.z_position is not None]
    if len(positions) < max(len(line), 2):
        return found
    step = float(np.median(np.diff(positions)))
    if not step or not np.allclose(np.diff(positions), step, rtol=0.25):
        return found
    scale, units = {**found.scale, "Z": round(abs(step), 6)}, {**found.units, "Z": "µm"}
    return replace(found, scale=scale, units=units)
