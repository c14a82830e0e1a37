"""Windows of TIFF pages, read from only the rows, strips or tiles that they touch."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from io import RawIOBase
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile

from ....core.base.arrays import Array
from ....core.base.window import Window
from ..base import Source, damaged, stamp


class Page(NamedTuple):
    """Where a page's pixels are. `model` is the offset of the header that says how to decode."""

    path: Path
    model: int
    offsets: Array
    lengths: Array
    jpeg_tables: bytes | None


@dataclass(kw_only=True, eq=False)
class TiffSource(Source):
    """The planes of a TIFF file, each of which is opened only while it is read.

    Attributes
    ----------
    pages
        In the order of the planes. None stands for a plane that was never acquired.
    page_shape
        tifffile's five: separate samples, depth, rows, columns, interleaved samples.
    raw_dtype
        If set, `pages` are runs of uncompressed pages, `run` in each, in this byte order.
    convert
        What turns stored samples into true values, if they are not that already.
    """

    pages: list[Page | None]
    page_shape: tuple[int, ...]
    raw_dtype: np.dtype[Any] | None
    run: int
    convert: Callable[[Array], Array] | None
    _models: dict[tuple[Path, int], Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        paths = {self.path, *(page.path for page in self.pages if page)}
        self.stamps = self.stamps or {path: stamp(path) for path in paths}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_models": {}}

    @property
    def files(self) -> set[Path]:
        """The files that hold the pixels. An OME-TIFF can be spread over several."""
        return {path.resolve() for path in {page.path for page in self.pages if page}}

    def file_of(self, plane: int) -> Path:
        """The file that holds a plane."""
        page = self.pages[plane * len(self.pages) // math.prod(self.lead_shape)]
        return page.path if page else self.path

    def _read(self, plane: int, window: Window) -> Array:
        separate, depth = self.page_shape[:2]
        gathered = separate if len(self.plane_shape) == 3 else 1
        rest, z = divmod(plane, depth)
        number, first = divmod(rest, separate // gathered)
        page = self.pages[number // self.run]
        if page is None:
            return np.zeros(window.shape + self.plane_shape[2:], self.dtype)
        parts = []
        with page.path.open("rb", buffering=0) as file:
            for sample in range(first, first + gathered):
                if self.raw_dtype is None:
                    parts.append(self._decode(file, page, sample, z, window))
                else:
                    layer = (number % self.run * separate + sample) * depth + z
                    parts.append(self._read_rows(file, page, layer, window))
        pixels = np.concatenate(parts, axis=-1) if gathered > 1 else parts[0]
        if self.convert is not None:
            pixels = self.convert(pixels)
        return pixels.reshape(window.shape + self.plane_shape[2:]).astype(self.dtype, copy=False)

    def _read_rows(self, file: RawIOBase, page: Page, layer: int, window: Window) -> Array:
        rows, columns, samples = self.page_shape[2:]
        pixels = np.empty((*window.shape, samples), self.raw_dtype)
        whole_rows = window.shape[1] == columns
        for row, line in enumerate([pixels] if whole_rows else pixels, window.top):
            first_pixel = (layer * rows + row) * columns + window.left
            file.seek(int(page.offsets[0]) + first_pixel * samples * pixels.itemsize)
            _fill(file, line.reshape(-1).view(np.uint8).data, page.path)
        return pixels

    def _decode(self, file: RawIOBase, page: Page, sample: int, z: int, window: Window) -> Array:
        """Windows through tifffile's Zarr store take twice the time, and need an open file."""
        model = self._model(page)
        _, depth, rows, columns, samples = self.page_shape
        deep, high, wide = piece_of(model)
        layers, down, across = -(-depth // deep), -(-rows // high), -(-columns // wide)
        pixels = np.zeros((*window.shape, samples), model.dtype)
        for j, i in product(
            range(window.top // high, -(-window.bottom // high)),
            range(window.left // wide, -(-window.right // wide)),
        ):
            index = ((sample * layers + z // deep) * down + j) * across + i
            if not page.lengths[index]:
                continue  # sparse files leave out empty tiles
            data = bytearray(int(page.lengths[index]))
            file.seek(int(page.offsets[index]))
            _fill(file, memoryview(data), page.path)
            piece = model.decode(data, index, jpegtables=page.jpeg_tables)[0][z % deep]
            top, left = max(window.top, j * high), max(window.left, i * wide)
            part = piece[
                top - j * high : window.bottom - j * high, left - i * wide : window.right - i * wide
            ]
            pixels[top - window.top :, left - window.left :][: len(part), : part.shape[1]] = part
        return pixels

    def _model(self, page: Page) -> Any:
        key = (page.path, page.model)
        if key not in self._models:
            with tifffile.TiffFile(page.path) as tiff:
                tiff.filehandle.seek(page.model)
                model = tifffile.TiffPage(tiff, index=0)
                model.decode  # noqa: B018 (made on first use, which may need the open file)
            self._models[key] = model
        return self._models[key]


def piece_of(page: Any) -> tuple[int, int, int]:
    """The depth, rows and columns of a page's strips or tiles."""
    if page.is_tiled:
        return page.tiledepth, page.tilelength, page.tilewidth
    return 1, page.rowsperstrip, page.imagewidth


def _fill(file: RawIOBase, buffer: memoryview, path: Path) -> None:
    while len(buffer):
        count = file.readinto(buffer)
        if not count:
            raise damaged(path, "its pixels end early")
        buffer = buffer[count:]
