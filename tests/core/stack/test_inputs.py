import dask.array as da
import numpy as np
import pytest
import zarr

import napari_focus_fusion as ff
from napari_focus_fusion.core.stack.axes import named_axes


@pytest.mark.parametrize(
    ("names", "shape", "axes"),
    [
        ("y x z", (8, 9, 3), "YXZ"),
        ("time Z channel Y X", (2, 5, 2, 8, 9), "TZCYX"),
        ("z row column", (5, 8, 3), "ZYX"),
        ("z row column band", (5, 8, 9, 3), "ZYXS"),
        ("well t z y x", (2, 2, 5, 8, 9), "PTZYX"),
        ("t y x", (5, 8, 9), None),
    ],
)
def test_names_give_the_axes_if_one_is_z(names, shape, axes):
    assert named_axes(names.split(), shape) == axes


@pytest.mark.parametrize("kind", ["xarray", "lazy xarray", "zarr 3", "zarr 2"])
def test_an_array_is_fused_along_the_dimension_that_it_calls_z(kind, bands):
    stack, _ = bands()
    turned, names = stack.transpose(1, 2, 0), ("y", "x", "Z")
    if "xarray" in kind:
        named = pytest.importorskip("xarray").DataArray(turned, dims=names)
        named = named.chunk() if "lazy" in kind else named
    elif kind == "zarr 3":
        named = zarr.create_array({}, data=turned, dimension_names=names)
    else:
        attributes = {"_ARRAY_DIMENSIONS": names}
        named = zarr.create_array({}, data=turned, zarr_format=2, attributes=attributes)
    np.testing.assert_array_equal(ff.fuse(named).image, ff.fuse(stack).image)


@pytest.mark.parametrize("form", [lambda a: a, list, da.from_array], ids=["array", "list", "dask"])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_masked_pixel_is_missing_like_nan(dtype, form, bands):
    stack = np.ma.array(bands()[0], dtype)
    stack[1, 10:30, 50:70] = np.ma.masked
    expected, result = ff.fuse(stack.astype(np.float32).filled(np.nan)), ff.fuse(form(stack))
    assert (expected.index_map[10:30, 50:70] != 1).all()
    np.testing.assert_array_equal(result.index_map, expected.index_map)
    np.testing.assert_array_equal(
        np.asarray(result.image), expected.image.astype(dtype), strict=True
    )
