"""Summaries of a result that show whether, and where, to trust it."""

from typing import NamedTuple

import numpy as np

from ..base.arrays import Array
from ..base.budgets import TILE
from ..base.window import Window

DOUBTFUL = 0.3
"""The confidence below which a pixel is shown as doubtful."""


class Shares(NamedTuple):
    """The fraction of all pixels that each plane gave, and that it gave with confidence."""

    chosen: Array
    confident: Array


def plane_shares(
    index_map: Array, confidence: Array, depth: int, *, threshold: float = DOUBTFUL
) -> Shares:
    """Count each plane's part in a 2-D index map.

    A large confident share at either end means that the stack stopped short of the specimen.
    """
    chosen, confident = np.zeros((2, depth))
    for tile in Window.whole(index_map.shape).tiles(TILE):
        planes = index_map[tile.slices]
        sure = planes[confidence[tile.slices] >= threshold]
        chosen += np.bincount(planes.ravel(), minlength=depth)[:depth]
        confident += np.bincount(sure, minlength=depth)[:depth]
    return Shares(chosen / index_map.size, confident / index_map.size)
