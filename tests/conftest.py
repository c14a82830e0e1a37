import gc
import os
from pathlib import Path
from uuid import uuid4

import pytest

# TBB would hide a crash that numba's fallback layer has with concurrent kernels.
os.environ.setdefault("NUMBA_THREADING_LAYER", "workqueue")
# napari and numba leave so many objects that frequent collecting slows every test.
gc.set_threshold(100_000)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Give the tests that need a window to one worker: two windows would fight over the focus."""
    for item in items:
        if "window" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("window"))


@pytest.fixture(autouse=True)
def _keep_unsaved_work_apart(tmp_path_factory, monkeypatch):
    """No test sees or changes the autosaves of the user who runs it, or those of another test."""
    folder = tmp_path_factory.getbasetemp() / f"state-{uuid4().hex}"
    monkeypatch.setattr("platformdirs.user_state_path", lambda *_, **__: folder)


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public image pairs and real stacks, which is not part of the project."""
    folder = os.environ.get("FOCUS_FUSION_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set FOCUS_FUSION_DATA to the folder of public test data")
    return Path(folder)
