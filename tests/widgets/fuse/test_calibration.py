import numpy as np
import pytest
from qtpy.QtWidgets import QApplication

import napari_focus_fusion as ff
from napari_focus_fusion.io.settings import load_input, save_settings


def shown(widget):
    return [control.box.text() for control in widget.calibration.controls.values()]


def saved_steps(user, widget, path):
    user.will_choose(path)
    user.press(widget.save_button)
    return ff.read_stack(path).calibration.steps()


def test_typed_steps_reach_layers_heights_and_files_and_can_be_corrected_after_fusing(
    user, viewer, stack, tmp_path
):
    ff.write_image(stack, tmp_path / "s.tif", axes="ZYX")
    widget = user.open("Fuse")
    user.will_choose(tmp_path / "s.tif")
    user.press(widget.open_buttons[0])
    drawn = viewer.add_points([[1, 10, 20]])
    viewer.dims.set_current_step(0, 3)
    pixel, z_step = widget.calibration.controls.values()
    user.type(pixel, "0,5")
    user.type(z_step, "2")
    widget.extras["height"].value = True
    user.press(widget.fuse_button)
    planes = viewer.layers["s height (µm)"].data / 2
    user.type(z_step, "10")

    assert drawn.data_to_world(drawn.data[0]) == (10, 5, 10)
    assert (viewer.dims.current_step[0], viewer.layers.extent.units is None) == (3, False)
    np.testing.assert_allclose(viewer.layers["s height (µm)"].data, 10 * planes)
    assert viewer.layers["s height (µm)"].contrast_limits == [0, 40]
    assert saved_steps(user, widget, tmp_path / "a.tif") == {"pixel_size": 0.5, "z_step": 10}
    np.testing.assert_allclose(ff.read_stack(tmp_path / "a.height.tif"), 10 * planes)
    assert load_input(tmp_path / "a.tif").opening.z_step == 10
    user.press(widget.copy_button)
    assert "--pixel-size 0.5 --z-step 10" in QApplication.clipboard().text()

    user.type(z_step, "")
    assert shown(widget) == ["0.5 µm", "unknown"]
    np.testing.assert_allclose(viewer.layers["s height (plane)"].data, planes)


@pytest.mark.parametrize("changed", [slice(1), slice(1, 2), slice(None)])
def test_a_scale_that_is_given_to_the_layers_after_fusing_is_shown_and_saved(
    user, viewer, stack, tmp_path, changed
):
    widget = user.fuse(stack)
    for layer in list(viewer.layers)[changed]:
        layer.scale, layer.units = layer.scale * 250, ["nm"] * layer.ndim
    user.wait(lambda: shown(widget)[0] == "0.25 µm")
    assert saved_steps(user, widget, tmp_path / "a.ome.tif")["pixel_size"] == 0.25
    assert {tuple(layer.scale[-2:]) for layer in viewer.layers} == {(250, 250)}


def test_a_series_and_its_preview_stay_on_the_source_and_another_stack_is_left_alone(
    user, viewer, stack
):
    other = viewer.add_image(stack, name="other")
    layer = viewer.add_image(np.stack([stack, stack]), name="s", axis_labels=list("tzyx"))
    ff.fuse_layer(layer, region={"Y": range(10, 50), "T": range(1, 2)})
    widget = user.open("Fuse")
    widget.calibration.show({"pixel_size": 2, "z_step": 3})
    fused = viewer.layers["s fused"]
    assert fused.data_to_world((0, 0, 0, 5)) == layer.data_to_world((1, 2, 10, 5)) == (1, 6, 20, 10)
    assert (fused.scale[1], tuple(other.scale)) == (15, (1, 1, 1))


def test_planes_that_are_layers_take_a_z_step(user, viewer, stack):
    planes = [viewer.add_image(plane, name=f"p {z}") for z, plane in enumerate(stack)]
    widget = user.open("Fuse")
    user.type(widget.calibration.controls["z_step"], "4")
    assert shown(widget) == ["unknown", "4 µm"]
    assert ff.fuse_layer(planes).calibration.steps() == {"z_step": 4}


def test_settings_files_carry_what_was_typed_but_not_what_the_stack_knew(
    user, viewer, stack, tmp_path
):
    save_settings(ff.FusionSettings(), tmp_path / "in.json", z_step=7)
    widget = user.open("Fuse")
    user.will_choose(tmp_path / "in.json")
    user.press(widget.settings.load_button)
    layer = viewer.add_image(stack, scale=(1, 2, 2), units="um")
    user.wait(lambda: layer.scale[0] == 7)
    user.will_choose(tmp_path / "out.json")
    user.press(widget.settings.save_button)
    assert load_input(tmp_path / "out.json").opening.keywords() == {"z_step": 7}
