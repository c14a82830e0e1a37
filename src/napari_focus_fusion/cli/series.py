"""`focus-fusion series`."""

from typing import Annotated

from typer import Argument, Option

from ..io.reading import list_series


def series(
    inputs: Annotated[list[str], Argument(metavar="INPUT", help="A file, or a folder of planes.")],
    pattern: Annotated[str | None, Option(metavar="TEXT", help="What the file names mean.")] = None,
) -> None:
    """List the series of a file or plate, for --series."""
    for found in list_series(inputs, pattern=pattern):
        print(found)
