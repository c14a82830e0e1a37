"""What is decided about the pixels of a window."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ..base.arrays import Array
from ..base.run import Run


@dataclass(frozen=True)
class Decision:
    """The maps of one window, all of its shape.

    Attributes
    ----------
    index
        The chosen plane, uint16.
    height
        The plane of best focus, float32 and finer than one plane.
    confidence
        Float32, from 0 (no plane stands out) to 1.
    stages
        The plane that each earlier step had chosen, by the step's name, in order.
    guide
        Grey values of the chosen planes, for a method that refines along their edges.
    rivalry
        From 0 to 1, how strong a peak of focus there is in another plane.
    extremes
        (Z, 2), the lowest and highest brightness of each plane around here. A method that
        settles on planes which it did not measure as best gives them, so that blank planes
        can be passed over.
    judge
        Makes the final confidence of a settled decision, if that is work which may be spared.
    """

    index: Array
    height: Array
    confidence: Array
    stages: Mapping[str, Array] = field(default_factory=dict)
    guide: Array | None = None
    extremes: Array | None = None
    rivalry: Array | None = None
    judge: Callable[[Run], Array] | None = None
