"""Filters and transforms in pieces, so that temporaries stay small and a run can be cancelled."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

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


Border = Literal["zero", "edge", "mirror"]


def gaussian_taps(size: int, sigma: float) -> Array:
    """One axis of a Gaussian window, scaled to sum 1."""
    taps = np.exp(-((np.arange(size) - size // 2) ** 2) / (2 * sigma**2))
    return taps / taps.sum()


def smooth(image: Array, taps: Array, border: Border, down: Array | None = None) -> Array:
    """Correlate with `taps` along both axes, or with `down` along the first, in float64."""
    import cv2

    modes = {
        "zero": cv2.BORDER_CONSTANT,
        "edge": cv2.BORDER_REPLICATE,
        "mirror": cv2.BORDER_REFLECT,
    }
    image, down = np.ascontiguousarray(image, np.float64), taps if down is None else down
    return cv2.sepFilter2D(image, -1, taps, down, borderType=modes[border])


def transform_rows(transform: Callable[[Array], Array], array: Array, out: Array, run: Run) -> None:
    """Apply a 1-D transform to each row, strip by strip. `out` may be `array`."""
    for rows in strips(array.shape, run):
        out[rows] = transform(array[rows])


def transform_in_place(transform: Callable[[Array], Array], array: Array, run: Run) -> None:
    """Apply a 1-D Fourier transform along both axes of a complex array."""
    transform_rows(transform, array, array, run)
    transform_rows(transform, array.T, array.T, run)


def signed_index(length: int) -> Array:
    """The frequency of each bin of a DFT, in cycles per `length`."""
    return (np.arange(length) + length // 2) % length - length // 2
