"""The Inspect widget: why each pixel came from its plane, and where to doubt it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyqtgraph
from magicgui.widgets import CheckBox, FloatSlider
from qtpy.QtCore import QSize, Qt
from qtpy.QtWidgets import QAbstractItemView, QTableWidget, QTableWidgetItem

from ..core.base.arrays import Array
from ..core.base.options import declared
from ..core.base.window import Window
from ..core.engine.inspect import DOUBTFUL, Shares, plane_shares
from ..core.heights import height_unit, physical_height
from ..core.methods.cnnsr.explanation import PatchCode
from ..core.settings import FusionSettings
from .common.controls import button, form, note, row
from .common.forms import control_for
from .common.panel import open_widget
from .common.plots import (
    ACCENT,
    MARK,
    count_along,
    pixmap,
    small_plot,
)
from .common.results import ResultPanel
from .specimen.canvas import one_view
from .specimen.layers import (
    NOT_THIS_COLOUR,
    THIS_COLOUR,
    LayerSpec,
    carry_out,
    doubt_limits,
    extra_specs,
    mark_spec,
    plane_colours,
)
from .specimen.specimen import Fusion
from .specimen.view import bring_out, go_to_plane, reveal
from .tasks import Task, notifying

_ZOOM = 3
_ROWS = {
    "patch": "The 8 × 8 patch under the click, in each plane.",
    "detail": "The part of it that is coded.",
    "rebuilt": "That part, rebuilt from its code.",
    "atom 1": "Its strongest atoms. Of a taught dictionary, blue is wanted and orange is not.",
    "atom 2": "",
    "atom 3": "",
    "this, %": "How far the patch and its neighbours show what the dictionary was taught.",
}

_CLICK_SLACK_PIXELS = 4
_EXCLUDE = declared(FusionSettings)["exclude"]
_PROMPT = "Click the image to see the focus there."


class PatchTable(QTableWidget):
    """A column for each plane. The chosen plane's number is marked."""

    def __init__(self) -> None:
        super().__init__(len(_ROWS), 0)
        for number, (title, tooltip) in enumerate(_ROWS.items()):
            self.setVerticalHeaderItem(number, item := QTableWidgetItem(title))
            item.setToolTip(tooltip)
        self.setEditTriggers(QAbstractItemView.EditTrigger.NoEditTriggers)
        self.setSelectionMode(QAbstractItemView.SelectionMode.NoSelection)
        self.setHorizontalScrollMode(QAbstractItemView.ScrollMode.ScrollPerPixel)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setIconSize(QSize(8 * _ZOOM, 8 * _ZOOM))
        self._headers: list[Any] = [self.horizontalHeader(), self.verticalHeader()]
        for header, side in zip(self._headers, (8 * _ZOOM + 10, 8 * _ZOOM + 3), strict=True):
            header.setMinimumSectionSize(side)
            header.setDefaultSectionSize(side)
        self.hide()

    def show_codes(self, codes: Mapping[int, PatchCode], chosen: int = 0) -> None:
        """Show the patch of each plane, on one scale. Without any, the table hides."""
        self.clearContents()
        self.setColumnCount(len(codes))
        self.setVisible(bool(codes))
        if not codes:
            return
        self.setHorizontalHeaderLabels([f"▸{z}" if z == chosen else str(z) for z in codes])
        low = min(code.grey.min() for code in codes.values())
        span = max(code.grey.max() for code in codes.values()) - low or 1
        top = max(code.coded.max() for code in codes.values()) or 1
        for column, code in enumerate(codes.values()):
            if code.share is not None:  # Taught atoms see no brightness.
                top = code.coded.max() or 1
            for line, values in enumerate(((code.grey - low) / span, code.coded, code.rebuilt)):
                self._put(line, column, pixmap(values / (top if line else 1), _ZOOM))
            for line, atom in enumerate(code.atoms):
                frame = NOT_THIS_COLOUR if code.ignored[line] else THIS_COLOUR
                picture = pixmap(atom / atom.max(), _ZOOM, frame * (code.share is not None))
                self._put(3 + line, column, picture).setToolTip(f"Weight {code.weights[line]:.3g}")
            self.setRowHidden(len(_ROWS) - 1, code.share is None)
            if code.share is not None:
                self.setItem(len(_ROWS) - 1, column, QTableWidgetItem(f"{100 * code.share:.0f}"))
        across, down = self._headers
        self.setFixedHeight(across.sizeHint().height() + down.length() + 18)
        middle = self.item(0, sum(z < chosen for z in codes))
        self.scrollToItem(middle, QAbstractItemView.ScrollHint.PositionAtCenter)

    def _put(self, line: int, column: int, picture: Any) -> QTableWidgetItem:
        self.setItem(line, column, item := QTableWidgetItem())
        item.setData(Qt.ItemDataRole.DecorationRole, picture)
        return item


