"""The controls that say which layers form the specimen, and which axis is focus."""

from typing import Any

from qtpy.QtWidgets import QListWidget

from ...core.base.errors import FusionError
from ..specimen.geometry import axis_label
from ..specimen.recognition import in_order, known_letters, originals, spell_axes
from ..specimen.session import Session
from ..specimen.specimen import Specimen
from .controls import choice, layer_list, offer

_ACROSS_LAYERS = _NONE = -1
_MOST_ROWS = 3


class StackPicker:
    """Shows the layers and axes of the current specimen. Choosing others makes them a specimen."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._problem: FusionError | None = None
        self.layers = layer_list(
            "Stack", "One stack, several stacks that are its channels, or several planes."
        )
        self.focus_axis = choice("Focus axis", "The axis along which the focus changes.")
        self.channel_axis = choice(
            "Channel axis", "Channels share one decision. Any other axis is fused step by step."
        )
        self.widgets = (self.layers, self.focus_axis, self.channel_axis)
        self.layers.changed.connect(self._on_layers)
        self.focus_axis.changed.connect(self._on_axes)
        self.channel_axis.changed.connect(self._on_axes)

    @property
    def selected(self) -> list[Any]:
        """The chosen layers in the order of planes and channels: from the bottom up."""
        return in_order([x for x in self._session.viewer.layers if x in self.layers.value])

    def specimen(self) -> Specimen:
        """The current specimen, for an action that needs a stack."""
        self._session.catch_up()
        if (specimen := self._session.current) is None:
            raise self._problem or FusionError("No layer is selected. Open a stack first.")
        specimen.check()
        return specimen

    def follow(self) -> None:
        """List the layers in the viewer that may form a stack."""
        listed = originals(self._session.viewer.layers)
        offer(self.layers, [(layer.name, layer) for layer in listed])
        view: QListWidget = self.layers.native
        rows = min(max(len(listed), 1), _MOST_ROWS)
        view.setFixedHeight(rows * max(view.sizeHintForRow(0), 16) + 6)
        if (specimen := self._session.current) is not None or not listed:
            self._problem = None
            self._show(specimen, listed)

    def _show(self, specimen: Specimen | None, listed: list[Any]) -> None:
        layers, axes = (specimen.layers, specimen.layer_axes) if specimen else ((), "")
        if set(self.layers.value) != (chosen := set(layers) & set(listed)):
            with self.layers.changed.blocked():
                self.layers.value = list(chosen)
        named = [(_axis_name(layers[0], n), n) for n in range(layers[0].ndim)] if layers else []
        named = named if len(named) > 2 else []
        across = [(f"the {len(layers)} layers", _ACROSS_LAYERS)] * (len(layers) > 1)
        offer(self.focus_axis, across + named)
        offer(self.channel_axis, [("none", _NONE), *named])
        with self.focus_axis.changed.blocked(), self.channel_axis.changed.blocked():
            if named and ("Z" in axes or across):
                self.focus_axis.value = axes.find("Z")
            self.channel_axis.value = axes.find("C")
        self.channel_axis.visible = (
            specimen is not None and specimen.across != "C" and len(specimen.axes.rstrip("S")) > 3
        )

    def _on_layers(self) -> None:
        self._choose(spelt=False)

    def _on_axes(self) -> None:
        self._choose(spelt=True)

    def _choose(self, *, spelt: bool) -> None:
        layers = self.selected
        focus, channels = (
            None if box.value in (None, _NONE) else box.value
            for box in (self.focus_axis, self.channel_axis)
        )
        channels = None if len(layers) > 1 and focus is not None else channels
        try:
            axes = spell_axes(layers[0], focus, channels) if spelt and layers else None
            specimen = self._session.specimen_of(layers, axes)
        except FusionError as error:  # It is shown when a button is pressed.
            specimen, self._problem = None, error
        self._session.choose(specimen)


def _axis_name(layer: Any, dimension: int) -> str:
    name = axis_label(layer, dimension) or known_letters(layer)[dimension]
    return f"{name or f'axis {dimension - layer.ndim}'} ({layer.data.shape[dimension]} long)"
