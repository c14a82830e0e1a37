import math
from itertools import islice

import numpy as np
import pytest

from napari_focus_fusion.core.methods.ndcnp.neurons import SYNAPSES, CoupledNeurons, LeakyNeurons

NEURONS = CoupledNeurons(alpha=0.7, beta=0.3, gamma=0.9, weight=30)


def test_a_synapse_weighs_one_over_its_squared_length():
    for (row, column), weight in np.ndenumerate(SYNAPSES):
        assert weight * ((row - 1) ** 2 + (column - 1) ** 2) == (0 if row == column == 1 else 1)
    assert SYNAPSES[1, 1] == 0


def test_continuous_firing_follows_the_closed_forms_of_eq_4():
    level = 50.0
    states = islice(NEURONS.states(np.full((4, 5), level)), 40)
    for t, (feeding, linking, threshold, spikes) in enumerate(states, 1):
        assert spikes.all()
        # No spike precedes the first step, so the neighbours' sums are one term shorter.
        np.testing.assert_allclose(
            feeding, (level * (1 - 0.7**t) + 6 * (1 - 0.7 ** (t - 1))) / (1 - 0.7)
        )
        np.testing.assert_allclose(linking, 6 * (1 - 0.3 ** (t - 1)) / (1 - 0.3))
        np.testing.assert_allclose(threshold, 30 * (1 - 0.9 ** (t - 1)) / (1 - 0.9))
    np.testing.assert_allclose(feeding, (level + 6) / (1 - 0.7), rtol=1e-5)


@pytest.mark.parametrize(("share", "count"), [(0.99, 78), (1.01, 110)])
def test_a_uniform_field_fires_continuously_only_above_the_bound(share, count):
    assert NEURONS.firing_bound == pytest.approx(30 * 0.3 * 0.7 / (0.1 * 6.7) - 6)
    field = np.full((5, 5), share * NEURONS.firing_bound)
    assert (NEURONS.count_spikes(field, 110) == count).all()


def test_a_spike_travels_one_pixel_per_step():
    stimulus = np.zeros((9, 9))
    stimulus[4, 4] = 1
    expected = np.zeros((9, 9), bool)
    expected[2:7, 2:7] = True
    np.testing.assert_array_equal(NEURONS.count_spikes(stimulus, 3) > 0, expected)


def test_the_parameters_follow_the_appendix():
    neurons = CoupledNeurons.for_image(deviation=0.1, peak=1, otsu=0.1, gain=64, iterations=110)
    e = math.exp(-1)
    assert (neurons.alpha, neurons.beta, neurons.weight) == pytest.approx((1 - e, e, e + 10))


@pytest.mark.parametrize("deviation", [1e-5, 0.04, 0.5, 3])
@pytest.mark.parametrize("otsu", [1e-4, 0.1, 0.9])
def test_the_largest_input_is_at_the_bound_and_the_faintest_leaves_room(deviation, otsu):
    neurons = CoupledNeurons.for_image(
        deviation=deviation, peak=1, otsu=otsu, gain=64, iterations=110
    )
    assert all(0 < share < 1 for share in (neurons.alpha, neurons.beta, neurons.gamma))
    assert neurons.firing_bound == pytest.approx(64)
    # 8 is twice the mean input.
    faint, strong = (neurons.count_spikes(np.full((1, 1), i), 110).item() for i in (1e-6, 8))
    assert faint < 40
    assert faint < strong < 110


def test_a_leaky_neuron_fires_with_the_textbook_period():
    # From rest, V = I (1 − 2⁻ⁿ) after n steps, which reaches 1 at n = never, 3, 2 and 1.
    counts = LeakyNeurons().count_spikes(np.array([[0.99, 1.2, 1.5, 2.0]]), 110)
    assert counts.tolist() == [[0, 110 // 3, 110 // 2, 110]]
