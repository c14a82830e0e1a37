"""Measuring, figures and the report from the console."""

from dataclasses import replace

import dask.array as da
import meshio
import numpy as np
import pypdf
import pytest
from PIL import Image

import napari_focus_fusion as ff
from napari_focus_fusion.core.stack.calibration import Calibration
from napari_focus_fusion.core.topography.view import View

DRAWING = ff.Drawing(
    lines=[{"points": [(50, 20), (50, 180)], "cursors": (0.25, 0.75)}, [(0, 0), (30, 40)]],
    base=[[(10, 10), (110, 80)]],
    regions=[{"points": [(10, 120), (110, 190)], "name": r"$\frac{a}$ 50% <b>"}],
)


def made(height, image=None, **changes):
    """A result of 12 planes 2 µm apart, on pixels of 0.5 µm."""
    image = np.full(height.shape, 90, np.uint8) if image is None else image
    known = Calibration({"Z": 2.0, "Y": 0.5, "X": 0.5}, dict.fromkeys("ZYX", "µm"))
    record = ff.FusionSettings(sheet=32).to_dict()
    maps = height, height, np.ones_like(height)
    result = ff.FusionResult(image, *maps, {}, np.zeros((12, 3, 3)), record, "YX", "YX", known)
    return replace(result, **changes)


@pytest.fixture
def step():
    return made(2.25 + 5 * (np.indices((120, 200))[1] >= 100))


def words(path):
    text = " ".join(page.extract_text() for page in pypdf.PdfReader(path).pages)
    return " ".join(text.replace("μ", "µ").split())


def test_a_line_gives_its_length_and_its_cursors_a_distance_height_and_angle(step):
    across, diagonal = ff.measure(step, DRAWING).lines
    assert (across.length, diagonal.length, diagonal.cursors) == (80, 25, None)
    assert across.cursors[:3] == pytest.approx((40, 10, np.degrees(np.arctan(10 / 40))))


def test_the_depth_factor_and_the_direction_of_z_reach_steps_volumes_and_meshes(step, tmp_path):
    result = replace(step, drawing=replace(DRAWING, depth_factor=1.5, z_down=True))
    (plain,), (deep,) = ff.measure(step, DRAWING).regions, ff.measure(result).regions
    assert (plain.step, deep.step, deep.volume) == pytest.approx((10, -15, -15 * 50 * 35))
    assert deep.uncertainty == pytest.approx(1.5 * plain.uncertainty)
    ff.write_mesh(result, tmp_path / "m.ply")
    x, _, z = meshio.read(tmp_path / "m.ply").points.T
    assert z[x > 60].mean() - z[x < 40].mean() == pytest.approx(-15)


def test_a_levelled_mesh_has_no_tilt(tmp_path):
    ff.write_mesh(
        made(2 + np.indices((40, 60))[1] / 10), tmp_path / "m.ply", ff.Drawing(level=True)
    )
    np.testing.assert_allclose(meshio.read(tmp_path / "m.ply").points[:, 2], 0, atol=1e-5)


def test_a_report_holds_the_numbers_the_methods_and_the_users_text_but_no_folder(step, tmp_path):
    result = replace(step, source_paths=(tmp_path / "patient_smith" / "gauge.tif",))
    ff.write_report(result, tmp_path / "r.pdf", DRAWING, title="Lot $7$ & 8", notes="a_b^c " * 99)
    text, (top,) = words(tmp_path / "r.pdf"), ff.measure(step, DRAWING).regions
    for part in [
        *("Lot $7$ & 8", "gauge.tif", DRAWING.regions[0].name, "Length 80 µm", "Height (µm)"),
        *(f"+10.00 ± {top.uncertainty:.2f}", "1,750 ± 42", "17,500 ± ", "angle +14.0°"),
        *("12 planes", ff.__version__, "sheet=32", "Zhang"),
    ]:
        assert part in text
    assert text.count("a_b^c") == 99
    assert "smith" not in text + str(pypdf.PdfReader(tmp_path / "r.pdf").metadata)
    with pytest.raises(ff.FusionError, match="exists already"):
        ff.write_report(result, tmp_path / "r.pdf")


