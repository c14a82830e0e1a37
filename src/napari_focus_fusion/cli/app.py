"""The commands, gathered."""

from typing import Annotated

import typer

from ..core.version import __version__
from .batch import batch
from .demo import demo
from .evaluate import evaluate
from .fuse import fuse
from .series import series
from .train import train

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"focus-fusion {__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Fuse focal stacks into sharp images, with maps of where each pixel came from."""


for _command in (fuse, batch, series, train, evaluate, demo):
    app.command()(_command)
