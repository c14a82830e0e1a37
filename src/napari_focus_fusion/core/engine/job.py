"""One input with one set of settings: checked, cut into tiles, and questioned piece by piece."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..base import budgets
from ..base.arrays import Array, cast_like
from ..base.errors import FusionError, FusionWarning, Setting, distinct
from ..base.run import Progress, Run
from ..base.window import BLOCK, Window
from ..compose.base import STROKE_BLEND
from ..compose.slab import Slab
from ..maps import MAPS
from ..prepare.alignment import common_window, into_window
from ..prepare.preparation import Preparation, align_only, prepare, summarise
from ..result import FusionResult
from ..settings import FusionSettings
from ..stack.axes import Layout, Position
from ..stack.blocks import DaskBlocks
from ..stack.cache import PieceCache
from ..stack.calibration import Calibration
from ..stack.reading import CorrectedStack, StoredStack, checked_transforms
from ..stack.stack import as_stack
from .pipeline import Pipeline, Survey


class FusionJob:
    """An input and its settings. It keeps what it has learned about each stack.

    Parameters
    ----------
    images, axes
        As for `fuse`.
    transforms
        The alignment, if it is known from an earlier result.
    judged
        False spares the work of the confidence map, which is then NaN.

    Attributes
    ----------
    window, layout
        The part of the aligned frame that is fused, and its axes. `crop` narrows both.
    """

    def __init__(
        self,
        images: Any,
        axes: str | None = None,
        settings: FusionSettings | None = None,
        *,
        transforms: Any = None,
        judged: bool = True,
    ) -> None:
        self._judged = judged
        self.settings = settings or FusionSettings()
        self.blend = self.settings.composer
        self.stack, axes, self.lazy = as_stack(images, axes)
        flattened = self.settings.slab.kept if self.settings.slab else 0
        self.layout = Layout(axes, self.stack.shape, self.settings.focus_channel, flattened)
        self._cache = PieceCache(self._cache_bytes())
        self.window = Window.whole(self.layout.plane_shape)
        self._stored_layout = self.layout
        self._crop_pending = self.settings.crop
        self._alignment_warnings: dict[Position, tuple[FusionWarning, ...]] = {}
        self._check_exclusions()
        self.check_offsets(self.settings.slab)
        self._transforms = checked_transforms(transforms, self.transforms_shape)
        self._prepared: dict[Position, Preparation] = {}
        self._surveys: dict[Position, Survey] = {}

    @property
    def on_cluster(self) -> bool:
        """Whether the input is held by the workers of a cluster."""
        array = getattr(self.stack, "array", None)
        return isinstance(array, DaskBlocks) and array.on_cluster

    @property
    def calibration(self) -> Calibration:
        """That of the results, which start at the corner of the `window`."""
        return self.stack.calibration.shifted({"Y": self.window.top, "X": self.window.left})

    @property
    def transforms_shape(self) -> tuple[int, ...]:
        """The shape of `FusionResult.transforms`."""
        return (*self.layout.shape_of(self.layout.stack_axes + "Z"), 3, 3)

    @cached_property
    def outputs(self) -> dict[str, tuple[str, np.dtype[Any]]]:
        """The axes and dtype of each array that is made per tile, by name."""
        axes, depth = self.layout.map_axes, self.layout.depth
        maps = {each.attribute: (axes, each.dtype(depth)) for each in MAPS.values()}
        stages = dict.fromkeys(self.settings.stages, maps["index_map"])
        image = self.layout.image_axes, self.blend.dtype(self.stack.dtype)
        return {"image": image, **maps, **stages}

    @property
    def tile_side(self) -> int:
        """The side of the tiles, chosen so that stored chunks are not decoded over and over."""
        layout, chunks = self.layout, self.stack.chunks or self.layout.shape
        least = min(max(layout.plane_shape) // 2, budgets.LAZY_TILE) if self.lazy else budgets.TILE
        side = max(least, *(chunks[layout.axes.index(letter)] for letter in "YX"))
        return min(-(-side // BLOCK) * BLOCK, budgets.LARGEST_TILE)

    @cached_property
    def tiles(self) -> tuple[Window, ...]:
        """The tiles of a plane."""
        return tuple(Window.whole(self.layout.plane_shape).tiles(self.tile_side))

    def crop(self, run: Run, known: Window | None = None) -> Run:
        """Narrow the job to what all planes cover, if the settings say so and it is not yet done.

        That takes the alignment of every stack. An earlier result's window may be `known`.
        Returns the rest of the run.
        """
        settings, transforms = self.settings, self._transforms
        if not self._crop_pending or (transforms is None and settings.align == "none"):
            return run
        if transforms is None:
            aligning, run = run.split(1, 2)
            transforms = np.empty(self.transforms_shape)
            stacks = list(np.ndindex(transforms.shape[:-3]))
            for stack, part in zip(stacks, aligning.split(*[1] * len(stacks)), strict=True):
                stored = StoredStack(self.stack, self._stored_layout, stack, self._cache)
                found = align_only(stored, part, exclude=settings.exclude, align=settings.align)
                transforms[stack] = found.corrections.transforms
                self._alignment_warnings[stack] = found.warnings
        used = np.delete(transforms, settings.exclude, axis=-3)
        self.narrow(known or common_window(used, self.layout.plane_shape))
        self._transforms = into_window(transforms, self.window)
        return run

    def for_strokes(self) -> "FusionJob":
        """The same job with the blend of painted planes. It shares all that has been learned."""
        twin = copy(self)
        twin.settings = replace(self.settings, blend=STROKE_BLEND)
        twin.blend = twin.settings.composer
        return twin

    def narrow(self, window: Window) -> None:
        """Take a known crop, to which the job's transforms already lead."""
        self.window, self.layout, self._crop_pending = window, self.layout.cropped(window), False
        vars(self).pop("tiles", None)

    def compose_window(
        self,
        position: Position,
        index: Any,
        window: Window,
        run: Run,
        measured: FusionResult | None = None,
    ) -> Array:
        """The pixels at ``layout.image_key(position, window)``, given that position's 2-D map.

        The blend also sees the height and confidence of a result that was `measured`.
        """
        preparing, composing = run.split(1, 3)
        layout = self.layout
        key = layout.key(layout.map_axes, position, Window.whole(layout.plane_shape))
        maps = (measured.height[key], measured.confidence[key]) if measured else ()
        pixels = self.pipeline(position, preparing).recompose(index, window, composing, *maps)
        return layout.arranged(pixels, layout.image_axes)

    def corrected_plane(
        self, stack: Position, channels: range, z: int, window: Window, run: Run
    ) -> tuple[Array, Array | None]:
        """A plane's aligned (Y, X, C, S) pixels, and where it has any (None: everywhere)."""
        stored = StoredStack(self.stack, self._stored_layout, stack, self._cache)
        corrections = self.prepare(stack, run, stored).corrections
        pixels, inside = CorrectedStack(stored, corrections, channels).read(z, window)
        if pixels.dtype != stored.image_dtype:  # Masked integers are read as NaN.
            pixels = cast_like(np.nan_to_num(pixels), stored.image_dtype)
        return pixels, inside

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
            survey = self.survey(position, pipeline, surveying)
            maps = measuring.map(
                lambda z: pipeline.measure(survey, z, pixel, run), range(self.layout.depth)
            )
            return np.array([plane["focus"][0, 0] for plane in maps], np.float32)

    def plane_maps(self, position: Position, z: int, window: Window) -> dict[str, Array]:
        """The method's per-plane stages in a window."""
        with Run(1) as run:
            pipeline = self.pipeline(position, run)
            return pipeline.measure(self.survey(position, pipeline, run), z, window, run)

    def prepare(self, stack: Position, run: Run, stored: StoredStack | None = None) -> Preparation:
        """The constants of a stack, found on first use."""
        if stack not in self._prepared:
            stored = stored or StoredStack(self.stack, self._stored_layout, stack, self._cache)
            settings, (preparing, for_blend) = self.settings, run.split(9, 1)
            found = prepare(
                stored,
                preparing,
                exclude=settings.exclude,
                align=settings.align,
                transforms=None if self._transforms is None else self._transforms[stack],
                match_exposure=settings.match_exposure,
                shape=self.layout.plane_shape,
            )
            found = replace(
                found, warnings=self._alignment_warnings.get(stack, ()) + found.warnings
            )
            pixels = CorrectedStack(stored, found.corrections, range(self.layout.size("C")))
            constants = self.blend.prepare(pixels, found.planes, for_blend)
            self._prepared[stack] = replace(found, blend_constants=constants)
        return self._prepared[stack]

    @property
    def order_record(self) -> dict[str, list[int]]:
        """For the provenance: the order and heights of the planes, unless those are as recorded.

        Of several stacks, it gives the heights that all have, and an order only if they share it.
        """
        stacks, record = self._prepared.values(), {}
        if stacks and len(orders := {found.planes for found in stacks}) == 1:
            (order,) = orders
            record["plane_order"] = list(order) if list(order) != sorted(order) else []
        if stacks:
            heights = sorted(set.intersection(*(set(found.heights) for found in stacks)))
            record["plane_heights"] = heights if len(heights) < self.layout.depth else []
        return {name: values for name, values in record.items() if values}

    @property
    def corrected(self) -> bool:
        """Whether a plane is moved or has its exposure changed, in any stack that was prepared."""
        return any(found.corrections.changes_planes for found in self._prepared.values())

    def summary(self, prepared: Sequence[Preparation] = ()) -> str:
        """One line on what is done to these stacks, or else to all that were prepared."""
        return summarise(prepared or list(self._prepared.values()), self.layout.plane_shape)

    def pipeline(
        self, position: Position, run: Run, prepared: Preparation | None = None
    ) -> Pipeline:
        """The steps for one position."""
        stack = self.layout.stack_of(position)
        stored = StoredStack(self.stack, self._stored_layout, stack, self._cache)
        prepared = prepared or self.prepare(stack, run, stored)
        channels = self.layout.channels_of(position)
        return Pipeline(stored, channels, prepared, self.settings, self._judged)

    def all_warnings(self, found: Sequence[Sequence[FusionWarning]]) -> tuple[FusionWarning, ...]:
        """The stack's own warnings, and those `found` at each position with where they apply."""
        places: dict[tuple[Any, ...], list[Position]] = {}
        for position, warnings in zip(self.layout.positions, found, strict=True):
            for warning in warnings:
                places.setdefault(warning.parts, []).append(position)
        placed = (FusionWarning(*parts, self._place(where)) for parts, where in places.items())
        return distinct([*self.stack.warnings, *placed])

    def survey(self, position: Position, pipeline: Pipeline, run: Run) -> Survey:
        """What the method finds at a position, on first use."""
        if position not in self._surveys:
            self._surveys[position] = pipeline.survey(run)
        return self._surveys[position]

    def _place(self, positions: list[Position]) -> str:
        """A sentence that says where in a series a warning applies, if not everywhere."""
        if len(positions) == len(self.layout.positions):
            return ""
        letters = self.layout.position_axes
        first = ", ".join(f"{a}={i}" for a, i in zip(letters, positions[0], strict=True))
        more = f" and {len(positions) - 1} more" if len(positions) > 1 else ""
        return f" This concerns {first}{more}."

    def _cache_bytes(self) -> int:
        """Room for 16 planes, unless not even the five that are read most often would fit."""
        plane = math.prod(self.layout.shape_of("YXCS")) * self.stack.dtype.itemsize
        usual, most = self.stack.cache_bytes, budgets.LARGE_CACHE_BYTES
        if usual and self.blend.reach:
            usual -= budgets.BLENDING_BYTES
        return max(usual, min(16 * plane, most)) if usual and 5 * plane <= most else usual

    def _check_exclusions(self) -> None:
        exclude, depth = self.settings.exclude, self.layout.depth
        if exclude and exclude[-1] >= depth:
            raise FusionError(
                f"Plane {exclude[-1]} cannot be excluded: the planes are 0 to {depth - 1}."
            )
        if depth - len(exclude) < 2:
            raise FusionError("Fusion needs two or more planes. Exclude fewer.")

    def check_offsets(self, slab: Slab | None) -> None:
        """Refuse a slab that is for another number of channels."""
        offset, channels = slab and slab.offset, self.layout.size("C")
        if isinstance(offset, tuple) and len(offset) != channels:
            raise FusionError(
                Setting("offset"),
                f" has {len(offset)} numbers, but the stack has {channels} channel(s). Give one "
                "for all, or one for each. Decimals take a point.",
            )
