"""Work in pieces, so that temporaries stay small and a run can be cancelled between them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array
from ..base.run import Run
from ..base.window import Window

_STRIP_PIXELS = 1 << 18
_TILE = 320


class Quality(NamedTuple):
    """A score, and the local scores that it pools, if they lie on the image's grid."""

    score: float
    local: Array | None = None


def silent(run: Run) -> Run:
    """The same run, for a step that can be cancelled but does not move the progress bar."""
    return run.split(0, 1)[0]


def strips(shape: tuple[int, ...], run: Run) -> Iterator[slice]:
    """Cut the first axis into runs of rows, and check the run before each."""
    step = max(_STRIP_PIXELS // shape[1], 1)
    for top in range(0, shape[0], step):
        run.check()
        yield slice(top, min(top + step, shape[0]))


def map_tiles(
    function: Callable[..., Array], images: list[Array], margin: int, run: Run
) -> Iterator[tuple[tuple[slice, slice], Array]]:
    """Apply a local function of the images tile by tile, and yield each tile's index and outcome.

    `function` sees `margin` more pixels wherever the images have them, so its own rule for
    borders acts only at the true border. The last two axes of its outcome are the tile's.
    """
    shape = images[0].shape[:2]

    def apply(tile: Window) -> tuple[tuple[slice, slice], Array]:
        wide = tile.grown(margin, shape)
        outcome = function(*(image[wide.slices] for image in images))
        return tile.slices, outcome[(..., *tile.within(wide))]

    return run.map(apply, list(Window.whole(shape).tiles(_TILE)))


def local_map(function: Callable[..., Array], images: list[Array], margin: int, run: Run) -> Array:
    """Gather the 2-D outcomes of `map_tiles` in one float32 map."""
    local = np.empty(images[0].shape[:2], np.float32)
    for key, tile in map_tiles(function, images, margin, run):
        local[key] = tile
    return local


def mean(values: Array) -> float:
    """The mean, summed in float64."""
    return float(values.mean(dtype=np.float64))
