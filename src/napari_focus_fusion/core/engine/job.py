"""One input with one set of settings: fused whole, or questioned piece by piece."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..base.arrays import Array, is_dask, to_numpy
from ..base.errors import FusionError, FusionWarning
from ..base.run import Progress, Run
from ..base.window import BLOCK, LARGEST_TILE, Window
from ..prepare.preparation import Preparation, prepare
from ..result import FusionResult, Stages
from ..settings import FusionSettings
from ..stack.axes import Layout, Position, resolve_axes
from ..stack.calibration import Calibration
from ..stack.inputs import as_array, chunk_shape
from ..stack.reading import StoredStack
from .pipeline import Pipeline, Survey, compose_reach

_TILE_SIDE = 2048
# Smaller, because every core works on a tile of its own.
_LAZY_TILE_SIDE = 1280


class FusionJob:
    """An input and its settings. It keeps what it has learned about each stack.

    Parameters
    ----------
    images, axes
        As for `fuse`.
    transforms
        The alignment, if it is known from an earlier result.
    """

    def __init__(
        self,
        images: Any,
        axes: str | None = None,
        settings: FusionSettings | None = None,
        *,
        transforms: Any = None,
    ) -> None:
        self.settings = settings or FusionSettings()
        self.array = as_array(images)
        if axes is None and isinstance(stored_axes := getattr(images, "axes", None), str):
            axes = stored_axes
        shape = tuple(map(int, self.array.shape))
        self.layout = Layout(resolve_axes(shape, axes), shape, self.settings.focus_channel)
        calibration = getattr(images, "calibration", None)
        self.calibration = calibration if isinstance(calibration, Calibration) else Calibration()
        self._paths = tuple(sorted(getattr(images, "files", ())))
        self._check_exclusions()
        self._transforms = None if transforms is None else self._checked(transforms)
        self._prepared: dict[Position, Preparation] = {}
        self._surveys: dict[Position, Survey] = {}

    @property
    def reach(self) -> int:
        """How many pixels beyond an edit of the index map the image can change."""
        return compose_reach(self.settings)

    @property
    def transforms_shape(self) -> tuple[int, ...]:
        """The shape of `FusionResult.transforms`."""
        return (*self.layout.shape_of(self.layout.stack_axes + "Z"), 3, 3)

    @property
    def outputs(self) -> dict[str, tuple[str, np.dtype[Any]]]:
        """The axes and dtype of each array that is made per tile, by name."""
        index = (self.layout.map_axes, np.min_scalar_type(self.layout.depth - 1))
        real = (self.layout.map_axes, np.dtype(np.float32))
        return {
            "image": (self.layout.image_axes, np.dtype(self.array.dtype)),
            "index_map": index,
            "height": real,
            "confidence": real,
            **dict.fromkeys(self.settings.method.stages, index),
        }

    @property
    def tile_side(self) -> int:
        """The side of the tiles, chosen so that stored chunks are not decoded over and over."""
        layout, chunks = self.layout, chunk_shape(self.array) or self.layout.shape
        side = max(chunks[layout.axes.index(letter)] for letter in "YX")
        if is_dask(self.array):
            side = max(side, min(max(layout.plane_shape) // 2, _LAZY_TILE_SIDE))
        else:
            side = max(side, _TILE_SIDE)
        return min(-(-side // BLOCK) * BLOCK, LARGEST_TILE)

    @property
    def tiles(self) -> list[Window]:
        """The tiles of a plane."""
        return list(Window.whole(self.layout.plane_shape).tiles(self.tile_side))

    def run(self, workers: int | None = None, progress: Progress | None = None) -> FusionResult:
        """Fuse everything, or lay out the graph that will if the input is a dask array."""
        with Run(workers, progress) as run:
            if is_dask(self.array):
                from .graph import fusion_graph

                return self._result(*fusion_graph(self, run.workers))
            positions = self.layout.positions
            arrays = {name: self._allocate(name) for name in self.outputs}
            doubts: dict[str, list[Position]] = {}
            for position, part in zip(positions, run.split(*[1] * len(positions)), strict=True):
                for doubt in self._fuse(position, arrays, part):
                    doubts.setdefault(doubt, []).append(position)
        warn(doubt + self._place(where) for doubt, where in doubts.items())
        transforms = np.empty(self.transforms_shape)
        for stack, prepared in self._prepared.items():
            transforms[stack] = prepared.corrections.transforms
        return self._result(arrays, transforms)

    def compose(
        self, index_map: Any, workers: int | None = None, progress: Progress | None = None
    ) -> Array:
        """The whole image for an index map that has the layout's `map_axes`."""
        layout, image = self.layout, self._allocate("image")
        whole, tiles = Window.whole(layout.plane_shape), self.tiles
        with Run(workers, progress) as run:
            parts = iter(run.split(*[1] * (len(layout.positions) * len(tiles))))
            for position in layout.positions:
                index = np.asarray(index_map[layout.key(layout.map_axes, position, whole)])
                for tile in tiles:
                    pixels = self.compose_window(position, index, tile, next(parts))
                    image[layout.image_key(position, tile)] = pixels
        return image

    def compose_window(
        self, position: Position, index: Any, window: Window, run: Run | None = None
    ) -> Array:
        """The pixels at ``layout.image_key(position, window)``, given that position's 2-D map."""
        if run is None:
            with Run() as run:
                return self.compose_window(position, index, window, run)
        preparing, composing = run.split(1, 3)
        pixels = self.composed(self.pipeline(position, preparing), index, window, composing)
        return self.layout.arranged(pixels, self.layout.image_axes)

    def composed(self, pipeline: Pipeline, index: Any, window: Window, run: Run) -> Array:
        """The (Y, X, C, S) pixels of a window, given the 2-D map of the pipeline's position."""
        around = window.grown(self.reach, self.layout.plane_shape)
        if self.layout.axes.index("X") < self.layout.axes.index("Y"):
            index = index.T
        part = self._checked_index(to_numpy(index[around.slices]))
        return pipeline.compose(part, around, run)[0][window.within(around)]

    def focus_curve(
        self, position: Position, y: int, x: int, progress: Progress | None = None
    ) -> Array:
        """The method's measure of focus at one pixel, in every plane."""
        if not (0 <= y < self.layout.size("Y") and 0 <= x < self.layout.size("X")):
            raise FusionError(f"({y}, {x}) lies outside the planes. Pick a pixel of the image.")
        pixel = Window(y, x, y + 1, x + 1)
        with Run(progress=progress) as run:
            preparing, surveying, measuring = run.split(1, 1, 4)
            pipeline = self.pipeline(position, preparing)
            survey = self._survey(position, pipeline, surveying)
            maps = measuring.map(
                lambda z: pipeline.measure(survey, z, pixel, run), range(self.layout.depth)
            )
            return np.array([plane["focus"][0, 0] for plane in maps], np.float32)

    def plane_maps(self, position: Position, z: int, window: Window) -> dict[str, Array]:
        """The method's per-plane stages in a window."""
        with Run(1) as run:
            pipeline = self.pipeline(position, run)
            return pipeline.measure(self._survey(position, pipeline, run), z, window, run)

    def prepare(self, stack: Position, run: Run, stored: StoredStack | None = None) -> Preparation:
        """The constants of a stack, found on first use."""
        if stack not in self._prepared:
            stored = stored or StoredStack(self.array, self.layout, stack)
            known = None if self._transforms is None else self._transforms[stack]
            self._prepared[stack] = prepare(stored, self.settings, run, known)
        return self._prepared[stack]

    def pipeline(
        self, position: Position, run: Run, prepared: Preparation | None = None
    ) -> Pipeline:
        """The steps for one position."""
        stack = self.layout.stack_of(position)
        stored = StoredStack(self.array, self.layout, stack)
        prepared = prepared or self.prepare(stack, run, stored)
        return Pipeline(stored, self.layout.channels_of(position), prepared, self.settings)

    def _survey(self, position: Position, pipeline: Pipeline, run: Run) -> Survey:
        if position not in self._surveys:
            self._surveys[position] = pipeline.survey(run)
        return self._surveys[position]

    def _fuse(self, position: Position, arrays: dict[str, Array], run: Run) -> tuple[str, ...]:
        settings, tiles = self.settings, self.tiles
        preparing, surveying, scanning, finishing = run.split(
            1 + 6 * (settings.align != "none") + 3 * settings.match_exposure,
            1 if settings.method.compares_all_planes else 20,
            10,
            4 if settings.blend == "select" else 16,
        )
        pipeline = self.pipeline(position, preparing)
        survey = self._survey(position, pipeline, surveying)
        decisions, pooled = [], []
        for tile, part in zip(tiles, scanning.split(*[1] * len(tiles)), strict=True):
            decisions.append(pipeline.scan(survey, tile, part))
            pooled.append(pipeline.pool(survey, decisions[-1], tile))
        relief = pipeline.fill(survey, tiles, pooled)
        for tile, part in zip(tiles, finishing.split(*[1] * len(tiles)), strict=True):
            for name, values in pipeline.finish(
                survey, decisions.pop(0), relief, tile, part
            ).items():
                axes = self.outputs[name][0]
                key = self.layout.key(axes, position, tile)
                arrays[name][key] = self.layout.arranged(values, axes)
        return survey.doubts + relief.doubts

    def _place(self, positions: list[Position]) -> str:
        """A sentence that says where in a series a warning applies, if not everywhere."""
        if len(positions) == len(self.layout.positions):
            return ""
        letters = self.layout.position_axes
        first = ", ".join(f"{a}={i}" for a, i in zip(letters, positions[0], strict=True))
        more = f" and {len(positions) - 1} more" if len(positions) > 1 else ""
        return f" This concerns {first}{more}."

    def _allocate(self, name: str) -> Array:
        axes, dtype = self.outputs[name]
        return np.empty(self.layout.shape_of(axes), dtype)

    def _result(self, arrays: dict[str, Any], transforms: Any) -> FusionResult:
        method = self.settings.method
        steps = {name: arrays[name] for name in method.stages} | {"final": arrays["index_map"]}
        source = {"shape": list(self.layout.shape), "dtype": np.dtype(self.array.dtype).name}
        return FusionResult(
            image=arrays["image"],
            index_map=arrays["index_map"],
            height=arrays["height"],
            confidence=arrays["confidence"],
            stages=Stages(steps, tuple(method.plane_stages), self._plane_stage),
            transforms=transforms,
            provenance={**self.settings.to_dict(), "axes": self.layout.axes, "input": source},
            axes=self.layout.image_axes,
            map_axes=self.layout.map_axes,
            calibration=self.calibration,
            source_paths=self._paths,
        )

    def _plane_stage(self, name: str) -> Any:
        from .graph import plane_stage

        return plane_stage(self, name)

    def _check_exclusions(self) -> None:
        exclude, depth = self.settings.exclude, self.layout.depth
        if exclude and exclude[-1] >= depth:
            raise FusionError(
                f"Plane {exclude[-1]} cannot be excluded: the planes are 0 to {depth - 1}."
            )
        if depth - len(exclude) < 2:
            raise FusionError("Fusion needs two or more planes. Exclude fewer.")

    def _checked(self, transforms: Any) -> Array:
        matrices = np.asarray(transforms, np.float64)
        if matrices.shape not in (self.transforms_shape, self.transforms_shape[-3:]):
            raise FusionError(
                f"transforms has shape {matrices.shape}, but these images need "
                f"{self.transforms_shape}. Pass those of a result with the same planes."
            )
        if not np.isfinite(matrices).all() or not np.linalg.det(matrices).all():
            raise FusionError("transforms must be finite and invertible. Pass those of a result.")
        return np.broadcast_to(matrices, self.transforms_shape)

    def _checked_index(self, index: Array) -> Array:
        if index.dtype.kind == "f" and not (index == np.rint(index)).all():
            raise FusionError("The index map holds fractions or NaN. Round it to plane numbers.")
        for z in (index.min(), index.max()):
            if not 0 <= z < self.layout.depth:
                raise FusionError(
                    f"The index map names plane {z}, but the planes are 0 to "
                    f"{self.layout.depth - 1}. Use a map that was made for this many planes."
                )
        return index.astype(np.uint16)


def warn(doubts: Iterable[str]) -> None:
    """Issue each distinct warning once."""
    for doubt in dict.fromkeys(doubts):
        warnings.warn(doubt, FusionWarning, stacklevel=4)
