import shlex
import threading
import time

import numpy as np
import pytest
import tifffile
from napari.layers import Labels
from qtpy.QtCore import QTimer
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QMessageBox, QRadioButton, QScrollArea
from scipy import ndimage

import napari_focus_fusion as ff
from napari_focus_fusion.core.compose.base import BLENDS
from napari_focus_fusion.core.settings import FusionSettings
from napari_focus_fusion.io.reading import read_provenance
from napari_focus_fusion.io.settings import load_settings, save_settings
from napari_focus_fusion.io.writing import read_index_map
from napari_focus_fusion.widgets.fuse.widget import BROWSE, IN_VIEW, RECTANGLE, FuseWidget

equal = np.testing.assert_array_equal


def names(viewer):
    return [layer.name for layer in viewer.layers]


def test_one_press_adds_a_sharp_image_and_its_map_on_top_of_the_source(user, viewer, make_stack):
    stack, truth = make_stack(dtype=np.uint16)
    user.fuse(
        stack,
        scale=(2, 0.5, 0.25),
        translate=(7, -3, 11),
        units="um",
        axis_labels=("depth", "y", "x"),
        rotate=30,
        affine=[[1, 0, 0, 0], [0, 1, 0.2, 4], [0, 0, 1.5, -2], [0, 0, 0, 1]],
        colormap="magma",
        contrast_limits=(10, 200),
        gamma=0.8,
    )
    source, fused, index = viewer.layers
    assert (fused.data == truth).mean() > 0.9
    assert isinstance(index, Labels)
    equal(fused.data, np.take_along_axis(stack, index.data[None], 0)[0])
    for layer in (fused, index):
        np.testing.assert_allclose(
            layer.data_to_world((9, 40)), source.data_to_world((0, 9, 40))[1:]
        )
        assert (*layer.scale, *layer.translate) == (0.5, 0.25, -3, 11)
        assert (layer.units, layer.axis_labels) == (source.units[1:], ("y", "x"))
    assert (fused.colormap.name, fused.contrast_limits, fused.gamma) == ("magma", [10, 200], 0.8)
    assert user.notifications == []


def test_channel_layers_share_one_decision_and_keep_their_colours(user, viewer, stack):
    numbers = np.broadcast_to(np.arange(5, dtype=np.uint8)[:, None, None], stack.shape)
    viewer.add_image(
        np.stack([stack, numbers]), channel_axis=0, name=["a", "b"], colormap=["cyan", "red"]
    )
    widget = user.open("Fuse")
    widget.settings.focus_channel.value = 0
    user.press(widget.fuse_button)
    equal(viewer.layers["b fused"].data, viewer.layers["a index map"].data)
    assert [viewer.layers[f"{n} fused"].colormap.name for n in "ab"] == ["cyan", "red"]
    assert viewer.layers["a fused"].blending != "additive"
    assert viewer.layers["b fused"].blending == "additive"


def test_the_focus_axis_can_be_chosen_against_the_guess(user, viewer, make_stack):
    series = np.stack([make_stack(seed)[0] for seed in range(6)], axis=1)
    viewer.add_image(series, name="stack")
    widget = user.open("Fuse")
    assert widget.picker.focus_axis.value == 1
    widget.picker.focus_axis.value = 0
    user.press(widget.fuse_button)
    equal(viewer.layers["stack fused"].data, ff.fuse(series, axes="ZTYX").image)


