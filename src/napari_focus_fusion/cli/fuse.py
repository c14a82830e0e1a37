"""`focus-fusion fuse`."""

from pathlib import Path
from typing import Any

import click

from ..core.maps import MAPS
from ..io.naming.listing import as_path
from ..io.reading import read_stack
from ..io.settings import save_settings
from ..io.sinks.targets import check_paths
from . import options
from .cluster import connected
from .messages import working
from .options import file_flag, flag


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
        flag(
            "--z-down", is_flag=True, help="For the mesh and the depth figure: Z grows downwards."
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
    overwrite: bool,
    saved_settings: Path | None,
    workers: int | None,
    scheduler: str | None,
    **typed: Any,
) -> None:
    """Fuse one stack into a sharp image.

    INPUT is a stack file, a folder of planes, or the planes.
    """
    from ..io.writing import fuse_to_files

    settings, (paths, opening) = options.gather_settings(typed, inputs)
    if not (inputs or paths):
        raise click.BadParameter("Name a stack file, a folder or the planes.", param_hint="INPUT")
    stack = read_stack(list(inputs) or paths, **opening.keywords())
    named = {"image": output} | {key: typed[key] for key in MAPS}
    outputs = {kind: as_path(path) for kind, path in named.items() if path is not None}
    asked = {kind: typed[kind] for kind in ("mesh", "figure", "depth_figure")}
    views = {kind: as_path(path) for kind, path in asked.items() if path is not None}
    others = [] if saved_settings is None else [as_path(saved_settings)]
    if views:
        from ..io.exports.views import view_paths, write_views

        others += view_paths(views, stack, settings)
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
    for kind, path in outputs.items():
        unit = kind in MAPS and MAPS[kind].unit(stack.calibration)
        print(f"Wrote {path} (unit: {unit})" if unit else f"Wrote {path}")
    if views:
        for path, caveat in write_views(result, views, z_down=z_down, overwrite=overwrite):
            print(f"Wrote {path}. {caveat}" if caveat else f"Wrote {path}")
    if saved_settings is not None:
        save_settings(settings, saved_settings, overwrite=overwrite, **opening.keywords())
        print(f"Wrote {saved_settings}")
