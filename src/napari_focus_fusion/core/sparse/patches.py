"""From pixels to the columns of a data matrix."""

import numpy as np

from ..base.arrays import Array
from ..base.window import PATCH

PIXELS = PATCH * PATCH
"""The length of a patch as a vector, and so of an atom."""


def grid_shape(plane_shape: tuple[int, ...]) -> tuple[int, int]:
    """The rows and columns of patches that cover a plane, partial ones included."""
    return -(-plane_shape[0] // PATCH), -(-plane_shape[1] // PATCH)


def patch_matrix(grey: Array, *, less_minimum: bool = True) -> Array:
    """Cut a plane into patches, row by row, and return them as the columns of a (64, N) matrix.

    A partial patch at the bottom or right is completed by reflecting its own pixels. As a rule each
    loses its minimum: it stays non-negative, and its code measures detail, not brightness.
    """
    rows, columns = grid_shape(grey.shape)
    padded = grey[np.ix_(_reflected(grey.shape[0]), _reflected(grey.shape[1]))]
    patches = padded.reshape(rows, PATCH, columns, PATCH).transpose(1, 3, 0, 2).reshape(PIXELS, -1)
    return patches - less_minimum * patches.min(axis=0)


def _reflected(length: int) -> Array:
    """The indexes ``0 … length − 1``, continued to the end of the last patch."""
    start = (length - 1) // PATCH * PATCH
    last = np.pad(np.arange(start, length), (0, start + PATCH - length), mode="symmetric")
    return np.concatenate([np.arange(start), last])
