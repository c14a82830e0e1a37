"""The one conversion from planes to physical height."""

from typing import Any

import numpy as np

from .stack.calibration import Calibration


def physical_height(planes: Any, calibration: Calibration) -> Any:
    """The Z positions of heights that are counted in planes, in `height_unit`.

    Without a Z step they stay in planes. A dask array stays lazy.
    """
    if "Z" not in calibration.scale:
        return planes
    step, start = calibration.scale["Z"], calibration.translate.get("Z", 0.0)
    return planes * np.float32(step) + np.float32(start)


def height_unit(calibration: Calibration) -> str:
    """The unit of `physical_height`."""
    return calibration.units.get("Z", "Z unit") if "Z" in calibration.scale else "plane"
