"""A result as it is shown: in the colours of a screen, tinted by height, or as a mesh."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import ndimage

from ..base.arrays import Array, is_dask
from ..base.budgets import CHUNK
from ..base.window import Window
from ..drawing import Drawing
from ..result import FusionResult
from .levelling import Plane
from .surface import Topography, Triangulation, computed, lazy_part, triangulate, without_spikes

CHANNEL_COLOURS = ("#00ff00", "#ff00ff", "#00ffff", "#ffff00", "#ff0000", "#0000ff")

_DOUBTFUL_GREY = 0.7
_LIGHT_GAMMA, _LEAST_LIGHT = 0.7, 0.25  # so that the colour of a dark surface can still be read
_SAMPLES_PER_SIDE = 1024

_LAMP = np.array([1.0, 0.35, -0.9])
_AMBIENT, _DIFFUSE, _WALL, _LEAST_3D = 0.3, 0.85, 0.7, 0.7
_DARKEST = 40  # Light shows no shape on black.
_WALL_NORMALS = np.array([[0, -1, 0], [0, 1, 0], [0, 0, -1], [0, 0, 1]])
_MARGIN = 0.1  # of the range of heights
# As shares of the longer side: the plinth, the post, and the least, best and greatest relief.
_PLINTH, _POST, _SHARES = 0.015, 0.004, (0.06, 0.25, 0.6)


class Look(NamedTuple):
    """How a channel is shown.

    Attributes
    ----------
    limits
        The values that become the first and the last colour.
    table
        (N, 3) colours from 0 to 1. A channel that has colours of its own ignores it.
    """

    limits: tuple[float, float]
    table: Array
    gamma: float = 1.0


def usual_looks(pixels: Array, colours: Sequence[str] = ()) -> list[Look]:
    """Looks for (Y, X, C, S) pixels: 8 bits as they are, and anything else over its own range.

    `colours` are the channels' own, as ``"#rrggbb"``. One channel alone is grey.
    """
    count, looks = pixels.shape[2], []
    colours = ("#ffffff",) if count == 1 else colours or CHANNEL_COLOURS
    for channel in range(count):
        values = pixels[:, :, channel, :3]
        low, high = 0.0, 255.0
        if pixels.dtype != np.uint8 and (values := values[np.isfinite(values)]).size:
            low, high = float(values.min()), float(values.max())
        full = np.array(list(bytes.fromhex(colours[channel % len(colours)][1:]))) / 255
        looks.append(Look((low, high if high > low else low + 1), np.linspace(0, full, 256)))
    return looks


def displayed(pixels: Array, looks: Sequence[Look | None]) -> Array:
    """The (Y, X, 3) uint8 sum of the channels of (Y, X, C, S) pixels. None hides a channel."""
    picture = np.empty((*pixels.shape[:2], 3), np.uint8)
    for tile in Window.whole(pixels.shape).tiles(CHUNK):
        total = np.zeros((*tile.shape, 3), np.float32)
        for channel, look in enumerate(looks):
            if look is None:
                continue
            low, high = look.limits
            level = np.nan_to_num((pixels[*tile.slices, channel] - np.float64(low)) / (high - low))
            level = level.clip(0, 1) ** look.gamma
            total += (
                level[..., :3] if level.shape[-1] >= 3 else _looked_up(look.table, level[..., 0])
            )
        picture[tile.slices] = np.rint(255 * total.clip(0, 1))
    return picture


class Mesh(NamedTuple):
    """(N, 3) vertices in right-handed (x, y, z), triangles, and an sRGB uint8 for each vertex."""

    vertices: Array
    faces: Array
    colours: Array


@dataclass(frozen=True, eq=False)
class View:
    """One stack of a result in memory, binned if it is large.

    Attributes
    ----------
    picture
        (Y, X, 3) uint8, in the colours of the `looks`.
    surface
        On the same pixels.
    levelled
        A plane over the result's own pixels, from which the heights count.
    """

    picture: Array
    surface: Topography
    looks: Sequence[Look | None]
    levelled: Plane | None = None

    @classmethod
    def of(
        cls,
        result: FusionResult,
        drawing: Drawing | None = None,
        at: Mapping[str, int] | None = None,
        looks: Sequence[Look | None] | None = None,
        *,
        most_pixels: float,
        heights: bool = True,
    ) -> Self:
        """Read a result once. Without `heights`, lazy maps stay so.

        Channels that each have heights of their own are shown one by one.
        """
        surface, at = Topography.of(result, drawing, at), at or {}
        side = min(math.ceil(math.sqrt(math.prod(surface.shape) / most_pixels)), *surface.shape)
        centres = tuple(slice(side // 2, n // side * side, side) for n in surface.shape)
        maps = surface.planes[centres], surface.confidence[centres]
        pixels = _binned(lazy_part(result.image, result.axes, at, "YXCS"), side)
        (pixels,), found = computed([(pixels,), maps if heights else ()])
        planes, confidence = found or maps
        surface = replace(surface, planes=planes, confidence=confidence, binning=side)
        looks = looks or usual_looks(pixels, result.calibration.channel_colors)
        own = at.get("C") if "C" in result.map_axes else None
        shown = [look if own in (None, channel) else None for channel, look in enumerate(looks)]
        return cls(displayed(pixels, shown), surface, looks)

    def heights(self, key: tuple[slice, ...]) -> Array:
        """The heights at a slice of the rows and one of the columns."""
        rows, columns = (
            np.arange(n)[part] for n, part in zip(self.surface.shape, key, strict=True)
        )
        return self.surface.heights(key) - self._floor(rows[:, None], columns)

    def height_look(self) -> Look:
        """Colours for the trusted heights, but for a few outliers, over one Z step or more."""
        from matplotlib import colormaps

        key = _sampled(self.surface.shape)
        heights, trusted = self.heights(key), self._coloured(key)
        shown = heights[trusted if trusted.any() else np.isfinite(heights)]
        low, high = np.percentile(shown, [0.5, 99.5]) if shown.size else (0, 0)
        margin = max(self.surface.z_step - (high - low), 0) / 2
        # The ends of this map are too dark to tell from a dark picture.
        table = colormaps["turbo"](range(24, 236))[:, :3]
        return Look((float(low - margin), float(high + margin)), table)

    def tinted(self, look: Look, least: float = _LEAST_LIGHT) -> Array:
        """The picture's brightness in the colour of each height, or grey where that is doubtful."""
        picture, (low, high) = self.picture, look.limits
        white = max(np.percentile(picture[_sampled(self.surface.shape)].max(axis=2), 99.5), 1)
        out = np.empty_like(picture)
        for tile in Window.whole(picture.shape).tiles(CHUNK):
            light = np.minimum(picture[tile.slices].max(axis=2, keepdims=True) / white, 1)
            level = np.nan_to_num((self.heights(tile.slices) - low) / (high - low))
            hue = _looked_up(look.table, level)
            coloured, light = self._coloured(tile.slices)[..., None], light**_LIGHT_GAMMA
            lit = hue * (least + (1 - least) * light)
            out[tile.slices] = np.rint(255 * np.where(coloured, lit, _DOUBTFUL_GREY * light))
        return out

    def mesh(self, most_vertices: float) -> Mesh:
        """The surface in its own units, with the picture's colours.

        Seen from above it looks like the picture: x runs to the right and y upwards, from the lower
        left pixel. Doubtful heights leave no holes, but the gaps of a mosaic do.
        """
        rows, columns, faces = grid = triangulate(self.surface.shape, most_vertices)
        height, width = self.surface.pixel
        y = (self.surface.shape[0] - 1 - rows) * height
        known = np.isfinite(z := self.vertex_heights(grid))
        faces = (known.cumsum() - 1)[faces[known[faces].all(axis=1)]]
        vertices = np.column_stack([columns * width, y, z])
        return Mesh(vertices[known], faces, self.picture[rows, columns][known])

    def vertex_heights(self, grid: Triangulation) -> Array:
        """The height of each vertex, without spikes."""
        return without_spikes(self.surface, grid).heights() - self._floor(grid.rows, grid.columns)

    def _coloured(self, key: tuple[slice, ...]) -> Array:
        """A pair gives no heights to measure, but it does tell near from far."""
        if len(self.surface.fused) > 2:
            return self.surface.trusted(key)
        return self.surface.confidence[key] >= self.surface.threshold

    def _floor(self, rows: Array, columns: Array) -> Any:
        if self.levelled is None:
            return 0.0
        (offset, (down, across)), side = self.levelled, self.surface.binning
        return offset + down * (rows * side + side // 2) + across * (columns * side + side // 2)


@dataclass(frozen=True, eq=False)
class Relief:
    """A view's surface as a solid block on a floor, for a screen.

    Its points are (z, y, x), counted in widths of the result's pixels from the floor's corner.

    Attributes
    ----------
    heights
        On a regular grid over the `view`, without spikes. They are −∞ in the gaps of a mosaic.
    look
        The colours of the heights, whose limits are also the ends of the height axis.
    """

    view: View
    heights: Array
    look: Look

    @classmethod
    def of(cls, view: View, most_vertices: float) -> Self:
        """Heights far outside the range of the trusted ones are cut off, as they would tower."""
        grid, look = triangulate(view.surface.shape, most_vertices), view.height_look()
        heights = view.vertex_heights(grid).reshape(np.count_nonzero(grid.columns == 0), -1)
        low, high = look.limits
        margin = _MARGIN * (high - low)
        heights = np.where(np.isnan(heights), -np.inf, heights.clip(low - margin, high + margin))
        return cls(view, ndimage.median_filter(heights, 3), look)

    @property
    def pixel(self) -> float:
        """The width of the result's pixels, in the unit of lengths."""
        return float(self.view.surface.pixel[1]) / self.view.surface.binning

    @property
    def size(self) -> Array:
        """The floor's extent along y and x."""
        return self.view.surface.pixel * self.view.surface.shape / self.pixel

    def fitting_exaggeration(self) -> float:
        """1 if the true relief can be seen and is no tower, or else what suits the eye."""
        share = np.ptp(self.look.limits) / self.pixel / self.size.max()
        is_true = self.view.surface.to_scale and _SHARES[0] <= share <= _SHARES[2]
        return 1.0 if is_true else float(_SHARES[1] / share)

    def z(self, heights: Any, exaggeration: float) -> Any:
        """How far above the floor these heights are drawn."""
        low, high = self.look.limits
        above = (heights - low + _MARGIN * (high - low)) * exaggeration / self.pixel
        return above + _PLINTH * self.size.max()

    def texture(self, *, by_height: bool) -> Array:
        """The colours of the surface, above two white rows from which the walls take theirs."""
        colours = self.view.tinted(self.look, least=_LEAST_3D) if by_height else self.view.picture
        lifted = _DARKEST + (colours * np.float32(1 - _DARKEST / 255)).astype(np.uint8)
        return np.pad(lifted, ((0, 2), (0, 0), (0, 0)), constant_values=255)

    def solid(self, exaggeration: float) -> tuple[Array, Array, Array, Array]:
        """Vertices, triangles, and for each vertex its light and its (x, y) in the `texture`.

        The light is Lambert's, from a lamp at the upper left that stays with the specimen. A post
        at the near left corner is the height axis.
        """
        known = np.isfinite(self.heights)
        z = np.where(known, self.z(self.heights, exaggeration), 0)
        y, x = (np.linspace(0, side, n) for side, n in zip(self.size, z.shape, strict=True))
        top = np.stack(np.broadcast_arrays(z, y[:, None], x), axis=-1)
        down, across = np.gradient(ndimage.gaussian_filter(z, 1.5), y, x)
        light = _lit(np.stack([np.ones_like(z), -down, -across], axis=-1)).ravel()
        faces = triangulate(z.shape, z.size).faces
        faces, vertices = faces[known.ravel()[faces].all(axis=1)], top.reshape(-1, 3)
        rows = self.view.picture.shape[0]
        places = vertices[:, :0:-1] / self.size[::-1] * [1, (rows - 0.5) / (rows + 2)]

        width, tip = _POST * self.size.max(), self.z(self.look.limits[1], exaggeration)
        front = self.size[0]
        post = np.array([[[tip, y, x] for x in (-width, 0)] for y in (front, front + width)])
        for grid, shade in ((top, _WALL), (post, 1)):
            for edge, normal in zip(
                (grid[0], grid[-1], grid[:, 0], grid[:, -1]), _WALL_NORMALS, strict=True
            ):
                wall = np.concatenate([edge, edge * [0, 1, 1]])
                sides = triangulate((2, len(edge)), math.inf).faces + len(vertices)
                faces, vertices = np.concatenate([faces, sides]), np.concatenate([vertices, wall])
                light = np.append(light, np.full(len(wall), shade * _lit(normal)))
                places = np.concatenate([places, np.ones((len(wall), 2))])
        return vertices, faces, light, places


def _lit(normals: Array) -> Array:
    cosines = normals @ _LAMP / np.linalg.norm(normals, axis=-1) / np.linalg.norm(_LAMP)
    return np.minimum(_AMBIENT + _DIFFUSE * cosines.clip(0), 1)


def _binned(pixels: Any, side: int) -> Any:
    """The means of whole squares of (Y, X, C, S) pixels, as floats unless they have 8 bits."""
    if side == 1:
        return pixels
    if is_dask(pixels):
        from dask.array.routines import coarsen

        means = coarsen(np.mean, pixels, {0: side, 1: side}, trim_excess=True, dtype=np.float32)
    else:
        rows, columns = (length // side for length in pixels.shape[:2])
        squares = pixels[: rows * side, : columns * side].reshape(
            rows, side, columns, side, *pixels.shape[2:]
        )
        means = squares.mean(axis=(1, 3), dtype=np.float32)
    return means.round().astype(np.uint8) if pixels.dtype == np.uint8 else means


def _looked_up(table: Array, level: Array) -> Array:
    return table[np.rint(level.clip(0, 1) * (len(table) - 1)).astype(np.intp)]


def _sampled(shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(None, None, -(-side // _SAMPLES_PER_SIDE)) for side in shape)
