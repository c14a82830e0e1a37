"""Composing by blending: the selected image, with its seams feathered and its noise averaged."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from .arrays import Array
from .filters import gaussian, gaussian_reach
from .grey import colour_samples
from .noise import NoiseModel, noise_samples
from .planes import sample_crops, sample_planes
from .run import Run
from .selection import planes_in
from .stack import CorrectedStack, StoredStack, cast_like, working_dtype
from .window import Window

_FEATHER_SIGMA = 1.0
_COMPARE_SIGMA = 2.5
_PLANES_AROUND = 6
_TOLERANCE = 1.2
_HAZE_WEIGHT = 4.0

BLEND_REACH = gaussian_reach(_COMPARE_SIGMA)
"""How many pixels to each side a blended pixel depends on."""


def channel_noise(stored: StoredStack, planes: Sequence[int], run: Run) -> list[NoiseModel]:
    """The noise of each channel in its own units, from a few planes."""

    def sample(number: int) -> list[list[Array]]:
        crops = sample_crops(partial(stored.read, planes[number]), stored.layout.plane_shape)
        parts = [colour_samples(crop) for crop in crops]
        return [
            [
                noise_samples(part[:, :, channel, colour].astype(np.float32))
                for part in parts
                for colour in range(part.shape[3])
            ]
            for channel in range(stored.layout.size("C"))
        ]

    by_channel = zip(*run.map(sample, sample_planes(len(planes))), strict=True)
    return [NoiseModel.fit(part for parts in plane for part in parts) for plane in by_channel]


def blend(
    stack: CorrectedStack,
    selected: Array,
    index: Array,
    window: Window,
    planes: Sequence[int],
    noise: Sequence[NoiseModel],
    run: Run,
) -> Array:
    """Average the selected image with the planes that are as good, pixel by pixel.

    A plane near the chosen one is as good where it differs from the selected image by no more
    than noise, so sharp detail is never mixed with its blurred copy. Across a seam the two
    planes fade into one another.

    Parameters
    ----------
    selected, index
        What `select` gave for this window.
    planes
        The planes that may join in besides the chosen ones.
    noise
        One model for each channel of `stack`.
    """
    work = working_dtype(stack.dtype)
    finite: Array = np.all(np.isfinite(selected), axis=3)
    base = np.where(finite[..., None], selected, 0).astype(work)
    # Twice the variance, because both planes of a difference have noise.
    expected = [
        2 * model.variance(gaussian(colour_samples(base[:, :, c]).mean(axis=2), _COMPARE_SIGMA))
        for c, model in enumerate(noise)
    ]

    def contribution(z: int) -> tuple[Array, Array]:
        pixels, inside = stack.read(z, window)
        usable = finite if inside is None else finite & inside[..., None]
        with np.errstate(invalid="ignore", over="ignore"):
            difference = pixels - base
        if stack.dtype.kind == "f":
            usable = usable & np.isfinite(difference).all(axis=3)
        difference[~usable] = 0
        feather = gaussian(index == z, _FEATHER_SIGMA)
        near = (index >= max(z - _PLANES_AROUND, 0)) & (index <= z + _PLANES_AROUND) & (z in planes)
        weight = np.stack(
            [
                np.maximum(feather, near * _likeness(difference[:, :, c], variance))
                for c, variance in enumerate(expected)
            ],
            axis=2,
        )
        weight = (weight * usable)[..., None]
        return weight, weight * difference

    chosen = planes_in(index)
    around = {z + step for z in chosen for step in range(-_PLANES_AROUND, _PLANES_AROUND + 1)}
    weights, change = np.zeros((*finite.shape, 1), np.float32), np.zeros_like(base)
    for weight, weighted in run.map(contribution, sorted({*chosen, *around.intersection(planes)})):
        weights += weight
        change += weighted
    change /= np.maximum(weights, np.float32(1e-12))
    return np.where(change == 0, selected, cast_like(base + change, stack.dtype))


def _likeness(difference: Array, expected: Array) -> Array:
    """From 1, where a (Y, X, S) difference is mere noise, to 0."""
    colours = np.moveaxis(colour_samples(difference), 2, 0).astype(np.float32, order="C")
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        energy = gaussian(np.mean(colours**2, axis=0), _COMPARE_SIGMA)
        # Haze from a blurred neighbour is too smooth to show in the energy, but adds up.
        haze = gaussian(np.mean(colours, axis=0), _COMPARE_SIGMA)
        excess = (energy + _HAZE_WEIGHT * haze**2) / expected - 1
    likeness = np.fmin(np.fmax(1 - excess / _TOLERANCE, 0), 1)
    return likeness * likeness
