"""Whether reading is linear: in the planes of a CZI file, and in the files of a folder.

python benchmarks/reading.py [czi] [folder]
"""

import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
from measuring import medians, print_table, timed

import napari_focus_fusion as ff
from napari_focus_fusion.io.batch.discovery import survey

DEPTH = 10


def compare(units: str, counts: tuple[int, int], cases: dict[str, list[Callable]]) -> None:
    """Print the CPU time for each unit, of each case's small and large input."""

    def row(name: str) -> list:
        costs = medians(*(partial(timed, action) for action in cases[name]), repeats=3)
        few, many = (cost.cpu / count for cost, count in zip(costs, counts, strict=True))
        return [name, f"{1e3 * few:.2f} ms", f"{1e3 * many:.2f} ms", f"{many / few:.2f}"]

    print_table(["", *(f"Each of {n:,} {units}" for n in counts), "Ratio"], map(row, cases))


def czi(scratch: Path) -> None:
    from pylibCZIrw.czi import create_czi

    counts = (60, 600)
    plane = np.random.default_rng(0).poisson(100, (512, 512)).astype(np.uint16)
    paths = [scratch / f"{count}.czi" for count in counts]
    for path, count in zip(paths, counts, strict=True):
        with create_czi(str(path), compression_options="zstd1:") as file:
            for z in range(count):
                file.write(plane, plane={"Z": z})

    def read(path: Path) -> None:
        for _ in ff.read_stack(path):
            pass

    compare("planes", counts, {"Open and read": [partial(read, path) for path in paths]})


def folder(scratch: Path) -> None:
    counts = (100, 1000)
    plane = imagecodecs.tiff_encode(np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8))

    def filled(form: str) -> list[Path]:
        folders = [Path(tempfile.mkdtemp(dir=scratch)) for _ in counts]
        for made, count in zip(folders, counts, strict=True):
            for n, z in np.ndindex(count, DEPTH):
                (made / form.format(n=n, z=z)).write_bytes(plane)
        return folders

    def fuse(made: Path) -> None:
        np.asarray(ff.fuse(ff.read_stack(made).data).image)

    def open_fields(made: Path) -> None:
        for found in survey(made).stacks:
            found.open()[...]

    series, plate = filled("t{n}_z{z}.tif"), filled("s_XY{n}_Z{z}_CH1.tif")
    cases = {
        "Open a time series": [partial(ff.read_stack, made) for made in series],
        "Open it, and fuse it lazily": [partial(fuse, made) for made in series],
        "Find and read a plate's fields": [partial(open_fields, made) for made in plate],
    }
    compare(f"stacks of {DEPTH} files", counts, cases)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ff.FusionWarning)
    parts = {"czi": czi, "folder": folder}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as made:
            parts[name](Path(made))
