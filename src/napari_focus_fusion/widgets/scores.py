"""Layers as candidates for scoring, and their scores as a table, a legend and a CSV file."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from magicgui.widgets import Table
from qtpy.QtGui import QFont

from ..core.base.errors import FusionError, gathered_warnings
from ..core.base.run import Progress
from ..core.differences import differences
from ..core.metrics import METRICS
from ..core.metrics.verdicts import (
    MEANINGS,
    compared_with,
    verdict,
    winners,
)
from ..core.settings import FusionSettings
from ..core.stack.calibration import Calibration
from ..core.stack.stack import Stack
from ..io.writing import write_csv
from .common.controls import (
    fill_table,
)
from .specimen.recognition import DERIVED, ORIGIN
from .specimen.specimen import Fusion, LayerStack, Region, Request, Specimen, full_resolution

SECONDS = "seconds"

_LABEL_LETTERS = 22
_CORRECTING = ("align", "match_exposure", "crop", "exclude")


class Candidate(NamedTuple):
    """A fused image with the source's axes but for Z, its name, and how it was made if known.

    Attributes
    ----------
    region, planes
        The part of the specimen that it lies on, and what it is scored against.
    corrections
        How those planes were aligned, evened out and cropped. Empty if they are as recorded.
    """

    name: str
    image: Any
    provenance: Any
    region: Region
    planes: Stack
    corrections: tuple[object, ...] = ()


def candidates(specimen: Specimen, layers: Sequence[Any], progress: Progress) -> list[Candidate]:
    """One candidate per layer or, if the source's channels are layers, per set of as many."""
    count = len(specimen.layers) if specimen.across == "C" else 1
    if len(layers) % count:
        raise FusionError(
            f"The source has {count} channel layers, so select {count} layers for each fused "
            "image, and for the reference."
        )
    groups = [layers[start : start + count] for start in range(0, len(layers), count)]
    return [_candidate(specimen, group, progress) for group in groups]


def labels(images: Sequence[Candidate]) -> list[str]:
    """For each image the settings in which it differs or, where they do not tell, its name."""
    found = iter(differences([image.provenance for image in images if image.provenance]))
    words = [next(found) if image.provenance else "" for image in images]
    return [
        own if own and words.count(own) == 1 else ": ".join(filter(None, [own, image.name]))
        for own, image in zip(words, images, strict=True)
    ]


def _candidate(specimen: Specimen, layers: Sequence[Any], progress: Progress) -> Candidate:
    first = layers[0]
    fusion = next((each for each in specimen.results if first in each.roles), None)
    given = first.metadata.get(DERIVED) or first.metadata.get(ORIGIN, {}).get("provenance")
    if given and "method" not in given:
        given = None
    if fusion is not None and fusion.retouch.edited:
        given = {**(given or {}), "retouched": True}
    if fusion is None and given and (given.get("align") != "none" or given.get("match_exposure")):
        # A file does not hold its corrected planes, so they are found again.
        settings = FusionSettings.among({n: given[n] for n in _CORRECTING if n in given})
        with gathered_warnings():
            fusion = Request(specimen, settings, trial="comparison").fuse((), progress)
    region, planes, corrections = scored_on(specimen, fusion)
    image = image_of(specimen, planes, layers)
    return Candidate(first.name, image, given, region, planes, corrections)


def scored_on(specimen: Specimen, fusion: Fusion | None) -> tuple[Region, Stack, tuple[Any, ...]]:
    """The region and the planes that a result is scored against, and what was done to them."""
    if fusion is None:
        return {}, specimen.stack(), ()
    if not fusion.corrected:
        return fusion.region, specimen.stack(fusion.region), ()
    corrections = fusion.result.summary, *fusion.region.items()
    return fusion.region, fusion.planes(filled=True), corrections


def image_of(specimen: Specimen, planes: Stack, layers: Sequence[Any]) -> Any:
    """Some layers as one image, with the axes of the `planes` but for Z."""
    sizes = dict(zip(planes.axes, planes.shape, strict=True))
    wanted = [sizes[letter] for letter in specimen.layer_axes if letter != "Z"]
    parts = []
    for layer in layers:
        data = full_resolution(layer)
        if [n for n in data.shape if n > 1] != [n for n in wanted if n > 1]:
            raise FusionError(
                f"Layer {layer.name!r} has shape {tuple(data.shape)}, but a fusion of the source "
                f"has {tuple(wanted)}. Select a whole result of this source."
            )
        parts.append(data if list(data.shape) == wanted else _reshaped(data, wanted))
    return LayerStack(parts, specimen.axes.replace("Z", ""), Calibration(), {})


