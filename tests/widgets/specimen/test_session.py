"""One specimen after another, saved, reopened and recovered. None of this needs a window."""

import gc
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from napari.components import ViewerModel
from scipy.ndimage import gaussian_filter

import napari_focus_fusion as ff
from napari_focus_fusion.core.stack.calibration import Calibration
from napari_focus_fusion.io.marks import read_marks
from napari_focus_fusion.io.recovery import Recovery
from napari_focus_fusion.io.saved import SavedResult
from napari_focus_fusion.widgets.common.files import created, layers_of
from napari_focus_fusion.widgets.common.panel import session_of
from napari_focus_fusion.widgets.specimen.reader import channel_layers
from napari_focus_fusion.widgets.specimen.saving import Reopened, Snapshot
from napari_focus_fusion.widgets.specimen.specimen import Specimen, Teaching

pytestmark = pytest.mark.filterwarnings("ignore::napari_focus_fusion.FusionWarning")

equal = np.testing.assert_array_equal
DRAWING = ff.Drawing(base=[[(5, 5), (30, 25)]], regions=[[(5, 70), (30, 90)]], z_down=True)


@pytest.fixture
def files(make_stack, tmp_path):
    """Stacks of other sizes, depths, channels and units."""
    stack = make_stack()[0]
    noise = gaussian_filter(np.random.default_rng(0).uniform(0, 250, (40, 100)), 0.6)
    pair = np.where(np.arange(100) < 50, noise, gaussian_filter(noise, 2))
    made = {
        "bands": (stack, "ZYX", {"pixel_size": 2, "z_step": 3}),
        "cells": (np.stack([stack, 255 - stack], 1), "ZCYX", {"pixel_size": 0.1, "z_step": 0.2}),
        "pair": (np.stack([pair, pair[:, ::-1]]).astype(np.uint8), "ZYX", {}),
    }
    for name, (data, axes, steps) in made.items():
        known = Calibration().with_steps(**steps)
        ff.write_image(data, tmp_path / f"{name}.tif", axes=axes, calibration=known)
    return {name: tmp_path / f"{name}.tif" for name in made}


def open_file(session, path):
    session.open(created(layers_of([path], None)))
    return session.current


def save(fusion, path):
    fusion.specimen.mark_saved(fusion, Snapshot.of(fusion).save(path, False), path)


def reopen(session, saved):
    layers = created(channel_layers(saved.open_source(saved.locate_source()), "stack"))
    reopened = Reopened.read(saved, specimen := Specimen(layers))
    session.open(layers, specimen)
    list(reopened.showing(session))
    return session.result


def numbers(fusion):
    """All that a user sees and measures."""
    with fusion.settled(fusion.settings.slab) as result:
        steps = [region.step for region in ff.measure(result).regions]
        arrays = (result.image, result.index_map, result.height, np.array(steps))
        return [array.tobytes() for array in arrays], result.drawing, result.calibration.steps()


def names(viewer):
    return [layer.name for layer in viewer.layers]


def test_opening_shows_that_stack_alone_and_an_earlier_one_comes_back_as_it_was(
    model, fuse, session, files
):
    cells = open_file(session, files["cells"])
    fuse(cells.layers)
    model.add_points([[0.2, 1, 1]], name="mine", units="um")
    model.dims.set_current_step(0, 4)
    model.scene.camera.zoom = 123
    before = [(layer, layer.visible) for layer in model.layers]

    open_file(session, files["pair"])
    assert (names(model), model.dims.nsteps) == (["pair"], (2, 40, 100))
    assert (session.result, model.scene.camera.center[-2:]) == (None, (19.5, 49.5))

    session.switch(cells)
    assert [(layer, layer.visible) for layer in model.layers] == before
    assert (model.dims.current_step[0], model.scene.camera.zoom) == (4, 123)
    assert session.result is cells.result is not None


@pytest.mark.parametrize("docks", [0, 1])
def test_a_stack_that_napari_opens_takes_the_place_of_others_only_beside_a_dock(
    model, fuse, session, files, docks
):
    session.docks = docks
    fuse(model.open(files["bands"], plugin="napari"))
    model.open(files["pair"], plugin="napari")
    session.catch_up()
    assert names(model) == ["bands", "bands fused", "bands index map", "pair"][3 * docks :]
    assert [each.name for each in session.specimens] == ["bands", "pair"]


