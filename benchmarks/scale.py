"""Deep stacks, and stacks that are larger than a cap on memory. Needs Linux and 9 GB of disk.

python benchmarks/scale.py [deep] [large] [wide] [trial]

`trial` is `wide` at a fourteenth of its size, and runs only if it is named.
"""

import math
import multiprocessing
import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from measuring import OURS, medians, print_table, run

from napari_focus_fusion.core.compose.base import BLENDS

CHUNK = 1024
_ENDS = slice(16), slice(-16, None)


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


def write(path: Path, depth: int, side: int, dtype: str) -> None:
    import tifffile
    import zarr

    shape, ramp = (depth, side, side), Ramp(depth, side)
    if path.suffix == ".tif":
        array = tifffile.memmap(
            path, shape=shape, dtype=dtype, bigtiff=True, metadata={"axes": "ZYX"}
        )
    else:
        axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
        level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [2, 1, 1]}]}
        ome = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": [level]}]}
        array = zarr.create_group(path, attributes={"ome": ome}).create_array(
            "0", shape=shape, chunks=(1, CHUNK, CHUNK), dtype=dtype, dimension_names=list("zyx")
        )
    for z in range(depth):
        for top in range(0, side, CHUNK):
            band = ramp.band(z)[: side - top]
            array[z, top : top + CHUNK] = band // 16 if dtype == "uint8" else band


def made(path: Path, depth: int, side: int, dtype: str = "uint16") -> Path:
    # In a process of its own, because a child starts with its parent's peak memory.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(write, (path, depth, side, dtype))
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


def capped(depth: int, side: int, dtype: str, cap: int, work: Path) -> None:
    source, fused = made(work / "stack.ome.zarr", depth, side, dtype), work / "fused.ome.zarr"
    run([OURS, "fuse", made(work / "warm.ome.zarr", depth, 256, dtype), "-o", work / "warm.tif"])
    # The kernel refuses the process any data beyond the cap, so it would fail there.
    cost = run(["prlimit", f"--data={cap}", OURS, "fuse", source, "-o", fused])
    check(source, fused)
    pixels = math.prod((depth, side, side))
    sizes = (pixels * np.dtype(dtype).itemsize, cap, 1e6 * cost.memory)
    times = f"{cost.wall:.0f} s", f"{cost.cpu / pixels * 1e9:.0f} ns"
    print_table(
        ["OME-Zarr stack", "Size", "Cap", "Peak memory", "Time", "CPU time per pixel of the stack"],
        [
            [
                f"{depth} × {side:,} × {side:,} {dtype}",
                *(f"{n / 1e6:,.0f} MB" for n in sizes),
                *times,
            ]
        ],
    )


def check(source: Path, fused: Path) -> None:
    """Each corner of the result must come from the plane that is sharp there."""
    import zarr

    planes, image = (zarr.open_array(path / "0") for path in (source, fused))
    for rows, (z, columns) in product(_ENDS, zip((0, -1), _ENDS, strict=True)):
        if (image[rows, columns] == planes[z, rows, columns]).mean() < 0.9:
            raise SystemExit(f"The result is not from the sharp plane at {rows}, {columns}.")


PARTS = {
    "deep": deep,
    "large": partial(capped, 64, 6144, "uint16", 2**30),
    "wide": partial(capped, 3, 30_000, "uint8", 2 * 10**9),
    "trial": partial(capped, 3, 8000, "uint8", 2 * 10**9),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or ["deep", "large", "wide"]:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](Path(folder))
