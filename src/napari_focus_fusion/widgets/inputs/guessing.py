"""Sound guesses: which layers form a stack, and which of their axes is which."""

from collections.abc import Sequence
from typing import Any

from ...core.base.errors import FusionError
from .file_metadata import file_metadata
from .geometry import axis_label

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


def guess_stack(layers: Sequence[Any]) -> list[Any]:
    """The topmost of these Image layers that is a stack, or forms one with others."""
    # A picture of the size of a stack's planes is more likely a fusion of it, or its truth.
    taken = {_picture_size(layer) for layer in layers if _has_planes(layer)}
    for layer in reversed(layers):
        if not _has_planes(layer) and _picture_size(layer) in taken:
            continue
        group = [other for other in layers if other is layer or _belong_together(layer, other)]
        if len(group) > 1 or _has_planes(layer):
            return group
    return list(layers[-1:])


def _picture_size(layer: Any) -> tuple[int, ...]:
    return tuple(layer.data.shape[layer.ndim - 2 : layer.ndim])


def _has_planes(layer: Any) -> bool:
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