def test_browsing_fuses_only_the_time_points_that_are_visited(
    user, viewer, make_stack, gate, tmp_path
):
    series = np.stack([make_stack(seed)[0] for seed in range(4)])
    expected = ff.fuse(series, axes="TZYX").image
    viewer.add_image(gate.around(series), name="stack", contrast_limits=(0, 255))
    viewer.dims.set_current_step(0, 1)
    widget = user.open("Fuse")
    widget.series.value = BROWSE
    gate.open()
    user.press(widget.fuse_button)
    fused = viewer.layers["stack fused"]
    equal(np.squeeze(fused.data), expected[1])
    assert gate.reads <= 2 * 5

    gate.close()
    viewer.dims.set_current_step(0, 3)
    assert fused.translate[0] == 1  # Not shown at the wrong time, and the window is free.
    gate.open()
    user.wait()
    assert fused.get_value((3, 2, 20, 30), world=True) == expected[3, 20, 30]
    viewer.dims.set_current_step(0, 1)
    equal(np.squeeze(fused.data), expected[1])

    user.will_choose(tmp_path / "series.ome.tif")
    user.press(widget.save_button)
    equal(np.asarray(ff.read_stack(tmp_path / "series.ome.tif")), expected)

    widget.series.value = IN_VIEW
    user.press(widget.fuse_button)
    assert viewer.layers[-1].editable
    assert viewer.layers[-1].translate[0] == 1


def test_extra_layers_show_height_in_z_units_stages_and_a_coloured_surface(user, viewer, stack):
    viewer.add_image(
        stack,
        name="s",
        scale=(10, 1, 1),
        translate=(100, 0, 0),
        units="um",
        colormap="green",
        contrast_limits=(0, 255),
    )
    widget = user.open("Fuse")
    widget.settings.method.value = "ndcnp"
    for box in widget.extras.values():
        box.value = True
    user.press(widget.fuse_button)
    result = ff.fuse(stack, method="ndcnp")
    np.testing.assert_allclose(
        viewer.layers["s height (µm)"].data[30, [16, 48, 80]], [110, 120, 130], atol=5
    )
    equal(viewer.layers["s confidence"].data, result.confidence)
    equal(viewer.layers["s stage: spike counts"].data, result.stages["spike_counts"])
    surface = viewer.layers["s surface"]
    z, y, x = surface.vertices.T
    equal(z, result.height[y.astype(int), x.astype(int)])
    np.testing.assert_allclose(surface.vertex_colors[:, 1], result.image.ravel() / 255, atol=0.01)
    assert not surface.vertex_colors[:, 0].any()
    assert (surface.scale[0], surface.translate[0]) == (10, 100)


def test_every_setting_goes_from_a_file_through_the_controls_and_back(
    user, viewer, stack, tmp_path
):
    widget = user.open("Fuse")
    assert widget.settings.value() == FusionSettings()
    own = ff.Dictionary(np.random.default_rng(0).random((64, 4)))
    for method in (ff.CNNSR(dictionary=own, alpha1=3e-7, iterations=3), ff.NDCNP(neuron="lif")):
        settings = FusionSettings(method, 2, "affine", True, "smooth", "far", (0, 3))
        save_settings(settings, tmp_path / "in.json", overwrite=True)
        user.will_choose(tmp_path / "in.json")
        user.press(widget.settings.load_button)
        user.will_choose(tmp_path / "out.json")
        user.press(widget.settings.save_button)
        assert load_settings(tmp_path / "out.json") == settings
    user.press(widget.settings.reset_button)
    assert widget.settings.value() == FusionSettings()


def test_controls_that_do_nothing_are_hidden_and_numbers_keep_to_their_range(user):
    widget = user.open("Fuse")
    settings = widget.settings
    for section in settings.sections:
        section.expand(animate=False)

    def shown():
        controls = settings.options.controls | settings.parameters[settings.method.value].controls
        return {
            name for name, control in controls.items() if control.native.isVisibleTo(widget.native)
        }

    stack_only, paper_only = {"prefer", "binning", "quiet"}, {"rectify", "min_region"}
    assert shown() & (stack_only | paper_only) == stack_only
    settings.prefer.value, settings.method.value = "near", "cnnsr-paper"
    assert shown() & (stack_only | paper_only) == paper_only
    controls = settings.parameters["cnnsr-paper"].controls
    for name, text in [("alpha1", "2,5e-7"), ("min_region", "3")]:
        controls[name].box.selectAll()
        QTest.keyClicks(controls[name].box, text + "\r")
    method = ff.CNNSR(rules="paper", alpha1=2.5e-7, min_region=0.5)
    assert settings.value() == FusionSettings(method)


