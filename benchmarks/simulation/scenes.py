"""Specimens for the simulator, each hard in its own way."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from napari_focus_fusion.core.base.arrays import Array
from napari_focus_fusion.core.base.errors import check_choice

from .lens import Objective
from .optics import Scene, Surface, photograph

Specimen = tuple[list[Surface], dict[str, Any]]


def simulate(name: str, *, seed: int = 0, size: int = 384, **optics: Any) -> Scene:
    """Record one of the `SCENES` at `size` × `size`. `optics` override those of `photograph`."""
    check_choice("name", name, SCENES)
    rng = np.random.default_rng(seed)
    surfaces, defaults = SCENES[name](rng, size)
    return photograph(surfaces, rng=rng, **(defaults | optics))


def _field(rng: Generator, size: int, *sigmas: float) -> Array:
    """Random texture at the given scales, with mean 0 and standard deviation 1."""
    parts = [ndimage.gaussian_filter(rng.normal(size=(size, size)), sigma) for sigma in sigmas]
    total = sum((part - part.mean()) / part.std() for part in parts)
    return total / np.std(total)


def _terrain(rng: Generator, size: int, low: float, high: float) -> Array:
    """Heights that roll gently between two planes."""
    coarse = ndimage.zoom(rng.normal(size=(4, 4)), size / 4, order=3, mode="nearest")
    return low + (high - low) * (coarse - coarse.min()) / np.ptp(coarse)


def _picture(name: str, rng: Generator, size: int) -> Array:
    """A random part of one of scikit-image's freely licensed pictures."""
    from skimage import data

    picture = np.rot90(getattr(data, name)() / 255, int(rng.integers(4)))
    padding = [(0, max(size - side, 0)) for side in picture.shape[:2]]
    picture = np.pad(picture, padding + [(0, 0)] * (picture.ndim - 2), "symmetric")
    top, left = (rng.integers(side - size + 1) for side in picture.shape[:2])
    return picture[top : top + size, left : left + size]


def _distance(size: int, y: float, x: float) -> Array:
    return np.hypot(np.arange(size)[:, None] - y, np.arange(size) - x)


def _strand(rng: Generator, size: int, width: float) -> Array:
    """The cover of a wavy line across the picture."""
    angle, offset = rng.uniform(0, np.pi), rng.uniform(-0.4, 0.4) * size
    y, x = np.indices((size, size)) - size / 2
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    wave = 0.04 * size * np.sin(along / size * rng.uniform(3, 8) + rng.uniform(0, 6))
    return np.clip(width / 2 + 0.5 - np.abs(across - offset - wave), 0, 1)


def _tissue(rng: Generator, size: int) -> Specimen:
    """A stained section that does not lie flat."""
    section = Surface(_picture("immunohistochemistry", rng, size), _terrain(rng, size, 1, 10))
    return [section], {"depth": 12}


def _steps(rng: Generator, size: int) -> Specimen:
    """Terraces with thin ridges above them."""
    surfaces = [Surface(_picture("gravel", rng, size), 13.0)]
    for height, texture in ((9.6, "brick"), (6.3, "grass")):
        cover = np.clip(0.5 + 30 * (_terrain(rng, size, -1, 1) - 0.15), 0, 1)
        surfaces.append(Surface(_picture(texture, rng, size), height, cover))
    for height, width in ((4.0, 8), (3.2, 5), (2.0, 3)):
        light = rng.uniform(0.3, 0.7) + 0.12 * _field(rng, size, 0.7, 2)
        surfaces.append(Surface(light, height, _strand(rng, size, width)))
    return surfaces, {"depth": 15, "blur": 0.8}


def _smooth(rng: Generator, size: int) -> Specimen:
    """A shaded dome with faint texture, and bald places that have none."""
    radius = _distance(size, *rng.uniform(0.45, 0.55, 2) * size) / (0.7 * size)
    height = 2 + 13 * np.minimum(radius, 1) ** 2
    texture = _field(rng, size, 0.8, 1.6, 4) * np.clip(0.8 + _field(rng, size, size / 24), 0, 1.5)
    return [Surface(0.7 - 0.35 * radius**2 + 0.025 * texture, height)], {"depth": 18, "blur": 0.8}


def _cells(rng: Generator, size: int) -> Specimen:
    """Sparse fluorescent cells and small puncta on a dark ground, as 12-in-16."""
    surfaces = []
    granules = np.clip(1 + 0.3 * _field(rng, size, 0.9, 2.5), 0.1, None)
    for height in np.linspace(16.5, 2.5, 9) + rng.uniform(-0.5, 0.5, 9):
        light, cover = np.zeros((2, size, size))
        radii = [*rng.uniform(6, 15, round(size**2 / 50_000) or 1), *rng.uniform(1.5, 3, 2)]
        for radius in radii:
            body = np.clip(radius + 0.5 - _distance(size, *rng.uniform(0, size, 2)), 0, 1)
            light[body > 0] = rng.uniform(0.12, 0.55)
            cover = np.maximum(cover, body)
        surfaces.append(Surface(light * granules, height, cover, opaque=False))
    return surfaces, {"depth": 20, "photons": 600, "read_noise": 0.003, "white": 4095, "black": 100}


