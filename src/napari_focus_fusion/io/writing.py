"""Write results and maps, with their calibration and provenance."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.base.arrays import Array, ArrayLike
from ..core.base.atomic import whole_file
from ..core.base.errors import FusionError
from ..core.base.run import Progress
from ..core.result import FusionResult
from ..core.stack.axes import Layout, rearranged, resolve_axes
from ..core.stack.calibration import Calibration
from .naming.listing import PathLike, as_path
from .reading import read_provenance, read_stack
from .record import Record
from .sinks.streaming import stream
from .sinks.targets import Target, check_targets, open_sink
from .stack import Stack

__all__ = [
    "check_outputs",
    "height_unit",
    "read_index_map",
    "read_provenance",
    "write_image",
    "write_index_map",
    "write_result",
]


def write_result(
    result: FusionResult,
    path: PathLike | None,
    *,
    overwrite: bool = False,
    index_map: PathLike | None = None,
    height_map: PathLike | None = None,
    confidence_map: PathLike | None = None,
    source: Stack | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> None:
    """Write the fused image, and those maps that are given a path.

    A lazy result is computed once for all files, block by block. No file appears before all
    are complete.

    Parameters
    ----------
    result
        What `fuse` returned.
    path
        Its ending chooses the format: ``.tif``, ``.ome.tif``, ``.ome.zarr``, ``.png``, ``.jpg``.
        With None only maps are written.
    overwrite
        Whether files that exist may be replaced. Those that were fused never are.
    index_map, height_map, confidence_map
        Where to write these maps. Heights are in the units of Z if the stack has a Z step,
        and in planes otherwise.
    source
        The stack that was fused. Its files are named in the provenance, and never overwritten.
    workers, progress
        The threads for a lazy result, and a callback as in `fuse`.
    """
    if not isinstance(result, FusionResult):
        raise FusionError(
            f"write_result takes what fuse returns; got {type(result).__name__}. Pass the whole "
            "result, or save an array with napari_focus_fusion.io.writing.write_image."
        )
    provenance = dict(result.provenance)
    if source is not None:
        provenance["input"] = {**source.request, **provenance.get("input", {})}
    image = Record(result.axes, result.image.shape, result.calibration, provenance)
    maps = replace(image, axes=result.map_axes, shape=result.index_map.shape)
    outputs = [] if path is None else [(result.image, path, image)]
    if index_map is not None:
        outputs.append((result.index_map, index_map, replace(maps, content="index map")))
    if height_map is not None:
        heights, unit = (
            _in_z_units(result.height, result.calibration),
            height_unit(result.calibration),
        )
        outputs.append((heights, height_map, replace(maps, content="height map", value_unit=unit)))
    if confidence_map is not None:
        outputs.append((result.confidence, confidence_map, replace(maps, content="confidence map")))
    inputs = [*result.source_paths, *(source.files if source is not None else ())]
    _write(outputs, overwrite, inputs, workers, progress)


def check_outputs(
    images: ArrayLike,
    path: PathLike | None,
    *,
    axes: str | None = None,
    focus_channel: int | str | None = None,
    overwrite: bool = False,
    index_map: PathLike | None = None,
    height_map: PathLike | None = None,
    confidence_map: PathLike | None = None,
) -> None:
    """Refuse now what `write_result` would refuse once `images` are fused."""
    axes = resolve_axes(images.shape, axes or getattr(images, "axes", None))
    layout = Layout(axes, tuple(images.shape), focus_channel)
    image = Record(layout.image_axes, layout.shape_of(layout.image_axes))
    targets = [] if path is None else [Target(as_path(path), image, np.dtype(images.dtype))]
    for content, file, dtype in (
        ("index map", index_map, np.min_scalar_type(layout.depth - 1)),
        ("height map", height_map, np.dtype(np.float32)),
        ("confidence map", confidence_map, np.dtype(np.float32)),
    ):
        if file is not None:
            record = Record(layout.map_axes, layout.shape_of(layout.map_axes), content=content)
            targets.append(Target(as_path(file), record, dtype))
    check_targets(targets, overwrite=overwrite, inputs=getattr(images, "files", ()))


def write_image(
    array: ArrayLike,
    path: PathLike,
    *,
    axes: str,
    calibration: Calibration | None = None,
    provenance: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> None:
    """Write any image, such as a retouched one or a stack, as `write_result` writes its own."""
    record = Record(axes.upper(), tuple(array.shape), calibration or Calibration(), provenance)
    _write([(array, path, record)], overwrite, (), None, progress)


def write_index_map(
    index_map: ArrayLike,
    path: PathLike,
    *,
    axes: str = "YX",
    calibration: Calibration | None = None,
    provenance: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> None:
    """Write zero-based plane numbers, such as an edited map, for `read_index_map`."""
    numbers = _plane_numbers(np.asarray(index_map), "The index map")
    record = Record(axes.upper(), numbers.shape, calibration or Calibration(), provenance)
    _write([(numbers, path, replace(record, content="index map"))], overwrite, (), None, None)


def read_index_map(path: PathLike) -> Array:
    """Read zero-based plane numbers, with their axes in the order in which they were written."""
    stack = read_stack(as_path(path))
    record = stack.sources[0].record
    if record is not None and record.content != "index map":
        raise FusionError(f"{path} is not an index map: it was written as {record.content!r}.")
    if "S" in stack.axes:
        raise FusionError(f"{path} is a colour picture. An index map holds plane numbers.")
    numbers = _plane_numbers(np.asarray(stack), str(path))
    if record is not None and sorted(record.axes) == sorted(stack.axes):
        return np.ascontiguousarray(rearranged(numbers, stack.axes, record.axes))
    return numbers


def _plane_numbers(values: Array, subject: str) -> Array:
    highest = np.iinfo(np.uint16).max
    if (
        values.dtype.kind not in "iu"
        or not values.size
        or values.min() < 0
        or values.max() > highest
    ):
        raise FusionError(f"{subject} must hold plane numbers: integers from 0 to {highest:,}.")
    return values if values.dtype in (np.uint8, np.uint16) else values.astype(np.uint16)


def height_unit(calibration: Calibration) -> str:
    """The unit of the values in a height map's file."""
    return calibration.units.get("Z", "Z unit") if "Z" in calibration.scale else "plane"


