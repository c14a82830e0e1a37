"""`stitch`: the steps from fused tiles to one result."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..base.errors import FusionError, FusionWarning, warn
from ..base.run import Progress, Run
from ..result import FusionResult, completed
from ..settings import FusionSettings
from ..stack.calibration import Calibration
from .layout import first_guess, plan_layout, wells_of
from .mosaic import Mosaic
from .registration import Placement, place_tiles
from .relief import Relief
from .shading import estimate_shading
from .tiles import Tiles

_NAMED_TILES = 12


def stitch(
    result: FusionResult,
    *,
    grid: str | tuple[int, int] | None = FusionSettings.grid,
    flat_field: bool = FusionSettings.flat_field,
    workers: int | None = None,
    progress: Progress | None = None,
) -> FusionResult:
    """Join the fused tiles of a scan into one picture and one relief.

    Parameters
    ----------
    result
        What `fuse` returned for a stack whose tiles lie along the axis P.
    grid
        The columns and rows, as ``(4, 3)`` or ``"4x3"``. It is needed only if neither the stage
        positions nor the file names say where the tiles lie. The order of recording and the
        overlap are found.
    flat_field
        Estimate the shading and each tile's brightness from the overlaps, and remove them.
    workers, progress
        As for `fuse`.

    Returns
    -------
    FusionResult
        Without P, unless the tiles form separate groups, such as the wells of a plate: then P
        holds a mosaic for each. Its planes span those of all tiles, in absolute Z.
        ``provenance["mosaic"]`` lists where each tile was put.

    Raises
    ------
    FusionError
        If the tiles' places are unknown or impossible, or if no tiles overlap.

    Warns
    -----
    FusionWarning
        With the names of tiles that match no neighbour, and so lie where the stage put them.

    Notes
    -----
    A lazy result is fused now, once, into temporary files. The mosaic is then lazy too, and reads
    from those.

    With ``blend="select"`` and ``flat_field=False``, every pixel is a pixel of one fused tile.
    Otherwise tiles are placed to a fraction of a pixel.

    Examples
    --------
    >>> import numpy as np
    >>> from napari_focus_fusion import fuse
    >>> stack = np.full((3, 96, 160), 100, np.uint8)
    >>> stack[1] = np.random.default_rng(0).integers(50, 150, (96, 160))
    >>> tiles = fuse(np.stack([stack[..., :96], stack[..., 64:]]), axes="PZYX")
    >>> stitch(tiles, grid=(2, 1)).image.shape
    (96, 160)
    """
    if not isinstance(result, FusionResult):
        raise FusionError(f"stitch takes what fuse returns; got {type(result).__name__}.")
    if "mosaic" in result.provenance:
        raise FusionError("This result is stitched already. Pass that of the tiles.")
    asked = FusionSettings(stitch=True, grid=grid, flat_field=flat_field)  # type: ignore[arg-type]
    sizes = dict(zip(result.axes, result.image.shape, strict=True))
    layout = plan_layout(result.calibration, sizes, asked.grid)
    with Run(workers, progress) as run:
        is_lazy = hasattr(result.image, "dask")
        fusing, guessing, placing, levelling, shading, painting = run.split(
            40 * is_lazy, 1, 3, 1, 1, 4 * (not is_lazy)
        )
        tiles = Tiles(result, workers, lambda done, total: fusing.report(done / total))
        result = replace(
            result, provenance=completed(result.provenance, tiles.summary, tiles.pending)
        )
        placement = place_tiles(tiles, first_guess(tiles, layout, guessing), placing)
        relief = Relief(result, tiles, placement, levelling)
        alike = placement.matched + placement.alike
        channels = range(sizes.get("C", 1) if flat_field else 0)
        models = [estimate_shading(tiles, c, placement.corners, alike, shading) for c in channels]
        is_blended = result.provenance.get("blend", "select") != "select"
        mosaic = Mosaic(tiles, placement, relief, models, is_blended, shading)
        arrays = mosaic.arrays(painting)

    names = result.calibration.position_names
    names = names if len(names) == len(tiles) else tuple(f"P={p}" for p in range(len(tiles)))
    found = _warnings(placement, names, "stage" if layout.stage is not None else "grid")
    warn(*(tiles.warnings if is_lazy else ()), *found)
    count = mosaic.sizes["P"]
    joined = f"{len(tiles):,} tiles stitched" + f" into {count:,} separate mosaics" * (count > 1)
    summary = "; ".join(filter(None, [tiles.summary, joined]))
    record: dict[str, Any] = {
        "positions": mosaic.corners.round(3).tolist(),
        "groups": placement.groups.tolist(),
        "z_errors": relief.errors.round(3).tolist(),
        "unmatched": _unmatched(placement),
    }
    options = {"stitch": True, "grid": asked.grid, "flat_field": asked.flat_field}
    stacks = [mosaic.sizes[letter] for letter in mosaic.axes("height") if letter not in "CYX"]
    return FusionResult(
        **arrays,
        stages={"final": arrays["index_map"]},
        transforms=np.broadcast_to(np.eye(3), (*stacks, relief.depth, 3, 3)),
        provenance=result.provenance | options | {"mosaic": record, "summary": summary},
        axes=mosaic.axes("image"),
        map_axes=mosaic.axes("height"),
        calibration=_by_group(relief.calibration, placement, mosaic.corners[0]),
        source_paths=result.source_paths,
        warnings=(*tiles.warnings, *found),
        summary=summary,
    )


def _unmatched(placement: Placement) -> list[int]:
    return sorted(set(range(len(placement.groups))).difference(*placement.matched))


def _warnings(placement: Placement, names: tuple[str, ...], source: str) -> list[FusionWarning]:
    def listed(words: list[str]) -> str:
        more = len(words) - _NAMED_TILES
        return ", ".join(words[:_NAMED_TILES]) + f" and {more:,} more" * (more > 0)

    is_alone = np.bincount(placement.groups)[placement.groups] == 1
    unmatched = [tile for tile in _unmatched(placement) if not is_alone[tile]]
    seams = [pair for pair in placement.conflicting if not set(pair) & set(unmatched)]
    lists = {
        "These positions overlap no other, and are not joined": [
            names[tile] for tile in np.flatnonzero(is_alone)
        ],
        f"These tiles are blank or match no neighbour, so the {source} placed them": [
            names[tile] for tile in unmatched if placement.matched
        ],
        "These tiles differ where they overlap, so look at their seams": [
            f"{names[first]} with {names[second]}" for first, second in seams
        ],
    }
    found = [f"{text}: {listed(words)}." for text, words in lists.items() if words]
    if not placement.matched:
        found.append(f"No overlap could be matched, so the {source} placed {listed([*names])}.")
    return list(map(FusionWarning, found))


def _by_group(calibration: Calibration, placement: Placement, first: Array) -> Calibration:
    """Keep the `first` tile in its place. Several mosaics get their wells' names and places."""
    groups = [np.flatnonzero(placement.groups == n) for n in np.unique(placement.groups)]
    names, stage = np.array(calibration.position_names), np.array(calibration.stage_positions)
    bare = replace(calibration, position_names=(), stage_positions=())
    if len(groups) == 1:
        starts = zip("YX", first, strict=True)
        return bare.shifted({a: -round(n) for a, n in starts if a in calibration.translate})
    if len(names):
        own = [str(names[each[0]]) for each in groups]
        all_wells = wells_of(calibration.position_names)
        wells = [all_wells[each[0]] or name for each, name in zip(groups, own, strict=True)]
        bare = replace(bare, position_names=tuple(wells if len(set(wells)) == len(wells) else own))
    middles = (tuple(stage[each].mean(axis=0).tolist()) for each in groups if len(stage))
    return replace(bare, stage_positions=tuple(middles))
