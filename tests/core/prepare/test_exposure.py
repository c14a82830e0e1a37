from functools import cache

import numpy as np
import pytest
from simulation import simulate

import napari_focus_fusion as ff
from napari_focus_fusion.core.base.run import Run
from napari_focus_fusion.core.prepare.exposure import Exposure, match_exposures
from napari_focus_fusion.core.prepare.grey import find_ranges
from napari_focus_fusion.core.prepare.reduction import ReducedStack
from napari_focus_fusion.core.stack.axes import Layout
from napari_focus_fusion.core.stack.cache import PieceCache
from napari_focus_fusion.core.stack.reading import Corrections, StoredStack
from napari_focus_fusion.core.stack.stack import ArrayStack


@cache
def scene(name):
    """A simulated stack as (Z, Y, X, K) floats up to 1."""
    stack = simulate(name, size=192).stack
    return stack.reshape(*stack.shape[:3], -1) / stack.max()


def estimate(stack, *, only_flicker=False):
    planes, layout = (
        range(len(stack)),
        Layout(axes := "ZYXS" if stack.shape[3] == 3 else "ZYXC", stack.shape),
    )
    stored = StoredStack(ArrayStack(stack, axes), layout, (), PieceCache(0))
    with Run(1) as run:
        reduced, still = (
            ReducedStack(stored, find_ranges(stored, planes, run), run),
            Corrections.none(len(stack)),
        )
        gain, offset = match_exposures(reduced, planes, still, run, only_flicker=only_flicker)
    return Exposure(gain[:, 0], offset[:, 0])


def exposed(stack, exposures):
    return stack * np.reshape(exposures, (-1, 1, 1, 1))


def one_bright(depth):
    return np.where(np.arange(depth) == 4, 1.5, 1)


def bleaching(depth):
    return np.geomspace(1, 0.5, depth)


def unevenness(gain, exposures):
    corrected = gain * exposures[:, None]
    return np.abs(corrected / np.median(corrected, axis=0) - 1).max()


@pytest.mark.parametrize("name", ["tissue", "steps", "cells"])
def test_defocus_is_not_taken_for_exposure(name):
    gain, offset = estimate(scene(name))
    assert (gain == 1).all()
    assert (offset == 0).all()


@pytest.mark.parametrize("name", ["tissue", "steps", "cells"])
@pytest.mark.parametrize("fault", [one_bright, bleaching])
@pytest.mark.parametrize("dark", [0.3, -2])
def test_exposure_is_found_above_any_dark_level(name, fault, dark):
    exposures = fault(len(scene(name)))
    assert unevenness(estimate(exposed(scene(name), exposures) + dark).gain, exposures) < 0.05


@pytest.mark.parametrize("fault", [one_bright, bleaching])
@pytest.mark.parametrize("noise", [0, 6, 20])
def test_noise_on_a_dark_field_does_not_hide_the_dark_level(fault, noise):
    rng = np.random.default_rng(0)
    z, y, x = np.ogrid[:15, :192, :192]
    light = np.zeros((15, 192, 192))
    for cz, cy, cx in rng.uniform((3, 20, 20), (12, 172, 172), (15, 3)):
        variance = 5 + 2 * (z - cz) ** 2
        light += 7000 / variance * np.exp(-((y - cy) ** 2 + (x - cx) ** 2) / (2 * variance))
    stack = exposed(light[..., None], fault(15)) + rng.normal(100, noise, (15, 192, 192, 1))
    assert unevenness(estimate(stack).gain, fault(15)) < 0.05


def test_a_channel_of_noise_alone_is_left_alone():
    gain, offset = estimate(np.random.default_rng(0).normal(100, 5, (20, 192, 192, 3)))
    assert (gain == 1).all()
    assert (offset == 0).all()


def test_added_light_is_subtracted_not_divided():
    haze = np.random.default_rng(0).uniform(0, 0.2, 12)
    gain, offset = estimate(scene("tissue") + haze[:, None, None, None])
    assert np.allclose(gain, 1, atol=0.01)
    assert np.ptp(offset + haze[:, None], axis=0).max() < 0.01


def test_a_plane_that_clips_gets_its_true_gain():
    stack = np.minimum(exposed(scene("tissue"), one_bright(12)), 1.1)
    assert (stack[4] == 1.1).mean() > 0.1
    assert unevenness(estimate(stack).gain, one_bright(12)) < 0.05


