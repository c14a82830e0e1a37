"""A spin box for numbers of any size. magicgui's would round a weight of 1e-06 to nothing."""

import math
import re
from typing import Any

from magicgui.widgets.bases import ValuedContainerWidget
from qtpy.QtCore import QTimer
from qtpy.QtGui import QValidator
from qtpy.QtWidgets import QDoubleSpinBox, QSizePolicy

from ...core.base.options import Number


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
