"""The Shapes layer on which lines and regions are drawn for measuring."""

from functools import cache
from typing import Any

import numpy as np
from napari.layers import Shapes

from ...core.drawing import Drawing

MARK = "focus_fusion_drawing"
"""The metadata key by which the layer is found again."""

LINE_COLOURS = ("#3fa7ff", "#ff6fb5", "#7ddc5a", "#c59bff")

_BASE_COLOUR, _REGION_COLOUR = "#2ee6d6", "#ff9f1c"
_EDGES_PER_SIDE = 250


def drawing_layer(viewer: Any) -> Any:
    """The layer, or None."""
    return next((layer for layer in viewer.layers if layer.metadata.get(MARK)), None)


@cache
def warm_shapes() -> None:
    """Let napari compile what drawing needs, which it would do on the main thread, for seconds."""
    layer = Shapes(ndim=2)
    layer.add_lines([[0, 0], [5, 5]])
    layer.add_rectangles([[0, 0], [5, 5]])


def lay_on(layer: Any, image: Any) -> None:
    """Give the layer an image's pixel grid, so that shapes stay put when that is calibrated."""
    for name, value in _grid(image).items():
        now = layer.affine.affine_matrix if name == "affine" else getattr(layer, name)
        if not np.array_equal(now, value):
            setattr(layer, name, value)


def pick_up_tool(viewer: Any, image: Any, tool: str) -> Any:
    """Let the next drag draw a "line", a "base" or a "region" on an image. Returns the layer."""
    if (layer := drawing_layer(viewer)) is None:
        layer = Shapes(
            ndim=2,
            name="measurements",
            metadata={MARK: True},
            features={"base": np.zeros(0, bool)},
            text={"string": {"constant": ""}, "color": "white", "size": 10, "anchor": "upper_left"},
            opacity=1,
            **_grid(image),
        )
        viewer.add_layer(layer)
    viewer.dims.ndisplay = 2
    viewer.layers.move(viewer.layers.index(layer), len(viewer.layers))
    viewer.layers.selection.active = layer
    layer.visible, layer.selected_data = True, set()
    layer.feature_defaults = {"base": [tool == "base"]}
    layer.current_face_color = "transparent"
    layer.current_edge_color = {"line": LINE_COLOURS[0], "base": _BASE_COLOUR}.get(
        tool, _REGION_COLOUR
    )
    layer.current_edge_width = max(image.data.shape[: image.ndim][-2:]) / _EDGES_PER_SIDE
    layer.mode = "add_line" if tool == "line" else "add_rectangle"
    return layer


def read_drawing(layer: Any, letters: str) -> Drawing:
    """The shapes of a layer, or of None, whose two axes have these `letters`."""
    if layer is None:
        return Drawing()
    order = [letters.index("Y"), letters.index("X")]
    shapes: list[Any] = [
        {"points": corners[:, order], "form": form}
        for corners, form in zip(layer.data, layer.shape_type, strict=True)
    ]
    return Drawing(*([shapes[number] for number in numbers] for numbers in _sorted(layer)))


def label_shapes(layer: Any) -> None:
    """Give each shape the name and the colour that it has in the widget."""
    lines, base, regions = _sorted(layer)
    drawing = read_drawing(layer, "YX")
    names = drawing.line_names + drawing.region_names
    colours = [LINE_COLOURS[n % len(LINE_COLOURS)] for n in range(len(lines))]
    colours += [_BASE_COLOUR] * len(base) + [_REGION_COLOUR] * len(regions)
    if order := list(np.argsort([*lines, *base, *regions])):
        layer.text.string = {"array": [names[n] for n in order], "default": ""}
        layer.edge_color = [colours[n] for n in order]
        layer.text.color = {
            "array": layer.edge_color,
            "default": "white",
        }  # Legible in brightfield.


def _sorted(layer: Any) -> tuple[list[int], list[int], list[int]]:
    """The numbers of the lines, of the base's parts, and of the other regions.

    Of several regions with no base among them, the first is the base.
    """
    lines = [n for n, kind in enumerate(layer.shape_type) if kind in ("line", "path")]
    closed = [n for n, corners in enumerate(layer.data) if n not in lines and len(corners) > 2]
    marked = layer.features.get("base", {})
    base = [n for n in closed if marked.get(n)] or closed[: len(closed) > 1]
    return lines, base, [n for n in closed if n not in base]


def _grid(image: Any) -> dict[str, Any]:
    return {
        "scale": image.scale[-2:],
        "translate": image.translate[-2:],
        "units": image.units[-2:],
        "axis_labels": image.axis_labels[-2:],
        "affine": image.affine.affine_matrix[-3:, -3:],
    }
