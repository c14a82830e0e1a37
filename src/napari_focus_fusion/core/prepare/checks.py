"""Quick looks at a stack for what would spoil its fusion, and the warnings that name it."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ..base.arrays import working_dtype
from ..base.errors import FusionWarning
from ..base.run import Run
from ..base.window import Window
from ..filters import block_means
from ..stack.planes import sample_planes
from ..stack.reading import StoredStack
from .ranges import ChannelRange
from .sequence import FEWEST_PLANES, Glance

_GLANCED_SIDE = 1024
# A glance averages squares of this many pixels, out of at most 192 to a side.
_BIN, _MOST_SAMPLES = 4, 192
_MOST_NAMED = 12
_FEW = 20
_UNRELATED = 1.2
_FAR = 1e30


def glance_at(
    stored: StoredStack, planes: Sequence[int], channel: int, limits: ChannelRange, run: Run
) -> list[Glance]:
    """A glance at the middle of each plane, or none if they can show no order.

    That is so if they are too few, or if noise makes even neighbours look unrelated.
    """
    if len(planes) < FEWEST_PLANES:
        return []
    side = min(max(max(stored.whole.shape) // 2, _GLANCED_SIDE), stored.piece_side)
    middle = _middle(stored, side)
    step = -(-max(middle.shape) // _MOST_SAMPLES)

    def glance(z: int) -> Glance:
        samples = stored.read(z, middle)[::step, ::step, channel, _green(stored)]
        side = _BIN if max(samples.shape) > 128 else _BIN // 2
        if working_dtype(samples.dtype) is np.float32:
            return Glance.at(block_means(samples, side))
        # The means are float32, in which a large offset would swallow the picture.
        span = limits.span or 1.0
        seen = Glance.at(block_means(((samples - limits.low) / span).clip(-_FAR, _FAR), side))
        return seen._replace(mean=seen.mean + limits.low / span)

    if len(planes) > _FEW:
        pairs = [planes[n : n + 2] for n in sample_planes(len(planes) - 1)]
        if all(_UNRELATED < glance(a).distance(glance(b)) < math.inf for a, b in pairs):
            return []
    return list(run.map(glance, planes))


def stray_warnings(strays: Mapping[int, int]) -> tuple[FusionWarning, ...]:
    """A warning for planes that are out of sequence, given the plane that each resembles."""
    if not strays:
        return ()
    names = [f"plane {z} (it looks like number {like})" for z, like in strays.items()]
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED} more"]
    text = (
        f"Out of sequence, counting from 0: {', '.join(names)}. Such planes would give false "
        "heights, so they were left out. To use them, put the planes in order of focus."
    )
    return (FusionWarning(text),)


def _middle(stored: StoredStack, side: int) -> Window:
    rows, columns = stored.whole.shape
    top, left = (max(size - side, 0) // 2 for size in (rows, columns))
    return Window(top, left, rows - top, columns - left)


def _green(stored: StoredStack) -> int:
    return 1 if stored.layout.size("S") >= 3 else 0
