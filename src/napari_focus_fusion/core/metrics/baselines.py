"""The usual ways to flatten a stack, which a fusion should beat."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from ..base.arrays import Array
from ..base.run import Progress, Run
from ..stack.reading import cast_like
from ..stack.stack import Stack


def maximum_projection(stack: Stack, progress: Progress | None = None) -> Array:
    """The brightest value of each pixel."""
    planes = _planes(stack, progress)
    brightest = next(planes).copy()
    for plane in planes:
        np.fmax(brightest, plane, out=brightest)
    return brightest


def mean_projection(stack: Stack, progress: Progress | None = None) -> Array:
    """The mean of each pixel, in the stack's dtype."""
    total = sum(plane.astype(np.float64) for plane in _planes(stack, progress))
    return cast_like(np.asarray(total) / stack.shape[stack.axes.index("Z")], stack.dtype)


def best_plane(stack: Stack, progress: Progress | None = None) -> Array:
    """Of each stack of a series, the plane with most energy in its Laplacian of Gaussian."""
    from scipy import ndimage

    axes = stack.axes.replace("Z", "")
    across, within = (tuple(n for n, a in enumerate(axes) if a in some) for some in ("YX", "YXCS"))
    best, most = np.zeros((), stack.dtype), np.array(-1.0)
    for plane in _planes(stack, progress):
        smooth = ndimage.gaussian_filter(plane.astype(np.float32), 0.8, axes=across)
        edges = sum(ndimage.correlate1d(smooth, [1, -2, 1], axis) for axis in across)
        energy = np.nansum(np.square(edges, dtype=np.float64), within, keepdims=True)
        best, most = np.where(energy > most, plane, best), np.maximum(energy, most)
    return best


BASELINES: Mapping[str, Callable[[Stack, Progress | None], Array]] = {
    "maximum": maximum_projection,
    "mean": mean_projection,
    "best plane": best_plane,
}


def _planes(stack: Stack, progress: Progress | None) -> Iterator[Array]:
    before = (slice(None),) * stack.axes.index("Z")
    after = (slice(None),) * (stack.ndim - len(before) - 1)
    with Run(progress=progress) as run:
        yield from run.map(
            lambda z: np.asarray(stack[*before, z, *after]), range(stack.shape[len(before)])
        )
