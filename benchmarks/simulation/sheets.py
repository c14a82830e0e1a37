"""Fluorescent sheets that lie over one another, to teach on and to project."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial import KDTree

from napari_focus_fusion.core.base.arrays import Array
from napari_focus_fusion.core.base.errors import check_choice

from .optics import Scene

_WHITE = 4095
_BLACK = 100


class Sheets(NamedTuple):
    """A stack, and the (Y, X) heights of the sheet that is wanted and of the other one."""

    stack: Array
    wanted: Array
    other: Array

    def crops(self, height: Array, count: int = 4, side: int = 40) -> list[Array]:
        """Squares in which the sheet at `height` is in focus, and farthest from the other."""
        gap = ndimage.minimum_filter(abs(self.wanted - self.other), side)
        gap = gap[side // 2 : -side // 2, side // 2 : -side // 2]
        crops = []
        for _ in range(count):
            top, left = np.unravel_index(gap.argmax(), gap.shape)
            plane = round(float(height[top + side // 2, left + side // 2]))
            crops.append(self.stack[plane, ..., top : top + side, left : left + side])
            gap[max(top - side + 1, 0) : top + side, max(left - side + 1, 0) : left + side] = -1
        return crops


def two_sheets(
    wanted: str,
    other: str,
    *,
    seed: int = 0,
    size: int = 256,
    contrast: float = 3.0,
    confocal: bool = False,
    photons: float = 1000,
) -> Sheets:
    """Record a sheet of one of the `TEXTURES`, and one that weaves above and below it.

    The other is `contrast` times as bright. `photons` is the count at its brightest.
    """
    check_choice("wanted", wanted, TEXTURES)
    check_choice("other", other, TEXTURES)
    rng = np.random.default_rng(seed)
    height = 11.5 + 2.5 * _wave(rng, size, 0.7)
    weaving = height + 7 * np.tanh(2.5 * _wave(rng, size, 1.0))
    light = _record(TEXTURES[wanted](rng, size) / contrast, height, 24, confocal)
    light += _record(TEXTURES[other](rng, size), weaving, 24, confocal)
    return Sheets(_counted(light, photons, rng), height, weaving)


def littered(
    *, cover: float = 0, specks: int = 0, gap: float = 0, photons: float = 300, size: int = 256
) -> Sheets:
    """A confocal stack of a domed mesh, and what may pull a surface off it.

    Clumps of granules, five times as bright, `cover` that share of it. Brighter `specks` float
    anywhere, and a round `gap` is that share of the picture wide.
    """
    rng = np.random.default_rng(11)
    y, x = np.indices((size, size)) / size - 0.5
    height = 9 + 20 * (y**2 + x**2)
    light = _record(0.2 * _mesh(rng, size) * (np.hypot(y, x + 0.1) >= gap / 2), height, 24, True)
    clumps = _noise(rng, size, 12)
    clumps = _granules(rng, size) * (clumps > np.quantile(clumps, 1 - cover))
    light += _record(clumps, height - 6, 24, True)
    points = np.zeros(light.shape)
    points[*rng.integers(0, light.shape, (specks, 3)).T] = 50
    light += ndimage.gaussian_filter(points, (0.8, 2, 2))
    return Sheets(_counted(light, photons, rng), height, height - 6)


def epithelium(*, seed: int = 0, size: int = 256) -> Scene:
    """A confocal ZCYX stack of a domed epithelium behind brighter debris.

    Channel 0 shows the cells' junctions. Channel 1 shows their nuclei, three planes deeper.
    The debris glows in both, and is no part of the truth.
    """
    rng = np.random.default_rng(seed)
    y, x = np.indices((size, size)) / size
    height = 10 + 16 * ((y - 0.45) ** 2 + (x - 0.55) ** 2) + 0.5 * _wave(rng, size, 1.0)
    above = height - 6.5 + _wave(rng, size, 1.5)
    centre, wall = _cells(rng, size, 17)
    clumps = np.clip(1.6 + 1.2 * _noise(rng, size, size / 14), 0, 1)
    debris = _record(_granules(rng, size) * clumps, above, 26, True)
    mesh = 0.35 * _glow(wall, 0.9) + 0.02
    nuclei = np.clip(5 - centre, 0, 1) * (0.4 + 0.06 * _noise(rng, size, 1.0))
    channels = [
        _record(mesh, height, 26, True) + debris,
        _record(nuclei, height + 3, 26, True) + 0.7 * debris,
    ]
    truth = _levels(ndimage.gaussian_filter(np.stack([mesh, nuclei]), (0, 0.5, 0.5)))
    stack = _counted(np.stack(channels, axis=1), 300, rng)
    return Scene(stack, "ZCYX", truth, height, np.ones(height.shape, bool))


def _record(light: Array, height: Array, depth: int, confocal: bool) -> Array:
    """Blur a sheet by its distance from each plane. A pinhole also dims it."""
    distances = np.arange(depth + 1, dtype=np.float32)
    blurred = np.stack([ndimage.gaussian_filter(light, np.hypot(0.5, 0.6 * d)) for d in distances])
    if confocal:
        blurred /= 1 + (distances[:, None, None] / 1.5) ** 2
    away = abs(np.arange(depth)[:, None, None] - height)
    nearer, farther = (np.take_along_axis(blurred, away.astype(int) + step, 0) for step in (0, 1))
    return nearer + away % 1 * (farther - nearer)


def _counted(light: Array, photons: float, rng: Generator) -> Array:
    seen = rng.poisson(np.maximum(light, 0) * photons) / photons + rng.normal(0, 0.003, light.shape)
    return _levels(seen)


def _levels(light: Array) -> Array:
    return np.clip(np.rint(_BLACK + 0.6 * _WHITE * light), 0, _WHITE).astype(np.uint16)


def _wave(rng: Generator, size: int, periods: float) -> Array:
    angle, phase = rng.uniform(0, 2 * np.pi, 2)
    y, x = np.indices((size, size), np.float32) / size
    return np.sin(2 * np.pi * periods * (x * np.cos(angle) + y * np.sin(angle)) + phase)


def _noise(rng: Generator, size: int, sigma: float) -> Array:
    field = ndimage.gaussian_filter(rng.normal(size=(size, size)), sigma)
    return (field - field.mean()) / field.std()


def _glow(distance: Array, width: float) -> Array:
    return np.exp(-0.5 * (distance / width) ** 2)


def _cells(rng: Generator, size: int, pitch: float) -> tuple[Array, Array]:
    """How far each pixel is from the centre of its cell, and roughly from the cell's wall."""
    rows, columns = np.indices((int(size / pitch * 1.2) + 3,) * 2).reshape(2, -1) - 1
    centres = pitch * np.stack([0.87 * rows, columns + rows % 2 / 2], axis=1)
    centres += rng.normal(0, 0.17 * pitch, centres.shape)
    distances, _ = KDTree(centres).query(np.indices((size, size)).transpose(1, 2, 0), k=2)
    return distances[..., 0], (distances[..., 1] - distances[..., 0]) / 2


