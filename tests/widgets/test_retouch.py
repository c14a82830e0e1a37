import warnings

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import napari_focus_fusion as ff
from napari_focus_fusion.io.reading import read_provenance
from napari_focus_fusion.io.writing import write_index_map
from napari_focus_fusion.widgets.retouch import PLANE, PLANES

equal = np.testing.assert_array_equal


def apply_to(widget, data, **keywords):
    """Add another stack, go back to the result, and choose that stack under Apply to."""
    fusion, layer = widget.fusion, widget.viewer.add_image(data, **keywords)
    widget.result.value = fusion
    widget.reuse.target.value = layer


def test_the_mouse_paints_from_the_plane_in_view_in_every_channel(user, viewer, make_stack):
    channels = np.stack([make_stack(seed)[0] for seed in range(2)])
    fused = ff.fuse_layer(viewer.add_image(channels, channel_axis=0, name=["a", "b"]))
    before, index = fused.image.copy(), viewer.layers["a index map"]
    widget = user.open("Retouch")
    widget.brush.value = 9
    user.press(widget.tools["paint"])
    viewer.dims.set_current_step(0, 0)
    seen = []
    user.before_release = lambda: seen.append(viewer.layers["b fused"].data[30, 20:70].copy())
    user.drag((30, 20), (30, 70))

    equal(seen[0], channels[1, 0, 30, 20:70])
    assert (index.data[28:33, 20:70] == 0).all()
    painted = ff.compose(channels, index.data, axes="CZYX")
    for step, expected in [
        (None, painted),
        (widget.undo_button, before),
        (widget.redo_button, painted),
    ]:
        if step is not None:
            user.press(step)
        equal([viewer.layers[f"{name} fused"].data for name in "ab"], expected)

    widget.brush.value = 40
    user.press(widget.tools["erase"])
    user.drag((30, 15), (30, 75))
    equal(index.data, fused.index_map)
    equal(fused.image, before)


