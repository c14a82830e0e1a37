"""Flags from declared options, and the settings that they add up to."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from ..core.base.errors import FusionError
from ..core.base.options import Choice, Flag, Number, Option, PlaneNumbers, declared
from ..core.maps import MAPS
from ..core.settings import METHODS, FusionSettings
from ..core.sparse.dictionary import Dictionary
from ..io.command_line import flag_of
from ..io.naming.listing import as_path
from ..io.opening import Opening
from ..io.settings import RecordedInput, load_input, load_settings

Command = TypeVar("Command", bound=Callable[..., None])


def with_flags(*owners: Any, only: Iterable[str] = ()) -> Callable[[Command], Command]:
    """Give a command a flag for each option of `owners`. It gets them in its ``**typed``."""

    def extend(command: Command) -> Command:
        flags = [
            _flag(o)
            for owner in owners
            for n, o in declared(owner).items()
            if not only or n in only
        ]
        return _extended(command, flags)

    return extend


def with_map_flags(kind: Any, metavar: str | None = None) -> Callable[[Command], Command]:
    """Give a command a flag for each output map, with a value of this type."""
    flags = [
        _argument(key, kind, flag_of(key), metavar, f"Also write the {each.title}. {each.help}")
        for key, each in MAPS.items()
    ]
    return lambda command: _extended(command, flags)


def _extended(command: Command, flags: list[inspect.Parameter]) -> Command:
    signature = inspect.signature(command)
    own = [p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
    vars(command)["__signature__"] = signature.replace(parameters=[*own, *flags])
    return command


def given(owner: Any, typed: Mapping[str, Any]) -> dict[str, Any]:
    """The values of those options of `owner` that were typed."""
    return {
        name: option.parse(",".join(text) if isinstance(text, list) else str(text))
        for name, option in declared(owner).items()
        if (text := typed.get(name)) not in (None, [])
    }


def _flag(option: Option) -> inspect.Parameter:
    """A flag that is None unless it is typed, so that a settings file can fill it in."""
    kind: Any = str
    name, metavar, help_ = flag_of(option.name), option.metavar, option.help
    if isinstance(option, Flag):
        kind, name = bool, f"{name}/--no-{name[2:]}"
    elif isinstance(option, Choice):
        metavar = "|".join(map(str, option.choices))
        help_ += "".join(f" {value}: {use}." for value, use in option.choices.items() if use)
    elif isinstance(option, PlaneNumbers):
        kind = list[str]
    elif isinstance(option, Number) and option.default is not None:
        kind = int if option.whole else float
    if default := option.format(option.default) * (kind is not bool):
        help_ += f"  [default: {default}]"
    elif option.hint:
        help_ += f"  [{option.hint}]"
    return _argument(option.name, kind, name, metavar, help_)


def _argument(name: str, kind: Any, flag: str, metavar: str | None, text: str) -> inspect.Parameter:
    typed = Annotated[kind | None, typer.Option(flag, metavar=metavar, help=text)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=typed)


def _parameter_help() -> str:
    lists = {
        ", ".join(f"{n}={getattr(method, n)}" for n in declared(type(method))): name
        for name, method in METHODS.items()
        if method == type(method)()
    }
    known = " ".join(f"{name}: {parameters}." for parameters, name in lists.items())
    return f"A parameter of the method; repeat it for several. {known}"


SettingsFile = Annotated[
    Path | None,
    typer.Option(
        "--settings", metavar="FILE", help="Start from saved settings, or from an earlier result."
    ),
]
Parameters = Annotated[
    list[str] | None,
    typer.Option("--parameter", "-p", metavar="NAME=VALUE", help=_parameter_help()),
]
DictionaryFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A dictionary made by the train command.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace outputs that exist.")]
Workers = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, help="The number of threads.  [default: one per core]"),
]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Run on a dask cluster whose workers can read the input."),
]


def gather_settings(
    file: Path | None,
    parameters: list[str] | None,
    dictionary: Path | None,
    typed: Mapping[str, Any],
) -> tuple[FusionSettings, RecordedInput]:
    """The defaults, changed by the settings file and then by each flag that was typed."""
    base = FusionSettings() if file is None else load_settings(file)
    paths, opening = RecordedInput() if file is None else load_input(file)
    options = given(FusionSettings, typed)
    method = options.pop("method", base.method)
    if method.name == base.method.name:
        method = base.method
    changes = dict(_parameter(text, method) for text in parameters or ())
    if dictionary is not None:
        if not hasattr(method, "dictionary"):
            raise FusionError(f"{method.name} uses no dictionary. Leave out --dictionary.")
        changes["dictionary"] = Dictionary.load(as_path(dictionary))
    settings = replace(base, method=replace(method, **changes), **options)
    return settings, RecordedInput(paths, replace(opening, **given(Opening, typed)))


def _parameter(text: str, method: Any) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    name, known = name.strip().replace("-", "_"), declared(type(method))
    if not equals or name not in known:
        raise FusionError(
            f"--parameter takes NAME=VALUE, where {method.name} has the names "
            f"{', '.join(known)}; got {text!r}."
        )
    return name, known[name].parse(value)