def _spots(rng: Generator, size: int, area: float, sigma: float) -> Array:
    """One Gaussian spot for each `area` pixels, of random brightness."""
    points = (rng.random((size, size)) < 1 / area) * rng.uniform(0.5, 1, (size, size))
    return np.minimum(ndimage.gaussian_filter(points, sigma) * 2 * np.pi * sigma**2, 1.3)


def _mesh(rng: Generator, size: int) -> Array:
    return _glow(_cells(rng, size, 16)[1], 0.8) * (0.85 + 0.12 * _noise(rng, size, 4))


def _granules(rng: Generator, size: int) -> Array:
    return _spots(rng, size, 60, 1.4)


def _puncta(rng: Generator, size: int) -> Array:
    return _spots(rng, size, 45, 0.8)


def _nuclei(rng: Generator, size: int) -> Array:
    return np.clip(6.5 - _cells(rng, size, 18)[0], 0, 1) * (0.8 + 0.1 * _noise(rng, size, 1.0))


def _rings(rng: Generator, size: int) -> Array:
    return _glow(_cells(rng, size, 15)[0] - 4, 0.8)


def _fibres(rng: Generator, size: int) -> Array:
    y, x = np.indices((size, size), np.float32) - size / 2
    light = np.zeros((size, size))
    for angle, offset, gain in rng.uniform((0, -0.7, 0.4), (np.pi, 0.7, 0.9), (size // 4, 3)):
        light += gain * _glow(x * np.cos(angle) + y * np.sin(angle) - offset * size, 0.7)
    return np.minimum(light, 1.3)


def _ridges(rng: Generator, size: int) -> Array:
    angle = rng.uniform(0, np.pi)
    y, x = np.indices((size, size))
    across = x * np.cos(angle) + y * np.sin(angle) + 6 * _noise(rng, size, 24)
    return 0.5 + 0.4 * np.sin(2 * np.pi * across / 7)


TEXTURES: Mapping[str, Callable[[Generator, int], Array]] = {
    "mesh": _mesh,
    "granules": _granules,
    "puncta": _puncta,
    "nuclei": _nuclei,
    "rings": _rings,
    "fibres": _fibres,
    "ridges": _ridges,
}
