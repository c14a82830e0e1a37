"""Other focus stackers, each run as its own process.

`enfuse` comes from the system. The others are looked for in ``PEERS/NAME/bin``, one virtual
environment each; docs/benchmarks.md shows how to make them.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import tifffile

PROGRAMS = ("enfuse", "focusweave", "shinestacker", "openfocus", "openfocus-dtcwt")

# The recipe for focus stacks in enfuse's manual.
_ENFUSE = ["--exposure-weight=0", "--saturation-weight=0", "--contrast-weight=1", "--hard-mask"]
_SHINESTACKER = """
import shutil, sys, tempfile
from pathlib import Path
from shinestacker import FocusStack, PyramidStack, StackJob
with tempfile.TemporaryDirectory() as work:
    shutil.copytree(sys.argv[1], f"{work}/planes")
    job = StackJob("job", work, input_path="planes")
    job.add_action(FocusStack("fused", PyramidStack(), plot_stack=False))
    job.run()
    shutil.copy(next(Path(work, "fused").iterdir()), sys.argv[2])
"""


def command(name: str, peers: Path, folder: Path, output: Path, *, align: bool = False) -> list:
    """The command with which a peer fuses a folder of planes."""
    name, _, method = name.partition("-")
    programs = peers / name / "bin"
    if name == "enfuse":
        return ["enfuse", *_ENFUSE, "-o", output, *sorted(folder.iterdir())]
    if name == "focusweave":
        return [programs / name, folder, "--output", output, *([] if align else ["--no-align"])]
    if name == "shinestacker":
        return [programs / "python", "-c", _SHINESTACKER, folder, output]
    choice = ["-m", method] if method else []
    return [programs / name, "-i", folder, "-o", output, *choice, "-a", "none", "--cpu"]


def run_peer(name: str, peers: Path, stack: np.ndarray) -> np.ndarray:
    """Fuse a ZYX or ZYXS stack with a peer, and return the result in the stack's units.

    Peers get RGB, and 16-bit data stretched over the whole range, since some work in 8 bits.
    """
    gain = 1 if stack.dtype == np.uint8 else 65535 // int(stack.max())
    with tempfile.TemporaryDirectory() as work:
        folder, output = Path(work, "planes"), Path(work, "fused.tif")
        folder.mkdir()
        for z, plane in enumerate(stack * gain):
            rgb = plane if plane.ndim == 3 else np.dstack([plane] * 3)
            tifffile.imwrite(folder / f"{z:03}.tif", rgb, photometric="rgb")
        arguments = command(name, peers, folder, output)
        if not shutil.which(arguments[0]):
            raise SystemExit(f"{arguments[0]} is not installed; see docs/benchmarks.md.")
        subprocess.run(arguments, check=True, capture_output=True, cwd=work)
        fused = tifffile.imread(output)[..., :3]
    fused = fused * (np.iinfo(stack.dtype).max / np.iinfo(fused.dtype).max / gain)
    return fused if stack.ndim == 4 else fused.mean(axis=2)
