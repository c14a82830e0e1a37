"""What the way through dask costs: in long series, in building its graph, and in large planes.

python benchmarks/lazy.py [series] [graph] [planes]
"""

import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import zarr
from measuring import medians, print_table, timed
from scale import CHUNK, Ramp

import napari_focus_fusion as ff

DEPTH = 16


def ramp(side: int) -> np.ndarray:
    bands = Ramp(DEPTH, side)
    rows = range(0, side, CHUNK)
    return np.array([np.vstack([bands.band(z) for _ in rows])[:side] for z in range(DEPTH)])


def fuse(images, axes: str = "ZYX") -> None:
    np.asarray(ff.fuse(images, axes=axes).image)


def series() -> None:
    """The CPU time for each stack of a whole series, the building of the graph included."""
    stack, lengths = ramp(32), (20, 2000)

    def fuse_series(letter: str, length: int) -> None:
        repeated = np.broadcast_to(stack, (length, *stack.shape))
        fuse(da.from_array(repeated, (1, 1, -1, -1), name=False), letter + "ZYX")

    def row(letter: str) -> list:
        (few,) = medians(partial(timed, fuse_series, letter, lengths[0]), repeats=9)
        short = few.cpu / lengths[0]
        long = timed(fuse_series, letter, lengths[1]).cpu / lengths[1]
        return [letter, f"{1e3 * short:.1f} ms", f"{1e3 * long:.1f} ms", f"{long / short:.2f}"]

    header = [f"Each of {length:,} stacks" for length in lengths]
    print_table(["Axis", *header, "Ratio"], map(row, "TP"))


def graph() -> None:
    def row(side: int) -> list:
        images = da.zeros((10_000, DEPTH, 2048, 2048), dtype="u2", chunks=(1, 1, side, side))
        return [f"{side} × {side}", f"{timed(ff.fuse, images, axes='TZYX').cpu:.1f} s"]

    print_table(["Chunks", "Graph for 10,000 time points"], map(row, (2048, 512)))


def planes() -> None:
    stack, chunks = ramp(5120), (1, CHUNK, CHUNK)
    with tempfile.TemporaryDirectory() as folder:
        stored = zarr.create_array(Path(folder, "stack.zarr"), data=stack, chunks=chunks)
        inputs = {
            "NumPy": stack,
            "dask, nothing to decode": da.from_array(stack, chunks, name=False),
            "dask, from Zarr": da.from_zarr(stored),
        }
        costs = medians(*(partial(timed, fuse, each) for each in inputs.values()), repeats=3)
    rows = (
        [name, f"{cost.cpu:.1f} s", f"{cost.cpu / costs[0].cpu:.2f}"]
        for name, cost in zip(inputs, costs, strict=True)
    )
    print_table([f"{DEPTH} planes of 5120 × 5120", "CPU time", "Ratio"], rows)


PARTS = {"series": series, "graph": graph, "planes": planes}

if __name__ == "__main__":
    warnings.simplefilter("ignore", ff.FusionWarning)
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
