"""`focus-fusion fuse`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import click

from ..core.base.errors import FusionError, Setting
from ..core.drawing import Drawing
from ..core.maps import MAPS
from ..core.result import FusionResult
from ..core.settings import FusionSettings
from ..core.stack.axes import Layout
from ..core.stack.stack import Stack
from ..io.naming.listing import as_path
from ..io.reading import read_stack
from ..io.settings import save_settings
from ..io.sinks.targets import check_paths
from . import options
from .cluster import connected
from .messages import as_flag, working
from .options import file_flag, flag

_CONTRAST_PIXELS = 25_000_000


@click.command(
    params=[
        click.Argument(["inputs"], nargs=-1, metavar="[INPUT]..."),
        file_flag(
            "--output", "-o", required=True, help="Ends in .tif, .ome.tif, .ome.zarr, .png or .jpg."
        ),
        *options.map_flags(type=options.PATH, metavar="FILE"),
        file_flag("--mesh", help="Also write the surface, as .ply, .stl or .glb."),
        file_flag("--figure", help="Also write a .png or .pdf with a scale bar."),
        file_flag("--depth-figure", help="The same, coloured by height, with a legend."),
        file_flag("--report", help="Also write a .pdf with the picture, heights and methods."),
        flag("--z-down", is_flag=True, help="For these four: Z grows downwards."),
        flag(
            "--depth-factor",
            type=float,
            default=1.0,
            metavar="N",
            help="For these four: multiply the heights, as under glass or in water.",
        ),
        options.OVERWRITE,
        *options.SETTINGS,
        file_flag("--save-settings", "saved_settings", help="Save the settings as JSON."),
        options.WORKERS,
        options.SCHEDULER,
    ]
)
def fuse(
    *,
    inputs: tuple[str, ...],
    output: Path,
    z_down: bool,
    depth_factor: float,
    overwrite: bool,
    saved_settings: Path | None,
    workers: int | None,
    scheduler: str | None,
    **typed: Any,
) -> None:
    """Fuse one stack into a sharp image.

    INPUT is a stack file, a folder of planes, or the planes.
    """
    from ..io.writing import fuse_to_files, stitching_note

    settings, (paths, opening) = options.gather_settings(typed, inputs)
    if not (inputs or paths):
        raise click.BadParameter("Name a stack file, a folder or the planes.", param_hint="INPUT")
    opening = replace(opening, tiles=True) if settings.stitch else opening
    stack = read_stack(list(inputs) or paths, **opening.keywords())
    named = {"image": output} | {key: typed[key] for key in MAPS}
    outputs = {kind: as_path(path) for kind, path in named.items() if path is not None}
    asked = {kind: typed[kind] for kind in ("mesh", "figure", "depth_figure", "report")}
    views = {kind: as_path(path) for kind, path in asked.items() if path is not None}
    others = [] if saved_settings is None else [as_path(saved_settings)]
    drawing = Drawing(z_down=z_down, depth_factor=depth_factor)
    others += _export_paths(views, stack, settings) if views else []
    if others:
        check_paths([*outputs.values(), *others], overwrite=overwrite, inputs=stack.files)
    print(f"Input: {stack.report}")
    with connected(scheduler), working("Fusing") as progress:
        result = fuse_to_files(
            stack,
            settings,
            outputs,
            overwrite=overwrite,
            lazy=scheduler is not None,
            judged=bool(views),
            workers=workers,
            progress=progress,
        )
    print(result.summary)
    if not settings.stitch and (note := stitching_note(stack)):
        print(note.worded(as_flag))
    for kind, path in outputs.items():
        unit = kind in MAPS and MAPS[kind].unit(stack.calibration)
        print(f"Wrote {path} (unit: {unit})" if unit else f"Wrote {path}")
    if views:
        _export(result, views, drawing, overwrite)
    if saved_settings is not None:
        save_settings(settings, saved_settings, overwrite=overwrite, **opening.keywords())
        print(f"Wrote {saved_settings}")


def _export_paths(views: Mapping[str, Path], stack: Stack, settings: FusionSettings) -> list[Path]:
    """Every file that `_export` will write. It refuses now what that would refuse."""
    from ..io.exports.figure import checked_name

    if settings.slab and settings.slab.kept:
        raise FusionError(
            "A mesh, a figure or a report needs one picture, not a flattened stack. Use ",
            Setting("reduce", "max"),
            ".",
        )
    paths = [checked_name(kind.removeprefix("depth_"), path) for kind, path in views.items()]
    layout = Layout(stack.axes, stack.shape, settings.focus_channel)
    axes = layout.map_axes.replace("P", "") if settings.stitch else layout.map_axes
    places = _places(axes, layout.shape_of(axes))
    return [path.with_stem(path.stem + mark) for mark in places for path in paths]


def _export(
    result: FusionResult, views: Mapping[str, Path], drawing: Drawing, overwrite: bool
) -> None:
    """Write a file of each kind for each stack of a series, all with the contrast of the first."""
    from ..core.topography.surface import Topography
    from ..core.topography.view import View
    from ..io.exports import figure, mesh, report, tables

    writers: dict[str, Callable[..., None]] = {
        "mesh": mesh.write_mesh,
        "figure": figure.write_figure,
        "depth_figure": partial(figure.write_figure, depth=True),
        "report": report.write_report,
    }
    places, looks = _places(result.map_axes, result.height.shape), None
    for mark, at in places.items():
        if len(places) > 1 and looks is None:
            looks = View.of(result, at=at, most_pixels=_CONTRAST_PIXELS, heights=False).looks
        surface = Topography.of(result, drawing, at)
        for kind, path in views.items():
            target = path.with_stem(path.stem + mark)
            writers[kind](result, target, drawing, at=at, looks=looks, overwrite=overwrite)
            known = tables.calibration_in_words(surface, heights=kind != "figure")
            print(f"Wrote {target}. {known}")


def _places(axes: str, shape: tuple[int, ...]) -> dict[str, dict[str, int]]:
    """The index of each height map, by the mark that its files get, such as "_T03"."""
    sizes = {a: size for a, size in zip(axes, shape, strict=True) if a not in "YX" and size > 1}
    places = (dict(zip(sizes, at, strict=True)) for at in product(*map(range, sizes.values())))
    return {
        "".join(f"_{a}{n:0{len(str(sizes[a] - 1))}}" for a, n in at.items()): at for at in places
    }
