import json
from dataclasses import asdict

import dask.array as da
import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

import napari_focus_fusion as ff
from napari_focus_fusion.core.base.run import Run
from napari_focus_fusion.core.base.window import Window
from napari_focus_fusion.core.methods.ndcnp import network
from napari_focus_fusion.core.stack.planes import GreyStack

VARIANTS = pytest.mark.parametrize(
    "method",
    [ff.NDCNP(), ff.NDCNP(pairwise=True), ff.NDCNP(neuron="lif")],
    ids=["all at once", "pairwise", "lif"],
)
BANDS = np.broadcast_to(np.arange(180) // 60, (70, 180))
CLEAR = np.abs(np.arange(180) % 60 - 30) < 20


@pytest.fixture(scope="module")
def stack():
    """Three uint8 planes, each sharp in one of the `BANDS`."""
    sharp = gaussian_filter(np.random.default_rng(0).random(BANDS.shape), 0.7)
    sharp = (sharp - sharp.min()) / np.ptp(sharp) * 255
    blurred = gaussian_filter(sharp, 2)
    return np.array([np.where(z == BANDS, sharp, blurred) for z in range(3)]).astype(np.uint8)


def assert_finds_the_bands(result):
    np.testing.assert_array_equal(result.index_map[:, CLEAR], BANDS[:, CLEAR])


@VARIANTS
def test_each_pixel_comes_from_its_sharp_plane(stack, method):
    result = ff.fuse(stack, method=method)
    assert_finds_the_bands(result)
    np.testing.assert_array_equal(result.image, np.choose(result.index_map, stack))
    assert np.abs(result.height - BANDS)[:, CLEAR].max() < 0.5
    assert result.confidence[:, CLEAR].min() > 0.5


def test_the_plane_with_most_spikes_nearby_wins(stack):
    result = ff.fuse(stack, method=ff.NDCNP(radius=6, iterations=60))
    counts = np.asarray(result.stages["spike_counts"])
    assert (counts.shape, counts.dtype) == (stack.shape, np.uint16)
    assert counts.max() <= 60
    nearby = gaussian_filter(counts.astype(float), 3, radius=6, mode="constant", axes=(1, 2))
    np.testing.assert_array_equal(result.index_map, nearby.argmax(axis=0))


def test_without_the_laplacian_the_neurons_answer_to_brightness(stack):
    brighter = np.stack([stack[0] // 2, stack[1] // 2 + 100])
    assert (ff.fuse(brighter, method=ff.NDCNP(laplacian=False)).index_map == 1).all()
    assert (ff.fuse(brighter, method="ndcnp").index_map[:, :50] == 0).all()


def test_pair_by_pair_is_repeated_fusion_of_two(stack, monkeypatch):
    two = ff.fuse(stack[:2], method="ndcnp")
    last = ff.fuse([two.image, stack[2]], method="ndcnp")
    monkeypatch.setattr(network, "TILE", 64)
    result = ff.fuse(stack, method=ff.NDCNP(pairwise=True))
    np.testing.assert_array_equal(result.index_map, np.where(last.index_map, 2, two.index_map))


@pytest.mark.parametrize(
    "method", [ff.NDCNP(), ff.NDCNP(iterations=3, radius=2), ff.NDCNP(neuron="lif")]
)
def test_any_window_gives_the_same_bits(method):
    rng = np.random.default_rng(1)
    # In the blank half, spikes arrive only as a wave from the other.
    planes = GreyStack(rng.random((2, 301, 333), np.float32) * (np.arange(333) < 170))
    with Run(1) as run:
        survey = method.survey(planes, run)
        whole = method.measure(planes, survey, 1, Window.whole(planes.shape), run)
        for window in [
            Window(0, 0, 1, 1),
            Window(140, 131, 163, 178),
            Window(150, 171, 301, 190),
            Window(7, 294, 30, 333),
        ]:
            for name, part in method.measure(planes, survey, 1, window, run).items():
                assert part.dtype == method.plane_stages[name]
                np.testing.assert_array_equal(part, whole[name][window.slices])


@VARIANTS
def test_chunks_and_workers_change_nothing(stack, method):
    whole = ff.fuse(stack, method=method, workers=1)
    lazy = ff.fuse(da.from_array(stack, chunks=(1, 40, 50)), method=method, workers=3)
    for name in ("image", "index_map", "height", "confidence"):
        np.testing.assert_array_equal(getattr(lazy, name).compute(), getattr(whole, name))


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [(np.uint16, 150 / 255, 100), (np.uint16, 16, 0), (np.int16, 9, -2000), (np.float32, 0.01, -1)],
)
def test_the_type_and_scale_of_the_pixels_do_not_matter(stack, dtype, scale, offset):
    result = ff.fuse((stack.astype(float) * scale + offset).astype(dtype), method="ndcnp")
    assert result.image.dtype == dtype
    assert np.mean(result.index_map == ff.fuse(stack, method="ndcnp").index_map) > 0.99


@pytest.mark.parametrize("brightness", [20, 300])
def test_a_hot_pixel_does_not_blind_the_neurons(stack, brightness):
    hot = stack.astype(np.float32)
    hot[:, 0, 60] = 255 * brightness
    assert_finds_the_bands(ff.fuse(hot, method="ndcnp"))


@VARIANTS
@pytest.mark.parametrize("place", [0, 3])
def test_a_black_plane_is_never_chosen_over_detail(stack, method, place):
    assert (ff.fuse(np.insert(stack, place, 0, axis=0), method=method).index_map != place).all()


@VARIANTS
def test_identical_and_constant_planes_give_no_confidence(stack, method):
    for plane in (stack[0], np.full((20, 30), 7.5, np.float32)):
        result = ff.fuse([plane] * 3, method=method)
        np.testing.assert_array_equal(result.image, plane)
        assert np.isfinite(result.height).all()
        assert result.confidence.max() < 1e-6


@VARIANTS
def test_a_finite_pixel_is_chosen_wherever_one_exists(stack, method):
    holed = stack.astype(np.float32)
    holed[0, 10:20, 10:20], holed[1, 10:15, 10:20], holed[1, 40:50, 20:30] = np.nan, np.inf, np.nan
    holed[:, 60, 100] = np.nan
    result = ff.fuse(holed, method=method)
    np.testing.assert_array_equal(np.isfinite(result.image), np.isfinite(holed).any(axis=0))
    assert (result.index_map[20:, :50] == 0).all()
    assert np.isfinite(result.height).all()


@VARIANTS
@pytest.mark.parametrize("shape", [(1, 9), (2, 2), (5, 7), (13, 27)])
def test_small_planes_are_decided_up_to_the_border(method, shape):
    sharp = (np.indices(shape).sum(axis=0) % 2 * 200).astype(np.uint8)
    result = ff.fuse([np.full_like(sharp, 100), sharp], method=method)
    np.testing.assert_array_equal(result.image, sharp)


def test_settings_are_plain_json_even_from_numpy_values():
    method = ff.NDCNP(radius=np.int64(8), pairwise=np.True_)
    assert ff.NDCNP(**json.loads(json.dumps(asdict(method)))) == ff.NDCNP(radius=8, pairwise=True)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("radius", -1),
        ("radius", 2.5),
        ("iterations", 0),
        ("iterations", 10**6),
        ("laplacian", "yes"),
        ("neuron", "pcnn"),
        ("pairwise", None),
    ],
)
def test_a_bad_setting_is_refused_by_name(name, value):
    with pytest.raises(ff.FusionError, match=name):
        ff.NDCNP(**{name: value})


