"""Scores as a table on the screen, and as a CSV file."""

import math
from html import escape
from pathlib import Path

from magicgui.widgets import Table
from qtpy.QtCore import Qt
from qtpy.QtGui import QFont
from qtpy.QtWidgets import QHeaderView

from ...core.metrics import METRICS
from ...io.tables import write_csv

Scores = list[tuple[str, dict[str, float]]]
"""The name of each fused image, and its score on each metric."""

SECONDS = "seconds"


def show_scores(table: Table, scores: Scores) -> None:
    """One row per metric, with an arrow for its direction and the best score in bold."""
    names = list(scores[0][1])
    table.value = {
        "data": [[f"{values[name]:#.4g}".rstrip(".") for _, values in scores] for name in names],
        "columns": [name for name, _ in scores],
        "index": [f"{name} {'↑' if _direction(name) == 'higher' else '↓'}" for name in names],
    }
    native, bold = table.native, QFont()
    bold.setBold(True)
    header = native.horizontalHeader()
    header.setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
    header.setTextElideMode(Qt.TextElideMode.ElideMiddle)
    native.setFixedHeight(header.height() + native.verticalHeader().length() + 6)
    for column, (name, _) in enumerate(scores):
        native.horizontalHeaderItem(column).setToolTip(f"<p>{escape(name)}</p>")
    for line, name in enumerate(names):
        title = METRICS[name].title if name in METRICS else "The time to fuse"
        native.verticalHeaderItem(line).setToolTip(f"{title}: {_direction(name)} is better")
        defined = [values[name] for _, values in scores if not math.isnan(values[name])]
        best = (max if _direction(name) == "higher" else min)(defined, default=None)
        for column, (_, values) in enumerate(scores):
            if values[name] == best and len(scores) > 1:
                native.item(line, column).setFont(bold)


def export_scores(path: Path, scores: Scores) -> None:
    """One line per fused image, at full precision."""
    header = ["image", *(f"{name} ({_direction(name)} is better)" for name in scores[0][1])]
    write_csv(path, header, [[name, *values.values()] for name, values in scores], overwrite=True)


def _direction(name: str) -> str:
    return "higher" if name != SECONDS and METRICS[name].higher_is_better else "lower"
