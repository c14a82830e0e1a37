"""Meshes and figures of a result: one file for each stack of a series."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from ...core.base.arrays import Array
from ...core.base.errors import FusionError, Setting
from ...core.engine.job import FusionJob
from ...core.result import FusionResult
from ...core.settings import FusionSettings
from ...core.stack.stack import Stack
from ...core.topography.colours import displayed, usual_looks
from ...core.topography.surface import Topography, part_of, surface_mesh
from .figure import check_figure, write_figure
from .mesh import check_mesh_name, write_mesh


def write_view(
    kind: str, picture: Array, surface: Topography, path: Path, *, overwrite: bool = False
) -> None:
    """Write a "mesh", "figure" or "depth_figure" of a surface and its (Y, X, 3) uint8 picture."""
    if kind == "mesh":
        write_mesh(surface_mesh(surface, picture), path, overwrite=overwrite)
    else:
        write_figure(picture, surface, path, depth=kind == "depth_figure", overwrite=overwrite)


def view_caveat(kind: str, surface: Topography) -> str:
    """What a user should know about a view whose calibration is incomplete, or nothing."""
    known, caveats = surface.calibration.scale, []
    if "X" not in known:
        caveats.append("The pixel size is unknown, so lengths are in pixels.")
    if "Z" not in known and kind != "figure":
        caveats.append("The Z step is unknown, so heights are in planes.")
    return " ".join(caveats)


def view_paths(views: Mapping[str, Path], stack: Stack, settings: FusionSettings) -> list[Path]:
    """Every file that `write_views` will write. It refuses now what that would refuse."""
    if not views:
        return []
    layout = FusionJob(stack, settings=settings).layout
    if layout.flattened:
        raise FusionError(
            "A mesh or a figure needs one picture, not a flattened stack. Use ",
            Setting("reduce", "max"),
            ".",
        )
    for kind, path in views.items():
        if kind == "mesh":
            check_mesh_name(path)
        else:
            check_figure(path, layout.plane_shape)
    places = _places(layout.map_axes, layout.shape_of(layout.map_axes))
    return [path.with_stem(path.stem + mark) for mark in places for path in views.values()]


def write_views(
    result: FusionResult,
    views: Mapping[str, Path],
    *,
    z_down: bool = False,
    overwrite: bool = False,
) -> Iterator[tuple[Path, str]]:
    """Write the `views`, given by kind, and yield each file with its caveat.

    A series is shown throughout with the contrast of its first stack. Channels that each have
    heights of their own are shown one by one.
    """
    looks = None
    for mark, at in _places(result.map_axes, result.height.shape).items() if views else ():
        pixels = part_of(result.image, result.axes, at, "YXCS")
        looks = looks or usual_looks(pixels, result.calibration.channel_colors)
        shown = [look if at.get("C", c) == c else None for c, look in enumerate(looks)]
        picture, surface = displayed(pixels, shown), Topography.of(result, at, z_down=z_down)
        for kind, path in views.items():
            target = path.with_stem(path.stem + mark)
            write_view(kind, picture, surface, target, overwrite=overwrite)
            yield target, view_caveat(kind, surface)


def _places(axes: str, shape: tuple[int, ...]) -> dict[str, dict[str, int]]:
    """The index of each height map, by the mark that its files get, such as "_T03"."""
    sizes = {a: size for a, size in zip(axes, shape, strict=True) if a not in "YX" and size > 1}
    places = (dict(zip(sizes, at, strict=True)) for at in np.ndindex(*sizes.values()))
    return {
        "".join(f"_{a}{n:0{len(str(sizes[a] - 1))}}" for a, n in at.items()): at for at in places
    }
