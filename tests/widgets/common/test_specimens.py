"""A day's work in the real window: one specimen after another, with nothing lost."""

import numpy as np
import pytest
from qtpy.QtCore import QEventLoop, QTimer
from qtpy.QtGui import QCloseEvent
from scipy.ndimage import gaussian_filter

import napari_focus_fusion as ff
from napari_focus_fusion.io.recovery import Recovery
from napari_focus_fusion.widgets.common.panel import QuitGuard
from napari_focus_fusion.widgets.specimen.specimen import Teaching

equal = np.testing.assert_array_equal


@pytest.fixture
def deep(stack, tmp_path):
    ff.write_image(stack, tmp_path / "deep.tif", axes="ZYX")
    return tmp_path / "deep.tif"


@pytest.fixture
def pair(tmp_path):
    sharp = gaussian_filter(np.random.default_rng(0).uniform(0, 250, (50, 70)), 0.6)
    halves = [np.arange(70) < 35, np.arange(70) >= 35]
    planes = np.where(np.array(halves)[:, None], sharp, gaussian_filter(sharp, 2))
    ff.write_image(planes.astype(np.uint8), tmp_path / "pair.tif", axes="ZYX")
    return tmp_path / "pair.tif"


def names(viewer):
    return [layer.name for layer in viewer.layers]


def listed(widget):
    box = widget.specimen.native
    return [box.itemText(n) for n in range(box.count())]


def test_every_dock_follows_to_the_next_specimen_and_no_setting_acts_unseen(
    user, viewer, deep, pair
):
    fuse = user.open("Fuse")
    user.drop(fuse, deep)
    fuse.settings.options.show({"blend": "smooth", "sheet": 16, "thickness": 3})
    assert fuse.settings.sheet_section.text() == "Sheet and slab: sheet 16, thickness 3"
    user.press(fuse.fuse_button)
    first, retouch = fuse.settings.value(), user.open("Retouch")
    retouch.plane.value = 4

    user.drop(fuse, pair)
    assert (names(viewer), viewer.dims.nsteps, retouch.fusion) == (["pair"], (2, 50, 70), None)
    assert fuse.settings.value() == ff.FusionSettings(blend="smooth")
    assert fuse.settings.sheet_section.text() == "Sheet and slab"
    user.press(fuse.repeat_button)
    assert fuse.settings.value() == first
    user.press(fuse.settings.reset_button)
    user.press(fuse.fuse_button)
    assert names(viewer) == ["pair", "pair fused", "pair index map"]
    assert (retouch.plane.max, listed(fuse)) == (1, ["• deep", "• pair"])

    fuse.specimen.native.setCurrentIndex(0)
    assert (names(viewer)[0], retouch.plane.max, fuse.settings.value()) == ("deep", 4, first)


def test_a_stack_from_the_console_is_shown_alone_once_it_is_fused(user, viewer, stack):
    viewer.open_sample("napari-focus-fusion", "fluorescence")
    fuse, first = user.fuse(), names(viewer)
    user.fuse(stack, name="mine")
    assert names(viewer) == ["mine", "mine fused", "mine index map"]
    assert (viewer.dims.nsteps, viewer.scene.camera.center[-2:]) == (stack.shape, (31.5, 47.5))
    assert viewer.dims.current_step[0] == 2
    fuse.specimen.native.setCurrentIndex(0)
    assert names(viewer) == first


def test_all_is_saved_at_once_closed_and_reopened_at_once(user, viewer, deep, pair, tmp_path):
    fuse, images = user.open("Fuse"), []
    for path in (deep, pair):
        user.drop(fuse, path)
        user.press(fuse.fuse_button)
        viewer.layers[2].paint((20, 50), 0)
        user.wait()
        images.append(viewer.layers[1].data)
    asked = user.will_answer("Cancel")
    user.press(fuse.close_button)
    assert (asked, len(listed(fuse))) == (["The work on pair is not saved."], 2)

    (tmp_path / "out").mkdir()
    user.will_choose(tmp_path / "out")
    user.press(fuse.save_all_button)
    assert listed(fuse) == ["deep", "pair"]
    user.press(fuse.close_button)
    assert names(viewer)[0] == "deep"
    user.press(fuse.close_button)
    assert (names(viewer), Recovery.found()) == ([], [])

    user.drop(fuse, *(tmp_path / "out").iterdir())
    assert listed(fuse) == ["deep", "pair"]
    for fusion, image in zip(fuse.session.results, images, strict=True):
        assert fusion.retouch.edited
        equal(fusion.layers("fused")[0].data, image)


def lose_and_recover(user, fuse):
    user.viewer.layers.clear()
    assert "was not saved" in user.notifications.pop().message
    user.wait()
    assert fuse.offers.recover_button.text == "Recover unsaved work (1)…"
    user.will_answer("Recover")
    user.press(fuse.offers.recover_button)
    assert not fuse.offers.recover_button.visible


