"""Strokes that copy pixels, from an aligned plane or from another result, with a soft edge."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array, cast_like, working_dtype
from ..base.run import Run
from ..base.window import Window
from ..stack.axes import Position, rearranged
from .job import FusionJob


class Picture(NamedTuple):
    """A result's image, and the plane of each of its pixels."""

    image: Array
    planes: Array


class Brush(NamedTuple):
    """What a stroke copies, and over how many pixels from its edge it fades in."""

    donor: int | Picture
    feather: int


def upright(job: FusionJob, maps: Array, position: Position) -> Array:
    """A position's map as a (Y, X) view."""
    layout = job.layout
    flat = maps[layout.key(layout.map_axes, position, Window.whole(layout.plane_shape))]
    return rearranged(flat, (a for a in layout.map_axes if a in "YX"), "YX")


def clone(
    job: FusionJob,
    position: Position,
    window: Window,
    labels: Array,
    brushes: Mapping[int, Brush],
    beneath: Picture,
    run: Run,
) -> Picture:
    """A window of `beneath`, with the strokes that a position's (Y, X) `labels` name on top.

    Notes
    -----
    Let mₖ be the mask of brush k, and m the union of all. With a blur Bₖ that reaches as far as
    the brush's feather, donor k gets the weight

        wₖ = Bₖmₖ / Σⱼ Bⱼmⱼ · max(2 Bₖm − 1, 0)    inside m, and 0 outside.

    The first factor cross-fades strokes that touch, so that no seam of the old picture shows
    between them. The second fades from 0 at the rim to 1 a feather inside. A pixel in which one
    weight is 1 is copied bit for bit.
    """
    layout = job.layout
    around = window.grown(max(brush.feather for brush in brushes.values()), layout.plane_shape)
    near, inner = labels[around.slices], window.within(around)
    painted = near >= min(brushes)
    present = np.unique(near[painted]).tolist()
    image = beneath.image[layout.image_key(position, window)].copy()
    planes = upright(job, beneath.planes, position)[window.slices].copy()
    if not painted[inner].any():
        return Picture(image, planes)
    shares = {k: _blurred(near == k, brushes[k].feather)[inner] for k in present}
    total = np.where(painted[inner], sum(shares.values()), np.inf)
    feathers = {brushes[k].feather for k in present}
    cover = {f: np.maximum(2 * _blurred(painted, f)[inner] - 1, 0) for f in feathers}

    work, mixed = working_dtype(image.dtype), np.zeros(window.shape)
    change, copies = np.zeros(image.shape, work), []
    for label in present:
        donor, feather = brushes[label]
        weight = shares[label] / total * cover[feather]
        if not weight.any():
            continue
        pixels, numbers, inside = _read(job, donor, position, window, run)
        weight *= inside
        np.copyto(planes, numbers, "unsafe", where=(near[inner] == label) & (weight >= 0.5))
        spread = layout.arranged(weight, layout.image_axes)
        with np.errstate(invalid="ignore"):
            change += np.where(spread > 0, spread * (pixels.astype(work) - image), 0)
        copies.append((pixels, spread == 1))
        mixed += weight
    where = layout.arranged(mixed > 0, layout.image_axes) & np.isfinite(change)
    np.copyto(image, cast_like(image + change, image.dtype), where=where)
    for pixels, whole in copies:
        np.copyto(image, pixels, where=whole)
    return Picture(image, planes)


def _read(
    job: FusionJob, donor: int | Picture, position: Position, window: Window, run: Run
) -> tuple[Array, Array | int, Array | bool]:
    """A donor's pixels as the image lays them out, their planes, and where it has any."""
    layout = job.layout
    if isinstance(donor, Picture):
        planes = upright(job, donor.planes, position)[window.slices]
        return donor.image[layout.image_key(position, window)], planes, True
    stack, channels = layout.stack_of(position), layout.channels_of(position)
    pixels, inside = job.corrected_plane(stack, channels, donor, window, run)
    return layout.arranged(pixels, layout.image_axes), donor, True if inside is None else inside


def _blurred(mask: Array, reach: int) -> Array:
    """A tent filter. Its sums are whole numbers, so no pixel depends on the window."""
    import cv2

    side = reach // 2 * 2 + 1
    sums: Array = mask.astype(np.float64)
    for _ in range(2):
        sums = cv2.boxFilter(sums, -1, (side, side), normalize=False, borderType=cv2.BORDER_REFLECT)
    return sums / side**4
