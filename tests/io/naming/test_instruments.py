"""Each instrument's names, as a plate of two fields that each have time, depth and channels."""

from typing import NamedTuple

import numpy as np
import pytest
import tifffile

from napari_focus_fusion import FusionError, FusionWarning, list_series, read_stack
from napari_focus_fusion.io.batch.discovery import survey
from napari_focus_fusion.io.naming.instruments import SCHEMES


class Row(NamedTuple):
    """`form` has the fields p, t, z and c, counted from 1, and `dye`. `beside` are no planes."""

    instrument: str
    form: str
    fields: tuple[str, str]
    beside: tuple[str, ...] = ()


DYES = ("DAPI", "Texas Red")
ROWS = [
    Row(
        "Yokogawa CellVoyager",
        "p_B0{p}_T{t:04}F001L01A0{c}Z{z:02}C0{c}.tif",
        ("B01_F001", "B02_F001"),
        ("DC_DCAM#1_CAM3.tif", "SC_BP445-45_20x v2_M01_CH01.tif"),
    ),
    Row("Yokogawa CQ1", "Image/W0001F000{p}T{t:04}Z{z:03}C{c}.tif", ("W0001_F0001", "W0001_F0002")),
    Row(
        "MetaXpress",
        "TimePoint_{t}/ZStep_{z}/my_plate_B02_s{p}_w{c}.TIF",
        ("B02_s1", "B02_s2"),
        tuple(f"TimePoint_1/ZStep_0/my_plate_B02_s1_w{c}.TIF" for c in (1, 2)),
    ),
    Row("MetaXpress Acquire", "timepoint{t}/a_t{t}_C0{p}_s0_w{c}_z{z}.tif", ("C01_s0", "C02_s0")),
    Row(
        "IN Cell Analyzer",
        "C - 05(fld {p} wv {dye} - {dye} z {z:02} time {t} - {t}000ms).tif",
        ("C - 05_fld 1", "C - 05_fld 2"),
    ),
    Row(
        "Keyence BZ-X",
        "s_XY0{p}_Z{z:03}_CH{c}.tif",
        ("XY01", "XY02"),
        tuple(f"s_XY0{p}_Z{z:03}_Overlay.tif" for p in (1, 2) for z in range(1, 12)),
    ),
    Row("Keyence BZ-X", "1_0000{p}_Z{z:03}_CH{c}.tif", ("00001", "00002")),
    Row("Keyence BZ-X", "XY0{p}/s_T{t:04}_XY0{p}_Z{z:03}_CH{c}.tif", ("XY01", "XY02")),
    Row(
        "EVOS",
        "s_Plate_R_p0{t}_z{z:02}_0_A01f0{p}d{c}.TIF",
        ("A01_f01", "A01_f02"),
        ("s_Plate_D_p01_z01_0_A01f01d1.TIF", "s_Plate_TM_p01_z01_0_A01f00d1.TIF"),
    ),
    Row("EVOS", "P1_Plate_M_p00_z{z:02}_0_A0{p}f00d{c}.TIF", ("A01_f00", "A02_f00")),
    Row(
        "BioTek Cytation",
        "B3_02_{c}_{p}Z{z}_{dye}_{t:03}.tif",
        ("B3_1", "B3_2"),
        ("B3_-1_1_1_ZProj[DAPI]_001.tif",),
    ),
    Row("Cephla Squid", "{t}/A1_{p}_{z}_Fluorescence_{c}88_nm_Ex.tiff", ("A1_1", "A1_2")),
    Row("Cephla Squid", "A{p}_0_{z}_Fluorescence_{c}88_nm_Ex.tiff", ("A1_0", "A2_0")),
    Row(
        "ZEN export",
        "cell-0{p}_z{z:02}c{c}.tif",
        ("cell-01", "cell-02"),
        tuple(f"cell-0{p}_z{z:02}c1+2.tif" for p in (1, 2) for z in range(1, 12)),
    ),
    Row("ZEN export", "a_s{p}t{t}z{z:02}c{c}_ORG.tif", ("s1", "s2"), ("a_s1t1z01c1.tif",)),
    Row("NIS-Elements export", "scant{t}xy{p}z{z:02}c{c}.tif", ("xy1", "xy2")),
    Row(
        "Opera and Operetta",
        "Images/r02c0{p}f01p{z:02}-ch{c}sk{t}fk1fl1.tiff",
        ("r02c01_f01", "r02c02_f01"),
    ),
    Row("Leica LAS X", "P_Series00{p}_t{t}_z{z:02}_ch0{c}.tif", ("Series001", "Series002")),
    Row("Leica LAS X", "well {p}_Merged_z{z:02}_ch0{c}.tif", ("well 1_Merged", "well 2_Merged")),
    Row(
        "Leica Navigator and MatrixScreener",
        "Region 1--Stage0{p}--Z{z:02}--C0{c}.tif",
        ("Stage01", "Stage02"),
    ),
    Row(
        "Leica Navigator and MatrixScreener",
        "image--L0000--S00--U00--V0{p}--J08--E00--O00--X00--Y00--T{t:04}--Z{z:02}--C0{c}.ome.tif",
        ("U00--V01_X00--Y00", "U00--V02_X00--Y00"),
    ),
    Row(
        "Micro-Manager 2",
        "img_channel00{c}_position00{p}_time{t:09}_z{z:03}.tif",
        ("position001", "position002"),
    ),
    Row("Micro-Manager 1.4", "Pos{p}/img_{t:09}_{dye}_{z:03}.tif", ("Pos1", "Pos2")),
    Row(
        "Olympus ScanR",
        "data/B4--W00016--P0000{p}--Z{z:05}--T{t:05}--{dye}.tif",
        ("B4_P00001", "B4_P00002"),
    ),
]
each_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: row.form)


