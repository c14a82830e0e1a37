"""From strokes that were painted on a stack's planes to examples for `train_dictionary`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..base.run import Run
from ..base.window import Window, bounding_box

THIS, NOT_THIS = 1, 2

# Coarse patches reach this far beyond the stroke that they are centred on.
_MARGIN = 28


def stroke_crops(
    read: Callable[[int, Window], Array], strokes: Array, run: Run
) -> tuple[list[Any], list[Any]]:
    """A masked crop for each stroke of `THIS`, and for each of `NOT_THIS`, in (Z, Y, X) labels.

    `read` gives the (Y, X, S) pixels of a window of a plane.
    """
    from scipy import ndimage

    def of_plane(z: int) -> list[tuple[int, Any]]:
        if not strokes[z].any():
            return []
        painted = bounding_box(strokes[z] > 0).grown(_MARGIN, strokes[z].shape)
        crops = []
        for label in (THIS, NOT_THIS):
            parts, _ = ndimage.label(strokes[z][painted.slices] == label, np.ones((3, 3)))
            for number, (rows, columns) in enumerate(ndimage.find_objects(parts), 1):
                box = Window(rows.start, columns.start, rows.stop, columns.stop)
                box = box.grown(_MARGIN, painted.shape)
                pixels = read(z, box.shifted(painted.top, painted.left))
                bare = np.broadcast_to(parts[box.slices][..., None] != number, pixels.shape)
                crops.append((label, np.ma.masked_array(pixels, bare)))
        return crops

    found = [crop for crops in run.map(of_plane, range(len(strokes))) for crop in crops]
    return [c for label, c in found if label == THIS], [c for label, c in found if label != THIS]
