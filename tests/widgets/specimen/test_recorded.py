"""What files say beyond a layer's scale reaches the results all the same."""

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms
from scipy.ndimage import gaussian_filter

import napari_focus_fusion as ff

POSITIONS = [20.0, 18.0, 16.0, 11.0, 10.0]


@pytest.fixture
def descending(tmp_path, make_stack):
    """Three bands that lie in planes 1, 2 and 3. Blur grows with the true distance from each."""
    sharp, bands = make_stack()[1], np.split(np.arange(96), 3)
    stack = np.empty((5, *sharp.shape), sharp.dtype)
    for z, band in np.ndindex(5, 3):
        blurred = gaussian_filter(sharp, 0.2 * abs(POSITIONS[z] - POSITIONS[band + 1]))
        stack[z][:, bands[band]] = blurred[:, bands[band]]
    planes = {"PositionZ": POSITIONS, "PositionZUnit": ["µm"] * 5}
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2.0}
    path = tmp_path / "down.ome.tif"
    tifffile.imwrite(path, stack, metadata={"axes": "ZYX", **sizes, "Plane": planes})
    return path


def heights_of(layer, fuse, model):
    fuse(layer, extras=["height"])
    heights = model.layers[-1].data
    return [np.median(band) for band in np.split(np.asarray(heights), 3, axis=-1)]


@pytest.mark.parametrize("reader", ["napari-focus-fusion", "napari"])
def test_descending_uneven_planes_give_true_heights(model, fuse, descending, reader):
    (layer,) = model.open(descending, plugin=reader)
    assert heights_of(layer, fuse, model) == pytest.approx(POSITIONS[1:4], abs=0.5)
    assert [layer.data_to_world((z, 0, 0))[0] for z in (0, 4)] == [20, 10]


def test_the_result_of_a_descending_series_shows_at_every_plane(model, fuse, descending, stack):
    known = ff.read_stack(descending).calibration
    ff.write_image(
        np.stack([stack] * 2), descending, axes="TZYX", calibration=known, overwrite=True
    )
    model.open(descending, plugin="napari-focus-fusion")
    fuse(model.layers[0])
    fused = model.layers["down fused"]
    assert model.dims.nsteps[1] == 5
    for step in range(5):
        model.dims.set_current_step(1, step)
        assert round(fused.world_to_data(model.dims.point)[1]) == 0


def test_a_z_step_given_to_the_layer_overrides_the_positions(model, fuse, descending, stack):
    (layer,) = model.open(descending, plugin="napari-focus-fusion")
    layer.data = stack  # Its planes really are evenly spaced.
    layer.scale, layer.translate = (3, 0.5, 0.5), (0, 0, 0)
    assert heights_of(layer, fuse, model) == pytest.approx([3, 6, 9], abs=0.5)


def test_a_colour_profile_reaches_the_saved_result(user, stack, tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    (tmp_path / "shots").mkdir()
    for z, plane in enumerate(stack):
        colour = Image.fromarray(plane).convert("RGB")
        colour.save(tmp_path / "shots" / f"{z}.png", icc_profile=profile)
    user.viewer.open(tmp_path / "shots", plugin="napari-focus-fusion")
    widget = user.fuse()
    user.will_choose(tmp_path / "fused.png")
    user.press(widget.save_button)
    assert ff.read_stack(tmp_path / "fused.png").calibration.icc_profile == profile
