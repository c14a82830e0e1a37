"""From files to a step height, whatever happened to the planes on the way."""

import warnings

import numpy as np
import pytest
import tifffile
from simulation import Surface, photograph
from topography import SPACINGS, error_and_interval, texture

import napari_focus_fusion as ff

DRAWING = ff.Drawing(base=[[(0, 0), (96, 64)]], regions=[[(0, 96), (96, 160)]])


def planes_of(step):
    """12 planes, with a block that lies `step` planes above its base in plane 3."""
    rng = np.random.default_rng(0)
    lower, upper = (texture(rng, (96, 160), 0.12) for _ in range(2))
    block = 1.0 * (np.indices(lower.shape)[1] >= 80)
    return photograph([Surface(lower, 3), Surface(upper, 3 + step, block)], depth=12, rng=rng).stack


def fused(folder, planes, numbers=None, **settings):
    for number, plane in zip(numbers or range(len(planes)), planes, strict=True):
        tifffile.imwrite(folder / f"z{number:02}.tif", plane)
    with warnings.catch_warnings(action="ignore", category=ff.FusionWarning):
        return ff.fuse(ff.read_stack(folder, z_step=2), **settings)


def assert_step(result, micrometres):
    (top,) = ff.measure(result, DRAWING).regions
    assert abs(top.step - micrometres) < top.uncertainty < 1


@pytest.mark.parametrize("missing", [5, 7, 8])
def test_a_missing_file_leaves_its_gap(tmp_path, missing):
    numbers = [z for z in range(12) if z != missing]
    assert_step(fused(tmp_path, planes_of(5)[numbers], numbers), 10)


@pytest.mark.parametrize("exclude", [6, 7, 8])
def test_a_plane_beside_the_top_can_be_excluded(tmp_path, exclude):
    assert_step(fused(tmp_path, planes_of(3.7), exclude=[exclude]), 7.4)


@pytest.mark.parametrize(
    "order",
    [
        [0, 1, 2, 3, 4, 5, 5, 6, 7, 8, 9, 10, 11],
        [0, 1, 2, 3, 7, 8, 9, 10, 11, 4, 5, 6],
        [0, 1, 2, 6, 7, 8, 3, 4, 5, 9, 10, 11],
        [6, 7, 8, 9, 10, 11, 0, 1, 2, 3, 4, 5],
    ],
    ids=["a frame twice", "three at the end", "three moved", "halves swapped"],
)
def test_planes_out_of_order_give_the_true_step(tmp_path, order):
    assert_step(fused(tmp_path, planes_of(6.5)[order]), 13)


def test_a_dropped_frame_changes_neither_the_step_nor_a_slab(tmp_path):
    planes = planes_of(5)
    whole = ff.fuse(planes, thickness=5, reduce="mean").image[:, 96:].mean()
    planes[7] = 0
    result = fused(tmp_path, planes, thickness=5, reduce="mean")
    assert_step(result, 10)
    projected = ff.project(planes, result.height, thickness=5, reduce="mean")
    assert [each[:, 96:].mean() for each in (result.image, projected)] == pytest.approx(
        [whole] * 2, rel=0.005
    )


def test_a_figure_among_the_planes_is_passed_over(tmp_path):
    ff.write_figure(fused(tmp_path, planes_of(5)), tmp_path / "z12.png")
    assert_step(fused(tmp_path, planes_of(5)), 10)


def test_the_interval_of_a_step_holds_wherever_the_planes_lie():
    found = [error_and_interval(seed, spacing) for spacing in SPACINGS[1:] for seed in range(6)]
    errors, intervals = np.abs(found).T
    assert (errors <= intervals).sum() >= 28
    assert np.median(intervals) < 0.5  # of a Z step
