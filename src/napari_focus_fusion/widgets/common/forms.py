"""The controls of settings, which derive from their declared options."""

import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from magicgui.widgets import CheckBox, LineEdit, Slider, Widget
from psygnal import Signal
from qtpy.compat import isalive

from ...core.base.errors import FusionError, gathered_warnings
from ...core.base.options import (
    Automatic,
    Channel,
    Choice,
    Flag,
    Number,
    Option,
    declared,
    values_of,
)
from ...core.settings import METHODS, FusionSettings
from ...core.sparse.dictionary import Dictionary
from ...core.stack.calibration import STEP_AXES, Calibration
from ...io.read_options import ReadOptions
from ...io.settings import load_template, save_settings
from ..tasks import notifying, worded
from .controls import NumberBox, button, choice, collapsed, distinct, form, offer, radio_list, row
from .panel import Panel

_LONGEST_SLIDER = 500

DICTIONARY_FILES = "Dictionary (*.npz)"

_SETTINGS_FILES = "Fusion settings (*.json)"
_EVERYDAY = ("focus_channel", "align", "stitch", "blend")
_TITLE_STYLE = "QPushButton { text-align: left; border: none; outline: none }"
_TITLE_LETTERS = 42
_TITLES = ("Sheet and slab", "More options", "Paper parameters")
_SHEET = ("sheet", "thickness", "offset", "reduce")


class OptionForm:
    """A control for each option of a dataclass or function. One that has no effect is hidden.

    Parameters
    ----------
    only
        The names of the options to offer, in order; by default all.
    fixed
        The values of options that get no control, but on which others depend.
    spelt_out
        The choices to list in full, as radio buttons.
    """

    def __init__(
        self,
        owner: Any,
        only: Iterable[str] = (),
        fixed: Mapping[str, Any] | None = None,
        spelt_out: Collection[str] = (),
    ) -> None:
        known = declared(owner)
        self._fixed = fixed or {}
        self._hidden: set[str] = set()
        self.options = {name: known[name] for name in only or known if name not in self._fixed}
        self.controls = {
            name: control_for(option, spelt_out=name in spelt_out)
            for name, option in self.options.items()
        }
        self.reset()
        for control in self.controls.values():
            control.changed.connect(self.hide_idle)

    @cached_property
    def widget(self) -> Widget:
        """All controls above each other, for a caller that does not lay them out itself."""
        made = form(*self.controls.values(), label_width=17)
        self.hide_idle()
        return made

    def values(self) -> dict[str, Any]:
        """What the controls hold, checked. A hidden one counts as its default."""
        return {
            name: option.default if name in self._hidden else self._value(name)
            for name, option in self.options.items()
        }

    def show(self, values: Mapping[str, Any]) -> None:
        """Put those of these values in the controls that have one."""
        for name in filter(values.__contains__, self.options):
            control, value = self.controls[name], values[name]
            if isinstance(control, LineEdit) or name == "method":
                value = self.options[name].format(value)
            elif isinstance(self.options[name], Channel) and value not in control.choices:
                control.set_choice(f"channel {value}", value)
                control.show()
            control.value = value

    def in_words(self, names: Iterable[str]) -> list[str]:
        """A phrase for each of these options that is set to something other than its default."""
        phrases = []
        for name in names:
            option = self.options[name]
            try:
                value = option.default if name in self._hidden else self._value(name)
            except FusionError:
                phrases.append(f"{option.label.lower()} ?")
                continue
            if value != option.default:
                text = "on" if value is True else option.format(value).removesuffix(".0")
                phrases.append(f"{option.label.lower()} {text}")
        return phrases

    def reset(self) -> None:
        """Show the defaults."""
        self.show({name: option.default for name, option in self.options.items()})

    def hide_idle(self, *_: Any) -> None:
        """Show just the controls that have an effect. Text fields cannot decide that."""
        typed = [name for name, control in self.controls.items() if isinstance(control, LineEdit)]
        values = {n: self._value(n) for n in self.options if n not in typed} | dict(self._fixed)
        idle = {name for name, option in self.options.items() if not option.applies(values)}
        for name in idle ^ self._hidden:
            self.controls[name].visible = name not in idle
        self._hidden = idle

    def _value(self, name: str) -> Any:
        option, control = self.options[name], self.controls[name]
        return (option.parse if isinstance(control, LineEdit) else option.check)(control.value)


def control_for(option: Option, *, spelt_out: bool = False) -> Any:
    """The control that suits an option. Any kind that is not known here is typed as text."""
    label, tooltip = option.label, option.help
    if isinstance(option, Flag):
        return CheckBox(text=label, tooltip=tooltip)
    if isinstance(option, Channel):
        return choice(label, "The channels on which focus is judged.", [("all channels", None)])
    if isinstance(option, Choice):
        named = option.format if isinstance(option, Automatic) else str
        uses = option.choices.items()
        titles = [(f"{named(v)}: {use}".removesuffix(": "), v) for v, use in uses]
        return (radio_list if spelt_out else choice)(label, tooltip, titles)
    if not isinstance(option, Number):
        field = LineEdit(label=label, tooltip=tooltip)
        field.native.setPlaceholderText(option.hint)
        return field
    if option.default is None:
        return NumberBox(option, label=label, tooltip=tooltip)
    tooltip += f" The default is {option.default:g}."
    if option.whole and option.high - option.low <= _LONGEST_SLIDER:
        return Slider(min=int(option.low), max=int(option.high), label=label, tooltip=tooltip)
    return NumberBox(option, label=label, tooltip=tooltip)


