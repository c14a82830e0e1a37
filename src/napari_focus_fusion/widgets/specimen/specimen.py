"""A stack in the viewer, and the results that were made from it."""

import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
from napari.layers import Image

from ...core.base.arrays import Array, is_dask, to_numpy
from ...core.base.budgets import LAYER_BYTES
from ...core.base.errors import FusionError
from ...core.base.run import Progress
from ...core.base.window import Window
from ...core.compose.slab import Slab
from ...core.engine.job import FusionJob
from ...core.engine.questions import projected
from ...core.engine.retouch import Retouch
from ...core.engine.whole import fuse_whole
from ...core.result import FusionResult
from ...core.settings import FusionSettings
from ...core.stack.axes import Position, resolve_axes
from ...core.stack.blocks import DaskBlocks
from ...core.stack.calibration import Calibration
from ...core.stack.stack import Stack, as_array, chunk_shape, is_masked
from .geometry import Axis, Geometry
from .recognition import (
    PLANE_STEP,
    FileMetadata,
    file_metadata,
    file_of,
    guess_axes,
    lost_metadata,
    with_recorded,
)


def full_resolution(layer: Any) -> Any:
    """A layer's pixels. NumPy would read the coarsest level of a multiscale layer."""
    return as_array(layer.data[0] if layer.multiscale else layer.data)


class LayerStack(Stack):
    """A region of arrays of one shape, stacked along a new first axis if there are several.

    It is never a dask array itself, so that fusing it does the work at once.
    """

    def __init__(
        self,
        parts: Sequence[Any],
        axes: str,
        calibration: Calibration,
        region: Mapping[str, range],
    ) -> None:
        self.parts = [DaskBlocks(part) if is_dask(part) else part for part in parts]
        self.axes = axes
        self.calibration = calibration
        leading = (len(parts),) if len(parts) > 1 else ()
        self._spans = [
            region.get(letter, range(length))
            for letter, length in zip(axes, (*leading, *parts[0].shape), strict=True)
        ]
        self._part_axes = axes[len(leading) :]
        self.shape = tuple(map(len, self._spans))
        self.dtype = np.dtype(parts[0].dtype)
        stored = chunk_shape(parts[0])
        self.chunks = stored and (1,) * len(leading) + stored
        self.masked = any(map(is_masked, parts))
        self.cache_bytes = LAYER_BYTES if stored else 0

    def __getitem__(self, key: Any) -> Array:
        key = key if isinstance(key, tuple) else (key,)
        key += (slice(None),) * (len(self.shape) - len(key))
        chosen = [span[index] for span, index in zip(self._spans, key, strict=True)]
        numbers = chosen.pop(0) if len(self.parts) > 1 else 0
        inner = [slice(i.start, i.stop, i.step) if isinstance(i, range) else i for i in chosen]
        if isinstance(numbers, range):
            join = np.ma.stack if self.masked else np.stack
            return join([self._read(number, inner) for number in numbers])
        return self._read(numbers, inner)

    def _read(self, number: int, key: list[Any]) -> Array:
        return to_numpy(self.parts[number][tuple(key)], keep_mask=self.masked)


@dataclass(frozen=True, eq=False)
class InputLayer:
    """What is kept of one source layer, so that the layer itself may be deleted."""

    name: str
    data: Any
    geometry: Geometry
    looks: Mapping[str, Any]
    path: str | None
    metadata: Mapping[str, Any]
    layer: "weakref.ref[Any]"


