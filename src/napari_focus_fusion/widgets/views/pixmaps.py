"""Small arrays as Qt pictures, with every value a crisp square."""

import numpy as np
from qtpy.QtGui import QColor, QImage, QPainter, QPen, QPixmap

from ...core.base.arrays import Array
from ..kit.plots import ACCENT, MARK

THIS_COLOUR, NOT_THIS_COLOUR = ACCENT, MARK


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
