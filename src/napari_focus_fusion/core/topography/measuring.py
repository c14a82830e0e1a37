"""Lengths, profiles, step heights, areas and volumes.

The true area is the area times the mean of √(1 + |∇h|²). Noise in the heights only ever adds to
it, so slopes are first averaged over a Gaussian. Noise of deviation s, of which patches of area A
are independent, then still adds the share s²A / 8πσ⁴. σ is chosen to make that share small.

The interval of a volume adds three errors in quadrature: the area times the uncertainty of the mean
height, as for a step; the area of all walls times one pixel, by which each may be misplaced; and
the difference that it makes to replace the doubtful heights.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..base.arrays import Array
from ..base.errors import FusionError
from ..drawing import Drawing, Shape
from ..result import FusionResult
from .levelling import (
    Plane,
    Sample,
    common_slope,
    overview,
    prevailing_plane,
    seems_parallel,
    step_uncertainty,
)
from .surface import Topography, drawing_of

_MOST_SAMPLES = 2_000_000
_FEWEST_HEIGHTS = 16
_RIM_SAMPLES = 3
_OUTLINE_PIXELS = 0.5  # how well a drawn outline can follow an edge
_WALL_PIXELS = 1.0
_WALL_SLOPE = 0.1  # in planes for each pixel, after smoothing over _LEAST_PIXELS

_NOISE_SHARE = 0.005
_PATCH_PIXELS = 256  # A, as found on the flat faces of a real stack
_LEAST_PIXELS = 2
_LAG_PIXELS = 4
# A fourth difference, which slopes and curves hardly change.
_DIFFERENCE = (1, -4, 6, -4, 1)
_DEVIATION_PER_MEDIAN = 1.4826


class Span(NamedTuple):
    """What lies between two cursors on a profile. A figure that cannot be given is NaN.

    Attributes
    ----------
    distance
        Along the line, as seen from above.
    height
        Of the second cursor above the first.
    angle
        Of the straight line through both, in degrees: positive if it rises towards the line's end.
    places, heights
        Where the two cursors lie on the profile.
    """

    distance: float
    height: float
    angle: float
    places: tuple[float, float]
    heights: tuple[float, float]


@dataclass(frozen=True, eq=False)
class Profile:
    """What was measured along a line.

    Attributes
    ----------
    length
        Of the whole line, as seen from above.
    distance, height
        The heights under it, NaN where they are doubtful, at distances from its start.
    cursors
        What lies between its cursors, if it has any.
    """

    name: str
    length: float
    distance: Array = field(repr=False)
    height: Array = field(repr=False)
    cursors: Span | None = None

    @property
    def left_out(self) -> float:
        """The share of the line whose heights are doubtful."""
        return float(np.isnan(self.height).mean()) if self.height.size else 1.0


class Region(NamedTuple):
    """What was measured inside an outline. A figure that cannot be given is NaN.

    Attributes
    ----------
    left_out
        The share of its pixels whose heights are doubtful.
    area, area_uncertainty
        As seen from above, and what half a pixel all round the outline would change.
    true_area, slope_scale
        The area along the slopes, and the σ of the Gaussian over which those were averaged.
    mean, spread
        The mean and the standard deviation of the trusted heights, after any levelling.
    step, uncertainty
        The mean height above the base, and half the width of its 95% interval.
    volume, volume_uncertainty
        Above the base or, without one, above the region's own rim. Hollows count as negative.
    levels
        Whether it helped to find the tilt.
    """

    name: str
    left_out: float
    area: float
    area_uncertainty: float
    true_area: float = math.nan
    slope_scale: float = math.nan
    mean: float = math.nan
    spread: float = math.nan
    step: float = math.nan
    uncertainty: float = math.nan
    volume: float = math.nan
    volume_uncertainty: float = math.nan
    levels: bool = False


@dataclass(frozen=True, eq=False)
class Measurement:
    """What `measure` found.

    Attributes
    ----------
    lines, base, regions
        One for each shape of the drawing.
    length_unit, height_unit
        Micrometres, or pixels and planes where the calibration is unknown.
    levelled
        The plane that was subtracted, if any.
    tilt
        That plane or else the base's, if there is either.
    """

    lines: list[Profile]
    base: list[Region]
    regions: list[Region]
    length_unit: str
    height_unit: str
    levelled: Plane | None = field(repr=False)
    tilt: Plane | None = field(repr=False)


def measure(
    result: FusionResult, drawing: Drawing | None = None, *, at: Mapping[str, int] | None = None
) -> Measurement:
    """Measure lengths, profiles, step heights, areas and volumes.

    Parameters
    ----------
    result
        What `fuse` returned. A lazy one is computed once, and only what is measured is kept.
    drawing
        The lines and regions, and how to read the heights. By default, the result's own.
    at
        For a series, the index on each of its other axes, such as ``{"T": 3}``.

    Raises
    ------
    FusionError
        If the base holds too few trusted heights.

    Notes
    -----
    Area and volume need a height everywhere, so for them each doubtful height is replaced with
    the nearest trusted one of its region.

    Examples
    --------
    >>> from napari_focus_fusion import fuse
    >>> texture, focus = np.random.default_rng(0).random((64, 128)), np.repeat([1, 4], 64)
    >>> blurred = np.array([ndimage.gaussian_filter(texture, sigma) for sigma in range(5)])
    >>> stack = [np.choose(abs(focus - z), blurred) for z in range(6)]
    >>> drawing = Drawing(base=[[(0, 0), (64, 48)]], regions=[[(0, 80), (64, 128)]])
    >>> (top,) = measure(fuse(stack).calibrated(z_step=2), drawing).regions
    >>> round(top.step), top.area
    (6, 3072.0)
    """
    return measure_surface(Topography.of(result, drawing, at), drawing_of(result, drawing))


def measure_surface(surface: Topography, drawing: Drawing) -> Measurement:
    """`measure`, on a surface that already has the drawing's threshold, direction and factor."""
    outlines = [shape.outline for shape in drawing.base + drawing.regions]
    covers = [cover(outline, surface.shape) for outline in outlines]
    paths = [along(line.outline, surface.pixel, surface.shape) for line in drawing.lines]
    keys = [*(inside.key for inside in covers), *(tuple(points.T) for _, points in paths)]
    whole = [overview(surface.shape)] if drawing.level and not drawing.base else []
    parts = surface.parts(keys + whole)
    outlined = [_Outlined(*each) for each in zip(parts, covers, strict=False)]
    count = len(drawing.base)
    base = _base(outlined[:count], outlined[count:], drawing) if count else None
    tilt = base.tilt if base else prevailing_plane(parts[-1], whole[0]) if whole else None
    levelled = tilt if drawing.level else None

    found: list[Region] = []
    for name, outline, each in zip(drawing.region_names, outlines, outlined, strict=True):
        region = each.region(name, outline.clip(0, surface.shape), levelled)
        if len(found) < count:
            region = region._replace(levels=drawing.level)
        elif _enough(each.sample):
            region = each.with_volume(each.with_step(region, base), base or each.rim())
        found.append(region)
    lines = [
        _profile(*each, levelled)
        for each in zip(
            drawing.line_names, drawing.lines, parts[len(covers) :], paths, strict=False
        )
    ]
    units = surface.length_unit, surface.height_unit
    return Measurement(lines, found[:count], found[count:], *units, levelled, tilt)


