from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage

import napari_focus_fusion as ff
from napari_focus_fusion.core.base.errors import gathered_warnings, warn


@pytest.fixture
def series(bands):
    """Two time points, of which the second is sharpest in its first plane."""
    good = bands(depth=5)[0]
    cut_off = [ndimage.gaussian_filter(bands(depth=1)[0][0], z) for z in range(5)]
    return np.stack([good, cut_off])


def test_a_result_carries_its_warnings_whether_lazy_or_not(series):
    with pytest.warns(ff.FusionWarning, match="first plane"):
        (found,) = ff.fuse(series, axes="TZYX").warnings
    assert str(found).endswith("This concerns T=1.")
    with pytest.warns(ff.FusionWarning, match="first plane"):
        (lazy,) = ff.fuse(da.from_array(series), axes="TZYX").warnings.compute()
    assert lazy.parts == found.parts


def test_writing_a_lazy_result_warns_once_on_the_calling_thread(series, tmp_path):
    with gathered_warnings() as found:
        ff.write_result(ff.fuse(da.from_array(series), axes="TZYX"), tmp_path / "a.tif")
    assert ["T=1" in str(warning) for warning in found] == [True]


def test_gathering_leaves_other_threads_alone():
    with gathered_warnings() as found, pytest.warns(match="theirs"), ThreadPoolExecutor() as pool:
        pool.submit(warn, ff.FusionWarning("theirs")).result()
    assert not found
