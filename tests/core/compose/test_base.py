import dask.array as da
import numpy as np

import napari_focus_fusion as ff
from napari_focus_fusion.core import settings
from napari_focus_fusion.core.compose.base import Blend


class ShiftedHeight(Blend):
    """Shows the height of three columns further left, plus a constant of the stack."""

    margin = 3

    def prepare(self, stack, planes, run):
        return len(planes)

    def compose(self, stack, constants, selection, run):
        shifted = np.pad(selection.height, ((0, 0), (3, 0)))[:, :-3]
        return (shifted + constants)[..., None, None], selection.index


def test_a_blend_gets_its_constants_and_the_decision_within_its_margin(bands, monkeypatch):
    monkeypatch.setattr(settings, "blend_named", lambda _: ShiftedHeight())
    lazy = ff.fuse(da.from_array(bands(shape=(48, 256))[0].astype(np.float32), 64))
    image, height = da.compute(lazy.image, lazy.height)
    assert lazy.image.numblocks == (1, 2)
    np.testing.assert_array_equal(image[:, 3:], height[:, :-3] + 3)
