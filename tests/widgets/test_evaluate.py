import csv

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import napari_focus_fusion as ff
from napari_focus_fusion.core.metrics import quality_map
from napari_focus_fusion.core.settings import BLENDS, METHODS
from napari_focus_fusion.widgets import evaluate as scoring


def bold(widget):
    rows, columns = widget.table.shape
    return [
        [widget.table.native.item(r, c).font().bold() for c in range(columns)] for r in range(rows)
    ]


def test_scores_say_which_way_is_better_and_export_names_as_text(
    user, viewer, make_stack, tmp_path
):
    stack, truth = make_stack()
    result = ff.fuse_layer(viewer.add_image(stack, name="s"))
    blurred = viewer.add_image(stack[0], name='=1+2,"x"')
    widget = user.open("Evaluate")
    widget.fused.value = [*widget.fused.value, blurred]
    widget.reference.value = viewer.add_image(truth, name="truth")
    widget.metrics.value = ["q_g", "mse"]
    user.press(widget.evaluate_button)
    assert widget.table.column_headers == ("mse ↓", "q_g ↑")
    assert widget.table.row_headers == ("s fused", '=1+2,"x"')
    assert bold(widget) == [[True, False], [False, False]]
    assert "blurred ones too, so lost detail can win: q_g." in widget.legend.value

    user.will_choose(tmp_path / "scores.csv")
    user.press(widget.export_button)
    with (tmp_path / "scores.csv").open(encoding="utf-8-sig") as file:
        header, first, second = csv.reader(file)
    assert header[1] == "mse (lower is better)"
    expected = ff.evaluate(stack, result.image, truth, ["mse", "q_g"])
    assert [float(cell) for cell in first[1:3]] == pytest.approx(list(expected.values()))
    assert second[0] == '\'=1+2,"x"'

    widget.fused.value = [blurred]
    widget.map_metric.value = "q_g"
    user.press(widget.map_button)
    np.testing.assert_array_equal(viewer.layers[-1].data, quality_map(stack, stack[0], "q_g"))

    widget.fused.value = [viewer.add_image(truth[:20], name="crop")]
    user.press(widget.evaluate_button)
    assert user.errors()[0].startswith("Layer 'crop' has shape (20, 96)")


def test_channel_layers_of_a_series_are_scored_as_one_image(user, viewer, make_stack):
    data = np.stack([make_stack(seed)[0] for seed in range(4)]).reshape(2, 2, 5, 64, 96)
    result = ff.fuse_layer(viewer.add_image(data, channel_axis=0))
    widget = user.open("Evaluate")
    widget.metrics.value = ["q_mi"]
    user.press(widget.evaluate_button)
    assert [scored.values for scored in widget.scores] == [
        ff.evaluate(data, result.image, metrics="q_mi", axes="CTZYX")
    ]


def test_compare_methods_shows_each_result_side_by_side_with_its_time(user, viewer, stack):
    viewer.add_image(stack, name="s")
    widget = user.open("Evaluate")
    widget.metrics.value = ["q_mi"]
    user.press(widget.compare_button)
    expected = {blend: ff.fuse(stack, blend=blend).image for blend in BLENDS}
    expected |= {name: ff.fuse(stack, method=name).image for name in METHODS if name != "cnnsr"}
    expected |= {"maximum": stack.max(0), "mean": stack.mean(0).round(), "best plane": stack[2]}
    assert widget.table.row_headers == tuple(expected)
    assert widget.table.column_headers == ("q_mi ↑", "Time\n(s)")
    shown = [layer for layer in viewer.layers if layer.visible]
    assert viewer.canvas.grid.enabled
    for (name, image), layer in zip(expected.items(), shown, strict=True):
        assert layer.name == name
        np.testing.assert_array_equal(layer.data, image)
    user.press(user.open("Train dictionary").teaching.tools["this"])
    assert not viewer.canvas.grid.enabled  # A brush leaves the grid.