def test_the_screen_follows_a_stroke_and_plane_zero_has_its_own_colour(user, viewer):
    planes = np.stack([np.full((40, 40), value, np.uint8) for value in (0, 255)])
    planes[1, ::2, :5] = 100
    user.fuse(planes, contrast_limits=(0, 255))
    index = viewer.layers["stack index map"]

    def middle():
        user.wait()
        picture = viewer.screenshot(flash=False)
        return tuple(picture[len(picture) // 2, picture.shape[1] // 2, :3])

    index.visible, index.opacity, index.brush_size = True, 0, 100
    colours = []
    for plane in (1, 0):
        index.paint((20, 20), plane)
        index.opacity = 0
        assert middle() == (255 * plane,) * 3
        index.opacity = 1
        colours.append(middle())
    assert len({*colours, (0, 0, 0), (255, 255, 255)}) == 4


@pytest.mark.parametrize("depth", [127, 128, 255, 256, 300])
def test_every_plane_of_a_deep_stack_has_a_colour(depth):
    from napari_focus_fusion.widgets.specimen.layers import _plane_colormap

    dtype = np.min_scalar_type(depth)
    colours = _plane_colormap(depth, dtype).map(np.arange(depth + 1, dtype=dtype))
    assert colours[:, 3].tolist() == [1] * depth + [0]


def test_filling_one_time_point_with_smooth_blending_leaves_the_others(user, viewer, make_stack):
    series = np.stack([make_stack(seed)[0] for seed in range(2)])
    result = ff.fuse_layer(viewer.add_image(series, name="s"), axes="TZYX", blend="smooth")
    before, index = result.image.copy(), viewer.layers["s index map"]
    viewer.dims.set_current_step(0, 1)
    widget = user.open("Retouch")
    widget.plane.value = 4
    assert viewer.dims.current_step[1] == 4
    user.press(widget.tools["fill"])
    user.drag((30, 48))
    assert index.data[1, 0, 5, 48] == 4
    equal(result.image, ff.compose(series, index.data[:, 0], axes="TZYX", blend="smooth"))
    equal(result.image[0], before[0])

    viewer.dims.set_current_step(0, 0)
    index.undo()  # As Ctrl-Z does, from another time point.
    user.wait()
    equal(result.image, before)


def test_a_stroke_on_a_slow_disk_does_not_hold_the_window(user, viewer, stack, gate, monkeypatch):
    monkeypatch.setattr("napari_focus_fusion.widgets.specimen.specimen.LAYER_BYTES", 0)
    gate.open()
    user.fuse(gate.around(stack), contrast_limits=(0, 255))
    gate.close()
    gate.reached.clear()
    fused, index = viewer.layers[1:]
    index.paint((10, 10), 4)
    user.wait(gate.reached.is_set)
    index.paint((50, 80), 0)
    gate.open()
    user.wait()
    assert (fused.data[10, 10], fused.data[50, 80]) == (stack[4, 10, 10], stack[0, 50, 80])


def test_with_planes_as_layers_the_topmost_visible_one_is_painted(user, viewer, stack):
    planes = [viewer.add_image(plane, name=f"p {z}") for z, plane in enumerate(stack)]
    ff.fuse_layer(planes)
    widget = user.open("Retouch")
    planes[4].visible = False
    assert viewer.layers["p index map"].selected_label == 3
    widget.plane.value = 1
    widget.looking_at.value = PLANE
    assert [layer.name for layer in viewer.layers if layer.visible] == ["p 1"]


def test_an_edited_map_saves_loads_and_applies_to_another_stack(user, viewer, make_stack, tmp_path):
    stack, other = make_stack()[0], make_stack(1, np.float32)[0]
    fuse = user.fuse(stack)
    fused, index = viewer.layers[1:]
    widget = user.open("Retouch")
    index.paint((10, 10), 0)
    edited = index.data.copy()
    user.will_choose(tmp_path / "map.ome.tif")
    user.press(widget.reuse.save_button)
    user.press(widget.undo_button)
    assert fused.data[10, 10] == stack[1, 10, 10]
    user.press(widget.reuse.load_button)
    equal(index.data, edited)
    equal(fused.data, ff.compose(stack, edited))

    apply_to(widget, other, name="other")
    user.press(widget.reuse.apply_button)
    equal(viewer.layers["other composed"].data, ff.compose(other, edited))
    apply_to(widget, other[:4], name="shallow")
    user.press(widget.reuse.apply_button)
    assert "'shallow' has 4 along Z" in user.errors()[0]

    user.will_choose(tmp_path / "edited.tif")
    user.press(fuse.save_button)
    assert read_provenance(tmp_path / "edited.tif")["retouched"]
    equal(np.asarray(ff.read_stack(tmp_path / "edited.tif")), fused.data)

    for wrong, complaint in [(edited[:9], "has the shape"), (edited + 5, "names plane")]:
        write_index_map(wrong, tmp_path / "wrong.tif", overwrite=True)
        user.will_choose(tmp_path / "wrong.tif")
        user.press(widget.reuse.load_button)
        assert complaint in user.errors()[0]
    equal(index.data, edited)


def test_with_a_map_per_channel_the_selected_one_is_painted_and_applied(user, viewer, stack):
    a, b = viewer.add_image(np.stack([stack, stack[::-1]]), channel_axis=0, name=["a", "b"])
    result = ff.fuse_layer([a, b], focus_channel="each")
    before = result.image.copy()
    viewer.layers.selection.active = viewer.layers["b fused"]
    widget = user.open("Retouch")
    widget.plane.value = 0
    user.press(widget.tools["paint"])
    user.drag((30, 48))
    assert result.image[1, 30, 48] == stack[4, 30, 48]
    equal(result.image[0], before[0])
    widget.reuse.target.value = a
    user.press(widget.reuse.apply_button)
    equal(viewer.layers["a composed"].data, ff.compose(stack, viewer.layers["b index map"].data))


def test_a_cropped_result_lies_on_its_source_and_can_be_painted_and_applied(user, viewer):
    texture = gaussian_filter(np.random.default_rng(0).random((110, 130)), 1.5).astype(np.float32)
    stack = np.stack([texture[10 - 3 * z :, 2 * z :][:96, :120] for z in range(3)])
    layer = viewer.add_image(stack[:, ::-1], name="stack", scale=(1, 2, 2), translate=(0, 5, 7))
    result = ff.fuse_layer(layer, align="translation", crop=True)
    fused, index = viewer.layers[1:]
    top, left = (np.array(fused.translate) - (5, 7)) / 2
    assert (top, left) == pytest.approx((6, 4), abs=1)
    beneath = layer.data[0, int(top) :, int(left) :][: len(fused.data), : fused.data.shape[1]]
    widget = user.open("Retouch")
    index.brush_size = 400
    index.paint((40, 40), 0)
    user.wait()
    equal(fused.data, beneath)
    apply_to(widget, layer.data * 2, name="other", translate=(0, 5, 7))
    user.press(widget.reuse.apply_button)
    equal(viewer.layers["other composed"].data, 2 * result.image)
    equal(viewer.layers["other composed"].translate, (5 + top, 7 + left))


def test_the_tool_in_hand_is_marked(user, viewer, stack):
    ff.fuse_layer(viewer.add_image(stack))
    widget = user.open("Retouch")

    def marked():
        return [mode for mode, tool in widget.tools.items() if tool.native.isChecked()]

    assert marked() == ["pan_zoom"]
    for _ in range(2):
        user.press(widget.tools["paint"])
        assert marked() == ["paint"]
    viewer.layers[-1].mode = "erase"  # napari's own button
    assert marked() == ["erase"]
    assert not widget.softness.visible  # This blend keeps recorded pixels.


def test_another_result_is_painted_in_with_a_soft_edge(user, viewer, stack):
    layer = viewer.add_image(stack, name="s")
    ours = ff.fuse_layer(layer, blend="smooth").image
    theirs = ff.fuse_layer(layer, exclude=[1, 2, 3]).image
    before, widget = ours.copy(), user.open("Retouch")
    first, second = widget.session.results
    widget.result.value = first
    widget.donor.value = second
    assert (widget.looking_at.value, viewer.layers[3].visible) == ("result", False)
    widget.brush.value, widget.softness.value = 31, 50
    user.press(widget.tools["paint"])
    user.drag((32, 20), (32, 76))
    equal(ours[28:37, 30:66], theirs[28:37, 30:66])
    rim, columns = 20, slice(30, 66)
    change, whole = (
        np.abs(a[rim, columns] - before[rim, columns].astype(int)) for a in (ours, theirs)
    )
    assert 0.1 < change.sum() / whole.sum() < 0.9
    user.press(widget.undo_button)
    equal(ours, before)
    assert not widget.plane.visible
    widget.donor.native.setCurrentIndex(0)
    assert widget.plane.visible


def test_a_result_that_was_aligned_otherwise_is_refused_as_a_source(user, viewer):
    texture = gaussian_filter(np.random.default_rng(0).random((110, 130)), 1.5).astype(np.float32)
    layer = viewer.add_image(np.stack([texture[:96, 2 * z :][:, :120] for z in range(3)]), name="s")
    ff.fuse_layer(layer, align="translation")
    with warnings.catch_warnings(action="ignore"):  # They drift.
        ff.fuse_layer(layer)
    widget = user.open("Retouch")
    widget.donor.value = widget.session.results[0]
    assert "aligned in another way" in user.errors()[0]
    assert widget.donor.value == PLANES


def test_aligned_planes_stand_beside_the_result_and_can_be_saved(user, viewer, tmp_path):
    texture = gaussian_filter(np.random.default_rng(0).random((110, 130)), 1.5).astype(np.float32)
    stack = np.stack([texture[10 - 3 * z :, 2 * z :][:96, :120] for z in range(3)])
    layer = viewer.add_image(stack, name="s", scale=(3, 2, 2), units="um")
    result = ff.fuse_layer(layer, align="translation")
    widget = user.open("Retouch")
    widget.looking_at.value = "both"
    user.wait()
    aligned, grid = viewer.layers["s aligned"], viewer.canvas.grid
    for plane in aligned.data:
        np.testing.assert_allclose(plane[12:-12, 12:-12], result.image[12:-12, 12:-12], atol=0.005)
    cells = [[viewer.layers[n].name for n in c] for _, c in grid.iter_viewboxes(viewer.layers)]
    assert cells == [["s aligned"], ["s fused", "s index map"]]

    grid.enabled = False  # napari's own button
    assert widget.looking_at.value == "result"
    user.will_choose(tmp_path / "aligned.ome.tif")
    user.press(widget.reuse.save_aligned_button)
    saved = ff.read_stack(tmp_path / "aligned.ome.tif")
    equal(saved, aligned.data)
    assert saved.calibration.steps() == {"pixel_size": 2, "z_step": 3}
