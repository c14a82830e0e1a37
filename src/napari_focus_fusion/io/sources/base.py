"""What every format provides: a description, and windows of single planes."""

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
    """The images in one file. It holds no open file, so it pickles and threads can share it.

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
    z_position: float | None = None

    @property
    def is_result(self) -> bool:
        """Whether this is a fused image or a map that we wrote."""
        return bool(self.record and self.record.provenance and "Z" not in self.record.axes)

    @property
    def files(self) -> set[Path]:
        """The files that hold the pixels, with links resolved."""
        return {self.path.resolve()}

    @abstractmethod
    def read(self, plane: int, window: Window) -> Array:
        """Read a window of one plane. Planes are counted through `lead_shape` in C order."""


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
