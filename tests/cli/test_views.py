"""Meshes and figures, read back by libraries that had no part in writing them."""

from dataclasses import replace
from pathlib import Path

import meshio
import numpy as np
import pygltflib
import pypdf
import pytest
from PIL import Image
from scipy import ndimage

import napari_focus_fusion as ff
from napari_focus_fusion.core.stack.calibration import Calibration
from napari_focus_fusion.io.writing import write_image

EXTENTS = (199 * 0.5, 119 * 0.5, 9)


@pytest.fixture
def picture(tmp_path, monkeypatch):
    """Work beside `step.ome.tif`: its upper half is red and in plane 4, the rest in plane 1."""
    monkeypatch.chdir(tmp_path)
    sharp = np.random.default_rng(0).uniform(0, 120, (120, 200, 1)).repeat(3, axis=2)
    sharp[:60, :, 0] += 100
    stack = np.empty((6, *sharp.shape))
    for z in range(6):
        for rows, focus in [(slice(60), 4), (slice(60, None), 1)]:
            stack[z, rows] = ndimage.gaussian_filter(sharp[rows], abs(z - focus), axes=(0, 1))
    known = Calibration({"Z": 3.0, "Y": 500.0, "X": 500.0}, {"Z": "µm", "Y": "nm", "X": "nm"})
    write_image(stack.astype(np.uint8), "step.ome.tif", axes="ZYXS", calibration=known)
    return ff.fuse(stack.astype(np.uint8)).image


def fuse(command, *words):
    outcome = command("fuse", "step.ome.tif", "-o", "out.tif", *words)
    assert outcome.status == 0, outcome.err
    return outcome


@pytest.mark.parametrize("name", ["m.ply", "m.stl"])
def test_a_mesh_has_the_specimens_extents_and_is_not_mirrored(command, picture, name):
    fuse(command, "--mesh", name)
    with np.errstate(over="ignore"):  # meshio's test for a binary STL
        mesh = meshio.read(name)
    points, faces = mesh.points, mesh.cells_dict["triangle"]
    np.testing.assert_allclose(np.ptp(points, axis=0)[:2], EXTENTS[:2])
    far = points[:, 1] > 30
    assert [np.median(points[side, 2]) for side in (far, ~far)] == pytest.approx([12, 3], abs=0.2)
    assert np.ptp(points[:, 2]) == pytest.approx(EXTENTS[2], abs=1.5)
    upwards = np.cross(*(points[faces[:, n]] - points[faces[:, 0]] for n in (1, 2)))[:, 2] / 2
    assert upwards.min() > 0
    assert upwards.sum() == pytest.approx(EXTENTS[0] * EXTENTS[1])
    if name == "m.ply":
        red = mesh.point_data["red"].astype(np.uint8)
        np.testing.assert_array_equal(red, picture[..., 0].ravel())


def test_a_mesh_and_a_legend_follow_uneven_descending_planes(command, picture):
    stack = ff.read_stack("step.ome.tif")
    known = replace(stack.calibration, z_positions=(130, 128, 126, 114, 110, 106))
    write_image(np.asarray(stack), "step.ome.tif", axes="ZYXS", calibration=known, overwrite=True)
    fuse(command, "--mesh", "m.ply", "--depth-figure", "d.pdf")
    _, y, z = meshio.read("m.ply").points.T
    assert [np.median(z[y > 30]), np.median(z[y < 30])] == pytest.approx([110, 128], abs=0.3)
    words = pypdf.PdfReader("d.pdf").pages[0].extract_text().split()
    assert {"115", "125"} <= {word.removesuffix(".0") for word in words}


