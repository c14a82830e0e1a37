"""The Shapes layer that shows a specimen's drawing, and on which the user changes it."""

import math
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from napari.layers import Shapes

from ...core.drawing import OPEN_FORMS, Drawing, Shape
from ...io.exports.figure import BASE_COLOUR, LINE_COLOURS, REGION_COLOUR, shape_colours
from .geometry import lay
from .specimen import Specimen

TOOL_COLOURS = {"line": LINE_COLOURS[0], "base": BASE_COLOUR, "region": REGION_COLOUR}

_EDGES_PER_SIDE = 250
_SHOWN = "focus_fusion_drawing"
_NEW_SHAPE = {"base": False, "name": "", "first cursor": math.nan, "second cursor": math.nan}


@cache
def warm_shapes() -> None:
    """Let napari compile what drawing needs, which it would do on the main thread, for seconds."""
    layer = Shapes(ndim=2)
    layer.add_lines([[0, 0], [5, 5]])
    layer.add_rectangles([[0, 0], [5, 5]])


def drawn_on(specimen: Specimen) -> Any:
    """What has the `drawing` and its `geometry`: the result in hand, or else the bare stack."""
    return specimen.result or specimen


def show_drawing(session: Any, specimen: Specimen, *, even_empty: bool = False) -> Any:
    """Bring the layer up to date with the drawing, and return it, or None if none is needed."""
    geometry, drawing = drawn_on(specimen).geometry(), drawn_on(specimen).drawing
    if (layer := specimen.annotations.get("drawing")) is None:
        if not (drawing.shapes or even_empty):
            return None
        layer = Shapes(
            ndim=2,
            name="measurements",
            features={name: np.array([value])[:0] for name, value in _NEW_SHAPE.items()},
            text={"string": {"constant": ""}, "color": "white", "size": 10, "anchor": "upper_left"},
            opacity=1,
            **geometry.keywords(2),
        )
        layer.current_face_color, layer.current_edge_color = "transparent", REGION_COLOUR
        layer.current_edge_width = _edge_width(geometry)
        layer.metadata[_SHOWN] = (_roles(Drawing()),) * 2
        layer.events.set_data.connect(partial(_on_edit, specimen))  # All that a drag emits.
        layer.events.data.connect(partial(_on_edit, specimen))
        session.annotate(specimen, "drawing", layer)
    keywords = geometry.keywords(2)
    if not all(np.array_equal(getattr(layer, k), keywords[k]) for k in ("scale", "translate")):
        lay(layer, keywords)
    if _roles(drawing) != layer.metadata[_SHOWN][0] and (drawing.shapes or layer.nshapes):
        _write(layer, drawing, geometry)
    return layer


def pick_up_tool(session: Any, specimen: Specimen, tool: str) -> None:
    """Let the next drag draw a "line", a "base" or a "region"."""
    layer, viewer = show_drawing(session, specimen, even_empty=True), session.viewer
    viewer.dims.ndisplay = 2
    viewer.layers.move(viewer.layers.index(layer), len(viewer.layers))
    viewer.layers.selection.active = layer
    layer.visible, layer.selected_data = True, set()
    layer.features = layer.features[: layer.nshapes]  # Emptying a layer leaves them behind.
    layer.feature_defaults = _NEW_SHAPE | {"base": tool == "base"}
    layer.current_edge_color = TOOL_COLOURS[tool]
    layer.mode = "add_line" if tool == "line" else "add_rectangle"


def selected_shape(specimen: Specimen) -> int | None:
    """The number among the drawing's `shapes` of the one shape that is selected, if there is."""
    layer = specimen.annotations.get("drawing")
    chosen, order = (list(layer.selected_data), _order(layer)) if layer else ([], [])
    return order.index(chosen[0]) if len(chosen) == 1 and chosen[0] in order else None


