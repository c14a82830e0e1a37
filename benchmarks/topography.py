"""Step heights and volumes of simulated blocks, and how often the stated uncertainty holds.

Run as ``python benchmarks/topography.py [repeats]``. Each repeat has new texture and noise, and
the base lies at a new place between two planes.
"""

import sys
from contextlib import suppress
from dataclasses import replace

import numpy as np
from measuring import print_table
from scipy import ndimage
from simulation import Objective, Surface, photograph

import napari_focus_fusion as ff
from napari_focus_fusion.core.stack.calibration import Calibration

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
    "wave optics": {"objective": Objective(0.3, pixel=0.7, step=Z_STEP, spherical=0.3)},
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
    return replace(ff.fuse(stack, method=method), calibration=CALIBRATION)


def rows(repeats):
    true_volume = STEP * (np.ptp(BLOCK) * PIXEL) ** 2
    for case, options in CASES.items():
        surfaces = [fused_block(seed, **options) for seed in range(repeats)]
        cells = [case]
        for base, top in DRAWINGS.values():
            found = list(measured(surfaces, top, base))
            errors = np.abs([region.step - STEP for region in found])
            stated = np.array([region.uncertainty for region in found])
            held = f"{(errors <= stated).sum()}/{len(found)}"
            cells.append(f"{np.sqrt(np.mean(errors**2)):.2f}; ± {np.median(stated):.2f}; {held}")
        volumes = [region.volume / true_volume - 1 for region in measured(surfaces, AROUND, BESIDE)]
        yield [*cells, f"{min(volumes):+.1%} to {max(volumes):+.1%}"]


def measured(surfaces, outline, base):
    """The region on each surface, but for those where too few heights are trusted."""
    for surface in surfaces:
        with suppress(ff.FusionError):
            (region,) = ff.measure(surface, ff.Drawing([], base, [outline], level=True)).regions
            if not np.isnan(region.step):
                yield region


if __name__ == "__main__":
    print("Step: RMS error in µm; median stated interval; how often it held.")
    print_table(["Case", *DRAWINGS, "Volume"], rows(int(sys.argv[1]) if sys.argv[1:] else 20))
