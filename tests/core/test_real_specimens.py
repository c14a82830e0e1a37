"""Real optics, with no option set. Each limit is within 1 dB of docs/benchmarks.md."""

import numpy as np
import pytest
import tifffile

import napari_focus_fusion as ff

pytestmark = pytest.mark.filterwarnings("ignore::napari_focus_fusion.FusionWarning")
BLENDS = ("select", "smooth", "layers")


@pytest.fixture
def real(data_dir):
    return lambda name, folder="real": tifffile.imread(data_dir / folder / f"{name}.tif")


@pytest.fixture
def psnr(rms):
    def of(image, truth):
        peak = 255 if image.dtype == np.uint8 else np.ptp(truth)
        return 20 * np.log10(peak / max(rms(image, truth), 1e-3))

    return of


@pytest.mark.parametrize(
    ("folder", "name", "least"),
    [
        ("real", "lettering", (52.7, 52.3, 40.4)),
        ("real", "blood", (31.6, 31.6, 27.4)),
        ("real", "blood_tilted", (34.8, 34.9, 35.5)),
        ("real", "cards", (30.2, 30.2, 30.2)),
        ("simulated", "nuclei", (33.8, 34.7, 35.3)),
        ("simulated", "terraces", (38.7, 39.7, 38.9)),
    ],
)
def test_each_blend_keeps_its_distance_to_the_truth(folder, name, least, real, psnr):
    stack, truth = real(name, folder), real(f"{name}_truth", folder)
    found = [psnr(ff.fuse(stack, blend=blend).image, truth) for blend in BLENDS]
    assert all(np.greater(found, least)), found


@pytest.mark.parametrize("name", ["pseudoscorpion", "damselfly", "blood", "blood_tilted"])
def test_glow_fringes_and_a_changing_ground_make_no_false_edges(name, real):
    stack = real(name)
    assert ff.evaluate(stack, ff.fuse(stack).image, metrics="false_edges")["false_edges"] <= 1


def test_a_flat_smear_takes_no_island_of_fringe_from_a_distant_plane(real):
    """The faint outline of the white cell is darkest three planes from its focus."""
    assert set(np.unique(ff.fuse(real("blood")).index_map[60:])) <= {5, 6}


def test_planes_in_no_order_keep_their_detail(real):
    stack = real("cervix")
    assert ff.evaluate(stack, ff.fuse(stack).image, metrics="detail_kept")["detail_kept"] >= 0.98


@pytest.mark.parametrize("blend", BLENDS)
def test_shuffled_planes_give_as_good_a_picture(blend, real, psnr):
    stack, truth = real("cards"), real("cards_truth")
    shuffled = np.concatenate([stack[::2], stack[1::2]])
    ordered, mixed = (psnr(ff.fuse(each, blend=blend).image, truth) for each in (stack, shuffled))
    assert mixed > ordered - 0.3


def test_a_dim_nucleus_beside_a_bright_one_is_not_given_up_for_its_seam(real):
    height = ff.fuse(real("nuclei", "simulated")).height
    assert np.mean(abs(height[180:205, 182:205] - 2.5) < 1) > 0.9


@pytest.mark.parametrize(("folder", "name"), [("real", "blood_tilted"), ("simulated", "nuclei")])
def test_confident_heights_are_right(folder, name, real):
    result, height = ff.fuse(real(name, folder)), real(f"{name}_height", folder)
    sure = (result.confidence >= 0.5) & np.isfinite(height)
    assert sure.sum() >= 0.4 * np.isfinite(height).sum()
    assert np.mean(np.abs(result.height - height)[sure] > 1.5) <= 0.03


def test_cropping_does_not_change_the_warning_about_the_order(real):
    stack = real("pseudoscorpion")
    plain, cropped = (ff.fuse(stack, crop=crop).warnings for crop in (False, True))
    assert plain
    assert list(map(str, cropped)) == list(map(str, plain))
