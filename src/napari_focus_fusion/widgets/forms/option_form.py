"""Controls that derive from declared options."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import Any

from magicgui.widgets import CheckBox, LineEdit, Slider, Widget

from ...core.base.options import Channel, Choice, Flag, Number, Option, declared
from ..kit.controls import choice, form, radio_list
from ..kit.number_box import NumberBox

_LONGEST_SLIDER = 500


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
        titles = [(f"{v}: {use}" if use else str(v), v) for v, use in option.choices.items()]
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
