"""The controls of Retouch that take a map, or the aligned planes, elsewhere."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..inputs.layer_input import LayerInput
from ..kit.controls import button, choice, collapsed, form, offer, row
from ..opening.file_layers import DERIVED
from ..outputs.aligned import save_aligned
from ..outputs.finished import ROLES, FinishedFusion
from ..outputs.request import add_layers
from ..outputs.reuse import apply_map, map_changes, save_map
from ..outputs.saving import STACK_FILES, proposed_path
from .result_picker import ResultPanel
from .stack_picker import image_layers

_MAP_FILES = "Index map (*.ome.tif);;Any file (*)"


class MapReuse:
    """A folded section. `editable` gives the panel's result, with its map ready for painting."""

    def __init__(
        self,
        panel: ResultPanel,
        editable: Callable[[], FinishedFusion],
        show_aligned: Callable[[], None],
    ) -> None:
        self._panel, self._editable = panel, editable
        self.save_button = button("Save map…", self._save)
        self.load_button = button("Load map…", self._open, "Loading can be undone.")
        self.target = choice("Apply to", "Another channel or stack of the same size.")
        self.apply_button = button("Apply", self._apply, "Compose that layer with this map.")
        self.add_aligned_button = button(
            "Add aligned stack", show_aligned, "The planes as they were fused, as a layer."
        )
        self.save_aligned_button = button("Save aligned stack…", self._save_aligned)
        aligned = (self.add_aligned_button, self.save_aligned_button)
        self.starters = [self.save_button, self.load_button, self.apply_button, *aligned]
        self.section = collapsed(
            "Reuse the map and the alignment",
            row(self.save_button, self.load_button),
            form(row(self.target, self.apply_button, label="Apply to")),
            row(*aligned),
        )

    def follow_layers(self) -> None:
        """List the layers that a map can be applied to."""
        images = [x for x in image_layers(self._panel.viewer) if DERIVED not in x.metadata]
        offer(self.target, [(layer.name, layer) for layer in reversed(images)])

    def _save(self) -> None:
        self._write("Save the index map", "_index.ome.tif", _MAP_FILES, save_map)

    def _save_aligned(self) -> None:
        self._write("Save the aligned stack", "_aligned.ome.tif", STACK_FILES, save_aligned)

    def _write(self, title: str, ending: str, kinds: str, write: Callable[..., None]) -> None:
        panel, fusion = self._panel, self._panel.required()
        if path := panel.ask_to_save(title, str(proposed_path(fusion, ending)), kinds):
            work = partial(write, fusion, path)
            panel.start("Saving", work, lambda _: panel.say(f"Saved {path.name}."))

    def _open(self) -> None:
        fusion = self._editable()
        if path := self._panel.ask_to_open("Load an index map", _MAP_FILES):
            self._panel.start(
                "Loading", lambda _: map_changes(fusion, path), partial(self._paint, fusion, path)
            )

    def _paint(self, fusion: FinishedFusion, path: Path, changes: dict[int, Any]) -> None:
        for layer in fusion.layers("index"):
            where, planes = changes[ROLES[layer].channel]
            layer.data_setitem(where, np.asarray(planes))
        self._panel.say(f"Loaded {path.name}.")

    def _apply(self) -> None:
        panel, layer = self._panel, self.target.value
        own = (fusion := panel.required()).source
        fits = layer is not None and own.across != "Z" and layer.ndim == len(own.geometry().axes)
        axes = own.layer_axes.replace("S", "") + "S" * layer.rgb if fits else None
        other = LayerInput.of([layer] if layer is not None else [], axes)
        work = partial(apply_map, fusion, panel.channel, other)
        panel.start("Composing", work, partial(add_layers, panel.viewer))
