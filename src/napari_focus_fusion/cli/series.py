"""`focus-fusion series`."""

import click

from ..io.reading import list_series


@click.command()
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option("--pattern", metavar="TEXT", help="What the file names mean.")
def series(inputs: tuple[str, ...], pattern: str | None) -> None:
    """List the series of a file or plate, for --series.

    INPUT is a file, or a folder of planes.
    """
    for found in list_series(list(inputs), pattern=pattern):
        print(found)