def test_a_preview_replaces_the_last_but_no_result_and_no_retouched_one(user, viewer, stack):
    widget = user.fuse(stack)
    viewer.scene.camera.center = (32, 48)
    viewer.scene.camera.zoom = viewer.canvas.size[1] / 40
    user.press(widget.preview_button)
    preview = viewer.layers["stack preview"]
    assert preview.translate[1] == pytest.approx(28, abs=1)
    assert preview.data.shape[1] == pytest.approx(41, abs=1)

    widget.preview_area.value = RECTANGLE
    user.press(widget.preview_button)
    viewer.layers["preview area"].add_rectangles([[10, 36], [39, 59]])
    user.press(widget.preview_button)
    assert preview not in viewer.layers
    preview = viewer.layers["stack preview"]
    assert tuple(preview.translate) == (10, 36)
    equal(preview.data, stack[2, 10:40, 36:60])

    viewer.layers["stack preview index map"].paint((5, 5), 0)
    user.press(widget.preview_button)
    assert preview in viewer.layers
    assert {"stack fused", "stack preview [1]"} <= set(names(viewer))


def test_copied_python_and_command_repeat_the_result_whatever_the_names(
    user, viewer, stack, tmp_path
):
    from napari_focus_fusion.cli import main

    path = tmp_path / "it's $HOME; ü.tif"
    tifffile.imwrite(path, stack, photometric="minisblack")
    (layer,) = viewer.open(path, plugin="napari")
    layer.name = "a']); raise SystemExit #\n\"b"
    widget = user.open("Fuse")
    widget.settings.show(FusionSettings(ff.CNNSR(iterations=3), blend="smooth", exclude=[4]))
    widget.extras["height"].value = True
    user.press(widget.fuse_button)
    user.press(widget.copy_button)
    text, by_widget = QApplication.clipboard().text(), list(viewer.layers[1:])
    for added in by_widget:
        viewer.layers.remove(added)

    exec(text, {"viewer": viewer})
    assert names(viewer)[1:] == [added.name for added in by_widget]
    for again, added in zip(viewer.layers[1:], by_widget, strict=True):
        equal(again.data, added.data)

    words = shlex.split(text.splitlines()[-1].removeprefix("# "))
    words[words.index("-o") + 1] = str(tmp_path / "out.tif")
    assert main(words[1:]) == 0
    equal(tifffile.imread(tmp_path / "out.tif"), by_widget[0].data)


def test_a_file_opened_the_usual_way_keeps_its_axes_and_calibration(
    user, viewer, make_stack, tmp_path, monkeypatch
):
    data = np.stack([make_stack(seed)[0] for seed in range(6)], axis=1)
    path = tmp_path / "cells.tif"
    metadata = {"axes": "ZCYX", "spacing": 2.0, "unit": "um"}
    tifffile.imwrite(path, data, imagej=True, resolution=(4, 4), metadata=metadata)
    viewer.open(path, plugin="napari")
    widget = user.fuse()
    source, fused, index = viewer.layers
    assert (fused.data.shape, index.data.shape) == ((6, 64, 96), (64, 96))
    assert tuple(source.scale) == (2, 1, 0.25, 0.25)
    assert (tuple(fused.scale), str(fused.units[-1])) == ((1, 0.25, 0.25), "micrometer")

    user.will_choose(path)
    user.press(widget.save_button)
    assert "among the files of this stack" in user.errors()[0]
    equal(tifffile.imread(path), data)

    widget.with_maps.value = True
    user.will_choose(tmp_path / "out.ome.tif")
    user.press(widget.save_button)
    assert read_provenance(tmp_path / "out.ome.tif")["input"]["paths"] == [path.name]
    equal(read_index_map(tmp_path / "out.index.ome.tif"), index.data)
    reopened = viewer.open(tmp_path / "out.ome.tif", plugin="napari-focus-fusion")
    equal([np.asarray(layer.data) for layer in reopened], fused.data)
    assert tuple(reopened[0].scale) == (0.25, 0.25)

    (tmp_path / "out.height.ome.tif").write_text("mine")
    monkeypatch.setattr(QMessageBox, "question", lambda *_: QMessageBox.StandardButton.No)
    user.press(widget.save_button)
    assert (tmp_path / "out.height.ome.tif").read_text() == "mine"


