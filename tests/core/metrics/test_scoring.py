import math
import tracemalloc

import dask.array as da
import numpy as np
import pytest

from napari_focus_fusion import FusionError, FusionWarning
from napari_focus_fusion.core.metrics import METRICS, evaluate, quality_map, tiling

AGAINST_SOURCES = [name for name, metric in METRICS.items() if not metric.needs_reference]
WITH_MAPS = [name for name, metric in METRICS.items() if metric.has_map]


class LazyStack:
    """Makes each plane when it is asked for, as a stack of files does."""

    axes = "ZYX"
    dtype = np.dtype(np.uint16)

    def __init__(self, *shape):
        self.shape = shape

    def __getitem__(self, key):
        return np.random.default_rng(key[0]).integers(0, 4096, self.shape[1:], self.dtype)[key[1:]]


def test_by_default_every_metric_that_applies_is_computed(pair):
    assert list(evaluate(pair.sources, pair.sharp, pair.sharp)) == list(METRICS)
    assert list(evaluate(pair.sources, pair.sharp)) == AGAINST_SOURCES
    assert set(AGAINST_SOURCES) - set(evaluate([*pair.sources, pair.sharp], pair.sharp)) == {"q_y"}


def test_repeating_the_sources_changes_no_score(pair):
    four = evaluate([*pair.sources, *pair.sources], pair.sharp)
    assert four == pytest.approx(evaluate(pair.sources, pair.sharp, metrics=four), abs=1e-6)


def test_the_order_of_the_sources_changes_no_score(pair):
    sources = [*pair.sources, pair.blurred]
    assert evaluate(sources[::-1], pair.sharp) == pytest.approx(
        evaluate(sources, pair.sharp), abs=1e-4
    )


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: image.astype(np.uint16) * 257,
        lambda image: (image.astype(np.uint16) + 100).astype(">u2"),
        lambda image: image.astype(np.int16) * 16 - 2000,
        lambda image: image.astype(np.float32) / 255 - 0.5,
        lambda image: np.stack([image] * 3, axis=-1),
        lambda image: np.stack([image] * 3 + [255 - image], axis=-1),
        lambda image: da.from_array(image, chunks=20),
    ],
    ids=["uint16", "dim big-endian", "int16", "float32", "RGB", "RGBA", "dask"],
)
def test_one_scene_scores_the_same_however_it_is_stored(pair, convert):
    stored = evaluate(convert(pair.sources), convert(pair.sharp))
    assert stored == pytest.approx(evaluate(pair.sources, pair.sharp))


def test_channels_are_scored_one_by_one_whatever_the_order_of_the_axes(pair):
    fused = np.stack([pair.sharp, pair.blurred])
    one_by_one = [evaluate(pair.sources, image, pair.sharp, WITH_MAPS) for image in fused]
    arguments = (
        np.stack([pair.sources, pair.sources]).transpose(3, 0, 1, 2),
        fused.transpose(2, 0, 1),
    )
    reference = np.stack([pair.sharp, pair.sharp]).transpose(2, 0, 1)
    assert evaluate(*arguments, reference, WITH_MAPS, axes="XCZY") == pytest.approx(
        {name: (one_by_one[0][name] + one_by_one[1][name]) / 2 for name in WITH_MAPS}
    )
    for name in ("q_g", "mse"):
        maps = quality_map(*arguments, name, reference, axes="XCZY")
        alone = quality_map(pair.sources, pair.blurred, name, pair.sharp)
        np.testing.assert_array_equal(maps[:, 1].T, alone)


def test_tiles_strips_and_workers_change_no_score(pair, monkeypatch):
    whole = evaluate(pair.sources, pair.blurred, pair.sharp, workers=1)
    monkeypatch.setattr(tiling, "_TILE", 23)
    monkeypatch.setattr(tiling, "_STRIP_PIXELS", 1000)
    pieces = evaluate(pair.sources, pair.blurred, pair.sharp, workers=3)
    assert pieces == pytest.approx(whole, abs=1e-6)


@pytest.mark.parametrize("value", [np.uint8(0), np.uint8(200), np.uint16(900), np.float32(-1.5)])
def test_flat_images_give_nan_only_for_phase_congruency(value):
    flat = np.full((21, 32), value)
    scores = evaluate([flat, flat], flat, flat)
    assert [name for name, score in scores.items() if math.isnan(score)] == ["q_p"]
    assert scores["q_mi"] == 2
    assert [scores[name] for name in ("q_y", "q_cb", "fmi_w", "ssim")] == pytest.approx([1] * 4)


def test_a_blank_source_or_result_gives_finite_scores(pair):
    black = np.zeros_like(pair.sharp)
    for sources, fused in [([black, pair.sharp], pair.blurred), (pair.sources, black)]:
        assert np.isfinite(list(evaluate(sources, fused, pair.sharp).values())).all()


