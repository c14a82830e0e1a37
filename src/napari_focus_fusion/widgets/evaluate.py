"""The Evaluate widget: scores, quality maps, and the methods side by side."""

import textwrap
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from magicgui.widgets import Table
from napari.layers import Image
from qtpy.QtGui import QFont

from ..core.api import fuse
from ..core.base.errors import FusionError, FusionWarning, gathered_warnings, warn
from ..core.base.run import TOTAL, Progress
from ..core.compose.base import BLENDS
from ..core.differences import differences
from ..core.metrics import METRICS, evaluate, quality_map
from ..core.metrics.verdicts import (
    BASELINES,
    MEANINGS,
    compared_with,
    in_reading_order,
    safe_metrics,
    verdict,
    winners,
)
from ..core.settings import METHODS, FusionSettings
from ..core.stack.calibration import Calibration
from ..core.stack.stack import Stack
from ..io.writing import write_csv
from .common.controls import (
    button,
    choice,
    collapsed,
    distinct,
    fill_table,
    form,
    layer_list,
    note,
    offer,
    row,
    table,
)
from .common.forms import SHELF
from .common.panel import Panel
from .common.stack_picker import StackPicker
from .specimen.canvas import side_by_side
from .specimen.layers import LayerSpec, Outcome, carry_out, image_specs, placed
from .specimen.recognition import DERIVED, ORIGIN, has_planes, originals, picture_size
from .specimen.specimen import Fusion, LayerStack, Region, Request, Specimen, full_resolution

SECONDS = "seconds"

_LABEL_LETTERS = 22

_CORRECTING = ("align", "match_exposure", "crop", "exclude")
_TRIAL = {DERIVED: {"trial": True}}
_WARM_UP = {"Z": slice(2), "Y": slice(64), "X": slice(64), "C": slice(None), "S": slice(None)}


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


def contenders(chosen: FusionSettings) -> dict[str, FusionSettings]:
    """What Compare methods fuses with: each blend, any dictionary that is `chosen`, each method."""
    usual = FusionSettings(exclude=chosen.exclude, match_exposure=chosen.match_exposure)
    found = {blend: replace(usual, blend=blend) for blend in BLENDS}
    if (dictionary := getattr(chosen.method, "dictionary", None)) is not None:
        taught = replace(usual, method=chosen.method, focus_channel=chosen.focus_channel)
        found[SHELF.names.get(dictionary, "own dictionary")] = taught
    others = {name: each for name, each in METHODS.items() if each != usual.method}
    return found | {name: replace(usual, method=method) for name, method in others.items()}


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
    region, planes, corrections = _scored_on(specimen, fusion)
    image = _image_of(specimen, planes, layers)
    return Candidate(first.name, image, given, region, planes, corrections)


def _scored_on(specimen: Specimen, fusion: Fusion | None) -> tuple[Region, Stack, tuple[Any, ...]]:
    """The region and the planes that a result is scored against, and what was done to them."""
    if fusion is None:
        return {}, specimen.stack(), ()
    if not fusion.corrected:
        return fusion.region, specimen.stack(fusion.region), ()
    corrections = fusion.result.summary, *fusion.region.items()
    return fusion.region, fusion.planes(filled=True), corrections


def _image_of(specimen: Specimen, planes: Stack, layers: Sequence[Any]) -> Any:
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


