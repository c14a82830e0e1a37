import numpy as np
import pytest

from napari_focus_fusion.core.base.window import Window
from napari_focus_fusion.core.stack.warp import warp_window

SHAPE = (200, 300)
WHOLE = Window.whole(SHAPE)
TURN = np.array([[1.02, -0.03, 2.4], [0.03, 1.02, -7.7], [0, 0, 1]])


def warp(plane, transform=TURN, window=WHOLE, **options):
    reads = []

    def read(part):
        reads.append(part)
        assert part == part.grown(0, SHAPE)
        return plane[part.slices]

    warped = warp_window(read, transform, window, SHAPE, **options)
    assert len(reads) == 1
    return warped


def shift(down, across):
    return np.array([[1, 0, down], [0, 1, across], [0, 0, 1]], float)


def wave(y, x):
    return 60 + 50 * np.sin(y / 3) * np.cos(x / 4)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "i4", "u8", "f2", "f4", "f8"])
@pytest.mark.parametrize("channels", [(), (1,), (3,), (5,)])
def test_a_wave_lands_where_the_transform_says(dtype, channels):
    plane = np.multiply.outer(wave(*np.indices(SHAPE)), np.ones(channels)).round().astype(dtype)
    pixels, valid = warp(plane)
    y, x, _ = np.tensordot(np.linalg.inv(TURN), [*np.indices(SHAPE), np.ones(SHAPE)], 1)
    assert (pixels.dtype, pixels.shape) == (plane.dtype, plane.shape)
    assert np.array_equal(valid, (abs(y - 99.5) <= 100) & (abs(x - 149.5) <= 150))
    inner = (abs(y - 99.5) < 97) & (abs(x - 149.5) < 147)
    assert np.abs(pixels[inner].T - wave(y, x)[inner]).max() < 2.5


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4"])
def test_a_pixel_has_the_same_bits_in_every_window(dtype):
    plane = (np.random.default_rng(0).random((*SHAPE, 3)) * 255).astype(dtype)
    whole, whole_valid = warp(plane)
    for tile in WHOLE.tiles(77):
        pixels, valid = warp(plane, window=tile)
        assert np.array_equal(pixels, whole[tile.slices])
        assert np.all(whole_valid[tile.slices] == (True if valid is None else valid))
    needed = np.zeros(SHAPE, bool)
    needed[130:140, 250:] = True
    assert np.array_equal(warp(plane, needed=needed)[0][needed], whole[needed])


@pytest.mark.parametrize("degrees", [10, 44, 90, 180, 250])
@pytest.mark.parametrize("zoom", [0.5, 1.7, -1])
def test_any_turn_zoom_or_mirror_is_followed_alike_in_every_window(degrees, zoom):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    linear = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) @ np.diag([abs(zoom), zoom, 1])
    transform = shift(100.3, 150) @ linear @ shift(-100, -150)
    plane = wave(*np.indices(SHAPE)).astype(np.float32)
    pixels = warp(plane, transform)[0]
    y, x, _ = np.tensordot(np.linalg.inv(transform), [*np.indices(SHAPE), np.ones(SHAPE)], 1)
    inner = (abs(y - 99.5) < 95) & (abs(x - 149.5) < 145)
    assert np.abs(pixels - wave(y, x))[inner].max() < 2.5
    for tile in WHOLE.tiles(77):
        assert np.array_equal(warp(plane, transform, tile)[0], pixels[tile.slices])


def test_whole_pixel_shifts_copy_exactly():
    plane = np.random.default_rng(0).integers(0, 2**63, SHAPE)
    pixels, valid = warp(plane, np.eye(3))
    assert valid is None
    assert np.array_equal(pixels, plane)
    pixels, valid = warp(plane, shift(3, -5))
    assert np.array_equal(pixels[valid], plane[:-3, 5:].ravel())


@pytest.mark.parametrize("distance", [1000, -1000.5])
def test_a_plane_that_left_the_window_is_nowhere_valid(distance):
    assert not warp(np.ones(SHAPE), shift(0, distance))[1].any()


@pytest.mark.parametrize("dtype", ["u1", "i2", "i8", "u8"])
def test_overshoot_is_clipped_not_wrapped(dtype):
    limits = np.iinfo(dtype)
    plane = np.full(SHAPE, limits.min, dtype)
    plane[:, 150:] = limits.max
    row = warp(plane, shift(0, 0.5))[0][0]
    assert (row[:150] < limits.max // 100).all()
    assert (row[151:] > limits.max * 0.99).all()


def test_nan_spreads_only_to_its_neighbours():
    plane = np.ones(SHAPE, np.float32)
    plane[100, 100] = np.nan
    assert 1 <= np.isnan(warp(plane)[0]).sum() <= 25
