"""Write results, maps and tables, and fuse a stack straight to its files."""

import csv
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from ..core.api import fuse
from ..core.base import budgets
from ..core.base.arrays import Array, ArrayLike, is_dask
from ..core.base.atomic import whole_file
from ..core.base.errors import FusionError, FusionWarning, Setting, warn
from ..core.base.run import TOTAL, Progress
from ..core.drawing import Drawing
from ..core.engine.job import FusionJob
from ..core.maps import MAPS
from ..core.result import FusionResult, completed
from ..core.settings import FusionSettings
from ..core.stack.axes import rearranged
from ..core.stack.calibration import Calibration
from ..core.stack.stack import Stack
from .naming.listing import PathLike, as_path
from .origin import files_checksum, note_source, pixels_checksum, shareable, source_entries
from .reading import FileStack, read_stack
from .record import Record, checksum
from .sinks.base import stream
from .sinks.targets import Target, beside, check_paths, check_targets, format_of, open_sink
from .sources.base import changed
from .work import Work, read_arrays, read_contents, work_path, write_work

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
    work: bool = False,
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
    work
        Also write the work file, from which `read_result` and napari reopen the result exactly.
        A result that has a `drawing` always gets one. A lazy result gets all its maps with it.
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
    kept = None
    if path is not None:
        kept = _earlier_work(result, work_path(as_path(path))) if overwrite else None
        if kept or work or result.drawing != Drawing():
            outputs = saved_paths(as_path(path), maps=is_dask(result.height)) | outputs
            kept = kept or Work(result)
    _write_result(result, outputs, kept, source, None, overwrite, workers, progress)


