"""The fused tiles of a scan, kept where they can be read again without being fused again."""

import shutil
import tempfile
import weakref
from collections.abc import Mapping
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ..base.arrays import Array, is_dask
from ..base.computing import Region, compute_into
from ..base.errors import FusionError
from ..base.run import Progress
from ..base.window import Window
from ..maps import MAPS
from ..result import FusionResult
from ..stack.axes import rearranged

Index = Mapping[str, int]
"""An index on axes such as T and C, by their letters."""

_SAMPLED_STEPS = 3
"""The layout and the shading are found from this many time points, spread over the series."""


class Tiles:
    """The planes of a result with positions. A lazy one is computed once, into temporary files.

    Attributes
    ----------
    axes, dtypes
        Of the image and of each map, by their names in a result.
    sizes
        The length of each axis.
    warnings, summary, pending
        Those of the result, computed.
    """

    def __init__(
        self, result: FusionResult, workers: int | None = None, progress: Progress | None = None
    ) -> None:
        self.axes = {"image": result.axes} | {m.attribute: result.map_axes for m in MAPS.values()}
        arrays = {name: getattr(result, name) for name in self.axes}
        self.dtypes = {name: np.dtype(array.dtype) for name, array in arrays.items()}
        self.sizes = dict(zip(result.axes, result.image.shape, strict=True))
        self.shape = (self.sizes["Y"], self.sizes["X"])
        self._in_memory = {name: array for name, array in arrays.items() if not is_dask(array)}
        self.is_lazy = len(self._in_memory) < len(arrays)
        self.warnings, self.summary, self.pending = result.warnings, result.summary, result.pending
        if not self.is_lazy:
            return
        self._folder = Path(tempfile.mkdtemp(prefix="focus-fusion-tiles-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        lazy = [
            (_in_whole_planes(arrays[name], self.axes[name]), partial(self._save, name))
            for name in arrays
            if name not in self._in_memory
        ]
        self.warnings, self.summary, self.pending = compute_into(
            lazy, [self.warnings, self.summary, self.pending], workers=workers, progress=progress
        )

    def __len__(self) -> int:
        return int(self.sizes["P"])

    def plane(self, name: str, tile: int, at: Index) -> Array:
        """One (Y, X, S) plane of the image or of a map. Only what is sliced from it is read."""
        axes, at = self.axes[name], {**at, "P": tile}
        if name not in self._in_memory:
            return np.asarray(np.load(self._file(name, at), mmap_mode="r"))
        return _plane_of(self._in_memory[name], axes, at)

    def indexes(self, name: str, *, sampled: bool = False) -> list[Index]:
        """Where an array has planes of one tile; if `sampled`, all channels at a few times."""
        steps = {a: np.arange(self.sizes[a]) for a in self.axes[name] if a not in "PYXS"}
        for letter in steps.keys() - {"C"} if sampled else ():
            parts = np.array_split(steps[letter], min(_SAMPLED_STEPS, len(steps[letter])))
            steps[letter] = np.array([part[len(part) // 2] for part in parts])
        return [dict(zip(steps, map(int, at), strict=True)) for at in product(*steps.values())]

    def grey(self, tile: int, window: Window) -> Array:
        """The picture by which tiles are matched: all channels, each in units of its noise."""
        total = np.zeros(window.shape, np.float32)
        for at, weight in self._weights:
            total += weight * _grey(self.plane("image", tile, at)[window.slices])
        return total

    @cached_property
    def _weights(self) -> list[tuple[Index, float]]:
        some = range(0, len(self), -(-len(self) // 8))
        weights = []
        for at in self.indexes("image", sampled=True):
            corners = (_grey(self.plane("image", tile, at)[:256, :256]) for tile in some)
            noise = np.mean([np.abs(cv2.Laplacian(corner, -1)).mean() for corner in corners])
            weights.append((at, float(noise)))
        # A channel without any noise may still hold something in the tiles that were not seen.
        least = min((noise for _, noise in weights if noise), default=1.0)
        return [(at, 1 / (noise or least)) for at, noise in weights]

    def _file(self, name: str, at: Index) -> Path:
        numbers = (str(at.get(letter, 0)) for letter in self.axes[name] if letter not in "YXS")
        return self._folder / f"{name}-{'-'.join(numbers)}.npy"

    def _save(self, name: str, region: Region, block: Array) -> None:
        axes = self.axes[name]
        lead = {a: span for a, span in zip(axes, region, strict=True) if a not in "YXS"}
        for place in np.ndindex(*(span.stop - span.start for span in lead.values())):
            within = dict(zip(lead, place, strict=True))
            file = self._file(name, {a: lead[a].start + n for a, n in within.items()})
            try:
                np.save(file, np.ascontiguousarray(_plane_of(block, axes, within)))
            except OSError as error:
                raise FusionError(
                    f"The fused tiles cannot be kept in {self._folder.parent}: {error}. Free some "
                    "space there, or set the environment variable TMPDIR to a larger disk."
                ) from error


def _in_whole_planes(array: Any, axes: str) -> Any:
    return array.rechunk({axes.index(a): -1 for a in "YXS" if a in axes}, method="tasks")


def _plane_of(array: Array, axes: str, at: Index) -> Array:
    key = tuple(slice(None) if letter in "YXS" else at.get(letter, 0) for letter in axes)
    return rearranged(array[key], [letter for letter in axes if letter in "YXS"], "YXS")


def _grey(pixels: Array) -> Array:
    """The sum of the colours, in which a missing pixel has the mean of the others."""
    grey = pixels[..., 0].astype(np.float32)
    for sample in range(1, min(pixels.shape[-1], 3)):
        grey += pixels[..., sample]
    if pixels.dtype.kind == "f" and not (known := np.isfinite(grey)).all():
        grey[~known] = grey[known].mean() if known.any() else 0
    return grey
