"""Tile scans in napari."""

import numpy as np
import pytest

import napari_focus_fusion as ff
from napari_focus_fusion.core.drawing import Drawing, Shape
from napari_focus_fusion.widgets.specimen.reader import get_reader, tile_scan


def test_the_tick_appears_for_a_scan_and_gives_a_mosaic_to_measure_and_save(
    user, viewer, stack, tmp_path
):
    widget = user.fuse(stack)
    assert not widget.settings.stitch.visible
    viewer.open_sample("napari-focus-fusion", "tile_scan")
    user.wait()
    assert widget.settings.stitch.visible
    assert (widget.series.label, viewer.layers.selection.active) == ("Positions", viewer.layers[0])
    user.notifications.clear()  # napari notes the two stacks' units before the first is put away.
    widget.settings.stitch.value = True
    user.press(widget.fuse_button)
    layer, mosaic = viewer.layers["simulated tile scan stitched"], widget.session.result
    assert (layer.multiscale, layer.data.shape[-2:]) == (True, (235, 374))
    assert tuple(layer.scale[-2:]) == (0.5, 0.5)

    mosaic.drawing = Drawing(lines=(Shape(((120.0, 10.0), (120.0, 360.0)), "line"),))
    measure = user.open("Measure")
    user.wait(lambda: measure.found.lines)
    assert np.ptp(measure.found.lines[0].height) == pytest.approx(4.4, abs=0.6)
    assert user.open("Retouch").fusion is user.open("Inspect").fusion is None

    user.will_choose(tmp_path / "mosaic.ome.tif")
    user.press(widget.save_button)
    np.testing.assert_array_equal(ff.read_stack(tmp_path / "mosaic.ome.tif"), mosaic.result.image)
    user.press(widget.close_button)
    user.press(widget.open_buttons[0])
    assert widget.session.result.drawing == mosaic.drawing
    np.testing.assert_array_equal(widget.session.result.result.height, mosaic.result.height)
    assert not user.notifications


def test_a_large_mosaic_lies_on_disk_and_follows_the_calibration(model, session, monkeypatch):
    monkeypatch.setattr("napari_focus_fusion.widgets.specimen.mosaic.STAGE_BYTES", 0)
    ((data, looks, _),) = tile_scan()
    layer = model.add_image(data, **looks)
    mosaic = ff.fuse_layer(layer, viewer=model, stitch=True, extras=["height", "surface", "stages"])
    assert isinstance(mosaic.image, np.memmap)
    heights = model.layers["simulated tile scan height (µm)"]
    rise = np.ptp(np.asarray(heights.data[0]))
    specimen = session.current
    specimen.calibrate(specimen.calibration.with_steps(pixel_size=2, z_step=6))
    assert tuple(model.layers["simulated tile scan stitched"].scale[-2:]) == (2, 2)
    assert np.ptp(np.asarray(heights.data[0])) == pytest.approx(3 * rise)


def test_a_pasted_czi_is_stitched_from_its_tiles(model, data_dir):
    (path,) = (data_dir / "instruments").glob("S3_*.czi")
    with pytest.warns(ff.FusionWarning, match="Left out"):
        layers = [model.add_image(data, **looks) for data, looks, _ in get_reader("")(str(path))]
    with pytest.warns(ff.FusionWarning, match="No overlap"):
        mosaic = ff.fuse_layer(layers, viewer=model, stitch=True, align="none")
    assert (mosaic.axes, len(mosaic.provenance["mosaic"]["positions"])) == ("TCYX", 17)


@pytest.mark.parametrize("name", ["a.ome.tif", "a.ome.zarr"])
def test_a_saved_mosaic_opens_as_a_pyramid(model, tmp_path, name, monkeypatch):
    for sink in ("tiff", "ome_zarr"):
        monkeypatch.setattr(f"napari_focus_fusion.io.sinks.{sink}._LARGEST_TOP_LEVEL", 100)
    ((data, looks, _),) = tile_scan()
    mosaic = ff.fuse_layer(model.add_image(data, **looks), viewer=model, stitch=True)
    ff.write_result(mosaic, tmp_path / name)
    ((data, looks, _),) = get_reader("")(str(tmp_path / name))
    layer = model.add_image(data, **looks)
    assert (layer.multiscale, len(layer.data)) == (True, 3)
    np.testing.assert_array_equal(layer.data[2], mosaic.image[::4, ::4])
