"""Remake the pictures in docs/images from the simulated samples. It needs a display.

xvfb-run -a -s "-screen 0 1400x900x24" python docs/make_images.py
"""

import tempfile
import time
from pathlib import Path

import napari
import numpy as np
from napari.settings import get_settings
from PIL import Image
from qtpy.QtCore import QPoint
from qtpy.QtGui import QCursor
from qtpy.QtWidgets import QApplication, QScrollArea

from napari_focus_fusion.widgets.common.panel import PLUGIN, session_of
from napari_focus_fusion.widgets.specimen.canvas import side_by_side
from napari_focus_fusion.widgets.tasks import Task

IMAGES = Path(__file__).with_name("images")
WINDOW = (1280, 760)
SHAPES = {
    "line": [(165, 15), (185, 305)],
    "base": [(205, 215), (235, 255)],
    "region": [(105, 90), (140, 120)],
}
# The plane, row and first column of each.
STROKES = {
    "this": [(10, 100, 110), (10, 135, 120), (12, 200, 110)],
    "not this": [(4, 100, 110), (4, 140, 130), (6, 200, 100)],
}


def settle():
    """Let the work end and the window redraw."""
    until = time.monotonic() + 0.5
    while Task.running or time.monotonic() < until:
        QApplication.processEvents()
        time.sleep(0.01)


def dock(viewer, name):
    """Show one widget in place of the last."""
    viewer.window.remove_dock_widget("all")
    widget = viewer.window.add_plugin_dock_widget(PLUGIN, name)[1]
    settle()
    return widget


def press(button):
    """Click, and wait for the outcome."""
    button.native.click()
    settle()


def shoot(viewer, name):
    """Save the window."""
    settle()
    viewer.reset_view()
    settle()
    picture = Image.fromarray(viewer.screenshot(canvas_only=False, flash=False)).convert("RGB")
    picture.save(IMAGES / f"{name}.png", optimize=True)


def fuse_and_inspect(viewer):
    """The first screen: one plane beside the result. Then Inspect, Measure and Retouch."""
    viewer.open_sample(PLUGIN, "brightfield")
    viewer.layers.remove("simulated brightfield truth")
    source = viewer.layers[0]
    source.name = "simulated"
    fuse = dock(viewer, "Fuse")
    fuse.settings.blend.value = "smooth"
    press(fuse.fuse_button)  # The first run loads the code, and its time would mislead.
    del viewer.layers[1:]
    fuse.extras["height"].value = True
    press(fuse.fuse_button)
    viewer.layers["simulated index map"].opacity = 1
    viewer.dims.set_current_step(0, 3)
    side_by_side(viewer, [[layer] for layer in viewer.layers], fit=True)
    fuse.say(fuse.status.value.partition(" napari")[0])
    shoot(viewer, "screenshot")

    dock(viewer, "Inspect").inspect(source.data_to_world((0, 120, 130)))
    shoot(viewer, "inspect")
    viewer.layers.remove("inspected pixel")

    measure = dock(viewer, "Measure")
    for tool, corners in SHAPES.items():
        press(measure.tools[tool])
        shapes = viewer.layers.selection.active
        (shapes.add_lines if tool == "line" else shapes.add_rectangles)(np.array(corners))
        settle()
    shapes.selected_data = set()
    shoot(viewer, "measure")
    viewer.layers.remove(shapes)

    retouch = dock(viewer, "Retouch")
    retouch.looking_at.value = "both"
    retouch.plane.value, retouch.brush.value, retouch.softness.value = 0, 60, 50
    press(retouch.tools["paint"])
    soft = retouch.fusion.retouch.brush(0, feather=15)
    for column in range(150, 280, 5):
        viewer.layers["simulated index map"].paint((150 - column // 4, column), soft)
    QCursor.setPos(retouch.native.window().mapToGlobal(QPoint(565, 320)))  # Shows the brush.
    shoot(viewer, "retouch")
    QCursor.setPos(0, 0)


def compare(viewer):
    """The methods on the brightfield sample, scored against its truth."""
    truth, stack = viewer.open_sample(PLUGIN, "brightfield")
    truth.name, stack.name = "truth", "stack"
    evaluate = dock(viewer, "Evaluate")
    evaluate.native.setMinimumWidth(410)
    evaluate.reference.value = truth
    press(evaluate.compare_button)
    shoot(viewer, "evaluate")


def teach(viewer):
    """Strokes on the epithelium and on its debris, and then a slab along it."""
    viewer.open_sample(PLUGIN, "epithelium")
    train = dock(viewer, "Train dictionary")
    train.teaching.name.value = "junctions"
    for tool, strokes in STROKES.items():
        press(train.teaching.tools[tool])
        layer = viewer.layers.selection.active
        for plane, row, first in strokes:
            for column in range(first, first + 50, 4):
                layer.paint((plane, row, column), layer.selected_label)
    press(train.train_button)
    press(train.teaching.tools["this"])
    viewer.dims.set_current_step(0, 10)
    shoot(viewer, "train")

    viewer.layers.remove(layer)
    fuse = dock(viewer, "Fuse")
    fuse.settings.sheet_section.expand()
    fuse.settings.options.show({"sheet": 32, "thickness": 3, "offset": (0, 3)})
    fuse.slab.side_view.value = True
    press(fuse.fuse_button)
    bar = fuse.native.findChild(QScrollArea).verticalScrollBar()
    bar.setValue(bar.maximum())
    shoot(viewer, "slab")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        get_settings(Path(folder) / "settings.yaml")
        for scene in (fuse_and_inspect, compare, teach):
            window = napari.Viewer()
            window.window.resize(*WINDOW)
            scene(window)
            session, autosaver = session_of(window)
            for specimen in session.specimens:
                specimen.abandon()  # Or napari would offer to recover these strokes.
            autosaver.flush()
            window.close()
