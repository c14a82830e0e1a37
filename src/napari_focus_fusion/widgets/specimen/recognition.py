"""Which layers form a stack, which axis is which, and what their files say about them."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from napari.layers import Image

from ...core.base.errors import FusionError
from ...core.heights import mean_z_step
from ...core.stack.axes import resolve_axes
from ...core.stack.calibration import Calibration
from ...io.naming.patterns import is_text_order, natural_order
from ...io.reading import read_metadata
from ...io.units import unit_symbol
from .geometry import Geometry, axis_label, calibrated_keywords

ORIGIN = "focus_fusion_origin"
"""The metadata key under which our reader says which files and which channel a layer shows."""

RECORDED = "focus_fusion_calibration"
"""The metadata key under which our reader hands over the whole calibration of a layer's files."""

DERIVED = "focus_fusion"
"""The metadata key that marks a layer as an outcome, which is never guessed to be a source."""

_SUFFIXES = (".tif", ".tiff")
_FILE = "focus_fusion_file"

_LETTER_OF = {
    word: letter
    for letter, words in {
        "Z": "z depth focus plane planes slice slices",
        "C": "c ch channel channels wavelength",
        "T": "t time frame frames",
        "P": "p position positions",
        "Y": "y row",
        "X": "x col column",
    }.items()
    for word in words.split()
}
_SPARE_LETTERS = "TPABDEFGHIJKLMNOQRUVW"
_FEW_CHANNELS = 4
_ALONG = {
    "C": ("channel_names", "channel_colors"),
    "Z": ("z_positions", "z_by_position"),
    "P": ("position_names", "stage_positions", "z_by_position"),
}


class FileMetadata(NamedTuple):
    """What a file's header says about a layer.

    `split` has the length of each axis along which napari has cut the file into layers.
    """

    axes: str
    calibration: Calibration
    split: dict[str, int]


def remember_file(layer: Any) -> None:
    """Note a stack's file in its metadata, which Split Stack passes on. It drops the source."""
    if layer.source.path and layer.ndim > 2:
        layer.metadata[_FILE] = (layer.source.path, tuple(layer.data.shape))


def file_of(layer: Any) -> str | None:
    """The file or folder that napari opened for this layer, or for the one it was split from."""
    return layer.source.path or layer.metadata.get(_FILE, [None])[0]


def file_metadata(layer: Any) -> FileMetadata | None:
    """The header of a layer's file, if the layer has the shape of the file or of a split part."""
    if not (name := file_of(layer)):
        return None
    path, shape = Path(name), tuple(layer.data.shape)
    whole = shape if layer.source.path else tuple(layer.metadata[_FILE][1])
    cut = len(whole) - len(shape)  # Split Stack takes the first axis.
    readable = path.is_dir() or (path.suffix.lower() in _SUFFIXES and path.exists())
    if not readable or whole[cut:] != shape:
        return None
    found = _read_header(path, whole, path.stat().st_mtime_ns)
    if found is None or found[0].endswith("S") != layer.rgb:
        return None
    axes, calibration = found
    return FileMetadata(axes[cut:], calibration, dict(zip(axes[:cut], whole, strict=False)))


@lru_cache(maxsize=64)
def _read_header(
    path: Path, shape: tuple[int, ...], _modified: int
) -> tuple[str, Calibration] | None:
    return read_metadata(path, shape) or read_metadata(path, shape, one_channel=True)


def lost_metadata(layer: Any) -> FileMetadata | None:
    """The header of a layer's file, unless the layer has units or a geometry of its own."""
    if any(str(unit) != "pixel" for unit in layer.units) or not (found := file_metadata(layer)):
        return None
    recorded = calibrated_keywords(found.axes, found.calibration)
    # Split Stack keeps these two, but not their units.
    kept = all(np.allclose(getattr(layer, n), recorded[n]) for n in ("scale", "translate"))
    return found if kept or (np.all(layer.scale == 1) and not np.any(layer.translate)) else None


def paths_of(layer: Any) -> list[Path]:
    """The files and folders that a layer was opened from."""
    names = layer.metadata.get(ORIGIN, {}).get("paths", [file_of(layer)])
    return [Path(name).absolute() for name in names if name]


