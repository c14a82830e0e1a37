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
            "--overwrite",
            is_flag=True,
            help="Replace results of other settings, of other versions or of changed inputs.",
        ),
        flag(
            "--watch", is_flag=True, help="Go on fusing stacks as they are written, until Ctrl-C."
        ),
        flag(
            "--settle",
            type=float,
            metavar="SECONDS",
            help="With --watch: how long a stack must be unchanged to be fused.  [default: 5]",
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
    watch: bool,
    settle: float | None,
    workers: int | None,
    scheduler: str | None,
    **typed: Any,
) -> None:
    """Fuse every stack in a folder or file.

    FOLDER holds stack files, or folders of planes. Run it again to do only what is missing.
    """
    from ..io.batch.running import SUMMARY, run_batch
    from ..io.batch.watching import SETTLE_SECONDS, watch_batch

    if settle is not None and not watch:
        raise click.BadParameter("It needs --watch.", param_hint="--settle")
    settings, (_, opening) = options.gather_settings(typed, None)
    statuses: dict[str, str] = {}

    def note(item: "BatchItem") -> None:
        statuses[item.name] = item.status
        _show(item)

    def sum_up() -> None:
        counts = Counter(statuses.values())
        tally = ", ".join(f"{counts[status]} {status}" for status in ("done", "skipped", "failed"))
        print(f"{tally}. The summary is {output / SUMMARY}" if statuses else "No stack came.")

    arguments: dict[str, Any] = {
        **opening.keywords(),
        **{key: bool(typed[key]) for key in MAPS},
        "suffix": "." + file_format.lower().removeprefix("."),
        "overwrite": overwrite,
        "lazy": scheduler is not None,
        "workers": workers,
        "on_item": note,
    }
    with connected(scheduler), working("Watching" if watch else "Fusing") as progress:
        arguments["progress"] = progress
        if watch:
            print(f"Watching {folder}. Press Ctrl-C to stop.")
            try:
                seconds = SETTLE_SECONDS if settle is None else settle
                watch_batch(folder, output, settings, settle=seconds, **arguments)
            except KeyboardInterrupt:
                sum_up()
                raise
        run_batch(
            folder, output, settings, on_found=lambda f: print(f"Found {f.report}"), **arguments
        )
    sum_up()
    if "failed" in statuses.values():
        raise click.exceptions.Exit(1)


def _show(item: "BatchItem") -> None:
    print(f"{item.status:<8}{item.seconds:7.1f} s  {item.name}")
    for problem in item.problems:
        say(f"{'Error' if item.status == 'failed' else 'Warning'}: {item.name}: ", problem)
