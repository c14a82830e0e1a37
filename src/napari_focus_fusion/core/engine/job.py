"""One input with one set of settings: checked, cut into tiles, and put together as a result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from ..base import budgets
from ..base.arrays import Array, cast_like
from ..base.errors import FusionError, FusionWarning, Setting, distinct
from ..base.run import Run
from ..base.window import BLOCK, Window
from ..compose.base import Blend
from ..compose.slab import Slab
from ..maps import MAPS
from ..prepare.frame import common_window, into_window
from ..prepare.preparation import Preparation, prepare, summarise
from ..result import FusionResult, Stages, completed
from ..settings import FusionSettings
from ..stack.axes import Layout, Position
from ..stack.cache import PieceCache
from ..stack.calibration import Calibration
from ..stack.reading import CorrectedStack, StoredStack, checked_transforms
from ..stack.stack import Stack, as_stack
from .pipeline import Pipeline, Report, Survey


@dataclass(frozen=True)
class _Memo:
    """What has been found out about the input, for all jobs that are derived from one."""

    pieces: PieceCache
    prepared: dict[Position, Preparation] = field(default_factory=dict)
    surveys: dict[Position, Survey] = field(default_factory=dict)
    alignment_warnings: dict[Position, tuple[FusionWarning, ...]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class FusionJob:
    """An input and its settings. Make one with `of`.

    Attributes
    ----------
    stack, stored_layout
        The input, and its axes.
    lazy
        Whether it came as a dask array, so that the results are dask arrays too.
    blend
        What makes the image: one of the blends, or a slab.
    transforms
        The alignment, if it is known beforehand.
    crop
        The part of the aligned frame that is fused, once `cropped` has found it.
    """

    stack: Stack
    stored_layout: Layout
    lazy: bool
    settings: FusionSettings
    blend: Blend
    transforms: Array | None
    crop: Window | None
    _memo: _Memo

    @classmethod
    def of(
        cls,
        images: Any,
        axes: str | None = None,
        settings: FusionSettings | None = None,
        *,
        transforms: Any = None,
    ) -> Self:
        """Check the arguments of `fuse` against each other. No pixel is read."""
        settings = settings or FusionSettings()
        stack, axes, lazy = as_stack(images, axes)
        layout, blend = Layout(axes, stack.shape, settings.focus_channel), settings.composer
        _check_exclusions(settings.exclude, layout.depth)
        check_offsets(settings.slab, layout)
        transforms = checked_transforms(transforms, _transforms_shape(layout))
        memo = _Memo(PieceCache(_cache_bytes(stack, layout, blend)))
        return cls(stack, layout, lazy, settings, blend, transforms, None, memo)

    def with_blend(self, blend: Blend) -> Self:
        """The job that composes the same planes in another way, or projects a slab of them."""
        check_offsets(blend if isinstance(blend, Slab) else None, self.layout)
        return replace(self, blend=blend)

    def cropped(self, run: Run, known: Window | None = None) -> Self:
        """The job for the part that all planes cover, if the settings ask for that.

        It takes the alignment of every stack. An earlier result's window may be `known`.
        """
        settings, transforms = self.settings, self.transforms
        if not settings.crop or self.crop or (transforms is None and settings.align == "none"):
            return self
        memo = _Memo(self._memo.pieces)
        if transforms is None:
            transforms = np.empty(self.transforms_shape)
            for at, part in zip(
                self.stack_indices, run.split(*[1] * len(self.stack_indices)), strict=True
            ):
                found = self._prepared_anew(at, part, match_exposure=False)
                transforms[at] = found.corrections.transforms
                memo.alignment_warnings[at] = found.warnings
        used = np.delete(transforms, settings.exclude, axis=-3)
        crop = known or common_window(used, self.layout.plane_shape)
        return replace(self, transforms=into_window(transforms, crop), crop=crop, _memo=memo)

    # The shapes of things

    @cached_property
    def layout(self) -> Layout:
        """The axes of the results."""
        flattened = self.blend.kept if isinstance(self.blend, Slab) else 0
        return replace(self.stored_layout.cropped(self.window), flattened=flattened)

    @property
    def window(self) -> Window:
        """The part of the aligned frame that is fused."""
        return self.crop or Window.whole(self.stored_layout.plane_shape)

    @property
    def calibration(self) -> Calibration:
        """That of the results, which start at the corner of the `window`."""
        return self.stack.calibration.shifted({"Y": self.window.top, "X": self.window.left})

    @property
    def stack_indices(self) -> list[Position]:
        """Every index on the axes that are fused independently."""
        return list(np.ndindex(self.transforms_shape[:-3]))

    @property
    def transforms_shape(self) -> tuple[int, ...]:
        """The shape of `FusionResult.transforms`."""
        return _transforms_shape(self.stored_layout)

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

    # Access to one stack or position

    def prepare(self, stack: Position, run: Run) -> Preparation:
        """The constants of a stack, found on first use."""
        if stack not in self._memo.prepared:
            preparing, for_blend = run.split(9, 1)
            found = self._prepared_anew(stack, preparing, self.settings.match_exposure)
            pixels = self._corrected(stack, found, range(self.layout.size("C")))
            self._memo.prepared[stack] = replace(
                found,
                warnings=self._memo.alignment_warnings.get(stack, ()) + found.warnings,
                blend_constants=self.blend.prepare(pixels, found.planes, for_blend),
            )
        return self._memo.prepared[stack]

    def pipeline(
        self, position: Position, run: Run, prepared: Preparation | None = None
    ) -> Pipeline:
        """The steps for one position."""
        stack = self.layout.stack_of(position)
        prepared = prepared or self.prepare(stack, run)
        pixels = self._corrected(stack, prepared, self.layout.channels_of(position))
        return Pipeline(pixels, prepared, self.settings, self.blend)

    def survey(self, position: Position, run: Run) -> Survey:
        """What the method finds at a position, on first use."""
        if position not in self._memo.surveys:
            self._memo.surveys[position] = self.pipeline(position, run).survey(run)
        return self._memo.surveys[position]

    def compose_window(self, position: Position, index: Any, window: Window, run: Run) -> Array:
        """The pixels at ``layout.image_key(position, window)``, given that position's 2-D map."""
        preparing, composing = run.split(1, 3)
        pixels = self.pipeline(position, preparing).recompose(index, window, composing)
        return self.layout.arranged(pixels, self.layout.image_axes)

    def corrected_plane(
        self, stack: Position, channels: range, z: int, window: Window, run: Run
    ) -> tuple[Array, Array | None]:
        """A plane's aligned (Y, X, C, S) pixels, and where it has any (None: everywhere)."""
        planes = self._corrected(stack, self.prepare(stack, run), channels)
        pixels, inside = planes.read(z, window)
        if pixels.dtype != planes.stored.image_dtype:  # Masked integers are read as NaN.
            pixels = cast_like(np.nan_to_num(pixels), planes.stored.image_dtype)
        return pixels, inside

    @property
    def corrected(self) -> bool:
        """Whether a plane is moved or has its exposure changed, in any stack that was prepared."""
        return any(found.corrections.changes_planes for found in self._memo.prepared.values())

    def _stored(self, stack: Position) -> StoredStack:
        return StoredStack(self.stack, self.stored_layout, stack, self._memo.pieces)

    def _corrected(self, stack: Position, found: Preparation, channels: range) -> CorrectedStack:
        return CorrectedStack(self._stored(stack), found.corrections, channels)

    def _prepared_anew(self, stack: Position, run: Run, match_exposure: bool | str) -> Preparation:
        return prepare(
            self._stored(stack),
            run,
            exclude=self.settings.exclude,
            align=self.settings.align,
            transforms=None if self.transforms is None else self.transforms[stack],
            match_exposure=match_exposure,
            shape=self.layout.plane_shape,
        )

    # The result

    def result(
        self,
        arrays: dict[str, Any],
        transforms: Any,
        warnings: Any,
        summary: Any,
        order: Any,
        plane_stage: Callable[["FusionJob", str], Any],
    ) -> FusionResult:
        """The `outputs` as a result. The stages may be missing, and the rest may be delayed.

        `order` is the `order_record`. `plane_stage` lays out a stage that has a map per plane,
        when it is asked for.
        """
        steps = {name: arrays[name] for name in self.settings.stages if name in arrays}
        per_plane = tuple(self.settings.method.plane_stages)
        source: dict[str, Any] = {"shape": list(self.stack.shape), "dtype": self.stack.dtype.name}
        if self.window.shape != self.stored_layout.plane_shape:
            source["cropped_to"] = list(self.window)
        provenance = self.settings.to_dict() | {"axes": self.layout.axes}
        provenance["input"] = source
        if is_known := isinstance(summary, str):
            provenance = completed(provenance, summary, order)
        return FusionResult(
            image=arrays["image"],
            **{each.attribute: arrays[each.attribute] for each in MAPS.values()},
            stages=Stages(
                steps | {"final": arrays["index_map"]}, per_plane, partial(plane_stage, self)
            ),
            transforms=transforms,
            provenance=provenance,
            axes=self.layout.image_axes.upper(),
            map_axes=self.layout.map_axes,
            calibration=self.calibration,
            source_paths=tuple(sorted(self.stack.files)),
            warnings=warnings,
            summary=summary,
            job=self,
            pending=None if is_known else order,
        )

    def warnings(self, reports: Sequence[Report]) -> tuple[FusionWarning, ...]:
        """The stack's own warnings, and those of each position with where they apply."""
        places: dict[tuple[Any, ...], list[Position]] = {}
        for position, report in zip(self.layout.positions, reports, strict=True):
            for warning in distinct(report.warnings):  # Cropping finds some a second time.
                places.setdefault(warning.parts, []).append(position)
        placed = (FusionWarning(*parts, self._place(where)) for parts, where in places.items())
        return distinct([*self.stack.warnings, *placed])

    def summary(self, stacks: Sequence[Preparation], reports: Sequence[Report] = ()) -> str:
        """One line on what was done to the planes, and which was the sharpest if that was asked."""
        line = summarise(stacks, self.layout.plane_shape)
        if planes := [report.sharpest_plane for report in reports if report.sharpest_plane]:
            line += f"; sharpest plane{'s' * (len(planes) > 1)} {', '.join(planes)}"
        return line

    def order_record(self, stacks: Sequence[Preparation]) -> dict[str, list[Any]]:
        """For the provenance: the order and heights of the planes, unless those are as recorded.

        Of several stacks, it gives the heights that all have, and an order only if they share it.
        Stitching also needs the first and the last height at each position.
        """
        record: dict[str, list[Any]] = {}
        depth, letters = self.layout.depth, self.layout.stack_axes
        if len(orders := {found.planes for found in stacks}) == 1:
            (order,) = orders
            record["plane_order"] = list(order) if list(order) != sorted(order) else []
        heights = sorted(set.intersection(*(set(found.heights) for found in stacks)))
        record["plane_heights"] = heights if len(heights) < depth else []
        if "P" in letters and len(heights) < depth:
            ends = np.array([(found.heights[0], found.heights[-1]) for found in stacks])
            places = np.array(self.stack_indices)[:, letters.index("P")]
            each = (ends[places == p] for p in range(self.layout.size("P")))
            record["height_ranges"] = [[int(e[:, 0].max()), int(e[:, 1].min())] for e in each]
        return {name: values for name, values in record.items() if values}

    def _place(self, positions: list[Position]) -> str:
        """A sentence that says where in a series a warning applies, if not everywhere."""
        if len(positions) == len(self.layout.positions):
            return ""
        letters = self.layout.position_axes
        first = ", ".join(f"{a}={i}" for a, i in zip(letters, positions[0], strict=True))
        more = f" and {len(positions) - 1} more" if len(positions) > 1 else ""
        return f" This concerns {first}{more}."


