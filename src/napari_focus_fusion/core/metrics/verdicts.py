"""How to read scores without being misled, and the projections that a fusion should beat.

The papers' metrics reward likeness to the planes, most of which are blurred at any one place.
By them a picture from which small objects were erased can beat one that shows them. So they
never name a winner here.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from ..base.arrays import Array
from ..base.run import Progress, Run
from ..stack.reading import cast_like
from ..stack.stack import Stack
from .scoring import METRICS

LEADING = ("false_edges", "detail_kept", "strong_detail")
"""The metrics that need no reference, and that are safe to go by."""

_SHARPEST = "the sharpest plane at each place"
_TRUTH = "the reference"
_ALL = "all planes, blurred ones too, so lost detail can win"

MEANINGS = {
    "false_edges": "of 1000 pixels, those with an edge that no plane has. A blur has none",
    "detail_kept": "the share of the recorded detail, noise included",
    "strong_detail": "the same for the strongest 1%, where noise hardly counts",
}

_MANY_FALSE_EDGES = 5.0
_LITTLE_DETAIL = 0.9
_HARDLY_ANY_DETAIL = 0.5
_AS_GOOD = 0.03

Scores = Mapping[str, float]


def compared_with(metric: str) -> str:
    """What a metric compares the fused image with."""
    if metric in LEADING:
        return _SHARPEST
    return _TRUTH if METRICS[metric].needs_reference else _ALL


def in_reading_order(metrics: Sequence[str]) -> list[str]:
    """The leading metrics, then those with a reference, then the papers'."""
    order = (_SHARPEST, _TRUTH, _ALL)
    return sorted(metrics, key=lambda name: order.index(compared_with(name)))


def safe_metrics(reference: bool) -> list[str]:
    """Those that apply with or without a reference, and by which lost detail cannot win."""
    return [*LEADING, *(name for name in METRICS if reference and METRICS[name].needs_reference)]


def verdict(scores: Scores) -> str:
    """The leading scores in a few words, or "" if some are missing.

    Examples
    --------
    >>> verdict({"false_edges": 0.0, "strong_detail": 0.02})
    'loses most detail'
    """
    if not {"false_edges", "strong_detail"} <= set(scores):
        return ""
    faults = []
    if (detail := scores["strong_detail"]) < _LITTLE_DETAIL:
        faults.append("loses most detail" if detail < _HARDLY_ANY_DETAIL else "loses detail")
    if scores["false_edges"] > _MANY_FALSE_EDGES:
        faults.append("adds false edges")
    return ", ".join(faults) or "keeps detail"


def winners(metric: str, images: Sequence[Scores]) -> list[int]:
    """Which of several images deserve to be marked as best on a metric.

    Without a reference, only those compete that keep about as much strong detail as any does.
    """
    entrants = dict(enumerate(images))
    if compared_with(metric) == _ALL or len(entrants) < 2:
        return []
    if metric in LEADING:
        if "strong_detail" not in images[0]:
            return []
        enough = max(scores["strong_detail"] for scores in images) - _AS_GOOD
        entrants = {
            n: scores for n, scores in entrants.items() if scores["strong_detail"] >= enough
        }
    values = {n: scores[metric] for n, scores in entrants.items() if not math.isnan(scores[metric])}
    best = (max if METRICS[metric].higher_is_better else min)(values.values(), default=math.nan)
    return [
        n for n, value in values.items() if math.isclose(value, best, abs_tol=1e-9, rel_tol=1e-3)
    ]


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