@dataclass(frozen=True, eq=False)
class LayerInput:
    """One stack layer, several layers that are its planes, or several that are its channels.

    Attributes
    ----------
    layer_axes
        The axis letters of each layer's data.
    across
        The letter of the axis that runs across the layers: "Z", "C", or "" for one layer.
    region
        The part that is used, by axis letter.
    """

    members: tuple[InputLayer, ...]
    layer_axes: str
    across: str
    calibration: Calibration
    region: Mapping[str, range]

    @classmethod
    def of(cls, layers: Sequence[Any], axes: str | None = None) -> Self:
        """Check the layers and take note of them. Call it on the main thread."""
        _check_layers(layers)
        first = layers[0]
        axes = guess_axes(layers) if axes is None else str(axes).upper()
        across = "" if len(layers) == 1 else "C" if "Z" in axes else "Z"
        if not across and "Z" not in axes:
            raise FusionError(
                f"Layer {first.name!r} is one picture. Select a stack, or two or more planes."
            )
        if across == "C" and "C" in axes:
            raise FusionError(
                "Several stacks are fused as channels, but these have a channel axis of their "
                "own. Fuse them one at a time."
            )
        resolve_axes((len(layers),) * len(across) + tuple(first.data.shape), across + axes)
        if ("S" in axes) != first.rgb or "S" in axes[:-1]:
            raise FusionError(
                f"axes={axes!r} does not fit layer {first.name!r}: the axes of an RGB layer end "
                "in S, and no others have an S."
            )
        members = tuple(_member(layer, axes) for layer in layers)
        calibration = members[0].geometry.calibration()
        if metadata := lost_metadata(first):
            calibration = _relettered(metadata.calibration, metadata.axes, axes)
        if across == "Z" and (metadata := file_metadata(first)):
            calibration = _with_z_step(calibration, metadata, len(layers))
        if across == "Z" and PLANE_STEP in first.metadata:
            step, unit = first.metadata[PLANE_STEP]
            calibration = calibration.with_axis("Z", step, unit, calibration.translate.get("Z", 0))
        planes = len(layers) if across == "Z" else first.data.shape[axes.index("Z")]
        calibration = with_recorded(calibration, first, planes)
        if across == "C":
            calibration = replace(
                calibration,
                channel_names=tuple(m.metadata.get("channel_name", m.name) for m in members),
                channel_colors=tuple(_colour(layer) for layer in layers),
            )
        return cls(members, axes, across, calibration, {})

    def cropped(self, region: Mapping[str, range]) -> Self:
        """A region of the layers, in place of any earlier one."""
        for letter, span in region.items():
            if letter in "ZCS" or letter not in self.layer_axes:
                raise FusionError(
                    f"A region cannot limit {letter!r}. Use Y, X or an axis such as time; these "
                    f"layers have {self.layer_axes!r}."
                )
            length = self.members[0].geometry[letter].length
            if not (isinstance(span, range) and span.step == 1 and 0 <= span.start < span.stop):
                raise FusionError(f"The region of {letter} must be like range(0, {length}).")
            if span.stop > length:
                raise FusionError(f"The region of {letter} must end at {length} or before.")
        return replace(self, region=dict(region))

    def calibrated(self, calibration: Calibration, axes: str) -> Self:
        """The same with the steps of a calibration, in which the layers' axes are called `axes`."""
        z = "Z" * (self.across == "Z" and "Z" not in axes)
        new = _relettered(calibration, z + axes, z + self.layer_axes)
        members = (replace(m, geometry=m.geometry.calibrated(new)) for m in self.members)
        kept = {name: getattr(new, name) for name in ("scale", "units", "translate", "z_positions")}
        return replace(self, members=tuple(members), calibration=replace(self.calibration, **kept))

    def narrowed(self, window: Window) -> Self:
        """A window of the region."""
        region = dict(self.region)
        for letter, part in zip("YX", window.slices, strict=True):
            region[letter] = region.get(letter, range(self.geometry()[letter].length))[part]
        return self.cropped(region)

    @cached_property
    def stack(self) -> LayerStack:
        """The pixels of the region, with axes and calibration."""
        calibration = self.calibration.shifted({a: span.start for a, span in self.region.items()})
        parts = [member.data for member in self.members]
        return LayerStack(parts, self.across + self.layer_axes, calibration, self.region)

    def layers_in(self, viewer: Any) -> list[Any]:
        """Those of the layers that are still in a viewer."""
        return [layer for member in self.members if (layer := member.layer()) in viewer.layers]

    def geometry(self, member: int = 0) -> Geometry:
        """Where the region lies on one of the layers. It always has a Z."""
        geometry = self.members[member].geometry.cropped(self.region)
        if self.across == "Z":
            z = Geometry((Axis("Z", len(self.members), label="Z"),), geometry.affine)
            in_pixels = geometry.axes[-1].unit == "pixel"
            return geometry.with_leading((z if in_pixels else z.calibrated(self.calibration))["Z"])
        return geometry

    @property
    def series_axes(self) -> str:
        """The axes, such as time, along which there are several stacks."""
        axes = self.geometry().axes
        return "".join(a.letter for a in axes if a.letter not in "ZCYX" and a.length > 1)

    @property
    def channel_names(self) -> tuple[str, ...]:
        """A name for each channel, or nothing if there is no channel axis."""
        axes = self.stack.axes
        count = self.stack.shape[axes.index("C")] if "C" in axes else 0
        known = self.calibration.channel_names
        return known if len(known) == count else ("channel",) * count

    @property
    def name(self) -> str:
        """What the layers' names have in common."""
        names = [member.name for member in self.members]
        if len(names) == 1:
            return names[0]
        shared = os.path.commonprefix(names)  # noqa: RUF071 (these are not paths)
        cut = shared.rfind(" ") if " " in shared else max(map(shared.rfind, "_-."))
        common = shared[: max(cut, 0)].rstrip(" _-.:")
        return common.removesuffix(" layer").removesuffix(" channel") or names[0]