def levelling_plane(
    result: FusionResult, drawing: Drawing | None, at: Mapping[str, int] | None
) -> Plane | None:
    """The plane that a drawing takes out of the heights, if it levels them."""
    drawing = drawing_of(result, drawing)
    return measure(result, drawing, at=at).levelled if drawing.level else None


def line_length(line: Shape, pixel: Array) -> float:
    """The length of a line or a path on pixels of these sides."""
    return float(np.hypot(*(np.diff(line.outline, axis=0) * pixel).T).sum())


def _profile(
    name: str, line: Shape, part: Topography, path: tuple[Array, Array], levelled: Plane | None
) -> Profile:
    """The heights under a line. None is interpolated."""
    (distance, points), length = path, line_length(line, part.pixel)
    height = part.heights() - (levelled.at(points) if levelled else 0)
    height = np.where(part.trusted(), height, np.nan)
    if line.cursors is None:
        return Profile(name, length, distance, height)

    def height_at(place: float) -> float:
        apart = np.abs(distance - place)
        on_map = apart.size and apart.min() <= part.pixel.max()
        return float(height[apart.argmin()]) if on_map else math.nan

    start, end = sorted(share * length for share in line.cursors)
    first, second = height_at(start), height_at(end)
    angle = math.degrees(math.atan2(second - first, end - start)) if part.to_scale else math.nan
    span = Span(end - start, second - first, angle, (start, end), (first, second))
    return Profile(name, length, distance, height, span)


