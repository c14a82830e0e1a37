"""Layers as the input of a fusion."""

import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from napari.layers import Image

from ...core.base.errors import FusionError
from ...core.base.window import Window
from ...core.stack.axes import resolve_axes
from ...core.stack.calibration import Calibration
from .file_metadata import (
    PLANE_STEP,
    FileMetadata,
    file_metadata,
    file_of,
    lost_metadata,
    with_recorded,
)
from .geometry import Axis, Geometry
from .guessing import guess_axes
from .layer_array import LayerStack, full_resolution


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
