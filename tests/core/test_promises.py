"""The promises of docs/api.md, on random input."""

import json

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import napari_focus_fusion as ff
from napari_focus_fusion.core.settings import FusionSettings
from napari_focus_fusion.core.stack.calibration import Calibration

pytestmark = pytest.mark.filterwarnings("ignore::napari_focus_fusion.FusionWarning")
quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)
methods = st.sampled_from(
    ["cnnsr", "cnnsr-paper", ff.NDCNP(iterations=20), ff.NDCNP(iterations=20, pairwise=True)]
)
DTYPES = ["uint8", "int8", "uint16", "int16", "uint32", "int64", "float16", "float32", "float64"]


@st.composite
def stacks(draw, longest=60, shortest=1):
    """Values from 0 to 100, with sharp and blurred places in each plane."""
    sides = st.integers(shortest, longest)
    shape = (draw(st.integers(2, 6)), draw(sides), draw(sides))
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    sharp = rng.uniform(10, 90, shape[1:])
    share = np.clip(ndimage.gaussian_filter(rng.normal(size=shape), (0, 9, 9)) * 30, 0, 1)
    stack = share * sharp + (1 - share) * ndimage.gaussian_filter(sharp, 2)
    return (stack + rng.uniform(-8, 8, shape) * draw(st.sampled_from([0, 0.2, 1]))).round()


def assert_same(first, second):
    for name in ("image", "index_map", "height", "confidence", "transforms"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name), err_msg=name)


@quick
@given(stacks(), st.sampled_from(DTYPES), methods)
def test_every_pixel_is_the_one_that_the_map_names_and_the_input_is_untouched(
    values, dtype, method
):
    stack = values.astype(dtype)
    result = ff.fuse(stack, axes="ZYX", method=method)
    assert result.image.tobytes() == np.take_along_axis(stack, result.index_map[None], 0).tobytes()
    np.testing.assert_array_equal(ff.compose(stack, result.index_map, axes="ZYX"), result.image)
    np.testing.assert_array_equal(stack, values)
    assert 0 <= result.confidence.min() <= result.confidence.max() <= 1
    assert 0 <= result.height.min() <= result.height.max() <= len(stack) - 1


@quick
@given(stacks(), st.integers(1, 300), st.integers(-30_000, 2_000), methods)
def test_decisions_do_not_depend_on_scale_or_offset(values, gain, offset, method):
    plain = ff.fuse(values.astype(np.uint8), axes="ZYX", method=method)
    scaled = ff.fuse((values * gain + offset).astype(np.int16), axes="ZYX", method=method)
    np.testing.assert_array_equal(scaled.index_map, plain.index_map)
    np.testing.assert_array_equal(scaled.height, plain.height)


@settings(quick, max_examples=12)
@given(
    stacks(longest=420, shortest=130),
    st.tuples(st.integers(1, 6), st.integers(40, 200), st.integers(40, 200)),
    methods,
    st.sampled_from(["select", "smooth", "layers"]),
)
def test_results_do_not_depend_on_workers_or_chunks(values, chunks, method, blend):
    stack = values.astype(np.uint8)
    stack.flags.writeable = False
    options = {"method": method, "blend": blend}
    alone = ff.fuse(stack, workers=1, **options)
    assert_same(ff.fuse(stack, workers=5, **options), alone)
    lazy = ff.fuse(da.from_array(stack, chunks), **options)
    names = ("image", "index_map", "height", "confidence")
    for name, computed in zip(names, da.compute(*(getattr(lazy, n) for n in names)), strict=True):
        np.testing.assert_array_equal(computed, getattr(alone, name), err_msg=name)


@quick
@given(st.permutations("TZCYXS"), st.sampled_from([None, 1, "each"]), st.booleans())
def test_the_order_of_axes_changes_nothing(order, focus_channel, lazy):
    stack = np.random.default_rng(0).integers(0, 255, (2, 3, 2, 18, 21, 3), np.uint8)
    plain = ff.fuse(stack, axes="TZCYXS", focus_channel=focus_channel)
    axes = "".join(order)
    shuffled = np.einsum(f"TZCYXS->{axes}", stack)
    shuffled = da.from_array(shuffled, 9) if lazy else shuffled
    result = ff.fuse(shuffled, axes=axes, focus_channel=focus_channel)
    image = np.einsum(f"{plain.axes}->{axes.replace('Z', '')}", plain.image)
    np.testing.assert_array_equal(result.image, image)
    index_map = np.einsum(f"{plain.map_axes}->{result.map_axes}", plain.index_map)
    np.testing.assert_array_equal(result.index_map, index_map)
    np.testing.assert_array_equal(ff.compose(shuffled, result.index_map, axes=axes), image)
    assert result.transforms.shape == (2, 3, 3, 3)


def test_provenance_is_enough_to_repeat_a_result(scene):
    stack = scene("tissue").stack
    own = ff.Dictionary(ff.Dictionary.bundled().atoms[:, ::2])
    method = ff.CNNSR(dictionary=own, alpha2=np.float32(1e-3), iterations=np.int64(4))
    first = ff.fuse(stack, method=method, blend="smooth", exclude=[3], prefer="near")
    record = json.loads(json.dumps(first.provenance))
    assert record["dictionary_hash"] == own.hash
    options = FusionSettings.from_dict(record).keywords()
    assert_same(ff.fuse(stack, axes=record["axes"], **options), first)


def test_calibration_reaches_the_result(bands):
    class Calibrated(np.ndarray):
        axes = "YZX"
        calibration = Calibration(scale={"Z": 2.0}, units={"Z": "µm"})

    result = ff.fuse(bands()[0].transpose(1, 0, 2).view(Calibrated))
    assert (result.axes, result.calibration) == ("YX", Calibrated.calibration)
