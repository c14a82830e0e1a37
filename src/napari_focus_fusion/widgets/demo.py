"""napari with a sample stack and the Fuse widget."""

from typing import Any

import napari

PLUGIN = "napari-focus-fusion"


def open_demo(viewer: Any) -> Any:
    """Add the brightfield sample to a viewer, and return the docked Fuse widget."""
    viewer.open_sample(PLUGIN, "brightfield")
    return viewer.window.add_plugin_dock_widget(PLUGIN, "Fuse")[1]


def run_demo() -> None:
    """Open the demo in a new window, and return when that is closed."""
    open_demo(napari.Viewer(title="Focus Fusion"))
    napari.run()
