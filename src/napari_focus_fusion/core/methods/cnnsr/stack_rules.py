"""The default rules: one decision among all planes, with boundaries placed per pixel."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from ...base.arrays import Array
from ...base.run import Run
from ...base.window import PATCH, Window
from ...decision.base import Decision
from ...decision.coherence import COHERENCE_REACH, PatchSurface, Proposal, worth, worthiest
from ...decision.confidence import RivalPeaks, agreement, borrowing, ownership, steadiness
from ...decision.fill import trust
from ...decision.peaks import PeakTracker, plane_order
from ...decision.plateau import Plateau
from ...decision.refinement import guided_median
from ...decision.sections import without_ramps
from ...filters import block_means, gaussian, repeat_blocks
from ...sparse.dictionary import Dictionary
from ...stack.planes import Planes
from .detail import Coder, NoiseProfile, detail, presence
from .evidence import POOLS, Measurement, measure_focus
from .quiet import is_heavy, quietest_planes

# Grey values that differ by less than this, or than three times the noise, are one surface.
_EDGE_CONTRAST = 0.08


Measure = Callable[[int, Window], Measurement]
"""Measures a window of a plane."""


def measurer(
    planes: Planes, code: Coder, profile: NoiseProfile, dictionary: Dictionary | None
) -> Measure:
    """The measure of focus, of which a taught dictionary keeps the wanted share."""
    plain = partial(measure_focus, planes, code=code, profile=profile)
    if dictionary is None or dictionary.lesson is None:
        return plain
    from .taught import taught

    return lambda z, window: taught(
        plain(z, window), planes, z, window, dictionary, profile.typical
    )


def plane_maps(measure: Measure, z: int, window: Window) -> dict[str, Array]:
    """The activity and the focus of one plane, at every pixel of a window."""
    measured = measure(z, window)
    return {"activity": _at_pixels(measured.activity, window), "focus": measured.focus}


def scan(
    planes: Planes, window: Window, measure: Measure, profile: NoiseProfile, prefer: str, run: Run
) -> Decision:
    """Find the peaks of focus per pixel and per patch, and make one coherent surface of them."""
    wide = window.grown(COHERENCE_REACH, planes.shape, snap=PATCH)
    order = plane_order(planes.depth, prefer)
    pixels = PeakTracker(wide.shape, prefer, carried=2)
    patches, rivals = PeakTracker(wide.patches.shape, prefer), RivalPeaks(wide.patches.shape)
    surfaces = [PatchSurface(wide.shape, prefer) for _ in POOLS]
    plateau = Plateau(wide.patches.shape)
    measured = run.map(lambda z: measure(z, wide), order)
    extremes = np.empty((planes.depth, 2))
    for z, plane in zip(order, measured, strict=True):
        pixels.add(z, plane.focus, plane.grey, plane.detail)
        patches.add(z, plane.activity)
        rivals.add(z, plane.excess)
        plateau.add(z, plane.excess, plane.pooled[-1])
        for surface, pooled in zip(surfaces, plane.pooled, strict=True):
            surface.add(z, pooled, plane.grey, plane.detail)
        extremes[z] = plane.extremes
    peaks = pixels.decision(run)
    finest = Proposal(
        peaks.height, pixels.carried[0], pixels.carried[1], block_means(pixels.preferred)
    )
    proposals = [finest, *run.map(PatchSurface.proposal, surfaces)]
    height, guide = worthiest(proposals, list(run.map(partial(worth, detail=detail), proposals)))
    if prefer == "none":
        height = plateau.steadied(height, rivals.highest())
    inner = window.within(wide)
    initial = _at_pixels(patches.index, wide)[inner]
    return Decision(
        peaks.index[inner],
        height[inner],
        peaks.confidence[inner],
        stages={"initial": initial, "pixels": peaks.index[inner]},
        guide=guide[inner],
        extremes=extremes,
        rivalry=rivals.rivalry(height, profile.typical)[inner],
    )


def settle(
    planes: Planes, decision: Decision, window: Window, profile: NoiseProfile, quiet: bool, run: Run
) -> Decision:
    """Refine the height along the image's edges, and choose the plane that is nearest to it."""
    guide, rivalry = decision.guide, decision.rivalry
    assert guide is not None
    assert rivalry is not None
    refining, quieting = run.split(1, 1)
    contrast = np.hypot(_EDGE_CONTRAST, 3 * np.sqrt(profile.typical))
    weight, blurred = refining.together(
        lambda: trust(decision.confidence) + np.float32(0.05),
        # Blurred a little, or a stray pixel would be an edge that protects itself.
        lambda: gaussian(guide, 1.0),
    )
    rough = without_ramps(decision.height, decision.index) if profile.sectioned else decision.height
    height = guided_median(rough, weight, blurred, contrast, refining)

    @cache
    def sharpness() -> tuple[Array, Array]:
        energy = np.square(detail(guide))
        # The context lends a height to bare ground, but nothing is sharp there.
        return presence(guide, energy, profile), borrowing(energy)

    def judge(run: Run) -> Array:
        (present, borrowed), agreed = run.together(
            sharpness, lambda: steadiness(height) * agreement(height, decision.index)
        )
        owned = ownership(height, borrowed, rivalry) * np.minimum(4 * decision.confidence, 1)
        return present * agreed * owned

    index = np.clip(np.rint(height), 0, planes.depth - 1).astype(np.uint16)
    if quiet and is_heavy(profile.pixel):
        specimen = sharpness()[0] * decision.confidence > 0.02
        index = quietest_planes(planes, index, guide, specimen, profile.pixel, window, quieting)
    return replace(decision, index=index, height=height, judge=judge)


def _at_pixels(patches: Array, window: Window) -> Array:
    """Spread the values of ``window.patches`` over the window's pixels."""
    return repeat_blocks(patches, window.in_bins(window.patches, PATCH))
