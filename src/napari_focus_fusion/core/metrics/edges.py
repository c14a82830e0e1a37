"""Edges that a fusion invented, and detail that it kept. Neither needs a true image.

Both look at d = |LoG| with σ = 0.8 px, in grey. The *ceiling* at a pixel is the largest d of any
source in the 3 × 3 around it: no edge that was recorded there is stronger.
"""

from functools import partial, reduce
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..base.arrays import Array
from ..base.run import Run
from .inputs import Levels, finite_range
from .tiling import Quality, gaussian_taps, local_map, map_tiles, mean, silent, smooth

BORDER = 4
_EDGE_SIGMA = 0.8
_POOL_SIGMA = 3.0
_EDGE_RADIUS = 3
_POOL_RADIUS = 12
_DETAILED_SHARE = 0.3
_STRONG_SHARE = 0.01
# As a part of the fused image's range. Anything weaker is rounding.
_FAINTEST = 1e-6

_BELL = gaussian_taps(2 * _EDGE_RADIUS + 1, _EDGE_SIGMA)
_SQUARES = np.arange(-_EDGE_RADIUS, _EDGE_RADIUS + 1) ** 2
EDGE_TAPS = _BELL, _BELL * (_SQUARES - _BELL @ _SQUARES) / _EDGE_SIGMA**4
"""A Gaussian and its second derivative, which sums to 0 so that brightness is no edge."""
POOL_TAPS = gaussian_taps(2 * _POOL_RADIUS + 1, _POOL_SIGMA)


def false_edges(levels: Levels, run: Run) -> Quality:
    """Of a thousand pixels, how many have a d above 1.5 × ceiling + 0.5 × the ceiling's median.

    A border of 4 px is left out. The map is 1 at those pixels, and 0 elsewhere.
    """
    fused, ceiling, _ = _edges(levels, run)
    bound = 1.5 * ceiling + (0.5 * np.median(ceiling) + _FAINTEST)
    inside = (slice(BORDER, -BORDER),) * 2
    local = np.zeros(levels.shape, np.float32)
    local[inside] = fused[inside] > bound[inside]
    return Quality(1000 * mean(local[inside]), local)


def detail_kept(levels: Levels, run: Run, share: float = _DETAILED_SHARE) -> Quality:
    """The mean of min(1, √(G(min(d, ceiling)²) / E)) over the 30% of pixels with the largest E.

    G is a Gaussian of σ = 3 px, and E the largest G(d²) of any source. The ceiling keeps false
    edges from counting as detail. The map covers all pixels, and is 1 where no source has detail.
    """
    fused, ceiling, energy = _edges(levels, run)

    def kept(fused: Array, ceiling: Array, energy: Array) -> Array:
        ratio = (_energy(np.minimum(fused, ceiling)) + _FAINTEST**2) / (energy + _FAINTEST**2)
        return np.sqrt(np.minimum(ratio, 1))

    local = local_map(kept, [fused, ceiling, energy], _POOL_RADIUS, silent(run))
    detailed = (energy >= np.quantile(energy, 1 - share)) & (energy > _FAINTEST**2)
    return Quality(mean(local[detailed]) if detailed.any() else 1.0, local)


def strong_detail(levels: Levels, run: Run) -> Quality:
    """`detail_kept` over the 1% of pixels with the largest E.

    On a sparse specimen most of the 30% is noise, so that erasing the specimen costs less there
    than averaging the noise away does.
    """
    return detail_kept(levels, run, _STRONG_SHARE)


class _Edges(NamedTuple):
    """The fused image's d, the ceiling and E, with the fused image's range as the unit."""

    fused: Array
    ceiling: Array
    energy: Array


# The three scores share one pass over the sources.
_measured: "WeakKeyDictionary[Levels, _Edges]" = WeakKeyDictionary()


def _edges(levels: Levels, run: Run) -> _Edges:
    if levels in _measured:
        return _measured[levels]
    picture = levels.stored(None)
    low, high = finite_range([picture], run)
    strength = partial(_strength, low, high - low or 1.0)

    def of_tile(source: Array, fused: Array) -> Array:
        d = strength(source, fused)
        return np.array([_widened(d), _energy(d)], np.float32)

    most = np.zeros((2, *levels.shape), np.float32)
    for z, part in enumerate(run.split(*[1] * levels.count)):
        pictures = [levels.stored(z), picture]
        for key, tile in map_tiles(of_tile, pictures, _EDGE_RADIUS + _POOL_RADIUS, part):
            np.maximum(most[:, *key], tile, out=most[:, *key])
    _measured[levels] = _Edges(local_map(strength, [picture] * 2, _EDGE_RADIUS, silent(run)), *most)
    return _measured[levels]


def grey_of(low: float, span: float, picture: Array, fused: Array) -> Array:
    """The mean of the colours, from `low` in units of `span`. Missing pixels are the fused ones."""
    if picture.dtype.kind == "f":
        picture = np.where(np.isfinite(picture), picture, np.where(np.isfinite(fused), fused, low))
    # NumPy's mean along so short an axis would take longer than the filters.
    colours = [picture[..., k].astype(np.float64) for k in range(picture.shape[2])]
    return (reduce(np.add, colours) / len(colours) - low) / span


def _strength(low: float, span: float, picture: Array, fused: Array) -> Array:
    grey, (bell, bend) = grey_of(low, span, picture, fused), EDGE_TAPS
    return np.abs(smooth(grey, bell, "mirror", bend) + smooth(grey, bend, "mirror", bell))


def _widened(strength: Array) -> Array:
    import cv2

    return cv2.dilate(strength, np.ones((3, 3), np.uint8))


def _energy(strength: Array) -> Array:
    return smooth(strength**2, POOL_TAPS, "mirror")