def calibration_of(layers: Sequence[Any], axes: str, across: str) -> Calibration:
    """The calibration of a stack: that of its layers, and what only their files can say.

    Each layer has these `axes`, and `across` is the letter of the axis that the layers form.
    """
    first = layers[0]
    found, header = Geometry.of(first, axes).calibration(), file_metadata(first)
    recorded = first.metadata.get(RECORDED)
    if recorded is None and header is not None:
        recorded = _relettered(header.calibration, header.axes, axes, across)
        found = recorded if lost_metadata(first) else found
        if across == "Z":  # napari has split the file, and its Z step holds for all the planes.
            known = recorded if header.split.get("Z") == len(layers) else Calibration()
            start = known.translate.get("Z", 0)
            found = found.with_axis("Z", mean_z_step(known), known.units.get("Z"), start)
    if recorded is not None:
        planes = len(layers) if across == "Z" else first.data.shape[axes.find("Z")]
        found = _with_geometry(recorded, found, planes)
    if across != "C":
        return found
    names = tuple(
        layer.metadata.get(ORIGIN, {}).get("channel_name", layer.name) for layer in layers
    )
    return replace(found, channel_names=names, channel_colors=tuple(map(colour_of, layers)))


def colour_of(layer: Any) -> str:
    """The brightest colour of a layer's colormap, as "#rrggbb"."""
    return "#" + bytes(round(255 * part) for part in layer.colormap.map([1.0])[0, :3]).hex()


def _with_geometry(recorded: Calibration, shown: Calibration, planes: int) -> Calibration:
    """The planes' recorded positions count only while the layer has the Z axis that they gave."""
    geometry = {name: getattr(shown, name) for name in ("scale", "units", "translate", "names")}
    found = replace(recorded, **geometry)
    ends = [(c.translate.get("Z", 0.0), mean_z_step(c)) for c in (shown, recorded)]
    same_unit = unit_symbol(shown.units.get("Z")) == recorded.units.get("Z")
    if not (same_unit and np.allclose(ends[0], ends[1])) or len(recorded.z_positions) not in (
        0,
        planes,
    ):
        return replace(found, z_positions=(), z_by_position=())
    if recorded.z_positions:
        return replace(found, scale={**found.scale, "Z": recorded.scale["Z"]})
    return found


def _relettered(known: Calibration, before: str, after: str, across: str) -> Calibration:
    """A file's calibration, for a user who reads its axes in another way."""
    letter = {across: across} | dict(zip(before, after, strict=True))
    moved: dict[str, Any] = {
        name: {letter[old]: value for old, value in getattr(known, name).items() if old in letter}
        for name in ("scale", "units", "translate", "names")
    }
    for axis, names in _ALONG.items():
        if axis in letter and letter[axis] != axis:
            moved |= dict.fromkeys(names, ())
    return replace(known, **moved)


def originals(layers: Iterable[Any]) -> list[Any]:
    """The Image layers that the plugin has not made."""
    return [x for x in layers if isinstance(x, Image) and DERIVED not in x.metadata]


def guess_stack(layers: Sequence[Any]) -> list[Any]:
    """The topmost of these Image layers that is a stack, or forms one with others."""
    # A picture of the size of a stack's planes is more likely a fusion of it, or its truth.
    taken = {picture_size(layer) for layer in layers if has_planes(layer)}
    for layer in reversed(layers):
        if not has_planes(layer) and picture_size(layer) in taken:
            continue
        group = [other for other in layers if other is layer or _belong_together(layer, other)]
        if len(group) > 1 or has_planes(layer):
            return in_order(group)
    return list(layers[-1:])


def shared_name(names: list[str]) -> str:
    """The words with which all these names begin.

    Examples
    --------
    >>> shared_name(["well A1 channel 0", "well A1 channel 1"]), shared_name(["05_a", "05_b"])
    ('well A1', '05')
    """
    shared = os.path.commonprefix(names)  # noqa: RUF071 (these are not paths)
    cut = shared.rfind(" ") if " " in shared else max(map(shared.rfind, "_-."))
    return shared[: max(cut, 0)].rstrip(" _-.:").removesuffix(" layer").removesuffix(" channel")


def in_order(layers: list[Any]) -> list[Any]:
    """Files that were dropped in the order 1, 10, 2 are taken by their numbers."""
    names = [layer.name for layer in layers]
    return [layers[n] for n in natural_order(names)] if is_text_order(names) else layers


def picture_size(layer: Any) -> tuple[int, ...]:
    """The lengths of a layer's last two dimensions."""
    return tuple(layer.data.shape[layer.ndim - 2 : layer.ndim])


def has_planes(layer: Any) -> bool:
    """Whether a layer is more than one picture."""
    return layer.ndim > 2 and max(layer.data.shape[: layer.ndim - 2]) > 1


