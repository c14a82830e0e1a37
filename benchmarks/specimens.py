"""Measure napari's memory as specimens are opened, fused, retouched, saved and closed.

Usage: ``python benchmarks/specimens.py``. It needs a display. Prints Markdown, and exits with 1 if
the memory after 20 specimens is over 1.2 times that after the first.
"""

import gc
import sys
import tempfile
import time
from pathlib import Path

import napari
import numpy as np
import psutil
from measuring import print_table
from napari.settings import get_settings
from qtpy.QtCore import QCoreApplication, QEvent
from qtpy.QtWidgets import QApplication, QFileDialog
from scipy import ndimage

import napari_focus_fusion as ff
from napari_focus_fusion.widgets.common.panel import open_widget
from napari_focus_fusion.widgets.tasks import Task

SPECIMENS, DEPTH, SIDE = 20, 12, 1024
MAX_GROWTH = 1.2


def write_stack(path):
    """A 16-bit slope, sharp in one band of each plane."""
    noise = np.random.default_rng(0).uniform(0, 4000, (SIDE, SIDE))
    blurs = np.stack([ndimage.gaussian_filter(noise, 0.7 + steps) for steps in range(DEPTH)])
    focus, columns = 1 + np.arange(SIDE) * (DEPTH - 2) // SIDE, np.arange(SIDE)
    planes = [blurs[abs(focus - z), :, columns].T for z in range(DEPTH)]
    ff.write_image(np.stack(planes).astype(np.uint16), path, axes="ZYX")


def press(button):
    """Click, and wait for the outcome."""
    button.native.click()
    until = time.monotonic() + 0.1
    while Task.running or time.monotonic() < until:
        QApplication.processEvents()
        QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
        time.sleep(0.01)


def megabytes(folder):
    """The resident memory after each specimen, with every dock open that follows one."""
    viewer = napari.Viewer()
    for name in ("Inspect", "Retouch", "Measure", "Evaluate", "Train dictionary"):
        open_widget(viewer, name)
    fuse = open_widget(viewer, "Fuse")
    QFileDialog.getOpenFileNames = lambda *_: ([f"{folder}/s.tif"], "")
    QFileDialog.getSaveFileName = lambda *_: (f"{folder}/fused.tif", "")
    for _ in range(SPECIMENS):
        press(fuse.open_buttons[0])
        press(fuse.fuse_button)
        viewer.layers["s index map"].paint((100, 100), DEPTH - 1)
        press(fuse.save_button)
        press(fuse.close_button)
        assert not viewer.layers
        gc.collect()
        yield psutil.Process().memory_info().rss / 1e6


def main():
    with tempfile.TemporaryDirectory() as folder:
        get_settings(Path(folder) / "settings.yaml")
        write_stack(Path(folder) / "s.tif")
        found = list(megabytes(folder))
    shown = {n: found[n - 1] for n in (1, 2, 5, 10, SPECIMENS)}
    rows = [(n, f"{size:.0f}", f"{size / found[0]:.2f}") for n, size in shown.items()]
    print_table(["Specimens closed", "Memory (MB)", "Ratio"], rows)
    return int(found[-1] > MAX_GROWTH * found[0])


if __name__ == "__main__":
    sys.exit(main())