def save_work(
    work: Work,
    path: Path,
    *,
    source: FileStack | None = None,
    stack: Stack | None = None,
    maps: bool = False,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> None:
    """Write a result's image and its work file; and its `maps`, which a lazy result always gets.

    `stack` is exactly what was fused, if that is not the whole `source`.
    """
    outputs = saved_paths(path, maps or is_dask(work.result.height))
    _write_result(work.result, outputs, work, source, stack, overwrite, None, progress)


def saved_paths(image: Path, maps: bool) -> dict[str, Path]:
    """The files that `save_work` writes, by ``"image"``, ``"work"`` and the keys of `MAPS`."""
    beside_it = {key: beside(image, each.name) for key, each in MAPS.items() if maps}
    return {"image": image, **beside_it, "work": work_path(image)}


def origin_of(
    result: FusionResult, source: FileStack | None, stack: Stack | None, *, with_pixels: bool
) -> dict[str, Any]:
    """The entries of a provenance's ``"input"`` that tell which source a result has."""
    found: dict[str, Any] = {}
    if source is not None:
        found = source_entries(source)
        if stack is None and list(source.shape) == result.provenance.get("input", {}).get("shape"):
            stack = source
    elif result.source_paths:
        found["checksum"] = files_checksum(result.source_paths)
    if stack is not None and with_pixels:
        found["pixels"] = pixels_checksum(stack)
    return found


def record_of(result: FusionResult, origin: Mapping[str, Any]) -> Record:
    """The record of a result's image, with the paths of its source still in full."""
    provenance = dict(result.provenance)
    if origin:
        provenance["input"] = {**origin, **provenance.get("input", {})}
    # The name of a dask array is unique to one call of `fuse`.
    sums = [
        checksum(array if isinstance(array, np.ndarray) else np.array(array.name, "S"))
        for array in (result.image, result.index_map, result.height)
        if isinstance(array, np.ndarray) or is_dask(array)
    ]
    return Record(
        result.axes,
        result.image.shape,
        result.calibration,
        provenance,
        result="".join(sums),
        checksum=sums[0] if isinstance(result.image, np.ndarray) else "",
        planes=0 if result.transforms is None else result.transforms.shape[-3],
    )


def _earlier_work(result: FusionResult, path: Path) -> Work | None:
    """The strokes and the view, which a reopened result keeps when it is saved over itself."""
    with suppress(FusionError):
        if (earlier := read_contents(path)).record.result == record_of(result, {}).result:
            return Work.assembled(result, earlier, read_arrays(path, earlier))
    return None


def _write_result(
    result: FusionResult,
    outputs: Mapping[str, PathLike],
    work: Work | None,
    source: FileStack | None,
    stack: Stack | None,
    overwrite: bool,
    workers: int | None,
    progress: Progress | None,
    *,
    completes: Record | None = None,
    last_check: Callable[[], object] = lambda: None,
) -> FusionResult:
    """Write the `outputs`. A lazy result is returned with its warnings and summary computed.

    `completes` is the record of an image that these maps belong to. If `last_check` raises, no
    file appears.
    """
    paths = {kind: as_path(path) for kind, path in outputs.items()}
    reopens = not paths.keys().isdisjoint({"index_map", "work"})
    image = record_of(result, origin_of(result, source, stack, with_pixels=reopens))
    is_pending = result.pending is not None or not isinstance(result.summary, str)
    if completes is not None:
        image = replace(image, result=completes.result)
    others = {kind: str(path) for kind, path in paths.items() if kind != "image"}

    def described(kind: str) -> tuple[Any, Record]:
        if kind == "image":
            return result.image, replace(image, files=others)
        values, provenance = MAPS[kind].values(result), dict(image.provenance or {})
        if kind == "index_map" and isinstance(moves := result.transforms, np.ndarray):
            # Retouching goes on with these, and need not align the planes again.
            stacks = moves.reshape(-1, *moves.shape[-3:])
            provenance["transforms"] = stacks[0] if (stacks == stacks[0]).all() else moves
        return values, replace(
            image,
            axes=result.map_axes,
            shape=values.shape,
            provenance=provenance,
            content=MAPS[kind].title,
            value_unit=MAPS[kind].unit(result.calibration),
            checksum=checksum(values) if isinstance(values, np.ndarray) else "",
        )

    files = [(path, *described(kind)) for kind, path in paths.items() if kind != "work"]
    inputs = [*result.source_paths, *(source.files if source is not None else ())]
    if work is not None:
        check_paths(list(paths.values()), overwrite=overwrite, inputs=inputs)

    def finish(unfinished: ExitStack, late: Sequence[Any]) -> None:
        if work is not None:
            record = image.completed(*late) if late else image
            record = shareable(record, paths["work"].parent, is_picture=False, inputs=inputs)
            written = unfinished.enter_context(whole_file(paths["work"], overwrite=overwrite))
            write_work(written, work, record, with_image=format_of(paths["image"]) == "JPEG")
            note_source((image.provenance or {}).get("input", {}))
        last_check()

    delayed = [result.warnings, *[result.summary, result.pending] * is_pending]
    warnings, *late = _write(files, overwrite, inputs, workers, progress, delayed, finish)
    if warnings is not result.warnings:
        warn(*(w for w in warnings if source is None or str(w) not in map(str, source.warnings)))
    if late:
        provenance = completed(result.provenance, *late)
        result = replace(result, summary=late[0], provenance=provenance, pending=None)
    return replace(result, warnings=warnings)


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
    inputs: Sequence[Path],
    workers: int | None,
    progress: Progress | None,
    values: Sequence[Any] = ((),),
    finish: Callable[[ExitStack, Sequence[Any]], object] = lambda *_: None,
) -> list[Any]:
    """Write some files, and return `values` as computed.

    Those are a result's warnings and, if its records lack them, its summary and pending entries.
    """
    targets = []
    for name, array, record in outputs:
        path, dtype = as_path(name), _stored_dtype(array, record)
        is_picture = format_of(path) in ("PNG", "JPEG")
        stored = shareable(record, path.parent, is_picture=is_picture, inputs=inputs)
        targets.append(Target(path, stored, dtype))
    check_targets(targets, overwrite=overwrite, inputs=inputs)
    # The first file is moved into place last, so where it exists the others do too.
    with ExitStack() as files:
        sinks = [
            open_sink(files.enter_context(whole_file(path, overwrite=overwrite)), record, dtype)
            for path, record, dtype in targets
        ]
        arrays = [array for _, array, _ in outputs]
        warnings, *late = stream(arrays, sinks, values, workers=workers, progress=progress)
        for sink in sinks:
            if late:
                sink.complete_record(*late)
            sink.finish()
        finish(files, late)
    return [warnings, *late]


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
    notes: Mapping[str, Any] | None = None,
    completes: Record | None = None,
    last_check: Callable[[], object] = lambda: None,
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
    notes
        More to record about the input in the provenance. The fusion's warnings join it.
    completes
        The record of an image that was made earlier in the same way, if only maps are written.
    last_check
        Called just before the files appear, which it prevents by raising.
    """
    if stack.axes == "YXS" and stack.sources[0].separate_samples:
        # That is how tifffile and scikit-image save any stack of three or four planes.
        raise FusionError(
            f"{stack.paths[0]} is marked as one colour picture. If its {stack.shape[-1]} colours "
            "are planes, pass ",
            Setting("axes", "ZYX"),
            ".",
        )
    job = FusionJob.of(stack, settings=settings)
    check_outputs(job, outputs, overwrite=overwrite)
    before = stack.stamps()

    def check_inputs() -> None:
        """A read notices a changed file, but not a changed chunk of a Zarr image."""
        if differing := before.items() ^ stack.stamps().items():
            raise changed(min(differing)[0])
        last_check()

    lazy = lazy or _is_large(job)
    fused = 0.85 if settings.stitch else 0.0 if lazy else 1 - _SHARE_OF_WRITING
    result = fuse(
        stack.data if lazy else stack,
        axes=stack.axes,
        workers=workers,
        progress=part_of(progress, 0, fused),
        **settings.keywords(),
    )
    # The stack's own warnings name its folders, and come again whenever it is opened.
    is_known = isinstance(result.warnings, tuple)
    if notes and is_known and (own := result.warnings[len(stack.warnings) :]):
        notes = {**notes, "warnings": [str(warning) for warning in own]}
    provenance = result.provenance | {"input": {**result.provenance["input"], **(notes or {})}}
    result = replace(result, provenance=provenance)
    writing = part_of(progress, fused, 1)
    return _write_result(
        result,
        outputs,
        None,
        stack,
        stack,
        overwrite,
        workers,
        writing,
        completes=completes,
        last_check=check_inputs,
    )


def stitching_note(stack: FileStack) -> FusionWarning | None:
    """What to tell a user who fuses a tile scan and does not stitch it."""
    sizes = dict(zip(stack.axes, stack.shape, strict=True))
    if stack.pasted_tiles:
        state = f"The file's {stack.pasted_tiles} tiles are pasted together as they were recorded"
    elif "P" in sizes:
        from ..core.stitching.layout import could_be_stitched

        if not could_be_stitched(stack.calibration, sizes):
            return None
        state = f"The {sizes['P']} positions are the tiles of a scan, and are fused one by one"
    else:
        return None
    advice = "To join them into one picture and one relief, use ", Setting("stitch", True), "."
    return FusionWarning(f"{state}. ", *advice)


def check_outputs(
    job: FusionJob, outputs: Mapping[str, PathLike], *, overwrite: bool = False
) -> None:
    """Refuse now what writing would refuse once the job is done."""
    targets = []
    for kind, path in outputs.items():
        axes, dtype = job.outputs[kind if kind == "image" else MAPS[kind].attribute]
        if job.settings.stitch:  # The mosaic's size is not yet known.
            axes = axes.replace("P", "")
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
