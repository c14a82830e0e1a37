"""Gaussian windows and Fourier transforms that several metrics use."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from ..base.arrays import Array
from ..base.run import Run
from .tiling import strips

Border = Literal["zero", "edge", "mirror"]


def gaussian_taps(size: int, sigma: float) -> Array:
    """One axis of a Gaussian window, scaled to sum 1."""
    taps = np.exp(-((np.arange(size) - size // 2) ** 2) / (2 * sigma**2))
    return taps / taps.sum()


def smooth(image: Array, taps: Array, border: Border, down: Array | None = None) -> Array:
    """Correlate with `taps` along both axes, or with `down` along the first, in float64."""
    import cv2

    modes = {
        "zero": cv2.BORDER_CONSTANT,
        "edge": cv2.BORDER_REPLICATE,
        "mirror": cv2.BORDER_REFLECT,
    }
    image, down = np.ascontiguousarray(image, np.float64), taps if down is None else down
    return cv2.sepFilter2D(image, -1, taps, down, borderType=modes[border])


def transform_rows(transform: Callable[[Array], Array], array: Array, out: Array, run: Run) -> None:
    """Apply a 1-D transform to each row, strip by strip. `out` may be `array`."""
    for rows in strips(array.shape, run):
        out[rows] = transform(array[rows])


def transform_in_place(transform: Callable[[Array], Array], array: Array, run: Run) -> None:
    """Apply a 1-D Fourier transform along both axes of a complex array."""
    transform_rows(transform, array, array, run)
    transform_rows(transform, array.T, array.T, run)


def signed_index(length: int) -> Array:
    """The frequency of each bin of a DFT, in cycles per `length`."""
    return (np.arange(length) + length // 2) % length - length // 2
