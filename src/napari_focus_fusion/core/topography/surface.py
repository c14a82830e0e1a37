"""One height map with its units, which of its heights to believe, and triangles over it."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ..base.arrays import Array, to_numpy
from ..base.errors import FusionError
from ..drawing import TRUSTED
from ..heights import physical_height
from ..result import FusionResult
from ..stack.axes import rearranged
from ..stack.calibration import LENGTHS, MICROMETRE, Calibration

MOST_VERTICES = 1_000_000

_NEIGHBOURS = (-10, -5, 0, 5, 10)  # in pixels, along each axis
_VERTICES_AT_ONCE = 2**16


@dataclass(frozen=True, eq=False)
class Topography:
    """The surface that one stack shows. Lengths are in micrometres where their unit is known.

    Attributes
    ----------
    planes, confidence
        (Y, X): a result's height, in planes, and its confidence.
    ends
        The first and the last plane that were fused. A height that lies on either may really
        lie beyond the stack, so it is doubtful.
    threshold
        Heights of less confidence are doubtful. At 0 none is, not even at the `ends`.
    z_down
        Z grows downwards, into the specimen, so heights count from the other end of the stack.
    """

    planes: Array
    confidence: Array
    ends: tuple[int, int]
    calibration: Calibration = field(default_factory=Calibration)
    threshold: float = TRUSTED
    z_down: bool = False

    @classmethod
    def of(cls, result: FusionResult, at: dict[str, int] | None = None, **options: Any) -> Self:
        """The surface of a result, `at` an index on each other axis of its maps, such as time."""
        record = result.provenance
        left_out = {*record.get("exclude", ()), *record.get("input", {}).get("out_of_sequence", ())}
        fused = [z for z in range(result.transforms.shape[-3]) if z not in left_out]
        planes, confidence = (
            part_of(values, result.map_axes, at or {}, "YX")
            for values in (result.height, result.confidence)
        )
        options.setdefault("calibration", result.calibration)
        return cls(planes, confidence, (fused[0], fused[-1]), **options)

    @property
    def shape(self) -> tuple[int, ...]:
        """Rows and columns."""
        return self.planes.shape

    @property
    def pixel(self) -> Array:
        """The height and the width of a pixel, in `length_unit`."""
        known = self.calibration
        return np.array([abs(known.scale.get(axis, 1.0)) * self._factor(axis) for axis in "YX"])

    @property
    def z_step(self) -> float:
        """The mean distance between planes, in `height_unit`."""
        return float(np.ptp(self._physical(np.array(self.ends))) / np.ptp(self.ends))

    @property
    def z_step_range(self) -> tuple[float, float]:
        """The least and the greatest distance between neighbouring planes."""
        steps = np.abs(np.diff(self._physical(np.arange(self.ends[0], self.ends[1] + 1))))
        return float(steps.min()), float(steps.max())

    @property
    def length_unit(self) -> str:
        """The unit along Y and X."""
        return self._unit("X", "px")

    @property
    def height_unit(self) -> str:
        """The unit along Z."""
        return self._unit("Z", "planes")

    @property
    def area_unit(self) -> str:
        """The unit of areas."""
        return f"{self.length_unit}²"

    @property
    def volume_unit(self) -> str:
        """The unit of volumes."""
        return f"{self.length_unit}³" if self.to_scale else f"{self.area_unit}·{self.height_unit}"

    @property
    def to_scale(self) -> bool:
        """Whether heights and lengths have one unit, as slopes and true areas need."""
        return self.length_unit == self.height_unit

    def heights(self, key: Any = ...) -> Array:
        """The heights at an index of the map, doubtful ones included."""
        heights = self._physical(self.planes[key])
        if self.z_down:
            return self._physical(np.array(self.ends)).max() - heights
        return heights

    def z_step_near(self, planes: Array) -> float:
        """The mean distance between planes at these heights, in case they are unevenly spaced."""
        return float(np.abs(self._physical(planes + 0.5) - self._physical(planes - 0.5)).mean())

    def trusted(self, key: Any = ...) -> Array:
        """Whether the heights at an index of the map are free of doubt."""
        planes = self.planes[key]
        inside = (planes > self.ends[0]) & (planes < self.ends[1])
        return (self.confidence[key] >= self.threshold) & (inside | (self.threshold == 0))

    def _physical(self, planes: Array) -> Array:
        return physical_height(planes.astype(np.float64), self.calibration) * self._factor("Z")

    def _factor(self, axis: str) -> float:
        return in_micrometres(self.calibration.units.get(axis, ""))

    def _unit(self, axis: str, uncalibrated: str) -> str:
        if axis not in self.calibration.scale:
            return uncalibrated
        unit = self.calibration.units.get(axis, "units")
        return MICROMETRE if unit in LENGTHS else unit


def in_micrometres(unit: str) -> float:
    """The size of a unit, or 1 if it is no known length."""
    return LENGTHS[unit][1] / 1e-6 if unit in LENGTHS else 1.0


def part_of(array: Any, axes: str, at: dict[str, int], wanted: str) -> Array:
    """The part of an array `at` an index on each axis that is not `wanted`, in memory."""
    for letter, length in zip(axes, array.shape, strict=True):
        if letter not in wanted and letter not in at and length > 1:
            raise FusionError(f"This result has {length} steps of {letter}. Choose one of them.")
    key = tuple(slice(None) if letter in wanted else at.get(letter, 0) for letter in axes)
    return rearranged(to_numpy(array[key]), [a for a in axes if a in wanted], wanted)


class Triangulation(NamedTuple):
    """The pixel of each vertex, and (N, 3) vertices of each triangle.

    The triangles run counter-clockwise as the image is seen.
    """

    rows: Array
    columns: Array
    faces: Array


class Mesh(NamedTuple):
    """(N, 3) vertices in right-handed (x, y, z), triangles, and an sRGB uint8 for each vertex."""

    vertices: Array
    faces: Array
    colours: Array


def triangulate(shape: tuple[int, ...], most_vertices: float = MOST_VERTICES) -> Triangulation:
    """Cover a map from corner to corner, with a vertex on every pixel if they are few enough."""
    step = math.sqrt(math.prod(shape) / most_vertices)
    along = [
        np.linspace(0, side - 1, min(max(int(side / step), 2), side)).round().astype(np.intp)
        for side in shape
    ]
    rows, columns = (grid.ravel() for grid in np.meshgrid(*along, indexing="ij"))
    corner = np.arange(rows.size).reshape(len(along[0]), -1)
    upper = np.stack([corner[:-1, :-1], corner[1:, :-1], corner[:-1, 1:]], axis=-1)
    lower = np.stack([corner[1:, :-1], corner[1:, 1:], corner[:-1, 1:]], axis=-1)
    return Triangulation(rows, columns, np.concatenate([upper, lower]).reshape(-1, 3))


def without_spikes(surface: Topography, grid: Triangulation) -> Topography:
    """The surface at the vertices, where each doubtful height is the median of 25 around it.

    That removes stray heights, and keeps walls and slopes.
    """
    key = grid.rows, grid.columns
    planes, doubtful = surface.planes[key], np.flatnonzero(~surface.trusted(key))
    for start in range(0, len(doubtful), _VERTICES_AT_ONCE):
        some = doubtful[start : start + _VERTICES_AT_ONCE]
        rows, columns = (
            (along[some, None] + _NEIGHBOURS).clip(0, side - 1)
            for along, side in zip(key, surface.shape, strict=True)
        )
        planes[some] = np.median(surface.planes[rows[:, :, None], columns[:, None]], axis=(1, 2))
    return replace(surface, planes=planes, confidence=surface.confidence[key])


def surface_mesh(surface: Topography, colours: Array) -> Mesh:
    """The surface, in its own units, with the colours of a (Y, X, 3) picture.

    Seen from above it looks like the picture: x runs to the right and y upwards, from the lower
    left pixel. Doubtful heights leave no holes.
    """
    rows, columns, faces = grid = triangulate(surface.shape)
    height, width = surface.pixel
    y = (surface.shape[0] - 1 - rows) * height
    vertices = np.column_stack([columns * width, y, without_spikes(surface, grid).heights()])
    return Mesh(vertices, faces, colours[rows, columns])
