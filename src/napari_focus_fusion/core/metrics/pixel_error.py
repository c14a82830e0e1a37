"""Metrics that compare pixel values directly, pooled over every channel and time point."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from ..base.arrays import Array
from ..base.run import Run
from ..stack.axes import Position
from .inputs import Inputs, Levels, finite_range
from .tiling import Quality, map_tiles, strips

_SSIM_RADIUS = 3

Terms = Callable[[Array, Array], Array]
"""From float64 tiles of the fused image and the reference to a value per sample, or NaN."""


def psnr(inputs: Inputs, run: Run) -> Quality:
    """The mean over the sources of their PSNR with the fused image, in dB, in colour."""
    squares, samples = np.zeros(inputs.count), 0
    for position, part in _positions(inputs, run):
        levels = Levels(inputs, position, part)
        samples += levels.fused_colour.size
        for z in range(inputs.count):
            source = levels.source_colour(z)
            for rows in strips(inputs.shape, part):
                difference = source[rows].astype(np.int32) - levels.fused_colour[rows]
                squares[z] += np.sum(difference**2, dtype=np.int64)
            part.report((z + 1) / inputs.count)
    return Quality(sum(_decibels(255, total / samples) for total in squares) / inputs.count)


def mse(inputs: Inputs, run: Run) -> Quality:
    """The mean of (F − R)², in the data's own units."""
    return _pool(lambda fused, reference: (fused - reference) ** 2, inputs, run)


def dc(inputs: Inputs, run: Run) -> Quality:
    """The mean of |F − R| / |R| where R is not 0, or 0 if there is no such pixel."""

    def terms(fused: Array, reference: Array) -> Array:
        return np.abs(fused - reference) / np.where(reference == 0, np.nan, np.abs(reference))

    return _pool(terms, inputs, run, empty=0.0)


def reference_psnr(inputs: Inputs, run: Run) -> Quality:
    """The PSNR against the reference, in dB."""
    return Quality(_decibels(_data_range(inputs, run), mse(inputs, run).score))


def reference_ssim(inputs: Inputs, run: Run) -> Quality:
    """Scikit-image's SSIM against the reference, over the 7×7 windows that fit."""
    from skimage.metrics import structural_similarity

    data_range = _data_range(inputs, run)

    def terms(fused: Array, reference: Array) -> Array:
        # One NaN would spread along the running sums of the box filter.
        missing = np.isnan(fused + reference)
        fused, reference = np.where(missing, 0, fused), np.where(missing, 0, reference)
        _, local = structural_similarity(
            fused, reference, data_range=data_range, channel_axis=-1, full=True
        )
        inside = (slice(_SSIM_RADIUS, -_SSIM_RADIUS),) * 2
        counted = np.full_like(local, np.nan)
        counted[inside] = np.where(missing, np.nan, local)[inside]
        return counted

    return _pool(terms, inputs, run, margin=2 * _SSIM_RADIUS)


def _positions(inputs: Inputs, run: Run) -> Iterator[tuple[Position, Run]]:
    return zip(inputs.positions, run.split(*[1] * len(inputs.positions)), strict=True)


def _decibels(peak: float, error: float) -> float:
    return 20 * math.log10(peak) - 10 * math.log10(error) if error else math.inf


def _data_range(inputs: Inputs, run: Run) -> float:
    """255 for an 8-bit reference, and otherwise its own range, or 1 if it is constant."""
    if inputs.reference_dtype == np.uint8:
        return 255.0
    low, high = finite_range((inputs.reference(at, run) for at in inputs.positions), run)
    return high - low or 1.0


def _pool(
    terms: Terms, inputs: Inputs, run: Run, *, margin: int = 0, empty: float = math.nan
) -> Quality:
    """Average the terms that are not NaN. The score is `empty` if there are none."""

    def sums(*tiles: Array) -> Array:
        values = terms(*(np.where(np.isfinite(t), t.astype(np.float64), np.nan) for t in tiles))
        by_sample = np.ascontiguousarray(np.moveaxis(values, -1, 0))
        return np.stack([np.nansum(by_sample, axis=0), np.sum(~np.isnan(by_sample), axis=0)])

    total = count = 0.0
    local = np.empty(inputs.shape, np.float32)
    for position, part in _positions(inputs, run):
        pictures = [inputs.fused(position, part), inputs.reference(position, part)]
        for key, (summed, counted) in map_tiles(sums, pictures, margin, part):
            total, count = total + summed.sum(), count + counted.sum()
            with np.errstate(invalid="ignore", over="ignore"):
                local[key] = summed / counted
    return Quality(float(total / count) if count else empty, local)
