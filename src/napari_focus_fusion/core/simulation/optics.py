"""A defocus simulator: a disc blur, occlusion and shot noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import fft

from ..base.arrays import Array
from ..stack.reading import cast_like

_SLAB = 0.5


@dataclass(frozen=True)
class Surface:
    """A sheet of the specimen.

    Attributes
    ----------
    light
        (Y, X) or (Y, X, K), from 0 to 1.
    height
        The plane in which it is sharp: one number, or (Y, X).
    cover
        (Y, X), how much of each pixel it fills; None for all.
    opaque
        Whether it hides what is behind it. Fluorescence only adds light.
    specimen
        False for the ground that the specimen lies on, whose height is of no interest.
    """

    light: Array
    height: Array | float
    cover: Array | None = None
    opaque: bool = True
    specimen: bool = True


@dataclass(frozen=True)
class Scene:
    """A simulated stack and its truth.

    Attributes
    ----------
    truth
        The image with every surface in focus and no noise, in the stack's dtype.
    height
        The height of what is seen at each pixel, in planes.
    specimen
        Where there is something that has one height; not where glowing objects overlap.
    """

    stack: Array
    axes: str
    truth: Array
    height: Array
    specimen: Array


def photograph(
    surfaces: Sequence[Surface],
    *,
    depth: int,
    rng: np.random.Generator,
    blur: float = 1.0,
    photons: float = 5000,
    read_noise: float = 0.002,
    white: int = 255,
    black: int = 0,
) -> Scene:
    """Record a focal stack of some surfaces, listed from the farthest to the nearest.

    Parameters
    ----------
    blur
        The radius in pixels of the disc of confusion, per plane of defocus.
    photons, read_noise
        The mean photon count at full light, and the camera's noise as a part of full light.
    white, black
        The values stored for full light and for none. Above 255 the stack is uint16.
    """
    shape = surfaces[0].light.shape[:2]
    samples = np.atleast_3d(surfaces[0].light).shape[2]
    stack, truth = np.zeros((depth, *shape, samples)), np.zeros((*shape, samples))
    height, (specimen, lit) = np.zeros(shape, np.float32), np.zeros((2, *shape), bool)
    for surface in surfaces:
        cover = np.ones(shape) if surface.cover is None else surface.cover
        light = np.atleast_3d(surface.light) * cover[..., None]
        heights = np.broadcast_to(surface.height, shape)
        blurred = _defocus(np.dstack([light, cover]), heights, depth, blur)
        lights, covers = blurred[..., :-1], blurred[..., -1:]
        if surface.opaque:
            # On a slope the blurred pieces of one sheet overlap or leave gaps.
            total = covers if surface.cover is None else np.maximum(covers, 1)
            stack = stack * (1 - covers / total) + lights / total
            truth = truth * (1 - cover[..., None]) + light
        else:
            stack, truth = stack + lights, truth + light
        seen = cover > 0.5
        single = surface.opaque | ~lit[seen]
        height[seen], specimen[seen], lit[seen] = heights[seen], surface.specimen & single, True
    noisy = rng.poisson(np.maximum(stack, 0) * photons) / photons
    noisy += rng.normal(0, read_noise, stack.shape)
    dtype = np.dtype(np.uint8 if white <= 255 else np.uint16)
    stack, truth = (cast_like(black + (white - black) * light, dtype) for light in (noisy, truth))
    if surfaces[0].light.ndim == 2:
        return Scene(stack[..., 0], "ZYX", truth[..., 0], height, specimen)
    return Scene(stack, "ZYXS", truth, height, specimen)


def _defocus(layers: Array, heights: Array, depth: int, blur: float) -> Array:
    """Spread each pixel of (Y, X, K) layers over its disc of confusion, in every plane."""
    present = heights[layers[..., -1] > 0]
    if not present.size:
        return np.zeros((depth, *layers.shape))
    margin = int(blur * max(present.max(), depth - present.min())) + 2
    padding = [
        (margin, fft.next_fast_len(n + 2 * margin, True) - n - margin) for n in heights.shape
    ]
    padded = (heights.shape[0] + sum(padding[0]), heights.shape[1] + sum(padding[1]))

    @cache
    def transfer(distance: float) -> Array:
        return fft.rfft2(_disc(blur * distance, padded)).real.astype(np.float32)[..., None]

    spectra = np.zeros((depth, padded[0], padded[1] // 2 + 1, layers.shape[2]), np.complex64)
    for level in np.arange(present.min(), present.max() + _SLAB, _SLAB):
        share = np.maximum(1 - np.abs(heights - level) / _SLAB, 0)[..., None]
        slab = np.pad((layers * share).astype(np.float32), [*padding, (0, 0)], "symmetric")
        spectrum = fft.rfft2(slab, axes=(0, 1))
        for z in range(depth):
            spectra[z] += spectrum * transfer(round(abs(z - level), 2))
    planes = fft.irfft2(spectra, padded, axes=(1, 2))
    return planes[:, margin : margin + heights.shape[0], margin : margin + heights.shape[1]]


def _disc(radius: float, shape: tuple[int, int]) -> Array:
    """A disc with a soft rim around the origin of a periodic grid, summing to 1."""
    y, x = (np.minimum(np.arange(size), size - np.arange(size)) for size in shape)
    disc = np.clip(np.hypot(radius, 0.5) + 0.5 - np.hypot(y[:, None], x), 0, 1)
    return disc / disc.sum()
