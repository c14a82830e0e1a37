"""Photographs, RAW files and videos."""

import multiprocessing
import sys
from io import BytesIO

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

import napari_focus_fusion as ff
from napari_focus_fusion.io.batch.discovery import survey

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def shoot(path, pixels, time=None, orientation=1):
    exif = Image.Exif()
    exif.update({271: "Maker", 272: "Model 7", 274: orientation})
    if time:
        whole, _, fraction = time.partition(".")
        exif[34665] = {36867: f"2024:05:01 {whole}", 37521: fraction, 42036: "Macro 100"}
    pixels = np.full((8, 12), pixels, np.uint8) if np.isscalar(pixels) else pixels
    Image.fromarray(pixels).convert("RGB").save(path, exif=exif, icc_profile=PROFILE)


def order(stack):
    return np.asarray(stack)[:, 0, 0, 0].tolist()


@pytest.mark.parametrize(
    "shots",
    [
        {"DSC_9998": None, "DSC_9999": None, "DSC_0001": None},
        {"b9": "10:10:20.10", "b1": "10:10:20.35", "b5": "10:10:21"},
        dict.fromkeys(f"2024-05-01_10-{m}-{s}" for m in (10, 11) for s in (10, 20, 30)),
    ],
    ids=["counter", "exif", "names"],
)
def test_frames_come_in_the_order_of_capture(tmp_path, shots):
    for number, (name, time) in enumerate(shots.items()):
        shoot(tmp_path / f"{name}.jpg", number, time)
    for paths in (tmp_path, sorted(tmp_path.iterdir())):
        assert order(ff.read_stack(paths)) == list(range(len(shots)))


def test_numbered_planes_keep_their_order_whenever_they_were_taken(tmp_path):
    for z in range(3):
        shoot(tmp_path / f"z{z}.jpg", z, f"1{5 - z}:00:00")
    assert order(ff.read_stack(tmp_path)) == [0, 1, 2]


def test_bursts_minutes_apart_are_two_stacks_in_a_batch_even_if_they_show_nothing(tmp_path):
    for n in range(7):
        shoot(tmp_path / f"IMG_000{n}.jpg", n, f"10:{10 if n < 4 else 20}:0{n}")
    with pytest.raises(ff.FusionError, match=r"2 bursts.*IMG_0004\.jpg") as error:
        ff.read_stack(tmp_path)
    assert len(ff.read_stack(tmp_path, axes=error.value.settings["axes"])) == 7
    found = {stack.name: order(stack.open()) for stack in survey(tmp_path).stacks}
    assert found == {"IMG_0000": [0, 1, 2, 3], "IMG_0004": [4, 5, 6]}
    assert order(ff.read_stack(tmp_path, series="IMG_0004")) == [4, 5, 6]


def test_a_slow_sweep_is_one_burst(tmp_path):
    for n in range(5):
        shoot(tmp_path / f"IMG_000{n}.jpg", n, f"10:{n}0:00")
    assert len(survey(tmp_path).stacks) == 1


def test_a_stack_has_the_orientation_of_most_frames(tmp_path, noise):
    pixels = noise(8, 12, 3)
    for z, orientation in enumerate([1, 6, 3, 6, 6]):
        shoot(tmp_path / f"{z}.png", pixels, orientation=orientation)
    np.testing.assert_array_equal(ff.read_stack(tmp_path), [np.rot90(pixels, -1)] * 5)


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif", "a.png", "a.jpg"])
def test_the_colour_profile_and_the_camera_reach_the_result(tmp_path, focal_stack, name):
    (tmp_path / "in").mkdir()
    for z, plane in enumerate(focal_stack):
        shoot(tmp_path / "in" / f"{z}.jpg", plane, f"10:10:1{z}", orientation=6)
    ff.write_result(ff.fuse(ff.read_stack(tmp_path / "in")), tmp_path / name)
    with Image.open(tmp_path / name) as image:
        assert (image.info["icc_profile"], image.size) == (PROFILE, (48, 64))
        if not name.endswith(".tif"):
            exif = image.getexif()
            shot = exif.get_ifd(34665)
            assert (exif[272], exif.get(274)) == ("Model 7", None)  # It is upright now.
            assert (shot[42036], shot[36867]) == ("Macro 100", "2024:05:01 10:10:10")


def write_dng(path, level, neutral=(1, 2, 1, 1, 1, 2), wide=1):
    """A Bayer sensor that sees grey, with red and blue half as sensitive as green."""
    mosaic = np.tile(np.array([[1, 2], [2, 1]], np.uint16) * level, (24, 32))
    tags = [
        (50706, "B", 4, (1, 4, 0, 0)),
        (50708, "s", 0, "Test"),
        (33421, "H", 2, (2, 2)),
        (33422, "B", 4, (0, 1, 1, 2)),
        (50717, "H", 1, 4095),
        (50721, "2i", 9, [part for n in np.eye(3, dtype=int).flat for part in (n, 1)]),
        (50728, "2I", 3, neutral),
        (50718, "2I", 2, (wide, 1, 1, 1)),
    ]
    tifffile.imwrite(path, mosaic, photometric="cfa", extratags=tags, metadata=None)


