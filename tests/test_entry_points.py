"""Each way in, from a process that has imported nothing else."""

import subprocess
import sys

import pytest

START = "import numpy as np, napari_focus_fusion as ff\n"
START += "stack = np.random.default_rng(0).integers(0, 255, (4, 32, 32), np.uint8)\n"
HALF_IMPORTED = """
import dask.array, sys, threading, time
threading.Thread(target=__import__, args=['distributed']).start()
while 'distributed' not in sys.modules:
    time.sleep(0.001)
ff.fuse(dask.array.from_array(stack)).image.compute()
"""
PROGRAMS = {
    "while distributed is being imported": HALF_IMPORTED,
    "stages": "assert ff.fuse(stack, workers=4).stages['focus'].compute().shape == stack.shape",
    "lazy planes": "import dask.array as da; ff.fuse([stack[0], *da.from_array(stack)], workers=4)",
    "evaluate": "ff.evaluate(stack, ff.compose(stack, np.zeros((32, 32), int)))",
}


def run(program):
    done = subprocess.run([sys.executable, "-c", START + program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_runs_in_a_fresh_process(name):
    pytest.importorskip("distributed")
    run(PROGRAMS[name])


@pytest.mark.parametrize(
    "name", ["formats/3T-4C-3Z-2pos.czi", "instruments/cluster.nd2", "instruments/PR2729.lif"]
)
def test_a_vendor_file_is_fused_in_a_fresh_process(data_dir, name):
    pytest.importorskip("bioio")
    path = str(data_dir / name)
    run(f"ff.fuse(ff.read_stack({path!r}), workers=4)")
