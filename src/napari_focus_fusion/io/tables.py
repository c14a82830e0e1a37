"""CSV files that spreadsheets open without running anything."""

import csv
from collections.abc import Iterable, Sequence
from numbers import Real

from ..core.base.atomic import whole_file
from .naming.listing import PathLike, as_path

ENCODING = "utf-8-sig"  # Excel takes a file without the mark for its own code page
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def write_csv(
    path: PathLike,
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    overwrite: bool = False,
) -> None:
    """Write a table. Text that a spreadsheet would take for a formula gets an apostrophe.

    Numbers are written in full, and None as an empty cell.
    """
    with (
        whole_file(as_path(path), overwrite=overwrite) as written,
        written.open("w", encoding=ENCODING, errors="replace", newline="") as file,
    ):
        # Quoted text stays in its cell where a spreadsheet splits at semicolons or tabs.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([_cell(value) for value in row] for row in (header, *rows))


def _cell(value: object) -> object:
    if value is None or isinstance(value, Real):
        return value
    text = str(value)
    risky = text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r", "\n"))
    return f"'{text}" if risky else text
