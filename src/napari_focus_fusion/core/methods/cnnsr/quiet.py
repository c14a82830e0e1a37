"""Choosing among planes that differ only by noise."""

import numpy as np

from ...base.arrays import Array
from ...base.run import Run
from ...base.window import Window
from ...filters import gaussian
from ...prepare.noise import NoiseModel
from ...stack.planes import Planes, planes_in

# Below this noise, as a part of the stack's range, a tidy index map is worth more.
_HEAVY_NOISE = 0.02
_COMPARE_SIGMA = 3.0
_MOST_DIFFERENCE = 1.5


def is_heavy(noise: NoiseModel) -> bool:
    """Whether `quietest_planes` can change anything."""
    return bool(noise.variances.max() >= _HEAVY_NOISE**2)


def quietest_planes(
    planes: Planes,
    index: Array,
    guide: Array,
    specimen: Array,
    noise: NoiseModel,
    window: Window,
    run: Run,
) -> Array:
    """In heavy noise, take the middle value of the chosen plane and its two neighbours.

    This holds only on the `specimen`, and where both neighbours differ from the chosen plane by
    no more than noise, so they are as sharp as it is. The median of three has less than half
    their variance, and is still a recorded value.
    """
    if planes.depth < 3:
        return index
    variance = noise.variance(gaussian(guide, _COMPARE_SIGMA))
    eligible = specimen & (variance >= _HEAVY_NOISE**2) & (index > 0) & (index < planes.depth - 1)
    if not eligible.any():
        return index
    trio = np.full((3, *index.shape), np.nan, np.float32)

    def collect(z: int) -> None:
        grey, valid = planes.read(z, window)
        for values, chosen in zip(trio, (z + 1, z, z - 1), strict=True):
            wanted = index == chosen
            np.copyto(values, grey, where=wanted if valid is None else wanted & valid)

    around = {z + step for z in planes_in(index) for step in (-1, 0, 1)}
    for _ in run.map(collect, sorted(around.intersection(range(planes.depth)))):
        pass
    before, own, after = trio
    for neighbour in (before, after):
        difference = gaussian((neighbour - own) ** 2, _COMPARE_SIGMA)
        eligible &= difference < _MOST_DIFFERENCE * 2 * variance
    earlier = eligible & ((before - own) * (before - after) < 0)
    later = eligible & ((after - own) * (after - before) < 0)
    return index + later - earlier
