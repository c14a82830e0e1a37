"""The Evaluate widget: scores, quality maps, and the methods side by side."""

import time
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from ...core.api import fuse
from ...core.base.errors import FusionError, FusionWarning, gathered_warnings, warn
from ...core.base.run import TOTAL, Progress
from ...core.metrics import METRICS, evaluate, quality_map
from ...core.metrics.baselines import BASELINES
from ...core.metrics.verdicts import in_reading_order, safe_metrics
from ..forms.dictionaries import SHELF
from ..forms.stack_picker import StackPicker, image_layers
from ..inputs.layer_input import LayerInput
from ..kit.controls import button, choice, collapsed, form, layer_list, note, offer, row, table
from ..kit.grid import side_by_side
from ..kit.panel import Panel
from ..kit.score_table import SECONDS, Scored, export_scores, legend, show_scores
from ..outputs.browsing import Frame
from ..outputs.finished import ROLES
from ..outputs.layers import LayerSpec, image_specs, placed
from ..outputs.request import FuseRequest, add_layers
from ..outputs.scoring import Candidate, candidates, contenders, labels

_WARM_UP = {"Z": slice(2), "Y": slice(64), "X": slice(64), "C": slice(None), "S": slice(None)}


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
