"""The table beside a batch's results, which is brought up to date after each stack."""

import csv
from collections.abc import Sequence
from pathlib import Path

from ...core.base.errors import FusionError
from ..sinks.targets import check_paths
from ..tables import ENCODING, write_csv

SUMMARY = "summary.csv"
_COLUMNS = ("name", "source", "output", "status", "seconds", "message")


class Summary:
    """The rows of the stacks with these `names`. One that is still to come keeps its old row."""

    def __init__(self, folder: Path, names: Sequence[str], *, overwrite: bool) -> None:
        self._path, self._names = folder / SUMMARY, names
        lines = [""]
        try:
            if self._path.is_file():
                lines = self._path.read_text(ENCODING, "replace").splitlines(keepends=True) or lines
        except OSError as error:
            raise FusionError(f"Cannot use {self._path}: {error.strerror}.") from error
        # A spreadsheet may have saved our table again, with other quotes and separators.
        is_ours = "".join(filter(str.isalpha, lines[0])) == "".join(_COLUMNS)
        check_paths([self._path], overwrite=overwrite or is_ours, inputs=())
        rows = [
            row for row in csv.reader(lines[1:] if is_ours else []) if len(row) == len(_COLUMNS)
        ]
        # Names that look like formulas were given an apostrophe.
        self._rows: dict[object, Sequence[object]] = {
            name: row for row in rows for name in (row[0].removeprefix("'"), row[0])
        }

    def warning_of(self, name: str) -> str:
        """What an earlier run warned of, if it has fused this stack."""
        row = dict(zip(_COLUMNS, self._rows.get(name, ()), strict=False))
        return str(row["message"]) if row.get("status") in ("done", "skipped") else ""

    def add(self, item: Sequence[object]) -> None:
        """Write the table anew, with a `BatchItem`."""
        self._rows[item[0]] = item[: len(_COLUMNS)]
        rows = [self._rows[name] for name in self._names if name in self._rows]
        write_csv(self._path, _COLUMNS, rows, overwrite=True)
