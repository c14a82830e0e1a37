"""A specimen's tiles, stitched: a result that can be measured and saved, but has no planes."""

import math
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, Self, cast

import numpy as np

from ...core.api import fuse
from ...core.base.budgets import STAGE_BYTES
from ...core.base.computing import compute_into
from ...core.base.errors import FusionError
from ...core.base.run import Progress
from ...core.engine.retouch import Retouch
from ...core.maps import MAPS
from ...core.result import FusionResult
from ...core.stack.axes import Layout
from ...core.stack.calibration import Calibration
from ...core.stack.stack import Stack
from ...io.reading import read_stack
from ...io.saved import WrongSource
from .recognition import ORIGIN
from .specimen import Fusion, Region, Request, Specimen

NO_PLANES = "A mosaic has no planes to work on. Fuse without Stitch tiles to work on a tile."

_BYTES_PER_PIXEL = 12


def is_tile_scan(specimen: Specimen) -> bool:
    """Whether a specimen's positions overlap, or its planes were pasted together from tiles."""
    if "P" not in specimen.axes:
        return bool(specimen.layers[0].metadata.get(ORIGIN, {}).get("pasted_tiles"))
    from ...core.stitching.layout import could_be_stitched

    sizes = {axis.letter: axis.length for axis in specimen.geometry().axes}
    return could_be_stitched(specimen.calibration, sizes)


@dataclass(eq=False)
class Mosaic(Fusion):
    """The joined tiles. They lie in the viewer with their corner on that of the tiles' layers.

    Attributes
    ----------
    calibration
        The specimen's when it was stitched. Steps that are typed later apply to the mosaic too.
    """

    calibration: Calibration = field(default_factory=Calibration)

    @classmethod
    def of(cls, request: Request, result: FusionResult) -> Self:
        """A result of `stitch`, for the specimen of its tiles."""
        finished = cast(Retouch, _Finished(result))
        return cls(request, finished, request.region, calibration=request.specimen.calibration)

    @classmethod
    def reopened(cls, request: Request, result: FusionResult) -> Self:
        """A saved one. If the specimen cannot be its tiles, that raises `WrongSource`."""
        stack, given = request.specimen.stack(request.region), result.provenance["input"]
        is_pasted = "P" not in stack.axes and is_tile_scan(request.specimen)
        if not is_pasted and sorted(given["shape"]) != sorted(stack.shape):
            raise WrongSource(f"The mosaic was not stitched from {request.specimen.name}.")
        return cls.of(request, result)

    @classmethod
    def stitched(cls, request: Request, progress: Progress | None, workers: int | None) -> Self:
        """Fuse and stitch all positions, on any thread. A large mosaic is kept on disk."""
        region = {letter: span for letter, span in request.region.items() if letter not in "PYX"}
        request = replace(request, region=region, browse=False)
        stack = _tiles_of(request.specimen, region)
        pixels = math.prod(n for a, n in zip(stack.axes, stack.shape, strict=True) if a != "Z")
        is_large = pixels * _BYTES_PER_PIXEL > STAGE_BYTES
        options: dict[str, Any] = request.settings.keywords()
        options |= {"workers": workers, "progress": progress}
        result = fuse(stack.data if is_large else stack, axes=stack.axes, **options)
        at_the_end = progress and (lambda _, total: progress(total, total))
        return cls.of(request, _on_disk(result, workers, at_the_end) if is_large else result)

    @property
    def layout(self) -> Layout:
        """Those of a stack as large as the mosaic."""
        result = self.retouch.result
        sizes = dict(zip(result.axes, result.image.shape, strict=True))
        sizes = {"Z": result.transforms.shape[-3]} | {a: n for a, n in sizes.items() if a != "Z"}
        return Layout("".join(sizes), tuple(sizes.values()), self.settings.focus_channel)

    @property
    def region(self) -> Region:
        """Its size, which reaches beyond that of a tile."""
        return {**self.fused_region, **{a: range(self.layout.size(a)) for a in self._own_axes}}

    @property
    def corrected(self) -> bool:
        """It never looks like the stack's layers."""
        return True

    def shown_slab(self) -> None:
        """A slab is the mosaic's one picture."""

    def planes(self, *, filled: bool = False) -> NoReturn:
        """Refuse."""
        raise FusionError(NO_PLANES)

    @property
    def _own_axes(self) -> str:
        return "PYX" if "P" in self.retouch.result.axes else "YX"

    def _dressed(self, result: FusionResult) -> FusionResult:
        now = self.specimen.calibration_of(self.fused_region)
        known = result.calibration.with_steps(**now.steps(unlike=self.calibration))
        known = replace(known, channel_colors=now.channel_colors)
        return replace(result, calibration=known, drawing=self.drawing)


@dataclass(eq=False)
class _Finished:
    """Takes the place of a `Retouch` for a result that nothing can be painted into."""

    result: FusionResult
    edited, revision = False, 0

    @property
    def index_map(self) -> Any:
        return self.result.index_map

    @property
    def job(self) -> NoReturn:
        raise FusionError(NO_PLANES)

    @contextmanager
    def settled(self) -> Iterator[FusionResult]:
        yield self.result

    def strokes(self) -> None:
        return None


def _tiles_of(specimen: Specimen, region: Region) -> Stack:
    """The specimen's stack or, if its file's tiles were pasted together, the tiles."""
    origin = specimen.layers[0].metadata.get(ORIGIN, {})
    if "P" in specimen.axes or not origin.get("pasted_tiles"):
        return specimen.stack(region)
    if region:
        raise FusionError("These tiles are stitched at all time points. Choose 'fuse all now'.")
    scene = next(iter(specimen.calibration.position_names), None)
    typed: dict[str, Any] = specimen.calibration.steps(unlike=specimen.recorded)
    return read_stack(origin["paths"], series=scene, tiles=True, **typed)


def _on_disk(result: FusionResult, workers: int | None, progress: Progress | None) -> FusionResult:
    """A lazy mosaic in temporary files. napari would compute it on the main thread."""
    lazy = {n: getattr(result, n) for n in ("image", *(each.attribute for each in MAPS.values()))}
    needed, folder = sum(array.nbytes for array in lazy.values()), tempfile.gettempdir()
    if shutil.disk_usage(folder).free < 1.1 * needed:  # Writing through a map would crash.
        raise FusionError(f"The mosaic needs {needed / 1e9:.1f} GB in {folder}. Free some space.")
    kept: dict[str, Any] = {}
    for name, array in lazy.items():
        with tempfile.TemporaryFile() as file:
            kept[name] = np.memmap(file, array.dtype, "w+", shape=array.shape)
    pairs = [(array, kept[name].__setitem__) for name, array in lazy.items()]
    compute_into(pairs, [], workers=workers, progress=progress)
    return replace(result, **kept, stages={"final": kept["index_map"]})