class EvaluateWidget(Panel):
    """Scores fused layers against their sources, and against a reference if there is one."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.scores: list[Scored] = []
        self._scored: Specimen | None = None
        self.picker = StackPicker(self.session)
        self.picker.layers.label = "Sources"
        self.fused = layer_list("Fused", "The results to score.")
        self.reference = choice("Reference", "The true all-in-focus image, if it is known.")
        self.fused.native.setFixedHeight(56)
        self.metrics = layer_list(
            "", "With none selected, those by which lost detail cannot win are computed."
        )
        self.metrics.native.setFixedHeight(150)
        titles = [(METRICS[name].title, name) for name in in_reading_order(list(METRICS))]
        offer(self.metrics, titles)
        self.table, self.legend = table(), note()
        mapped = [(title, name) for title, name in titles if METRICS[name].has_map]
        self.map_metric = choice("", "The metric to show pixel by pixel.", mapped)
        self.map_button = button("Add map", self._map, "Show where a fusion scored badly.")
        self.evaluate_button = button("Evaluate", self._evaluate, main=True)
        self.compare_button = button(
            "Compare methods",
            self._compare,
            "Each method and blend, and any dictionary that is chosen in Fuse, beside "
            "the maximum projection, the mean and the best plane.",
        )
        self.export_button = button("Export CSV…", self._export)
        body = [
            form(*self.picker.widgets, self.fused, self.reference),
            collapsed("Metrics", self.metrics),
            self.table,
            self.legend,
        ]
        footer = [
            self.evaluate_button,
            row(self.map_button, self.map_metric),
            row(self.compare_button, self.export_button),
        ]
        self.lay_out(body, footer, [self.evaluate_button, self.compare_button, self.map_button])
        self.table.hide()

    def follow(self) -> None:
        """List the pictures that may be the specimen's, and select each new result."""
        self.picker.follow()
        specimen = self.session.current
        results = specimen.results if specimen else []
        own = [layer for fusion in results for layer in fusion.layers("fused")]
        images = own + self._others(specimen)
        new = [layer for layer in own if layer not in self.fused.choices]
        named = list(zip(distinct(layer.name for layer in images), images, strict=True))
        offer(self.fused, named)
        offer(self.reference, [("none", None), *named])
        previews = [x for f in results if f.request.trial == "preview" for x in f.roles]
        if new := [layer for layer in new if layer not in previews]:
            self.fused.value = [*self.fused.value, *new]
        if self._scored not in (None, specimen):
            self.scores, self._scored, self.legend.value = [], None, ""
            self.table.hide()

    def _others(self, specimen: Specimen | None) -> list[Any]:
        """The other pictures in the viewer, and those of its size that were opened after it."""
        if specimen is None:
            return []
        shown, size = self.viewer.layers, picture_size(specimen.layers[0])
        away = [x for x in originals(self.session.layers) if x not in shown]
        images = [x for x in shown if isinstance(x, Image) and not self.session.fusion_of(x)]
        images += [x for x in away if picture_size(x) == size and not has_planes(x)]
        return [layer for layer in images if layer not in specimen.layers]

    def _reference(self, specimen: Specimen) -> Any:
        """The reference; for channel layers, the chosen layer and those above it."""
        if (first := self.reference.value) is None:
            return None
        images = list(self.fused.choices)
        count = len(specimen.layers) if specimen.across == "C" else 1
        return _image_of(specimen, specimen.stack(), images[images.index(first) :][:count])

    def _chosen(self) -> list[Any]:
        layers = [layer for layer in self.fused.choices if layer in self.fused.value]
        if not layers:
            raise FusionError("Select one or more fused layers, or press Compare methods.")
        return layers

    def _scorer(self, specimen: Specimen) -> Callable[..., dict[str, float]]:
        reference = self._reference(specimen)
        metrics = in_reading_order(self.metrics.value or safe_metrics(reference is not None))
        return lambda planes, image, progress: evaluate(
            planes, image, reference, metrics, progress=progress
        )

    def _evaluate(self) -> None:
        specimen = self.picker.specimen()
        layers, score = self._chosen(), self._scorer(specimen)

        def work(progress: Progress) -> list[Scored]:
            fused, scores = candidates(specimen, layers, _pulse(progress)), []
            for one, label, part in zip(
                fused, labels(fused), _shares(progress, len(fused)), strict=True
            ):
                values = score(one.planes, one.image, part)
                scores.append(Scored(one.name, label, values, one.corrections))
            return scores

        self.start("Scoring", work, partial(self._tabulate, specimen))

    def _compare(self) -> None:
        specimen, point = self.picker.specimen(), self.viewer.dims.point
        chosen, score = specimen.settings or FusionSettings(), self._scorer(specimen)
        ways, stack = contenders(chosen), specimen.stack()
        corner = tuple(_WARM_UP.get(letter, slice(1)) for letter in stack.axes)
        fused: list[Outcome] = []
        projections: list[LayerSpec] = []
        warned: dict[str, list[FusionWarning]] = {}

        def work(progress: Progress) -> list[Scored]:
            names, scores = [*ways, *BASELINES], []
            parts = iter(_shares(progress, 1 + 2 * len(names)))
            # A first run loads code, which would count against it. It also aligns for all.
            with gathered_warnings():
                for settings in ways.values():
                    small = replace(settings, exclude=())
                    fuse(stack[corner], axes=stack.axes, **small.keywords())
                usual = replace(next(iter(ways.values())), align=chosen.align)
                first = Request(specimen, usual, trial="comparison").fuse(point, next(parts))
            _, planes, corrections = _scored_on(specimen, first)
            request = replace(first.request, transforms=first.result.transforms)
            for name in names:
                started = time.perf_counter()
                image = make(name, request, planes, next(parts))
                seconds = time.perf_counter() - started
                values = {**score(planes, image, next(parts)), SECONDS: seconds}
                scores.append(Scored(name, name, values, corrections=corrections))
            warn(*_attributed(warned))
            return scores

        def make(name: str, request: Request, planes: Stack, progress: Progress) -> Any:
            if name in BASELINES:
                image = BASELINES[name](planes, progress)
                projections.extend(_named(name, specimen, image_specs(specimen, {}, image, "")))
                return image
            settings = replace(ways[name], align=chosen.align)
            with gathered_warnings() as warned[name]:
                fused.append(carry_out(replace(request, settings=settings), point, progress))
            _named(name, specimen, fused[-1].specs)
            return fused[-1].fusion.result.image

        def show(scores: list[Scored]) -> Iterator[None]:
            self.session.choose(specimen)
            self.session.clear_trials(specimen)
            shown, earlier = [], specimen.result
            # Hidden, so that leaving the grid shows the user's own result again.
            for spec in chain(projections, *(each.specs for each in fused[not earlier :])):
                spec.keywords["visible"] = False
            self._tabulate(specimen, scores)
            for outcome in fused:
                yield from self.session.showing(outcome)
                shown += outcome.fusion.layers("fused")
                yield
            for spec in projections:
                spec.keywords["metadata"] = _TRIAL
            shown += self.session.add_layers(projections)
            self._side_by_side(shown, len(scores))
            self.viewer.layers.selection.active = shown[0]

        self.start("Comparing", work, show)

    def _side_by_side(self, shown: list[Any], count: int) -> None:
        """Show only these layers of `count` images, each in a cell of napari's grid."""
        side_by_side(self.viewer, [[layer] for layer in shown], fit=True)
        if len(shown) > count:
            self.viewer.canvas.grid.shape = (-1, 2 * len(shown) // count)
            self.viewer.fit_to_view()
        self.say("napari's grid button goes back to one view.")

    def _map(self) -> None:
        specimen, metric = self.picker.specimen(), self.map_metric.value
        layers, reference = self._chosen(), self._reference(specimen)
        axes = "".join(letter for letter in specimen.axes if letter not in "ZS")
        colormap = "viridis" if METRICS[metric].higher_is_better else "inferno"

        def work(progress: Progress) -> list[LayerSpec]:
            fused, specs = candidates(specimen, layers, _pulse(progress)), []
            for one, part in zip(fused, _shares(progress, len(fused)), strict=True):
                local = quality_map(one.planes, one.image, metric, reference, progress=part)
                low, high = float(np.nanmin(local)), float(np.nanmax(local))
                looks = {"colormap": colormap, "contrast_limits": (low, max(high, low + 1e-6))}
                for channel, data, keywords in placed(specimen, one.region, local, axes):
                    suffix = f" channel {channel}" * (specimen.across == "C")
                    keywords |= {"name": f"{metric}: {one.name}{suffix}", "rgb": False, **looks}
                    keywords["metadata"] = _TRIAL
                    specs.append(LayerSpec(data, keywords, "image"))
            return specs

        self.start("Mapping", work, self.session.add_layers)

    def _tabulate(self, specimen: Specimen, scores: list[Scored]) -> None:
        self.scores, self._scored = scores, specimen
        show_scores(self.table, scores)
        self.legend.value = legend(scores)
        self.table.show()

    def _export(self) -> None:
        if not self.scores:
            raise FusionError("There are no scores yet. Press Evaluate first.")
        if path := self.ask_to_save("Export the scores", "scores.csv", "CSV (*.csv)"):
            export_scores(path, self.scores)
            self.say(f"Saved {path.name}.")


def _named(name: str, specimen: Specimen, specs: list[LayerSpec]) -> list[LayerSpec]:
    """Name layers for their method, so that the layer list and a narrow cell show it whole."""
    for spec in specs:
        channel = f": {specimen.channel_names[spec.channel]}" if specimen.across == "C" else ""
        spec.keywords["name"] = name + channel
    return specs


def _attributed(warned: dict[str, list[FusionWarning]]) -> Iterator[FusionWarning]:
    """The warnings of several fusions. One that not all of them gave starts with their names."""
    texts = {name: set(map(str, found)) for name, found in warned.items()}
    for warning in chain(*warned.values()):
        names = [name for name in texts if str(warning) in texts[name]]
        yield (
            warning if names == [*texts] else FusionWarning(f"{'; '.join(names)}: ", *warning.parts)
        )


def _pulse(progress: Progress) -> Progress:
    """A callback that lets work be cancelled, and leaves the bar empty."""
    return lambda *_: progress(0, 1)


def _shares(progress: Progress, count: int) -> list[Progress]:
    """Callbacks that each fill one of `count` equal parts of a bar."""

    def share(number: int) -> Progress:
        return lambda done, total: progress(number * TOTAL + done * TOTAL // total, count * TOTAL)

    return [share(number) for number in range(count)]
