"""Any part of the mosaic, painted from the tiles that reach into it."""

from collections.abc import Iterator
from functools import partial
from typing import Any
from uuid import uuid4

import cv2
import numpy as np
from scipy import ndimage

from ..base.arrays import Array
from ..base.budgets import CHUNK
from ..base.computing import LOCAL
from ..base.run import Run
from ..base.window import Window
from ..stack.axes import rearranged
from ..stack.reading import cast_like, working_dtype
from .registration import Placement
from .relief import Relief
from .shading import Shading
from .tiles import Index, Tiles

_BRIGHTNESS_RADIUS = 8
"""What is coarser than this many pixels fades from tile to tile across the whole overlap."""
_NEGLIGIBLE_SHIFT = 0.1
_LANCZOS = 4


class Mosaic:
    """The joined image and maps. Where there are several groups of tiles, they lie along P.

    A pixel belongs to the tile in which it lies furthest from the edge and is best in focus. The
    maps are that tile's.

    Parameters
    ----------
    shading
        For each channel. Without any, and unless `blended`, the image holds recorded values only.
    blended
        Whether detail too fades from tile to tile, over a quarter of the overlap.
    """

    def __init__(
        self,
        tiles: Tiles,
        placement: Placement,
        relief: Relief,
        shading: list[Shading | None],
        blended: bool,
        run: Run,
    ) -> None:
        self._tiles, self._relief, self._groups = tiles, relief, placement.groups
        self._shading, self._blended = shading, blended
        self._exact = not (shading or blended) or tiles.dtypes["image"].kind == "b"
        self._fields = [each and each.field(tiles.shape) for each in shading]
        self.corners = np.empty_like(placement.corners)
        for group in np.unique(self._groups):
            members = self._groups == group
            self.corners[members] = _on_pixels(placement.corners[members])
        self._whole = np.rint(self.corners).astype(int)
        self._focus = list(run.map(relief.focus, range(len(tiles))))
        height, width = (self._whole.max(axis=0) + tiles.shape).tolist()
        self.sizes = tiles.sizes | {"Y": height, "X": width, "P": int(self._groups.max()) + 1}

    def axes(self, name: str) -> str:
        """The axes of the image or of a map."""
        axes = self._tiles.axes[name]
        return axes if self.sizes["P"] > 1 else axes.replace("P", "")

    def array(self, name: str, run: Run) -> Any:
        """The whole image or map: a dask array if the tiles were lazy."""
        axes, dtype = self.axes(name), self._dtype(name)
        shape = tuple(self.sizes[letter] for letter in axes)
        sides = [
            {"Y": CHUNK, "X": CHUNK, "S": n}.get(a, 1) for a, n in zip(axes, shape, strict=True)
        ]
        counts = [-(-length // side) for length, side in zip(shape, sides, strict=True)]
        regions = {
            place: tuple(
                slice(n * side, min((n + 1) * side, length))
                for n, side, length in zip(place, sides, shape, strict=True)
            )
            for place in np.ndindex(*counts)
        }
        if self._tiles.is_lazy:
            import dask.array
            from dask.task_spec import DataNode, Task, TaskRef

            token = f"{LOCAL}mosaic-{uuid4().hex}"
            graph: dict[Any, Any] = {token: DataNode(token, partial(self._block, name))}
            for place, region in regions.items():
                key = (f"{token}-{name}", *place)
                graph[key] = Task(key, _call, TaskRef(token), region)
            return dask.array.Array(graph, f"{token}-{name}", tuple(sides), dtype, shape=shape)
        whole, wanted = np.empty(shape, dtype), list(regions.values())
        for region, block in zip(wanted, run.map(partial(self._block, name), wanted), strict=True):
            whole[region] = block
        return whole

    def _dtype(self, name: str) -> np.dtype[Any]:
        is_index = name == "index_map"
        return np.min_scalar_type(self._relief.depth - 1) if is_index else self._tiles.dtypes[name]

    def _block(self, name: str, region: tuple[slice, ...]) -> Array:
        spans = dict(zip(self.axes(name), region, strict=True))
        window = Window(spans["Y"].start, spans["X"].start, spans["Y"].stop, spans["X"].stop)
        at = {letter: span.start for letter, span in spans.items() if letter not in "YXS"}
        if name != "image":
            return rearranged(self._map(name, at, window), "YX", self.axes(name))
        paint = self._recorded_image if self._exact else self._blended_image
        return rearranged(paint(at, window), "YXS", self.axes(name))

    def _pieces(self, at: Index, window: Window) -> Iterator[tuple[int, Window, Any, Array]]:
        """For each tile in a window: its number, the part of it, where that goes, its weight."""
        shape, corners = self._tiles.shape, self._whole
        inside = (corners < window[2:]).all(axis=1) & (corners + shape > window[:2]).all(axis=1)
        for tile in np.flatnonzero(inside & (self._groups == at.get("P", 0))).tolist():
            top, left = corners[tile].tolist()
            part = window.shifted(-top, -left).overlap(Window.whole(shape))
            focus = self._focus[tile]
            rows, columns = map(_tapered, part.slices, shape, focus.shape)
            weight = rows @ np.square(focus + np.float32(0.05)) @ columns.T
            yield tile, part, part.shifted(top, left).within(window), weight

    def _owners(self, pieces: list[Any], window: Window) -> tuple[Array, Array]:
        """The tile with the most weight at each pixel, or -1, and that weight."""
        owners, most = np.full(window.shape, -1, np.int32), np.zeros(window.shape, np.float32)
        for tile, _, place, weight in pieces:
            np.copyto(owners[place], tile, where=weight > most[place])
            np.maximum(most[place], weight, out=most[place])
        return owners, most

    def _map(self, name: str, at: Index, window: Window) -> Array:
        pieces = list(self._pieces(at, window))
        owners, _ = self._owners(pieces, window)
        values = np.zeros(window.shape, self._dtype(name))
        for tile, part, place, _ in pieces:
            own = self._relief.read(name, tile, at, part.slices)
            np.copyto(values[place], own, "unsafe", where=owners[place] == tile)
        if name == "height" and pieces and (is_bare := owners < 0).any():
            # The ragged border has no confidence. Heights go on into it, or a mesh had cliffs.
            nearest = ndimage.distance_transform_edt(is_bare, None, False, True)
            return values[*nearest]
        return values

    def _recorded_image(self, at: Index, window: Window) -> Array:
        pieces = list(self._pieces(at, window))
        owners, _ = self._owners(pieces, window)
        image = np.zeros((*window.shape, self.sizes.get("S", 1)), self._dtype("image"))
        for tile, part, place, _ in pieces:
            own = self._tiles.plane("image", tile, at)[part.slices]
            np.copyto(image[place], own, where=owners[place][..., None] == tile)
        return image

    def _blended_image(self, at: Index, wanted: Window) -> Array:
        """Blend two bands: brightness gets no step, and detail no ghost and no less noise."""
        window = wanted.grown(_BRIGHTNESS_RADIUS, (self.sizes["Y"], self.sizes["X"]))
        pieces = list(self._pieces(at, window))
        owners, most = self._owners(pieces, window)
        pictures = [self._corrected(tile, at, part) for tile, part, _, _ in pieces]
        shape, dtype = (*window.shape, self.sizes.get("S", 1)), self._dtype("image")

        def mean(pictures: list[Array], weights: list[Array]) -> Array:
            total = np.zeros(shape, working_dtype(dtype))
            norm = np.full(window.shape, 1e-30, np.float32)
            for (_, _, place, _), picture, weight in zip(pieces, pictures, weights, strict=True):
                total[place] += np.where(weight[..., None] > 0, weight[..., None] * picture, 0)
                norm[place] += weight
            return total / norm[..., None]

        faded = mean(pictures, [weight for *_, weight in pieces])
        shares, box = [], (2 * _BRIGHTNESS_RADIUS + 1,) * 2
        for (tile, _, place, weight), picture in zip(pieces, pictures, strict=True):
            lack = faded[place] - picture
            picture += cv2.blur(np.nan_to_num(lack) if dtype.kind == "f" else lack, box).reshape(
                lack.shape
            )
            is_own = (owners[place] == tile).astype(np.float32)
            shares.append(np.square(np.square(weight / most[place])) if self._blended else is_own)
        return cast_like(mean(pictures, shares)[wanted.within(window)], dtype)

    def _corrected(self, tile: int, at: Index, part: Window) -> Array:
        """A part of a tile without its shading, and moved by the fraction of a pixel."""
        around, channel = part.grown(_LANCZOS, self._tiles.shape), at.get("C", 0)
        pixels = self._tiles.plane("image", tile, at)[around.slices]
        pixels = pixels.astype(working_dtype(pixels.dtype))
        if self._shading and (model := self._shading[channel]):
            pixels -= model.dark
            pixels /= self._fields[channel][around.slices] * model.gains[tile]
            pixels += model.dark
        if (fractions := self.corners[tile] - self._whole[tile]).any():
            down, right = map(_lanczos, fractions)
            moved = cv2.sepFilter2D(pixels, -1, right, down, borderType=cv2.BORDER_REPLICATE)
            pixels = moved.reshape(pixels.shape)
        return pixels[part.within(around)]


def _call(function: Any, region: tuple[slice, ...]) -> Any:
    return function(region)


def _on_pixels(corners: Array) -> Array:
    """Move a group to the origin so that as many tiles as can lie on whole pixels."""
    corners = corners - np.angle(np.exp(2j * np.pi * corners).sum(axis=0)) / (2 * np.pi)
    whole = np.rint(corners)
    return np.where(abs(corners - whole) < _NEGLIGIBLE_SHIFT, whole, corners) - whole.min(axis=0)


def _tapered(span: slice, length: int, cells: int) -> Array:
    """The matrix that interpolates `cells` at some pixels of a side, and fades out at its ends."""
    places = (np.arange(span.start, span.stop, dtype=np.float32)[:, None] + 0.5) / length
    between = np.clip(places * cells - 0.5, 0, cells - 1)
    hats = np.maximum(1 - np.abs(between - np.arange(cells, dtype=np.float32)), 0)
    return hats * np.minimum(places, 1 - places)


def _lanczos(shift: float) -> Array:
    """The filter that moves a picture forwards by this fraction of a pixel."""
    taps = np.arange(-_LANCZOS, _LANCZOS + 1) + shift
    kernel = np.sinc(taps) * np.sinc(taps / _LANCZOS) * (np.abs(taps) < _LANCZOS)
    return kernel / kernel.sum()