def names_of(row, fields=2):
    """The planes' names, and the shape and axes of one field. Z passes from 9 to 10."""
    shape = (2 if "{t" in row.form else 1, 11, 2)
    names = [
        row.form.format(p=p + 1, t=t + 1, z=z + 1, c=c + 1, dye=DYES[c])
        for p, t, z, c in np.ndindex(fields, *shape)
    ]
    return (names, shape, "TZCYX") if shape[0] > 1 else (names, shape[1:], "ZCYX")


def order(stack):
    return np.asarray(stack)[..., 0, 0].ravel().tolist()


def test_every_scheme_has_a_row():
    assert {row.instrument for row in ROWS} == {scheme.instrument for scheme in SCHEMES}


@each_row
def test_a_plate_opens_whole_or_by_field_and_a_batch_finds_each_field(numbered, row):
    names, shape, axes = names_of(row)
    folder, each = numbered([*names, *row.beside]), len(names) // 2
    plate = read_stack(folder)
    assert (plate.axes, plate.shape[:-2]) == ("P" + axes, (2, *shape))
    assert order(plate) == list(range(len(names)))
    assert (plate.instrument, plate.calibration.position_names) == (row.instrument, row.fields)
    assert set(plate.passed_over) == {folder / name for name in row.beside}
    assert order(read_stack(folder, series=row.fields[1])) == list(range(each, 2 * each))
    found = survey(folder)
    assert [stack.name for stack in found.stacks] == list(row.fields)
    assert [n for stack in found.stacks for n in order(stack.open())] == list(range(len(names)))
    assert len(found.passed_over) == len(row.beside)


@each_row
def test_one_field_opens_from_its_folder_and_from_a_shells_list(numbered, row):
    names, _, axes = names_of(row, fields=1)
    folder = numbered(names)
    for stack in (read_stack(folder), read_stack(sorted(folder / name for name in names))):
        assert (stack.axes, order(stack)) == (axes, list(range(len(names))))


def test_dyes_in_the_names_become_channel_names(numbered):
    names = [f"B3_02_{c + 1}_1Z{z}_{DYES[c]}_001.tif" for z in range(3) for c in range(2)]
    assert read_stack(numbered(names)).calibration.channel_names == DYES


def test_a_well_is_chosen_with_all_of_its_fields(numbered):
    places = np.ndindex(2, 2, 3)
    folder = numbered([f"r02c0{w}f0{f}p0{z}-ch1sk1fk1fl1.tiff" for w, f, z in places])
    assert order(read_stack(folder, series="r02c01")) == list(range(6, 12))
    with pytest.raises(FusionError, match="0 r02c00_f00, 1 r02c00_f01"):
        read_stack(folder, series="r09c09")


@pytest.mark.parametrize(
    "form", ["p_B03_T0001F001L01A0{c}Z{z:02}C0{c}.tif", "s_Z{z:03}_CH{c}.tif", "a_z{z}_c{c}.tif"]
)
def test_a_channel_with_one_plane_is_carried_along(numbered, form):
    names = [form.format(z=z, c=1) for z in (1, 2, 3)] + [form.format(z=2, c=2)]
    stack = read_stack(numbered(names))
    assert (stack.axes, order(stack)) == ("ZCYX", [0, 3, 1, 3, 2, 3])


def test_fields_of_other_depths_are_left_out_with_a_warning_and_fused_in_a_batch(numbered):
    depths = {"Series001": 1, "Series002": 3, "Series003": 4, "Series004": 4}
    folder = numbered([f"P_{s}_z0{z}_ch00.tif" for s, n in depths.items() for z in range(n)])
    assert [series.name for series in list_series(folder)] == [*depths]
    with pytest.warns(FusionWarning, match="Left out: 0 Series001 .*, 1 Series002"):
        assert read_stack(folder).shape == (2, 4, 4, 6)
    assert [stack.name for stack in survey(folder).stacks] == [*depths][1:]


