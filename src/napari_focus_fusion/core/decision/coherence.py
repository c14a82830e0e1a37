"""A coherent surface: a jump between planes must pay for the seam that it makes.

The sharpest plane of a single pixel is often a diffraction fringe, a speck of noise or a halo.
So the focus is also pooled over wider and wider surroundings, and each width proposes a surface
with its own picture. With d the detail that the proposed planes have at a pixel, and d′ the
detail that the picture has there, a proposal is worth

    Σ d² − λ (d′ − d)²

over the patches around. The first term is the sharpness that it finds, and the second the edges
that it invents. The worthiest proposal wins. A hair or a small cell keeps its own plane, because
its outline hides the seam; a fringe does not.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array
from ..base.jit import kernel
from ..base.window import PATCH, Window
from ..filters import block_means, gaussian, gaussian_reach, interpolate_blocks
from .peaks import PeakTracker

_SEAM_PRICE = 3.0  # λ
_WORTH_SIGMA = 1.0
_FADE_SIGMA = 0.55

COHERENCE_REACH = PATCH * (gaussian_reach(_WORTH_SIGMA) + gaussian_reach(_FADE_SIGMA) + 2)
"""How many pixels to each side the choice among proposals looks, if `detail` reaches a patch."""


class Proposal(NamedTuple):
    """A surface, and the grey value and detail of its plane at each pixel.

    `preferred` is the share of each patch that `prefer` held against a stronger surface.
    """

    height: Array
    grey: Array
    detail: Array
    preferred: Array


class PatchSurface:
    """Follows the best plane of each patch, and keeps that plane's pixels."""

    def __init__(self, shape: tuple[int, int], prefer: str) -> None:
        self._peaks = PeakTracker(Window.whole(shape).patches.shape, prefer)
        self._grey, self._detail = np.zeros((2, *shape), np.float32)

    def add(self, z: int, focus: Array, grey: Array, detail: Array) -> None:
        """Take the focus of a plane's patches, and its pixels."""
        self._peaks.add(z, focus)
        wins = self._peaks.index == z
        _copy_patches(wins, grey, self._grey)
        _copy_patches(wins, detail, self._detail)

    def proposal(self) -> Proposal:
        """The surface through the centres of the patches."""
        height = interpolate_blocks(self._peaks.decision().height, Window.whole(self._grey.shape))
        return Proposal(height, self._grey, self._detail, self._peaks.preferred)


@kernel
def _copy_patches(wanted: Array, source: Array, target: Array) -> None:
    for row in range(len(wanted)):
        stop = 0
        while stop < wanted.shape[1]:
            start = stop
            while stop < wanted.shape[1] and wanted[row, stop]:
                stop += 1
            if stop > start:
                for y in range(row * PATCH, min(row * PATCH + PATCH, len(source))):
                    new = source[y, start * PATCH : stop * PATCH]
                    old = target[y, start * PATCH : stop * PATCH]
                    for x in range(new.size):
                        old[x] = new[x]
            stop += 1


def worth(proposal: Proposal, detail: Callable[[Array], Array]) -> Array:
    """What a proposal is worth around each patch. `detail` filters a grey picture."""
    seam = detail(proposal.grey)
    seam -= proposal.detail
    gain = block_means(np.square(proposal.detail))
    cost = block_means(np.square(seam, out=seam))
    return gaussian(gain - np.float32(_SEAM_PRICE) * cost, _WORTH_SIGMA)


def worthiest(proposals: Sequence[Proposal], worths: Sequence[Array]) -> tuple[Array, Array]:
    """The height and the grey picture of the best proposal at each place.

    They fade into one another over a patch or two, so that the change makes no seam of its own.
    Ties go to the first. A preferred surface wins whatever it is worth.
    """
    preferred = np.array([proposal.preferred for proposal in proposals])
    best = np.where(preferred.max(axis=0) > 0.5, preferred, worths).argmax(axis=0)
    first = proposals[0]
    height, grey = first.height.copy(), first.grey.copy()
    for number, proposal in enumerate(proposals[1:], 1):
        share = interpolate_blocks(
            gaussian(best == number, _FADE_SIGMA), Window.whole(height.shape)
        )
        _fade_in(height, share, proposal.height, first.height)
        _fade_in(grey, share, proposal.grey, first.grey)
    return height, grey


@kernel
def _fade_in(target: Array, share: Array, new: Array, old: Array) -> None:
    for y in range(len(target)):
        row, part, to, start = target[y], share[y], new[y], old[y]
        for x in range(row.size):
            row[x] += part[x] * (to[x] - start[x])
