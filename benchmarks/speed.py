"""The whole command, from files to a TIFF, beside other stackers.

python benchmarks/speed.py --data FOLDER --peers FOLDER
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
from peers import command
from processes import OURS, run


def with_true_extensions(folder: Path, work: Path) -> Path:
    """A copy in which JPEG data is named so, because some peers go by the name."""
    copy = work / folder.name
    copy.mkdir()
    for file in folder.iterdir():
        jpeg = file.read_bytes().startswith(b"\xff\xd8")
        shutil.copyfile(file, copy / (f"{file.stem}.jpg" if jpeg else file.name))
    return copy


def medians(commands: list[list], repeats: int) -> np.ndarray:
    """Run the commands in turn, after one round that fills caches and is not counted."""
    rounds = [[run(each) for each in commands] for _ in range(repeats + 1)]
    return np.median(rounds[1:], axis=0)


def main(data: Path, peers: Path, repeats: int, work: Path) -> None:
    print("| Stack | Alignment | Ours | focusweave | Time ratio | enfuse |\n" + "|---" * 6 + "|")
    output = work / "fused.tif"
    for name in ("connector", "pcb", "algae"):
        folder = with_true_extensions(data / "stacks" / name, work)
        for align in ("none", "similarity"):
            ours = [OURS, "fuse", folder, "-o", output, "--overwrite", "--align", align]
            peer = command("focusweave", peers, folder, output, align=align != "none")
            figures = list(medians([ours, peer], repeats))
            ratio = figures[0][0] / figures[1][0]
            if align == "none":
                figures.append(run(command("enfuse", peers, folder, output)))
            cells = [f"{seconds:.1f} s, {memory:.0f} MB" for seconds, memory in figures]
            row = [name, align, *cells[:2], f"{ratio:.2f}", "".join(cells[2:])]
            print("| " + " | ".join(row) + " |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data")
    parser.add_argument("--peers", type=Path, required=True, help="the peers' environments")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(arguments.data, arguments.peers, arguments.repeats, Path(folder))
