"""A result with its maps and strokes beside it: saved, and opened again without fusing."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..core.base.arrays import Array
from ..core.base.errors import FusionError, FusionWarning, gathered_warnings, warn
from ..core.base.options import values_of
from ..core.base.run import Progress, Run
from ..core.base.window import Window
from ..core.engine.cloning import upright
from ..core.engine.job import FusionJob
from ..core.engine.retouch import Retouch
from ..core.engine.whole import assembled
from ..core.heights import physical_height
from ..core.maps import MAPS
from ..core.result import FusionResult
from ..core.settings import NO_SLAB, FusionSettings
from ..core.stack.axes import rearranged
from ..core.stack.stack import Stack
from .reading import read_stack
from .record import Record
from .settings import load_input
from .sinks.targets import FORMATS, beside
from .sources.detect import open_source
from .stack import FileStack
from .writing import write_image

_CHECKED_SIDE = 128


def map_paths(image: Path) -> dict[str, Path]:
    """Where the maps of an image go, by their keyword in `write_result`."""
    return {key: beside(image, each.name) for key, each in MAPS.items()}


def strokes_path(image: Path) -> Path:
    """Where the strokes of a retouched image go."""
    return beside(image, "strokes")


@contextmanager
def strokes_beside(retouch: Retouch, result: FusionResult, image: Path) -> Iterator[FusionResult]:
    """Give a settled result to be written, and then write its strokes if it has any.

    Its provenance gets their digest, which tells apart the files of two retouched results that
    were saved under one name.
    """
    if not retouch.edited:
        yield result
        return
    strokes = retouch.strokes()
    digest = hashlib.sha256()
    for array in (strokes, result.index_map, result.image):
        digest.update(np.ascontiguousarray(array).data)
    provenance = result.provenance | {"strokes": digest.hexdigest()[:16]}
    yield replace(result, provenance=provenance)
    write_image(
        strokes, strokes_path(image), axes=result.map_axes, provenance=provenance, overwrite=True
    )


@dataclass(frozen=True)
class SavedResult:
    """A result's file, what it says about itself, and the files of its maps."""

    path: Path
    record: Record
    provenance: dict[str, Any]
    maps: dict[str, Path]

    @classmethod
    def find(cls, path: Path) -> Self | None:
        """The result in a file, if all its maps lie beside it. Only headers are read.

        A JPEG file does not count, because it no longer holds the fused pixels.
        """
        if FORMATS.get(path.suffix.lower(), "JPEG") == "JPEG":
            return None
        stem = path.stem.removesuffix(".ome")
        names = {  # The second is as in 0.1.0.
            key: (beside(path, each.name), path.with_name(f"{stem}_{each.name}.ome.tif"))
            for key, each in MAPS.items()
        }
        record = _record(path) if any(map(Path.exists, names["index_map"])) else None
        if record is None or record.content != "image" or not record.provenance:
            return None
        if any(record.provenance.get(n, v) != v for n, v in values_of(NO_SLAB).items()):
            return None  # A projection has no planes to paint.
        maps = {}
        for key, each in MAPS.items():
            if not (own := [name for name in names[key] if _belongs(name, record, each.title)]):
                return None
            maps[key] = own[0]
        return cls(path, record, dict(record.provenance), maps)

    @classmethod
    def among(cls, paths: Sequence[Path]) -> Self | None:
        """The result that some files are: its image, with or without those beside it."""
        for path in paths if len(paths) <= len(MAPS) + 2 else ():
            saved = cls.find(path)
            if saved and set(paths) <= {path, strokes_path(path), *saved.maps.values()}:
                return saved
        return None

    @property
    def region(self) -> dict[str, range]:
        """The part of the source that was fused, if not all of it."""
        spans = self.provenance["input"].get("region", {})
        return {letter: range(*span) for letter, span in spans.items()}

    @property
    def crop(self) -> Window | None:
        """The part of the region that was kept after aligning, if not all of it."""
        edges = self.provenance["input"].get("cropped_to")
        return Window(*edges) if edges else None

    @property
    def recorded_paths(self) -> list[Path]:
        """Where the source was."""
        return [Path(name) for name in self.provenance["input"].get("paths", ())]

    def locate_source(self) -> list[Path] | None:
        """The source where it was, or in the folder of the result or the one above."""
        recorded = self.recorded_paths
        names = [str(path).replace("\\", "/").split("/") for path in recorded]
        places = [
            [folder.joinpath(*parts[-kept:]) for parts in names]
            for folder in self.path.absolute().parents[:2]
            for kept in (1, 2)
        ]
        return next((p for p in [recorded, *places] if p and all(map(Path.exists, p))), None)

    def open_source(self, paths: list[Path]) -> FileStack:
        """Open the source as it was opened then, with the calibration that the result has."""
        opening = load_input(self.path).opening.keywords() if self.recorded_paths else {}
        stack, saved = read_stack(paths, **opening), self.record.calibration
        corner = {"Y": self.crop.top, "X": self.crop.left} if self.crop else {}
        for letter in stack.axes:
            step = saved.scale.get(letter, 1.0)
            first = self.region.get(letter, [0])[0] + corner.get(letter, 0)
            start = saved.translate.get(letter, 0.0) - first * step
            stack.calibration = stack.calibration.with_axis(
                letter, step, saved.units.get(letter), start
            )
        stack.calibration = replace(stack.calibration, z_positions=saved.z_positions)
        return stack

    def restore(self, source: Stack, progress: Progress | None = None) -> Retouch:
        """The result and its strokes on `source`, which is just the `region` that was fused."""
        settings = FusionSettings.from_dict(self.provenance)
        self._check_shape(source)
        index = _record(self.maps["index_map"])
        transforms = index and index.provenance and index.provenance.get("transforms")
        job = FusionJob(source, None, settings, transforms=transforms)
        stacks = list(np.ndindex(job.transforms_shape[:-3]))
        with Run(progress=progress) as whole_run:
            if self.crop and transforms:
                job.narrow(self.crop)
            # A result that was streamed has no transforms, so its planes are aligned again.
            run = job.crop(whole_run, self.crop) if self.crop else whole_run
            arrays = self._arrays(job)
            parts = zip(stacks, run.split(*[1] * len(stacks)), strict=True)
            found = [job.prepare(stack, part).corrections.transforms for stack, part in parts]
            result = assembled(job, arrays, np.reshape(found, job.transforms_shape), ())
            strokes = self._strokes(result)
            self._check_pixels(job, result, strokes, run)
        if self.provenance.get("retouched") and not strokes.any():
            result.provenance["retouched"] = True
        return Retouch.resumed(job, result, strokes)

    def _arrays(self, job: FusionJob) -> dict[str, Array]:
        """The image and the maps, with heights in planes again."""
        arrays = {"image": _read(self.path, *job.outputs["image"])}
        for key, each in MAPS.items():
            arrays[each.attribute] = _read(self.maps[key], *job.outputs[each.attribute])
        planes = np.arange(job.layout.depth, dtype=np.float32)
        heights = physical_height(planes, self.record.calibration)
        order = np.argsort(heights)
        arrays["height"] = np.interp(arrays["height"], heights[order], order).astype(np.float32)
        return arrays

    def _strokes(self, result: FusionResult) -> Array:
        if self.provenance.get("retouched"):
            record = _record(path := strokes_path(self.path))
            digest = record and record.provenance and record.provenance.get("strokes")
            if digest and digest == self.provenance.get("strokes"):
                return _read(path, result.map_axes, np.dtype(np.int32))
            warn(
                FusionWarning(
                    f"{self.path.name} was retouched, and {path.name} is not beside it. Its "
                    "strokes stay in the image, but cannot be taken back."
                )
            )
        return np.zeros(result.index_map.shape, np.int32)

    def _check_shape(self, source: Stack) -> None:
        def long(sizes: dict[str, int]) -> dict[str, int]:
            return {letter: size for letter, size in sizes.items() if size > 1}

        found = dict(zip(source.axes, source.shape, strict=True))
        wanted = self.record.sizes | ({a: found.get(a, 1) for a in "YX"} if self.crop else {})
        wanted["Z"], rest = divmod(
            math.prod(self.provenance["input"]["shape"]), math.prod(wanted.values())
        )
        same_type = source.dtype.name == self.provenance["input"]["dtype"]
        if rest or long(found) != long(wanted) or not same_type:
            raise self._wrong_source("another size or data type")

    def _check_pixels(self, job: FusionJob, result: FusionResult, strokes: Array, run: Run) -> None:
        """Compose a small part again. Releases may differ a little, and other stacks do a lot."""
        layout, position = job.layout, job.layout.positions[0]
        trust = upright(job, result.confidence, position) * (upright(job, strokes, position) == 0)
        y, x = np.unravel_index(trust.argmax(), trust.shape)
        window = Window(int(y), int(x), int(y) + 1, int(x) + 1).grown(
            _CHECKED_SIDE // 2, trust.shape
        )
        index = result.index_map[layout.key(layout.map_axes, position, Window.whole(trust.shape))]
        again = job.compose_window(position, index, window, run, result).astype(np.float64)
        saved = result.image[layout.image_key(position, window)].astype(np.float64)
        marks = upright(job, strokes, position)[window.slices]
        kept = layout.arranged(
            marks >= 0 if job.blend.follows_map else marks == 0, layout.image_axes
        )
        kept = kept & np.isfinite(again) & np.isfinite(saved)
        if kept.any() and np.abs(again - saved)[kept].mean() > 0.3 * saved[kept].std():
            raise self._wrong_source("other pixels")

    def _wrong_source(self, difference: str) -> "WrongSource":
        return WrongSource(
            f"That stack has {difference} than the one from which {self.path.name} was fused."
        )


class WrongSource(FusionError):
    """A stack is not the one from which a saved result was made."""


def _record(path: Path) -> Record | None:
    try:
        with gathered_warnings():
            return open_source(path).record if path.exists() else None
    except FusionError:
        return None


def _belongs(path: Path, image: Record, content: str) -> bool:
    """Whether a file was saved with an image, and is not left from an earlier one of its name."""
    record = _record(path)
    if record is None or record.content != content or not record.provenance:
        return False
    return {k: v for k, v in record.provenance.items() if k != "transforms"} == image.provenance


def _read(path: Path, axes: str, dtype: np.dtype[Any]) -> Array:
    stack = read_stack(path)
    return np.array(rearranged(np.asarray(stack), stack.axes, axes), dtype, order="C")
