import numpy as np
import tifffile
from qtpy.QtWidgets import QApplication

import napari_focus_fusion as ff

SMALL = {"atoms": 12, "patches": 200, "rounds": 4}


def test_a_trained_dictionary_is_shown_saved_and_at_once_a_choice_in_fuse(
    user, viewer, stack, tmp_path
):
    viewer.add_image(stack, name="s")
    fuse, widget = user.open("Fuse"), user.open("Train dictionary")
    tifffile.imwrite(tmp_path / "more.tif", stack[2])
    user.will_choose(tmp_path / "more.tif")
    user.press(widget.files_button)
    widget.sizes.show(SMALL)
    user.press(widget.train_button)

    expected = ff.train_dictionary([stack, stack[2]], **SMALL)
    np.testing.assert_array_equal(viewer.layers[-1].data, expected.mosaic())
    assert list(widget.error_curve.getData()[1]) == [entry.error for entry in expected.history]
    assert list(widget.atoms_curve.getData()[1]) == [entry.atoms for entry in expected.history]
    assert fuse.settings.dictionary.choices == (None, expected)

    fuse.settings.dictionary.value = expected
    user.press(fuse.fuse_button)
    assert viewer.layers["s fused"].metadata["focus_fusion"]["dictionary_hash"] == expected.hash
    user.will_choose(tmp_path / "asked.npz")
    user.press(fuse.copy_button)
    assert ff.Dictionary.load(tmp_path / "asked.npz") == expected
    assert "asked.npz" in QApplication.clipboard().text()

    user.will_choose(tmp_path / "own")
    user.press(widget.save_button)
    assert ff.Dictionary.load(tmp_path / "own.npz") == expected
    user.press(fuse.copy_button)
    assert f"ff.Dictionary.load({str(tmp_path / 'own.npz')!r})" in QApplication.clipboard().text()


def test_loading_shows_a_dictionary_and_refuses_a_damaged_one(user, viewer, tmp_path):
    widget = user.open("Train dictionary")
    user.press(widget.train_button)
    assert "nothing to train on" in user.errors()[0]
    (tmp_path / "bad.npz").write_text("no")
    user.will_choose(tmp_path / "bad.npz")
    user.press(widget.load_button)
    assert "is damaged" in user.errors()[0]
    ff.Dictionary.bundled().save(tmp_path / "good.npz")
    user.will_choose(tmp_path / "good.npz")
    user.press(widget.load_button)
    np.testing.assert_array_equal(viewer.layers[0].data, ff.Dictionary.bundled().mosaic())
