"""The controls of `FusionSettings`, for the Fuse and Batch widgets."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from psygnal import Signal
from qtpy.compat import isalive

from ...core.base.options import values_of
from ...core.settings import METHODS, FusionSettings
from ...io.settings import load_input, load_settings, save_settings
from ..kit.controls import button, choice, collapsed, form, offer, row
from ..kit.panel import Panel
from .calibration_form import CalibrationForm
from .dictionaries import SHELF
from .option_form import OptionForm

_SETTINGS_FILES = "Fusion settings (*.json)"
_EVERYDAY = ("focus_channel", "align", "blend")
_SHEET = ("sheet", "thickness", "offset", "reduce")


class SettingsForm:
    """The everyday options in `main`, and the rest in the collapsed `sections`.

    Each option's control is an attribute, such as ``form.blend``. `opening` holds a panel's
    options of `read_stack`, which settings files also record. `spelt_out` is as for `OptionForm`.
    """

    shown = Signal()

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
        self.sheet_section = collapsed("Sheet and slab", form(*map(rare.pop, _SHEET)))
        self.sections = (
            self.sheet_section,
            collapsed("More options", form(*rare.values(), files)),
            collapsed(
                "Paper parameters",
                *(parameters.widget for parameters in self.parameters.values()),
            ),
        )
        self._channels: Sequence[str] | None = None
        self.method.changed.connect(self._on_method)
        SHELF.changed.connect(self._list_dictionaries)
        self._list_dictionaries()
        self.list_channels(())
        self._on_method()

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
        self.options.show(settings.keywords())
        self.parameters[settings.method.name].show(values_of(settings.method))
        if (dictionary := getattr(settings.method, "dictionary", None)) is not None:
            SHELF.add(dictionary)
        self.dictionary.value = dictionary
        self.shown.emit()

    def follow_training(self) -> None:
        """Select the dictionary that was last trained or loaded, and each later one."""
        SHELF.choice_made.connect(self._on_choice)
        self._on_choice()

    def _on_choice(self) -> None:
        if SHELF.chosen is None or not isalive(self.dictionary.native):
            return
        self.dictionary.value, channel = SHELF.chosen
        if self.dictionary.value.lesson or not hasattr(METHODS[self.method.value], "dictionary"):
            self.method.value = "cnnsr"
        if channel is not None and channel in self.focus_channel.choices:
            self.focus_channel.value = channel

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
            self.show(load_settings(path))
            if self._opening is not None:
                self._opening.show(values_of(load_input(path).opening))

    def _save(self) -> None:
        settings, opening = self.value(), self._opening.values() if self._opening else {}
        if path := self._panel.ask_to_save("Save settings", "settings.json", _SETTINGS_FILES):
            save_settings(settings, path, overwrite=True, **opening)