def label_shapes(layer: Any, drawing: Drawing) -> None:
    """Give each shape the name and the colour that it has in the widget and in figures."""
    names, colours = [""] * layer.nshapes, [REGION_COLOUR] * layer.nshapes
    labels = drawing.line_names + drawing.region_names
    for number, name, colour in zip(_order(layer), labels, shape_colours(drawing), strict=False):
        names[number], colours[number] = name, colour
    if names:
        layer.text.string = {"array": names, "default": ""}
        layer.edge_color = colours
        layer.text.color = {"array": layer.edge_color, "default": "white"}  # for brightfield


def _on_edit(specimen: Specimen, event: Any) -> None:
    """Give the specimen what was drawn. A layer that was not edited has only rounded it."""
    layer, owner = event.source, drawn_on(specimen)
    if layer.metadata[_SHOWN] is None or layer.nshapes not in (0, len(layer.features)):
        return
    found = _read(layer, owner.geometry())
    if found != layer.metadata[_SHOWN][1]:
        layer.metadata[_SHOWN] = found, found
        owner.drawing = replace(owner.drawing, lines=found[0], base=found[1], regions=found[2])


def _read(layer: Any, geometry: Any) -> tuple[tuple[Shape, ...], ...]:
    features = layer.features.to_dict("records")

    def shape(number: int) -> Any:
        form, own = layer.shape_type[number], _NEW_SHAPE | features[number]
        cursors = own["first cursor"], own["second cursor"]
        return {
            "points": layer.data[number][:, _axes(geometry)],
            "form": form,
            "name": own["name"] if isinstance(own["name"], str) else "",
            "cursors": cursors if form in OPEN_FORMS and np.isfinite(cursors).all() else None,
        }

    lines, base, regions = (tuple(map(shape, numbers)) for numbers in _sorted(layer))
    return _roles(Drawing(lines, base, regions))


def _write(layer: Any, drawing: Drawing, geometry: Any) -> None:
    """A new name or cursor leaves the shapes as they are, and so selected."""
    before, shapes = sum(layer.metadata[_SHOWN][0], ()), drawing.shapes
    layer.metadata[_SHOWN], order = None, _order(layer)
    if [s.points for s in before] != [s.points for s in shapes] or len(order) != layer.nshapes:
        layer.selected_data, layer.data, order = set(), [], list(range(len(shapes)))
        layer.add(
            [np.array(shape.points)[:, _axes(geometry)] for shape in shapes],
            shape_type=[shape.form for shape in shapes],
            edge_width=_edge_width(geometry),
            face_color="transparent",
        )
    rows = [
        (0 <= n - len(drawing.lines) < len(drawing.base), s.name, *(s.cursors or [math.nan] * 2))
        for n, s in enumerate(shapes)
    ]
    if rows:
        columns = zip(*(rows[n] for n in np.argsort(order)), strict=True)
        layer.features = dict(zip(_NEW_SHAPE, map(list, columns), strict=True))
    label_shapes(layer, drawing)
    layer.metadata[_SHOWN] = _roles(drawing), _read(layer, geometry)


def _roles(drawing: Drawing) -> tuple[tuple[Shape, ...], ...]:
    return drawing.lines, drawing.base, drawing.regions


def _sorted(layer: Any) -> tuple[list[int], list[int], list[int]]:
    """The layer's numbers of the lines, of the base's parts, and of the other regions.

    Of several regions with no base among them, the first is the base.
    """
    lines = [n for n, form in enumerate(layer.shape_type) if form in OPEN_FORMS]
    closed = [n for n, corners in enumerate(layer.data) if n not in lines and len(corners) > 2]
    marked = layer.features.get("base", {})
    base = [n for n in closed if marked.get(n)] or closed[: len(closed) > 1]
    return lines, base, [n for n in closed if n not in base]


def _order(layer: Any) -> list[int]:
    return [number for numbers in _sorted(layer) for number in numbers]


def _axes(geometry: Any) -> list[int]:
    """Swaps rows and columns for layers that have X before Y."""
    return [geometry.letters[-2:].index(letter) for letter in "YX"]


def _edge_width(geometry: Any) -> float:
    return max(geometry[letter].length for letter in "YX") / _EDGES_PER_SIDE
