"""napari's canvas: layers side by side, and a view that stays as layers are rescaled."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakSet

import numpy as np
from napari.components.overlays import BrushCircleOverlay

from .geometry import Geometry

_GAP_PIXELS = 6
_ARRANGED: WeakSet[Any] = WeakSet()


@contextmanager
def keeping_view(viewer: Any, old: Geometry, new: Geometry) -> Iterator[None]:
    """Show the same pixels after a block that takes layers from one geometry to another."""
    camera, dims = viewer.scene.camera, viewer.dims
    point, center, zoom = np.array(dims.point), np.array(camera.center), camera.zoom
    yield
    stretch = np.array([b.scale / a.scale for a, b in zip(old.axes, new.axes, strict=True)])
    shift = [axis.translate for axis in new.axes] - stretch * [a.translate for a in old.axes]
    stretch = np.concatenate([np.ones(dims.ndim), stretch])[-dims.ndim :]
    shift = np.concatenate([np.zeros(dims.ndim), shift])[-dims.ndim :]
    dims.point = point * stretch + shift
    shown = list(dims.displayed)
    center[-len(shown) :] = center[-len(shown) :] * stretch[shown] + shift[shown]
    camera.center, camera.zoom = center, zoom / abs(stretch[shown[-1]])


def unbox_brush(viewer: Any) -> None:
    """Take the background off napari's brush cursor. It would stay on the picture as a dark dot."""
    for overlay in viewer.canvas.overlays.values():
        if isinstance(overlay, BrushCircleOverlay):
            overlay.box = False


def guard_removals(viewer: Any) -> None:
    """Make the canvas's OpenGL context current whenever a layer is about to be removed.

    napari 0.9 frees a layer's buffers in whichever context is current. Between two frames that
    is Qt's own, and the next frame can then end the process. Calling this again does nothing.
    """
    with suppress(AttributeError):  # There is no public way to the canvas, and a model has none.
        canvas = viewer.window._qt_viewer.canvas._scene_canvas
        viewer.layers.events.removing.connect(canvas.set_current)


def side_by_side(
    viewer: Any, cells: Sequence[Sequence[Any]], *, fit: bool = False, corner: str = "top_left"
) -> None:
    """Show only these layers, with their names. Leaving the grid brings the earlier view back.

    With `fit` they are zoomed to fit their cells, and afterwards to fit the canvas.
    A narrow cell still shows the end of a name that lies in its `corner`.
    """
    one_view(viewer)
    grid, layers = viewer.canvas.grid, viewer.layers
    spacing = grid.spacing
    named = [cell[0] for cell in cells]
    restore_layers = show_alone(viewer, [layer for cell in cells for layer in cell])
    changes = (layers.events.inserted, layers.events.removed, layers.events.reordered)

    def deal(*_: Any) -> None:
        places = [[n for n, layer in enumerate(layers) if layer in cell] for cell in cells]
        grid.stride = stride_for([cell for cell in places if cell], len(layers))

    def restore(_: Any) -> None:
        grid.events.enabled.disconnect(restore)
        for event in changes:
            event.disconnect(deal)
        _ARRANGED.discard(viewer)
        grid.stride, grid.spacing = 1, spacing
        for layer in named:
            layer.name_overlay.visible = False
        restore_layers()
        if fit and math.isclose(viewer.scene.camera.zoom, zoom, rel_tol=0.05):
            viewer.fit_to_view()

    for layer in named:
        layer.name_overlay.update({"font_size": 9, "position": corner, "visible": True})
    deal()
    grid.shape, grid.spacing, grid.enabled = (-1, -1), _GAP_PIXELS, True
    if fit:
        viewer.fit_to_view()
    zoom = viewer.scene.camera.zoom
    grid.events.enabled.connect(restore, position="last")
    for event in changes:
        event.connect(deal)
    _ARRANGED.add(viewer)


def is_side_by_side(viewer: Any) -> bool:
    """Whether the grid is on because of `side_by_side`."""
    return viewer in _ARRANGED


def one_view(viewer: Any) -> None:
    """Undo `side_by_side`. A grid that the user has switched on stays."""
    if is_side_by_side(viewer):
        viewer.canvas.grid.enabled = False


def show_alone(viewer: Any, shown: Sequence[Any]) -> Callable[[], None]:
    """Hide all other layers, and return what takes that back."""
    flipped = {layer: layer.visible for layer in viewer.layers if layer.visible != (layer in shown)}
    for layer, visible in flipped.items():
        layer.visible = not visible

    def restore() -> None:
        for layer, visible in flipped.items():
            layer.visible = visible

    return restore


def stride_for(cells: Sequence[Sequence[int]], count: int) -> int:
    """The stride by which napari gives each list of layer numbers one cell, or else 1.

    napari cuts its list of `count` layers into equal runs: from the top, if the stride is negative.

    Examples
    --------
    >>> stride_for([[0, 1], [2, 3, 4]], 5)
    -3
    """
    for stride in [*range(1, count), *range(-1, -count, -1)]:
        runs = [{(n if stride > 0 else count - 1 - n) // abs(stride) for n in c} for c in cells]
        if sum(map(len, runs)) == len(set().union(*runs)) == len(cells):
            return stride
    return 1
