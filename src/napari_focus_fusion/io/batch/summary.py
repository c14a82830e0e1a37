"""What became of each stack of a batch, and the table that says so beside the results."""

import csv
import hashlib
import io
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ...core.base.errors import (
    FusionError,
    Problem,
    Setting,
)
from ..sinks.targets import check_paths
from ..writing import ENCODING, write_csv

SUMMARY = "summary.csv"
_FIRST_COLUMNS = ("name", "source", "output", "status", "seconds", "message")
_COLUMNS = (*_FIRST_COLUMNS, "corrections", "plane", "focus at an end", "batch")


class BatchItem(NamedTuple):
    """What became of one stack.

    `status` is ``"done"``, ``"skipped"`` (its results were there already) or ``"failed"``.
    `message` holds the error, or any warnings. `problems` holds the same as data. `details` are
    further cells of its row in the summary, by column. `written` holds the files that were made.
    """

    name: str
    source: Path
    output: Path
    status: str
    seconds: float
    message: str
    problems: tuple[Problem, ...] = ()
    details: Mapping[str, str] = {}
    written: tuple[Path, ...] = ()

    @property
    def plane(self) -> str:
        """The sharpest plane in a few words, if that was asked for."""
        numbers, is_at_end = self.details.get("plane"), self.details.get("focus at an end") == "yes"
        return f"plane {numbers}{' (at an end)' * is_at_end}" if numbers else ""


def hashed(facts: Any) -> str:
    """A short digest of anything that JSON holds."""
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def details_of(summary: str) -> dict[str, str]:
    """The cells that a result's `summary` fills. A series has a plane for each of its stacks."""
    corrections, *planes = re.split("; sharpest planes? ([^;]*)", summary)
    if not planes:
        return {"corrections": summary, "plane": "", "focus at an end": ""}
    return {
        "corrections": corrections + planes[1],
        "plane": " ".join(re.findall(r"\d+", planes[0])),
        "focus at an end": "yes" if "at an end" in planes[0] else "no",
    }


class Summary:
    """The table beside the results, with the rows of earlier batches and any columns of the user's.

    It names files within the batch's two folders, and nothing above them. The column ``batch``
    tells apart the folders from which stacks came.
    """

    def __init__(self, root: Path, target: Path, *, overwrite: bool) -> None:
        self._path = target / SUMMARY
        self._batch = "#" + hashed(str(root.resolve()))[:6]
        folders = target, root if root.is_dir() else root.parent
        spellings = {str(path) for f in folders for path in (f, f.absolute(), f.resolve())} - {"."}
        names = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
        absolute = "|".join(re.escape(s) for s in sorted(spellings, key=len) if Path(s).anchor)
        self._folders = re.compile(rf"(?<![\w/\\])(?:(?:{names})[/\\]|({absolute})(?![\w/\\-]))")
        self._columns, rows = _read_table(self._path)
        is_ours = set(_FIRST_COLUMNS) <= set(self._columns)
        check_paths([self._path], overwrite=True, inputs=())
        if not is_ours and self._columns and not overwrite:
            raise FusionError(
                f"{self._path} exists already, and its first row does not name the columns of a "
                "summary. Move it away, or replace it with ",
                Setting("overwrite", True),
                ".",
            )
        if not is_ours:
            self._columns, rows = [], []
        self._columns += [column for column in _COLUMNS if column not in self._columns]
        self._rows: dict[str, list[dict[str, Any]]] = {}
        for row in rows:  # Earlier releases wrote the whole path of a result.
            self._rows.setdefault(re.split(r"[/\\]", row["output"])[-1], []).append(row)
        self._is_written = True

    def row_of(self, output: Path) -> dict[str, str]:
        """The row of the run that made a result, or nothing."""
        return next(
            (row for row in self._rows.get(output.name, ()) if row["status"] != "failed"), {}
        )

    def add(self, item: BatchItem) -> None:
        """Put a stack's row in place of its earlier one. One that was skipped waits for `write`."""
        row: dict[str, Any] = {name: getattr(item, name) for name in _FIRST_COLUMNS}
        for name in ("source", "output", "message"):
            row[name] = self._folders.sub(lambda found: "." if found[1] else "", str(row[name]))
        row |= {**item.details, "output": item.output.name, "batch": self._batch}

        kept = []
        for old in self._rows.get(item.output.name, ()):
            is_from_here = old.get("batch") == self._batch or old["source"] == str(item.source)
            if is_from_here or "failed" not in (old["status"], item.status):
                row |= {column: cell for column, cell in old.items() if column not in _COLUMNS}
            else:
                kept.append(old)
        self._rows[item.output.name], self._is_written = [*kept, row], False
        if item.status != "skipped":
            self.write()

    def remove(self, output: Path) -> None:
        """Drop the row of a result that is gone."""
        self._rows.pop(output.name, None)

    def write(self) -> None:
        """Bring the file up to date."""
        if not self._is_written:
            rows = (row for same_name in self._rows.values() for row in same_name)
            cells = [[row.get(column) for column in self._columns] for row in rows]
            write_csv(self._path, self._columns, cells, overwrite=True)
            self._is_written = True


def _read_table(path: Path) -> tuple[list[str], list[dict[str, Any]]]:
    """A summary's columns and rows, also if a spreadsheet has saved it again in its own way."""
    try:
        data = path.read_bytes() if path.is_file() else b""
    except OSError as error:
        raise FusionError(f"Cannot use {path}: {error.strerror}.") from error
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else ENCODING)
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    text = re.sub(r"\Asep=.", "", text).lstrip()
    separator = max(",;\t", key=text.partition("\n")[0].count)
    table = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        header, *lines = [line for line in table if "".join(line).strip()] or [[]]
    except csv.Error:  # It is no table, and so not ours.
        return [text], []
    names = map(str.strip, header)
    columns = [name.lower() if name.lower() in _COLUMNS else name for name in names]
    rows = []
    for line in lines:
        # Text that looks like a formula was given an apostrophe.
        cells = [re.sub(r"\A'(?=\s*[=+\-@＝＋－＠])", "", cell) for cell in line]
        row: dict[str, Any] = dict.fromkeys(columns, "") | dict(zip(columns, cells, strict=False))
        with suppress(KeyError, ValueError):
            row["seconds"] = float(row["seconds"].replace(",", "."))
        rows.append(row)
    return columns, rows
