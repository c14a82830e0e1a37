"""Write results, maps and tables, and fuse a stack straight to its files."""

import csv
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from ..core.base import budgets
from ..core.base.arrays import Array, ArrayLike
from ..core.base.atomic import whole_file
from ..core.base.errors import FusionError, FusionWarning, Setting
from ..core.base.run import TOTAL, Progress
from ..core.base.warning import warn
from ..core.engine.job import FusionJob
from ..core.engine.whole import fuse_whole
from ..core.maps import MAPS
from ..core.result import FusionResult
from ..core.settings import FusionSettings
from ..core.stack.axes import rearranged
from ..core.stack.calibration import Calibration
from .naming.listing import PathLike, as_path
from .reading import read_stack
from .record import Record
from .sinks.base import stream
from .sinks.targets import Target, check_targets, open_sink
from .sources.base import changed
from .stack import FileStack

ENCODING = "utf-8-sig"  # Excel takes a file without the mark for its own code page
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
_SHARE_OF_WRITING = 0.03


def write_result(
    result: FusionResult,
    path: PathLike | None,
    *,
    overwrite: bool = False,
    index_map: PathLike | None = None,
    height_map: PathLike | None = None,
    confidence_map: PathLike | None = None,
    source: FileStack | None = None,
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
            "result, or save an array with write_image."
        )
    paths = {"index_map": index_map, "height_map": height_map, "confidence_map": confidence_map}
    outputs = {kind: file for kind, file in {"image": path, **paths}.items() if file is not None}
    warn(*write_outputs(result, outputs, overwrite, source, workers, progress))


def write_outputs(
    result: FusionResult,
    outputs: Mapping[str, PathLike],
    overwrite: bool,
    source: FileStack | None,
    workers: int | None,
    progress: Progress | None,
    last_check: Callable[[], object] | None = None,
) -> list[FusionWarning]:
    """`write_result`, with paths by ``"image"`` and the keys of `MAPS`.

    The warnings of a lazy result are returned, and not issued. If `last_check` raises, no file
    appears.
    """
    provenance, calibration = dict(result.provenance), result.calibration
    if source is not None:
        provenance["input"] = {**source.request, **provenance.get("input", {})}
    image = Record(result.axes, result.image.shape, calibration, provenance)

    def described(kind: str) -> tuple[Any, Record]:
        if kind == "image":
            return result.image, image
        values, content = MAPS[kind].values(result), MAPS[kind].title
        record = replace(image, axes=result.map_axes, shape=values.shape, content=content)
        aligned = provenance.get("align", "none") != "none"
        if kind == "index_map" and aligned and isinstance(result.transforms, np.ndarray):
            # Retouching goes on with these, and need not align the planes again.
            record = replace(record, provenance=provenance | {"transforms": result.transforms})
        return values, replace(record, value_unit=MAPS[kind].unit(calibration))

    files = [(path, *described(kind)) for kind, path in outputs.items()]
    inputs = [*result.source_paths, *(source.files if source is not None else ())]
    return _write(files, overwrite, inputs, workers, progress, result.warnings, last_check)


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
    _write([(path, array, record)], overwrite, (), None, progress)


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
    _write([(path, numbers, replace(record, content="index map"))], overwrite, (), None, None)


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


def _write(
    outputs: Sequence[tuple[PathLike, Any, Record]],
    overwrite: bool,
    inputs: Iterable[Path],
    workers: int | None,
    progress: Progress | None,
    warnings: Any = (),
    last_check: Callable[[], object] | None = None,
) -> list[FusionWarning]:
    targets = [
        Target(as_path(path), record, _stored_dtype(array, record))
        for path, array, record in outputs
    ]
    check_targets(targets, overwrite=overwrite, inputs=inputs)
    # The first file is moved into place last, so where it exists the others do too.
    with ExitStack() as files:
        sinks = [
            open_sink(files.enter_context(whole_file(path, overwrite=overwrite)), record, dtype)
            for path, record, dtype in targets
        ]
        arrays = [array for _, array, _ in outputs]
        found = stream(arrays, sinks, warnings, workers=workers, progress=progress)
        for sink in sinks:
            sink.finish()
        if last_check is not None:
            last_check()
    return found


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


