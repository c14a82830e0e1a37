import pickle

import dask.array as da
import numpy as np
import pytest

from napari_focus_fusion.core.stack.blocks import DaskBlocks

VALUES = np.arange(5 * 11 * 13).reshape(5, 11, 13)


@pytest.mark.parametrize(
    "key",
    [
        np.s_[2, :, :],
        np.s_[-1, 3:9, 5:6],
        np.s_[1:4, 4:5, 0:13],
        np.s_[0, 1:2, 1:3],
        np.s_[::2, ::-1, 3],
        np.s_[0, 4:4, :],
    ],
)
def test_slices_are_those_of_numpy(key):
    array = da.from_array(VALUES, (2, (4, 1, 6), 5))
    for blocks in DaskBlocks(array + 1), pickle.loads(pickle.dumps(DaskBlocks(array + 1))):
        np.testing.assert_array_equal(blocks[key], (VALUES + 1)[key], strict=True)


def test_a_mask_survives_the_joining_of_blocks():
    masked = da.ma.masked_less(da.from_array(VALUES, (1, 4, 4)), 20)
    np.testing.assert_array_equal(DaskBlocks(masked)[0, :, :].mask, VALUES[0] < 20)


def test_a_long_graph_is_walked_a_few_times_and_not_for_each_block(monkeypatch):
    walks, optimize = [], da.Array.__dask_optimize__

    def counted(graph, keys):
        walks.append(len(keys))
        return optimize(graph, keys)

    monkeypatch.setattr(da.Array, "__dask_optimize__", staticmethod(counted))
    blocks = DaskBlocks(da.arange(6000, chunks=1))
    assert blocks[5999,] == 5999
    assert sum(walks) < 1500
    assert [blocks[n,] for n in range(0, 6000, 7)] == [*range(0, 6000, 7)]
    assert len(walks) <= 3
