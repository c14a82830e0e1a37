import csv

import numpy as np
import pytest

import napari_focus_fusion as ff
from napari_focus_fusion.core.metrics import quality_map
from napari_focus_fusion.core.settings import METHODS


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
    assert widget.table.row_headers == ("q_g ↑", "mse ↓")
    assert widget.table.column_headers == ("s fused", '=1+2,"x"')
    assert [widget.table.native.item(1, n).font().bold() for n in range(2)] == [True, False]

    user.will_choose(tmp_path / "scores.csv")
    user.press(widget.export_button)
    with (tmp_path / "scores.csv").open(encoding="utf-8-sig") as file:
        header, first, second = csv.reader(file)
    assert header[2] == "mse (lower is better)"
    expected = ff.evaluate(stack, result.image, truth, ["q_g", "mse"])
    assert [float(cell) for cell in first[1:]] == pytest.approx(list(expected.values()))
    assert second[0] == '\'=1+2,"x"'

    widget.fused.value = [blurred]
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
    assert [values for _, values in widget.scores] == [
        ff.evaluate(data, result.image, metrics="q_mi", axes="CTZYX")
    ]


def test_compare_methods_shows_each_result_side_by_side_with_its_time(user, viewer, stack):
    viewer.add_image(stack, name="s")
    widget = user.open("Evaluate")
    widget.metrics.value = ["q_mi"]
    user.press(widget.compare_button)
    assert widget.table.column_headers == tuple(METHODS)
    assert widget.table.row_headers == ("seconds ↓", "q_mi ↑")
    shown = [layer for layer in viewer.layers if layer.visible]
    assert viewer.canvas.grid.enabled
    for name, layer in zip(METHODS, shown, strict=True):
        np.testing.assert_array_equal(layer.data, ff.fuse(stack, method=name).image)


def test_scoring_an_aligned_result_warns_also_after_it_was_saved(user, viewer, stack, tmp_path):
    layer = viewer.add_image(stack, name="s")
    ff.fuse_layer(layer)
    ff.write_result(ff.fuse_layer(layer, align="translation"), tmp_path / "saved.ome.tif")
    (saved,) = viewer.open(tmp_path / "saved.ome.tif", plugin="napari-focus-fusion")
    widget = user.open("Evaluate")
    widget.fused.value = [*widget.fused.value, saved]
    user.press(widget.evaluate_button, wait=False)
    assert "choose under Metrics" in widget.status.value
    user.wait()
    warned = [line.partition(" was aligned")[0] for line in widget.warnings.value.splitlines()]
    assert warned == ["⚠ s fused [1]", "⚠ saved"]
