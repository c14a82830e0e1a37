import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.ndimage import gaussian_filter

import napari_focus_fusion as ff
from napari_focus_fusion import FusionError, FusionWarning, read_stack
from napari_focus_fusion.core.heights import physical_height
from napari_focus_fusion.io.batch.discovery import survey
from napari_focus_fusion.io.writing import write_image

GUIDS = [f"{n * 0x9E3779B1 % 2**32:08X}-BD0D-4D94-A6AD-3FF28BB1B1{n:02X}" for n in range(1, 25)]


def order(stack):
    """The positions, in the list given to `numbered`, of the stack's planes."""
    return np.asarray(stack)[..., 0, 0].ravel().tolist()


@pytest.mark.parametrize(
    "names",
    [
        [f"z{n}.png" for n in range(1, 13)],
        [f"{n}.png" for n in range(-9, 10)],
        [f"z-{n}.png" for n in range(1, 13)],
        [f"z{n}.png" for n in range(-11, 3)],
        [f"z_{n}.png" for n in range(-12, 0)],
        [f"z-{n}.png" for n in range(-2, 3)],
        [f"z{n:+d}.png" for n in range(-2, 3)],
        ["f-1.5um.png", "f-0.25um.png", "f0um.png", "f0.25um.png", "f0.5um.png", "f10um.png"],
        [f"run3.{n}.png" for n in range(1, 13)],
        [f"plane.{n}" for n in range(1, 13)],
        ["Z1.PNG", "z2.png", "Z10.TIF", "z11.Jpeg"],
        [f"image ({n}).png" for n in range(1, 13)],
        ["12-01-58.png", "12-01-59.png", "12-02-00.png", "12-02-01.png"],
        [f"img{n}_z{n * 2.5}.png" for n in range(12)],
        ["far.png", "middle.png", "near.png"],
    ],
    ids=lambda names: names[0],
)
def test_planes_come_in_numeric_order(numbered, names):
    stack = read_stack(numbered(names))
    assert (stack.axes, order(stack)) == ("ZYX", list(range(len(names))))


def test_strays_are_skipped_in_a_folder_and_in_a_shells_list(numbered):
    folder = numbered([f"z{n}.tif" for n in range(1, 13)])
    for stray in ("Thumbs.db", "._z1.tif", "notes.txt", ".DS_Store", "z3.tif.xml"):
        (folder / stray).write_text("not an image")
    (folder / "old").mkdir()
    assert order(read_stack(folder)) == list(range(12))
    assert order(read_stack(sorted(folder.iterdir()))) == list(range(12))
    assert order(read_stack(folder / "z*.tif")) == list(range(12))


def test_a_list_in_a_chosen_order_is_kept(numbered):
    folder = numbered(["z1.png", "z2.png", "z10.png"])
    assert order(read_stack([folder / "z2.png", folder / "z10.png", folder / "z1.png"])) == [
        1,
        2,
        0,
    ]


def test_a_file_named_twice_is_two_planes(numbered):
    assert read_stack([numbered(["a.png"]) / "a.png"] * 2).shape == (2, 4, 6)


def test_an_earlier_result_among_the_planes_is_not_a_plane(numbered):
    folder = numbered([f"z{n}.png" for n in range(4)])
    write_image(np.zeros((4, 6), np.uint8), folder / "fused.tif", axes="YX", provenance={"a": 1})
    assert order(read_stack(folder)) == [0, 1, 2, 3]
    with pytest.warns(FusionWarning, match="earlier results"):
        assert order(read_stack(sorted(folder.iterdir()))) == [0, 1, 2, 3]


def test_an_oddly_named_picture_among_the_planes_is_left_out_and_named(numbered):
    folder = numbered(["z1.png", "z2.png", "z3.png", "overview.png"])
    with pytest.warns(FusionWarning, match="overview.png .* left out") as caught:
        assert order(read_stack(folder)) == [0, 1, 2]
    assert len(read_stack(folder, **caught[0].message.settings)) == 4


def test_the_first_of_numbered_copies_is_a_plane(numbered):
    folder = numbered(["image.png", *(f"image ({n}).png" for n in (2, 3, 4))])
    assert order(read_stack(folder)) == [0, 1, 2, 3]


