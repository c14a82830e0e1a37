"""A guard against a crash in napari's canvas."""

from contextlib import suppress
from typing import Any


def guard_removals(viewer: Any) -> None:
    """Make the canvas's OpenGL context current whenever a layer is about to be removed.

    napari 0.9 frees a layer's buffers in whichever context is current. Between two frames that
    is Qt's own, and the next frame can then end the process. Calling this again does nothing.
    """
    with suppress(AttributeError):  # There is no public way to the canvas, and a model has none.
        canvas = viewer.window._qt_viewer.canvas._scene_canvas
        viewer.layers.events.removing.connect(canvas.set_current)
