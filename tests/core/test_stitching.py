"""Tile scans, cut from one stack whose picture and heights are known."""

import gc
from dataclasses import replace

import dask.array
import numpy as np
import pytest
import trimesh
from scipy.ndimage import affine_transform, gaussian_filter
from simulation.scans import PIXEL, Z_STEP, cut_into_tiles, slope

import napari_focus_fusion as ff
from napari_focus_fusion.core.base.errors import gathered_warnings
from napari_focus_fusion.core.heights import physical_height

SHAPE = (300, 420)


@pytest.fixture(scope="module")
def specimen():
    return slope(SHAPE, 12)


@pytest.fixture(scope="module")
def scan(specimen):
    return cut_into_tiles(specimen[0], 3, 2, overlap=0.2, stage_error=5, spare_planes=3, z_error=1)


@pytest.fixture(scope="module")
def fused(scan):
    return ff.fuse(scan, blend="select")


@pytest.fixture(scope="module")
def mosaic(fused):
    return ff.stitch(fused)


def texture(sigma=1.5, seed=0):
    grain = gaussian_filter(np.random.default_rng(seed).normal(size=SHAPE), sigma)
    return grain / grain.std()


def flat_scan(picture, columns=3, rows=2, **options):
    """The scan of a flat specimen, and its tiles as if they had been fused."""
    options = {"overlap": 0.2, "stage_error": 5, "noise": 3} | options
    scan = cut_into_tiles(picture.clip(0).astype(np.uint16)[None], columns, rows, **options)
    ones = np.ones(scan.pixels[:, 0].shape, np.float32)
    maps = ones.astype(np.uint8), ones, ones, {}, np.zeros((len(ones), 3, 3, 3))
    calibration = replace(scan.calibration, z_by_position=())
    return scan, ff.FusionResult(scan.pixels[:, 0], *maps, {}, "PYX", "PYX", calibration)


def with_calibration(result, **changes):
    return replace(result, calibration=replace(result.calibration, **changes))


def shading_left(scan, mosaic, picture):
    """The spread of the mosaic's brightness against the specimen's, as a share."""
    covered = scan.covered(mosaic)
    made, true = (
        gaussian_filter(np.where(covered, each, 0.0), 6)[covered]
        for each in (mosaic.image, scan.part_of(picture, mosaic))
    )
    return np.std(made / true) / np.mean(made / true)


def test_the_mosaic_is_the_fusion_of_the_uncut_stack(specimen, scan, mosaic):
    assert (mosaic.axes, mosaic.image.dtype) == ("YX", np.uint16)
    assert scan.misplacement(mosaic).max() < 0.2
    whole = scan.part_of(ff.fuse(specimen[0], blend="select").image, mosaic).astype(float)
    covered = scan.covered(mosaic)
    assert np.std(mosaic.image[covered] / whole[covered]) < 0.02
    assert not mosaic.image[~covered].any()
    assert not mosaic.confidence[~covered].any()


def test_heights_join_in_absolute_z_without_the_tiles_errors(specimen, scan, mosaic):
    heights = physical_height(mosaic.height, mosaic.calibration) / Z_STEP
    errors = (heights - scan.part_of(specimen[1], mosaic))[mosaic.confidence > 0.1]
    assert errors.size > 0.8 * heights.size
    assert abs(np.median(errors)) < 1  # That of the middle tile is not known.
    assert np.percentile(abs(errors - np.median(errors)), 95) < 0.3
    assert np.abs(mosaic.index_map - mosaic.height)[mosaic.confidence > 0.1].mean() < 0.6


def test_without_a_flat_field_select_keeps_the_recorded_values(scan, fused):
    mosaic = ff.stitch(fused, flat_field=False)
    is_recorded = ~scan.covered(mosaic)
    corners = np.rint(mosaic.provenance["mosaic"]["positions"]).astype(int)
    for (top, left), tile in zip(corners, fused.image, strict=True):
        place = np.s_[top : top + tile.shape[0], left : left + tile.shape[1]]
        is_recorded[place] |= mosaic.image[place] == tile
    assert is_recorded.all()


@pytest.mark.parametrize("turn", [[[1, 0], [0, -1]], [[-1, 0], [0, -1]], [[0, 1], [-1, 0]]])
def test_the_stage_may_be_mirrored_or_swapped(turn):
    scan, tiles = flat_scan(1000 + 200 * texture())
    stage = np.array(tiles.calibration.stage_positions) @ turn
    turned = with_calibration(tiles, stage_positions=tuple(map(tuple, stage)))
    assert scan.misplacement(ff.stitch(turned)).max() < 0.1


