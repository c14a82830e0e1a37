"""Faults in the series of planes: one that is out of its place, and light that flickers.

Both are judged from a `Glance` at each plane. The distance between two planes is the root mean
square difference of their patterns, which no change of exposure affects.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array

FEWEST_PLANES = 5
_FEWEST_FOR_STRAYS = 8
_SAMPLES_PER_SIDE = 48
_JUMP = 2.5
"""A stray is this many times further from the planes around it than from those where it belongs,
and than a typical plane is from the next."""
_MOST_STRAYS = 0.25
_FLICKER = 0.03
_REVERSED = 1.7
"""Pictures further apart than this are negatives of each other, which no light makes them."""


class Glance(NamedTuple):
    """The mean and standard deviation of a plane, and samples of it with both taken out.

    The pattern of a flat plane is NaN, so that it resembles no other.
    """

    mean: float
    contrast: float
    pattern: Array

    @classmethod
    def at(cls, thumbnail: Array) -> "Glance":
        """Sum up a 2-D picture. Its missing pixels count as average ones."""
        known = np.isfinite(thumbnail)
        values = thumbnail[known].astype(np.float64)
        mean, contrast = (float(values.mean()), float(values.std())) if values.size else (0.0, 0.0)
        grid = tuple(slice(None, None, -(-side // _SAMPLES_PER_SIDE)) for side in thumbnail.shape)
        pattern = np.where(known[grid], thumbnail[grid] - mean, 0).ravel() / (contrast or np.nan)
        return cls(mean, contrast, pattern.astype(np.float16))

    def distance(self, other: "Glance") -> float:
        """From 0 for the same picture to about 1.4 for unrelated ones; infinite if one is flat."""
        apart = math.sqrt(np.square(self.pattern.astype(np.float32) - other.pattern).mean())
        return math.inf if math.isnan(apart) else apart


def find_strays(glances: Sequence[Glance]) -> dict[int, int]:
    """The planes that are out of sequence, each with the plane that it most resembles.

    To differ from its neighbours is not enough, since the one sharp plane of a coarse stack does
    that too. A stray also fits between two consecutive planes elsewhere, which can stand in for
    it. A set of planes with no order to speak of has no strays.
    """
    depth = len(glances)
    if depth < _FEWEST_FOR_STRAYS:
        return {}
    step = np.median([a.distance(b) for a, b in pairwise(glances)])
    suspects = {}
    for z, glance in enumerate(glances):
        first = min(max(z - 2, 0), depth - 5)
        around = sorted(glance.distance(glances[n]) for n in range(first, first + 5) if n != z)
        # The nearest of the four may be a stray too.
        if _JUMP * step < around[1] < np.inf:
            suspects[z] = around[1]
    if len(suspects) > _MOST_STRAYS * depth:
        return {}
    others, strays = [z for z in range(depth) if z not in suspects], {}
    steps = np.array([glances[a].distance(glances[b]) for a, b in pairwise(others)])
    roughest = np.quantile(steps[steps < np.inf], 0.95) if suspects else 0.0
    for z, away in suspects.items():
        distances = np.array([glances[z].distance(glances[other]) for other in others])
        if max(_JUMP * np.maximum(distances[1:], distances[:-1]).min(), roughest) < away:
            strays[z] = others[distances.argmin()]
    return strays


def find_flicker(glances: Sequence[Glance]) -> float:
    """The largest jump in brightness, as a part of it, if the light flickers; otherwise 0.

    A plane flickers if it is brighter than both its neighbours, or darker than both, by more than
    its picture changes otherwise. Brightness also peaks in a confocal stack, but gradually.
    """
    # A black plane is no flicker, and matching the exposure would not bring it back.
    usual = np.median([glance.contrast for glance in glances] or [0])
    lit = [glance for glance in glances if glance.contrast > usual / 10]
    if len(lit) < FEWEST_PLANES:
        return 0.0
    rises = np.diff([glance.mean for glance in lit])
    spikes = np.zeros(len(lit))
    for z in np.flatnonzero(rises[:-1] * rises[1:] < 0) + 1:
        spike, trio = np.abs(rises[z - 1 : z + 1]).min(), lit[z - 1 : z + 2]
        change = max(trio[1].distance(trio[0]), trio[1].distance(trio[2]))
        contrast, level = np.median([(each.contrast, abs(each.mean)) for each in trio], axis=0)
        if change < _REVERSED and spike > max(_FLICKER * level, change * contrast):
            spikes[z] = spike
    beyond = np.pad(np.abs(rises), 2)
    sudden = spikes > 2 * np.maximum(beyond[:-3], beyond[3:])
    sudden[1:] |= (spikes[1:] > 0) & (spikes[:-1] > 0)
    if not sudden.any():
        return 0.0
    means = np.abs([glance.mean for glance in lit])
    return float(np.max(np.abs(rises) / np.maximum(np.maximum(means[1:], means[:-1]), 1e-30)))
