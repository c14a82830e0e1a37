"""What every reader provides and shares: windows of planes, limits and errors."""

import math
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ...core.base.arrays import Array, to_numpy
from ...core.base.errors import FusionError, FusionWarning
from ...core.base.window import Window
from ...core.stack.axes import MAX_PIXELS
from ...core.stack.calibration import Calibration
from ..record import Record

UNNAMED = "?"
# Suffix -> the bioio plugin that reads it, if the extra does not bring that.
PLUGINS = {
    **dict.fromkeys((".dv", ".r3d"), ""),
    **dict.fromkeys((".oib", ".oif", ".oir", ".vsi", ".ims", ".zvi"), "bioio-bioformats"),
}
MAX_DECODED_PIXELS = 2_000_000_000
MAX_PLANES = 10_000_000
"""Over all axes of a file. The core has a lower limit for Z alone."""


@dataclass(kw_only=True, eq=False)
class Source(ABC):
    """One series of images in a file. It pickles, and threads can share it.

    Attributes
    ----------
    lead_axes, lead_shape
        The axes before Y and X. `UNNAMED` stands for one that the file does not name.
    plane_shape
        Rows, columns and, where a pixel has several values, their number.
    sample_axis
        The letter of that third axis: S for colour, otherwise C.
    separate_samples
        Whether the file stores those values page by page, as it would store planes.
    piece
        The rows and columns of the least that can be read.
    name
        What the file calls this series, if it can hold several.
    z_position
        Where the stage stood, in µm, if this is a single plane.
    is_projection
        Whether the instrument says that it computed this picture from a stack.
    is_part
        Whether the file holds only pixels, and points to another that describes them.
    taken
        When a camera took the picture, in seconds on its own clock.
    warnings
        What to tell a user who opens this series.
    """

    path: Path
    lead_axes: str = ""
    lead_shape: tuple[int, ...] = ()
    plane_shape: tuple[int, ...]
    sample_axis: str = "S"
    separate_samples: bool = False
    dtype: np.dtype[Any]
    piece: tuple[int, int]
    calibration: Calibration = field(default_factory=Calibration)
    record: Record | None = None
    name: str = ""
    z_position: float | None = None
    is_projection: bool = False
    is_part: bool = False
    taken: float | None = None
    warnings: tuple[FusionWarning, ...] = ()
    stamps: dict[Path, tuple[int, ...]] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        self.stamps = self.stamps or {self.path: stamp(self.path)}

    @property
    def is_result(self) -> bool:
        """Whether this is a fused image or a map that we wrote."""
        return bool(self.record and self.record.provenance and "Z" not in self.record.axes)

    @property
    def files(self) -> set[Path]:
        """The files that hold the pixels, with links resolved."""
        return {self.path.resolve()}

    def file_of(self, plane: int) -> Path:
        """The file that holds a plane."""
        return self.path

    def read(self, plane: int, window: Window) -> Array:
        """Read a window of one plane. Planes are counted through `lead_shape` in C order."""
        file = self.file_of(plane)
        with reading(file):
            try:
                return self._read(plane, window)
            finally:  # whatever a changed file gave or raised, the change is the cause
                if stamp(file) != self.stamps[file]:
                    raise changed(file)

    @abstractmethod
    def _read(self, plane: int, window: Window) -> Array: ...


def stamp(path: Path) -> tuple[int, ...]:
    """What changes when a file is rewritten or replaced, or a Zarr folder is made anew."""
    status = os.stat(path)  # noqa: PTH116 (faster, and called for every read)
    return status.st_size, status.st_mtime_ns, status.st_ino


def changed(path: Path) -> FusionError:
    """The error for an input that was rewritten while it was in use."""
    return FusionError(
        f"{path} has changed since it was opened. Wait until it is complete, then open it again."
    )


def missing_planes(path: Path, missing: int, planes: int) -> tuple[FusionWarning, ...]:
    """The warning for planes that a file lists but lacks, if there are any."""
    text = (
        f"{missing} of the {planes} planes of {path} are missing and are read as black. "
        "If the data set has more files, put them in the same folder."
    )
    return (FusionWarning(text),) if missing > 0 else ()


