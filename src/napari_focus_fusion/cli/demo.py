"""`focus-fusion demo`."""

import os
import sys
from importlib import import_module

import click

from ..core.base.errors import FusionError


@click.command()
def demo() -> None:
    """Open napari with a sample stack and the Fuse widget."""
    # Qt aborts the process where it finds no display, so this comes first.
    screens = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    if sys.platform.startswith("linux") and not any(map(os.environ.get, screens)):
        raise FusionError(
            "The demo needs a display, and there is none. Run it on a desktop; fuse and batch "
            "work without one."
        )
    try:
        import_module("qtpy.QtWidgets")
    except ImportError as error:
        raise FusionError(
            f"The demo needs Qt, which did not load ({error}). Install it with: "
            'pip install "napari[bermuda,pyqt6]"'
        ) from error
    from ..widgets.demo import run_demo

    run_demo()