def test_the_user_is_told_of_unsaved_strokes_and_can_have_them_back(user, viewer, stack):
    fuse = user.fuse(stack)  # It is in no file.
    viewer.layers[2].paint((20, 50), 0)
    user.wait()
    image, window = viewer.layers[1].data, fuse.native.window()

    asked, closing, loop = user.will_answer("Cancel"), QCloseEvent(), QEventLoop()
    guard = window.findChild(QuitGuard)
    QTimer.singleShot(0, lambda: (guard.eventFilter(window, closing), loop.quit()))
    loop.exec()
    assert (closing.isAccepted(), "stack is not saved" in asked[0]) == (False, True)

    for _ in range(2):  # The second autosave must not rest on the first one's copy of the stack.
        lose_and_recover(user, fuse)
        equal(viewer.layers["stack fused"].data, image)
        assert listed(fuse) == ["• stack"]


@pytest.mark.parametrize("source", ["file", "picture", "browsed series"])
def test_work_that_no_result_holds_can_be_had_back(user, viewer, stack, deep, source):
    fuse = user.open("Fuse")
    if source == "file":
        user.drop(fuse, deep)
    elif source == "picture":
        viewer.add_image(stack[2], name="micrometer")
    else:
        ff.fuse_layer(viewer.add_image(np.stack([stack] * 2), name="s"), axes="TZYX", browse=True)
    lost, labels = fuse.session.current, np.zeros(stack.shape, np.uint8)
    if source == "file":
        fuse.session.teaching_layer(lost, Teaching(labels, {})).paint((1, 20, 20), 2)
    lost.drawing = drawn = ff.Drawing(lines=[[(0, 0), (30, 40)]], z_down=True)
    user.type(fuse.calibration.controls["pixel_size"], "0.5")

    lose_and_recover(user, fuse)
    found = fuse.session.current
    assert (found.drawing, found.calibration.steps()) == (drawn, {"pixel_size": 0.5})
    assert (found.axes, found.paths, listed(fuse)) == (lost.axes, lost.paths, [f"• {lost.name}"])
    equal(found.layers[0].data, lost.layers[0].data)
    if source == "file":
        assert labels.any()
        equal(found.teaching.labels, labels)
    user.press(fuse.save_all_button)
    assert "only be saved with a result" in fuse.status.value


def test_work_whose_stack_has_moved_waits_until_the_user_opens_it(user, viewer, deep):
    fuse = user.open("Fuse")
    user.drop(fuse, deep)
    fuse.session.current.drawing = drawn = ff.Drawing(lines=[[(0, 0), (30, 40)]])
    user.type(fuse.calibration.controls["z_step"], "7")
    viewer.layers.clear()
    user.wait()
    moved = deep.rename(deep.with_name("moved.tif"))
    asked = user.will_answer("Recover", "Cancel", "Recover", "Put the work on moved")
    user.press(fuse.offers.recover_button)
    assert ("cannot be opened" in asked[1], fuse.offers.recover_button.visible) == (True, True)
    user.drop(fuse, moved)
    user.press(fuse.offers.recover_button)
    found = fuse.session.current
    assert (found.drawing, found.calibration.steps()) == (drawn, {"z_step": 7})


@pytest.mark.parametrize("fault", ["damaged", "foreign"])
def test_a_bad_work_file_is_named_and_the_image_still_opens(user, viewer, deep, fault):
    for name, blend in [("a.tif", "select"), ("b.tif", "smooth")]:
        result = ff.fuse(ff.read_stack(deep), blend=blend)
        ff.write_result(result, deep.with_name(name), work=True)
    work, other = (deep.with_name(f"{name}.tif.work.zip") for name in "ba")
    work.write_bytes(work.read_bytes()[:500] if fault == "damaged" else other.read_bytes())
    user.drop(user.open("Fuse"), deep.with_name("b.tif"))
    assert "b.tif.work.zip" in user.errors()[0]
    (layer,) = viewer.layers
    equal(layer.data, result.image)


def test_a_result_whose_file_another_has_taken_is_unsaved_again(user, viewer, deep, pair, tmp_path):
    fuse = user.open("Fuse")
    for path in (deep, pair):
        user.drop(fuse, path)
        user.press(fuse.fuse_button)
        viewer.layers[2].paint((20, 50), 0)
        user.wait()
        user.will_choose(tmp_path / "a.ome.tif")
        user.press(fuse.save_button)
    first, second = fuse.session.results
    assert (first.saved_as, first.specimen.at_risk, second.specimen.unsaved) == (None, [first], [])

    user.will_choose(tmp_path)
    user.press(fuse.save_all_button)
    assert first.saved_as != second.saved_as
    for fusion in (first, second):
        equal(ff.read_result(fusion.saved_as).image, fusion.result.image)