def visible(viewer):
    return [layer.name for layer in viewer.layers if layer.visible]


def test_a_second_stack_that_is_fused_takes_the_place_of_the_first(model, fuse, session, stack):
    session.docks = 1
    model.add_points(name="before")
    model.add_image(stack[:, :50], name="never fused")
    fuse(model.add_image(np.tile(stack, (1, 2, 2)), name="a"))
    first = session.current
    model.add_points(name="on a")
    second = model.add_image(stack, name="b", translate=(0, 0, 500))
    model.add_points(name="on b")
    fuse(second)
    assert names(model) == ["before", "never fused", "b", "on b", "b fused", "b index map"]
    assert (session.current.name, model.scene.camera.center[-2:]) == ("b", (31.5, 547.5))
    session.switch(first)
    assert names(model) == ["a", "a fused", "a index map", "on a"]


def test_without_a_dock_the_first_stack_is_only_hidden(model, fuse, session, stack):
    fuse(first := model.add_image(stack, name="a"))
    model.add_points(name="mine")
    fuse(model.add_image(stack[:, :50], name="b"))
    assert (visible(model), len(model.layers)) == (["mine", "b", "b fused"], 7)
    session.switch(session.specimen_of([first]))
    assert visible(model) == ["a", "a fused", "mine"]