def needs_extra(path: Path, kind: str, extra: str, also: str = "") -> FusionError:
    """The error for a format whose reader is not installed."""
    command = f'pip install "napari-focus-fusion[{extra}]" {also}'.strip()
    return FusionError(f"{path} is in {kind} format, which needs the {extra} extra: {command}")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a decoder raises into an error that names the file."""
    try:
        yield
    except (FusionError, FusionWarning, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise FusionError(f"Cannot read {path}: {error.strerror}.") from error
        raise damaged(path, str(error) or type(error).__name__) from error


@contextmanager
def library_errors(path: Path) -> Iterator[None]:
    """Report a reader's failure as that: these formats change, and the file may well be sound."""
    kind = path.suffix[1:].upper()
    try:
        yield
    except (FusionError, MemoryError):
        raise
    except ImportError as error:
        raise needs_extra(path, kind, "bioio", PLUGINS.get(path.suffix.lower(), "")) from error
    except Exception as error:
        raise FusionError(
            f"The {kind} reader failed on {path} ({type(error).__name__}: {error}). If the "
            "microscope's software opens the file, export it from there as OME-TIFF."
        ) from error


def damaged(path: Path, detail: str) -> FusionError:
    """The error for a file that cannot be decoded."""
    return FusionError(f"{path} is truncated or damaged ({detail}). Copy or export it again.")


@dataclass(kw_only=True, eq=False)
class ChunkedSource(Source):
    """A zarr or dask array. `order` gives the place in it of each of this source's axes."""

    array: Any
    order: tuple[int, ...]

    def _read(self, plane: int, window: Window) -> Array:
        lead = [int(index) for index in np.unravel_index(plane, self.lead_shape or (1,))]
        wanted = [*lead[: len(self.lead_shape)], *window.slices, slice(None)]
        key = tuple(wanted[self.order.index(place)] for place in range(len(self.order)))
        kept = self.order[len(self.lead_shape) :]
        pixels = to_numpy(self.array[key]).transpose([sorted(kept).index(k) for k in kept])
        return pixels.astype(self.dtype, copy=False)


def wrap_array(array: Any, axes: str, chunks: tuple[int, ...], **rest: Any) -> ChunkedSource:
    """Describe an array whose `axes` include Y and X."""
    plane = [axes.index(axis) for axis in "YXS" if axis in axes]
    lead = [place for place in range(len(axes)) if place not in plane]
    if record := rest.get("record"):
        lead.sort(key=lambda place: record.stored_axes.find(axes[place]))
    return ChunkedSource(
        lead_axes="".join(axes[place] for place in lead),
        lead_shape=tuple(array.shape[place] for place in lead),
        plane_shape=tuple(array.shape[place] for place in plane),
        dtype=np.dtype(np.uint8 if array.dtype == bool else array.dtype).newbyteorder("="),
        piece=(chunks[plane[0]], chunks[plane[1]]),
        array=array,
        order=(*lead, *plane),
        **rest,
    )


class SharedReader:
    """Opens a file on first use, lends it to one thread at a time, and closes it when dropped."""

    def __init__(self, opener: Callable[[Path], AbstractContextManager[Any]], path: Path) -> None:
        self._opener, self._path = opener, path
        self._lock = threading.Lock()
        self._reader: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedReader, (self._opener, self._path)

    @contextmanager
    def use(self) -> Iterator[Any]:
        """Yield what the opener yields."""
        with self._lock:
            if self._reader is None:
                closer = ExitStack()
                self._reader = closer.enter_context(self._opener(self._path))
                weakref.finalize(self, closer.close)
            yield self._reader


def check_size(path: Path, rows: int, columns: int, planes: int = 1) -> None:
    """Refuse a file with larger or more planes than any real one."""
    if min(rows, columns, planes) < 1:
        raise FusionError(f"{path} holds no pixels. Save the image again.")
    if rows * columns > MAX_PIXELS:
        raise FusionError(
            f"{path} claims planes of {columns:,} × {rows:,} pixels; the limit is "
            f"{MAX_PIXELS:,} pixels per plane. If the file is sound, split it into tiles."
        )
    if planes > MAX_PLANES:
        raise FusionError(
            f"{path} claims {planes:,} planes; the limit is {MAX_PLANES:,} over all axes. "
            "If the file is sound, split it by time point or position."
        )


def check_piece(path: Path, *sides: int) -> None:
    """Refuse a picture, strip or chunk that is too large to be decoded in one piece."""
    if math.prod(sides) > MAX_DECODED_PIXELS:
        size = " × ".join(f"{side:,}" for side in reversed(sides) if side > 1)
        raise FusionError(
            f"{path} claims {size} pixels compressed in one piece; the limit is "
            f"{MAX_DECODED_PIXELS:,}. If the file is sound, save it as tiled TIFF or OME-Zarr."
        )


def too_short(path: Path, rows: int, columns: int) -> FusionError:
    """The error for a file with too few bytes for the size that its header gives."""
    return FusionError(
        f"{path} is truncated or damaged: it claims planes of {columns:,} × {rows:,} pixels "
        f"(the limit is {MAX_PIXELS:,} per plane) but is too short to hold them. "
        "Copy or export it again."
    )
