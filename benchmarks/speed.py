"""The whole command, from JPEG files to a TIFF, beside focusweave and beside decoding alone.

python benchmarks/speed.py --data FOLDER --peers FOLDER [--repeats N] [PART ...]
"""

import argparse
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from sys import executable

import cv2
import numpy as np
from measuring import OURS, Cost, medians, print_table, run
from peers import command

import napari_focus_fusion as ff
from napari_focus_fusion.core.compose.base import BLENDS
from napari_focus_fusion.core.engine.inspect import AlignedStack

DECODE = """
import os, sys, imagecodecs
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
    files = Path(sys.argv[1]).iterdir()
    list(pool.map(lambda file: imagecodecs.jpeg8_decode(file.read_bytes()).shape, files))
"""
OFF = ["--align", "none", "--no-match-exposure"]
COLUMNS = ["Ours", "focusweave", "Time ratio", "CPU ratio", "Memory ratio", "Against decoding"]


@dataclass(frozen=True)
class Bench:
    """The folders of the real stacks, of the peers and for made files."""

    stacks: Path
    peers: Path
    work: Path
    repeats: int

    def ours(self, folder: Path, *flags: str) -> list:
        """Our command."""
        return [OURS, "fuse", folder, "-o", self.work / "fused.tif", "--overwrite", *flags]

    def costs(self, *commands: list) -> list[Cost]:
        """The median cost of each command."""
        return medians(*(partial(run, each) for each in commands), repeats=self.repeats)

    def beside_peer(
        self, name: str, folder: Path, blends: Iterable[str], align: bool = True
    ) -> Iterator[list]:
        """A row for each blend. Both programs have their defaults, unless neither is to `align`."""
        peer, decoding, *costs = self.costs(
            command("focusweave", self.peers, folder, self.work / "peer.tif", align=align),
            [executable, "-c", DECODE, folder],
            *(self.ours(folder, "--blend", blend, *OFF * (not align)) for blend in blends),
        )
        for blend, ours in zip(blends, costs, strict=True):
            ratios = (f"{mine / theirs:.2f}" for mine, theirs in zip(ours, peer, strict=True))
            yield [name, f"`{blend}`", ours, peer, *ratios, f"{ours.wall / decoding.wall:.1f}"]

    def written(self, name: str, planes: Iterable[np.ndarray]) -> Path:
        """A folder of these planes as JPEG files."""
        (folder := self.work / name).mkdir()
        for z, plane in enumerate(planes):
            cv2.imwrite(str(folder / f"{z:03}.jpg"), plane[..., ::-1])
        return folder

    def enlarged(self, count: int, size: tuple[int, int]) -> Path:
        """Planes of `connector`, which breathes, at a camera's size and with its noise."""
        stack, rng = ff.read_stack(self.stacks / "connector"), np.random.default_rng(0)
        numbers = np.setdiff1d(range(len(stack)), [0, 1, 16, 46])  # Those are out of sequence.
        grain = rng.integers(0, 5, (size[1] + count, size[0], 3), np.uint8)
        planes = (
            cv2.add(
                cv2.resize(stack[numbers[z]], size, interpolation=cv2.INTER_CUBIC),
                grain[n : n + size[1]],
            )
            for n, z in enumerate(np.linspace(0, len(numbers) - 1, count).astype(int))
        )
        return self.written(f"{count}-enlarged", planes)


def _seconds(*costs: Cost) -> list[str]:
    """Times alone: a child's peak memory includes this process's, which may hold a stack."""
    return [f"{cost.wall:.2f} s" for cost in costs]


def real(bench: Bench) -> None:
    def rows() -> Iterator[list]:
        for name in ("connector", "switch"):
            yield from bench.beside_peer(f"`{name}`", bench.stacks / name, BLENDS)
        unaligned = "`connector`, neither aligning"
        yield from bench.beside_peer(unaligned, bench.stacks / "connector", ["select"], False)

    print_table(["Stack", "Blend", *COLUMNS], rows())


def camera(count: int, size: tuple[int, int], bench: Bench) -> None:
    name = f"{count} JPEGs of {size[0] * size[1] / 1e6:.0f} MP"
    rows = bench.beside_peer(name, bench.enlarged(count, size), ["select"])
    print_table(["Stack", "Blend", *COLUMNS], rows)


def automatic(bench: Bench) -> None:
    """What the automatic options add, on `connector` made still, and then made to flicker."""
    job = ff.fuse(ff.read_stack(bench.stacks / "connector"), crop=True).job
    planes = np.delete(AlignedStack(job)[:], [0, 1, 16, 46], axis=0)
    gains = np.random.default_rng(0).uniform(0.85, 1, len(planes))
    still = bench.written("still", planes)
    lit = bench.written("flicker", map(lambda p, g: (p * g).astype(np.uint8), planes, gains))
    cases = {
        "The checks, on a still stack": (bench.ours(still), bench.ours(still, *OFF)),
        "Evening out flicker": (bench.ours(lit), bench.ours(lit, "--no-match-exposure")),
    }
    costs = ((name, *bench.costs(*pair)) for name, pair in cases.items())
    rows = ([name, *_seconds(on, off), f"{on.wall / off.wall - 1:+.0%}"] for name, on, off in costs)
    print_table(["Work", "With", "Without", "Added time"], rows)


def start(bench: Bench) -> None:
    """A pair of tiny planes with nothing compiled yet, and then again."""
    tiny = np.random.default_rng(0).integers(0, 256, (2, 64, 64, 3), np.uint8)
    cache = ["env", f"NUMBA_CACHE_DIR={bench.work / 'compiled'}"]
    first, later = (
        [*cache, *bench.ours(f)] for f in (bench.stacks / "switch", bench.written("tiny", tiny))
    )
    costs = _seconds(run(first), run(first), *bench.costs(later))
    print_table(["`switch`, first run", "`switch`, next run", "Start-up: a tiny pair"], [costs])


PARTS = {
    "real": real,
    "5mp": partial(camera, 14, (2592, 1944)),
    "24mp": partial(camera, 40, (6000, 4000)),
    "automatic": automatic,
    "start": start,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*PARTS], help=", ".join(PARTS))
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data")
    parser.add_argument("--peers", type=Path, required=True, help="the peers' environments")
    parser.add_argument("--repeats", type=int, default=7)
    given = parser.parse_args()
    for part in given.parts:
        with tempfile.TemporaryDirectory() as work:
            PARTS[part](Bench(given.data / "stacks", given.peers, Path(work), given.repeats))
