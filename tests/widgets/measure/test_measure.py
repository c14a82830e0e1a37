import csv
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import meshio
import numpy as np
import pypdf
import pytest
import tifffile
from PIL import Image
from qtpy.QtCore import QCoreApplication, QTimer
from scipy.ndimage import gaussian_filter

import napari_focus_fusion as ff
from napari_focus_fusion.widgets.measure import calibration, export

UNITS = {"scale": (3, 2, 2), "units": ["um"] * 3}


@pytest.fixture
def widget(user, viewer, stack):
    """On bands of 64 µm that lie 3, 6 and 9 µm high."""
    ff.fuse_layer(viewer.add_image(stack, name="s", **UNITS))
    widget = user.open("Measure")
    user.wait(lambda: widget.settled)
    viewer.reset_view()
    return widget


def draw(user, widget, tool, *points):
    user.press(widget.tools[tool])
    user.drag(*points)
    user.wait(lambda: widget.settled and user.viewer.layers["measurements"].mode == "select")


def give(user, widget, **fields):
    widget.drawing = ff.Drawing(**fields)
    user.wait(lambda: widget.settled)


def table_in(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_a_profile_follows_its_line_in_mid_drag_and_exports(user, widget, tmp_path):
    draw(user, widget, "line", (20, 20), (50, 20), (100, 20))
    (line,) = widget.found.lines
    assert (line.distance[-1], np.nanmedian(line.height)) == pytest.approx((80, 3), abs=0.9)
    seen = []

    def look():
        user.wait(lambda: widget.settled)
        seen.append(np.nanmedian(widget.found.lines[0].height))

    user.before_release = look
    user.drag((45, 20), (45, 22), (45, 100), (45, 160))
    assert seen == [pytest.approx(9, abs=0.5)]

    user.will_choose(tmp_path / "profile.csv")
    user.press(widget.profiles_button)
    heights = [float(row["height (µm)"] or "nan") for row in table_in(tmp_path / "profile.csv")]
    np.testing.assert_array_equal(heights, widget.found.lines[0].height)


def test_two_regions_give_a_step_from_the_base_whichever_came_first(user, widget, tmp_path):
    draw(user, widget, "region", (10, 140), (50, 160), (110, 180))
    draw(user, widget, "base", (10, 10), (50, 30), (110, 50))
    (top,) = widget.found.regions
    assert (top.step, top.area) == (pytest.approx(6, abs=0.4), pytest.approx(4000, rel=0.1))
    assert widget.steps.value.startswith(f"Step to Region 1: {top.step:+.1f}"[:-1])
    assert widget.table.column_headers == ("Base", "Region 1")

    widget.z_down.value = True
    user.wait(lambda: widget.settled)
    user.will_choose(tmp_path / "regions.csv")
    user.press(widget.regions_button)
    assert float(table_in(tmp_path / "regions.csv")[1]["step (µm)"]) == pytest.approx(-top.step)

    user.viewer.layers["measurements"].data = []
    user.wait(lambda: widget.settled)
    assert (widget.found.regions, widget.steps.value) == ([], "")


def test_a_step_follows_the_recorded_positions_of_descending_planes(user, viewer, stack, tmp_path):
    planes = {"PositionZ": [20.0, 18.0, 16.0, 11.0, 6.0], "PositionZUnit": ["µm"] * 5}
    metadata = {"axes": "ZYX", "PhysicalSizeX": 2, "PhysicalSizeY": 2, "Plane": planes}
    tifffile.imwrite(tmp_path / "down.ome.tif", stack, metadata=metadata)
    ff.fuse_layer(viewer.open(tmp_path / "down.ome.tif", plugin="napari-focus-fusion")[0])
    widget = user.open("Measure")
    viewer.reset_view()
    draw(user, widget, "base", (10, 10), (50, 30), (110, 50))
    draw(user, widget, "region", (10, 140), (50, 160), (110, 180))
    (top,) = widget.found.regions
    assert (top.mean, top.step) == pytest.approx((11, -7), abs=0.5)
    assert widget.units.value == "Pixel size 2 µm. Z step 2 to 5 µm."


def test_a_figure_has_the_layers_colours_and_the_menu_saves_the_widgets_mesh(
    user, viewer, widget, tmp_path, monkeypatch
):
    fused = viewer.layers["s fused"]
    fused.colormap, fused.contrast_limits = "red", (0, 255)
    for kind, name in [("figure", "f.png"), ("mesh", "widget.ply")]:
        user.will_choose(tmp_path / name)
        user.press(widget.view_buttons[kind])
    figure = np.asarray(Image.open(tmp_path / "f.png"))[:30]
    np.testing.assert_array_equal(figure, fused.data[:30, :, None] * [1, 0, 0])

    user.press(widget.relief_button)
    alive = threading.Event()  # The mesh is written only once the window has run a timer.
    monkeypatch.setattr(
        export,
        "write_mesh",
        lambda *given, **more: alive.wait(30) and ff.write_mesh(*given, **more),
    )
    process, left_out = QCoreApplication.processEvents, []
    with monkeypatch.context() as spy:  # QTest's clicks would get past a flag that stops a user's.
        spy.setattr(QCoreApplication, "processEvents", lambda *f: (left_out.extend(f), process(*f)))
        QTimer.singleShot(0, alive.set)
        viewer.layers["s in 3-D"].save(str(tmp_path / "menu.ply"))
    assert left_out == []
    ours, menus = (meshio.read(tmp_path / name) for name in ("widget.ply", "menu.ply"))
    np.testing.assert_array_equal(ours.points, menus.points)
    assert np.ptp(menus.points, axis=0)[:2].tolist() == [190, 126]


def test_any_surface_layer_is_saved_in_micrometres(user, viewer, tmp_path):
    data = np.array([[0, 0, 0], [1, 4, 0], [2, 0, 8.0]]), np.array([[0, 1, 2]])
    viewer.add_surface(data, scale=(3, 2, 1), units=["mm"] * 3).save(str(tmp_path / "a.ply"))
    assert np.ptp(meshio.read(tmp_path / "a.ply").points, axis=0).tolist() == [8000, 8000, 6000]


STEP = {"base": [[(5, 5), (55, 25)]], "regions": [[(5, 70), (55, 90)]]}


def test_a_base_that_lies_across_a_step_is_called_uneven(user, viewer, make_stack):
    sharp, focus = make_stack()[1], np.repeat([2, 9, 9], 32)
    planes = [gaussian_filter(sharp, 0.5 * steps) for steps in range(12)]
    deep = np.stack([np.choose(abs(focus - z), planes) for z in range(12)])
    ff.fuse_layer(viewer.add_image(deep))
    widget = user.open("Measure")
    give(user, widget, **STEP)
    assert "uneven" not in widget.steps.value
    give(user, widget, base=[[(5, 5), (55, 58)]], regions=STEP["regions"])
    assert widget.steps.value.endswith("planes (uneven base)")


def test_cursors_and_the_depth_factor_give_a_distance_a_height_and_an_angle(user, widget):
    give(user, widget, lines=[[(30, 0), (30, 95)]])
    assert widget.lengths.value.startswith("Line 1: 190 µm")
    widget.cursors.value = True
    user.wait(lambda: widget.settled)
    for cursor, place in zip(widget.cursor_lines, (38, 152), strict=True):
        cursor.setValue(place)
    widget.cursor_lines[1].sigDragged.emit(widget.cursor_lines[1])
    user.type(widget.depth_factor, "1.5")
    user.wait(lambda: widget.settled)
    assert widget.found.lines[0].cursors[:3] == pytest.approx((114, 9, 4.5), rel=0.08)
    assert "distance 114 µm" in widget.span.value
    assert "multiplied by 1.5" in widget.units.value


def test_a_micrometer_calibrates_its_picture_and_through_an_objective_another(user, viewer, stack):
    viewer.add_image(stack[2], name="micrometer")
    widget = user.open("Measure")
    form = widget.micrometer
    user.press(form.set_button)
    assert "Draw a long line" in user.errors()[0]
    give(user, widget, lines=[[(0, 0), (30, 40)]])
    assert widget.lengths.value == "Line 1: 50 px"
    user.type(form.length, "20")
    user.press(form.set_button)
    user.wait(lambda: widget.settled)
    assert (widget.lengths.value, viewer.layers["micrometer"].scale[1]) == ("Line 1: 20 µm", 0.4)
    form.name.value = "10× dry"
    user.press(form.keep_button)

    viewer.layers.clear()
    ff.fuse_layer(viewer.add_image(stack))
    assert (widget.drawing, form.objective.value) == (ff.Drawing(), "")
    form.objective.value = "10× dry"
    assert widget.fusion.result.calibration.steps() == {"pixel_size": 0.4}
    user.press(form.forget_button)
    assert calibration.load_objectives() == {}


def test_kept_objectives_open_and_a_damaged_file_is_never_replaced():
    (path := calibration.objectives_path()).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(Path(__file__).with_name("objectives-v1.json"), path)
    assert calibration.load_objectives() == {"10× dry": 0.645}
    for text in ("{", "[]", '{"version": 2}', '{"version": 1, "pixel_sizes": {"a": -1}}'):
        path.write_text(text)
        with pytest.raises(ff.FusionError, match="Mend the file"):
            calibration.load_objectives()
    path.unlink()


def test_each_specimen_keeps_its_drawing_and_a_reopened_one_gives_the_same_numbers(
    user, viewer, widget, make_stack, tmp_path
):
    ellipse = {"points": [(5.1, 70.3), (55.7, 90.9)], "form": "ellipse", "name": "Top"}
    give(user, widget, base=STEP["base"], regions=[ellipse], z_down=True, title="Lot 7")
    first, drawn, (top,) = widget.fusion, widget.drawing, widget.found.regions
    assert top.step == pytest.approx(-6, abs=0.4)
    ff.write_result(first.result, tmp_path / "a.tif", work=True)

    other = viewer.add_image(make_stack(1)[0], name="other")
    ff.fuse_layer(other)
    widget.session.switch(widget.session.current)
    user.wait(lambda: widget.settled)
    assert (widget.found.regions, widget.z_down.value, widget.title.value) == ([], False, "")
    assert "measurements" not in viewer.layers
    widget.result.value = first
    user.wait(lambda: widget.settled)
    assert (widget.found.regions, widget.drawing, widget.z_down.value) == ([top], drawn, True)
    assert viewer.layers["measurements"].shape_type == ["rectangle", "ellipse"]
    assert ff.measure(ff.read_result(tmp_path / "a.tif")).regions == [top]

    viewer.layers.remove("measurements")
    widget._update()  # On a slow machine its timer comes before the session's.
    user.wait(lambda: widget.settled)
    assert widget.drawing == replace(drawn, base=(), regions=())


def test_the_report_and_the_figure_hold_what_is_on_screen(user, viewer, stack, tmp_path):
    slab = ff.fuse_layer(viewer.add_image(stack, name="s", **UNITS), thickness=3, reduce="min")
    viewer.layers["s slab"].contrast_limits = (0, 255)
    widget = user.open("Measure")
    give(user, widget, **STEP)
    viewer.layers["measurements"].selected_data = {1}
    widget.shape_name.value, widget.title.value = "Upper face", "Lot 7"
    user.wait(lambda: widget.settled)
    user.will_choose(tmp_path / "r.pdf")
    user.press(widget.view_buttons["report"])
    text = " ".join(page.extract_text() for page in pypdf.PdfReader(tmp_path / "r.pdf").pages)
    step = widget.steps.value.removeprefix("Step to Upper face: ").removesuffix(" µm")
    assert all(part in text for part in ("Lot 7", "Upper face", step, "slab of 3"))
    for visible in (True, False):
        viewer.layers["measurements"].visible = visible
        user.will_choose(tmp_path / "f.png")
        user.press(widget.view_buttons["figure"])
        figure = np.asarray(Image.open(tmp_path / "f.png"))[:30, :, 0]
        assert np.array_equal(figure, slab.image[:30]) != visible


def test_the_3d_view_is_to_scale_follows_its_controls_and_leaves_nothing_behind(
    user, viewer, widget
):
    def rise():
        z, _, x = (solid.vertices[: 64 * 96] * solid.scale).T
        return np.median(z[x > 140]) - np.median(z[x < 50])

    before = [(layer, layer.visible) for layer in viewer.layers], viewer.dims.point
    user.press(widget.relief_button)
    solid, view = viewer.layers["s in 3-D"], widget.session.relief
    assert rise() == pytest.approx(6 * view.exaggeration, rel=0.08)
    assert widget.factor.value == f"× {view.exaggeration:g}"
    assert {"50 µm", "6 µm"} <= set(viewer.layers["scale"].features["label"])
    flat, towards_the_lamp = solid.vertex_colors[[30 * 96 + 15, 30 * 96 + 32], 0]
    assert towards_the_lamp > flat + 0.05

    widget.exaggeration.value, widget.by_height.value = 12, True
    assert (widget.factor.value, rise()) == ("× 1", pytest.approx(6, rel=0.08))
    (red, _, blue), (red_top, _, blue_top) = solid.texture[30, [15, 80]]
    assert (blue > red, red_top > blue_top) == (True, True)
    widget.z_down.value = True
    user.wait(lambda: rise() < 0)

    viewer.dims.ndisplay = 2
    assert ([(layer, layer.visible) for layer in viewer.layers], viewer.dims.point) == before
    assert widget.relief_button.text == "3-D view"
