"""The Evaluate widget: scores, quality maps, and the methods side by side."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from napari.layers import Image

from ..core.api import fuse
from ..core.base.errors import FusionError, FusionWarning, gathered_warnings, warn
from ..core.base.run import TOTAL, Progress
from ..core.compose.base import BLENDS
from ..core.metrics import METRICS, evaluate, quality_map
from ..core.metrics.verdicts import (
    BASELINES,
    in_reading_order,
    safe_metrics,
)
from ..core.settings import METHODS, FusionSettings
from ..core.stack.stack import Stack
from .common.controls import (
    button,
    choice,
    collapsed,
    distinct,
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
from .scores import (
    SECONDS,
    Scored,
    candidates,
    export_scores,
    image_of,
    labels,
    legend,
    scored_on,
    show_scores,
)
from .specimen.canvas import side_by_side
from .specimen.layers import LayerSpec, Outcome, carry_out, image_specs, placed
from .specimen.recognition import DERIVED, has_planes, originals, picture_size
from .specimen.specimen import Request, Specimen

_TRIAL = {DERIVED: {"trial": True}}
_WARM_UP = {"Z": slice(2), "Y": slice(64), "X": slice(64), "C": slice(None), "S": slice(None)}


def contenders(chosen: FusionSettings) -> dict[str, FusionSettings]:
    """What Compare methods fuses with: each blend, any dictionary that is `chosen`, each method."""
    usual = FusionSettings(exclude=chosen.exclude, match_exposure=chosen.match_exposure)
    found = {blend: replace(usual, blend=blend) for blend in BLENDS}
    if (dictionary := getattr(chosen.method, "dictionary", None)) is not None:
        taught = replace(usual, method=chosen.method, focus_channel=chosen.focus_channel)
        found[SHELF.names.get(dictionary, "own dictionary")] = taught
    others = {name: each for name, each in METHODS.items() if each != usual.method}
    return found | {name: replace(usual, method=method) for name, method in others.items()}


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
        return image_of(specimen, specimen.stack(), images[images.index(first) :][:count])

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
            _, planes, corrections = scored_on(specimen, first)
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
