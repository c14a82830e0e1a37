import dask.array as da
import numpy as np
import pytest
from scipy import ndimage

import napari_focus_fusion as ff
from napari_focus_fusion.core.stack.calibration import Calibration

REDUCE = {"max": np.ma.max, "min": np.ma.min, "mean": np.ma.mean, "sum": np.ma.sum}
RNG = np.random.default_rng(0)
STACK = RNG.uniform(0, 100, (9, 2, 20, 30)).astype(np.float32)
HEIGHT = (RNG.integers(0, 128, (20, 30)) / 16).astype(np.float32)
RAMP = np.arange(0, 100, 10, np.uint8)[:, None, None].repeat(2, 1).repeat(2, 2)


def samples(stack, height, thickness):
    """The slab of a ZYX stack, by scipy. It is NaN beyond the stack."""
    steps = np.arange(thickness) - (thickness - 1) / 2
    places = np.broadcast_arrays(height + steps[:, None, None], *np.indices(height.shape))
    return ndimage.map_coordinates(stack, places, order=1, cval=np.nan)


@pytest.mark.parametrize("thickness", [1, 4, 25])
@pytest.mark.parametrize("reduce", [*REDUCE, "none"])
def test_a_slab_is_centred_on_each_channels_offset(thickness, reduce):
    offsets = (-1.25, 2)
    slab = np.stack([samples(STACK[:, c], HEIGHT + offsets[c], thickness) for c in (0, 1)], 1)
    found = ff.project(STACK, HEIGHT, "ZCYX", thickness, offsets, reduce)
    expected = slab if reduce == "none" else REDUCE[reduce](np.ma.masked_invalid(slab), axis=0)
    np.testing.assert_allclose(found, np.ma.filled(expected, np.nan), atol=2e-3)
    assert found.axes == ("ZCYX" if reduce == "none" else "CYX")


def test_integers_stay_integers_but_a_sum_does_not_overflow():
    height = np.full((2, 2), 7.26)
    assert ff.project(RAMP, height).dtype == np.uint8
    assert ff.project(RAMP, height)[0, 0] == 73
    assert ff.project(RAMP, np.full((2, 2), 7), thickness=5, reduce="sum")[0, 0] == 350


def test_missing_samples_and_excluded_planes_are_passed_over():
    stack, height = RAMP.astype(float), np.full((2, 2), 4)
    stack[5, 0], stack[:, 0, 1] = np.nan, np.nan
    found = ff.project(stack, height, thickness=3, reduce="mean")
    np.testing.assert_array_equal(found, [[35, np.nan], [40, 40]])
    stack[4:6] = 1000
    found = ff.project(stack, height + 0.5, thickness=2, reduce="none", exclude=[4, 5])
    np.testing.assert_allclose(found[:, 1, 1], [40, 50], rtol=1e-6)


def test_a_slab_beyond_the_stack_invents_no_samples():
    height = np.full((2, 2), 9)
    assert ff.project(RAMP, height, thickness=5, reduce="mean")[0, 0] == 80
    assert ff.project(RAMP, height, thickness=3, reduce="none")[:, 0, 0].tolist() == [80, 90, 0]
    assert np.isnan(ff.project(RAMP.astype(float), height, offset=1)).all()


def stored(folder, pixels, positions):
    known = Calibration().with_steps(1, 2).with_z_positions(positions)
    ff.write_image(pixels, folder / "stack.ome.tif", axes="ZYX", calibration=known)
    return ff.read_stack(folder / "stack.ome.tif")


@pytest.mark.parametrize("sign", [1, -1])
def test_a_slab_is_evenly_spaced_in_z_where_the_planes_are_not(tmp_path, sign):
    z = np.array([0, 2, 4, 10, 12, 12.5, 13, 15, 17], np.float32)
    stack = stored(tmp_path, z[:, None, None].repeat(2, 1).repeat(2, 2), 100 + sign * z)
    found = ff.project(stack, np.full((2, 2), 2.5), thickness=7, reduce="none", exclude=[3])
    np.testing.assert_allclose(found[:, 0, 0], [1, 3, 5, 7, 9, 11, 13], atol=1e-5)
    assert found.calibration.scale["Z"] == 2


