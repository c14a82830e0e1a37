"""Small plots that match napari's theme."""

from typing import Any

import pyqtgraph
from napari.utils.theme import get_theme

ACCENT = "#3fa7ff"
MARK = "#ff9f1c"


def small_plot(viewer: Any, bottom: str, left: str, *, height: int = 150) -> Any:
    """A plot without zoom or menus, whose horizontal axis counts in whole numbers."""
    theme = get_theme(viewer.theme)
    plot = pyqtgraph.PlotWidget(background=theme.background.as_hex(), enableMenu=False)
    plot.setFixedHeight(height)
    plot.setMouseEnabled(False, False)
    plot.hideButtons()
    for side, title in [("bottom", bottom), ("left", left)]:
        axis = plot.getAxis(side)
        axis.setPen(theme.secondary.as_hex())
        axis.setTextPen(theme.text.as_hex())
        axis.enableAutoSIPrefix(False)
        axis.setLabel(title)
    plot.getAxis("left").setWidth(48)
    return plot


def count_along(plot: Any, first: int, last: int) -> None:
    """Show these whole numbers along the bottom."""
    step = next(s for s in (1, 2, 5, 10, 20, 50, 100, 500, 10_000) if (last - first) / s <= 10)
    plot.getAxis("bottom").setTickSpacing(levels=[(step, 0)])
    plot.setXRange(first - 0.5, last + 0.5, padding=0)
