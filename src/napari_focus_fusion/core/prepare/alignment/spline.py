"""Sampling with a cubic B-spline, for measuring shifts.

It blurs alike at every fraction of a pixel and has almost no phase error. Linear and cubic
interpolation misjudge small shifts by several percent, which adds up along a stack.
"""

import cv2
import numpy as np

from ...base.arrays import Array
from ...base.jit import kernel


@kernel
def _weights(t: float) -> tuple[float, float, float, float]:
    s = 1 - t
    return s * s * s / 6, 2 / 3 - t * t * (1 - t / 2), 2 / 3 - s * s * (1 - s / 2), t * t * t / 6


@kernel
def sample(image: Array, transform: Array) -> Array:
    """The image at ``transform @ (y, x, 1)`` for each pixel; NaN near and beyond its edge."""
    height, width = image.shape
    out = np.full(image.shape, np.nan, np.float32)
    for row in range(height):
        for column in range(width):
            y = transform[0, 0] * row + transform[0, 1] * column + transform[0, 2]
            x = transform[1, 0] * row + transform[1, 1] * column + transform[1, 2]
            if not (2 <= y <= height - 3 and 2 <= x <= width - 3):
                continue
            top, left = int(y), int(x)
            down, across = _weights(y - top), _weights(x - left)
            total = 0.0
            for i in range(4):
                line = 0.0
                for j in range(4):
                    # Unsigned indexes spare the test for negative ones.
                    line += across[j] * image[np.uint32(top - 1 + i), np.uint32(left - 1 + j)]
                total += down[i] * line
            out[row, column] = total
    return out


def sample_in_place(image: Array) -> Array:
    """What `sample` gives for the identity, but faster."""
    taps = np.array([1, 4, 1], np.float32) / 6
    return cv2.sepFilter2D(image, -1, taps, taps)
