"""Fused layers as the inputs of the metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...core.base.errors import FusionError
from ...core.compose.base import BLENDS
from ...core.differences import differences
from ...core.engine.aligned import AlignedStack
from ...core.settings import METHODS, FusionSettings
from ...core.stack.calibration import Calibration
from ...core.stack.stack import Stack
from ...io.record import warn_if_aligned
from ..inputs.layer_array import LayerStack, full_resolution
from ..inputs.layer_input import LayerInput
from ..opening.file_layers import DERIVED, ORIGIN
from .finished import ROLES, FinishedFusion


class Candidate(NamedTuple):
    """A fused image with the source's axes but for Z, its name, and how it was made if known.

    Attributes
    ----------
    source, planes
        What it lies on, and what it is scored against.
    corrections
        How those planes were aligned, evened out and cropped. Empty if they are as recorded.
    """

    name: str
    image: Any
    provenance: Any
    source: LayerInput
    planes: Stack
    corrections: tuple[object, ...] = ()

    def warn_if_unfair(self) -> bool:
        """Warn if it was aligned, and its aligned planes are not at hand. Return whether so."""
        return not self.corrections and warn_if_aligned(self.name, self.provenance)


def candidates(source: LayerInput, layers: Sequence[Any]) -> list[Candidate]:
    """One candidate per layer or, if the source's channels are layers, per set of as many."""
    count = len(source.members) if source.across == "C" else 1
    if len(layers) % count:
        raise FusionError(
            f"The source has {count} channel layers, so select {count} layers for each fused "
            "image, and for the reference."
        )
    groups = [layers[start : start + count] for start in range(0, len(layers), count)]
    return [_candidate(source, group) for group in groups]


def labels(images: Sequence[Candidate]) -> list[str]:
    """For each image the settings in which it differs or, where they do not tell, its name."""
    found = iter(differences([image.provenance for image in images if image.provenance]))
    words = [next(found) if image.provenance else "" for image in images]
    return [
        own if own and words.count(own) == 1 else ": ".join(filter(None, [own, image.name]))
        for own, image in zip(words, images, strict=True)
    ]


def contenders(own: Mapping[str, FusionSettings]) -> dict[str, FusionSettings]:
    """What Compare methods fuses with: each method, each blend of the default one, and `own`."""
    usual = FusionSettings()
    blends = {name: replace(usual, blend=name) for name in BLENDS if name != usual.blend}
    methods = {name: FusionSettings(method) for name, method in METHODS.items()}
    return {
        f"{usual.method.name}, {usual.blend}": methods.pop(usual.method.name),
        **{f"{usual.method.name}, {name}": settings for name, settings in blends.items()},
        **own,
        **methods,
    }


def _candidate(source: LayerInput, layers: Sequence[Any]) -> Candidate:
    first, corrections = layers[0], tuple[object, ...]()
    planes: Stack = source.stack
    if first in ROLES and _corrected_from(fusion := ROLES[first].fusion, source):
        source, planes = fusion.source, AlignedStack(fusion.job, fusion.result.image)
        corrections = fusion.settings.align, fusion.settings.match_exposure, fusion.job.window
    image = _image(source, layers)
    return Candidate(first.name, image, _provenance(first), source, planes, corrections)


def _corrected_from(fusion: FinishedFusion, source: LayerInput) -> bool:
    """Whether a fusion is of this whole source, and aligned or evened out its planes."""
    settings, fused = fusion.settings, fusion.uncropped or fusion.source
    ours, theirs = ([member.layer() for member in each.members] for each in (fused, source))
    same = ours == theirs and (fused.layer_axes, fused.region) == (source.layer_axes, source.region)
    return same and (settings.align != "none" or settings.match_exposure)


def _provenance(layer: Any) -> Any:
    if layer in ROLES and ROLES[layer].fusion.retouch.edited:
        return {**layer.metadata.get(DERIVED, {}), "retouched": True}
    return layer.metadata.get(DERIVED) or layer.metadata.get(ORIGIN, {}).get("provenance")


def _image(source: LayerInput, layers: Sequence[Any]) -> Any:
    axes = source.stack.axes.replace("Z", "")
    sizes = dict(zip(source.stack.axes, source.stack.shape, strict=True))
    wanted = [sizes[letter] for letter in source.layer_axes if letter != "Z"]
    parts = []
    for layer in layers:
        data = full_resolution(layer)
        if [n for n in data.shape if n > 1] != [n for n in wanted if n > 1]:
            raise FusionError(
                f"Layer {layer.name!r} has shape {tuple(data.shape)}, but a fusion of the source "
                f"has {tuple(wanted)}. Select a whole result of this source."
            )
        parts.append(data if list(data.shape) == wanted else _reshaped(data, wanted))
    return LayerStack(parts, axes, Calibration(), {})


def _reshaped(data: Any, shape: list[int]) -> Any:
    """Add or drop axes of length 1, such as the Z that keeps a series on its sliders."""
    squeezed = data[tuple(0 if length == 1 else slice(None) for length in data.shape)]
    return squeezed.reshape(shape)
