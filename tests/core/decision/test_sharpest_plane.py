import dask.array as da
import numpy as np
import pytest
import tifffile
from scipy import ndimage

import napari_focus_fusion as ff


def defocused(focus, depth=9):
    sharp = np.random.default_rng(0).uniform(50, 200, (96, 96))
    return np.stack([ndimage.gaussian_filter(sharp, abs(z - focus)) for z in range(depth)])


def clear_cells(focus, depth=13):
    """Phase objects under a parallel beam, which show nothing in focus."""
    rng = np.random.default_rng(0)
    cells = ndimage.gaussian_filter((rng.random((128, 128)) < 0.004) * 30.0, 2.5)
    squared = np.add.outer(*[np.fft.fftfreq(128) ** 2] * 2)
    planes = []
    for z in np.arange(depth) - focus:
        wave = np.fft.ifft2(np.fft.fft2(np.exp(1j * cells)) * np.exp(-25j * z * squared))
        planes.append(ndimage.gaussian_filter(np.abs(wave) ** 2, 0.5 + 0.7 * abs(z)))
    return rng.poisson(20_000 * np.array(planes))


def test_the_image_is_the_sharpest_recorded_plane_and_no_relief():
    result = ff.fuse(stack := defocused(6), sheet="plane")
    np.testing.assert_array_equal(result.image, stack[6])
    assert (result.height == 6).all()
    assert not result.confidence.any()


def test_thickness_takes_the_planes_around_it():
    stack = defocused(3)
    image = ff.fuse(da.from_array(stack, 40), sheet="plane", thickness=3, reduce="mean").image
    np.testing.assert_allclose(image, stack[2:5].mean(axis=0), rtol=1e-5)


@pytest.mark.parametrize("focus", [4, 6, 7])
def test_clear_cells_are_in_focus_between_their_planes_of_most_contrast(focus):
    stack = clear_cells(focus)
    assert stack.std(axis=(1, 2)).argmax() != focus
    assert (ff.fuse(stack, sheet="plane").index_map == focus).all()


def test_a_focus_at_the_end_of_the_stack_is_warned_of():
    with pytest.warns(ff.FusionWarning, match="last plane"):
        ff.fuse(defocused(9), sheet="plane")


def test_real_brightfield_cells_get_their_focus(data_dir):
    blood, truth = (tifffile.imread(data_dir / "real" / f"blood{n}.tif") for n in ("", "_truth"))
    np.testing.assert_array_equal(ff.fuse(blood, sheet="plane").image, truth)
    yeast = ff.read_stack(data_dir / "stacks" / "yeast_tzyx.tif")
    assert (ff.fuse(yeast, sheet="plane").index_map == 2).all()


@pytest.mark.filterwarnings("ignore::napari_focus_fusion.FusionWarning")
def test_the_summary_names_each_plane_and_marks_those_at_an_end():
    series = np.stack([defocused(6), defocused(0)])
    options = {"axes": "TZYX", "sheet": "plane"}
    assert ff.fuse(series, **options).summary.endswith("; sharpest planes 6, 0 (at an end)")
    assert ff.fuse(da.from_array(series[:1]), **options).summary.compute().endswith("plane 6")