def test_raw_frames_are_developed_alike_in_16_bits(tmp_path):
    pytest.importorskip("rawpy")
    write_dng(tmp_path / "a1.dng", 200)
    write_dng(tmp_path / "a2.dng", 200, neutral=(1, 4, 1, 1, 1, 1))
    write_dng(tmp_path / "a3.dng", 800)
    stack = ff.read_stack(tmp_path)
    assert (stack.axes, stack.shape, stack.dtype) == ("ZYXS", (3, 48, 64, 3), np.uint16)
    light = np.array([400, 400, 1600]) / 4095
    grey = 65535 * (1.055 * light ** (1 / 2.4) - 0.055)
    np.testing.assert_allclose(stack[:, 20, 20], grey[:, None].repeat(3, axis=1), rtol=0.01)


@pytest.mark.parametrize("name", ["a.dng", "a.tif"])
def test_without_rawpy_a_mosaic_is_refused_and_the_error_names_it(tmp_path, monkeypatch, name):
    monkeypatch.setitem(sys.modules, "rawpy", None)
    write_dng(tmp_path / name, 200)
    with pytest.raises(ff.FusionError, match="pip install rawpy"):
        ff.read_stack(tmp_path / name)


def test_of_jpeg_and_raw_twins_one_kind_is_read_and_the_other_counted(tmp_path):
    for z in range(3):
        shoot(tmp_path / f"IMG_000{z}.JPG", z)
        write_dng(tmp_path / f"IMG_000{z}.DNG", 200)
    stack = ff.read_stack(tmp_path)
    assert (order(stack), len(stack.passed_over)) == ([0, 1, 2], 3)


def test_raw_with_oblong_pixels_has_the_size_that_libraw_gives_it(tmp_path):
    rawpy = pytest.importorskip("rawpy")
    write_dng(tmp_path / "a.dng", 200, wide=2)
    with rawpy.imread(str(tmp_path / "a.dng")) as raw:
        assert (
            ff.read_stack(tmp_path / "a.dng")[...].shape == raw.postprocess().shape == (48, 128, 3)
        )


@pytest.mark.parametrize(("space", "index", "is_adobe"), [(65535, "R03", True), (1, "R98", False)])
def test_a_jpeg_that_exif_calls_adobe_rgb_keeps_its_colours(tmp_path, space, index, is_adobe):
    exif = Image.Exif()
    exif[34665] = {40961: space, 40965: {1: index}}
    Image.new("RGB", (8, 8), (100, 200, 100)).save(tmp_path / "a.jpg", exif=exif)
    stack = ff.read_stack(tmp_path / "a.jpg")
    ff.write_image(stack[...], tmp_path / "b.png", axes="YXS", calibration=stack.calibration)
    with Image.open(tmp_path / "b.png") as image:
        own = BytesIO(image.info.get("icc_profile", PROFILE))
        shown = ImageCms.profileToProfile(image, own, BytesIO(PROFILE)).getpixel((0, 0))
    assert shown == pytest.approx((0, 201, 92) if is_adobe else (100, 200, 100), abs=3)


def test_heic_frames_are_turned_alike(tmp_path):
    heif = pytest.importorskip("pillow_heif")
    pixels = np.zeros((64, 96, 3), np.uint8)
    pixels[:32, :32, 0] = 200
    for z, orientation in enumerate([6, 1, 6]):
        exif = Image.Exif()
        exif[274] = orientation
        picture = heif.from_bytes("RGB", (96, 64), pixels.tobytes())
        picture.save(tmp_path / f"IMG_000{z}.HEIC", exif=exif.tobytes(), quality=-1, chroma=444)
    np.testing.assert_allclose(ff.read_stack(tmp_path), [np.rot90(pixels, -1)] * 3, atol=2)


def test_without_pillow_heif_the_error_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    for z in range(3):
        (tmp_path / f"IMG_000{z}.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(40))
    for attempt in (lambda: ff.read_stack(tmp_path), survey(tmp_path).stacks[0].open):
        with pytest.raises(ff.FusionError, match=r"HEIC format.*pip install pillow-heif"):
            attempt()


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_processes_read_the_right_frames_of_a_video(tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "a.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 25, (64, 48))
    for z in range(20):
        video.write(np.full((48, 64, 3), 10 * z, np.uint8))
    video.release()
    stack = ff.read_stack(tmp_path / "a.avi")
    expected = stack[...]

    def read():
        sys.exit(any((stack[z % 20] != expected[z % 20]).any() for z in range(0, 14_000, 7)))

    children = [multiprocessing.get_context("fork").Process(target=read) for _ in range(3)]
    for child in children:
        child.start()
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0] * 3


@pytest.mark.parametrize(("name", "codec"), [("sweep.mp4", "mp4v"), ("sweep.avi", "MJPG")])
def test_the_frames_of_a_video_are_planes(tmp_path, name, codec):
    colours = np.array([(200 - 10 * z, 100, 10 * z) for z in range(15)], np.uint8)
    video = cv2.VideoWriter(str(tmp_path / name), cv2.VideoWriter.fourcc(*codec), 25, (64, 48))
    for colour in colours:
        video.write(np.full((48, 64, 3), colour[::-1]))
    video.release()
    stack = ff.read_stack(tmp_path / name)
    assert (stack.axes, stack.shape) == ("ZYXS", (15, 48, 64, 3))
    np.testing.assert_allclose(stack[::-1, 30, 40], colours[::-1], atol=7)
    assert [found.name for found in survey(tmp_path).stacks] == ["sweep"]


def test_a_video_that_cannot_be_decoded_is_refused(tmp_path):
    (tmp_path / "a.mp4").write_bytes(bytes(500))
    with pytest.raises(ff.FusionError, match="video that OpenCV cannot decode"):
        ff.read_stack(tmp_path / "a.mp4")
