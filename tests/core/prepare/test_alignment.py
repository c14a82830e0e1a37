import re
from functools import cache

import dask.array as da
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from simulation import simulate

import napari_focus_fusion as ff
from napari_focus_fusion.core.base import budgets
from napari_focus_fusion.core.base.run import Run
from napari_focus_fusion.core.base.window import Window
from napari_focus_fusion.core.compose.base import BLENDS
from napari_focus_fusion.core.prepare.alignment import align_planes
from napari_focus_fusion.core.prepare.frame import common_window, into_window
from napari_focus_fusion.core.prepare.grey import find_ranges
from napari_focus_fusion.core.prepare.reduction import ReducedStack
from napari_focus_fusion.core.stack.axes import Layout
from napari_focus_fusion.core.stack.cache import PieceCache
from napari_focus_fusion.core.stack.reading import StoredStack
from napari_focus_fusion.core.stack.stack import ArrayStack
from napari_focus_fusion.core.stack.warp import coverage

pytestmark = pytest.mark.filterwarnings("ignore:Much of the specimen")
SHAPE = (208, 208)
SCENES = ["tissue", "steps", "smooth", "cells", "fibres", "noisy"]
TEXTURE = ndimage.gaussian_filter(np.random.default_rng(0).random((200, 200)), 1).astype("f4")


def stored(stack):
    stack = np.asarray(stack)
    return StoredStack(ArrayStack(stack, "ZYX"), Layout("ZYX", stack.shape), (), PieceCache(0))


def estimate(stack, model="similarity", workers=1, piece_side=budgets.LARGEST_TILE):
    planes, source = range(len(stack)), stored(stack)
    source.piece_side = piece_side
    with Run(workers) as run:
        reduced = ReducedStack(source, find_ranges(source, planes, run), run)
        return align_planes(reduced, planes, model, run)


@pytest.fixture(scope="module")
def scene():
    """A simulated stack by name, as grey float32 planes up to 1."""

    @cache
    def grey(name, size=256):
        stack = simulate(name, size=size).stack.astype(np.float32)
        stack = stack.mean(axis=3) if stack.ndim == 4 else stack
        return stack / stack.max()

    return grey


@pytest.fixture(scope="module")
def film():
    """Cut moving planes from the middle of larger ones; gives them and their true transforms.

    Each row of `moves` is (down, across, zoom, turn in radians), about the centre.
    """

    def record(planes, moves, shape):
        centre = (np.array(shape) - 1) / 2
        margin = (np.array(planes[0].shape) - shape) // 2
        stack, transforms = [], []
        for plane, (down, across, zoom, turn) in zip(planes, moves, strict=True):
            cos, sin = (1 + zoom) * np.cos(turn), (1 + zoom) * np.sin(turn)
            linear = np.array([[cos, -sin], [sin, cos]])
            offset = centre - linear @ centre + (down, across)
            stack.append(
                ndimage.affine_transform(plane, linear, offset + margin, shape, mode="reflect")
            )
            transforms.append(np.vstack([np.column_stack([linear, offset]), [0, 0, 1]]))
        return np.array(stack), np.array(transforms)

    return record


@pytest.fixture(scope="module")
def corner_errors():
    """For each plane, how far apart two sets of transforms put its worst corner in the first."""

    def errors(found, true, shape):
        corners = np.array([[0, 0, 1], [0, shape[1], 1], [shape[0], 0, 1], [*shape, 1]]).T
        found, true = (np.linalg.inv(each[0]) @ each for each in (found, true))
        return np.linalg.norm((found - true) @ corners, axis=1).max(axis=1)

    return errors


@pytest.fixture(scope="module")
def beads():
    """A dozen beads at several depths, in noise."""
    rng = np.random.default_rng(0)
    z, y, x = np.ogrid[:9, :128, :128]
    stack = rng.normal(0.05, 0.005, (9, 128, 128))
    for cz, cy, cx in rng.uniform((2, 6, 6), (6, 122, 122), (12, 3)):
        variance = 1.5 + 0.6 * (z - cz) ** 2
        stack += 1.5 / variance * np.exp(-((y - cy) ** 2 + (x - cx) ** 2) / (2 * variance))
    return stack.astype(np.float32)


