"""Controls for the parameters of a method or of the training, made from their defaults."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from magicgui.widgets import CheckBox, LineEdit

from ...core.base.errors import FusionError
from ...core.methods.ndcnp.method import NEURONS
from ..kit.controls import choice, form


class Help(NamedTuple):
    """How a parameter is presented."""

    label: str
    tooltip: str
    choices: tuple[str, ...] = ()


METHOD_HELP = {
    "alpha1": Help("Sparsity α₁", "The weight of sparsity in the codes."),
    "alpha2": Help("Consistency α₂", "How strongly similar neighbouring patches share a code."),
    "eta": Help("Penalty η", "The solver's first penalty."),
    "rho": Help("Growth ρ", "The factor by which the penalty grows in each iteration."),
    "iterations": Help("Iterations", "Steps of the solver or of the neurons. More take longer."),
    "rectify": Help("Rectify decisions", "Correct each patch's decision from its neighbours'."),
    "min_region": Help("Smallest region", "Regions below this fraction of the image are merged."),
    "quiet": Help("Quiet", "In heavy noise, take the middle value of three equally sharp planes."),
    "binning": Help("Binning", "Measure focus on pixels binned by 1, 2 or 4. 0 chooses by itself."),
    "radius": Help("Coupling radius", "Spikes are summed over this many pixels around each."),
    "laplacian": Help("Laplacian input", "Feed the neurons edges, and not grey values."),
    "neuron": Help("Neuron", "Coupled neural P neurons, or leaky integrators.", NEURONS),
    "pairwise": Help("Pair by pair", "Fuse two planes at a time, and not all at once."),
}


class ParameterForm:
    """One control for each default. The core checks the ranges, and says what it accepts."""

    def __init__(self, defaults: Mapping[str, Any], helps: Mapping[str, Help]) -> None:
        self._defaults = defaults
        self.controls = {
            name: _control(default, helps.get(name, Help(name, "")))
            for name, default in defaults.items()
        }
        self.widget = form(*self.controls.values(), label_width=17)
        self.show(defaults)

    def values(self) -> dict[str, Any]:
        """What the controls hold."""
        values = {}
        for name, control in self.controls.items():
            kind = type(self._defaults[name])
            try:
                values[name] = kind(
                    control.value.replace(",", ".") if kind is float else control.value
                )
            except ValueError:
                wanted = "whole number" if kind is int else "number"
                raise FusionError(
                    f"{control.label} must be a {wanted}, such as {self._defaults[name]}; "
                    f"got {control.value!r}."
                ) from None
        return values

    def show(self, values: Mapping[str, Any]) -> None:
        """Put these values in the controls."""
        for name, control in self.controls.items():
            control.value = str(values[name]) if isinstance(control, LineEdit) else values[name]


def _control(default: Any, help_: Help) -> Any:
    tooltip = f"{help_.tooltip} The default is {default}."
    if help_.choices:
        return choice(help_.label, tooltip, help_.choices)
    if isinstance(default, bool):
        return CheckBox(text=help_.label, tooltip=tooltip)
    # Text, because a spin box would round 1e-06, and clip a number from a settings file.
    return LineEdit(label=help_.label, tooltip=tooltip)
