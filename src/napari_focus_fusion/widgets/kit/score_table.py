"""Scores as a table on the screen, and as a CSV file."""

import textwrap
from pathlib import Path
from typing import NamedTuple

from magicgui.widgets import Table
from qtpy.QtGui import QFont

from ...core.metrics import METRICS
from ...core.metrics.verdicts import MEANINGS, compared_with, verdict, winners
from ...io.writing import write_csv
from .controls import fill_table

SECONDS = "seconds"

_LABEL_LETTERS = 22


class Scored(NamedTuple):
    """An image's scores, by metric.

    Attributes
    ----------
    name, label
        Its layer's name, and what tells it from the others.
    caveat
        Why its scores cannot be compared with the others', if they cannot.
    corrections
        What was done to the planes that it was scored against. Only images that agree compete.
    """

    name: str
    label: str
    values: dict[str, float]
    caveat: str = ""
    corrections: tuple[object, ...] = ()

    @property
    def verdict(self) -> str:
        """The scores in a few words."""
        return self.caveat or verdict(self.values)


def show_scores(table: Table, images: list[Scored]) -> None:
    """A row for each image, with a verdict under its label. Bold marks a trustworthy best."""
    names = list(images[0].values)
    cells = [[_number(name, image.values[name]) for name in names] for image in images]
    rows = [
        (_row_header(image), f"{image.name}: {image.verdict}".removesuffix(": "))
        for image in images
    ]
    fill_table(table, cells, rows, [_column_header(name) for name in names])
    bold, fair = QFont(), {n: image for n, image in enumerate(images) if not image.caveat}
    bold.setBold(True)
    for corrections in {image.corrections for image in fair.values()}:
        rivals = [n for n, image in fair.items() if image.corrections == corrections]
        # As they are shown, so that figures which look equal are equally bold.
        scores = [dict(zip(names, map(float, cells[n]), strict=True)) for n in rivals]
        for column, name in enumerate(names):
            for best in winners(name, scores) if name in METRICS else ():
                table.native.item(rivals[best], column).setFont(bold)


def legend(images: list[Scored]) -> str:
    """What the columns compare, and what they mean."""
    groups: dict[str, list[str]] = {}
    for name in images[0].values:
        if name in METRICS:
            groups.setdefault(f"Compared with {compared_with(name)}", []).append(name)
    parts = []
    for heading, names in groups.items():
        lines = [f"• {_title(name)}: {MEANINGS[name]}." for name in names if name in MEANINGS]
        parts.append(
            "\n".join([f"{heading}:", *lines]) if lines else f"{heading}: {', '.join(names)}."
        )
    if any(image.corrections for image in images):
        parts.append(
            "A result that was aligned or evened out is compared with its corrected planes, so "
            "the scores do not show whether correcting helped."
        )
    bold = "Bold: the best of those that keep the strong detail. Look at the pictures too."
    return "\n\n".join([*parts, *[bold] * (len(images) > 1)])


def export_scores(path: Path, images: list[Scored]) -> None:
    """One line per fused image, at full precision."""
    titles = [f"{name} ({_direction(name)} is better)" for name in images[0].values]
    rows = [[image.name, *image.values.values(), image.label, image.verdict] for image in images]
    write_csv(path, ["image", *titles, "what differs", "verdict"], rows, overwrite=True)


def _row_header(image: Scored) -> str:
    faults = [f"  {fault}" for fault in image.verdict.split(", ") if fault]
    return "\n".join([*textwrap.wrap(image.label, _LABEL_LETTERS, max_lines=3), *faults])


def _column_header(name: str) -> tuple[str, str]:
    arrow = "↑" if _direction(name) == "higher" else "↓"
    if name == SECONDS:
        return "Time\n(s)", "The time to make the image."
    title = _title(name).replace(" ", "\n")
    return f"{title} {arrow}", f"{METRICS[name].title}, against {compared_with(name)}."


def _title(name: str) -> str:
    return name.replace("_", " ").capitalize() if name in MEANINGS else name


def _number(name: str, value: float) -> str:
    if name in MEANINGS or name == SECONDS:
        return f"{value:.1f}" if name == "false_edges" else f"{value:.2f}"
    return f"{value:#.4g}".rstrip(".")


def _direction(name: str) -> str:
    return "higher" if name != SECONDS and METRICS[name].higher_is_better else "lower"
