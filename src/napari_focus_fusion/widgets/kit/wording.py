"""Errors and warnings in the widgets' own terms."""

from ...core.base.errors import Problem, Setting
from ...core.base.options import declared
from ...core.settings import FusionSettings


def worded(problem: BaseException) -> str:
    """A message that names controls where Python's would name keywords."""
    return problem.worded(_as_control) if isinstance(problem, Problem) else str(problem)


def _as_control(setting: Setting) -> str:
    name, value = setting
    option = declared(FusionSettings).get(name)
    label = option.label if option else name.replace("_", " ").capitalize()
    if isinstance(value, bool):
        return f"“{label}” {'ticked' if value else 'unticked'}"
    return label if value is ... else f"{label} “{value}”"
