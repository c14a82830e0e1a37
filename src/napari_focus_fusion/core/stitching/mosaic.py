"""Any part of the mosaic, painted from the tiles that reach into it."""

from collections.abc import Iterable
from itertools import product
from typing import Any, NamedTuple
from uuid import uuid4

import cv2
import numpy as np
from scipy import ndimage

from ..base.arrays import Array, cast_like, working_dtype
from ..base.budgets import CHUNK
from ..base.computing import LOCAL
from ..base.run import Run
from ..base.window import Window
from ..stack.axes import rearranged
from .registration import Placement
from .relief import Relief
from .shading import Shading
from .tiles import Index, Tiles

_BRIGHTNESS_RADIUS = 8
"""What is coarser than this many pixels fades from tile to tile across the whole overlap."""
_NEGLIGIBLE_SHIFT = 0.05
_LANCZOS = 4

Block = tuple[Index, Window]


class _Piece(NamedTuple):
    """A part of a tile, and its index in a window of the mosaic."""

    tile: int
    part: Window
    place: tuple[slice, slice]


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
        self._fields = {c: each.field(tiles.shape) for c, each in enumerate(shading) if each}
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

    def arrays(self, run: Run) -> dict[str, Any]:
        """The image and the maps, by their names in a result: dask arrays if the tiles were."""
        if self._tiles.is_lazy:
            return self._lazy_arrays()
        arrays = {name: np.empty(self._shape(name), self._dtype(name)) for name in self._tiles.axes}

        def paint_image(block: Block) -> None:
            arrays["image"][self._region("image", *block)] = self._image(*block)

        def paint_maps(block: Block) -> None:
            owners = self._owners(*block)
            for name in arrays.keys() - {"image"}:
                arrays[name][self._region(name, *block)] = self._map(name, *block, owners)

        for part, paint, name in zip(
            run.split(1, 1), (paint_image, paint_maps), ("image", "height"), strict=True
        ):
            list(part.map(paint, list(self._blocks(name).values())))
        return arrays

    def _lazy_arrays(self) -> dict[str, Any]:
        import dask.array
        from dask.task_spec import DataNode, Task, TaskRef

        token = f"{LOCAL}mosaic-{uuid4().hex}"
        arrays, mosaic = {}, TaskRef(token)
        for name in self._tiles.axes:
            graph: dict[Any, Any] = {token: DataNode(token, self)}
            for place, block in self._blocks(name).items():
                key = (f"{token}-{name}", *place)
                owners: Any = (f"{token}-owners", *place)
                if name == "image":
                    graph[key] = Task(key, Mosaic._image, mosaic, *block)
                else:
                    graph[owners] = Task(owners, Mosaic._owners, mosaic, *block)
                    graph[key] = Task(key, Mosaic._map, mosaic, name, *block, TaskRef(owners))
            chunks = tuple({"Y": CHUNK, "X": CHUNK, "S": -1}.get(a, 1) for a in self.axes(name))
            form = {"dtype": self._dtype(name), "shape": self._shape(name)}
            arrays[name] = dask.array.Array(graph, f"{token}-{name}", chunks, **form)
        return arrays

    def _shape(self, name: str) -> tuple[int, ...]:
        return tuple(self.sizes[letter] for letter in self.axes(name))

    def _dtype(self, name: str) -> np.dtype[Any]:
        is_index = name == "index_map"
        return np.min_scalar_type(self._relief.depth - 1) if is_index else self._tiles.dtypes[name]

    def _blocks(self, name: str) -> dict[tuple[int, ...], Block]:
        """The pieces in which an array is painted, by their numbers along each of its axes."""
        axes = self.axes(name)
        blocks: dict[tuple[int, ...], Block] = {}
        lead = [letter for letter in axes if letter not in "YXS"]
        windows = Window.whole((self.sizes["Y"], self.sizes["X"])).tiles(CHUNK)
        for index, window in product(np.ndindex(*(self.sizes[a] for a in lead)), windows):
            at = dict(zip(lead, index, strict=True))
            numbers = at | {"Y": window.top // CHUNK, "X": window.left // CHUNK, "S": 0}
            blocks[tuple(numbers[letter] for letter in axes)] = at, window
        return blocks

    def _region(self, name: str, at: Index, window: Window) -> tuple[slice, ...]:
        spans = {a: slice(n, n + 1) for a, n in at.items()} | dict(
            zip("YX", window.slices, strict=True)
        )
        return tuple(spans.get(letter, slice(None)) for letter in self.axes(name))

    def _pieces(self, at: Index, window: Window) -> list[_Piece]:
        shape, corners = self._tiles.shape, self._whole
        inside = (corners < window[2:]).all(axis=1) & (corners + shape > window[:2]).all(axis=1)
        pieces = []
        for tile in np.flatnonzero(inside & (self._groups == at.get("P", 0))).tolist():
            top, left = corners[tile].tolist()
            part = window.shifted(-top, -left).overlap(Window.whole(shape))
            pieces.append(_Piece(tile, part, part.shifted(top, left).within(window)))
        return pieces

    def _weight(self, piece: _Piece) -> Array:
        """It is high where the tile is in focus, and falls to 0 at the tile's edges."""
        (height, width), (rows, columns) = self._tiles.shape, piece.part.slices
        focus = np.square(self._focus[piece.tile] + np.float32(0.05))
        across = (cv2.resize(focus, (width, len(focus))) * _taper(width))[:, columns]
        return cv2.resize(across, (across.shape[1], height))[rows] * _taper(height)[rows, None]

    def _owners(self, at: Index, window: Window) -> Array:
        pieces = self._pieces(at, window)
        return _heaviest(pieces, map(self._weight, pieces), window)[0]

    def _map(self, name: str, at: Index, window: Window, owners: Array) -> Array:
        values = np.zeros(window.shape, self._dtype(name))
        for tile, part, place in self._pieces(at, window):
            own = self._relief.read(name, tile, at, part.slices)
            np.copyto(values[place], own, "unsafe", where=owners[place] == tile)
        if name == "height":
            _extend(values, owners < 0)
        return rearranged(values, "YX", self.axes(name))

    def _image(self, at: Index, window: Window) -> Array:
        paint = self._recorded_image if self._exact else self._blended_image
        return rearranged(paint(at, window), "YXS", self.axes("image"))

    def _recorded_image(self, at: Index, window: Window) -> Array:
        owners = self._owners(at, window)[..., None]
        image = np.zeros((*window.shape, self.sizes.get("S", 1)), self._dtype("image"))
        for tile, part, place in self._pieces(at, window):
            own = self._tiles.plane("image", tile, at)[part.slices]
            np.copyto(image[place], own, where=owners[place] == tile)
        return image

    def _blended_image(self, at: Index, wanted: Window) -> Array:
        """Blend two bands: brightness gets no step, and detail no ghost and no less noise."""
        window = wanted.grown(_BRIGHTNESS_RADIUS, (self.sizes["Y"], self.sizes["X"]))
        pieces, dtype = self._pieces(at, window), self._dtype("image")
        pictures = [self._corrected(tile, at, part) for tile, part, _ in pieces]
        weights = list(map(self._weight, pieces))
        image = np.zeros((*window.shape, self.sizes.get("S", 1)), working_dtype(dtype))
        _average(image, pieces, pictures, weights)
        for piece, picture in zip(pieces, pictures, strict=True):
            lack = image[piece.place] - picture
            lack = np.nan_to_num(lack, False, 0, 0, 0) if dtype.kind == "f" else lack
            picture += cv2.blur(lack, (2 * _BRIGHTNESS_RADIUS + 1,) * 2).reshape(lack.shape)
        owners, most = _heaviest(pieces, weights, window)
        if self._blended:
            shares = [
                np.square(np.square(w / most[p.place]))
                for p, w in zip(pieces, weights, strict=True)
            ]
            _average(image, pieces, pictures, shares)
        else:
            for (tile, _, place), picture in zip(pieces, pictures, strict=True):
                np.copyto(image[place], picture, where=owners[place][..., None] == tile)
        return cast_like(image[wanted.within(window)], dtype)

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


def _heaviest(
    pieces: list[_Piece], weights: Iterable[Array], window: Window
) -> tuple[Array, Array]:
    """The tile with the most weight at each pixel, or -1, and that weight."""
    owners, most = np.full(window.shape, -1, np.int32), np.zeros(window.shape, np.float32)
    for (tile, _, place), weight in zip(pieces, weights, strict=True):
        np.copyto(owners[place], tile, where=weight > most[place])
        np.maximum(most[place], weight, out=most[place])
    return owners, most


def _average(
    image: Array, pieces: list[_Piece], pictures: list[Array], weights: list[Array]
) -> None:
    """Fill an image with the weighted mean of some pictures."""
    image[...], total = 0, np.full(image.shape[:2], 1e-30, np.float32)
    for piece, picture, weight in zip(pieces, pictures, weights, strict=True):
        image[piece.place] += picture * weight[..., None]
        total[piece.place] += weight
    image /= total[..., None]


def _extend(heights: Array, is_bare: Array, step: int = 8) -> None:
    """Let heights go on into the ragged border, without confidence, or a mesh had cliffs there."""
    if is_bare.any() and not (coarse := is_bare[::step, ::step]).all():
        nearest = ndimage.distance_transform_edt(coarse, None, False, True)
        rows, columns = np.nonzero(is_bare)
        heights[rows, columns] = heights[::step, ::step][*nearest][rows // step, columns // step]


def _on_pixels(corners: Array) -> Array:
    """Move a group to the origin so that as many tiles as can lie on whole pixels."""
    phases = np.exp(2j * np.pi * corners)
    typical = (phases * phases.sum(axis=0).conj()).real.argmax(axis=0)
    corners = corners - corners[typical, [0, 1]]
    whole = np.rint(corners)
    return np.where(abs(corners - whole) < _NEGLIGIBLE_SHIFT, whole, corners) - whole.min(axis=0)


def _taper(length: int) -> Array:
    places = (np.arange(length, dtype=np.float32) + 0.5) / length
    return np.minimum(places, 1 - places)


def _lanczos(shift: float) -> Array:
    """The filter that moves a picture forwards by this fraction of a pixel."""
    taps = np.arange(-_LANCZOS, _LANCZOS + 1) + shift
    kernel = np.sinc(taps) * np.sinc(taps / _LANCZOS) * (np.abs(taps) < _LANCZOS)
    return kernel / kernel.sum()
