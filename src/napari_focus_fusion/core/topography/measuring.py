"""Profiles, step heights, areas and volumes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..base.arrays import Array
from ..base.errors import FusionError
from .levelling import Plane, Sample, common_slope, prevailing_plane, seems_parallel
from .outlines import Cover, along, cover
from .slopes import slope_scale, stretch
from .surface import Topography
from .uncertainty import step_uncertainty

_FEWEST_HEIGHTS = 16
_RIM_SAMPLES = 3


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
