"""What every format provides: a description, and windows of single planes."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ...core.base.arrays import Array
from ...core.base.errors import FusionError, FusionWarning
from ...core.base.window import Window
from ...core.stack.calibration import Calibration
from ..record import Record

UNNAMED = "?"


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


def damaged(path: Path, detail: str) -> FusionError:
    """The error for a file that cannot be decoded."""
    return FusionError(f"{path} is truncated or damaged ({detail}). Copy or export it again.")
