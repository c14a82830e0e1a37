"""Tile scans: how close the mosaic comes to the uncut stack, and what 400 tiles cost.

python benchmarks/stitching.py [quality] [scale] [trial]

`quality` needs the public data. `scale` needs Linux and 10 GB of disk, and `trial` is the same on
6 and 20 tiles. Give SEAMS=FOLDER in the environment to get each mosaic as a picture.
"""

import multiprocessing
import os
import sys
import tempfile
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from measuring import OURS, print_table, run
from simulation.scans import PIXEL, Z_STEP, cut_into_tiles, slope, vignetting

import napari_focus_fusion as ff
from napari_focus_fusion.core.heights import physical_height

STACKS = ("bracket", "cards", "lettering", "midge")
CONFIDENT = 0.5
SIDE, PITCH, DEPTH, CAP = 1024, 870, 5, 2 * 10**9


def quality(_: Path) -> None:
    def rows():
        for name in STACKS:
            stack = np.asarray(
                ff.read_stack(Path(os.environ["FOCUS_FUSION_DATA"], f"real/{name}.tif"))
            )
            scan = cut_into_tiles(stack, 4, 3, snake=True, spare_planes=len(stack) // 7, z_error=1)
            whole, tiles = ff.fuse(stack), ff.fuse(scan)
            unplaced = replace(tiles.calibration, stage_positions=(), z_by_position=())
            mosaics = {
                "stage": ff.stitch(tiles),
                "grid": ff.stitch(replace(tiles, calibration=unplaced), grid="4x3"),
            }
            for source, mosaic in mosaics.items():
                yield [f"`{name}`", source, *scores(scan, mosaic, whole)]
                if folder := os.environ.get("SEAMS"):
                    ff.write_result(mosaic, Path(folder, f"{name}-{source}.png"), overwrite=True)

    warnings.simplefilter("ignore", ff.FusionWarning)
    print_table(["Stack", "Layout from", "Worst tile", "PSNR", "Heights within 0.3 planes"], rows())


def scores(scan, mosaic, whole) -> list[str]:
    """The picture is compared after one gain, and the heights after one offset."""
    covered = scan.covered(mosaic)
    ours, theirs = mosaic.image[covered].astype(float), scan.part_of(whole.image, mosaic)[covered]
    ours *= (ours * theirs).sum() / np.square(ours).sum()
    psnr = 10 * np.log10(np.iinfo(theirs.dtype).max ** 2 / np.square(ours - theirs).mean())
    confident = np.minimum(mosaic.confidence, scan.part_of(whole.confidence, mosaic)) > CONFIDENT
    planes = physical_height(mosaic.height, mosaic.calibration) / Z_STEP
    errors = (planes - scan.part_of(whole.height, mosaic))[confident]
    close = np.mean(abs(errors - np.median(errors)) < 0.3)
    return [f"{scan.misplacement(mosaic).max():.2f} px", f"{psnr:.1f} dB", f"{close:.0%}"]


def write_scan(path: Path, columns: int, rows: int) -> np.ndarray:
    """Write shaded tiles of a specimen that repeats every 2,000 pixels. Returns their corners."""
    import tifffile

    rng, light = np.random.default_rng(0), vignetting((SIDE, SIDE), 0.25)
    specimen = slope((2000, 2000), DEPTH)[0]
    specimen = np.pad(specimen, [(0, 0), (0, SIDE), (0, SIDE)], "wrap")
    stage = PITCH * np.array(list(np.ndindex(rows, columns)))
    corners = stage + rng.integers(-8, 9, stage.shape)
    with tifffile.TiffWriter(path, bigtiff=True, ome=True) as file:
        for place, (top, left) in zip(PIXEL * stage, corners % 2000, strict=True):
            tile = (specimen[:, top : top + SIDE, left : left + SIDE] * light).astype(np.uint16)
            metadata = {"axes": "ZYX", "PhysicalSizeZ": Z_STEP, "Plane": {}}
            for axis, position in zip("YX", place.tolist(), strict=True):
                metadata[f"PhysicalSize{axis}"] = PIXEL
                metadata["Plane"][f"Position{axis}"] = [position] * DEPTH
                metadata["Plane"][f"Position{axis}Unit"] = ["µm"] * DEPTH
            file.write(tile + rng.integers(0, 16, tile.shape, np.uint16), metadata=metadata)
    return corners


def scale(grids: list[tuple[int, int]], work: Path) -> None:
    def row(grid: tuple[int, int]) -> list[str]:
        # In a process of its own, because a child starts with its parent's peak memory.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            corners = pool.apply(write_scan, (work / "scan.ome.tif", *grid))
        # The kernel refuses the process any data beyond the cap, so it would fail there.
        fuse = ["prlimit", f"--data={CAP}", OURS, "fuse", work / "scan.ome.tif", "--overwrite"]
        apart = run([*fuse, "-o", work / "fused.ome.zarr"])
        joined = run([*fuse, "-o", work / "fused.ome.zarr", "--stitch"])
        found = ff.read_provenance(work / "fused.ome.zarr")["mosaic"]["positions"]
        return [
            len(corners),
            *(f"{cost.cpu / len(corners):.2f} s" for cost in (apart, joined)),
            f"{joined.cpu / apart.cpu - 1:.0%}",
            f"{joined.memory:,.0f} MB",
            f"{np.ptp(found - corners, axis=0).max():.2f} px",
        ]

    row((2, 1))  # It compiles the kernels.
    header = ["Tiles", "CPU time per tile, fused", "and stitched", "Added", "Peak memory"]
    print_table([*header, "Worst tile"], map(row, grids))


PARTS = {
    "quality": quality,
    "scale": partial(scale, [(8, 5), (20, 20)]),
    "trial": partial(scale, [(3, 2), (5, 4)]),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or ["quality", "scale"]:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](Path(folder))
