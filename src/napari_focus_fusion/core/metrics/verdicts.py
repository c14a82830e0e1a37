"""How to read scores without being misled, and the projections that a fusion should beat.

The papers' metrics reward likeness to the planes, most of which are blurred at any one place.
By them a picture from which small objects were erased can beat one that shows them. So they
never name a winner here.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from ..base.arrays import Array, cast_like
from ..base.run import Progress, Run
from ..stack.stack import Stack
from .scoring import METRICS

LEADING = ("blurred_area", "halos", "false_edges", "strong_detail")
"""The metrics that need no reference, and that are safe to go by."""

_SHARPEST = "the sharpest plane at each place"
_TRUTH = "the reference"
_NOISIEST = "the most detailed plane at each place, so noise and glow can win"
_ALL = "all planes, blurred ones too, so lost detail can win"

MEANINGS = {
    "blurred_area": "of the area that some plane shows in focus, the percentage left blurred",
    "halos": "of 1000 pixels, those in a halo or blotch that no plane has",
    "false_edges": "of 1000 pixels, those with an edge that no plane has",
    "strong_detail": "the share that is kept of the strongest 1% of the recorded detail",
    "detail_kept": "the share that is kept of the recorded detail, noise and glow included",
}

_SOME_BLUR = 5.0
_MOSTLY_BLUR = 50.0
_MANY_HALOS = 15.0
_MANY_FALSE_EDGES = 5.0
_LITTLE_DETAIL = 0.9
_HARDLY_ANY_DETAIL = 0.5
_AS_DETAILED = 0.03
_AS_SHARP = 1.0

Scores = Mapping[str, float]


def compared_with(metric: str) -> str:
    """What a metric compares the fused image with."""
    if metric in LEADING:
        return _SHARPEST
    if metric == "detail_kept":
        return _NOISIEST
    return _TRUTH if METRICS[metric].needs_reference else _ALL


def in_reading_order(metrics: Sequence[str]) -> list[str]:
    """The leading metrics, then those with a reference, then the papers'."""
    order = (_SHARPEST, _TRUTH, _NOISIEST, _ALL)
    return sorted(metrics, key=lambda name: order.index(compared_with(name)))


def safe_metrics(reference: bool) -> list[str]:
    """Those that apply with or without a reference, and by which lost detail cannot win."""
    return [*LEADING, *(name for name in METRICS if reference and METRICS[name].needs_reference)]


def verdict(scores: Scores) -> str:
    """The leading scores in a few words, or "" if some are missing.

    Examples
    --------
    >>> verdict({"blurred_area": 11, "halos": 0, "false_edges": 0, "strong_detail": 0.98})
    'partly blurred'
    """
    if not set(LEADING) <= set(scores):
        return ""
    return ", ".join(_losses(scores) + _artefacts(scores)) or "keeps detail"


def _losses(scores: Scores) -> list[str]:
    detail, blur = scores["strong_detail"], scores["blurred_area"]
    if detail < _LITTLE_DETAIL:
        return ["loses most detail" if detail < _HARDLY_ANY_DETAIL else "loses detail"]
    if blur > _SOME_BLUR:
        return ["mostly blurred" if blur > _MOSTLY_BLUR else "partly blurred"]
    return []


def _artefacts(scores: Scores) -> list[str]:
    found = {
        "adds halos": scores["halos"] > _MANY_HALOS,
        "adds false edges": scores["false_edges"] > _MANY_FALSE_EDGES,
    }
    return [fault for fault, present in found.items() if present]


def _contenders(images: Sequence[Scores]) -> dict[int, Scores]:
    """The faultless images if there are any, and of those only the ones about as sharp as any.

    Any plane is free of halos and false edges, and a halo adds to the detail.
    """
    every = dict(enumerate(images))
    field = {n: s for n, s in every.items() if not _losses(s) + _artefacts(s)} or every
    enough = max(s["strong_detail"] for s in field.values()) - _AS_DETAILED
    field = {n: s for n, s in field.items() if s["strong_detail"] >= enough}
    tolerated = min(s["blurred_area"] for s in field.values()) + _AS_SHARP
    return {n: s for n, s in field.items() if s["blurred_area"] <= tolerated}


def winners(metric: str, images: Sequence[Scores]) -> list[int]:
    """Which of several images deserve to be marked as best on a metric."""
    if len(images) > 1 and compared_with(metric) == _TRUTH:
        entrants = dict(enumerate(images))
    elif len(images) > 1 and metric in LEADING and set(LEADING) <= set(images[0]):
        entrants = _contenders(images)
    else:
        return []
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