@pytest.mark.parametrize("name", ["figure.png", "z3.png"])
def test_our_own_figure_among_the_planes_is_passed_over(tmp_path, focal_stack, name):
    for z, plane in enumerate(focal_stack):
        Image.fromarray(plane).save(tmp_path / f"z{z}.png")
    ff.write_figure(ff.fuse(read_stack(tmp_path)), tmp_path / name)
    for stack in (read_stack(tmp_path), *(found.open() for found in survey(tmp_path).stacks)):
        np.testing.assert_array_equal(stack, focal_stack)


@pytest.mark.parametrize("form", ["z{:02}.png", "{}.png", "img_{:04}.png", "a_z{}_ch1.png"])
@pytest.mark.parametrize("unit", [1, 5])
def test_a_gap_in_an_even_numbering_gives_the_positions(numbered, form, unit):
    folder = numbered([form.format(unit * z) for z in (1, 2, 3, 6, 7, 9)])
    assert read_stack(folder).calibration.z_positions == (0, 1, 2, 5, 6, 8)
    assert read_stack(folder, z_step=2).calibration.z_positions == (0, 2, 4, 10, 12, 16)


def test_a_step_keeps_its_height_when_a_file_is_missing(tmp_path):
    texture = gaussian_filter(np.random.default_rng(0).normal(size=(64, 128)), 1) * 80 + 128
    for z in set(range(12)) - {5}:
        base, top = (gaussian_filter(texture, 0.6 * abs(z - focus)) for focus in (3, 8))
        tifffile.imwrite(tmp_path / f"z{z:02}.tif", np.hstack([base, top]).astype(np.uint8))
    result = ff.fuse(read_stack(tmp_path, z_step=2))
    base, top = np.split(physical_height(result.height, result.calibration), 2, axis=1)
    assert np.median(top) - np.median(base) == pytest.approx(10, abs=0.2)


@pytest.mark.parametrize(
    "names",
    [
        [f"DSC_{n:04}.png" for n in (1, 2, 3, 5, 6)],
        [f"{1714557020 + n}.png" for n in (1, 2, 3, 5, 6)],
        [f"z{n}.png" for n in (0, 2, 4, 6)],
        [f"z{n}.png" for n in (0, 1, 2, 100, 101)],
    ],
    ids=["counter", "clock", "even", "far"],
)
def test_other_numbers_give_no_positions(numbered, names):
    assert read_stack(numbered(names)).calibration.z_positions == ()


@pytest.mark.parametrize(
    "form", ["c00{1}_r00{0}_z0{2}.png", "scan_row{0}-col{1}_{2}.png", "z{2}_x{1}_y{0}.png"]
)
def test_rows_and_columns_are_positions_that_keep_their_place(numbered, form):
    stack = read_stack(numbered([form.format(*at) for at in np.ndindex(2, 3, 4)]))
    assert (stack.axes, len(stack)) == ("PZYX", 6)
    firsts = [4 * (3 * row + column) for row, column in stack.calibration.grid_places]
    assert order(stack) == [first + z for first in firsts for z in range(4)]


def test_tiles_that_are_stack_files_keep_their_place(tmp_path, noise):
    for row, column in np.ndindex(2, 2):
        tifffile.imwrite(tmp_path / f"tile_r{row}_c{column}.tif", noise(5, 8, 8))
    stack = read_stack(tmp_path)
    assert (stack.axes, stack.calibration.grid_places) == ("PZYX", tuple(np.ndindex(2, 2)))


def test_named_wells_are_positions(numbered):
    stack = read_stack(numbered([f"well_C{w}_0{z}.png" for w in (1, 2) for z in range(3)]))
    assert (stack.axes, stack.calibration.position_names) == ("PZYX", ("C1", "C2"))


