"""What users of focus stackers run into. Alignment and exposure have their own tests."""

import numpy as np
import pytest
from scipy import ndimage
from simulation import Surface, photograph

import napari_focus_fusion as ff

METHODS = ["cnnsr", "cnnsr-paper", "ndcnp"]
BLENDS = ["select", "smooth", "layers"]


def distance(shape, y, x):
    return np.hypot(np.arange(shape[0])[:, None] - y, np.arange(shape[1]) - x)


def texture(shape, seed=0, sigma=0.8):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma)
    return field / field.std()


@pytest.mark.parametrize("blend", BLENDS)
def test_no_rings_beside_saturated_discs_and_glints(blend, rms):
    shape = (160, 200)
    objects = [(40, 40, 14, 1), (115, 150, 9, 8), (40, 150, 1.1, 4), (120, 45, 1.1, 6)]
    surfaces = [Surface(np.full(shape, 0.04), -20.0)] + [
        Surface(np.full(shape, 1.5), z, np.clip(radius + 0.5 - distance(shape, y, x), 0, 1))
        for y, x, radius, z in objects
    ]
    scene = photograph(surfaces, depth=10, rng=np.random.default_rng(0), blur=1.5)
    gap = ndimage.distance_transform_edt(~(scene.height > 0))
    noise = rms(scene.stack[4][gap > 35], scene.truth[gap > 35])
    beside = (gap > 2) & (gap < 16)
    fused = ff.fuse(scene.stack, blend=blend).image
    assert rms(fused[beside], scene.truth[beside]) < 1.15 * noise


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [
        ("uint16", 150 / 255, 100),
        ("uint16", 16, 0),
        ("int16", 100, -20_000),
        ("float32", 0.01, -2),
        ("float64", 1e-12, 0),
        ("int64", 1000, 10**12),
        (">u2", 3, 7),
    ],
)
def test_every_dtype_and_range_fuses_as_well(method, dtype, gain, offset, scene, rms):
    pair = scene("pair")
    scaled = pair.stack * float(gain) + offset
    stack = (scaled if np.dtype(dtype).kind == "f" else scaled.round()).astype(dtype)
    fused = ff.fuse(stack, method=method).image
    assert fused.dtype == stack.dtype
    plain = rms(ff.fuse(pair.stack, method=method).image, pair.truth)
    assert rms((fused.astype(float) - offset) / gain, pair.truth) < 1.08 * plain


@pytest.mark.parametrize("depth", [8, 50])
def test_pure_noise_is_neither_shifted_nor_amplified(depth):
    stack = np.random.default_rng(depth).normal(1000, 20, (depth, 128, 128)).astype(np.uint16)
    selected, smooth, layers = (ff.fuse(stack, blend=blend) for blend in BLENDS)
    for result in (selected, smooth, layers):
        assert result.image.mean() == pytest.approx(stack.mean(), abs=0.6)
        assert result.confidence.mean() < 0.02
    assert selected.image.std() <= 1.05 * stack[0].std()
    assert max(smooth.image.std(), layers.image.std()) < 0.7 * stack[0].std()
    assert np.mean(np.diff(selected.index_map) != 0) < 0.1, "the index map is a patchwork"


@pytest.mark.parametrize("method", METHODS)
def test_all_channels_follow_the_focus_channel(method, bands):
    first, truth = bands()
    stack = np.random.default_rng(0).integers(0, 255, (3, 5, *truth.shape), np.uint8)
    stack[:, 0], stack[:, 4] = first, np.arange(3)[:, None, None]
    result = ff.fuse(stack, axes="ZCYX", focus_channel=0, method=method)
    np.testing.assert_array_equal(result.image[4], result.index_map)
    assert np.mean(result.index_map == truth) > 0.9


def test_a_ramp_over_300_planes_does_not_wrap():
    shape = (32, 1200)
    sharp = 2000 + 400 * texture(shape)
    height = np.broadcast_to(np.linspace(0, 299, shape[1]), shape)
    sigmas = np.arange(0, 4.1, 0.25)
    blurred = np.stack([ndimage.gaussian_filter(sharp, sigma) for sigma in sigmas])
    levels = (np.minimum(np.abs(z - height) * 1.2, 16).round().astype(int) for z in range(300))
    stack = np.stack([np.take_along_axis(blurred, level[None], 0)[0] for level in levels])
    result = ff.fuse(stack.astype(np.uint16))
    assert result.index_map.dtype == np.uint16
    assert np.abs(result.height - height)[:, 8:-8].max() <= 1
    assert np.abs(result.index_map - height)[:, 8:-8].max() <= 1.5


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("where", [0, 1, 3])
def test_a_black_plane_is_never_chosen(method, where, bands):
    stack = np.insert(bands()[0], where, 0, axis=0)
    assert where not in ff.fuse(stack, method=method).index_map


