"""Profiles, step heights, areas and volumes.

The true area is the area times the mean of √(1 + |∇h|²). Noise in the heights only ever adds to
it, so slopes are first averaged over a Gaussian. Noise of deviation s, of which patches of area A
are independent, then still adds the share s²A / 8πσ⁴. σ is chosen to make that share small.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..base.arrays import Array
from ..base.errors import FusionError
from .levelling import (
    Plane,
    Sample,
    common_slope,
    prevailing_plane,
    seems_parallel,
    step_uncertainty,
)
from .surface import Topography

_MOST_SAMPLES = 2_000_000
_ELLIPSE_CORNERS = 256

_FEWEST_HEIGHTS = 16
_RIM_SAMPLES = 3

_NOISE_SHARE = 0.005
_PATCH_PIXELS = 256  # A, as found on the flat faces of a real stack
_LEAST_PIXELS = 2
_LAG_PIXELS = 4
# A fourth difference, which slopes and curves hardly change.
_DIFFERENCE = (1, -4, 6, -4, 1)
_DEVIATION_PER_MEDIAN = 1.4826


class Cover(NamedTuple):
    """The pixels inside an outline: a `mask` over the part of the map at `key`.

    A large outline covers only every `stride`-th row and column.
    """

    key: tuple[slice, slice]
    mask: Array
    stride: int

    @property
    def points(self) -> Array:
        """The (N, 2) rows and columns of the pixels."""
        return np.argwhere(self.mask) * self.stride + [part.start for part in self.key]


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


def ellipse_outline(box: Array) -> Array:
    """The ellipse that touches the sides of a parallelogram, from its four corners in order."""
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)[:, None]
    return (
        box.mean(0) + (np.cos(angles) * (box[1] - box[0]) + np.sin(angles) * (box[3] - box[0])) / 2
    )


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


class Profile(NamedTuple):
    """Heights along a line, NaN where they are doubtful, at distances from its start."""

    distance: Array
    height: Array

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
    area, true_area
        As seen from above, and along the slopes.
    slope_scale
        The σ of the Gaussian over which the slopes were averaged, as a length.
    mean, spread
        The mean and the standard deviation of the trusted heights, after any levelling.
    step, uncertainty
        The mean height above the base, and half the width of its 95% interval.
    volume
        Above the base or, without one, above the region's own rim. Hollows count as negative.
    levels
        Whether it helped to find the tilt.
    """

    left_out: float
    area: float
    true_area: float = math.nan
    slope_scale: float = math.nan
    mean: float = math.nan
    spread: float = math.nan
    step: float = math.nan
    uncertainty: float = math.nan
    volume: float = math.nan
    levels: bool = False


class Measurement(NamedTuple):
    """What `measure` found.

    Attributes
    ----------
    base, regions
        One for each outline.
    levelled
        The plane that was subtracted, if any.
    tilt
        That plane or else the base's, if there is either.
    """

    base: list[Region]
    regions: list[Region]
    levelled: Plane | None
    tilt: Plane | None


def profile(surface: Topography, path: Array, levelled: Plane | None = None) -> Profile:
    """The heights under a path of (N, 2) rows and columns. None is interpolated."""
    distance, points = along(path, surface.pixel, surface.shape)
    key = tuple(points.T)
    heights = surface.heights(key) - (levelled.at(points) if levelled else 0)
    return Profile(distance, np.where(surface.trusted(key), heights, np.nan))


def measure(
    surface: Topography,
    regions: Sequence[Array],
    base: Sequence[Array] = (),
    *,
    level: bool = False,
    parallel: bool = True,
) -> Measurement:
    """Measure inside outlines, each of (N, 2) rows and columns.

    Parameters
    ----------
    base
        Outlines that together mark the surface from which steps and volumes count.
    level
        Take out the tilt: heights then count from the plane of the base or, without one, from
        that of the largest flat part of the surface. The plane is subtracted, not rotated.
    parallel
        Take the regions that seem flat and parallel to the base to be exactly so. They then
        help to find the tilt, which a small base alone gives poorly.

    Notes
    -----
    Area and volume need a height everywhere, so for them each doubtful height is replaced with
    the nearest trusted one of its region.

    Examples
    --------
    >>> planes = np.full((40, 80), 2.0)
    >>> planes[:, 40:] = 5
    >>> surface = Topography(planes, np.ones_like(planes), ends=(0, 9))
    >>> square = np.array([[0, 0], [0, 30], [30, 30], [30, 0]])
    >>> (top,) = measure(surface, [square + [0, 45]], base=[square]).regions
    >>> top.step, top.volume
    (3.0, 2700.0)
    """
    covers = [cover(outline, surface.shape) for outline in (*base, *regions)]
    samples = [_sample(surface, inside) for inside in covers]
    faces: list[Sample] = []
    ground = floor = None
    if base:
        ground = Sample(*map(np.concatenate, zip(*samples[: len(base)], strict=True)))
        if not _enough(ground):
            raise FusionError(
                "The base has too few trusted heights. Make it larger, move it onto texture, or "
                "ask for less confidence."
            )
        tops = samples[len(base) :] if level and parallel else []
        faces = [ground, *(top for top in tops if _enough(top) and seems_parallel(top, ground))]
        tilt: Plane | None = Plane.through(ground.points, ground.heights, common_slope(faces))
        floor = tilt if level else Plane(float(ground.heights.mean()), np.zeros(2))
    else:
        tilt = prevailing_plane(surface) if level else None
    levelled, faces = (tilt, faces) if level else (None, [])

    found = []
    for number, (inside, sample) in enumerate(zip(covers, samples, strict=True)):
        region = _region(surface, inside, sample, levelled, floor)
        if number < len(base):
            region = region._replace(volume=math.nan, levels=level)
        elif ground and floor and _enough(sample):
            z_step = max(surface.z_step_near(face.planes) for face in (sample, ground))
            region = region._replace(
                step=float((sample.heights - floor.at(sample.points)).mean()),
                uncertainty=step_uncertainty(sample, ground, faces, z_step),
                levels=any(sample is face for face in faces),
            )
        found.append(region)
    return Measurement(found[: len(base)], found[len(base) :], levelled, tilt)


