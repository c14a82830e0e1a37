"""Make the sample stacks again: ``PYTHONPATH=benchmarks python scripts/make_samples.py``."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import tifffile
from simulation import Scene, Surface, photograph, simulate
from simulation.scans import cut_into_tiles
from simulation.sheets import epithelium

FOLDER = Path(__file__).parents[1] / "sample_data"


def fluorescence(size: int = 288) -> Scene:
    """Cells at different heights, with nuclei in one channel and their bodies in the other."""
    from scipy.ndimage import gaussian_filter

    rng = np.random.default_rng(3)
    y, x = np.indices((size, size))
    nuclei, bodies = [], []
    corners = [(row, column) for row in range(3) for column in range(3)]
    for height, corner in zip(np.linspace(9.5, 1.5, 9), rng.permutation(corners), strict=True):
        row, column = (corner + rng.uniform(0.35, 0.65, 2)) * size / 3
        angle = np.arctan2(y - row, x - column) + rng.uniform(0, 6)
        distance = np.hypot(y - row, x - column) / (1 + 0.18 * np.cos(2 * angle))
        grain = gaussian_filter(rng.normal(size=(2, size, size)), (0, 1.1, 1.1))
        nucleus = np.clip(rng.uniform(11, 15) - distance, 0, 1)
        body = np.clip(rng.uniform(27, 35) * (1 + 0.1 * np.cos(5 * angle)) - distance, 0, 1)
        chromatin = np.clip(0.5 + 0.55 * grain[0], 0.1, 1)
        vesicles = np.clip(0.16 + 1.6 * np.maximum(grain[1] - 0.15, 0), 0, 1) * (1 - 0.7 * nucleus)
        nuclei.append(Surface(chromatin, height, nucleus, opaque=False))
        bodies.append(Surface(vesicles, height, body, opaque=False))
    first, second = (
        photograph(surfaces, depth=12, rng=rng, blur=1.2, photons=900, white=4095, black=100)
        for surfaces in (nuclei, bodies)
    )
    stack, truth = np.stack([first.stack, second.stack], 1), np.stack([first.truth, second.truth])
    return Scene(stack, "ZCYX", truth, second.height, second.specimen)


def in_bytes(scene: Scene) -> Scene:
    """The scene in 8 bits instead of 12. The lower ones are noise, which does not compress."""
    stack, truth = ((pixels >> 4).astype(np.uint8) for pixels in (scene.stack, scene.truth))
    return replace(scene, stack=stack, truth=truth)


def write(name: str, scene: Scene, pixel: float | None = None, step: float = 1) -> None:
    """Write a stack and its truth as ImageJ TIFFs, with the pixel size and Z step in µm."""
    for suffix, pixels, axes in (
        ("", scene.stack, scene.axes),
        ("_truth", scene.truth, scene.axes[1:]),
    ):
        metadata = {"axes": axes, "Info": "Simulated by napari-focus-fusion."}
        if pixel:
            metadata |= {"unit": "um", "spacing": step}
        if "C" in axes:
            ramp, dark = np.arange(256, dtype=np.uint8), np.zeros(256, np.uint8)
            metadata |= {"mode": "composite", "LUTs": [[dark, ramp, ramp], [ramp, dark, ramp]]}
            metadata["LUTs"] = [np.array(table) for table in metadata["LUTs"]]
        tifffile.imwrite(
            FOLDER / f"{name}{suffix}.tif",
            pixels,
            imagej=True,
            photometric="rgb" if "S" in axes else "minisblack",
            compression="zlib",
            predictor=True,
            resolution=(1 / pixel, 1 / pixel) if pixel else None,
            metadata=metadata,
        )


def write_tile_scan() -> None:
    """A stained section on a dome, as 3 × 2 tiles with their stage positions."""
    from skimage import color, data

    picture = color.rgb2gray(data.immunohistochemistry())[140:380, 60:440]
    y, x = np.indices(picture.shape)
    dome = 6.2 - 3.4 * ((y - 120) ** 2 + (x - 190) ** 2) / (120**2 + 190**2)
    rng = np.random.default_rng(0)
    stack = photograph([Surface(picture, dome)], depth=10, rng=rng, blur=1.3, photons=3e4).stack
    scan = cut_into_tiles(stack, 3, 2, overlap=0.2, stage_error=4, spare_planes=2, z_error=0.5)
    with tifffile.TiffWriter(FOLDER / "tile_scan.ome.tif", ome=True) as file:
        for number, tile in enumerate(scan.pixels):
            known = scan.calibration
            (top, left), z = known.stage_positions[number], known.z_by_position[number]
            metadata = {"axes": "ZYX", "Name": known.position_names[number], "Plane": {}}
            for axis, places in zip("ZYX", np.broadcast_arrays(z, top, left), strict=True):
                metadata[f"PhysicalSize{axis}"] = known.scale[axis]
                metadata["Plane"][f"Position{axis}"] = places.round(3).tolist()
                metadata["Plane"][f"Position{axis}Unit"] = ["µm"] * len(z)
            file.write(tile, compression="zlib", predictor=True, metadata=metadata)


if __name__ == "__main__":
    write("colour_pair", simulate("pair", seed=1, size=300))
    write("brightfield", simulate("tissue", seed=1, size=320, blur=1.3, photons=3e4), 0.5, 2.0)
    write("fluorescence", fluorescence(), 0.325, 1.0)
    write("epithelium", in_bytes(epithelium()), 0.3, 1.0)
    write_tile_scan()
