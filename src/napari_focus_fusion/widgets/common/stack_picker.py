"""The controls that say which layers form the stack, and which axis is focus."""

from typing import Any

from napari.layers import Image
from psygnal import Signal

from ...io.naming.order import is_text_order, natural_order
from ..specimen.geometry import axis_label
from ..specimen.reader import DERIVED
from ..specimen.recognition import guess_axes, guess_stack, known_letters, remember_file, spell_axes
from ..specimen.specimen import LayerInput
from .controls import choice, layer_list, offer

_ACROSS_LAYERS = -1
_NONE = -1


def image_layers(viewer: Any) -> list[Any]:
    """The viewer's Image layers, from the bottom up."""
    return [layer for layer in viewer.layers if isinstance(layer, Image)]


class StackPicker:
    """A layer list with the focus and channel axes by name. It guesses until the user chooses."""

    changed = Signal()

    def __init__(self, viewer: Any) -> None:
        self._viewer = viewer
        self._by_hand = False
        self._described: list[Any] = []
        self.layers = layer_list(
            "Stack", "One stack, several stacks that are its channels, or several planes."
        )
        self.focus_axis = choice("Focus axis", "The axis along which the focus changes.")
        self.channel_axis = choice(
            "Channel axis", "Channels share one decision. Any other axis is fused step by step."
        )
        self.widgets = (self.layers, self.focus_axis, self.channel_axis)
        self.layers.changed.connect(self._on_choice)
        self.focus_axis.changed.connect(self._on_axis)
        self.channel_axis.changed.connect(self._on_axis)

    @property
    def selected(self) -> list[Any]:
        """The chosen layers in the order of planes and channels: from the bottom up.

        Files that were dropped in the order 1, 10, 2 are taken by their numbers.
        """
        chosen = self.layers.value
        layers = [layer for layer in self._viewer.layers if layer in chosen]
        names = [layer.name for layer in layers]
        return [layers[n] for n in natural_order(names)] if is_text_order(names) else layers

    def guess_again(self) -> None:
        """Let the next change of the layer list overrule a choice made by hand."""
        self._by_hand = False

    def source(self) -> LayerInput:
        """The chosen layers as the input of a fusion."""
        if not (layers := self.selected):
            return LayerInput.of(layers)
        focus, channels = (
            None if box.value in (None, _NONE) else box.value
            for box in (self.focus_axis, self.channel_axis)
        )
        if len(layers) > 1 and focus is not None:
            channels = None
        return LayerInput.of(layers, spell_axes(layers[0], focus, channels))

    def follow_layers(self) -> None:
        """List the viewer's Image layers. Results come last, because they are rarely meant."""
        images = image_layers(self._viewer)
        originals = [layer for layer in images if DERIVED not in layer.metadata]
        for layer in originals:
            remember_file(layer)
        listed = originals + [layer for layer in images if layer not in originals]
        offer(self.layers, [(layer.name, layer) for layer in listed])
        self._by_hand &= bool(self.layers.value)
        if not self._by_hand:
            with self.layers.changed.blocked():
                self.layers.value = guess_stack(originals)
        self._describe()

    def _on_choice(self) -> None:
        self._by_hand = True
        self._describe()

    def _describe(self) -> None:
        layers = self.selected
        described = [(id(layer), layer.data.shape) for layer in layers]
        if described == self._described and layers:
            return
        self._described = described
        first = layers[0] if layers else None
        named = [(_axis_name(first, n), n) for n in range(first.ndim)] if first is not None else []
        named = named if len(named) > 2 else []
        across = [(f"the {len(layers)} layers", _ACROSS_LAYERS)] * (len(layers) > 1)
        offer(self.focus_axis, across + named)
        offer(self.channel_axis, [("none", _NONE), *named])
        if named:
            guess = guess_axes(layers)
            with self.focus_axis.changed.blocked(), self.channel_axis.changed.blocked():
                if "Z" in guess or across:
                    self.focus_axis.value = guess.find("Z")
                self.channel_axis.value = guess.find("C")
        self._on_axis()

    def _on_axis(self) -> None:
        layers = self.selected
        planes_are_layers = self.focus_axis.value == _ACROSS_LAYERS
        room = layers[0].ndim - 3 + planes_are_layers if layers else 0
        self.channel_axis.visible = room > 0 and (planes_are_layers or len(layers) == 1)
        self.changed.emit()


def _axis_name(layer: Any, dimension: int) -> str:
    name = axis_label(layer, dimension) or known_letters(layer)[dimension]
    return f"{name or f'axis {dimension - layer.ndim}'} ({layer.data.shape[dimension]} long)"
