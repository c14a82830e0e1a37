"""The pixel size and the Z step of the chosen stack, which can be typed over."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from qtpy.QtCore import QTimer

from ...core.base.errors import FusionError
from ...core.base.options import declared
from ...core.stack.calibration import STEP_AXES, Calibration
from ...io.opening import Opening
from ..inputs.layer_input import LayerInput
from ..kit.panel import Panel
from ..kit.tasks import notifying
from ..outputs.calibrating import recalibrate, settle_calibration
from .option_form import control_for

_BEFORE_TYPING: "WeakKeyDictionary[Any, Calibration]" = WeakKeyDictionary()


class CalibrationForm:
    """Shows what the layers have. What is typed goes to the layers and their results at once."""

    def __init__(self, panel: Panel, source: Callable[[], LayerInput]) -> None:
        self._viewer, self._source = panel.viewer, source
        self._waiting: dict[str, float] = {}
        self.controls = {name: control_for(declared(Opening)[name]) for name in STEP_AXES}
        for name, control in self.controls.items():
            control.tooltip += " It can be corrected after fusing. Empty it to take that back."
            control.changed.connect(lambda step, name=name: self._on_typed(name, step))
        self._timer = QTimer(panel.native)
        self._timer.setSingleShot(True)
        self._timer.timeout.connect(self.refresh)

    def on_layer_event(self, event: Any) -> None:
        """Follow a scale or units that are given to the layers."""
        if event.type in ("scale", "units"):
            self._timer.start(0)

    def commit(self) -> None:
        """Take over a number that is still being typed, and any that the layers were given."""
        for control in self.controls.values():
            control.get_value()
        settle_calibration(self._viewer)

    def refresh(self) -> None:
        """Show the chosen stack's steps."""
        source = self._chosen()
        if source is not None and self._waiting:
            self.show(self._waiting)
            return
        known = source.calibration if source else Calibration().with_steps(**self._waiting)
        for name, control in self.controls.items():
            step = known.steps().get(name)
            with control.changed.blocked():
                control.box.setSpecialValueText(_in_words(known, STEP_AXES[name]))
                control.value = step and float(f"{step:.6g}")

    def values(self) -> dict[str, Any]:
        """What was typed, for a settings file. What the files say is not imposed on others."""
        if (source := self._chosen()) is None:
            return dict(self._waiting)
        known = source.calibration
        return known.steps(unlike=_BEFORE_TYPING.get(source.members[0].layer(), known))

    def show(self, values: Mapping[str, Any]) -> None:
        """Type these steps. With no stack, they wait for the next."""
        self._waiting = {name: values[name] for name in STEP_AXES if values.get(name)}
        if self._waiting and (source := self._chosen()) is not None:
            steps, self._waiting = self._waiting, {}
            _BEFORE_TYPING.setdefault(source.members[0].layer(), source.calibration)
            recalibrate(self._viewer, source, source.calibration.with_steps(**steps))
        self.refresh()

    def _on_typed(self, name: str, step: float | None) -> None:
        with notifying(self._timer):
            source = self._chosen()
            if step is None and source is not None:
                known = source.calibration
                before = _BEFORE_TYPING.get(source.members[0].layer(), known)
                recalibrate(self._viewer, source, _taken_back(known, before, STEP_AXES[name]))
            self.show(self._waiting | {name: step})

    def _chosen(self) -> LayerInput | None:
        try:
            return self._source()
        except FusionError:  # Pressing Fuse will say what is wrong.
            return None


def _taken_back(known: Calibration, before: Calibration, letters: str) -> Calibration:
    for a in letters:
        known = known.with_axis(
            a, before.scale.get(a, 1.0), before.units.get(a), before.translate.get(a, 0.0)
        )
    return replace(known, z_positions=before.z_positions) if "Z" in letters else known


def _in_words(known: Calibration, letters: str) -> str:
    """What to show where there is no one length."""
    steps = [
        f"{known.scale[a]:.4g} {known.units.get(a, '(no unit)')}"
        for a in letters
        if a in known.scale
    ]
    return " × ".join(dict.fromkeys(steps)) or "unknown"
