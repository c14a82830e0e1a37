"""Laying painted planes over the picture of a blend that the index map only guides."""

from functools import partial
from typing import Any

import numpy as np

from ..base.arrays import Array, cast_like, is_dask, working_dtype

# A stroke has gaps wherever the automatic map had its plane already. These are closed.
_GAP = 8
_FEATHER = 6

OVERPAINT_MARGIN = 2 * _GAP + _FEATHER
"""How many pixels to each side `painted_share` looks."""


def painted_share(edited: Any, automatic: Any, axes: str) -> Any:
    """1 where an index map with these axes was painted, and falling to 0 beyond the strokes.

    It is float32, and lazy if either map is.
    """
    across = tuple(axes.index(letter) for letter in "YX")
    if not (is_dask(edited) or is_dask(automatic)):
        return _share(edited, automatic, across)
    import dask.array

    return dask.array.map_overlap(
        partial(_share, axes=across),
        *map(dask.array.asarray, (edited, automatic)),
        depth={axis: min(OVERPAINT_MARGIN, edited.shape[axis]) for axis in across},
        boundary="none",
        meta=np.zeros(0, np.float32),
    )


def _share(edited: Array, automatic: Array, axes: tuple[int, ...]) -> Array:
    from scipy import ndimage

    widened = partial(ndimage.maximum_filter, size=2 * _GAP + 1, mode="nearest", axes=axes)
    changed, labels = edited != automatic, edited.astype(np.float32) + 1
    nearby = widened(labels * changed)
    painted = (changed | (~widened(nearby == 0) & (labels == nearby))).astype(np.float32)
    around = ndimage.gaussian_filter(painted, _FEATHER / 2.5, radius=_FEATHER, axes=axes)
    return np.maximum(painted, np.minimum(2 * around, 1))


def overpainted(picture: Array, paint: Array, share: Array) -> Array:
    """Mix a share of the `paint` into a picture. A share of 0 or 1 copies exactly."""
    with np.errstate(invalid="ignore", over="ignore"):
        mixed = picture + share * np.subtract(paint, picture, dtype=working_dtype(picture.dtype))
    between = (share > 0) & np.isfinite(mixed)
    return np.where(share == 1, paint, np.where(between, cast_like(mixed, picture.dtype), picture))
