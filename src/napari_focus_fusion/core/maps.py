"""The maps that come with a fused image: one table for the engine, files and front ends."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .heights import height_unit, physical_height
from .result import FusionResult
from .stack.calibration import Calibration


class OutputMap(NamedTuple):
    """One kind of map.

    Attributes
    ----------
    name
        The word for it in the names of files and layers.
    attribute
        Its name in a `FusionResult`.
    kind
        What it holds: "plane" numbers, a "height", or a plain "number".
    """

    name: str
    attribute: str
    kind: str
    help: str

    @property
    def title(self) -> str:
        """What messages and a file's record call it."""
        return f"{self.name} map"

    def dtype(self, depth: int) -> np.dtype[Any]:
        """Its type, for a stack of this many planes."""
        return np.min_scalar_type(depth - 1) if self.kind == "plane" else np.dtype(np.float32)

    def values(self, result: FusionResult) -> Any:
        """The map as users get it, in its `unit`."""
        values = getattr(result, self.attribute)
        if self.kind != "height":
            return values
        return physical_height(values, result.calibration, result.map_axes)

    def unit(self, calibration: Calibration) -> str | None:
        """The unit of `values`, if they have one."""
        return height_unit(calibration) if self.kind == "height" else None


MAPS: Mapping[str, OutputMap] = {
    f"{each.name}_map": each
    for each in (
        OutputMap("index", "index_map", "plane", "The plane that each pixel came from, from 0."),
        OutputMap("height", "height", "height", "The height of best focus, in Z's unit or planes."),
        OutputMap("confidence", "confidence", "number", "From 0 (no plane is sharp here) to 1."),
    )
}
"""By the keyword with which `write_result` and `run_batch` are asked for each."""
