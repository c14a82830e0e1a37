"""Every metric by name, with what a table needs to know about it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

from ..base.run import Run
from . import edges, gradient, information, perception, phase, pixel_error, structure, wavelet
from .inputs import Inputs
from .levels import Levels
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
        "q_mi": Metric("Mutual information (Q_MI)", information.q_mi, has_map=False),
        "q_g": Metric("Edge transfer (Q_G)", gradient.q_g),
        "q_g_2019": Metric("Edge transfer (Q_G, 2019)", gradient.q_g_2019),
        "qabf": Metric("Edge transfer (Qabf)", gradient.qabf),
        "q_y": Metric("Structure transfer (Q_Y)", structure.q_y, many_sources=False, min_side=11),
        "q_cb": Metric(
            "Perceived contrast (Q_CB)", perception.q_cb, max_pixels=MAX_TRANSFORM_PIXELS
        ),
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
        "ssim": Metric("SSIM with the sources", structure.ssim),
        "psnr": Metric("PSNR with the sources (dB)", of_inputs=pixel_error.psnr, has_map=False),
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
