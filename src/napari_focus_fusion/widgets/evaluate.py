"""The Evaluate widget: scores, quality maps, and the methods side by side."""

import textwrap
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from magicgui.widgets import Table
from qtpy.QtGui import QFont

from ..core.api import fuse
from ..core.base.errors import FusionError, FusionWarning, gathered_warnings, warn
from ..core.base.run import TOTAL, Progress
from ..core.compose.base import BLENDS
from ..core.differences import differences
from ..core.engine.aligned import AlignedStack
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
from ..io.record import warn_if_aligned
from ..io.writing import write_csv
from .common.controls import (
    button,
    choice,
    collapsed,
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
from .common.stack_picker import StackPicker, image_layers
from .specimen.canvas import side_by_side
from .specimen.layers import LayerSpec, image_specs, placed
from .specimen.reader import DERIVED, ORIGIN
from .specimen.session import Frame, FuseRequest, add_layers
from .specimen.specimen import ROLES, FinishedFusion, LayerInput, LayerStack, full_resolution

SECONDS = "seconds"

_LABEL_LETTERS = 22

_WARM_UP = {"Z": slice(2), "Y": slice(64), "X": slice(64), "C": slice(None), "S": slice(None)}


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
    image = _image_of(source, layers)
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


def _image_of(source: LayerInput, layers: Sequence[Any]) -> Any:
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


class Scored(NamedTuple):
    """An image's scores, by metric.

    Attributes
    ----------
    name, label
        Its layer's name, and what tells it from the others.
    caveat
        Why its scores cannot be compared with the others', if they cannot.
    corrections
        What was done to the planes that it was scored against. Only images that agree compete.
    """

    name: str
    label: str
    values: dict[str, float]
    caveat: str = ""
    corrections: tuple[object, ...] = ()

    @property
    def verdict(self) -> str:
        """The scores in a few words."""
        return self.caveat or verdict(self.values)


def show_scores(table: Table, images: list[Scored]) -> None:
    """A row for each image, with a verdict under its label. Bold marks a trustworthy best."""
    names = list(images[0].values)
    cells = [[_number(name, image.values[name]) for name in names] for image in images]
    rows = [
        (_row_header(image), f"{image.name}: {image.verdict}".removesuffix(": "))
        for image in images
    ]
    fill_table(table, cells, rows, [_column_header(name) for name in names])
    bold, fair = QFont(), {n: image for n, image in enumerate(images) if not image.caveat}
    bold.setBold(True)
    for corrections in {image.corrections for image in fair.values()}:
        rivals = [n for n, image in fair.items() if image.corrections == corrections]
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
        self.picker = StackPicker(self.viewer)
        self.picker.layers.label = "Sources"
        self.fused = layer_list("Fused", "The results to score.")
        self.reference = choice("Reference", "The true all-in-focus image, if it is known.")
        for chooser in (self.picker.layers, self.fused):
            chooser.native.setFixedHeight(56)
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
            "Each method and blend, and the last dictionary from Train, beside "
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

    def follow_layers(self) -> None:
        """List the layers, and select each new result."""
        self.picker.follow_layers()
        images = [
            layer
            for layer in image_layers(self.viewer)
            if layer not in ROLES or ROLES[layer].kind == "fused"
        ]
        images.sort(key=lambda layer: layer not in ROLES)
        new = [layer for layer in images if layer not in self.fused.choices]
        offer(self.fused, [(layer.name, layer) for layer in images])
        offer(self.reference, [("none", None), *((layer.name, layer) for layer in images)])
        results = [layer for layer in new if layer in ROLES and not ROLES[layer].fusion.preview]
        self.fused.value = [*self.fused.value, *results]

    def _reference(self, source: LayerInput) -> Any:
        """The reference; for channel layers, the chosen layer and those above it."""
        if (first := self.reference.value) is None:
            return None
        images = image_layers(self.viewer)
        count = len(source.members) if source.across == "C" else 1
        return candidates(source, images[images.index(first) :][:count])[0].image

    def _candidates(self, source: LayerInput) -> list[Candidate]:
        layers = [layer for layer in self.viewer.layers if layer in self.fused.value]
        if not layers:
            raise FusionError("Select one or more fused layers, or press Compare methods.")
        return candidates(source, layers)

    def _scorer(self, source: LayerInput) -> Callable[..., dict[str, float]]:
        reference = self._reference(source)
        metrics = in_reading_order(self.metrics.value or safe_metrics(reference is not None))
        return lambda planes, image, progress: evaluate(
            planes, image, reference, metrics, progress=progress
        )

    def _evaluate(self) -> None:
        source = self.picker.source()
        fused, score = self._candidates(source), self._scorer(source)

        def work(progress: Progress) -> list[Scored]:
            scores = []
            for one, label, part in zip(
                fused, labels(fused), _shares(progress, len(fused)), strict=True
            ):
                caveat = "aligned: no verdict" if one.warn_if_unfair() else ""
                values = score(one.planes, one.image, part)
                scores.append(Scored(one.name, label, values, caveat, one.corrections))
            return scores

        self.start("Scoring", work, self._tabulate)

    def _compare(self) -> None:
        source, point = self.picker.source(), self.viewer.dims.point
        stack, score = source.stack, self._scorer(source)
        ways = contenders(SHELF.chosen_settings(len(source.channel_names)))
        requests = {name: FuseRequest(source, settings) for name, settings in ways.items()}
        corner = tuple(_WARM_UP.get(letter, slice(1)) for letter in stack.axes)
        frames: dict[str, Frame] = {}
        projections: list[LayerSpec] = []
        doubts: dict[str, list[FusionWarning]] = {}

        def make(name: str, progress: Progress) -> Any:
            if name in BASELINES:
                image = BASELINES[name](stack, progress)
                projections.extend(_named(name, image_specs(source, image, "projected")))
                return image
            with gathered_warnings() as doubts[name]:
                frames[name] = fusion, specs = requests[name].compute(point, progress)
            _named(name, specs)
            return fusion.result.image

        def work(progress: Progress) -> list[Scored]:
            # A first run loads code, which would count against it.
            with gathered_warnings():
                for request in requests.values():
                    fuse(stack[corner], axes=stack.axes, **request.settings.keywords())
            names, scores = [*requests, *BASELINES], []
            parts = iter(_shares(progress, 2 * len(names)))
            for name in names:
                started = time.perf_counter()
                image = make(name, next(parts))
                seconds = time.perf_counter() - started
                values = score(stack, image, next(parts))
                scores.append(Scored(name, name, {**values, SECONDS: seconds}))
            warn(*_attributed(doubts))
            return scores

        def show(scores: list[Scored]) -> Iterator[None]:
            self._tabulate(scores)
            shown = []
            for name, frame in frames.items():
                yield from requests[name].showing(self.viewer, frame)
                shown += frame[0].layers("fused")
            for spec in projections:
                yield
                shown += add_layers(self.viewer, [spec])
            self._side_by_side(shown, len(scores))

        self.start("Comparing", work, show)

    def _side_by_side(self, shown: list[Any], count: int) -> None:
        """Show only these layers of `count` images, each in a cell of napari's grid."""
        side_by_side(self.viewer, [[layer] for layer in shown], fit=True)
        if len(shown) > count:
            self.viewer.canvas.grid.shape = (-1, 2 * len(shown) // count)
            self.viewer.fit_to_view()
        self.say("napari's grid button goes back to one view.")

    def _map(self) -> None:
        source, metric = self.picker.source(), self.map_metric.value
        fused, reference = self._candidates(source), self._reference(source)
        axes = "".join(letter for letter in source.stack.axes if letter not in "ZS")
        colormap = "viridis" if METRICS[metric].higher_is_better else "inferno"

        def work(progress: Progress) -> list[LayerSpec]:
            specs = []
            for one, part in zip(fused, _shares(progress, len(fused)), strict=True):
                one.warn_if_unfair()
                local = quality_map(one.planes, one.image, metric, reference, progress=part)
                low, high = float(np.nanmin(local)), float(np.nanmax(local))
                looks = {"colormap": colormap, "contrast_limits": (low, max(high, low + 1e-6))}
                for channel, data, keywords in placed(one.source, local, axes):
                    suffix = f" channel {channel}" * (source.across == "C")
                    keywords |= {"name": f"{one.name} {metric}{suffix}", "rgb": False, **looks}
                    specs.append(LayerSpec(data, keywords, "image"))
            return specs

        self.start("Mapping", work, lambda specs: add_layers(self.viewer, specs))

    def _tabulate(self, scores: list[Scored]) -> None:
        self.scores = scores
        show_scores(self.table, scores)
        self.legend.value = legend(scores)
        self.table.show()

    def _export(self) -> None:
        if not self.scores:
            raise FusionError("There are no scores yet. Press Evaluate first.")
        if path := self.ask_to_save("Export the scores", "scores.csv", "CSV (*.csv)"):
            export_scores(path, self.scores)
            self.say(f"Saved {path.name}.")


def _named(name: str, specs: list[LayerSpec]) -> list[LayerSpec]:
    """Put a name in front of the layers' own, where a narrow cell of the grid still shows it."""
    for spec in specs:
        spec.keywords["name"] = f"{name}: {spec.keywords['name']}"
    return specs


def _attributed(doubts: dict[str, list[FusionWarning]]) -> Iterator[FusionWarning]:
    """The warnings of several fusions. One that not all of them gave starts with their names."""
    texts = {name: set(map(str, found)) for name, found in doubts.items()}
    for doubt in chain(*doubts.values()):
        names = [name for name in texts if str(doubt) in texts[name]]
        yield doubt if names == [*texts] else FusionWarning(f"{'; '.join(names)}: ", *doubt.parts)


def _shares(progress: Progress, count: int) -> list[Progress]:
    """Callbacks that each fill one of `count` equal parts of a bar."""

    def share(number: int) -> Progress:
        return lambda done, total: progress(number * TOTAL + done * TOTAL // total, count * TOTAL)

    return [share(number) for number in range(count)]
