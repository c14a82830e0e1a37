"""The one conversion from planes to physical height."""

from functools import partial
from typing import Any

import numpy as np

from .base.arrays import Array, is_dask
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
    if calibration.z_positions:
        between = partial(_between, height_axis(calibration)[0])
        return planes.map_blocks(between, dtype=np.float32) if is_dask(planes) else between(planes)
    step, start = calibration.scale["Z"], calibration.translate.get("Z", 0.0)
    return planes * np.float32(step) + np.float32(start)


def height_axis(calibration: Calibration) -> tuple[Array, Array]:
    """The `z_positions` in order of focus, each once, and the place of every plane among them.

    Heights are counted along these. They are the planes' own, unless the stage stood still or
    turned back.

    Examples
    --------
    >>> there_and_back = Calibration(scale={"Z": 2.0}, z_positions=(8, 6, 2, 4, 6))
    >>> [values.tolist() for values in height_axis(there_and_back)]
    [[8.0, 6.0, 4.0, 2.0], [0, 1, 3, 2, 1]]
    """
    z = np.array(calibration.z_positions, float)
    steps = np.diff(z)
    votes = np.sign(steps).sum() or steps[np.argmax(steps != 0)]
    order = np.argsort(z if votes > 0 else -z, kind="stable")
    # A stage that comes back does not stop at quite the same position.
    jitter = np.median(np.abs(steps)) / 10 if steps.min() < 0 < steps.max() else 0
    new = np.append(True, np.abs(np.diff(z[order])) > jitter)
    return z[order][new], (np.cumsum(new) - 1)[np.argsort(order)]


def height_unit(calibration: Calibration) -> str:
    """The unit of `physical_height`."""
    return calibration.units.get("Z", "Z unit") if "Z" in calibration.scale else "plane"


def mean_z_step(calibration: Calibration) -> float:
    """The step of evenly spaced planes from the first to the last: negative if they descend."""
    if len(positions := calibration.z_positions) > 1 and positions[-1] != positions[0]:
        return (positions[-1] - positions[0]) / (len(positions) - 1)
    return calibration.scale.get("Z", 1.0)


def _between(z: Array, planes: Any) -> Any:
    """Interpolate between the planes' positions, and go on with the outer steps beyond them."""
    last = len(z) - 1
    inside = np.interp(planes, np.arange(last + 1), z)
    below, above = np.minimum(planes, 0.0), np.maximum(planes, float(last)) - last
    heights = inside + below * (z[1] - z[0]) + above * (z[-1] - z[-2])
    return heights.astype(np.result_type(planes, np.float32))
