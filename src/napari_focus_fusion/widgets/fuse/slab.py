"""The part of the Fuse widget that projects a result anew, and shows its surface from the side."""

from functools import partial
from typing import Any

import numpy as np
import pyqtgraph
from magicgui.widgets import CheckBox, Slider
from qtpy.QtCore import QRectF, Qt, QTimer

from ...core.base.arrays import Array
from ...core.base.errors import FusionError
from ...core.base.run import Progress
from ...core.compose.slab import Slab
from ...core.engine.job import check_offsets
from ...core.result import FusionResult
from ...core.topography.surface import part_of
from ...core.topography.view import displayed
from ..common.controls import column, row
from ..common.forms import SettingsForm
from ..common.panel import Panel
from ..common.plots import MARK, small_plot
from ..specimen.layers import channel_looks
from ..specimen.mosaic import Mosaic
from ..specimen.specimen import Fusion
from ..tasks import Task, worded

_TYPING_MILLISECONDS = 300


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


class SlabForm:
    """Projects the current result whenever the slab's controls change."""

    def __init__(self, panel: Panel, settings: SettingsForm) -> None:
        self._panel, self._viewer, self._settings = panel, panel.viewer, settings
        self._projecting: Task | None = None
        self._cutting: Task | None = None
        self._cut: Any = None
        self.side_view = CheckBox(text="Side view", tooltip="See the surface in a cut along Z.")
        self.row = Slider(min=0, max=1, tooltip="The row of the image along which to cut.")
        self.view = SideView(self._viewer)
        self._widget = column(row(self.side_view, self.row))
        self._widget.native.layout().addWidget(self.view.plot)
        settings.sheet_section.addWidget(self._widget.native)
        self.timer = QTimer(panel.native)
        self.timer.setSingleShot(True)
        self.timer.setInterval(_TYPING_MILLISECONDS)
        self.timer.timeout.connect(self._project)
        for control in (settings.thickness, settings.offset, settings.reduce):
            control.changed.connect(self._on_typing)
        settings.shown.connect(self._on_settings)
        self.side_view.changed.connect(self.refresh)
        self.row.changed.connect(self.refresh)
        self._viewer.dims.events.point.connect(self.refresh)
        self.refresh()

    def close(self) -> None:
        """Let go of the viewer."""
        self.timer.stop()
        self._viewer.dims.events.point.disconnect(self.refresh)

    def refresh(self, *_: Any) -> None:
        """Bring the side view up to date."""
        fusion = self._panel.session.result if self.side_view.value else None
        fusion = None if isinstance(fusion, Mosaic) else fusion
        self.row.visible = fusion is not None
        self.view.plot.setVisible(fusion is not None)
        if fusion is None:
            self._cut = None
            return
        layout, position = fusion.layout, fusion.position(self._viewer.dims.point)
        if self.row.max != layout.size("Y") - 1:
            with self.row.changed.blocked():
                self.row.max = layout.size("Y") - 1
                self.row.value = layout.size("Y") // 2
        line, slab = self.row.value, fusion.settings.slab
        if (cut := (fusion.retouch, position, line, slab)) == self._cut:
            return
        self._cut = cut
        at = dict(zip(layout.position_axes, position, strict=True))
        heights = part_of(fusion.result.height, layout.map_axes, at, "YX")[line]
        looks = channel_looks(fusion.specimen, layout.size("C"))

        def work(progress: Progress) -> Any:
            return displayed(fusion.side_view(position, line, progress), looks)

        if self._cutting is not None:
            self._cutting.cancel()
        show = partial(self.view.show, heights=heights, slab=slab)
        self._cutting = Task(work, show, owner=self._panel.native)

    def _on_typing(self) -> None:
        self.timer.start()

    def _on_settings(self) -> None:
        """Settings that were loaded or reset are for the next run."""
        self.timer.stop()

    def _project(self) -> None:
        if self._projecting is not None:
            self._projecting.cancel()
        fusion = self._panel.session.result
        try:
            if fusion is None or self._panel.busy:
                return
            slab = self._settings.value().slab
            check_offsets(slab, fusion.layout)
        except FusionError as error:  # It may be half typed, so there is no notification.
            self._panel.say(worded(error))
            return
        if fusion.browsed:
            self._panel.say("Press Fuse to project the series in this way.")
        elif slab is None:
            self._show(fusion, None, None)
        else:
            self._panel.say("Projecting…")
            work, show = partial(fusion.project, slab), partial(self._show, fusion, slab)
            self._projecting = Task(work, show, owner=self._panel.native)

    def _show(self, fusion: Fusion, slab: Slab | None, made: FusionResult | None) -> None:
        self._panel.say("")
        if fusion in self._panel.session.results:
            self._panel.session.set_slab(fusion, slab, made)