@pytest.fixture(scope="module")
def discs():
    """Some of the 25 planes of a still stack of six plain discs, each sharp in its own plane."""

    def planes(seed, numbers=range(25)):
        rng = np.random.default_rng(seed)
        stack = np.full((len(numbers), 192, 192), 0.04)
        y, x = np.mgrid[:192, :192]
        for _ in range(6):
            cy, cx = rng.integers(20, 172, 2)
            disc = 0.9 * (np.hypot(y - cy, x - cx) < rng.uniform(5, 14))
            sharpest = rng.integers(2, 23)
            stack += [ndimage.gaussian_filter(disc, 0.9 * abs(z - sharpest)) for z in numbers]
        noisy = 255 * stack + np.random.default_rng(1).normal(size=stack.shape)
        return np.clip(np.rint(noisy), 0, 255).astype(np.float32) / 255

    return planes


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


@pytest.mark.parametrize("name", SCENES)
@pytest.mark.parametrize("model", ["translation", "auto"])
def test_known_drift_is_found_through_defocus(model, name, scene, film, corner_errors):
    stack, true = film(scene(name), wander(len(scene(name))), SHAPE)
    found = estimate(stack, model)
    assert found.failed == ()
    assert (found.transforms[:, :2, :2] == np.eye(2)).all()
    assert corner_errors(found.transforms, true, SHAPE).max() < 0.3


@pytest.mark.parametrize("name", [*SCENES, "pair"])
@pytest.mark.parametrize("model", ["affine", "auto"])
def test_defocus_alone_is_not_motion(model, name, scene):
    found = estimate(scene(name), model)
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
    assert corner_errors(found.transforms, true, SHAPE).max() < 0.15


@pytest.mark.parametrize("model", ["affine", "auto"])
def test_shear_is_found(model, corner_errors):
    true = np.array([np.eye(3), [[1.01, 0.015, -5.3], [0.004, 0.985, 4.2], [0, 0, 1]]])
    stack = [ndimage.affine_transform(texture(SHAPE), t, mode="reflect") for t in true]
    assert corner_errors(estimate(stack, model).transforms, true, SHAPE).max() < 0.05


def test_a_jump_of_a_fifth_of_the_plane_is_found(film, corner_errors):
    stack, true = film([texture((320, 320))] * 2, [[0, 0, 0, 0], [41.3, -37.6, 0, 0]], SHAPE)
    assert corner_errors(estimate(stack).transforms, true, SHAPE).max() < 0.05


@pytest.mark.parametrize("model", ["translation", "auto"])
def test_error_does_not_add_up_over_300_planes(model, film, corner_errors):
    sharp = texture((128, 128))
    planes = [ndimage.gaussian_filter(sharp, abs(z - 150) / 50) for z in range(300)]
    stack, true = film(planes, np.outer(np.arange(300), [0.03, -0.02, 0, 0]), (96, 96))
    stack += np.random.default_rng(0).normal(0, 0.01, stack.shape)
    assert corner_errors(estimate(stack, model).transforms, true, (96, 96)).max() < 0.3


@pytest.mark.parametrize("model", ["translation", "auto"])
def test_dust_and_hot_pixels_do_not_hold_slow_drift_back(model, scene, film, corner_errors):
    stack, true = film(scene("smooth"), np.outer(np.arange(18), [0.2, -0.15, 0, 0]), SHAPE)
    rng = np.random.default_rng(0)
    dust = np.zeros(SHAPE)
    dust[tuple(rng.integers(0, 208, (2, 10)))] = 1
    dust = ndimage.gaussian_filter(dust, 2)
    stack *= 1 - 0.5 * dust / dust.max()
    stack[:, *rng.integers(0, 208, (2, 60))] = 2
    assert corner_errors(estimate(stack, model).transforms, true, SHAPE).max() < 0.3


