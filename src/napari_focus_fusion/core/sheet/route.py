"""Which of the layers in a stack is the sheet: the one that runs on through most evidence."""

import numpy as np

from ..base.arrays import Array
from ..base.window import Window
from ..filters import repeat_blocks
from .candidates import Candidates

# Bounds on the table of cells and levels, so that it grows neither with depth nor without end.
_MOST_LEVELS = 32
_MOST_CELLS = 512
# What a step of one level between cells costs, and each level more, where a clear cell gains 1.
_SLOPE_COST = 0.1
_JUMP_COST = 0.4
# Neighbouring candidates of this weight, and no more levels apart than this, are one piece.
_CLEAR = 0.15
_JOINED = 1.25
_SMALLEST_PIECE = 0.2


def level_spacing(depth: int) -> float:
    """How many planes apart the levels of a route are."""
    return max((depth - 1) / (_MOST_LEVELS - 1), 1)


def rough_route(candidates: Candidates, depth: int, side: int) -> Array:
    """A height for each patch, constant over cells of at least `side` patches.

    This is semi-global matching (Hirschmüller, 2008): a cell's level is judged by the cheapest
    paths that reach it from the four edges. Leaving the sheet for a speck of debris, and coming
    back, costs more than the speck gains.
    """
    shape = candidates.heights.shape[1:]
    side = max(side, -(-max(shape) // _MOST_CELLS))
    cost = -_gains(_by_piece(candidates, depth), depth, side)
    total = -3 * cost  # Each of the four paths counts the cell itself.
    for axes in ((0, 1, 2), (1, 0, 2)):
        for step in (1, -1):
            _add_paths(cost.transpose(axes)[::step], total.transpose(axes)[::step])
    levels = total.argmin(axis=2).astype(np.float32)
    return repeat_blocks(levels * level_spacing(depth), Window.whole(shape), side)


def _by_piece(candidates: Candidates, depth: int) -> Candidates:
    """Weigh each candidate by the size of the piece of surface that it belongs to.

    A clump of debris may be bright and wide, but it ends where the sheet goes on.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    heights, weights = candidates
    clear = np.where(weights > _CLEAR, heights / level_spacing(depth), np.nan)
    numbers, links = np.arange(heights.size).reshape(heights.shape), []
    for here, there in ((np.s_[:, 1:], np.s_[:, :-1]), (np.s_[..., 1:], np.s_[..., :-1])):
        for levels, own in zip(clear[here], numbers[here], strict=True):
            other, *place = np.nonzero(abs(clear[there] - levels) < _JOINED)
            links.append([own[*place], numbers[there][other, *place]])
    ends = np.hstack(links)
    graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), (heights.size,) * 2)
    pieces = connected_components(graph, directed=False)[1].reshape(heights.shape)
    sizes = np.bincount(pieces.ravel(), weights.ravel())
    shares = np.maximum(sizes / (sizes.max() or 1), _SMALLEST_PIECE).astype(np.float32)
    return Candidates(heights, weights * shares[pieces])


def _gains(candidates: Candidates, depth: int, side: int) -> Array:
    """(rows, columns, levels): the evidence near each level of each cell, about 1 where clear."""
    spacing = level_spacing(depth)
    starts = [np.arange(0, length, side) for length in candidates.heights.shape[1:]]
    gains = np.empty((*map(len, starts), min(depth, _MOST_LEVELS)), np.float32)
    for level in range(gains.shape[2]):
        nearness = np.clip(1.25 - abs(candidates.heights / spacing - level) / 2, 0, 1)
        patches = (candidates.weights * nearness).max(axis=0)
        gains[..., level] = np.add.reduceat(np.add.reduceat(patches, starts[0]), starts[1], axis=1)
    return gains / max(np.quantile(gains.max(axis=2), 0.9), 0.1 * gains.max(), 1e-30)


def _add_paths(cost: Array, total: Array) -> None:
    """Add to `total` the cost of the cheapest path to each cell, along the first axis."""
    ramp = _JUMP_COST * np.arange(cost.shape[2], dtype=np.float32)
    path = np.zeros(cost.shape[1:], np.float32)
    for own, summed in zip(cost, total, strict=True):
        sloped = path + _SLOPE_COST
        np.minimum(path[:, 1:], sloped[:, :-1], out=path[:, 1:])
        np.minimum(path[:, :-1], sloped[:, 1:], out=path[:, :-1])
        rising = np.minimum.accumulate(path - ramp, axis=1) + ramp
        falling = np.minimum.accumulate((path + ramp)[:, ::-1], axis=1)[:, ::-1] - ramp
        path = np.minimum(rising, falling)
        path += own - path.min(axis=1, keepdims=True)
        summed += path