def along(path: Array, pixel: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Steps of at most a pixel along a path: their distances from its start, and their pixels.

    Steps beyond the map are left out.
    """
    legs = np.diff(path, axis=0)
    in_pixels, in_units = (
        np.concatenate([[0], np.hypot(*(legs * size).T).cumsum()]) for size in (1, pixel)
    )
    steps = np.linspace(0, in_pixels[-1], min(math.ceil(in_pixels[-1]) + 1, _MOST_SAMPLES))
    points = np.column_stack([np.interp(steps, in_pixels, side) for side in path.T])
    points = np.floor(points + 0.5).astype(np.intp)
    on_map = ((points >= 0) & (points < shape)).all(axis=1)
    return np.interp(steps, in_pixels, in_units)[on_map], points[on_map]


class Cover(NamedTuple):
    """The pixels inside an outline: a `mask` over the part of the map at `key`.

    A large outline covers only every `stride`-th row and column.
    """

    key: tuple[slice, slice]
    mask: Array
    stride: int

    def points(self, mask: Array) -> Array:
        """The (N, 2) rows and columns of the pixels under this mask, or under another."""
        return np.argwhere(mask) * self.stride + [part.start for part in self.key]


def cover(outline: Array, shape: tuple[int, ...]) -> Cover:
    """The pixels of a map whose centres lie inside a polygon of (N, 2) rows and columns.

    Centres on its upper and left edges are inside and the others are not, so that the count
    of pixels is not biased.
    """
    low, high = (
        np.ceil(end).clip(0, shape).astype(int) for end in (outline.min(0), outline.max(0))
    )
    stride = max(math.ceil(math.sqrt(np.prod(high - low) / _MOST_SAMPLES)), 1)
    rows, columns = (np.arange(*ends, stride) for ends in zip(low, high, strict=True))
    # Along a row, each edge that is crossed leads in or out.
    crossings = np.zeros((len(rows), len(columns) + 1), bool)
    for (y0, x0), (y1, x1) in zip(outline, np.roll(outline, -1, axis=0), strict=True):
        met = np.flatnonzero((y0 <= rows) != (y1 <= rows))
        x = x0 + (rows[met] - y0) * (x1 - x0) / (y1 - y0)
        crossings[met, np.searchsorted(columns, x)] ^= True
    mask = np.logical_xor.accumulate(crossings, axis=1)[:, :-1]
    return Cover((slice(low[0], high[0], stride), slice(low[1], high[1], stride)), mask, stride)


class _Base(NamedTuple):
    """What steps and volumes count from.

    Attributes
    ----------
    floor, tilt
        The plane from which they count, and that of the `sample`, which is the same if levelled.
    levelling
        The faces that gave the floor its slope.
    """

    sample: Sample
    floor: Plane
    tilt: Plane
    levelling: list[Sample]


@dataclass(eq=False)
class _Outlined:
    """The `part` of a surface around an outline, and the pixels `inside` that."""

    part: Topography
    inside: Cover

    @cached_property
    def sample(self) -> Sample:
        """The trusted heights."""
        kept = self.inside.mask & self.part.trusted()
        return Sample.of(self.part, self.inside.points(kept), kept)

    @cached_property
    def filled(self) -> Topography:
        """The part, with the nearest trusted height of the region in the place of any other."""
        nearest = ndimage.distance_transform_edt(
            ~(self.part.trusted() & self.inside.mask), return_distances=False, return_indices=True
        )
        return self.part.parts([tuple(nearest)])[0]

    @cached_property
    def noise(self) -> float:
        """The standard deviation of the heights about any smooth surface."""
        lag = -(-_LAG_PIXELS // self.inside.stride)
        heights = np.where(self.inside.mask, self.filled.heights(), np.nan)
        found = np.concatenate([_differences(lines, lag) for lines in (heights, heights.T)])
        return float(_DEVIATION_PER_MEDIAN * np.median(np.abs(found))) if found.size else 0

    def rim(self) -> _Base:
        """The base of a region that has no other."""
        mask = self.inside.mask & ~ndimage.binary_erosion(self.inside.mask, iterations=_RIM_SAMPLES)
        rim = Sample.of(self.filled, self.inside.points(mask), mask)
        plane = Plane.through(rim.points, rim.heights)
        return _Base(rim, plane, plane, [rim])

    def region(self, name: str, outline: Array, levelled: Plane | None) -> Region:
        """All that can be measured without a base."""
        (_, mask, stride), sample, pixel = self.inside, self.sample, self.part.pixel
        count, cell = int(mask.sum()), float(pixel.prod()) * stride**2
        edge = np.hypot(*(outline - np.roll(outline, 1, axis=0)).T).sum() / stride * bool(count)
        left_out = 1 - len(sample.heights) / max(count, 1)
        region = Region(name, left_out, count * cell, float(edge * _OUTLINE_PIXELS * cell))
        if not _enough(sample):
            return region
        heights = sample.heights - (levelled.at(sample.points) if levelled else 0)
        region = region._replace(mean=float(heights.mean()), spread=float(heights.std()))
        if not self.part.to_scale:
            return region
        z_step, patch = sample.z_steps.mean(), max(_PATCH_PIXELS, stride**2) * pixel.prod()
        smoothing = (min(self.noise, z_step) ** 2 * patch / (8 * math.pi * _NOISE_SHARE)) ** 0.25
        scale = float(max(smoothing, z_step / 2, _LEAST_PIXELS * pixel.min()))
        stretch = np.hypot(1, _slopes(self.filled.heights(), mask, pixel * stride, scale)).mean()
        return region._replace(true_area=region.area * float(stretch), slope_scale=scale)

    def with_step(self, region: Region, base: _Base | None) -> Region:
        """Add the step above a base, if there is one."""
        if base is None:
            return region
        return region._replace(
            step=float((self.sample.heights - base.floor.at(self.sample.points)).mean()),
            uncertainty=step_uncertainty(self.sample, base.sample, base.levelling),
            levels=any(self.sample is face for face in base.levelling),
        )

    def with_volume(self, region: Region, base: _Base) -> Region:
        """Add the volume above a base."""
        (_, mask, stride), sample, heights = self.inside, self.sample, self.filled.heights()
        noise = max(self.noise, float(base.sample.residuals(base.tilt.slope).std()))
        per_pixel = _slopes(heights, mask, np.full(2, stride), _LEAST_PIXELS)
        errors = (
            step_uncertainty(sample, base.sample, base.levelling, None if region.levels else noise),
            _WALL_PIXELS * (per_pixel * (per_pixel > _WALL_SLOPE * sample.z_steps.mean())).mean(),
            np.nanmean(heights[mask] - self.part.heights(mask)),
        )
        above = heights[mask] - base.floor.at(self.inside.points(mask))
        return region._replace(
            volume=region.area * float(above.mean()),
            volume_uncertainty=region.area * math.hypot(*errors),
        )


def _base(parts: list[_Outlined], regions: list[_Outlined], drawing: Drawing) -> _Base:
    ground = Sample(*map(np.concatenate, zip(*(part.sample for part in parts), strict=True)))
    if not _enough(ground):
        raise FusionError(
            "The base has too few trusted heights. Make it larger, move it onto texture, or ask "
            "for less confidence."
        )
    tops = [region.sample for region in regions if drawing.level and drawing.parallel]
    faces = [ground, *(top for top in tops if _enough(top) and seems_parallel(top, ground))]
    tilt = Plane.through(ground.points, ground.heights, common_slope(faces))
    if drawing.level:
        return _Base(ground, tilt, tilt, faces)
    return _Base(ground, Plane(float(ground.heights.mean()), np.zeros(2)), tilt, [])


def _enough(sample: Sample) -> bool:
    return len(sample.heights) >= _FEWEST_HEIGHTS


def _slopes(heights: Array, mask: Array, cell: Array, scale: float) -> Array:
    """|∇h| under a mask, averaged over a Gaussian of σ `scale`, for samples `cell` apart."""
    sigmas = np.minimum(scale / cell, heights.shape)
    squares = np.zeros(int(mask.sum()))
    for axis, side in enumerate(cell):
        known = mask & (np.diff(mask, axis=axis, append=False) == 0)
        slopes = np.diff(heights, axis=axis, append=0) / side
        total, weight = (
            ndimage.gaussian_filter(values, sigmas, mode="constant", truncate=3)[mask]
            for values in (np.where(known, slopes, 0), known.astype(float))
        )
        squares += (total / np.maximum(weight, 1e-12)) ** 2
    return np.sqrt(squares)


def _differences(lines: Array, lag: int) -> Array:
    """The finite fourth differences down the columns, scaled so that white noise keeps its size."""
    count = max(len(lines) - lag * (len(_DIFFERENCE) - 1), 0)
    found = np.sum([tap * lines[n * lag :][:count] for n, tap in enumerate(_DIFFERENCE)], axis=0)
    return found[np.isfinite(found)] / np.linalg.norm(_DIFFERENCE)