def _fibres(rng: Generator, size: int) -> Specimen:
    """Dark fibres that cross above a pale ground."""
    surfaces = [Surface(0.8 + 0.03 * _field(rng, size, 1, 4), 14.0, specimen=False)]
    for height in np.linspace(12, 1.5, 12):
        light = rng.uniform(0.15, 0.5) + 0.05 * _field(rng, size, 0.8, 2)
        surfaces.append(Surface(light, height, _strand(rng, size, rng.uniform(2, 7))))
    return surfaces, {"depth": 16, "blur": 0.8}


def _noisy(rng: Generator, size: int) -> Specimen:
    """Grey tissue in very little light."""
    section = _picture("immunohistochemistry", rng, size).mean(axis=2)
    optics = {"depth": 16, "photons": 200, "read_noise": 0.02, "white": 1100, "black": 100}
    return [Surface(section, _terrain(rng, size, 2, 13))], optics


def _pair(rng: Generator, size: int) -> Specimen:
    """A cat's face in a medallion before a cup of coffee, focused on each in turn."""
    cover = np.clip(0.3 * size - _distance(size, 0.58 * size, 0.4 * size), 0, 1)
    far, near = _picture("coffee", rng, size), _picture("chelsea", rng, size)
    return [Surface(far, 1.0), Surface(near, 0.0, cover)], {"depth": 2, "blur": 4, "photons": 2e4}


def _section(rng: Generator, size: int) -> Specimen:
    """A stained section in brightfield at 20×. Its mounting medium leaves little phase."""
    light = _picture("immunohistochemistry", rng, size)
    phase = 0.3 * (1 - light.mean(axis=2)) + 0.06 * _field(rng, size, 1, 3)
    objective = Objective(0.5, pixel=0.35, step=1.0, spherical=0.4, condenser=0.35)
    section = Surface(0.85 * light, _terrain(rng, size, 1.5, 11.5), phase=phase)
    return [section], {"depth": 14, "objective": objective}


def _smear(rng: Generator, size: int) -> Specimen:
    """Clear, lightly stained cells on a tilted slide at 40×. Out of focus they have fringes."""
    thickness, nuclei = np.zeros((2, size, size))
    centres: list[Array] = []
    for centre in rng.uniform(0, size, (size**2 // 700, 2)):
        if any(np.hypot(*(centre - other)) < 31 for other in centres):
            continue
        centres.append(centre)
        radius = np.minimum(_distance(size, *centre) / rng.uniform(12, 16), 1)
        thickness += np.sqrt(1 - radius**12) * (0.5 + 1.2 * radius**2 - 0.8 * radius**4)
        if len(centres) % 8 == 1:
            nuclei += np.clip(8 * (0.65 - radius), 0, 1)
    granules = _field(rng, size, 0.9, 2)
    stain = np.multiply.outer(thickness * (1 + 0.05 * granules), [0.25, 0.75, 0.45])
    stain += np.multiply.outer(nuclei * np.clip(1 + 0.3 * granules, 0, None), [0.7, 1.1, 0.3])
    y, x = np.indices((size, size)) / size
    height = 3 + 6 * x + 2 * y + _terrain(rng, size, -0.5, 0.5)
    cells = Surface(np.exp(-stain), height, np.minimum(20 * thickness, 1), phase=0.3 * thickness)
    objective = Objective(0.65, pixel=0.25, step=1.0, spherical=-0.3, condenser=0.25)
    return [cells], {"depth": 15, "objective": objective, "white": 190}


def _widefield(rng: Generator, size: int) -> Specimen:
    """Bright and dim nuclei among crossing filaments, in haze, at 40× in water, as 12-in-16."""
    surfaces = []
    for height in rng.permutation(np.linspace(2.5, 16.5, 8)) + rng.uniform(-0.5, 0.5, 8):
        light, cover = np.zeros((2, size, size))
        chromatin = np.clip(1 + 0.3 * _field(rng, size, 1.2, 3), 0.1, None)
        for _ in range(round(size**2 / 75_000) or 1):
            body = rng.uniform(13, 22) - _distance(size, *rng.uniform(0, size, 2))
            light[body > 0] = 0.06 * 7 ** rng.uniform()
            cover = np.maximum(cover, np.clip(body / 2, 0, 1))
        surfaces.append(Surface(light * chromatin, height, cover, opaque=False))
        filament = np.full((size, size), rng.uniform(0.15, 0.4))
        course = np.clip(height + _terrain(rng, size, -2, 2), 1, 18)
        surfaces.append(Surface(filament, course, _strand(rng, size, 2), opaque=False))
    haze = [
        Surface(0.08 * np.clip(_field(rng, size, 12), 0, None), height, opaque=False)
        for height in (-10.0, 29.0)
    ]
    objective = Objective(0.8, pixel=0.2, step=0.5, wavelength=0.52, index=1.33, spherical=0.6)
    camera = {"photons": 1500, "read_noise": 0.002, "white": 3000, "black": 100}
    return surfaces, {"depth": 20, "objective": objective, "haze": haze, **camera}


def _relief(rng: Generator, size: int) -> Specimen:
    """Terraces and ridges again, lit from above, at 10×."""
    surfaces, optics = _steps(rng, size)
    return surfaces, optics | {"objective": Objective(0.25, pixel=0.7, step=4.0, spherical=0.3)}


SCENES: Mapping[str, Callable[[Generator, int], Specimen]] = {
    "tissue": _tissue,
    "steps": _steps,
    "smooth": _smooth,
    "cells": _cells,
    "fibres": _fibres,
    "noisy": _noisy,
    "pair": _pair,
    "section": _section,
    "smear": _smear,
    "widefield": _widefield,
    "relief": _relief,
}
