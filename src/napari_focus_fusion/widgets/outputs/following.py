"""The link that makes the fused layers follow whatever is painted on the index map."""

from functools import partial
from typing import Any

from ...core.base.run import Progress
from ...core.engine.retouch import Update
from ...core.stack.axes import Position
from ..kit.tasks import Task
from .finished import FinishedFusion


class PaintFollower:
    """Recomposes in the background after each edit. Edits made meanwhile wait for one next run.

    It works without any widget, so that a map and its image never disagree.
    """

    def __init__(self, fusion: FinishedFusion, dims: Any) -> None:
        self._fusion, self._dims = fusion, dims
        self._waiting: set[Position] = set()
        self._task: Task | None = None
        self._views = {id(layer): layer.data for layer in fusion.layers("index")}
        for layer in fusion.layers("index"):
            layer.events.labels_update.connect(self._on_brush)
            layer.events.paint.connect(self.catch_up)
            layer.events.set_data.connect(self.catch_up)  # All that undo and redo emit.
            layer.events.data.connect(self._on_new_data)

    @property
    def busy(self) -> bool:
        """Whether the image still lags behind the map."""
        return self._task is not None and self._task.active

    def catch_up(self, *_: Any) -> None:
        """Look for edits everywhere."""
        self._request(self._fusion.job.layout.positions)

    def _on_brush(self, _: Any) -> None:
        fusion = self._fusion
        channels = range(len(fusion.layers("index")))
        self._request([fusion.position(self._dims.point, channel) for channel in channels])

    def _on_new_data(self, event: Any) -> None:
        """Take an array that was assigned to the layer as one more edit."""
        layer = event.source
        view = self._views[id(layer)]
        if layer.data is not view and layer.data.shape == view.shape:
            view[...] = layer.data
            layer.data = view
            self.catch_up()

    def _request(self, positions: list[Position]) -> None:
        self._waiting.update(positions)
        if self._waiting and not self.busy:
            positions, self._waiting = sorted(self._waiting), set()
            self._task = Task(partial(self._update, positions), self._show)

    def _update(self, positions: list[Position], progress: Progress) -> Update:
        return self._fusion.retouch.update(positions, progress)

    def _show(self, update: Update) -> None:
        for kind, changed in [("fused", update.image), ("index", update.index_map)]:
            for layer in self._fusion.layers(kind) if changed else ():
                layer.refresh(thumbnail=False, extent=False, highlight=False)
        self._request([])
