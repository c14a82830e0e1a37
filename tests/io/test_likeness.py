"""The pixels check what names and headers say."""

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.ndimage import gaussian_filter

import napari_focus_fusion as ff
from napari_focus_fusion.io.batch.discovery import survey


def specimen(seed, depth=8, focus=(2, 5)):
    """A texture whose halves come into focus at two heights."""
    rng = np.random.default_rng(seed)
    texture = gaussian_filter(rng.normal(size=(96, 96)), 1.5) * 150 + 128
    halves = [
        [gaussian_filter(texture, 0.5 * abs(z - height))[:, part] for z in range(depth)]
        for height, part in zip(focus, (slice(48), slice(48, None)), strict=True)
    ]
    return (np.dstack(halves) + rng.normal(0, 1, (depth, 96, 96))).clip(0, 255).astype(np.uint8)


def choices(error):
    return [part.value for part in error.value.parts if not isinstance(part, str)]


def save(folder, planes, form="img_{:03}.png"):
    for number, plane in enumerate(planes):
        Image.fromarray(plane).save(folder / form.format(number))
    return folder


def shoot(folder, planes, seconds):
    for number, (plane, second) in enumerate(zip(planes, seconds, strict=True)):
        exif = Image.Exif()
        exif[34665] = {36867: f"2024:05:01 10:{int(second) // 60:02}:{int(second) % 60:02}"}
        Image.fromarray(plane).convert("RGB").save(folder / f"DSC_{number:04}.jpg", exif=exif)
    return folder


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize("kind", ["pages", "slices", "files"])
def test_pages_that_alternate_are_refused_with_the_axes_to_try(tmp_path, count, kind):
    channels = np.stack([specimen(seed) for seed in range(count)], axis=1)
    pages, path = channels.reshape(-1, 96, 96), tmp_path / "a.tif"
    if kind == "files":
        path = save(tmp_path, pages)
    else:
        options = {"imagej": True, "metadata": {"axes": "ZYX"}} if kind == "slices" else {}
        tifffile.imwrite(path, pages, **options)
    with pytest.raises(ff.FusionError, match=f"take turns between {count}") as error:
        ff.read_stack(path)
    as_channels, as_planes = (ff.read_stack(path, axes=axes) for axes in choices(error))
    assert (as_channels.axes, as_planes.axes) == ("ZCYX", "ZYX")
    np.testing.assert_array_equal(as_channels, channels)


