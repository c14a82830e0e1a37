"""`focus-fusion fuse`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from ..core.maps import MAPS
from ..core.settings import FusionSettings
from ..io.naming.listing import as_path
from ..io.opening import Opening
from ..io.reading import read_stack
from ..io.settings import save_settings
from ..io.sinks.targets import check_paths
from . import options
from .cluster import connected
from .messages import working


@options.with_flags(Opening, FusionSettings)
@options.with_map_flags(Path, "FILE")
def fuse(
    output: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Ends in .tif, .ome.tif, .ome.zarr, .png or .jpg.",
        ),
    ],
    inputs: Annotated[
        list[str] | None,
        Argument(metavar="INPUT", help="A stack file, a folder of planes, or the planes."),
    ] = None,
    mesh: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the surface, as .ply, .stl or .glb.")
    ] = None,
    figure: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a .png or .pdf with a scale bar.")
    ] = None,
    depth_figure: Annotated[
        Path | None, Option(metavar="FILE", help="The same, coloured by height, with a legend.")
    ] = None,
    z_down: Annotated[
        bool, Option("--z-down", help="For the mesh and the depth figure: Z grows downwards.")
    ] = False,
    overwrite: options.Overwrite = False,
    parameters: options.Parameters = None,
    dictionary: options.DictionaryFile = None,
    settings_file: options.SettingsFile = None,
    saved_settings: Annotated[
        Path | None, Option("--save-settings", metavar="FILE", help="Save the settings as JSON.")
    ] = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    **typed: Any,
) -> None:
    """Fuse one stack into a sharp image."""
    from ..io.exports.views import view_paths, write_views
    from ..io.stack_to_files import fuse_to_files

    settings, (paths, opening) = options.gather_settings(
        settings_file, parameters, dictionary, typed
    )
    if not (inputs or paths):
        raise BadParameter("Name a stack file, a folder or the planes.", param_hint="INPUT")
    stack = read_stack(inputs or paths, **opening.keywords())
    named = {"image": output} | {key: typed[key] for key in MAPS}
    outputs = {kind: as_path(path) for kind, path in named.items() if path is not None}
    asked = {"mesh": mesh, "figure": figure, "depth_figure": depth_figure}
    views = {kind: as_path(path) for kind, path in asked.items() if path is not None}
    others = [] if saved_settings is None else [as_path(saved_settings)]
    if others := others + view_paths(views, stack, settings):
        check_paths([*outputs.values(), *others], overwrite=overwrite, inputs=stack.files)
    print(f"Input: {stack.report}")
    with connected(scheduler), working("Fusing") as progress:
        result = fuse_to_files(
            stack,
            settings,
            outputs,
            overwrite=overwrite,
            lazy=scheduler is not None,
            workers=workers,
            progress=progress,
        )
    for kind, path in outputs.items():
        unit = kind in MAPS and MAPS[kind].unit(stack.calibration)
        print(f"Wrote {path} (unit: {unit})" if unit else f"Wrote {path}")
    for path, caveat in write_views(result, views, z_down=z_down, overwrite=overwrite):
        print(f"Wrote {path}. {caveat}" if caveat else f"Wrote {path}")
    if saved_settings is not None:
        save_settings(settings, saved_settings, overwrite=overwrite, **opening.keywords())
        print(f"Wrote {saved_settings}")
