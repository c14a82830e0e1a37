"""OME-Zarr 0.5, with smaller levels for viewers when the image is large."""

import json
import math
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from yaozarrs import v05
from yaozarrs.write.v05 import prepare_image

from ...core.base.arrays import Array
from ...core.base.budgets import CHUNK
from ...core.base.window import Window
from ...core.heights import mean_z_step
from ...core.stack.axes import rearranged
from ..record import KEY, Record
from ..units import LENGTHS, TIMES, unit_symbol
from .base import Sink

_LARGEST_TOP_LEVEL = 2048
_RGBA = (("red", "green", "blue", "alpha"), ("#ff0000", "#00ff00", "#0000ff", "#ffffff"))


class _GroupSink(Sink):
    """A Zarr group with the record among its attributes."""

    def complete_record(self, summary: str, pending: Mapping[str, Any] | None) -> None:
        """Write the record again."""
        super().complete_record(summary, pending)
        zarr.open_group(self.path, mode="r+").attrs[KEY] = json.loads(self.record.to_json())


class ZarrSink(_GroupSink):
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
        self._ranges = np.full((record.size("CS"), 2), np.nan)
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
            self._widen(plane, pixels[place])
            window = Window(top, left, top + pixels.shape[-2], left + pixels.shape[-1])
            for tile in _chunks_in(window):
                _store(self._levels[0], (*plane, *tile.slices), pixels[place][tile.within(window)])

    def _widen(self, plane: list[int], pixels: Array) -> None:
        """Let the range of a plane's channel take in these pixels."""
        channel = sum(index for index, axis in zip(plane, self._axes, strict=False) if axis in "CS")
        values = pixels[np.isfinite(pixels)] if pixels.dtype.kind == "f" else pixels
        if values.size:
            low, high = self._ranges[channel]
            self._ranges[channel] = np.fmin(low, values.min()), np.fmax(high, values.max())

    def finish(self) -> None:
        """Note the display windows, and make each smaller level.

        It takes every second pixel, which keeps plane numbers valid.
        """
        group = zarr.open_group(self.path, mode="r+")
        described: Any = group.attrs["ome"]
        group.attrs["ome"] = {**described, "omero": {"channels": self._channels()}}
        for larger, smaller in pairwise(self._levels):
            for place in np.ndindex(smaller.shape[:-2]):
                for tile in _chunks_in(Window.whole(smaller.shape[-2:])):
                    source = [slice(2 * span.start, 2 * span.stop, 2) for span in tile.slices]
                    _store(smaller, (*place, *tile.slices), larger[(*place, *source)])

    def _describe(self, levels: int) -> Any:
        found = self.record.calibration_at(0)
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
        sizes = {**found.scale, "Z": mean_z_step(found)}
        datasets = []
        for level in range(levels):
            scale = [sizes.get(a, 1.0) * 2 ** (level * (a in "YX")) for a in self._axes]
            steps = [
                {"type": "scale", "scale": scale},
                {"type": "translation", "translation": shift},
            ]
            datasets.append({"path": str(level), "coordinateTransformations": steps})
        multiscale = {"name": self.record.content, "axes": axes, "datasets": datasets}
        return v05.Image.model_validate({"multiscales": [multiscale]})

    def _channels(self) -> list[dict[str, Any]]:
        """How viewers show each channel. Colours share one window, which keeps their balance."""
        is_color = self.record.size("S") > 1
        names, colors = _RGBA if is_color else self.record.channels
        ranges = np.nan_to_num(self._ranges)
        if is_color:
            ranges[:] = 0, 255 if self.dtype == np.uint8 else ranges[:3].max()
        limits = np.iinfo(self.dtype) if self.dtype.kind in "iu" else None
        channels = []
        for number, (low, high) in enumerate(ranges.tolist()):
            high = high if high > low else low + 1
            least, most = (limits.min, max(limits.max, high)) if limits else (low, high)
            channel = {
                "color": colors[number][1:].upper() if colors else "FFFFFF",
                "window": {"min": float(least), "max": float(most), "start": low, "end": high},
                "active": True,
            }
            channels.append(channel | {"label": names[number]} if names else channel)
        return channels


class ZarrPositionsSink(_GroupSink):
    """A group with an image for each position, as bioformats2raw lays out a file's series."""

    def __init__(self, path: Path, record: Record, dtype: np.dtype[Any]) -> None:
        super().__init__(path, record, dtype)
        names = [str(position) for position in range(record.positions)]
        layout = {"version": "0.5", "bioformats2raw.layout": 3}
        attributes = {"ome": layout, KEY: json.loads(record.to_json())}
        group = zarr.create_group(path, attributes=attributes)
        group.create_group("OME", attributes={"ome": {"version": "0.5", "series": names}})
        sizes = {axis: size for axis, size in record.sizes.items() if axis in "TZCYXS"}
        one = replace(record, axes="".join(sizes), shape=tuple(sizes.values()))
        self._images = [
            ZarrSink(path / name, replace(one, calibration=record.calibration_at(n)), dtype)
            for n, name in enumerate(names)
        ]

    def write(self, region: tuple[slice, ...], block: Array) -> None:
        """Hand each position's part of a block to its image."""
        count = len(self.shape) - len(self._images[0].shape)
        for place in np.ndindex(block.shape[:count]):
            index = [span.start + n for span, n in zip(region, place, strict=False)]
            position = np.ravel_multi_index(index, self.shape[:count])
            self._images[position].write(region[count:], block[place])

    def complete_record(self, summary: str, pending: Mapping[str, Any] | None) -> None:
        """Write the record of the group and of each image again."""
        super().complete_record(summary, pending)
        for image in self._images:
            image.complete_record(summary, pending)

    def finish(self) -> None:
        """Complete each image."""
        for image in self._images:
            image.finish()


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
