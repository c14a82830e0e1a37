"""OME-Zarr 0.5, with smaller levels for viewers when the image is large."""

import json
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from yaozarrs import v05
from yaozarrs.write.v05 import prepare_image

from ...core.base.arrays import Array
from ...core.base.budgets import CHUNK
from ...core.base.window import Window
from ...core.stack.axes import rearranged
from ..record import KEY, Record
from ..units import LENGTHS, TIMES, unit_symbol
from .base import Sink

_LARGEST_TOP_LEVEL = 2048
_RGBA = (("red", "green", "blue", "alpha"), ("#ff0000", "#00ff00", "#0000ff", "#ffffff"))


class ZarrSink(Sink):
    """An image with the axes t, c, z, y and x at most. Colour samples become channels."""

    def __init__(self, path: Path, record: Record, dtype: np.dtype[Any]) -> None:
        super().__init__(path, record, dtype)
        wanted = "TSZYX" if record.size("S") > 1 else "TCZYX"
        self._axes = "".join(axis for axis in wanted if axis in record.axes)
        shape = tuple(map(record.size, self._axes))
        levels = max(math.ceil(math.log2(max(shape[-2:]) / _LARGEST_TOP_LEVEL)), 0) + 1
        shapes = [
            (*shape[:-2], *(-(-n // 2**level) for n in shape[-2:])) for level in range(levels)
        ]
        _, arrays = prepare_image(
            path,
            self._describe(levels),
            [(level, dtype) for level in shapes],
            extra_attributes={KEY: json.loads(record.to_json())},
            chunks=(*[1] * len(shape[:-2]), *(min(n, CHUNK) for n in shape[-2:])),
            writer="zarr",
        )
        self._levels: list[Any] = list(arrays.values())

    def write(self, region: tuple[slice, ...], block: Array) -> None:
        """Store a block at full resolution."""
        stored = self.record.stored_axes
        *lead, top, left = (region[stored.index(axis)].start or 0 for axis in self._axes)
        pixels = rearranged(block, stored, self._axes)
        for place in np.ndindex(pixels.shape[:-2]):
            plane = [start + index for start, index in zip(lead, place, strict=True)]
            window = Window(top, left, top + pixels.shape[-2], left + pixels.shape[-1])
            for tile in _chunks_in(window):
                _store(self._levels[0], (*plane, *tile.slices), pixels[place][tile.within(window)])

    def finish(self) -> None:
        """Make each smaller level from every second pixel, which keeps plane numbers valid."""
        for larger, smaller in pairwise(self._levels):
            for place in np.ndindex(smaller.shape[:-2]):
                for tile in _chunks_in(Window.whole(smaller.shape[-2:])):
                    source = [slice(2 * span.start, 2 * span.stop, 2) for span in tile.slices]
                    _store(smaller, (*place, *tile.slices), larger[(*place, *source)])

    def _describe(self, levels: int) -> Any:
        found = self.record.calibration
        axes: list[dict[str, str]] = []
        for axis in self._axes:
            kind, units = ("time", TIMES) if axis == "T" else ("space", LENGTHS)
            entry = {"name": "c", "type": "channel"}
            if axis not in "CS":
                entry = {"name": axis.lower(), "type": kind}
                if (unit := unit_symbol(found.units.get(axis))) in units:
                    entry["unit"] = units[unit][0]
            axes.append(entry)
        shift = [float(found.translate.get(axis, 0.0)) for axis in self._axes]
        datasets = []
        for level in range(levels):
            scale = [found.scale.get(a, 1.0) * 2 ** (level * (a in "YX")) for a in self._axes]
            steps = [
                {"type": "scale", "scale": scale},
                {"type": "translation", "translation": shift},
            ]
            datasets.append({"path": str(level), "coordinateTransformations": steps})
        multiscale = {"name": self.record.content, "axes": axes, "datasets": datasets}
        return v05.Image.model_validate({"multiscales": [multiscale], "omero": self._channels()})

    def _channels(self) -> dict[str, Any] | None:
        count = self.record.size("CS")
        names, colors = _RGBA if self.record.size("S") > 1 else self.record.channels
        if not (names or colors):
            return None
        limits = np.iinfo(self.dtype) if self.dtype.kind in "iu" else None
        low, high = (float(limits.min), float(limits.max)) if limits else (0.0, 1.0)
        window = {"min": low, "max": high, "start": low, "end": high}
        channels = zip(
            range(count), names or [None] * count, colors or ["#ffffff"] * count, strict=False
        )
        return {
            "channels": [
                {"label": name, "color": color[1:].upper(), "window": window, "active": True}
                for _, name, color in channels
            ]
        }


def _chunks_in(window: Window) -> Iterator[Window]:
    """Cut a window where the chunks meet."""
    grid = window.grown(0, (window.bottom, window.right), snap=CHUNK)
    for tile in grid.tiles(CHUNK):
        yield tile._replace(top=max(tile.top, window.top), left=max(tile.left, window.left))


def _store(array: Any, key: tuple[Any, ...], pixels: Array) -> None:
    """Write within one chunk, and wait for that even after Ctrl-C.

    zarr writes in the background, and would otherwise go on after a failure's clean-up.
    """
    with ThreadPoolExecutor(1) as pool:
        pool.submit(array.__setitem__, key, pixels).result()
