"""Reopen a saved result without fusing again."""

import math
import operator
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..core.api import compose_job
from ..core.base import budgets
from ..core.base.arrays import Array, is_dask
from ..core.base.errors import FusionError, FusionWarning, gathered_warnings, warn
from ..core.base.options import declared, values_of
from ..core.base.run import Progress, Run
from ..core.base.window import Window
from ..core.drawing import Drawing
from ..core.engine.eager import assembled
from ..core.engine.job import FusionJob
from ..core.engine.retouch import Retouch, upright
from ..core.heights import physical_height
from ..core.maps import MAPS
from ..core.result import FusionResult
from ..core.settings import NO_SLAB, FusionSettings
from ..core.stack.axes import rearranged
from ..core.stack.calibration import Calibration
from ..core.stack.stack import Stack
from .naming.listing import PathLike, as_path
from .origin import (
    SOURCE_ENTRIES,
    files_checksum,
    locate_source,
    pixels_checksum,
    recorded_paths,
    state_folder,
)
from .read_options import ReadOptions
from .reading import FileStack, read_stack
from .record import Record, checksum
from .settings import read_opening
from .sinks.targets import FORMATS, beside
from .sources.detect import open_source
from .work import (
    CONTENTS,
    SUFFIX,
    Contents,
    Work,
    read_arrays,
    read_contents,
    work_path,
)

_CHECKED_SIDE, _CHECKED_PARTS = 96, 3
_BYTES_PER_PIXEL = 12
NAME_FILE = "name.txt"
"""In the folder of an autosave, what to call it."""


def read_result(path: PathLike) -> FusionResult:
    """Reopen a result that was saved with its work file or with its three maps.

    The source is not needed. A result that was streamed to its files, and is too large for
    memory, has dask arrays.

    Returns
    -------
    FusionResult
        As it was saved, with any strokes in its image and with its `drawing`, ready for `measure`.
        Of its `stages` only the final one is kept.

    Raises
    ------
    FusionError
        If a map or the work file is missing, is damaged or belongs to another result. The image
        alone still opens with `read_stack`.
    """
    file = as_path(path)
    if (record := open_source(file).record) is None or not _is_result(record):
        raise FusionError(f"{file} is not the image of a result. Open it with read_stack.")
    saved = SavedResult(file, record)
    result = saved.read().result
    if not record.result:
        saved.check_by_source()
    return result


class WrongSource(FusionError):
    """A stack is not the one from which a saved result was made."""


