import os
from pathlib import Path

import pytest

# TBB would hide a crash that numba's fallback layer has with concurrent kernels.
os.environ.setdefault("NUMBA_THREADING_LAYER", "workqueue")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public image pairs and real stacks, which is not part of the project."""
    folder = os.environ.get("FOCUS_FUSION_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set FOCUS_FUSION_DATA to the folder of public test data")
    return Path(folder)
