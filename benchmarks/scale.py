"""Deep stacks, and a stack that is larger than a cap on memory. Needs Linux and 9 GB of disk.

python benchmarks/scale.py
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from processes import OURS, run

CAP = 2**30
LARGE = (64, 6144, 6144)


def planes(depth: int, side: int) -> Iterator[np.ndarray]:
    """A textured ramp that comes into focus in one plane after another, as uint16."""
    from scipy import ndimage

    rng = np.random.default_rng(0)
    sharp = ndimage.gaussian_filter(rng.normal(2000, 800, (side, side)).astype("f4"), 0.7)
    blurred = ndimage.gaussian_filter(sharp, 3)
    height = np.linspace(0, depth - 1, side, dtype="f4")
    for z in range(depth):
        focus = np.exp(-((height - z) ** 2) / 4)
        noise = rng.integers(0, 32, sharp.shape, np.uint16)
        yield (blurred + focus * (sharp - blurred)).astype(np.uint16) + noise


def write(path: Path, depth: int, side: int) -> None:
    import tifffile
    import zarr

    shape = (depth, side, side)
    if path.suffix == ".tif":
        options = {"shape": shape, "dtype": "u2", "bigtiff": True, "metadata": {"axes": "ZYX"}}
        tifffile.imwrite(path, planes(depth, side), **options)
        return
    array = zarr.create_array(
        path, shape=shape, chunks=(1, 1024, 1024), dtype="u2", dimension_names=list("zyx")
    )
    for z, plane in enumerate(planes(depth, side)):
        array[z] = plane


def made(path: Path, depth: int, side: int) -> Path:
    # In a process of its own, because a child starts with its parent's peak memory.
    subprocess.run([sys.executable, __file__, path, str(depth), str(side)], check=True)
    return path


def main(work: Path) -> None:
    def fuse(source: Path) -> list:
        return [OURS, "fuse", source, "-o", work / "fused.ome.tif", "--overwrite"]

    shallow, deep = (made(work / f"{depth}.tif", depth, 2048) for depth in (32, 320))
    run(fuse(shallow))
    few, many = (np.median([run(fuse(path)) for _ in range(3)], axis=0) for path in (shallow, deep))
    print("| Planes of 2048 × 2048 uint16 | Time | Peak memory |\n|---|---|---|")
    print(
        f"| 32 | {few[0]:.1f} s | {few[1]:.0f} MB |\n| 320 | {many[0]:.1f} s | {many[1]:.0f} MB |"
    )
    print(f"| Ratio | {many[0] / few[0]:.1f} | {many[1] / few[1]:.2f} |\n", flush=True)
    deep.unlink()

    large = made(work / "large.zarr", *LARGE[:2])
    # The kernel refuses the process any data beyond the cap, so it would fail there.
    seconds, memory = run(["prlimit", f"--data={CAP}", *fuse(large)])
    size = np.prod(LARGE) * 2
    print("| Zarr stack | Size | Cap | Size ÷ cap | Peak memory | Time |\n" + "|---" * 6 + "|")
    print(
        f"| {' × '.join(map(str, LARGE))} uint16 | {size / 1e6:.0f} MB | {CAP / 1e6:.0f} MB "
        f"| {size / CAP:.1f} | {memory:.0f} MB | {seconds:.0f} s |"
    )


if __name__ == "__main__":
    if len(sys.argv) == 4:
        write(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
    else:
        with tempfile.TemporaryDirectory() as folder:
            main(Path(folder))