def test_names_and_headers_say_in_which_settings_results_differ(user, viewer, stack):
    layer = viewer.add_image(stack, name="s")
    for settings in ({}, {"blend": "smooth"}, {"exclude": [0]}):
        ff.fuse_layer(layer, **settings)
    widget = user.open("Evaluate")
    user.press(widget.evaluate_button)
    names = ["s fused", "smooth: s fused", "leave out 0: s fused"]
    assert [scored.name for scored in widget.scores] == names
    labels = [header.splitlines()[0] for header in widget.table.row_headers]
    assert labels == ["select", "smooth", "select, leave out 0"]
    assert widget.table.column_headers[:2] == ("Blurred\narea ↓", "Halos ↓")


@pytest.mark.filterwarnings("ignore:The planes drift")
def test_an_aligned_result_is_scored_on_its_aligned_planes_and_so_is_a_saved_one(
    user, viewer, stack, tmp_path
):
    drifting = np.stack([plane[:, 2 * z :][:, :88] for z, plane in enumerate(stack)])
    layer = viewer.add_image(drifting, name="s")
    ff.fuse_layer(layer, align="none")
    ff.write_result(ff.fuse_layer(layer, align="translation"), tmp_path / "saved.ome.tif")
    ff.fuse_layer(layer, align="translation", crop=True)
    (saved,) = viewer.open(tmp_path / "saved.ome.tif", plugin="napari-focus-fusion")
    widget = user.open("Evaluate")
    widget.fused.value = [*widget.fused.value, saved]
    user.press(widget.evaluate_button)
    _, aligned, cropped, from_file = widget.scores
    assert [aligned.verdict, cropped.verdict] == ["keeps detail"] * 2
    assert from_file.values == aligned.values


def test_compared_methods_are_all_aligned_alike(user, viewer, stack, monkeypatch):
    drifting = np.stack([plane[:, 2 * z :][:, :88] for z, plane in enumerate(stack)])
    ff.fuse_layer(viewer.add_image(drifting, name="s"), align="translation", extras=["stages"])
    widget = user.open("Evaluate")
    own = widget.session.result
    with monkeypatch.context() as fewer:  # The first comparison has only to give way.
        fewer.setattr(scoring, "METHODS", {"cnnsr": ff.CNNSR()})
        fewer.setattr(scoring, "BLENDS", ["select"])
        user.press(widget.compare_button)
    user.press(widget.compare_button)
    for fusion in widget.session.results:
        np.testing.assert_allclose(fusion.result.transforms, own.result.transforms)
    assert np.ptp(own.result.transforms[:, 1, 2]) > 3
    verdicts = {scored.name: scored.verdict for scored in widget.scores}
    assert verdicts["select"] == "keeps detail" != verdicts["best plane"]

    # The stages and the first comparison have given way.
    assert [layer.name for layer in viewer.layers] == ["s", "s fused", "s index map", *verdicts]
    assert widget.picker.layers.choices == (viewer.layers["s"],)
    viewer.canvas.grid.enabled = False
    user.wait(lambda: widget.session.result is own)
    assert [layer.name for layer in viewer.layers if layer.visible] == ["s", "s fused"]


def test_a_method_that_erases_beads_does_not_win_and_its_warning_names_it(user, viewer):
    beads = np.zeros((96, 96))
    beads[20::25, 20::25] = 3e4
    blurred = [gaussian_filter(beads, 1 + 2 * abs(z - 2)) for z in range(5)]
    viewer.add_image(np.random.default_rng(0).poisson(np.add(blurred, 100)).astype(np.uint16))
    widget = user.open("Evaluate")
    user.press(widget.compare_button)
    rows = {scored.name: row for row, scored in enumerate(widget.scores)}
    assert widget.scores[rows["cnnsr-paper"]].verdict == "loses most detail"
    assert (any(bold(widget)[rows["cnnsr-paper"]]), any(bold(widget)[0])) == (False, True)
    assert "⚠ cnnsr-paper: This method removes small objects" in widget.warnings.value
