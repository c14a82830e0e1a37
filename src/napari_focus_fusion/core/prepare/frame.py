"""What the transforms of a stack amount to: how far it moves, and what all its planes cover."""

from collections.abc import Sequence

import numpy as np

from ..base.arrays import Array
from ..base.errors import FusionError, Setting
from ..base.window import Window

_ROUNDING = 1e-6


def describe_motion(stacks: Sequence[Array], shape: tuple[int, int]) -> str:
    """Name the kinds and the extent of the motion in the (Z, 3, 3) transforms of some stacks."""
    distance = max(travel(transforms, shape) for transforms in stacks)
    linear = np.concatenate([each[:, :2, :2] @ np.linalg.inv(each[0, :2, :2]) for each in stacks])
    a, b, c, d = linear.reshape(-1, 4).T
    amounts = {
        "magnification": np.ptp(np.sqrt(np.abs(a * d - b * c))),
        "rotation": np.ptp(np.arctan2(c - b, a + d)),
        "shear": np.hypot(a - d, b + c).max() / 2,
    }
    least = 0.05 * distance / (np.hypot(*shape) / 2)
    *others, last = ["shift", *(name for name, amount in amounts.items() if amount > least)]
    kinds = f"{', '.join(others)} and {last}" if others else last
    return f"{kinds}, up to {distance:.{int(distance < 9.95)}f} px"


def travel(transforms: Array, shape: tuple[int, int]) -> float:
    """How far a corner of the output moves between the two planes that differ most."""
    corners = np.array([(y, x, 1) for y in (0, shape[0]) for x in (0, shape[1])])
    places = np.linalg.inv(transforms)[:, :2] @ corners.T
    farthest = np.linalg.norm(places - places[0], axis=1).max(axis=1).argmax()
    return float(np.linalg.norm(places - places[farthest], axis=1).max())


def common_window(transforms: Array, shape: tuple[int, int]) -> Window:
    """The rectangle of the frame that lies inside all planes, given (..., 3, 3) transforms."""
    corners = np.array([(y - 0.5, x - 0.5, 1) for y in (0, shape[0]) for x in (0, shape[1])])
    # Of a plane's four corners, the middle two along an axis bound what it covers from end to end.
    places = np.sort(transforms.reshape(-1, 3, 3)[:, :2] @ corners.T)
    start = np.maximum(np.ceil(places[..., 1].max(axis=0) + _ROUNDING), 0)
    stop = np.minimum(np.ceil(places[..., 2].min(axis=0) - _ROUNDING), shape)
    if (stop <= start).any():
        raise FusionError(
            "The planes drift so far that no part of the picture lies in all of them. Use ",
            Setting("crop", False),
            ", or fuse fewer planes.",
        )
    return Window(*map(int, (*start, *stop)))


def into_window(transforms: Array, window: Window) -> Array:
    """The same transforms, to an output that starts at the window's corner."""
    moved = np.array(transforms)
    moved[..., :2, 2] -= (window.top, window.left)
    return moved
