"""The small parts from which the widgets are laid out."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from html import escape
from itertools import chain, count
from typing import Any

from magicgui.widgets import (
    ComboBox,
    Container,
    Label,
    PushButton,
    RadioButtons,
    Select,
    Table,
    Widget,
)
from magicgui.widgets.bases import ValuedContainerWidget
from qtpy.QtCore import Qt, QTimer
from qtpy.QtGui import QValidator
from qtpy.QtWidgets import (
    QDoubleSpinBox,
    QHeaderView,
    QLabel,
    QSizePolicy,
    QStyledItemDelegate,
    QTableWidgetItem,
)
from superqt import QCollapsible

from ...core.base.options import Number
from ..tasks import notifying, tell_panel


def button(
    text: str, action: Callable[[], object], tooltip: str = "", *, main: bool = False
) -> PushButton:
    """A button whose errors become notifications."""

    def act() -> None:
        tell_panel(made.native, "")
        with notifying(made.native):
            action()

    made = PushButton(text=text, tooltip=tooltip)
    made.changed.connect(act)
    if main:
        made.native.setStyleSheet("font-weight: bold; padding: 6px")
    return made


def note(text: str = "") -> Label:
    """Wrapped plain text, in which a layer's name is never taken for markup."""
    label = Label(value=text)
    label.native.setTextFormat(Qt.TextFormat.PlainText)
    label.native.setWordWrap(True)
    label.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    return label


def choice(label: str, tooltip: str, choices: Iterable[Any] = ()) -> ComboBox:
    """A drop-down that long names do not widen."""
    box = ComboBox(label=label, tooltip=tooltip, choices=list(choices))
    box.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
    return box


def radio_list(label: str, tooltip: str, choices: Iterable[Any] = ()) -> RadioButtons:
    """Choices that can all be read at once, and that long names do not widen."""
    made = RadioButtons(label=label, tooltip=tooltip, choices=list(choices))
    made.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
    made.native.setTitle(label)
    made.native.layout().setContentsMargins(4, 8, 0, 2)
    made.native.layout().setSpacing(2)
    return made


def layer_list(label: str, tooltip: str) -> Select:
    """A short list in which several layers can be selected."""
    chooser = Select(label=label, tooltip=f"{tooltip} Ctrl-click or Shift-click selects several.")
    chooser.native.setFixedHeight(72)
    chooser.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
    chooser.native.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    chooser.native.setTextElideMode(Qt.TextElideMode.ElideMiddle)
    return chooser


def offer(box: ComboBox | Select, choices: Iterable[tuple[str, Any]]) -> None:
    """Replace the choices in silence, keeping what is selected if it is still there."""
    choices = list(choices)
    values = [value for _, value in choices]
    texts = (
        box.native.item(n).text() if isinstance(box, Select) else box.native.itemText(n)
        for n in range(len(box.choices))
    )
    if choices == list(zip(texts, box.choices, strict=True)):
        return
    before = box.value
    with box.changed.blocked():
        # magicgui would keep the old order and the old names.
        box.choices = []
        # A function, because it goes back to its first list whenever it gets a new parent.
        box.choices = lambda _: choices
        if isinstance(box, Select):
            box.value = [value for value in before if value in values]
        elif before in values:
            box.value = before


def row(*widgets: Widget, label: str = "") -> Container[Widget]:
    """Widgets side by side."""
    made = Container(widgets=widgets, layout="horizontal", labels=False, label=label)
    made.margins = (0, 0, 0, 0)
    return made


def column(*widgets: Widget, label: str = "") -> Container[Widget]:
    """Widgets above each other."""
    made = Container(widgets=widgets, labels=False, label=label)
    made.margins = (0, 0, 0, 0)
    return made


def form(*widgets: Widget, label_width: int = 13) -> Container[Widget]:
    """Widgets above each other, each beside a label that has room for so many letters."""
    made = Container(widgets=widgets)
    made.margins = (0, 0, 0, 0)
    layout = made.native.layout()
    layout.setSpacing(4)
    found = [layout.itemAt(n).widget().findChild(QLabel) for n in range(layout.count())]

    def widen() -> None:
        for label in filter(None, found):
            label.setStyleSheet(f"min-width: {label_width}ex")

    widen()
    for widget in widgets:
        widget.label_changed.connect(widen)  # magicgui has just set widths of its own.
    return made


