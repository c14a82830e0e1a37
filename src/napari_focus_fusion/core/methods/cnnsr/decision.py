"""The default decision: one energy chooses the planes of the patches, and pixels may leave them.

1. `scan` measures every plane. It keeps each pixel's own sharpest plane, and a table of each
   patch's focus and grey value in all planes.
2. `solve` minimises the energy of `energy.py` over that table, and fits each patch's focus peak.
3. `refine` lets a pixel take its own plane where the detail that it gains pays for the change in
   brightness around it. A hair does; the glow of a blurred edge does not.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import numpy as np

from ...base import budgets
from ...base.arrays import Array
from ...base.run import Run
from ...base.window import BLOCK, PATCH, Window, bounding_box
from ...decision.peaks import PeakTracker, plane_order, preferred_curves
from ...decision.strategy import Decision, Solution, Strategy, range_warnings, reliability
from ...filters import (
    block_means,
    gaussian,
    inpaint,
    interpolate_blocks,
    interpolate_labels,
    repeat_blocks,
)
from ...prepare.noise import NoiseModel
from ...sparse.dictionary import Dictionary
from ...sparse.solver import CodingSettings
from ...stack.planes import GreyPlane, Planes, planes_in
from . import heights
from .constants import (
    CLEAR_GAIN,
    CLEAR_PROMINENCE,
    HEAVY_NOISE,
    LEAST_DETAIL,
    LEAST_PROMINENCE,
    LEAST_SHOWN,
    LEAVE_PRICE,
    LEAVE_SIGMAS,
    LIKE_THE_EDGES,
    PINHOLE,
    PIXEL_SIGMA,
    PREFERRED_SIGMA,
    QUIET_LIMIT,
    QUIET_SIGMA,
    QUIET_SIGNAL,
    SPECK,
    TABLE_ENTRIES,
)
from .energy import best_planes, fringes, significance
from .focus import Measurement, measure_focus, weighted_by_teaching
from .survey import Coder, NoiseProfile, detail, find_bin_side, find_noise_profile


@dataclass(frozen=True)
class Scan:
    """What streaming the planes past a window leaves.

    Attributes
    ----------
    own, grey, detail
        Each pixel's own sharpest plane, and its grey value and detail there.
    preferred
        Where that plane is so only by `prefer`.
    initial
        The plane in which each 8 × 8 patch has its longest code.
    table
        For each patch: the root of its focus in every plane, its grey value in every plane, and
        its grey value if every pixel takes its own plane.
    """

    own: Decision
    grey: Array
    detail: Array
    preferred: Array
    initial: Array
    table: Array


@dataclass(frozen=True)
class PatchPlanes(Solution):
    """The plane of each patch, its focus peak, and the detail that leaving it must gain.

    `unstained` is how far a patch was moved to the middle of an unstained cell.
    """

    planes: Array
    peaks: heights.Peaks
    unit: float
    leave_price: Array
    unstained: Array


@dataclass(frozen=True)
class EnergyRules(Strategy):
    """The steps of `CNNSR` with ``rules="stack"``. `teacher` is a taught dictionary, if any."""

    atoms: Dictionary
    coding: CodingSettings
    teacher: Dictionary | None
    binning: int
    quiet: bool

    plane_stages: ClassVar[Mapping[str, str]] = {"activity": "float32", "focus": "float32"}
    margin: ClassVar[int] = 56

    @property
    def stages(self) -> tuple[str, ...]:
        """The longest code, each pixel's own plane, and the minimum of the energy."""
        return "initial", "pixels", "patches"

    @property
    def is_taught(self) -> bool:
        """Whether there is a `teacher`."""
        return self.teacher is not None

    def bin_side(self, planes: Planes, run: Run) -> int:
        """By how much pixels are binned before focus is measured."""
        return self.binning or find_bin_side(planes, run)

    def patch_side(self, planes: Planes) -> int:
        """8 pixels, or as many more as keep the table small. So memory is nearly flat in depth."""
        pixels, side = planes.shape[0] * planes.shape[1], PATCH
        entries = np.clip(pixels // 2, *TABLE_ENTRIES)
        largest = BLOCK // planes.bin_side
        while pixels * planes.depth > entries * side**2 and side < largest:
            side *= 2
        return side

    def survey(self, planes: Planes, run: Run) -> NoiseProfile:
        """Find the stack's noise."""
        return find_noise_profile(planes, Coder(self.atoms, self.coding, run), run)

    def measure(
        self, planes: Planes, survey: NoiseProfile, z: int, window: Window, run: Run
    ) -> dict[str, Array]:
        """The length of each patch's code, and the focus that follows from it."""
        plane = self._measured(planes, survey, z, window, run)
        activity = repeat_blocks(plane.activity, window.in_bins(window.patches, PATCH))
        return {"activity": activity, "focus": plane.focus}

    def scan(
        self, planes: Planes, survey: NoiseProfile, window: Window, prefer: str, run: Run
    ) -> Scan:
        """Follow the focus of every pixel and patch through the planes."""
        side, depth, order = self.patch_side(planes), planes.depth, plane_order(planes, prefer)
        pixels = PeakTracker(window.shape, planes.positions, prefer, carried=2)
        codes = PeakTracker(window.patches.shape, planes.positions, prefer)
        table = np.empty((2 * depth + 1, *window.binned(side).shape), np.float32)

        def measure(z: int) -> Measurement:
            plane = self._measured(planes, survey, z, window, run)
            table[z] = block_means(plane.focus, side, roots=True)
            if plane.covered is not None:  # A plane is no blunter for ending within a patch.
                table[z] /= np.maximum(block_means(plane.covered, side // PATCH), 1e-6)
            table[depth + z] = block_means(plane.brightness, side // PATCH)
            return plane

        for z, plane in zip(order, run.map(measure, order), strict=True):
            pixels.add(z, plane.focus, plane.grey, plane.detail)
            codes.add(z, plane.activity)
        grey, own_detail = pixels.carried
        table[-1] = block_means(block_means(grey), side // PATCH)
        own = pixels.decision(run)
        return Scan(own, grey, own_detail, pixels.preferred, codes.index, np.moveaxis(table, 0, 2))

    def tabulate(self, planes: Planes, scan: Scan) -> Array:
        """The scan has made its table already."""
        return scan.table

    def solve(
        self, planes: Planes, survey: NoiseProfile, table: Array, prefer: str, run: Run
    ) -> PatchPlanes:
        """Minimise the energy, and find the patches' heights."""
        side, depth = self.patch_side(planes), planes.depth
        focus, grey, own_grey = np.split(table, [depth, 2 * depth], axis=2)
        top, noise = focus.max(axis=2), survey.typical**0.5
        if prefer == "none":
            focus, unstained = heights.centre_unstained(focus, grey, planes.positions, noise)
            held = unstained
        else:
            focus, unstained = preferred_curves(focus, prefer), np.zeros_like(top)
            held = (focus.max(axis=2) < top).astype(np.float32)
        bonus, fringe = run.map(lambda measure: measure(focus, noise), [significance, fringes])
        fringe *= planes.ordered and depth > 3  # In any other order, a dip means nothing.
        chosen = best_planes(focus + bonus, grey, fringe, side, noise, run)

        change = np.abs(own_grey - np.take_along_axis(grey, chosen[..., None], 2))[..., 0]
        # In a larger patch, more of the change cancels.
        price = LEAVE_PRICE * (side / PATCH) ** 0.5 * gaussian(change, LEAVE_SIGMAS[1] / side)
        price += 2 * held * top  # No sharper plane may show through a patch that is held.

        peaks = heights.fit_peaks(focus, chosen, planes.positions)
        # The trace settles a stack in which nothing at all is reliable.
        weight = reliability(peaks.prominence) + np.float32(1e-6)
        sure = peaks.prominence > 0.5
        warnings = range_warnings(sure, sure & (chosen == 0), sure & (chosen == depth - 1), depth)
        filled = inpaint(weight * peaks.height, weight)
        return PatchPlanes(filled, warnings, chosen, peaks, peaks.unit, price, unstained)

    def refine(
        self,
        planes: Planes,
        survey: NoiseProfile,
        scan: Scan,
        solution: PatchPlanes,
        window: Window,
        run: Run,
    ) -> Decision:
        """Let pixels leave their patches' planes, and give them heights and confidence."""
        gathering, deciding, quieting = run.split(4, 2, 2)
        side = self.patch_side(planes)
        patches = interpolate_labels(solution.planes, window, side)
        picture = _gathered(planes, patches, window, gathering)

        def decide(strip: Window) -> list[Array]:
            """A strip is decided as a tile is, with the margin that its filters need."""
            around = strip.grown(self.margin, window.shape, snap=side)
            rows, in_plane = around.slices, around.shifted(window.top, window.left)
            part = _Pixels(scan, picture, patches, rows)
            maps = _decide_pixels(part, solution, survey, planes.positions, in_plane, side)
            return [values[strip.within(around)] for values in maps]

        strips = deciding.map(decide, _strips(window.shape, run.workers))
        index, height, confidence, specimen = map(np.concatenate, zip(*strips, strict=True))
        if self.quiet and survey.pixel.variances.max() >= HEAVY_NOISE**2:
            grey = np.where(index == patches, picture.values, scan.grey)
            index = _quietest(planes, index, grey, specimen, survey.pixel, window, quieting)
        initial = repeat_blocks(scan.initial, Window.whole(window.shape))
        stages = {"initial": initial, "pixels": scan.own.index, "patches": patches}
        return Decision(index, height, confidence, stages)

    def _measured(
        self, planes: Planes, noise: NoiseProfile, z: int, window: Window, run: Run
    ) -> Measurement:
        plain = measure_focus(planes, z, window, Coder(self.atoms, self.coding, run), noise)
        if self.teacher is None:
            return plain
        return weighted_by_teaching(plain, planes, z, window, self.teacher, noise.typical)


class _Pixels:
    """Each pixel's two candidates in a strip: its own plane, and its patch's."""

    def __init__(
        self, scan: Scan, picture: GreyPlane, patches: Array, strip: tuple[slice, slice]
    ) -> None:
        own = scan.own
        self.own = Decision(own.index[strip], own.height[strip], own.confidence[strip])
        self.own_grey, self.own_detail = scan.grey[strip], scan.detail[strip]
        self.preferred = scan.preferred[strip]
        self.patches, self.patch_grey = patches[strip], picture.values[strip]
        self.valid = None if picture.valid is None else picture.valid[strip]


def _strips(shape: tuple[int, int], workers: int) -> list[Window]:
    """Bands of rows, one for each worker, unless they would be mostly margin."""
    count = max(min(workers, shape[0] // budgets.LEAST_BLOCK), 1)
    edges = [shape[0] * n // count for n in range(count + 1)]
    return [Window(top, 0, bottom, shape[1]) for top, bottom in pairwise(edges)]


def _decide_pixels(
    pixels: _Pixels,
    solution: PatchPlanes,
    noise: NoiseProfile,
    positions: Array,
    window: Window,
    side: int,
) -> tuple[Array, Array, Array, Array]:
    """The plane, height and confidence of each pixel, and whether it shows any specimen."""
    own, unit = pixels.own, np.float32(solution.unit)
    price, around, stained = (
        interpolate_blocks(values, window, side)
        for values in (solution.leave_price, solution.heights, 1 - solution.unstained)
    )
    leaves, clearly, band = _leaving(pixels, price, noise.typical**0.5)
    weight, plane = reliability(own.confidence) * stained, positions.take(pixels.patches)
    height = heights.pixel_heights(around, plane, own.height, weight, clearly, solution.unit)

    grey = heights.coarse(np.where(leaves, pixels.own_grey, pixels.patch_grey))
    energy = heights.coarse(np.square(np.where(leaves, pixels.own_detail, band)))
    prominence, second_peak = (
        heights.coarse_from_patches(values, window, side)
        for values in (solution.peaks.prominence, solution.peaks.second_peak)
    )
    prominence = np.maximum(prominence, heights.coarse(own.confidence))
    signal = heights.signal_share(grey, energy, noise.band)
    signal *= np.minimum(prominence / CLEAR_PROMINENCE, 1)
    consistent = heights.consistency(height / unit, own.height / unit, energy, second_peak)
    return (
        np.where(leaves, own.index, pixels.patches),
        height,
        heights.at_pixels(signal * consistent, window.shape),
        heights.at_pixels(signal, window.shape) > QUIET_SIGNAL,
    )


def _leaving(pixels: _Pixels, price: Array, noise: float) -> tuple[Array, Array, Array]:
    """Which pixels leave the patches' picture, which do so clearly, and that picture's detail."""
    band = detail(pixels.patch_grey)
    claimed, shown, lost = map(_strength, [pixels.own_detail, detail(pixels.own_grey), band])
    # Just outside a blur disc, a plane has detail of which the picture would show nothing.
    gained = np.minimum(claimed, shown) * (shown > LEAST_SHOWN * claimed)
    gain = gaussian(gained - lost, LEAVE_SIGMAS[0])
    # Inside a smooth bright object a blurred plane has some detail, but far more brightness.
    sharp = claimed > np.float32(LEAST_DETAIL) * np.abs(pixels.own_grey - pixels.patch_grey)
    sharp |= claimed > np.float32(LIKE_THE_EDGES[0]) * gaussian(lost, LIKE_THE_EDGES[1])
    pays = (gain > price) & (pixels.own.confidence > LEAST_PROMINENCE)
    around = gaussian(pays & sharp, SPECK[0])
    leaves = pays & ((sharp & (around > SPECK[1])) | (around > PINHOLE))
    clearly = gaussian(gain, CLEAR_GAIN[1]) > CLEAR_GAIN[0] * (lost + np.float32(noise))
    if pixels.preferred.any():  # A speck that is preferred alone is noise.
        preferred = pixels.preferred & (gaussian(pixels.preferred, PREFERRED_SIGMA) > 0.5)
        leaves, clearly = leaves | preferred, clearly | preferred
    if pixels.valid is not None:  # There the nearest plane stands in; the sharpest is chance.
        leaves &= pixels.valid
    return leaves, leaves & clearly, band


def _strength(band: Array) -> Array:
    """The detail around each pixel, scaled to the root mean square that noise would have."""
    return np.float32(1.25) * gaussian(band, PIXEL_SIGMA)


def _gathered(planes: Planes, index: Array, window: Window, run: Run) -> GreyPlane:
    """The grey picture that an index map gives."""
    grey, covered = np.empty(window.shape, np.float32), np.ones(window.shape, bool)

    def copy_from(z: int) -> None:
        box = bounding_box(wanted := index == z)
        wanted = wanted[box.slices]
        values, valid = planes.read(z, box.shifted(window.top, window.left), wanted)
        np.copyto(grey[box.slices], values, where=wanted)
        if valid is not None:
            np.copyto(covered[box.slices], valid, where=wanted)

    list(run.map(copy_from, planes_in(index)))
    return GreyPlane(grey, covered)


def _quietest(
    planes: Planes,
    index: Array,
    grey: Array,
    specimen: Array,
    noise: NoiseModel,
    window: Window,
    run: Run,
) -> Array:
    """In heavy noise, choose whichever of a plane and its two neighbours has the middle value.

    This holds only on the `specimen`, and where both neighbours differ from the chosen plane by
    no more than noise, so they are as sharp as it is. The median of three has less than half
    their variance, and is still a recorded value.
    """
    variance = noise.variance(gaussian(grey, QUIET_SIGMA))
    eligible = specimen & (variance >= HEAVY_NOISE**2) & (index > 0) & (index < planes.depth - 1)
    if not eligible.any():
        return index
    beside = np.maximum(index, 1) - 1, np.minimum(index + 1, planes.depth - 1)
    before, after = (
        _gathered(planes, each, window, part).with_nan()
        for each, part in zip(beside, run.split(1, 1), strict=True)
    )
    for neighbour in (before, after):
        eligible &= gaussian((neighbour - grey) ** 2, QUIET_SIGMA) < QUIET_LIMIT * 2 * variance
    earlier = eligible & ((before - grey) * (before - after) < 0)
    later = eligible & ((after - grey) * (after - before) < 0)
    return index + later - earlier