def _sample(surface: Topography, inside: Cover) -> Sample:
    kept = inside._replace(mask=inside.mask & surface.trusted(inside.key))
    heights, planes = surface.heights(kept.key), surface.planes[kept.key]
    return Sample(kept.points, heights[kept.mask], planes[kept.mask])


def _enough(sample: Sample) -> bool:
    return len(sample.heights) >= _FEWEST_HEIGHTS


def _region(
    surface: Topography, inside: Cover, sample: Sample, levelled: Plane | None, floor: Plane | None
) -> Region:
    points, cell = inside.points, surface.pixel * inside.stride
    area = len(points) * float(cell.prod())
    left_out = 1 - len(sample.heights) / max(len(points), 1)
    if not _enough(sample):
        return Region(left_out, area)
    heights = sample.heights - (levelled.at(sample.points) if levelled else 0)
    filled = _filled(surface, inside)
    within = filled[inside.mask]
    if floor is None:
        rim = ~ndimage.binary_erosion(inside.mask, iterations=_RIM_SAMPLES)[inside.mask]
        floor = Plane.through(points[rim], within[rim])
    true_area = scale = math.nan
    if surface.to_scale:
        scale = slope_scale(filled, inside, surface.pixel, surface.z_step_near(sample.planes))
        true_area = area * stretch(filled, inside.mask, cell, scale)
    return Region(
        left_out,
        area,
        true_area,
        scale,
        float(heights.mean()),
        float(heights.std()),
        volume=area * float((within - floor.at(points)).mean()),
    )


def _filled(surface: Topography, inside: Cover) -> Array:
    heights, trusted = surface.heights(inside.key), surface.trusted(inside.key)
    if trusted[inside.mask].all():
        return heights
    nearest = ndimage.distance_transform_edt(
        ~(trusted & inside.mask), return_distances=False, return_indices=True
    )
    return heights[tuple(nearest)]


def slope_scale(heights: Array, inside: Cover, pixel: Array, z_step: float) -> float:
    """The Gaussian's σ as a length: at least two pixels and half a Z step, and more in noise."""
    lag, samples = -(-_LAG_PIXELS // inside.stride), np.where(inside.mask, heights, np.nan)
    differences = np.concatenate([_differences(lines, lag) for lines in (samples, samples.T)])
    noise = _DEVIATION_PER_MEDIAN * np.median(np.abs(differences)) if differences.size else 0
    patch = max(_PATCH_PIXELS, inside.stride**2) * pixel.prod()
    against_noise = (min(noise, z_step) ** 2 * patch / (8 * math.pi * _NOISE_SHARE)) ** 0.25
    return float(max(against_noise, z_step / 2, _LEAST_PIXELS * pixel.min()))


def stretch(heights: Array, mask: Array, cell: Array, scale: float) -> float:
    """The ratio of true area to area under a mask, for samples that are `cell` apart."""
    sigmas = np.minimum(scale / cell, heights.shape)
    squares = np.ones(int(mask.sum()))
    for axis, side in enumerate(cell):
        known = mask & (np.diff(mask, axis=axis, append=False) == 0)
        slopes = np.diff(heights, axis=axis, append=0) / side
        total, weight = (
            ndimage.gaussian_filter(values, sigmas, mode="constant", truncate=3)[mask]
            for values in (np.where(known, slopes, 0), known.astype(float))
        )
        squares += (total / np.maximum(weight, 1e-12)) ** 2
    return float(np.sqrt(squares).mean())


def _differences(lines: Array, lag: int) -> Array:
    """The finite fourth differences down the columns, scaled so that white noise keeps its size."""
    count = max(len(lines) - lag * (len(_DIFFERENCE) - 1), 0)
    found = np.sum([tap * lines[n * lag :][:count] for n, tap in enumerate(_DIFFERENCE)], axis=0)
    return found[np.isfinite(found)] / np.linalg.norm(_DIFFERENCE)
