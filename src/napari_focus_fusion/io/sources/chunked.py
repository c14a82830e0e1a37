"""Sources that another library has opened as a lazy array."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.base.arrays import Array, to_numpy
from ...core.base.window import Window
from .base import Source


@dataclass(kw_only=True, eq=False)
class ChunkedSource(Source):
    """A zarr or dask array. `order` gives the place in it of each of this source's axes."""

    array: Any
    order: tuple[int, ...]

    def _read(self, plane: int, window: Window) -> Array:
        lead = [int(index) for index in np.unravel_index(plane, self.lead_shape or (1,))]
        wanted = [*lead[: len(self.lead_shape)], *window.slices, slice(None)]
        key = tuple(wanted[self.order.index(place)] for place in range(len(self.order)))
        kept = self.order[len(self.lead_shape) :]
        pixels = to_numpy(self.array[key]).transpose([sorted(kept).index(k) for k in kept])
        return pixels.astype(self.dtype, copy=False)


def wrap_array(array: Any, axes: str, chunks: tuple[int, ...], **rest: Any) -> ChunkedSource:
    """Describe an array whose `axes` include Y and X."""
    plane = [axes.index(axis) for axis in "YXS" if axis in axes]
    lead = [place for place in range(len(axes)) if place not in plane]
    if record := rest.get("record"):
        lead.sort(key=lambda place: record.stored_axes.find(axes[place]))
    return ChunkedSource(
        lead_axes="".join(axes[place] for place in lead),
        lead_shape=tuple(array.shape[place] for place in lead),
        plane_shape=tuple(array.shape[place] for place in plane),
        dtype=np.dtype(np.uint8 if array.dtype == bool else array.dtype).newbyteorder("="),
        piece=(chunks[plane[0]], chunks[plane[1]]),
        array=array,
        order=(*lead, *plane),
        **rest,
    )
