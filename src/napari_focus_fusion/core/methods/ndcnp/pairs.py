"""Fusion pair by pair, as in Appendix B of ND-CNPFuse."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ...base.arrays import Array
from ...base.run import Run
from ...base.window import Window
from ...stack.planes import GreyPlane, Planes
from .network import Network
from .stimulus import TILE


class _Pair:
    """Two `Planes`: the fusion so far, and the plane that challenges it."""

    depth = 2

    def __init__(self, planes: Planes) -> None:
        self.shape, self.piece_side = planes.shape, planes.piece_side
        self.challenger = 0
        self.values = np.zeros(planes.shape, np.float32)
        self.valid = np.zeros(planes.shape, bool)
        self._planes = planes

    def read(self, z: int, window: Window) -> GreyPlane:
        if z:
            return self._planes.read(self.challenger, window)
        return GreyPlane(
            np.ascontiguousarray(self.values[window.slices]), self.valid[window.slices]
        )

    def accept(self, wins: Array, tile: Window) -> None:
        """Take the challenger's pixels where it wins."""
        values, valid = self.read(1, tile)
        np.copyto(self.values[tile.slices], values, where=wins[tile.slices])
        self.valid[tile.slices] |= wins[tile.slices] & (True if valid is None else valid)


def fuse_pairs(planes: Planes, configure: Callable[[Planes, Run], Network], run: Run) -> Array:
    """Fuse each plane in turn with the fusion of those before it, and return the index map.

    `configure` sets the neurons anew for each pair. A tie keeps the earlier plane.
    """
    tiles = list(Window.whole(planes.shape).tiles(TILE))
    pair = _Pair(planes)
    index = np.zeros(planes.shape, np.uint16)
    wins = np.ones(planes.shape, bool)

    def contest(network: Network, tile: Window) -> None:
        (_, holder), (_, challenger) = (network.measure(pair, z, tile, run) for z in (0, 1))
        wins[tile.slices] = challenger > holder

    for z, part in enumerate(run.split(0, *[1] * (planes.depth - 1))):
        setting, contesting, accepting = part.split(1, 8, 0)
        pair.challenger = z
        if z:
            list(contesting.map(partial(contest, configure(pair, setting)), tiles))
        list(accepting.map(partial(pair.accept, wins), tiles))
        index[wins] = z
    return index
