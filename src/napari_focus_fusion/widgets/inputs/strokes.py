"""The Labels layer on which "this" and "not this" are painted."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.layers import Labels
from napari.utils.colormaps import CyclicLabelColormap

from ...core.base.errors import FusionError
from ...core.base.run import Progress, Run
from ...core.base.window import Window
from ...core.sparse.strokes import stroke_crops
from ...core.stack.axes import Layout
from ...core.stack.cache import PieceCache
from ...core.stack.reading import StoredStack
from .layer_input import LayerInput

MARK = "focus_fusion_strokes"
"""The metadata key by which the layer is found again. It holds the stack's shape and place."""

_BRUSH_PIXELS = 24


def strokes_layer(viewer: Any, source: LayerInput) -> Any:
    """The layer that lies on one stack of a series, or None."""
    return next((la for la in viewer.layers if la.metadata.get(MARK) == _mark(source)), None)


def new_strokes_layer(source: LayerInput, colours: Sequence[str]) -> Any:
    """An empty layer on one stack. A stroke shows in all of its channels."""
    geometry = source.geometry()
    blank = np.zeros([geometry[letter].length for letter in "ZYX"], np.uint8)
    data, keywords = geometry.place(blank, "ZYX")
    layer = Labels(
        data,
        name="this and not this",
        metadata={MARK: _mark(source)},
        colormap=CyclicLabelColormap(colors=["transparent", *colours]),
        opacity=0.35,
        **keywords,
    )
    layer.brush_size = _BRUSH_PIXELS
    return layer


def painted_crops(
    source: LayerInput, channel: int, labels: Any, progress: Progress | None
) -> tuple[list[Any], list[Any]]:
    """The examples and the counter-examples under a strokes layer's data. It reads the planes."""
    letters = source.geometry().letters[-labels.ndim :]
    kept = [letter for letter in letters if letter in "ZYX"]
    strokes = labels[tuple(slice(None) if letter in kept else 0 for letter in letters)]
    layout = Layout(source.stack.axes, source.stack.shape)
    cache = PieceCache(source.stack.cache_bytes)
    stored = StoredStack(source.stack, layout, (0,) * len(layout.stack_axes), cache)

    def read(z: int, window: Window) -> Any:
        return stored.read(z, window)[:, :, channel]

    with Run(progress=progress) as run:
        crops = stroke_crops(read, strokes.transpose([*map(kept.index, "ZYX")]), run)
    if not all(crops):
        missing = "not this" if crops[0] else "this"
        raise FusionError(f"There is no stroke of “{missing}”. Paint a few, where it is sharp.")
    return crops


def _mark(source: LayerInput) -> str:
    region = {letter: span.start for letter, span in source.region.items()}
    return f"{id(source.members[0].layer())} {source.stack.axes} {source.stack.shape} {region}"