@pytest.mark.parametrize("blank", [(0,), (5,), (11,), (3, 4, 5, 6)])
def test_blank_planes_are_named_and_bridged(blank, drifting, corner_errors):
    stack, true = drifting[0].copy(), drifting[1]
    stack[list(blank)] = 0
    stack[blank[-1]] = np.random.default_rng(0).normal(0, 0.01, SHAPE)
    found = estimate(stack)
    assert found.failed == blank
    good = [z for z in range(12) if z not in blank]
    assert corner_errors(found.transforms[good], true[good], SHAPE).max() < 0.3
    around = found.transforms[np.clip([blank[0] - 1, blank[-1] + 1], good[0], good[-1])]
    guess = found.transforms[list(blank)].mean(axis=0)
    assert np.abs((guess - around.mean(axis=0)) @ [*SHAPE, 1]).max() < 0.1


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
    found = estimate(np.where(valid, drifting[0], np.nan))
    assert corner_errors(found.transforms, drifting[1], SHAPE).max() < 0.2


def test_workers_tiles_and_budgets_do_not_change_a_bit(film, monkeypatch):
    stack, _ = film([texture((600, 640), 2)] * 3, wander(3, zoom=0.01), (561, 603))
    whole = estimate(stack, "auto").transforms
    assert (whole != np.eye(3)).any()
    assert (estimate(stack, "auto", workers=3, piece_side=256).transforms == whole).all()
    monkeypatch.setattr(budgets, "REDUCED_BYTES", 0)
    assert (estimate(stack, "auto").transforms == whole).all()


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


def test_discs_that_swell_with_defocus_do_not_drift(discs):
    for seed in range(10):
        assert (estimate(discs(seed, range(0, 25, 6)), "auto").transforms == np.eye(3)).all()


@pytest.mark.parametrize("model", ["auto", "translation", "similarity"])
def test_a_lit_band_that_crosses_optical_sections_is_not_motion(model):
    z, y, x = np.ogrid[:12, :192, :192]
    lit = np.exp(-0.5 * ((x + 0.5 * y - 70 - 12 * z) / 25) ** 2)
    cells = 8 * (texture((192, 192), 2) - 0.3).clip(0)
    stack = np.random.default_rng(0).poisson(lit * cells + 0.05).astype(np.uint8)
    assert (estimate(stack, model).transforms == np.eye(3)).all()


@pytest.mark.parametrize("value", [0, 7, np.nan, np.inf, None])
def test_blank_planes_and_noise_bring_neither_motion_nor_a_complaint(value):
    noise = np.random.default_rng(0).normal(size=(5, 100, 100))
    transforms, failed = estimate(noise if value is None else np.full_like(noise, value), "auto")
    assert (transforms == np.eye(3)).all()
    assert failed == ()


@pytest.mark.parametrize("displaced", [[0], [5], [0, 1], [11]])
@pytest.mark.parametrize("align", ["auto", "translation"])
def test_a_displaced_plane_does_not_make_a_still_film_jump(align, displaced, scene, film):
    moves = np.zeros((12, 4))
    still, _ = film(scene("tissue"), moves, SHAPE)
    moves[displaced, :2] = 5.3, -3.6
    series = np.stack([still, film(scene("tissue"), moves, SHAPE)[0]])
    result = ff.fuse(series, axes="TZYX", align=align)
    assert (np.delete(result.transforms[1], displaced, axis=0) == np.eye(3)).all()
    assert np.allclose(result.transforms[1, displaced, :2, 2], (5.3, -3.6), atol=0.1)
    assert np.mean(result.image[0] == result.image[1]) > 0.75


def test_the_frame_of_a_drifting_stack_is_not_its_displaced_first_plane(scene, film):
    moves = np.outer(range(12), [0.5, 0, 0, 0])
    moves[0, :2] = 9, 6
    assert (estimate(film(scene("tissue"), moves, SHAPE)[0], "auto")[0][1] == np.eye(3)).all()


def test_unasked_the_frame_avoids_a_wide_blurred_rim():
    result = ff.fuse(sliding())
    assert (result.transforms[5] == np.eye(3)).all()
    assert np.mean(result.image == TEXTURE[35:163, 20:170]) > 0.99