def _belong_together(one: Any, other: Any) -> bool:
    if (one.data.shape, one.dtype, one.rgb) != (other.data.shape, other.dtype, other.rgb):
        return False
    if one.ndim == 2:
        return True
    # napari shows the channels of one image additively, each in a colour of its own.
    return bool(
        (one.source.path, one.source.sample) == (other.source.path, other.source.sample)
        and "additive" in (one.blending, other.blending)
        and one.colormap.name != other.colormap.name
    )


def known_letters(layer: Any) -> list[str]:
    """The letter of each dimension as its label or the layer's file gives it, or ""."""
    letters = [_LETTER_OF.get(axis_label(layer, n).lower(), "") for n in range(layer.ndim)]
    if not any(letters) and (metadata := file_metadata(layer)):
        return list(metadata.axes[: layer.ndim])
    return ["" if letter in letters[:n] else letter for n, letter in enumerate(letters)]


def guess_focus(layer: Any) -> int | None:
    """The dimension that is most likely focus, or None if the layer is one picture."""
    letters, shape = known_letters(layer), layer.data.shape
    if "Z" in letters and shape[letters.index("Z")] > 1:
        return letters.index("Z")
    others = [n for n in range(layer.ndim - 2) if shape[n] > 1 and letters[n] not in ("Y", "X")]
    unnamed = [n for n in others if not letters[n]]
    candidates = unnamed or [n for n in others if letters[n] != "C"] or others
    if len(candidates) > 1 and shape[candidates[-1]] <= _FEW_CHANNELS < shape[candidates[-2]]:
        return candidates[-2]  # ImageJ's order: channels come between Z and Y.
    return candidates[-1] if candidates else None


def guess_channels(layer: Any, focus: int | None) -> int | None:
    """The dimension that most likely holds channels, if any does."""
    letters = known_letters(layer)
    if "C" in letters:
        return None if letters.index("C") == focus else letters.index("C")
    last = layer.ndim - 3
    follows_focus = focus is not None and focus < last and not letters[last]
    return last if follows_focus and layer.data.shape[last] <= _FEW_CHANNELS else None


def spell_axes(layer: Any, focus: int | None, channels: int | None) -> str:
    """The axis letters of a layer's data, given its focus and channel dimensions."""
    if focus is not None and focus == channels:
        raise FusionError("The focus axis cannot also hold the channels. Change one of them.")
    letters = ["" if letter in "ZC" else letter for letter in known_letters(layer)]
    for dimension, letter in [(focus, "Z"), (channels, "C")]:
        if dimension is not None:
            letters[dimension] = letter
    for letter in "XY":
        free = [n for n, taken in enumerate(letters) if taken not in ("Z", "C", "Y", "X")]
        if letter not in letters and free:
            letters[free[-1]] = letter
    spare = (letter for letter in _SPARE_LETTERS if letter not in letters)
    return "".join(letter or next(spare) for letter in letters) + "S" * layer.rgb


def guess_axes(layers: Sequence[Any]) -> str:
    """The axis letters of each of these layers. Without a Z, the layers are the planes."""
    focus = guess_focus(layers[0])
    if len(layers) > 1 and focus is not None and known_letters(layers[0])[focus] in ("C", "T"):
        focus = None
    are_channels = len(layers) > 1 and focus is not None
    return spell_axes(layers[0], focus, None if are_channels else guess_channels(layers[0], focus))


def checked_axes(layers: Sequence[Any], axes: str | None) -> tuple[str, str]:
    """The axes of each layer, and the one across the layers."""
    _check_layers(layers)
    first = layers[0]
    axes = guess_axes(layers) if axes is None else str(axes).upper()
    across = "" if len(layers) == 1 else "C" if "Z" in axes else "Z"
    if across == "C" and "C" in axes:
        raise FusionError(
            "Several stacks are fused as channels, but these have a channel axis of their own. "
            "Fuse them one at a time."
        )
    lead = "Z" * ("Z" not in across + axes) + across  # One picture is refused when it is fused.
    resolve_axes((max(len(layers), 2),) * len(lead) + tuple(first.data.shape), lead + axes)
    if ("S" in axes) != first.rgb or "S" in axes[:-1]:
        raise FusionError(
            f"axes={axes!r} does not fit layer {first.name!r}: the axes of an RGB layer end in S, "
            "and no others have an S."
        )
    return axes, across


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
