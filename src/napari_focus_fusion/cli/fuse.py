"""`focus-fusion fuse`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from ..core.heights import height_unit
from ..io.naming.listing import as_path
from ..io.reading import read_stack
from ..io.settings import save_settings
from ..io.sinks.targets import check_paths
from ..io.stack_to_files import fuse_to_files
from . import options
from .cluster import connected
from .messages import working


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
    index_map: Annotated[
        Path | None, Option(metavar="FILE", help="Also write each pixel's plane, from 0.")
    ] = None,
    height_map: Annotated[
        Path | None, Option(metavar="FILE", help="Also write heights, in Z's units or in planes.")
    ] = None,
    confidence_map: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the confidence, from 0 to 1.")
    ] = None,
    overwrite: options.Overwrite = False,
    pattern: options.Pattern = None,
    axes: options.Axes = None,
    method: options.MethodName = None,
    parameters: options.Parameters = None,
    dictionary: options.DictionaryFile = None,
    focus_channel: options.FocusChannel = None,
    align: options.Align = None,
    match_exposure: options.MatchExposure = None,
    blend: options.Blend = None,
    prefer: options.Prefer = None,
    exclude: options.Exclude = None,
    settings_file: options.SettingsFile = None,
    saved_settings: Annotated[
        Path | None, Option("--save-settings", metavar="FILE", help="Save the settings as JSON.")
    ] = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Fuse one stack into a sharp image."""
    settings, recorded = options.gather_settings(
        settings_file,
        method=method,
        parameters=parameters,
        dictionary=dictionary,
        focus_channel=focus_channel,
        align=align,
        match_exposure=match_exposure,
        blend=blend,
        prefer=prefer,
        exclude=exclude,
    )
    if not (inputs or recorded.paths):
        raise BadParameter("Name a stack file, a folder or the planes.", param_hint="INPUT")
    axes = recorded.axes if axes is None else axes
    pattern = recorded.pattern if pattern is None else pattern
    stack = read_stack(inputs or recorded.paths, pattern=pattern, axes=axes)
    named = {
        "image": output,
        "index_map": index_map,
        "height_map": height_map,
        "confidence_map": confidence_map,
    }
    outputs = {kind: as_path(path) for kind, path in named.items() if path is not None}
    if saved_settings is not None:
        paths = [*outputs.values(), as_path(saved_settings)]
        check_paths(paths, overwrite=overwrite, inputs=stack.files)
    print(f"Input: {stack.axes} {' × '.join(map(str, stack.shape))}, {stack.dtype}")
    with connected(scheduler), working("Fusing") as progress:
        fuse_to_files(
            stack,
            settings,
            outputs,
            overwrite=overwrite,
            lazy=scheduler is not None,
            workers=workers,
            progress=progress,
        )
    for kind, path in outputs.items():
        unit = f" (unit: {height_unit(stack.calibration)})" if kind == "height_map" else ""
        print(f"Wrote {path}{unit}")
    if saved_settings is not None:
        save_settings(settings, saved_settings, overwrite=overwrite, axes=axes, pattern=pattern)
        print(f"Wrote {saved_settings}")