@pytest.mark.filterwarnings("ignore:The planes drift")  # The published scores are unaligned.
@pytest.mark.parametrize(
    ("folder", "published", "tolerance"),
    [("lytro-jpeg", (0.7621, 0.8092), 0.002), ("mffw", (0.7399, 0.7291), 0.004)],
)
def test_the_appendix_s_scores_are_reached(data_dir, folder, published, tolerance):
    files = sorted((data_dir / "pairs" / folder).iterdir())
    scores = []
    for pair in zip(files[::2], files[1::2], strict=True):
        sources = [np.asarray(Image.open(file)) for file in pair]
        fused = ff.fuse(sources, method="ndcnp", align="none", match_exposure=False).image
        scores.append(list(ff.evaluate(sources, fused, metrics=["qabf", "q_cb"]).values()))
    assert (np.mean(scores, axis=0) >= np.subtract(published, tolerance)).all()


# A saturated disc grows with defocus, as if it were magnified.
@pytest.mark.filterwarnings("ignore:Much of the specimen", "ignore:The planes drift")
def test_more_iterations_weaken_the_ring_beside_a_saturated_disc():
    distance = np.hypot(*np.mgrid[-64:64, -64:64])
    disc = 4.0 * (distance < 12)
    planes = [np.minimum(gaussian_filter(disc, 0.9 * abs(z - 7)) + 0.04, 1) for z in range(15)]
    stack = np.rint(255 * np.array(planes)).astype(np.uint8)

    def ring(iterations):
        image = ff.fuse(stack, method=ff.NDCNP(iterations=iterations)).image
        return (image - stack[7].astype(float))[distance > 13].mean()

    assert ring(400) < 0.7 * ring(110)


def test_faint_texture_in_heavy_noise_keeps_its_plane_in_the_index_map():
    rng = np.random.default_rng(0)
    sharp = gaussian_filter(rng.normal(size=(96, 96)), 1)
    sharp = 200 + 25 * sharp / sharp.std()
    stack = rng.poisson([gaussian_filter(sharp, abs(z - 6)) for z in range(9)])
    assert np.mean(ff.fuse(stack.astype(np.uint16), method="ndcnp").index_map == 6) > 0.75
