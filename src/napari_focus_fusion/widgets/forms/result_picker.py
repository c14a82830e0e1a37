"""The base of the widgets that work on a finished fusion."""

from collections.abc import Iterable, Sequence
from typing import Any

from magicgui.widgets import Widget

from ...core.base.errors import FusionError
from ..kit.controls import choice, offer
from ..kit.grid import one_view
from ..kit.panel import Panel
from ..outputs.finished import ROLES, FinishedFusion, fusions_in
from .reopening import ReopenOffer


class ResultPanel(Panel):
    """A panel with a drop-down of results, which jumps to each new one."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.result = choice("Result", "A result of the Fuse widget or of fuse_layer.")
        self._shown: FinishedFusion | None = None
        self.offer = ReopenOffer(self)
        self.result.changed.connect(self._notice)

    def lay_out(
        self, body: Iterable[Any], footer: Iterable[Widget] = (), starters: Sequence[Widget] = ()
    ) -> None:
        """Lead with the offer to go on with a saved result."""
        super().lay_out([self.offer.button, *body], footer, starters)

    @property
    def fusion(self) -> FinishedFusion | None:
        """The chosen result."""
        layer = self.result.value
        return ROLES[layer].fusion if layer is not None else None

    @property
    def channel(self) -> int:
        """The channel of the selected layer, which matters if each has a map of its own."""
        active = self.viewer.layers.selection.active
        return ROLES[active].channel if active in self.layers("") else 0

    def required(self) -> FinishedFusion:
        """The chosen result, for an action that needs one."""
        if (fusion := self.fusion) is None:
            raise FusionError(
                "There is no result yet. Fuse a stack first, or open a saved result in Fuse."
            )
        return fusion

    def follow_layers(self) -> None:
        """List each result by its fused layer."""
        known = {ROLES[layer].fusion for layer in self.result.choices}
        layers = [
            (fusion.layers_in(self.viewer, "fused") or fusion.layers_in(self.viewer))[0]
            for fusion in fusions_in(self.viewer)
        ]
        offer(self.result, [(layer.name, layer) for layer in reversed(layers)])
        with self.result.changed.blocked():
            for layer in layers:
                if ROLES[layer].fusion not in known:
                    self.result.value = layer
        self._notice()
        self.offer.follow_layers()

    def on_show(self) -> None:
        """Leave the view of a result beside its maps, in which nothing can be drawn.

        With no result to work on, go on with a saved one that is open as a plain image.
        """
        one_view(self.viewer)
        if self.fusion is None:
            self.offer.accept(once=True)

    def on_result(self) -> None:
        """Show another result, or none."""

    def layers(self, kind: str) -> list[Any]:
        """The chosen result's layers of one kind that are in the viewer."""
        return self.fusion.layers_in(self.viewer, kind) if self.fusion else []

    def _notice(self) -> None:
        if self.fusion is not self._shown:
            self._shown = self.fusion
            self.on_result()
