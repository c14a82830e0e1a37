"""Step heights and volumes of simulated blocks, and how often the stated uncertainty holds.

Run as ``python benchmarks/topography.py [repeats]``. Each repeat has new texture and noise, and
the base lies at a new place between two planes. In the first table the step, the tilt, the optics
and the planes' positions are random too.
"""

import sys
import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np
from measuring import print_table
from scipy import ndimage
from simulation import Objective, Surface, photograph

import napari_focus_fusion as ff
from napari_focus_fusion.core.stack.calibration import Calibration
from napari_focus_fusion.core.stack.stack import ArrayStack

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


SPACINGS = ("even", "descending", "gaps", "excluded", "uneven", "all of these")
TWO_FACES = ff.Drawing(base=[[(0, 0), (96, 64)]], regions=[[(0, 96), (96, 160)]], level=True)


def texture(rng, shape, contrast):
    fine, coarse = (ndimage.gaussian_filter(rng.normal(size=shape), s) for s in (0.8, 2))
    return 0.5 + contrast * (fine / fine.std() + coarse / coarse.std()) / np.sqrt(2)


def random_step(seed, spacing):
    """A stack of two faces, the planes to exclude, and the true step in micrometres.

    Of the planes that are missing or excluded, one is always among the two nearest to a face.
    """
    rng = np.random.default_rng([seed, SPACINGS.index(spacing)])

    def has(fault):
        return spacing in (fault, SPACINGS[-1])

    z = np.cumsum(rng.uniform(0.5, 1.5, 14) if has("uneven") else np.ones(14))
    low, high = z[2] + rng.uniform(0.2, 1.2), z[-3] - rng.uniform(0.2, 3.2)
    y, x = np.indices((96, 160))
    tilt = rng.choice([0, 1]) * (
        rng.uniform(-1, 1) * (y - 48) / 96 + rng.uniform(-1, 1) * (x - 80) / 160
    )
    lower, upper = (texture(rng, x.shape, rng.uniform(0.06, 0.15)) for _ in range(2))

    def chosen():
        near = np.argsort(abs(z - rng.choice([low, high])))[rng.integers(2)]
        return sorted({int(near), *rng.integers(1, len(z) - 1, rng.integers(2)).tolist()})

    z = np.delete(z, chosen()) if has("gaps") else z
    z = z[::-1] if has("descending") else z
    blur, photons = rng.uniform(0.5, 2), 10 ** rng.uniform(3, 4)

    def through_a_disc(at):
        faces = [Surface(lower, low + tilt - at), Surface(upper, high + tilt - at, 1.0 * (x >= 80))]
        return photograph(faces, depth=1, rng=rng, blur=blur, photons=photons).stack[0]

    def through_a_gaussian(at):
        """With no tilt. It gives the peaks another shape."""
        left, right = (
            ndimage.gaussian_filter(light, blur * abs(height - at))
            for light, height in ((lower, low), (upper, high))
        )
        return rng.poisson(photons * np.where(x < 80, left, right).clip(0)).astype(np.uint16)

    planes = list(map(through_a_gaussian if seed % 3 == 2 else through_a_disc, z))
    stack = ArrayStack(np.array(planes), "ZYX")
    stack.calibration = CALIBRATION.with_z_positions(100 + Z_STEP * z)
    return stack, chosen() if has("excluded") else [], Z_STEP * (high - low)


def error_and_interval(seed, spacing):
    """Those of a random step, in Z steps. They are NaN if too few heights are trusted."""
    stack, exclude, truth = random_step(seed, spacing)
    with (
        suppress(ff.FusionError),
        warnings.catch_warnings(action="ignore", category=ff.FusionWarning),
    ):
        (top,) = ff.measure(ff.fuse(stack, exclude=exclude), TWO_FACES).regions
        return (top.step - truth) / Z_STEP, top.uncertainty / Z_STEP
    return np.nan, np.nan


def spacing_rows(repeats):
    for spacing in SPACINGS:
        found = np.array([error_and_interval(seed, spacing) for seed in range(repeats)])
        errors, stated = found[np.isfinite(found).all(axis=1)].T
        held = f"{(abs(errors) <= stated).sum()}/{len(errors)}"
        yield spacing, f"{np.sqrt(np.mean(errors**2)):.3f}", f"± {np.median(stated):.2f}", held


def fused_block(seed, tilt=2.5, contrast=0.12, method="cnnsr", **optics):
    rng = np.random.default_rng(seed)
    y, x = np.indices((SIZE, SIZE)) / SIZE
    base = 2 + rng.uniform() + tilt * (0.6 * y + x)
    block = np.zeros((SIZE, SIZE))
    block[slice(*BLOCK), slice(*BLOCK)] = 1
    lower, upper = (texture(rng, block.shape, contrast) for _ in range(2))
    surfaces = [Surface(lower, base), Surface(upper, base + STEP / Z_STEP, block)]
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
        found = list(measured(surfaces, AROUND, BESIDE))
        errors = np.array([region.volume / true_volume - 1 for region in found])
        stated = np.array([region.volume_uncertainty / true_volume for region in found])
        held = f"± {np.median(stated):.1%}; {(abs(errors) <= stated).sum()}/{len(found)}"
        yield [*cells, f"{errors.min():+.1%} to {errors.max():+.1%}; {held}"]


def measured(surfaces, outline, base):
    """The region on each surface, but for those where too few heights are trusted."""
    for surface in surfaces:
        with suppress(ff.FusionError):
            (region,) = ff.measure(surface, ff.Drawing([], base, [outline], level=True)).regions
            if not np.isnan(region.step):
                yield region


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 20
    print("Random steps, in Z steps.")
    print_table(["Planes", "RMS error", "Median interval", "Held"], spacing_rows(5 * count))
    print("Step: RMS error in µm; median stated interval; how often it held.")
    print_table(["Case", *DRAWINGS, "Volume"], rows(count))
