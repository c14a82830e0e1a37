import numpy as np
import tifffile

import napari_focus_fusion as ff


def test_a_batch_survives_a_bad_file_and_skips_what_is_done(user, stack, tmp_path):
    (tmp_path / "in").mkdir()
    for name in "abc":
        tifffile.imwrite(tmp_path / "in" / f"{name}.tif", stack, photometric="minisblack")
    (tmp_path / "in" / "b.tif").write_bytes((tmp_path / "in" / "a.tif").read_bytes()[:9000])
    widget = user.open("Batch")
    user.press(widget.run_button)
    assert "Choose the folder" in user.errors()[0]

    widget.folder.value, widget.output.value = tmp_path / "in", tmp_path / "out"
    widget.settings.blend.value = "smooth"
    user.press(widget.run_button)
    assert list(widget.table["status"]) == ["done", "failed", "done"]
    written = np.asarray(ff.read_stack(widget.items[2].output))
    np.testing.assert_array_equal(written, ff.fuse(stack, blend="smooth").image)
    user.press(widget.run_button)
    assert widget.status.value == "0 done, 2 skipped, 1 failed."
