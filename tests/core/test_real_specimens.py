"""Real optics, which make fringes and rings. The limits are set by other stackers' pictures."""

import numpy as np
import pytest
import tifffile

import napari_focus_fusion as ff

pytestmark = pytest.mark.filterwarnings("ignore::napari_focus_fusion.FusionWarning")


@pytest.mark.parametrize("blend", ["select", "smooth", "layers"])
@pytest.mark.parametrize(
    ("name", "psnr", "detail"), [("blood", 26.6, 0.935), ("blood_tilted", 31.6, 0.95)]
)
def test_blood_cells_get_no_crescents_or_dots(blend, name, psnr, detail, data_dir, rms):
    stack, truth = (
        tifffile.imread(data_dir / "real" / f"{name}{end}.tif") for end in ("", "_truth")
    )
    image = ff.fuse(stack, blend=blend).image
    scores = ff.evaluate(stack, image, metrics=["false_edges", "detail_kept"])
    assert 20 * np.log10(255 / rms(image, truth)) > psnr
    assert scores["false_edges"] <= (2 if blend == "select" else 0.3)
    assert scores["detail_kept"] >= detail


def test_confident_heights_of_tilted_blood_are_right(data_dir):
    stack, height = (
        tifffile.imread(data_dir / "real" / f"blood_tilted{end}.tif") for end in ("", "_height")
    )
    result = ff.fuse(stack)
    sure = result.confidence >= 0.5
    assert sure.mean() >= 0.4
    assert np.mean(np.abs(result.height - height)[sure] > 1.5) <= 0.03