def test_the_correction_follows_the_intensity_scale():
    stack = exposed(scene("tissue"), bleaching(12))
    plain, scaled = estimate(stack), estimate(stack * 4000 - 700)
    assert np.allclose(scaled.gain, plain.gain, atol=1e-3)
    assert np.allclose(scaled.offset, 4000 * plain.offset + 700 * (plain.gain - 1), atol=2)


def test_black_planes_and_missing_pixels_are_passed_over():
    stack = exposed(scene("tissue"), one_bright(12))
    stack[0] = 0
    stack[7] = np.random.default_rng(0).normal(0, 0.002, stack[7].shape)
    stack[9] = np.nan
    stack[3:6, :30] = np.nan
    gain, offset = estimate(stack)
    assert (gain[[0, 7, 9]] == 1).all()
    assert (offset[[0, 7, 9]] == 0).all()
    assert unevenness(gain, one_bright(12)) < 0.03


@pytest.mark.parametrize("fault", [one_bright, bleaching])
def test_no_plane_gains_ground_and_no_seams_show(fault):
    even = (scene("tissue").mean(axis=3) * 2000).astype(np.uint16)
    uneven = (even * fault(12)[:, None, None] + 100).astype(np.uint16)
    wanted = ff.fuse(even)
    image = wanted.image * np.median(fault(12)) + 100

    def faults(result):
        moved = np.mean(result.index_map != wanted.index_map)
        return moved, np.sqrt(np.mean((result.image - image) ** 2)) / image.mean()

    moved, seams = faults(ff.fuse(uneven, match_exposure=True))
    assert moved < 0.03
    assert seams < 0.01
    assert faults(ff.fuse(uneven, match_exposure=False))[1] > 0.05
    assert (faults(ff.fuse(uneven))[1] < 0.01) == (fault is one_bright)


def through_focus(depth, peak, width):
    return 0.2 + np.exp(-0.5 * ((np.arange(depth) - peak) / width) ** 2)


COURSES = {
    "steady": np.ones(24),
    "bleaching": bleaching(24),
    "through focus": 1 + through_focus(24, 12, 8),
}
FLICKERS = {
    "one bright": one_bright(24),
    "first dim": np.where(np.arange(24) == 0, 0.6, 1),
    "two dim": np.where(np.isin(np.arange(24), (11, 12)), 0.6, 1),
    "a step": np.where(np.arange(24) < 16, 1, 1.5),
    "alternating": 1 + 0.1 * (-1) ** np.arange(24),
    "random": np.random.default_rng(0).uniform(0.8, 1.2, 24),
}


@pytest.mark.parametrize("flicker", FLICKERS)
@pytest.mark.parametrize("course", COURSES)
def test_flicker_is_removed_and_the_course_of_the_light_is_kept(course, flicker):
    stack = (
        exposed(scene("cells")[:12].repeat(2, axis=0), COURSES[course] * FLICKERS[flicker]) + 0.3
    )
    gain = estimate(stack, only_flicker=True).gain
    assert unevenness(gain, FLICKERS[flicker]) < (0.02 if course == "steady" else 0.1)


def test_only_the_plane_that_flickers_is_changed():
    gain, offset = estimate(exposed(scene("tissue"), one_bright(12)), only_flicker=True)
    assert (np.delete(gain, 4, axis=0) == 1).all()
    assert not np.delete(offset, 4, axis=0).any()


@pytest.mark.parametrize("width", [0.7, 1, 1.5, 3, 10])
@pytest.mark.parametrize("peak", [0, 1, 5, 6.5, 11])
def test_brightness_that_rises_and_falls_through_focus_is_no_flicker(peak, width):
    stack = exposed(scene("tissue"), through_focus(12, peak, width))
    assert (estimate(stack, only_flicker=True).gain == 1).all()


@pytest.mark.parametrize("left", [0.9, 0.5, 0.05])
def test_bleaching_is_no_flicker(left):
    stack = exposed(scene("tissue"), np.geomspace(1, left, 12))
    assert (estimate(stack, only_flicker=True).gain == 1).all()


def test_a_picture_that_alternates_with_its_negative_is_no_flicker():
    stack = scene("tissue").copy()
    stack[1::2] = 1 - stack[1::2]
    assert (estimate(stack, only_flicker=True).gain == 1).all()


def test_dim_light_above_a_cameras_offset_is_seen_to_flicker():
    gain = estimate(exposed(scene("cells"), one_bright(20)) + 50, only_flicker=True).gain
    assert unevenness(gain, one_bright(20)) < 0.05
