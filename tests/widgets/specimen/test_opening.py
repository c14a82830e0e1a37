import numpy as np
import pytest
import tifffile
from napari.layers._layer_actions import _split_stack
from npe2 import PluginManager
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QScrollArea

import napari_focus_fusion as ff
from napari_focus_fusion.widgets.demo import PLUGIN, open_demo
from napari_focus_fusion.widgets.specimen.saving import Snapshot


def test_a_folder_opens_with_its_channels_through_a_pattern(user, viewer, make_stack, tmp_path):
    data = np.stack([make_stack(seed, np.uint16)[0] for seed in range(2)])
    for channel, z in np.ndindex(2, 5):
        (tmp_path / f"step{z}").mkdir(exist_ok=True)
        tifffile.imwrite(tmp_path / f"step{z}" / f"well-{channel}.tif", data[channel, z])
    widget = user.open("Open stack")
    widget.path.value, widget.pattern.value = str(tmp_path), "step{z}/well-{c}.tif"
    user.press(widget.open_button)
    np.testing.assert_array_equal([layer.data for layer in viewer.layers], data)
    assert viewer.dims.axis_labels == ("Z", "Y", "X")

    fuse = user.open("Fuse")
    assert fuse.picker.selected == list(viewer.layers)
    user.press(fuse.copy_button)
    assert "--pattern 'step{z}/well-{c}.tif' --axes ZCYX" in QApplication.clipboard().text()
    fuse.picker.layers.value = [viewer.layers[1]]
    user.press(fuse.copy_button)
    assert "fuse STACK.tif" in QApplication.clipboard().text()

    widget.path.value = str(tmp_path / "missing")
    QTest.keyClick(widget.path.native, Qt.Key.Key_Return)
    user.wait()
    assert "missing" in user.errors()[0]


@pytest.mark.parametrize("key", ["colour_pair", "brightfield", "fluorescence"])
def test_each_sample_is_labelled_simulated_and_fuses_closer_to_its_truth(user, viewer, key):
    if key == "brightfield":
        widget = open_demo(viewer)
        user.wait()
        zoom = viewer.scene.camera.zoom
        viewer.reset_view()
        assert zoom == pytest.approx(viewer.scene.camera.zoom, rel=0.1)
        assert not widget.settings.focus_channel.visible
    else:
        viewer.open_sample(PLUGIN, key)
    assert all("simulated" in layer.name for layer in viewer.layers)
    for source in user.fuse().picker.selected:
        truth, fused = (viewer.layers[f"{source.name} {kind}"] for kind in ("truth", "fused"))
        errors = [np.std(image - truth.data.astype(float)) for image in (fused.data, *source.data)]
        assert np.argmin(errors) == 0
        assert tuple(fused.scale) == tuple(truth.scale)
    assert user.notifications == []


def test_every_widget_is_in_a_menu_and_fits_a_laptop(user, viewer):
    offers = PluginManager.instance().get_manifest(PLUGIN).contributions
    in_menus = {item.command for items in offers.menus.values() for item in items}
    assert len(offers.widgets) == 8
    for offer in offers.widgets:
        assert offer.command in in_menus
        native = user.open(offer.display_name).native
        user.wait()
        assert native.window().height() <= 720
        assert native.minimumSizeHint().width() <= 400
        assert native.findChild(QScrollArea).horizontalScrollBar().maximum() == 0
        assert native.height() > 500  # It is a tab, and does not share the height.


def test_a_folder_of_folders_opens_when_it_is_dropped_on_fuse(user, viewer, stack, tmp_path):
    for z, plane in enumerate(stack):
        (tmp_path / "well" / f"ZStep_{z}").mkdir(parents=True)
        tifffile.imwrite(tmp_path / "well" / f"ZStep_{z}" / "image.tif", plane)
    widget = user.open("Fuse")
    assert user.drop(widget, tmp_path / "well") == Qt.DropAction.CopyAction
    assert widget.picker.selected == [viewer.layers["well"]]
    np.testing.assert_array_equal(viewer.layers["well"].data, stack)


def test_plain_tiffs_are_left_to_other_readers(viewer):
    def readers(name):
        return {r.plugin_name for r in PluginManager.instance().iter_compatible_readers([name])}

    assert PLUGIN not in readers("a.tif")
    assert PLUGIN in readers("a.ome.tif")


def steps_shown(widget):
    return [control.box.text() for control in widget.calibration.controls.values()]


@pytest.fixture
def two_channels(make_stack, tmp_path):
    """Write a calibrated stack with its axes in some order. Returns its path and fused image."""

    def write(axes):
        data = np.stack([make_stack(seed)[0] for seed in range(2)], axis=axes.index("C"))
        sizes = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 2.0}
        path = tmp_path / "cells.ome.tif"
        tifffile.imwrite(path, data, photometric="minisblack", metadata={"axes": axes, **sizes})
        return path, ff.fuse(data, axes=axes).image

    return write


@pytest.mark.parametrize(
    ("axes", "how"),
    [("CZYX", "menu"), ("ZCYX", "menu"), ("ZCYX", "keyword"), ("CZYX", "menu, after fusing")],
)
def test_a_stack_that_napari_has_split_keeps_its_calibration(
    model, session, fuse, two_channels, tmp_path, axes, how
):
    path, expected = two_channels(axes)
    session.docks = 1
    if how == "keyword":
        model.open(path, plugin="napari", channel_axis=1)
    else:
        (layer,) = model.open(path, plugin="napari")
        if "after fusing" in how:
            fuse(layer)
            del model.layers[1:]
        model.layers.selection.active = layer
        _split_stack(model.layers)
    session.catch_up()
    assert session.current.calibration.steps() == {"pixel_size": 0.25, "z_step": 2}
    fuse(session.current.layers)
    for layer in model.layers:
        assert (layer.scale[-1], str(layer.units[-1])) == (0.25, "micrometer")

    Snapshot.of(session.result).save(tmp_path / "out.ome.tif", True)
    saved = ff.read_stack(tmp_path / "out.ome.tif")
    np.testing.assert_array_equal(saved, expected)
    assert saved.calibration.scale == {"Z": 2, "Y": 0.25, "X": 0.25}
    with pytest.raises(ff.FusionError, match="among the files of this stack"):
        Snapshot.of(session.result).save(path, True)


def test_fuse_shows_the_steps_of_a_stack_that_napari_has_split(user, viewer, two_channels):
    widget = user.open("Fuse")
    viewer.open(two_channels("CZYX")[0], plugin="napari")
    _split_stack(viewer.layers)
    assert steps_shown(widget) == ["0.25 µm", "2 µm"]


def test_no_calibration_is_made_up_for_a_stack_that_was_split_beforehand(model, fuse, two_channels):
    model.open(two_channels("CZYX")[0], plugin="napari")
    _split_stack(model.layers)
    assert fuse(model.layers).calibration.steps() == {}


def test_a_dropped_file_that_needs_its_axes_says_where_to_give_them(user, viewer, stack, tmp_path):
    tifffile.imwrite(tmp_path / "cells.tif", np.stack([stack, stack]), photometric="minisblack")
    user.drop(user.open("Fuse"), tmp_path / "cells.tif")
    assert "Open stack" in user.errors()[0]
    widget = user.open("Open stack")
    widget.axes.value = "CZYX"
    user.drop(widget, tmp_path / "cells.tif")
    user.fuse()
    assert [layer.name for layer in viewer.layers[-2:]] == [
        "cells channel 1 fused",
        "cells index map",
    ]
