import os
import time

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage

import napari_focus_fusion as ff
from napari_focus_fusion.core.base import budgets


def test_nothing_is_read_until_asked_and_then_only_that_time_point(bands):
    stack, seen = bands()[0], set()

    def note(block, block_id=None):
        seen.add(block_id[0])
        return block

    series = da.from_array(np.stack([stack] * 4), (1, 1, -1, -1))
    result = ff.fuse(series.map_blocks(note, meta=series._meta), axes="TZYX")
    assert not seen
    np.testing.assert_array_equal(result.image[2].compute(), ff.fuse(stack).image)
    assert seen == {2}


@pytest.mark.parametrize(
    ("binning", "kept", "spilled"), [(1, 0, 0), (1, 2**24, 0), (2, 0, 2**24), (2, 2**24, 0)]
)
def test_tiles_equal_the_whole_with_every_option(binning, kept, spilled, scene, monkeypatch):
    monkeypatch.setattr(budgets, "DECIDED_PIXELS", kept)
    monkeypatch.setattr(budgets, "SPILLED_PIXELS", spilled)
    planes = scene("noisy", size=400, photons=500, depth=14).stack.astype(np.float32)
    stack = np.stack(
        [
            ndimage.shift(p, (0.4 * z, -0.3 * z), order=1, mode="nearest")
            for z, p in enumerate(planes)
        ]
    )
    stack[3] *= 1.3
    stack[5, 250:260, 250:260] = np.nan
    options = {
        "method": ff.CNNSR(binning=binning, alpha2=1e-3),
        "align": "translation",
        "match_exposure": True,
        "blend": "smooth",
        "prefer": "far",
        "exclude": [1],
    }
    whole, lazy = ff.fuse(stack, **options), ff.fuse(da.from_array(stack, (2, 90, 70)), **options)
    assert lazy.image.numblocks == (2, 2)
    assert np.abs(whole.transforms[:, :2, 2]).max() > 2
    names = ("image", "index_map", "height", "confidence", "transforms")
    for name, computed in zip(names, da.compute(*(getattr(lazy, n) for n in names)), strict=True):
        np.testing.assert_array_equal(computed, getattr(whole, name), err_msg=name)


def test_a_cluster_gives_the_same_though_a_worker_is_killed(scene, tmp_path):
    distributed = pytest.importorskip("distributed")
    stack, fatal = scene("smooth", size=300).stack, tmp_path / "killed"
    plain = {"align": "none", "match_exposure": False}
    expected, few = ff.fuse(stack, **plain), stack[::5]

    def die_once(block, block_id=None):
        # Plane 7 is first read by a tile's scan, when earlier steps have finished.
        if block_id[0] == 7 and not fatal.exists():
            fatal.write_text(str(time.time()))
            os._exit(1)
        return block

    source = da.from_array(stack, (1, 150, 150))
    result = ff.fuse(source.map_blocks(die_once, meta=source._meta), **plain)
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster),
    ):
        image, height = da.compute(result.image, result.height)
        from_cluster_memory = ff.fuse(source[::5].persist()).image.compute()
        rechunked = da.from_array(few, (-1, 100, 100)).rechunk((1, -1, -1), method="p2p")
        from_rechunked = ff.fuse(rechunked).image.compute()
    assert fatal.exists()
    np.testing.assert_array_equal(image, expected.image)
    np.testing.assert_array_equal(height, expected.height)
    np.testing.assert_array_equal(from_cluster_memory, ff.fuse(few).image)
    np.testing.assert_array_equal(from_rechunked, from_cluster_memory)


def test_tiles_that_share_a_chunk_in_a_cluster_s_memory_do_not_deadlock():
    distributed = pytest.importorskip("distributed")
    stack = np.random.default_rng(0).integers(0, 256, (24, 300, 300), np.uint8)
    plain = {"align": "none", "match_exposure": False}
    one_thread = {"n_workers": 1, "threads_per_worker": 1, "processes": False}
    local = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None}
    with distributed.Client(**one_thread, **local) as client:
        lazy = ff.fuse(da.from_array(stack, (1, 150, 150)).persist(), **plain).image
        image = client.compute(lazy).result(timeout=60)
    np.testing.assert_array_equal(image, ff.fuse(stack, **plain).image)


def test_building_the_graph_does_not_spell_out_the_tasks_of_the_input():
    pytest.importorskip("distributed")  # Only then is the input searched for a cluster's data.
    source = da.zeros((3, 4, 64, 64), dtype="u2", chunks=(1, 1, 32, 32))
    ff.fuse(source, axes="TZYX")
    assert not any(layer.is_materialized() for layer in source.dask.layers.values())