@pytest.mark.parametrize("blend", BLENDS)
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("plane", [np.zeros((40, 50)), np.full((40, 50), 7.5), texture((40, 50))])
def test_identical_planes_give_that_plane_and_no_confidence(method, blend, plane):
    result = ff.fuse([plane] * 6, method=method, blend=blend)
    np.testing.assert_array_equal(result.image, plane)
    assert np.isfinite(result.height).all()
    assert result.confidence.max() < 1e-3


def test_hot_pixels_and_dust_leave_no_spikes(scene):
    clean = scene("tissue")
    stack = clean.stack.copy()
    rows, columns = np.random.default_rng(1).integers(0, 192, (2, 60))
    stack[:, rows, columns] = 255
    for y, x in [(50, 60), (140, 100)]:
        stack[:, distance((192, 192), y, x) < 3] //= 4
    assert np.abs(ff.fuse(stack).height - clean.height).max() < 1


@pytest.mark.parametrize("method", METHODS)
def test_pixels_at_full_scale_do_not_disturb_a_dim_stack(method, scene):
    clean = scene("tissue").stack[..., 1].astype(np.uint16) // 2 + 100
    stack = clean.copy()
    stack[:, *np.random.default_rng(1).integers(0, 192, (2, 25))] = 65_535
    stack[:, 70:72, 90:92] = 65_535
    spoiled, expected = (ff.fuse(planes, method=method).height for planes in (stack, clean))
    assert np.mean(np.abs(spoiled - expected) > 1) < 0.002


@pytest.mark.parametrize(("brighter", "gap"), [(10, 16), (30, 32)])
def test_dim_texture_keeps_its_plane_beside_a_bright_object(brighter, gap):
    light = 100 + 40 * texture((96, 256)).clip(-2, 2)
    light[:, :64] *= brighter
    height = np.where(np.arange(256) < 64, 2, 6)
    stack = [
        np.where(
            height == 2,
            *(ndimage.gaussian_filter(light * (height == h), abs(z - h)) for h in (2, 6)),
        )
        for z in range(9)
    ]
    result = ff.fuse(np.random.default_rng(0).poisson(stack))
    right = result.index_map[:, 64 + gap :] == 6
    assert right.mean() > 0.98
    assert right[:, :4].mean() > 0.98


def test_smooth_does_not_take_fine_texture_for_noise(rms):
    sharp = np.random.default_rng(0).uniform(0, 255, (96, 96))
    stack = [ndimage.gaussian_filter(sharp, sigma) for sigma in (0.5, 0, 0.5)]
    assert rms(ff.fuse(stack, blend="smooth").image, sharp) < 0.1


@pytest.mark.parametrize("method", METHODS)
def test_noise_is_no_specimen_beyond_the_stack(method, recwarn):
    for seed in range(4):
        ff.fuse(np.random.default_rng(seed).poisson(20, (8, 128, 128)), method=method)
    assert not [warning for warning in recwarn if warning.category is ff.FusionWarning]


@pytest.mark.parametrize("method", ["cnnsr", "ndcnp"])
def test_the_preferred_surface_is_kept(method):
    shape = (120, 120)
    bar = np.zeros(shape)
    bar[:, 45:75] = 1
    faint = Surface(0.15 + 0.025 * texture(shape, 1), 2, bar, opaque=False)
    strong = Surface(0.4 + 0.1 * texture(shape, 2), 9)
    stack = photograph([strong, faint], depth=12, rng=np.random.default_rng(0), photons=1e5).stack
    on, off = np.s_[:, 52:68], np.s_[:, :20]
    assert np.mean(ff.fuse(stack, method=method).index_map[on] == 9) > 0.95
    near = ff.fuse(stack, method=method, prefer="near")
    assert np.mean(near.index_map[on] == 2) > 0.95
    assert np.mean(near.index_map[off] == 9) > 0.95
    far = ff.fuse(stack[::-1], method=method, prefer="far")
    assert np.mean(far.index_map[on] == 9) > 0.95
    assert np.mean(far.index_map[off] == 2) > 0.95


