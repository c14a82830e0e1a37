import csv
import math

import numpy as np
import pytest
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from napari_focus_fusion.core.metrics import METRICS, evaluate, wavelet

PUBLISHED = ["q_mi", "q_g", "q_g_2019", "qabf", "q_y", "q_cb", "q_p", "fmi_w", "ssim", "psnr"]


@pytest.mark.parametrize("number", range(16))
def test_scores_agree_with_the_published_toolboxes(data_dir, number):
    table = (data_dir / "metrics" / "golden.csv").read_text().splitlines()
    row = list(csv.DictReader(table))[number]
    crop = tuple(slice(int(row[key]) if row[key] else None) for key in ("top_rows", "left_cols"))
    a, b, fused = (
        np.asarray(Image.open(data_dir / row[key]))[crop]
        for key in ("source_a", "source_b", "fused")
    )
    scores = evaluate([a, b], fused, metrics=PUBLISHED)
    for name in PUBLISHED:
        tolerance = float(row["q_y_tolerance"]) if name == "q_y" else 1e-4
        assert scores[name] == pytest.approx(float(row[name]), abs=tolerance), name


def test_identical_images_get_each_metric_s_ceiling(pair):
    scores = evaluate([pair.sharp, pair.sharp], pair.sharp, pair.sharp)
    direction = 0.9879 / (1 + math.exp(-22 * 0.2))
    expected = dict.fromkeys(["q_y", "q_cb", "fmi_w", "ssim", "reference_ssim"], 1) | {
        "q_mi": 2,
        "q_g": 1 / (1 + math.exp(-5)) ** 2,
        "q_g_2019": 0.9994 / (1 + math.exp(-7.5)) * direction,
        "qabf": 0.9994 * direction,
        "mse": 0,
        "dc": 0,
        "psnr": math.inf,
        "reference_psnr": math.inf,
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_the_sharp_image_beats_the_blurred_one(pair):
    good = evaluate(pair.sources, pair.sharp, pair.sharp)
    bad = evaluate(pair.sources, pair.blurred, pair.sharp)
    # SSIM, PSNR and the informations reward likeness to blurred pixels as much as to sharp ones.
    for name in set(METRICS) - {"ssim", "psnr", "q_mi", "fmi_w"}:
        assert (good[name] > bad[name]) == METRICS[name].higher_is_better, name


def test_mutual_information_counts_shared_bits():
    rows, columns = np.indices((2, 2), dtype=np.uint8)
    assert evaluate([rows, columns], rows, metrics="q_mi") == {"q_mi": 1.0}


def test_pixel_errors_follow_their_formulas():
    reference = np.array([[0, 10], [20, 40]], np.uint8)
    fused = np.array([[3, 11], [16, 40]], np.uint8)
    scores = evaluate([fused + 1, fused + 10], fused, reference, ["mse", "dc", "psnr"])
    assert scores == pytest.approx({"mse": 6.5, "dc": 0.1, "psnr": 20 * math.log10(255) - 10})


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("shape", [(322, 400), (30, 41, 3)])
def test_reference_scores_are_those_of_scikit_image(shape, dtype):
    rng = np.random.default_rng(1)
    reference = rng.integers(20, 200, shape).astype(dtype)
    fused = reference + rng.integers(0, 50, shape).astype(dtype)
    scores = evaluate([fused, fused], fused, reference, ["reference_psnr", "reference_ssim"])
    images = reference.astype(float), fused.astype(float)
    span = 255 if dtype == np.uint8 else np.ptp(images[0])
    channel_axis = -1 if len(shape) == 3 else None
    assert list(scores.values()) == pytest.approx(
        [
            peak_signal_noise_ratio(*images, data_range=span),
            structural_similarity(*images, data_range=span, channel_axis=channel_axis),
        ]
    )


def test_the_meyer_filter_has_matlab_s_taps():
    low, high = wavelet.meyer_filters()
    assert low[51:54] == pytest.approx([0.74375100, 0.44409503, -0.03504829], abs=1e-8)
    assert low @ high == pytest.approx(0, abs=1e-12)


def test_fmi_w_scores_each_window_as_the_full_joint_distribution_does():
    def entropy(shares):
        return -np.sum(shares * np.log2(np.abs(shares) + (shares == 0)))

    def by_definition(*windows):
        p, q = ((w.T.ravel() - w.min()) / np.sum(w - w.min()) for w in windows)
        correlation, rank = np.corrcoef(p, q)[0, 1], np.arange(1, 10)
        below_p, below_q = np.cumsum([0, *p])[:, None], np.cumsum([0, *q])
        if correlation >= 0:
            bound = np.minimum(below_p, below_q)
        else:
            bound = np.maximum(below_p + below_q - 1, 0)
        spreads = np.sqrt([rank**2 @ shares - (rank @ shares) ** 2 for shares in (p, q)])
        phi = correlation * spreads.prod() / np.sum(bound - below_p * below_q)
        joint = phi * np.diff(np.diff(bound), axis=0) + (1 - phi) * np.outer(p, q)
        return 2 - 2 * entropy(joint) / (entropy(p) + entropy(q))

    source, fused = np.random.default_rng(0).random((2, 3, 60))
    expected = [by_definition(source[:, x : x + 3], fused[:, x : x + 3]) for x in range(58)]
    assert wavelet._local_information(source, fused)[1, 1:-1] == pytest.approx(expected)