@pytest.mark.parametrize("shape", [(1, 1), (2, 9), (5, 7)])
def test_tiny_images_get_the_metrics_that_fit(shape):
    a, b, fused = np.random.default_rng(0).integers(0, 256, (3, *shape), np.uint8)
    scores = evaluate([a, b], fused, a)
    assert {"q_g", "q_cb", "fmi_w", "mse"} <= set(scores) <= set(METRICS) - {"q_y"}
    assert np.isfinite([score for name, score in scores.items() if name != "q_p"]).all()


def test_a_missing_source_pixel_counts_as_the_fused_one(pair):
    sources = pair.sources.astype(np.float32)
    sources[0, 5:9, 5:9], sources[1, 7, 50] = np.nan, np.inf
    assert evaluate(sources, pair.sharp) == evaluate(pair.sources, pair.sharp)


def test_holes_in_the_fused_image_are_warned_of_and_left_out(pair):
    fused = pair.sharp + 2.0
    fused[3, 4], fused[30, 30] = np.nan, -np.inf
    with pytest.warns(FusionWarning, match="NaN or infinite"):
        scores = evaluate(pair.sources, fused, pair.sharp)
    assert np.isfinite(list(scores.values())).all()
    assert scores["mse"] == 4
    with pytest.warns(FusionWarning, match="NaN or infinite"):
        assert math.isnan(evaluate(pair.sources, fused * np.nan, pair.sharp, "mse")["mse"])


def test_images_on_different_scales_are_warned_of(pair):
    with pytest.warns(FusionWarning, match="sources .uint8. seem to be on different"):
        evaluate(pair.sources, pair.sharp / 255, metrics="q_g")
    with pytest.warns(FusionWarning, match="reference .uint16. seem to be on different"):
        evaluate(pair.sources, pair.sharp, pair.sharp * np.uint16(257), "mse")


@pytest.mark.parametrize(
    "name", [name for name in WITH_MAPS if name not in ("ssim", "false_edges")]
)
def test_a_map_shows_the_half_that_was_fused_wrongly(pair, name):
    # The first source is the right choice on the left only.
    local = quality_map(pair.sources, pair.sources[0], name, pair.sharp)
    assert (local.shape, local.dtype) == (pair.sharp.shape, np.float32)
    left, right = np.nanmean(local[:, :25]), np.nanmean(local[:, 36:])
    if name == "q_y":  # It accepts either source where the two differ.
        assert (left, right) == pytest.approx((1, 1), abs=0.05)
    else:
        assert (left > right) == METRICS[name].higher_is_better


@pytest.mark.parametrize("name", ["q_cb", "ssim", "mse", "dc", "reference_ssim"])
def test_a_map_averages_to_its_score(pair, name):
    local = quality_map(pair.sources, pair.blurred, name, pair.sharp)
    score = evaluate(pair.sources, pair.blurred, pair.sharp, name)[name]
    assert np.nanmean(local) == pytest.approx(score, rel=1e-5)


def test_memory_does_not_grow_with_depth():
    def peak(depth):
        stack = LazyStack(depth, 96, 96)
        tracemalloc.start()
        evaluate(stack, stack[0, :, :], workers=1)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(3)
    assert peak(12) < peak(3) + 2 * 96 * 96 * 2


def test_progress_only_rises_and_can_cancel(pair):
    calls = []
    evaluate(pair.sources, pair.sharp, progress=lambda done, total: calls.append(done / total))
    assert calls == sorted(calls)
    assert calls[0] < 0.2
    assert calls[-1] == 1

    def cancel(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evaluate(pair.sources, pair.sharp, progress=cancel)


def test_bad_input_is_refused_with_its_cause(pair):
    a, b = pair.sources
    huge = np.broadcast_to(np.uint8(0), (2, 20_000, 20_000))
    for cause, call in {
        "'q_mi'.*got 'qg'": lambda: evaluate([a, b], a, metrics=["qg"]),
        "No metric": lambda: evaluate([a, b], a, metrics=[]),
        "list of names": lambda: evaluate([a, b], a, metrics=3),
        "mse.*reference": lambda: evaluate([a, b], a, metrics=["mse"]),
        "q_y.*two sources": lambda: evaluate([a, b, a], a, metrics=["q_y"]),
        "q_y needs 11": lambda: evaluate([a[:9], b[:9]], a[:9], metrics=["q_y"]),
        "q_p takes at most": lambda: evaluate(huge, huge[0], metrics=["q_p"]),
        "fused image has shape": lambda: evaluate([a, b], a[1:]),
        "reference has shape": lambda: evaluate([a, b], a, a.T),
        "Plane 1 has shape": lambda: evaluate([a, b[1:]], a),
        "scored against two or more sources; got 1": lambda: evaluate([a], a),
        "must be an array": lambda: evaluate([a, b], "fused.png"),
        "complex": lambda: evaluate([a, b], a * 1j),
        "map.*got 'q_mi'": lambda: quality_map([a, b], a, "q_mi"),
    }.items():
        with pytest.raises(FusionError, match=cause):
            call()