def collapsed(title: str, *widgets: Widget) -> QCollapsible:
    """A section that opens on a click."""
    section = QCollapsible(title, expandedIcon="▾", collapsedIcon="▸")
    section.setDuration(0)
    section.toggleButton().setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
    for part in (section, section.content()):
        if (layout := part.layout()) is not None:
            layout.setContentsMargins(0, 2 * (part is not section), 0, 0)
            layout.setSpacing(4 * (part is not section))
    for widget in widgets:
        section.addWidget(widget.native)
    return section


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with a number after any that came before.

    Examples
    --------
    >>> distinct(["a", "b", "a"])
    ['a', 'b', 'a 2']
    """
    found: list[str] = []
    for name in names:
        numbered = (f"{name} {number}" for number in count(2))
        found.append(next(each for each in chain([name], numbered) if each not in found))
    return found


def table(columns: Sequence[str] = ()) -> Table:
    """A read-only table that shows its text as it is. magicgui would turn "007" into 7."""
    made = Table(value={"data": [], "columns": columns, "index": []})
    made.read_only = True
    made.native.setItemDelegate(QStyledItemDelegate(made.native))
    made.native.setMinimumHeight(130)
    made.native.verticalHeader().setDefaultSectionSize(22)
    return made


def fill_table(
    made: Table,
    cells: Sequence[Sequence[str]],
    rows: Sequence[tuple[str, str]],
    columns: Sequence[tuple[str, str]],
) -> None:
    """Show all rows without scrolling. Each header is its text and its tooltip."""
    native = made.native
    native.setRowCount(len(rows))
    native.setColumnCount(len(columns))
    for place, headers in [
        (native.setVerticalHeaderItem, rows),
        (native.setHorizontalHeaderItem, columns),
    ]:
        for number, (text, tooltip) in enumerate(headers):
            item = QTableWidgetItem(text)
            item.setToolTip(tooltip and f"<p>{escape(tooltip)}</p>")
            place(number, item)
    for line, texts in enumerate(cells):
        for number, text in enumerate(texts):
            native.setItem(line, number, QTableWidgetItem(text))
    top, side = native.horizontalHeader(), native.verticalHeader()
    for header in (top, side):
        header.resizeSections(QHeaderView.ResizeMode.ResizeToContents)
    scroll_bar = native.horizontalScrollBar().sizeHint().height()
    native.setFixedHeight(top.sizeHint().height() + side.length() + scroll_bar + 4)


class _SpinBox(QDoubleSpinBox):
    """Takes a decimal point or comma and an exponent, and steps by the second digit."""

    def textFromValue(self, value: float) -> str:
        return f"{value:.12g}"

    def valueFromText(self, text: str | None) -> float:
        try:
            value = float((text or "").removesuffix(self.suffix()).replace(",", "."))
        except ValueError:
            return self.minimum() if self.specialValueText() else self.value()
        return min(max(value, self.minimum()), self.maximum())

    def validate(self, text: Any, position: int) -> tuple[QValidator.State, str, int]:
        number = re.fullmatch(r"[-+.,eE0-9 ]*", text.removesuffix(self.suffix()))
        fits = number or text == self.specialValueText()
        return QValidator.State.Acceptable if fits else QValidator.State.Invalid, text, position

    def focusInEvent(self, event: Any) -> None:
        super().focusInEvent(event)
        QTimer.singleShot(0, self.selectAll)  # After the click, so that typing replaces a word.

    def wheelEvent(self, event: Any) -> None:
        event.ignore()  # It scrolls the panel, and must not change a setting on its way.


class NumberBox(ValuedContainerWidget[Any]):
    """Keeps to an option's range. If the option may be None, so is a box that is emptied."""

    def __init__(self, option: Number, **keywords: Any) -> None:
        self._option = option
        self.box = box = _SpinBox()
        box.setDecimals(0 if option.whole else 30)
        box.setRange(option.low, min(option.high, 1e12))
        box.setKeyboardTracking(False)
        box.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        if not option.whole:
            box.setStepType(box.StepType.AdaptiveDecimalStepType)
        if option.default is None:  # One more value, below the range, stands for None.
            box.setMinimum(min(math.ceil(option.low) - 1, 0))
            box.setSpecialValueText(option.hint or "none")
            box.setValue(box.minimum())
        box.setSuffix(f" {option.unit}".rstrip())
        super().__init__(labels=False, layout="horizontal", nullable=True, **keywords)
        self.margins = (0, 0, 0, 0)
        self.native.layout().addWidget(box)
        box.valueChanged.connect(lambda _: self.changed.emit(self.value))

    def get_value(self) -> float | None:
        """The number, including one that is still being typed."""
        if self.box.hasFocus():
            self.box.interpretText()
        value = self.box.value()
        if self._option.default is None and value < self._option.low:
            return None
        return int(value) if self._option.whole else value

    def set_value(self, value: float | None) -> None:
        """Show a number, or None."""
        self.box.setValue(self.box.minimum() if value is None else value)
