import pickle

import numpy as np
import pytest

import napari_focus_fusion as ff
from napari_focus_fusion.core.base.errors import Setting


@pytest.mark.parametrize("kind", [ff.FusionError, ff.FusionWarning])
def test_advice_survives_the_way_from_a_worker(kind):
    sent = pickle.loads(pickle.dumps(kind("Use ", Setting("align", "affine"), ".")))
    assert type(sent) is kind
    assert sent.args == ("Use align='affine'.",)
    assert sent.settings == {"align": "affine"}


def test_the_suggested_value_mends_the_error():
    stack = np.random.default_rng(0).random((2, 16, 16))
    with pytest.raises(ff.FusionError) as caught:
        ff.fuse(stack, axes="TYX")
    assert ff.fuse(stack, **caught.value.settings).image.shape == (16, 16)
