"""napari's canvas: a guard against a crash, and a view that stays as layers are rescaled."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from ...core.base.arrays import Array


@contextmanager
def keeping_view(viewer: Any, stretch: Array, shift: Array) -> Iterator[None]:
    """Show the same pixels after a block that stretches and shifts the last dimensions."""
    camera, dims = viewer.scene.camera, viewer.dims
    point, center, zoom = np.array(dims.point), np.array(camera.center), camera.zoom
    yield
    stretch = np.concatenate([np.ones(dims.ndim), stretch])[-dims.ndim :]
    shift = np.concatenate([np.zeros(dims.ndim), shift])[-dims.ndim :]
    dims.point = point * stretch + shift
    shown = list(dims.displayed)
    center[-len(shown) :] = center[-len(shown) :] * stretch[shown] + shift[shown]
    camera.center, camera.zoom = center, zoom / abs(stretch[shown[-1]])


def guard_removals(viewer: Any) -> None:
    """Make the canvas's OpenGL context current whenever a layer is about to be removed.

    napari 0.9 frees a layer's buffers in whichever context is current. Between two frames that
    is Qt's own, and the next frame can then end the process. Calling this again does nothing.
    """
    with suppress(AttributeError):  # There is no public way to the canvas, and a model has none.
        canvas = viewer.window._qt_viewer.canvas._scene_canvas
        viewer.layers.events.removing.connect(canvas.set_current)
