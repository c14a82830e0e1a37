"""The default rules: one decision among all planes, with boundaries placed per pixel."""

from dataclasses import replace

import numpy as np

from ...base.arrays import Array
from ...base.run import Run
from ...base.window import PATCH, Window
from ...decision.base import Decision
from ...decision.fill import trust
from ...decision.peaks import PeakTracker, plane_order
from ...decision.refinement import guided_median
from ...filters import gaussian, repeat_blocks
from ...stack.planes import Planes
from .evidence import Coder, NoiseProfile, measure_focus, presence
from .quiet import quietest_planes

# Grey values that differ by less than this, or than three times the noise, are one surface.
_EDGE_CONTRAST = 0.08


def measure(
    planes: Planes, z: int, window: Window, code: Coder, profile: NoiseProfile
) -> dict[str, Array]:
    """The activity and the focus of one plane, at every pixel of a window."""
    measured = measure_focus(planes, z, window, code, profile)
    return {"activity": _at_pixels(measured.activity, window), "focus": measured.focus}


def scan(
    planes: Planes, window: Window, code: Coder, profile: NoiseProfile, prefer: str, run: Run
) -> Decision:
    """Find the peak of each pixel's focus, and the plane that the codes alone would choose."""
    order = plane_order(planes.depth, prefer)
    pixels, patches = PeakTracker(window.shape, prefer), PeakTracker(window.patches.shape, prefer)
    measured = run.map(lambda z: measure_focus(planes, z, window, code, profile), order)
    extremes = np.empty((planes.depth, 2))
    for z, plane in zip(order, measured, strict=True):
        pixels.add(z, plane.focus, plane.grey)
        patches.add(z, plane.activity)
        extremes[z] = plane.extremes
    stages = {"initial": _at_pixels(patches.index, window), "pixels": pixels.index}
    return replace(pixels.decision(), stages=stages, extremes=extremes)


def settle(
    planes: Planes, decision: Decision, window: Window, profile: NoiseProfile, quiet: bool, run: Run
) -> Decision:
    """Refine the height along the image's edges, and choose the plane that is nearest to it."""
    guide = decision.guide
    assert guide is not None
    contrast = np.hypot(_EDGE_CONTRAST, 3 * np.sqrt(profile.typical))
    # Blurred a little, or a stray pixel would be an edge that protects itself.
    edges = gaussian(guide, 1.0)
    weight = trust(decision.confidence) + np.float32(0.05)
    refining, quieting = run.split(1, 2)
    # The context lends a height to bare ground, but nothing is sharp there.
    height, confidence = refining.map(
        lambda step: step(),
        [
            lambda: guided_median(decision.height, weight, edges, contrast),
            lambda: decision.confidence * presence(guide, profile),
        ],
    )
    index = np.clip(np.rint(height), 0, planes.depth - 1).astype(np.uint16)
    if quiet:
        specimen = confidence > 0.02
        index = quietest_planes(planes, index, guide, specimen, profile.pixel, window, quieting)
    return replace(decision, index=index, height=height, confidence=confidence)


def _at_pixels(patches: Array, window: Window) -> Array:
    """Spread the values of ``window.patches`` over the window's pixels."""
    return repeat_blocks(patches, window.in_bins(window.patches, PATCH))
