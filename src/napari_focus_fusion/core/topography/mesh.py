"""Triangles over a height map."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array
from .surface import Topography

MOST_VERTICES = 1_000_000

_NEIGHBOURS = (-10, -5, 0, 5, 10)  # in pixels, along each axis
_VERTICES_AT_ONCE = 2**16


class Grid(NamedTuple):
    """The pixel of each vertex, and (N, 3) vertices of each triangle.

    The triangles run counter-clockwise as the image is seen.
    """

    rows: Array
    columns: Array
    faces: Array


class Mesh(NamedTuple):
    """(N, 3) vertices in right-handed (x, y, z), triangles, and an sRGB uint8 for each vertex."""

    vertices: Array
    faces: Array
    colours: Array


def triangulate(shape: tuple[int, ...], most_vertices: float = MOST_VERTICES) -> Grid:
    """Cover a map from corner to corner, with a vertex on every pixel if they are few enough."""
    step = math.sqrt(math.prod(shape) / most_vertices)
    along = [
        np.linspace(0, side - 1, min(max(int(side / step), 2), side)).round().astype(np.intp)
        for side in shape
    ]
    rows, columns = (grid.ravel() for grid in np.meshgrid(*along, indexing="ij"))
    corner = np.arange(rows.size).reshape(len(along[0]), -1)
    upper = np.stack([corner[:-1, :-1], corner[1:, :-1], corner[:-1, 1:]], axis=-1)
    lower = np.stack([corner[1:, :-1], corner[1:, 1:], corner[:-1, 1:]], axis=-1)
    return Grid(rows, columns, np.concatenate([upper, lower]).reshape(-1, 3))


def without_spikes(surface: Topography, grid: Grid) -> Topography:
    """The surface at the vertices, where each doubtful height is the median of 25 around it.

    That removes stray heights, and keeps walls and slopes.
    """
    key = grid.rows, grid.columns
    planes, doubtful = surface.planes[key], np.flatnonzero(~surface.trusted(key))
    for start in range(0, len(doubtful), _VERTICES_AT_ONCE):
        some = doubtful[start : start + _VERTICES_AT_ONCE]
        rows, columns = (
            (along[some, None] + _NEIGHBOURS).clip(0, side - 1)
            for along, side in zip(key, surface.shape, strict=True)
        )
        planes[some] = np.median(surface.planes[rows[:, :, None], columns[:, None]], axis=(1, 2))
    return replace(surface, planes=planes, confidence=surface.confidence[key])


def surface_mesh(surface: Topography, colours: Array) -> Mesh:
    """The surface, in its own units, with the colours of a (Y, X, 3) picture.

    Seen from above it looks like the picture: x runs to the right and y upwards, from the lower
    left pixel. Doubtful heights leave no holes.
    """
    rows, columns, faces = grid = triangulate(surface.shape)
    height, width = surface.pixel
    y = (surface.shape[0] - 1 - rows) * height
    vertices = np.column_stack([columns * width, y, without_spikes(surface, grid).heights()])
    return Mesh(vertices, faces, colours[rows, columns])