class InspectWidget(ResultPanel):
    """Plots focus against Z at a clicked pixel, and each plane's share of the result."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self._plane: int | None = None
        self._counting: Task | None = None
        self._counted: Any = None
        self._revision = 0
        self.pixel = note(_PROMPT)
        self.focus_plot = small_plot(self.viewer, "plane", "focus", height=165)
        self.curve = self.focus_plot.plot(pen=ACCENT, symbol="o", symbolSize=4, symbolPen=ACCENT)
        self.focus_plot.setYRange(0, 1.1, padding=0.02)
        self.marker = pyqtgraph.InfiniteLine(pen=pyqtgraph.mkPen(MARK, width=2))
        self.focus_plot.addItem(self.marker)
        self.marker.hide()
        self.patches = PatchTable()
        self.jump_button = button("Go to its plane", self._jump, "Show the plane that was chosen.")
        self.back_button = button("Back to fused", self._back)
        self.share_plot = small_plot(self.viewer, "plane", "% of pixels", height=165)
        self.share_plot.setToolTip("Solid: chosen with confidence. Click a bar to leave it out.")
        self.chosen_bars, self.confident_bars = (
            pyqtgraph.BarGraphItem(x=[], height=[], width=0.8, pen=(0, 0, 0, 0)) for _ in range(2)
        )
        self.chosen_bars.setOpacity(0.35)
        self.share_plot.addItem(self.chosen_bars)
        self.share_plot.addItem(self.confident_bars)
        self.share_plot.scene().sigMouseClicked.connect(self._on_bar_click)
        self.exclude = control_for(_EXCLUDE)
        self.again_button = button("Fuse again", self._again, "Add a result without these planes.")
        self.doubtful = CheckBox(text="Doubtful", tooltip="Colour areas of low confidence.")
        self.threshold = FloatSlider(value=DOUBTFUL, min=0.01, max=1, tooltip="Their confidence.")
        self.add_buttons = {
            name: button(name.capitalize(), partial(self._add, name), f"Show the {name} layer.")
            for name in ("height", "confidence")
        }
        self.relief_button = button("3-D view", self._show_relief, "The lit surface, in Measure.")
        self.doubtful.changed.connect(self._on_doubtful)
        self.threshold.changed.connect(self._on_threshold)
        self.viewer.mouse_drag_callbacks.append(self._on_mouse)
        self.viewer.dims.events.point.connect(self._on_move)
        self.viewer.cursor.events.position.connect(self._on_hover)
        self.lay_out(
            [
                form(self.result, label_width=6),
                self.pixel,
                self.focus_plot,
                self.patches,
                row(self.jump_button, self.back_button),
                self.share_plot,
                form(row(self.exclude, self.again_button, label="Leave out"), label_width=6),
                row(self.doubtful, self.threshold),
            ],
            [row(*self.add_buttons.values(), self.relief_button)],
            starters=[self.again_button, self.doubtful, *self.add_buttons.values()],
        )

    def on_show(self) -> None:
        """Put down any tool, or the click that this widget asks for would paint or draw."""
        super().on_show()
        active = self.viewer.layers.selection.active
        if active is not None:
            active.mode = "pan_zoom"

    def on_hide(self) -> None:
        """Take the ring off the image."""
        for layer in self.layers("mark"):
            layer.visible = False

    def on_close(self) -> None:
        """Stop listening to clicks and sliders."""
        if self._on_mouse in self.viewer.mouse_drag_callbacks:
            self.viewer.mouse_drag_callbacks.remove(self._on_mouse)
        self.viewer.dims.events.point.disconnect(self._on_move)
        self.viewer.cursor.events.position.disconnect(self._on_hover)
        if self._counting is not None:
            self._counting.cancel()

    def follow(self) -> None:
        """Also notice strokes, and that the overlay was deleted."""
        super().follow()
        with self.doubtful.changed.blocked():
            self.doubtful.value = any(layer.visible for layer in self.layers("doubtful"))
        if self.fusion and self._revision != self.fusion.retouch.revision:
            self._count()

    def on_result(self) -> None:
        """Start afresh."""
        self.exclude.value = _EXCLUDE.format(self.fusion.settings.exclude if self.fusion else ())
        self._forget_pixel()
        self._count()

    def _forget_pixel(self) -> None:
        self._plane, self.pixel.value = None, _PROMPT
        self.curve.setData([], [])
        self.patches.show_codes({})
        self.marker.hide()
        for layer in (x for fusion in self.session.results for x in fusion.layers("mark")):
            if layer.visible:
                layer.visible = False

    def inspect(self, point: Any) -> None:
        """Plot the focus at a point of the viewer, if it lies on the result."""
        if (fusion := self.fusion) is None or (pixel := _pixel_at(fusion, point)) is None:
            return
        position, key = fusion.position(point, self.channel), self._key(fusion, point, pixel)
        plane, confidence = fusion.retouch.planes[key].item(), fusion.result.confidence[key].item()
        y, x = (fusion.region[a][pixel[a]] for a in "YX")

        def show(found: tuple[Array, dict[int, PatchCode]]) -> None:
            focus, codes = found
            if fusion is not self.fusion:
                return
            self._plane = plane
            self.curve.setData(np.arange(len(focus)), focus / (focus.max() or 1))
            self.marker.setValue(plane)
            self.marker.show()
            self.pixel.value = (
                f"y {y}, x {x}: plane {plane}, confidence {confidence:.2f}\n{_height(fusion, key)}"
            )
            self.patches.show_codes(codes, plane)
            self._mark(fusion, [pixel[a] for a in fusion.geometry().letters[-2:]])

        work = partial(fusion.focus_at, position, pixel["Y"], pixel["X"], plane)
        self.start("Measuring", work, show)

    def _key(self, fusion: Fusion, point: Any, pixel: dict[str, int]) -> Any:
        layout, y, x = fusion.layout, pixel["Y"], pixel["X"]
        window = Window(y, x, y + 1, x + 1)
        return layout.key(layout.map_axes, fusion.position(point, self.channel), window)

    def _mark(self, fusion: Fusion, place: list[int]) -> None:
        one_view(self.viewer)
        layers, active = self.viewer.layers, self.viewer.layers.selection.active
        (ring,) = self.layers("mark") or self.session.add_layers([mark_spec(fusion, MARK)], fusion)
        ring.data, ring.visible = [place], True
        ring.selected_data = set()
        layers.move(layers.index(ring), len(layers))
        layers.selection.active = active

    def _on_hover(self, _: Any) -> None:
        fusion, point = self.fusion, self.viewer.cursor.position
        if fusion and not self.busy and any(layer.visible for layer in self.layers("height")):
            pixel = _pixel_at(fusion, point)
            self.say(_height(fusion, self._key(fusion, point, pixel)) if pixel else "")

    def _on_mouse(self, viewer: Any, event: Any) -> Iterator[None]:
        pressed, point, button_ = np.array(event.pos), event.position, event.button
        yield
        while event.type == "mouse_move":
            yield
        active = viewer.layers.selection.active
        free = active is None or active.mode == "pan_zoom"
        still = np.abs(event.pos - pressed).max() <= _CLICK_SLACK_PIXELS
        idle = not self.busy or self.status.value.startswith("Measuring")
        if button_ == 1 and free and still and idle and viewer.dims.ndisplay == 2:
            with notifying():
                self.inspect(point)

    def _jump(self) -> None:
        fusion = self.required()
        if self._plane is None:
            self.say("Click the image first.")
            return
        reveal(self.viewer, fusion, planes=True)
        go_to_plane(self.viewer, fusion.specimen, self._plane)

    def _back(self) -> None:
        fusion = self.required()
        self.viewer.dims.ndisplay = 2
        for layer in self.layers("surface"):
            layer.visible = False
        self.say("")
        reveal(self.viewer, fusion)

    def _on_move(self, _: Any) -> None:
        fusion = self.fusion
        if fusion and (fusion, fusion.position(self.viewer.dims.point)) != self._counted:
            self._forget_pixel()
            self._count()

    def _count(self, *_: Any) -> None:
        if self._counting is not None:
            self._counting.cancel()
        if (fusion := self.fusion) is None:
            self._counted = None
            self._show_shares(Shares(np.zeros(0), np.zeros(0)))
            return
        layout, self._revision = fusion.layout, fusion.retouch.revision
        self._counted = (fusion, fusion.position(self.viewer.dims.point))
        position = fusion.position(self.viewer.dims.point, self.channel)
        key = layout.key(layout.map_axes, position, Window.whole(layout.plane_shape))
        maps = fusion.retouch.planes[key], fusion.result.confidence[key]
        self._counting = Task(
            lambda _: plane_shares(*maps, layout.depth), self._show_shares, owner=self.native
        )

    def _show_shares(self, shares: Shares) -> None:
        depth = len(shares.chosen)
        brushes = [pyqtgraph.mkBrush(*(255 * colour)) for colour in plane_colours(depth)]
        for bars, share in zip((self.chosen_bars, self.confident_bars), shares, strict=True):
            bars.setOpts(x=np.arange(depth), height=100 * share, brushes=brushes or None)
        self.share_plot.setYRange(0, 115 * shares.chosen.max(initial=0.01), padding=0)
        for plot in (self.focus_plot, self.share_plot):
            count_along(plot, 0, max(depth - 1, 1))

    def _on_bar_click(self, event: Any) -> None:
        plane = round(self.share_plot.getViewBox().mapSceneToView(event.scenePos()).x())
        if self.fusion is not None and 0 <= plane < self.fusion.layout.depth:
            with notifying():
                planes = set(_EXCLUDE.parse(self.exclude.value)) ^ {plane}
                self.exclude.value = _EXCLUDE.format(sorted(planes))

    def _again(self) -> None:
        fusion = self.required()
        settings = replace(fusion.settings, exclude=_EXCLUDE.parse(self.exclude.value))
        work = partial(
            carry_out, replace(fusion.request, settings=settings), self.viewer.dims.point
        )
        fusion.specimen.use(settings)
        self.start("Fusing", work, self.session.showing)

    def _add(self, extra: str) -> None:
        fusion = self.required()
        if self.layers(extra):
            self._reveal(extra)
            return
        self.start("Adding", partial(extra_specs, fusion, [extra]), partial(self._added, fusion))

    def _added(self, fusion: Fusion, specs: list[LayerSpec]) -> None:
        extra = specs[0].kind
        if extra not in fusion.request.extras:
            fusion.request = replace(fusion.request, extras=(*fusion.request.extras, extra))
        active = self.viewer.layers.selection.active
        self.session.add_layers(specs, fusion)
        if active is not None:  # A brush stays in the user's hand.
            self.viewer.layers.selection.active = active
        self._reveal(extra)
        self._on_threshold()

    def _reveal(self, extra: str) -> None:
        if not (layers := self.layers(extra)):
            return
        if extra == "doubtful":
            for layer in layers:
                layer.visible = True
        else:
            self.viewer.dims.ndisplay = 2
            bring_out(self.viewer, self.required().specimen, layers)
            self.viewer.layers.selection.active = layers[0]  # napari's status line reads it.

    def _show_relief(self) -> None:
        self.doubtful.value = False
        self.session.relief.enter(self.required())
        open_widget(self.viewer, "Measure")

    def _on_doubtful(self) -> None:
        for layer in self.layers("doubtful"):
            layer.visible = self.doubtful.value
        if self.doubtful.value:
            with notifying():
                self._add("doubtful")

    def _on_threshold(self) -> None:
        for layer in self.layers("doubtful"):
            layer.contrast_limits = doubt_limits(self.threshold.value)


def _pixel_at(fusion: Fusion, point: Any) -> dict[str, int] | None:
    exact = fusion.geometry().to_data(point)
    pixel = {letter: round(exact[letter]) for letter in "YX"}
    return pixel if all(0 <= n < fusion.layout.size(a) for a, n in pixel.items()) else None


def _height(fusion: Fusion, key: Any) -> str:
    known, axes = fusion.result.calibration, fusion.layout.map_axes
    if "P" in axes and known.z_by_position:
        place = key[axes.index("P")]
        known = known.at(place.start if isinstance(place, slice) else place)
    height = physical_height(fusion.result.height[key], known).item()
    return f"Height: {height:.5g} {height_unit(known)}."
