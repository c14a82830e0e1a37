"""The controls with which a dictionary is taught by painting."""

from functools import partial
from typing import Any

from magicgui.widgets import LineEdit

from ...core.base.errors import FusionError
from ...core.sparse.strokes import NOT_THIS, THIS
from ..inputs.file_metadata import adopt_file_calibration
from ..inputs.layer_input import LayerInput
from ..inputs.strokes import MARK, new_strokes_layer, strokes_layer
from ..kit.controls import button, choice, form, offer, row
from ..kit.grid import one_view
from ..kit.panel import Panel
from ..outputs.browsing import point_in_view
from ..outputs.finished import relatives
from ..outputs.view import go_to_plane, reveal
from ..views.pixmaps import NOT_THIS_COLOUR, THIS_COLOUR
from .stack_picker import StackPicker

_TOOLS = {
    "this": (THIS, THIS_COLOUR, "Paint the layer that you want, in planes where it is sharp."),
    "not this": (NOT_THIS, NOT_THIS_COLOUR, "Paint what is in its way, where that is sharp."),
    "erase": (0, "", "Rub strokes out."),
}


class TeachingForm:
    """A stack, a channel, brushes and a name."""

    def __init__(self, panel: Panel) -> None:
        self._panel, self._viewer = panel, panel.viewer
        self._painted: LayerInput | None = None
        self.picker = StackPicker(self._viewer)
        self.picker.layers.native.setFixedHeight(54)
        self.channel = choice("Channel", "The channel in which the two layers differ most.")
        self.name = LineEdit(label="Name", tooltip="What the dictionary is called in Fuse.")
        self.tools = {
            name: button(name.capitalize(), partial(self._pick_up, label), tooltip)
            for name, (label, _, tooltip) in _TOOLS.items()
        }
        for name, (_, colour, _) in _TOOLS.items():
            self.tools[name].native.setStyleSheet(f"border-bottom: 3px solid {colour or 'grey'}")
        brushes = row(*self.tools.values(), label="Paint")
        self.widget = form(*self.picker.widgets, self.channel, brushes, self.name)
        self.picker.changed.connect(self._on_source)
        self._viewer.dims.events.point.connect(self._on_move)

    def close(self) -> None:
        """Stop following the sliders."""
        self._viewer.dims.events.point.disconnect(self._on_move)

    def source(self) -> LayerInput:
        """The chosen stack; of a series, the one in view."""
        source = self.picker.source()
        return source.cropped(point_in_view(source, self._viewer.dims.point))

    def strokes(self) -> Any:
        """The layer of strokes on `source`, or None if the viewer has no strokes at all."""
        if not any(MARK in layer.metadata for layer in self._viewer.layers):
            return None
        if (layer := strokes_layer(self._viewer, self.source())) is None:
            raise FusionError(
                "The strokes lie on another stack or time point. Go back to it, paint here, or "
                "delete their layer."
            )
        return layer

    def title(self) -> str:
        """The name that was typed, or else the proposed one."""
        return self.name.value.strip() or self.name.native.placeholderText()

    def _on_source(self) -> None:
        try:
            source = self.picker.source()
        except FusionError:  # Pressing a button will say what is wrong.
            self.channel.hide()
            return
        names = source.channel_names or ("channel",)
        offer(self.channel, [(f"{name} [{n}]", n) for n, name in enumerate(names)])
        self.channel.visible = len(names) > 1
        self.name.native.setPlaceholderText(f"taught on {source.name}")

    def _pick_up(self, label: int) -> None:
        viewer, layers = self._viewer, self._viewer.layers
        self.source()  # Refuse bad input before any layer is touched.
        adopt_file_calibration(viewer, self.picker.selected)
        self._painted = source = self.source()
        one_view(viewer)
        for fusion in relatives(viewer, source):
            reveal(viewer, fusion, source=True)
        if (layer := strokes_layer(viewer, source)) is None:
            layer = viewer.add_layer(new_strokes_layer(source, (THIS_COLOUR, NOT_THIS_COLOUR)))
        viewer.dims.ndisplay = 2
        layers.move(layers.index(layer), len(layers))
        layers.selection.active, layer.visible = layer, True
        layer.selected_label = label or layer.selected_label
        layer.mode = "paint" if label else "erase"
        self._on_move()
        self._panel.say("Move the Z slider to where it is sharp, and brush over it.")

    def _on_move(self, *_: Any) -> None:
        """Planes that are layers have no slider, so they follow that of the strokes."""
        source, viewer = self._painted, self._viewer
        if source is None or source.across != "Z":
            return
        if (layer := strokes_layer(viewer, source)) is not None and layer.visible:
            go_to_plane(viewer, source, source.geometry().nearest(viewer.dims.point)["Z"])