def fuse_to_files(
    stack: FileStack,
    settings: FusionSettings,
    outputs: Mapping[str, Path],
    *,
    overwrite: bool = False,
    lazy: bool = False,
    judged: bool = False,
    notes: Mapping[str, Any] | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> FusionResult:
    """Check the outputs, fuse, and write.

    Parameters
    ----------
    outputs
        Paths by ``"image"`` and the keys of `MAPS`.
    lazy
        Go through dask whatever the size, as a cluster needs.
    judged
        Give the result its confidence even if that is not among the outputs.
    notes
        More to record about the input in the provenance. The warnings join it.
    """
    if stack.axes == "YXS" and stack.sources[0].separate_samples:
        # That is how tifffile and scikit-image save any stack of three or four planes.
        raise FusionError(
            f"{stack.paths[0]} is marked as one colour picture. If its {stack.shape[-1]} colours "
            "are planes, pass ",
            Setting("axes", "ZYX"),
            ".",
        )
    judged = judged or "confidence_map" in outputs
    job = FusionJob(stack, settings=settings, judged=judged)
    check_outputs(job, outputs, overwrite=overwrite)
    before = stack.stamps()

    def check_inputs() -> None:
        """A read notices a changed file, but not a changed chunk of a Zarr image."""
        if differing := before.items() ^ stack.stamps().items():
            raise changed(min(differing)[0])

    if lazy or _is_large(job):
        job = FusionJob(stack.data, stack.axes, settings, judged=judged)
    fused = 0.0 if job.lazy else 1 - _SHARE_OF_WRITING
    result = fuse_whole(job, workers, part_of(progress, 0, fused))
    if notes and not job.lazy and result.warnings:
        notes = {**notes, "warnings": [str(warning) for warning in result.warnings]}
    provenance = result.provenance | {"input": {**result.provenance["input"], **(notes or {})}}
    result = replace(result, provenance=provenance)
    writing = part_of(progress, fused, 1)
    found = write_outputs(result, outputs, overwrite, stack, workers, writing, check_inputs)
    warn(*found[len(stack.warnings) :])  # The stack has issued its own.
    return replace(result, warnings=tuple(found)) if job.lazy else result


def check_outputs(
    job: FusionJob, outputs: Mapping[str, PathLike], *, overwrite: bool = False
) -> None:
    """Refuse now what `write_outputs` would refuse once the job is done."""
    targets = []
    for kind, path in outputs.items():
        axes, dtype = job.outputs[kind if kind == "image" else MAPS[kind].attribute]
        record = Record(axes.upper(), job.layout.shape_of(axes))
        if kind != "image":
            record = replace(record, content=MAPS[kind].title)
        targets.append(Target(as_path(path), record, dtype))
    check_targets(targets, overwrite=overwrite, inputs=job.stack.files)


def part_of(progress: Progress | None, start: float, stop: float) -> Progress | None:
    """A callback that moves `progress` from one fraction to another, and never back."""
    if progress is None:
        return None
    furthest = start

    def report(done: int, total: int) -> None:
        nonlocal furthest
        furthest = max(furthest, start + (stop - start) * done / total)
        progress(round(furthest * TOTAL), TOTAL)

    return report


def _is_large(job: FusionJob) -> bool:
    """Whether the result is large, and has parts that can be made one after another."""
    layout = job.layout
    size = sum(math.prod(layout.shape_of(a)) * dtype.itemsize for a, dtype in job.outputs.values())
    return size > budgets.RESULT_BYTES and len(layout.positions) * len(job.tiles) > 1


def write_csv(
    path: PathLike,
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    overwrite: bool = False,
) -> None:
    """Write a table. Text that a spreadsheet would take for a formula gets an apostrophe.

    Numbers are written in full, and None as an empty cell.
    """
    with (
        whole_file(as_path(path), overwrite=overwrite) as written,
        written.open("w", encoding=ENCODING, errors="replace", newline="") as file,
    ):
        # Quoted text stays in its cell where a spreadsheet splits at semicolons or tabs.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([_cell(value) for value in row] for row in (header, *rows))


def _cell(value: object) -> object:
    if value is None or isinstance(value, Real):
        return value
    text = str(value)
    risky = text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r", "\n"))
    return f"'{text}" if risky else text
