"""Deep stacks, and stacks that are larger than a cap on memory. Needs Linux and 9 GB of disk.

python benchmarks/scale.py [deep] [large] [wide]
"""

import math
import multiprocessing
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from measuring import OURS, medians, print_table, run

from napari_focus_fusion.core.compose.base import BLENDS

CHUNK = 1024


class Ramp:
    """A textured ramp that comes into focus in one plane after another, as uint16."""

    def __init__(self, depth: int, side: int) -> None:
        from scipy import ndimage

        self.rng = np.random.default_rng(0)
        texture = self.rng.normal(2000, 800, (CHUNK, CHUNK)).astype("f4")
        self.sharp = ndimage.gaussian_filter(texture, 0.7, mode="wrap")
        self.blurred = ndimage.gaussian_filter(self.sharp, 3, mode="wrap")
        self.height = np.linspace(0, depth - 1, side, dtype="f4")

    def band(self, z: int) -> np.ndarray:
        """`CHUNK` rows of a plane. The texture repeats, and the noise does not."""
        columns = np.arange(len(self.height)) % CHUNK
        sharp, blurred = self.sharp[:, columns], self.blurred[:, columns]
        focus = np.exp(-((self.height - z) ** 2) / 4)
        noise = self.rng.integers(0, 32, sharp.shape, np.uint16)
        return (blurred + focus * (sharp - blurred)).astype(np.uint16) + noise


def write(path: Path, depth: int, side: int) -> None:
    import tifffile
    import zarr

    shape, ramp = (depth, side, side), Ramp(depth, side)
    if path.suffix == ".tif":
        array = tifffile.memmap(
            path, shape=shape, dtype="u2", bigtiff=True, metadata={"axes": "ZYX"}
        )
    else:
        axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
        level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [2, 1, 1]}]}
        ome = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": [level]}]}
        array = zarr.create_group(path, attributes={"ome": ome}).create_array(
            "0", shape=shape, chunks=(1, CHUNK, CHUNK), dtype="u2", dimension_names=list("zyx")
        )
    for z in range(depth):
        for top in range(0, side, CHUNK):
            array[z, top : top + CHUNK] = ramp.band(z)[: side - top]


def made(path: Path, depth: int, side: int) -> Path:
    # In a process of its own, because a child starts with its parent's peak memory.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(write, (path, depth, side))
    return path


def deep(work: Path) -> None:
    stacks = [made(work / f"{depth}.tif", depth, 2048) for depth in (32, 320)]

    def row(blend: str) -> list:
        fuse = [OURS, "fuse", "--blend", blend, "-o", work / "fused.ome.tif", "--overwrite"]
        few, many = medians(*(partial(run, [*fuse, stack]) for stack in stacks), repeats=1)
        ratios = f"{many.wall / few.wall:.1f}", f"{many.memory / few.memory:.2f}"
        return [f"`{blend}`", few, many, *ratios]

    print_table(
        ["Blend", "32 planes", "320 planes", "Time ratio", "Memory ratio"], map(row, BLENDS)
    )


def capped(depth: int, side: int, cap: int, work: Path) -> None:
    source, pixels = made(work / "stack.ome.zarr", depth, side), math.prod((depth, side, side))
    # The kernel refuses the process any data beyond the cap, so it would fail there.
    cost = run(["prlimit", f"--data={cap}", OURS, "fuse", source, "-o", work / "fused.ome.zarr"])
    sizes = [f"{size / 1e6:,.0f} MB" for size in (2 * pixels, cap, 1e6 * cost.memory)]
    times = f"{cost.wall:.0f} s", f"{cost.cpu / pixels * 1e9:.0f} ns"
    print_table(
        ["OME-Zarr stack", "Size", "Cap", "Peak memory", "Time", "CPU time per pixel of the stack"],
        [[f"{depth} × {side:,} × {side:,} uint16", *sizes, *times]],
    )


PARTS = {
    "deep": deep,
    "large": partial(capped, 64, 6144, 2**30),
    "wide": partial(capped, 3, 30_000, 2 * 10**9),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](Path(folder))
