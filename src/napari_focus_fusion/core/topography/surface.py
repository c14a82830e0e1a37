"""One height map with its units, which of its heights to believe, and triangles over it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ..base.arrays import Array, is_dask, to_numpy
from ..base.errors import FusionError, Setting, check_number
from ..base.run import Run
from ..drawing import TRUSTED, Drawing
from ..heights import physical_height
from ..result import FusionResult
from ..stack.axes import rearranged
from ..stack.calibration import LENGTHS, MICROMETRE, Calibration

_NEIGHBOURS = np.array([-10, -5, 0, 5, 10])  # in pixels, along each axis
_VERTICES_AT_ONCE = 2**16


@dataclass(frozen=True, eq=False)
class Topography:
    """The surface that one stack shows. Lengths are in micrometres where their unit is known.

    Attributes
    ----------
    planes, confidence
        (Y, X): a result's height, in planes, and its confidence. Lazy maps are read with `parts`.
    fused
        The heights of the planes that were fused, in ascending order. A height that lies on the
        first or the last may really lie beyond the stack, so it is doubtful.
    threshold, z_down, depth_factor
        As in a `Drawing`. At a threshold of 0 not even the ends of the stack are doubtful.
    binning
        The side of each pixel of the maps, in pixels of the result.
    """

    planes: Any
    confidence: Any
    fused: Sequence[float]
    calibration: Calibration = field(default_factory=Calibration)
    threshold: float = TRUSTED
    z_down: bool = False
    depth_factor: float = 1.0
    binning: int = 1

    @classmethod
    def of(
        cls,
        result: FusionResult,
        drawing: Drawing | None = None,
        at: Mapping[str, int] | None = None,
    ) -> Self:
        """The surface of a result, `at` an index on each other axis of its maps, such as time."""
        drawing, at = drawing_of(result, drawing), at or {}
        planes, confidence = (
            lazy_part(values, result.map_axes, at, "YX")
            for values in (result.height, result.confidence)
        )
        return cls(
            planes,
            confidence,
            _fused_heights(result, at),
            result.calibration.at(at.get("P", 0)),
            drawing.threshold,
            drawing.z_down,
            drawing.depth_factor,
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """Rows and columns."""
        return self.planes.shape

    @property
    def pixel(self) -> Array:
        """The height and the width of a pixel, in `length_unit`."""
        sides = [abs(self.calibration.scale.get(axis, 1.0)) * self._factor(axis) for axis in "YX"]
        return np.array(sides) * self.binning

    @property
    def z_steps(self) -> Array:
        """The distances between neighbouring planes, in `height_unit`."""
        return np.abs(np.diff(self._physical(np.array(self.fused))))

    @property
    def z_step(self) -> float:
        """Their mean."""
        return float(self.z_steps.mean())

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

    def parts(self, keys: Sequence[Any]) -> list[Self]:
        """The surface at each of some slices or lists of pixels, in memory.

        Lazy maps are computed once for all of them.
        """
        pairs = [(_indexed(self.planes, key), _indexed(self.confidence, key)) for key in keys]
        return [replace(self, planes=p, confidence=c) for p, c in computed(pairs)]

    def heights(self, key: Any = ...) -> Array:
        """The heights at an index of the map, doubtful ones included."""
        heights = self._physical(self.planes[key])
        return self._physical(np.array(self.fused)).max() - heights if self.z_down else heights

    def trusted(self, key: Any = ...) -> Array:
        """Whether the heights at an index of the map are free of doubt."""
        planes = self.planes[key]
        if self.threshold == 0:
            return np.isfinite(planes)
        # A peak takes three planes.
        inside = (planes > self.fused[0]) & (planes < self.fused[-1]) & (len(self.fused) > 2)
        return (self.confidence[key] >= self.threshold) & inside

    def _physical(self, planes: Array) -> Array:
        heights = physical_height(planes.astype(np.float64), self.calibration)
        return heights * (self._factor("Z") * self.depth_factor)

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


def _fused_heights(result: FusionResult, at: Mapping[str, int]) -> Sequence[float]:
    """Those that all stacks have or, in a lazy series, those of the one stack that is measured."""
    if (job := result.job) and hasattr(result.pending, "dask"):
        with Run() as run:
            stack = tuple(at.get(axis, 0) for axis in job.layout.stack_axes)
            return list(job.prepare(stack, run).heights)
    # A mosaic counts along planes of its own, to which its tiles' numbers do not apply.
    record = {} if "mosaic" in result.provenance else result.provenance
    source = {**record.get("input", {}), **(result.pending or {})}
    left_out = {*record.get("exclude", ()), *source.get("out_of_sequence", ())}  # as 0.1.0 saved
    kept = [z for z in range(result.transforms.shape[-3]) if z not in left_out]
    return heights if len(heights := source.get("plane_heights", ())) > 1 else kept


def drawing_of(result: FusionResult, drawing: Drawing | None) -> Drawing:
    """The drawing that is given, or else the result's own. Both arguments are checked."""
    if not isinstance(result, FusionResult):
        raise FusionError(f"Pass the whole result that fuse returns; got {type(result).__name__}.")
    if not isinstance(drawing, Drawing | None):
        raise FusionError(f"Pass the shapes in a Drawing; got {type(drawing).__name__}.")
    return drawing or result.drawing


