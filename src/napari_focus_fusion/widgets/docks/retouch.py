"""The Retouch widget: paint with planes, and save, load or reuse the edited map."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from magicgui.widgets import CheckBox, RadioButtons, Slider

from ...core.base.errors import FusionError
from ..forms.result_picker import ResultPanel
from ..forms.stack_picker import image_layers
from ..inputs.layer_input import LayerInput
from ..kit.controls import button, choice, collapsed, form, note, offer, row
from ..opening.file_layers import DERIVED
from ..outputs.finished import ROLES, FinishedFusion
from ..outputs.layers import MAP_OPACITY
from ..outputs.request import add_layers
from ..outputs.reuse import apply_map, map_changes, save_map
from ..outputs.saving import file_name
from ..outputs.view import go_to_plane, plane_in_view, reveal

FUSED, PLANE = "result", "source plane"

_MAP_FILES = "Index map (*.ome.tif);;Any file (*)"
_TOOLS = {
    "paint": ("Paint", "Brush the chosen plane into the result."),
    "fill": ("Fill", "Give a whole region of the map to the chosen plane."),
    "erase": ("Restore", "Brush the automatic choice back in."),
    "pan_zoom": ("Move", "Pan and zoom. Holding Space does so too."),
}


class RetouchWidget(ResultPanel):
    """Drives napari's own label tools on a result's index map."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.looking_at = RadioButtons(
            label="Look at", choices=(FUSED, PLANE), orientation="horizontal"
        )
        self.looking_at.value = FUSED
        self.plane = Slider(label="Plane", min=0, max=1, tooltip="The plane that is painted.")
        self.from_view = CheckBox(
            text="Paint from the plane in view",
            value=True,
            tooltip="Tie the brush to the Z slider, or to the topmost visible plane.",
        )
        self.brush = Slider(label="Brush", min=1, max=400, value=30, tooltip="Width in pixels.")
        self.show_map = CheckBox(text="Colour the map", tooltip="Tint each pixel by its plane.")
        self.tools = {
            mode: button(text, partial(self._use, mode), tooltip)
            for mode, (text, tooltip) in _TOOLS.items()
        }
        self.undo_button = button("Undo", partial(self._step, "undo"))
        self.redo_button = button("Redo", partial(self._step, "redo"))
        self.save_button = button("Save map…", self._save)
        self.load_button = button("Load map…", self._open, "Loading can be undone.")
        self.target = choice("Apply to", "Another channel or stack of the same size.")
        self.apply_button = button("Apply", self._apply, "Compose that layer with this map.")
        self.looking_at.changed.connect(self._on_looking_at)
        self.plane.changed.connect(self._on_plane)
        self.from_view.changed.connect(self._follow_view)
        self.brush.changed.connect(self._set_up_layers)
        self.show_map.changed.connect(self._set_up_layers)
        self.viewer.dims.events.point.connect(self._follow_view)
        self.viewer.layers.events.connect(self._on_layer_event)
        reuse = form(row(self.target, self.apply_button, label="Apply to"))
        self.lay_out(
            [
                note("Find the plane where a detail is sharp, then paint over the detail."),
                form(self.result, self.looking_at, self.plane, self.brush, label_width=8),
                self.from_view,
                self.show_map,
                row(*self.tools.values()),
                row(self.undo_button, self.redo_button),
                collapsed("Reuse the map", row(self.save_button, self.load_button), reuse),
            ],
            starters=[self.save_button, self.load_button, self.apply_button],
        )

    def on_close(self) -> None:
        """Stop listening to the viewer. The image still follows the map."""
        self.viewer.dims.events.point.disconnect(self._follow_view)
        self.viewer.layers.events.disconnect(self._on_layer_event)

    def follow_layers(self) -> None:
        """Also list the layers that a map can be applied to."""
        super().follow_layers()
        images = [layer for layer in image_layers(self.viewer) if DERIVED not in layer.metadata]
        offer(self.target, [(layer.name, layer) for layer in reversed(images)])

    def on_result(self) -> None:
        """Fit the controls to the result."""
        if self.fusion is not None:
            with self.plane.changed.blocked():
                self.plane.max = self.fusion.job.layout.depth - 1
            self._follow_visibility()
            self._follow_view()

    def _editable(self) -> FinishedFusion:
        fusion = self.required()
        if fusion.series is not None:
            raise FusionError(
                "A series that is fused as you browse cannot be retouched. In Fuse, set Time "
                "points to 'only the one in view' or to 'fuse all now'."
            )
        if not self.layers("index"):
            raise FusionError("This result's index map was deleted. Fuse the stack again.")
        return fusion

    def _map_layer(self) -> Any:
        """The index map; of several, that of the selected layer's channel."""
        self._editable()
        maps = self.layers("index")
        return next((layer for layer in maps if ROLES[layer].channel == self.channel), maps[0])

    def _use(self, mode: str) -> None:
        layer = self._map_layer()
        _show(layer)
        self.viewer.dims.ndisplay = 2
        self.viewer.layers.selection.active = layer
        self._set_up_layers()
        layer.mode = mode

    def _set_up_layers(self) -> None:
        for layer in self.layers("index"):
            layer.selected_label = self.plane.value
            layer.brush_size = self.brush.value
            layer.opacity = MAP_OPACITY * self.show_map.value
            if self.show_map.value:
                _show(layer)

    def _step(self, direction: str) -> None:
        getattr(self._map_layer(), direction)()
        self.required().follower.catch_up()  # A hidden layer tells nobody.

    def _on_looking_at(self) -> None:
        if self.fusion is not None:
            reveal(self.viewer, self.fusion, source=self.looking_at.value == PLANE)

    def _on_plane(self) -> None:
        for layer in self.layers("index"):
            layer.selected_label = self.plane.value
        if self.fusion is not None and self.from_view.value:
            with self.viewer.layers.events.blocker(self._on_layer_event):
                go_to_plane(self.viewer, self.fusion.source, self.plane.value)

    def _on_layer_event(self, event: Any) -> None:
        if event.type == "visible":
            self._follow_visibility()
            self._follow_view()
        elif event.type == "brush_size":  # napari's own slider and keys
            if (active := self.viewer.layers.selection.active) in self.layers("index"):
                with self.brush.changed.blocked():
                    self.brush.value = int(min(active.brush_size, self.brush.max))
        elif event.type == "selected_label":  # napari's colour picker and label control
            active = self.viewer.layers.selection.active
            if active in self.layers("index") and active.selected_label <= self.plane.max:
                self.plane.value = active.selected_label

    def _follow_visibility(self) -> None:
        if fused := self.layers("fused"):
            with self.looking_at.changed.blocked():
                self.looking_at.value = FUSED if any(layer.visible for layer in fused) else PLANE

    def _follow_view(self, *_: Any) -> None:
        if self.fusion is None or not self.from_view.value:
            return
        if (plane := plane_in_view(self.viewer, self.fusion.source)) is not None:
            with self.plane.changed.blocked():
                self.plane.value = plane
            for layer in self.layers("index"):
                layer.selected_label = plane

    def _save(self) -> None:
        fusion = self.required()
        name = file_name(fusion.source.name, "_index.ome.tif")
        if path := self.ask_to_save("Save the index map", name, _MAP_FILES):
            self.start(
                "Saving", partial(save_map, fusion, path), lambda _: self.say(f"Saved {path.name}.")
            )

    def _open(self) -> None:
        fusion = self._editable()
        if path := self.ask_to_open("Load an index map", _MAP_FILES):
            self.start(
                "Loading", lambda _: map_changes(fusion, path), partial(self._paint, fusion, path)
            )

    def _paint(self, fusion: FinishedFusion, path: Path, changes: dict[int, Any]) -> None:
        for layer in fusion.layers("index"):
            _show(layer)  # napari cannot paint into a layer that it has never shown.
            where, planes = changes[ROLES[layer].channel]
            layer.data_setitem(where, np.asarray(planes))
        self._set_up_layers()
        self.say(f"Loaded {path.name}.")

    def _apply(self) -> None:
        fusion, layer = self.required(), self.target.value
        own = fusion.source
        fits = layer is not None and own.across != "Z" and layer.ndim == len(own.geometry().axes)
        axes = own.layer_axes.replace("S", "") + "S" * layer.rgb if fits else None
        other = LayerInput.of([layer] if layer is not None else [], axes)
        work = partial(apply_map, fusion, self.channel, other)
        self.start("Composing", work, partial(add_layers, self.viewer))


def _show(layer: Any) -> None:
    if not layer.visible:  # Showing a layer again would make napari drop its tool.
        layer.visible = True
