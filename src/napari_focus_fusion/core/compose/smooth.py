"""Composing by blending: the selected image, with its seams feathered and its noise averaged."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from ..base.arrays import Array
from ..base.run import Run
from ..base.window import Window, bounding_box
from ..filters import gaussian, gaussian_reach
from ..prepare.noise import NoiseModel, noise_samples, with_neighbours
from ..stack.planes import planes_in, sample_crops, sample_planes
from ..stack.reading import CorrectedStack, StoredStack, cast_like, colour_samples, working_dtype
from .base import Blend, Choice
from .select import select

_FEATHER_SIGMA = 1.0
_COMPARE_SIGMA = 2.5
_PLANES_AROUND = 6
_TOLERANCE = 1.2
_HAZE_WEIGHT = 4.0


class Smooth(Blend):
    """Selection, then averaging with the planes that are as good."""

    reach = gaussian_reach(_COMPARE_SIGMA)
    cost = 16

    def prepare(self, stack: CorrectedStack, planes: Sequence[int], run: Run) -> list[NoiseModel]:
        """Find the noise of each channel."""
        return _channel_noise(stack.stored, planes, run)

    def compose(
        self, stack: CorrectedStack, constants: list[NoiseModel], choice: Choice, run: Run
    ) -> tuple[Array, Array]:
        """Select, and average."""
        selecting, blending = run.split(1, 4)
        image, index = select(stack, choice, selecting)
        noise = [constants[channel] for channel in stack.channels]
        return _averaged(stack, image, index, choice.window, choice.planes, noise, blending), index


BLEND = Smooth()


def _channel_noise(stored: StoredStack, planes: Sequence[int], run: Run) -> list[NoiseModel]:
    """The noise of each channel in its own units, from a few planes."""

    def crops(number: int) -> Array:
        parts = sample_crops(
            partial(stored.read, planes[number]), stored.layout.plane_shape, stored.piece_side
        )
        # As (C, crop and colour, Y, X).
        pixels = colour_samples(np.stack(parts)).transpose(3, 0, 4, 1, 2)
        return pixels.reshape(len(pixels), -1, *pixels.shape[3:]).astype(np.float32)

    pairs = with_neighbours(list(run.map(crops, sample_planes(len(planes)))))

    def model(channel: int) -> NoiseModel:
        return NoiseModel.fit(
            noise_samples(*crop)
            for plane, other in pairs
            for crop in zip(plane[channel], other[channel], strict=True)
        )

    return list(run.map(model, range(stored.layout.size("C"))))


def _averaged(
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
    # As (C, S, Y, X), which NumPy runs through fastest.
    base = selected.transpose(2, 3, 0, 1).astype(work, order="C")
    finite: Array = np.all(np.isfinite(base), axis=1)
    np.copyto(base, 0, where=~finite[:, None])
    colours = colour_samples(selected).shape[3]
    # Twice the variance, because both planes of a difference have noise.
    expected = [
        2 * model.variance(gaussian(channel[:colours].mean(axis=0), _COMPARE_SIGMA))
        for channel, model in zip(base, noise, strict=True)
    ]

    def contribution(z: int) -> tuple[Window, Array, Array]:
        reach = _PLANES_AROUND if z in planes else 0
        near = (index >= max(z - reach, 0)) & (index <= z + reach)
        box = bounding_box(near).grown(Smooth.reach, index.shape)
        part = (..., *box.slices)
        pixels, inside = stack.read(z, box.shifted(window.top, window.left))
        difference = pixels.transpose(2, 3, 0, 1).astype(work, order="C")
        usable = finite[part] if inside is None else finite[part] & inside
        with np.errstate(invalid="ignore", over="ignore"):
            difference -= base[part]
        if stack.dtype.kind == "f":
            usable = usable & np.isfinite(difference).all(axis=1)
        if not usable.all():
            np.copyto(difference, 0, where=~usable[:, None])
        pairs = zip(difference, expected, strict=True)
        weight = np.stack([_likeness(own[:colours], variance[part]) for own, variance in pairs])
        weight *= near[part]
        np.maximum(weight, gaussian(index[part] == z, _FEATHER_SIGMA), out=weight)
        weight *= usable
        difference *= weight[:, None]
        return box, weight, difference

    chosen = planes_in(index)
    around = {z + step for z in chosen for step in range(-_PLANES_AROUND, _PLANES_AROUND + 1)}
    weights, change = np.zeros(finite.shape, np.float32), np.zeros_like(base)
    taking_part = sorted({*chosen, *around.intersection(planes)})
    for box, weight, weighted in run.map(contribution, taking_part):
        weights[..., *box.slices] += weight
        change[..., *box.slices] += weighted
    change /= np.maximum(weights, np.float32(1e-12))[:, None]
    blended = cast_like(base + change, stack.dtype).transpose(2, 3, 0, 1)
    return np.where(change.transpose(2, 3, 0, 1) == 0, selected, blended)


def _likeness(difference: Array, expected: Array) -> Array:
    """From 1, where an (S, Y, X) difference is mere noise, to 0."""
    count = len(difference)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        energy = gaussian(reduce(np.add, map(np.square, difference)), _COMPARE_SIGMA)
        # Haze from a blurred neighbour is too smooth to show in the energy, but adds up.
        haze = gaussian(reduce(np.add, difference), _COMPARE_SIGMA)
        energy += _HAZE_WEIGHT / count * np.square(haze, out=haze)
        likeness = 1 + 1 / _TOLERANCE - energy / (count * _TOLERANCE * expected)
    return np.fmin(np.fmax(likeness, 0), 1) ** 2