@pytest.mark.parametrize("snake", [False, True])
def test_a_grid_needs_neither_its_order_nor_its_overlap(snake):
    scan, tiles = flat_scan(1000 + 200 * texture(), snake=snake, overlap=0.3)
    unplaced = with_calibration(tiles, stage_positions=())
    assert scan.misplacement(ff.stitch(unplaced, grid=(3, 2))).max() < 0.1
    with pytest.raises(ff.FusionError, match=r"do not say where.*grid"):
        ff.stitch(unplaced)


def test_stage_positions_serve_without_a_pixel_size():
    scan, tiles = flat_scan(1000 + 200 * texture())
    assert scan.misplacement(ff.stitch(with_calibration(tiles, scale={}, units={}))).max() < 0.1


def beads():
    rng, picture = np.random.default_rng(0), np.zeros(SHAPE)
    picture[*rng.integers(0, SHAPE, (70, 2)).T] = rng.uniform(1e4, 3e4, 70)
    return 110 + gaussian_filter(picture, 2)


def grating():
    y, x = np.sign(np.sin(0.5 * np.indices(SHAPE)))
    return 1000 + gaussian_filter(400 * y * x, 1) + 50 * texture()


@pytest.mark.parametrize(
    ("picture", "options"),
    [
        (beads(), {"dark": 100}),
        (grating(), {"stage_error": 9}),
        (1000 + 200 * texture(), {"overlap": 0.07, "stage_error": 1}),
        (1000 + 200 * texture(), {"shading": 0.6, "rotation": 3, "whole_pixels": False}),
        (1000 + 30 * texture(2), {"noise": 30}),
    ],
    ids=["sparse", "repetitive", "narrow", "rotated", "noisy"],
)
def test_hard_scans_are_placed_and_lose_their_shading(picture, options):
    scan, tiles = flat_scan(picture, **options)
    mosaic = ff.stitch(tiles)
    assert scan.misplacement(mosaic).max() < 0.3
    assert shading_left(scan, mosaic, picture) < 0.015


def test_a_tile_that_flickered_gets_the_brightness_of_the_others():
    picture = 1000 + 200 * texture()
    scan, tiles = flat_scan(picture)
    tiles.image[1] = tiles.image[1] * 1.2
    assert shading_left(scan, ff.stitch(tiles), picture) < 0.01
    assert shading_left(scan, ff.stitch(tiles, flat_field=False), picture) > 0.05


def test_tiles_between_pixels_are_moved_by_the_fraction():
    picture = 1000 + 200 * texture(2)
    scan, tiles = flat_scan(picture, whole_pixels=False, shading=0, noise=0)
    mosaic = ff.stitch(tiles)
    shift = np.median(scan.corners - mosaic.provenance["mosaic"]["positions"], axis=0)
    truth = affine_transform(picture, [1, 1], shift, mosaic.image.shape)
    assert np.std((mosaic.image - truth)[20:-20, 20:-20]) < 4


def test_a_blank_tile_keeps_its_stage_position_and_is_named():
    scan, tiles = flat_scan(1000 + 200 * texture(), stage_error=0)
    tiles.image[4] = np.random.default_rng(0).normal(1000, 3, tiles.image[4].shape)
    with pytest.warns(ff.FusionWarning, match=r"stage placed them: tile 5\.$"):
        mosaic = ff.stitch(tiles)
    assert mosaic.provenance["mosaic"]["unmatched"] == [4]
    assert scan.misplacement(mosaic).max() < 1


def test_unrelated_tiles_stay_where_the_stage_put_them():
    _, tiles = flat_scan(1000 + 200 * texture())
    for seed, tile in enumerate(tiles.image):
        tile[...] = 1000 + 200 * texture(3, seed)[: tile.shape[0], : tile.shape[1]]
    with pytest.warns(ff.FusionWarning, match="No overlap could be matched"):
        placed = np.array(ff.stitch(tiles).provenance["mosaic"]["positions"])
    stage = np.array(tiles.calibration.stage_positions) / PIXEL
    np.testing.assert_allclose(placed - placed[0], stage - stage[0], atol=0.2)
    with pytest.raises(ff.FusionError, match="nothing in common"):
        ff.stitch(tiles, grid="3x2")


