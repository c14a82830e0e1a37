"""What is kept of a plane for registration: a few small, smooth copies of it."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ..arrays import Array
from ..planes import GreyPlane, Planes
from ..run import Run
from ..window import Window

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
    values = cv2.medianBlur(plane.values, 3)
    if plane.valid is None:
        return values
    known = plane.valid.astype(np.float32)
    count = cv2.blur(known, (5, 5))
    nearby = cv2.blur(plane.values * known, (5, 5)) / np.maximum(count, 0.01)
    values = cv2.medianBlur(np.where(plane.valid, plane.values, nearby), 3)
    values[count < 0.3] = np.nan
    return values


def _detail(values: Array, sigma: float) -> Array:
    return np.nan_to_num(values - cv2.GaussianBlur(values, (0, 0), sigma), copy=False)


def _detail_spectrum(values: Array) -> Array:
    """The DFT of the detail, with its contrast evened out so that no one spot rules."""
    detail = _detail(values, 3)
    detail = np.sign(detail) * np.sqrt(np.abs(detail))
    rows, columns = (cv2.getOptimalDFTSize(side + side // 4) for side in detail.shape)
    padded = np.zeros((rows, columns), np.float32)
    padded[2 : detail.shape[0] - 2, 2 : detail.shape[1] - 2] = detail[2:-2, 2:-2]
    return cv2.dft(padded)


def find_dust(samples: Sequence[Pyramid]) -> list[Array]:
    """For each level, where planes from all over the stack show the very same spot.

    The specimen blurs or moves along the stack. Dust on the sensor does neither, and would
    vote for no motion.
    """
    masks = []
    for levels in zip(*(pyramid.levels for pyramid in samples), strict=True):
        details = np.array([_detail(level.values, 2) for level in levels])
        common = np.median(details, axis=0)
        shared = cv2.GaussianBlur(common**2, (0, 0), 1.5)
        changing = cv2.GaussianBlur(np.mean((details - common) ** 2, axis=0), (0, 0), 1.5)
        masks.append((shared > 2 * changing) & (shared > 4 * np.median(shared)))
    return masks


def without(pyramid: Pyramid, masks: Sequence[Array]) -> Pyramid:
    """The same pyramid with no data under each level's mask."""
    levels = [
        Level(np.where(mask, np.float32(np.nan), level.values), level.step)
        for level, mask in zip(pyramid.levels, masks, strict=True)
    ]
    return pyramid._replace(levels=levels)