class Shelf:
    """The dictionaries that were trained or loaded, by name, and the file of each that has one."""

    changed = Signal()

    def __init__(self) -> None:
        self.names: dict[Dictionary, str] = {}
        self.paths: dict[Dictionary, Path] = {}

    def add(self, dictionary: Dictionary, path: Path | None = None) -> None:
        """Offer a dictionary in every widget, or note where it has been saved."""
        if path is not None:
            self.paths[dictionary] = path.absolute()
        elif dictionary in self.names:
            return
        title = str(path.name if path else dictionary.parameters.get("name", dictionary.hash[:6]))
        taken = [name for other, name in self.names.items() if other != dictionary]
        self.names[dictionary] = distinct([*taken, title])[-1]
        self.changed.emit()

    def save(self, dictionary: Dictionary, path: Path) -> None:
        """Write a dictionary to a file that the user has agreed to."""
        dictionary.save(path, overwrite=True)
        self.add(dictionary, path)


SHELF = Shelf()


class CalibrationForm:
    """The pixel size and the Z step of the current specimen, which can be typed over."""

    def __init__(self, panel: Panel) -> None:
        self._panel, self._session = panel, panel.session
        self._waiting: dict[str, float] = {}
        self.controls = {name: control_for(declared(ReadOptions)[name]) for name in STEP_AXES}
        for name, control in self.controls.items():
            control.tooltip += " It can be corrected after fusing. Empty it to take that back."
            control.changed.connect(lambda step, name=name: self._on_typed(name, step))
        self._shown: Calibration | None = None

    def commit(self) -> None:
        """Take over a number that is still being typed, and any that the layers were given."""
        for control in self.controls.values():
            control.get_value()
        self._session.catch_up()

    def follow(self) -> None:
        """Show the specimen's steps."""
        if (specimen := self._session.current) is not None and self._waiting:
            self._session.scheduler.later(lambda: self.show(self._waiting))  # It is still arriving.
        known = specimen.calibration if specimen else Calibration().with_steps(**self._waiting)
        if known is self._shown:
            return
        self._shown = known
        for name, control in self.controls.items():
            step = known.steps().get(name)
            with control.changed.blocked():
                control.box.setSpecialValueText(_in_words(known, STEP_AXES[name]))
                control.value = step and float(f"{step:.6g}")

    def values(self) -> dict[str, Any]:
        """What was typed, for a settings file. What the files say is not imposed on others."""
        if (specimen := self._session.current) is None:
            return dict(self._waiting)
        return specimen.calibration.steps(unlike=specimen.recorded)

    def show(self, values: Mapping[str, Any]) -> None:
        """Type these steps. With no specimen, they wait for the next."""
        self._waiting = {name: values[name] for name in STEP_AXES if values.get(name)}
        if self._waiting and (specimen := self._session.current) is not None:
            steps, self._waiting = self._waiting, {}
            specimen.calibrate(specimen.calibration.with_steps(**steps))
        self.follow()

    def _on_typed(self, name: str, step: float | None) -> None:
        with notifying(self._panel.native):
            if step is None and (specimen := self._session.current) is not None:
                letters = STEP_AXES[name]
                specimen.calibrate(_taken_back(specimen.calibration, specimen.recorded, letters))
            self.show(self._waiting | {name: step})


def _taken_back(known: Calibration, before: Calibration, letters: str) -> Calibration:
    for a in letters:
        known = known.with_axis(
            a, before.scale.get(a, 1.0), before.units.get(a), before.translate.get(a, 0.0)
        )
    if "Z" in letters:
        return replace(known, z_positions=before.z_positions, z_by_position=before.z_by_position)
    return known


def _in_words(known: Calibration, letters: str) -> str:
    """What to show where there is no one length."""
    steps = [
        f"{known.scale[a]:.4g} {known.units.get(a, '(no unit)')}"
        for a in letters
        if a in known.scale
    ]
    return " × ".join(dict.fromkeys(steps)) or "unknown"


