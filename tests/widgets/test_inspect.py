import numpy as np
import pytest
from qtpy.QtCore import QPointF, Qt
from qtpy.QtTest import QTest

import napari_focus_fusion as ff


def test_a_click_plots_the_focus_there_and_the_viewer_can_go_to_its_plane(user, viewer, stack):
    ff.fuse_layer(viewer.add_image(stack, name="s", scale=(3, 2, 2), translate=(5, 10, -20)))
    widget = user.open("Inspect")
    user.drag((70, 140))
    assert widget.pixel.value.startswith("y 30, x 80: plane 3")
    assert np.argmax(widget.curve.getData()[1]) == widget.marker.value() == 3

    ring = viewer.layers["inspected pixel"]
    assert (ring.visible, ring.data_to_world(ring.data[0])) == (True, (70, 140))

    user.press(widget.jump_button)
    assert viewer.dims.point[0] == 5 + 3 * 3
    assert not viewer.layers["s fused"].visible
    user.press(widget.back_button)
    assert viewer.layers["s fused"].visible

    user.drag((70, 10), (70, 40))  # Panning is not a click.
    assert widget.marker.value() == 3
    viewer.window.remove_dock_widget(widget.native)
    assert widget._on_mouse not in viewer.mouse_drag_callbacks


def test_the_height_has_a_colour_bar_and_is_read_out_under_the_mouse(user, viewer, stack):
    result = ff.fuse_layer(viewer.add_image(stack, name="s", scale=(10, 1, 1), units="um"))
    widget = user.open("Inspect")
    user.press(widget.add_buttons["height"])
    height = viewer.layers["s height (µm)"]
    assert (height.visible, height.colorbar.visible) == (True, True)
    viewer.cursor.position = (0, 30, 80)
    assert widget.status.value == f"Height: {10 * result.height[30, 80]:.5g} µm."


def test_shares_show_the_planes_in_use_and_a_clicked_one_is_left_out(user, viewer, stack):
    ff.fuse_layer(viewer.add_image(stack, name="s"))
    widget = user.open("Inspect")
    user.wait()
    assert widget.chosen_bars.opts["height"] == pytest.approx([0, 33, 33, 33, 0], abs=4)

    plot = widget.share_plot
    plot.grab()  # Its range follows its data only when it is drawn.
    bar = plot.mapFromScene(plot.getViewBox().mapViewToScene(QPointF(2, 15)))
    QTest.mouseClick(plot.viewport(), Qt.MouseButton.LeftButton, pos=bar)
    assert widget.exclude.value == "2"
    user.press(widget.again_button)
    assert 2 in viewer.layers["s index map"].data
    assert 2 not in viewer.layers["leave out 2: s index map"].data
    assert widget.chosen_bars.opts["height"][2] == 0


def test_the_overlay_colours_only_doubtful_areas(user, viewer, make_stack):
    stack = np.tile(make_stack()[0], (1, 4, 1))
    stack[:, 100:] = np.random.default_rng(0).normal(120, 2, stack[:, 100:].shape)
    ff.fuse_layer(viewer.add_image(stack, name="s"))
    widget = user.open("Inspect")
    widget.doubtful.native.click()
    user.wait()
    picture = viewer.screenshot(flash=False).astype(int)
    tinted = picture[..., 0] > picture[..., 1] + 50
    quarter = len(picture) // 4
    assert not tinted[:quarter].any()
    assert tinted[-quarter, picture.shape[1] // 2 - 50 : picture.shape[1] // 2 + 50].mean() > 0.5
    widget.doubtful.native.click()
    assert not viewer.layers["s doubtful areas"].visible

    user.press(widget.relief_button)
    assert viewer.dims.ndisplay == 3
    assert [layer.name for layer in viewer.layers if layer.visible] == ["s in 3-D", "scale"]
    widget.back_button.native.click()
    assert viewer.dims.ndisplay == 2
    assert [layer.name for layer in viewer.layers if layer.visible] == ["s", "s fused"]


def test_a_click_after_retouching_inspects_and_does_not_paint(user, viewer, stack):
    result = ff.fuse_layer(viewer.add_image(stack, name="s"))
    retouch = user.open("Retouch")
    user.press(retouch.tools["paint"])
    viewer.layers["s index map"].brush_size = 77
    assert retouch.brush.value == 77
    widget = user.open("Inspect")
    user.drag((30, 16))
    assert "plane 1" in widget.pixel.value
    np.testing.assert_array_equal(viewer.layers["s index map"].data, result.index_map)
    user.press(widget.jump_button)
    assert (retouch.looking_at.value, retouch.plane.value) == ("source plane", 1)
    retouch.looking_at.value = "result"
    assert viewer.layers["s fused"].visible


def test_a_click_after_measuring_inspects(user, viewer, stack):
    ff.fuse_layer(viewer.add_image(stack))
    user.press(user.open("Measure").tools["line"])
    widget = user.open("Inspect")
    user.drag((30, 16))
    assert "plane 1" in widget.pixel.value
