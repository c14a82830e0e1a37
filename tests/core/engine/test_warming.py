import subprocess
import sys

CODE = """
import gc, numpy as np, napari_focus_fusion as ff
from napari_focus_fusion.cli.first_run import HELPER
from napari_focus_fusion.core.base.jit import Kernel
from napari_focus_fusion.core.engine.warming import warm_up

def loaded():
    return sum(len(each._ways) for each in gc.get_objects() if type(each) is Kernel)

warm_up()
before = loaded()
ff.fuse(np.random.default_rng(1).integers(0, 256, (7, 200, 300, 3), np.uint8))
exec(HELPER)  # The command's second process must compile what a fusion needs.
print(before, loaded())
"""


def test_a_colour_stack_needs_no_kernel_that_was_not_warmed():
    done = subprocess.run([sys.executable, "-c", CODE], capture_output=True, text=True, check=True)
    before, after = map(int, done.stdout.split())
    assert after == before > 0
