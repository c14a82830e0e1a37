import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import napari_focus_fusion as ff
from napari_focus_fusion.core.base.run import Run
from napari_focus_fusion.core.prepare.alignment import pyramid
from napari_focus_fusion.core.prepare.alignment.estimate import estimate_transforms
from napari_focus_fusion.core.stack.planes import GreyPlane, GreyStack

SHAPE = (208, 208)


def estimate(stack, model="similarity", workers=1):
    with Run(workers) as run:
        planes = stack if isinstance(stack, GreyStack) else GreyStack(stack)
        return estimate_transforms(planes, model, run)


def wander(depth, *, zoom=0.0, turn=0.0, step=0.7):
    moves = np.outer(np.linspace(0, 1, depth), [0, 0, zoom, turn])
    moves[1:, :2] = np.cumsum(np.random.default_rng(1).normal(0, step, (depth - 1, 2)), axis=0)
    return moves


def texture(shape, sigma=1.5, seed=0):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma)
    return (0.5 + 0.1 * field / field.std()).astype(np.float32)


@pytest.fixture(scope="module")
def drifting(scene, film):
    return film(scene("tissue"), wander(12, zoom=0.03, turn=0.02), SHAPE)


@pytest.mark.parametrize("name", ["tissue", "steps", "smooth", "cells", "fibres", "noisy"])
def test_known_drift_is_found_through_defocus(name, scene, film, corner_errors):
    stack, true = film(scene(name), wander(len(scene(name))), SHAPE)
    found = estimate(stack, "translation")
    assert found.failed == ()
    assert corner_errors(found.transforms, true, SHAPE).max() < 0.3


@pytest.mark.parametrize("name", ["tissue", "steps", "smooth", "cells", "fibres", "noisy", "pair"])
def test_defocus_alone_is_not_motion(name, scene):
    found = estimate(scene(name), "affine")
    assert found.failed == ()
    assert (found.transforms == np.eye(3)).all()


def test_a_swelling_blob_is_not_magnification():
    z, y, x = np.ogrid[-6:7, -64:64, -64:64]
    variance = 150 + 8 * z**2
    stack = 150 / variance * np.exp(-(y**2 + x**2 / 1.5) / (2 * variance))
    stack += np.random.default_rng(0).normal(0, 0.002, stack.shape)
    assert (estimate(stack).transforms == np.eye(3)).all()


def test_a_few_discs_that_merge_with_defocus_do_not_turn(discs):
    assert (estimate(discs(0)).transforms == np.eye(3)).all()


def test_turning_and_magnification_are_found_despite_flicker(drifting, corner_errors):
    stack, true = drifting
    gains = np.random.default_rng(0).uniform(0.6, 1.5, (12, 1, 1))
    found = estimate(stack * gains + 0.1 * gains[::-1])
    assert (found.transforms[0] == np.eye(3)).all()
    assert corner_errors(found.transforms, true, SHAPE).max() < 0.15


def test_shear_is_found_by_the_affine_model(corner_errors):
    true = np.array([np.eye(3), [[1.01, 0.015, -2.3], [0.004, 0.985, 1.2], [0, 0, 1]]])
    stack = [ndimage.affine_transform(texture(SHAPE), t, mode="reflect") for t in true]
    assert corner_errors(estimate(stack, "affine").transforms, true, SHAPE).max() < 0.05


def test_a_jump_of_a_fifth_of_the_plane_is_found(film, corner_errors):
    stack, true = film([texture((320, 320))] * 2, [[0, 0, 0, 0], [41.3, -37.6, 0, 0]], SHAPE)
    assert corner_errors(estimate(stack).transforms, true, SHAPE).max() < 0.05


def test_error_does_not_add_up_over_300_planes(film, corner_errors):
    sharp = texture((128, 128))
    planes = [ndimage.gaussian_filter(sharp, abs(z - 150) / 50) for z in range(300)]
    stack, true = film(planes, np.outer(np.arange(300), [0.03, -0.02, 0, 0]), (96, 96))
    stack += np.random.default_rng(0).normal(0, 0.01, stack.shape)
    assert corner_errors(estimate(stack, "translation").transforms, true, (96, 96)).max() < 0.3


def test_dust_and_hot_pixels_do_not_hold_slow_drift_back(scene, film, corner_errors):
    stack, true = film(scene("smooth"), np.outer(np.arange(18), [0.2, -0.15, 0, 0]), SHAPE)
    rng = np.random.default_rng(0)
    dust = np.zeros(SHAPE)
    dust[tuple(rng.integers(0, 208, (2, 10)))] = 1
    dust = ndimage.gaussian_filter(dust, 2)
    stack *= 1 - 0.5 * dust / dust.max()
    stack[:, *rng.integers(0, 208, (2, 60))] = 2
    assert corner_errors(estimate(stack, "translation").transforms, true, SHAPE).max() < 0.3