def test_a_glb_is_in_metres_with_y_upwards_and_linear_colours(command, picture):
    fuse(command, "--mesh", "m.glb", "--z-down")
    glb = pygltflib.GLTF2().load("m.glb")
    attributes = glb.meshes[0].primitives[0].attributes

    def values(number, dtype):
        accessor = glb.accessors[number]
        view = glb.bufferViews[accessor.bufferView]
        data = glb.binary_blob()[view.byteOffset :][: view.byteLength]
        return np.frombuffer(data, dtype).reshape(accessor.count, -1)

    x, up, towards = values(attributes.POSITION, "<f4").T * 1e6
    assert (np.ptp(x), np.ptp(towards)) == pytest.approx(EXTENTS[:2])
    far = towards < -30
    assert [np.median(up[far]), np.median(up[~far])] == pytest.approx([3, 12], abs=0.2)
    linear = 255 * (picture.reshape(-1, 3) / 255) ** 2.2
    np.testing.assert_allclose(values(attributes.COLOR_0, "u1")[:, :3], linear, atol=3)


def test_a_figure_keeps_every_pixel_and_its_bar_is_as_long_as_it_says(command, picture):
    fuse(command, "--figure", "f.png")
    figure = np.asarray(Image.open("f.png"))
    np.testing.assert_array_equal(figure[:80], picture[:80])
    assert (figure.min(axis=2) > 200).sum(axis=1).max() == 20 / 0.5
    fuse(command, "--figure", "f.pdf", "--overwrite")
    (page,) = pypdf.PdfReader("f.pdf").pages
    assert page.extract_text().replace("μ", "µ").strip() == "20 µm"
    np.testing.assert_array_equal(page.images[0].image.convert("RGB"), picture[::-1])  # y is up


def test_a_depth_figure_has_the_colours_that_its_legend_gives(command, picture):
    fuse(command, "--depth-figure", "d.png")
    figure = np.asarray(Image.open("d.png")).astype(float)
    legend = figure[130]
    bar = legend[np.ptp(legend, axis=1) > 60]
    for rows, expected in [(slice(5, 50), 1), (slice(70, 90), 0)]:
        hue = figure[rows, 20:-20].mean(axis=(0, 1))
        place = np.argmax(bar @ hue / np.linalg.norm(bar, axis=1)) / len(bar)
        assert place == pytest.approx(expected, abs=0.15)
    fuse(command, "--depth-figure", "d.pdf", "--overwrite")
    words = pypdf.PdfReader("d.pdf").pages[0].extract_text().replace("μ", "µ")
    assert "Height (µm)" in words


def test_a_report_has_the_corrected_depths_and_the_methods(command, picture):
    fuse(command, "--report", "r.pdf", "--mesh", "m.ply", "--depth-factor", "2")
    words = " ".join(" ".join(p.extract_text() for p in pypdf.PdfReader("r.pdf").pages).split())
    assert all(part in words for part in ("step.ome.tif", "depth factor of 2", "6 planes"))
    _, y, z = meshio.read("m.ply").points.T
    assert np.median(z[y > 30]) - np.median(z[y < 30]) == pytest.approx(18, abs=0.5)


def test_a_series_gets_a_file_for_each_time_and_a_word_on_missing_units(command, sharp):
    write_image(np.stack([ff.read_stack("stack.tif")] * 2), "series.tif", axes="TZYX")
    outcome = command("fuse", "series.tif", "-o", "out.tif", "--mesh", "m.ply")
    assert sorted(path.name for path in Path().glob("*.ply")) == ["m_T0.ply", "m_T1.ply"]
    assert "heights are in planes" in outcome.out


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--mesh", "m.obj"], ".ply, .stl or .glb"),
        (["--figure", "f.tif"], ".png or .pdf"),
        (["--figure", "out.png"], "two outputs"),
        (["--figure", "planes/z8.png", "--overwrite"], "is an input"),
    ],
)
def test_a_bad_name_is_refused_before_fusing(command, sharp, words, complaint):
    outcome = command("fuse", "planes", "-o", "out.png", *words)
    assert (outcome.status != 0, complaint in outcome.err) == (True, True)
    assert not Path("out.png").exists()
