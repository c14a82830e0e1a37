"""Heights from the focus peak at each patch's plane, and how far they can be believed."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ...base.arrays import Array
from ...base.jit import kernel
from ...base.window import Window
from ...filters import block_means, gaussian, interpolate_blocks, local_variance
from ...prepare.noise import NoiseModel
from .constants import (
    AGREEMENT_SIGMA,
    CELL_FOOT,
    CELL_LIKENESS,
    CELL_SIGMA,
    LOW_TEXTURE,
    NEAR_A_JUMP,
    PEAK_LEVEL,
    PEAK_WIDTH,
    PIXEL_SIGMA,
    SAME_SURFACE,
    SECOND_PEAK,
    SIGNAL_SIGMA,
    SIGNAL_TO_NOISE,
)

# Confidence varies slowly, so it is found for squares of this side.
_STEP = 2


class Peaks(NamedTuple):
    """The focus peak of each patch.

    Attributes
    ----------
    height, width
        Its top, and its width at `PEAK_LEVEL`, in the units of `Planes.positions`.
    prominence
        One minus the ratio of the other planes' mean focus to the top's.
    second_peak
        The highest other peak above the curve's foot, as a part of this one. It may pass 1.
    """

    height: Array
    width: Array
    prominence: Array
    second_peak: Array

    @property
    def unit(self) -> float:
        """The yardstick for differences in height: a plane, or more in a finely stepped scan."""
        widths = self.width[self.prominence > 0.5]
        return max(float(np.median(widths)) / PEAK_WIDTH, 1.0) if widths.size else 1.0


def fit_peaks(curves: Array, planes: Array, positions: Array) -> Peaks:
    """Fit the peak of (rows, columns, planes) `curves` on which each patch's plane lies.

    The curves are roots of the focus. A Gaussian is fitted to the planes above `PEAK_LEVEL` and
    their two neighbours, at their true positions. That is three planes of a coarse scan and many
    of a fine one.
    """
    found = np.empty((len(Peaks._fields), *planes.shape), np.float32)
    _fit_peaks(curves, planes, positions, found)
    return Peaks(*found)


@kernel
def _fit_peaks(curves: Array, planes: Array, positions: Array, found: Array) -> None:
    last = len(positions) - 1
    for y, x in np.ndindex(planes.shape):
        curve, top = curves[y, x], int(planes[y, x])
        first = final = top
        for _ in range(2):  # The patch's plane may lie on the peak's flank.
            first = final = top
            level = PEAK_LEVEL * curve[top]
            while first > 0 and curve[first - 1] >= level:
                first -= 1
            while final < last and curve[final + 1] >= level:
                final += 1
            for z in range(first, final + 1):
                top = z if curve[z] > curve[top] else top
        before, after = max(first - 1, 0), min(final + 1, last)
        low = (positions[before] + positions[first]) / 2
        high = (positions[final] + positions[after]) / 2
        offset = _summit(curve[before : after + 1], positions[before : after + 1], top - before)
        total, foot, second = 0.0, curve[top], 0.0
        for z in range(last + 1):
            total, foot = total + curve[z] ** 2, min(foot, curve[z])
            is_peak = curve[max(z - 1, 0)] <= curve[z] and curve[z] >= curve[min(z + 1, last)]
            if is_peak and not first <= z <= final:
                second = max(second, curve[z])
        peak = max(curve[top] ** 2, 1e-30)
        found[0, y, x] = min(max(positions[top] + offset, low), high)
        found[1, y, x] = high - low
        found[2, y, x] = max(1 - (total - peak) / (last * peak), 0) if total else 0
        found[3, y, x] = min(max(second**2 - foot**2, 0) / peak, 10)


@kernel
def _summit(curve: Array, positions: Array, top: int) -> float:
    """The vertex of a weighted parabola through the curve's logarithm, counted from `top`."""
    if len(curve) < 3 or curve[top] <= 0:
        return 0.0
    n = u1 = u2 = u3 = u4 = v0 = v1 = v2 = 0.0
    for z in range(len(curve)):
        ratio = max(curve[z] / curve[top], 0.01)
        w, u, v = ratio**4, positions[z] - positions[top], np.log(ratio)
        n, u1, u2, u3, u4 = n + w, u1 + w * u, u2 + w * u**2, u3 + w * u**3, u4 + w * u**4
        v0, v1, v2 = v0 + w * v, v1 + w * v * u, v2 + w * v * u**2
    uu, uq, qq = u2 - u1 * u1 / n, u3 - u1 * u2 / n, u4 - u2 * u2 / n
    vu, vq = v1 - u1 * v0 / n, v2 - u2 * v0 / n
    slope, curvature = qq * vu - uq * vq, uu * vq - uq * vu
    return -slope / (2 * curvature) if curvature < 0 else 0.0


