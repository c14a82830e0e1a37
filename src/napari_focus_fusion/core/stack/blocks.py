"""Slices of a dask array, at a cost that does not grow with the size of its graph."""

import math
import threading
from bisect import bisect_left, bisect_right
from itertools import accumulate, product
from typing import Any

import numpy as np

from ..base import budgets
from ..base.arrays import Array, is_on_cluster, to_numpy


class DaskBlocks:
    """A dask array that is read on the calling thread, by an integer or a slice for each axis.

    Slicing it with dask walks the whole graph each time, which makes a long series quadratic.
    Here it is laid out a few times at most, and a read runs only the tasks of its own blocks.
    """

    def __init__(self, array: Any) -> None:
        # Only a cluster's scheduler can rechunk peer to peer, so it does that once for all reads.
        layers = array.dask.layers  # one alone, once it is persisted
        if len(layers) > 1 and any("rechunk-p2p" in str(name) for name in layers):
            array = array.persist()
        self.array, self.on_cluster = array, is_on_cluster(array)
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, array.chunksize
        self._edges = [list(accumulate(sizes, initial=0)) for sizes in array.chunks]
        self._graphs: dict[Any, dict[Any, Any]] = {}
        self._batch = 1024
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return DaskBlocks, (self.array,)

    def __getitem__(self, key: tuple[int | slice, ...]) -> Array:
        picked = [range(size)[index] for size, index in zip(self.shape, key, strict=True)]
        spans = [span if isinstance(span, range) else range(span, span + 1) for span in picked]
        # dask can often read a part of a huge block without loading the rest.
        huge = math.prod(self.chunks) * self.dtype.itemsize > budgets.SLAB_BYTES
        if self.on_cluster or huge or not all(span and span.step == 1 for span in spans):
            return to_numpy(self.array[key], keep_mask=True)
        pixels = None
        for parts in product(*map(_overlaps, self._edges, spans)):
            numbers, sources, targets = zip(*parts, strict=True)
            block = np.asanyarray(self._block(numbers))[sources]
            if block.shape == (shape := tuple(map(len, spans))):
                pixels = block
                break
            if pixels is None:
                masked = hasattr(self.array._meta, "filled")
                pixels = (np.ma if masked else np).empty(shape, self.dtype)
            pixels[targets] = block
        assert pixels is not None
        return pixels[tuple(slice(None) if isinstance(index, slice) else 0 for index in key)]

    def _block(self, numbers: tuple[int, ...]) -> Any:
        import dask.core
        from dask.optimization import cull

        key = (self.array.name, *numbers)
        with self._lock:
            if key not in self._graphs:
                self._lay_out(numbers)
            graph = self._graphs[key]
        return dask.core.get(cull(graph, [key])[0], [key])[0]

    def _lay_out(self, numbers: tuple[int, ...]) -> None:
        """Add the tasks of a block and of those around it, each time of four times as many."""
        array, count = self.array, self._batch
        start = int(np.ravel_multi_index(numbers, array.numblocks)) // count * count
        flat = range(start, min(start + count, array.npartitions))
        places = np.transpose(np.unravel_index(flat, array.numblocks)).tolist()
        keys = [(array.name, *place) for place in places]
        graph = dict(array.__dask_optimize__(array.dask, keys))
        self._graphs |= dict.fromkeys(keys, graph)
        self._batch *= 4


def _overlaps(edges: list[int], span: range) -> list[tuple[int, slice, slice]]:
    """The blocks along an axis that a span touches: the number, the part of it, and its place."""
    found = []
    for number in range(bisect_right(edges, span.start) - 1, bisect_left(edges, span.stop)):
        start, stop = max(edges[number], span.start), min(edges[number + 1], span.stop)
        source = slice(start - edges[number], stop - edges[number])
        found.append((number, source, slice(start - span.start, stop - span.start)))
    return found
