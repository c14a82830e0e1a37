"""A cut through the stack, with the surface and each channel's slab drawn on it."""

from typing import Any

import numpy as np
import pyqtgraph
from qtpy.QtCore import QRectF, Qt

from ...core.base.arrays import Array
from ...core.compose.slab import Slab
from ..kit.plots import MARK, small_plot


class SideView:
    """Planes run downwards and columns across."""

    def __init__(self, viewer: Any) -> None:
        self.plot = small_plot(viewer, "x", "plane", height=170)
        self.plot.setToolTip("Orange: the surface. Dashed: the first and last sample of each slab.")
        self.plot.invertY()
        self.picture = pyqtgraph.ImageItem(axisOrder="row-major")
        self.plot.addItem(self.picture)
        self.surface = self.plot.plot(pen={"color": MARK, "width": 2})
        dashed = {"color": "w", "style": Qt.PenStyle.DashLine}
        self.bounds = self.plot.plot(pen=dashed, connect="finite")

    def show(self, picture: Array, heights: Array, slab: Slab | None) -> None:
        """Draw (Z, X, 3) uint8 colours, and the (X,) heights in them."""
        depth, width = picture.shape[:2]
        self.picture.setImage(picture, levels=(0, 255))
        self.picture.setRect(QRectF(-0.5, -0.5, width, depth))
        self.plot.setRange(xRange=(-0.5, width - 0.5), yRange=(-0.5, depth - 0.5), padding=0)
        columns, heights = np.arange(width + 1), np.append(heights, np.nan)
        self.surface.setData(columns[:-1], heights[:-1])
        steps = np.zeros(0)
        if slab is not None:
            half = (slab.thickness - 1) / 2
            steps = np.unique(np.add.outer(slab.offset, [-half, half]))
        self.bounds.setData(np.tile(columns, len(steps)), np.add.outer(steps, heights).ravel())
