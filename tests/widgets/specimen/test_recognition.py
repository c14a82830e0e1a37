import dask.array
import numpy as np
import pytest
from napari.layers import Image

from napari_focus_fusion.core.stack.calibration import Calibration
from napari_focus_fusion.widgets.specimen.recognition import guess_axes
from napari_focus_fusion.widgets.specimen.specimen import LayerStack


@pytest.mark.parametrize(
    ("lead", "labels", "axes"),
    [
        ((9,), None, "ZYX"),
        ((9, 2), None, "ZCYX"),
        ((20, 9), None, "TZYX"),
        ((9, 1), None, "ZCYX"),
        ((20, 9, 3), None, "TZCYX"),
        ((20, 3, 9), None, "TPZYX"),
        ((9, 20), ("focus", "time", "y", "x"), "ZTYX"),
        ((2, 9), ("channel", "q", "y", "x"), "CZYX"),
        ((9,), ("t", "y", "x"), "ZYX"),
        ((9,), ("y", "x", "z"), "YXZ"),
    ],
)
def test_axes_are_guessed_from_labels_and_then_from_shape(lead, labels, axes):
    assert guess_axes([Image(np.zeros((*lead, 8, 8)), axis_labels=labels, rgb=False)]) == axes


@pytest.mark.parametrize("lazy", [False, True])
def test_a_region_of_several_layers_slices_like_one_array(lazy):
    data = np.arange(2 * 3 * 6 * 7).reshape(2, 3, 6, 7)
    parts = [dask.array.from_array(part, (1, 6, 7)) if lazy else part for part in data]
    stack = LayerStack(parts, "CZYX", Calibration(), {"Y": range(1, 5), "X": range(2, 7)})
    for key in [np.s_[:], np.s_[1, 2], np.s_[:, 0, 1:3, 2:], np.s_[0:1, 1:, -1, :2]]:
        np.testing.assert_array_equal(stack[key], data[:, :, 1:5, 2:7][key])
