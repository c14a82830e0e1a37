"""Put a stack that was just opened in front of the user."""

from collections.abc import Sequence
from typing import Any

from ..kit.docking import PLUGIN
from ..kit.grid import one_view
from ..outputs.finished import ROLES


def add_stack(viewer: Any, layers: Sequence[Any]) -> None:
    """Add layers and fit the view to them.

    One of the plugin's samples gives way, with its results, unless the user has added anything.
    Its units and its Z step would otherwise disturb those of the new stack.
    """
    one_view(viewer)
    if len(viewer.layers) and all(map(_is_sample, viewer.layers)):
        viewer.layers.clear()
    for layer in layers:
        viewer.add_layer(layer)
    # napari cannot fit the view to layers that lack some of its dimensions.
    viewer.fit_to_view(layers=layers if layers[0].ndim == viewer.dims.ndim else None)


def _is_sample(layer: Any) -> bool:
    if layer not in ROLES:
        return bool(layer.source.sample and layer.source.sample[0] == PLUGIN)
    fusion = ROLES[layer].fusion
    sources = [member.layer() for member in fusion.source.members]
    return not fusion.retouch.edited and all(x is not None and _is_sample(x) for x in sources)
