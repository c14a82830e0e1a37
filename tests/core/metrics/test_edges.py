import numpy as np
import pytest
import tifffile
from scipy import ndimage

from napari_focus_fusion.core.metrics import evaluate, quality_map

BOTH = ["false_edges", "detail_kept"]


def by_definition(sources, fused):
    def strength(image):
        return np.abs(ndimage.gaussian_laplace(image.mean(axis=2) - sources.mean(), 0.8))

    strengths, own = np.array([strength(source) for source in sources]), strength(fused)
    ceiling = ndimage.maximum_filter(strengths.max(axis=0), 3)
    false = own > 1.5 * ceiling + 0.5 * np.median(ceiling)
    energy = ndimage.gaussian_filter(strengths**2, (0, 3, 3)).max(axis=0)
    kept = np.sqrt(ndimage.gaussian_filter(np.minimum(own, ceiling) ** 2, 3) / energy).clip(max=1)
    return 1000 * false[4:-4, 4:-4].mean(), kept[energy >= np.quantile(energy, 0.7)].mean()


def test_both_follow_their_definitions_across_tiles():
    rng = np.random.default_rng(0)
    sources = ndimage.gaussian_filter(rng.random((5, 340, 60, 3)), (0, 1.2, 1.2, 0))
    sources += 0.1 * np.arange(5)[:, None, None, None]
    patches = rng.integers(0, 5, (34, 6)).repeat(10, axis=0).repeat(10, axis=1)
    fused = sources[patches, *np.indices(patches.shape)]
    false, kept = by_definition(sources, fused)
    assert false > 10
    scores = evaluate(sources, fused, metrics=BOTH)
    assert list(scores.values()) == pytest.approx([false, kept], rel=0.005)


def test_a_copy_of_the_sharp_source_is_perfect(pair):
    scores = evaluate([pair.blurred, pair.sharp], pair.sharp, metrics=BOTH)
    assert scores == pytest.approx({"false_edges": 0, "detail_kept": 1})


def test_half_the_contrast_keeps_half_the_detail(pair):
    sharp = pair.sharp.astype(float)
    scores = evaluate([sharp * 0, sharp], sharp / 2 + 30_000, metrics=BOTH)
    assert scores == pytest.approx({"false_edges": 0, "detail_kept": 0.5})


def test_a_seam_between_flat_sources_is_a_false_edge_and_nothing_else_is():
    sources = np.stack([np.full((28, 48), 50, np.uint8), np.full((28, 48), 91, np.uint8)])
    fused = np.hstack([sources[0, :, :20], sources[1, :, 20:]])
    expected = np.zeros(fused.shape)
    expected[4:-4, 17:23] = 1  # The filter reaches three pixels to each side.
    np.testing.assert_array_equal(quality_map(sources, fused, "false_edges"), expected)
    assert evaluate(sources, fused, metrics=BOTH) == {"false_edges": 150, "detail_kept": 1}


def test_invented_texture_is_not_counted_as_detail(pair):
    sources = np.stack([pair.sharp] * 2).astype(float)
    sources[:, :, 30:] = 128
    scores = evaluate(sources, 128 + 3 * (sources[0, :, ::-1] - 128), metrics=BOTH)
    assert scores["false_edges"] > 300
    assert scores["detail_kept"] < 0.1


def test_the_truths_of_real_stacks_get_their_known_scores(data_dir):
    def scores(name):
        files = (data_dir / "real" / f"{name}{end}.tif" for end in ("", "_truth"))
        return evaluate(*map(tifffile.imread, files), metrics=BOTH)

    assert scores("blood")["detail_kept"] == pytest.approx(0.945, abs=0.002)
    assert scores("cards")["false_edges"] == pytest.approx(1.7, abs=0.05)
