"""Step heights and volumes of simulated blocks, and how often the stated uncertainty holds.

Run as ``python benchmarks/topography.py [repeats]``. Each repeat has new texture and noise, and
the base lies at a new place between two planes.
"""

import sys

import numpy as np
from scipy import ndimage

import napari_focus_fusion as ff
from napari_focus_fusion.core.simulation import Surface, photograph
from napari_focus_fusion.core.stack.calibration import Calibration
from napari_focus_fusion.core.topography.measuring import measure
from napari_focus_fusion.core.topography.surface import Topography

STEP, Z_STEP, PIXEL, SIZE = 20.0, 3.0, 2.0, 256
BLOCK = (56, 200)
CALIBRATION = Calibration({"Z": Z_STEP, "Y": PIXEL, "X": PIXEL}, dict.fromkeys("ZYX", "µm"))


def box(top, left, bottom, right):
    return np.array([[top, left], [top, right], [bottom, right], [bottom, left]])


TOP, AROUND = box(72, 72, 184, 184), box(40, 40, 216, 216)
BESIDE = [box(4, 4, 252, 40), box(4, 216, 252, 252)]
DRAWINGS = {
    "base on both sides": (BESIDE, TOP),
    "base on one side": (BESIDE[:1], TOP),
    "two squares of 24 px": ([box(116, 12, 140, 36)], box(116, 80, 140, 104)),
}
CASES = {
    "tilted": {},
    "flat": {"tilt": 0},
    "deep focus": {"blur": 0.5},
    "shallow focus": {"blur": 2},
    "faint and noisy": {"contrast": 0.04, "photons": 500},
    "ndcnp": {"method": "ndcnp"},
    "cnnsr-paper": {"method": "cnnsr-paper"},
}


def fused_block(seed, tilt=2.5, contrast=0.12, method="cnnsr", **optics):
    rng = np.random.default_rng(seed)

    def texture():
        fine, coarse = (ndimage.gaussian_filter(rng.normal(size=(SIZE, SIZE)), s) for s in (0.8, 2))
        return 0.5 + contrast * (fine / fine.std() + coarse / coarse.std()) / np.sqrt(2)

    y, x = np.indices((SIZE, SIZE)) / SIZE
    base = 2 + rng.uniform() + tilt * (0.6 * y + x)
    block = np.zeros((SIZE, SIZE))
    block[slice(*BLOCK), slice(*BLOCK)] = 1
    surfaces = [Surface(texture(), base), Surface(texture(), base + STEP / Z_STEP, block)]
    stack = photograph(surfaces, depth=16, rng=rng, **optics).stack
    return Topography.of(ff.fuse(stack, method=method), calibration=CALIBRATION)


def main(repeats):
    true_volume = STEP * (np.ptp(BLOCK) * PIXEL) ** 2
    print("| Case | Drawing | RMS error (µm) | Worst | Stated ± | Covered |")
    print("|---|---|---|---|---|---|")
    volumes = {}
    for case, options in CASES.items():
        surfaces = [fused_block(seed, **options) for seed in range(repeats)]
        for drawing, (base, top) in DRAWINGS.items():
            found = [measure(s, [top], base, level=True).regions[0] for s in surfaces]
            errors = np.abs([region.step - STEP for region in found])
            stated = np.array([region.uncertainty for region in found])
            print(
                f"| {case} | {drawing} | {np.sqrt(np.mean(errors**2)):.2f} | {errors.max():.2f} "
                f"| {np.median(stated):.2f} | {(errors <= stated).sum()} of {repeats} |",
                flush=True,
            )
        found = [measure(s, [AROUND], BESIDE, level=True).regions[0] for s in surfaces]
        volumes[case] = [100 * (region.volume / true_volume - 1) for region in found]
    for case, errors in volumes.items():
        print(f"Volume, {case}: {min(errors):+.1f}% to {max(errors):+.1f}%")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20)
