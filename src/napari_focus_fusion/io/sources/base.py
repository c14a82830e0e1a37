"""What every reader provides and shares: windows of planes, limits and errors."""

import math
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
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
LACKING = -1
"""In a table of stored planes, one that the file lists but does not hold."""

MAX_DECODED_PIXELS = 2_000_000_000
MAX_PLANES = 10_000_000
"""Over all axes of a file. The core has a lower limit for Z alone."""
_MOST_NAMED = 6
_PREVIEW_SIDE = 2048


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
    stored
        The number in the file of each plane, or `LACKING`, in the shape `lead_shape`. Without
        it the file holds all planes, in C order.
    has_holes
        Whether parts of a plane may be lacking, which are then masked.
    pasted_tiles
        The number of tiles that were pasted together to make a plane, if there are several.
    name
        What the file calls this series, if it can hold several.
    z_position
        Where the stage stood, in µm, if this is a single plane.
    is_projection
        Whether the instrument says that it computed this picture from a stack.
    is_figure
        Whether it is a figure that we drew of a result.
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
    stored: Array | None = field(default=None, repr=False)
    has_holes: bool = False
    pasted_tiles: int = 0
    calibration: Calibration = field(default_factory=Calibration)
    record: Record | None = None
    name: str = ""
    z_position: float | None = None
    is_projection: bool = False
    is_figure: bool = False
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
    def masked(self) -> bool:
        """Whether `read` may return masked pixels, which stand for those that the file lacks."""
        return self.has_holes or (self.stored is not None and bool(self.stored.min() == LACKING))

    @property
    def files(self) -> set[Path]:
        """The files that hold the pixels, with links resolved."""
        return {self.path.resolve()}

    def file_of(self, plane: int) -> Path:
        """The file that holds a stored plane."""
        return self.path

    def read(self, plane: int, window: Window) -> Array:
        """Read a window of one plane. Planes are counted through `lead_shape` in C order."""
        if self.stored is not None and (plane := int(self.stored.flat[plane])) == LACKING:
            return np.ma.masked_array(
                np.zeros(window.shape + self.plane_shape[2:], self.dtype), True
            )
        file = self.file_of(plane)
        with reading(file):
            try:
                return self._read(plane, window)
            finally:  # whatever a changed file gave or raised, the change is the cause
                if stamp(file) != self.stamps[file]:
                    raise changed(file)

    def preview(self, plane: int) -> Array:
        """One value per pixel of a plane, or of the middle of a huge one, at any resolution."""
        rows, columns = self.plane_shape[:2]
        top, left = (max(size - _PREVIEW_SIDE, 0) // 2 for size in (rows, columns))
        pixels = np.ma.filled(self.read(plane, Window(top, left, rows - top, columns - left)), 0)
        step = -(-max(pixels.shape[:2]) // 256)
        return pixels if pixels.ndim == 2 else pixels[::step, ::step, :3].max(axis=2)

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


def all_planes(shape: Sequence[int]) -> Array:
    """The table of stored planes of a file that holds them all."""
    return np.arange(math.prod(shape)).reshape(shape)


def arranged(labels: Mapping[str, Any], numbers: Any = None) -> tuple[str, Array]:
    """The axes and the table of stored planes, from each plane's label on each axis.

    The labels of an axis are sorted, and an axis with only one is dropped. The planes have
    these `numbers` in the file, or are counted from 0.

    Examples
    --------
    >>> axes, stored = arranged({"T": [1, 1, 1], "Z": [5, 5, 7], "C": [0, 1, 0]})
    >>> axes, stored.tolist()
    ('ZC', [[0, 1], [2, -1]])
    """
    places = {axis: np.unique(own, return_inverse=True)[1] for axis, own in labels.items()}
    shape = {axis: int(own.max()) + 1 for axis, own in places.items()}
    if math.prod(shape.values()) > MAX_PLANES:
        raise ValueError(f"its planes lie on a grid of more than {MAX_PLANES:,}")
    stored = np.full([*shape.values()], LACKING)
    count = len(next(iter(places.values())))
    stored[*places.values()] = np.arange(count) if numbers is None else numbers
    return "".join(axis for axis in shape if shape[axis] > 1), stored.squeeze()


def with_flat_channels(axes: str, stored: Array) -> Array:
    """Show at every Z the plane of a channel that was only ever recorded at one."""
    if "C" not in axes or "Z" not in axes:
        return stored
    stored = stored.copy()
    channels = np.moveaxis(stored, (axes.index("C"), axes.index("Z")), (0, -1))
    depths = [(channel != LACKING).sum(axis=-1).max() for channel in channels]
    for channel, depth in zip(channels, depths, strict=True):
        if depth == 1 < max(depths):
            channel[...] = channel.max(axis=-1, keepdims=True)
    return stored


def in_zero_tail(path: Path, ends: Array, size: int, channels: int) -> Array:
    """Which planes of `size` bytes, with these `ends` in a file, reach into a tail of zeros.

    A copy that broke off leaves one. Less than a plane of each channel may well be black pixels.
    """
    length = start = path.stat().st_size
    with path.open("rb") as file:
        kept = 0
        while start and not kept:
            piece = min(start, max(length - start, 256), 2**22)
            file.seek(start - piece)
            kept = len(file.read(piece).rstrip(b"\0"))
            start -= piece - kept
    reached = ends > start + size / 100
    return reached & (length - start >= size * channels and not reached.all())


def missing_planes(
    path: Path, axes: str, lacking: Array, how: str = "missing"
) -> tuple[FusionWarning, ...]:
    """The warning that names the planes that a file lists but lacks, if there are any."""
    if not (count := int(lacking.sum())):
        return ()
    letters = axes.replace(UNNAMED, "Z")
    names = [
        " ".join(
            f"{a}{n}" for a, n, size in zip(letters, place, lacking.shape, strict=True) if size > 1
        )
        for place in np.argwhere(lacking)[:_MOST_NAMED]
    ]
    text = (
        f"{count} of the {lacking.size} planes of {path} are {how}, and are left out: "
        f"{', '.join(names)}{' and more' * (count > _MOST_NAMED)} (counted from 0). If the data "
        "set has more files, put them in the same folder; if a copy broke off, copy it again."
    )
    return (FusionWarning(text),)


def needs_library(path: Path, kind: str, libraries: str) -> FusionError:
    """The error for a format whose reader is not installed."""
    return FusionError(f"{path} is in {kind} format. To read it: pip install {libraries}")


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
def library_errors(path: Path, libraries: str = "") -> Iterator[None]:
    """Report a reader's failure as that: these formats change, and the file may well be sound."""
    kind = path.suffix[1:].upper()
    try:
        yield
    except (FusionError, MemoryError):
        raise
    except ImportError as error:
        raise needs_library(path, kind, libraries or str(error.name)) from error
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
        count = len(self.order) - len(self.plane_shape)
        lead = np.unravel_index(plane, [self.array.shape[n] for n in self.order[:count]])
        wanted = [*map(int, lead), *window.slices, slice(None)]
        key = tuple(wanted[self.order.index(place)] for place in range(len(self.order)))
        kept = self.order[count:]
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
    """Opens a file on first use, lends it to one thread at a time, and closes it when dropped.

    Each process opens its own, because a forked one shares its parent's place in an open file.
    """

    def __init__(self, opener: Callable[[Path], AbstractContextManager[Any]], path: Path) -> None:
        self._opener, self._path = opener, path
        self._locks: dict[int, threading.Lock] = {}
        self._readers: dict[int, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedReader, (self._opener, self._path)

    @contextmanager
    def use(self) -> Iterator[Any]:
        """Yield what the opener yields."""
        with self._locks.setdefault(process := os.getpid(), threading.Lock()):
            if process not in self._readers:
                closer = ExitStack()
                self._readers[process] = closer.enter_context(self._opener(self._path))
                weakref.finalize(self, closer.close)
            yield self._readers[process]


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