def _check_layers(layers: Sequence[Any]) -> None:
    if not layers:
        raise FusionError("No layer is selected. Open a stack, and select it in the list.")
    first = layers[0]
    for layer in layers:
        if not isinstance(layer, Image):
            name = getattr(layer, "name", type(layer).__name__)
            raise FusionError(f"{name!r} is not an Image layer. Select Image layers.")
        if tuple(layer.data.shape) != tuple(first.data.shape) or layer.rgb != first.rgb:
            raise FusionError(
                f"Layer {layer.name!r} has shape {tuple(layer.data.shape)}, but {first.name!r} "
                f"has {tuple(first.data.shape)}. Select layers of one size and one kind."
            )
        if layer.dtype != first.dtype:
            raise FusionError(
                f"Layer {layer.name!r} is {layer.dtype}, but {first.name!r} is {first.dtype}. "
                "Convert them to one data type, in the layer list's context menu."
            )


def _member(layer: Any, axes: str) -> InputLayer:
    looks = {
        "rgb": layer.rgb,
        "colormap": layer.colormap,
        "contrast_limits": tuple(layer.contrast_limits),
        "gamma": layer.gamma,
        "blending": layer.blending,
        "interpolation2d": layer.interpolation2d,
    }
    return InputLayer(
        layer.name,
        full_resolution(layer),
        Geometry.of(layer, axes),
        looks,
        file_of(layer),
        dict(layer.metadata),
        weakref.ref(layer),
    )


def _colour(layer: Any) -> str:
    return "#" + bytes(round(255 * part) for part in layer.colormap.map([1.0])[0, :3]).hex()


def _with_z_step(calibration: Calibration, metadata: FileMetadata, planes: int) -> Calibration:
    """Add the file's Z step, if napari has split it into planes and all of them are used."""
    known = metadata.calibration
    if metadata.split.get("Z") != planes:
        return calibration

    def with_z(name: str) -> dict[str, Any]:
        z = {letter: value for letter, value in getattr(known, name).items() if letter == "Z"}
        return {**getattr(calibration, name), **z}

    return replace(
        calibration,
        scale=with_z("scale"),
        units=with_z("units"),
        translate=with_z("translate"),
        z_positions=known.z_positions,
    )


def _relettered(calibration: Calibration, before: str, after: str) -> Calibration:
    """A file's calibration, for a user who reads its axes in another way."""
    letter = dict(zip(before, after, strict=True))

    def moved(values: Mapping[str, Any]) -> dict[str, Any]:
        return {letter[old]: value for old, value in values.items() if old in letter}

    same_channels = letter.get("C") == "C"
    return Calibration(
        moved(calibration.scale),
        moved(calibration.units),
        moved(calibration.translate),
        moved(calibration.names),
        calibration.channel_names if same_channels else (),
        calibration.channel_colors if same_channels else (),
        calibration.z_positions if letter.get("Z") == "Z" else (),
    )