@pytest.mark.parametrize("held", [np.ma.asarray, da.from_array])
def test_a_masked_height_keeps_its_mask(held):
    height = np.ma.masked_invalid(np.where(HEIGHT > 6, np.nan, HEIGHT))
    lazy = held is da.from_array
    found = ff.project(da.from_array(STACK) if lazy else STACK, held(height), "ZCYX", 3)
    assert found.axes == "CYX"
    found = found.compute() if lazy else found
    np.testing.assert_array_equal(found.mask, [HEIGHT > 6] * 2)
    expected = np.where(HEIGHT > 6, np.nan, ff.project(STACK, HEIGHT, "ZCYX", 3))
    np.testing.assert_array_equal(found.data, expected)


def test_a_height_file_in_micrometres_is_converted_or_refused(scene, tmp_path):
    pixels = scene("tissue").stack[..., 1]
    stack = stored(tmp_path, pixels, 8 - np.cumsum(np.resize([0.5, 0.5, 0.9], len(pixels))))
    result = ff.fuse(stack)
    ff.write_result(result, None, height_map=tmp_path / "height.tif")
    file, expected = ff.read_stack(tmp_path / "height.tif"), ff.project(stack, result.height)
    for height in (file, file.data):
        np.testing.assert_allclose(ff.project(stack, height), expected, rtol=1e-3, atol=1)
    with pytest.raises(ff.FusionError, match="other Z positions"):
        ff.project(ff.read_stack(tmp_path / "stack.ome.tif", z_step=3), file)


@pytest.mark.parametrize("reduce", ["mean", "none"])
def test_lazy_input_in_any_order_of_axes_gives_the_same(reduce):
    stack = np.random.default_rng(1).integers(0, 255, (2, 5, 2, 140, 150, 3), np.uint8)
    height = np.random.default_rng(2).uniform(0, 4, (2, 140, 150))
    plain = ff.project(stack, height, "TZCYXS", 3, [0, 1], reduce)
    shuffled = da.from_array(np.einsum("TZCYXS->XCTSZY", stack), 60)
    lazy = ff.project(
        shuffled, da.from_array(height.transpose(2, 0, 1)), "XCTSZY", 3, [0, 1], reduce
    )
    assert isinstance(lazy, da.Array)
    np.testing.assert_array_equal(np.einsum(f"{lazy.axes}->{plain.axes}", lazy.compute()), plain)


def test_the_calibration_is_kept(tmp_path):
    known = Calibration({"Z": 2.0, "Y": 0.5, "X": 0.5}, dict.fromkeys("ZYX", "µm"))
    ff.write_image(STACK, tmp_path / "a.ome.tif", axes="ZCYX", calibration=known)
    stack = ff.read_stack(tmp_path / "a.ome.tif")
    for source in (stack, stack.data):
        assert ff.project(source, HEIGHT).calibration.scale == known.scale


@pytest.mark.parametrize("reduce", ["sum", "none"])
def test_fusing_with_a_slab_is_projecting_its_heights(scene, reduce):
    stack, slab = scene("tissue").stack, {"thickness": 3, "offset": 0.5, "reduce": reduce}
    result = ff.fuse(stack, exclude=[2], **slab)
    expected = ff.project(stack, result.height, exclude=[2], **slab)
    np.testing.assert_array_equal(result.image, expected)
    assert (result.axes, result.image.dtype) == (expected.axes, expected.dtype)


@pytest.mark.parametrize(
    ("height", "options", "message"),
    [
        (HEIGHT[1:], {}, "height map has shape"),
        (HEIGHT * np.nan, {}, "no NaN"),
        (HEIGHT + 500, {}, "counted in planes"),
        (HEIGHT, {"offset": [1, 2, 3]}, "3 numbers, but the stack has 2"),
        (HEIGHT, {"offset": []}, "offset must be a number"),
        (HEIGHT, {"thickness": 0}, "thickness must be"),
        (HEIGHT, {"reduce": "median"}, "reduce must be"),
    ],
)
def test_bad_input_is_refused(height, options, message):
    with pytest.raises(ff.FusionError, match=message):
        ff.project(STACK, height, "ZCYX", **options)
