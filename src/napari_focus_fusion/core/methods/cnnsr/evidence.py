"""The default method's measure of focus: sparse codes of a plane's detail, sharpened per pixel.

With d the band-passed plane and v the variance that noise alone gives it:

1. CNNSR codes the patches of |d|. The energy a = ‖x‖₂², scaled so that noise gives a = v, is the
   evidence that a patch is in focus.
2. It is *pooled* near and far, as a power mean. The *context* c sums both, as far as they stand
   out from noise, so that faint texture adds up and an object's own plane outweighs its halo.
3. The energy d² around a pixel puts boundaries and thin objects in their place. It counts as far
   as it passes a threshold tv, and the codes support it: focus = c + max(d² − tv, 0) · a / (a + v),
   with a pooled near. So without codes no plane is preferred.
"""

import math
from typing import NamedTuple

import numpy as np

from ...base.arrays import Array, plain_floats
from ...base.jit import kernel
from ...base.window import BLOCK, PATCH, Window
from ...filters import (
    block_means,
    blur_row,
    gaussian,
    gaussian_reach,
    gaussian_taps,
    neighbour_cells,
    widened,
)
from ...stack.planes import Planes
from .detail import BAND_REACH, Coder, NoiseProfile, detail

POOLS = ((1.0, 0.3, 0.16), (2.5, 0.12, 0.07))
"""For each pool: its width in patches, its threshold in units of v, its weight in the context."""
_PIXEL_SIGMA = 1.3
_STRIP = 32
# The context of a plane in which nothing stands out, so that it still beats a blank plane.
_LEAST_COVER = 0.01
_CONTEXT_FLOOR = 0.08
_CONTEXT_TRACE = 0.002
_POOL_REACH = PATCH * (gaussian_reach(POOLS[-1][0]) + 1)


class Measurement(NamedTuple):
    """A window of one plane.

    Attributes
    ----------
    focus, grey, detail
        Per pixel. The focus is −1 where the plane has no data.
    activity
        The length of the code of each of the window's patches.
    excess
        The energy of each patch's code beyond that of noise.
    pooled
        The energy of the codes around each patch, for each of the `POOLS`, as if the noise were
        the same at every brightness.
    extremes
        The brightness of the darkest and of the brightest patch in and around the window.
    """

    focus: Array
    grey: Array
    detail: Array
    activity: Array
    excess: Array
    pooled: list[Array]
    extremes: tuple[float, float]


def measure_focus(
    planes: Planes, z: int, window: Window, code: Coder, profile: NoiseProfile
) -> Measurement:
    """Measure a window of one plane."""
    coded = window.grown(_POOL_REACH, planes.shape, snap=BLOCK)
    read = coded.grown(BAND_REACH, planes.shape)
    grey, valid = planes.read(z, read)
    band = detail(grey)
    if valid is not None:
        band *= valid
    band = plain_floats(band[coded.within(read)])
    activity = code(band)
    brightness = block_means(grey[coded.within(read)])
    variance = profile.band.variance(brightness)
    energy = np.square(activity) / np.float32(profile.code_gain)

    pooled = _pooled(energy, None if valid is None else block_means(valid[coded.within(read)]))
    context = _CONTEXT_FLOOR * profile.typical + _CONTEXT_TRACE * pooled[-1]
    # The more planes there are, the higher noise reaches in one of them.
    chance, levelled = max(math.log(planes.depth) / 2.3, 1), []
    for (_, margin, weight), around, noise in zip(POOLS, pooled, _pooled(variance), strict=True):
        levelled.append(np.maximum(around - noise + profile.typical, 0) * (around > 0))
        context += weight * np.maximum(around - (1 + margin * chance) * noise, 0)
    threshold = (2 + 0.9 * math.log(planes.depth)) * variance
    support = pooled[0] / (pooled[0] + variance)

    inner = window.shifted(-coded.top, -coded.left)
    focus = np.empty(window.shape, np.float32)
    _combine(
        band,
        gaussian_taps(_PIXEL_SIGMA),
        inner.top,
        inner.left,
        widened(np.stack([threshold, support, context], axis=1), inner),
        *neighbour_cells(inner.top, inner.bottom, PATCH, len(context)),
        focus,
    )
    if valid is not None:
        focus[~valid[window.within(read)]] = -1
    patches = inner.patches.slices
    return Measurement(
        focus,
        plain_floats(grey[window.within(read)]),
        plain_floats(band[inner.slices]),
        activity[patches],
        np.maximum(energy - np.float32(1.5) * variance, 0)[patches],
        [around[patches] for around in levelled],
        (float(brightness.min()), float(brightness.max())),
    )


def _pooled(energy: Array, covered: Array | None = None) -> list[Array]:
    """Sixth roots are averaged, or one bright object would rule over dim texture far around it.

    Patches count as far as they are `covered` with data, so a plane is no blunter near its edge.
    """
    root = np.cbrt(np.sqrt(energy if covered is None else energy * covered**5))
    means = [gaussian(root, sigma) for sigma, _, _ in POOLS]
    if covered is not None:
        for mean, (sigma, _, _) in zip(means, POOLS, strict=True):
            mean /= np.maximum(1 - gaussian(1 - covered, sigma), _LEAST_COVER)
    return [np.square(mean * mean * mean) for mean in means]


@kernel
def _combine(
    band: Array,
    taps: Array,
    top: int,
    left: int,
    terms: Array,
    above: Array,
    below: Array,
    share: Array,
    focus: Array,
) -> None:
    """Step 3, a row at a time. `terms` are tv, a / (a + v) and c, already `widened`."""
    reach, columns = taps.size // 2, band.shape[1]
    line, blurred = np.empty(columns + taps.size, np.float32), np.empty(columns, np.float32)
    squares = np.empty((_STRIP + 2 * reach, columns), np.float32)
    first = stop = 0
    for y in range(focus.shape[0]):
        if y % _STRIP == 0:  # A strip of d² stays in the cache, which a whole plane does not.
            first, stop = max(top + y - reach, 0), min(top + y + _STRIP + reach, len(band))
            for n in range(stop - first):
                source, target = band[first + n], squares[n]
                for x in range(columns):
                    target[x] = source[x] * source[x]
        blur_row(squares[: stop - first], top + y - first, taps, line, blurred)
        local, upper, lower, row = blurred[left:], terms[above[y]], terms[below[y]], focus[y]
        down = share[y]
        for x in range(row.size):
            threshold = upper[0, x] + down * (lower[0, x] - upper[0, x])
            factor = upper[1, x] + down * (lower[1, x] - upper[1, x])
            base = upper[2, x] + down * (lower[2, x] - upper[2, x])
            row[x] = base + factor * max(local[x] - threshold, np.float32(0))