@pytest.mark.parametrize("model", ["auto", "translation"])
def test_a_lone_edge_that_swells_with_defocus_is_not_motion(model):
    y, x = np.mgrid[:128, :192]
    edge = (y + 0.2 * x > 80).astype(float)
    # A camera's gamma lets the bright side grow as it blurs.
    stack = np.array([ndimage.gaussian_filter(edge, 1 + 2 * z) for z in range(8)]) ** 0.45
    stack += np.random.default_rng(0).normal(0, 0.005, stack.shape)
    assert (estimate(stack, model).transforms == np.eye(3)).all()


@pytest.mark.parametrize("rate", [0.001, 0.003, 0.01, 0.1])
@pytest.mark.parametrize("depth", [2, 12])
def test_single_photons_are_not_matched_by_chance(depth, rate):
    stack = np.random.default_rng(0).poisson(rate, (depth, 256, 256)).astype(np.uint16)
    assert (estimate(stack, "auto").transforms == np.eye(3)).all()


@pytest.mark.parametrize("side", [2, 4, 8])
def test_a_grid_whose_halves_are_sharp_in_turn_does_not_jump(side):
    y, x = np.mgrid[:128, :128]
    grid = (y // side + x // side) % 2
    pair = [np.where(half, grid, 0.5) for half in (x < 64, x >= 64)]
    assert (estimate(pair, "auto").transforms == np.eye(3)).all()


def test_compose_and_project_find_the_alignment_that_fuse_found(drifting):
    result = ff.fuse(stack := drifting[0])
    assert result.summary.startswith("Aligned (shift, magnification and rotation, up to")
    np.testing.assert_array_equal(ff.compose(stack, result.index_map), result.image)
    known = ff.project(stack, result.height, transforms=result.transforms)
    np.testing.assert_array_equal(ff.project(stack, result.height), known)


def sliding(step=3, depth=7):
    """A flat texture that moves up and comes into focus in the last plane but one."""
    planes = (ndimage.gaussian_filter(TEXTURE, 0.6 * abs(z - depth + 2)) for z in range(depth))
    return np.array([plane[20 + step * z :, 20:][:128, :150] for z, plane in enumerate(planes)])


@pytest.mark.parametrize("seed", range(5))
def test_the_common_window_is_covered_by_all_and_can_grow_on_no_side(seed):
    rng, shape = np.random.default_rng(seed), (90, 120)
    transforms = np.tile(np.eye(3), (4, 1, 1))
    transforms[1:, :2] += rng.normal(0, (0.005, 0.005, 6), (3, 2, 3))
    window = common_window(transforms, shape)

    def covered(window):
        return all(coverage(transform, window, shape) is None for transform in transforms)

    assert covered(window)
    for growth in np.diag([-2, -2, 2, 2]):
        assert not covered(Window(*(window + growth)))
    assert common_window(into_window(transforms, window), shape) == Window.whole(window.shape)


def test_planes_with_nothing_in_common_cannot_be_cropped():
    transforms = np.tile(np.eye(3), (2, 1, 1))
    transforms[1, 0, 2] = 50
    with pytest.raises(ff.FusionError, match="crop=False"):
        common_window(transforms, (40, 40))


def test_the_rim_blurs_plane_by_plane():
    index = ff.fuse(sliding(), align="translation").index_map
    nearest = np.arange(18)[:, None] // 3
    assert (index[:18] <= nearest).all()
    assert np.mean(index[:18] >= nearest - 1) > 0.99


def test_the_nearest_plane_that_reaches_the_rim_stands_in():
    stack = np.arange(4, dtype=np.uint8).reshape(4, 1, 1) * np.ones((5, 2), np.uint8)
    transforms = np.tile(np.eye(3), (4, 1, 1))
    transforms[:, 0, 2] = range(4)
    image = ff.compose(stack, np.full((5, 2), 3), transforms=transforms)
    assert image[:, 0].tolist() == [0, 1, 2, 3, 3]


@pytest.mark.parametrize("blend", BLENDS)
def test_a_cropped_result_has_no_rim_and_can_be_composed_again(blend):
    stack, options = sliding(), {"align": "translation", "crop": True, "blend": blend}
    result = ff.fuse(stack, **options)
    assert result.calibration.translate == {"Y": 18}
    assert result.image.shape == result.height.shape == (110, 150)
    assert result.provenance["input"]["shape"] == [7, 128, 150]
    assert np.abs(result.image - TEXTURE[38:148, 20:170]).mean() < 0.1 * TEXTURE.std()
    for known in (None, result.transforms):
        again = ff.compose(stack, result.index_map, transforms=known, **options)
        np.testing.assert_array_equal(again, result.image)
    with pytest.raises(ff.FusionError, match="crop=True"):
        ff.compose(stack, result.index_map, transforms=result.transforms)


def test_a_series_gets_one_crop_at_once_or_lazily():
    series = np.stack([sliding(3), sliding(-2)])
    options = {"axes": "TZYX", "align": "translation", "crop": True, "match_exposure": True}
    result = ff.fuse(series, **options)
    assert result.image.shape == (2, 128 - 18 - 12, 150)
    lazy = ff.fuse(da.from_array(series, (1, 1, 64, 64)), **options)
    np.testing.assert_array_equal(lazy.image.compute(), result.image)
    assert result.stages["focus"].shape == (2, 7, 98, 150)


def test_the_rim_of_a_real_stack_has_no_blotches(data_dir):
    stack = ff.read_stack(data_dir / "real" / "bracket_drifting.tif")
    index = ff.fuse(stack, align="translation").index_map.astype(int)
    for inwards in (index[:28, 100:480], index[60:400, :-18:-1].T):
        setbacks = np.maximum.accumulate(inwards) - inwards
        assert np.mean(setbacks > 1) < 0.005


def test_the_result_says_what_was_done():
    options = {"axes": "TZYX", "align": "translation"}
    series = np.stack([sliding(3), sliding(0)])
    result = ff.fuse(series, **options)
    assert result.summary == "Aligned in 1 of 2 stacks (shift, up to 18 px)"
    assert result.provenance["summary"] == result.summary
    assert ff.fuse(da.from_array(series), **options).summary.compute() == result.summary
    assert ff.fuse(series[1], align="translation").summary == "Planes used as recorded"


@pytest.mark.parametrize("crop", [False, True])
def test_a_result_is_scored_against_the_planes_as_it_aligned_them(crop):
    stack, still = sliding(), sliding(0)
    result = ff.fuse(stack, align="translation", crop=crop)
    fair = ff.evaluate(still, ff.fuse(still).image, metrics="q_g")["q_g"]
    score = ff.evaluate(stack, result.image, metrics="q_g", transforms=result.transforms)["q_g"]
    assert score > 0.95 * fair
    assert crop or ff.evaluate(stack, result.image, metrics="q_g")["q_g"] < 0.6 * fair


STILL = ["real/epithelium.tif", "real/dapi.tif", "real/blood.tif", "real/lettering.tif"]
STILL += ["real/pseudoscorpion.tif", "real/midge.tif", "real/cards.tif", "real/cervix.tif"]


def summary_of(path, **options):
    """Of a lazy result, which then needs no fusing."""
    return ff.fuse(ff.read_stack(path).data, **options).summary.compute()


@pytest.mark.parametrize(
    "name", [*STILL, "stacks/beads", "stacks/nucleus_zcyx.tif", "stacks/yeast_tzyx.tif"]
)
def test_real_stacks_that_are_still_stay_bit_for_bit(name, data_dir):
    assert not re.search("ligned|xposure", summary_of(data_dir / name))


@pytest.mark.parametrize("name", STILL)
@pytest.mark.parametrize("align", ["translation", "affine"])
def test_no_model_invents_motion_in_a_real_stack(align, name, data_dir):
    assert "ligned" not in summary_of(data_dir / name, align=align)


@pytest.mark.parametrize(
    ("name", "summary"),
    [
        ("real/bracket_drifting.tif", r"Aligned \(shift, up to 3\d px\)"),
        ("stacks/algae", r"Aligned \(shift.*, up to 1\d px\)"),
        ("stacks/pcb", r"Aligned \(shift and magnification, up to 6\d px\)"),
        ("stacks/switch", r"Aligned \(shift and magnification, up to 20\d px\)"),
        ("stacks/beetle", r"Aligned .*; exposure evened out \(up to 1\d%\)"),
    ],
)
def test_real_stacks_that_move_are_aligned_unasked(name, summary, data_dir):
    assert re.fullmatch(summary, summary_of(data_dir / name))
