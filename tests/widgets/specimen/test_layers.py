"""How layers show a result. None of this needs a window."""

import numpy as np
import pytest
import tifffile

import napari_focus_fusion as ff

equal = np.testing.assert_array_equal


def test_a_multiscale_layer_is_fused_at_full_resolution(model, fuse, stack):
    fuse(model.add_image([stack, stack[:, ::2, ::2]], multiscale=True, name="stack"))
    equal(model.layers["stack fused"].data, ff.fuse(stack).image)


def test_separate_colour_layers_are_planes_in_the_order_of_their_numbers(
    model, fuse, session, stack
):
    planes = np.stack([stack, stack // 2, stack // 3], -1)
    for z in (2, 3, 4, 0, 1):  # As text, 10 comes before 8.
        model.add_image(planes[z], name=f"slide_{z + 8}", rgb=True)
    fuse(session.current.layers)
    assert model.layers["slide fused"].rgb
    equal(model.layers["slide fused"].data, ff.fuse(planes).image)


def test_a_series_stays_on_the_time_slider_at_every_z(model, fuse, make_stack):
    series = np.stack([make_stack(seed)[0] for seed in range(3)])
    fuse(model.add_image(series, name="stack", axis_labels=list("tzyx"), scale=(5, 2, 1, 1)))
    fused, expected = model.layers["stack fused"], ff.fuse(series, axes="TZYX").image
    for t, z in [(0, 0), (2, 4), (1, 2)]:
        model.dims.current_step = (t, z, 0, 0)
        assert fused.get_value((5 * t, 2 * z, 20, 30), world=True) == expected[t, 20, 30]
    assert model.dims.nsteps[:2] == (3, 5)


def test_annotations_keep_a_bare_layer_in_pixels_but_heights_are_calibrated(
    model, fuse, stack, tmp_path
):
    metadata = {"axes": "ZYX", "spacing": 2.0, "unit": "um"}
    tifffile.imwrite(tmp_path / "s.tif", stack, imagej=True, resolution=(4, 4), metadata=metadata)
    (layer,) = model.open(tmp_path / "s.tif", plugin="napari")
    model.add_points([[1, 5, 5]])
    result = fuse(layer, extras=["height"])
    assert set(layer.scale) == set(model.layers["s fused"].scale) == {1}
    equal(model.layers["s height (µm)"].data, 2 * result.height)


def test_a_large_stage_is_computed_beforehand_and_kept_on_disk(model, fuse, stack, monkeypatch):
    monkeypatch.setattr("napari_focus_fusion.widgets.specimen.layers.STAGE_BYTES", 0)
    result = fuse(model.add_image(stack, name="s"), method="ndcnp", extras=["stages"])
    counts = model.layers["s stage: spike counts"].data
    assert isinstance(counts, np.memmap)
    equal(counts, result.stages["spike_counts"])


@pytest.mark.parametrize("extra", ["confidence", "stages"])
def test_extra_maps_stand_beside_the_image_until_the_grid_is_left(model, fuse, stack, extra):
    fuse(model.add_image(stack, name="s"), extras=[extra])
    assert all(layer.visible for layer in model.layers[3:] or [None])
    assert model.canvas.grid.enabled
    model.canvas.grid.enabled = False
    assert [layer.name for layer in model.layers if layer.visible] == ["s", "s fused"]


def test_fuse_layer_refuses_bad_options(model, fuse, stack):
    layer = model.add_image(stack)
    for options, complaint in [
        ({"axes": "ZY"}, "one letter per dimension"),
        ({"axes": "ZYS"}, "needs Y and X"),
        ({"extras": ["depth"]}, "An extra layer must be one of"),
        ({"region": {"Y": range(0, 65)}}, "must end at 64"),
        ({"region": {"Z": range(2)}}, "cannot limit 'Z'"),
        ({"blend": "mix"}, "blend must be"),
    ]:
        with pytest.raises(ff.FusionError, match=complaint):
            fuse(layer, **options)
    assert len(model.layers) == 1


def test_an_array_assigned_to_the_map_is_an_edit(model, fuse, stack):
    fuse(model.add_image(stack))
    fused, index = model.layers[1:]
    index.data = np.full((64, 96), 4)
    equal(fused.data, stack[4])


def test_a_saved_index_map_does_not_open_black(model, fuse, stack, tmp_path):
    result = ff.fuse(stack)
    ff.write_result(result, tmp_path / "a.ome.tif", index_map=tmp_path / "map.ome.tif")
    (layer,) = model.open(tmp_path / "map.ome.tif", plugin="napari-focus-fusion")
    assert layer.contrast_limits == [result.index_map.min(), result.index_map.max()]


def test_a_folder_that_is_dropped_on_the_canvas_can_be_read_by_the_plugin(
    model, fuse, stack, tmp_path
):
    for z, plane in enumerate(stack):
        (tmp_path / "well" / f"ZStep_{z}").mkdir(parents=True)
        tifffile.imwrite(tmp_path / "well" / f"ZStep_{z}" / "image.tif", plane)
    (layer,) = model.open(tmp_path / "well", plugin="napari-focus-fusion")
    np.testing.assert_array_equal(layer.data, stack)
    ff.write_result(fuse(layer), tmp_path / "fused.ome.zarr")
    (again,) = model.open(tmp_path / "fused.ome.zarr", plugin="napari-focus-fusion")
    np.testing.assert_array_equal(again.data, model.layers["well fused"].data)


def test_a_folder_opened_the_usual_way_keeps_its_pixel_size(model, fuse, stack, tmp_path):
    (tmp_path / "planes").mkdir()
    for z, plane in enumerate(stack):
        calibration = {"resolution": (4, 4), "metadata": {"unit": "um"}}
        tifffile.imwrite(tmp_path / "planes" / f"{z}.tif", plane, imagej=True, **calibration)
    fuse(model.open(tmp_path / "planes", plugin="napari"))
    assert tuple(model.layers["planes fused"].scale) == (0.25, 0.25)


def test_planes_that_the_user_has_registered_are_fused_where_they_lie(model, fuse, make_stack):
    stack, truth = make_stack()
    starts = [0, 5, 2, 7, 3]
    planes = [
        model.add_image(plane[:, x : x + 88], translate=(0, 2 * x), scale=(2, 2), name=f"p {z}")
        for z, (plane, x) in enumerate(zip(stack, starts, strict=True))
    ]
    result = fuse(planes, align="none")
    equal(result.transforms[:, 1, 2], starts)
    assert (result.image[:, 8:] == truth[:, 8:88]).mean() > 0.9

    planes[1].translate = (0, 400)
    with pytest.raises(ff.FusionError, match="lie beside the first"):
        fuse(planes)


def test_a_calibration_keeps_planes_registered(model, fuse, session, stack):
    planes = [model.add_image(plane, translate=(0, z)) for z, plane in enumerate(stack)]
    specimen = session.current
    specimen.calibrate(specimen.calibration.with_steps(pixel_size=0.5))
    assert [layer.translate[1] for layer in planes] == [0, 0.5, 1, 1.5, 2]


def test_a_preview_of_a_whole_pyramid_reads_a_coarse_level(model, session, stack, monkeypatch):
    from napari_focus_fusion.widgets.specimen import view
    from napari_focus_fusion.widgets.specimen.layers import carry_out
    from napari_focus_fusion.widgets.specimen.specimen import Request

    monkeypatch.setattr(view, "_PREVIEW_PIXELS", stack[0].size)
    finest = np.zeros((5, 257, 387), np.uint8)
    levels = [finest, finest[:, ::2, ::2], stack]
    model.add_image(levels, multiscale=True, name="s", scale=(3, 2, 2), units="um")
    specimen = session.current
    region = view.coarsened(specimen, {"Y": range(256), "X": range(384)})
    session.show(
        carry_out(Request(specimen, ff.FusionSettings(), region, trial="preview"), (), None)
    )
    preview = model.layers["s preview"]
    equal(preview.data, ff.fuse(stack).image)
    assert (*preview.scale, *preview.translate) == (8, 8, 3, 3)
    assert session.result.result.calibration.steps()["pixel_size"] == 8
    assert view.coarsened(specimen, {"Y": range(60), "X": range(90)})["X"] == range(90)


def test_large_aligned_planes_are_made_beforehand_and_kept_on_disk(
    model, fuse, session, stack, monkeypatch
):
    from napari_focus_fusion.widgets.specimen import layers

    monkeypatch.setattr(layers, "LOADED_BYTES", 0)
    fuse(model.add_image(stack))
    (spec,) = layers.aligned_specs(session.result, None)
    assert isinstance(spec.data, np.memmap)
    equal(spec.data, stack)


def test_strokes_stay_when_the_blend_changes(model, fuse, session, stack):
    layer = model.add_image(stack, name="s")
    fuse(layer)
    model.layers["s index map"].paint((30, 16), 4)
    smooth = fuse(layer, blend="smooth")
    index = model.layers["smooth: s index map"].data
    assert index[30, 16] == 4
    equal(smooth.image, ff.compose(stack, index, blend="smooth"))
    assert session.current.at_risk == [session.result]


def test_a_slab_follows_strokes(model, fuse, stack):
    fuse(model.add_image(stack, name="s"), offset=-1)
    assert (model.layers["s slab"].data[30, 14:19] != stack[3, 30, 14:19]).any()
    model.layers["s index map"].paint((30, 16), 4)
    equal(model.layers["s slab"].data[30, 14:19], stack[3, 30, 14:19])


def test_the_result_in_hand_is_the_one_that_can_be_seen(model, fuse, session, stack):
    layer = model.add_image(stack, name="s")
    fuse(layer)
    fuse(layer, thickness=3)
    first, second = session.results
    assert second.shown_slab().thickness == 3
    second.layers("slab")[0].visible = False
    session.catch_up()
    assert (session.result, second.shown_slab()) == (second, None)
    second.layers("fused")[0].visible = False
    session.catch_up()
    assert session.result is first
