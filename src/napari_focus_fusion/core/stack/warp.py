"""Bringing a window of a plane into the output's frame, and to its exposure.

A row of the output is a straight line through the plane. The plane is first interpolated down
each column at that line, and then along the line. Both passes read neighbouring values, and so
use vector instructions. Each value follows from its own coordinates alone: unlike with OpenCV,
it has the same bits in whichever window it is asked for.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..base import buffers
from ..base.arrays import Array, cast_like, read_only, working_dtype
from ..base.jit import kernel
from ..base.simd import LANES, load, splat, store
from ..base.window import Window

_MARGIN = 4
"""Cubic interpolation reads two pixels to each side, and on a slanted line a little further."""
_STEEPNESS = np.float32(0.75)
"""Keys' parameter, as OpenCV has it. It keeps more of the finest detail than his 0.5."""
_STRIDE = 16
"""So many pixels of a row are resampled together if one of them is needed."""
_COMPILED_TYPES = (np.uint8, np.uint16, np.float32, np.float64)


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
        Gives a window of the plane as ``(h, w, ...)``. It is called once.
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
    """
    valid = coverage(transform, window, plane_shape)
    shift = np.rint(transform[:2, 2])
    if np.array_equal(transform[:2], np.column_stack([np.eye(2), shift])):
        return _copy_shifted(read, -int(shift[0]), -int(shift[1]), window, plane_shape), valid
    to_plane = np.linalg.inv(transform)[:2]
    part = _footprint(to_plane, window, plane_shape)
    return resample(read(part), to_plane, window, corner=part[:2], needed=needed), valid


def resample(
    source: Array,
    to_plane: Array,
    window: Window,
    *,
    corner: tuple[int, ...] = (0, 0),
    needed: Array | None = None,
    spline: bool = False,
) -> Array:
    """The values at ``to_plane @ (y, x, 1)`` of a plane, whose part from `corner` is `source`.

    A cubic B-`spline` blurs, but alike at every fraction of a pixel and with almost no phase
    error. That makes it the one to measure shifts with.
    """
    if source.dtype not in _COMPILED_TYPES:
        floats = source.astype(working_dtype(source.dtype))
        moved = resample(floats, to_plane, window, corner=corner, needed=needed, spline=spline)
        return cast_like(moved, source.dtype)
    if abs(to_plane[0, 1]) > abs(to_plane[1, 1]):  # Rows of the output run down the plane.
        source, to_plane, corner = source.swapaxes(0, 1), to_plane[1::-1], corner[::-1]
    rows = read_only(source.reshape(*source.shape[:2], -1))
    allocate = buffers.empty if needed is None else np.zeros
    pixels = allocate((*window.shape, rows.shape[2]), source.dtype)
    to_plane, ceiling = np.array(to_plane[:2], np.float64, order="C"), _ceiling(source.dtype)
    ends = _corners(to_plane, window)[1]
    lowest, highest = int(ends.min()) - _MARGIN, int(ends.max()) + 2 * _MARGIN
    # At each sample, the part of its fraction that is the same in all rows.
    ramps = [
        (slope * np.arange(start, stop + LANES)).astype(ceiling.dtype).repeat(rows.shape[2])
        for slope, start, stop in [
            (to_plane[0, 1] / to_plane[1, 1], lowest, highest),
            (to_plane[1, 1] - 1, window.left, window.right),
        ]
    ]
    _resample(
        rows,
        (corner[0], corner[1]),
        to_plane,
        (window.top, window.left, lowest),
        (ramps[0], ramps[1]),
        read_only(np.empty((0, 0), bool) if needed is None else needed),
        spline,
        ceiling,
        pixels,
    )
    return pixels.reshape(window.shape + source.shape[2:])


def rescale(pixels: Array, gain: Array, offset: Array) -> Array:
    """``pixels * gain + offset`` in their own dtype, with a gain and offset for each sample."""
    work = working_dtype(pixels.dtype)
    if pixels.dtype not in _COMPILED_TYPES:
        return cast_like(rescale(pixels.astype(work), gain, offset), pixels.dtype)
    rows = read_only(pixels).reshape(len(pixels), -1)
    gains, offsets = (
        np.tile(each.astype(work).ravel(), pixels.shape[1]) for each in (gain, offset)
    )
    scaled = np.empty(rows.shape, rows.dtype)
    _rescale(rows, gains, offsets, _ceiling(rows.dtype), scaled)
    return scaled.reshape(pixels.shape)


def _ceiling(dtype: np.dtype[np.generic]) -> np.floating:
    """The largest value of an integer type, or 0 for floats, in the type that kernels work in."""
    return working_dtype(dtype)(0 if dtype.kind == "f" else np.iinfo(dtype.name).max)


def _corners(to_plane: Array, window: Window) -> Array:
    """The rows and the columns of the plane at the corners of an output window, rounded down."""
    return np.floor(to_plane @ np.transpose([(y, x, 1) for y in window[::2] for x in window[1::2]]))


def _footprint(to_plane: Array, window: Window, shape: tuple[int, int]) -> Window:
    """The window of the plane that an output window reads: at least one pixel."""
    corners = _corners(to_plane, window)
    start = np.clip(corners.min(axis=1) - _MARGIN, 0, np.subtract(shape, 1))
    stop = np.clip(corners.max(axis=1) + _MARGIN + 1, 1, shape)
    if stop[1] - start[1] > 0.8 * shape[1]:  # Whole rows need no copy.
        start[1], stop[1] = 0, shape[1]
    return Window(*map(int, (*start, *stop)))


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


@kernel
def _resample(
    source: Array,
    corner: tuple[int, int],
    to_plane: Array,
    origin: tuple[int, int, int],
    ramps: tuple[Array, Array],
    needed: Array,
    spline: bool,
    ceiling: Any,
    out: Array,
) -> None:
    """Fill `out`. A `ceiling` above 0 is that of an integer type.

    `origin` holds the first row and column of `out`, and the first column of ``ramps[0]``.
    """
    height, width, samples = source.shape
    columns, stored = out.shape[1], source.reshape(-1)
    (yy, yx, y0), (xy, xx, x0) = to_plane[0], to_plane[1]
    room = (int(max(abs(xx), 1) * columns) + 8) * samples + LANES
    line, row, real = np.full(room, ceiling), np.full(room, ceiling), ramps[0].dtype.type
    for y in range(len(out)):
        across, down = xy * (origin[0] + y) + x0, yy * (origin[0] + y) + y0
        start, stop = _next_span(needed, y, 0, columns)
        while start < stop:
            left, right = origin[1] + start, origin[1] + stop
            ends = across + xx * left, across + xx * (right - 1)
            first, last = int(np.floor(min(ends))) - 2, int(np.floor(max(ends))) + 4
            # Down the columns that the span touches. Beyond the plane, its edge is repeated.
            base, slope, x = down - yx / xx * across, yx / xx, first
            while x < last:
                column = min(max(x - corner[1], 0), width - 1)
                limit = min(last, corner[1] + width) if column == x - corner[1] else x + 1
                n, end = _same_floor(base, slope, x, limit)
                size, at, top = (end - x) * samples, column * samples, n - corner[0]
                taps = (
                    at + min(max(top - 1, 0), height - 1) * width * samples,
                    at + min(max(top, 0), height - 1) * width * samples,
                    at + min(max(top + 1, 0), height - 1) * width * samples,
                    at + min(max(top + 2, 0), height - 1) * width * samples,
                )
                fractions = ramps[0], (x - origin[2]) * samples, real(base - n)
                _cubic(stored, taps, fractions, spline, line, (x - first) * samples, size)
                x = end
            ramp = ramps[1][start * samples :]
            _along(line, first, across, xx - 1, ramp, left, right, samples, spline, row)
            _store(row, ceiling, out[y, start:stop].reshape(-1))
            start, stop = _next_span(needed, y, stop, columns)


@kernel
def _next_span(needed: Array, y: int, start: int, columns: int) -> tuple[int, int]:
    """The next stretch of row `y` that is needed. An empty mask stands for all pixels."""
    if not needed.size:
        return start, columns
    first = x = start
    while x < columns:
        found = False
        if x + _STRIDE <= columns:  # A loop of constant length becomes one vector instruction.
            for n in range(_STRIDE):
                found |= needed[y, np.uint64(x + n)]
        else:
            found = bool(needed[y, x:].any())
        if not found and first < x:
            break
        x += _STRIDE
        first = first if found else x
    return min(first, columns), min(x, columns)


@kernel
def _same_floor(base: float, slope: float, start: int, stop: int) -> tuple[int, int]:
    """The floor of ``base + slope * start``, and the first x up to `stop` that has another."""
    n = np.floor(base + slope * start)
    if np.floor(base + slope * (stop - 1)) == n:
        return int(n), stop
    end = max(int((n + (slope > 0) - base) / slope) - 1, start + 1)
    while np.floor(base + slope * end) == n:
        end += 1
    return int(n), end


@kernel
def _along(
    line: Array,
    first: int,
    base: float,
    slope: float,
    ramp: Array,
    left: int,
    right: int,
    samples: int,
    spline: bool,
    row: Array,
) -> None:
    """Interpolate a `line` that starts at `first`, at x + base + slope x from `left` to `right`."""
    singles, offsets, out = line.view(np.float32), ramp.view(np.float32), row.view(np.float32)
    x, sixth, steepness = left, splat(1 / 6), splat(0.5 if spline else _STEEPNESS)
    # Where a run ends follows from its floor n alone, and so is the same in every window.
    way, per_floor = 1 if slope >= 0 else -1, 1 / slope
    n = int(np.floor(base + slope * left)) - way
    while x < right:
        bound = np.ceil((n + (way > 0) - base) * per_floor)
        end = int(min(bound, right)) if bound > x else x
        size, at, to = (end - x) * samples, (x + n - first) * samples, (x - left) * samples
        if line.itemsize == 4:
            # Under a strong magnification runs are short. Each may overshoot into the next.
            for i in range(0, size, LANES):
                a, b = load(singles, (at + i - samples,)), load(singles, (at + i,))
                c, d = load(singles, (at + i + samples,)), load(singles, (at + i + 2 * samples,))
                t = load(offsets, (to + i,)) + splat(base - n)
                store(out, (to + i,), _hermite(a, b, c, d, t, steepness, sixth, spline))
        else:
            taps = (at - samples, at, at + samples, at + 2 * samples)
            _cubic(line, taps, (ramp, to, line.dtype.type(base - n)), spline, row, to, size)
        x, n = end, n + way


@kernel
def _hermite(
    a: Any, b: Any, c: Any, d: Any, t: Any, steepness: Any, sixth: Any, spline: bool
) -> Any:
    """The cubic at `t` from `b` to `c`, for numbers or for lanes."""
    leaving, arriving = steepness * (c - a), steepness * (d - b)
    if spline:
        b, c = b + (a + c - b - b) * sixth, c + (b + d - c - c) * sixth
    rise = c - b
    cubed = leaving + arriving - rise - rise
    return b + t * (leaving + t * (rise - leaving - cubed + t * cubed))


@kernel
def _cubic(
    values: Array,
    taps: tuple[int, int, int, int],
    fractions: tuple[Array, int, Any],
    spline: bool,
    out: Array,
    start: int,
    size: int,
) -> None:
    """Interpolate between the second and third of four runs of `values`.

    The `fractions` are a ramp, the place in it to start from, and a number to add.
    """
    # Unsigned indexes spare the test for negative ones, which would prevent vectorising.
    i, j, k, m = np.uint64(taps[0]), np.uint64(taps[1]), np.uint64(taps[2]), np.uint64(taps[3])
    real, to = out.dtype.type, np.uint64(start)
    ramp, place, offset = fractions[0], np.uint64(fractions[1]), fractions[2]
    steepness, sixth = real(0.5 if spline else _STEEPNESS), real(1 / 6)
    for n in range(np.uint64(size)):
        a, b = real(values[i + n]), real(values[j + n])
        c, d = real(values[k + n]), real(values[m + n])
        out[to + n] = _hermite(a, b, c, d, ramp[place + n] + offset, steepness, sixth, spline)


@kernel
def _rescale(rows: Array, gains: Array, offsets: Array, ceiling: Any, out: Array) -> None:
    values = np.empty_like(gains)
    for y in range(len(rows)):
        for n in range(values.size):
            values[n] = rows[y, n] * gains[n] + offsets[n]
        _store(values, ceiling, out[y])


@kernel
def _store(values: Array, ceiling: Any, out: Array) -> None:
    """Copy floats into `out`: rounded and clipped, if it has an integer `ceiling` above 0."""
    if ceiling:
        for n in range(out.size):
            out[n] = np.int32(min(max(np.rint(values[n]), np.float32(0)), ceiling))
    else:
        for n in range(out.size):
            out[n] = values[n]
