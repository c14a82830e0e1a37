"""One patch through the planes, as CNNSR coded it."""

from collections.abc import Mapping
from typing import Any

from qtpy.QtCore import QSize, Qt
from qtpy.QtWidgets import QAbstractItemView, QTableWidget, QTableWidgetItem

from ...core.methods.cnnsr.explanation import PatchCode
from .pixmaps import NOT_THIS_COLOUR, THIS_COLOUR, pixmap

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
            for row, values in enumerate(((code.grey - low) / span, code.coded, code.rebuilt)):
                self._put(row, column, pixmap(values / (top if row else 1), _ZOOM))
            for row, atom in enumerate(code.atoms):
                frame = NOT_THIS_COLOUR if code.ignored[row] else THIS_COLOUR
                picture = pixmap(atom / atom.max(), _ZOOM, frame * (code.share is not None))
                self._put(3 + row, column, picture).setToolTip(f"Weight {code.weights[row]:.3g}")
            self.setRowHidden(len(_ROWS) - 1, code.share is None)
            if code.share is not None:
                self.setItem(len(_ROWS) - 1, column, QTableWidgetItem(f"{100 * code.share:.0f}"))
        across, down = self._headers
        self.setFixedHeight(across.sizeHint().height() + down.length() + 18)
        middle = self.item(0, sum(z < chosen for z in codes))
        self.scrollToItem(middle, QAbstractItemView.ScrollHint.PositionAtCenter)

    def _put(self, row: int, column: int, picture: Any) -> QTableWidgetItem:
        self.setItem(row, column, item := QTableWidgetItem())
        item.setData(Qt.ItemDataRole.DecorationRole, picture)
        return item
