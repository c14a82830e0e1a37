"""The one conversion from planes to physical height."""

from functools import partial
from typing import Any

import numpy as np

from .base.arrays import is_dask
from .stack.calibration import Calibration


def physical_height(planes: Any, calibration: Calibration, axes: str = "") -> Any:
    """The Z positions of heights that are counted in planes, in `height_unit`.

    Without a Z step they stay in planes. A dask array stays lazy. If P is among the `axes`
    of `planes`, each position's heights follow its own planes.

    Examples
    --------
    >>> descending = Calibration(scale={"Z": 2.0}, z_positions=(18, 16, 14, 10))
    >>> physical_height(np.array([0, 2.5, 3]), descending).tolist()
    [18.0, 12.0, 10.0]
    """
    if "Z" not in calibration.scale:
        return planes
    if "P" in axes and len(calibration.z_by_position) == planes.shape[place := axes.index("P")]:
        parts = enumerate(np.moveaxis(planes, place, 0))
        return np.stack([physical_height(part, calibration.at(n)) for n, part in parts], place)
    if positions := calibration.z_positions:
        between = partial(_between, positions)
        return planes.map_blocks(between, dtype=np.float32) if is_dask(planes) else between(planes)
    step, start = calibration.scale["Z"], calibration.translate.get("Z", 0.0)
    return planes * np.float32(step) + np.float32(start)


def height_unit(calibration: Calibration) -> str:
    """The unit of `physical_height`."""
    return calibration.units.get("Z", "Z unit") if "Z" in calibration.scale else "plane"


def mean_z_step(calibration: Calibration) -> float:
    """The step of evenly spaced planes from the first to the last: negative if they descend."""
    if len(positions := calibration.z_positions) > 1 and positions[-1] != positions[0]:
        return (positions[-1] - positions[0]) / (len(positions) - 1)
    return calibration.scale.get("Z", 1.0)


def _between(positions: tuple[float, ...], planes: Any) -> Any:
    """Interpolate between the planes' positions, and go on with the outer steps beyond them."""
    z, last = np.array(positions), len(positions) - 1
    inside = np.interp(planes, np.arange(last + 1), z)
    below, above = np.minimum(planes, 0.0), np.maximum(planes, float(last)) - last
    heights = inside + below * (z[1] - z[0]) + above * (z[-1] - z[-2])
    return heights.astype(np.result_type(planes, np.float32))