def test_channels_that_differ_only_in_brightness_alternate_too(tmp_path):
    pages = np.stack([specimen(0), specimen(0) // 4], axis=1).reshape(-1, 96, 96)
    tifffile.imwrite(tmp_path / "a.tif", pages)
    with pytest.raises(ff.FusionError, match="ZC2YX"):
        ff.read_stack(tmp_path / "a.tif")
    tifffile.imwrite(tmp_path / "cut.tif", pages[:-1])
    with pytest.warns(ff.FusionWarning, match="take turns"):
        ff.read_stack(tmp_path / "cut.tif")


@pytest.mark.parametrize(
    ("axes", "shape"),
    [("ZC2YX", (6, 2)), ("C3ZYX", (3, 4)), ("T2ZC3YX", (2, 2, 3)), ("z12yx", (12,))],
)
def test_lengths_divide_the_pages_among_axes(tmp_path, noise, axes, shape):
    tifffile.imwrite(tmp_path / "a.tif", pages := noise(12, 8, 8))
    stack = ff.read_stack(tmp_path / "a.tif", axes=axes)
    np.testing.assert_array_equal(stack, pages.reshape(*shape, 8, 8))


@pytest.mark.parametrize(
    "axes", ["ZC5YX", "ZC0YX", "TZC2YX", "Z5YX", "2ZYX", "ZY8X", "Z99999999999YX"]
)
def test_lengths_that_do_not_fit_are_refused(tmp_path, noise, axes):
    tifffile.imwrite(tmp_path / "a.tif", noise(12, 8, 8))
    with pytest.raises(ff.FusionError, match="do not fit"):
        ff.read_stack(tmp_path / "a.tif", axes=axes)


@pytest.mark.parametrize(
    "order",
    [
        [7, 2, 11, 0, 5, 9, 3, 10, 1, 6, 4, 8],
        [*range(0, 12, 2), *range(1, 12, 2)],
        [*range(6, 12), *range(6)],
        [*range(12), *range(11, -1, -1)],
    ],
    ids=["shuffled", "even then odd", "halves swapped", "there and back"],
)
def test_planes_in_any_order_and_light_are_one_stack(tmp_path, order):
    gains = np.resize([1, 0.75], len(order))[:, None, None]
    planes = (specimen(0, 12, (1, 10))[order] * gains).astype(np.uint8)
    np.testing.assert_array_equal(ff.read_stack(save(tmp_path, planes)), planes)


@pytest.mark.parametrize("count", [2, 3])
def test_subjects_in_one_folder_each_get_a_result(tmp_path, count):
    subjects = np.array([specimen(seed) for seed in range(count)])
    folder = save(tmp_path, np.concatenate(subjects))
    stack = ff.read_stack(folder)
    assert (stack.axes, stack.calibration.position_names[1]) == ("PZYX", "img_008")
    np.testing.assert_array_equal(stack, subjects)
    np.testing.assert_array_equal([found.open() for found in survey(folder).stacks], subjects)
    np.testing.assert_array_equal(ff.read_stack(folder, series=1), subjects[1])
    assert len(ff.read_stack(folder, axes="ZYX")) == 8 * count


def test_brackets_of_subjects_on_one_background_are_told_apart(tmp_path):
    background = np.linspace(0, 110, 96)
    planes = np.concatenate([specimen(seed) / 2 + background for seed in range(3)]).astype(np.uint8)
    folder = shoot(tmp_path, planes, [start + n / 8 for start in (0, 20, 110) for n in range(8)])
    assert ff.read_stack(folder).shape[:2] == (3, 8)
    assert [found.name for found in survey(folder).stacks] == ["DSC_0000", "DSC_0008", "DSC_0016"]


@pytest.mark.parametrize("knock", [0, 4])
def test_a_paused_stack_is_one_stack(tmp_path, knock):
    planes = specimen(0)
    planes[4:] = np.roll(planes[4:], knock, axis=1)
    folder = shoot(tmp_path, planes, [n + 130 * (n >= 4) for n in range(8)])
    assert ff.read_stack(folder).axes == "ZYXS"
    assert [len(found.open()) for found in survey(folder).stacks] == [8]


WELL_LIKE = ["z{z:02}_C0{n}.png", "W{n}_z{z:02}.png", "c00{n}_z{z:02}.png"]


def save_pair(folder, form, pair):
    for n, z in np.ndindex(2, 8):
        Image.fromarray(pair[n][z]).save(folder / form.format(n=n + 1, z=z))
    return folder


@pytest.mark.parametrize("form", WELL_LIKE)
def test_unrelated_specimens_are_not_taken_for_channels(tmp_path, form):
    wells = [specimen(0), specimen(1, focus=(6, 3))]
    with pytest.raises(ff.FusionError, match="wells or tiles") as error:
        ff.read_stack(save_pair(tmp_path, form, wells))
    as_wells, as_channels = (ff.read_stack(tmp_path, pattern=each) for each in choices(error))
    assert (as_wells.axes, as_channels.axes) == ("PZYX", "ZCYX")
    np.testing.assert_array_equal(as_wells, wells)


@pytest.mark.parametrize("form", WELL_LIKE)
@pytest.mark.parametrize("second", [255 - specimen(0), specimen(1)], ids=["structure", "focus"])
def test_channels_that_share_structure_or_focus_are_channels(tmp_path, form, second):
    assert ff.read_stack(save_pair(tmp_path, form, [specimen(0), second])).axes == "ZCYX"


def test_a_stack_that_cannot_be_read_is_found_by_a_batch(tmp_path):
    save(tmp_path, specimen(0))
    for name in ("a.mrc", "b.nii.gz", "c.svs"):
        (tmp_path / name).write_bytes(bytes(2000))
    *unreadable, planes = survey(tmp_path).stacks
    assert sorted(found.paths[0].name for found in unreadable) == ["a.mrc", "b.nii.gz", "c.svs"]
    assert len(planes.open()) == 8
    for found in unreadable:
        with pytest.raises(ff.FusionError, match=found.paths[0].name):
            found.open()
