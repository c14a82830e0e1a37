"""The whole command, from files to a TIFF, beside focusweave and beside decoding alone.

python benchmarks/speed.py --data FOLDER --peers FOLDER [STACK ...]
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from measuring import OURS, medians, print_table, run
from peers import command

from napari_focus_fusion.core.compose.base import BLENDS

# The blends and alignments that are timed on each stack.
CASES = {
    "connector": {"none": [*BLENDS], "similarity": ["select"]},
    "pcb": {"none": [*BLENDS], "similarity": ["select"]},
    "keyboard": {"none": ["select"]},
    "algae": {"none": ["select"], "similarity": ["select"]},
}
DECODE = """
import os, sys, imagecodecs
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
    files = Path(sys.argv[1]).iterdir()
    list(pool.map(lambda file: imagecodecs.jpeg8_decode(file.read_bytes()).shape, files))
"""


def with_true_extensions(folder: Path, work: Path) -> Path:
    """A copy in which JPEG data is named so, because some peers go by the name."""
    copy = work / folder.name
    copy.mkdir()
    for file in folder.iterdir():
        jpeg = file.read_bytes().startswith(b"\xff\xd8")
        shutil.copyfile(file, copy / (f"{file.stem}.jpg" if jpeg else file.name))
    return copy


def rows(stacks: list[Path], peers: Path, repeats: int, work: Path) -> Iterator[list]:
    output = work / "fused.tif"
    for stack in stacks:
        folder = with_true_extensions(stack, work)
        for align, blends in CASES[stack.name].items():
            fuse = [OURS, "fuse", folder, "-o", output, "--overwrite", "--align", align]
            commands = [
                command("focusweave", peers, folder, output, align=align != "none"),
                [sys.executable, "-c", DECODE, folder],
                *([*fuse, "--blend", blend] for blend in blends),
            ]
            peer, decoding, *costs = medians(*(partial(run, c) for c in commands), repeats=repeats)
            for blend, ours in zip(blends, costs, strict=True):
                ratios = (f"{mine / theirs:.2f}" for mine, theirs in zip(ours, peer, strict=True))
                limit = f"{ours.wall / decoding.wall:.1f}"
                yield [f"`{stack.name}`", f"`{blend}`", align, ours, peer, *ratios, limit]


def first_run(stack: Path, work: Path) -> None:
    """The command with nothing compiled yet, and then again."""
    fuse = ["env", f"NUMBA_CACHE_DIR={work / 'compiled'}", OURS, "fuse", stack, "--overwrite", "-o"]
    costs = [run([*fuse, work / "fused.tif"]) for _ in range(2)]
    print_table(["Stack", "First run after installing", "Next run"], [[f"`{stack.name}`", *costs]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stacks", nargs="*", default=[*CASES], help=", ".join(CASES))
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data")
    parser.add_argument("--peers", type=Path, required=True, help="the peers' environments")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    stacks = [arguments.data / "stacks" / name for name in arguments.stacks]
    header = ["Stack", "Blend", "Alignment", "Ours", "focusweave", "Time ratio", "CPU ratio"]
    with tempfile.TemporaryDirectory() as folder:
        found = rows(stacks, arguments.peers, arguments.repeats, Path(folder))
        print_table([*header, "Memory ratio", "Against decoding alone"], found)
        if "keyboard" in arguments.stacks:
            first_run(arguments.data / "stacks" / "keyboard", Path(folder))
