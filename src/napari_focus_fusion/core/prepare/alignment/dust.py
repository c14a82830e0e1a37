"""Marks of the camera, which stay in place while the specimen moves."""

from collections.abc import Sequence

import cv2
import numpy as np

from ...base.arrays import Array
from .pyramid import Level, Pyramid, detail

_STEADY = 4.0
"""A mark has this many times more energy than what changes there from plane to plane."""

_ABOVE_NOISE = 4.0
_MOST_DUST = 0.15
"""More than this share of a level is not dust, but a specimen that keeps still."""


def find_dust(samples: Sequence[Pyramid]) -> list[Array]:
    """For each level, mark where planes from all over the stack show the very same spot.

    The specimen blurs or moves along the stack. Dust on the sensor does neither, and would
    vote for no motion.
    """
    details = np.array([detail(pyramid.levels[-1].values, 2) for pyramid in samples])
    common = np.median(details, axis=0)
    shared = cv2.GaussianBlur(common**2, (0, 0), 1.5)
    changing = cv2.GaussianBlur(np.mean((details - common) ** 2, axis=0), (0, 0), 1.5)
    marks = (shared > _STEADY * changing) & (shared > _ABOVE_NOISE * np.median(shared))
    cover = cv2.dilate(marks.astype(np.float32), np.ones((5, 5), np.uint8))
    masks: list[Array] = []
    for _ in samples[0].levels:
        mask = cover > 0.2
        masks.insert(0, mask & (mask.mean() < _MOST_DUST))
        cover = cv2.pyrDown(cover)
    return masks


def without(pyramid: Pyramid, masks: Sequence[Array]) -> Pyramid:
    """The same pyramid with no data under each level's mask."""
    levels = [
        Level(np.where(mask, np.float32(np.nan), level.values), level.step) if mask.any() else level
        for level, mask in zip(pyramid.levels, masks, strict=True)
    ]
    return pyramid._replace(levels=levels)
