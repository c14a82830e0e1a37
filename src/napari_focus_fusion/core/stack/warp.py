"""Resampling a window of a plane into the output's frame."""

from collections.abc import Callable

import cv2
import numpy as np

from ..base.arrays import Array
from ..base.window import BLOCK, Window

_REACH = 3
"""Cubic interpolation reads two pixels to each side; the third absorbs rounding."""

_NATIVE_TYPES = (np.uint8, np.uint16, np.float32, np.float64)
_NATIVE_CHANNELS = 4


def warp_window(
    read: Callable[[Window], Array],
    transform: Array,
    window: Window,
    plane_shape: tuple[int, int],
    *,
    needed: Array | None = None,
) -> tuple[Array, Array | None]:
    """Resample a plane at the pixels of an output window, by cubic convolution.

    Parameters
    ----------
    read : callable
        Gives a window of the plane as ``(h, w)`` or ``(h, w, K)``. It is called once.
    transform : (3, 3) array
        Takes ``(y, x, 1)`` from the plane to the output.
    window : Window
        The output pixels.
    plane_shape : (int, int)
        The rows and columns of the plane.
    needed : bool array, optional
        The pixels of the window that matter. Others may come back as zero.

    Returns
    -------
    pixels : array
        In the plane's dtype; integers are rounded and clipped. Shifts by whole pixels copy
        exactly, and may return the very array that `read` gave.
    valid : bool array or None
        False where the sample lies outside the plane; None if it never does. There, `pixels`
        repeats the plane's edge.

    Notes
    -----
    OpenCV's rounding depends on where an array starts. Whole blocks of one fixed grid are
    therefore warped, each from its own fixed crop, so that a pixel has the same bits in
    whichever window it is asked for.
    """
    to_plane = np.linalg.inv(transform)[:2]
    valid = coverage(transform, window, plane_shape)
    shift = np.rint(transform[:2, 2])
    if np.array_equal(transform[:2], np.column_stack([np.eye(2), shift])):
        return _copy_shifted(read, -int(shift[0]), -int(shift[1]), window, plane_shape), valid

    grid = window.grown(0, plane_shape, snap=BLOCK)
    parts = [(block, _overlap(block, window)) for block in grid.tiles(BLOCK)]
    if needed is not None:
        parts = [part for part in parts if needed[part[1].within(window)].any()] or parts[:1]
    crops = _footprints(to_plane, np.array([block for block, _ in parts]), plane_shape)
    outer = Window(*crops[:, :2].min(axis=0).tolist(), *crops[:, 2:].max(axis=0).tolist())
    source = read(outer)
    pixels = np.zeros(window.shape + source.shape[2:], source.dtype)
    (yy, yx, y0), (xy, xx, x0) = to_plane.tolist()
    for (block, part), crop in zip(parts, map(Window._make, crops.tolist()), strict=True):
        top = yy * block.top + yx * block.left + y0 - crop.top
        left = xy * block.top + xx * block.left + x0 - crop.left
        matrix = np.array([[xx, xy, left], [yx, yy, top]])
        warped = _resample(source[crop.within(outer)], matrix, block.shape)
        pixels[part.within(window)] = warped[part.within(block)]
    return pixels, valid


def _overlap(a: Window, b: Window) -> Window:
    return Window(
        max(a.top, b.top), max(a.left, b.left), min(a.bottom, b.bottom), min(a.right, b.right)
    )


def _footprints(to_plane: Array, blocks: Array, shape: tuple[int, int]) -> Array:
    """For each block, the window of the plane that it reads: at least one pixel."""
    y, x = blocks[:, [0, 0, 2, 2], None], blocks[:, [1, 3, 1, 3], None]
    corners = np.floor(y * to_plane[:, 0] + x * to_plane[:, 1] + to_plane[:, 2])
    start = np.clip(corners.min(axis=1) - _REACH, 0, np.subtract(shape, 1))
    stop = np.clip(corners.max(axis=1) + _REACH + 1, 1, shape)
    return np.hstack([start, stop]).astype(np.int64)


def coverage(transform: Array, window: Window, shape: tuple[int, int]) -> Array | None:
    """Where samples fall on the plane, whose pixels reach half a step beyond their centres."""
    to_plane = np.linalg.inv(transform)[:2]
    rows = np.arange(window.top, window.bottom)
    start, stop = np.full(len(rows), float(window.left)), np.full(len(rows), float(window.right))
    for (per_row, per_column, offset), size in zip(to_plane, shape, strict=True):
        at_zero = per_row * rows + offset
        if abs(per_column) < 1e-12:
            stop[(at_zero < -0.5) | (at_zero > size - 0.5)] = window.left
        else:
            ends = (np.array([[-0.5], [size - 0.5]]) - at_zero) / per_column
            start = np.maximum(start, np.ceil(ends.min(axis=0)))
            stop = np.minimum(stop, np.floor(ends.max(axis=0)) + 1)
    if (start == window.left).all() and (stop == window.right).all():
        return None
    start = np.minimum(start, window.right)
    stop = np.maximum(stop, start)
    runs = np.column_stack([start - window.left, stop - start, window.right - stop])
    states = np.tile([False, True, False], len(rows))
    return np.repeat(states, runs.astype(np.intp).ravel()).reshape(window.shape)


def _copy_shifted(
    read: Callable[[Window], Array], dy: int, dx: int, window: Window, shape: tuple[int, int]
) -> Array:
    rows = np.clip(np.arange(window.top, window.bottom) + dy, 0, shape[0] - 1)
    columns = np.clip(np.arange(window.left, window.right) + dx, 0, shape[1] - 1)
    crop = Window(int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1)
    source = read(crop)
    if crop.shape == window.shape:
        return source
    return source.take(rows - crop.top, axis=0).take(columns - crop.left, axis=1)


def _resample(source: Array, matrix: Array, shape: tuple[int, int]) -> Array:
    """Warp one block, in any dtype and with any number of channels."""
    if source.ndim == 3 and source.shape[2] > _NATIVE_CHANNELS:
        channels = [_resample(channel, matrix, shape) for channel in np.moveaxis(source, 2, 0)]
        return np.stack(channels, axis=2)
    if source.dtype not in _NATIVE_TYPES:
        working = np.float32 if source.dtype.itemsize <= 2 else np.float64
        return _cast(_resample(source.astype(working), matrix, shape), source.dtype)
    warped = cv2.warpAffine(
        source,
        matrix,
        shape[::-1],
        flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return warped.reshape(shape + source.shape[2:])


def _cast(values: Array, dtype: np.dtype[np.generic]) -> Array:
    if dtype.kind == "b":
        return values > 0.5
    if dtype.kind == "f":
        largest = np.finfo(dtype.name).max
        return np.where(np.isinf(values), values, values.clip(-largest, largest)).astype(dtype)
    limits = np.iinfo(dtype.name)
    # The largest 64-bit integers round up as floats, to a value that would wrap.
    high = limits.max if dtype.itemsize < 8 else np.nextafter(float(limits.max), 0)
    return np.rint(values).clip(limits.min, high).astype(dtype)
