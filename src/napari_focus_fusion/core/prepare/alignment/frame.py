"""Where the output lies among the aligned planes."""

import numpy as np

from ...base.arrays import Array
from ...base.errors import FusionError, Setting
from ...base.window import Window

# Less change of magnification than this leaves no rim worth cropping.
_BREATHING = 0.005
_ROUNDING = 1e-6


def in_narrowest_view(transforms: Array) -> Array:
    """Make the most magnified plane the frame, so that the others cover its rim too."""
    scales = np.sqrt(np.abs(np.linalg.det(transforms)))
    narrowest = int(scales.argmin())
    if scales[narrowest] > 1 - _BREATHING:
        return transforms
    moved = np.linalg.inv(transforms[narrowest]) @ transforms
    moved[narrowest], moved[:, 2] = np.eye(3), (0, 0, 1)
    return moved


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
