"""The controls of `FusionSettings`, for the Fuse and Batch widgets."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from magicgui.widgets import CheckBox, LineEdit
from qtpy.compat import isalive

from ...core.base.errors import FusionError
from ...core.methods.cnnsr.method import CNNSR
from ...core.settings import ALIGNMENTS, BLENDS, METHODS, PREFERENCES, FusionSettings
from ...core.stack.axes import MAX_PLANES
from ...io.settings import load_input, load_settings, save_settings
from ..kit.controls import button, choice, collapsed, form, offer, row
from ..kit.panel import Panel
from .dictionaries import SHELF
from .parameters import METHOD_HELP, ParameterForm

_SETTINGS_FILES = "Fusion settings (*.json)"
_SET_ELSEWHERE = ("dictionary", "rules")


def parse_planes(text: str) -> tuple[int, ...]:
    """Read plane numbers such as "0, 3-5"."""
    planes: list[int] = []
    for part in re.sub(r"\s*[-–]\s*", "-", text).replace(",", " ").split():
        match = re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", part)
        if not match or not int(match[1]) <= int(match[2] or match[1]) < MAX_PLANES:
            raise FusionError(f"{part!r} is not a plane or a range. Write them like 0, 3-5.")
        planes += range(int(match[1]), int(match[2] or match[1]) + 1)
    return tuple(planes)


def format_planes(planes: Sequence[int]) -> str:
    """The inverse of `parse_planes`."""
    return ", ".join(map(str, planes))


def planes_field() -> LineEdit:
    """The text field for planes to leave out."""
    field = LineEdit(label="Leave out", tooltip="Planes that must not be used, counted from 0.")
    field.native.setPlaceholderText("planes, like 0, 3-5")
    return field


class SettingsForm:
    """The everyday options in `main`, and the rest in the collapsed `sections`.

    `opening` holds a panel's fields for "pattern" and "axes", which settings files also record.
    """

    def __init__(self, panel: Panel, opening: Mapping[str, LineEdit] | None = None) -> None:
        self._panel = panel
        self._opening = opening or {}
        self.method = choice(
            "Method",
            "cnnsr suits most stacks. cnnsr-paper follows its paper to the letter. ndcnp "
            "measures focus with spiking neurons.",
            METHODS,
        )
        self.focus_channel = choice("Focus from", "The channels on which focus is judged.")
        self.align = choice(
            "Align",
            "Undo drift (translation), changes of magnification too (similarity), or any "
            "linear distortion (affine).",
            ALIGNMENTS,
        )
        self.blend = choice(
            "Blend",
            "select copies each pixel from one plane, so intensities can be measured. smooth "
            "hides seams and lowers noise.",
            BLENDS,
        )
        self.match_exposure = CheckBox(
            text="Match exposure", tooltip="Even out flicker and bleaching between planes."
        )
        self.prefer = choice(
            "Prefer",
            "Which of two overlapping surfaces wins. Near is the lower plane.",
            PREFERENCES,
        )
        self.exclude = planes_field()
        self.dictionary = choice("Dictionary", "Train or load others in Train dictionary.")
        self.parameters = {
            name: ParameterForm(_parameters(method), METHOD_HELP)
            for name, method in METHODS.items()
        }
        self.load_button = button("Load…", self._load, "Read settings from a file.")
        self.save_button = button("Save…", self._save, "Write these settings to a file.")
        self.reset_button = button("Defaults", lambda: self.show(FusionSettings()))
        self.main = (self.method, self.focus_channel, self.align, self.blend)
        files = row(self.load_button, self.save_button, self.reset_button, label="Settings")
        self._dictionary_form = form(self.dictionary, label_width=17)
        self.sections = (
            collapsed("More options", form(self.match_exposure, self.prefer, self.exclude, files)),
            collapsed(
                "Paper parameters",
                self._dictionary_form,
                *(parameters.widget for parameters in self.parameters.values()),
            ),
        )
        self._channels: Sequence[str] = ()
        self.method.changed.connect(self._on_method)
        SHELF.changed.connect(self._list_dictionaries)
        self._list_dictionaries()
        self.list_channels(())
        self.show(FusionSettings())

    def value(self) -> FusionSettings:
        """What the controls say."""
        method: Any = METHODS[self.method.value]
        changes = self.parameters[self.method.value].values()
        if isinstance(method, CNNSR):
            changes["dictionary"] = self.dictionary.value
        return FusionSettings(
            method=replace(method, **changes),
            focus_channel=self.focus_channel.value,
            align=self.align.value,
            match_exposure=self.match_exposure.value,
            blend=self.blend.value,
            prefer=self.prefer.value,
            exclude=parse_planes(self.exclude.value),
        )

    def show(self, settings: FusionSettings) -> None:
        """Put these settings in the controls."""
        method = settings.method
        self.method.value = method.name
        self.parameters[method.name].show(_parameters(method))
        if isinstance(method, CNNSR):
            if method.dictionary is not None:
                SHELF.add(method.dictionary)
            self.dictionary.value = method.dictionary
        if (channel := settings.focus_channel) not in self.focus_channel.choices:
            self.focus_channel.set_choice(f"channel {channel}", channel)
            self.focus_channel.visible = True
        for name in ("focus_channel", "align", "match_exposure", "blend", "prefer"):
            getattr(self, name).value = getattr(settings, name)
        self.exclude.value = format_planes(settings.exclude)
        self._on_method()

    def list_channels(self, names: Sequence[str]) -> None:
        """Offer these channels. With fewer than two there is nothing to choose."""
        if self.focus_channel.choices and names == self._channels:
            return
        self._channels = names
        single = [(f"{name} [{number}]", number) for number, name in enumerate(names)]
        several = [("each channel for itself", "each"), *single] if len(names) > 1 else []
        offer(self.focus_channel, [("all channels", None), *several])
        if not several or self.focus_channel.native.parent() is not None:  # Or it is a window.
            self.focus_channel.visible = bool(several)

    def _on_method(self) -> None:
        self._dictionary_form.visible = isinstance(METHODS[self.method.value], CNNSR)
        for name, parameters in self.parameters.items():
            parameters.widget.visible = name == self.method.value

    def _list_dictionaries(self) -> None:
        if not isalive(self.dictionary.native):  # The shelf outlives a viewer.
            return
        own = [(name, dictionary) for dictionary, name in SHELF.names.items()]
        offer(self.dictionary, [("bundled", None), *own])

    def _load(self) -> None:
        if path := self._panel.ask_to_open("Load settings", f"{_SETTINGS_FILES};;Any file (*)"):
            self.show(load_settings(path))
            for name, field in self._opening.items():
                field.value = getattr(load_input(path), name) or ""

    def _save(self) -> None:
        settings = self.value()
        if path := self._panel.ask_to_save("Save settings", "settings.json", _SETTINGS_FILES):
            opening = {name: field.value.strip() for name, field in self._opening.items()}
            save_settings(settings, path, overwrite=True, **opening)


def _parameters(method: Any) -> dict[str, Any]:
    names = [field.name for field in fields(method) if field.name not in _SET_ELSEWHERE]
    return {name: getattr(method, name) for name in names}