def test_a_folder_per_plane_with_a_file_per_channel(numbered):
    places = [(z, c) for z in range(1, 13) for c in (1, 2)]
    names = [f"ZStep_{z}/E07_s1_w{c}{g}.tif" for (z, c), g in zip(places, GUIDS, strict=True)]
    folder = numbered([*names, f"ZStep_1/E07_s1_w1_thumb{GUIDS[0]}.tif", "projection_w1.tif"])
    for stack in (
        read_stack(folder),
        read_stack(folder, pattern="ZStep_{z}/*_w{c}*.tif"),
        read_stack(folder / "ZStep_{z}" / "*_w{c}*.tif"),
        read_stack(sorted(folder.glob("*/*.tif"))),
        read_stack([folder / name for name in names]),
    ):
        assert (stack.axes, stack.shape, order(stack)) == ("ZCYX", (12, 2, 4, 6), list(range(24)))
    assert order(read_stack(folder, pattern="ZStep_{z}/*_w2*")) == list(range(1, 24, 2))


@pytest.mark.parametrize(
    ("form", "channels"),
    [
        ("a_z{z}_ch{c}.png", "01"),
        ("aC{c}Z{z:03}.png", "12"),
        ("img{z}-c{c}.png", "12"),
        ("z-{z}_{c}.png", ("Cy5", "DAPI")),
        ("{c}/plane{z}.png", ("DAPI", "GFP")),
    ],
)
def test_labelled_names_need_no_pattern(numbered, form, channels):
    stack = read_stack(numbered([form.format(z=z, c=c) for z in range(1, 12) for c in channels]))
    assert (stack.axes, order(stack)) == ("ZCYX", list(range(22)))
    assert stack.calibration.channel_names == (() if channels[0].isdigit() else channels)


def test_time_comes_before_planes_and_channels(numbered):
    names = [f"c{c}_z{z}_t{t}.png" for t in (9, 10) for z in range(3) for c in range(2)]
    stack = read_stack(numbered(names))
    assert (stack.axes, order(stack)) == ("TZCYX", list(range(12)))


@pytest.mark.parametrize(
    "form", ["img_{}_{}.png", "dish{}_z{}.png", "set{}/{}.png", "p_C1{}_z{}.png"]
)
def test_unlabelled_names_are_refused_with_a_pattern_that_works(numbered, form):
    folder = numbered([form.format(a, b) for a in range(2) for b in range(3)])
    with pytest.raises(FusionError, match="pattern") as error:
        read_stack(folder)
    suggested, everything = [p.value for p in error.value.parts if not isinstance(p, str)]
    stack = read_stack(folder, pattern=suggested)
    assert (stack.axes, order(stack)) == ("PZYX", list(range(6)))
    assert read_stack(folder, pattern=everything).shape == (6, 4, 6)


@pytest.mark.parametrize("depths", [(5, 5), (20, 3), (3, 20)])
def test_two_series_of_names_are_never_one_stack(numbered, depths):
    names = [f"{s}_{z}.png" for s, n in zip(("ant", "bee"), depths, strict=True) for z in range(n)]
    folder = numbered(names)
    with pytest.raises(FusionError, match="differ in more than the plane") as error:
        read_stack(folder)
    stack = read_stack(folder, pattern=error.value.parts[2].value)
    assert stack.shape[-3] == depths[0]


def test_a_suggested_pattern_keeps_wells_sites_and_channels(numbered):
    places = list(np.ndindex(2, 3, 2))
    wells = ("A01", "B02")
    folder = numbered([f"{w}-s{s}-z{z}-w{c}.png" for w in wells for s, z, c in places])
    with pytest.raises(FusionError, match="24 of the 24 files") as error:
        read_stack(folder)
    stack = read_stack(folder, pattern=error.value.parts[2].value)
    assert (stack.shape[:3], order(stack)) == ((4, 3, 2), list(range(24)))


def test_the_channels_of_one_plane_are_not_planes(numbered):
    assert read_stack(numbered(["a_ch1.png", "a_ch2.png"])).axes == "CYX"


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (None, "No file is z=3, c=2"),
        ("z{z}_*.png", "z1_c1.png and z1_c2.png are both z=1"),
        ("{plane}.png", "unknown field"),
        ("img{z}.png", "names such as z1_c1.png"),
    ],
)
def test_a_pattern_that_does_not_fit_says_why(numbered, pattern, message):
    folder = numbered(["z1_c1.png", "z1_c2.png", "z2_c1.png", "z2_c2.png", "z3_c1.png"])
    with pytest.raises(FusionError, match=message):
        read_stack(folder, pattern=pattern)


