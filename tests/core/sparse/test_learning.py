import dask.array as da
import numpy as np
import pytest
from skimage import data
from threadpoolctl import threadpool_info, threadpool_limits

from napari_focus_fusion import FusionError, train_dictionary
from napari_focus_fusion.core.base.run import Run
from napari_focus_fusion.core.sparse.learning import (
    Moments,
    code_moments,
    random_atoms,
    sample_patches,
    single_threaded_blas,
    update_atoms,
)

PHOTO = data.camera()[100:200, 200:300]


class Lazy:
    """An array with axis letters that counts the pixels read from it."""

    def __init__(self, array, axes):
        self.array, self.axes, self.shape, self.dtype = array, axes, array.shape, array.dtype
        self.read = 0

    def __getitem__(self, key):
        self.read += self.array[key].size
        return self.array[key]


def train(images=PHOTO, **options):
    return train_dictionary(images, **{"atoms": 12, "patches": 600, "rounds": 4, **options})


def sample(images, count=200, min_variance=0):
    with Run(1) as run:
        rng = np.random.default_rng(0)
        return sample_patches(images, count, min_variance=min_variance, rng=rng, run=run)


def test_coding_follows_equations_7_and_8():
    y, d = sample(PHOTO).T.astype(float), random_atoms(80, np.random.default_rng(0))
    x, v, mu = np.zeros((80, 200)), np.zeros((80, 200)), 0.07
    for _ in range(100):
        z = np.linalg.solve(d.T @ d + mu * np.eye(80), d.T @ y + mu * x + v)
        x, old = np.maximum(z - v / mu - 0.04 / mu, 0), x
        if abs(x - old).max() < 0.005 and abs(x - z).max() < 0.005:
            break
        v, mu = v + mu * (x - z), mu * 1.25
    with Run(1) as run:
        moments = code_moments(y.T.astype(np.float32), d, 0.04, run)
    np.testing.assert_allclose(moments.codes, x @ x.T, atol=1e-3)
    np.testing.assert_allclose(moments.data, y @ x.T, atol=1e-3)


def test_the_atom_update_follows_equation_12():
    rng = np.random.default_rng(0)
    y, d, x = rng.random((64, 50)), random_atoms(6, rng), rng.random((6, 50)) ** 4
    with Run(1) as run:
        updated = update_atoms(d, Moments(x @ x.T, y @ x.T), 0.1, run)
    for m in range(6):
        others = np.delete(d, m, axis=1)
        residual = y - others @ np.delete(x, m, axis=0)
        system = x[m] @ x[m] * np.eye(64) + 2 * 0.1 * others @ others.T
        d[:, m] = np.maximum(np.linalg.solve(system, residual @ x[m]), 0)
    np.testing.assert_allclose(updated, d, atol=1e-10)


def test_training_lowers_the_error_removes_dead_atoms_and_records_each_round():
    seen = []
    dictionary = train(atoms=128, lambda1=0.4, rounds=20, on_round=seen.append)
    assert tuple(seen) == dictionary.history
    assert seen[-1].error < seen[0].error / 2
    assert seen[-1].atoms == dictionary.atoms.shape[1] < 128
    assert dictionary.atoms.any(axis=0).all()
    assert dictionary.parameters["lambda1"] == 0.4


def test_training_stops_on_a_plateau():
    assert 20 < len(train(atoms=1, rounds=1000).history) < 200


def test_the_seed_alone_fixes_the_result():
    assert train(workers=1) == train(workers=3) != train(seed=1)


@pytest.mark.parametrize(
    "image",
    [
        PHOTO.astype(np.uint16) * 16 + 100,
        PHOTO.astype(np.int16) - 300,
        PHOTO / 2**20 - 1,
        np.dstack([PHOTO] * 3),
        np.dstack([PHOTO] * 3 + [PHOTO.T]),
        Lazy(np.stack([PHOTO] * 3), "SYX"),
        PHOTO[None, None],
        [PHOTO],
        da.from_array(PHOTO, chunks=32),
    ],
    ids=["12-in-16", "signed", "dim", "rgb", "rgba", "planar", "stack", "list", "dask"],
)
def test_one_picture_gives_the_same_patches_however_it_is_stored(image):
    np.testing.assert_allclose(sample(image), sample(PHOTO), atol=1e-6)


def test_patches_come_from_the_sharp_plane_and_avoid_missing_values():
    rng = np.random.default_rng(0)
    stack = rng.random((3, 40, 40)) / 100
    stack[1] = rng.integers(0, 2, (40, 40))
    stack[1, :5], stack[1, -1] = np.nan, np.inf
    assert set(np.unique(sample(stack))) == {0, 1}


def test_a_hot_pixel_does_not_set_the_scale():
    dim = PHOTO.astype(np.uint16)
    dim[50, 50] = 65535
    assert np.median(sample(dim, 2000).max(axis=1)) > 0.5


def test_the_papers_variance_threshold_is_an_option():
    kept = sample(PHOTO, 5000, min_variance=0.05)
    assert kept.var(axis=1).min() >= 0.05 > sample(PHOTO, 5000).var(axis=1).min()


def test_a_long_stack_is_not_read_whole():
    stack = Lazy(np.broadcast_to(PHOTO, (1000, 1000, 100, 100)), "TZYX")
    assert len(sample(stack)) == 200
    assert stack.read <= 64 * PHOTO.size


def test_raising_from_progress_cancels():
    def progress(done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    seen = []
    with pytest.raises(KeyboardInterrupt):
        train(rounds=10, progress=progress, on_round=seen.append)
    assert 0 < len(seen) < 10


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        ([], {}, "needs an image"),
        ("photo.png", {}, "as arrays"),
        ([PHOTO, "photo.png"], {}, "image 1 is a str"),
        (PHOTO[:5], {}, "at least 8"),
        (PHOTO[0], {}, "rows and columns"),
        (PHOTO + 1j, {}, "real numbers"),
        (PHOTO * 0, {}, "flat"),
        (PHOTO, {"min_variance": 0.25}, "Lower min_variance"),
        (PHOTO, {"lambda1": 1000}, "No atom is left"),
        (PHOTO, {"atoms": 10**6}, "atoms must be"),
        (PHOTO, {"patches": 0}, "patches must be"),
    ],
)
def test_bad_input_is_refused_with_the_fix(images, options, message):
    with pytest.raises(FusionError, match=message):
        train(images, **options)


def test_blas_is_released_only_when_the_last_user_leaves():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    if not threads():
        pytest.skip("this BLAS has no thread control")
    with threadpool_limits(2, user_api="blas"):
        before = threads()
        first, second = single_threaded_blas(), single_threaded_blas()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert threads() == {1}
        second.__exit__(None, None, None)
        assert threads() == before