def test_bad_input_is_a_plain_notification_and_the_widget_goes_on(user, viewer, stack):
    widget = user.fuse()
    assert "No layer is selected" in user.errors()[0]
    one = viewer.add_image(stack[0], name="one")
    user.press(widget.fuse_button)
    assert user.errors() == ["Layer 'one' is one picture. Select a stack, or two or more planes."]
    widget.picker.layers.value = [one, viewer.add_image(stack[1, :50], name="short")]
    user.press(widget.fuse_button)
    assert user.errors()[0].startswith("Layer 'short' has shape (50, 96)")

    viewer.layers.clear()
    viewer.add_image(stack, name="stack")
    for text, complaint in [("x", "Leave out must be planes"), ("9", "Plane 9 cannot be excluded")]:
        widget.settings.exclude.value = text
        user.press(widget.fuse_button)
        assert user.errors()[0].startswith(complaint)
    widget.settings.exclude.value = "0"
    viewer.layers[0].data = np.stack(
        [ndimage.gaussian_filter(stack[2], 2 - z / 4) for z in range(9)]
    )
    for _ in range(2):
        user.notifications.clear()
        user.press(widget.fuse_button)
        assert [str(note.severity) for note in user.notifications] == ["warning"]
        assert "last plane" in user.notifications[0].message
    assert viewer.layers["stack index map"].data.min() > 0


def test_the_list_follows_the_layers_and_keeps_a_choice_made_by_hand(user, viewer, stack):
    first = viewer.add_image(stack, name="first")
    widget = user.open("Fuse")
    second = viewer.add_image(stack.copy(), name="second")
    assert widget.picker.selected == [second]
    widget.picker.layers.value = [first]
    first.name = "renamed"
    viewer.add_image(stack[0], name="third")
    viewer.layers.remove(second)
    shown = widget.picker.layers.native
    assert [shown.item(n).text() for n in range(shown.count())] == ["renamed", "third"]
    assert widget.picker.selected == [first]


@pytest.mark.parametrize("interruption", ["cancel", "close", "delete"])
def test_a_run_can_be_interrupted_while_it_waits_for_a_slow_disk(
    user, viewer, stack, gate, interruption
):
    viewer.add_image(gate.around(stack), name="stack", contrast_limits=(0, 255))
    widget = user.open("Fuse")
    user.press(widget.fuse_button, wait=False)
    user.wait(gate.reached.is_set)
    assert not widget.fuse_button.enabled
    if interruption == "delete":
        viewer.layers.clear()
        gate.open()
        user.wait()
        equal(viewer.layers["stack fused"].data, ff.fuse(stack).image)
        return
    if interruption == "cancel":
        user.press(widget.cancel_button, wait=False)
        assert widget.fuse_button.enabled
    else:
        viewer.window.remove_dock_widget(widget.native)
    user.wait()  # The task ends although the read never does.
    assert names(viewer) == ["stack"]


def test_warnings_stay_in_the_widget_until_the_next_run(user, viewer, stack):
    widget = user.fuse(np.stack([ndimage.gaussian_filter(stack[2], z) for z in range(5)]))
    (shown,) = (note.message for note in user.notifications)
    assert "first plane" in shown
    assert shown in widget.warnings.value
    viewer.layers["stack"].data = stack
    user.press(widget.fuse_button)
    assert widget.warnings.value == ""


