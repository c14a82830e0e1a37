"""Composing by selection: each pixel is copied from the plane that the index map names."""

from collections.abc import Sequence

import numpy as np

from .arrays import Array
from .run import Run
from .stack import CorrectedStack
from .window import Window


def select(
    stack: CorrectedStack,
    index: Array,
    window: Window,
    substitutes: Sequence[int],
    run: Run,
    *,
    fallback: Array | None = None,
) -> tuple[Array, Array]:
    """Copy the pixels that `index` names within a window.

    A pixel that lies outside its aligned plane comes from the nearest of the `substitutes`
    that has it. With a `fallback` map, that is tried first, and NaN or infinite pixels are
    replaced in the same way.

    Returns
    -------
    image : (Y, X, C, S) array
    index : (Y, X) array
        The planes that were really used.
    """
    image = np.empty(window.shape + stack.sample_shape, stack.dtype)
    defects = np.zeros(window.shape, np.uint16)
    want_finite = fallback is not None

    def copy(among: Array | None, run: Run) -> None:
        def copy_from(z: int) -> None:
            wanted = index == z if among is None else (index == z) & among
            rows, columns, pixels, flaws = _gather(stack, z, wanted, window, want_finite)
            image[rows, columns] = pixels
            if among is not None or flaws.any():
                defects[rows, columns] = flaws

        for _ in run.map(copy_from, planes_in(index if among is None else index[among])):
            pass

    copying, retrying, mending = run.split(8, 1, 1)
    copy(None, copying)
    if (
        fallback is not None
        and defects.any()
        and (retry := (defects > 0) & (fallback != index)).any()
    ):
        index = np.where(retry, fallback, index)
        copy(retry, retrying)
    if defects.any():
        index = index.copy()
        _mend(stack, image, index, defects, window, substitutes, mending, want_finite)
    return image, index


def planes_in(index: Array) -> list[int]:
    """The planes that an index map uses."""
    used = np.zeros(int(index.max()) + 1, bool)
    used[index] = True
    return [int(z) for z in np.flatnonzero(used)]


def _gather(
    stack: CorrectedStack, z: int, wanted: Array, window: Window, want_finite: bool
) -> tuple[Array, Array, Array, Array]:
    """The rows, columns and values of the wanted pixels, and how many samples each lacks."""
    rows, columns = np.divmod(np.flatnonzero(wanted), window.shape[1])
    top, left = int(rows[0]), int(columns.min())
    box = Window(top, left, int(rows[-1]) + 1, int(columns.max()) + 1)
    pixels, inside = stack.read(z, box.shifted(window.top, window.left), wanted[box.slices])
    at = (rows - top, columns - left)
    values = pixels[at]
    flaws = np.zeros(len(rows), np.uint16)
    if want_finite and values.dtype.kind == "f":
        flaws[:] = (~np.isfinite(values)).sum(axis=(1, 2))
    if inside is not None:
        flaws[~inside[at]] = np.iinfo(np.uint16).max
    return rows, columns, values, flaws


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
    holes = defects > 0
    named = index[holes].astype(np.int64)
    cost = defects[holes].astype(np.int64) * stack.depth
    gathered = run.map(lambda z: _gather(stack, z, holes, window, want_finite), substitutes)
    for z, (rows, columns, pixels, flaws) in zip(substitutes, gathered, strict=True):
        offer = flaws.astype(np.int64) * stack.depth + np.abs(named - z)
        better = offer < cost
        cost[better] = offer[better]
        image[rows[better], columns[better]] = pixels[better]
        index[rows[better], columns[better]] = z