def _reshaped(data: Any, shape: list[int]) -> Any:
    """Add or drop axes of length 1, such as the Z that keeps a series on its sliders."""
    squeezed = data[tuple(0 if length == 1 else slice(None) for length in data.shape)]
    return squeezed.reshape(shape)


class Scored(NamedTuple):
    """An image's scores, by metric.

    Attributes
    ----------
    name, label
        Its layer's name, and what tells it from the others.
    corrections
        What was done to the planes that it was scored against. Only images that agree compete.
    """

    name: str
    label: str
    values: dict[str, float]
    corrections: tuple[object, ...] = ()

    @property
    def verdict(self) -> str:
        """The scores in a few words."""
        return verdict(self.values)


def show_scores(table: Table, images: list[Scored]) -> None:
    """A row for each image, with a verdict under its label. Bold marks a trustworthy best."""
    names = list(images[0].values)
    cells = [[_number(name, image.values[name]) for name in names] for image in images]
    rows = [
        (_row_header(image), f"{image.name}: {image.verdict}".removesuffix(": "))
        for image in images
    ]
    fill_table(table, cells, rows, [_column_header(name) for name in names])
    bold = QFont()
    bold.setBold(True)
    for corrections in {image.corrections for image in images}:
        rivals = [n for n, image in enumerate(images) if image.corrections == corrections]
        # As they are shown, so that figures which look equal are equally bold.
        scores = [dict(zip(names, map(float, cells[n]), strict=True)) for n in rivals]
        for column, name in enumerate(names):
            for best in winners(name, scores) if name in METRICS else ():
                table.native.item(rivals[best], column).setFont(bold)


def legend(images: list[Scored]) -> str:
    """What the columns compare, and what they mean."""
    groups: dict[str, list[str]] = {}
    for name in images[0].values:
        if name in METRICS:
            groups.setdefault(f"Compared with {compared_with(name)}", []).append(name)
    parts = []
    for heading, names in groups.items():
        lines = [f"• {_title(name)}: {MEANINGS[name]}." for name in names if name in MEANINGS]
        parts.append(
            "\n".join([f"{heading}:", *lines]) if lines else f"{heading}: {', '.join(names)}."
        )
    if any(image.corrections for image in images):
        parts.append(
            "A result that was aligned or evened out is compared with its corrected planes, so "
            "the scores do not show whether correcting helped."
        )
    bold = "Bold: the best of those with no visible fault. Look at the pictures too."
    return "\n\n".join([*parts, *[bold] * (len(images) > 1)])


def export_scores(path: Path, images: list[Scored]) -> None:
    """One line per fused image, at full precision."""
    titles = [f"{name} ({_direction(name)} is better)" for name in images[0].values]
    rows = [[image.name, *image.values.values(), image.label, image.verdict] for image in images]
    write_csv(path, ["image", *titles, "what differs", "verdict"], rows, overwrite=True)


def _row_header(image: Scored) -> str:
    faults = [f"  {fault}" for fault in image.verdict.split(", ") if fault]
    return "\n".join([*textwrap.wrap(image.label, _LABEL_LETTERS, max_lines=3), *faults])


def _column_header(name: str) -> tuple[str, str]:
    arrow = "↑" if _direction(name) == "higher" else "↓"
    if name == SECONDS:
        return "Time\n(s)", "The time to make the image."
    title = _title(name).replace(" ", "\n")
    return f"{title} {arrow}", f"{METRICS[name].title}, against {compared_with(name)}."


def _title(name: str) -> str:
    return name.replace("_", " ").capitalize() if name in MEANINGS else name


def _number(name: str, value: float) -> str:
    if name in MEANINGS or name == SECONDS:
        return (
            f"{value:.1f}" if name in ("blurred_area", "halos", "false_edges") else f"{value:.2f}"
        )
    return f"{value:#.4g}".rstrip(".")


def _direction(name: str) -> str:
    return "higher" if name != SECONDS and METRICS[name].higher_is_better else "lower"