def test_a_plane_is_a_number_where_any_name_has_one(numbered):
    folder = numbered(["z1.png", "z2.png", "z3.png", "zoom.png"])
    assert order(read_stack(folder, pattern="z{z}.png")) == [0, 1, 2]


def test_odd_characters_are_only_characters(numbered, tmp_path):
    folder = numbered([f"é 細胞 [a] z{n}.png" for n in (1, 2, 10)], tmp_path / "{x} [1] ü")
    assert order(read_stack(folder)) == [0, 1, 2]
    assert order(read_stack(folder, pattern="é 細胞 [a] z{z}.png")) == [0, 1, 2]


def test_a_folder_of_stacks_is_not_one_stack(tmp_path, noise):
    for name in "ab":
        tifffile.imwrite(tmp_path / f"{name}.tif", noise(5, 8, 8))
    with pytest.raises(FusionError, match="batch"):
        read_stack(tmp_path)
    assert read_stack(tmp_path, axes="TZYX").shape == (2, 5, 8, 8)


@pytest.mark.parametrize("paths", ["missing", ".", "", [], None, 3, "a\0b", "x" * 5000, "*.tif"])
def test_what_is_not_a_stack_is_refused(tmp_path, monkeypatch, paths):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FusionError):
        read_stack(paths)


@pytest.mark.parametrize(
    "form", ["r02c{w:02}f{f:02}p{z:02}-ch{c}x.png", "B{w:02}_T01F{f:03}L01A{c:02}Z{z}C{c}.png"]
)
@pytest.mark.parametrize(("sites", "channels"), [(2, 2), (1, 2), (1, 1)])
def test_the_wells_of_a_plate_are_never_taken_for_channels_or_time(numbered, form, sites, channels):
    places = np.ndindex(2, sites, 3, channels)
    folder = numbered([form.format(w=w + 2, f=f + 1, z=z + 1, c=c + 1) for w, f, z, c in places])
    with pytest.raises(FusionError, match="pattern") as error:
        read_stack(folder)
    stack = read_stack(folder, pattern=error.value.settings["pattern"])
    assert stack.axes == ("PZCYX" if channels > 1 else "PZYX")
    assert (stack.shape[:2], order(stack)) == ((2 * sites, 3), list(range(6 * sites * channels)))


@pytest.mark.parametrize("form", ["z{z}_C0{c}.png", "C{c}-cell_z{z}.png", "a_c0{c}_z{z}.png"])
def test_channels_that_are_written_like_wells_are_channels_unless_the_pictures_differ(
    numbered, form
):
    stack = read_stack(numbered([form.format(z=z, c=c) for z in range(3) for c in (1, 2)]))
    assert (stack.axes, stack.warnings) == ("ZCYX", ())


def test_a_suggested_pattern_keeps_the_dash_between_two_numbers(numbered):
    folder = numbered([f"s{s}-{z}.png" for s in (1, 2) for z in range(8, 12)])
    with pytest.raises(FusionError) as error:
        read_stack(folder)
    assert error.value.settings["pattern"] == "s{p}-{z}.png"


@pytest.mark.parametrize(
    ("form", "flat"),
    [
        ("a_z{}_GFP.png", "a_trans.png"),
        ("a_GFP_z{}.png", "a_trans.png"),
        ("a-Z{}-ch1.png", "a-ch2.png"),
        ("z{}_c1.png", "c2.png"),
    ],
)
def test_a_channel_named_without_a_plane_is_carried_along(numbered, form, flat):
    stack = read_stack(numbered([*map(form.format, (8, 9, 10)), flat]))
    assert (stack.axes, order(stack), stack.warnings) == ("ZCYX", [0, 3, 1, 3, 2, 3], ())


@pytest.mark.parametrize("other", ["a_GFP.png", "a_max.png", "b_BF.png", "overview.png"])
def test_a_projection_or_another_specimen_is_not_taken_for_such_a_channel(numbered, other):
    names = [f"a_z{z}_{dye}.png" for z in range(3) for dye in ("DAPI", "GFP")]
    with pytest.warns(FusionWarning, match="left out"):
        assert order(read_stack(numbered([*names, other]))) == list(range(6))
