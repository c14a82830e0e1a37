import numpy as np
import tifffile


def test_the_series_of_a_file_are_listed_and_one_is_chosen(user, stack, tmp_path):
    with tifffile.TiffWriter(tmp_path / "slide.ome.tif") as tiff:
        for name, pixels, size in [("overview", stack[0], 6.5), ("cell", stack, 0.2)]:
            known = {"Name": name, "PhysicalSizeX": size, "PhysicalSizeY": size}
            tiff.write(pixels, metadata={"axes": "ZYX"[-pixels.ndim :], **known})
    tifffile.imwrite(tmp_path / "plain.tif", stack)
    widget = user.open("Open stack")
    widget.path.value = str(tmp_path / "slide.ome.tif")
    user.wait()
    assert widget.series_list.isVisibleTo(widget.native)
    assert widget.series_list.item(1).text() == "1 cell: ZYX 5 × 64 × 96, pixel 0.2 µm"
    widget.series_list.setCurrentRow(1)
    user.press(widget.open_button)
    (layer,) = user.viewer.layers
    assert (layer.name, layer.scale[-1]) == ("slide cell", 0.2)
    np.testing.assert_array_equal(layer.data, stack)

    user.drop(widget, tmp_path / "plain.tif")  # The choice does not outlive its file.
    assert user.viewer.layers[-1].name == "plain"
    assert not widget.series_list.isVisibleTo(widget.native)
