"""The default method's measure of focus: sparse codes of a plane's detail, sharpened per pixel.

With d the band-passed plane and v the variance that noise alone gives it:

1. CNNSR codes the patches of |d|. The energy a = ‖x‖₂², scaled so that noise gives a = v, is the
   evidence that a patch is in focus.
2. It is *pooled* near and far, as a power mean. The *context* c sums both, as far as they stand
   out from noise, so that faint texture adds up and an object's own plane outweighs its halo.
3. The squared mean m² of |d| around a pixel puts boundaries and thin objects in their place. It
   counts as far as it passes a threshold tv, and the codes support it. With a pooled near,
   focus = c + max(m² − tv, 0) · a / (a + v). So without codes no plane is preferred.

A taught dictionary then keeps of the focus only the share that shows the wanted texture.
"""

import math
from typing import NamedTuple

import numpy as np

from ...base import buffers
from ...base.arrays import Array, plain_floats
from ...base.jit import kernel
from ...base.window import BLOCK, PATCH, Window
from ...filters import (
    block_means,
    blur_row,
    gaussian,
    gaussian_reach,
    gaussian_taps,
    interpolate_blocks,
    neighbour_cells,
    widened,
)
from ...sparse.dictionary import Dictionary
from ...sparse.recognition import log_odds
from ...stack.planes import BinnedPlanes, Planes
from .constants import (
    FOCUS_FLOOR,
    FOCUS_TRACE,
    PIXEL_SIGMA,
    PIXEL_THRESHOLD,
    POOLS,
    TAUGHT_FLOOR,
    TAUGHT_ODDS,
)
from .survey import BAND_RADIUS, Coder, NoiseProfile, detail

_RMS_PER_MEAN = np.float32(np.pi / 2)  # Of the magnitude of noise, squared.
_LEAST_COVER = 0.01
_POOL_RADIUS = PATCH * (gaussian_reach(POOLS[-1][0]) + 1)
# Shares below e⁻⁴⁰ would make later products subnormal, and slow.
_LEAST_LOG_SHARE = -40


class Measurement(NamedTuple):
    """A window of one plane.

    Attributes
    ----------
    focus, grey, detail
        Per pixel. The focus is −1 where the plane has no data.
    covered
        Per patch: the share that has data, or None if all have.
    activity, brightness
        Per patch: the length of its code, and its mean grey value.
    """

    focus: Array
    grey: Array
    detail: Array
    covered: Array | None
    activity: Array
    brightness: Array


def measure_focus(
    planes: Planes, z: int, window: Window, code: Coder, profile: NoiseProfile
) -> Measurement:
    """Measure a window of one plane."""
    coded = window.grown(_POOL_RADIUS, planes.shape, snap=BLOCK)
    read = coded.grown(BAND_RADIUS, planes.shape)
    grey, valid = planes.read(z, read)
    band = detail(grey)
    if valid is not None:
        band *= valid
    band = plain_floats(band[coded.within(read)])
    activity = code(band)
    brightness = block_means(grey[coded.within(read)])
    variance = profile.band.variance(brightness)
    energy = np.square(activity) / np.float32(profile.code_gain)

    covered = None if valid is None else block_means(valid[coded.within(read)])
    pooled = _pooled(energy, covered)
    context = FOCUS_FLOOR * profile.typical + FOCUS_TRACE * pooled[-1]
    # The more planes there are, the higher noise reaches in one of them.
    chance = max(math.log10(planes.depth), 1)
    for (_, margin, weight), around, noise in zip(POOLS, pooled, _pooled(variance), strict=True):
        context += weight * np.maximum(around - (1 + margin * chance) * noise, 0)
    threshold = (PIXEL_THRESHOLD[0] + PIXEL_THRESHOLD[1] * math.log(planes.depth)) * variance
    support = pooled[0] / (pooled[0] + variance)

    inner = window.shifted(-coded.top, -coded.left)
    focus = buffers.empty(window.shape)
    _combine(
        band,
        gaussian_taps(PIXEL_SIGMA),
        inner.top,
        inner.left,
        widened(np.stack([threshold, support, context], axis=1), inner),
        *neighbour_cells(inner.top, inner.bottom, PATCH, len(context)),
        focus,
    )
    if valid is not None:
        np.copyto(focus, -1, where=~valid[window.within(read)])
    patches = inner.patches.slices
    return Measurement(
        focus,
        plain_floats(grey[window.within(read)]),
        plain_floats(band[inner.slices]),
        None if covered is None else covered[patches],
        activity[patches],
        brightness[patches],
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
    columns, zero = band.shape[1], np.float32(0)
    line, blurred = np.empty(columns + taps.size, np.float32), np.empty(columns, np.float32)
    for y in range(focus.shape[0]):
        blur_row(band, top + y, taps, line, blurred)
        local, upper, lower, row = blurred[left:], terms[above[y]], terms[below[y]], focus[y]
        down = share[y]
        for x in range(row.size):
            threshold = upper[0, x] + down * (lower[0, x] - upper[0, x])
            factor = upper[1, x] + down * (lower[1, x] - upper[1, x])
            base = upper[2, x] + down * (lower[2, x] - upper[2, x])
            row[x] = base + factor * max(_RMS_PER_MEAN * local[x] * local[x] - threshold, zero)


def wanted_share(planes: Planes, z: int, window: Window, dictionary: Dictionary) -> Array:
    """From 0 to 1, how far each of ``window.patches`` shows the wanted texture in plane `z`."""
    # The atoms know the texture at the size at which they saw it, whatever focus is binned by.
    source, side = planes.source if isinstance(planes, BinnedPlanes) else planes, planes.bin_side
    pixels = Window(*(PATCH * side * edge for edge in window.patches)).grown(0, source.shape)
    odds = block_means(log_odds(source, z, pixels, dictionary.scales()), side)
    # A logistic function would fall so soon that it pushed the peak away from the other layer.
    log_share = -np.square(np.maximum(TAUGHT_ODDS[0] - odds, 0) / TAUGHT_ODDS[1])
    return np.exp(np.maximum(log_share, _LEAST_LOG_SHARE), dtype=np.float64).astype(np.float32)


def weighted_by_teaching(
    plain: Measurement, planes: Planes, z: int, window: Window, dictionary: Dictionary, noise: float
) -> Measurement:
    """Keep the wanted share of each measure of a window."""
    around = window.grown(PATCH, planes.shape, snap=PATCH)
    inner = window.shifted(-around.top, -around.left)
    shares = wanted_share(planes, z, around, dictionary)
    focus = plain.focus * interpolate_blocks(shares, inner) + np.float32(TAUGHT_FLOOR * noise)
    np.copyto(focus, plain.focus, where=plain.focus < 0)
    activity = plain.activity * np.sqrt(shares[inner.patches.slices])
    return plain._replace(focus=focus, activity=activity)