def _in_z_units(height: Any, calibration: Calibration) -> Any:
    if "Z" not in calibration.scale:
        return height
    step, start = calibration.scale["Z"], calibration.translate.get("Z", 0.0)
    return height * np.float32(step) + np.float32(start)


def _write(
    outputs: Sequence[tuple[Any, PathLike, Record]],
    overwrite: bool,
    inputs: Iterable[Path],
    workers: int | None,
    progress: Progress | None,
) -> None:
    targets = [
        Target(as_path(path), record, _stored_dtype(array, record))
        for array, path, record in outputs
    ]
    check_targets(targets, overwrite=overwrite, inputs=inputs)
    # The first file is moved into place last, so where it exists the others do too.
    with ExitStack() as files:
        sinks = [
            open_sink(files.enter_context(whole_file(path, overwrite=overwrite)), record, dtype)
            for path, record, dtype in targets
        ]
        stream([array for array, _, _ in outputs], sinks, workers=workers, progress=progress)
        for sink in sinks:
            sink.finish()


def _stored_dtype(array: ArrayLike, record: Record) -> np.dtype[Any]:
    axes, dtype = record.axes, np.dtype(array.dtype)
    if not (len(set(axes)) == len(axes) == len(record.shape) and {"Y", "X"} <= set(axes)):
        raise FusionError(
            f"The axes {axes!r} do not fit the shape {record.shape}. Give one letter for each "
            "dimension, Y and X among them."
        )
    if dtype.kind not in "buif" or 0 in record.shape:
        raise FusionError(f"An array of {record.shape} {dtype} is not an image.")
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder("=")
