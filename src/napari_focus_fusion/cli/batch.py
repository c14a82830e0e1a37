"""`focus-fusion batch`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..core.maps import MAPS
from ..io.sinks.targets import SUFFIXES
from . import options
from .cluster import connected
from .messages import say, working
from .options import file_flag, flag

if TYPE_CHECKING:
    from ..io.batch.running import BatchItem

_FORMATS = [suffix.removeprefix(".") for suffix in SUFFIXES]


@click.command(
    params=[
        click.Argument(["folder"], type=options.PATH),
        file_flag(
            "--output",
            "-o",
            required=True,
            metavar="FOLDER",
            help="For the results and their summary.",
        ),
        flag(
            "--format",
            "file_format",
            default=_FORMATS[0],
            show_default=True,
            metavar="|".join(_FORMATS),
            help="The format of the results.",
        ),
        *options.map_flags(is_flag=True),
        flag(
            "--overwrite", is_flag=True, help="Replace results of other settings or changed inputs."
        ),
        *options.SETTINGS,
        options.WORKERS,
        options.SCHEDULER,
    ]
)
def batch(
    *,
    folder: Path,
    output: Path,
    file_format: str,
    overwrite: bool,
    workers: int | None,
    scheduler: str | None,
    **typed: Any,
) -> None:
    """Fuse every stack in a folder or file.

    FOLDER holds stack files, or folders of planes. Run it again to do only what is missing.
    """
    from ..io.batch.running import SUMMARY, run_batch

    settings, (_, opening) = options.gather_settings(typed, None)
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
        raise click.exceptions.Exit(1)


def _show(item: "BatchItem") -> None:
    print(f"{item.status:<8}{item.seconds:7.1f} s  {item.name}")
    for problem in item.problems:
        say(f"{'Error' if item.status == 'failed' else 'Warning'}: {item.name}: ", problem)
