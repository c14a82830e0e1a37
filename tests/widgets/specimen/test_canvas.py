import os
import subprocess
import sys

import pytest

# A crash would take the test run with it, and it needs Qt's own event loop.
SCRIPT = """
import napari
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QApplication

import napari_focus_fusion as ff

viewer = napari.Viewer()
steps = [
    lambda: viewer.open_sample("napari-focus-fusion", "brightfield"),
    lambda: ff.fuse_layer(viewer.layers["simulated brightfield"]),
    lambda: viewer.layers.remove("simulated brightfield"),
    lambda: print(len(viewer.layers), "layers are left"),
    QApplication.exit,
]


def step():
    steps.pop(0)()
    QTimer.singleShot(100, step)


QTimer.singleShot(0, step)
napari.run()
"""


@pytest.mark.usefixtures("window")
def test_the_window_survives_deleting_a_stack_after_fusing_it(tmp_path):
    environment = {**os.environ, "NAPARI_CONFIG": str(tmp_path / "settings.yaml")}
    ended = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=environment, capture_output=True, timeout=180
    )
    assert (ended.returncode, ended.stdout.strip()) == (0, b"3 layers are left"), ended.stderr