@pytest.mark.parametrize("blend", BLENDS)
@pytest.mark.parametrize("method", METHODS)
def test_a_finite_pixel_is_chosen_wherever_one_exists(method, blend, bands):
    stack, truth = bands()
    stack = stack.astype(np.float32)
    stack[0, 10:20, 10:20], stack[1, 5, 60], stack[2, ::7, ::9] = np.nan, np.inf, -np.inf
    stack[:, 30, 30] = np.nan
    result = ff.fuse(stack, method=method, blend=blend)
    np.testing.assert_array_equal(np.isfinite(result.image), np.isfinite(stack).any(axis=0))
    assert np.isfinite([result.height, result.confidence]).all()
    assert np.mean(result.index_map == truth) > 0.88


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(1, 9), (2, 2), (5, 7), (9, 17), (129, 131)])
def test_any_size_is_decided_to_its_borders(method, shape):
    stack = np.full((3, *shape), 100, np.uint8)
    stack[1] = np.random.default_rng(0).integers(0, 200, shape)
    np.testing.assert_array_equal(ff.fuse(stack, method=method, blend="smooth").index_map, 1)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.zeros((1, 9, 9)), "two or more planes"),
        ([np.zeros((9, 9))], "two or more planes"),
        (np.zeros((9, 9)), "one plane"),
        (np.zeros((9, 9, 3)), "one colour picture"),
        (np.zeros((2, 2, 9, 9)), "axes='ZCYX'"),
        ([np.zeros((9, 9)), np.zeros((9, 9)), np.zeros((9, 8))], "Plane 2 has shape .* Crop"),
        ([np.zeros((9, 9)), np.zeros((9, 9), np.uint8)], "Plane 1 is uint8.* Convert"),
        (np.zeros((2, 9, 9), complex), "integers or floats"),
        (np.zeros((2, 0, 9)), "empty"),
        ([], "empty"),
        ("stack.tif", "read_stack"),
        (None, "array or a list"),
    ],
)
def test_bad_input_names_the_cause_and_the_fix(images, message):
    with pytest.raises(ff.FusionError, match=message):
        ff.fuse(images)


@pytest.mark.parametrize("blend", BLENDS)
def test_a_black_plane_leaves_no_stripe_where_heights_are_filled_in(blend, scene):
    stack = scene("smooth").stack.copy()
    stack[5] = np.random.default_rng(0).integers(0, 3, stack[5].shape)
    assert ff.fuse(stack, blend=blend).image.min() > 50


@pytest.mark.parametrize("name", ["beads", "nucleus_zcyx.tif", "yeast_tzyx.tif"])
def test_real_stacks_that_stand_still_fuse_without_a_warning(name, data_dir):
    stack = ff.read_stack(data_dir / "stacks" / name)
    result = ff.fuse(stack)
    np.testing.assert_array_equal(result.image, ff.compose(stack, result.index_map))


def test_the_papers_rules_say_that_they_have_erased_small_objects():
    beads = np.zeros((160, 160))
    beads[20::50, 20::50] = 4000
    stack = np.stack([ndimage.gaussian_filter(beads, sigma) for sigma in (13, 9, 1, 9, 13)])
    stack += np.random.default_rng(0).normal(100, 2, stack.shape)
    with pytest.warns(ff.FusionWarning, match="removes small objects"):
        image = ff.fuse(stack, method="cnnsr-paper").image
    assert (image[beads > 0] < 200).mean() > 0.25
    assert not ff.fuse(stack, method=ff.CNNSR(rules="paper", rectify=False, min_region=0)).warnings


def test_erased_real_beads_are_not_blamed_on_too_few_planes(data_dir):
    with pytest.warns(ff.FusionWarning, match="removes small objects") as caught:
        ff.fuse(ff.read_stack(data_dir / "stacks/beads"), method="cnnsr-paper")
    assert len(caught) == 1


@pytest.mark.parametrize("blend", BLENDS)
@pytest.mark.parametrize("photons", [0.05, 0.3, 2])
def test_dim_counts_keep_their_mean(blend, photons):
    light = (1 + 0.8 * texture((256, 256), sigma=2)).clip(0)
    planes = [ndimage.gaussian_filter(light, 1.2 * abs(z - 5)) for z in range(12)]
    stack = np.random.default_rng(0).poisson(photons * np.array(planes)).astype(np.uint16)
    assert ff.fuse(stack, blend=blend).image.mean() == pytest.approx(stack.mean(), rel=0.07)