def lazy_part(array: Any, axes: str, at: Mapping[str, int], wanted: str) -> Any:
    """The part of an array `at` an index on each axis that is not `wanted`. Nothing is read."""
    for letter, length in zip(axes, array.shape, strict=True):
        if letter in wanted:
            continue
        if letter not in at and length > 1:
            raise FusionError(
                f"This result has {length} steps of {letter}. Choose one of them, with ",
                Setting("at", {**at, letter: 0}),
                ".",
            )
        check_number(f"The index on {letter}", at.get(letter, 0), 0, length - 1, whole=True)
    key = tuple(slice(None) if letter in wanted else at.get(letter, 0) for letter in axes)
    return rearranged(array[key], [a for a in axes if a in wanted], wanted)


def part_of(array: Any, axes: str, at: Mapping[str, int], wanted: str) -> Array:
    """The same in memory."""
    return to_numpy(lazy_part(array, axes, at, wanted))


def computed(groups: Sequence[Sequence[Any]]) -> Any:
    """Groups of arrays in memory. Lazy ones are computed together, so they share their work."""
    if not any(is_dask(array) for group in groups for array in group):
        return groups
    from dask.base import compute

    return compute(*groups)


def _indexed(values: Any, key: Any) -> Any:
    if is_dask(values) and isinstance(key[0], np.ndarray):
        return values.vindex[key] if key[0].size else np.empty(0, values.dtype)
    return values[key]


class Triangulation(NamedTuple):
    """The pixel of each vertex, and (N, 3) vertices of each triangle.

    The triangles run counter-clockwise as the image is seen.
    """

    rows: Array
    columns: Array
    faces: Array


def triangulate(shape: tuple[int, ...], most_vertices: float) -> Triangulation:
    """Cover a map from corner to corner, with a vertex on every pixel if they are few enough."""
    step = max(math.sqrt(math.prod(shape) / most_vertices), 1)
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
    around = np.rint(_NEIGHBOURS / min(surface.binning, _NEIGHBOURS[-2])).astype(int)
    for start in range(0, len(doubtful), _VERTICES_AT_ONCE):
        some = doubtful[start : start + _VERTICES_AT_ONCE]
        rows, columns = (
            (along[some, None] + around).clip(0, side - 1)
            for along, side in zip(key, surface.shape, strict=True)
        )
        median = np.median(surface.planes[rows[:, :, None], columns[:, None]], axis=(1, 2))
        planes[some] = np.where(np.isnan(median), planes[some], median)  # beside a mosaic's gap
    return replace(surface, planes=planes, confidence=surface.confidence[key])