def test_a_figure_shows_the_drawing_where_it_lies(step, tmp_path):
    ff.write_figure(step, tmp_path / "f.png", ff.Drawing(lines=[[(70, 20), (70, 120)]]))
    ff.write_figure(step, tmp_path / "plain.png", DRAWING, shapes=False)
    drawn, plain = (
        np.asarray(Image.open(tmp_path / n)).astype(int) for n in ("f.png", "plain.png")
    )
    assert (drawn[..., 2] - drawn[..., 0])[:, 110].argmax() == 70
    assert (plain[:80] == 90).all()


def test_a_lazy_mosaic_with_a_gap_is_read_once_and_measures_as_one_in_memory(step, tmp_path):
    height, reads = step.height.copy(), []
    height[:8, :50] = np.nan
    counted = da.from_array(height, 50).map_blocks(lambda b: reads.append(1) or b, meta=height)
    lazy = made(counted, da.from_array(step.image, 50))
    drawing = replace(DRAWING, lines=[*DRAWING.lines, [(-9, -9), (-5, -5)]], level=True)
    found, expected = ff.measure(lazy, drawing), ff.measure(made(height), drawing)
    assert (len(reads), found.regions) == (counted.npartitions, expected.regions)
    np.testing.assert_array_equal(found.lines[1].height, expected.lines[1].height)
    ff.write_mesh(lazy, tmp_path / "m.ply")
    points = meshio.read(tmp_path / "m.ply").points
    assert (len(points), np.isfinite(points).all()) == (120 * 200 - 8 * 50, True)


@pytest.mark.parametrize("held", [np.asarray, lambda array: da.from_array(array, 50)])
def test_a_large_result_is_binned_and_keeps_its_scale(step, held):
    stripes = (np.indices((120, 200))[1] % 3 * 60).astype(np.uint8)
    view = View.of(made(held(step.height), held(stripes)), most_pixels=3000)
    assert (view.picture.shape, (view.picture == 60).all()) == ((40, 66, 3), True)
    assert np.ptp(view.mesh(3000).vertices, axis=0) == pytest.approx((97.5, 58.5, 10))


def test_a_series_needs_its_time_point_and_inputs_are_never_replaced(step, tmp_path):
    series = made(np.stack([step.height, 9.5 - step.height]), axes="TYX", map_axes="TYX")
    assert ff.measure(series, DRAWING, at={"T": 1}).regions[0].step == -10
    for at, complaint in [(None, "at={'T': 0}"), ({"T": 2}, "from 0 to 1")]:
        with pytest.raises(ff.FusionError, match=complaint):
            ff.measure(series, DRAWING, at=at)
    source = tmp_path / "z0.png"
    with pytest.raises(ff.FusionError, match="is an input"):
        ff.write_figure(replace(step, source_paths=(source,)), source, overwrite=True)


def test_a_mosaics_heights_are_not_cut_off_at_the_last_plane_of_a_tile(step):
    tile = step.provenance | {"input": {"plane_heights": [0, 1, 2, 4, 5]}}
    found = [
        ff.measure(replace(step, provenance=record), DRAWING).regions[0].left_out
        for record in (tile, tile | {"mosaic": {}})
    ]
    assert found == [1, 0]


def test_a_report_names_no_folder_through_a_series_or_a_channel(step, tmp_path):
    names = {"position_names": ("smith",), "channel_names": ("smith/GFP", r"D:\jones\DAPI")}
    result = replace(
        step,
        image=np.stack([step.image, step.image]),
        axes="CYX",
        calibration=replace(step.calibration, **names),
        source_paths=(tmp_path / "smith" / "gauge.tif",),
    )
    ff.write_report(result, tmp_path / "r.pdf")
    text = words(tmp_path / "r.pdf")
    assert [word for word in ("smith", "jones", "DAPI", "channel 0") if word in text] == [
        *("DAPI", "channel 0")
    ]