@dataclass(frozen=True)
class SavedResult:
    """A result's image file and its record, or an autosave and the record in it."""

    path: Path
    record: Record

    @classmethod
    def find(cls, path: Path) -> Self | None:
        """The result in a file, if a work file or all its maps lie with it. It reads headers."""
        record = _record(path) if path.suffix.lower() in FORMATS else None
        if record is None or not _is_result(record):
            return None
        saved = cls(path, record)
        has_work = "work" in record.files and saved._work_path.exists()
        return saved if has_work or all(map(saved._map_files, MAPS)) else None

    @classmethod
    def among(cls, paths: Sequence[Path]) -> Self | None:
        """The result that some files are: its image or its work file, with or without the rest."""
        images = [Path(str(path).removesuffix(SUFFIX)) for path in paths[: len(MAPS) + 3]]
        for saved in filter(None, map(cls.find, images)):
            own = {saved.path, saved._work_path, beside(saved.path, "strokes")}
            if set(paths) <= own.union(*map(saved._map_files, MAPS)):
                return saved
        return None

    @property
    def is_autosave(self) -> bool:
        """Whether `Recovery` has kept it."""
        return self.path.parent == recovery_folder()

    @property
    def name(self) -> str:
        """What to call it."""
        return (self.path / NAME_FILE).read_text("utf-8") if self.is_autosave else self.path.name

    @property
    def modified(self) -> datetime:
        """When it was last written."""
        path = self.path / CONTENTS if self.is_autosave else self.path
        return datetime.fromtimestamp(path.stat().st_mtime)

    @property
    def provenance(self) -> dict[str, Any]:
        """How it was made."""
        return dict(self.record.provenance or {})

    @property
    def settings(self) -> FusionSettings:
        """Those with which it was made, with any slab."""
        return FusionSettings.from_dict(self.provenance)

    @property
    def region(self) -> dict[str, range]:
        """The part of the source that was fused, if not all of it."""
        return {letter: range(*span) for letter, span in self._input.get("region", {}).items()}

    @property
    def crop(self) -> Window | None:
        """The part of the region that was kept after aligning, if not all of it."""
        edges = self._input.get("cropped_to")
        return Window(*edges) if edges else None

    @property
    def recorded_paths(self) -> list[Path]:
        """Where the source was, as far as the result says."""
        return recorded_paths(self.path, self._input)

    def locate_source(self) -> list[Path] | None:
        """The source where it was, or else beside or above the result."""
        return locate_source(self.path, self._input, self._opening)

    def open_source(self, paths: list[Path]) -> FileStack:
        """Open the source as it was opened then, with the calibration that the result has.

        A mosaic has an origin and planes of its own, and one position does not know the Z of the
        others. There the source keeps what it records, with any steps that were typed.
        """
        stack, saved = read_stack(paths, **self._opening.keywords()), self.record.calibration
        if "mosaic" in self.provenance:
            return stack
        own, is_one = stack.calibration, len(self.region.get("P", ())) == 1
        keeps_z = is_one and own.z_by_position and own.scale.get("Z") == saved.scale.get("Z")
        corner = {"Y": self.crop.top, "X": self.crop.left} if self.crop else {}
        for letter in stack.axes.replace("Z", "") if keeps_z else stack.axes:
            step = saved.scale.get(letter, 1.0)
            first = self.region.get(letter, [0])[0] + corner.get(letter, 0)
            start = saved.translate.get(letter, 0.0) - first * step
            stack.calibration = stack.calibration.with_axis(
                letter, step, saved.units.get(letter), start
            )
        if not keeps_z:
            stack.calibration = replace(
                stack.calibration, z_positions=saved.z_positions, z_by_position=saved.z_by_position
            )
        return stack

    def read(self) -> Work:
        """All that was saved. It needs no source."""
        record, contents = self.record, self._contents
        arrays: dict[str, Any] = read_arrays(self._work_path, contents) if contents else {}
        was_streamed = "height" not in arrays and not record.checksum
        lazy = was_streamed and math.prod(record.shape) * _BYTES_PER_PIXEL > budgets.RESULT_BYTES
        map_axes = contents.map_axes if contents else ""
        if "height" not in arrays:
            map_axes = self._read_maps(arrays, lazy)
        if "image" not in arrays:
            exact = replace(record, checksum="") if self._is_jpeg else record
            arrays["image"] = _pixels(self.path, exact, lazy)
        calibration = record.calibration
        if not self.is_autosave:
            own = open_source(self.path).calibration
            calibration = replace(calibration, icc_profile=own.icc_profile, exif=own.exif)
        given = dict(self._input)
        given.pop("fingerprint", None)  # Saved again, it is no longer a batch's own result.
        if paths := self.recorded_paths:
            given["paths"] = [str(path) for path in paths]
        provenance = self.provenance | {"input": given}
        provenance.pop("strokes", None)
        sizes = dict(zip(map_axes, arrays["height"].shape, strict=True))
        shape = (*(size for axis, size in sizes.items() if axis not in "YXC"), self._planes, 3, 3)
        result = FusionResult(
            image=arrays["image"],
            **{each.attribute: arrays[each.attribute] for each in MAPS.values()},
            stages={"final": arrays["index_map"]},
            transforms=np.broadcast_to(arrays.get("transforms", np.nan), shape).copy(),
            provenance=provenance,
            axes=record.axes,
            map_axes=map_axes,
            calibration=calibration,
            source_paths=tuple(path for path in paths if path.is_file()),
            summary=provenance.get("summary", ""),
            drawing=contents.drawing if contents else Drawing(),
        )
        if contents is not None:
            return Work.assembled(result, contents, arrays)
        return Work(result, strokes=self._strokes_map())

    def restore(self, source: Stack, progress: Progress | None = None) -> tuple[Retouch, Work]:
        """The saved work, and its result beneath any slab made editable again.

        `source` is just the `region` that was fused. Another stack raises `WrongSource`.
        """
        work, settings = self.read(), self.settings
        saved = work.fused or work.result
        if "mosaic" in self.provenance:
            raise FusionError(f"{self.name} is a mosaic, which cannot be retouched.")
        self._check_shape(source)
        is_known = self._is_known_source(source)
        has_picture = work.fused is not None or settings.slab is None
        if not (is_known or has_picture):
            raise FusionError(f"{self.name} is a slab, and holds nothing to check a stack by.")
        job = self._job(source, saved)
        with Run(progress=progress) as whole_run:
            # A result that was streamed has no transforms, so its planes are aligned again.
            cropping, run = whole_run.split(bool(self.crop), 2)
            job = job.cropped(cropping, self.crop) if self.crop else job

            def laid_out(array: Any, axes: str, name: str) -> Array:
                wanted, dtype = job.outputs[name]
                return np.require(rearranged(np.asarray(array), axes, wanted), dtype, ("C", "W"))

            names = [each.attribute for each in MAPS.values()]
            arrays = {name: laid_out(getattr(saved, name), saved.map_axes, name) for name in names}
            in_work = self._contents is not None and "image" in self._contents.arrays
            if has_picture and not (is_known and self._is_jpeg and not in_work):
                arrays["image"] = laid_out(saved.image, saved.axes, "image")
            else:
                arrays["image"] = compose_job(job, arrays["index_map"], run)
            result = assembled(job, arrays, (), run)
            strokes = np.zeros(result.index_map.shape, np.int32)
            if work.strokes is not None:
                strokes = rearranged(work.strokes, saved.map_axes, result.map_axes)
            if not is_known:
                self._check_pixels(job, result, strokes, run)
        # The source may have moved, and whoever saves it again knows where to.
        provenance = without_source(saved.provenance) | values_of(NO_SLAB)
        if strokes.any():
            provenance.pop("retouched", None)
        summary = saved.summary or result.summary
        result = replace(result, provenance=provenance, summary=summary, drawing=saved.drawing)
        return Retouch.resumed(result, strokes), work

    def check_by_source(self) -> None:
        """Warn if the source is at hand, and the maps do not fit it. Version 1 has no checksums."""
        try:
            with gathered_warnings():
                if not self.region and (paths := self.locate_source()):
                    self.restore(self.open_source(paths))
        except WrongSource:
            text = "do not fit its stack: either was replaced since. Fuse the stack again."
            warn(FusionWarning(f"The maps of {self.path} {text}"))
        except FusionError:
            pass

    def discard(self) -> None:
        """Delete an autosave. Files that the user has saved are never deleted."""
        if self.is_autosave:
            shutil.rmtree(self.path, ignore_errors=True)

    @property
    def _is_jpeg(self) -> bool:
        return FORMATS.get(self.path.suffix.lower()) == "JPEG"

    @property
    def _work_path(self) -> Path:
        if self.is_autosave:
            return self.path
        usual = work_path(self.path)  # It may have been renamed with the image, or not.
        recorded = self.path.parent / str(self.record.files.get("work", usual.name))
        return usual if usual.exists() or not recorded.exists() else recorded

    @cached_property
    def _contents(self) -> Contents | None:
        """What the work file says, if the image was saved with one."""
        if not (self.is_autosave or "work" in self.record.files):
            return None
        if not (path := self._work_path).exists():
            text = "is not beside it. Its drawings are missing, and strokes cannot be taken back."
            warn(FusionWarning(f"{self.name} was saved with {path.name}, which {text}"))
            return None
        if (contents := read_contents(path)).record.result != self.record.result:
            raise FusionError(
                f"{path} belongs to another result than {self.name}. Put the right one beside "
                "the image, or remove it to go on without strokes and drawings."
            )
        return contents

    @cached_property
    def _input(self) -> dict[str, Any]:
        """What is recorded of the source. A work file says more than a picture may."""
        given = dict(self.provenance["input"])
        with suppress(FusionError):  # `read` reports it.
            if self._contents is not None:
                return {**given, **(self._contents.record.provenance or {}).get("input", {})}
            if "pixels" not in given:  # A batch may have added the maps later.
                index = self._map("index_map")[1].provenance or {}
                return {**index["input"], **given}
        return given

    @property
    def _opening(self) -> ReadOptions:
        return read_opening(self.path, {"input": self._input})

    @property
    def _planes(self) -> int:
        """The depth of the stack. Version 1 does not record it as such."""
        if self.record.planes:
            return self.record.planes
        # Its axes may be in another order than its shape. Z is what the result has lost.
        left = list(self._input["shape"])
        for letter, size in self.record.sizes.items():
            if size in left and letter != "Z" and not (self.crop and letter in "YX"):
                left.remove(size)
        return next((size for size in left if size > 1), 1)

    def _map_files(self, key: str) -> list[Path]:
        """The files that may hold a map: by its usual name, as recorded, or as named at first."""
        name, stem = MAPS[key].name, self.path.stem.removesuffix(".ome")
        others = [str(self.record.files.get(key, "")), f"{stem}_{name}.ome.tif"]
        files = [beside(self.path, name), *(self.path.parent / file for file in others if file)]
        return list(filter(Path.exists, files))

    def _map(self, key: str) -> tuple[Path, Record]:
        title = MAPS[key].title
        if not (files := self._map_files(key)):
            raise FusionError(
                f"{self.path} has no {title} beside it, so only its image can be opened. Save a "
                "result from napari, with work=True, or with all three maps."
            )
        for file in files:
            if (record := _record(file)) is not None and self._owns(record, title):
                return file, record
        raise FusionError(
            f"{files[0]} is damaged, or is the {title} of another result than {self.name}, so "
            "only the image can be opened. Fuse the stack again, and save it with its maps."
        )

    def _owns(self, record: Record, content: str) -> bool:
        """Whether a file was saved with the image, and is not left from an earlier one."""
        if record.content != content or record.result != self.record.result:
            return False
        theirs = {k: v for k, v in (record.provenance or {}).items() if k != "transforms"}
        return bool(record.result) or theirs == self.record.provenance

    def _read_maps(self, arrays: dict[str, Any], lazy: bool) -> str:
        """Add the maps to `arrays`, with heights in planes again, and return their axes."""
        for key, each in MAPS.items():
            path, record = self._map(key)
            values = _pixels(path, record, lazy)
            if each.kind == "height":
                values = _in_planes(values, record.calibration, record.axes, self._planes)
            arrays[each.attribute] = values
            if (provenance := record.provenance or {}).get("transforms"):
                arrays["transforms"] = np.array(provenance["transforms"], float)
        if self.provenance.get("align") == "none":
            arrays.setdefault("transforms", np.eye(3))
        return record.axes

    def _strokes_map(self) -> Array | None:
        """The strokes as version 1 saved them."""
        if self.provenance.get("retouched") and not self.record.result:
            record = _record(path := beside(self.path, "strokes"))
            digest = record and record.provenance and record.provenance.get("strokes")
            if record and digest and digest == self.provenance.get("strokes"):
                return _pixels(path, record, lazy=False)
            warn(
                FusionWarning(
                    f"{self.name} was retouched, and {path.name} is not beside it. Its strokes "
                    "stay in the image, but cannot be taken back."
                )
            )
        return None

    def _job(self, source: Stack, saved: FusionResult) -> FusionJob:
        transforms = saved.transforms if np.isfinite(saved.transforms).all() else None
        job = FusionJob.of(source, None, self.settings.with_slab(None))
        if transforms is None:
            return job
        stacks = [letter for letter in saved.map_axes if letter not in "YXC"]
        shaped = rearranged(transforms, [*stacks, *"Zij"], job.layout.stack_axes + "Zij")
        # Saved transforms already lead to the cropped frame.
        return replace(FusionJob.of(source, None, job.settings, transforms=shaped), crop=self.crop)

    def _check_shape(self, source: Stack) -> None:
        def long(sizes: Mapping[str, int]) -> dict[str, int]:
            return {letter: size for letter, size in sizes.items() if size > 1}

        found = dict(zip(source.axes, source.shape, strict=True))
        wanted = self.record.sizes | {"Z": self._planes}
        if self.crop:
            wanted |= {letter: found.get(letter, 1) for letter in "YX"}
        same_count = math.prod(source.shape) == math.prod(self._input["shape"])
        same_type = source.dtype.name == self._input["dtype"]
        if not (same_count and same_type and long(found) == long(wanted)):
            raise self._wrong_source("another size or data type")

    def _is_known_source(self, source: Stack) -> bool:
        """Whether a checksum proves that this is the source. If they disprove it, this raises.

        Pixels survive a change of format, and bytes survive a change of decoder.
        """
        pixels, files = self._input.get("pixels"), self._input.get("checksum")
        if pixels and pixels == pixels_checksum(source):
            return True
        same_files = files == files_checksum(source.files) if files and source.files else None
        if same_files is False or (pixels and not same_files):
            raise self._wrong_source("other pixels")
        return False

    def _check_pixels(self, job: FusionJob, result: FusionResult, strokes: Array, run: Run) -> None:
        """Compose some parts again. Releases may differ a little, and other stacks do a lot."""
        layout, position = job.layout, job.layout.positions[0]
        marks, whole = upright(job, strokes, position), Window.whole(layout.plane_shape)
        trust = upright(job, result.confidence, position) * (marks == 0)
        index = result.index_map[layout.key(layout.map_axes, position, whole)]
        for part in whole.tiles(max(math.ceil(max(whole.shape) / _CHECKED_PARTS), _CHECKED_SIDE)):
            y, x = map(int, np.unravel_index(trust[part.slices].argmax(), part.shape))
            if trust[part.slices][y, x] < trust.max() / 2:
                continue
            pixel = Window(y, x, y + 1, x + 1).shifted(part.top, part.left)
            window = pixel.grown(_CHECKED_SIDE // 2, whole.shape)
            again = job.compose_window(position, index, window, run).astype(np.float64)
            saved = result.image[layout.image_key(position, window)].astype(np.float64)
            free = marks[window.slices] >= 0 if job.blend.follows_map else marks[window.slices] == 0
            kept = layout.arranged(free, layout.image_axes) & np.isfinite(again + saved)
            # Copied pixels are the same in every release.
            is_exact = not (job.blend.margin or self._is_jpeg or job.corrected)
            allowed = 0 if is_exact else 0.3
            if kept.any() and np.abs(again - saved)[kept].mean() > allowed * saved[kept].std():
                raise self._wrong_source("other pixels")

    def _wrong_source(self, difference: str) -> WrongSource:
        return WrongSource(
            f"That stack has {difference} than the one from which {self.name} was fused."
        )


def recovery_folder() -> Path:
    """Where unsaved work is kept. Unlike a temporary folder, it outlasts a restart."""
    return state_folder() / "unsaved"


def without_source(provenance: dict[str, Any]) -> dict[str, Any]:
    """A provenance without what says where its source is, and how to open it."""
    left_out = {*SOURCE_ENTRIES, *declared(ReadOptions), "region"}
    given = {name: value for name, value in provenance["input"].items() if name not in left_out}
    return provenance | {"input": given}


def _is_result(record: Record) -> bool:
    """Whether a record is that of a fused image, and says in good form what it was made of."""
    try:
        given = (record.provenance or {})["input"]
        Window(*map(operator.index, given.get("cropped_to") or (0, 0, 1, 1)))
        parts = [range(*span) for span in given.get("region", {}).values()]
        has_size = math.prod(map(operator.index, given["shape"])) > 0 and all(parts)
        has_text = all(isinstance(text, str) for text in [given["dtype"], *given.get("paths", ())])
    except (AttributeError, KeyError, TypeError, ValueError):
        return False
    return record.content == "image" and has_size and has_text


def _record(path: Path) -> Record | None:
    try:
        with gathered_warnings():
            return open_source(path).record if path.exists() else None
    except FusionError:
        return None


def _pixels(path: Path, record: Record, lazy: bool) -> Any:
    """The array that was written to a file, which must not have changed since."""
    with gathered_warnings():
        stack = read_stack(path)
    values = rearranged(stack.data if lazy else np.array(stack), stack.axes, record.axes)
    if values.shape != record.shape or (record.checksum and record.checksum != checksum(values)):
        raise FusionError(
            f"{path} is damaged or was edited after it was saved, so the result's image and maps "
            "no longer fit each other. Restore it from a copy, or fuse the stack again."
        )
    return values


def _in_planes(heights: Any, calibration: Calibration, axes: str, depth: int) -> Any:
    """The inverse of `physical_height`."""
    if "P" in axes and len(calibration.z_by_position) == heights.shape[place := axes.index("P")]:
        parts = enumerate(np.moveaxis(heights, place, 0))
        return np.stack([_in_planes(h, calibration.at(n), "", depth) for n, h in parts], place)
    planes = np.arange(len(calibration.z_positions) or depth, dtype=float)
    known = physical_height(planes, calibration)
    order = np.argsort(known)
    between = partial(np.interp, xp=known[order], fp=planes[order])
    found = heights.map_blocks(between, dtype=float) if is_dask(heights) else between(heights)
    return found.astype(np.float32)