def check_offsets(slab: Slab | None, layout: Layout) -> None:
    """Refuse a slab that is for another number of channels."""
    offset, channels = slab and slab.offset, layout.size("C")
    if isinstance(offset, tuple) and len(offset) != channels:
        raise FusionError(
            Setting("offset"),
            f" has {len(offset)} numbers, but the stack has {channels} channel(s). Give one "
            "for all, or one for each. Decimals take a point.",
        )


def _check_exclusions(exclude: Sequence[int], depth: int) -> None:
    if exclude and exclude[-1] >= depth:
        raise FusionError(
            f"Plane {exclude[-1]} cannot be excluded: the planes are 0 to {depth - 1}."
        )
    if depth - len(exclude) < 2:
        raise FusionError("Fusion needs two or more planes. Exclude fewer.")


def _transforms_shape(layout: Layout) -> tuple[int, ...]:
    return (*layout.shape_of(layout.stack_axes + "Z"), 3, 3)


def _cache_bytes(stack: Stack, layout: Layout, blend: Blend) -> int:
    """Room for 16 planes, unless not even the five that are read most often would fit."""
    plane = math.prod(layout.shape_of("YXCS")) * stack.dtype.itemsize
    usual, most = stack.cache_bytes, budgets.LARGE_CACHE_BYTES
    if usual and blend.margin:
        usual -= budgets.BLENDING_BYTES
    return max(usual, min(16 * plane, most)) if usual and 5 * plane <= most else usual