class SettingsForm:
    """The everyday options in `main`, and the rest in the collapsed `sections`.

    Each option's control is an attribute, such as ``form.blend``. `opening` holds a panel's
    options of `read_stack`, which settings files also record. `spelt_out` is as for `OptionForm`.
    """

    shown = Signal()
    changed = Signal()

    def __init__(
        self,
        panel: Panel,
        opening: OptionForm | CalibrationForm | None = None,
        spelt_out: Collection[str] = (),
    ) -> None:
        self._panel, self._opening = panel, opening
        self.options = OptionForm(FusionSettings, spelt_out=spelt_out)
        self.dictionary = choice("Dictionary", "Train or load others in Train dictionary.")
        self.parameters = {
            name: OptionForm(type(method), fixed={"rules": getattr(method, "rules", None)})
            for name, method in METHODS.items()
        }
        self.load_button = button("Load…", self._load, "Read settings from a file.")
        self.save_button = button("Save…", self._save, "Write these settings to a file.")
        self.reset_button = button("Defaults", lambda: self.show(FusionSettings()))
        rare = dict(self.options.controls)
        self.main = [rare.pop(name) for name in _EVERYDAY]
        self.main.insert(1, self.dictionary)
        files = row(self.load_button, self.save_button, self.reset_button, label="Settings")
        self.sheet_section = collapsed(_TITLES[0], form(*map(rare.pop, _SHEET)))
        self._rare = list(rare)
        self.sections = (
            self.sheet_section,
            collapsed(_TITLES[1], form(*rare.values(), files)),
            collapsed(
                _TITLES[2],
                *(parameters.widget for parameters in self.parameters.values()),
            ),
        )
        self._channels: Sequence[str] | None = None
        self.method.changed.connect(self._on_method)
        SHELF.changed.connect(self._list_dictionaries)
        self._list_dictionaries()
        self.list_channels(())
        self._on_method()
        for each in (self.options, *self.parameters.values()):
            for control in each.controls.values():
                control.changed.connect(self._on_change)
        self.dictionary.changed.connect(self._on_change)

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["options"].controls[name]
        except KeyError:
            raise AttributeError(name) from None

    def value(self) -> FusionSettings:
        """What the controls say."""
        values = self.options.values()
        changes = self.parameters[self.method.value].values()
        if hasattr(values["method"], "dictionary"):
            changes["dictionary"] = self.dictionary.value
        return FusionSettings(**values | {"method": replace(values["method"], **changes)})

    def show(self, settings: FusionSettings) -> None:
        """Put these settings in the controls."""
        with self.changed.blocked():
            self._show(settings)
        self.shown.emit()
        self.changed.emit()

    def _show(self, settings: FusionSettings) -> None:
        self.options.show(settings.keywords())
        for parameters in self.parameters.values():
            parameters.reset()
        self.parameters[settings.method.name].show(values_of(settings.method))
        if (dictionary := getattr(settings.method, "dictionary", None)) is not None:
            SHELF.add(dictionary)
        self.dictionary.value = dictionary

    def _on_change(self) -> None:
        """Let each section's title say what is set in it, so that nothing acts unseen."""
        parameters = self.parameters[self.method.value]
        phrases = (
            self.options.in_words(_SHEET),
            self.options.in_words(self._rare),
            parameters.in_words(parameters.options),
        )
        for section, title, words in zip(self.sections, _TITLES, phrases, strict=True):
            text = textwrap.fill(": ".join(filter(None, [title, ", ".join(words)])), _TITLE_LETTERS)
            if text != section.text():
                section.setText(text)
                marked = f"QPushButton:!checked {{ color: {self._panel.highlight} }}"
                section.toggleButton().setStyleSheet(_TITLE_STYLE + marked * bool(words))
        self.changed.emit()

    def list_channels(self, names: Sequence[str]) -> None:
        """Offer these channels. With fewer than two there is nothing to choose."""
        if names == self._channels:
            return
        self._channels = names
        single = [(f"{name} [{number}]", number) for number, name in enumerate(names)]
        several = [("each channel for itself", "each"), *single] if len(names) > 1 else []
        offer(self.focus_channel, [("all channels", None), *several])
        if not several or self.focus_channel.native.parent() is not None:  # Or it is a window.
            self.focus_channel.visible = bool(several)

    def _on_method(self) -> None:
        usable = hasattr(METHODS[self.method.value], "dictionary") and bool(SHELF.names)
        if not usable or self.dictionary.native.parent() is not None:  # Or it is a window.
            self.dictionary.visible = usable
        for name, parameters in self.parameters.items():
            parameters.widget.visible = name == self.method.value

    def _list_dictionaries(self) -> None:
        if not isalive(self.dictionary.native):  # The shelf outlives a viewer.
            return
        own = [(name, dictionary) for dictionary, name in SHELF.names.items()]
        offer(self.dictionary, [("bundled", None), *own])
        self._on_method()

    def _load(self) -> None:
        if path := self._panel.ask_to_open("Load settings", f"{_SETTINGS_FILES};;Any file (*)"):
            # A batch has a form for opening, and no one stack that a result could be of.
            specimen = None if self._opening else self._panel.session.current
            with gathered_warnings() as warnings:
                settings, recorded = load_template(path, (specimen and specimen.paths) or None)
            self._panel.warnings.value = "\n".join(f"⚠ {worded(each)}" for each in warnings)
            self.show(settings)
            if self._opening is not None:
                self._opening.show(values_of(recorded.opening))

    def _save(self) -> None:
        settings, opening = self.value(), self._opening.values() if self._opening else {}
        if path := self._panel.ask_to_save("Save settings", "settings.json", _SETTINGS_FILES):
            save_settings(settings, path, overwrite=True, **opening)