def centre_unstained(
    curves: Array, grey: Array, positions: Array, noise: float
) -> tuple[Array, Array]:
    """Move the peak of an unstained cell to its focus. Returns the curves, and how far each moved.

    Such a cell has contrast in every plane: bright on one side of its focus, and dark on the other.
    Which side has more is chance, so it would flip between neighbouring patches, and between the
    frames of a film. Its focus is the centre of mass of its curve. Mere blur is told from this
    by leaving the patches' grey values alike in the first plane and the last.
    """
    around = partial(gaussian, sigma=CELL_SIGMA)
    top = curves.max(axis=2) + np.float32(1e-15)
    first, last = (grey[..., z] - gaussian(grey[..., z], 1.0) for z in (0, -1))
    likeness = around(first * last) / np.sqrt(around(first**2) * around(last**2) + 1e-30)
    share = np.interp(around(curves.min(axis=2) - noise) / around(top), CELL_FOOT, (0, 1))
    share *= np.interp(likeness, CELL_LIKENESS[::-1], (1, 0)) * (len(positions) > 3)
    share, moved = share.astype(np.float32), share > 0
    if not moved.any():
        return curves, share
    mass = np.square(np.square(curves / top[..., None])) * top[..., None]
    centre = around((mass * positions).sum(axis=2)) / (around(mass.sum(axis=2)) + 1e-30)
    bell = top[moved, None] * np.exp(-np.square(positions - centre[moved, None]).clip(max=20) / 4)
    curves = curves.copy()
    curves[moved] += share[moved, None] * (bell - curves[moved])
    return curves, share


@kernel
def pixel_heights(
    around: Array, plane: Array, own: Array, weight: Array, clearly: Array, unit: float
) -> Array:
    """Join the heights of the patches `around` each pixel with its `own`, by a `weight`.

    On one surface both are estimates of the same height, and their mean is better. A pixel has a
    surface of its own if it `clearly` left its patch's `plane`. One that barely did makes no spike.
    """
    height = np.empty_like(around)
    for y in range(len(around)):
        for x in range(around.shape[1]):
            offset = (own[y, x] - around[y, x]) / unit
            # At a jump the patches' heights make a ramp, on which no pixel lies.
            on_ramp = abs(around[y, x] - plane[y, x]) > abs(own[y, x] - plane[y, x]) + unit
            apart = (clearly[y, x] | on_ramp) & (abs(offset) > 1)
            share = 1.0 if apart else 0.5 / (1 + offset**4)
            height[y, x] = around[y, x] + weight[y, x] * share * (own[y, x] - around[y, x])
    return height


def signal_share(grey: Array, energy: Array, noise: NoiseModel) -> Array:
    """From 0 to 1, how clearly the detail stands out from noise. All three maps are `coarse`."""
    ratio = gaussian(energy, SIGNAL_SIGMA / _STEP) / noise.variance(gaussian(grey, 1.0))
    excess = np.maximum(ratio - SIGNAL_TO_NOISE[0], 0)
    return excess / (excess + SIGNAL_TO_NOISE[1])


def coarse(values: Array) -> Array:
    """The means of a window's pixels, on the grid of the confidence."""
    return block_means(values, _STEP)


def coarse_from_patches(values: Array, window: Window, side: int) -> Array:
    """The patches' values, on the `coarse` grid of a window."""
    return interpolate_blocks(values, window.binned(_STEP), side // _STEP)


def at_pixels(values: Array, shape: tuple[int, ...]) -> Array:
    """The inverse of `coarse`."""
    return interpolate_blocks(values, Window.whole(shape), _STEP)


def consistency(height: Array, own_height: Array, energy: Array, second_peak: Array) -> Array:
    """A `coarse` product of factors from 0 to 1, one for each way in which a height goes wrong.

    Parameters
    ----------
    height, own_height
        Per pixel, in `Peaks.unit`: the height, and that of the pixel's own sharpest plane.
    energy, second_peak
        Coarse: the squared detail, and `Peaks.second_peak`.
    """
    moments = coarse(height), coarse(np.square(height))
    # The exact place of a jump is never known.
    steady = 1 / (1 + local_variance(moments[0], PIXEL_SIGMA / _STEP, moments[1]))
    # On a diffraction fringe, the pixels around are sharpest elsewhere.
    agreed = gaussian(
        coarse(_falling(np.square(own_height - height), SAME_SURFACE)), AGREEMENT_SIGMA / _STEP
    )
    # Near another surface, a pixel with little detail or a second peak may have the wrong one.
    width, variance = NEAR_A_JUMP
    isolated = _falling(local_variance(moments[0], width / _STEP, moments[1]), variance)
    contrast = gaussian(energy, PIXEL_SIGMA / _STEP) / (
        gaussian(energy, width / _STEP) + np.float32(1e-20)
    )
    own = (1 - _falling(contrast, LOW_TEXTURE)) * _falling(second_peak, SECOND_PEAK[0])
    return steady * agreed * (own + isolated * (1 - own)) * _falling(second_peak, SECOND_PEAK[1])


def _falling(value: Array, half: float) -> Array:
    """1 for a value of 0, and one half for a value of `half`."""
    falling = np.square(value)
    falling += np.float32(half**2)
    return np.divide(np.float32(half**2), falling, out=falling)
