import numpy as np
import tifffile
from napari.layers import Image

import napari_focus_fusion as ff
from napari_focus_fusion.core.settings import FusionSettings
from napari_focus_fusion.io.batch.watching import watch_batch
from napari_focus_fusion.io.read_options import ReadOptions
from napari_focus_fusion.io.settings import load_input, save_settings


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
    assert widget.status.value.startswith("0 done, 2 skipped, 1 failed.")
    widget.table.native.cellClicked.emit(1, 0)
    assert "b.tif" in widget.status.value


def test_stacks_are_listed_before_the_start_and_a_click_opens_a_result(user, stack, tmp_path):
    (tmp_path / "in").mkdir()
    for well, z in np.ndindex(2, 5):
        tifffile.imwrite(tmp_path / "in" / f"s_XY0{well}_Z00{z}_CH1.tif", stack[z] // (well + 1))
    (tmp_path / "in" / "sweep.tif").write_text("not a picture")
    widget = user.open("Batch")
    widget.folder.value = tmp_path / "nowhere"
    user.wait()
    assert "There is no folder" in widget.status.value
    widget.folder.value, widget.output.value = tmp_path / "in", tmp_path / "out"
    user.wait()
    assert list(widget.table["stack"]) == ["XY00", "XY01", "sweep"]
    assert list(widget.table["axes"]) == ["ZYX 5×64×96", "ZYX 5×64×96", "cannot be read"]
    assert not (tmp_path / "out").exists()

    user.press(widget.run_button)
    for line in (1, 1, 2):
        widget.table.native.cellClicked.emit(line, 0)
        user.wait()
    (layer,) = user.viewer.layers
    assert layer.name == "XY01"
    np.testing.assert_array_equal(layer.data, ff.fuse(stack // 2).image)


def test_a_settings_file_brings_its_pattern_and_axes(user, tmp_path):
    save_settings(FusionSettings(), tmp_path / "in.json", axes="ZCYX", pattern="z{z}_c{c}.tif")
    widget = user.open("Batch")
    user.will_choose(tmp_path / "in.json")
    user.press(widget.settings.load_button)
    user.will_choose(tmp_path / "out.json")
    user.press(widget.settings.save_button)
    assert load_input(tmp_path / "out.json") == ((), ReadOptions("z{z}_c{c}.tif", "ZCYX"))


def test_a_warning_below_the_fold_is_scrolled_into_view(user, stack, tmp_path):
    (tmp_path / "in").mkdir()
    tifffile.imwrite(tmp_path / "in" / "stack.tif", stack, photometric="minisblack")
    tifffile.imwrite(tmp_path / "in" / "overview.tif", stack[0])
    widget = user.open("Batch")
    widget.settings.sections[0].expand(animate=False)
    widget.folder.value, widget.output.value = tmp_path / "in", tmp_path / "out"
    user.press(widget.run_button)
    assert "overview.tif" in widget.warnings.value
    label = widget.warnings.native
    user.wait(lambda: label.visibleRegion().boundingRect().height() == label.height())


def test_a_typed_calibration_reaches_the_results(user, stack, tmp_path):
    (tmp_path / "in").mkdir()
    tifffile.imwrite(tmp_path / "in/s.tif", stack, photometric="minisblack")
    widget = user.open("Batch")
    widget.folder.value, widget.output.value = tmp_path / "in", tmp_path / "out"
    user.type(widget.opening.controls["pixel_size"], "0.5")
    user.type(widget.opening.controls["z_step"], "3")
    user.press(widget.run_button)
    known = ff.read_stack(tmp_path / "out/s.ome.tif").calibration
    assert known.steps() == {"pixel_size": 0.5, "z_step": 3}


def test_watching_shows_the_latest_until_the_user_turns_to_other_work(
    user, stack, tmp_path, monkeypatch
):
    monkeypatch.setitem(watch_batch.__kwdefaults__, "settle", 0.05)
    (tmp_path / "in").mkdir()
    widget = user.open("Batch")
    widget.folder.value, widget.output.value = tmp_path / "in", tmp_path / "out"
    widget.keep_watching.value = True
    user.press(widget.run_button, wait=False)

    def record(name, pixels):
        count = len(widget.items)
        ff.write_image(pixels, tmp_path / f"in/{name}.tif", axes="ZYX", overwrite=True)
        user.wait(lambda: len(widget.items) > count and name in widget.table["stack"])

    for name, pixels in [("a", stack), ("b", stack[:3]), ("b", stack // 2)]:
        record(name, pixels)
        wanted = np.asarray(ff.read_stack(widget.items[-1].output))
        user.wait(
            lambda w=wanted: [np.array_equal(x.data, w) for x in user.viewer.layers] == [True]
        )
    np.testing.assert_array_equal(user.viewer.layers["b"].data, ff.fuse(stack // 2).image)
    widget.session.open([Image(stack, name="mine")])
    record("c", stack)
    user.press(widget.cancel_button)
    assert [layer.name for layer in user.viewer.layers] == ["mine"]
    assert list(widget.table["stack"]) == ["a", "b", "c"]
    assert widget.status.value.startswith("3 done, 0 skipped, 0 failed.")


def test_a_result_as_a_template_keeps_its_calibration_to_itself(user, stack, tmp_path):
    ff.write_result(ff.fuse(stack, exclude=[0]).calibrated(z_step=3), tmp_path / "a.tif")
    widget = user.open("Batch")
    user.will_choose(tmp_path / "a.tif")
    user.press(widget.settings.load_button)
    assert (widget.opening.values()["z_step"], widget.settings.value().exclude) == (None, ())
    assert "Z step of" in widget.warnings.value