@pytest.mark.parametrize("blank", [(0,), (5,), (11,), (3, 4, 5, 6)])
def test_blank_planes_are_named_and_bridged(blank, drifting, corner_errors):
    stack, true = drifting[0].copy(), drifting[1]
    stack[list(blank)] = 0
    stack[blank[-1]] = np.random.default_rng(0).normal(0, 0.01, SHAPE)
    found = estimate(stack)
    assert found.failed == blank
    good = [z for z in range(12) if z not in blank]
    true = np.linalg.inv(true[good[0]]) @ true
    assert corner_errors(found.transforms, true, SHAPE)[good].max() < 0.3
    around = found.transforms[np.clip([blank[0] - 1, blank[-1] + 1], good[0], good[-1])]
    guess = found.transforms[list(blank)].mean(axis=0)
    assert corner_errors(guess[None], around.mean(axis=0), SHAPE) < 0.1


def test_planes_out_of_sequence_are_aligned_too(drifting, corner_errors):
    order = [0, 9, 1, 2, 3, 4, 11, 5, 6, 7, 8, 10]
    found = estimate(drifting[0][order])
    assert found.failed == ()
    assert corner_errors(found.transforms, drifting[1][order], SHAPE).max() < 0.3


@pytest.mark.parametrize("shape", [(4, 96, 96), (4, 5, 200), (4, 17, 17)])
def test_noise_and_slivers_fail_without_moving(shape):
    found = estimate(np.random.default_rng(0).random(shape))
    assert found.failed == (1, 2, 3)
    assert (found.transforms == np.eye(3)).all()


def test_pixels_without_data_are_ignored(drifting, corner_errors):
    valid = np.random.default_rng(0).random(SHAPE) > 0.02
    valid[40:90, 100:180] = False

    class Holed(GreyStack):
        def read(self, z, window):
            known = valid[window.slices]
            return GreyPlane(super().read(z, window).values * known, known)

    assert corner_errors(estimate(Holed(drifting[0])).transforms, drifting[1], SHAPE).max() < 0.2


def test_workers_and_tiles_do_not_change_a_bit(film, monkeypatch):
    stack, _ = film([texture((600, 640), 2)] * 3, wander(3, zoom=0.01), (561, 603))
    windows = []

    class Watched(GreyStack):
        def read(self, z, window):
            windows.append(window)
            return super().read(z, window)

    whole = estimate(Watched(stack)).transforms
    assert len(windows) == 3
    assert not (whole[1] == np.eye(3)).all()
    assert (estimate(stack, workers=3).transforms == whole).all()
    windows.clear()
    monkeypatch.setattr(pyramid, "_TILE", 256)
    assert np.allclose(estimate(Watched(stack)).transforms, whole, rtol=0, atol=1e-4)
    assert max(max(window.shape) for window in windows) < 300


def test_aligned_beads_are_left_untouched(beads):
    aligned = ff.fuse(beads, align="similarity")
    assert (aligned.transforms == np.eye(3)).all()
    assert np.array_equal(aligned.image, ff.fuse(beads).image)


def test_moving_planes_fuse_with_clean_borders(film, corner_errors):
    shape, sharp = (101, 307), texture((161, 367), 1.2)
    bands = np.clip((np.arange(367) - 30) * 8 // 307, 0, 7)
    blurs = np.array([ndimage.gaussian_filter(sharp, 0.5 * distance) for distance in range(8)])
    planes = [np.choose(abs(bands - z), blurs) for z in range(8)]
    stack, true = film(planes, wander(8, zoom=0.03, turn=0.03, step=1.5), shape)
    stack[3] = 0
    with pytest.warns(ff.FusionWarning, match="Plane 3 could not be aligned"):
        result = ff.fuse(stack, align="similarity")

    assert np.delete(corner_errors(result.transforms, true, shape), 3).max() < 0.3
    assert set(np.unique(result.index_map)) == {0, 1, 2, 4, 5, 6, 7}
    points = np.dstack([*np.indices(shape), np.ones(shape)])[..., None]
    sources = (np.linalg.inv(result.transforms)[result.index_map] @ points)[..., :2, 0]
    assert (sources >= -0.5).all()
    assert (sources <= np.subtract(shape, 0.5)).all()
    error = (result.image - sharp[30:-30, 30:-30])[:, bands[30:-30] != 3]
    assert np.sqrt(np.mean(error**2)) < 0.15 * sharp.std()


def test_real_focus_breathing_is_steady_around_a_stray_plane(data_dir):
    paths = sorted((data_dir / "stacks/connector").iterdir())[42:51]
    found = estimate([np.asarray(Image.open(path).convert("L")) / 255 for path in paths])
    assert found.failed == ()
    ordered = np.delete(found.transforms, 4, axis=0)
    per_plane = np.diff(ordered[:, 0, 0]) / np.diff([0, 1, 2, 3, 5, 6, 7, 8])
    assert np.allclose(per_plane, per_plane.mean(), rtol=0.05)
    centres = found.transforms @ [600, 800, 1]
    assert np.abs(centres - centres[0]).max() < 15
