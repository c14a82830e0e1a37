"""What is kept of a plane for registration: a few small, smooth copies of it."""

from typing import NamedTuple

import cv2
import numpy as np

from ...base.arrays import Array
from ...base.jit import kernel
from ...base.run import Run
from ...base.window import Window
from ...stack.planes import GreyPlane, Planes

_TILE = 4096
_USUAL_PIXELS = 300_000
_MOST_PIXELS = 1_500_000
_COARSEST_SIDE = 48
_SEARCH_PIXELS = 40_000
_SMOOTHING = 0.8


class Level(NamedTuple):
    """A plane, smoothed and sampled at every `step`-th pixel. NaN marks missing data."""

    values: Array
    step: int


class Pyramid(NamedTuple):
    """Levels from coarse to fine, and the spectrum of one of them for finding large shifts."""

    levels: list[Level]
    spectrum: Array
    spectrum_step: int


def build_pyramid(planes: Planes, z: int, run: Run) -> Pyramid:
    """Read plane `z` once, by tiles if it is large, and reduce it."""
    step = _finest_step(planes.shape)
    image = _read_reduced(planes, z, step, run)
    levels = [Level(cv2.GaussianBlur(image, (5, 5), _SMOOTHING), step)]
    while min(image.shape) >= 2 * _COARSEST_SIDE:
        image, step = cv2.pyrDown(image), 2 * step
        levels.insert(0, Level(cv2.GaussianBlur(image, (5, 5), _SMOOTHING), step))
    searched = [levels[0], *(level for level in levels if level.values.size <= _SEARCH_PIXELS)][-1]
    return Pyramid(levels, _detail_spectrum(searched.values), searched.step)


def _finest_step(shape: tuple[int, int]) -> int:
    """Reduce by up to four for speed, and further only to bound the memory."""
    step = 1
    while min(shape) >= 2 * step * _COARSEST_SIDE:
        if shape[0] * shape[1] <= step**2 * (_USUAL_PIXELS if step < 4 else _MOST_PIXELS):
            break
        step *= 2
    return step


def _read_reduced(planes: Planes, z: int, step: int, run: Run) -> Array:
    def reduced(window: Window) -> Window:
        return Window(*(-(-edge // step) for edge in window))

    whole = Window.whole(planes.shape)
    image = np.empty(reduced(whole).shape, np.float32)
    side = _TILE if max(planes.shape) > 2 * _TILE else 2 * _TILE
    for tile in whole.tiles(side):
        run.check()
        outer = tile.grown(4 * step, planes.shape)
        values = _cleaned(planes.read(z, outer))
        for _ in range(step.bit_length() - 1):
            values = cv2.pyrDown(values)
        image[reduced(tile).slices] = values[reduced(tile).within(reduced(outer))]
    return image


def _cleaned(plane: GreyPlane) -> Array:
    """Remove hot pixels, fill small gaps, and mark large ones with NaN."""
    if plane.valid is None:
        return _despeckled(plane.values)
    known = plane.valid.astype(np.float32)
    count = cv2.blur(known, (5, 5))
    nearby = cv2.blur(plane.values * known, (5, 5)) / np.maximum(count, 0.01)
    values = _despeckled(np.where(plane.valid, plane.values, nearby))
    values[count < 0.3] = np.nan
    return values


@kernel
def _despeckled(values: Array) -> Array:
    """Keep each pixel within the range of its four neighbours; a median would move edges."""
    out = values.copy()
    for y in range(1, len(values) - 1):
        above, row, below, result = values[y - 1], values[y], values[y + 1], out[y]
        for left in range(len(row) - 2):
            a, b, c, d = above[left + 1], below[left + 1], row[left], row[left + 2]
            low, high = min(min(a, b), min(c, d)), max(max(a, b), max(c, d))
            result[left + 1] = min(max(row[left + 1], low), high)
    return out


def detail(values: Array, sigma: float) -> Array:
    """What a Gaussian blur removes; zero where there is no data."""
    return np.nan_to_num(values - cv2.GaussianBlur(values, (0, 0), sigma), copy=False)


def _detail_spectrum(values: Array) -> Array:
    """The DFT of the detail, with its contrast evened out so that no one spot rules."""
    evened = detail(values, 3)
    evened = np.sign(evened) * np.sqrt(np.abs(evened))
    rows, columns = (cv2.getOptimalDFTSize(side + side // 4) for side in evened.shape)
    padded = np.zeros((rows, columns), np.float32)
    padded[2 : evened.shape[0] - 2, 2 : evened.shape[1] - 2] = evened[2:-2, 2:-2]
    return cv2.dft(padded)
