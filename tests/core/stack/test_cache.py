import gc
from collections import Counter

import dask.array as da
import numpy as np

import napari_focus_fusion as ff
from napari_focus_fusion.core.stack.cache import PieceCache


def loads(cache, places, *, cyclic):
    """The places that had to be loaded, of ten bytes each."""
    loaded = []

    def load(place):
        loaded.append(place)
        return np.full(10, place, np.uint8)

    for place in places:
        assert cache.get((), place, 10, lambda p=place: load(p), cyclic=cyclic)[0] == place
    return loaded


def test_the_piece_that_was_used_longest_ago_makes_room():
    assert loads(PieceCache(30), [0, 1, 2, 0, 3, 0, 2, 1], cyclic=False) == [0, 1, 2, 3, 1]


def test_a_second_pass_finds_part_of_a_stack_that_does_not_fit():
    cache = PieceCache(50)
    loads(cache, range(8), cyclic=True)
    assert len(loads(cache, range(8), cyclic=True)) <= 4


def test_pieces_go_with_their_job():
    cache = PieceCache(2**30)
    gc.collect()
    before = PieceCache._size
    loads(cache, range(3), cyclic=False)
    assert PieceCache._size == before + 30
    del cache
    assert PieceCache._size == before


def test_a_chunk_is_decoded_once_for_all_tiles_and_passes(scene):
    stack, decoded = scene("smooth", size=300).stack, Counter()

    def decode(block, block_id=None):
        decoded[block_id] += 1
        return block

    source = da.from_array(stack, (1, 100, 100))
    result = ff.fuse(source.map_blocks(decode, meta=source._meta))
    assert result.image.numblocks == (2, 2)
    np.testing.assert_array_equal(result.image.compute(), ff.fuse(stack).image)
    assert set(decoded.values()) == {1}
