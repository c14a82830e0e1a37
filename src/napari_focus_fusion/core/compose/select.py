"""Composing by selection: each pixel is copied from the plane that the index map names."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..base.run import Run
from ..base.window import Window, bounding_box
from ..stack.planes import planes_in
from ..stack.reading import CorrectedStack
from .base import Blend, Selection


class Select(Blend):
    """Every pixel is an input pixel, bit for bit."""

    def compose(
        self, stack: CorrectedStack, constants: Any, selection: Selection, run: Run
    ) -> tuple[Array, Array]:
        """Copy the chosen pixels."""
        return select(stack, selection, run)


def select(stack: CorrectedStack, selection: Selection, run: Run) -> tuple[Array, Array]:
    """Copy the pixels that a selection names.

    A pixel that lies outside its aligned plane comes from the nearest of the planes that
    has it. In an automatic selection, so does one that is NaN or infinite.

    Returns
    -------
    image : (Y, X, C, S) array
    index : (Y, X) array
        The planes that were really used.
    """
    index, window = _within_planes(stack, selection), selection.window
    image = np.empty(window.shape + stack.sample_shape, stack.dtype)
    defects = np.zeros(window.shape, np.uint16)

    def copy_from(z: int) -> None:
        box = bounding_box(wanted := index == z)
        wanted = wanted[box.slices]
        pixels, inside = stack.read(z, box.shifted(window.top, window.left), wanted)
        _copy_pixels(image[box.slices], pixels, wanted)
        if (flaws := _flaws(pixels, inside, selection.automatic)).any():
            np.copyto(defects[box.slices], flaws, where=wanted)

    copying, mending = run.split(9, 1)
    list(copying.map(copy_from, planes_in(index)))
    if defects.any():
        index = index.copy()
        _mend(stack, image, index, defects, window, selection.planes, mending, selection.automatic)
    return image, index


def _copy_pixels(target: Array, pixels: Array, wanted: Array) -> None:
    """Copy the `wanted` ones of (Y, X, C, S) pixels."""
    if pixels.dtype == target.dtype and pixels.strides[-1] == pixels.itemsize:
        # As one item, a pixel's colours are copied three times as fast.
        colours = np.dtype((np.void, pixels.shape[-1] * pixels.itemsize))
        target, pixels = target.view(colours), pixels.view(colours)
    for channel, sample in np.ndindex(pixels.shape[2:]):
        np.copyto(target[..., channel, sample], pixels[..., channel, sample], where=wanted)


def _within_planes(stack: CorrectedStack, selection: Selection) -> Array:
    """The index map, with the nearest plane that covers a pixel wherever its own does not.

    Towards the rim the picture then blurs plane by plane. The sharpest of the planes that are
    left there would be a matter of chance, and leave a ragged band.
    """
    index, window = selection.index, selection.window
    if not any(map(stack.corrections.moves, range(stack.depth))):
        return index
    outside = np.zeros(window.shape, bool)
    for z in filter(stack.corrections.moves, planes_in(index)):
        if (inside := stack.covers(z, window)) is not None:
            outside |= (index == z) & ~inside
    if not outside.any():
        return index
    at = np.nonzero(outside)
    places = np.arange(stack.depth, dtype=float)
    places[list(selection.planes)] = selection.heights
    named, index = places[index[at]], index.copy()
    nearest = np.full(len(named), np.inf)
    for z in selection.planes:
        inside, distance = stack.covers(z, window), np.abs(named - places[z])
        better = (distance < nearest) & (True if inside is None else inside[at])
        nearest[better], index[at[0][better], at[1][better]] = distance[better], z
    return index


def _flaws(pixels: Array, inside: Array | None, want_finite: bool) -> Array:
    """How many samples each (..., C, S) pixel lacks. It may be one number for all."""
    flaws = np.zeros((), np.uint16)
    if want_finite and pixels.dtype.kind == "f":
        flaws = np.sum(~np.isfinite(pixels), axis=(-2, -1), dtype=np.uint16)
    return flaws if inside is None else np.where(inside, flaws, np.iinfo(np.uint16).max)


def _mend(
    stack: CorrectedStack,
    image: Array,
    index: Array,
    defects: Array,
    window: Window,
    substitutes: Sequence[int],
    run: Run,
    want_finite: bool,
) -> None:
    """Give each defective pixel the most complete plane, and of those the nearest."""
    rows, columns = np.nonzero(defects)
    box = bounding_box(holes := defects > 0)
    at = (rows - box.top, columns - box.left)
    named = index[holes].astype(np.int64)
    cost = defects[holes].astype(np.int64) * stack.depth

    def offer(z: int) -> tuple[Array, Array]:
        pixels, inside = stack.read(z, box.shifted(window.top, window.left), holes[box.slices])
        flaws = _flaws(pixels[at], None if inside is None else inside[at], want_finite)
        return pixels[at], flaws.astype(np.int64) * stack.depth + np.abs(named - z)

    for z, (pixels, price) in zip(substitutes, run.map(offer, substitutes), strict=True):
        better = price < cost
        cost[better] = price[better]
        image[rows[better], columns[better]] = pixels[better]
        index[rows[better], columns[better]] = z
