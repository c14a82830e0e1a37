"""A simulated camera: defocus, occlusion and shot noise."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_focus_fusion.core.base.arrays import Array, cast_like

from .defocus import shine_through, spread
from .lens import Disc, Objective


@dataclass(frozen=True)
class Surface:
    """A sheet of the specimen.

    Attributes
    ----------
    light
        (Y, X) or (Y, X, K), from 0 to 1: what it gives off, or in brightfield lets through.
    height
        The plane in which it is sharp: one number, or (Y, X).
    cover
        (Y, X), how much of each pixel it fills; None for all.
    opaque
        Whether it hides what is behind it. Fluorescence only adds light.
    specimen
        False for the ground that the specimen lies on, whose height is of no interest.
    phase
        By how many radians it delays the light in brightfield: one number, or (Y, X).
    """

    light: Array
    height: Array | float
    cover: Array | None = None
    opaque: bool = True
    specimen: bool = True
    phase: Array | float = 0.0


@dataclass(frozen=True)
class Scene:
    """A simulated stack and its truth.

    Attributes
    ----------
    truth
        The image with every surface in focus and no noise, in the stack's dtype. An objective
        blurs it as it blurs anything in focus.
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
    objective: Objective | None = None,
    haze: Sequence[Surface] = (),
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
    objective
        Wave optics, in place of that disc.
    haze
        Glowing surfaces beyond the ends of the stack. No plane shows them sharp, so the truth has
        the mean of their light over the planes.
    photons, read_noise
        The mean photon count at full light, and the camera's noise as a part of full light.
    white, black
        The values stored for full light and for none. Above 255 the stack is uint16.
    """
    lens = objective or Disc(blur)
    stack = _expose(surfaces, depth, lens)
    if objective:
        truth = _expose([replace(surface, height=0.0) for surface in surfaces], 1, lens)[0]
    else:
        truth = _paint(surfaces)
    if haze:
        glow = _expose(haze, depth, lens)
        stack, truth = stack + glow, truth + glow.mean(axis=0)
    noisy = rng.poisson(np.maximum(stack, 0) * photons) / photons
    noisy += rng.normal(0, read_noise, stack.shape)
    dtype = np.dtype(np.uint8 if white <= 255 else np.uint16)
    stack, truth = (cast_like(black + (white - black) * light, dtype) for light in (noisy, truth))
    height, specimen = _survey(surfaces)
    if surfaces[0].light.ndim == 2:
        return Scene(stack[..., 0], "ZYX", truth[..., 0], height, specimen)
    return Scene(stack, "ZYXS", truth, height, specimen)


def _sheet(surface: Surface) -> tuple[Array, Array, Array]:
    """The light (Y, X, K), cover (Y, X, 1) and heights (Y, X) of a surface."""
    shape = surface.light.shape[:2]
    cover = np.ones(shape) if surface.cover is None else surface.cover
    return np.atleast_3d(surface.light), cover[..., None], np.broadcast_to(surface.height, shape)


def _expose(surfaces: Sequence[Surface], depth: int, lens: Disc | Objective) -> Array:
    """(Z, Y, X, K): the light that reaches each plane."""
    if isinstance(lens, Objective) and lens.condenser is not None:
        return shine_through([_transmission(surface) for surface in surfaces], depth, lens)
    stack = np.zeros(1)
    for surface in surfaces:
        light, cover, heights = _sheet(surface)
        blurred = spread(np.dstack([light * cover, cover]), heights, depth, lens)
        lights, covers = blurred[..., :-1], blurred[..., -1:]
        if surface.opaque:
            # On a slope the blurred pieces of one sheet overlap or leave gaps.
            total = covers if surface.cover is None else np.maximum(covers, 1)
            stack = stack * (1 - covers / total) + lights / total
        else:
            stack = stack + lights
    return stack


def _transmission(surface: Surface) -> tuple[Array, Array]:
    """What a surface multiplies a wave by, (Y, X, K), and its heights."""
    light, cover, heights = _sheet(surface)
    inside = np.sqrt(light) * np.exp(1j * np.atleast_3d(surface.phase))
    return 1 + cover * (inside - 1), heights


def _paint(surfaces: Sequence[Surface]) -> Array:
    """(Y, X, K): the surfaces with no blur at all."""
    picture = np.zeros(1)
    for surface in surfaces:
        light, cover, _ = _sheet(surface)
        picture = picture * (1 - cover * surface.opaque) + light * cover
    return picture


def _survey(surfaces: Sequence[Surface]) -> tuple[Array, Array]:
    """The `height` and `specimen` of a `Scene`."""
    shape = surfaces[0].light.shape[:2]
    height, (specimen, lit) = np.zeros(shape, np.float32), np.zeros((2, *shape), bool)
    for surface in surfaces:
        _, cover, heights = _sheet(surface)
        seen = cover[..., 0] > 0.5
        single = surface.opaque | ~lit[seen]
        height[seen], specimen[seen], lit[seen] = heights[seen], surface.specimen & single, True
    return height, specimen
