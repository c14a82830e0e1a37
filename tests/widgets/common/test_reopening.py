import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import napari_focus_fusion as ff
from napari_focus_fusion.core.engine import eager
from napari_focus_fusion.io.batch.running import run_batch

equal = np.testing.assert_array_equal


@pytest.fixture
def channels(make_stack, tmp_path):
    (tmp_path / "in").mkdir()
    data = np.stack([make_stack(seed)[0] for seed in range(2)], 1)
    ff.write_image(data, tmp_path / "in/s.tif", axes="ZCYX")
    return data


@pytest.fixture
def batch_result(stack, tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    ff.write_image(stack, tmp_path / "in/s.tif", axes="ZYX")
    maps = dict.fromkeys(["index_map", "height_map", "confidence_map"], True)
    run_batch(tmp_path / "in", tmp_path / "out", suffix=".ome.tif", **maps)
    monkeypatch.setattr(eager, "take_steps", None)
    return tmp_path / "out/s.ome.tif"


def test_a_saved_result_comes_back_calibrated_with_its_strokes_and_is_not_fused_again(
    user, viewer, channels, tmp_path, monkeypatch
):
    fuse = user.open("Fuse")
    user.drop(fuse, tmp_path / "in/s.tif")
    fuse.calibration.show({"pixel_size": 0.5, "z_step": 3})
    fuse.settings.blend.value = "smooth"
    user.press(fuse.fuse_button)

    def image():
        return np.array([viewer.layers[f"s channel {c} fused"].data for c in range(2)])

    automatic = image()
    viewer.layers["s index map"].paint((10, 10), 4)
    user.will_choose(tmp_path / "a.ome.tif")
    user.press(fuse.save_button)
    retouched = image()
    viewer.layers.clear()
    user.press(fuse.settings.reset_button)
    monkeypatch.setattr(eager, "take_steps", None)

    user.press(fuse.open_buttons[0])
    equal(image(), retouched)
    assert fuse.settings.blend.value == "smooth"
    assert tuple(viewer.layers[0].scale) == (3, 0.5, 0.5)
    user.press(fuse.next_buttons["Measure"])
    measure = user.open("Measure")
    user.wait(lambda: "Z step 3 µm" in measure.units.value)
    inspect = user.open("Inspect")
    inspect.inspect((0, 5, 5))
    user.wait()
    assert "plane 4" in inspect.pixel.value
    retouch = user.open("Retouch")
    user.press(retouch.tools["erase"])
    user.drag((5, 5))
    assert (retouched != automatic).any()
    equal(image(), automatic)
    user.press(retouch.save_button)  # Over itself, with no more questions.
    equal(np.asarray(ff.read_stack(tmp_path / "a.ome.tif")), automatic)


def test_a_source_that_has_moved_is_asked_for_until_it_is_the_right_one(
    user, viewer, batch_result, make_stack, tmp_path, monkeypatch
):
    moved = (tmp_path / "in/s.tif").rename(tmp_path / "moved.tif")
    ff.write_image(make_stack(1)[0], tmp_path / "wrong.tif", axes="ZYX")
    widget, offered = user.open("Fuse"), [[moved], [tmp_path / "wrong.tif"]]
    monkeypatch.setattr(type(widget), "ask_for_files", lambda *_: offered.pop())
    questions = user.will_answer("files", "files")
    user.drop(widget, batch_result)
    assert "cannot be found" in questions[0]
    assert "other pixels" in questions[1]
    assert [layer.name for layer in viewer.layers] == ["moved", "moved fused", "moved index map"]

    viewer.layers.clear()
    user.will_answer("image alone")
    user.drop(widget, batch_result)
    assert [layer.name for layer in viewer.layers] == ["s"]


def test_a_result_that_napari_has_opened_comes_back_on_the_stack_that_is_open(
    user, viewer, batch_result, tmp_path
):
    (source,) = viewer.open(tmp_path / "in/s.tif", plugin="napari")
    (plain,) = viewer.open(batch_result, plugin="napari")
    assert user.open("Fuse").offers.reopen_button.text == "Reopen the work on s.ome.tif"
    widget = user.open("Retouch")
    user.wait(lambda: widget.fusion)
    user.wait()
    assert (len(viewer.layers), viewer.layers[0], plain in viewer.layers) == (3, source, False)
    equal(widget.fusion.result.image, plain.data)


def test_fuse_and_batch_give_their_maps_the_same_names(user, batch_result, tmp_path):
    widget = user.open("Fuse")
    user.drop(widget, *batch_result.parent.glob("s.*"))
    (tmp_path / "again").mkdir()
    user.will_choose(tmp_path / "again/s.ome.tif")
    user.press(widget.save_button)
    ours, theirs = ({p.name for p in (tmp_path / name).glob("s*.tif")} for name in ("again", "out"))
    assert (len(ours), ours) == (4, theirs)


def test_one_cropped_time_point_in_layers_comes_back_in_its_place(user, viewer, tmp_path):
    texture = gaussian_filter(np.random.default_rng(0).random((2, 110, 130)), (0, 1.5, 1.5))
    planes = [texture[:, 10 - 3 * z :, 2 * z :][:, :96, :120] * (1 + z / 9) for z in range(3)]
    ff.write_image(np.stack(planes, 1).astype(np.float32), tmp_path / "s.tif", axes="TZYX")
    widget = user.open("Fuse")
    user.drop(widget, tmp_path / "s.tif")
    settings = {"blend": "layers", "align": "translation", "crop": True, "match_exposure": True}
    automatic = ff.fuse_layer(viewer.layers[0], region={"T": range(1, 2)}, **settings).image.copy()
    widget.calibration.show({"pixel_size": 2})
    viewer.dims.set_current_step(0, 1)
    _, fused, index = viewer.layers
    index.paint((0, 0, 40, 40), 2 - index.data[0, 0, 40, 40] // 2 * 2)
    user.will_choose(tmp_path / "a.ome.zarr")
    user.press(widget.save_button)
    viewer.layers.clear()

    user.press(widget.open_buttons[1])
    _, again, index = viewer.layers
    equal(again.data, fused.data)
    equal([again.scale, again.translate], [fused.scale, fused.translate])
    assert (again.data[:, 0] != automatic).any()
    index.data = np.full_like(index.data, 3)  # What Restore paints.
    user.wait()
    equal(again.data[:, 0], automatic)
