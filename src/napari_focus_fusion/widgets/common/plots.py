"""Small plots and pictures that match napari's theme."""

from typing import Any

import numpy as np
import pyqtgraph
from napari.utils.theme import get_theme
from qtpy.QtGui import QColor, QImage, QPainter, QPen, QPixmap

from ...core.base.arrays import Array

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


def pixmap(values: Array, zoom: int, frame: str = "") -> QPixmap:
    """A picture of values from 0 to 1, with a frame of this colour if one is named."""
    grey = np.rint(255 * values.clip(0, 1)).astype(np.uint8).repeat(zoom, 0).repeat(zoom, 1)
    height, width = grey.shape
    image = QImage(grey.tobytes(), width, height, width, QImage.Format.Format_Grayscale8)
    made: QPixmap = QPixmap.fromImage(image.convertToFormat(QImage.Format.Format_RGB32))
    if frame:
        painter = QPainter(made)
        painter.setPen(QPen(QColor(frame), 2))
        painter.drawRect(1, 1, width - 2, height - 2)
        painter.end()
    return made