def test_the_window_answers_between_the_layers_of_a_result(user, viewer, stack):
    viewer.add_image(stack, name="s")
    widget = user.open("Fuse")
    widget.extras["height"].value = True
    seen = []

    def interfere():
        seen.extend(names(viewer))
        viewer.layers.remove("s fused")

    def on_first_layer(_):
        viewer.layers.events.inserted.disconnect(on_first_layer)
        QTimer.singleShot(0, interfere)

    viewer.layers.events.inserted.connect(on_first_layer)
    user.press(widget.fuse_button)
    assert seen == ["s", "s fused"]
    assert names(viewer) == ["s", "s index map", "s height (plane)"]


def test_a_name_with_a_decimal_point_gets_the_formats_ending(user, stack, tmp_path):
    widget = user.fuse(stack)
    user.will_choose(tmp_path / "cells_0.5um")
    user.press(widget.save_button)
    assert (tmp_path / "cells_0.5um.ome.tif").exists()


def test_a_fused_channel_can_be_seen_alone(user, viewer, stack):
    channels = np.stack([stack, 255 - stack])
    viewer.add_image(channels, channel_axis=0, name=["a", "b"], colormap=["red", "green"])
    for _ in range(2):
        user.fuse()
    viewer.layers["a fused [1]"].visible = False
    assert [layer.name for layer in viewer.layers if layer.visible] == ["b fused [1]"]
    red, green = viewer.screenshot(flash=False)[..., :2].max(axis=(0, 1))
    assert (red, green > 100) == (0, True)


@pytest.mark.parametrize("extra", ["height", "surface"])
def test_an_extra_layer_is_shown_until_the_view_is_left(user, viewer, stack, extra):
    viewer.add_image(stack, name="s")
    widget = user.open("Fuse")
    widget.extras[extra].value = True
    user.press(widget.fuse_button)
    shown = viewer.layers[4:] if extra == "surface" else viewer.layers[3:]
    assert all(layer.visible for layer in shown or [None])
    assert (viewer.dims.ndisplay == 3) if extra == "surface" else viewer.canvas.grid.enabled
    viewer.dims.ndisplay, viewer.canvas.grid.enabled = 2, False
    assert [layer.name for layer in viewer.layers if layer.visible] == ["s", "s fused"]


def test_a_newcomer_opens_a_folder_reads_the_blends_and_is_led_on(user, viewer, stack, tmp_path):
    for z, plane in enumerate(stack):
        tifffile.imwrite(tmp_path / f"{z}.tif", plane)
    widget = user.open("Fuse")
    assert not widget.next_buttons["Retouch"].native.isEnabled()
    user.will_choose(tmp_path)
    user.press(widget.open_buttons[1])
    blends = widget.settings.blend.native.findChildren(QRadioButton)
    assert [each.text().partition(": ")[2] for each in blends] == list(BLENDS.values())
    assert all(each.sizeHint().width() <= widget.settings.blend.width for each in blends)
    user.press(widget.fuse_button)
    assert widget.native.findChild(QScrollArea).verticalScrollBar().maximum() == 0
    for _ in range(2):
        user.press(widget.next_buttons["Retouch"])
        user.wait(lambda: widget.native.visibleRegion().isEmpty())
        assert user.open("Retouch").result.current_choice == f"• {viewer.layers[1].name}"
        widget.native.parent().raise_()
    assert [name for name in viewer.window.dock_widgets if "Retouch" in name] == [
        "Retouch (Focus Fusion)"
    ]


def test_kernels_are_warmed_in_the_background_until_a_run_needs_the_cores(user, stack, monkeypatch):
    threads = []

    def warm_for_ever(progress):
        threads.append(threading.current_thread())
        while True:
            progress(0, 1)
            time.sleep(0.01)

    monkeypatch.setattr("napari_focus_fusion.widgets.fuse.widget._get_ready", warm_for_ever)
    monkeypatch.setattr(FuseWidget, "_warming", None)
    assert not user.open("Fuse").busy
    user.wait(lambda: threads)
    user.fuse(stack)
    assert not threads[0].is_alive()
