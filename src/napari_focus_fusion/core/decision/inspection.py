"""Summaries of a result that show whether, and where, to trust it."""

import math
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array
from ..base.budgets import TILE
from ..base.window import Window

DOUBTFUL = 0.3
"""The confidence below which a pixel is shown as doubtful."""

_MAX_VERTICES = 250_000
_MIN_VERTICES = 4096


class Shares(NamedTuple):
    """The fraction of all pixels that each plane gave, and that it gave with confidence."""

    chosen: Array
    confident: Array


def plane_shares(
    index_map: Array, confidence: Array, depth: int, *, threshold: float = DOUBTFUL
) -> Shares:
    """Count each plane's part in a 2-D index map.

    A large confident share at either end means that the stack stopped short of the specimen.
    """
    chosen, confident = np.zeros((2, depth))
    for tile in Window.whole(index_map.shape).tiles(TILE):
        planes = index_map[tile.slices]
        sure = planes[confidence[tile.slices] >= threshold]
        chosen += np.bincount(planes.ravel(), minlength=depth)[:depth]
        confident += np.bincount(sure, minlength=depth)[:depth]
    return Shares(chosen / index_map.size, confident / index_map.size)


class Mesh(NamedTuple):
    """Triangles over a height map: (N, 3) vertices in (z, y, x), and the pixel of each."""

    vertices: Array
    faces: Array
    rows: Array
    columns: Array


def surface_mesh(height: Array, *, meshes: int = 1) -> Mesh:
    """Triangulate a 2-D height map from corner to corner.

    The grid is coarse enough for this many `meshes` to be drawn smoothly together.
    """
    step = math.sqrt(height.size / max(_MAX_VERTICES / meshes, _MIN_VERTICES))
    along = [
        np.linspace(0, side - 1, min(max(int(side / step), 2), side)).round().astype(np.intp)
        for side in height.shape
    ]
    rows, columns = (grid.ravel() for grid in np.meshgrid(*along, indexing="ij"))
    corner = np.arange(rows.size).reshape(len(along[0]), -1)
    upper = np.stack([corner[:-1, :-1], corner[1:, :-1], corner[:-1, 1:]], axis=-1)
    lower = np.stack([corner[1:, :-1], corner[1:, 1:], corner[:-1, 1:]], axis=-1)
    faces = np.concatenate([upper, lower]).reshape(-1, 3)
    return Mesh(np.column_stack([height[rows, columns], rows, columns]), faces, rows, columns)
