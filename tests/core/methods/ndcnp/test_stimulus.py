import numpy as np
import pytest
from scipy.ndimage import correlate1d, gaussian_filter
from skimage.filters import threshold_otsu

from napari_focus_fusion.core.base.run import Run
from napari_focus_fusion.core.methods.ndcnp import network
from napari_focus_fusion.core.methods.ndcnp.network import pool_spikes
from napari_focus_fusion.core.stack.planes import GreyStack

PLANES = np.random.default_rng(0).random((3, 70, 90), np.float32) ** 4


def test_the_modified_laplacian_sums_two_absolute_second_differences():
    expected = sum(np.abs(correlate1d(PLANES[0], [1, -2, 1], a, mode="nearest")) for a in (0, 1))
    np.testing.assert_allclose(network.modified_laplacian(PLANES[0]), expected, atol=1e-6)


def test_the_rim_of_a_hole_is_not_an_edge():
    valid = PLANES[0] < 0.5
    assert not network.modified_laplacian(valid.astype(np.float32), valid).any()


def test_streamed_statistics_are_those_of_all_planes_together(monkeypatch):
    monkeypatch.setattr(network, "TILE", 32)
    with Run(2) as run:
        found = network.pooled_statistics(GreyStack(PLANES), run, laplacian=True)
    pooled = np.ravel([network.modified_laplacian(plane) for plane in PLANES])
    assert found.peak == pooled.max()
    assert found[:2] == pytest.approx((pooled.mean(), pooled.std()), rel=1e-3)
    assert found.otsu == pytest.approx(threshold_otsu(pooled, 4096), rel=0.01)


def test_pooling_is_a_gaussian_mean_of_the_valid_counts():
    counts, valid = (PLANES[0] * 110).astype(np.uint16), PLANES[1] < 0.5
    total, weight = (
        gaussian_filter(image.astype(float), 8, radius=16, mode="constant")
        for image in (counts * valid, valid)
    )
    expected = np.where(valid, total / weight, -1)
    np.testing.assert_allclose(pool_spikes(counts, valid, 16), expected, rtol=1e-5)
    np.testing.assert_array_equal(pool_spikes(counts, None, 0), counts)
