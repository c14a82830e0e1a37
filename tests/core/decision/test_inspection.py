import numpy as np

from napari_focus_fusion.core.decision.inspection import plane_shares, surface_mesh


def test_shares_count_all_pixels_and_the_confident_ones():
    shares = plane_shares(np.array([[0, 0], [2, 2]]), np.array([[1, 0], [1, 1]]), 4)
    assert shares.chosen.tolist() == [0.5, 0, 0.5, 0]
    assert shares.confident.tolist() == [0.25, 0, 0.5, 0]


def test_a_mesh_lies_on_the_heights_and_covers_the_plane_once():
    height = np.add.outer(np.arange(700), 2 * np.arange(900)).astype(np.float32)
    mesh = surface_mesh(height)
    z, y, x = mesh.vertices.T
    np.testing.assert_array_equal(z, y + 2 * x)
    first, second = (
        mesh.vertices[mesh.faces[:, n]] - mesh.vertices[mesh.faces[:, 0]] for n in (1, 2)
    )
    areas = np.cross(first, second)[:, 0] / 2
    assert (areas > 0).all()
    assert areas.sum() == 699 * 899
    assert len(mesh.vertices) < height.size / 2