@pytest.mark.parametrize("looks", [{"blending": "additive"}, {"translate": (0, 0, 96)}])
def test_channels_or_tiles_that_are_fused_in_turn_stay_together(model, fuse, session, stack, looks):
    session.docks = 1
    fuse(model.add_image(stack, name="a"))
    fuse(model.add_image(stack // 2, name="b", **looks))
    assert visible(model) == ["a", "a fused", "b", "b fused"]


def test_one_pair_of_pictures_after_another_are_two_specimens(
    model, fuse, session, stack, tmp_path
):
    session.docks = 1
    for name in ("a", "b"):
        for z in (1, 2):
            ff.write_image(stack[z], path := tmp_path / f"{name}_{z}.png", axes="YX")
            model.open(path, plugin="napari")
            session.catch_up()
        assert names(model) == [f"{name}_1", f"{name}_2"]
        fuse(session.current.layers)
    assert [(each.name, len(each.layers)) for each in session.specimens] == [("a", 2), ("b", 2)]


def test_closing_frees_a_specimen_and_goes_back_to_the_last(model, fuse, session, files):
    bands = open_file(session, files["bands"])
    fuse(open_file(session, files["cells"]).layers, extras=["height"])
    model.add_points(name="mine", units="um")
    pixels = weakref.ref(session.result.retouch)
    session.close(session.current)
    gc.collect()
    assert (session.specimens, names(model), pixels()) == ([bands], ["bands"], None)


def test_everything_is_saved_and_comes_back(model, fuse, session, files, tmp_path):
    specimen = open_file(session, files["cells"])
    fuse(specimen.layers, blend="smooth", thickness=3, offset=(0, 1), extras=["height"])
    fusion, labels = session.result, np.zeros((5, 64, 96), np.uint8)
    fusion.layers("index")[0].paint((30, 16), 4)
    session.teaching_layer(specimen, Teaching(labels, {})).paint((1, 20, 20), 2)
    specimen.drawing = DRAWING
    specimen.calibrate(specimen.calibration.with_steps(z_step=5))
    slab = fusion.layers("slab")[1]
    slab.name, slab.colormap, slab.contrast_limits, slab.gamma = "nuclei", "#123456", (9, 99), 0.5
    assert specimen.unsaved == [fusion]
    save(fusion, tmp_path / "a.ome.tif")
    specimen.layers[0].colormap = "cyan"
    assert (specimen.unsaved, specimen.at_risk) == ([fusion], [])
    specimen.annotations["teaching"].paint((2, 40, 40), 1)
    assert specimen.at_risk == [fusion]
    save(fusion, tmp_path / "a.ome.tif")
    assert specimen.unsaved == []
    equal(ff.read_stack(tmp_path / "a.ome.tif"), [layer.data for layer in fusion.layers("slab")])

    other = ViewerModel()
    again = reopen(session_of(other)[0], SavedResult.find(tmp_path / "a.ome.tif"))
    assert numbers(again) == numbers(fusion)
    assert ff.measure(again.result).regions[0].step == pytest.approx(-10, abs=1)
    assert (again.settings, again.specimen.unsaved) == (fusion.settings, [])
    equal(again.specimen.teaching.labels, labels)
    assert labels.any()
    assert names(other) == names(model)
    for ours, theirs in zip(model.layers, other.layers, strict=True):
        equal(ours.data, theirs.data)
        if hasattr(ours, "gamma"):
            assert (ours.contrast_limits, ours.gamma) == (theirs.contrast_limits, theirs.gamma)
            equal(ours.colormap.colors, theirs.colormap.colors)


def test_a_slab_that_is_hidden_is_not_the_saved_image_but_comes_back(
    model, fuse, session, files, tmp_path
):
    fuse(open_file(session, files["bands"]).layers, thickness=3)
    model.layers["bands slab"].visible = False
    save(fusion := session.result, tmp_path / "a.tif")
    equal(ff.read_stack(tmp_path / "a.tif"), model.layers["bands fused"].data)
    again = reopen(session, SavedResult.find(tmp_path / "a.tif"))
    assert (numbers(again), again.shown_slab()) == (numbers(fusion), None)


def test_channels_keep_their_colours_when_napari_has_opened_the_file(
    model, fuse, session, stack, tmp_path
):
    known = replace(Calibration().with_steps(0.5, 2), channel_colors=("#ff00ff", "#00ff00"))
    data = np.stack([stack, stack // 2], 1)
    ff.write_image(data, tmp_path / "s.tif", axes="ZCYX", calibration=known)
    fuse(model.open(tmp_path / "s.tif", plugin="napari"))
    save(session.result, tmp_path / "a.ome.tif")
    assert ff.read_stack(tmp_path / "a.ome.tif").calibration.channel_colors == known.channel_colors
    again = reopen(session, SavedResult.find(tmp_path / "a.ome.tif"))
    colours = [layer.colormap.map([1.0])[0, :3].tolist() for layer in again.layers("fused")]
    assert colours == [[1, 0, 1], [0, 1, 0]]


@pytest.mark.parametrize("ending", ["crash", "removal"])
def test_unsaved_work_can_be_had_back(model, fuse, session, files, tmp_path, monkeypatch, ending):
    told = []
    monkeypatch.setattr("napari_focus_fusion.widgets.specimen.autosave.show_warning", told.append)
    autosaver = session_of(model)[1]
    fuse(open_file(session, files["bands"]).layers)
    session.result.layers("index")[0].paint((30, 16), 4)
    session.current.drawing = DRAWING
    expected = numbers(session.result)
    if ending == "crash":
        autosaver.catch_up()
        assert Recovery.found() == []  # It is in use.
        autosaver._kept.popitem()[1][0].release()  # As the end of the process does.
    else:
        model.layers.clear()
        assert "bands was not saved" in told[0]

    other = ViewerModel()
    session, autosaver = session_of(other)
    (saved,) = autosaver.found
    again = reopen(session, saved)
    assert (numbers(again), again.specimen.at_risk) == (expected, [again])
    autosaver.give_up([saved])
    save(again, tmp_path / "a.ome.tif")
    autosaver.catch_up()
    assert list(saved.path.parent.iterdir()) == []


def test_a_typed_step_or_the_direction_of_z_alone_is_kept(model, fuse, session, files):
    autosaver, expected = session_of(model)[1], []
    for edit in ("step", "direction"):
        fuse((specimen := open_file(session, files["bands"])).layers)
        assert specimen.at_risk == []
        if edit == "step":
            specimen.calibrate(specimen.calibration.with_steps(z_step=7))
        else:
            specimen.drawing = ff.Drawing(z_down=True)
        expected.append(numbers(session.result))
    autosaver.flush()
    other, autosaver = session_of(_kept := ViewerModel())
    found = [numbers(reopen(other, saved)) for saved in autosaver.found]
    assert found in (expected, expected[::-1])
    assert all(each.at_risk for each in other.specimens)


def test_a_drawing_on_a_stack_that_is_not_fused_outlasts_the_next_stack(model, session, stack):
    model.add_image(stack, name="a")
    session.current.drawing = DRAWING
    model.add_image(stack[:, :50], name="b")
    assert [(each.name, each.marks_unsaved) for each in session.specimens] == [
        ("a", True),
        ("b", False),
    ]


def test_marks_of_the_first_version_open_and_damaged_ones_are_named(tmp_path):
    marks = read_marks(kept := Path(__file__).with_name("marks-v1.npz"))
    assert (marks.drawing, marks.teaching_at) == (DRAWING, {"T": 1})
    assert marks.sizes == {"T": 2, "Y": 2, "X": 2}
    assert marks.request == {"paths": ["cells.tif"], "z_step": 7}
    equal(marks.teaching, [[[0, 1], [2, 0]]])
    (tmp_path / "marks.npz").write_bytes(kept.read_bytes()[:300])
    with pytest.raises(ff.FusionError, match=r"marks\.npz is damaged"):
        read_marks(tmp_path / "marks.npz")


def test_clearing_the_layers_after_saving_leaves_nothing_to_recover(
    model, fuse, session, files, tmp_path
):
    layers = open_file(session, files["bands"]).layers
    for blend in ("select", "smooth"):
        fuse(layers, blend=blend)
    session.current.drawing = DRAWING
    save(session.result, tmp_path / "a.tif")
    model.layers.clear()
    assert (session.specimens, Recovery.found()) == ([], [])


@pytest.mark.parametrize("seed", range(3))
def test_no_sequence_of_steps_fails_or_changes_another_specimen(
    model, fuse, session, files, tmp_path, seed
):
    random, saved = np.random.default_rng(seed), {}

    def pick(choices):
        return choices[random.integers(len(choices))]

    def retouch():
        fusion = session.result
        plane = int(random.integers(fusion.layout.depth))
        fusion.layers("index")[0].paint(random.integers(30, size=2), plane)

    def measure():
        shifted = DRAWING.shifted(*random.integers(4, size=2))
        session.result.drawing = replace(shifted, threshold=0, z_down=bool(random.integers(2)))
        known = session.current.calibration
        session.current.calibrate(known.with_steps(z_step=int(random.integers(1, 9))))

    def save_it():
        save(session.result, path := tmp_path / f"{len(saved)}.ome.tif")
        saved[path] = numbers(session.result)

    def reopen_one():
        path = pick(list(saved))
        assert numbers(reopen(session, SavedResult.find(path))) == saved[path]

    settings = [{}, {"blend": "smooth"}, {"thickness": 2}]
    steps = {
        "open": (
            lambda: len(session.specimens) < 4,
            lambda: open_file(session, pick([*files.values()])),
        ),
        "fuse": (lambda: session.current, lambda: fuse(session.current.layers, **pick(settings))),
        "retouch": (lambda: session.result, retouch),
        "measure": (lambda: session.result, measure),
        "save": (lambda: session.result, save_it),
        "switch": (lambda: session.specimens, lambda: session.switch(pick(session.specimens))),
        "close": (lambda: len(session.specimens) > 1, lambda: session.close(session.current)),
        "reopen": (lambda: saved, reopen_one),
    }
    known, done = {}, set()
    while len(done) < len(steps) or random.random() > 0.1:
        name = pick([name for name, (possible, _) in steps.items() if possible()])
        steps[name][1]()
        session.catch_up()
        done.add(name)
        for fusion in session.results:
            now = numbers(fusion), [np.asarray(x.data).tobytes() for x in fusion.roles]
            edited = fusion.specimen is session.current and name in ("retouch", "measure")
            assert edited or known.get(fusion, now) == now, name
            known[fusion] = now
        assert list(model.layers) == session.own_layers(session.current)