@dataclass(eq=False)
class FinishedFusion:
    """A result with all that Inspect, Retouch and Copy as Python need to know about it.

    Attributes
    ----------
    source
        The part of the layers that the result lies on.
    uncropped
        The part that was asked for, if the result was cropped after aligning.
    retouch
        Owns the index map that users paint on.
    projection
        The result with the slab of `settings` for its image, if they have one. `job` has none.
    extras
        The optional layers that were asked for.
    series
        The whole series, if this is the time point that a user is browsing.
    follower
        What keeps the layers up to date. napari only holds its callbacks weakly.
    saved_as
        The file that it was last saved to, or opened from.
    z_down
        Whether the user has said that Z grows downwards; see `Topography`.
    """

    source: LayerInput
    settings: FusionSettings
    job: FusionJob
    result: FusionResult
    retouch: Retouch
    extras: list[str] = field(default_factory=list)
    preview: bool = False
    series: LayerInput | None = None
    follower: Any = None
    z_down: bool = False
    uncropped: LayerInput | None = None
    saved_as: Path | None = None
    projection: FusionResult | None = None

    def __post_init__(self) -> None:
        if self.settings.crop and self.uncropped is None:
            self.source, self.uncropped = self.source.narrowed(self.job.window), self.source

    @classmethod
    def compute(
        cls,
        source: LayerInput,
        settings: FusionSettings,
        progress: Progress | None = None,
        workers: int | None = None,
    ) -> Self:
        """Fuse. This touches no layer, so it can run on any thread."""
        job = FusionJob(source.stack, None, settings.with_slab(None))
        job.check_offsets(settings.slab)
        result = fuse_whole(job, workers, progress)
        made = cls(source, settings, job, result, Retouch(job, result))
        if settings.slab:
            at_the_end = progress and (lambda _, total: progress(total, total))
            made.projection = made.project(settings.slab, at_the_end)
        return made

    def project(self, slab: Slab, progress: Progress | None = None) -> FusionResult:
        """The result with a slab for its image. Retouched pixels lie in their painted planes."""
        with self.retouch.settled() as result:
            painted = result.index_map != self.result.index_map
            height = np.where(painted, result.index_map, result.height)
        image, axes = projected(self.job, height, slab, progress)
        provenance = result.provenance | self.settings.with_slab(slab).to_dict()
        return replace(result, image=image, axes=axes, height=height, provenance=provenance)

    @property
    def requested(self) -> LayerInput:
        """What the user chose to fuse."""
        return self.series or self.uncropped or self.source

    def layers(self, kind: str = "") -> list[Any]:
        """The living layers that show this fusion, or those of one kind, such as "fused"."""
        return [
            layer
            for layer, role in list(ROLES.items())
            if role.fusion is self and kind in ("", role.kind)
        ]

    def layers_in(self, viewer: Any, kind: str = "") -> list[Any]:
        """Those of `layers` that are in a viewer, from the bottom up."""
        own = self.layers(kind)
        return [layer for layer in viewer.layers if layer in own]

    def position(self, point: Any, channel: int = 0) -> Position:
        """The position of the maps at a point in the viewer."""
        index = {"C": channel, **self.source.geometry().nearest(point)}
        return tuple(index[letter] for letter in self.job.layout.position_axes)


class Role(NamedTuple):
    """What a layer shows: `kind` of `fusion`, for one of the source's channel layers."""

    fusion: FinishedFusion
    kind: str
    channel: int = 0


# Not in `layer.metadata`, which napari copies with a layer and hands to writers.
ROLES: "WeakKeyDictionary[Any, Role]" = WeakKeyDictionary()


def fusions_in(viewer: Any) -> list[FinishedFusion]:
    """The fusions that have a layer in the viewer, from the bottom up."""
    return list(dict.fromkeys(ROLES[layer].fusion for layer in viewer.layers if layer in ROLES))


def relatives(viewer: Any, source: LayerInput) -> list[FinishedFusion]:
    """The fusions in the viewer that were made from any of a source's layers."""
    own = {id(member.layer() or member.data) for member in source.members}
    return [
        fusion
        for fusion in fusions_in(viewer)
        if own & {id(member.layer() or member.data) for member in fusion.source.members}
    ]


def current_fusion(viewer: Any) -> FinishedFusion | None:
    """The fusion of the selected layer, or else the topmost."""
    active = viewer.layers.selection.active
    if active is not None and active in ROLES:
        return ROLES[active].fusion
    return next(reversed(fusions_in(viewer)), None)
