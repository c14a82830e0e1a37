"""What every output format provides."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np

from ...core.base.arrays import Array
from ..record import Record


class Sink(ABC):
    """A new file that takes an image block by block, in any order, from one thread at a time."""

    def __init__(self, path: Path, record: Record, dtype: np.dtype[Any]) -> None:
        self.path, self.record, self.dtype = path, record, dtype
        self.shape = tuple(record.sizes[axis] for axis in record.stored_axes)

    @abstractmethod
    def write(self, region: tuple[slice, ...], block: Array) -> None:
        """Store a block. Its axes are the record's `stored_axes`, and it has every sample."""

    def finish(self) -> None:  # noqa: B027 (not every format has a last step)
        """Complete the file after the last block."""