def test_wells_are_never_joined_even_if_the_stage_counts_from_each():
    _, first = flat_scan(1000 + 200 * texture(), 2, 1)
    _, second = flat_scan(3000 + 200 * texture(seed=1), 2, 1)
    names = ("image", "index_map", "height", "confidence")
    both = {name: np.concatenate([getattr(first, name), getattr(second, name)]) for name in names}
    plate = with_calibration(
        replace(first, **both),
        position_names=("B2_f1", "B2_f2", "B3_f1", "B3_f2"),
        stage_positions=first.calibration.stage_positions * 2,
    )
    wells = ff.stitch(plate)
    assert (wells.axes, wells.calibration.position_names) == ("PYX", ("B2", "B3"))
    assert np.median(wells.image, axis=(1, 2)) == pytest.approx([1000, 3000], rel=0.02)


@pytest.mark.parametrize(
    ("factor", "message"),
    [(5, "do not overlap"), (1e-3, "within"), (1e9, "metre"), (np.nan, "not numbers")],
)
def test_absurd_positions_are_refused_before_any_pixel_is_read(scan, factor, message):
    class Unread:
        shape, dtype, axes = scan.shape, scan.dtype, scan.axes
        stage = np.array(scan.calibration.stage_positions) * factor
        calibration = replace(scan.calibration, stage_positions=tuple(map(tuple, stage)))
        __getitem__ = None

    with pytest.raises(ff.FusionError, match=message):
        ff.fuse(Unread(), stitch=True)


@pytest.mark.parametrize("grid", ["4x2", "99999999x99999999", "0x6", "-3x-2", "six", (3, 2, 1)])
def test_an_impossible_grid_is_refused(fused, grid):
    with pytest.raises(ff.FusionError, match="columns and rows"):
        ff.stitch(fused, grid=grid)


def test_channels_and_time_points_share_the_layout_of_the_one_with_texture():
    scan, tiles = flat_scan(1000 + 200 * texture(), shading=0)
    image = np.full((2, 6, 2, *tiles.image.shape[1:]), 7, np.uint16)
    image[1, :, 1], image[0, :, 0] = tiles.image, 9
    maps = {n: np.stack([getattr(tiles, n)] * 2) for n in ("index_map", "height", "confidence")}
    mosaic = ff.stitch(replace(tiles, image=image, axes="TPCYX", map_axes="TPYX", **maps))
    assert (mosaic.axes, mosaic.map_axes) == ("TCYX", "TYX")
    assert scan.misplacement(mosaic).max() < 0.1
    assert np.unique(mosaic.image[0, 0]).tolist() == [0, 9]
    np.testing.assert_array_equal(mosaic.image[0, 0] > 0, mosaic.image[1, 1] > 0)


def test_a_lazy_scan_is_fused_once_and_leaves_no_files(fused, mosaic, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    reads = []

    def counted(array):
        chunks = dask.array.from_array(array, (1, 64, -1))
        return chunks.map_blocks(lambda block: reads.append(1) or block, meta=array[:0])

    names = ("image", "index_map", "height", "confidence")
    tiles = replace(fused, **{name: counted(getattr(fused, name)) for name in names})
    lazy = ff.stitch(tiles)
    for name in names:
        np.testing.assert_array_equal(getattr(lazy, name).compute(), getattr(mosaic, name))
    assert len(reads) == 4 * tiles.image.npartitions
    del lazy
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_a_mosaic_can_be_measured(specimen, scan, mosaic, tmp_path):
    ff.write_mesh(mosaic, tmp_path / "relief.ply")
    vertices = trimesh.load(tmp_path / "relief.ply").vertices
    rise = np.ptp(scan.part_of(specimen[1], mosaic)) * Z_STEP
    assert np.ptp(vertices[:, 0]) == pytest.approx(mosaic.image.shape[1] * PIXEL, rel=0.02)
    assert np.ptp(np.percentile(vertices[:, 2], [0.5, 99.5])) == pytest.approx(rise, rel=0.15)


@pytest.mark.parametrize("lazy", [False, True])
def test_heights_that_a_shallow_tile_cuts_off_are_not_trusted(lazy):
    planes = np.stack(
        [1000 + 200 * gaussian_filter(texture(1), 0.6 * abs(z - 5)) for z in range(8)]
    )
    tiles = np.stack([planes[:, :96, :128], planes[:, :96, 88:216]]).astype(np.float32)
    tiles[1, 5:] = np.nan
    with gathered_warnings():
        tiles = dask.array.from_array(tiles) if lazy else tiles
        confidence = np.asarray(ff.fuse(tiles, axes="PZYX", stitch=True, grid="2x1").confidence)
    assert np.median(confidence[:, :80]) > 0.3
    assert np.mean(confidence[:, 136:] > 0) < 0.02
