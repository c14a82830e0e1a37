from dataclasses import replace

import dask.array
import numpy as np
import pytest
from scipy import ndimage
from simulation import Surface, photograph

import napari_focus_fusion as ff
from napari_focus_fusion.core.stack.calibration import Calibration
from napari_focus_fusion.core.topography.measuring import cover, measure_surface
from napari_focus_fusion.core.topography.surface import Topography
from napari_focus_fusion.core.topography.view import View

KNOWN = Calibration({"Z": 3.0, "Y": 2.0, "X": 2.0}, dict.fromkeys("ZYX", "µm"))
Y, X = np.indices((120, 160)).astype(float)


def box(top, left, bottom, right):
    return np.array([[top, left], [top, right], [bottom, right], [bottom, left]], float)


def surface_of(planes, confidence=None, calibration=KNOWN, **options):
    confidence = np.ones_like(planes) if confidence is None else confidence
    return Topography(planes, confidence, range(100), calibration, **options)


def measure(surface, regions=(), base=(), **choices):
    return measure_surface(surface, ff.Drawing(regions=regions, base=base, **choices))


def fused_block(seed, size, tilt):
    """A block of 20 µm, over the middle three quarters of a tilted base."""
    rng = np.random.default_rng(seed)
    y, x = np.indices((size, size)) / size
    base = 2 + rng.uniform() + tilt * (0.6 * y + x)
    block = np.pad(np.ones((size * 3 // 4,) * 2), size // 8)
    lower, upper = 0.5 + 0.4 * ndimage.gaussian_filter(rng.normal(size=(2, size, size)), (0, 1, 1))
    surfaces = [Surface(lower, base), Surface(upper, base + 20 / 3, block)]
    stack = photograph(surfaces, depth=16, rng=rng).stack
    return Topography.of(replace(ff.fuse(stack), calibration=KNOWN))


def test_a_fused_step_on_a_tilted_base_has_its_height_and_volume():
    surface = fused_block(0, 320, tilt=2.5)
    base = [box(0, 0, 320, 26), box(0, 294, 320, 320)]
    outlines = [box(55, 55, 265, 265), box(28, 28, 292, 292)]
    top, around = measure(surface, outlines, base, level=True).regions
    assert top.step == pytest.approx(20, abs=0.2)
    assert abs(top.step - 20) < top.uncertainty < 0.5
    assert top.volume == pytest.approx(20 * (210 * 2) ** 2, rel=0.02)
    assert around.volume == pytest.approx(20 * (240 * 2) ** 2, rel=0.02)
    assert (top.levels, around.levels) == (True, False)


def test_the_uncertainty_covers_the_bias_between_planes_on_a_flat_base():
    base, top = [box(0, 0, 192, 12), box(0, 180, 192, 192)], [box(40, 40, 150, 150)]
    found = [measure(fused_block(seed, 192, 0), top, base).regions[0] for seed in range(4)]
    assert all(abs(region.step - 20) < region.uncertainty < 1.5 for region in found)


def test_the_uncertainty_covers_noise_that_neighbours_share():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(60):
        noise = 14 * ndimage.gaussian_filter(rng.normal(size=X.shape), 4)
        surface = surface_of(10 + 0.02 * X + 5 * (X >= 80) + noise)
        (top,) = measure(surface, [box(0, 90, 120, 160)], [box(0, 0, 120, 70)], level=True).regions
        covered += abs(top.step - 15) < top.uncertainty
    assert covered >= 54


def test_whole_planes_leave_a_step_uncertain_by_most_of_a_plane():
    (top,) = measure(
        surface_of(2.0 + 7 * (X >= 80)), [box(0, 90, 99, 150)], [box(0, 0, 99, 70)]
    ).regions
    assert 0.75 * 3 < top.uncertainty < 3


def test_a_slope_has_its_true_area_and_tilt_on_oblong_pixels_in_mixed_units():
    known = Calibration({"Z": 0.003, "Y": 500.0, "X": 2.0}, {"Z": "mm", "Y": "nm", "X": "µm"})
    found = measure(surface_of(1 + 0.5 * X, calibration=known), [], [box(10, 10, 50, 110)])
    (slope,) = found.base
    assert (slope.area, slope.true_area) == pytest.approx((20 * 200, 20 * 200 * 1.25))
    assert slope.mean == pytest.approx(3 * (1 + 0.5 * 59.5))
    assert found.tilt.degrees(np.array([0.5, 2])) == pytest.approx(np.degrees(np.arctan(0.75)))


def test_noise_adds_next_to_nothing_to_the_true_area_and_waves_keep_theirs():
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=X.shape), 1.5)
    steep = KNOWN.with_steps(z_step=10)
    flat, waves = (
        measure(surface_of(20 + planes, calibration=steep), [box(0, 0, 120, 160)]).regions[0]
        for planes in (0.7 * noise / noise.std(), 2 * np.sin(X * 2 * np.pi / 80))
    )
    assert 1 < flat.true_area / flat.area < 1.01
    slopes = 20 / 2 * 2 * np.pi / 80 * np.cos(X * 2 * np.pi / 80)
    assert waves.true_area / waves.area == pytest.approx(np.hypot(1, slopes).mean(), rel=0.015)


def test_heights_and_their_uncertainty_follow_uneven_descending_planes():
    positions = tuple(-np.cumsum([1.0] * 10 + [6.0] * 90))
    known = replace(KNOWN, z_positions=positions)
    outlines = [box(0, 90, 99, 150)], [box(0, 0, 99, 70)]
    fine, coarse = (
        measure(surface_of(first + 4 * (X >= 80), calibration=known), *outlines).regions[0]
        for first in (2.25, 20.25)
    )
    assert (fine.step, coarse.step) == pytest.approx((-4, -24))
    assert coarse.uncertainty == pytest.approx(6 * fine.uncertainty)


def test_a_height_beside_an_end_plane_that_was_out_of_sequence_is_doubtful():
    texture = ndimage.gaussian_filter(np.random.default_rng(0).random((64, 64)), 1)
    stack = np.array([ndimage.gaussian_filter(texture, 0.25 * z) for z in (15, *range(1, 24))])
    with pytest.warns(ff.FusionWarning):
        surface = Topography.of(ff.fuse(stack))
    assert surface.trusted().mean() < 0.05


def test_a_hill_is_measured_from_its_rim_and_a_pit_is_negative():
    hill = surface_of(20 + 0.05 * X + np.maximum(10 - ((Y - 60) ** 2 + (X - 80) ** 2) / 160, 0))
    outline = [{"points": box(10, 20, 110, 140) + 0.3, "form": "ellipse"}]
    paraboloid = np.pi * 80**2 * 30 / 2
    (above,), (below,) = (measure(s, outline).regions for s in (hill, replace(hill, z_down=True)))
    assert (above.volume, below.volume) == pytest.approx((paraboloid, -paraboloid), rel=0.002)
    assert above.area == pytest.approx(np.pi * 100 * 120, rel=0.003)


def test_a_wedge_does_not_level_the_base():
    surface = surface_of(5 + 0.01 * X + (X >= 80) * (3 + 0.05 * (X - 119.5)))
    (top,) = measure(surface, [box(0, 90, 99, 150)], [box(0, 0, 99, 70)], level=True).regions
    assert (top.step, top.levels) == (pytest.approx(9), False)


def test_doubtful_heights_are_left_out_and_leave_no_hole_in_a_volume():
    planes, confidence = 2.5 + 4 * (X >= 80), np.ones_like(X)
    planes[:10, 90:], confidence[:10, 90:] = 60, 0.05
    planes[10:25, 90:] = 99  # cut off by the end of the stack
    surface, outlines = (
        surface_of(planes, confidence),
        ([box(0, 90, 100, 150)], [box(0, 0, 99, 70)]),
    )
    (top,) = measure(surface, *outlines).regions
    assert (top.left_out, top.step, top.volume) == pytest.approx((0.25, 12, 12 * 200 * 120))
    assert measure(replace(surface, threshold=0), *outlines).regions[0].left_out == 0
    (line,) = measure(surface, lines=[[(0, 100), (99, 100)]]).lines
    assert (line.left_out, np.nanmax(line.height)) == (0.25, 19.5)


def test_outlines_without_heights_give_no_figures():
    surface = surface_of(X + 0.5)
    for region in measure(surface, [box(-50, -50, -9, -9), box(5, 5, 5, 5)]).regions:
        assert (region.area, np.isnan(region.mean)) == (0, True)
    with pytest.raises(ff.FusionError, match="too few trusted heights"):
        measure(surface, [], [box(200, 0, 300, 50)])


def test_a_profile_follows_a_path_and_is_levelled_on_the_largest_flat_part():
    surface = surface_of(4 + 0.03 * X + 0.02 * Y + 6 * (X >= 110))
    path = np.array([[10, -20], [10, 150], [50, 150]])
    (line,) = measure(surface, lines=[path], level=True).lines
    distance, height = line.distance, line.height
    assert (distance[0], distance[-1], line.length) == (40, 420, 420)
    np.testing.assert_allclose(height, 18 * (distance >= 260), atol=1e-6)


def test_without_a_z_step_there_is_no_true_area():
    surface = surface_of(X + 0.5, calibration=Calibration({"X": 2, "Y": 2}, KNOWN.units))
    assert np.isnan(measure(surface, [box(0, 0, 50, 50)]).regions[0].true_area)
    assert surface.volume_unit == "µm²·planes"


def test_a_large_concave_outline_is_sampled_without_bias():
    outline = np.array([[0, 0], [0, 9000], [9000, 9000], [3000, 4500], [9000, 0]], float)
    inside = cover(outline, (10_000, 10_000))
    assert inside.mask.size < 2_100_000
    assert inside.mask.sum() * inside.stride**2 == pytest.approx(9000 * 6000, rel=0.002)


def test_a_mesh_loses_doubtful_spikes_and_keeps_walls_and_trusted_peaks():
    truth = 3.0 + 20 * (np.indices((60, 80))[1] >= 40)
    truth[50, 10] = 9
    planes, confidence = truth.copy(), np.ones_like(truth)
    planes[20:24, 15:19], confidence[20:24, 15:19] = 60, 0
    confidence[:, 34:46] = 0
    surface = Topography(planes, confidence, range(100))
    mesh = View(np.zeros((60, 80, 3), np.uint8), surface, []).mesh(10_000)
    np.testing.assert_array_equal(mesh.vertices[:, 2], truth.ravel())
    assert planes.max() == 60


def test_one_time_point_of_a_lazy_series_is_measured_without_reading_the_others():
    rng, read = np.random.default_rng(0), set()
    stack = photograph([Surface(rng.random(X.shape), 2 + X / 50)], depth=8, rng=rng).stack

    def noted(block, block_id):
        read.add(block_id[0])
        return block

    series = dask.array.stack([stack] * 3).map_blocks(noted, meta=stack[None, :0])
    drawing = ff.Drawing(regions=[box(5, 5, 30, 30)])
    lazy = ff.measure(ff.fuse(series, axes="TZYX"), drawing, at={"T": 1})
    assert read == {1}
    assert lazy.regions[0].mean == ff.measure(ff.fuse(stack), drawing).regions[0].mean
