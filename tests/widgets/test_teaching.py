"""Teaching by strokes and projecting slabs, through Train, Fuse, Inspect and Evaluate."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal as equal
from simulation.sheets import two_sheets

import napari_focus_fusion as ff
from napari_focus_fusion.core.engine.pipeline import Pipeline
from napari_focus_fusion.widgets import evaluate as scoring


@pytest.fixture(scope="module")
def sheets():
    return two_sheets("mesh", "granules", size=160, confocal=True)


def paint(user, widget, sheets, tool, height, parts=slice(None)):
    """A dab in each of four places where the sheets are apart."""
    user.press(widget.teaching.tools[tool])
    layer = user.viewer.layers.selection.active
    apart = np.argwhere(abs(sheets.wanted - sheets.other)[20:-20:30, 20:-20:30] > 5) * 30 + 20
    for y, x in apart[:: len(apart) // 4][parts]:
        layer.paint((round(height[y, x]), *[0] * (layer.ndim - 3), y, x), layer.selected_label)


def test_strokes_teach_a_dictionary_that_is_previewed_and_used(user, viewer, sheets):
    noise = np.random.default_rng(0).integers(0, 999, sheets.stack.shape, np.uint16)
    viewer.add_image(np.stack([noise, sheets.stack], 1), name="s", axis_labels=list("ZCYX"))
    widget = user.open("Train dictionary")
    widget.teaching.channel.value, widget.teaching.name.value = 1, "junctions"
    paint(user, widget, sheets, "this", sheets.wanted)
    user.press(widget.train_button)
    assert "no stroke of “not this”" in user.errors()[0]
    paint(user, widget, sheets, "not this", sheets.other)
    user.press(widget.train_button)

    assert f"{widget.dictionary.lesson.accuracy:.0%}" in widget.verdict.value
    assert not any(picture.native.pixmap().isNull() for picture in widget.atoms.pictures)
    index = viewer.layers["s preview index map"].data
    assert np.mean(abs(index - sheets.wanted) <= 1.5) > 0.85

    fuse = user.open("Fuse")
    assert fuse.settings.dictionary.current_choice == "junctions"
    assert fuse.settings.value() == ff.FusionSettings(ff.CNNSR(dictionary=widget.dictionary), 1)

    inspect = user.open("Inspect")
    y, x = np.unravel_index(abs(sheets.wanted - sheets.other).argmax(), index.shape)
    inspect.inspect((0, 0, y, x))
    user.wait()
    shares = [int(inspect.patches.item(6, z).text()) for z in range(24)]
    assert shares[round(sheets.wanted[y, x])] > 50 > shares[round(sheets.other[y, x])]


def test_strokes_that_cannot_be_told_apart_give_a_warning(user, viewer, sheets):
    viewer.add_image(sheets.stack, name="s")
    widget = user.open("Train dictionary")
    paint(user, widget, sheets, "this", sheets.wanted, slice(2))
    paint(user, widget, sheets, "not this", sheets.wanted, slice(2, None))
    user.press(widget.train_button)
    assert "cannot be told apart" in widget.warnings.value


def test_the_slab_changes_without_measuring_again_and_is_saved(
    user, viewer, stack, tmp_path, monkeypatch
):
    both = np.stack([stack, stack[::-1]], 1)
    viewer.add_image(both, name="s", axis_labels=list("ZCYX"), scale=(2, 1, 0.5, 0.5), units="um")
    widget = user.open("Fuse")
    widget.settings.options.show({"sheet": 16, "focus_channel": 0, "thickness": 2})
    user.press(widget.fuse_button)
    height = ff.fuse(both, axes="ZCYX", sheet=16, focus_channel=0).height
    equal(viewer.layers["s slab"].data, ff.project(both, height, "ZCYX", 2))

    def change(**values):
        widget.settings.options.show(values)
        user.wait(lambda: not widget.slab.timer.isActive())
        user.wait()

    monkeypatch.delattr(Pipeline, "scan")
    change(offset=(0, 1, 2))
    assert "3 numbers" in widget.status.value
    change(thickness=3, offset=(0, -1))
    equal(viewer.layers["s slab"].data, ff.project(both, height, "ZCYX", 3, (0, -1)))
    widget.slab.side_view.value = True
    user.wait()
    assert widget.slab.view.picture.image.shape == (5, 96, 3)
    equal(widget.slab.view.surface.getData()[1], height[32])

    change(reduce="none")
    assert "s slab" not in viewer.layers
    user.will_choose(tmp_path / "flat.ome.tif")
    user.press(widget.save_button)
    saved = ff.read_stack(tmp_path / "flat.ome.tif")
    equal(saved, viewer.layers["s flattened"].data)
    assert (saved.axes, saved.calibration.scale["Z"]) == ("ZCYX", 2)
    assert ff.load_settings(tmp_path / "flat.ome.tif") == widget.settings.value()

    change(thickness=1, offset=0.0, reduce="max")
    assert "s flattened" not in viewer.layers
    assert viewer.layers["s fused"].visible


def test_compare_methods_includes_the_last_dictionary(user, viewer, stack, tmp_path, monkeypatch):
    monkeypatch.setattr(scoring, "METHODS", {"cnnsr": ff.CNNSR()})  # The others only take time.
    monkeypatch.setattr(scoring, "BLENDS", ["select"])
    viewer.add_image(stack, name="s")
    ff.Dictionary(ff.Dictionary.bundled().atoms[:, ::2]).save(tmp_path / "half.npz")
    user.will_choose(tmp_path / "half.npz")
    user.press(user.open("Train dictionary").load_button)
    widget = user.open("Evaluate")
    user.press(widget.compare_button)
    assert {"select", "half.npz"} <= {scored.name for scored in widget.scores}
