import numpy as np
import pytest

import napari_focus_fusion as ff
from napari_focus_fusion.core.engine.inspect import patch_codes
from napari_focus_fusion.core.engine.job import FusionJob
from napari_focus_fusion.core.methods.cnnsr import explanation


@pytest.mark.parametrize("method", ["cnnsr", "cnnsr-paper"])
@pytest.mark.parametrize("pixel", [(20, 20), (44, 149)])
def test_the_code_that_is_shown_is_the_one_that_fusion_measured(bands, method, pixel, monkeypatch):
    monkeypatch.setattr(explanation, "STRONGEST", 4096)
    stack = bands(shape=(45, 150))[0]
    job = FusionJob.of(stack, settings=ff.FusionSettings(method, exclude=[1]))
    codes = patch_codes(job, (), *pixel, near=0)
    activity = ff.fuse(stack, method=method, exclude=[1]).stages["activity"][:, *pixel].compute()
    assert list(codes) == [0, 2]
    for plane, code in codes.items():
        assert np.linalg.norm(code.weights) == pytest.approx(activity[plane], rel=0.01)
        np.testing.assert_allclose(np.tensordot(code.weights, code.atoms, 1), code.rebuilt)
