"""napari with a sample stack and the Fuse widget."""

from typing import Any

import napari
from qtpy.QtWidgets import QApplication

from .common.panel import PLUGIN, open_widget


def open_demo(viewer: Any) -> Any:
    """Add the brightfield sample to a viewer, and return the docked Fuse widget."""
    widget = open_widget(viewer, "Fuse")
    QApplication.processEvents()  # The picture is fitted to the room that the dock leaves.
    viewer.open_sample(PLUGIN, "brightfield")
    viewer.dims.set_current_step(0, viewer.dims.nsteps[0] // 4)  # Partly sharp, partly blurred.
    return widget


def run_demo() -> None:
    """Open the demo in a new window, and return when that is closed."""
    open_demo(napari.Viewer(title="Focus Fusion"))
    napari.run()
