import numpy as np

from napari_focus_fusion.core.topography.mesh import surface_mesh
from napari_focus_fusion.core.topography.surface import Topography


def test_a_mesh_loses_doubtful_spikes_and_keeps_walls_and_trusted_peaks():
    truth = 3.0 + 20 * (np.indices((60, 80))[1] >= 40)
    truth[50, 10] = 9
    planes, confidence = truth.copy(), np.ones_like(truth)
    planes[20:24, 15:19], confidence[20:24, 15:19] = 60, 0
    confidence[:, 34:46] = 0
    mesh = surface_mesh(Topography(planes, confidence, (0, 99)), np.zeros((60, 80, 3), np.uint8))
    np.testing.assert_array_equal(mesh.vertices[:, 2], truth.ravel())
    assert planes.max() == 60
