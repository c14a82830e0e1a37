import numpy as np
import pytest

from napari_focus_fusion.core.base.run import Run
from napari_focus_fusion.core.base.window import Window
from napari_focus_fusion.core.methods.ndcnp.neurons import (
    CoupledNeurons,
    LeakyNeurons,
    count_coupled,
    count_leaky,
)

NEURONS = CoupledNeurons(alpha=0.73, beta=0.27, gamma=0.998, weight=14.7)


@pytest.fixture
def run():
    with Run(1) as run:
        yield run


def stimulus(shape):
    return np.random.default_rng(0).exponential(4, shape).astype(np.float32)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (7, 1), (2, 3), (50, 67), (12, 700)])
def test_the_kernels_count_as_the_readable_neurons_do(shape, run):
    fed = stimulus(shape)
    coupled = count_coupled(NEURONS, fed, 110, Window.whole(shape), run)
    assert np.mean(coupled != NEURONS.count_spikes(fed, 110)) < 1e-3
    leaky = count_leaky(LeakyNeurons(), fed, 110, run)
    assert np.mean(leaky != LeakyNeurons().count_spikes(fed, 110)) < 1e-3


@pytest.mark.parametrize("in_cache", [1, 500, 10**6])
def test_neither_the_length_of_a_sweep_nor_the_wanted_part_changes_a_count(
    in_cache, run, monkeypatch
):
    fed = stimulus((90, 101))
    whole = count_coupled(NEURONS, fed, 35, Window.whole(fed.shape), run)
    monkeypatch.setattr(f"{CoupledNeurons.__module__}._NEURONS_IN_CACHE", in_cache)
    for wanted in (Window(0, 0, 3, 4), Window(40, 45, 50, 52), Window(80, 0, 90, 101)):
        part = count_coupled(NEURONS, fed, 35, wanted, run)
        np.testing.assert_array_equal(part, whole[wanted.slices])


def test_a_wide_plane_is_checked_for_cancelling_every_few_steps(run, monkeypatch):
    checks = []
    monkeypatch.setattr(run, "check", lambda: checks.append(None))
    count_coupled(NEURONS, stimulus((2, 5000)), 110, Window(0, 0, 2, 5000), run)
    assert len(checks) >= 110 / 5
