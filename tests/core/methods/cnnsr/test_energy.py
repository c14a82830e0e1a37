from itertools import pairwise, product

import numpy as np
import pytest
from scipy import ndimage

import napari_focus_fusion as ff
from napari_focus_fusion.core.base import budgets
from napari_focus_fusion.core.base.run import Run
from napari_focus_fusion.core.filters import gaussian
from napari_focus_fusion.core.methods.cnnsr.constants import FRINGE_PRICE, SEAM_PRICE, SWITCH_PRICE
from napari_focus_fusion.core.methods.cnnsr.energy import best_planes


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("turned", [False, True])
def test_a_row_of_patches_gets_the_least_energy_to_a_thousandth(seed, turned):
    rng = np.random.default_rng(seed)
    focus, grey = (
        rng.random((2, 1, 6, 3), np.float32) * np.float32([0.05, 0.1])[:, None, None, None]
    )
    switch = SWITCH_PRICE[0] * 0.002 + SWITCH_PRICE[1] * gaussian(focus.max(axis=2), 1.0)[0]
    fringe = rng.random((1, 6), np.float32) * np.float32(0.01)
    skip = FRINGE_PRICE * gaussian(fringe, 1.0)[0]
    between = (grey[0, 1:] + grey[0, :-1]) / 2

    def energy(planes):
        seams = sum(
            SEAM_PRICE * abs(between[x, a] - between[x, b])
            + switch[x] * (a != b)
            + skip[x] * (abs(a - b) > 1)
            for x, (a, b) in enumerate(pairwise(planes))
        )
        return seams - 8 * focus[0, range(6), planes].sum()

    tables = [table.swapaxes(0, 1).copy() if turned else table for table in (focus, grey, fringe)]
    with Run(1) as run:
        found = best_planes(*tables, 8, 0.002, run).ravel().tolist()
    assert energy(found) == pytest.approx(min(map(energy, product(range(3), repeat=6))), rel=1e-3)


def test_the_glow_of_a_blurred_edge_stays_off_the_smooth_ground():
    letters = np.full((160, 160), 40.0)
    letters[40:120, 40:56] = letters[40:120, 100:116] = 230
    letters = ndimage.gaussian_filter(letters, 1.5)
    stack = np.stack([ndimage.gaussian_filter(letters, 5 * abs(z - 2)) for z in range(6)])
    stack += np.random.default_rng(0).normal(0, 1, stack.shape)
    assert np.abs(ff.fuse(stack).image - letters).max() < 8


def test_workers_that_share_a_tile_in_strips_change_nothing(monkeypatch):
    rng = np.random.default_rng(0)
    sharp = ndimage.gaussian_filter(rng.random((420, 90)), 0.7)
    blurs = np.stack([ndimage.gaussian_filter(sharp, 1.2 * steps) for steps in range(5)])
    focus = np.indices(sharp.shape).sum(axis=0) // 23 % 5
    stack = np.take_along_axis(blurs, abs(focus - np.arange(5)[:, None, None]), 0)
    stack += rng.normal(0, 0.005, stack.shape)
    monkeypatch.setattr(budgets, "LEAST_BLOCK", 100)
    whole, in_strips = (ff.fuse(stack, blend="smooth", workers=count) for count in (1, 4))
    for name in ("image", "index_map", "height", "confidence"):
        np.testing.assert_array_equal(getattr(in_strips, name), getattr(whole, name))
