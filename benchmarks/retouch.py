"""Time one brush stroke on a 20 MP stack, and print a Markdown table.

    python benchmarks/retouch.py            # the core alone
    python benchmarks/retouch.py --viewer   # also in a napari window (needs a display)

The stack is simulated: five RGB planes of 3648 × 5472. A stroke is 600 pixels long and 60 wide.
Each row is the median of seven strokes, beside the time to compose the whole image anew.
"""

import argparse
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from measuring import print_table, timed
from PIL import Image

import napari_focus_fusion as ff
from napari_focus_fusion.core.api import compose_job
from napari_focus_fusion.core.base.run import Run
from napari_focus_fusion.core.compose.base import BLENDS
from napari_focus_fusion.core.engine.retouch import Retouch

SHAPE = (3648, 5472)
DEPTH = 5
STROKES = 7
LENGTH, WIDTH = 600, 60


def make_stack():
    """The brightfield sample's planes, tiled."""
    from importlib.resources import files

    sample = np.asarray(
        ff.read_stack(files("napari_focus_fusion_data") / "sample_data/brightfield.tif")
    )
    planes = sample[np.linspace(2, len(sample) - 3, DEPTH).astype(int)]
    margins = [(0, side - have) for side, have in zip(SHAPE, planes.shape[1:], strict=False)]
    return np.pad(planes, [(0, 0), *margins, (0, 0)], "symmetric")


def stroke_corner(number):
    return 300 + 400 * number, 700 + 500 * number


def in_core(stack, blend, transforms=None):
    result = ff.fuse(stack, axes="ZYXS", blend=blend, align="none", transforms=transforms)
    retouch = Retouch(result)

    def stroke(number):
        top, left = stroke_corner(number)
        retouch.index_map[top : top + WIDTH, left : left + LENGTH] = number % 2
        assert retouch.update().image

    seconds = [timed(stroke, number).wall for number in range(STROKES)]
    with Run() as run:
        return seconds, timed(compose_job, result.job, retouch.index_map, run).wall


def in_viewer(viewer, open_layer):
    """From the brush to the repainted canvas, and the longest that the window was held."""
    from qtpy.QtWidgets import QApplication

    from napari_focus_fusion.widgets.tasks import Task

    viewer.layers.clear()
    ff.fuse_layer(open_layer(), viewer=viewer, axes="ZYXS")
    index = viewer.layers[-1]
    index.visible, index.opacity = True, 0
    pauses = []

    def settle():
        while Task.running:
            pauses.append(timed(QApplication.processEvents).wall)
            time.sleep(0.001)
        pauses.append(timed(QApplication.processEvents).wall)

    def stroke(number):
        top, left = stroke_corner(number)
        corners = [(0, 0), (0, LENGTH), (WIDTH, LENGTH), (WIDTH, 0)]
        index.paint_polygon(np.add(corners, (top, left)), number % 2)
        settle()

    settle()
    pauses.clear()
    return [timed(stroke, number).wall for number in range(STROKES)], max(pauses)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--viewer", action="store_true", help="also time strokes in a window")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ff.FusionWarning)
    stack = make_stack()
    drift = np.tile(np.eye(3), (DEPTH, 1, 1))
    drift[:, :2, 2] = np.linspace(-2.5, 2.5, DEPTH)[:, None]

    def core_row(title, blend, transforms=None):
        seconds, whole = in_core(stack, blend, transforms)
        stroke = statistics.median(seconds)
        return title, f"{1e3 * stroke:.0f}", f"{1e3 * whole:.0f}", f"{whole / stroke:.0f}"

    cases = [*((f"`{blend}`", blend) for blend in BLENDS), ("`select`, aligned", "select", drift)]
    header = ["Case", "Stroke (ms)", "Whole image (ms)", "Ratio"]
    print_table(header, (core_row(*case) for case in cases))
    if not arguments.viewer:
        return

    import napari

    viewer = napari.Viewer()

    def viewer_row(title, open_layer):
        seconds, pause = in_viewer(viewer, open_layer)
        return title, *(f"{1e3 * s:.0f}" for s in (statistics.median(seconds), max(seconds), pause))

    with tempfile.TemporaryDirectory() as folder:
        for z, plane in enumerate(stack):
            Image.fromarray(plane).save(Path(folder) / f"{z}.jpg", quality=92)
        rows = [
            viewer_row("planes in memory", lambda: viewer.add_image(stack, rgb=True)),
            viewer_row("planes in JPEG files", lambda: viewer.open(folder, plugin="napari")[0]),
        ]
        print_table(
            ["In napari", "Brush to screen (ms)", "Slowest (ms)", "Longest pause (ms)"], rows
        )
        viewer.close()


if __name__ == "__main__":
    main()