def test_a_field_that_lacks_a_plane_is_an_error_that_spares_the_others(numbered):
    places = list(np.ndindex(2, 3, 2))[:-1]
    folder = numbered([f"s_XY0{p}_Z00{z}_CH{c + 1}.tif" for p, z, c in places])
    with pytest.raises(FusionError, match="No file is z=002, c=2 in XY01"):
        read_stack(folder)
    assert order(read_stack(folder, series="XY00")) == list(range(6))


@pytest.mark.parametrize(
    "form", ["r02c0{}f01p01-ch1sk1fk1fl1.tiff", "p_B0{}_s1_w1.tif", "s_XY0{}_CH1.tif"]
)
def test_the_wells_of_a_plate_without_depth_are_not_planes(numbered, form):
    assert read_stack(numbered([form.format(well) for well in range(5)])).axes == "PYX"


def test_an_overlay_without_a_channel_number_is_not_a_channel(numbered):
    ends = ("_ch00", "_ch01", "")
    stack = read_stack(numbered([f"P_Series001_z0{z}{end}.tif" for z in range(2) for end in ends]))
    assert (order(stack), len(stack.passed_over)) == ([0, 1, 3, 4], 2)


def test_pictures_that_the_instrument_did_not_name_are_pointed_out(numbered):
    folder = numbered([f"s_Z00{z}_CH1.tif" for z in range(4)] + ["label.png"])
    with pytest.warns(FusionWarning, match=r"label\.png"):
        assert "1 picture passed over (label.png)" in read_stack(folder).report


@pytest.mark.parametrize(
    ("form", "axes"),
    [
        ("exportz{z}t0{a}.tif", "TZYX"),
        ("exportt0{a}z{z}c{b}.tif", "TZCYX"),
        ("--W0000{a}--P00001--Z0000{z}--T00000--{dye}.tif", "PZCYX"),
        ("TileScan 1_A{a}_z{z}_ch0{b}.tif", "PZCYX"),
        ("TileScan 1_A_{a}_R1_z{z}_ch0{b}.tif", "PZCYX"),
        ("A{a}_0_{z}_{dye}.tiff", "PZCYX"),
        ("{a}/R0_0_{z}_{dye}_LED.tiff", "TZCYX"),
        ("I--L000{a}--S00--U00--V00--J08--E00--O00--X00--Y00--T000{a}--Z0{z}--C0{b}.tif", "TZCYX"),
        ("I--L0000--S0{a}--U00--V00--J08--E00--O00--X00--Y00--T0000--Z0{z}--C0{b}.tif", "PZCYX"),
    ],
)
def test_variants_of_the_schemes_open_on_the_right_axes(numbered, form, axes):
    places = np.ndindex(2, 3, 2 if "C" in axes else 1)
    names = [form.format(a=a + 1, z=z + 1, b=b + 1, dye=DYES[b]) for a, z, b in places]
    stack = read_stack(numbered(names))
    assert (stack.axes, order(stack)) == (axes, list(range(len(names))))


def test_an_in_cell_channel_without_planes_is_carried_along(numbered):
    names = [f"C - 05(fld 2 wv DAPI - DAPI z 0{z}).tif" for z in (1, 2, 3)]
    stack = read_stack(numbered([*names, "C - 05(fld 2 wv TL-Brightfield - dsRed).tif"]))
    assert (stack.axes, order(stack)) == ("ZCYX", [0, 3, 1, 3, 2, 3])
    assert stack.calibration.channel_names == ("DAPI - DAPI", "TL-Brightfield - dsRed")


def test_metamorphs_files_are_one_experiment_also_in_a_batch(tmp_path, noise):
    pixels = noise(2, 2, 2, 5, 8, 8)
    pixels[:, :, 1] = pixels[:, :, 1, :1]
    (tmp_path / "exp.nd").write_text('"NDInfoFile", Version 2.0\n"EndFile"\n')
    for p, t, c in np.ndindex(2, 2, 2):
        name = f"exp_w{c + 1}{('GFP', 'Trans')[c]}_s{p + 1}_t{t + 1}.TIF"
        tifffile.imwrite(tmp_path / name, pixels[p, t, c, 0 if c else slice(None)])
    (found,) = survey(tmp_path).stacks
    for stack in (read_stack(tmp_path), read_stack(tmp_path / "exp.nd"), found.open()):
        assert stack.axes == "PTCZYX"
        np.testing.assert_array_equal(stack, pixels)
