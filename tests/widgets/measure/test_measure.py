import csv

import meshio
import numpy as np
import pytest
import tifffile
from PIL import Image

import napari_focus_fusion as ff

UNITS = {"scale": (3, 2, 2), "units": ["um"] * 3}


@pytest.fixture
def widget(user, viewer, stack):
    """On bands of 64 µm that lie 3, 6 and 9 µm high."""
    ff.fuse_layer(viewer.add_image(stack, name="s", **UNITS), extras=["surface"])
    viewer.dims.ndisplay = 2
    widget = user.open("Measure")
    user.wait(lambda: widget.settled)
    viewer.reset_view()
    return widget


def draw(user, widget, tool, *points):
    user.press(widget.tools[tool])
    user.drag(*points)
    user.wait(lambda: widget.settled and user.viewer.layers["measurements"].mode == "select")


def table_in(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_a_profile_follows_its_line_in_mid_drag_and_exports(user, widget, tmp_path):
    draw(user, widget, "line", (20, 20), (50, 20), (100, 20))
    (line,) = widget.profiles
    assert (line.distance[-1], np.nanmedian(line.height)) == pytest.approx((80, 3), abs=0.9)
    seen = []

    def look():
        user.wait(lambda: widget.settled)
        seen.append(np.nanmedian(widget.profiles[0].height))

    user.before_release = look
    user.drag((45, 20), (45, 22), (45, 100), (45, 160))
    assert seen == [pytest.approx(9, abs=0.5)]

    user.will_choose(tmp_path / "profile.csv")
    user.press(widget.profiles_button)
    heights = [float(row["height (µm)"] or "nan") for row in table_in(tmp_path / "profile.csv")]
    np.testing.assert_array_equal(heights, widget.profiles[0].height)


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
    user, viewer, widget, tmp_path
):
    fused = viewer.layers["s fused"]
    fused.colormap, fused.contrast_limits = "red", (0, 255)
    for kind, name in [("figure", "f.png"), ("mesh", "widget.ply")]:
        user.will_choose(tmp_path / name)
        user.press(widget.view_buttons[kind])
    figure = np.asarray(Image.open(tmp_path / "f.png"))[:30]
    np.testing.assert_array_equal(figure, fused.data[:30, :, None] * [1, 0, 0])

    viewer.layers["s surface"].save(str(tmp_path / "menu.ply"))
    ours, menus = (meshio.read(tmp_path / name) for name in ("widget.ply", "menu.ply"))
    np.testing.assert_array_equal(ours.points, menus.points)
    assert np.ptp(menus.points, axis=0)[:2].tolist() == [190, 126]


def test_any_surface_layer_is_saved_in_micrometres(user, viewer, tmp_path):
    data = np.array([[0, 0, 0], [1, 4, 0], [2, 0, 8.0]]), np.array([[0, 1, 2]])
    viewer.add_surface(data, scale=(3, 2, 1), units=["mm"] * 3).save(str(tmp_path / "a.ply"))
    assert np.ptp(meshio.read(tmp_path / "a.ply").points, axis=0).tolist() == [8000, 8000, 6000]
