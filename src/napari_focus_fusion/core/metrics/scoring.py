"""Every metric by name, and the scoring of a fused image, as numbers or as a map."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..base.errors import FusionError, FusionWarning, check_choice, warn
from ..base.run import Progress, Run
from . import defects, edges, phase, pixel_error, transfer, wavelet
from .inputs import Inputs, Levels
from .tiling import Quality

MAX_PIXELS = 1 << 30
MAX_TRANSFORM_PIXELS = 100_000_000


@dataclass(frozen=True)
class Metric:
    """One way to score a fused image.

    Attributes
    ----------
    title
        A short name for people.
    of_levels, of_inputs
        The function that computes it, of which one is set: from the 8-bit levels of one
        channel at one time, or from the inputs as a whole.
    higher_is_better
        The direction of the score.
    needs_reference
        Whether it compares with the true image, and not with the sources.
    many_sources
        Whether it takes more than two sources.
    has_map
        Whether `quality_map` can show it pixel by pixel.
    min_side, max_pixels
        The sizes of plane that it accepts.
    """

    title: str
    of_levels: Callable[[Levels, Run], Quality] | None = field(default=None, repr=False)
    of_inputs: Callable[[Inputs, Run], Quality] | None = field(default=None, repr=False)
    higher_is_better: bool = True
    needs_reference: bool = False
    many_sources: bool = True
    has_map: bool = True
    min_side: int = 1
    max_pixels: int = MAX_PIXELS


METRICS: Mapping[str, Metric] = MappingProxyType(
    {
        "q_mi": Metric("Mutual information (Q_MI)", transfer.q_mi, has_map=False),
        "q_g": Metric("Edge transfer (Q_G)", transfer.q_g),
        "q_g_2019": Metric("Edge transfer (Q_G, 2019)", transfer.q_g_2019),
        "qabf": Metric("Edge transfer (Qabf)", transfer.qabf),
        "q_y": Metric("Structure transfer (Q_Y)", transfer.q_y, many_sources=False, min_side=11),
        "q_cb": Metric("Perceived contrast (Q_CB)", transfer.q_cb, max_pixels=MAX_TRANSFORM_PIXELS),
        "q_p": Metric(
            "Phase congruency (Q_P)",
            phase.q_p,
            has_map=False,
            min_side=4,
            max_pixels=MAX_TRANSFORM_PIXELS,
        ),
        "fmi_w": Metric(
            "Wavelet information (FMI_w)",
            wavelet.fmi_w,
            has_map=False,
            max_pixels=MAX_TRANSFORM_PIXELS,
        ),
        "ssim": Metric("SSIM with the sources", transfer.ssim),
        "psnr": Metric("PSNR with the sources (dB)", of_inputs=pixel_error.psnr, has_map=False),
        "blurred_area": Metric(
            "Blurred area (%)",
            defects.blurred_area,
            higher_is_better=False,
            max_pixels=MAX_TRANSFORM_PIXELS,
        ),
        "halos": Metric(
            "Halos (per 1000 pixels)",
            defects.halos,
            higher_is_better=False,
            max_pixels=MAX_TRANSFORM_PIXELS,
        ),
        "false_edges": Metric(
            "False edges (per 1000 pixels)",
            edges.false_edges,
            higher_is_better=False,
            min_side=2 * edges.BORDER + 1,
        ),
        "detail_kept": Metric("Detail kept", edges.detail_kept),
        "strong_detail": Metric("Strong detail kept", edges.strong_detail, has_map=False),
        "mse": Metric(
            "Mean squared error",
            of_inputs=pixel_error.mse,
            higher_is_better=False,
            needs_reference=True,
        ),
        "dc": Metric(
            "Difference coefficient",
            of_inputs=pixel_error.dc,
            higher_is_better=False,
            needs_reference=True,
        ),
        "reference_psnr": Metric(
            "PSNR with the reference (dB)",
            of_inputs=pixel_error.reference_psnr,
            needs_reference=True,
            has_map=False,
        ),
        "reference_ssim": Metric(
            "SSIM with the reference",
            of_inputs=pixel_error.reference_ssim,
            needs_reference=True,
            min_side=7,
        ),
    }
)


def evaluate(
    sources: Any,
    fused: Any,
    reference: Any = None,
    metrics: str | Iterable[str] | None = None,
    *,
    axes: str | None = None,
    transforms: Any = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> dict[str, float]:
    """Score a fused image against its sources, and against the true image if it is known.

    Parameters
    ----------
    sources
        The stack that was fused, as an array of any kind or a sequence of planes.
    fused
        The fused image, with the stack's axes but for Z.
    reference
        The true all-in-focus image, of the fused image's shape.
    metrics
        Names from `METRICS`. By default, every metric that applies to these inputs.
    axes
        The stack's axis letters, as for `fuse`.
    transforms
        A result's `transforms`, to score it against the planes as it aligned them; it may be
        cropped. Without them the arrays are scored as they are given.
    workers
        The number of threads. By default, one per core.
    progress
        Called with ``(done, total)``. An exception from it cancels the run.

    Returns
    -------
    dict
        The score of each metric, in the order asked for.

    Notes
    -----
    Channels and time points are scored one by one and averaged. Sources are read one at a
    time, so memory does not grow with their number. ``q_p`` is NaN if no source has any
    feature, and a PSNR is infinite for equal images.

    Examples
    --------
    >>> sharp = np.random.default_rng(0).integers(0, 256, (32, 32), dtype=np.uint8)
    >>> evaluate([sharp, sharp], sharp, sharp, ["q_mi", "mse"])
    {'q_mi': 2.0, 'mse': 0.0}
    """
    inputs = Inputs(sources, fused, reference, axes, transforms)
    names = _choose(metrics, inputs)
    of_levels = {name: score for name in names if (score := METRICS[name].of_levels)}
    of_inputs = {name: whole for name in names if (whole := METRICS[name].of_inputs)}

    scores: dict[str, list[float]] = {name: [] for name in names}
    warnings: dict[str, None] = {}
    with Run(workers, progress) as run:
        shares = iter(run.split(*[1] * (len(of_levels) * len(inputs.positions) + len(of_inputs))))
        for position in inputs.positions:
            warnings.update(dict.fromkeys(inputs.warnings(position, run)))
            levels = Levels(inputs, position, run)
            for name, score_levels in of_levels.items():
                scores[name].append(score_levels(levels, next(shares)).score)
        for name, score_inputs in of_inputs.items():
            scores[name].append(score_inputs(inputs, next(shares)).score)
    for message in warnings:
        warn(FusionWarning(message))
    return {name: _mean_of_defined(values) for name, values in scores.items()}


def quality_map(
    sources: Any,
    fused: Any,
    metric: str,
    reference: Any = None,
    *,
    axes: str | None = None,
    transforms: Any = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Array:
    """Show where a fusion succeeded, as the local scores that a metric pools.

    The parameters are those of `evaluate`, with one `metric` whose ``has_map`` is true.

    Returns
    -------
    ndarray
        Float32, of the fused image's shape without S. The maps of the metrics that need a
        reference are NaN at the pixels that those leave out.
    """
    check_choice("The metric of a map", metric, [name for name in METRICS if METRICS[name].has_map])
    inputs = Inputs(sources, fused, reference, axes, transforms)
    _choose(metric, inputs)
    of_levels, of_inputs = METRICS[metric].of_levels, METRICS[metric].of_inputs
    maps = np.empty(inputs.map_shape, np.float32)
    with Run(workers, progress) as run:
        parts = run.split(*[1] * len(inputs.positions))
        for position, part in zip(inputs.positions, parts, strict=True):
            if of_levels:
                local = of_levels(Levels(inputs, position, run), part).local
            elif of_inputs:
                local = of_inputs(inputs.only(position), part).local
            assert local is not None
            inputs.store(maps, position, local)
    return maps


def _choose(metrics: str | Iterable[str] | None, inputs: Inputs) -> list[str]:
    if metrics is None:
        # If nothing applies, the first metric's objection says why.
        metrics = [name for name in METRICS if not _objection(name, inputs)] or METRICS
    if not isinstance(metrics, Iterable):
        raise FusionError(f"metrics must be a list of names; got {metrics!r}.")
    names = [metrics] if isinstance(metrics, str) else list(metrics)
    if not names:
        raise FusionError(f"No metric was chosen. Choose from {', '.join(METRICS)}.")
    for name in names:
        check_choice("A metric", name, METRICS)
        if objection := _objection(name, inputs):
            raise FusionError(f"{name} {objection}")
    return list(dict.fromkeys(names))


def _objection(name: str, inputs: Inputs) -> str | None:
    """Why a metric does not apply to these inputs, if it does not."""
    metric = METRICS[name]
    size = "the planes are {} × {}".format(*inputs.shape)
    if metric.needs_reference and inputs.reference_dtype is None:
        return "compares with the true image. Pass a reference, or leave this metric out."
    if not metric.many_sources and inputs.count > 2:
        return f"is defined for two sources only, and there are {inputs.count}. Leave it out."
    if min(inputs.shape) < metric.min_side:
        return f"needs {metric.min_side} pixels on each side, and {size}. Leave it out."
    if math.prod(inputs.shape) > metric.max_pixels:
        return f"takes at most {metric.max_pixels:,} pixels, and {size}. Score a crop."
    return None


def _mean_of_defined(scores: list[float]) -> float:
    defined = [score for score in scores if not math.isnan(score)]
    return sum(defined) / len(defined) if defined else math.nan
