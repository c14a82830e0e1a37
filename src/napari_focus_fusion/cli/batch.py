"""`focus-fusion batch`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from ..core.maps import MAPS
from ..core.settings import FusionSettings
from ..io.opening import Opening
from ..io.sinks.targets import SUFFIXES
from . import options
from .cluster import connected
from .messages import say, working

if TYPE_CHECKING:
    from ..io.batch.running import BatchItem

_FORMATS = [suffix.removeprefix(".") for suffix in SUFFIXES]


@options.with_flags(Opening, FusionSettings)
@options.with_map_flags(bool)
def batch(
    folder: Annotated[
        Path,
        Argument(metavar="FOLDER", help="Stack files, or folders of planes."),
    ],
    output: Annotated[
        Path, Option("--output", "-o", metavar="FOLDER", help="For the results and their summary.")
    ],
    file_format: Annotated[
        str, Option("--format", metavar="|".join(_FORMATS), help="The format of the results.")
    ] = _FORMATS[0],
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace results of other settings or changed inputs.")
    ] = False,
    parameters: options.Parameters = None,
    dictionary: options.DictionaryFile = None,
    settings_file: options.SettingsFile = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    **typed: Any,
) -> None:
    """Fuse every stack in a folder or file. Run it again to do only what is missing."""
    from ..io.batch.running import run_batch
    from ..io.batch.summary import SUMMARY

    settings, (_, opening) = options.gather_settings(settings_file, parameters, dictionary, typed)
    maps: dict[str, Any] = {key: bool(typed[key]) for key in MAPS}
    with connected(scheduler), working("Fusing") as progress:
        items = run_batch(
            folder,
            output,
            settings,
            **opening.keywords(),
            suffix="." + file_format.lower().removeprefix("."),
            **maps,
            overwrite=overwrite,
            lazy=scheduler is not None,
            workers=workers,
            progress=progress,
            on_found=lambda found: print(f"Found {found.report}"),
            on_item=_show,
        )
    counts = Counter(item.status for item in items)
    tally = ", ".join(f"{counts[status]} {status}" for status in ("done", "skipped", "failed"))
    print(f"{tally}. The summary is {output / SUMMARY}")
    if counts["failed"]:
        raise Exit(1)


def _show(item: "BatchItem") -> None:
    print(f"{item.status:<8}{item.seconds:7.1f} s  {item.name}")
    for problem in item.problems:
        say(f"{'Error' if item.status == 'failed' else 'Warning'}: {item.name}: ", problem)
