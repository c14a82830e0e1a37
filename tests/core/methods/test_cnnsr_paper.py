import numpy as np
import pytest

from napari_focus_fusion.core.methods.cnnsr_paper import (
    fold_pairs,
    remove_small_regions,
    vote,
)


def test_the_vote_is_the_majority_of_existing_neighbours_and_ties_go_to_the_first():
    first = np.random.default_rng(0).random((9, 12)) < 0.5
    expected = [
        [first[max(p - 1, 0) : p + 2, max(q - 1, 0) : q + 2].mean() >= 0.5 for q in range(12)]
        for p in range(9)
    ]
    np.testing.assert_array_equal(vote(first), expected)


@pytest.mark.parametrize("background", [False, True])
def test_regions_below_the_share_go_and_one_of_exactly_that_share_stays(background):
    first = np.full((10, 10), background)
    first[8, :5] = not background
    expected = first.copy()
    first[1, :4] = not background
    np.testing.assert_array_equal(remove_small_regions(first, (80, 80), 0.05), expected)


def test_patches_that_touch_at_corners_are_one_region():
    first = np.eye(10, dtype=bool)
    np.testing.assert_array_equal(remove_small_regions(first, (80, 80), 0.05), first)


def test_partial_patches_count_their_true_pixels():
    first = np.zeros((10, 10), bool)
    first[:, -1] = True
    assert remove_small_regions(first, (80, 80), 0.05).any()
    assert not remove_small_regions(first, (80, 73), 0.05).any()


def test_a_map_of_mostly_small_regions_is_not_inverted():
    stripes = np.tile(np.arange(40) // 2 % 2 == 0, (4, 1))
    stripes[:, :6] = True
    np.testing.assert_array_equal(remove_small_regions(stripes, (32, 320), 0.1), stripes)


def test_each_stage_of_a_pair_removes_its_own_kind_of_mistake():
    truth = np.zeros((20, 20), int)
    truth[:, 10:] = 1
    seen = truth.copy()
    seen[10, 15] = 0
    seen[3:7, 3:7] = 1
    stages = fold_pairs([2.0 - seen, 1.0 + seen], (160, 160))
    np.testing.assert_array_equal(stages["initial"], seen)
    assert (stages["rectified"][10, 15], stages["rectified"][4, 4]) == (1, 1)
    np.testing.assert_array_equal(stages["final"], truth)
    plain = fold_pairs([2.0 - seen, 1.0 + seen], (160, 160), rectify=False, min_region=0)
    np.testing.assert_array_equal(plain["final"], seen)


def test_many_planes_fold_from_a_stream():
    truth = np.tile(np.repeat([2, 0, 3, 1], 5), (12, 1))
    stages = fold_pairs((1.0 + (truth == z) for z in range(4)), (96, 160))
    assert list(stages) == ["initial", "rectified", "final"]
    for index in stages.values():
        np.testing.assert_array_equal(index, truth)


@pytest.mark.parametrize("black", [0, 1])
def test_a_black_plane_loses_even_to_one_patch_of_detail(black):
    activities = np.zeros((2, 10, 10))
    activities[1 - black, 4, 4] = 1
    for index in fold_pairs(activities, (80, 80)).values():
        assert (index == 1 - black).all()


@pytest.mark.parametrize("level", [0, 1])
def test_identical_planes_give_the_first(level):
    assert not fold_pairs(np.full((3, 4, 4), level), (32, 32))["final"].any()


def test_a_plane_smaller_than_a_patch_is_decided():
    assert fold_pairs([np.array([[1.0]]), np.array([[2.0]])], (3, 5))["final"].tolist() == [[1]]
